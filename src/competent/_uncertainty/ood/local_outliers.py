"""Local outliers: rows whose values are each in range, but lie in a low-density region.

The score is a simplified local outlier factor (Breunig and others 2000): a row's distance from the
nearest landmark, in units of that landmark's distance from its own neighbours. Each numeric column
is weighted by its importance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.landmarks import NearestLandmark
from competent._numerics.kernels.neighbor_index import build_index
from competent._utils.array_specs import Dimensions, float_array, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence

# Both bound the cost of scoring a row.
_MAX_COLUMN_COUNT = 32
_MAX_LANDMARK_COUNT = 1024
_MIN_LANDMARK_COUNT = 100  # fewer cannot show the 99th percentile
_NEIGHBOR_COUNT = 5  # a landmark's radius is its distance from the last of these
_RADIUS_OFFSET = 0.3  # times the median radius, since duplicates would have a radius of 0
# Radii are scaled so that this quantile of the landmarks' own factors is at most 1.
_INLIER_QUANTILE = 0.99
_MIN_RADIUS_SCALE = 1.5
_MAX_COORDINATE = 1e6  # so that squared distances stay finite


@dataclass(frozen=True, eq=False, repr=False)
class LocalOutlierModel(Serializable, type_name="LocalOutlierModel"):
    """Landmarks in the space of the important numeric columns, each with a radius.

    Attributes
    ----------
    columns : array of shape (axis_count,)
        The table's column for each axis.
    centers_and_scales : array of shape (2, axis_count)
        What is subtracted from each column, and what it is then divided by.
    landmarks : array of shape (landmark_count, axis_count)
    radii : array of shape (landmark_count,)
        The distance from each landmark at which the outlier factor is 1.
    """

    columns: Annotated[Array, index_array("axes", upper_bound="columns")]
    centers_and_scales: Annotated[Array, float_array(2, "axes")]
    landmarks: Annotated[Array, float_array("landmarks", "axes")]
    radii: Annotated[Array, float_array("landmarks", min_value=0)]

    @classmethod
    def fit(cls, evidence: Evidence, importance: Array, min_importance: float) -> Self | None:
        """Fit on one row of each cluster, given the ``importance`` of every column.

        Return None if the clusters are too few, or if the importance of the numeric columns sums
        to less than ``min_importance``.
        """
        columns = np.array(evidence.schema.numeric_columns, np.int64)
        columns = columns[importance[columns] > 1e-9]
        columns = columns[np.argsort(-importance[columns], kind="stable")][:_MAX_COLUMN_COUNT]
        _, first_rows = np.unique(evidence.units(), return_index=True)
        if importance[columns].sum() < min_importance or len(first_rows) < _MIN_LANDMARK_COUNT:
            return None
        rows = np.random.default_rng(evidence.seed).permutation(first_rows)[:_MAX_LANDMARK_COUNT]
        table = require_not_none(evidence.table)[rows]
        centers_and_scales = _fit_scaling(table[:, columns], importance[columns])
        landmarks = _transform(table, columns, centers_and_scales)
        return cls(columns, centers_and_scales, landmarks, _fit_radii(landmarks))

    def compute_outlier_factors(self, table: Array) -> Array:
        """Return each row's factor, scaled so that at most 1% of the evidence exceeds 1."""
        points = _transform(table, self.columns, self.centers_and_scales)
        landmark_indices, distances = self._find_nearest_landmark(points)
        return distances / self.radii[landmark_indices]

    @cached_property
    def _find_nearest_landmark(self) -> NearestLandmark:
        return NearestLandmark(self.landmarks)

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self.landmarks.size, f"`landmarks` must not be empty; got shape {self.landmarks.shape}"
        )
        require(self.radii.all(), "`radii` must be positive; got 0")


def _fit_scaling(values: Array, importance: Array) -> Array:
    """Return centers and scales under which each column's variance equals its importance."""
    observed = np.ma.masked_invalid(values)
    # Moments are taken of values within [-1, 1], so that squares cannot overflow.
    magnitudes = np.ma.filled(abs(observed).max(axis=0), 0) + 1e-300
    normalized = observed / magnitudes
    means = np.ma.filled(normalized.mean(axis=0) * magnitudes, 0)
    deviations = np.ma.filled(normalized.std(axis=0) * magnitudes, 0)
    scales = np.where(deviations > 0, deviations, magnitudes)
    return np.stack([means, scales / importance**0.5])


def _fit_radii(landmarks: Array) -> Array:
    # Each landmark is its own first neighbour.
    index = build_index(landmarks, "l2", 1)
    neighbors, distances = index.find_nearest(landmarks, _NEIGHBOR_COUNT + 1)
    radii = distances[:, -1] + _RADIUS_OFFSET * np.median(distances[:, -1]) + 1e-9
    leave_one_out_factors = distances[:, 1] / radii[neighbors[:, 1]]
    max_inlier_factor = np.quantile(leave_one_out_factors, _INLIER_QUANTILE, method="higher")
    return radii * max(max_inlier_factor * (1 + 1e-6), _MIN_RADIUS_SCALE)


def _transform(table: Array, columns: Array, centers_and_scales: Array) -> Array:
    """Return the rows as points of shape (row_count, axis_count), with 0 for a missing value."""
    points = np.empty((len(table), len(columns)))
    _write_points(table, columns, centers_and_scales, points)
    return points


@noalloc_kernel
def _write_points(table: Array, columns: Array, centers_and_scales: Array, points: Array) -> None:
    for row in range(len(table)):
        for axis in range(len(columns)):
            center, scale = centers_and_scales[0, axis], centers_and_scales[1, axis]
            value = (table[row, columns[axis]] - center) / scale
            clipped = min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE)
            points[row, axis] = 0.0 if np.isnan(value) else clipped
