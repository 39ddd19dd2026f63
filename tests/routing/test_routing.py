"""Routing: which members are called, at what cost, and with what accuracy."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, Selector, load, save
from examples import (
    SERVICE_COSTS,
    drop_outputs,
    fit_classifiers,
    make_service_outputs,
    make_splits,
    parametrize_all_methods,
    predict_outputs,
    take_outputs,
)

Y_TRAIN, TRAIN_OUTPUTS = make_service_outputs(3000)
Y_TEST, TEST_OUTPUTS = make_service_outputs(12_000, 1)


@cache
def fit_selector(method):
    model = Selector(method, costs=SERVICE_COSTS).fit(None, Y_TRAIN, TRAIN_OUTPUTS)
    model.cost_curve()
    return model


def make_routed_model(method="auto", **limit):
    model = Selector(method, costs=SERVICE_COSTS)
    vars(model).update(vars(fit_selector(method)))
    return model.set_budget(limit["budget"]) if "budget" in limit else model.set_tolerance(**limit)


def compute_accuracy(decision):
    return np.mean(decision.label == Y_TEST)


@pytest.mark.parametrize("budget", [3, 8, 15])
def test_mean_cost_is_close_to_budget(budget):
    decision = make_routed_model(budget=budget).decide(None, TEST_OUTPUTS)
    assert 0.85 * budget < decision.cost.mean() < 1.05 * budget
    assert_allclose(decision.cost, decision.called @ list(SERVICE_COSTS.values()))
    assert decision.reliability.mean() == pytest.approx(compute_accuracy(decision), abs=0.015)


def test_routing_beats_best_member_and_skips_useless_one():
    decision = make_routed_model(budget=20).decide(None, TEST_OUTPUTS)
    assert compute_accuracy(decision) > np.mean(TEST_OUTPUTS["large"][0] == Y_TEST)
    assert make_routed_model(budget=8).decide(None, TEST_OUTPUTS).called[:, 1].mean() < 0.1


def test_policy_is_near_optimal_for_discrete_outputs():
    """The reference is exhaustive backward induction with the true probabilities."""
    accuracies, costs = np.array([0.75, 0.8, 0.93]), np.array([1.0, 1.5, 12.0])

    def compute_min_loss(cost_penalty, observed_labels):
        joint = np.ones(2) / 2
        for member, label in observed_labels.items():
            joint = joint * np.where(
                np.arange(2) == label, accuracies[member], 1 - accuracies[member]
            )
        continuation_losses = (
            cost_penalty * costs[j] * joint.sum()
            + sum(compute_min_loss(cost_penalty, observed_labels | {j: a}) for a in (0, 1))
            for j in set(range(3)) - set(observed_labels)
        )
        return min([joint.min(), *continuation_losses])

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=24_000)
    labels = pd.DataFrame(y[:, None] ^ (rng.random((len(y), 3)) > accuracies), columns=list("abc"))
    model = Selector("mean", costs=dict(zip("abc", costs)), budget=7.5)
    decision = model.fit(None, y[:4000], labels[:4000]).decide(None, labels[4000:])
    actual_loss = np.mean(decision.label != y[4000:]) + 0.006 * decision.cost.mean()
    assert actual_loss == pytest.approx(compute_min_loss(0.006, {}), abs=0.008)


@pytest.mark.parametrize("uses_probabilities", [False, True])
@pytest.mark.slow
def test_only_matching_specialist_is_called(uses_probabilities):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 4)), rng.integers(2, size=4000)
    outputs = {}
    for name, is_expert in {"left": X[:, 0] < 0, "right": X[:, 0] >= 0}.items():
        labels = np.where(is_expert, y, rng.permutation(y))
        outputs[name] = 0.1 + 0.8 * labels if uses_probabilities else labels
    outputs = pd.DataFrame(outputs)
    model = Selector(budget=1.15).fit(X[:2000], y[:2000], outputs[:2000])
    decision = model.decide(X[2000:], outputs[2000:])
    assert np.mean(decision.label == y[2000:]) > 0.98
    assert decision.cost.mean() < 1.2


def test_aggregator_can_predict_label_that_no_member_gave():
    y = np.arange(900) % 3
    outputs = {"shifted": (y + 1) % 3, "expensive": np.where(np.arange(900) % 7, y, 0)}
    model = Selector(costs={"shifted": 1, "expensive": 50}, budget=1).fit(None, y, outputs)
    assert_array_equal(model.predict(None, outputs), y)


def test_budget_below_cheapest_cost_uses_that_member_alone():
    with pytest.warns(UserWarning, match="'small' at 1, so that one answers alone"):
        decision = make_routed_model(budget=0.5).decide(None, TEST_OUTPUTS)
    assert_array_equal(decision.label, TEST_OUTPUTS["small"][0])
    assert_array_equal(decision.label, decision.probabilities.argmax(axis=1))
    assert_array_equal(decision.cost, 1)
    assert decision.reliability.mean() == pytest.approx(compute_accuracy(decision), abs=0.02)


def test_budget_and_tolerance_are_mutually_exclusive():
    with pytest.raises(ValueError, match="pass only one"):
        Selector(tolerance=0.01, budget=3).fit(None, Y_TRAIN, TRAIN_OUTPUTS)
    with pytest.raises(ValueError, match="budget=-1"):
        make_routed_model(budget=-1)
    model = make_routed_model(tolerance=0.01).set_budget(5)
    assert (model.tolerance, model.budget, model.set_tolerance(None).budget) == (None, 5, 5)
    assert_array_equal(
        clone(model).fit(None, Y_TRAIN, TRAIN_OUTPUTS).predict(None, TEST_OUTPUTS),
        model.predict(None, TEST_OUTPUTS),
    )
    assert model.set_budget(None).decide(None, TEST_OUTPUTS).called.all()


@pytest.mark.parametrize("method", ["auto", "knora-u"])
def test_cost_curve_predicts_test_cost_and_accuracy(method):
    curve = fit_selector(method).cost_curve()
    assert curve["cost"].iloc[[0, -1]].tolist() == pytest.approx([49, 1])
    for tolerance in (0.01, 0.05):
        point = curve[curve["tolerance"] <= tolerance].iloc[-1]
        decision = make_routed_model(method, tolerance=tolerance).decide(None, TEST_OUTPUTS)
        assert decision.cost.mean() == pytest.approx(point["cost"], rel=0.15)
        assert compute_accuracy(decision) == pytest.approx(point["accuracy"], abs=0.015)
        assert (
            compute_accuracy(decision)
            > compute_accuracy(fit_selector(method).decide(None, TEST_OUTPUTS)) - tolerance
        )


@pytest.mark.parametrize("unit", [1e-7, 1e6])
@pytest.mark.slow
def test_calls_are_invariant_to_cost_unit_and_batch(unit):
    costs = {name: price * unit for name, price in SERVICE_COSTS.items()}
    model = Selector(costs=costs, budget=8 * unit).fit(None, Y_TRAIN, TRAIN_OUTPUTS)
    expected = make_routed_model(budget=8).decide(None, TEST_OUTPUTS)
    assert_array_equal(model.decide(None, TEST_OUTPUTS).called, expected.called)
    for row in range(20):
        single_row = model.decide(None, take_outputs(TEST_OUTPUTS, slice(row, row + 1)))
        assert_array_equal(single_row.called[0], expected.called[row])
        assert single_row.reliability[0] == pytest.approx(expected.reliability[row])


def test_user_costs_are_not_treated_as_durations():
    class CountingTree(DecisionTreeClassifier):
        rows = 0

        def predict_proba(self, X):
            CountingTree.rows += len(X)
            return super().predict_proba(X)

    training, evidence, _ = make_splits(2, 3000)
    pool, counts = (
        [*fit_classifiers(*training)[:3], ("expensive", CountingTree(max_depth=1).fit(*training))],
        set(),
    )
    queries = np.random.default_rng(0).normal(size=(1024, 5))
    for unit, size in product((1e-6, 1e3), (1023, 1024)):
        costs = {name: unit * (50 if name == "expensive" else 1) for name, _ in pool}
        model = DynamicClassifier(pool, method="lao", cv="prefit", costs=costs).fit(*evidence)
        CountingTree.rows = 0
        for part in filter(len, np.split(queries, [size])):
            model.predict(part)
        counts.add(CountingTree.rows)
    assert len(counts) == 1
    assert counts.pop() < 300


def test_max_error_holds_under_a_budget():
    decision = make_routed_model(budget=3).decide(None, TEST_OUTPUTS, 0.03)
    assert 0.5 < decision.coverage < 1
    assert decision.score(Y_TEST)["error"].iloc[-1] < 0.033


def test_explanation_shows_call_sequence():
    explanation = make_routed_model(budget=8).explain(None, take_outputs(TEST_OUTPUTS, slice(300)))
    decision, steps = explanation.decision, explanation.members["turn"].to_numpy().reshape(300, 4)
    assert_array_equal(steps > 0, decision.called)
    assert_array_equal(explanation.members["vote"].notna(), decision.called.ravel())
    assert_allclose(decision.weights.sum(axis=1), 1)
    terms = explanation.terms
    assert_allclose(terms.iloc[:, 2:-1].sum(axis=1), terms["probability"], atol=1e-9)
    row = np.flatnonzero((steps == [1, 0, 2, 0]).all(axis=1))[0]
    assert explanation.sentences()[row][1] == (
        "Asked small, then medium. Stopped, as no further answer is worth its cost."
    )
    assert set(explanation.evidence["row"]) <= set(np.flatnonzero(decision.called.all(axis=1)))


@pytest.mark.slow
def test_routing_large_pool_with_many_classes():
    costs = {f"m{n}": 1.4**n for n in range(12)}
    settings = {"n_classes": 45, "skills": np.linspace(0.2, 3, 12), "names": costs}
    (y, train_outputs), (y_test, test_outputs) = (
        make_service_outputs(1200, **settings),
        make_service_outputs(3000, 1, **settings),
    )
    decision = (
        Selector("mean", costs=costs, budget=10)
        .fit(None, y, train_outputs)
        .decide(None, test_outputs)
    )
    assert decision.cost.mean() < 10.5
    assert np.mean(decision.label == y_test) > np.mean(test_outputs["m11"][0] == y_test)


@pytest.mark.slow
def test_policy_follows_class_weights_and_label_shift():
    rare = np.flatnonzero((Y_TEST > 0) | (np.arange(len(Y_TEST)) % 10 == 0))
    y, outputs = Y_TEST[rare], take_outputs(TEST_OUTPUTS, rare)
    baseline_labels = make_routed_model(budget=1.5).predict(None, outputs)
    weighted_model = Selector(costs=SERVICE_COSTS, budget=1.5, class_weight={0: 10}).fit(
        None, Y_TRAIN, TRAIN_OUTPUTS
    )
    assert (
        np.mean(weighted_model.predict(None, outputs)[y == 0] == 0)
        > np.mean(baseline_labels[y == 0] == 0) + 0.05
    )
    model = make_routed_model(budget=1.5).recalibrate(
        None, y[:2000], take_outputs(outputs, slice(2000))
    )
    decision = model.decide(None, take_outputs(outputs, slice(2000, None)))
    assert np.mean(decision.label == y[2000:]) > np.mean(baseline_labels[2000:] == y[2000:]) + 0.01
    assert decision.reliability.mean() == pytest.approx(
        np.mean(decision.label == y[2000:]), abs=0.02
    )
    assert decision.cost.mean() < 1.5 * 1.05


@pytest.mark.parametrize("share", [0, 0.1, 0.5])
@pytest.mark.parametrize("budget", [None, 14])
@pytest.mark.slow
def test_reliability_stays_calibrated_with_missing_outputs(share, budget, tmp_path):
    model = Selector(costs=SERVICE_COSTS, budget=budget).fit(
        None, Y_TRAIN, drop_outputs(TRAIN_OUTPUTS, share)
    )
    save(model, tmp_path / "model")
    for test_outputs in (
        drop_outputs(TEST_OUTPUTS, 0.3, 1),
        drop_outputs(TEST_OUTPUTS, 1, 1, ["large", "medium"]),
    ):
        decision, is_missing = (
            model.decide(None, test_outputs),
            np.isnan([labels for labels, _ in test_outputs.values()]).T,
        )
        assert_array_equal(decision.failed, is_missing & decision.called)
        assert_array_equal(decision.abstained, is_missing.all(axis=1))
        rows = decision.failed.any(axis=1) & ~decision.abstained
        is_correct = (decision.label == Y_TEST)[rows]
        noise = 0.04 + share / 20  # missing outputs leave less evidence
        assert decision.reliability[rows].mean() == pytest.approx(is_correct.mean(), abs=noise)
        assert (
            model.decide(None, test_outputs, 0.05).score(Y_TEST)["error"].iloc[-1]
            < 0.055 + share / 30
        )
        reloaded = load(tmp_path / "model").decide(None, test_outputs)
        assert_array_equal(reloaded.reliability, decision.reliability)


def test_warns_if_budget_cannot_cover_failover():
    with pytest.warns(UserWarning, match="budget=1.2 cannot pay for another member"):
        Selector("mean", costs=SERVICE_COSTS, budget=1.2).fit(
            None, Y_TRAIN, drop_outputs(TRAIN_OUTPUTS, 0.2)
        )


def test_failed_member_fails_over_to_next_best():
    with pytest.warns(UserWarning, match="budget=8 does not pay"):
        decision = make_routed_model(budget=8).decide(
            None, drop_outputs(TEST_OUTPUTS, 1, names=["medium"])
        )
    is_replaced = decision.called[:, decision.members.index("large")]
    assert (decision.label == Y_TEST)[is_replaced].mean() > np.mean(
        TEST_OUTPUTS["medium"][0] == Y_TEST
    )
    assert 0.9 * 8 < decision.cost.mean() < 1.1 * 8


@parametrize_all_methods
def test_every_method_accepts_missing_outputs(method):
    training, (X, y), (queries, _) = make_splits()
    train_outputs, test_outputs = (
        predict_outputs(fit_classifiers(*training), rows) for rows in (X, queries)
    )
    train_outputs["tree"][::10] = test_outputs["linear"][::3] = np.nan
    model = Selector(method).fit(X, y, train_outputs)
    decision = model.decide(queries, test_outputs)
    assert_array_equal(decision.failed.any(axis=1), np.arange(len(queries)) % 3 == 0)
    assert_array_equal(decision.label, model.predict(queries, test_outputs))
    assert_allclose(decision.probabilities.sum(axis=1), 1)


def test_predict_raises_if_no_member_answers():
    with pytest.raises(ValueError, match="No member has answered a row"):
        make_routed_model(budget=8).predict(None, {name: [None] for name in SERVICE_COSTS})


def test_prediction_formats_are_equivalent():
    labels, confidences = take_outputs(drop_outputs(TEST_OUTPUTS, 0.2), slice(200))["small"]
    forms = [
        pd.DataFrame({"confidence": confidences, "label": labels}),
        (labels.tolist(), pd.Series(confidences)),
        [
            None if np.isnan(label) else (int(label), confidence)
            for label, confidence in zip(labels, confidences)
        ],
        [{"label": label, "score": confidence} for label, confidence in zip(labels, confidences)],
    ]
    model, others = make_routed_model(budget=8), take_outputs(TEST_OUTPUTS, slice(200))
    expected = model.predict_proba(None, others | {"small": (labels, confidences)})
    for form in forms:
        assert_array_equal(model.predict_proba(None, others | {"small": form}), expected)
    for form, message in [(labels, "pass both"), ((labels, confidences * 100), "from 0 to 1")]:
        with pytest.raises(ValueError, match=f"'small'.*{message}"):
            model.predict(None, others | {"small": form})


def test_score_lists_are_parsed_like_arrays():
    scores = np.random.default_rng(0).random((60, 2)) / 2
    model = Selector("mean").fit(None, np.arange(60) % 2, {"a": scores.tolist()})
    assert_array_equal(model.predict(None, {"a": scores.tolist()}), scores.argmax(axis=1))


@pytest.mark.parametrize("limit", [{"budget": 8}, {"tolerance": None}])
def test_function_outputs_are_fetched_on_demand(limit):
    called_rows = []

    def call_large(rows):
        called_rows.extend(rows)
        return take_outputs(TEST_OUTPUTS, np.array(rows))["large"]

    model, stored_outputs = (
        make_routed_model("majority", **limit),
        take_outputs(TEST_OUTPUTS, slice(500)),
    )
    decision = model.decide(np.arange(500), stored_outputs | {"large": call_large})
    assert sorted(called_rows) == np.flatnonzero(decision.called[:, 3]).tolist()
    assert_allclose(decision.reliability, model.decide(None, stored_outputs).reliability)
    with pytest.raises(ValueError, match="pass X"):
        model.predict(None, stored_outputs | {"large": call_large})
