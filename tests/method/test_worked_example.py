"""Six evidence rows and three members, small enough to verify by calculation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

from competent import Clusters, Neighbors, Selector
from competent.competence._potential import SOURCE_COMPETENCES
from competent.regions._dann import fit_local_metric
from competent.selection import WiderMargin

X = np.array([(1, 0), (1, 1), (0, -2.5), (-2, 2), (3, -0.5), (5, 4)])
Y = np.array([0, 1, 1, 0, 1, 0])
# Each member's support for class 1.
OUTPUTS = {
    "one": [0.2, 0.4, 0.3, 0.7, 0.9, 0.1],
    "two": [0.6, 0.9, 0.8, 0.3, 0.6, 0.7],
    "three": [0.1, 0.7, 0.4, 0.6, 0.3, 0.8],
}


def fit_and_decide(method, query=(0, 0), supports=(0.3, 0.8, 0.4), **parts):
    model = Selector(method, **parts).fit(X, Y, OUTPUTS)
    query_outputs = {name: [support] for name, support in zip(OUTPUTS, supports)}
    return model.decide([query], query_outputs, neighbors=True)


@pytest.mark.parametrize(
    ("method", "similarity", "competence", "label"),
    [
        ("lao", None, [1 / 4, 3 / 4, 1 / 2], 1),
        ("lca", None, [1 / 3, 2 / 3, 1 / 2], 1),
        ("lap", None, [0.562659, 0.575289, 0.697278], 0),
        ("las", None, [0.588235, 0.542484, 0.686275], 0),
        ("mcb", 0.6, [1 / 3, 2 / 3, 2 / 3], 1),
        ("lao+mcb", None, [1 / 2] * 3, 0),
        ("lca+mcb", None, [1 / 2] * 3, 0),
        ("las+mcb", None, [5 / 7, 2 / 7, 5 / 7], 0),
        ("a-priori", None, [0.531934, 0.651810, 0.689407], 0),
        ("rank", None, [1, 0, 2], 0),
        ("knora-u", None, [1, 3, 2], 0),
    ],
)
def test_competence_and_label_of_neighbor_methods(method, similarity, competence, label):
    decision = fit_and_decide(method, region=Neighbors(4, scale=False, similarity=similarity))
    assert_allclose(decision.competence[0], competence, atol=1e-6)
    assert decision.label[0] == label


def test_custom_region_inherits_metric_of_method():
    region = Neighbors(4, scale=False)
    assert fit_and_decide("lao", region=region).neighbors[0].tolist() == [0, 1, 2, 3]
    assert fit_and_decide("las", region=region).neighbors[0].tolist() == [0, 1, 2, 4]


def test_neighbor_at_distance_zero_takes_all_weight():
    decision = fit_and_decide("las", (1, 0), region=Neighbors(4, scale=False))
    assert_allclose(decision.competence[0], [1, 0, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("method", "scores"),
    [
        ("mean", [1, 1]),
        ("product", [7, 8]),
        ("naive-bayes", [0.3, 0.7]),
        ("dempster-shafer", [0.479726, 0.520274]),
        ("decision-templates", [0.972593, 0.98]),
        ("bks", [2, 1]),
    ],
)
def test_probabilities_of_fusion_rules(method, scores):
    decision = fit_and_decide(method)
    assert_allclose(decision.probabilities[0], np.divide(scores, sum(scores)), atol=1e-6)
    assert decision.label[0] == np.argmax(scores)


def test_dann_metric():
    metric = fit_local_metric(X, np.linalg.norm(X, axis=1), Y, np.ones(6))
    assert_allclose(metric, [[0.735999, -0.078801], [-0.078801, 0.742366]], atol=1e-6)


@pytest.mark.parametrize(
    ("source", "expected"), list(zip(SOURCE_COMPETENCES, [0.6441, 0.062769, 0.2, 0.5, 0.291520]))
)
def test_source_competence(source, expected):
    competence = SOURCE_COMPETENCES[source](np.array([[[0.5, 0.3, 0.2]]]), np.array([0]))
    assert competence[0, 0] == pytest.approx(expected, abs=1e-4 if source == "rrc" else 1e-6)


@pytest.mark.parametrize(
    ("method", "query", "r", "reliability", "competence", "label"),
    [
        ("cs", (2.5, 2), None, None, [1 / 3, 2 / 3, 2 / 3], 1),
        ("cwm", (2.5, 2), 0.05, None, [1 / 3, 2 / 3, 2 / 3], 1),
        ("cwm", (2.5, 2), 0.3, None, [0.637882, 0.362118, 0.362118], 0),
        ("cwm", (2.5, 2), 0.5, None, [0.598361, 0.544953, 0.258325], 0),
        ("cwm", (2.5, 2), 0.3, "diagonal", [0.637882, 0.362118, 0.362118], 1),
        ("cwm", (0, 1), 0.5, None, [1 / 3, 2 / 3, 2 / 3], 1),
    ],
)
def test_competence_and_label_of_cluster_methods(method, query, r, reliability, competence, label):
    kmeans = KMeans(3, init=np.array([(0, 1), (1.5, -1.5), (5, 4)]), n_init=1)
    region = Clusters(r=r, clusterer=kmeans, scale=False)
    selection = None if reliability is None else WiderMargin(reliability)
    decision = fit_and_decide(method, query, (0.1, 0.8, 0.4), region=region, selection=selection)
    assert_allclose(decision.competence[0], competence, atol=1e-6)
    assert decision.label[0] == label
