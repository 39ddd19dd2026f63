"""Upper confidence bounds for weighted rows, of which only the clusters are independent.

All functions take arrays of shape (row_count,). Rows with equal ``cluster_ids`` are dependent:
duplicates, rows of one group, or rows that are close in time. Their dependence is measured by the
design effect of survey sampling.
"""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from competent._utils.types import Array

CONFIDENCE = 0.9
"""The confidence level that the manual states."""
_BOUND_LEVEL = 0.93
"""The level at which bounds are computed. Held-out rows are not quite independent, since each has
helped to fit the models that predict the others; the ``guarantees`` benchmark measures the effect.
"""


def compute_error_bounds(
    is_error: Array,
    weights: Array,
    cluster_ids: Array,
    end_indices: Array,
    level: float = _BOUND_LEVEL,
) -> Array:
    """Bound the weighted error rate of the rows up to each of ``end_indices``, inclusive.

    For independent rows of equal weight this is the Clopper-Pearson bound. Otherwise the counts
    are divided by the weight of one effective observation (Korn and Graubard 1998), and one more
    error, as heavy as the heaviest rows, is added (Fay and Feuer 1997).
    """
    error_weights = weights * is_error
    total_weight = weights.cumsum()[end_indices]
    total_error = error_weights.cumsum()[end_indices]
    design_effect = compute_design_effect(is_error * 1.0, weights, cluster_ids)
    observation_weight = (weights**2).cumsum()[end_indices] / total_weight * design_effect

    if cluster_ids.max() + 1 < len(cluster_ids) or np.ptp(weights):

        def sum_products(first: Array, second: Array) -> Array:
            return _accumulate_cluster_products(first, second, cluster_ids)[end_indices]

        # The cluster-robust variance of each prefix's error, over that of a binomial count.
        rate, squared_weights = total_error / total_weight, sum_products(weights, weights)
        variance = (
            sum_products(error_weights, error_weights)
            - 2 * rate * sum_products(error_weights, weights)
            + rate**2 * squared_weights
        )
        dispersion = variance / np.maximum(total_error * (1 - rate), 1e-300)
        observation_weight = np.maximum(observation_weight, dispersion * (rate > 0) * (rate < 1))
        if len(np.unique(cluster_ids)) < len(cluster_ids):
            observation_weight *= _compute_student_factor(total_weight**2 / squared_weights) ** 2

    added_error = np.maximum(observation_weight, _find_heavy_weight(weights) * design_effect)
    padded_error = total_error + added_error
    unit_weight = (observation_weight * total_error + added_error**2) / padded_error
    correct_count = np.maximum((total_weight - total_error) / unit_weight, 1e-9)
    return betaincinv(padded_error / unit_weight, correct_count, level)


def compute_error_bound(is_error: Array, weights: Array, cluster_ids: Array, level: float) -> float:
    """Bound the weighted error rate of all the rows; see ``compute_error_bounds``."""
    return float(compute_error_bounds(is_error, weights, cluster_ids, np.array([-1]), level)[0])


def compute_loss_bound(losses: Array, weights: Array, cluster_ids: Array) -> float:
    """Bound the mean of ``losses``, most of which lie from -1 to 1. ``weights`` sum to 1."""
    mean = weights @ losses
    variance = weights**2 @ (losses - mean) ** 2
    # One added loss makes the normal approximation hold where few or none have been observed.
    added_loss = _find_heavy_weight(weights)
    if losses.any():
        design_effect = compute_design_effect(losses, weights, cluster_ids)
        variance = variance * design_effect
        added_loss = added_loss * design_effect * max(_find_heavy_weight(abs(losses)), 1)
    effective_cluster_count = 1 / _sum_squared_cluster_totals(weights, cluster_ids)
    critical_value = ndtri(_BOUND_LEVEL) * _compute_student_factor(effective_cluster_count)
    return float(mean + added_loss + critical_value * np.sqrt(variance + added_loss**2))


def compute_weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """Return the lowest value with the share ``level`` of the weight at or below it.

    A ``level`` above 1 gives the maximum.
    """
    # A share that is met exactly must not be missed through the rounding of a cumulative sum.
    level = min(level * (1 - 1e-12), 1)
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def compute_standard_error(values: Array, weights: Array, cluster_ids: Array) -> float:
    """Return the cluster-robust standard error of a weighted mean. ``weights`` sum to 1."""
    deviations = weights * (values - weights @ values)
    return float(np.sqrt(_sum_squared_cluster_totals(deviations, cluster_ids)))


def compute_effective_row_weight(is_error: Array, weights: Array, cluster_ids: Array) -> float:
    """Return the weight that counts as one independent row in estimating the error rate."""
    return _find_heavy_weight(weights) * compute_design_effect(is_error * 1.0, weights, cluster_ids)


def compute_design_effect(values: Array, weights: Array, cluster_ids: Array) -> float:
    """Return by how much clustering inflates the variance of a weighted mean; at least 1.

    Constant ``values`` show nothing, so each cluster then counts as one row.
    """
    deviations = weights * (values - weights @ values / weights.sum())
    if not deviations.any():
        return len(cluster_ids) / len(np.unique(cluster_ids))
    cluster_variance = _sum_squared_cluster_totals(deviations, cluster_ids)
    return max(1.0, float(cluster_variance / (deviations**2).sum()))


def _sum_squared_cluster_totals(values: Array, cluster_ids: Array) -> float:
    return (np.bincount(cluster_ids, values) ** 2).sum()


def _find_heavy_weight(weights: Array) -> float:
    """Return the mean weight, with each row counted by its contribution to the variance."""
    return float((weights**3).sum() / (weights**2).sum())


def _compute_student_factor(cluster_count: Array | float) -> Array:
    """Return Student's quantile over the normal one, as few clusters estimate a variance poorly."""
    return stdtrit(np.maximum(cluster_count - 1, 1), _BOUND_LEVEL) / ndtri(_BOUND_LEVEL)


def _accumulate_cluster_products(first: Array, second: Array, cluster_ids: Array) -> Array:
    """Return, for each prefix of the rows, the sum over clusters of the product of two totals."""
    order = np.argsort(cluster_ids, kind="stable")
    cluster_starts = np.searchsorted(cluster_ids[order], cluster_ids[order])

    def sum_earlier_in_cluster(values: Array) -> Array:
        earlier = np.cumsum(values) - values
        return earlier - earlier[cluster_starts]

    first, second = first[order], second[order]
    first_before, second_before = sum_earlier_in_cluster(first), sum_earlier_in_cluster(second)
    products_after = (first_before + first) * (second_before + second)
    increments = np.empty(len(cluster_ids))
    increments[order] = products_after - first_before * second_before
    return increments.cumsum()
