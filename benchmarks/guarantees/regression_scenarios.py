"""Simulated regression fits that check interval coverage, ``max_width`` and ``tolerance``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from benchmarks.guarantees.dependent_rows import (
    make_group_ids,
    sample_autoregressive_rows,
    sample_grouped_rows,
)
from competent import DynamicRegressor

METHODS = ["auto", "dws"]
TOLERANCE = 0.05
WIDTH_QUANTILES = 0.25, 0.5, 0.75  # of a fit's interval widths, tried as max_width
TEST_ROW_COUNT = 5000
THINNING_STEP = 4  # reduces the dependence among grouped or ordered test rows


def add_targets(values):
    """Return X and y. The last column is the noise, which triples where column 3 is positive."""
    X, noise = values[:, :-1], values[:, -1]
    return X, X[:, 0] + X[:, 1] * (X[:, 2] > 0) + np.where(X[:, 3] > 0, 0.9, 0.3) * noise


def make_iid_rows(rng, row_count):
    return add_targets(rng.normal(size=(row_count, 6)))


def make_skewed_rows(rng, row_count):
    X, y = make_iid_rows(rng, row_count)
    return X, np.exp(y / 1.5)


def make_grouped_rows(rng, row_count):
    return add_targets(sample_grouped_rows(rng, row_count))


def make_time_series(rng, row_count):
    return add_targets(sample_autoregressive_rows(rng, row_count))


def make_noisy_rows(rng, row_count):
    """Forty columns, of which one explains a tenth of the variance."""
    X = rng.normal(size=(row_count, 40))
    return X, X[:, 0] + 3 * rng.normal(size=row_count)


def make_multiplicative_rows(rng, row_count):
    """The sign of column 3 scales both the target and its noise by 1,000."""
    X = rng.normal(size=(row_count, 5))
    return X, np.where(X[:, 3] > 0, 1000, 1) * rng.lognormal(0.3 * X[:, 0], 0.3)


def make_zero_inflated_rows(rng, row_count):
    X = rng.normal(size=(row_count, 5))
    is_nonzero = rng.random(row_count) < np.where(X[:, 3] > 0, 0.6, 0.05)
    return X, is_nonzero * rng.lognormal(0.3 * X[:, 0], 1)


def make_homoscedastic_rows(rng, row_count):
    """Widths differ only by estimation error, so the narrowest intervals cover least often."""
    X = rng.normal(size=(row_count, 5))
    return X, X[:, 0] + rng.normal(size=row_count)


class Scenario(NamedTuple):
    make_rows: Callable
    row_count: int
    has_duplicates: bool = False


# A scenario's position seeds its data, so append new ones at the end.
SCENARIOS = {
    "plain": Scenario(make_iid_rows, 500),
    "50 rows": Scenario(make_iid_rows, 50),
    "skewed": Scenario(make_skewed_rows, 500),
    "each row twice": Scenario(make_iid_rows, 200, has_duplicates=True),
    "60 groups of five": Scenario(make_grouped_rows, 300),
    "time order": Scenario(make_time_series, 400),
    "80 noisy rows, 40 columns": Scenario(make_noisy_rows, 80),
    "default pool, 80 noisy rows": Scenario(make_noisy_rows, 80),
    "multiplicative": Scenario(make_multiplicative_rows, 500),
    "zero-inflated": Scenario(make_zero_inflated_rows, 500),
    "constant noise": Scenario(make_homoscedastic_rows, 500),
}


def make_model(scenario_name, method, seed):
    if scenario_name.startswith("default pool"):
        expensive = "smooth-boosting network boosting forest kernel shallow-boosting".split()
        pool, costs = None, {"linear": 1, "straight-linear": 1} | dict.fromkeys(expensive, 20)
    else:
        pool = {
            "stump": DecisionTreeRegressor(max_depth=3),
            "linear": Ridge(),
            "memory": ExtraTreeRegressor(),
        }
        costs = {"stump": 1, "linear": 20, "memory": 20}
    cv = TimeSeriesSplit(5) if SCENARIOS[scenario_name].make_rows is make_time_series else 5
    return DynamicRegressor(pool, method=method, costs=costs, cv=cv, random_state=seed)


def score_segments(estimate, X, y):
    """Return the coverage for each sign of column 3, and for the top decile of predictions."""
    is_covered = (estimate.interval[:, 0] <= y) & (y <= estimate.interval[:, 1])
    is_top_decile = estimate.value >= np.quantile(estimate.value, 0.9)
    return {
        "Quiet segment": is_covered[X[:, 3] <= 0].mean(),
        "Noisy segment": is_covered[X[:, 3] > 0].mean(),
        "Top tenth": is_covered[is_top_decile].mean(),
    }


def score_max_widths(model, estimate, X, y):
    """Score several ``max_width``. One that answers no row has NaN coverage and is not violated."""
    max_widths = np.quantile(np.diff(estimate.interval), WIDTH_QUANTILES, method="lower")
    scores = [model.decide(X, max_width).score(y) for max_width in max_widths]
    return {
        "Under 90% with `max_width`": np.mean([score["inside"] < 0.9 for score in scores]),
        "Answered": np.mean([score["answered"] for score in scores]),
    }


def measure_fit(scenario_name, method, seed):
    scenario = SCENARIOS[scenario_name]
    rng = np.random.default_rng([seed, list(SCENARIOS).index(scenario_name)])
    X, y = scenario.make_rows(rng, scenario.row_count)
    X_test, y_test = scenario.make_rows(rng, TEST_ROW_COUNT * THINNING_STEP)
    X_test, y_test = X_test[::THINNING_STEP], y_test[::THINNING_STEP]
    if scenario.has_duplicates:
        X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    groups = make_group_ids(len(y)) if scenario.make_rows is make_grouped_rows else None
    model = make_model(scenario_name, method, seed).fit(X, y, groups=groups)

    estimate = model.decide(X_test)
    max_width_scores = score_max_widths(model, estimate, X_test, y_test)
    routed = model.set_tolerance(TOLERANCE).decide(X_test)
    scores, routed_scores = estimate.score(y_test), routed.score(y_test)
    return {
        "90% intervals cover": scores["inside"],
        "Fits under 85%": scores["inside"] < 0.85,
        **score_segments(estimate, X_test, y_test),
        **max_width_scores,
        "Cover under a tolerance": routed_scores["inside"],
        "`tolerance` exceeded": routed_scores["rmse"] > (1 + TOLERANCE) * scores["rmse"],
        "Cost": routed.cost.mean() / sum(model.costs_.values()),
    }
