"""The kernels behind the graph's operations, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from scipy.spatial.distance import cdist

from competent._numerics.kernels.boosted_trees import BoostedTrees, Tree
from competent._numerics.kernels.landmarks import LandmarkDistances, NearestLandmark, RadialBasisSum
from competent._numerics.kernels.linear import AffineMap, SparseRows
from competent._numerics.kernels.softmax import softmax

generators = st.integers(0, 10**6).map(np.random.default_rng)
parametrize_dtypes = pytest.mark.parametrize(
    ("dtype", "atol"), [(np.float32, 2e-4), (np.float64, 1e-11)]
)


@parametrize_dtypes
@given(generators, st.integers(1, 11), st.sampled_from([0, 1, 7, 513, 1100]), st.integers(0, 35))
def test_affine_map(dtype, atol, generator, row_count, input_count, output_count):
    shape = row_count, input_count
    X = generator.normal(size=shape) * (generator.random(shape) < 0.3)
    coefficients = generator.normal(size=(input_count, output_count)).astype(dtype)
    intercepts = generator.normal(size=output_count)
    affine_map = AffineMap(coefficients, intercepts)
    actual = affine_map(X)
    assert_allclose(actual, X @ coefficients + intercepts, atol=atol)
    assert_array_equal(np.vstack([affine_map(row[None]) for row in X]), actual)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@given(generators, st.integers(1, 40), st.sampled_from([0.1, 10, 1e4]))
def test_softmax(dtype, rtol, generator, class_count, scale):
    scores = (scale * generator.normal(size=(5, class_count))).astype(dtype)
    scores[0, 1:2] = -np.inf
    expected = special.softmax(scores, axis=1)
    assert_allclose(softmax(scores), expected, rtol, np.finfo(dtype).tiny ** 0.85)


@parametrize_dtypes
@given(generators, st.integers(1, 50), st.booleans())
def test_radial_basis_sum_and_nearest_landmark(
    dtype, atol, generator, landmark_count, is_laplacian
):
    query_count, gamma, smoothing = 6, 0.7, 0.1
    queries, landmarks = slice(query_count), slice(query_count, None)
    row_count = query_count + landmark_count
    dense = generator.normal(size=(row_count, 3))
    indicators = (generator.random((row_count, 9)) < np.linspace(0.02, 0.9, 9)).astype(dtype)
    coefficients = generator.normal(size=(landmark_count, 3))

    points = np.hstack([dense, indicators])
    exponents = gamma * cdist(points[queries], points[landmarks], "sqeuclidean") + smoothing
    expected = np.exp(-np.sqrt(exponents) if is_laplacian else -exponents) @ coefficients + 1
    cross_terms = sparse.csr_array(-2 * indicators[landmarks].T)
    distances = LandmarkDistances(dense[landmarks].astype(dtype), cross_terms)
    basis_sum = RadialBasisSum(distances, coefficients, np.ones(3), gamma, smoothing, is_laplacian)
    sparse_rows = SparseRows.from_csr(sparse.csr_array(indicators))
    actual = basis_sum(dense[queries], sparse_rows, np.arange(query_count))
    assert_allclose(actual, expected, atol=atol)
    assert_array_equal(basis_sum(dense[4:5], sparse_rows, np.array([4])), actual[4:5])

    indices, nearest_distances = NearestLandmark(dense[landmarks])(dense[queries])
    all_distances = cdist(dense[queries], dense[landmarks])
    assert_array_equal(indices, all_distances.argmin(axis=1))
    assert_allclose(nearest_distances, all_distances.min(axis=1))


def make_random_tree(generator, split_count, value_count):
    """Column 2 holds category codes, though some splits read it as numbers."""
    node_count = 2 * split_count + 1
    left, right = np.full((2, node_count), -1)
    for split in range(split_count):
        node = generator.choice(np.flatnonzero(left[: 2 * split + 1] < 0))
        left[node], right[node] = generator.permutation([1, 2]) + 2 * split
    columns = generator.integers(3, size=node_count)
    is_categorical = (left >= 0) & (columns == 2) & (generator.random(node_count) < 0.8)
    return Tree(
        left=left,
        right=right,
        column=columns,
        threshold=generator.normal(2, 3, node_count).round(2),
        gaps_go_left=generator.random(node_count) < 0.5,
        values=generator.normal(size=(node_count, value_count)),
        output=generator.integers(4 - value_count),
        categories={
            node: np.flatnonzero(generator.random(9) < 0.5)
            for node in np.flatnonzero(is_categorical)
        },
    )


def find_leaf(tree, row):
    node = 0
    while tree.left[node] >= 0:
        value = row[tree.column[node]]
        if np.isnan(value):
            goes_left = tree.gaps_go_left[node]
        elif node in tree.categories:
            goes_left = int(value) in tree.categories[node]
        else:
            goes_left = value <= tree.threshold[node]
        node = (tree.left if goes_left else tree.right)[node]
    return node


@given(
    generators,
    st.lists(st.sampled_from([0, 1, 30, 255, 255, 256]), min_size=1, max_size=5),
    st.integers(1, 3),
)
def test_boosted_trees_on_small_and_large_batches(generator, split_counts, value_count):
    trees = [make_random_tree(generator, split_count, value_count) for split_count in split_counts]
    X = generator.normal(2, 4, (140, 3)).round(2)
    X[::2, 2] = X[::2, 2].round()
    X[generator.random(X.shape) < 0.1] = np.nan
    expected = np.ones((len(X), 3))
    for tree in trees:
        leaves = [find_leaf(tree, row) for row in X]
        expected[:, tree.output : tree.output + value_count] += tree.values[leaves]
    ensemble = BoostedTrees(trees, np.ones(3))
    assert_array_equal(ensemble.predict_scores(X), expected)
    assert_array_equal(ensemble.predict_scores(X[:5]), expected[:5])
