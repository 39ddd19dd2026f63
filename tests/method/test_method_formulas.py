"""Every method against a direct transcription of its formula."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference_methods import ReferenceMethods
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

from competent import METHODS, Clusters, Neighbors, Selector
from competent.fusion import HardnessSwitch
from competent.selection import Frienemy
from examples import METHOD_NAMES

EVIDENCE_COUNT, QUERY_COUNT, MEMBER_COUNT = 90, 30, 7

# These have tests of their own, or no closed formula.
EXCLUDED_METHODS = set(
    "auto cs cwm des-clustering lwse-u lwse-i entropy neural svm stacking".split()
)
DYNAMIC_METHODS = [name for name in METHOD_NAMES if METHODS[name].region is not None]
STATIC_METHODS = [name for name in METHOD_NAMES if METHODS[name].region is None]


class Problem:
    """Evidence and queries with synthetic supports, whose quality varies with the first feature."""

    def __init__(self, class_count):
        rng, row_count = np.random.default_rng(class_count), EVIDENCE_COUNT + QUERY_COUNT
        X = rng.normal(size=(row_count, 3)) * [1, 10, 0.1]
        ranks = (X[:, 0] + rng.normal(size=row_count) / 2).argsort().argsort()
        y = ranks * class_count // row_count
        frequencies, phases = rng.normal(size=MEMBER_COUNT), rng.normal(size=MEMBER_COUNT)
        true_class_logits = 1.5 * np.sin(X[:, :1] * frequencies + phases) + 1
        logits = rng.normal(size=(row_count, MEMBER_COUNT, class_count))
        logits += true_class_logits[..., None] * np.eye(class_count)[y][:, None]
        supports = np.exp(logits)
        supports /= supports.sum(axis=2, keepdims=True)

        self.X, self.queries = np.split(X, [EVIDENCE_COUNT])
        self.supports, self.query_supports = np.split(supports, [EVIDENCE_COUNT])
        self.y = y[:EVIDENCE_COUNT]
        self.reference = ReferenceMethods(self.X, self.y, self.supports)

    def fit_and_decide(self, method, **parameters):
        self.model = Selector(method, **parameters).fit(self.X, self.y, to_outputs(self.supports))
        outputs = to_outputs(self.query_supports)
        decision = self.model.decide(self.queries, outputs)
        assert (self.model.predict(self.queries, outputs) == decision.label).all()
        return decision


def to_outputs(supports):
    return dict(enumerate(supports.swapaxes(0, 1)))


@pytest.fixture(params=[2, 4])
def problem(request):
    return Problem(class_count=request.param)


@pytest.mark.parametrize("method", [m for m in DYNAMIC_METHODS if m not in EXCLUDED_METHODS])
def test_dynamic_method_matches_reference(problem, method):
    decision, reference = problem.fit_and_decide(method), problem.reference
    reference.fit_method(method)
    tolerance = 1e-4 if method == "rrc" else 1e-9
    for row, (query, supports) in enumerate(zip(problem.queries, problem.query_supports)):
        competence = reference.compute_competence(method, query, supports)
        assert_allclose(decision.competence[row], competence, rtol=1e-7, atol=tolerance)
        weights = reference.select_members(method, competence, query)
        expected = reference.fuse_dynamic(method, weights, supports)
        assert_allclose(decision.probabilities[row], expected, atol=1e-7)


@pytest.mark.parametrize("method", [m for m in STATIC_METHODS if m not in EXCLUDED_METHODS])
def test_static_method_matches_reference(problem, method):
    decision = problem.fit_and_decide(method)
    row_count = 3 if method == "greedy" else QUERY_COUNT  # its reference is slow
    for row in range(row_count):
        scores = problem.reference.fuse_static(method, problem.query_supports[row])
        assert_allclose(decision.probabilities[row], scores / scores.sum(), atol=1e-9)


@pytest.mark.parametrize("method", ["lwse-u", "lwse-i"])
def test_least_squares_weights_minimize_loss(problem, method):
    decision = problem.fit_and_decide(method)
    for row, (query, supports) in enumerate(zip(problem.queries, problem.query_supports)):
        compute_loss, min_loss = problem.reference.build_least_squares(method, query)
        assert compute_loss(decision.weights[row]) == pytest.approx(min_loss, abs=1e-6)
        assert_allclose(decision.probabilities[row], decision.weights[row] @ supports)


def test_entropy_selects_most_diverse_subset(problem):
    def get_sort_key(subset):
        correct_counts = problem.reference.correct[:, subset].sum(axis=1)
        minority_counts = np.minimum(correct_counts, len(subset) - correct_counts)
        entropy = minority_counts.mean() / (len(subset) // 2)
        return round(entropy, 12), correct_counts.mean() / len(subset), -len(subset)

    members, sizes = range(MEMBER_COUNT), range(2, MEMBER_COUNT + 1)
    subsets = (subset for size in sizes for subset in combinations(members, size))
    expected = max(subsets, key=get_sort_key)
    assert tuple(np.flatnonzero(problem.fit_and_decide("entropy").weights[0])) == expected


def test_stacking_matches_logistic_regression_on_supports(problem):
    model = LogisticRegression().fit(problem.supports.reshape(EVIDENCE_COUNT, -1), problem.y)
    expected = model.predict_proba(problem.query_supports.reshape(QUERY_COUNT, -1))
    assert_allclose(problem.fit_and_decide("stacking").probabilities, expected, atol=2e-3)


@pytest.mark.parametrize("method", ["cs", "des-clustering"])
def test_cluster_method_matches_reference(problem, method):
    reference = problem.reference
    kmeans = KMeans(4, init=reference.points[:4], n_init=1, tol=0).fit(reference.points)
    decision = problem.fit_and_decide(method, region=Clusters(clusterer=kmeans))
    for row, cluster in enumerate(kmeans.predict(reference.standardize(problem.queries))):
        cluster_rows = np.flatnonzero(kmeans.labels_ == cluster)
        correct_counts = reference.correct[cluster_rows].sum(axis=0)
        ranked = sorted(reference.member_order, key=lambda member: -correct_counts[member])
        if method == "cs":
            expected = ranked[:1]
        else:
            expected = np.flatnonzero(reference.select_diverse(ranked, cluster_rows, 0.33))
        assert list(np.flatnonzero(decision.weights[row])) == list(expected)


def test_k_auto_minimizes_leave_one_out_error(problem):
    reference = problem.reference

    def count_errors(k):
        error_count = 0
        for query, supports, label in zip(problem.X, problem.supports, problem.y):
            neighbors, _ = reference.find_neighbors(query, k + 1)
            accuracy = reference.correct[neighbors[1:]].mean(axis=0)
            weights = (accuracy == accuracy.max()) * 1.0
            error_count += reference.fuse_dynamic("lao", weights, supports).argmax() != label
        return error_count

    problem.fit_and_decide("lao", k="auto")
    candidates = [*range(1, 16), 17, 19, 21, 25, 30, 35, 40, 50]
    assert problem.model.region_.k_ == min(candidates, key=count_errors)


def test_frienemy_prunes_members_before_selection(problem):
    decision = problem.fit_and_decide("knora-u", selection=Frienemy())
    reference = problem.reference
    for query, weights in zip(problem.queries, decision.weights):
        neighbors, _ = reference.find_neighbors(query)
        correct, labels = reference.correct[neighbors], reference.y[neighbors]
        is_kept = np.array([len(set(labels[column > 0])) > 1 for column in correct.T])
        votes = correct.sum(axis=0) * (is_kept | (not is_kept.any()))
        assert_allclose(weights, votes / votes.sum())


def test_hardness_switch_predicts_easy_rows_from_neighbors(problem):
    baseline = problem.fit_and_decide("lao")
    decision = problem.fit_and_decide("lao", fusion=HardnessSwitch())
    reference, easy_count = problem.reference, 0
    for row, query in enumerate(problem.queries):
        neighbors, _ = reference.find_neighbors(query)
        class_shares = np.bincount(reference.y[neighbors], minlength=reference.class_count) / 7
        is_easy = class_shares.max() > 0.7
        easy_count += is_easy
        expected = class_shares if is_easy else baseline.probabilities[row]
        assert_allclose(decision.probabilities[row], expected)
    assert 0 < easy_count < QUERY_COUNT


@pytest.mark.parametrize("method", [name for name in DYNAMIC_METHODS if name != "auto"])
def test_wrappers_accept_any_dynamic_method(method):
    decision = Problem(2).fit_and_decide(method, selection=Frienemy(), fusion=HardnessSwitch())
    assert_allclose(decision.probabilities.sum(axis=1), 1)


@pytest.mark.parametrize(
    "fusion",
    [
        "mean",
        "product",
        "borda",
        "median",
        "max",
        "majority",
        "naive-bayes",
        "bks",
        "decision-templates",
        "dempster-shafer",
    ],
)
def test_fusion_after_selection_uses_only_selected_members(fusion):
    problem = Problem(4)
    decision = problem.fit_and_decide("des-mi", fusion=fusion, region=Neighbors(9))
    for row, supports in enumerate(problem.query_supports):
        is_selected = decision.weights[row] > 0
        reference = ReferenceMethods(problem.X, problem.y, problem.supports[:, is_selected])
        scores = reference.fuse_static(fusion, supports[is_selected])
        assert_allclose(decision.probabilities[row], scores / scores.sum(), atol=1e-9)
