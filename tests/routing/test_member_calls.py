"""Calling no more members than a row needs, and dropping those that none does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from competent import DynamicClassifier, DynamicRegressor, Selector
from examples import (
    SERVICE_COSTS,
    drop_outputs,
    fit_classifiers,
    make_heteroscedastic,
    make_regressors,
    make_service_outputs,
    make_splits,
)


class CountingMember:
    def __init__(self, member):
        self.member, self.classes_, self.rows = member, member.classes_, 0

    def predict_proba(self, X):
        self.rows += len(X)
        return self.member.predict_proba(X)


def fit_moons_model(method, tolerance):
    X, y = make_moons(9000, noise=0.3, random_state=0)
    costly = CountingMember(KNeighborsClassifier(25).fit(X[:1000], y[:1000]))
    pool = [("cheap", LogisticRegression().fit(X[:1000], y[:1000])), ("costly", costly)]
    model = DynamicClassifier(
        pool, method=method, cv="prefit", tolerance=tolerance, costs={"cheap": 1, "costly": 100}
    )
    model.fit(X[1000:3000], y[1000:3000])
    costly.rows = 0
    return model, costly, X[3000:], y[3000:]


@pytest.mark.parametrize("method", ["auto", "lao", "stacking"])
def test_routing_reduces_cost_within_tolerance(method):
    model, costly, X, y = fit_moons_model(method, 0.01)
    decision = model.decide(X)
    assert costly.rows == decision.called[:, 1].sum() < 0.5 * len(X)
    assert_array_equal(decision.cost, decision.called @ [1, 100])
    assert_array_equal(decision.label, model.predict(X))
    assert_array_equal(decision.label, model.predict_proba(X).argmax(axis=1))
    assert_allclose(model.explain(X[:40]).terms["probability"], decision.probabilities[:40].ravel())
    # The tolerance, and half a point for the sampling noise of 6,000 rows.
    assert (decision.label == y).mean() > model.set_tolerance(None).score(X, y) - 0.015


def test_set_tolerance_calls_no_member():
    model, costly, X, _ = fit_moons_model("stacking", None)
    curve = model.cost_curve()
    assert curve["cost"].is_monotonic_decreasing
    assert curve["tolerance"].is_monotonic_increasing
    model.set_tolerance(0.02)
    assert costly.rows == 0
    assert_array_equal(model.predict(X), fit_moons_model("stacking", 0.02)[0].predict(X))
    assert model.set_tolerance(0).decide(X).called.all()


def test_members_that_cannot_change_label_are_skipped():
    training, evidence, (queries, _) = make_splits(2)
    pool = [(name, CountingMember(member)) for name, member in fit_classifiers(*training)]
    for method, max_calls_per_row in [
        ("single-best", 1),
        ("cs", 1),
        ("majority", 3.5),
        ("lao", 2.5),
    ]:
        model = DynamicClassifier(pool, method=method, cv="prefit").fit(*evidence)
        before = sum(member.rows for _, member in pool)
        labels = model.predict(queries)
        assert sum(member.rows for _, member in pool) - before <= max_calls_per_row * len(queries)
        assert_array_equal(labels, model.predict_proba(queries).argmax(axis=1))


@pytest.mark.parametrize("method", ["single-best", "static-selection", "greedy", "cs"])
def test_unused_members_are_dropped_without_changing_answers(method):
    training, evidence, (queries, _) = make_splits()
    pool = [
        *fit_classifiers(*training),
        ("useless", DummyClassifier(strategy="most_frequent").fit(*training)),
    ]
    model = DynamicClassifier(pool, method=method, cv="prefit").fit(*evidence)
    expected, unused, params = model.predict(queries), model.unused_members(), model.get_params()
    assert unused
    assert set(model.drop_members().members_) == {name for name, _ in pool} - set(unused)
    assert model.get_params() == params
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.slow
def test_uncalled_expensive_member_can_be_dropped():
    model, _, X, _ = fit_moons_model("auto", 0.2)
    expected = model.predict(X)
    assert model.unused_members() == ["costly"]
    assert_array_equal(model.drop_members().predict(X), expected)
    assert (model.tolerance, list(model.costs)) == (0.2, ["cheap", "costly"])


def test_tolerance_never_costs_more_than_unrouted_method():
    X, y = make_heteroscedastic(900)
    pool = {name: member.fit(X[:300], y[:300]) for name, member in make_regressors()}
    model = DynamicRegressor(pool, method="ds", cv="prefit", costs=dict.fromkeys(pool, 1))
    unrouted_cost = model.fit(X[300:600], y[300:600]).decide(X[600:]).cost.mean()
    assert (
        unrouted_cost == 1
        and model.set_tolerance(0.001).decide(X[600:]).cost.mean() == unrouted_cost
    )


@pytest.mark.filterwarnings("ignore:budget=", "ignore:Members failed")
def test_unused_members_accounts_for_failover_budget():
    y, outputs = make_service_outputs(600)
    outputs = drop_outputs(outputs, 0.3, names=["small"])
    model = Selector("mean", costs=SERVICE_COSTS, budget=1).fit(None, y, outputs)
    is_called = model.decide(None, outputs).called.any(axis=0)
    assert model.unused_members() == np.array(model.members_)[~is_called].tolist()
