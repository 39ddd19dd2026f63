"""The out-of-distribution detector: one score for each row, which never depends on its batch.

The score, from 0 to 1, estimates the share of the prediction's standard deviation that rests on
input which the evidence does not cover. It is the largest of three scores:

- distance: from the nearest evidence row, or the local outlier factor where that is fitted;
- range: the summed importance of the columns whose values are out of range or unexpectedly unknown;
- missingness: the summed importance of the unknown values of a row that is mostly unknown.

It is continuous in every numeric column. The detector only reads the input: members always get the
row as it was passed. The ``ood`` benchmark measures how often rows are flagged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from competent._data.hashing import deduplicate_rows
from competent._numerics.kernels.landmarks import NearestLandmark
from competent._numerics.kernels.neighbor_index import build_index
from competent._uncertainty.ood.column_ranges import ColumnRanges
from competent._uncertainty.ood.local_outliers import LocalOutlierModel
from competent._uncertainty.ood.unknown_values import MostlyUnknownFilter, mark_unknown_values
from competent._uncertainty.surrogate import compute_column_importance
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix
from competent.evidence import Evidence

SHIFTED_SCORE = 0.1
"""From this score on, a row is no longer taken as exchangeable with the calibration rows.

A lost column with 1% of the importance reaches it, and costs up to 3 points of accuracy.
"""
MAX_OUTLIER_SCORE = 0.15
"""The highest score for low density alone, which about 1% of in-distribution rows have."""
FAR_SCORE = 0.1**0.5
"""From this score on, a row is flagged ``far``: a lost column with 10% of the importance."""
MIN_IMPORTANCE = 0.02
"""The share of importance from which reports say that a column matters."""

_MAX_FAR_RELIABILITY = 0.5
# A row with this many invalid columns is far whatever their importance: so many at once suggest
# another population.
_MIN_INVALID_COLUMN_COUNT = 3
_MIN_INVALID_COLUMN_SHARE = 0.1
# Sample sizes, which bound the cost of scoring a row and of estimating the radius.
_MAX_LANDMARK_COUNT = 512
_RADIUS_SAMPLE_SIZE = 2000
_RADIUS_QUANTILE = 0.99
_MIN_RADIUS = 1.5  # a single differing category, at a distance of 1.41, is not far
# Knots of piecewise linear maps to the score. Each starts late enough to leave 98% of
# in-distribution rows at 0. Distances are in units of the radius.
_DISTANCE_KNOTS, _DISTANCE_SCORES = [0.8, 1, 2], [0, FAR_SCORE, 1]
_OUTLIER_FACTOR_KNOTS, _OUTLIER_SCORES = [0.95, 1, 1.5], [0, SHIFTED_SCORE, MAX_OUTLIER_SCORE]


@dataclass(frozen=True, eq=False, repr=False)
class OODDetector(Serializable, type_name="OODDetector"):
    """Scores how far rows lie outside the distribution of the evidence.

    Attributes
    ----------
    evidence : Evidence
        The reference rows. They have a table, and no failed outputs.
    landmarks : array or sparse matrix of shape (landmark_count, axis_count)
        A sample of the evidence's points.
    radius : float
        Twice the 99th percentile of the other points' distance from the nearest landmark.
    importance : array of shape (column_count,)
        Each column's share of the permutation importance; all 0 for a sparse table.
    ranges : ColumnRanges or None
        None for a sparse table, which gets only the distance score.
    local_outliers : LocalOutlierModel or None
        None if it was not requested, or if the evidence does not support one.
    """

    evidence: Evidence
    landmarks: Annotated[Matrix, float_array(None, None)]
    radius: float
    importance: Annotated[Array, float_array("columns", min_value=0)]
    ranges: ColumnRanges | None
    local_outliers: LocalOutlierModel | None

    @classmethod
    def fit(cls, evidence: Evidence, uses_density: bool) -> Self:
        """Fit every check. With ``uses_density``, local outliers get a score too."""
        landmarks, radius = _fit_landmarks(evidence)
        if not isinstance(evidence.table, np.ndarray):
            importance = np.zeros(evidence.schema.column_count)
            return cls(evidence, landmarks, radius, importance, None, None)
        importance = compute_column_importance(evidence)
        local_outliers = None
        if uses_density:
            # Columns that could not make a row far by their ranges do not warrant the search.
            local_outliers = LocalOutlierModel.fit(evidence, importance, FAR_SCORE**2)
        ranges = ColumnRanges.fit(evidence)
        return cls(evidence, landmarks, radius, importance, ranges, local_outliers)

    def score_rows(self, table: Matrix) -> Array:
        """Return the score of each row of an encoded ``table``, of shape (row_count,)."""
        if duplicates := deduplicate_rows(table):
            distinct_rows, inverse = duplicates
            return self._score_distinct_rows(table[distinct_rows])[inverse]
        return self._score_distinct_rows(table)

    def _score_distinct_rows(self, table: Matrix) -> Array:
        if self.local_outliers is None:
            scores = self._score_distance(table)
        else:
            scores = self._score_local_outliers(table, self.local_outliers)
        if self.ranges is None:
            return scores
        # Kernels find the few rows that need the slower, vectorized scores.
        if len(rows := self.ranges.find_out_of_range_rows(table)):
            scores[rows] = np.maximum(scores[rows], self._score_range(table[rows], self.ranges))
        if len(rows := self._mostly_unknown_filter.find_rows(table)):
            scores[rows] = np.maximum(scores[rows], self._score_missingness(table[rows]))
        return scores

    def _score_distance(self, table: Matrix) -> Array:
        space = self.evidence._get_feature_space()
        points = space.transform(table, None)
        # The distance from a landmark bounds that from the evidence, and spares most searches.
        distances = self._measure_landmark_distance(points) / self.radius
        if len(rows := (distances > _DISTANCE_KNOTS[0]).nonzero()[0]):
            _, exact_distances = space.find_nearest(points[rows], 1, None)
            distances[rows] = exact_distances[:, 0] / self.radius
        return np.interp(distances, _DISTANCE_KNOTS, _DISTANCE_SCORES)

    def _score_local_outliers(self, table: Array, model: LocalOutlierModel) -> Array:
        """Score the density, and the distance of the local outliers alone.

        Other rows are near the evidence in every important column, so their distance is harmless.
        """
        factors = model.compute_outlier_factors(table)
        scores = np.interp(factors, _OUTLIER_FACTOR_KNOTS, _OUTLIER_SCORES)
        if len(rows := scores.nonzero()[0]):
            ramp = np.minimum(scores[rows] / SHIFTED_SCORE, 1)  # keeps the score continuous
            scores[rows] = np.maximum(scores[rows], ramp * self._score_distance(table[rows]))
        return scores

    def _score_range(self, table: Array, ranges: ColumnRanges) -> Array:
        """Sum, as variances, what each column loses or adds by lying outside its range."""
        invalidity, deviation, measured_loss = ranges.measure_excess(table)
        lost_variance = np.maximum(invalidity * self.importance, measured_loss)
        # A fitted member depends on an irrelevant column by chance, with a share of about 1/n.
        # Extrapolation multiplies that by the squared deviation, so no column is harmless far out.
        sensitivity = np.maximum(self.importance, 1 / len(self.evidence))
        variance = np.maximum(lost_variance, deviation**2 * sensitivity).sum(axis=1)

        # Dates leave their ranges together as time passes, so they are not counted.
        invalid_count = invalidity[:, self._non_date_columns].sum(axis=1)
        far_count = max(_MIN_INVALID_COLUMN_COUNT, _MIN_INVALID_COLUMN_SHARE * table.shape[1])
        count_score = FAR_SCORE * (invalid_count - far_count + 1).clip(0, 1)
        return np.maximum(np.sqrt(np.minimum(variance, 1)), count_score)

    def _score_missingness(self, table: Array) -> Array:
        """Score rows that distances would miss, since they put missing values at the mean."""
        excess = mark_unknown_values(self.evidence.schema, table) - self.evidence.unknown_shares
        return np.sqrt((excess * self.importance).sum(axis=1).clip(0, 1))

    @cached_property
    def _measure_landmark_distance(self) -> Callable[[Matrix], Array]:
        return _build_distance_function(self.landmarks)

    @cached_property
    def _mostly_unknown_filter(self) -> MostlyUnknownFilter:
        return MostlyUnknownFilter(self.evidence)

    @cached_property
    def _non_date_columns(self) -> Array:
        return np.flatnonzero(np.array(self.evidence.schema.column_types) != "date")

    def _validate_state(self, dimensions: Dimensions) -> None:
        is_sparse = self.evidence.schema.is_sparse
        require(
            sparse.issparse(self.landmarks) == is_sparse,
            f"`landmarks` must be {'sparse' if is_sparse else 'dense'}, as the evidence is",
        )
        require(
            not is_sparse or (self.ranges is None and self.local_outliers is None),
            "`ranges` and `local_outliers` must be None for sparse evidence",
        )
        axis_count = self.evidence._get_feature_space().axis_count
        require(
            self.landmarks.shape[0] > 0 and self.landmarks.shape[1] == axis_count,
            f"`landmarks` must have a row and {axis_count} columns; got {self.landmarks.shape}",
        )
        require(self.radius > 0, f"`radius` must be positive; got {self.radius}")


def mark_far_rows(ood_score: Array) -> Array:
    """Return the ``far`` flag of each row."""
    return ood_score >= FAR_SCORE


def get_contamination(ood_score: Array) -> Array:
    """Return the probability with which a row's class may be arbitrary (Huber 1964).

    It rises from 0 at ``SHIFTED_SCORE`` to 1 at ``FAR_SCORE``.
    """
    return np.interp(ood_score, [SHIFTED_SCORE, FAR_SCORE], [0, 1])


def discount_reliability(reliability: Array, base_rate: Array, ood_score: Array) -> Array:
    """Shrink toward ``base_rate``, the share of the predicted class, and cap far rows at 0.5."""
    shrunk = reliability - ood_score * np.maximum(reliability - base_rate, 0)
    return np.minimum(shrunk, 1 - (1 - _MAX_FAR_RELIABILITY) * get_contamination(ood_score))


def _fit_landmarks(evidence: Evidence) -> tuple[Matrix, float]:
    """Return a random sample of the evidence's points, and the radius around them."""
    points = evidence._get_feature_space().points
    # Clusters stay together, since their rows lie closer to each other than a new row will.
    cluster_ids = evidence.units()
    cluster_ranks = np.random.default_rng(evidence.seed).permutation(cluster_ids.max() + 1)
    shuffled_rows = np.argsort(cluster_ranks[cluster_ids], kind="stable")
    landmark_count = min(_MAX_LANDMARK_COUNT, len(evidence) // 2)
    landmarks = points[np.sort(shuffled_rows[:landmark_count])]
    held_out_points = points[shuffled_rows[landmark_count:][-_RADIUS_SAMPLE_SIZE:]]
    distances = _build_distance_function(landmarks)(held_out_points)
    return landmarks, max(2 * float(np.quantile(distances, _RADIUS_QUANTILE)), _MIN_RADIUS)


def _build_distance_function(landmarks: Matrix) -> Callable[[Matrix], Array]:
    """Return a function from points to their distances from the nearest landmark."""
    if isinstance(landmarks, np.ndarray):
        find_nearest = NearestLandmark(landmarks)
        return lambda points: find_nearest(points)[1]
    index = build_index(landmarks, "l2", 1)
    return lambda points: index.find_nearest(points, 1)[1][:, 0]
