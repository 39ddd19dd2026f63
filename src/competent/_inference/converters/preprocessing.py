"""Converters for scalers, elementwise functions, projections and feature selectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array

from competent._data.containers import get_dtypes
from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.converters.registry import converts
from competent._inference.graph import Operation
from competent._inference.models import Linear
from competent._inference.transforms import Apply, Scale
from competent._utils.types import Estimator

_SUPPORTED_FUNCTIONS = np.absolute, np.exp, np.log, np.log1p, np.sqrt, np.square, np.tanh
_FEATURE_SELECTORS = (
    "GenericUnivariateSelect",
    "RFE",
    "RFECV",
    "SelectFdr",
    "SelectFpr",
    "SelectFromModel",
    "SelectFwe",
    "SelectKBest",
    "SelectPercentile",
    "SequentialFeatureSelector",
    "VarianceThreshold",
)


def _standardize(columns: TracedColumns, center: Any, divisor: Any) -> Operation:
    """Return ``(x - center) / divisor``, with the rounding of scikit-learn's two in-place steps.

    On float32 the intermediate result is rounded, and ``convert_transformer`` rounds the final
    one. That matters because XGBoost puts its thresholds exactly on training values.
    """
    if not columns.is_float32:
        return Scale(columns.numbers(), center, divisor)
    return Scale(Apply(Scale(columns.numbers(), center), "single"), divisor=divisor)


@converts("StandardScaler")
def _convert_standard_scaler(scaler: Estimator, columns: TracedColumns) -> Operation:
    dtype = np.float32 if columns.is_float32 else np.float64
    center = np.array(scaler.mean_ if scaler.with_mean else 0, dtype)
    divisor = np.array(scaler.scale_ if scaler.with_std else 1, dtype)
    return _standardize(columns, center, divisor)


@converts("RobustScaler")
def _convert_robust_scaler(scaler: Estimator, columns: TracedColumns) -> Operation:
    center = scaler.center_ if scaler.with_centering else 0
    return _standardize(columns, center, scaler.scale_ if scaler.with_scaling else 1)


@converts("MinMaxScaler")
def _convert_min_max_scaler(scaler: Estimator, columns: TracedColumns) -> Operation:
    low, high = scaler.feature_range if scaler.clip else (-np.inf, np.inf)
    source, factor = columns.numbers(), scaler.scale_
    if columns.is_float32:  # rounded between the steps, as in _standardize
        source, factor = Apply(Scale(source, factor=factor), "single"), 1
    return Scale(source, factor=factor, offset=scaler.min_, low=low, high=high)


@converts("MaxAbsScaler")
def _convert_max_abs_scaler(scaler: Estimator, columns: TracedColumns) -> Operation:
    bound = 1 if scaler.clip else np.inf
    return Scale(columns.numbers(), divisor=scaler.scale_, low=-bound, high=bound)


@converts("Binarizer")
def _convert_binarizer(binarizer: Estimator, columns: TracedColumns) -> Operation:
    return binarize_columns(columns, binarizer.threshold)


def binarize_columns(columns: TracedColumns, threshold: float) -> Operation:
    """Return 1 where a value exceeds ``threshold``, which NumPy rounds to the values' dtype."""
    with np.errstate(over="ignore"):
        is_exact_in_every_dtype = float(np.float16(threshold)) == threshold
    if not is_exact_in_every_dtype:
        columns, threshold = columns.with_dtype_guard(), columns.round_operand(threshold)
    source = columns.numbers(gaps=False)
    return Apply(Scale(source, threshold) if threshold else source, "positive")


@converts("FunctionTransformer")
def _convert_function_transformer(
    transformer: Estimator, columns: TracedColumns
) -> Operation | TracedColumns:
    function = transformer.func
    # Tree models pass their numeric columns through a partial of check_array.
    is_identity = function is None or getattr(function, "func", function) is check_array
    if is_identity and not transformer.validate:
        return columns
    if function not in _SUPPORTED_FUNCTIONS or transformer.kw_args:
        raise NotCompilable("its FunctionTransformer has an unsupported func or kw_args")
    dtypes: Sequence[Any] = get_dtypes(columns.sample)
    for dtype in dtypes:
        # NumPy squares integers with overflow, and gives float16 or float32 for narrow ones.
        is_integer = getattr(dtype, "kind", "O") in "biu"
        if is_integer and (function is np.square or dtype.itemsize < 4):
            raise NotCompilable(f"its FunctionTransformer applies {function.__name__} to {dtype}")
    return Apply(columns.numbers(gaps=not transformer.validate), function.__name__)


@converts(*_FEATURE_SELECTORS)
def _convert_feature_selector(selector: Estimator, columns: TracedColumns) -> TracedColumns:
    return columns.select(selector.get_support(indices=True))


@converts("PCA")
def _convert_pca(pca: Estimator, columns: TracedColumns) -> Operation:
    projection = pca.components_.T / (np.sqrt(pca.explained_variance_) if pca.whiten else 1)
    return Linear(columns.numbers(gaps=False), projection, -pca.mean_ @ projection)


@converts("TruncatedSVD")
def _convert_truncated_svd(svd: Estimator, columns: TracedColumns) -> Operation:
    return Linear(columns.numbers(gaps=False), svd.components_.T)
