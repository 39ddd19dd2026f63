"""Simulated classification fits that check ``max_error``, ``tolerance``, goals and sets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from benchmarks.guarantees.dependent_rows import (
    make_group_ids,
    sample_autoregressive_rows,
    sample_grouped_rows,
)
from competent import DynamicClassifier
from competent.goals import Precision, Recall

METHODS = ["auto", "lao", "knora-u"]
TEST_ROW_COUNT = 10_000
TOLERANCE, SET_LEVEL = 0.02, 0.9


def add_labels(X, noise):
    """Return X and labels that follow column 0, plus an interaction that a linear model misses."""
    return X, (X[:, 0] + 0.5 * X[:, 1] * (X[:, 2] > 0) + 0.6 * noise > 0).astype(int)


def make_iid_rows(rng, row_count):
    return add_labels(rng.normal(size=(row_count, 5)), rng.normal(size=row_count))


def make_ordinal_rows(rng, row_count):
    """Thirty columns with five values each."""
    return add_labels(rng.integers(-2, 3, (row_count, 30)) / 1.4, rng.normal(size=row_count))


def make_grouped_rows(rng, row_count):
    values = sample_grouped_rows(rng, row_count)
    return add_labels(values[:, :-1], values[:, -1])


def make_time_series(rng, row_count):
    values = sample_autoregressive_rows(rng, row_count)
    return add_labels(values[:, :-1], values[:, -1])


def make_imbalanced_rows(rng, row_count):
    """Class 1 has 1% of the rows."""
    y = (rng.permutation(row_count) < row_count / 100).astype(int)
    return rng.normal(size=(row_count, 5)) + np.outer(y, [2.5, 1, 0, 0, 0]), y


def make_multiclass_rows(rng, row_count):
    y = rng.integers(60, size=row_count)
    centers = np.random.default_rng(0).normal(size=(60, 8))
    return centers[y] + 0.55 * rng.normal(size=(row_count, 8)), y


def make_noisy_rows(rng, row_count, column_count=8):
    """One informative column; the Bayes error is 0.35."""
    X = rng.normal(size=(row_count, column_count))
    return X, (X[:, 0] + 2 * rng.normal(size=row_count) > 0).astype(int)


def make_wide_rows(rng, row_count):
    return make_noisy_rows(rng, row_count, 100)


class Scenario(NamedTuple):
    """A distribution and the model's parameters. ``min_score`` is for precision and recall."""

    make_rows: Callable
    row_count: int
    max_error: float
    min_score: float = 0.8
    has_duplicates: bool = False
    class_weight: str | None = None
    tree_depth: int = 2


# A scenario's position seeds its data, so append new ones at the end.
SCENARIOS = {
    "plain": Scenario(make_iid_rows, 500, 0.1),
    "each row twice": Scenario(make_ordinal_rows, 200, 0.15, has_duplicates=True),
    "60 groups of five": Scenario(make_grouped_rows, 300, 0.15),
    "time order": Scenario(make_time_series, 400, 0.2),
    "a 1% class, balanced": Scenario(
        make_imbalanced_rows, 1500, 0.15, min_score=0.3, class_weight="balanced"
    ),
    "60 classes": Scenario(make_multiclass_rows, 480, 0.15, tree_depth=6),
    "default pool": Scenario(make_iid_rows, 300, 0.1),
    "60 noisy rows": Scenario(make_noisy_rows, 60, 0.4, min_score=0.6),
    "150 noisy rows, 100 columns": Scenario(make_wide_rows, 150, 0.4, min_score=0.6),
    "default pool, 100 noisy rows": Scenario(make_noisy_rows, 100, 0.4, min_score=0.6),
    "default pool, 100 noisy rows, 100 columns": Scenario(make_wide_rows, 100, 0.4, min_score=0.6),
}


