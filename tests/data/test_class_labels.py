"""Validation and encoding of class labels, and alignment of members' classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from competent import DynamicClassifier
from examples import (
    fit_classifiers,
    make_classifiers,
    make_splits,
    parametrize_all_methods,
    parametrize_sample_methods,
)


@parametrize_all_methods
def test_predictions_do_not_depend_on_class_names(method):
    (X, y), (X_evidence, y_evidence), (X_test, _) = make_splits()
    predictions = []
    for labels in map(np.array, ([0, 1, 2], [-1, 5, 99], ["ant", "bee", "cat"])):
        model = DynamicClassifier(fit_classifiers(X, labels[y]), method=method, cv="prefit")
        predictions.append(
            labels.searchsorted(model.fit(X_evidence, labels[y_evidence]).predict(X_test))
        )
    assert_array_equal(predictions[0], predictions[1])
    assert_array_equal(predictions[0], predictions[2])


def test_boolean_and_categorical_labels_are_accepted():
    (X, y), _, (X_test, _) = make_splits(2)
    model = DynamicClassifier(make_classifiers(), method="lao")
    expected = model.fit(X, y).predict(X_test)
    assert model.fit(X, y == 1).predict(X_test).tolist() == (expected == 1).tolist()
    categorical = pd.Series(pd.Categorical.from_codes(y, ["a", "b"]))
    assert_array_equal(model.fit(X, categorical).predict(X_test) == "b", expected)


def test_class_unknown_to_a_member_has_zero_probability():
    (X, y), evidence, (X_test, _) = make_splits()
    member = LogisticRegression().fit(X[y != 1], y[y != 1])
    probabilities = (
        DynamicClassifier([member], method="mean", cv="prefit").fit(*evidence).predict_proba(X_test)
    )
    assert_allclose(probabilities, np.insert(member.predict_proba(X_test), 1, 0, axis=1))


@pytest.mark.parametrize("ensemble_class", [RandomForestClassifier, BaggingClassifier])
def test_ensemble_class_codes_are_decoded_or_rejected(ensemble_class):
    (X, y), (X_evidence, y_evidence), (X_test, _) = make_splits()
    ensemble = ensemble_class(n_estimators=5, random_state=0).fit(X[y > 0], y[y > 0] + 1)
    model = DynamicClassifier(ensemble, method="majority", cv="prefit").fit(
        X_evidence, y_evidence + 1
    )
    assert model.classes_.tolist() == [1, 2, 3]
    assert_array_equal(model.predict(X_test), ensemble.predict(X_test))
    with pytest.raises(ValueError, match="Pass the ensemble itself"):
        DynamicClassifier(ensemble.estimators_, cv="prefit").fit(X_evidence, y_evidence + 1)


@parametrize_all_methods
def test_a_class_without_evidence_can_be_predicted(method):
    X = np.random.default_rng(0).normal(size=(180, 3))
    y = np.arange(180) % 3
    X += 5 * np.eye(3)[y]
    is_evidence = (y < 2) & (np.arange(180) >= 90)
    model = DynamicClassifier(fit_classifiers(X[:90], y[:90]), method=method, cv="prefit").fit(
        X[is_evidence], y[is_evidence]
    )
    assert model.score(X[y == 2], y[y == 2]) > 0.9


@pytest.mark.parametrize(
    "method", ["auto", "lao", "las", "cs", "knora-u", "single-best", "stacking"]
)
def test_balanced_class_weight_preserves_minority_recall(method):
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.05
    X = rng.normal(size=(6000, 2)) + 1.5 * y[:, None]
    balanced_member = LogisticRegression(class_weight="balanced")
    model = DynamicClassifier(
        [DummyClassifier(), balanced_member], method=method, class_weight="balanced"
    )
    model_recall, member_recall = (
        recall_score(y[2000:], estimator.fit(X[:2000], y[:2000]).predict(X[2000:]))
        for estimator in (model, balanced_member)
    )
    assert model_recall > member_recall - 0.15


@parametrize_sample_methods
def test_class_with_one_row_is_accepted(method):
    (X, y), _, _ = make_splits(2)
    model = DynamicClassifier(make_classifiers(), method=method).fit(X, np.r_[2, y[1:]])
    assert model.decide(X).probabilities.shape == (150, 3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.linspace(0, 1, 150), "continuous"),
        (["a", "b", None] * 50, "missing"),
        (np.eye(150, 3), "multi-label"),
        (np.zeros(150), "one class"),
        ([0, 1], "150 rows but y has 2"),
        (np.array(["a", 1] * 75, object), "mixes types"),
    ],
)
def test_invalid_target_raises(y, message):
    with pytest.raises(ValueError, match=message):
        DynamicClassifier().fit(make_splits()[0][0], y)


@pytest.mark.parametrize("labels", [[-1, 1], [1, 2], ["no", "yes"]])
def test_member_with_another_label_encoding_raises(labels):
    training, (X, y), _ = make_splits(2)
    with pytest.raises(ValueError, match="labels that the member was trained on"):
        DynamicClassifier(fit_classifiers(*training), cv="prefit").fit(X, np.array(labels)[y])
