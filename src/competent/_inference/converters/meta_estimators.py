"""Converters for estimators that wrap others: pipelines, unions, searches and votes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from competent._compat import get_transformer_input_indices
from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.converters.registry import (
    convert,
    convert_transformer,
    converts,
    get_sklearn_class_name,
    has_patched_method,
)
from competent._inference.graph import Operation
from competent._inference.inputs import PythonTransform, apply_transformers
from competent._inference.models import Linear
from competent._inference.transforms import Apply, Join, Scale
from competent._utils.types import Estimator


class Conversion(NamedTuple):
    """A member's last operation, and why it calls transformers in Python; "" if it does not."""

    operation: Operation
    fallback_reason: str = ""


def convert_member(model: Estimator, columns: TracedColumns) -> Conversion:
    """Convert all of ``model`` or, failing that, the last step of a pipeline."""
    try:
        return Conversion(convert(model, columns))
    except NotCompilable as reason:
        is_pipeline = get_sklearn_class_name(model) == "Pipeline" and not has_patched_method(model)
        if not is_pipeline or len(model) < 2:
            raise
        transformed = _trace_python_transform([step for _, step in model.steps[:-1]], columns)
        if transformed.find_categorical_columns():  # PythonTransform gives only numbers
            raise
        operation = convert(model[-1], transformed)
        return Conversion(operation, f"only its last step is compiled, because {reason}")


def _trace_python_transform(steps: list[Estimator], columns: TracedColumns) -> TracedColumns:
    sample = apply_transformers(steps, columns.sample)
    operation = PythonTransform(sample.shape[1], sparse.issparse(sample), steps)
    columns = columns.with_dtype_guard()  # the dtype of the steps' output follows their input
    return replace(columns.with_operation(columns.guard_dtype(operation)), sample=sample)


@converts("Pipeline")
def _convert_pipeline(pipeline: Estimator, columns: TracedColumns) -> Operation | TracedColumns:
    *transformers, final_step = (step for _, step in pipeline.steps)
    for transformer in transformers:
        columns = convert_transformer(transformer, columns)
    if hasattr(final_step, "predict"):
        return convert(final_step, columns)
    return convert_transformer(final_step, columns)


@converts("ColumnTransformer")
def _convert_column_transformer(model: Estimator, columns: TracedColumns) -> TracedColumns:
    fitted_names = getattr(model, "feature_names_in_", None)
    input_names = getattr(columns.sample, "columns", None)
    parts = []
    for name, transformer, selection in model.transformers_:
        indices = get_transformer_input_indices(model)[name]
        if transformer == "drop" or not len(indices):
            continue
        if np.isscalar(selection):
            raise NotCompilable(f"its step {name!r} takes a one-dimensional column")
        if fitted_names is not None and input_names is not None:  # the order may have changed
            indices = [list(input_names).index(fitted_names[index]) for index in indices]
        output = convert_transformer(transformer, columns.select(indices))
        parts.append(_apply_transformer_weight(output, model, name))
    return columns.with_concatenation(parts)


@converts("FeatureUnion")
def _convert_feature_union(model: Estimator, columns: TracedColumns) -> TracedColumns:
    parts = [
        _apply_transformer_weight(convert_transformer(transformer, columns), model, name)
        for name, transformer in model.transformer_list
        if transformer != "drop"
    ]
    return columns.with_concatenation(parts)


def _apply_transformer_weight(columns: TracedColumns, model: Estimator, name: str) -> TracedColumns:
    weight = (model.transformer_weights or {}).get(name)
    if weight is None:
        return columns
    return columns.with_operation(Scale(columns.numbers(), factor=weight))


@converts("FrozenEstimator")
def _convert_frozen(model: Estimator, columns: TracedColumns) -> Operation | TracedColumns:
    return convert(model.estimator, columns)


@converts("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
def _convert_search(model: Estimator, columns: TracedColumns) -> Operation | TracedColumns:
    return convert(model.best_estimator_, columns)


@converts("TransformedTargetRegressor")
def _convert_transformed_target(model: Estimator, columns: TracedColumns) -> Operation:
    predictions, transformer = convert(model.regressor_, columns), model.transformer_
    if type(transformer).__name__ == "StandardScaler":
        factor = transformer.scale_ if transformer.with_std else 1
        offset = transformer.mean_ if transformer.with_mean else 0
        return Scale(predictions, factor=factor, offset=offset)
    inverse_function = getattr(transformer, "inverse_func", None)
    if inverse_function not in (np.exp, np.expm1):
        raise NotCompilable("its target transform is neither a StandardScaler nor a logarithm")
    return Scale(Apply(predictions, "exp"), offset=-1 if inverse_function is np.expm1 else 0)


@converts("VotingClassifier", "VotingRegressor")
def _convert_voting(model: Estimator, columns: TracedColumns) -> Operation:
    if getattr(model, "voting", "soft") != "soft":
        raise NotCompilable(f"it has voting={model.voting!r}")
    is_kept = [estimator != "drop" for _, estimator in model.estimators]
    all_weights = np.ones(len(is_kept)) if model.weights is None else model.weights
    weights = np.array(all_weights, float)[is_kept]
    output_count = len(model.classes_) if hasattr(model, "classes_") else 1
    weighted_mean = np.kron(weights[:, None] / weights.sum(), np.eye(output_count))
    return Linear(Join([convert(voter, columns) for voter in model.estimators_]), weighted_mean)
