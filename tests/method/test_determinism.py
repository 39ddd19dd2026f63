"""Predictions do not depend on ties, order, chunks or threads, and survive degenerate evidence."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier

from competent import DynamicClassifier, Selector
from examples import (
    fit_classifiers,
    make_splits,
    parametrize_all_methods,
    parametrize_sample_methods,
    predict_outputs,
)


def make_tied_problem():
    """Binary features with many duplicates, and members whose supports tie too."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (30, 20))[rng.integers(30, size=420)] * 1.0
    y = (X[:, :3].sum(axis=1) + rng.integers(0, 2, 420)).astype(int) % 3
    forest = RandomForestClassifier(4, max_depth=3, random_state=0).fit(X[:60], y[:60] * 1.0)
    pool = [(f"t{index}", tree) for index, tree in enumerate(forest.estimators_)]
    return X[60:160], y[60:160], X[160:], pool


@parametrize_all_methods
def test_predictions_do_not_depend_on_order_batch_or_threads(method):
    X, y, queries, pool = make_tied_problem()
    model = DynamicClassifier(pool, method=method, cv="prefit").fit(X, y)
    labels, probabilities = model.predict(queries), model.predict_proba(queries)
    assert_array_equal(labels, probabilities.argmax(axis=1))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() >= 0
    assert_array_equal([model.predict(row[None]) for row in queries[:15]], labels[:15, None])
    model.set_params(chunk_size=37, n_jobs=2)
    assert_array_equal(model.predict(queries[::-1])[::-1], labels)
    reversed_model = DynamicClassifier(pool[::-1], method=method, cv="prefit", n_jobs=2)
    reversed_model.fit(X[::-1], y[::-1])
    assert_array_equal(reversed_model.predict(queries), labels)
    assert_allclose(reversed_model.predict_proba(queries), probabilities, atol=1e-6)


@pytest.mark.slow
def test_unseeded_members_are_seeded_by_random_state():
    (X, y), _, (queries, _) = make_splits()
    models = [
        DynamicClassifier(
            [RandomForestClassifier(5)], method="lao", random_state=seed, n_jobs=n_jobs
        )
        for seed, n_jobs in [(None, None), (None, 2), (1, None)]
    ]
    serial, parallel, reseeded = (model.fit(X, y).predict_proba(queries) for model in models)
    assert_array_equal(serial, parallel)
    assert (serial != reseeded).any()


@parametrize_all_methods
def test_degenerate_members_and_distant_queries_give_valid_probabilities(method):
    (X, y), _, _ = make_splits(2)
    outputs = {
        name: np.eye(2)[labels]
        for name, labels in [("a", y), ("b", 1 - y), ("c", 0 * y), ("d", 0 * y + 1)]
    }
    model = Selector(method).fit(X, y, outputs)
    query_outputs = {name: supports[:6] for name, supports in outputs.items()}
    decision = model.decide(np.vstack([X[:4], X[:2] + 1e6]), query_outputs)
    assert_allclose(decision.probabilities.sum(axis=1), 1)
    assert_array_equal(decision.label, decision.probabilities.argmax(axis=1))
    assert decision.far.tolist() == [False] * 4 + [True] * 2
    assert decision.reliability[4:].max() <= 0.5


@parametrize_all_methods
def test_identical_members_give_their_common_label(method):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 240)
    X = rng.normal(size=(240, 2))
    supports = np.eye(3)[np.where(rng.random(240) < 0.95, y, 0)] * 0.7 + 0.1
    model = Selector(method).fit(X[:200], y[:200], dict.fromkeys("abc", supports[:200]))
    assert_array_equal(
        model.predict(X[200:], dict.fromkeys("abc", supports[200:])), supports[200:].argmax(axis=1)
    )


@pytest.mark.parametrize("method", ["lao", "knora-u", "knora-e", "des-p"])
def test_explanation_reports_fallback_if_no_member_is_competent(method):
    (X, y), _, _ = make_splits(2)
    model = Selector(method).fit(X, y, {"a": 1 - y, "b": 1 - y})
    explanation = model.explain(X[:1], {"a": [1], "b": [1]})
    assert explanation.decision.label[0] == 1
    assert "fallback" in str(explanation)


@parametrize_all_methods
@pytest.mark.filterwarnings("ignore:k=.* exceeds the 5 evidence rows")
def test_five_evidence_rows_give_finite_reliabilities(method):
    training, (X, _), (queries, _) = make_splits(2)
    model = DynamicClassifier(fit_classifiers(*training), method=method, cv="prefit")
    model.fit(X[:5], [0, 1, 0, 1, 1])
    assert np.isfinite(model.decide(queries[:9]).reliability).all()


def test_k_above_row_count_is_reduced_with_warning():
    with pytest.warns(UserWarning, match="k=7 exceeds the 5 evidence rows"):
        Selector("lao").fit(np.eye(5), [0, 1, 0, 1, 1], {"a": [0, 1, 1, 1, 1]})


@parametrize_sample_methods
def test_error_names_member_that_returns_nan(method):
    class NanClassifier:
        def predict_proba(self, X):
            return np.full((len(X), 3), np.nan)

    training, (X, y), _ = make_splits()
    pool = [*fit_classifiers(*training), ("invalid", NanClassifier())]
    with pytest.raises(ValueError, match="'invalid' returned NaN"):
        DynamicClassifier(pool, method=method, cv="prefit").fit(X, y)
    with pytest.raises(ValueError, match="'invalid' has NaN"):
        Selector(method).fit(X, y, predict_outputs(pool, X))


@parametrize_sample_methods
def test_first_decisions_are_thread_safe(method):
    training, evidence, (queries, _) = make_splits()
    concurrent_model, serial_model = (
        DynamicClassifier(fit_classifiers(*training), method=method, cv="prefit").fit(*evidence)
        for _ in range(2)
    )
    with ThreadPoolExecutor(6) as executor:
        decisions = list(executor.map(concurrent_model.decide, queries[:36, None]))
    reliabilities = [decision.reliability[0] for decision in decisions]
    assert_allclose(reliabilities, serial_model.decide(queries[:36]).reliability)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_model_predicts_after_fork():
    training, evidence, (queries, _) = make_splits()
    model = DynamicClassifier(fit_classifiers(*training), cv="prefit", n_jobs=2, chunk_size=20).fit(
        *evidence
    )
    expected, context = model.predict(queries), multiprocessing.get_context("fork")
    result_queue = context.Queue()
    context.Process(target=lambda: result_queue.put(model.predict(queries)), daemon=True).start()
    assert_array_equal(result_queue.get(timeout=60), expected)
