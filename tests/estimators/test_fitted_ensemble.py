"""The fitted ensemble is complete after ``fit``, and predicting does not change it."""

import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from competent import DynamicClassifier, DynamicRegressor, Remote, Selector
from competent._method.fitted_method import FittedMethod
from competent._routing.routing_problem import RoutingProblem
from competent._uncertainty.held_out import HeldOutEstimates
from competent._uncertainty.ood.detector import OODDetector
from competent.regions import Leaves
from examples import (
    fit_classifiers,
    make_classifiers,
    make_heteroscedastic,
    make_regressors,
    make_splits,
    predict_outputs,
)

TRAINING, EVIDENCE, (X_TEST, _) = make_splits()
COSTS = {"linear": 1, "tree": 1, "bayes": 1, "near": 20}


def forbid_fitting(monkeypatch):
    def fail(*arguments, **keywords):
        raise AssertionError("A component was fitted during prediction.")

    monkeypatch.setattr(FittedMethod, "evaluate_held_out", fail)
    monkeypatch.setattr(OODDetector, "fit", fail)
    monkeypatch.setattr(RoutingProblem, "__init__", fail)


@pytest.mark.parametrize(
    "params",
    [
        {"region": Leaves(n_trees=10)},
        {"method": "lao"},
        {"method": "lao", "goal": "f1_macro"},
        {"method": "mean", "budget": 5, "costs": COSTS},
    ],
    ids=str,
)
def test_classifier_predictions_fit_nothing_and_change_no_state(params, monkeypatch):
    model = DynamicClassifier(make_classifiers(), cv=2, **params).fit(*TRAINING)
    forbid_fitting(monkeypatch)
    fields = {f.name: getattr(model.ensemble_, f.name) for f in dataclasses.fields(model.ensemble_)}
    X = np.r_[X_TEST, 50 * X_TEST[:3]]
    model.predict(X), model.predict_set(X), model.risk_curve()
    assert model.decide(X, 0.4).far[-1]
    assert all(getattr(model.ensemble_, name) is value for name, value in fields.items())


def test_regressor_predictions_fit_nothing_and_leave_pickle_unchanged(monkeypatch):
    X, y = make_heteroscedastic(150)
    model = DynamicRegressor(make_regressors()[:2], region=Leaves(n_trees=10), cv=2).fit(X, y)
    expected = pickle.dumps(model)
    forbid_fitting(monkeypatch)
    model.predict(X), model.predict_interval(X), model.decide(50 * X, max_width=3)
    assert len(pickle.dumps(model)) == len(expected)


def test_fallback_policy_of_remote_pool_is_fitted_with_model(monkeypatch):
    member, failing_rows = GaussianNB().fit(*EVIDENCE), []

    def call_service(rows):
        return [None if failing_rows else label for label in member.predict(rows)]

    pool = {"bayes": GaussianNB(), "service": Remote(call_service, retries=0)}
    model = DynamicClassifier(pool, method="mean", cv=2).fit(*TRAINING)
    forbid_fitting(monkeypatch)
    failing_rows.append("all")
    decision = model.decide(X_TEST)
    assert decision.failed[:, 1].all()
    assert not decision.abstained.any()


def test_published_method_on_prefit_members_defers_calibration():
    pool = fit_classifiers(*TRAINING)
    deferred, eager = (
        Selector("lao").fit(*EVIDENCE, predict_outputs(pool, EVIDENCE[0])) for _ in range(2)
    )
    eager._fit_deferred_components()
    arguments = X_TEST, predict_outputs(pool, X_TEST)
    assert_array_equal(
        deferred.decide(*arguments).reliability, eager.decide(*arguments).reliability
    )
    assert deferred.ensemble_.calibrator is None is not eager.ensemble_.calibrator
    with pytest.raises(dataclasses.FrozenInstanceError):
        deferred.ensemble_.calibrator = eager.ensemble_.calibrator


@pytest.mark.parametrize("seed", range(5))
def test_interleave_inverts_a_split_of_held_out_rows(seed):
    rng = np.random.default_rng(seed)
    held_out, mask = HeldOutEstimates(*rng.random((2, 20))), rng.random(20) < seed / 4
    merged = held_out.take(~mask).interleave(held_out.take(mask), mask)
    assert_array_equal([merged.label, merged.scales], [held_out.label, held_out.scales])


def test_ensemble_is_freed_without_garbage_collector():
    model = DynamicClassifier(fit_classifiers(*TRAINING), method="lao", cv="prefit").fit(*EVIDENCE)
    model.predict_proba(X_TEST), model.decide(X_TEST)
    gc.disable()
    try:
        reference = weakref.ref(model.ensemble_)
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_time_limit_does_not_calibrate_a_deferred_method():
    pool = fit_classifiers(*TRAINING)
    model = DynamicClassifier(pool, method="lao", cv="prefit", time_limit=100).fit(*EVIDENCE)
    assert model.ensemble_.calibrator is None


def test_soft_local_precision_survives_failed_member():
    """The label of a failed member is negative, and must not be used as an index."""
    pool = fit_classifiers(*TRAINING)
    model = Selector("lap+mcb").fit(*EVIDENCE, predict_outputs(pool, EVIDENCE[0]))
    outputs = predict_outputs(pool, X_TEST) | {"tree": lambda rows: np.full((len(rows), 3), np.nan)}
    decision = model.decide(X_TEST, outputs)
    assert decision.failed[:, 1].all()
    assert not decision.abstained.any()
