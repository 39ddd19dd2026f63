"""From a fitted model to ``Contents``. What could not be loaded again is refused here."""

from types import MappingProxyType

import numpy as np
from scipy import sparse

from competent._estimators.base import BaseModel
from competent._persistence.adapters import find_adapter
from competent._persistence.contents import Contents, Json
from competent._persistence.skops_io import SkopsWriter, UnserializableError
from competent._persistence.type_names import get_qualified_name, is_importable
from competent._pool.member import Member
from competent._utils.array_specs import StateError
from competent._utils.serializable import (
    Serializable,
    StateValidator,
    get_declared_fields,
    get_parameter_names,
    is_library_class,
)


def serialize_model(model: Serializable) -> Contents:
    """Raises a ``ValueError`` that names the part of the model that cannot be saved."""
    serializer = _Serializer()
    try:
        serializer.serialize(model, "The model")
        serializer.contents.members = serializer.skops_writer.write_archive()
        StateValidator().validate_model(model, serializer.instances)
    except UnserializableError as error:
        raise ValueError(
            f"{error.owner} cannot be saved: {error}. {_suggest_remedy(str(error))}."
        ) from error.__cause__
    except StateError as error:
        raise ValueError(f"The model cannot be saved ({error}). Fit it again.") from None
    return serializer.contents


class _Serializer:
    """In every method, ``owner`` describes the part of the model that holds the value."""

    def __init__(self) -> None:
        self.contents = Contents()
        self.skops_writer = SkopsWriter(self._try_add_object)
        self.instances: list[Serializable] = []
        # Each value is kept with its reference, since the id of a freed object can be reused.
        self._references_by_id: dict[int, tuple[Json, object]] = {}

    def serialize(self, value: object, owner: str) -> Json:
        """Return the value's JSON. Arrays and objects become references, so sharing is kept."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return {"scalar": [value.dtype.str, value.item()]}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.serialize(item, owner) for item in value]
        if type(value) is tuple:
            return {"tuple": self.serialize(list(value), owner)}
        if type(value) is dict or isinstance(value, MappingProxyType):
            return {"dict": [self.serialize([key, item], owner) for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype == object:
            items = self.serialize(value.ravel().tolist(), owner)
            return {"cells": items, "shape": list(value.shape)}
        if isinstance(value, sparse.csr_array):
            arrays = self.serialize([value.data, value.indices, value.indptr], owner)
            return {"csr": arrays, "shape": [int(size) for size in value.shape]}
        if id(value) not in self._references_by_id:
            if type(value) is np.ndarray:
                self._cache_reference(value, self.contents.add_array(value))
            elif self._try_add_object(value, owner) is None:
                self._cache_reference(value, {"foreign": self.skops_writer.add(value, owner)})
        return self._references_by_id[id(value)][0]

    def _cache_reference(self, value: object, reference: Json) -> None:
        self._references_by_id[id(value)] = reference, value

    def _try_add_object(self, value: object, owner: str) -> int | None:
        """Return the index of ``value`` in ``contents.objects``, or None if skops must store it."""
        if id(value) not in self._references_by_id:
            try:
                instance = value if isinstance(value, Serializable) else find_adapter(value)
            except Exception as error:  # pandas and Arrow raise many types
                reason = f"its {type(value).__name__} cannot be stored: {error}"
                raise UnserializableError(owner, reason) from error
            if instance is None:
                return None
            self._add_object(value, instance, owner)
        return self._references_by_id[id(value)][0].get("object")

    def _add_object(self, value: object, instance: Serializable, owner: str) -> None:
        """``instance`` is ``value`` itself or its adapter."""
        cls, state = type(instance), instance.__getstate__()
        # The reference exists before the fields are visited, since they may lead back to it.
        self._cache_reference(value, self.contents.add_object(_get_type_name(cls, owner), {}))
        node = self.contents.objects[-1]
        self.instances.append(instance)
        declared = set(state)
        if is_library_class(cls):
            declared = {*get_parameter_names(cls), *get_declared_fields(cls)}
        # The pool comes first, so that an error in an estimator that is both a parameter and a
        # member names the member.
        for field in sorted(state, key=lambda field: field != "pool_"):
            encoded = self.serialize(state[field], _describe_owner(instance, field, owner))
            if field in declared:
                node["state"][field] = encoded
            else:
                node["attached"].append([field, encoded])


def _get_type_name(cls: type[Serializable], owner: str) -> str:
    qualified_name = get_qualified_name(cls)
    if is_library_class(cls) and cls._type_name:
        return cls._type_name
    if not is_library_class(cls) and is_importable(cls):
        return qualified_name
    raise UnserializableError(owner, f"it holds {qualified_name}, which cannot be found by name")


def _describe_owner(instance: Serializable, field: str, outer_owner: str) -> str:
    """Return the subject of an error message about a value inside ``instance.field``."""
    if isinstance(instance, Member):
        return f"Member {instance.name!r}"
    if outer_owner.startswith("Member"):
        return outer_owner
    if isinstance(instance, BaseModel):
        is_users_object = not field.endswith("_") or field == "space_"
        return f"The model's {field}" if is_users_object else "The model"
    if is_library_class(type(instance)):
        return outer_owner
    return f"The part {type(instance).__name__}"


def _suggest_remedy(reason: str) -> str:
    """pickle and skops report their errors only as text."""
    if "generator" in reason:
        return "Pass what it yields as a list"
    if any(word in reason for word in ("lambda", "<locals>", "found")):
        return "Define classes and functions under a name at the top level of a module"
    return "Remove that attribute before saving"
