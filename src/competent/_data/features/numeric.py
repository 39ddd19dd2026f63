"""Robust standardization of numeric features, and linear transforms of the result.

Each column is centered on its median and divided by its winsorized standard deviation. Soft
clipping, ``z / sqrt(1 + (z / 3) ** 2)``, then bounds the influence of outliers on smooth models.
Partial ZCA whitening and PCA are fitted on the soft-clipped values. No label is used.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import AffineMap
from competent._utils.array_specs import Dimensions, float_array, index_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_WINSORIZED_QUANTILES = 0.02, 0.98
_MIN_SCALE = 1e-300
_SOFT_CLIP_BOUND = 3.0  # the asymptote, in standard deviations
_MAX_MAGNITUDE = 1e30  # finite in float32

# Bounds on the cost of the covariance matrix and of its eigendecomposition, which is cubic.
_COVARIANCE_VALUE_COUNT = 5_000_000
_MIN_COVARIANCE_ROWS = 1000
_MAX_TRANSFORMED_COLUMNS = 512

# An exponent of 0.5 would be full whitening, which amplifies noise in the narrow directions.
_WHITENING_EXPONENT = 0.25
_WHITENING_RIDGE = 0.01

_MAX_COMPONENTS = 24
_MAX_PAIRS = 24
_MIN_PAIR_CORRELATION = 0.3


class ScaledFeatures(NamedTuple):
    """Standardized columns followed by missing-value indicators. A missing value becomes 0."""

    standardized: Array  # float32
    soft_clipped: Array  # float64


@dataclass(eq=False, repr=False)
class NumericScaler(Serializable, type_name="NumericScaler"):
    """Standardizes the numeric features that are not constant.

    ``whitening`` widens the narrow directions, in which correlated columns differ. ``projection``
    has the principal axes and the differences of correlated pairs, which axis-aligned trees would
    need many splits to find.
    """

    varying_columns: Annotated[Array, index_array("varying", upper_bound="numeric")]
    indicator_columns: Annotated[Array, index_array(None, upper_bound="numeric")]
    medians: Annotated[Array, float_array("varying")]
    scales: Annotated[Array, float_array("varying", min_value=_MIN_SCALE)]
    means: Annotated[Array, float_array("varying")]
    whitening: Annotated[Array, float_array("varying", "varying")] | None
    projection: Annotated[Array, float_array("varying", None)]

    @classmethod
    def fit(cls, values: Array, allows_indicator: Array | bool = True) -> Self:
        """Fit on ``values`` of shape (row_count, column_count), with NaN for missing values."""
        is_missing = np.isnan(values)
        is_partly_missing = is_missing.any(axis=0) & ~is_missing.all(axis=0)
        indicator_columns = np.flatnonzero(is_partly_missing & allows_indicator)
        varying_columns = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
        statistics = [_compute_median_and_scale(values[:, column]) for column in varying_columns]
        medians, scales = np.reshape(statistics, (-1, 2)).T.copy()

        column_count = values.shape[1]
        max_value_count = max(_COVARIANCE_VALUE_COUNT, _MIN_COVARIANCE_ROWS * column_count)
        sample = np.ascontiguousarray(values[:: 1 + values.size // max_value_count])
        soft_clipped = _scale_columns(
            sample, np.arange(column_count), varying_columns, indicator_columns, medians, scales, 0
        ).soft_clipped[:, : len(varying_columns)]
        means = soft_clipped.mean(axis=0)
        whitening, projection = _fit_linear_transforms(soft_clipped)
        return cls(
            varying_columns, indicator_columns, medians, scales, means, whitening, projection
        )

    @property
    def output_count(self) -> int:
        return len(self.varying_columns) + len(self.indicator_columns)

    def transform(self, values: Array, columns: Array, extra_count: int = 0) -> ScaledFeatures:
        """Scale ``values[:, columns]`` without copying them first.

        ``standardized`` gets ``extra_count`` further columns, for the caller to fill.
        """
        return _scale_columns(
            values, columns, self.varying_columns, self.indicator_columns, self.medians,
            self.scales, extra_count,
        )  # fmt: skip

    def whiten(self, soft_clipped: Array) -> Array:
        """Center and partially whiten the features. The indicators are unchanged."""
        if self.whitening is None:
            return soft_clipped - self._padded_means
        return self._whitening_map(soft_clipped)

    def project(self, soft_clipped: Array) -> Array:
        """Return the principal components and the differences of correlated pairs."""
        return self._projection_map(soft_clipped)

    @cached_property
    def _padded_means(self) -> Array:
        return np.pad(self.means, (0, len(self.indicator_columns)))

    @cached_property
    def _whitening_map(self) -> AffineMap:
        matrix = linalg.block_diag(self.whitening, np.eye(len(self.indicator_columns)))
        return AffineMap(matrix, -self._padded_means @ matrix)

    @cached_property
    def _projection_map(self) -> AffineMap:
        return AffineMap(self.projection)

    def _get_dimensions(self) -> Dimensions:
        return {"varying": len(self.varying_columns)}


def select_principal_axes(eigenvalues: Array, eigenvectors: Array, max_count: int) -> Array:
    """Return the leading eigenvectors from ``eigh`` as columns, without the degenerate ones.

    An eigenvector's sign depends on the LAPACK build, so each is oriented along a fixed vector.
    """
    is_nondegenerate = eigenvalues > 1e-9 * eigenvalues[-1]
    axes = eigenvectors[:, is_nondegenerate][:, ::-1][:, :max_count]
    return axes * np.sign(np.cos(np.arange(len(axes))) @ axes)


def _compute_median_and_scale(column: Array) -> tuple[float, float]:
    """Return the median and the winsorized standard deviation."""
    values = column[~np.isnan(column)]
    low, high, median = np.quantile(values, [*_WINSORIZED_QUANTILES, 0.5], method="nearest")
    if high > low:
        values = values.clip(low, high)
    # Halved and then normalized, so that neither the differences nor their squares overflow.
    half_deviations = values / 2 - median / 2
    magnitude = abs(half_deviations).max() + _MIN_SCALE
    return median, max(2 * (half_deviations / magnitude).std() * magnitude, _MIN_SCALE)


def _fit_linear_transforms(features: Array) -> tuple[Array | None, Array]:
    """Return the whitening matrix, which keeps the total variance, and the projection."""
    column_count = features.shape[1]
    no_transforms = None, np.empty((column_count, 0))
    if not 1 < column_count <= _MAX_TRANSFORMED_COLUMNS:
        return no_transforms
    covariance = np.cov(features.T)
    if not covariance.any():
        return no_transforms
    variances, eigenvectors = np.linalg.eigh(covariance)
    gains = (variances.clip(0) + _WHITENING_RIDGE) ** -_WHITENING_EXPONENT
    gains *= np.sqrt(variances.sum() / (variances @ gains**2))
    whitening = (eigenvectors * gains) @ eigenvectors.T
    axes = select_principal_axes(variances, eigenvectors, _MAX_COMPONENTS)
    return whitening, np.hstack([axes, _build_pair_differences(covariance)])


def _build_pair_differences(covariance: Array) -> Array:
    """Return a column of weights for each highly correlated pair, which cancels what they share."""
    deviations = np.sqrt(covariance.diagonal()) + 1e-12
    first, second = np.triu_indices(len(deviations), 1)
    correlations = (covariance / np.outer(deviations, deviations))[first, second]
    # Rounded, so that floating-point noise does not reorder equal correlations.
    order = np.argsort(-abs(correlations).round(9), kind="stable")
    pairs = order[: min(_MAX_PAIRS, len(deviations))]
    pairs = pairs[abs(correlations[pairs]) > _MIN_PAIR_CORRELATION]
    first, second, outputs = first[pairs], second[pairs], np.arange(len(pairs))
    weights = np.zeros((len(deviations), len(pairs)))
    weights[first, outputs] = 1 / deviations[first]
    weights[second, outputs] = -np.sign(correlations[pairs]) / deviations[second]
    return weights


def _scale_columns(
    values: Array, columns: Array, varying_columns: Array, indicator_columns: Array,
    medians: Array, scales: Array, extra_count: int,
) -> ScaledFeatures:  # fmt: skip
    output_count = len(varying_columns) + len(indicator_columns)
    standardized = np.empty((len(values), output_count + extra_count), np.float32)
    soft_clipped = np.empty((len(values), output_count))
    _fill_scaled(
        values, columns, varying_columns, indicator_columns, medians, scales, standardized,
        soft_clipped,
    )  # fmt: skip
    return ScaledFeatures(standardized, soft_clipped)


@noalloc_kernel
def _fill_scaled(
    values: Array, columns: Array, varying_columns: Array, indicator_columns: Array,
    medians: Array, scales: Array, standardized: Array, soft_clipped: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        for index in range(len(varying_columns)):
            value = values[row, columns[varying_columns[index]]]
            score = (value - medians[index]) / scales[index]
            score = 0.0 if np.isnan(score) else min(max(score, -_MAX_MAGNITUDE), _MAX_MAGNITUDE)
            standardized[row, index] = score
            soft_clipped[row, index] = score / np.sqrt(1 + score * score / _SOFT_CLIP_BOUND**2)
        for index in range(len(indicator_columns)):
            output = len(varying_columns) + index
            is_missing = np.isnan(values[row, columns[indicator_columns[index]]])
            standardized[row, output] = soft_clipped[row, output] = is_missing
