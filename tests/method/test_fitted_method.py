"""The order of a method's steps, and which of them are skipped."""

import numpy as np
import pytest

from competent import DynamicClassifier, Neighbors
from competent._method.fitted_method import FittedMethod
from competent.auto import Blend, Corrected
from competent.competence import LocalAccuracy
from competent.fusion import Winner
from competent.selection import Best, Fixed
from examples import fit_classifiers, make_splits

STEP_METHODS = {
    "global_answer": (Blend, "answer"),
    "region": (Neighbors, "find"),
    "competence": (LocalAccuracy, "score"),
    "selection": (Best, "select"),
    "vote": (Winner, "fuse"),
    "correction": (Corrected, "fuse"),
}


def trace_predict(monkeypatch, with_competence=False, **parameters):
    """Return the steps that ``predict`` runs, each with the number of steps that enclose it."""
    training, (X, y), _ = make_splits()
    model = DynamicClassifier(fit_classifiers(*training), cv="prefit", **parameters).fit(X, y)
    method = FittedMethod.fit(model._build_method_spec(), model.ensemble_.evidence)
    calls, active_steps = [], []

    def wrap(step, function):
        def record_call(*arguments):
            calls.append((step, len(active_steps)))
            active_steps.append(step)
            result = function(*arguments)
            active_steps.pop()
            return result

        return record_call

    for step, (part_class, name) in STEP_METHODS.items():
        monkeypatch.setattr(part_class, name, wrap(step, getattr(part_class, name)))
    method.predict(method.evidence.table, method.evidence.outputs, with_competence=with_competence)
    return calls


def test_dynamic_steps_run_in_order_without_nesting(monkeypatch):
    calls = trace_predict(monkeypatch, method="lao")
    assert calls == [("region", 0), ("competence", 0), ("selection", 0), ("vote", 0)]


def test_global_answer_runs_before_region(monkeypatch):
    calls = trace_predict(monkeypatch, with_competence=True, region=Neighbors(15))
    assert calls == [("global_answer", 0), ("region", 0), ("competence", 0), ("correction", 0)]


def select_all_members(queries):
    return np.ones((len(queries), queries.evidence.n_members))


@pytest.mark.parametrize("selection", [Fixed({"tree": 1}), select_all_members])
def test_region_is_skipped_if_selection_ignores_competence(monkeypatch, selection):
    assert trace_predict(monkeypatch, method="lao", selection=selection) == [("vote", 0)]


def test_custom_selection_computes_competence_on_first_access(monkeypatch):
    calls = trace_predict(monkeypatch, method="lao", selection=lambda queries: queries.competence)
    assert calls == [("competence", 0), ("region", 1), ("vote", 0)]