def make_test_set(make_rows, rng):
    """Return X, y, the weights for errors, and the weights that restore the class frequencies."""
    if make_rows is make_imbalanced_rows:
        # Draw extra rows for the rare class, and keep only a part of the common one.
        X, y = make_rows(rng, 4 * TEST_ROW_COUNT)
        is_kept = (y == 1) | (np.arange(len(y)) < TEST_ROW_COUNT / 2)
        X, y = X[is_kept], y[is_kept]
        balanced_weights = 1 / np.bincount(y)[y]
        return X, y, balanced_weights, np.where(y, 0.01, 0.99) * balanced_weights
    step = 4 if make_rows is make_time_series else 1  # thinning raises the effective sample size
    X, y = make_rows(rng, step * TEST_ROW_COUNT)
    return X[::step], y[::step], np.ones(TEST_ROW_COUNT), np.ones(TEST_ROW_COUNT)


def make_model(scenario_name, method, seed):
    scenario = SCENARIOS[scenario_name]
    if scenario_name.startswith("default pool"):
        expensive_members = "boosting network forest kernel smooth-boosting".split()
        pool, costs = None, {"linear": 1} | dict.fromkeys(expensive_members, 20)
    else:
        pool = {
            "stump": DecisionTreeClassifier(
                max_depth=scenario.tree_depth, class_weight=scenario.class_weight
            ),
            "linear": LogisticRegression(tol=1e-2, class_weight=scenario.class_weight),
            "memory": ExtraTreeClassifier(max_features=None),
        }
        costs = {"stump": 1, "linear": 20, "memory": 20}
    model = DynamicClassifier(
        pool, method=method, costs=costs, class_weight=scenario.class_weight, random_state=seed
    )
    if scenario.make_rows is make_time_series:
        model.set_params(cv=TimeSeriesSplit(5))
    return model


def check_goals(model, X, y, weights, min_score):
    """Return whether the precision and the recall of class 1 fall below their constraints."""
    precision_positives = model.set_goal(Precision(1, min_score)).predict(X) == 1
    recall_positives = model.set_goal(Recall(1, min_score)).predict(X) == 1
    model.set_goal(None)
    positive_weights = weights * (y == 1)
    # Compared as products, so that predicting no positives does not violate the precision.
    min_true_positives = min_score * (weights @ precision_positives)
    return {
        "Precision missed": positive_weights @ precision_positives < min_true_positives,
        "Recall missed": positive_weights @ recall_positives < min_score * positive_weights.sum(),
    }


def measure_fit(scenario_name, method, seed):
    scenario = SCENARIOS[scenario_name]
    rng = np.random.default_rng([seed, list(SCENARIOS).index(scenario_name)])
    X, y = scenario.make_rows(rng, scenario.row_count)
    X_test, y_test, weights, population_weights = make_test_set(scenario.make_rows, rng)
    if scenario.has_duplicates:
        X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    groups = make_group_ids(len(y)) if scenario.make_rows is make_grouped_rows else None
    model = make_model(scenario_name, method, seed).fit(X, y, groups=groups)

    decision = model.decide(X_test, scenario.max_error)
    is_error, answered_weights = decision.label != y_test, weights * ~decision.abstained
    # A class that the training rows lack is in no set.
    is_true_class = model.classes_ == y_test[:, None]
    is_covered = (model.predict_set(X_test, SET_LEVEL) & is_true_class).any(axis=1)
    goal_violations = check_goals(model, X_test, y_test, population_weights, scenario.min_score)
    routed = model.set_tolerance(TOLERANCE).decide(X_test)
    accuracy_loss = np.average((routed.label != y_test).astype(float) - is_error, weights=weights)
    overconfidence = np.average(decision.reliability - ~is_error, weights=population_weights)
    answered_weight = answered_weights.sum()
    return {
        "`max_error` exceeded": answered_weights @ is_error > scenario.max_error * answered_weight,
        "Answered": answered_weight / weights.sum(),
        "`tolerance` exceeded": accuracy_loss > TOLERANCE,
        "Cost": routed.cost.mean() / sum(model.costs_.values()),
        **goal_violations,
        "90% sets cover": np.average(is_covered, weights=population_weights),
        "Reliability less accuracy": overconfidence,
        "Far": decision.far.mean(),
    }
