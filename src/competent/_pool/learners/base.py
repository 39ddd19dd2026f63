"""The interface of a learner, and its input: an encoded table with cross-validation folds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from competent._data.features.encoder import EncodedTable, FeatureEncoder
from competent._data.features.target_encoding import TargetEncoder
from competent._inference.encoded import TreeFeatures, predict_encoded
from competent._inference.graph import Operation
from competent._numerics.sampling import sample_stratified
from competent._pool.learners.objectives import Objective
from competent._utils.deadline import Deadline
from competent._utils.parallel import map_threads
from competent._utils.types import Array

_TARGET_ENCODING_FOLDS = 10
_MAX_VALIDATION_ROWS = 20_000  # bounds the time of evaluating a fold after each step
_FINAL_FIT_TIME_FACTOR = 1.3  # a margin, since the final fit cannot be stopped early


@dataclass(frozen=True, eq=False)
class Fold:
    """The row indices of one split."""

    train: Array
    test: Array

    @property
    def validation(self) -> Array:
        """The test rows on which early stopping evaluates the loss."""
        return self.test[:: 1 + len(self.test) // _MAX_VALIDATION_ROWS]


class TrainingSample(NamedTuple):
    """Some training rows of a fold, with weights that make them represent all."""

    rows: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """The training data that all learners of a pool share.

    Attributes
    ----------
    labels : array of shape (row_count,)
        Class indices, or standardized regression targets.
    weights : array of shape (row_count,)
        Positive, with a mean of 1.
    strata : array of shape (row_count,)
        Each row's class, or the bin of its regression target.
    full_fold : Fold
        For the final model: it trains on all rows, and tests none.
    assign_folds : function of row indices and a fold count
        Returns a fold index for each row, equal within a cluster of duplicates or a group.
    """

    encoded: EncodedTable
    objective: Objective
    labels: Array
    weights: Array
    strata: Array
    folds: list[Fold]
    full_fold: Fold
    assign_folds: Callable[[Array, int], Array]
    n_jobs: int | None
    _target_encodings: dict[Fold, tuple[TargetEncoder, list[Array]]] = field(
        default_factory=dict, init=False
    )

    @property
    def encoder(self) -> FeatureEncoder:
        return self.encoded.encoder

    @property
    def row_count(self) -> int:
        return len(self.labels)

    @property
    def output_count(self) -> int:
        """The number of classes; 1 for regression."""
        return self.objective.output_count

    @property
    def test_rows(self) -> Array:
        """The test rows of all folds, in their order."""
        return np.concatenate([fold.test for fold in self.folds])

    @property
    def fold_time_fraction(self) -> float:
        """The fraction of a learner's time that the folds take, as opposed to the final fit."""
        fold_row_count = sum(len(fold.train) for fold in self.folds)
        return fold_row_count / (fold_row_count + _FINAL_FIT_TIME_FACTOR * self.row_count)

    def with_labels(self, labels: Array) -> Self:
        return replace(self, labels=labels)

    def sample_training_rows(self, fold: Fold, max_row_count: float) -> TrainingSample:
        """Return all training rows or, if there are too many, a stratified sample of them."""
        if len(fold.train) <= max_row_count:
            return TrainingSample(fold.train, self.weights[fold.train])
        indices, factors = sample_stratified(self.strata[fold.train], int(max_row_count), 0)
        rows = fold.train[indices]
        return TrainingSample(rows, self.weights[rows] * factors / factors.mean())

    def build_tree_input(
        self, fold: Fold, rows: Array, uses_pca: bool = False
    ) -> tuple[TreeFeatures, Array]:
        """Return the operation that encodes new rows, and the matrix of some training ``rows``.

        The target encoder is fitted within the fold, and no row is encoded with its own label.
        """
        target_encoder, encodings = self._fit_target_encoder(fold)
        source = TreeFeatures(self.encoder, target_encoder, uses_pca)
        if rows is not fold.train:
            position_by_row = np.empty(self.row_count, np.int64)
            position_by_row[fold.train] = np.arange(len(fold.train))
            positions = position_by_row[rows]
            encodings = [encoding[positions] for encoding in encodings]
        return source, source.build_training_matrix(self.encoded, rows, encodings)

    def predict(self, operation: Operation, rows: Array) -> Array:
        """Return an array of shape (len(rows), operation.width)."""
        return predict_encoded(operation, self.encoded, rows)

    def compute_validation_loss(self, operation: Operation, fold: Fold) -> float:
        """Return the weighted sum of squared errors on the fold's validation rows."""
        rows = fold.validation
        predictions = self.predict(operation, rows)
        errors = self.objective.compute_squared_errors(predictions, self.labels[rows])
        return float(self.weights[rows] @ errors)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Call ``function`` on each item, on ``n_jobs`` threads."""
        return list(map_threads(function, items, self.n_jobs))

    def cross_fit[Model: Operation](
        self, fit: Callable[[Fold], Model], deadline: Deadline
    ) -> tuple[Model, list[Array]]:
        """Return the model that ``fit`` gives on all rows, and each fold's test predictions.

        The first fold is timed, and ``DeadlineExceededError`` is raised if the remaining fits
        would not finish in time.
        """

        def fit_fold(fold: Fold) -> Any:
            model = fit(fold)  # a fold's model may be large, so only its predictions are kept
            return model if fold is self.full_fold else self.predict(model, fold.test)

        first_fold, *other_folds = [*self.folds, self.full_fold]
        start = perf_counter()
        first_predictions = fit_fold(first_fold)
        remaining_work = sum(len(fold.train) for fold in other_folds) / len(first_fold.train)
        deadline.require_seconds((perf_counter() - start) * remaining_work)
        *other_predictions, final_model = self.map(fit_fold, other_folds)
        return final_model, [first_predictions, *other_predictions]

    def _fit_target_encoder(self, fold: Fold) -> tuple[TargetEncoder, list[Array]]:
        """Return the fold's encoder and its out-of-fold encodings, fitted once for all learners."""
        if fold not in self._target_encodings:
            encoder, rows = TargetEncoder(), fold.train
            encodings = encoder.fit_transform(
                self.encoded.level_codes[rows],
                self.encoder.level_counts,
                self.labels[rows],
                self.weights[rows],
                self.assign_folds(rows, _TARGET_ENCODING_FOLDS),
            )
            self._target_encodings[fold] = encoder, encodings
        return self._target_encodings[fold]


class LearnerResult(NamedTuple):
    """The model fitted on all rows, and each fold's test predictions from a fit without them."""

    operation: Operation
    fold_predictions: list[Array]


class Learner(ABC):
    """A model family with its hyperparameters. It holds no fitted state."""

    @property
    def has_probabilities(self) -> bool:
        """False if its predictions for classes are one-hot votes."""
        return True

    def is_applicable(self, problem: Problem) -> bool:
        """Return whether the default pool should try it on this problem."""
        return True

    @abstractmethod
    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        """Fit on each fold and on all rows.

        It stops early at the deadline, or raises ``DeadlineExceededError`` if it cannot. No label
        may affect a hyperparameter behind its own prediction; see ``LeaveFoldOutSearch``.
        """
