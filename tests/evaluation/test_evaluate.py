"""Cross-validation in ``evaluate`` and ``evaluate_many``, and ``compare``."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification, make_moons
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from competent import Bootstrap, DynamicClassifier, compare, evaluate, evaluate_many, stats
from competent._inference.neighbors.metric_space import MetricSpace
from examples import make_classifiers, make_splits

(X, Y), _, _ = make_splits()


@pytest.mark.parametrize(
    "scoring", [None, "balanced_accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"]
)
@pytest.mark.slow
def test_scores_equal_separate_cross_validations(scoring):
    cv = KFold(3)
    class_weight = "balanced" if scoring == "balanced_accuracy" else None
    goal = scoring if scoring in ("balanced_accuracy", "f1_macro") else None
    methods = ["las", "lca", "dews-u"]
    result = evaluate(X, Y, make_classifiers(), methods=methods, cv=cv, scoring=scoring)
    models = {
        name: DynamicClassifier(
            make_classifiers(), method=name, class_weight=class_weight, goal=goal
        )
        for name in ("las", "dews-u", "stacking")
    }
    if goal is None:  # a goal gives the member a decision rule of its own
        models["bayes"] = GaussianNB()
    for name, model in models.items():
        assert_allclose(result.scores[name], cross_val_score(model, X, Y, cv=cv, scoring=scoring))
    gains = [result.scores[name] - result.scores["majority"] for name in result.methods]
    expected = stats.holm([stats.resampled_t(gain, 1 / 2).pvalue for gain in gains])
    assert_allclose(result.comparisons.query("baseline == 'majority'")["pvalue"], expected)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] in repr(result)


def test_methods_share_member_fits_and_neighbor_searches(monkeypatch):
    fitted_members, test_query_counts = [], []
    fit, find_nearest = GaussianNB.fit, MetricSpace.find_nearest

    def record_fit(member, *arguments):
        fitted_members.append(member)
        return fit(member, *arguments)

    def record_search(space, points, k, excluded_rows):
        if excluded_rows is None:
            test_query_counts.append(len(points))
        return find_nearest(space, points, k, excluded_rows)

    monkeypatch.setattr(GaussianNB, "fit", record_fit)
    monkeypatch.setattr(MetricSpace, "find_nearest", record_search)
    monkeypatch.setattr("competent.evaluation._cross_validation.fold._MAX_TIMED_ROWS", 2)
    result = evaluate(X, Y, [GaussianNB()], methods=["lao", "lca", "rank"], k=[1, 5, 9], cv=3)
    assert len(fitted_members) == 3 * (5 + 1)
    assert test_query_counts.count(50) == 3
    assert result.by_k().shape == (3, 3)


def test_no_gain_is_claimed_where_one_member_is_best_everywhere():
    X, y = make_classification(600, 4, n_clusters_per_class=1, random_state=0)
    result = evaluate(X, y, [LogisticRegression(), DummyClassifier()], methods=["lao", "cs"])
    assert result.verdict.startswith("No gain")
    assert "corrected resampled t" in result.test


def test_true_gain_is_detected():
    X = np.random.default_rng(0).normal(size=(800, 2))
    y = (X.prod(axis=1) > 0).astype(int)
    pool = [DummyClassifier(strategy="constant", constant=label) for label in (0, 1)]
    result = evaluate(X, y, pool, methods={"custom": {"method": "las", "k": 3}})
    assert result.verdict.startswith("Selection helps: custom beats the best member")
    assert (result.comparisons["low"] > 0.3).all()


def test_groups_and_time_order_prevent_leakage():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(5)
    X, y = rng.normal(size=(60, 3))[groups], rng.integers(0, 2, 60)[groups]
    X += rng.normal(0, 1e-3, X.shape)

    def compute_score(**options):
        pool = [("1nn", KNeighborsClassifier(1))]
        return evaluate(X, y, pool, methods=["lao"], **options).table.loc["1nn", "score"]

    assert compute_score() > 0.95
    assert compute_score(groups=groups) < 0.7
    assert compute_score(cv=TimeSeriesSplit(3)) < 0.7


def test_bootstrap_stops_at_its_precision_and_overlaps_only_on_request():
    pool = [("1nn", KNeighborsClassifier(1))]
    random_labels = np.random.default_rng(0).integers(0, 2, 150)
    imprecise, precise, overlapping = (
        evaluate(X, random_labels, pool, methods=["lao"], cv=Bootstrap(precision, 3, 30, overlap))
        for precision, overlap in [(0.2, False), (0.04, False), (0.2, True)]
    )
    assert len(imprecise.scores) < len(precise.scores) < 30
    assert precise.table.loc["1nn", "score"] < 0.6
    assert overlapping.table.loc["1nn", "score"] > 0.7


def test_evaluate_many_matches_evaluate_on_each_dataset():
    datasets = {f"set {seed}": make_splits(seed=seed)[0] for seed in range(3)}
    study = evaluate_many(datasets, make_classifiers(), methods=["lao"], cv=2)
    expected = evaluate(X, Y, make_classifiers(), methods=["lao"], cv=2)
    assert study.scores.loc["set 0", "lao"] == expected.scores["lao"].mean()
    assert study.friedman == stats.friedman(study.scores)
    assert study.verdict.startswith("No gain")


def test_compare_tests_existing_predictions():
    comparison = compare(Y, {"perfect": Y, "copy": Y, "zero": 0 * Y})
    assert comparison.pairs["pvalue"].round(6).tolist() == [1, 0, 0]
    assert "better than 1 of the 2" in comparison.verdict
    with pytest.raises(ValueError, match="encodes the classes differently"):
        compare(Y + 1, {"a": Y, "b": Y})


@pytest.mark.parametrize(
    ("scoring", "best_member"), [("accuracy", "accurate"), ("neg_log_loss", "calibrated")]
)
def test_single_best_is_chosen_by_the_scorer(scoring, best_member):
    X, y = make_moons(400, noise=0.25, random_state=0)
    pool = [("accurate", KNeighborsClassifier(1)), ("calibrated", LogisticRegression())]
    scores = evaluate(X, y, pool, methods=["lao"], scoring=scoring).scores
    assert_allclose(scores["single-best"], scores[best_member])


@pytest.mark.parametrize("scoring", ["f1", "average_precision"])
@pytest.mark.slow
def test_rarer_string_label_is_the_positive_class(scoring):
    string_result, boolean_result = (
        evaluate(X, y, [GaussianNB()], methods=["lao"], scoring=scoring, cv=KFold(3))
        for y in (np.where(Y == 0, "ill", "well"), Y == 0)
    )
    assert string_result.metric == f"{scoring} for ill"
    assert_allclose(string_result.scores["gaussiannb"], boolean_result.scores["gaussiannb"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ranking"}, "task 'ranking'"),
        ({"methods": []}, "methods is empty"),
        ({"methods": ["cs"], "k": 3}, "k=3 has no effect"),
        ({"cv": "prefit"}, "FrozenEstimator"),
        ({"task": "regression", "class_weight": "balanced"}, "class_weight"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(X, Y, [GaussianNB()], **options)
