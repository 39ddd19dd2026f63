"""Simulated fits in which a ``Remote`` member responds during ``fit`` and fails afterwards."""

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from competent import DynamicClassifier, Remote
from competent.goals import Precision, Recall

METHODS = ["auto"]
ROW_COUNT, TEST_ROW_COUNT = 400, 4000
MAX_ERROR, MIN_SCORE, SET_LEVEL = 0.15, 0.8, 0.9
CHEAP_COST, EXPENSIVE_COST, BUDGET = 1, 20, 8


class Outage(NamedTuple):
    is_expensive_member_down: bool
    budget: float | None


SCENARIOS = {
    "expensive member down": Outage(True, None),
    "expensive member down, budget": Outage(True, BUDGET),
    "cheap member down": Outage(False, None),
    "cheap member down, budget": Outage(False, BUDGET),
}


def make_rows(rng, row_count):
    """A latent score decides the label. Columns 0 and 1 are a noisy and a precise view of it."""
    score = rng.normal(size=row_count)
    X = score[:, None] + rng.normal(size=(row_count, 2)) * [0.8, 0.2]
    return X, (score + 0.3 * rng.normal(size=row_count) > 0).astype(int)


class SimulatedService:
    """A remote classifier that sees one column, and fails every call once ``is_down`` is set."""

    def __init__(self, column):
        self.column, self.is_down = column, False

    def __call__(self, X):
        if self.is_down:
            raise ConnectionError("simulated outage")
        probability = expit(3 * X[:, self.column])
        return np.column_stack([1 - probability, probability])


def measure_fit(scenario_name, method, seed):
    """Score one fit during the outage. A row that abstains counts against no constraint."""
    logging.disable(logging.WARNING)
    outage, rng = SCENARIOS[scenario_name], np.random.default_rng(seed)
    (X, y), (X_test, y_test) = make_rows(rng, ROW_COUNT), make_rows(rng, TEST_ROW_COUNT)
    remote_column = int(outage.is_expensive_member_down)
    service = SimulatedService(remote_column)
    column_selector = make_column_transformer(("passthrough", [1 - remote_column]))
    pool = {
        "local": make_pipeline(column_selector, LogisticRegression()),
        "remote": Remote(service, batch_size=500, retries=0),
    }
    cheap, expensive = ("local", "remote") if remote_column else ("remote", "local")
    costs = {cheap: CHEAP_COST, expensive: EXPENSIVE_COST}
    model = DynamicClassifier(
        pool, method=method, costs=costs, budget=outage.budget, random_state=seed
    ).fit(X, y)
    service.is_down = True

    decision = model.decide(X_test, MAX_ERROR)
    is_answered, is_positive = ~decision.abstained, y_test == 1
    error_count = (decision.label != y_test)[is_answered].sum()
    sets = model.predict_set(X_test, SET_LEVEL)
    precision_decision = model.set_goal(Precision(1, MIN_SCORE)).decide(X_test)
    is_flagged = (precision_decision.label == 1) & ~precision_decision.abstained
    recall_decision = model.set_goal(Recall(1, MIN_SCORE)).decide(X_test)
    is_missed = is_positive & (recall_decision.label != 1) & ~recall_decision.abstained
    budget_usage = decision.cost.mean() / outage.budget if outage.budget else np.nan
    return {
        "`max_error` exceeded": error_count > MAX_ERROR * is_answered.sum(),
        "Answered": is_answered.mean(),
        "Precision missed": is_positive[is_flagged].sum() < MIN_SCORE * is_flagged.sum(),
        "Recall missed": is_missed.sum() > (1 - MIN_SCORE) * is_positive.sum(),
        "90% sets cover": sets[np.arange(len(y_test)), y_test].mean(),
        "Spending over budget": budget_usage,
        "Over 1.1 times the budget": float(budget_usage > 1.1) if outage.budget else np.nan,
    }
