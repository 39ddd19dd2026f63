"""Recalibrating on rows that the model has already learned from."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, Selector
from competent._data.duplicates import has_overlap, pair_repeated_rows


def make_rows(row_count, seed, is_discrete=False):
    """Features, labels that no model predicts better than about 0.7, and five members' votes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 9 if is_discrete else 4))
    X = np.sign(X) if is_discrete else X
    y = (X[:, 0] + 1.6 * rng.normal(size=row_count) > 0).astype(int)
    votes = (X[:, :1] + 1.2 * rng.normal(size=(row_count, 5)) > 0).astype(int)
    return X, y, dict(zip("abcde", votes.T))


def take_rows(rows, indices):
    X, y, outputs = rows
    return X[indices], y[indices], {name: votes[indices] for name, votes in outputs.items()}


def measure_overconfidence(model, rows):
    X, y, outputs = rows
    decision = model.decide(X, outputs)
    return decision.reliability.mean() - np.mean(decision.label == y)


@pytest.mark.parametrize("distinct_count", [3, 30, 300, 3000])
def test_independent_batches_are_not_flagged(distinct_count):
    rng = np.random.default_rng(distinct_count)
    shares = rng.dirichlet(np.ones(distinct_count))
    flags = [
        has_overlap(*(rng.choice(distinct_count, size, p=shares) for size in (600, 150)))
        for _ in range(40)
    ]
    assert sum(flags) <= 1


@pytest.mark.parametrize(("distinct_count", "repeated_count"), [(30, 600), (500, 300), (10**6, 20)])
def test_repeated_rows_are_flagged(distinct_count, repeated_count):
    rng = np.random.default_rng(0)
    old_keys, new_keys = rng.integers(distinct_count, size=(2, 600))
    new_keys[:repeated_count] = old_keys[:repeated_count]
    assert has_overlap(old_keys, rng.permutation(new_keys))


def test_each_repeat_is_paired_with_one_equal_row():
    old_keys = np.random.default_rng(0).integers(100, size=300)
    new_keys = np.r_[old_keys[::-1], 777]
    pair_keys = pair_repeated_rows(old_keys, new_keys)
    assert pair_keys[-1] == 0
    assert_array_equal(np.sort(pair_keys[:300]), np.sort(pair_keys[300:-1]))
    assert len(np.unique(pair_keys[:300])) == 300
    assert_array_equal(old_keys[pair_keys[300:-1] - 1], new_keys[:-1])


@pytest.mark.parametrize("is_discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize(
    "indices",
    [np.r_[400:800], np.r_[799:399:-1], np.r_[550:950], np.r_[400:800, 400:800], np.r_[:800]],
    ids=["same", "reversed", "partly", "duplicated", "all evidence"],
)
def test_recalibrating_on_evidence_is_not_overconfident(indices, is_discrete):
    rows = make_rows(950, 0, is_discrete)
    model = Selector("knora-e").fit(*take_rows(rows, np.r_[:400]))
    model.add_evidence(*take_rows(rows, np.r_[400:800])).recalibrate(*take_rows(rows, indices))
    assert abs(measure_overconfidence(model, make_rows(4000, 1, is_discrete))) < 0.05
    assert len(model.ensemble_.evidence) == 800


@pytest.mark.parametrize("groups", [None, np.zeros(400), np.arange(400) // 4])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_recalibrating_on_the_rows_of_fit_is_not_overconfident(convert, groups):
    (X, y, outputs), (X_test, *new_rows) = make_rows(400, 0), make_rows(4000, 1)
    model = Selector("knora-e").fit(convert(X), y, outputs, groups=groups)
    model.recalibrate(convert(X), y, outputs, groups=groups)
    assert abs(measure_overconfidence(model, (convert(X_test), *new_rows))) < 0.05


def test_intervals_keep_their_coverage_after_recalibrating_on_evidence():
    def make_regression_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(row_count, 3))
        outputs = {name: X[:, 0] + rng.normal(size=row_count) for name in "abcde"}
        return X, X[:, 0] + rng.normal(size=row_count), outputs

    rows, (X, y, outputs) = make_regression_rows(400, 0), make_regression_rows(4000, 1)
    model = Selector("dws", task="regression", k=2).fit(*rows).recalibrate(*rows)
    assert model.decide(X, outputs).score(y)["inside"] == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("is_discrete", [False, True], ids=["continuous", "discrete"])
def test_a_batch_that_is_added_twice_counts_once(is_discrete):
    batch = make_rows(400, 2, is_discrete)
    model = Selector("knora-e").fit(*make_rows(200, 0, is_discrete)).add_evidence(*batch)
    model.add_evidence(*take_rows(batch, np.r_[399:-1:-1]))
    assert len(np.unique(model.ensemble_.evidence.units())) == 600
    assert abs(measure_overconfidence(model, make_rows(4000, 1, is_discrete))) < 0.05


def make_pool():
    return [DecisionTreeClassifier(), LogisticRegression()]


def test_rows_that_are_equal_by_chance_stay_independent():
    batches = [make_rows(500, seed, is_discrete=True)[:2] for seed in range(3)]
    with warnings.catch_warnings(action="error"):
        model = DynamicClassifier(make_pool(), method="knora-e").fit(*batches[0])
        model.add_evidence(*batches[1]).recalibrate(*batches[2])
    assert len(np.unique(model.ensemble_.evidence.units())) == 1000
    assert len(model.ensemble_.recent) == 500


def test_recalibrate_excludes_discrete_training_rows_of_members():
    X, y, _ = make_rows(500, 0, is_discrete=True)
    model = DynamicClassifier(make_pool(), method="knora-e").fit(X, y)
    with pytest.warns(UserWarning, match="500 of the 500 rows are left out"):
        model.recalibrate(X[::-1], y[::-1])
    assert model.ensemble_.recent is None
