"""Input is never edited, and the out-of-distribution score acts smoothly."""

from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from competent import DynamicClassifier, DynamicRegressor
from competent.goals import Precision, Recall

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* hold almost only missing values")


def make_prices(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.normal(100, 30, row_count)})
    X["extras"], X["noise"] = rng.uniform(0, 10, row_count), rng.normal(size=row_count)
    return X, 10 * X["area"] + 5 * X["extras"] + 3 * rng.normal(size=row_count)


@cache
def fit_regressor(method):
    return DynamicRegressor("fast", method=method).fit(*make_prices(700, 0))


@cache
def fit_classifier():
    X, y = make_prices(1000, 0)
    noise = 30 * np.random.default_rng(1).normal(size=1000)
    return DynamicClassifier("fast").fit(X, y + noise > 900)


@pytest.mark.parametrize("change", [{"extras": 11}, {"extras": 30}, {"noise": np.nan}])
def test_members_predict_from_the_row_as_it_was_passed(change):
    model, X = fit_regressor("auto"), make_prices(200, 1)[0].assign(**change)
    expected = np.column_stack([member.predict(X) for member in model.estimators_])
    assert_allclose(model.explain(X).members["value"].to_numpy().reshape(expected.shape), expected)


@pytest.mark.parametrize("extras", [10.2, 11, 15, 40])
def test_intervals_cover_beyond_the_training_range(extras):
    X, y = make_prices(500, 1)
    estimate = fit_regressor("auto").decide(X.assign(extras=extras))
    assert estimate.score(y + 5 * (extras - X["extras"]))["inside"] > 0.88


def test_reliability_falls_continuously_with_the_distance_from_the_range():
    X = pd.DataFrame({"area": np.linspace(170, 260, 2000), "extras": 5.0, "noise": 0.0})
    decision = fit_classifier().decide(X)
    assert decision.reliability[0] > 0.95 and decision.reliability[-1] <= 0.5
    assert abs(np.diff(decision.reliability)).max() < 0.03
    assert_array_equal(decision.far, np.sort(decision.far))
    assert decision.reliability[decision.far].max() <= 0.5


def test_intervals_widen_continuously_with_the_distance_from_the_range():
    X = pd.DataFrame({"area": 100.0, "extras": np.linspace(10.1, 60, 2000), "noise": 0.0})
    widths = np.diff(fit_regressor("mean").predict_interval(X))[:, 0]
    assert widths[-1] > 3 * widths[0]
    assert abs(np.diff(widths)).max() < 0.05 * widths[-1]


@pytest.mark.parametrize("noise", [6, 30, 1e4, -1e300])
def test_an_extreme_value_in_an_irrelevant_column_is_not_answered_wrongly(noise):
    X, y = make_prices(1000, 2)
    decision = fit_classifier().decide(X.assign(noise=noise), 0.06)
    is_wrong = decision.label != (y > 900)
    assert np.sum(is_wrong & ~decision.abstained) <= 0.06 * np.sum(~decision.abstained)
    assert decision.reliability.mean() < 1 - is_wrong.mean() + 0.02


def test_constraints_and_sets_hold_on_rows_that_lost_an_important_column():
    X, y = make_prices(1000, 2)
    is_positive, X = y.to_numpy() > 900, X.assign(area=np.nan)
    model = copy(fit_classifier())
    assert model.predict_set(X).all()
    assert model.set_goal(Recall(False, at_least=0.9)).predict(X)[~is_positive].mean() < 0.1
    assert not model.set_goal(Precision(True, at_least=0.9)).predict(X).any()


def make_accounts(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"amount": rng.lognormal(5, 0.6, row_count), "noise": rng.normal(size=row_count)}
    )
    X["plan"] = rng.choice(["basic", "plus", "gold"], row_count).astype(object)
    return X, (np.log(X["amount"]) > 5) ^ (X["plan"] == "gold")


@pytest.mark.parametrize(
    ("column", "outliers", "change"),
    [
        ("amount", [np.nan] * 4, lambda values: np.nan),
        ("amount", [np.nan] * 25, lambda values: np.nan),
        ("plan", ["w", "x", "y", "z"], lambda values: "other"),
        ("amount", [0], lambda values: values / 1000),
        ("amount", [0] * 60, lambda values: values / 1000),
        ("amount", [-1], lambda values: values / 1000),
        ("amount", [1e6], lambda values: values * 1000),
    ],
)
def test_training_outliers_do_not_hide_a_corrupted_column(column, outliers, change):
    (X, y), (X_test, _) = make_accounts(1000, 0), make_accounts(1000, 1)
    X.loc[: len(outliers) - 1, column] = outliers
    model = DynamicClassifier("fast").fit(X, y)
    assert model.decide(X_test).far.mean() < 0.01
    assert model.decide(X_test.assign(**{column: change(X_test[column])})).far.mean() > 0.98


def test_informative_missing_values_are_not_out_of_distribution():
    X, y = make_accounts(2000, 0)
    is_missing = np.arange(2000) % 20 == 0
    X.loc[is_missing, "amount"], y[is_missing] = np.nan, True
    model = DynamicClassifier("trees").fit(X[:1000], y[:1000])
    assert not model.decide(X[1000:][is_missing[1000:]]).far.any()


@pytest.mark.parametrize("column", ["timestamp", "merchant"])
def test_calendar_and_high_cardinality_columns_count_as_important(column):
    rng = np.random.default_rng(0)
    hours, merchants = rng.integers(20_000, size=2000), rng.integers(150, size=2000)
    X = pd.DataFrame({"amount": rng.normal(size=2000), "merchant": [f"m{m}" for m in merchants]})
    X["timestamp"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(hours, "h")
    effect = rng.normal(size=150)[merchants] if column == "merchant" else np.sin(hours / 3.8197)
    model = DynamicRegressor("fast").fit(X, 2 * effect + X["amount"] + rng.normal(0, 0.3, 2000))
    importance = dict(zip(X, model.ensemble_.detector.importance))
    assert importance[column] > 0.5
    assert model.decide(X[:50].assign(**{column: None})).far.all()
