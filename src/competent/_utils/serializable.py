"""Classes that declare their state, and the validation of an object against that declaration.

The state of a ``Serializable`` is its annotated attributes and, for an estimator, its constructor
parameters. A ``functools.cached_property`` is derived from that state, and is never stored.
Arrays are annotated with a specification from ``array_specs``. Kernels do not check bounds, so
this validation is what keeps a corrupt model file from crashing the process.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from numbers import Integral, Real
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
)

import numpy as np
from scipy import sparse

from competent._utils.array_specs import ArraySpec, Dimensions, StateError, require

UNFITTED = "unfitted"
"""In ``Annotated[..., UNFITTED]``, marks a field whose estimators need not be fitted."""
TYPE_REGISTRY: dict[str, type[Serializable]] = {}
"""Each class by its name in a model file."""

# What a scalar annotation accepts, which includes NumPy's scalars.
_SCALAR_TYPES: dict[object, Any] = {
    int: Integral,
    float: Real,
    bool: bool | np.bool_,
    None: type(None),
}


class Serializable:
    """Base of the classes that a model file can hold: ``class A(Serializable, type_name="A")``."""

    _type_name: ClassVar[str | None] = None

    def __init_subclass__(cls, type_name: str | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        cls._type_name = type_name
        if type_name is not None:
            TYPE_REGISTRY[type_name] = cls

    def __getstate__(self) -> dict[str, Any]:
        cached_names = get_cached_names(type(self))
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    def _get_dimensions(self) -> Dimensions:
        """Return named sizes that bind this object's arrays and those of the objects inside it."""
        return {}

    def _validate_state(self, dimensions: Dimensions) -> None:
        """``require`` the invariants that annotations cannot express."""


def _cache_by_class[T](function: Callable[[type], T]) -> Callable[[type], T]:
    """``functools.cache``, whose own annotations make mypy reject a class as unhashable."""
    return cache(function)


def is_library_class(cls: type) -> bool:
    """Whether ``cls`` is defined in this package, as opposed to a user's subclass."""
    return cls.__module__.startswith("competent.")


@_cache_by_class
def get_cached_names(cls: type) -> frozenset[str]:
    """Return the names of this package's cached properties. A user's own count as state."""
    attributes = {name: inspect.getattr_static(cls, name, None) for name in dir(cls)}
    return frozenset(
        name
        for name, attribute in attributes.items()
        if isinstance(attribute, cached_property) and attribute.__module__.startswith("competent.")
    )


@_cache_by_class
def get_parameter_names(cls: type) -> tuple[str, ...]:
    """Return the constructor parameters of an estimator; () for any other class."""
    if not hasattr(cls, "get_params"):
        return ()
    return tuple(
        parameter.name
        for parameter in inspect.signature(cls).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    )


@_cache_by_class
def get_declared_fields(cls: type) -> dict[str, Any]:
    """Return the annotation of each attribute that is state but not a constructor parameter."""
    annotations: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if issubclass(base, Serializable) and is_library_class(base):
            annotations |= inspect.get_annotations(base, eval_str=True)
    return {
        name: annotation
        for name, annotation in annotations.items()
        if get_origin(annotation) is not ClassVar and name not in get_parameter_names(cls)
    }


class StateValidator:
    """Validates a graph of objects. A shared object is validated once for each distinct context."""

    def __init__(self) -> None:
        self._contexts_by_id: dict[int, list[tuple[Dimensions, bool]]] = {}

    def validate_model(self, model: Serializable, all_objects: Iterable[Serializable]) -> None:
        """Validate a fitted model, and then the objects that no declared field leads to."""
        self.validate(model, {}, must_be_fitted=True)
        for instance in all_objects:
            if id(instance) not in self._contexts_by_id:
                self.validate(instance, {}, must_be_fitted=False)

    def validate(
        self, instance: Serializable, outer_dimensions: Dimensions, must_be_fitted: bool
    ) -> None:
        """Raise ``StateError`` with the path to the first invalid field."""
        contexts = self._contexts_by_id.setdefault(id(instance), [])
        if (outer_dimensions, must_be_fitted) in contexts:
            return
        contexts.append((outer_dimensions, must_be_fitted))

        cls, state = type(instance), vars(instance)
        fields, is_estimator = get_declared_fields(cls), hasattr(cls, "get_params")
        with _prefix_errors(cls.__name__):
            if is_library_class(cls):
                _require_fields(state, get_parameter_names(cls))
            elif not fields.keys() <= state.keys():
                return  # a user's subclass whose fit sets other attributes
            if is_estimator and not must_be_fitted and fields.keys().isdisjoint(state):
                return  # an unfitted estimator
            _require_fields(state, fields)

            # Nested objects inherit the sizes that are declared, but not those that the arrays of
            # this object happen to have.
            inherited = outer_dimensions | instance._get_dimensions()
            dimensions = dict(inherited)
            for name, annotation in fields.items():
                with _prefix_errors(name):
                    self._validate_value(
                        state[name],
                        annotation,
                        inherited,
                        dimensions,
                        must_be_fitted or is_estimator,
                    )
            instance._validate_state(dimensions)

    def _validate_value(
        self,
        value: Any,
        annotation: Any,
        inherited: Dimensions,
        dimensions: Dimensions,
        must_be_fitted: bool,
    ) -> None:
        annotation = _resolve_alias(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if not _matches_type(value, annotation):
            expected = arguments[0] if origin is Annotated else annotation
            expected_name = expected.__name__ if isinstance(expected, type) else expected
            raise StateError(f"must be of type {expected_name}; got {type(value).__name__}")

        def validate_as(item: Any, item_annotation: Any, is_fitted: bool = must_be_fitted) -> None:
            self._validate_value(item, item_annotation, inherited, dimensions, is_fitted)

        if origin is Union:
            validate_as(value, next(option for option in arguments if _matches_type(value, option)))
        elif origin is Annotated and isinstance(arguments[1], ArraySpec):
            arguments[1].validate(value, dimensions)
        elif origin is Annotated:
            validate_as(value, arguments[0], must_be_fitted and arguments[1] != UNFITTED)
        elif origin is list:
            for item in value:
                validate_as(item, arguments[0])
        elif origin is dict:
            for key, item in value.items():
                validate_as(key, arguments[0])
                validate_as(item, arguments[1])
        elif isinstance(annotation, type) and issubclass(annotation, Serializable):
            self.validate(value, inherited, must_be_fitted)


def validate_field(instance: Serializable, name: str, spec: ArraySpec) -> None:
    """Validate an array in ``_validate_state``, for a specification that had to be computed."""
    with _prefix_errors(name):
        spec.validate(getattr(instance, name), {})


def _require_fields(state: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        require(name in state, f"the field {name!r} is missing")


def _resolve_alias(annotation: Any) -> Any:
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    return annotation


def _matches_type(value: object, annotation: Any) -> bool:
    """``isinstance`` for an annotation. The items of a container are not examined."""
    annotation = _resolve_alias(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin is Annotated:
        return _matches_type(value, arguments[0])
    if origin is Union:
        return any(_matches_type(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if annotation is sparse.csr_array:
        return sparse.issparse(value) and getattr(value, "format", None) == "csr"
    return isinstance(value, _SCALAR_TYPES.get(annotation) or origin or annotation)


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    """Prefix a ``StateError``. The hooks read unvalidated state, so their errors become one too."""
    try:
        yield
    except StateError as error:
        raise StateError(f"{location}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StateError(f"{location}: inconsistent state ({error})") from None
