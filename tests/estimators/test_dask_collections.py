"""`competent.dask` gives the in-memory results for every layout of a Dask collection."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import competent.dask
from competent import DynamicClassifier, DynamicRegressor

FEATURES = ["x0", "x1", "x2"]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 40))).add_prefix("x")
LABELS = np.where(FRAME["x1"] > 0, "yes", "no")


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def fit_classifier(X, member=None):
    return DynamicClassifier([member or LogisticRegression()], method="mean", cv=2).fit(X, LABELS)


@pytest.fixture(scope="module")
def classifier():
    return fit_classifier(FRAME[FEATURES])


@pytest.fixture(scope="module")
def parquet_directory(tmp_path_factory):
    dd.from_pandas(FRAME, 8).to_parquet(directory := tmp_path_factory.mktemp("parquet"))
    return directory


QUERIES = {
    "projection": lambda frame: frame,
    "filter": lambda frame: frame[frame.x0 > 0],
    "empty partitions": lambda frame: frame[frame.x0 > 1.9],
    "partition size": lambda frame: frame.repartition(partition_size="20kB"),
    "sorted": lambda frame: frame.set_index("x5"),
    "concatenated": lambda frame: dd.concat([frame[frame.x0 > 1], frame[frame.x0 < -1]]),
}


@pytest.mark.parametrize("calculate_divisions", [False, True])
@pytest.mark.parametrize("query", QUERIES)
def test_optimized_frames_match_memory(query, calculate_divisions, classifier, parquet_directory):
    X = QUERIES[query](dd.read_parquet(parquet_directory, calculate_divisions=calculate_divisions))[
        FEATURES
    ]
    rows = X.compute()
    labels = competent.dask.predict(classifier, X)
    assert labels.compute().index.equals(rows.index)
    assert_array_equal(labels.compute(), classifier.predict(rows))
    assert len(labels) == len(rows)
    assert_allclose(
        competent.dask.predict_proba(classifier, X)["yes"].compute(),
        classifier.predict_proba(rows)[:, 1],
    )
    assert_frame_equal(
        competent.dask.decide(classifier, X, 0.1).compute(), classifier.decide(rows, 0.1).to_frame()
    )


def test_predictions_can_be_assigned_to_the_frame(classifier, parquet_directory):
    frame = dd.read_parquet(parquet_directory)
    frame = frame[frame.x0 > 0]
    result = frame.assign(label=competent.dask.predict(classifier, frame[FEATURES]))
    result = result[["x1", "label"]].compute()
    assert_array_equal(result["label"], classifier.predict(FRAME[FRAME.x0 > 0][FEATURES]))


def test_a_frame_without_rows_gives_empty_results(classifier, parquet_directory):
    frame = dd.read_parquet(parquet_directory)
    decisions = competent.dask.decide(classifier, frame[frame.x0 > 99][FEATURES]).compute()
    expected = classifier.decide(FRAME[FEATURES]).to_frame().iloc[:0]
    assert_frame_equal(decisions, expected, check_index_type=False)


def test_two_models_on_one_frame_keep_their_own_results(classifier):
    inverted = fit_classifier(-FRAME[FEATURES])
    X = dd.from_pandas(FRAME[FEATURES], 3)
    first, second = dask.compute(
        *(competent.dask.predict(model, X) for model in (classifier, inverted))
    )
    assert_array_equal(first, classifier.predict(FRAME[FEATURES]))
    assert_array_equal(second, inverted.predict(FRAME[FEATURES]))


def test_a_lazy_result_ignores_a_later_fit():
    rows = FRAME[FEATURES]
    model, X = fit_classifier(rows), dd.from_pandas(rows, 2)
    expected = model.predict(rows)
    labels, decisions = competent.dask.predict(model, X), competent.dask.decide(model, X)
    assert (model.fit(-rows, LABELS).predict(rows) != expected).mean() > 0.9
    assert_array_equal(labels.compute(), expected)
    assert_array_equal(decisions.compute()["prediction"], expected)


def test_a_series_of_documents():
    texts = pd.Series([f"{label} word{index % 7}" for index, label in enumerate(LABELS)])
    model = fit_classifier(texts, make_pipeline(CountVectorizer(), LogisticRegression()))
    assert_array_equal(competent.dask.predict(model, dd.from_pandas(texts, 3)).compute(), LABELS)


@pytest.mark.parametrize("column_count", [6, 200])  # narrow sparse input is read as dense
@pytest.mark.parametrize("column_chunk_count", [1, 2])
@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.coo_array]
)
def test_array_chunks_match_memory(container, column_chunk_count, column_count):
    values = sparse.random_array((200, column_count), density=0.3, rng=0).toarray()
    rows = container(values)
    model = fit_classifier(rows)
    chunks = (120, 0, 80), column_count // column_chunk_count
    X = da.from_array(values, chunks).map_blocks(container)
    labels = competent.dask.predict(model, X)
    assert labels.compute().dtype == labels.dtype == model.classes_.dtype
    assert_array_equal(labels.compute(), model.predict(rows))
    assert_allclose(competent.dask.predict_proba(model, X).compute(), model.predict_proba(rows))
    assert_frame_equal(
        competent.dask.decide(model, X).compute(),
        model.decide(rows).to_frame(),
        check_index_type=False,
    )


def test_an_array_with_unknown_chunk_sizes(parquet_directory):
    values = FRAME[FEATURES].to_numpy()
    model = DynamicRegressor([Ridge()], method="mean", cv=2).fit(values, FRAME.x1 + FRAME.x9)
    frame, rows = dd.read_parquet(parquet_directory), values[values[:, 0] > 1.9]
    array = da.from_array(values, (30, 2))
    for X in (array[array[:, 0] > 1.9], frame[frame.x0 > 1.9][FEATURES].to_dask_array()):
        assert_allclose(competent.dask.predict(model, X).compute(), model.predict(rows))
        intervals = competent.dask.predict_interval(model, X).compute()
        assert_allclose(intervals, model.predict_interval(rows))
        assert competent.dask.decide(model, X).compute().index.tolist() == list(range(len(rows)))


@pytest.mark.parametrize("function", [competent.dask.predict, competent.dask.decide])
def test_unsupported_input_raises(function, classifier):
    for X in (FRAME, da.zeros(3)):
        with pytest.raises(TypeError, match="Dask frame or a 2-D Dask array"):
            function(classifier, X)
