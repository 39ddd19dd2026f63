"""Verdicts claim no more than the scores support."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from competent import DynamicClassifier, evaluate, evaluate_many


def make_random_labels(seed, row_count=400):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, 4)), (rng.random(row_count) < 0.2).astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_no_gain_is_claimed_on_random_labels(seed):
    X, y = make_random_labels(seed)
    cv = StratifiedKFold(5)
    result = evaluate(X, y, RandomForestClassifier(7), methods=["lao", "knora-u"], cv=cv)
    assert result.verdict.startswith("No gain shown")
    expected = cross_val_score(DummyClassifier(), X, y, cv=cv)
    assert result.scores["constant"].tolist() == pytest.approx(expected)


def test_equal_split_scores_have_an_interval_of_positive_width():
    X, y = make_random_labels(0)
    table = evaluate(X, y, [GaussianNB()], methods="lao", scoring="balanced_accuracy").table
    assert (table["low"] < table["high"]).all()


def test_verdict_states_the_minimum_number_of_datasets():
    datasets = {name: make_random_labels(seed, 100) for seed, name in enumerate("abc")}
    verdict = evaluate_many(datasets, [GaussianNB()], methods=["lao", "lca"], cv=2).verdict
    assert "More data sets are needed" in verdict
    assert "fewer than 7" in verdict  # 2 methods * 2 ** (1 - 7) < 0.05 < 2 * 2 ** (1 - 6)


def test_classifier_warns_of_labels_that_resemble_a_regression_target():
    X, _ = make_random_labels(0)
    rounded_prices = 100 + 10 * (np.arange(400) % 55)
    with pytest.warns(UserWarning, match="If it is a measurement"):
        DynamicClassifier([GaussianNB()], method="mean").fit(X, rounded_prices)
