"""Split conformal prediction: the quantile, and its use for prediction sets and for intervals.

A prediction set holds the classes whose probability reaches a threshold (Sadinle, Lei and
Wasserman 2019).

Intervals use Mondrian quantiles (Vovk and others 2005), in bins of the prediction and of its
scale. A residual scale corrects the size of the errors, but not their shape: a bin of small
predictions may hold only model error, and one of rare claims a long upper tail. Calibrating each
bin on its own rows makes the level hold in each. A row lies in one bin of each partition and gets
the larger quantile, which is valid for both (Barber and others 2021, on overlapping groups).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.confidence_bounds import (
    compute_design_effect,
    compute_effective_row_weight,
    compute_weighted_quantile,
)
from competent._utils.types import Array

_MAX_LEVEL = 1 + 1e-12  # 1, allowing for rounding
_SET_THRESHOLD_SLACK = 1e-6  # held-out probabilities are stored in single precision
# The outermost bins are the smallest, since errors differ most there; sizes double toward the
# middle. 100 independent rows leave five beyond each end of a 90% interval. On the design sets of
# the regression benchmark, ten equal bins of 100 rows cost 1% of interval score, and these 0.3%.
_MIN_BIN_ROWS = 100
_MIN_BIN_SHARE, _MAX_BIN_SHARE = 0.02, 0.2
# Scales are binned only if their 95th percentile is this many times their 5th. On the same design
# sets, binning them always raised the coverage of 90% intervals to 0.92 and their score by 0.7%.
_MIN_SCALE_RATIO = 10
_REFERENCE_LEVEL = 0.9  # dependence between rows is measured on the misses at this level
_TIE_TOLERANCE = 1e-9  # no edge lies between standardized values that are closer


class ConformalQuantile(NamedTuple):
    """If the rows are too few for the level, ``value`` is their maximum and not ``is_valid``."""

    value: float
    is_valid: bool


def compute_conformal_quantile(
    scores: Array, weights: Array, cluster_ids: Array, level: float
) -> ConformalQuantile:
    """Return the score that a new row exceeds with a probability of at most ``1 - level``.

    For n independent rows of equal weight this is the quantile at ``level * (n + 1) / n``. In
    general, n is the effective sample size: that of Kish (1965), over the design effect.
    """
    weights = weights / weights.sum()
    is_missed = scores > compute_weighted_quantile(scores, weights, level)
    design_effect = compute_design_effect(is_missed * 1.0, weights, cluster_ids)
    adjusted_level = level * (1 + design_effect * (weights @ weights))
    quantile = compute_weighted_quantile(scores, weights, adjusted_level)
    return ConformalQuantile(quantile, adjusted_level <= _MAX_LEVEL)


def compute_set_thresholds(
    probabilities: Array, calibration_set: CalibrationSet, level: float, by_class: bool
) -> Array:
    """Return, for each class, the lowest probability that keeps it in a prediction set.

    ``probabilities`` has shape (row_count, class_count). With ``by_class``, the level holds within
    each true class. A threshold is 0 where the rows are too few to exclude anything.
    """
    y, class_count = calibration_set.y, probabilities.shape[1]
    scores = -probabilities[np.arange(len(y)), y]

    def compute_threshold(rows: Array) -> float:
        if not len(rows):
            return 0.0
        subset = calibration_set.take(rows)
        quantile = compute_conformal_quantile(
            scores[rows], subset.sample_weights, subset.cluster_ids, level
        )
        return -quantile.value * (1 - _SET_THRESHOLD_SLACK) if quantile.is_valid else 0.0

    if by_class:
        return np.array([compute_threshold(np.flatnonzero(y == c)) for c in range(class_count)])
    return np.full(class_count, compute_threshold(np.arange(len(y))))


class BinQuantiles(NamedTuple):
    """How many scales an interval extends below and above, each of shape (bin_count, 2).

    ``score_ratios`` has shape (row_count,): each calibration score over the quantile that its bins
    would have without that row. The row is missed if the ratio exceeds 1.
    """

    by_value: Array
    by_scale: Array
    score_ratios: Array


@dataclass(frozen=True, eq=False)
class MondrianScores:
    """Signed conformity scores in bins, which do not depend on the level so that intervals nest.

    All fields have shape (row_count,). ``values`` are the predictions, ``scores`` the residuals
    over the ``scales``, and ``weights`` sum to 1.
    """

    scores: Array
    values: Array
    scales: Array
    weights: Array
    cluster_ids: Array

    @cached_property
    def value_edges(self) -> Array:
        return _find_bin_edges(self.values, self.weights, self._min_bin_share)

    @cached_property
    def scale_edges(self) -> Array:
        low = compute_weighted_quantile(self.scales, self.weights, 0.05)
        high = compute_weighted_quantile(self.scales, self.weights, 0.95)
        if high < _MIN_SCALE_RATIO * low:
            return np.empty(0)
        return _find_bin_edges(self.scales, self.weights, self._min_bin_share)

    @cached_property
    def _min_bin_share(self) -> float:
        sizes = abs(self.scores)
        is_missed = sizes > compute_weighted_quantile(sizes, self.weights, _REFERENCE_LEVEL)
        row_weight = compute_effective_row_weight(is_missed, self.weights, self.cluster_ids)
        return max(_MIN_BIN_ROWS * row_weight, _MIN_BIN_SHARE)

    def compute_quantiles(self, level: float) -> BinQuantiles:
        by_value, value_ratios = self._calibrate_partition(self.values, self.value_edges, level)
        if not len(self.scale_edges):
            return BinQuantiles(by_value, np.zeros((1, 2)), value_ratios)
        by_scale, scale_ratios = self._calibrate_partition(self.scales, self.scale_edges, level)
        return BinQuantiles(by_value, by_scale, np.minimum(value_ratios, scale_ratios))

    def _calibrate_partition(self, keys: Array, edges: Array, level: float) -> tuple[Array, Array]:
        """Return quantiles and score ratios. Each side of each bin gets half of the misses."""
        bin_indices = edges.searchsorted(keys)
        bins = [np.flatnonzero(bin_indices == index) for index in range(len(edges) + 1)]
        quantiles, score_ratios = np.empty((len(bins), 2)), np.zeros(len(self.scores))
        for side, scores in enumerate([-self.scores, self.scores]):
            quantiles[:, side] = self._compute_side_quantiles(scores, bins, (1 + level) / 2)
            for rows, quantile in zip(bins, quantiles[:, side]):
                ratios = _compute_leave_one_out_ratios(scores[rows], quantile)
                score_ratios[rows] = np.maximum(score_ratios[rows], ratios)
        return quantiles, score_ratios

    def _compute_side_quantiles(self, scores: Array, bins: list[Array], level: float) -> Array:
        if level * (1 + 1 / len(scores)) > _MAX_LEVEL:
            return np.full(len(bins), np.inf)
        bin_quantiles = [
            compute_conformal_quantile(
                scores[rows], self.weights[rows], self.cluster_ids[rows], level
            )
            for rows in bins
        ]
        lower_limit = 0.0  # an interval always contains its prediction
        # A bin with too few rows for the level gives only its largest score. The quantile of all
        # rows then applies to every bin as well, so that the level still holds on average.
        if not all(quantile.is_valid for quantile in bin_quantiles):
            marginal = compute_conformal_quantile(scores, self.weights, self.cluster_ids, level)
            lower_limit = max(marginal.value, lower_limit)
        return np.maximum([quantile.value for quantile in bin_quantiles], lower_limit)


def _find_bin_edges(keys: Array, weights: Array, min_share: float) -> Array:
    """Return ascending edges such that each bin holds about ``min_share`` of the weight or more."""
    order = np.argsort(keys, kind="stable")
    sorted_keys, cumulative_weights = keys[order], weights[order].cumsum()
    split_indices = np.flatnonzero(np.diff(sorted_keys) > _TIE_TOLERANCE)
    if not len(split_indices):
        return np.empty(0)
    edges, previous_share = [], 0.0
    for share in _list_edge_shares(min_share):
        index = split_indices[abs(cumulative_weights[split_indices] - share).argmin()]
        share_below = cumulative_weights[index]
        # Ties can move an edge far from its share; it is dropped if that leaves a bin too small.
        if min(share_below - previous_share, 1 - share_below) >= min_share / 2:
            edges.append((sorted_keys[index] + sorted_keys[index + 1]) / 2)
            previous_share = share_below
    return np.array(edges, np.float64)


def _list_edge_shares(min_share: float) -> Array:
    """Return the cumulative weight at each edge, for bins that double toward the middle."""
    lower_shares, share, bin_share = [], min_share, min_share
    while share <= (1 - min_share) / 2 + 1e-9:
        lower_shares.append(share)
        bin_share = min(2 * bin_share, max(_MAX_BIN_SHARE, min_share))
        share += bin_share
    # The middle bin is halved if each half is as large as the bin that would come next.
    middle_share = [0.5] if share <= 0.5 + 1e-9 else []
    return np.r_[lower_shares, middle_share, 1 - np.array(lower_shares[::-1])]


def _compute_leave_one_out_ratios(scores: Array, quantile: float) -> Array:
    """Divide each score by the quantile of the other rows.

    Without a row that is at or above the quantile, the quantile is one order statistic lower.
    """
    sorted_scores = np.sort(scores)
    quantile_index = int(sorted_scores.searchsorted(quantile, "right")) - 1
    lower_quantile = np.clip(sorted_scores[max(quantile_index - 1, 0)], 0, quantile)
    quantiles = np.where(scores >= quantile, lower_quantile, quantile)
    with np.errstate(divide="ignore"):
        return np.divide(scores, quantiles, out=np.zeros(len(scores)), where=scores > 0)
