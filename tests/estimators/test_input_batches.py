"""Batches of rows: adding them as evidence, chunking, deduplication and progress."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier

from competent import DynamicClassifier, Selector, show_progress
from examples import (
    fit_classifiers,
    make_customers,
    make_splits,
    parametrize_all_methods,
    parametrize_sample_methods,
)


@parametrize_all_methods
def test_add_evidence_equals_single_fit(method):
    training, (X, y), (queries, _) = make_splits()
    single_fit, incremental = (
        DynamicClassifier(fit_classifiers(*training), method=method, cv="prefit") for _ in "ab"
    )
    incremental.fit(X[:70], y[:70]).add_evidence(X[70:], y[70:])
    assert_allclose(
        incremental.predict_proba(queries), single_fit.fit(X, y).predict_proba(queries), atol=1e-6
    )


@parametrize_sample_methods
def test_add_evidence_accepts_new_categories_but_not_classes(method):
    model = DynamicClassifier("fast", method=method).fit(*make_customers())
    X, y = make_customers(60, 1)
    X["city"] = "Oslo"
    assert len(model.add_evidence(X, y).ensemble_.evidence) == 220
    expected = model.predict(X)
    with pytest.raises(ValueError, match="'maybe'"):
        model.add_evidence(X, ["maybe"] * 60)
    assert_array_equal(model.predict(X), expected)


def test_peak_memory_is_constant_in_batch_size_and_output_is_silent(capfd):
    training, evidence, _ = make_splits(2)
    forest = RandomForestClassifier(100, max_depth=4, random_state=0).fit(*training)
    model, peaks = DynamicClassifier(forest, method="knora-u", cv="prefit").fit(*evidence), []
    for row_count in (10_000, 100_000):
        queries = np.random.default_rng(0).normal(size=(row_count, 5))
        tracemalloc.start()
        labels = model.predict(queries)
        peaks.append(tracemalloc.get_traced_memory()[1] - 2 * labels.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert capfd.readouterr() == ("", "")


def test_progress_is_written_to_stderr(capfd, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with show_progress():
        DynamicClassifier("fast").fit(*make_splits()[0])
    out, err = capfd.readouterr()
    assert not out
    assert "Fitting members" in err


def test_duplicate_rows_share_prediction_only_if_outputs_match():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(1600, 3)) * 1.0
    y = (X[:, 0] + rng.normal(size=1600) > 1) * 1
    X[-3:] = [np.nan, 50, 1]
    member_labels = np.column_stack([np.where(rng.random(1600) < 0.8, y, 1 - y), X[:, 0] > 0])
    model = Selector().fit(X[:300], y[:300], dict(enumerate(member_labels[:300].T)))
    arguments = X[300:], dict(enumerate(member_labels[300:].T))
    unchunked = model.decide(*arguments)
    chunked = model.set_params(chunk_size=500).decide(*arguments)
    assert unchunked.far[-1] and unchunked.to_frame().equals(chunked.to_frame())
    assert_array_equal(unchunked.probabilities, chunked.probabilities)
