"""Routing and pruning do not calibrate on rows that they have learned from."""

import numpy as np
import pytest

from competent import Selector


def make_specialists(row_count, seed):
    """Two cheap members that are each right on one side, and a costly one that is mostly right."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, 6)), rng.integers(2, size=row_count)
    is_left = X[:, 0] < 0
    accuracies = {"a": np.where(is_left, 0.8, 0.5), "b": np.where(is_left, 0.5, 0.8), "c": 0.85}
    return X, y, {n: y ^ (rng.random(row_count) > p) for n, p in accuracies.items()}


@pytest.mark.slow
def test_policy_recalibrated_on_evidence_is_not_overconfident():
    overconfidence = []
    for seed in range(4):
        rows, (X, y, outputs) = make_specialists(400, seed), make_specialists(4000, seed + 100)
        model = Selector("knora-e", k=2, costs={"a": 1, "b": 1, "c": 20}, budget=3)
        decision = model.fit(*rows).recalibrate(*rows).decide(X, outputs)
        overconfidence.append(decision.reliability.mean() - np.mean(decision.label == y))
    assert np.mean(overconfidence) < 0.005


def test_dropping_unused_members_keeps_the_reliabilities():
    rng = np.random.default_rng(0)
    y, outputs = rng.integers(2, size=150), {f"m{n}": rng.random(150) for n in range(30)}
    model = Selector("single-best").fit(None, y, outputs)
    expected = model.decide(None, outputs).reliability
    model.drop_members()
    kept_outputs = {name: outputs[name] for name in model.members_}
    np.testing.assert_allclose(model.decide(None, kept_outputs).reliability, expected)
