"""The neighbour search returns what a brute-force search does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier
from competent._numerics.kernels.neighbor_index import build_index
from competent._numerics.kernels.neighbor_search import search_tree
from examples import make_splits

SCIPY_METRICS = {"l1": "cityblock", "l2": "euclidean"}
seeds = st.integers(0, 2**31)
metrics = st.sampled_from(["l1", "l2"])


@given(
    seeds,
    st.integers(1, 700),
    st.sampled_from([1, 2, 5, 17, 90]),
    metrics,
    st.sampled_from([1e-30, 1, 1e30]),
    st.sampled_from([0, 1e7]),
)
def test_dense_search_is_exact(seed, point_count, feature_count, metric, scale, offset):
    generator = np.random.default_rng(seed)
    is_correlated = seed % 2 == 1  # then the index rotates the points
    shape = feature_count, feature_count
    mixing = generator.normal(size=shape) if is_correlated else np.eye(feature_count)
    points, queries = (
        (generator.normal(size=(count, feature_count)) @ mixing + offset) * scale
        for count in (point_count, 40)
    )
    k = min(point_count, 1 + seed % 20)
    neighbors, distances = build_index(points, metric).find_nearest(queries, k)
    all_distances = cdist(queries, points, SCIPY_METRICS[metric])
    assert_allclose(distances, np.sort(all_distances)[:, :k], 1e-9)
    assert_allclose(np.take_along_axis(all_distances, neighbors, 1), distances, 1e-9)


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_dense_search_is_exact_across_leaf_groups_and_query_blocks(metric):
    points, queries = np.split(np.random.default_rng(0).normal(size=(9300, 3)), [9000])
    neighbors, _ = build_index(points, metric).find_nearest(queries, 5)
    all_distances = cdist(queries, points, SCIPY_METRICS[metric])
    assert_array_equal(neighbors, np.argsort(all_distances)[:, :5])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@given(seed=seeds, feature_count=st.sampled_from([2, 6, 100]), metric=metrics)
def test_lower_row_wins_a_tie(convert, seed, feature_count, metric):
    binary_rows = np.random.default_rng(seed).integers(0, 2, (430, feature_count)) * 1.0
    points, queries = np.split(binary_rows, [400])
    neighbors, _ = build_index(convert(points), metric, 9).find_nearest(convert(queries), 9)
    expected = np.argsort(cdist(queries, points, "cityblock"), kind="stable")[:, :9]
    assert_array_equal(neighbors, expected)


@given(seeds, st.sampled_from([16, 33, 120]), st.sampled_from([1, 3, 1e6]))
def test_quantized_search_is_exact_for_near_ties_and_distant_queries(seed, feature_count, scale):
    generator = np.random.default_rng(seed)
    points, queries = (generator.normal(size=(count, feature_count)) for count in (150, 300))
    points = np.vstack([points + 1e-6 * generator.normal(size=points.shape) for _ in range(5)])
    queries[::3] *= scale
    index, all_distances = build_index(points), cdist(queries, points)
    assert index.quantized is not None
    neighbors, distances = index.find_nearest(queries, 7)
    assert_allclose(distances, np.sort(all_distances)[:, :7], 1e-10)
    assert_allclose(np.take_along_axis(all_distances, neighbors, 1), distances, 1e-10)
    assert_array_equal(index.find_nearest(queries[:1], 7)[0], neighbors[:1])


@given(seeds, metrics)
def test_sparse_search_is_exact_with_frequent_and_rare_columns(seed, metric):
    generator = np.random.default_rng(seed)
    densities = 1 / np.arange(1, 61)
    rows = generator.normal(size=(130, 60)) * (generator.random((130, 60)) < densities)
    points, queries = np.split(rows, [100 + seed % 30])
    index = build_index(sparse.csr_array(points), metric)
    _, distances = index.find_nearest(sparse.csr_array(queries), 5)
    all_distances = cdist(queries, points, SCIPY_METRICS[metric])
    assert_allclose(distances, np.sort(all_distances)[:, :5], 1e-7)


def test_search_has_one_signature_for_every_input_layout():
    (X, y), _, (queries, _) = make_splits()
    model = DynamicClassifier([DecisionTreeClassifier()], method="lao").fit(X, y)
    expected = model.predict_proba(queries)
    signature_count = len(search_tree.signatures)
    read_only = queries.copy()
    read_only.flags.writeable = False
    for variant in (np.asfortranarray(queries), read_only, queries.tolist()):
        assert_array_equal(model.predict_proba(variant), expected)
    assert len(search_tree.signatures) == signature_count == 1
