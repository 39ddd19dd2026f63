"""Extremely randomized trees (Geurts and others 2006) and random forests (Breiman 2001).

Trees are grown one at a time, so that a deadline can end a forest early. The held-out predictions
come from the folds, and not out of bag: the target encodings of the other rows have seen a row's
label, and a time-ordered split must not train on later rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from competent._inference.models import ForestSum
from competent._numerics.kernels.forest import TreeStructure, pack_trees
from competent._numerics.oob_forest import fit_tree
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline
from competent._utils.types import Array, Estimator

_FOLD_TREE_FRACTION = 0.6  # a forest's predictions have nearly converged by then

# Heuristics that bound time and model size.
_MAX_TREE_ROWS = 100_000
_ROWS_PER_LEAF_ROW = 15_000  # min_samples_leaf grows by 1 for each so many rows
_MAX_COUNTED_FEATURES = 46  # feature_fraction applies to at most so many
_FULL_FOREST_SIZE = 400_000  # rows times classes, beyond which there are fewer trees
_MIN_COUNTED_CLASSES = 10
_MIN_TREE_FRACTION = 0.4

# Under a deadline.
_MIN_TREE_COUNT = 5
_FINAL_FIT_WORK = 1.5  # in forests of tree_count trees on one fold
_FOLD_TIME_MARGIN = 0.8


@dataclass(frozen=True)
class RandomizedTrees(Learner):
    """Extra trees or, with ``bootstrap``, a random forest.

    A split considers ``feature_fraction`` of the features, and at least their square root.
    """

    tree_count: int = 100
    bootstrap: bool = False
    uses_pca: bool = False
    feature_fraction: float = 0.35

    def is_applicable(self, problem: Problem) -> bool:
        return problem.encoder.schema.has_distance_features

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        class_count = max(problem.output_count, _MIN_COUNTED_CLASSES)
        size = min(problem.row_count, _MAX_TREE_ROWS) * class_count
        tree_fraction = np.clip(_FULL_FOREST_SIZE / size, _MIN_TREE_FRACTION, 1)
        tree_count = round(self.tree_count * tree_fraction)
        fold_tree_count = round(_FOLD_TREE_FRACTION * tree_count)
        fold_predictions = []
        for index, fold in enumerate(problem.folds):
            remaining_work = _FOLD_TREE_FRACTION * (len(problem.folds) - index) + _FINAL_FIT_WORK
            time_fraction = _FOLD_TIME_MARGIN * _FOLD_TREE_FRACTION / remaining_work
            fold_deadline = deadline.allot_fraction(time_fraction)
            forest = self._grow_forest(problem, fold, fold_tree_count, seed, fold_deadline)
            fold_predictions.append(problem.predict(forest, fold.test))
        forest = self._grow_forest(problem, problem.full_fold, tree_count, seed, deadline)
        return LearnerResult(forest, fold_predictions)

    def _grow_forest(
        self, problem: Problem, fold: Fold, tree_count: int, seed: int, deadline: Deadline
    ) -> ForestSum:
        source, X = problem.build_tree_input(fold, fold.train, self.uses_pca)
        y, weights = problem.labels[fold.train], problem.weights[fold.train]
        row_count, feature_count = X.shape
        sample_size = min(row_count, _MAX_TREE_ROWS)
        is_sampled = self.bootstrap or sample_size < row_count
        if not is_sampled:
            X = np.asfortranarray(X)  # faster to split; converted once for all trees
        objective = problem.objective
        tree_type = objective.decision_tree_type if self.bootstrap else objective.extra_tree_type
        counted_features = min(feature_count, _MAX_COUNTED_FEATURES)
        max_features = max(int(feature_count**0.5), round(self.feature_fraction * counted_features))
        min_samples_leaf = 1 + sample_size // _ROWS_PER_LEAF_ROW

        def grow_tree(tree_index: int) -> tuple[TreeStructure, sparse.csr_array] | None:
            if tree_index >= _MIN_TREE_COUNT and deadline.is_expired:
                return None
            rng = np.random.default_rng([seed, tree_index])
            rows = rng.integers(row_count, size=sample_size) if is_sampled else slice(None)
            tree = tree_type(max_features=max_features, min_samples_leaf=min_samples_leaf)
            tree_seed = int(rng.integers(2**31))
            fit_tree(tree, tree_seed, np.asfortranarray(X[rows]), y[rows], weights[rows])
            leaf_values = _extract_leaf_values(tree, problem.output_count)
            return TreeStructure.from_tree(tree.tree_), leaf_values

        trees, leaf_values = zip(*filter(None, problem.map(grow_tree, range(tree_count))))
        forest = pack_trees(trees)[0]
        return ForestSum(source, forest, sparse.vstack(leaf_values, "csr"), float(len(trees)))


def _extract_leaf_values(tree: Estimator, output_count: int) -> sparse.csr_array:
    """Return float32 values of shape (leaf_count, output_count); a leaf holds few classes."""
    values: Array = tree.tree_.value[tree.tree_.children_left < 0, 0]
    leaves, columns = values.nonzero()
    indptr = leaves.searchsorted(np.arange(len(values) + 1)).astype(np.int32)
    # A classifier's columns are the classes in its training rows; a regressor has one column.
    outputs = getattr(tree, "classes_", np.zeros(1))[columns].astype(np.int32)
    data = values[leaves, columns].astype(np.float32)
    return sparse.csr_array((data, outputs, indptr), shape=(len(values), output_count))
