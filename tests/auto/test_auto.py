"""The default method against its reference implementation, and with other global answers."""

import numpy as np
import pytest
import reference_auto
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier

from competent import DynamicClassifier, Selector, load, save
from competent.auto import Blend, Corrected, GlobalAnswer, Leaves
from competent.fusion import Product
from competent.parts import Queries
from competent.selection import Frienemy
from examples import fit_classifiers, make_splits, predict_outputs


def make_specialists(row_count, class_count, seed):
    """Return X, y and three members: one accurate on each side of a hyperplane, and a weak one."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, 3)), rng.integers(class_count, size=row_count)
    is_above = X[:, 0] + X[:, 1] > 0.3
    noise = rng.normal(size=(3, row_count, class_count))
    strengths = np.array([3 * is_above, 3 * ~is_above, np.full(row_count, 0.7)])
    scores = np.exp(noise + strengths[:, :, None] * np.eye(class_count)[y])
    return X, y, dict(zip("abc", scores / scores.sum(axis=2, keepdims=True)))


@pytest.mark.parametrize(("class_count", "seed"), [(2, 0), (3, 1)])
def test_auto_matches_its_reference(class_count, seed):
    model = Selector(region=Leaves(n_trees=12)).fit(*make_specialists(300, class_count, seed))
    X, _, outputs = make_specialists(40, class_count, 9)
    evidence = model.ensemble_.method.evidence
    mean, scale = evidence.table.mean(axis=0), evidence.table.std(axis=0)
    points, query_points = (evidence.table - mean) / scale, (X - mean) / scale
    supports = evidence.outputs.supports[:, evidence.member_order]
    query_supports = np.stack(list(outputs.values()), axis=1)[:, evidence.member_order]
    targets = np.eye(class_count)[evidence.y]

    held_out, predict_global = reference_auto.fit_global_answer(
        points, supports, targets, evidence.folds(), evidence.seed
    )
    assert_allclose(evidence.global_answer, held_out, atol=1e-4)
    terms = model.explain(X, outputs).terms
    uncorrected = (terms["members"] + terms["fusion"]).to_numpy().reshape(len(X), -1)
    assert_allclose(uncorrected, predict_global(query_points, query_supports), atol=1e-4)

    # Trees would amplify any rounding in the answers, so they start from the package's.
    split_size, step, predict_corrected = reference_auto.fit_local_correction(
        points, supports, targets, evidence.global_answer, evidence.seed, 12
    )
    assert (model.region_.k_, model.fusion_.step_) == (split_size, step)
    assert step > 0
    expected = predict_corrected(query_points, query_supports, uncorrected)
    assert_allclose(model.predict_proba(X, outputs), expected, atol=1e-9)


class OverfittingAnswer(GlobalAnswer):
    def fit(self, evidence, region=None):
        self.model_ = ExtraTreesClassifier(10, random_state=0).fit(evidence.table, evidence.y)
        return self

    def answer(self, queries):
        return self.model_.predict_proba(queries.table)


def scale_first_member(queries):
    return queries.outputs.supports[:, 0] * 2


def fit_model(**params):
    params = {"region": Leaves(n_trees=10)} | params
    return DynamicClassifier(fit_classifiers(*make_splits()[0]), cv="prefit", **params).fit(
        *make_splits()[1]
    )


def predict_uncorrected(model):
    terms = model.explain(make_splits()[2][0]).terms
    return (terms["members"] + terms["fusion"]).to_numpy().reshape(-1, 3)


@pytest.mark.parametrize(
    ("global_answer", "method"),
    [("stacking", "stacking"), ("greedy", "greedy"), (Product(), "product")],
)
def test_a_static_method_as_the_global_answer(global_answer, method):
    expected = fit_model(method=method, region=None).predict_proba(make_splits()[2][0])
    assert_allclose(
        predict_uncorrected(fit_model(global_answer=global_answer)), expected, atol=1e-9
    )


def test_a_function_as_the_global_answer():
    model = fit_model(global_answer=scale_first_member)
    assert_allclose(
        predict_uncorrected(model), model.estimators_[0].predict_proba(make_splits()[2][0])
    )


def test_custom_global_answer_is_evaluated_out_of_fold(tmp_path):
    model, (X, y) = fit_model(global_answer=OverfittingAnswer()), make_splits()[2]
    evidence = model.ensemble_.method.evidence
    assert model.global_answer_.model_.score(evidence.table, evidence.y) > 0.98
    assert (evidence.global_answer.argmax(axis=1) == evidence.y).mean() < 0.85
    assert model.decide(X).reliability.mean() == pytest.approx(model.score(X, y), abs=0.12)
    save(model, tmp_path / "model")
    assert_allclose(
        load(tmp_path / "model", trusted=[OverfittingAnswer]).predict_proba(X),
        model.predict_proba(X),
    )


def test_three_ways_to_disable_the_kernel_vote_agree():
    searched = (
        clone(fit_model()).set_params(global_answer__kernel_vote=False).fit(*make_splits()[1])
    )
    expected = predict_uncorrected(fit_model(fusion=Corrected(kernel_vote=False)))
    assert_allclose(
        predict_uncorrected(fit_model(global_answer=Blend(kernel_vote=False))), expected
    )
    assert_allclose(predict_uncorrected(searched), expected)
    assert abs(predict_uncorrected(fit_model()) - expected).max() > 0.01


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "lao", "region": None, "global_answer": "mean"}, "none of its parts reads one"),
        ({"global_answer": "lao"}, "Unknown global_answer"),
        ({"global_answer": "mean", "fusion": Corrected(kernel_vote=False)}, "set only one"),
        ({"global_answer": lambda queries: np.ones(3)}, "gave shape"),
        (
            {"region": "lao", "fusion": lambda weights, queries: queries.global_answer},
            "Pass global_answer=",
        ),
    ],
)
def test_invalid_global_answers_are_rejected(params, message):
    with pytest.raises(ValueError, match=message):
        fit_model(**params)


def test_query_results_do_not_depend_on_access_order():
    (X, y), pool = make_splits()[1], fit_classifiers(*make_splits()[0])
    model = Selector("cwm", selection=Frienemy()).fit(X, y, predict_outputs(pool, X))
    method, rows = model.ensemble_.method, np.arange(150)
    competence = Queries.from_evidence(method.evidence, method.parts, rows).competence
    queries = Queries.from_evidence(method.evidence, method.parts, rows)
    _ = queries.probabilities
    assert np.isinf(competence).any()
    assert_allclose(competence, queries.competence)


def test_insignificant_correction_is_skipped(monkeypatch):
    tree_counts = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, probabilities = rng.normal(size=(400, 3)), rng.random(400)
        y, outputs = rng.random(400) < probabilities, {"a": np.c_[1 - probabilities, probabilities]}
        model = Selector().fit(X, y, outputs)
        if not model.fusion_.step_:
            tree_counts.append(model.region_.forest_.tree_count)
            with monkeypatch.context() as patch:
                patch.setattr(Leaves, "find", None)
                assert len(model.predict(X, outputs)) == 400
    assert len(tree_counts) >= 8
    assert min(tree_counts) == 20


def test_evidence_beyond_the_global_answers_sample_is_used():
    rng = np.random.default_rng(0)
    X = rng.random((35_000, 2))
    y, outputs = (X * 40).astype(int).sum(axis=1) % 2, np.full((35_000, 2), 0.5)
    scores = []
    for row_count in (20_000, 32_000):
        model = Selector(region=Leaves(n_trees=8), fusion=Corrected(kernel_vote=False))
        model.fit(X[:row_count], y[:row_count], {"a": outputs[:row_count]})
        scores.append(np.mean(model.predict(X[-3000:], {"a": outputs[-3000:]}) == y[-3000:]))
    assert scores[1] > scores[0] + 0.02


def test_many_classes_are_corrected_through_a_random_projection():
    model = Selector(region=Leaves(n_trees=12)).fit(*make_specialists(1200, 45, 0))
    X, y, outputs = make_specialists(600, 45, 1)
    assert model.fusion_.step_ > 0
    assert np.mean(model.predict(X, outputs) == y) > 0.6
