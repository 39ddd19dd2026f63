"""The flow of data through an estimator: output states, and parsing each table once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from competent import DynamicClassifier, Selector, evaluate
from competent._data.features.encoder import EncodedTable
from competent._data.outputs import FAILED, NOT_CALLED, SUCCEEDED, Outputs, OutputSource
from competent._data.schema import Schema
from competent._data.tasks.base import MemberOutput
from competent._data.tasks.classification import Classification
from competent._pool.probes import EquivalenceProbes
from examples import fit_classifiers, make_customers, make_splits, predict_outputs


class FlakySource(OutputSource):
    """The first member gives NaN on even rows, and the second an unknown label on row 1."""

    task = Classification(np.array(["no", "yes"]))

    def __init__(self, rows, calls):
        self.rows, self.calls = rows, calls

    def take(self, rows):
        return FlakySource(self.rows[rows], self.calls)

    def fill(self, outputs, need, with_supports):
        need = (outputs.states == NOT_CALLED) & (True if need is None else need)
        for member, indices in enumerate(map(np.flatnonzero, need.T)):
            rows = self.rows[indices]
            self.calls += [(row, member) for row in rows]
            member_outputs = [
                MemberOutput(np.where(rows[:, None] % 2, [0.2, 0.8], np.nan), None),
                MemberOutput(None, np.where(rows == 1, "maybe", "no")),
            ]
            self.task.record_output(outputs, member, indices, member_outputs[member])


def test_output_states_track_calls_and_failures():
    calls = []
    outputs = Outputs(4, 2, 2, FlakySource(np.arange(4), calls))
    outputs.select(np.array([0])).get_labels(np.array([[True], [True], [False], [False]]))
    assert outputs.states.T.tolist() == [
        [FAILED, SUCCEEDED, NOT_CALLED, NOT_CALLED],
        [NOT_CALLED] * 4,
    ]
    outputs = outputs.take(np.arange(3)).materialize()
    assert outputs.states.T.tolist() == [
        [FAILED, SUCCEEDED, FAILED],
        [SUCCEEDED, FAILED, SUCCEEDED],
    ]
    assert len(calls) == len(set(calls)) == 6
    assert outputs.called.all()
    assert_allclose(outputs.supports.sum(axis=2), outputs.succeeded)
    for copied in (outputs.with_call_tracking().materialize(), Outputs.concatenate([outputs])):
        assert_array_equal(copied.states, outputs.states)


@pytest.mark.parametrize("method", ["majority", "mean"])
def test_failed_output_is_excluded_from_fusion(method):
    y = np.array(["no", "yes"] * 5)
    fitted_method = Selector(method).fit(None, y, {"a": y, "b": y}).ensemble_.method
    outputs = Outputs(3, 2, 2, FlakySource(np.arange(3), []))
    assert fitted_method.predict_labels(fitted_method.make_queries(None, outputs)).tolist() == [
        0,
        1,
        0,
    ]


@pytest.fixture
def record_calls(monkeypatch):
    def patch(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *arguments: calls.append(arguments) or original(*arguments)
        )
        return calls

    return patch


def test_table_is_parsed_and_encoded_once_per_call(record_calls, monkeypatch):
    monkeypatch.setattr(EquivalenceProbes, "synthetic", [])
    (X, y), encode_calls, encodings = (
        make_customers(),
        record_calls(Schema, "encode"),
        record_calls(EncodedTable, "__init__"),
    )
    model = DynamicClassifier(method="mean", cv=2).fit(X, y)
    assert len(encode_calls) == 1
    encodings.clear()
    model.decide(X)
    assert (len(encode_calls), len(encodings), len(model.members_)) == (2, 1, 6)
    evaluate(X, y, "fast", methods=["lao"], cv=2)
    assert sum(len(rows) > 8 for _, rows, *_ in encode_calls) == 3  # converters look at a few


def test_preset_members_predict_alike_alone_and_in_pool():
    model, (X, y) = (
        DynamicClassifier("fast", method="mean").fit(*make_customers()),
        make_customers(50, 1),
    )
    X.loc[:20, "city"] = "Oslo"
    expected = np.mean([member.predict_proba(X) for member in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(X), expected)
    assert_allclose(model.add_evidence(X, y).predict_proba(X), expected)
    prefit_model = DynamicClassifier(model.estimators_, method="mean", cv="prefit").fit(X, y)
    assert_allclose(prefit_model.predict_proba(X), expected)


def test_queries_leave_parameters_and_predictions_unchanged():
    (X, y), (queries, _), pool = *make_splits()[1:], fit_classifiers(*make_splits()[0])
    used, fresh = (Selector("las", tolerance=0.1).fit(X, y, predict_outputs(pool, X)) for _ in "ab")
    arguments, before = (queries, predict_outputs(pool, queries)), pickle.dumps(used.get_params())
    used.cost_curve(), used.explain(*arguments), used.risk_curve(), used.unused_members()
    assert pickle.dumps(used.get_params()) == before
    assert vars(used).keys() == vars(fresh).keys()
    assert_array_equal(used.decide(*arguments).reliability, fresh.decide(*arguments).reliability)


def test_evaluation_model_has_parameters_of_its_method():
    model = evaluate(*make_splits()[0], "fast", methods=["las"], k=3, cv=2).model
    assert (model.method, model.k, model.region_.k_) == ("las", 3, 3)
