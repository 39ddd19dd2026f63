"""Coverage of regression intervals within segments, and on the rows that max_width keeps."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

from competent import DynamicRegressor, Selector, evaluate, save
from competent._data.tasks.regression import Regression
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.conformal_intervals import (
    ConformalIntervals,
    IntervalInputs,
    mark_covered,
)
from competent._uncertainty.held_out import HeldOutEstimates


def make_calibrator(values, scales, y, cluster_ids=None):
    """Standardization is the identity, so that all arrays are in the target's unit."""
    rows, weights = np.arange(len(y)), np.ones(len(y))
    cluster_ids = rows if cluster_ids is None else cluster_ids
    calibration_set = CalibrationSet(rows, y, weights, weights / len(y), cluster_ids)
    return ConformalIntervals(
        HeldOutEstimates(values, scales), calibration_set, Regression(0.0, 1.0, np.empty(0))
    )


def make_batch(values, scales, ood_score=0.0):
    ranges, scores = np.ones((len(values), 2)), np.full(len(values), ood_score)
    return IntervalInputs(values, scales, ranges, scores)


def draw_estimates(rng, row_count, true_scale):
    """Predictions, claimed scales, and targets whose noise is ``true_scale`` of those."""
    values, scales = rng.normal(size=row_count), rng.uniform(0.2, 2, row_count)
    return values, scales, values + true_scale(scales) * rng.normal(size=row_count)


TRUE_SCALES = {
    "accurate": lambda scales: scales,
    "uninformative": np.ones_like,
    "narrowest too narrow": lambda scales: np.maximum(scales, 0.8),
    "reversed": lambda scales: 2.2 - scales,
}


def test_each_bin_gets_the_split_conformal_quantiles_of_its_rows():
    rng = np.random.default_rng(0)
    values, scales = np.arange(300.0) - 150, rng.uniform(1, 2, 300)
    scores = rng.normal(size=(3, 100)) * [[1], [5], [20]]
    calibrator = make_calibrator(values, scales, values + scales * scores.ravel())
    centers = np.array([-100.0, 0, 100])
    # ceil(0.95 * 101) = 96, so each end is the fifth most extreme score.
    expected = centers[:, None] + 2 * np.sort(scores)[:, [4, 95]]
    assert_allclose(
        calibrator.predict_intervals(make_batch(centers, np.full(3, 2.0)), 0.9), expected
    )
    assert calibrator.find_missed_rows(0.9).sum() == 3 * 2 * 5


def test_intervals_nest_across_levels_and_ood_scores():
    values, scales, y = draw_estimates(np.random.default_rng(0), 1000, np.sqrt)
    for targets in (y, np.exp(y), np.maximum(y, 0)):
        calibrator = make_calibrator(values, scales, targets)
        levels = 0.1, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995
        by_level = [
            calibrator.predict_intervals(make_batch(values, scales), level) for level in levels
        ]
        scores = 0, 1e-9, 0.1, 0.5, 1
        by_score = [
            calibrator.predict_intervals(make_batch(values, scales, s), 0.9) for s in scores
        ]
        assert_allclose(by_score[1], by_score[0], atol=1e-6)
        for intervals in (by_level, by_score):
            assert (np.diff(intervals, axis=0) * [-1, 1] >= 0).all()


def draw_multiplicative(rng, segments):
    feature, noise = rng.normal(size=(2, len(segments)))
    return feature, np.array([100, 3000, 1e5])[segments] * np.exp(0.2 * feature + 0.2 * noise)


def draw_additive(rng, segments):
    feature, noise = rng.normal(size=(2, len(segments)))
    return feature, feature + np.array([0.01, 1, 100])[segments] * noise


def draw_zero_inflated(rng, segments):
    has_claim = rng.random(len(segments)) < np.array([0.03, 0.2, 0.7])[segments]
    return rng.normal(size=len(segments)), has_claim * rng.lognormal(6, 1, len(segments))


@pytest.mark.slow
@pytest.mark.parametrize("draw", [draw_multiplicative, draw_additive, draw_zero_inflated])
def test_intervals_cover_each_segment(draw):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(3):
        segments = rng.choice(3, 5000, p=[0.6, 0.3, 0.1])
        feature, y = draw(rng, segments)
        X = pd.DataFrame({"feature": feature, "segment": np.array(["a", "b", "c"])[segments]})
        intervals = DynamicRegressor("fast").fit(X[:1000], y[:1000]).predict_interval(X[1000:])
        coverages.append(
            pd.Series(mark_covered(y[1000:], intervals)).groupby(segments[1000:]).mean()
        )
    # The smallest segment has 300 calibration rows in all: two standard errors are 0.035.
    assert np.mean(coverages, axis=0).min() > 0.865


