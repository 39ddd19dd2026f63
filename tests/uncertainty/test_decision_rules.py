"""Decision rules for goals, error bounds for each label, and prediction sets."""

import io
import json
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, Selector, evaluate, load, save
from competent._uncertainty.decision_rule import InfeasibleConstraintWarning
from competent.goals import MistakeCosts, Precision, Recall
from examples import (
    SERVICE_COSTS,
    fit_classifiers,
    make_service_outputs,
    make_splits,
    parametrize_all_methods,
)


def make_imbalanced(row_count, seed):
    """About one row in eight is "yes". Also returns the true probability of "yes"."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    probability = expit(2 * X["a"] + X["b"] - 3.2).to_numpy()
    return X, np.where(rng.random(row_count) < probability, "yes", "no"), probability


X, Y, _ = make_imbalanced(3000, 0)
X_TEST, Y_TEST, TRUE_PROBABILITY = make_imbalanced(20_000, 1)
POOL = {
    "linear": LogisticRegression(),
    "bayes": GaussianNB(),
    "tree": DecisionTreeClassifier(max_depth=3),
}
CONFIGS = {
    "auto": {},
    "lao": {"method": "lao"},
    "weighted": {"method": "stacking", "class_weight": "balanced"},
    "routed": {"method": "stacking", "costs": {"linear": 50, "bayes": 40, "tree": 1}, "budget": 25},
}
parametrize_configs = pytest.mark.parametrize("config", CONFIGS)


@cache
def fit_model(config):
    return DynamicClassifier(POOL, **CONFIGS[config]).fit(X, Y)


def copy_with_goal(config, goal):
    return copy(fit_model(config)).set_goal(goal)


def compute_score(metric, labels):
    return getattr(metrics, f"{metric}_score")(Y_TEST == "yes", labels == "yes")


@parametrize_configs
@pytest.mark.slow
def test_f1_goal_approaches_the_optimal_threshold(config):
    best = max(
        compute_score("f1", np.where(threshold < TRUE_PROBABILITY, "yes", "no"))
        for threshold in np.arange(0.2, 0.45, 0.05)
    )
    model = copy_with_goal(config, "f1")
    decision = model.decide(X_TEST)
    assert compute_score("f1", decision.label) > best - 0.025
    assert_array_equal(model.predict(X_TEST), decision.label)
    for label in ("no", "yes"):
        has_label = decision.label == label
        assert decision.reliability[has_label].mean() == pytest.approx(
            np.mean(Y_TEST[has_label] == label), abs=0.04
        )
    if config != "routed":
        assert_array_equal(model.predict_proba(X_TEST), fit_model(config).predict_proba(X_TEST))


@parametrize_configs
@pytest.mark.parametrize(
    ("goal", "constrained", "maximized"),
    [(Precision, "precision", "recall"), (Recall, "recall", "precision")],
)
def test_constraint_holds_and_retains_the_other_metric(config, goal, constrained, maximized):
    labels = copy_with_goal(config, goal("yes", 0.7)).predict(X_TEST)
    curve = dict(
        zip(
            ("precision", "recall"),
            metrics.precision_recall_curve(Y_TEST == "yes", TRUE_PROBABILITY),
        )
    )
    assert 0.67 < compute_score(constrained, labels) < 0.86
    assert (
        compute_score(maximized, labels) > 0.55 * curve[maximized][curve[constrained] >= 0.7].max()
    )


def test_infeasible_constraint_warns():
    with pytest.warns(
        InfeasibleConstraintWarning, match="no row gets that label. The evidence supports 0"
    ):
        assert set(copy_with_goal("auto", Precision("yes", 0.999)).predict(X_TEST)) == {"no"}
    with pytest.warns(
        InfeasibleConstraintWarning, match="every row gets that label. The evidence supports 0.99"
    ):
        assert set(copy_with_goal("auto", Recall("yes", 0.9999)).predict(X_TEST)) == {"yes"}


@parametrize_configs
def test_mistake_costs_approach_the_bayes_rule(config):
    decision = copy_with_goal(config, MistakeCosts({"yes": {"no": 8}}, review=0.5)).decide(X_TEST)
    expected_costs = np.where(decision.label == "yes", 1 - TRUE_PROBABILITY, 8 * TRUE_PROBABILITY)
    bayes_cost = np.minimum(np.minimum(1 - TRUE_PROBABILITY, 8 * TRUE_PROBABILITY), 0.5).mean()
    assert np.where(decision.abstained, 0.5, expected_costs).mean() < 1.2 * bayes_cost
    assert 0.1 < decision.abstained.mean() < 0.5


def test_goal_changes_which_rows_call_costly_members():
    high_recall_model = copy_with_goal("routed", Recall("yes", 0.95))
    calls_costly_member = [
        model.decide(X_TEST).called[:, :2].any(axis=1)
        for model in (high_recall_model, fit_model("routed"))
    ]
    assert (
        TRUE_PROBABILITY[calls_costly_member[0]].mean()
        < TRUE_PROBABILITY[calls_costly_member[1]].mean() - 0.05
    )
    assert high_recall_model.decide(X_TEST).cost.mean() < 25 * 1.05


@parametrize_configs
def test_max_error_holds_for_each_label(config):
    model = copy_with_goal(config, "f1")
    decision = model.decide(X_TEST, {"no": 0.035, "yes": 0.35})
    for label, limit in {"no": 0.035, "yes": 0.35}.items():
        has_label = (decision.label == label) & ~decision.abstained
        assert 0.3 * limit < np.mean(Y_TEST[has_label] != label) < 1.1 * limit
    expected = model.expected_coverage({"no": 0.035, "yes": 0.35})["coverage"]
    assert_allclose(decision.score(Y_TEST)["coverage"].iloc[:2], expected.iloc[:2], atol=0.08)
    with pytest.warns(UserWarning, match="cannot be reached for 'yes'"):
        decision = model.decide(X_TEST, {"yes": 0.001})
    assert_array_equal(decision.abstained, decision.label == "yes")


@pytest.mark.parametrize(
    "goal",
    [
        "f1",
        Recall("yes", 0.8),
        MistakeCosts({"yes": {"no": 8}}, 0.5),
        metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="yes"),
    ],
)
def test_goal_survives_clone_save_and_new_evidence(goal, tmp_path):
    model = copy_with_goal("lao", goal)
    save(model, tmp_path / "model")
    expected = model.decide(X_TEST[:500])
    for restored in (load(tmp_path / "model"), clone(model).fit(X, Y)):
        actual = restored.decide(X_TEST[:500]).to_frame()
        pd.testing.assert_frame_equal(
            actual.drop(columns="cost"), expected.to_frame().drop(columns="cost")
        )
    for update in (model.add_evidence, model.recalibrate):
        rows = slice(500, 3000) if update == model.add_evidence else slice(3000, 6000)
        assert (
            np.mean(update(X_TEST[rows], Y_TEST[rows]).predict(X_TEST[:500]) == expected.label)
            > 0.88
        )
    assert_array_equal(
        model.set_goal(None).predict(X_TEST) == "yes", model.predict_proba(X_TEST).argmax(1)
    )


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("f1_makro", "Did you mean 'f1_macro'"),
        ("roc_auc", "no score of labels"),
        (Precision("Yes", 0.9), "Did you mean 'yes'"),
        (MistakeCosts({"yes": {"maybe": 2}}), "goal names 'maybe'"),
    ],
)
def test_invalid_goal_raises_and_leaves_the_model_unchanged(goal, message):
    model = copy(fit_model("lao"))
    with pytest.raises(ValueError, match=message):
        model.set_goal(goal)
    assert model.goal is None
    with pytest.raises(ValueError, match=message):
        DynamicClassifier(POOL, goal=goal).fit(X, Y)


def test_multiclass_goal_needs_an_averaged_metric():
    def make_imbalanced_outputs(row_count, seed):
        y, outputs = make_service_outputs(row_count, seed)
        rows = np.flatnonzero((y == 0) | (np.arange(row_count) % 8 == 0))
        labels, confidences = outputs["small"]
        return y[rows], {"small": (labels[rows], confidences[rows])}

    y_test, test_outputs = make_imbalanced_outputs(20_000, 1)
    model = Selector().fit(None, *make_imbalanced_outputs(6000, 0))
    with pytest.raises(ValueError, match="f1_macro"):
        model.set_goal("f1")
    baseline = metrics.balanced_accuracy_score(y_test, model.predict(None, test_outputs))
    labels = model.set_goal("balanced_accuracy").predict(None, test_outputs)
    assert metrics.balanced_accuracy_score(y_test, labels) > baseline + 0.05


def test_evaluate_applies_the_goal_to_every_model():
    table = evaluate(X, Y, POOL, methods=["lao"], scoring="f1", cv=2).table["score"]
    assert table[["linear", "bayes", "lao", "stacking", "single-best"]].min() > 0.53
    assert metrics.f1_score(Y == "yes", POOL["bayes"].fit(X, Y).predict(X) == "yes") < 0.5
    costs = evaluate(
        X, Y, POOL, methods=["mean"], goal=MistakeCosts({"yes": {"no": 8}}), cv=2
    ).table
    assert costs.loc["mean", "score"] == pytest.approx(
        -np.minimum(1 - TRUE_PROBABILITY, 8 * TRUE_PROBABILITY).mean(), abs=0.05
    )


@parametrize_configs
@pytest.mark.parametrize("level", [0.8, 0.97])
def test_sets_cover_overall_and_by_class(config, level):
    model, rows, y_true = fit_model(config), np.arange(len(X_TEST)), (Y_TEST == "yes") * 1
    sets = model.predict_set(X_TEST, level)
    assert level - 0.015 < sets[rows, y_true].mean() < level + 0.03
    if config != "routed":
        assert np.mean(copy_with_goal(config, "f1").predict_set(X_TEST, level) == sets) > 0.999
    sets = model.predict_set(X_TEST, level, by_class=True)
    for label in (0, 1):
        assert sets[y_true == label, label].mean() == pytest.approx(level, abs=0.06)


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.slow
def test_selector_sets_cover_under_a_budget(labels_only):
    y, outputs = make_service_outputs(3000, 0, 12)
    y_true, test_outputs = make_service_outputs(10_000, 1, 12)
    if labels_only:
        outputs = {name: labels for name, (labels, _) in outputs.items()}
        test_outputs = {name: labels for name, (labels, _) in test_outputs.items()}
    model = Selector("majority", costs=SERVICE_COSTS, budget=4).fit(None, y, outputs)
    for budget in (4, None):
        sets = model.set_budget(budget).predict_set(None, test_outputs, 0.95)
        assert sets[np.arange(len(y_true)), y_true].mean() > 0.935
        assert sets.sum(axis=1).mean() < (11 if labels_only else 7)


def test_sets_are_full_for_far_rows_and_small_calibration_sets():
    assert fit_model("auto").predict_set(X_TEST[:5] * 1000).all()
    assert fit_model("auto").predict_set(X_TEST[:5], 0.999, by_class=True)[:, 1].all()


@parametrize_all_methods
def test_every_method_has_goals_sets_reasons_and_a_monitor(method):
    training, evidence, (queries, y_true) = make_splits()
    model = DynamicClassifier(
        fit_classifiers(*training), method=method, cv="prefit", goal=Recall(0, 0.9)
    )
    labels = model.fit(*evidence).predict(queries)
    assert np.mean(labels[y_true == 0] == 0) > 0.8
    assert model.predict_set(queries)[np.arange(len(y_true)), y_true].mean() > 0.78
    assert np.isfinite(model.explain(queries[:2]).reasons.to_numpy()).all()
    assert not model.monitor().update(queries, y_true).drifted


def test_command_line_accepts_goals_error_limits_and_sets(run):
    X.assign(outcome=(Y == "yes") * 1).to_csv("train.csv", index=False)
    X_TEST[:800].to_csv("new.csv", index=False)
    fit_arguments = "train.csv --target outcome --pool fast --method stacking".split()
    assert run("fit", *fit_arguments, "--goal", "precision:1=0.7", "-o", "model")[0] == 0
    model = DynamicClassifier("fast", method="stacking").fit(X, (Y == "yes") * 1)
    for flags, goal, limits in [
        ("--sets 0.95", Precision(1, 0.7), None),
        ("--sets 0.95 --goal f1 --max-error 1=0.3 --max-error 0=0.02", "f1", {1: 0.3, 0: 0.02}),
        ("--sets 0.95 --mistake-cost 1:0=8 --review 0.5", MistakeCosts({1: {0: 8}}, 0.5), None),
    ]:
        exit_code, stdout, stderr = run("predict", "model", "new.csv", *flags.split())
        assert exit_code == 0, stderr
        actual = pd.read_csv(io.StringIO(stdout), dtype={"set": str})
        expected = model.set_goal(goal).decide(X_TEST[:800], limits)
        assert_array_equal(
            actual["prediction"].fillna(-1), np.where(expected.abstained, -1, expected.label)
        )
        assert_array_equal(
            actual["set"].str.contains("1", na=False), model.predict_set(X_TEST[:800], 0.95)[:, 1]
        )
    stdout = run("evaluate", *fit_arguments, "--folds", 2, "--goal", "recall:1=0.8", "--json")[1]
    assert "precision for 1" in json.loads(stdout)["verdict"]
    for flags in (
        "--goal precision:1=90",
        "--goal lift:1=0.5",
        "--mistake-cost 1=5",
        "--max-error 2",
    ):
        assert "; write " in run("predict", "model", "new.csv", *flags.split())[2]
