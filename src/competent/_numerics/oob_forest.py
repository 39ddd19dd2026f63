"""Bagged extremely randomized regression trees, with out-of-bag predictions.

Each tree (Geurts, Ernst and Wehenkel 2006) is grown on a bootstrap sample (Breiman 1996). A row's
out-of-bag prediction averages only the trees whose sample lacks it, so it is held out without any
further fit. The bootstrap draws clusters, which keeps duplicates and groups out of bag together.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import config_context

from competent._compat import SklearnTree
from competent._numerics.kernels.forest import Forest, pack_trees
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.sampling import draw_bootstrap_counts
from competent._utils.parallel import map_threads
from competent._utils.types import Array, Estimator

_ALL_TREES = np.empty((0, 0), np.bool_)
_thread_state = threading.local()


@dataclass(frozen=True, eq=False)
class OutOfBagForest:
    """A forest during fitting. A model stores only ``forest`` and its leaf values.

    Attributes
    ----------
    trees : list of scikit-learn trees
    forest : Forest
        The same trees, packed for prediction.
    leaf_values : array of shape (leaf_count, target_count)
        The weighted mean of the in-bag targets in each leaf.
    draw_counts : array of shape (row_count, tree_count)
        How often each training row is in each tree's bootstrap sample.
    """

    trees: list[SklearnTree]
    forest: Forest
    leaf_values: Array
    draw_counts: Array

    @classmethod
    def fit(
        cls,
        features: Array,
        targets: Array,
        weights: Array,
        cluster_ids: Array,
        tree_count: int,
        rng: np.random.Generator,
        n_jobs: int | None = None,
        **tree_params: Any,
    ) -> Self:
        """Draw the bootstrap samples and grow the trees; see ``grow_trees``."""
        draw_counts = draw_bootstrap_counts(cluster_ids, tree_count, rng)
        trees = grow_trees(features, targets, weights, draw_counts, n_jobs=n_jobs, **tree_params)
        return cls.from_trees(list(trees), draw_counts)

    @classmethod
    def from_trees(
        cls, trees: list[SklearnTree], draw_counts: Array, min_samples_split: int = 0
    ) -> Self:
        """Pack trees, turning each node with fewer than ``min_samples_split`` rows into a leaf.

        The trees belong to the first columns of ``draw_counts``.
        """
        forest, values_by_tree = pack_trees(trees, min_samples_split=min_samples_split)
        leaf_values = np.ascontiguousarray(np.concatenate(values_by_tree)[:, :, 0])
        return cls(trees, forest, leaf_values, draw_counts[:, : len(trees)])

    @property
    def is_out_of_bag(self) -> Array:
        """A mask of shape (row_count, tree_count)."""
        return np.ascontiguousarray(self.draw_counts == 0)

    def truncate(self, tree_count: int) -> Self:
        """Return the first ``tree_count`` trees. Their leaves keep their indices."""
        return self.from_trees(self.trees[:tree_count], self.draw_counts)

    def predict_out_of_bag(self, features: Array, leaf_values: Array | None = None) -> Array:
        """Predict the training rows, each with the trees that were grown without it.

        ``leaf_values`` replaces the leaf means. A row that is in every sample gets 0.
        """
        leaf_values = self.leaf_values if leaf_values is None else leaf_values
        return average_leaf_values(self.forest, leaf_values, features, self.is_out_of_bag)


def average_leaf_values(
    forest: Forest, leaf_values: Array, features: Array, tree_mask: Array = _ALL_TREES
) -> Array:
    """Return each row's mean of ``leaf_values``, of shape (row_count, target_count).

    ``tree_mask``, of shape (row_count, tree_count), selects the trees that count for each row.
    """
    means = np.zeros((len(features), leaf_values.shape[1]))
    _average_leaves(forest.find_leaves(features), leaf_values, tree_mask, means)
    return means


def grow_trees(
    features: Array,
    targets: Array,
    weights: Array,
    draw_counts: Array,
    first_seed: int = 0,
    n_jobs: int | None = None,
    **tree_params: Any,
) -> Iterator[SklearnTree]:
    """Grow an ``ExtraTreeRegressor(**tree_params)`` for each column of ``draw_counts``.

    Tree ``t`` has the seed ``first_seed + t``, so the result does not depend on ``n_jobs``.
    """
    from sklearn.tree import ExtraTreeRegressor

    features = np.asfortranarray(features, np.float32)
    has_missing = bool(np.isnan(features).any())

    def grow_tree(tree_index: int) -> SklearnTree:
        seed = (first_seed + tree_index) % 2**32
        in_bag_weights = draw_counts[:, tree_index] * weights
        tree = ExtraTreeRegressor(**tree_params)
        return fit_tree(tree, seed, features, targets, in_bag_weights, has_missing).tree_

    return map_threads(grow_tree, range(draw_counts.shape[1]), n_jobs)


def fit_tree(
    tree: Estimator,
    seed: int,
    features: Array,
    targets: Array,
    weights: Array,
    has_missing: bool = False,
) -> Estimator:
    """Fit a scikit-learn tree as with ``random_state=seed``. ``features`` must be float32.

    Validation is skipped, since it takes as long as growing a small tree. Missing values need it:
    that is where scikit-learn finds them.
    """
    # Constructing a RandomState is slow and reseeding one is not, so each thread keeps its own.
    if not hasattr(_thread_state, "random_state"):
        _thread_state.random_state = np.random.RandomState()
    _thread_state.random_state.seed(seed)
    tree.random_state = _thread_state.random_state
    with config_context(skip_parameter_validation=True):
        tree.fit(features, targets, weights, check_input=has_missing)
    return tree


@noalloc_kernel
def _average_leaves(leaves: Array, leaf_values: Array, tree_mask: Array, means: Array) -> None:
    """``leaves`` has shape (tree_count, row_count), and ``means`` must be zero on entry."""
    for row in range(len(means)):
        tree_count = 0
        for tree in range(len(leaves)):
            if len(tree_mask) and not tree_mask[row, tree]:
                continue
            tree_count += 1
            for target in range(means.shape[1]):
                means[row, target] += leaf_values[leaves[tree, row], target]
        for target in range(means.shape[1]):
            means[row, target] /= max(tree_count, 1)