@pytest.mark.parametrize("level", [0.7, 0.9, 0.97])
@pytest.mark.parametrize("scale_name", TRUE_SCALES)
def test_the_level_holds_on_rows_kept_by_max_width(scale_name, level):
    rng, results = np.random.default_rng(0), []
    values, scales, y = draw_estimates(rng, 10_000, TRUE_SCALES[scale_name])
    batch = make_batch(values, scales)
    for _ in range(30):
        calibrator = make_calibrator(*draw_estimates(rng, 1000, TRUE_SCALES[scale_name]))
        widths = np.diff(calibrator.predict_intervals(batch, level))[:, 0]
        for quantile in (0.1, 0.3, 0.6, 0.9):
            max_width = np.quantile(widths, quantile)
            intervals, abstained = calibrator.select_intervals(batch, level, max_width)
            assert (np.diff(intervals[~abstained]) <= max_width).all()
            coverage = 1 if abstained.all() else mark_covered(y, intervals)[~abstained].mean()
            results.append((quantile, coverage < level, (~abstained).mean()))
    table = pd.DataFrame(results, columns=["quantile", "violated", "answered"])
    assert table["violated"].mean() <= 0.1
    answered = table.groupby("quantile")["answered"].mean()
    assert answered[0.9] > 0.8
    if scale_name == "accurate":
        assert answered[0.6] > 0.55


def test_duplicate_rows_do_not_certify_max_width():
    values, scales, y = draw_estimates(np.random.default_rng(0), 60, TRUE_SCALES["accurate"])
    duplicates = [column.repeat(20) for column in (values, scales, y, np.arange(60))]
    batch = make_batch(values, scales)
    independent, grouped = make_calibrator(*duplicates[:3]), make_calibrator(*duplicates)
    max_width = np.quantile(np.diff(grouped.predict_intervals(batch, 0.9)), 0.25)
    assert not independent.select_intervals(batch, 0.9, max_width)[1].all()
    assert grouped.select_intervals(batch, 0.9, max_width)[1].all()


def make_heteroscedastic(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 2))
    return X, X[:, 0] + np.exp(1.5 * X[:, 1]) * rng.normal(size=row_count)


def test_max_width_is_applied_row_by_row_and_changes_nothing_if_it_selects_nothing():
    model = DynamicRegressor([LinearRegression()]).fit(*make_heteroscedastic(600, 0))
    X, _ = make_heteroscedastic(200, 1)
    estimate = model.decide(X, 4.0)
    assert_array_equal(estimate.abstained, np.diff(estimate.interval)[:, 0] > 4)
    assert_allclose(model.decide(X[:7], 4.0).interval, estimate.interval[:7])
    assert_array_equal(model.decide(X, 1e6).interval, model.predict_interval(X))


def test_an_unreachable_max_width_abstains_with_a_warning():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)), rng.normal(size=2000)
    model = Selector("mean", task="regression").fit(X[:500], y[:500], {"zero": np.zeros(500)})
    outputs = {"zero": np.zeros(1500)}
    max_width = np.quantile(np.diff(model.predict_interval(X[500:], outputs)), 0.05)
    assert max_width < 3.29  # no narrower interval covers 90% of a standard normal variable
    with pytest.warns(
        UserWarning, match="within max_width=.*cannot be shown to cover 0.9"
    ) as caught:
        assert model.decide(X[500:], outputs, max_width=max_width).abstained.all()
    assert caught[0].filename == __file__


def test_evaluate_reports_what_decide_does_under_max_width():
    (X, y), cv = make_heteroscedastic(900, 0), KFold(3)
    pool = [LinearRegression()]
    table = evaluate(X, y, pool, task="regression", methods=["auto"], cv=cv).answerable
    assert len(table) >= 3
    models = [(DynamicRegressor(pool).fit(X[train], y[train]), test) for train, test in cv.split(X)]
    for max_width, expected in table.iterrows():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            estimates = [model.decide(X[test], max_width) for model, test in models]
        answered = ~np.concatenate([estimate.abstained for estimate in estimates])
        is_covered = mark_covered(y, np.vstack([estimate.interval for estimate in estimates]))
        assert_allclose(expected["answered"], answered.mean())
        assert_allclose(expected["inside"], is_covered[answered].mean())


def test_the_command_line_applies_max_width_as_decide_does(run):
    (X, y), (X_test, _) = make_heteroscedastic(600, 0), make_heteroscedastic(100, 1)
    model = DynamicRegressor("fast").fit(pd.DataFrame(X, columns=["a", "b"]), y)
    save(model, "model")
    (frame := pd.DataFrame(X_test, columns=["a", "b"])).to_csv("new.csv", index=False)
    arguments = "predict model new.csv --max-width 3 --level 0.8 -o out.csv"
    assert run(*arguments.split())[0] == 0
    estimate, output = model.decide(frame, 3, confidence_level=0.8), pd.read_csv("out.csv")
    assert 0 < estimate.abstained.sum() < len(frame)
    assert_array_equal(output["abstained"], estimate.abstained)
    assert_allclose(output[["low", "high"]], estimate.interval, atol=1e-3)
