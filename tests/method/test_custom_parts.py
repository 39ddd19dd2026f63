"""Custom parts, and combinations of the built-in ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.mixture import GaussianMixture

from competent import Clusters, DynamicClassifier, Neighbors
from competent.competence import Boundary, Competence, LocalAccuracy, LocalScore, TrueSupport
from competent.fusion import LinearStacking
from competent.regions import Everywhere, Leaves
from competent.selection import Above, Fixed, Frienemy, Selection, Top
from examples import fit_classifiers, make_splits


def fit_and_decide(method="lao", **parts):
    training, evidence, (queries, _) = make_splits()
    model = DynamicClassifier(fit_classifiers(*training), method=method, cv="prefit", **parts)
    return model.fit(*evidence).decide(queries)


class CustomAccuracy(Competence):
    def fit(self, evidence, region):
        self.table_ = region.tabulate(evidence.right)
        return self

    def score(self, queries):
        return queries.local.mean(self.table_)


def score_local_accuracy(queries):
    return queries.evidence.right[queries.local.cells].mean(axis=1)


def test_custom_competence_matches_built_in():
    expected = fit_and_decide().probabilities
    assert_allclose(fit_and_decide(competence=CustomAccuracy()).probabilities, expected)
    assert_allclose(fit_and_decide(competence=score_local_accuracy).probabilities, expected)


def test_region_function_matches_built_in_search():
    def find_neighbors(queries):
        return cdist(queries.table, queries.evidence.table).argsort()[:, :7]

    actual = fit_and_decide(region=find_neighbors)
    expected = fit_and_decide(region=Neighbors(scale=False))
    assert_allclose(actual.competence, expected.competence)
    assert actual.reliability.mean() == pytest.approx(expected.reliability.mean(), abs=0.1)


def test_top_and_above_select_expected_members():
    top = fit_and_decide("las", selection=Top(3), fusion="mean")
    assert ((top.weights > 0).sum(axis=1) == 3).all()
    assert_allclose(top.competence[top.weights == 0], top.competence.min(axis=1))
    above = fit_and_decide("las", selection=Above(0.7), fusion="mean")
    has_selected = (above.competence > 0.7).any(axis=1)
    assert_array_equal(above.weights[has_selected] > 0, above.competence[has_selected] > 0.7)


def test_fixed_weights_are_normalized():
    decision = fit_and_decide("majority", selection=Fixed({"tree": 3, "near": 1}))
    assert_allclose(decision.weights[0], [0, 0.75, 0, 0.25])


@pytest.mark.parametrize(
    "region",
    [
        Neighbors(15),
        Everywhere(),
        Leaves(n_trees=10),
        Clusters(r=0.3),
        Clusters(clusterer=DBSCAN(1.2)),
        Clusters(clusterer=AgglomerativeClustering(3)),
        Clusters(clusterer=GaussianMixture(3)),
    ],
)
@pytest.mark.parametrize("method", ["auto", "lca", "a-priori", "dews-u", "rrc"])
@pytest.mark.slow
def test_any_region_works_with_any_method(region, method):
    _, _, (_, query_labels) = make_splits()
    assert (fit_and_decide(method, region=region).label == query_labels).mean() > 0.45


def test_boundary_competence_by_class_centres_is_a_probability():
    competence = fit_and_decide("boundary", competence=Boundary("centre", mix=1.0)).competence
    assert 0 < competence.min() < competence.max() < 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "majority", "region": Neighbors()}, "cannot use a region"),
        ({"method": "mean", "competence": "lao"}, "cannot use a competence"),
        ({"method": "auto", "selection": Top(2)}, "cannot use a selection"),
        ({"method": "cs", "k": 5}, "no neighbourhood"),
        ({"k": 5, "region": Neighbors(3)}, "disagree"),
        ({"k": 0}, "k=0"),
        ({"method": "rank", "region": Clusters()}, "needs Neighbors"),
        ({"method": "mean", "fusion": LinearStacking()}, "needs a regression target"),
        ({"competence": LocalScore("absolute-error")}, "needs a regression target"),
        ({"fusion": 3}, "instance of Fusion"),
        ({"competence": lambda queries: np.ones(3)}, "gave shape"),
        ({"selection": lambda queries: -queries.competence - 1}, "under 0"),
        (
            {"region": lambda queries: np.full((len(queries), 3), 999)},
            "outside the 150 evidence rows",
        ),
    ],
)
def test_invalid_parts_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_and_decide(**parameters)


def test_built_in_part_can_be_subclassed_or_wrapped():
    class MeanTrueSupport(LocalAccuracy):
        def values(self, evidence):
            return evidence.true_support

    class WrappedFrienemy(Selection):
        def fit(self, evidence, region):
            self.inner_ = Frienemy(Top(2)).fit(evidence, region)
            return self

        def select(self, queries):
            return self.inner_.select(queries)

    expected = fit_and_decide(competence=TrueSupport(by_distance=False)).competence
    assert_allclose(fit_and_decide(competence=MeanTrueSupport()).competence, expected)
    assert_allclose(
        fit_and_decide(selection=WrappedFrienemy()).weights,
        fit_and_decide(selection=Frienemy(Top(2))).weights,
    )
