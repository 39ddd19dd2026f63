"""Diversity measures against worked examples and direct calculation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import cdist, pdist

from competent import diversity
from examples import CORRECTNESS


def test_measures_match_the_worked_example():
    pair_values = {
        "disagreement": [0.3, 0.4, 0.3],
        "double_fault": [0.1, 0.15, 0.25],
        "q": [0.5, 0.588235, 0.8],
        "correlation": [0.218218, 0.25, 0.436436],
    }
    for measure, expected in pair_values.items():
        matrix = diversity.pairwise(CORRECTNESS, measure)
        assert matrix[np.triu_indices(3, 1)] == approx(expected, abs=1e-6)
    pair_means = [np.mean(values) for values in pair_values.values()]
    expected = [*pair_means, 1 / 2, 1 / 9, 1 / 9, 1 / 2, 2 / 3, 1 / 4, 0.9]
    assert list(diversity.summary(CORRECTNESS).values()) == approx(expected, abs=1e-6)
    assert diversity.edm_band(CORRECTNESS, 2) == approx((0.583333, 0.783333), abs=1e-6)


def test_measures_are_defined_when_no_member_fails():
    assert list(diversity.summary(np.ones((5, 2))).values()) == [0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1]


@given(st.integers(0, 2**31), st.integers(30, 200), st.integers(2, 20))
def test_measures_match_direct_calculation(seed, row_count, member_count):
    rng = np.random.default_rng(seed)
    y, *labels = np.array(["a", "b", "c"])[rng.integers(0, 3, (member_count + 1, row_count))]
    is_correct = diversity.correctness(y, *labels)
    assert diversity.pairwise(is_correct) == approx(cdist(is_correct.T, is_correct.T, "hamming"))
    assert diversity.pairwise(is_correct, "correlation") == approx(np.corrcoef(is_correct.T))
    assert diversity.disagreement(is_correct) == approx(pdist(is_correct.T, "hamming").mean())
    disagreement_with_first = (labels[0] != np.array(labels)).mean(axis=1)
    assert diversity.label_disagreement(*labels)[0] == approx(disagreement_with_first)
    has_correct_member = [true_label in row for true_label, *row in zip(y, *labels)]
    assert diversity.oracle(is_correct) == approx(np.mean(has_correct_member))


def test_deviation_and_contribution_match_the_worked_example():
    y = [1, 1, 0, 0]
    labels = [[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 0, 1]]
    assert diversity.deviation(*labels).tolist() == [0, 0.25, 0.5]
    assert diversity.deviation(*labels, fused=labels[1]).tolist() == [0.25, 0, 0.75]
    assert diversity.contribution(y, *labels).tolist() == [0.25, 0.25, 0]
    contributions = diversity.contribution(y, *labels, measure=diversity.disagreement)
    assert contributions.tolist() == approx([-0.25, 0, 0.25])


def test_greedy_search_finds_a_complementary_pair():
    is_correct = np.random.default_rng(0).random((100, 20)) < 0.7
    is_correct[:, 17] = ~is_correct[:, 3]
    assert diversity.entropy(is_correct[:, diversity.most_diverse(is_correct)]) == 1


def test_distances_and_hardness_match_scipy():
    X = np.random.default_rng(0).normal(size=(80, 3))
    assert diversity.distance_table(X) == approx((pdist(X).mean(), pdist(X).std()))
    y = X[:, 0] > 0
    standardized = X / X.std(axis=0)
    neighbor_indices = cdist(standardized, standardized).argsort()[:, 1:8]
    expected = (y[neighbor_indices] != y[:, None]).mean(axis=1)
    assert diversity.instance_hardness(X, y) == approx(expected)


def test_single_member_or_non_boolean_matrix_is_rejected():
    with pytest.raises(ValueError, match="2 members"):
        diversity.entropy(CORRECTNESS[:, :1])
    with pytest.raises(ValueError, match="correctness"):
        diversity.entropy(CORRECTNESS * 2)
