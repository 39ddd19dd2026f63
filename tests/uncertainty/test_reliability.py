"""Reliability, abstention and explanation."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from competent import DynamicClassifier, Selector
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.ood.detector import SHIFTED_SCORE
from competent._uncertainty.selective_risk import SelectiveRiskBound
from competent.fusion import Corrected
from examples import fit_classifiers, make_customers, make_splits, parametrize_all_methods


def make_specialists(row_count, seed, prior=0.0, noise=0.0):
    """Each member is informative on one side only, and both are overconfident."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    y = (rng.random(row_count) < expit(3 * X[:, 0] + prior)) ^ (rng.random(row_count) < noise)
    log_odds = np.where(
        X[:, 1, None] * [1, -1] > 0, 3 * X[:, :1] + prior, rng.normal(size=(row_count, 2))
    )
    return X, y, {"north": expit(3 * log_odds[:, 0]), "south": expit(3 * log_odds[:, 1])}


@cache
def fit_selector(method):
    return Selector(method).fit(*make_specialists(2000, 0))


@pytest.mark.parametrize(
    "method", ["auto", "lao", "cwm", "knora-e", "meta-des", "bks", "majority", "dews-u", "rrc"]
)
def test_reliability_is_calibrated_and_ranks_rows(method):
    X, y, outputs = make_specialists(8000, 1)
    decision = fit_selector(method).decide(X, outputs)
    is_correct, bins = decision.label == y, np.array_split(np.argsort(decision.reliability), 5)
    assert (
        np.mean([abs(is_correct[b].mean() - decision.reliability[b].mean()) for b in bins]) < 0.035
    )
    assert is_correct[bins[-1]].mean() > is_correct[bins[0]].mean() + 0.2


@pytest.mark.parametrize(
    ("method", "k"), [("auto", None), ("las", 1), ("bks", None), ("meta-des", None)]
)
def test_reliability_on_noise_is_near_chance(method, k):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 3)), rng.integers(0, 2, 600)
    outputs = {name: rng.random(600) for name in "abcdefgh"}
    assert Selector(method, k=k).fit(X, y, outputs).decide(X, outputs).reliability.mean() < 0.58


def test_auto_learns_where_each_member_is_right():
    X, y, outputs = make_specialists(8000, 1)
    auto_accuracy, stacking_accuracy = (
        (fit_selector(name).predict(X, outputs) == y).mean() for name in ("auto", "stacking")
    )
    assert auto_accuracy > ((X[:, 0] > 0) == y).mean() - 0.015
    assert auto_accuracy > stacking_accuracy + 0.01
    rules = fit_selector("auto").trusted_where(2).set_index("member")["where"]
    assert rules["north"].startswith("x1 > ")
    assert rules["south"].startswith("x1 <= ")


def test_error_bound_holds_with_90_percent_confidence():
    rng, violation_count = np.random.default_rng(0), 0
    for _ in range(300):
        probability = rng.uniform(0.6, 1, 800)
        rows, weights = np.arange(800), np.ones(800)
        bound = SelectiveRiskBound(
            probability,
            (rng.random(800) > probability) * 1,
            CalibrationSet(rows, 0 * rows, weights, weights, rows),
        )
        threshold = bound.find_threshold(0.1)
        violation_count += threshold < np.inf and (1 - max(threshold, 0.6)) / 2 > 0.1
    assert violation_count <= 36


def test_coverage_is_monotonic_in_max_error():
    X, y, outputs = make_specialists(8000, 1)
    decisions = {
        limit: fit_selector("auto").decide(X, outputs, limit) for limit in (0.04, 0.06, 0.1, 0.5)
    }
    coverages = [decision.coverage for decision in decisions.values()]
    assert coverages == sorted(coverages)
    assert coverages[0] > 0.2
    lenient = decisions[0.5]
    is_shifted = lenient._batch.ood_score >= SHIFTED_SCORE
    assert_array_equal(lenient.abstained, lenient.far | is_shifted & (lenient.reliability < 0.5))
    for limit, decision in decisions.items():
        assert decision.score(y).loc["(all)", "error"] < limit + 0.01
        assert_array_equal(decision.to_frame()["prediction"].isna(), decision.abstained)
        assert_array_equal(decision.label, decisions[0.5].label)


