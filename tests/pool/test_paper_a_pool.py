"""Paper A's classifiers and data sets."""

import hashlib
import io
import json
from urllib.parse import urlparse

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, NearestCentroid
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, classifiers, datasets
from examples import make_splits

(X, Y), _, (QUERIES, _) = make_splits()


def assert_probabilities_proportional(model, scores):
    assert_allclose(
        model.fit(X, Y).predict_proba(QUERIES),
        scores / scores.sum(axis=1, keepdims=True),
        atol=1e-4,
    )


def test_quadratic_and_fisher_and_nearest_mean():
    distributions = [
        multivariate_normal(X[label == Y].mean(axis=0), np.cov(X[label == Y].T))
        for label in range(3)
    ]
    assert_probabilities_proportional(
        classifiers.Quadratic(),
        np.bincount(Y)
        * np.column_stack([distribution.pdf(QUERIES) for distribution in distributions]),
    )
    assert_probabilities_proportional(
        classifiers.Fisher(), LinearRegression().fit(X, np.eye(3)[Y]).predict(QUERIES).clip(0)
    )
    assert_array_equal(
        classifiers.NearestMean().fit(X, Y).predict(QUERIES),
        NearestCentroid().fit(X, Y).predict(QUERIES),
    )


def test_neighbours_tune_k_by_leave_one_out():
    errors = [(KNeighborsClassifier(k).fit(X, Y).predict(None) != Y).sum() for k in range(1, 51)]
    assert_probabilities_proportional(
        classifiers.NearestNeighbors(),
        KNeighborsClassifier(np.argmin(errors) + 1).fit(X, Y).predict_proba(QUERIES),
    )


def test_parzen_tunes_its_bandwidth_by_leave_one_out():
    squared_distances = cdist(X, X, "sqeuclidean") + np.diag([np.inf] * len(X))
    bandwidths = np.median(squared_distances.min(axis=1) ** 0.5) * 2.0 ** np.arange(3, -4, -1)
    squared_distances -= squared_distances.min(axis=1, keepdims=True)

    def count_errors(bandwidth):
        supports = np.exp(-squared_distances / (2 * bandwidth * bandwidth)) @ np.eye(3)[Y]
        return (supports.argmax(axis=1) != Y).sum()

    h = min(bandwidths, key=count_errors)
    densities = [
        np.exp(KernelDensity(bandwidth=h).fit(X[label == Y]).score_samples(QUERIES))
        for label in range(3)
    ]
    assert_probabilities_proportional(
        classifiers.Parzen(), np.bincount(Y) * np.column_stack(densities)
    )


def test_binned_naive_bayes():
    bins = KBinsDiscretizer(10, encode="ordinal", strategy="uniform").fit(X)
    model = CategoricalNB(min_categories=10).fit(bins.transform(X), Y)
    assert_probabilities_proportional(
        classifiers.BinnedNaiveBayes(), model.predict_proba(bins.transform(QUERIES))
    )


@pytest.mark.parametrize(("name", "model"), classifiers.paper_a_pool())
def test_degenerate_training_sets(name, model):
    for rows in (np.ones((3, 4)), np.eye(3, 4)):
        assert_allclose(model.fit(rows, [0, 1, 1]).predict_proba(np.full((1, 4), 1e6)).sum(), 1)


@pytest.mark.parametrize(
    ("name", "bayes_accuracy"),
    [("banana", 0.984), ("complex", 0.838), ("difficult", 0.936), ("simple", 0.841)],
)
def test_generators_have_their_bayes_accuracy(name, bayes_accuracy):
    generate = getattr(datasets, f"make_{name}")
    model = KNeighborsClassifier(101).fit(*generate(5000, 0))
    assert model.score(*generate(5000, 1)) == pytest.approx(bayes_accuracy, abs=0.012)


def test_loading_from_a_directory(tmp_path):
    (tmp_path / "pima.csv").write_text("a,class\n1,x\n2,y\n")
    assert datasets.load("pima", tmp_path)[1].tolist() == ["x", "y"]
    with pytest.raises(FileNotFoundError, match="Did you mean 'pima'"):
        datasets.load("pina", tmp_path)


def test_loading_from_mock_openml(tmp_path, monkeypatch):
    arff = b"@relation r\n@attribute a numeric\n@attribute class {x,y}\n@data\n1,x\n2,y\n"
    flags = dict.fromkeys(["is_ignore", "is_row_identifier"], "false") | {
        "number_of_missing_values": "0"
    }
    description = {
        "did": 37,
        "id": "37",
        "name": "diabetes",
        "version": "1",
        "status": "active",
        "format": "ARFF",
    }
    description |= {
        "url": "https://openml.invalid/arff",
        "md5_checksum": hashlib.md5(arff).hexdigest(),
    }
    columns = [
        {"index": "0", "name": "a", "data_type": "numeric", "is_target": "false"} | flags,
        {"index": "1", "name": "class", "data_type": "nominal", "is_target": "true"} | flags,
    ]
    responses = {
        "/data_name/diabetes/": {"data": {"dataset": [description]}},
        "/features/37": {"data_features": {"feature": columns}},
        "/qualities/37": {"data_qualities": {"quality": []}},
        "/data/37": {"data_set_description": description},
    }

    class Response(io.BytesIO):
        def info(self):
            return {}

    def open_mock_url(request, *args, **kwargs):
        path = urlparse(request.full_url).path
        return Response(
            arff
            if path == "/arff"
            else json.dumps(next(responses[key] for key in responses if key in path)).encode()
        )

    monkeypatch.setattr("sklearn.datasets._openml.urlopen", open_mock_url)
    table, labels = datasets.load("pima", data_home=tmp_path)
    assert (table["a"].tolist(), labels.tolist()) == ([1, 2], ["x", "y"])


def test_evidence_may_be_the_bootstrap_sample_that_members_trained_on():
    X, y = datasets.make_banana(random_state=0)
    sample_rows = np.random.default_rng(0).integers(len(y), size=150)
    resubstitution_split = [(np.arange(150), np.arange(150))]
    model = DynamicClassifier([DecisionTreeClassifier()], method="lao", cv=resubstitution_split)
    assert model.fit(
        X[sample_rows], y[sample_rows], groups=sample_rows
    ).ensemble_.evidence.right.all()
