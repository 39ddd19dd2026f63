"""Methods on every supported type of input: frames, missing values, sparse matrices and text."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, Neighbors, Selector
from examples import (
    fit_classifiers,
    make_classifiers,
    make_customers,
    make_splits,
    parametrize_all_methods,
    parametrize_sample_methods,
    predict_outputs,
)


@pytest.mark.parametrize("names", [list("abcde"), [1, 2, 3, 4, 5]])
def test_reordered_or_renamed_columns_are_rejected(names):
    (X, y), _, _ = make_splits()
    X = pd.DataFrame(X, columns=names)
    model = DynamicClassifier(make_classifiers(), method="lao").fit(X, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[names[::-1]])
    with pytest.raises(ValueError, match=r"- e|lacks \[5\]"):
        model.predict(X.set_axis([*names[:4], names[0] * 9], axis=1))


@parametrize_all_methods
def test_methods_accept_mixed_column_types(method):
    X, y = make_customers()
    queries, query_labels = make_customers(seed=1)
    queries.loc[:5, "city"], queries.loc[3:9, "income"] = "Oslo", np.nan
    assert (
        DynamicClassifier("fast", method=method, cv=2).fit(X, y).score(queries, query_labels) > 0.65
    )


@pytest.mark.parametrize("pool", [None, "trees", "paper-a"])
def test_presets_accept_mixed_column_types(pool):
    assert (
        DynamicClassifier(pool, cv=2).fit(*make_customers()).score(*make_customers(seed=1)) > 0.72
    )


def test_pandas_and_polars_agree():
    (X, y), (queries, _) = make_customers(), make_customers(seed=1)
    model = DynamicClassifier("fast", method="las")
    expected = model.fit(X, y).predict_proba(queries)
    assert_allclose(
        np.vstack([model.predict_proba(queries[row : row + 1]) for row in range(30)]), expected[:30]
    )
    assert_allclose(model.fit(X.astype({"city": "category"}), y).predict_proba(queries), expected)
    assert_allclose(
        model.fit(pl.from_pandas(X), pl.Series(y)).predict_proba(pl.from_pandas(queries)), expected
    )


def test_neighbors_do_not_depend_on_category_names():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(0, 3, (200, 3)), rng.integers(0, 2, 200)
    outputs = {"a": rng.random(200), "b": rng.random(200)}
    neighbors = []
    for categories in (["a", "b", "c"], ["z", "x", "y"]):
        X = pd.DataFrame(np.array(categories)[codes])
        model = Selector("lao").fit(X, y, outputs)
        neighbors.append(model.decide(X, outputs, neighbors=True).neighbors)
    assert_array_equal(*neighbors)


def test_members_receive_missing_values_and_infinity_is_rejected():
    (X, y), evidence, (queries, _) = make_splits()
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    model = DynamicClassifier([tree], method="lao", cv="prefit").fit(*evidence)
    incomplete = np.where(np.random.default_rng(0).random(queries.shape) < 0.15, np.nan, queries)
    assert_array_equal(model.decide(incomplete).label, tree.predict(incomplete))
    tree.fit(incomplete, y)
    assert_array_equal(model.fit(incomplete[::-1], y).predict(incomplete), tree.predict(incomplete))
    with pytest.raises(ValueError, match="'x2' contains infinity"):
        model.predict([[0, 0, np.inf, 0, 0]])


@pytest.mark.parametrize("method", ["auto", "lao", "las", "cwm", "rrc"])
def test_sparse_input_stays_sparse(method):
    X = sparse.random_array((2000, 50_000), density=2e-4, format="csr", rng=0)
    y = np.arange(2000) % 2
    X = sparse.hstack([X, sparse.csr_array(y[:, None] * 1.0)], "csr")
    pool = [LogisticRegression()] + [RidgeClassifier()] * (method != "rrc")
    tracemalloc.start()
    decision = DynamicClassifier(pool, method=method, cv=2).fit(X, y).decide(X[:300])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(decision.label, y[:300])
    assert peak_bytes < 2000 * 50_000 * 8 / 3


@pytest.mark.parametrize("space", [None, TfidfVectorizer()])
def test_documents_are_classified(space):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    words = np.array(["good", "great", "the", "film", "poor", "dull"])
    texts = [" ".join(rng.choice(words[2 * label : 4 + 2 * label], 6)) for label in y]
    model = DynamicClassifier(space=space).fit(texts[:150], y[:150])
    assert (model.decide(texts[150:]).label == y[150:]).mean() > 0.9


@parametrize_all_methods
def test_predictions_ignore_feature_scale_offset_and_constant_columns(method):
    training, (X, y), (queries, _) = make_splits()
    pool = fit_classifiers(*training)

    def predict(transform):
        model = Selector(method).fit(transform(X), y, predict_outputs(pool, X))
        return model.predict(transform(queries), predict_outputs(pool, queries))

    def rescale_and_add_constant(X):
        return np.c_[X * [1000, 1, 1e-20, 1e200, 1] + [0, 1e6, 0, 0, 0], np.ones(len(X))]

    assert_array_equal(predict(rescale_and_add_constant), predict(lambda X: X))


@pytest.mark.parametrize("metric", ["mahalanobis", "cosine"])
def test_metric_matches_scipy(metric):
    rng = np.random.default_rng(0)
    X, queries = np.split(rng.normal(size=(430, 6)) @ rng.normal(size=(6, 6)), [400])
    y = rng.integers(0, 2, 400)
    metric_params = {"VI": np.linalg.inv(np.cov(X.T))} if metric == "mahalanobis" else {}
    expected = cdist(queries, X, metric, **metric_params).argsort()[:, :7]
    # A repeated column makes the covariance singular.
    columns = [0, *range(6)] if metric == "mahalanobis" else list(range(6))
    model = Selector("lao", region=Neighbors(metric=metric, scale=False))
    model.fit(X[:, columns], y, {"a": y})
    decision = model.decide(queries[:, columns], {"a": y[:30]}, neighbors=True)
    assert_array_equal(decision.neighbors, expected)


@parametrize_sample_methods
def test_constant_features_give_majority_class(method):
    model = DynamicClassifier(method=method, cv=2).fit(np.ones((40, 2)), np.arange(40) % 4 == 0)
    assert not model.decide(np.ones((3, 2))).label.any()


def test_missing_columns_warn_and_empty_rows_are_flagged():
    X, y = make_customers(600)
    model = DynamicClassifier("fast", method="lao").fit(X, y)
    with pytest.warns(UserWarning, match=r"\['age', 'city'\] hold almost only missing values"):
        model.predict(X.assign(age=np.nan, income=np.nan, city=X["city"] + "?"))
    assert model.decide(X[:1].assign(age=np.nan, income=np.nan, city="Oslo", joined=pd.NaT)).far[0]


def test_numeric_categories_match_their_strings():
    X, y = pd.DataFrame({"code": pd.Categorical([5, 15] * 30)}), np.arange(60) % 2
    assert_array_equal(DynamicClassifier("fast").fit(X, y).predict(X.astype(str)), y)
