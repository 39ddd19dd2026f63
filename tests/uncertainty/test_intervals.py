"""Regression intervals, alone and with a tolerance, a budget, missing outputs and the monitor."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error as rmse

from competent import DynamicRegressor, Remote, Selector, load, save
from competent._uncertainty.conformal_intervals import mark_covered
from examples import make_heteroscedastic, make_regressors

X_TRAIN, Y_TRAIN = make_heteroscedastic(700)
X_TEST, Y_TEST = make_heteroscedastic(3000, 1)
COSTS = {"cheap": 1, "costly": 50, "useless": 20}


@cache
def fit_regressor(method="auto"):
    return DynamicRegressor(make_regressors(), method=method, cv=3).fit(X_TRAIN, Y_TRAIN)


@pytest.mark.parametrize("method", ["auto", "ds", "stacking"])
def test_intervals_cover_and_follow_the_noise(method):
    X, y, model = X_TEST, Y_TEST, fit_regressor(method)
    for level in (0.5, 0.9, 0.98):
        coverage = mark_covered(y, model.predict_interval(X, level)).mean()
        assert abs(coverage - level - 0.01) < 0.06 * (1.3 - level)
    intervals, is_noisy = model.predict_interval(X), X[:, 2] > 0
    widths = np.diff(intervals)[:, 0]
    assert mark_covered(y, intervals)[is_noisy].mean() > 0.84
    min_ratio = 2 if method == "auto" else 1.2
    assert np.median(widths[is_noisy]) > min_ratio * np.median(widths[~is_noisy])
    assert_allclose(model.predict_interval(X[7:8]), intervals[7:8], rtol=1e-6)


def test_far_rows_get_wide_intervals():
    X, model = X_TEST[:200].copy(), fit_regressor()
    typical_width = np.median(np.diff(model.predict_interval(X)))
    X[:, 0] = 12
    estimate = model.decide(X, 2 * typical_width)
    assert estimate.far.all() and estimate.abstained.all()
    assert mark_covered(56 + 2 * abs(X[:, 1]), estimate.interval).mean() > 0.9


def test_local_outliers_get_wide_intervals():
    x = np.random.default_rng(0).uniform(1, 3, 400) * np.tile([-1, 1], 200)
    model = DynamicRegressor(make_regressors()).fit(x[:, None], abs(x) + 0.05 * np.sin(999 * x))
    sparse_width, typical_width = np.diff(model.predict_interval([[0], [2]]))[:, 0]
    assert sparse_width > 3 * typical_width


def test_intervals_are_infinite_if_the_rows_are_too_few_for_the_level():
    model = DynamicRegressor([Ridge()], method="mean").fit(X_TRAIN[:30], Y_TRAIN[:30])
    assert np.isfinite(model.predict_interval(X_TEST[:3], 0.9)).all()
    assert np.isinf(model.predict_interval(X_TEST[:3], 0.99)[:, 1]).all()
    with pytest.raises(ValueError, match="confidence_level=90"):
        model.predict_interval(X_TEST, 90)


def test_wide_intervals_abstain():
    X, y, model = X_TEST, Y_TEST, fit_regressor()
    estimate = model.decide(X, 2.0)
    assert_array_equal(estimate.abstained, np.diff(model.predict_interval(X))[:, 0] > 2)
    assert_array_equal(estimate.to_frame()["prediction"].isna(), estimate.abstained)
    score, is_answered = estimate.score(y), ~estimate.abstained
    assert score["rmse"] == pytest.approx(rmse(y[is_answered], estimate.value[is_answered]))
    assert score["rmse"] < 0.7 * rmse(y, estimate.value) and 0.2 < score["answered"] < 0.6


@pytest.mark.parametrize("has_groups", [False, True])
def test_intervals_cover_with_duplicates_and_groups(has_groups):
    X, y = (array[:200].repeat(3, axis=0) for array in (X_TRAIN, Y_TRAIN))
    X = X + has_groups * 0.01 * np.random.default_rng(0).normal(size=X.shape)
    model = DynamicRegressor(make_regressors()).fit(
        X, y, groups=np.arange(600) // 3 if has_groups else None
    )
    assert mark_covered(Y_TEST, model.predict_interval(X_TEST)).mean() > 0.86


def test_recalibration_shifts_values_and_intervals():
    model = DynamicRegressor(make_regressors(), cv=3).fit(X_TRAIN, Y_TRAIN)
    X, y = make_heteroscedastic(300, 2)
    estimate = model.recalibrate(X, y + 3).decide(X_TEST)
    assert abs(np.mean(estimate.value - Y_TEST - 3)) < 0.2
    assert 0.86 < estimate.score(Y_TEST + 3)["inside"] < 0.95
    assert len(model.add_evidence(X, y).ensemble_.evidence) == 1000


def make_outputs(X, y, seed):
    """The cheap member is as accurate as the costly one where the first column is below 0.7."""
    noise = np.random.default_rng(seed).normal(size=(4, len(y)))
    costly = y + noise[3] + 0.1 * noise[0]
    cheap = y + noise[3] + np.where(X[:, 0] < 0.7, 0.1, 4) * noise[1]
    return {"cheap": cheap, "costly": costly, "useless": 20 + noise[2]}


@cache
def fit_selector():
    X, y = make_heteroscedastic(1500)
    return Selector("dw", task="regression", costs=COSTS).fit(X, y, make_outputs(X, y, 7))


def test_tolerance_calls_the_costly_member_only_where_it_lowers_error(tmp_path):
    X, y, outputs = X_TEST, Y_TEST, make_outputs(X_TEST, Y_TEST, 8)
    full_rmse = rmse(y, fit_selector().set_tolerance(None).predict(X, outputs))
    save(fit_selector().set_tolerance(0.03), tmp_path / "m")
    estimate = load(tmp_path / "m").decide(X, outputs)
    assert rmse(y, estimate.value) < 1.03 * full_rmse
    assert estimate.cost.mean() < 20 and estimate.called[:, 2].mean() < 0.06
    assert estimate.called[X[:, 0] > 1, 1].mean() > 0.8
    assert 0.87 < estimate.score(y)["inside"] < 0.93
    assert fit_selector().cost_curve().columns.tolist() == ["tolerance", "rmse", "cost"]


@pytest.mark.parametrize("budget", [3, 10])
def test_mean_cost_is_within_the_budget(budget):
    estimate = fit_selector().set_budget(budget).decide(X_TEST, make_outputs(X_TEST, Y_TEST, 8))
    assert 0.6 * budget < estimate.cost.mean() < 1.1 * budget
    assert 0.87 < estimate.score(Y_TEST)["inside"] < 0.93


def test_missing_outputs_affect_only_their_rows():
    X, y, outputs = X_TEST, Y_TEST, make_outputs(X_TEST, Y_TEST, 8)
    outputs["costly"][:1500] = outputs["cheap"][0] = outputs["useless"][0] = np.nan
    estimate = fit_selector().set_tolerance(None).set_budget(None).decide(X, outputs)
    assert np.isnan(estimate.value[0]) and estimate.abstained.tolist().count(True) == 1
    assert 0.86 < mark_covered(y, estimate.interval)[1:1500].mean() < 0.94


def test_remote_and_callable_members_predict_numbers():
    def service(rows):
        return [None if row[3] > 2 else str(20 + 3 * row[0] + 2 * abs(row[1])) for row in rows]

    pool = {"linear": Ridge(), "service": Remote(service, batch_size=5000)}
    model = DynamicRegressor(pool, method="stacking").fit(X_TRAIN, Y_TRAIN)
    estimate = model.decide(X_TEST)
    assert_array_equal(estimate.failed[:, 1], X_TEST[:, 3] > 2)
    assert estimate.score(Y_TEST)["rmse"] < 0.78
    selector = Selector("mean", task="regression").fit(
        X_TRAIN, Y_TRAIN, {"identity": lambda rows: rows[:, 0]}
    )
    assert_allclose(selector.predict(X_TEST, {"identity": lambda rows: rows[:, 1]}), X_TEST[:, 1])


def test_monitor_tests_columns_predictions_and_interval_coverage(tmp_path):
    X, y, model = X_TEST, Y_TEST, fit_regressor()
    save(model.monitor().update(X, y), tmp_path / "m")
    assert not (monitor := load(tmp_path / "m")).drifted
    assert monitor.update(X[:300], y[:300] + 2).error_exceeded
    assert not monitor.to_frame()["drifted"].any()
    shifted = model.monitor().update(X[:300] + np.array([1, 0, 0, 0]))
    assert shifted.to_frame()["drifted"].tolist() == [True, False, False, False]
    assert shifted.answers().loc["high", "drifted"]
