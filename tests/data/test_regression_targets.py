"""Regression targets count in full, and no limit derived from them cuts off a true value."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

from competent import DynamicRegressor, Selector, load, save
from competent._data.tasks.regression_targets import find_target_outliers


def make_claims(row_count, seed):
    """About 3% of the claims are a thousand times larger than the others."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    is_large = rng.random(row_count) < np.where(X[:, 0] > 0.5, 0.1, 0.005)
    return X, np.where(is_large, rng.lognormal(11, 0.3, row_count), rng.uniform(20, 100, row_count))


def make_linear(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (row_count, 2))
    return X, 10 + 5 * X[:, 0] + X[:, 1] + rng.normal(size=row_count)


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["fast", None])
def test_predicted_total_matches_heavy_tailed_training_total(pool):
    (X, y), (X_test, y_test) = make_claims(1000, 0), make_claims(4000, 1)
    model = DynamicRegressor(pool).fit(X, y)
    predictions = model.predict(X_test)
    assert_allclose(predictions.mean(), y.mean(), rtol=0.15)
    reported_rmse = model.cost_curve()["rmse"].iloc[0]
    assert_allclose(reported_rmse, root_mean_squared_error(y_test, predictions), rtol=0.25)


def test_outliers_are_named_and_count_in_full():
    X, y = make_linear(300, 0)
    y[[5, 99]] = 2e7, -1e5
    with pytest.warns(
        UserWarning, match=r"\[20000000.0, -100000.0\] in rows \[5, 99\].*in full"
    ) as warning_records:
        model = Selector("mean", task="regression").fit(X, y, {"constant": np.full(300, 40.0)})
    assert warning_records[0].filename == __file__
    expected = root_mean_squared_error(y, np.full(300, 40.0))
    intervals = model.ensemble_.interval_guarantees.intervals
    assert_allclose(intervals.summarize(0.9)["rmse"], expected)


@pytest.mark.parametrize("distribution", ["normal", "exponential", "poisson"])
def test_ordinary_samples_have_no_outliers(distribution):
    draw_sample = getattr(np.random.default_rng(0), distribution)
    assert not any(len(find_target_outliers(draw_sample(size=200))) for _ in range(100))


def test_heavy_tail_is_not_reported_as_outliers():
    assert not len(find_target_outliers(make_claims(1000, 0)[1]))


@pytest.mark.parametrize(("factor", "offset"), [(1.5, 0), (10, 0), (1, -40)])
def test_recalibrate_keeps_no_limit_from_fit(factor, offset):
    def make_censored(row_count, seed):
        X, y = make_linear(row_count, seed)
        return X, np.clip(y - 20, 0, 40)

    model = DynamicRegressor("fast").fit(*make_censored(400, 0))
    (X, y), (X_test, y_test) = make_censored(400, 1), make_censored(2000, 2)
    estimate = model.recalibrate(X, factor * y + offset).decide(X_test)
    score = estimate.score(factor * y_test + offset)
    assert score["inside"] > 0.86 and score["rmse"] < 1.5 * factor


@pytest.mark.parametrize("update", ["add_evidence", "recalibrate"])
def test_new_rows_lift_limits_that_accurate_members_exceed(update):
    rng = np.random.default_rng(0)

    def make_rows(row_count, low, high):
        y = rng.uniform(-50, 150, row_count).clip(low, high)
        return None, y, {"accurate": y + rng.normal(size=row_count)}

    model = Selector(task="regression").fit(*make_rows(300, 0, 100))
    getattr(model, update)(*make_rows(300, -np.inf, np.inf))
    _, y, outputs = make_rows(2000, -np.inf, np.inf)
    estimate = model.decide(None, outputs)
    assert_allclose(estimate.value, y, atol=5)
    is_covered = (estimate.interval[:, 0] <= y) & (y <= estimate.interval[:, 1])
    assert is_covered[y < 0].mean() > 0.8 and is_covered[y > 100].mean() > 0.8


@pytest.mark.parametrize("feature_value", [-2.5, -4])
def test_a_positive_target_may_become_negative_beyond_the_training_range(feature_value):
    model = DynamicRegressor([LinearRegression()]).fit(*make_linear(400, 0))
    expected = 10 + 5 * feature_value + 1
    estimate = model.decide([[feature_value, 1.0]])
    assert estimate.value[0] < 0
    assert estimate.interval[0, 0] < expected < estimate.interval[0, 1]


def test_a_frequent_maximum_is_no_upper_limit():
    rng = np.random.default_rng(0)
    y = 10.0 * rng.integers(1, 6, 300)
    model = Selector(task="regression").fit(None, y, {"accurate": y + rng.normal(0, 0.1, 300)})
    assert_allclose(model.predict(None, {"accurate": [60.0]}), 60, rtol=0.01)


@pytest.mark.parametrize("is_recalibrated", [False, True])
def test_counts_stay_non_negative(is_recalibrated, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1500, 2))
    y = rng.poisson(np.exp(1.2 * X[:, 0]))
    with warnings.catch_warnings(action="error"):
        model = DynamicRegressor([LinearRegression()]).fit(X[:400], y[:400])
    if is_recalibrated:
        model.recalibrate(X[400:800], np.maximum(y[400:800] - 2, 0))
    save(model, tmp_path / "model")
    estimate = load(tmp_path / "model").decide(X[800:])
    assert_array_equal(estimate.value, model.predict(X[800:]))
    assert estimate.value[~estimate.far].min() == 0 == estimate.interval[~estimate.far].min()


@pytest.mark.slow
def test_the_log_transformed_member_predicts_the_mean_and_not_the_median():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = rng.lognormal(0.5 * X[:, 0], 1)  # each row's median is 0.61 of its mean
    model = DynamicRegressor(method="mean", cv=3).fit(X[:1000], y[:1000])
    predictions = model.predict_members(X[1000:])["log-network"]
    assert_allclose(predictions.mean(), np.exp(0.5**2 / 2 + 1 / 2), rtol=0.12)
