"""Stratified folds, stratified samples and the cluster bootstrap.

``strata`` and ``cluster_ids`` hold one integer code from 0 for each row. The rows of a cluster
depend on each other, as duplicates or the members of a group do, and are never separated.
"""

import numpy as np

from competent._utils.types import Array

_RARE_STRATUM_DIVISOR = 8  # a sample keeps at least an eighth of an equal share of each stratum


def assign_folds(strata: Array, cluster_ids: Array, fold_count: int, seed: int) -> Array:
    """Return each row's fold. Clusters are assigned round-robin, one stratum after another."""
    cluster_count = cluster_ids.max() + 1
    cluster_strata = np.empty(cluster_count, np.int64)
    cluster_strata[cluster_ids] = strata
    cluster_folds = np.empty(cluster_count, np.int64)
    order = _shuffle_within_strata(cluster_strata, seed)
    cluster_folds[order] = np.arange(cluster_count) % fold_count
    return cluster_folds[cluster_ids]


def sample_stratified(strata: Array, size: int, seed: int) -> tuple[Array, Array]:
    """Return about ``size`` sorted rows, and the inverse of each one's inclusion probability.

    Allocation is proportional, except that rare strata are oversampled or kept whole.
    """
    counts = np.bincount(strata)
    min_quota = size // (_RARE_STRATUM_DIVISOR * len(counts))
    quotas = np.maximum(counts * size // len(strata), min_quota)
    quotas = np.maximum(np.minimum(quotas, counts), 1)  # an empty stratum must not divide by 0
    rows_by_stratum = np.split(_shuffle_within_strata(strata, seed), counts.cumsum())
    samples = [stratum_rows[:quota] for stratum_rows, quota in zip(rows_by_stratum, quotas)]
    rows = np.sort(np.concatenate(samples))
    return rows, (counts / quotas)[strata[rows]]


def draw_bootstrap_counts(
    cluster_ids: Array, sample_count: int, generator: np.random.Generator
) -> Array:
    """Return how often each row is in each bootstrap sample of clusters, as (rows, samples)."""
    cluster_count = cluster_ids.max() + 1
    row_counts = []
    for _ in range(sample_count):
        drawn_clusters = generator.integers(cluster_count, size=cluster_count)
        row_counts.append(np.bincount(drawn_clusters, minlength=cluster_count)[cluster_ids])
    return np.array(row_counts).T


def _shuffle_within_strata(strata: Array, seed: int) -> Array:
    """Return indices that sort by stratum, in random order within each."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    return shuffled[np.argsort(strata[shuffled], kind="stable")]
