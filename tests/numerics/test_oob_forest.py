"""Out-of-bag predictions, against scikit-learn's trees."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from competent._numerics.oob_forest import OutOfBagForest, average_leaf_values

FEATURES, TARGETS = np.split(np.random.default_rng(0).normal(size=(80, 5)), [3], axis=1)


def fit_forest(n_jobs=None):
    cluster_ids, rng = np.arange(80) // 2, np.random.default_rng(0)
    return OutOfBagForest.fit(
        FEATURES, TARGETS, np.ones(80), cluster_ids, 4, rng, n_jobs, min_samples_leaf=3
    )


def predict_by_tree(fitted):
    """Return an array of shape (tree_count, row_count, target_count)."""
    return np.array([tree.predict(FEATURES.astype(np.float32))[:, :, 0] for tree in fitted.trees])


def test_out_of_bag_prediction_averages_the_trees_without_the_rows_cluster():
    fitted = fit_forest()
    is_out_of_bag = fitted.is_out_of_bag
    assert_array_equal(is_out_of_bag[::2], is_out_of_bag[1::2])
    assert not is_out_of_bag.any(axis=1).all()  # such a row gets 0
    totals = np.einsum("nt,tnc->nc", is_out_of_bag, predict_by_tree(fitted))
    expected = totals / is_out_of_bag.sum(axis=1, keepdims=True).clip(1)
    assert_allclose(fitted.predict_out_of_bag(FEATURES), expected)


def test_truncated_forest_keeps_its_leaf_indices():
    fitted = fit_forest()
    actual = average_leaf_values(fitted.truncate(2).forest, fitted.leaf_values, FEATURES)
    assert_allclose(actual, predict_by_tree(fitted)[:2].mean(axis=0))


def test_forest_does_not_depend_on_threads():
    assert_array_equal(fit_forest().leaf_values, fit_forest(n_jobs=2).leaf_values)
