"""Learners that fit a scikit-learn estimator on the shared features, and convert it to a graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from competent._inference.converters import convert_fitted
from competent._inference.encoded import EncodedFeatures
from competent._inference.graph import Operation
from competent._inference.models import ForestSum, Linear
from competent._inference.transforms import Take
from competent._numerics.kernels.forest import pack_trees
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline
from competent._utils.types import Estimator, Matrix


@dataclass(frozen=True)
class EstimatorLearner(Learner):
    """Any ``estimator`` that has a converter, with fixed hyperparameters.

    ``features`` is a matrix of ``EncodedTable``, or "trees" for the fold's tree input.
    """

    estimator: Estimator
    features: Literal["one_hot", "max_abs", "trees"] = "one_hot"

    @property
    def has_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        operation, fold_predictions = problem.cross_fit(
            lambda fold: self._fit(problem, fold, seed), deadline
        )
        return LearnerResult(operation, fold_predictions)

    def _fit(self, problem: Problem, fold: Fold, seed: int) -> Operation:
        source, X = self._build_input(problem, fold)
        y, weights = problem.labels[fold.train], problem.weights[fold.train]
        # A fold can lose a rare class or all variation, and few estimators accept that.
        has_constant_features = isinstance(X, np.ndarray) and not np.ptp(X, axis=0).any()
        if has_constant_features or not np.ptp(y):
            mean_target = np.average(problem.objective.encode_targets(y), axis=0, weights=weights)
            return Linear(source, np.zeros((source.width, len(mean_target))), mean_target)
        estimator = clone(self.estimator)
        if hasattr(estimator, "random_state"):
            estimator.set_params(random_state=seed)
        if np.ptp(weights) and has_fit_parameter(estimator, "sample_weight"):
            estimator.fit(X, y, sample_weight=weights)
        else:
            estimator.fit(X, y)
        operation = self._convert(estimator, source, X[:1])
        if is_classifier(estimator) and len(estimator.classes_) < problem.output_count:
            return Linear(operation, np.eye(problem.output_count)[estimator.classes_])
        return operation

    def _build_input(self, problem: Problem, fold: Fold) -> tuple[Operation, Matrix]:
        """Return the operation that encodes new rows, and the matrix of the training rows."""
        if self.features == "trees":
            return problem.build_tree_input(fold, fold.train)
        source = EncodedFeatures(problem.encoder, self.features)
        X = source.select_rows(problem.encoded, fold.train)
        return source, X if isinstance(X, np.ndarray) else X.to_csr(source.width)

    def _convert(self, estimator: Estimator, source: Operation, sample: Matrix) -> Operation:
        return convert_fitted(estimator, source, sample)


class SparseForestRegressor(EstimatorLearner):
    """A regression forest on a sparse table. Only the columns that it splits on are made dense."""

    def _convert(self, estimator: Estimator, source: Operation, sample: Matrix) -> Operation:
        trees = [tree.tree_ for tree in estimator.estimators_]
        # A leaf's feature is negative. It counts as column 0, so there is at least one column.
        used_columns = np.unique(np.concatenate([tree.feature for tree in trees]).clip(0))
        dense_index_by_column = used_columns.searchsorted(np.arange(source.width))
        forest, values_by_tree = pack_trees(trees, [dense_index_by_column] * len(trees))
        leaf_values = sparse.csr_array(np.concatenate(values_by_tree)[:, :, 0])
        return ForestSum(Take(source, used_columns), forest, leaf_values, float(len(trees)))
