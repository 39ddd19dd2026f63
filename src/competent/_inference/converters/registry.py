"""The converter of each estimator class, and dispatch to it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from competent._data.containers import get_dtypes
from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.graph import Operation
from competent._inference.inputs import apply_transformers
from competent._inference.transforms import Apply
from competent._utils.types import Estimator, RowContainer

type Converter = Callable[[Any, TracedColumns], Operation | TracedColumns]

# A key is a user's class, or the top-level package and the class name of a built-in converter.
_CONVERTERS: dict[type | tuple[str, str], Converter] = {}
_PREDICTION_METHODS = "predict", "predict_proba", "decision_function", "transform"


def register[F: Converter](kind: type) -> Callable[[F], F]:
    """Return a decorator that makes a function the converter of one class, not of its subclasses.

    The function is called with a fitted estimator and its ``Columns``. It returns the operation
    that gives a classifier's probabilities in the order of ``classes_``, a regressor's prediction,
    or a transformer's output.

    Parameters
    ----------
    kind : type
        The estimator class. Any earlier converter for it is replaced.

    Returns
    -------
    function
    """

    def add_converter(converter: F) -> F:
        _CONVERTERS[kind] = converter
        return converter

    return add_converter


def converts[F: Converter](*class_names: str, package: str = "sklearn") -> Callable[[F], F]:
    """Like ``register``, but by class name, so that ``package`` need not be imported."""

    def add_converter(converter: F) -> F:
        for class_name in class_names:
            _CONVERTERS[package, class_name] = converter
        return converter

    return add_converter


def get_sklearn_class_name(estimator: object) -> str:
    """Return the name of a scikit-learn class, or "" for any other, such as a user's subclass."""
    estimator_type = type(estimator)
    return estimator_type.__name__ if estimator_type.__module__.startswith("sklearn.") else ""


def has_patched_method(estimator: Estimator) -> bool:
    """Whether a prediction method is set on the instance, where no converter would see it."""
    return not getattr(estimator, "__dict__", {}).keys().isdisjoint(_PREDICTION_METHODS)


def convert(estimator: Estimator, columns: TracedColumns) -> Any:
    """Call the estimator's converter. A transformer's may return ``TracedColumns``."""
    estimator_type = type(estimator)
    package, class_name = estimator_type.__module__.partition(".")[0], estimator_type.__name__
    converter = _CONVERTERS.get(estimator_type) or _CONVERTERS.get((package, class_name))
    if converter is None:
        raise NotCompilable(f"there is no converter for {class_name}")
    if has_patched_method(estimator):
        raise NotCompilable(f"its {class_name} overrides a prediction method on the instance")
    return converter(estimator, columns)


def convert_transformer(transformer: Estimator, columns: TracedColumns) -> TracedColumns:
    """Return the columns that ``transformer`` outputs, with its output as their sample."""
    if transformer in (None, "passthrough"):
        return columns
    class_name = type(transformer).__name__
    if any(dtype == np.float16 for dtype in get_dtypes(columns.sample)):
        raise NotCompilable(f"its {class_name} gets float16 values")
    columns = columns.with_dtype_guard()
    converted = convert(transformer, columns)
    is_computed = isinstance(converted, Operation)
    output = columns.with_operation(converted) if is_computed else converted
    output = replace(output, sample=apply_transformers([transformer], columns.sample))
    if output.sample.shape[1:] != (len(output),):
        raise NotCompilable(
            f"its {class_name} outputs shape {output.sample.shape}; expected {len(output)} columns"
        )
    if is_computed and output.is_float32:  # a later tree may split exactly at a rounded value
        return output.with_operation(Apply(converted, "single"))
    return output


def convert_fitted(estimator: Estimator, source: Operation, sample: RowContainer) -> Operation:
    """Convert an estimator that was fitted on the result of ``source``, such as ``sample``."""
    converted = convert(estimator, TracedColumns.from_operation(source, sample))
    return converted if isinstance(converted, Operation) else converted.numbers()
