"""Conformal prediction intervals from normalized residuals (Lei and others 2018)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from competent._data.tasks.regression import Regression
from competent._numerics.kernels.jit import noalloc_kernel
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.confidence_bounds import compute_weighted_quantile
from competent._uncertainty.conformal import BinQuantiles, MondrianScores
from competent._uncertainty.held_out import HeldOutEstimates
from competent._uncertainty.width_filter import WidthFilter, fit_width_filter
from competent._utils.caching import cache_last_call
from competent._utils.types import Array

# Targets of exactly 0 are a point mass: a lower end just above 0 misses them all and saves no
# width. Their scores are enlarged, so that a bin with many of them reaches 0 with room to spare.
# Larger scores only widen intervals, so the guarantee holds for any factor of 1 or more.
_ZERO_SCORE_FACTOR = 2


class IntervalInputs(NamedTuple):
    """What determines each row's interval, in standardized units. See ``ResidualScale``."""

    values: Array
    scales: Array
    member_ranges: Array
    ood_scores: Array


def mark_covered(values: Array, intervals: Array) -> Array:
    """Return whether each of ``values`` lies in its closed interval."""
    return (intervals[:, 0] <= values) & (values <= intervals[:, 1])


@dataclass(frozen=True, eq=False, repr=False)
class ConformalIntervals:
    """Computes and caches quantiles. Each is a pure function of these fields and its level."""

    held_out: HeldOutEstimates
    calibration_set: CalibrationSet
    task: Regression

    def predict_intervals(self, inputs: IntervalInputs, level: float) -> Array:
        """Return intervals of shape (row_count, 2), in the target's unit."""
        values, scales, member_ranges, ood_scores = map(np.ascontiguousarray, inputs)
        (by_value, by_scale, _), marginal_radii = self._compute_quantiles(level)
        intervals = np.empty((len(values), 2))
        _write_intervals(
            values, scales, member_ranges, ood_scores, self._scores.value_edges, by_value,
            self._scores.scale_edges, by_scale, marginal_radii, self._lower_bound,
            self._is_bound_attained, intervals,
        )  # fmt: skip
        return self.task.decode(intervals)

    def select_intervals(
        self, inputs: IntervalInputs, level: float, max_width: float
    ) -> tuple[Array, Array]:
        """Return intervals and which rows abstain, such that ``level`` holds on the other rows."""
        intervals = self.predict_intervals(inputs, level)
        if max_width == np.inf:
            return intervals, np.zeros(len(intervals), np.bool_)
        lower_bound = 0.0 if self._lower_bound > -np.inf else -np.inf
        width_filter = self._fit_width_filter(level, max_width)
        return width_filter.apply(self.task.decode(inputs.values), intervals, lower_bound)

    def compute_held_out_widths(self, level: float) -> Array:
        """Return the width of each calibration row's interval, in the target's unit."""
        held_out, row_count = self.held_out, len(self.held_out)
        inputs = IntervalInputs(
            held_out.label, held_out.scales, np.zeros((row_count, 2)), np.zeros(row_count)
        )
        intervals = self.predict_intervals(inputs, level)
        return intervals[:, 1] - intervals[:, 0]

    def summarize(self, level: float) -> dict[str, float]:
        """Return the held-out errors, the RMSE of a constant, and the median interval width."""
        y, weights = self.calibration_set.y, self.calibration_set.weights
        errors, target_scale = abs(y - self.held_out.label), self.task.target_scale
        return {
            "rmse": float(np.sqrt(weights @ errors**2) * target_scale),
            "mae": float(weights @ errors * target_scale),
            "rmse_of_the_mean": float(np.sqrt(weights @ (y - weights @ y) ** 2) * target_scale),
            "width": compute_weighted_quantile(self.compute_held_out_widths(level), weights, 0.5),
        }

    def find_missed_rows(self, level: float) -> Array:
        """Mark the calibration rows outside intervals that are calibrated on the other rows."""
        return self._compute_quantiles(level)[0].score_ratios > 1

    @cached_property
    def _scores(self) -> MondrianScores:
        values, scales = self.held_out.label, self.held_out.scales
        _, y, _, weights, cluster_ids = self.calibration_set
        scores = (y - values) / scales
        scores[(y == self._lower_bound) & (scores < 0)] *= _ZERO_SCORE_FACTOR
        return MondrianScores(scores, values, scales, weights, cluster_ids)

    @cached_property
    def _lower_bound(self) -> float:
        """The standardized 0, if no calibration target is negative."""
        zero = self.task.encoded_zero
        return zero if self.calibration_set.y.min() >= zero else -np.inf

    @cached_property
    def _is_bound_attained(self) -> bool:
        """Whether some target is exactly 0, as for a count, which is evidence for the bound."""
        return bool(self.calibration_set.y.min() == self._lower_bound)

    @cache_last_call
    def _compute_quantiles(self, level: float) -> tuple[BinQuantiles, Array]:
        """Also return how far the target's marginal interval extends around its median."""
        y, weights, tail = self.calibration_set.y, self.calibration_set.weights, (1 - level) / 2
        low, median, high = (
            compute_weighted_quantile(y, weights, quantile) for quantile in (tail, 0.5, 1 - tail)
        )
        return self._scores.compute_quantiles(level), np.array([median - low, high - median])

    @cache_last_call
    def _fit_width_filter(self, level: float, max_width: float) -> WidthFilter:
        widths = self.compute_held_out_widths(level)
        score_ratios = self._compute_quantiles(level)[0].score_ratios
        weights, cluster_ids = self.calibration_set.weights, self.calibration_set.cluster_ids
        return fit_width_filter(widths, score_ratios, weights, cluster_ids, level, max_width)


@noalloc_kernel
def _write_intervals(
    values: Array, scales: Array, member_ranges: Array, ood_scores: Array, value_edges: Array,
    by_value: Array, scale_edges: Array, by_scale: Array, marginal_radii: Array, lower_bound: float,
    is_bound_attained: bool, intervals: Array,
) -> None:  # fmt: skip
    """Each end is ``value ± scale * quantile``, moved outward by the out-of-distribution score.

    At a score of 1, the radius has doubled or reached that of the marginal interval, whichever is
    larger. From 0.5 on, it also spans the members' predictions.
    """
    for row in range(len(values)):
        value, scale, ood_score = values[row], scales[row], ood_scores[row]
        value_bin = scale_bin = 0
        for index in range(len(value_edges)):
            value_bin += value_edges[index] < value
        for index in range(len(scale_edges)):
            scale_bin += scale_edges[index] < scale
        for side in range(2):
            quantile = max(by_value[value_bin, side], by_scale[scale_bin, side])
            radius, widening = np.inf, 0.0
            if scale < np.inf and quantile < np.inf:
                radius = scale * quantile
                if ood_score:
                    widening = ood_score * max(marginal_radii[side] - radius, radius)
                    widening += min(2 * ood_score, 1.0) * member_ranges[row, side]
            if side:
                intervals[row, 1] = value + radius + widening
            elif value < lower_bound:  # such a prediction shows that the bound may not hold
                intervals[row, 0] = value - radius - widening
            elif is_bound_attained:
                intervals[row, 0] = max(value - radius - widening, lower_bound)
            else:
                intervals[row, 0] = max(value - radius, lower_bound) - widening
