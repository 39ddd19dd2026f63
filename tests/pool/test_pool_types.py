"""Pools of unfitted, prefit, frozen and precomputed members, and of ensembles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GroupKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from competent import METHODS, DynamicClassifier, Selector
from examples import (
    fit_classifiers,
    make_classifiers,
    make_customers,
    make_splits,
    parametrize_all_methods,
    parametrize_sample_methods,
    predict_outputs,
)


def get_accuracies(model):
    return dict(zip(model.members_, model.ensemble_.evidence.accuracy))


def test_overfitted_member_is_scored_out_of_fold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = (X[:, 0] > 0) ^ (rng.random(300) < 0.2)
    pool = [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier())]
    model = DynamicClassifier(pool, method="lao").fit(X, y)
    assert get_accuracies(model)["tree"] < get_accuracies(model)["linear"] < 0.85
    assert model.named_estimators_["tree"].score(X, y) == 1
    assert not hasattr(pool[1][1], "tree_")


@pytest.mark.parametrize("cv", [5, GroupKFold(4)])
def test_groups_do_not_leak_across_folds(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(10)
    X = rng.normal(size=(40, 4))[groups] + rng.normal(0, 0.01, (400, 4))
    y = rng.integers(0, 2, 40)[groups]
    pool = [("near", KNeighborsClassifier(1)), ("linear", LogisticRegression())]
    for method in ("lao", "auto"):
        model = DynamicClassifier(pool, method=method, cv=cv).fit(X, y, groups=groups)
        assert get_accuracies(model)["near"] < 0.75
        assert model.expected_coverage(1.0).loc["(all)", "error"] > 0.2


def test_evidence_rows_are_the_test_rows_of_the_splitter():
    (X, y), _, _ = make_splits()
    model = DynamicClassifier(make_classifiers(), method="lao", cv=TimeSeriesSplit(2)).fit(X, y)
    assert sorted(model.ensemble_.evidence.rows) == list(range(50, 150))
    splitter = ShuffleSplit(3, test_size=40, random_state=0)
    test_rows = {row for _, test in splitter.split(X) for row in test}
    assert sorted(model.set_params(cv=splitter).fit(X, y).ensemble_.evidence.rows) == sorted(
        test_rows
    )


def test_forest_is_unpacked_unless_it_is_in_a_list():
    training, evidence, (queries, _) = make_splits()
    forest = RandomForestClassifier(9, random_state=0).fit(*training)
    for pool, member_count in [(forest, 9), ([forest], 1), (FrozenEstimator(forest), 9)]:
        model = DynamicClassifier(pool, method="mean", cv="prefit").fit(*evidence)
        assert len(model.members_) == member_count
        assert_allclose(model.predict_proba(queries), forest.predict_proba(queries))


@pytest.mark.parametrize(
    "base_estimator", [DecisionTreeClassifier(), LogisticRegression(), GaussianNB()]
)
def test_bagged_members_keep_their_features_and_labels(base_estimator):
    (X, y), (X_evidence, y_evidence), (queries, _) = make_splits()
    class_names = np.array(["x", "y", "z"])
    bagging = BaggingClassifier(
        base_estimator, 6, max_features=3, bootstrap_features=True, random_state=0
    )
    model = DynamicClassifier(bagging.fit(X, class_names[y]), method="mean", cv="prefit").fit(
        X_evidence, class_names[y_evidence]
    )
    assert_allclose(model.predict_proba(queries), bagging.predict_proba(queries), atol=1e-9)


def test_unfitted_ensemble_holds_out_a_third():
    model = DynamicClassifier(RandomForestClassifier(5), method="lao").fit(*make_splits()[0])
    assert len(model.ensemble_.evidence) == 50
    assert max(get_accuracies(model).values()) < 0.8


def test_frozen_members_mix_with_unfitted_ones():
    training, evidence, _ = make_splits()
    tree = DecisionTreeClassifier().fit(*training)
    pool = [("old", FrozenEstimator(tree)), ("new", GaussianNB())]
    model = DynamicClassifier(pool, method="lao").fit(*evidence)
    assert get_accuracies(model)["old"] == pytest.approx(tree.score(*evidence))


@parametrize_all_methods
def test_members_without_probabilities(method):
    (X, y), _, (queries, y_test) = make_splits(2)
    model = DynamicClassifier([("a", Perceptron()), ("b", LinearSVC())], method=method, cv=2)
    if METHODS[method].needs_probabilities:
        with pytest.raises(ValueError, match="Member 'a' gives no probabilities"):
            model.fit(X, y)
    else:
        assert model.fit(X, y).score(queries, y_test) > 0.5


@parametrize_all_methods
def test_selector_equals_prefit_classifier(method):
    training, (X, y), (queries, _) = make_splits()
    pool = fit_classifiers(*training)
    expected = DynamicClassifier(pool, method=method, cv="prefit").fit(X, y).decide(queries)
    selector = Selector(method).fit(X, y, predict_outputs(pool, X))
    actual = selector.decide(queries, predict_outputs(pool[::-1], queries))
    assert_array_equal(expected.label, actual.label)
    assert_allclose(expected.reliability, actual.reliability, atol=1e-4)


def test_selector_accepts_mixed_formats():
    training, (X, y), (queries, _) = make_splits(2)
    pool, class_names = fit_classifiers(*training), np.array(["no", "yes"])

    def make_outputs(rows):
        outputs = predict_outputs(pool, rows)
        mixed_outputs = {
            "linear": outputs["linear"][:, 1],
            "tree": pd.DataFrame(outputs["tree"][:, ::-1], columns=class_names[::-1]),
            "bayes": outputs["bayes"].tolist(),
            "near": pd.Series(class_names[outputs["near"].argmax(axis=1)]),
        }
        return mixed_outputs, outputs | {"near": np.eye(2)[outputs["near"].argmax(axis=1)]}

    probabilities = [
        Selector("lao").fit(None, class_names[y], fit_outputs).predict_proba(None, test_outputs)
        for fit_outputs, test_outputs in zip(make_outputs(X), make_outputs(queries))
    ]
    assert_allclose(*probabilities)


def test_mismatched_predictions_raise():
    training, (X, y), _ = make_splits()
    outputs = predict_outputs(fit_classifiers(*training), X)
    selector = Selector("lao").fit(X, y, outputs)
    with pytest.raises(ValueError, match="'tree' has 5 predictions for 150 rows"):
        selector.predict(X, outputs | {"tree": outputs["tree"][:5]})
    with pytest.raises(ValueError, match="'other'"):
        selector.predict(X, outputs | {"other": y})
    with pytest.raises(ValueError, match="'tree' has shape"):
        selector.predict(X, outputs | {"tree": y})
    with pytest.raises(ValueError, match="X is None"):
        selector.predict(None, outputs)


@parametrize_sample_methods
def test_members_select_columns_by_name(method):
    X, y = make_customers()
    transformers = [(SimpleImputer(), ["age"]), (OneHotEncoder(handle_unknown="ignore"), ["city"])]
    pool = [
        make_pipeline(make_column_transformer(transformer), LogisticRegression())
        for transformer in transformers
    ]
    assert DynamicClassifier(pool, method=method).fit(X, y).score(*make_customers(seed=1)) > 0.7


def test_member_with_a_custom_threshold_votes_by_predict():
    training, evidence, (queries, _) = make_splits(2)
    member = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(*training)

    class Wrapped:
        classes_, predict, predict_proba = member.classes_, member.predict, member.predict_proba

    for method in ("lao", "majority", "single-best"):
        model = DynamicClassifier([Wrapped()], method=method, cv="prefit").fit(*evidence)
        assert_array_equal(model.predict(queries), member.predict(queries))
        assert_array_equal(model.predict_proba(queries).argmax(axis=1), member.predict(queries))


def test_member_needs_only_predict():
    class Rule:
        def predict(self, X):
            return np.where(X[:, 0] > 0, "up", "down")

    X = make_splits()[0][0]
    model = DynamicClassifier([Rule()], cv="prefit").fit(X, Rule().predict(X))
    assert_array_equal(model.predict(X), Rule().predict(X))


def test_sample_weight_reaches_members_and_evidence():
    (X, y), _, _ = make_splits(2)
    pool = [make_pipeline(SimpleImputer(), DummyClassifier())]
    model = DynamicClassifier(pool, method="mean").fit(X, y, sample_weight=1 + 99 * y)
    assert model.predict_proba(X[:1])[0, 1] > 0.98
    assert model.ensemble_.evidence.accuracy[0] > 0.98


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"estimators": []}, ValueError, "pool is empty"),
        ({"estimators": GaussianNB()}, TypeError, "put it in a list"),
        ({"estimators": [("a", GaussianNB()), ("a", GaussianNB())]}, ValueError, "named 'a'"),
        (
            {"estimators": [("a", GaussianNB())], "cv": "prefit"},
            NotFittedError,
            "'a' is not fitted",
        ),
        ({"estimators": [("a", GaussianNB(priors=[1]))]}, ValueError, "'a' failed while fitting"),
        ({"method": "knorau"}, ValueError, "Did you mean 'knora-u'"),
        ({"estimators": "fast", "cv": 1}, ValueError, "cv=1"),
        ({"estimators": "fast", "costs": {"tre": 1}}, ValueError, "Did you mean 'tree'"),
        ({"tolerance": 5}, ValueError, "tolerance=5"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(settings, error, message):
    with pytest.raises(error, match=message):
        DynamicClassifier(**settings).fit(*make_splits()[0])


def test_oversampled_duplicates_do_not_leak_across_folds():
    rng = np.random.default_rng(0)
    X, y, rows = (
        rng.normal(size=(150, 4)),
        rng.integers(0, 2, 150),
        rng.integers(150, size=600),
    )
    model = DynamicClassifier({"tree": DecisionTreeClassifier()}).fit(X[rows], y[rows])
    assert model.decide(rng.normal(size=(200, 4))).reliability.mean() < 0.7
    assert model.fit(X[rows] > 0, y[rows]).ensemble_.evidence.groups is None


def test_predictions_with_a_permuted_index_raise():
    X, y = make_customers()
    X = X.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="another order"):
        Selector().fit(X, y, pd.DataFrame({"a": y}, X.index).sort_index())
