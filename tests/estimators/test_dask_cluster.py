"""Fitting and scoring on a real cluster of two worker processes."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import joblib
import pytest
from distributed import Client, LocalCluster, as_completed, futures_of
from numpy.testing import assert_allclose, assert_array_equal

import competent.dask
from competent import DynamicClassifier, DynamicRegressor
from examples import make_classifiers, make_customers, make_houses, make_splits


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_cluster_fit_matches_local_fit(client):
    (X, y), _, (X_test, _) = make_splits()
    with joblib.parallel_config("dask"):
        model = DynamicClassifier(make_classifiers(), n_jobs=-1).fit(X, y)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    local_model = DynamicClassifier(make_classifiers()).fit(X, y)
    array = da.from_array(X_test, chunks=((100, 0, 50), (2, 3)))
    assert_allclose(
        competent.dask.predict_proba(model, array).compute(),
        local_model.predict_proba(X_test),
        atol=1e-9,
    )
    assert_array_equal(competent.dask.predict(model, array).compute(), local_model.predict(X_test))
    assert_array_equal(
        competent.dask.decide(model, array).compute()["prediction"], local_model.predict(X_test)
    )


@pytest.mark.slow
def test_results_survive_worker_termination(client):
    model = DynamicClassifier("fast", method="las").fit(*make_customers())
    X_new, _ = make_customers(3000, 1)
    frame, expected = dd.from_pandas(X_new, npartitions=30), model.decide(X_new, 0.2).to_frame()
    lazy_labels = competent.dask.predict(model, frame)
    assert sum("DynamicClassifier" in str(key) for key in lazy_labels.optimize().dask) == 1
    assert_array_equal(lazy_labels.compute(), model.predict(X_new))
    worker_pid = min(client.run(os.getpid).values())
    persisted = competent.dask.decide(model, frame, 0.2).persist()
    next(as_completed(futures_of(persisted)))
    os.kill(worker_pid, signal.SIGTERM)
    actual = persisted.compute()
    assert actual.index.equals(expected.index)
    assert actual["prediction"].fillna("").tolist() == expected["prediction"].fillna("").tolist()
    assert_allclose(actual["reliability"], expected["reliability"])


@pytest.mark.slow
def test_regressor_on_partitions_matches_memory(client):
    model, (X, _) = DynamicRegressor("fast", cv=2).fit(*make_houses()), make_houses(60, 1)
    frame = dd.from_pandas(X, npartitions=3)
    assert_allclose(competent.dask.predict(model, frame).compute(), model.predict(X))
    actual = competent.dask.predict_interval(model, frame, 0.8).compute()
    assert_allclose(actual, model.predict_interval(X, 0.8))
    actual = competent.dask.decide(model, frame, max_width=2e5).compute()
    assert actual.equals(model.decide(X, 2e5).to_frame())
