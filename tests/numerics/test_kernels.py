"""Kernels agree with NumPy, and batched members with the estimators that they replace."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, svm, tree
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from competent import DynamicClassifier
from competent._data.table import Table
from competent._inference.neighbors.local import Local
from competent._numerics.kernels.forest import pack_trees
from competent._numerics.kernels.nonfinite import find_infinite_column, has_nan
from competent._numerics.scores import blend_supports, normalize_with_ties, tally_votes
from examples import make_splits


@given(st.integers(0, 2**31))
def test_weighted_sums_match_einsum(seed):
    generator = np.random.default_rng(seed)
    weights, supports = generator.random((9, 5)), generator.random((9, 5, 3))
    labels, neighbors = supports.argmax(axis=2).astype(np.int16), generator.integers(9, size=(9, 5))
    assert_allclose(blend_supports(weights, supports), np.einsum("nj,njc->nc", weights, supports))
    assert_allclose(
        tally_votes(weights, labels, 3), np.einsum("nj,njc->nc", weights, np.eye(3)[labels])
    )
    normalized = weights / weights.sum(axis=1, keepdims=True)
    assert_allclose(normalize_with_ties(weights), normalized)
    assert_allclose(
        Local(neighbors, weights).mean(supports),
        np.einsum("nk,nkjc->njc", normalized, supports[neighbors]),
    )


@pytest.mark.parametrize(
    ("values", "expected_nan", "expected_column"),
    [
        ([0, 1], False, -1),
        ([0, np.nan], True, -1),
        ([0, np.inf], False, 1),
        ([-np.inf, np.nan], True, 0),
    ],
)
def test_nan_and_infinity_are_detected_independently(values, expected_nan, expected_column):
    matrix = np.array([[0.0, 0.0], values])
    assert has_nan(matrix) == expected_nan
    assert max(find_infinite_column(matrix), -1) == expected_column


def test_forest_routes_nan_alike_in_a_batch_that_holds_an_infinity():
    X = np.r_[np.arange(20.0), np.full(5, np.nan)][:, None]
    fitted_tree = tree.DecisionTreeClassifier().fit(X, ~(X[:, 0] < 10)).tree_
    forest, _ = pack_trees([fitted_tree])
    X[0] = -np.inf
    single_row_leaves = np.hstack([forest.find_leaves(row[None]) for row in X])
    assert_array_equal(forest.find_leaves(X), single_row_leaves)


@pytest.mark.parametrize("class_count", [2, 3])
def test_batched_members_match_their_estimators(class_count):
    (X, y), evidence, (queries, _) = make_splits(class_count)
    members = [
        tree.DecisionTreeClassifier(),
        tree.ExtraTreeClassifier(max_depth=3),
        ensemble.RandomForestClassifier(7),
        ensemble.ExtraTreesClassifier(6, class_weight="balanced"),
        linear_model.LogisticRegression(),
        linear_model.Perceptron(),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
        make_pipeline(PCA(3), ensemble.RandomForestClassifier(5)),
        linear_model.SGDClassifier(loss="modified_huber", alpha=1),
    ]
    members = [member.fit(X, y) for member in members]
    model = DynamicClassifier(members, method="lao", cv="prefit").fit(*evidence)
    assert model.pool_.is_batched.tolist() == [True] * 10 + [False] * 2
    assert model.compilation()["compiled"].all()

    rows_on_thresholds = np.diag(members[0].tree_.threshold[:5])
    queries = np.vstack([queries, rows_on_thresholds])
    assert_array_equal(
        model.predict_members(queries).T, [member.predict(queries) for member in members]
    )
    supports = model.pool_.predict_lazily(Table.from_input(queries)).supports
    for index, member in enumerate(members):
        if hasattr(member, "predict_proba"):
            expected = member.predict_proba(queries)
        else:
            expected = np.eye(class_count)[member.predict(queries)]
        assert_allclose(supports[:, index], expected, atol=1e-12)


def test_subclass_is_called_instead_of_compiled():
    class ReversedTree(tree.DecisionTreeClassifier):
        def predict_proba(self, X, check_input=True):
            return super().predict_proba(X)[:, ::-1]

    (X, y), evidence, (queries, _) = make_splits(2)
    member = ReversedTree().fit(X, y)
    model = DynamicClassifier([member], method="mean", cv="prefit").fit(*evidence)
    assert_array_equal(model.predict_proba(queries), member.predict_proba(queries))
