"""Guarantees and budgets hold while members are down, on all rows and on the affected ones."""

import logging
import warnings
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge

from competent import DynamicClassifier, DynamicRegressor, Remote, Selector, load, save
from competent.goals import MistakeCosts, Precision, Recall

pytestmark = pytest.mark.filterwarnings("ignore:Members failed", "ignore:max_error")


@pytest.fixture(autouse=True)
def _silence_failure_logs(caplog):
    caplog.set_level(logging.ERROR, "competent")


class Service:
    """A mock that counts the rows it bills. ``failure_rate`` of its replies are missing."""

    def __init__(self, predict):
        self.predict, self.failure_rate, self.billed_rows = predict, 0.0, 0

    def __call__(self, rows):
        self.billed_rows += len(rows)
        is_missing = rows[:, 3] * 1e4 % 1 < self.failure_rate
        return [None if flag else reply for flag, reply in zip(is_missing, self.predict(rows))]

    def as_member(self, **settings):
        return Remote(self, **{"retries": 0, "batch_size": 10_000} | settings)


def compute_score(X):
    return X[:, 0] + 0.9 * X[:, 1] * X[:, 2]


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, (compute_score(X) + 0.1 * rng.normal(size=row_count) > 0).astype(int)


def predict_accurately(rows):
    return [(int(score > 0), min(0.5 + abs(score), 1.0)) for score in compute_score(rows)]


def predict_roughly(rows):
    return [(int(value > 0), min(0.5 + abs(value) / 3, 1.0)) for value in rows[:, 0]]


X_TEST, Y_TEST = make_rows(6000, 1)
CONFIGS = {"auto": {}, "budget": {"budget": 0.4}, "lao": {"method": "lao"}}


@cache
def fit_model(config):
    service = Service(predict_accurately)
    pool = {"linear": LogisticRegression(), "service": service.as_member()}
    model = DynamicClassifier(pool, costs={"service": 1}, **CONFIGS[config])
    return model.fit(*make_rows(2000, 0)), service


@pytest.fixture(params=[(config, rate) for config in CONFIGS for rate in (0.4, 1.0)], ids=str)
def failing_model(request):
    model, service = fit_model(request.param[0])
    service.failure_rate = request.param[1]
    yield model
    service.failure_rate = 0.0
    model.set_goal(None)


def iterate_populations(model):
    """Yield a mask of all rows, and one of the rows on which a member failed."""
    yield np.ones(len(Y_TEST), bool)
    yield model.decide(X_TEST).failed.any(axis=1)


@pytest.mark.parametrize("by_class", [False, True])
def test_sets_cover_during_an_outage(failing_model, by_class):
    is_covered = failing_model.predict_set(X_TEST, 0.9, by_class)[np.arange(len(Y_TEST)), Y_TEST]
    for rows in iterate_populations(failing_model):
        assert is_covered[rows].mean() > 0.88
    assert is_covered[rows].mean() < 0.97


def test_precision_holds_during_an_outage(failing_model):
    is_positive = failing_model.set_goal(Precision(1, at_least=0.9)).predict(X_TEST) == 1
    assert Y_TEST[is_positive].mean() > 0.89
    assert is_positive.mean() > 0.1
    assert_array_equal(failing_model.decide(X_TEST).label == 1, is_positive)


def test_recall_holds_during_an_outage(failing_model):
    labels = failing_model.set_goal(Recall(1, at_least=0.9)).predict(X_TEST)
    for rows in iterate_populations(failing_model):
        assert labels[rows & (Y_TEST == 1)].mean() > 0.89
    assert (labels == 0).mean() > 0.1


@pytest.mark.parametrize("max_error", [0.04, 0.08, {0: 0.08, 1: 0.08}], ids=str)
def test_max_error_holds_during_an_outage(failing_model, max_error):
    """The rows that stop at the linear model err more often than the limit allows."""
    decision = failing_model.decide(X_TEST, max_error)
    limit = max_error[0] if isinstance(max_error, dict) else max_error
    assert (decision.label != Y_TEST)[~decision.abstained].sum() <= (limit + 0.005) * np.sum(
        ~decision.abstained
    )


def test_expected_coverage_matches_new_rows_with_a_remote_member():
    model, _ = fit_model("budget")
    expected = model.expected_coverage(0.08).loc["(all)", "coverage"]
    assert model.decide(X_TEST, 0.08).coverage == pytest.approx(expected, abs=0.04)
    assert expected > 0.5


def test_outage_decisions_survive_saving_and_do_not_depend_on_the_batch(tmp_path):
    model, service = fit_model("budget")
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model", functions={"service": service})
    service.failure_rate = 1.0
    try:
        expected = model.predict_set(X_TEST[:40], 0.9)
        assert_array_equal([loaded.predict_set(row[None], 0.9)[0] for row in X_TEST[:40]], expected)
    finally:
        service.failure_rate = 0.0


@pytest.mark.parametrize("settings", [{}, {"method": "lao"}, {"budget": 0.4}], ids=str)
def test_selector_sets_cover_when_a_precomputed_member_is_missing(settings):
    def get_outputs(X):
        replies = {"rough": predict_roughly(X), "accurate": predict_accurately(X)}
        return {name: tuple(map(np.array, zip(*pairs))) for name, pairs in replies.items()}

    X, y = make_rows(2000, 0)
    model = Selector(costs={"rough": 0, "accurate": 1}, **settings).fit(X, y, get_outputs(X))
    missing = np.full(len(Y_TEST), np.nan)
    sets = model.predict_set(X_TEST, get_outputs(X_TEST) | {"accurate": (missing, missing)}, 0.9)
    assert sets[np.arange(len(Y_TEST)), Y_TEST].mean() > 0.88
    assert sets.sum(axis=1).mean() < 1.6