def test_warns_if_max_error_is_unreachable():
    X, _, outputs = make_specialists(10, 1)
    with pytest.warns(UserWarning, match="cannot be reached"):
        assert fit_selector("auto").decide(X, outputs, 1e-5).abstained.all()


def test_class_weights_keep_a_rare_class_answered():
    X, y, outputs = make_specialists(20000, 1, -5)
    plain, balanced = (
        Selector(class_weight=weight).fit(*make_specialists(3000, 0, -5)).decide(X, outputs, limit)
        for weight, limit in [(None, 0.02), ("balanced", 0.08)]
    )
    recalls = [(d.label & y & ~d.abstained).sum() / y.sum() for d in (plain, balanced)]
    assert recalls[1] > max(recalls[0] + 0.2, 0.5)
    assert balanced.score(y).loc["(all)", "error"] < 0.09
    assert balanced.reliability.mean() == pytest.approx((balanced.label == y).mean(), abs=0.02)


def test_recent_rows_recalibrate_without_changing_labels():
    model = Selector("lao").fit(*make_specialists(2000, 0))
    X, y, outputs = make_specialists(8000, 1, noise=0.2)
    before = model.decide(X, outputs)
    after = model.recalibrate(*make_specialists(1500, 2, noise=0.2)).decide(X, outputs)
    assert_array_equal(before.label, after.label)
    assert before.reliability.mean() > (after.label == y).mean() + 0.08
    assert after.reliability.mean() == pytest.approx((after.label == y).mean(), abs=0.03)


@parametrize_all_methods
def test_explanations_reproduce_the_probabilities(method):
    training, (X, y), (queries, _) = make_splits()
    model = DynamicClassifier(fit_classifiers(*training), method=method, cv="prefit").fit(X, y)
    explanation = model.explain(queries[:5])
    terms = explanation.terms[["members", "fusion", "correction", "class_weight"]]
    assert_allclose(terms.sum(axis=1), model.predict_proba(queries[:5]).ravel(), atol=1e-12)
    members = explanation.to_frame()
    member_outputs = (
        pd.get_dummies(members["vote"])
        if model.fusion_.counts_votes
        else members.filter(like="support")
    )
    assert_allclose(
        member_outputs.mul(members["weight"], axis=0).groupby(members["row"]).sum().stack(),
        terms["members"],
    )
    if type(model.fusion_).__name__ in ("Vote", "Winner", "Mean"):
        assert_allclose(terms["fusion"], 0, atol=1e-9)
    assert_array_equal(explanation.evidence["label"], y[explanation.evidence["evidence_row"]])
    assert str(explanation).count("Probability") == 5


def test_correction_equals_mean_residual_of_region():
    model, (X, _, outputs) = (
        Selector(fusion=Corrected(False)).fit(*make_specialists(2000, 0)),
        make_specialists(20, 1),
    )
    explanation = model.explain(X, outputs)
    rows, terms = explanation.evidence, explanation.terms
    mean_residual = (
        rows.filter(like="residual")
        .mul(rows["weight"], axis=0)
        .groupby(rows["row"])
        .sum()
        .to_numpy()
    )
    global_answer = (terms["members"] + terms["fusion"]).to_numpy().reshape(-1, 2)
    corrected = np.maximum(global_answer + model.fusion_.step_ * mean_residual, global_answer / 4)
    assert model.fusion_.step_ > 0.3
    assert_allclose(
        corrected / corrected.sum(axis=1, keepdims=True), explanation.decision.probabilities
    )


def test_trust_rules_use_input_column_names():
    X, _ = make_customers(600)
    y = np.arange(600) % 2
    outputs = {
        "french": np.where(X["city"] == "Paris", y, 0),
        "other": np.where(X["city"] == "Paris", 0, y),
    }
    rules = Selector("lao").fit(X, y, outputs).trusted_where(2)
    assert rules.set_index("member")["where"].to_dict() == {
        "french": "city is Paris",
        "other": "city is not Paris",
    }


@pytest.mark.parametrize("method", ["auto", "mean", "stacking"])
def test_reliability_extrapolates_down_below_calibration_range(method):
    y = np.arange(400) % 2
    model = Selector(method).fit(None, y, {"a": np.eye(2)[y] * 0.98 + 0.01})
    decision = model.decide(None, {"a": np.array([[0.5, 0.5], [0.01, 0.99]])})
    assert decision.reliability[0] < 0.6 < 0.95 < decision.reliability[1]
