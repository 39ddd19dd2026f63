"""Selection-conditional calibration of intervals under ``max_width``.

Rows with narrow intervals need not be covered as often as all rows: an interval may be narrow
because its scale is underestimated. So the filter is calibrated on the rows that it would keep (Jin
and Ren 2024). Their intervals are inflated by a common factor, each up to ``max_width``, until an
upper confidence limit of their miss rate meets the level (Bates and others 2021).
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from competent._uncertainty.confidence_bounds import compute_error_bound
from competent._utils.types import Array

# The sets that are tried in turn, as shares of the rows within max_width, the narrowest first, each
# with the confidence of its test. The risks sum to 1 - CONFIDENCE (Bonferroni); most goes to the
# first set, which usually passes.
_CANDIDATES = (1.0, 0.93), (0.75, 0.99), (0.5, 0.99), (0.25, 0.99)
_ROUNDING_MARGIN = 1 - 1e-9  # keeps an inflated interval below max_width after rounding


class WidthFilter(NamedTuple):
    """Rows whose width is at most ``threshold`` are kept, and inflated by up to ``inflation``."""

    max_width: float
    threshold: float
    inflation: float

    def apply(self, values: Array, intervals: Array, lower_bound: float) -> tuple[Array, Array]:
        """Return the intervals and which rows abstain. Inflation stops at ``lower_bound``."""
        widths = intervals[:, 1] - intervals[:, 0]
        abstained = widths > self.threshold
        if self.inflation == 1:
            return intervals, abstained
        rows = np.flatnonzero(~abstained)
        factors = np.minimum(self.inflation, _compute_max_inflation(widths[rows], self.max_width))
        kept = intervals[rows]
        inflated = kept + (factors[:, None] - 1) * (kept - values[rows, None])
        inflated[:, 0] = np.maximum(inflated[:, 0], np.minimum(kept[:, 0], lower_bound))
        # Where the target's offset dwarfs the widths, rounding can exceed the margin.
        is_within_limit = inflated[:, 1] - inflated[:, 0] <= self.max_width
        intervals = intervals.copy()
        intervals[rows[is_within_limit]] = inflated[is_within_limit]
        return intervals, abstained


def fit_width_filter(
    widths: Array,
    score_ratios: Array,
    weights: Array,
    cluster_ids: Array,
    level: float,
    max_width: float,
) -> WidthFilter:
    """Calibrate on held-out rows; ``score_ratios`` is the inflation that would cover each.

    If no set of rows reaches ``level``, the filter keeps none.
    """
    candidate_widths = np.sort(widths[widths <= max_width])
    if len(candidate_widths) == len(widths):  # nothing is selected, so the level holds as it is
        return WidthFilter(max_width, max_width, 1.0)
    rejects_all = WidthFilter(max_width, -np.inf, 1.0)
    if not len(candidate_widths):
        return rejects_all
    is_coverable = score_ratios <= _compute_max_inflation(widths, max_width)
    needed_inflation = np.where(is_coverable, score_ratios, np.inf)
    for share, confidence in _CANDIDATES:
        last_index = int(share * (len(candidate_widths) - 1))
        threshold = max_width if share == 1 else float(candidate_widths[last_index])
        is_kept = widths <= threshold
        inflation = _find_min_inflation(
            needed_inflation[is_kept], weights[is_kept], cluster_ids[is_kept], 1 - level, confidence
        )
        if inflation is not None:
            return WidthFilter(max_width, threshold, inflation)
    return rejects_all


def _compute_max_inflation(widths: Array, max_width: float) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(_ROUNDING_MARGIN * np.divide(max_width, widths), 1.0)


def _find_min_inflation(
    needed_inflation: Array,
    weights: Array,
    cluster_ids: Array,
    max_miss_rate: float,
    confidence: float,
) -> float | None:
    """Bisect for the lowest factor that passes; the miss rate of a fixed set only falls with it."""
    factors = np.unique(np.r_[1.0, needed_inflation[np.isfinite(needed_inflation)].clip(1)])
    _, cluster_ids = np.unique(cluster_ids, return_inverse=True)

    def meets_level(factor: float) -> bool:
        is_missed = needed_inflation > factor
        return compute_error_bound(is_missed, weights, cluster_ids, confidence) <= max_miss_rate

    index = bisect_left(factors, True, key=meets_level)
    return float(factors[index]) if index < len(factors) else None
