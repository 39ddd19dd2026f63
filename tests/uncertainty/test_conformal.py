"""The conformal quantile, which prediction sets and intervals share."""

import numpy as np
import pytest
from scipy.special import ndtr

from competent._uncertainty.conformal import compute_conformal_quantile


@pytest.mark.parametrize(("row_count", "expected_rank"), [(9, 9), (19, 18), (100, 91)])
def test_independent_rows_give_the_split_conformal_order_statistic(row_count, expected_rank):
    """The rank is ``ceil(0.9 * (row_count + 1))``."""
    scores = np.random.default_rng(0).normal(size=row_count)
    quantile = compute_conformal_quantile(scores, np.ones(row_count), np.arange(row_count), 0.9)
    assert quantile == (np.sort(scores)[expected_rank - 1], True)


def test_quantile_is_invalid_if_the_rows_are_too_few():
    quantile = compute_conformal_quantile(np.arange(8.0), np.ones(8), np.arange(8), 0.9)
    assert quantile == (7, False)


@pytest.mark.parametrize("row_count", [8, 9, 40])
def test_duplicates_count_as_one_row(row_count):
    scores, cluster_ids = np.random.default_rng(0).normal(size=row_count), np.arange(row_count)
    expected = compute_conformal_quantile(scores, np.ones(row_count), cluster_ids, 0.9)
    weights = np.ones(5 * row_count)
    actual = compute_conformal_quantile(scores.repeat(5), weights, cluster_ids.repeat(5), 0.9)
    assert actual == expected


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_level_holds_for_correlated_clusters(correlation):
    rng, coverages = np.random.default_rng(0), []
    cluster_ids = np.arange(30).repeat(8)
    for _ in range(400):
        shared, individual = rng.normal(size=30)[cluster_ids], rng.normal(size=240)
        scores = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * individual
        quantile = compute_conformal_quantile(scores, np.ones(240), cluster_ids, 0.9)
        coverages.append(ndtr(quantile.value) if quantile.is_valid else 1)
    # The standard error of this mean is at most 0.0025.
    assert 0.895 < np.mean(coverages) < 0.93