@pytest.mark.parametrize("budget", [None, 0.3])
def test_intervals_cover_during_an_outage(budget):
    def compute_target(X):
        return 3 * X[:, 0] + np.where(X[:, 1] > 0.5, 4 * np.sin(3 * X[:, 2]), 0)

    service, X = Service(compute_target), make_rows(8000, 2)[0]
    y = compute_target(X) + np.random.default_rng(3).normal(0, 0.3, len(X))
    pool = {"linear": Ridge(), "service": service.as_member()}
    model = DynamicRegressor(pool, costs={"service": 1}, budget=budget).fit(X[:2000], y[:2000])
    service.failure_rate = 1.0
    estimate = model.decide(X[2000:])
    is_covered = (estimate.interval[:, 0] <= y[2000:]) & (y[2000:] <= estimate.interval[:, 1])
    assert 0.88 < is_covered.mean() < 0.97
    assert 0.88 < is_covered[estimate.failed.any(axis=1)].mean() < 0.98


def test_max_error_holds_on_the_rows_that_review_leaves():
    """Review takes the rows that look negative but may be positive, which are mostly correct."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(14_000, 2))
    y = (2 * X[:, 0] - 1 + rng.logistic(size=len(X)) > 0).astype(int)
    goal = MistakeCosts({1: {0: 100}, 0: {1: 0.5}}, review=0.35)
    model = DynamicClassifier([LogisticRegression()], goal=goal).fit(X[:4000], y[:4000])
    decision = model.decide(X[4000:], 0.25)
    assert 0.1 < decision.coverage < model.decide(X[4000:]).coverage
    assert 0.18 < decision.score(y[4000:]).loc["(all)", "error"] < 0.26


def fit_cascade(budget=0.1, **remote_settings):
    cheap, expensive = Service(predict_roughly), Service(predict_accurately)
    pool = {"cheap": cheap.as_member(), "expensive": expensive.as_member(**remote_settings)}
    model = DynamicClassifier(pool, costs={"cheap": 0.01, "expensive": 1}, budget=budget)
    model.fit(*make_rows(800, 0))
    cheap.billed_rows = expensive.billed_rows = 0
    return model, cheap, expensive


@pytest.mark.slow
@pytest.mark.parametrize("failure_rate", [0.05, 0.3, 1.0])
@pytest.mark.parametrize("batch_size", [1, 7, 2100])
def test_budget_holds_while_the_cheap_member_fails(failure_rate, batch_size):
    model, cheap, expensive = fit_cascade()
    cheap.failure_rate, row_count = failure_rate, min(2100, 420 * batch_size)
    with warnings.catch_warnings(action="ignore"):
        batches = np.split(X_TEST[:row_count], row_count // batch_size)
        reported = sum(model.decide(batch).cost.sum() for batch in batches)
    billed = 0.01 * cheap.billed_rows + expensive.billed_rows
    assert_allclose(reported, billed)
    assert 0.7 < billed / (0.1 * row_count) < 1.1


@pytest.mark.parametrize("batch_size", [pytest.param(1, marks=pytest.mark.slow), 40, 2000])
def test_budget_holds_when_only_easy_rows_fail(batch_size):
    """The hard rows still make their expensive calls, so little is left for failover."""
    model, cheap, expensive = fit_cascade()
    cheap.predict = lambda rows: [r if r[1] < 0.7 else None for r in predict_roughly(rows)]
    for batch in np.split(X_TEST[:2000], 2000 // batch_size):
        model.decide(batch)
    assert 0.01 * cheap.billed_rows + expensive.billed_rows < 1.1 * 0.1 * 2000


def test_failover_leaves_enough_for_an_affordable_member():
    cheap, expensive = Service(predict_roughly), Service(predict_accurately)
    pool = {"cheap": cheap.as_member(), "expensive": expensive.as_member()}
    costs = {"cheap": 0.01, "expensive": 1, "local": 0.05}
    model = DynamicClassifier(pool | {"local": LogisticRegression()}, costs=costs, budget=0.3)
    model.fit(*make_rows(800, 0))
    for service in (cheap, expensive):
        service.failure_rate = 1.0
        decision = model.decide(X_TEST[:2000])
        assert not decision.abstained.any()
        assert decision.cost.mean() < 0.33


def test_unpaid_rows_abstain_and_the_warning_names_the_budget():
    model, cheap, _ = fit_cascade()
    cheap.failure_rate = 1.0
    with pytest.warns(UserWarning, match="budget=0.1 does not pay"):
        decision = model.decide(X_TEST[:1000])
    assert 0.09 < decision.cost.mean() < 0.11
    assert_array_equal(decision.abstained, ~decision.called[:, 1])
    assert not decision.failed[:, 1].any()
    assert (decision.label == Y_TEST[:1000])[~decision.abstained].mean() > 0.9


def test_an_occasional_failure_of_a_single_row_fails_over():
    model, cheap, _ = fit_cascade()
    cheap.failure_rate = 1.0
    assert model.decide(X_TEST[:1]).called.all()


@pytest.mark.parametrize("budget", [0.2, 1.1])
def test_budget_limits_billed_retries(budget):
    model, cheap, expensive = fit_cascade(budget, retries=3)
    expensive.predict = lambda rows: predict_accurately(rows)[1:]  # a reply of the wrong length
    model.decide(X_TEST[:1500])
    assert 0.01 * cheap.billed_rows + expensive.billed_rows < 1.1 * budget * 1500
