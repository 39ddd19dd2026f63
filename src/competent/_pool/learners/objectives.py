"""What a learner needs to know about the task, so that it does not have to ask which it is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from competent._data.tasks.base import Task
from competent._data.tasks.regression import Regression
from competent._inference.graph import Operation
from competent._inference.transforms import Apply, Scale
from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot
from competent._pool.learners.temperature_scaling import fit_temperatures
from competent._utils.types import Array, Estimator

_MIN_PROBABILITY = 1e-10  # smaller gradients become subnormal in float32, which is slow
_MAX_LEAF_OUTPUT = 5.0  # a rare class's first Newton steps would overshoot by far


class Objective(ABC):
    """The loss and the link function. Predictions have shape (row_count, output_count)."""

    decision_tree_type: ClassVar[type[Estimator]]
    extra_tree_type: ClassVar[type[Estimator]]

    def __init__(self, output_count: int) -> None:
        self.output_count = output_count

    @property
    def score_count(self) -> int:
        """The number of scores that a model must learn. Two classes need only one."""
        return 1 if self.output_count == 2 else self.output_count

    @property
    @abstractmethod
    def lightgbm_params(self) -> dict[str, Any]: ...

    @abstractmethod
    def encode_targets(self, labels: Array) -> Array:
        """Return the ideal predictions."""

    @abstractmethod
    def compute_squared_errors(self, predictions: Array, labels: Array) -> Array:
        """Return each row's squared distance from its target; for classes, the Brier score."""

    @abstractmethod
    def compute_gradient(self, scores: Array, labels: Array) -> Array:
        """Return the gradient of each row's log loss or halved squared error in its scores."""

    @abstractmethod
    def apply_link(self, scores: Operation) -> Operation:
        """Return the operation that turns scores into predictions."""

    @abstractmethod
    def calibrate_scores(
        self, fold_scores: list[Array], labels: Array, weights: Array
    ) -> tuple[float, list[Array]]:
        """Return the factor for a least-squares model's scores, and each fold's predictions.

        ``labels`` and ``weights`` belong to the concatenated rows of ``fold_scores``.
        """

    def decode_operation(self, operation: Operation) -> Operation:
        """Return the operation whose predictions are in the user's units."""
        return operation

    def decode_predictions(self, predictions: Array) -> Array:
        return predictions


class ClassificationObjective(Objective):
    """Labels are class indices, and predictions are probabilities."""

    decision_tree_type = DecisionTreeClassifier
    extra_tree_type = ExtraTreeClassifier

    @property
    def lightgbm_params(self) -> dict[str, Any]:
        return {
            "objective": "binary" if self.score_count == 1 else "multiclass",
            "num_class": self.score_count,
            "max_delta_step": _MAX_LEAF_OUTPUT,
        }

    def encode_targets(self, labels: Array) -> Array:
        return encode_one_hot(labels, self.output_count)

    def compute_squared_errors(self, predictions: Array, labels: Array) -> Array:
        true_class_probabilities = predictions[np.arange(len(labels)), labels]
        return np.einsum("nc,nc->n", predictions, predictions) - 2 * true_class_probabilities + 1

    def compute_gradient(self, scores: Array, labels: Array) -> Array:
        gradient = np.maximum(softmax(scores), _MIN_PROBABILITY)
        gradient[np.arange(len(labels)), labels] -= 1
        return gradient

    def apply_link(self, scores: Operation) -> Operation:
        return Apply(scores, "softmax")

    def calibrate_scores(
        self, fold_scores: list[Array], labels: Array, weights: Array
    ) -> tuple[float, list[Array]]:
        return fit_temperatures(fold_scores, labels, weights)


class RegressionObjective(Objective):
    """Labels and predictions are standardized targets."""

    decision_tree_type = DecisionTreeRegressor
    extra_tree_type = ExtraTreeRegressor

    def __init__(self, task: Regression) -> None:
        super().__init__(1)
        self._task = task

    @property
    def lightgbm_params(self) -> dict[str, Any]:
        return {"objective": "regression"}

    def encode_targets(self, labels: Array) -> Array:
        return labels[:, None]

    def compute_squared_errors(self, predictions: Array, labels: Array) -> Array:
        return (predictions[:, 0] - labels) ** 2

    def compute_gradient(self, scores: Array, labels: Array) -> Array:
        return scores - labels[:, None].astype(np.float32)

    def apply_link(self, scores: Operation) -> Operation:
        return scores

    def calibrate_scores(
        self, fold_scores: list[Array], labels: Array, weights: Array
    ) -> tuple[float, list[Array]]:
        return 1.0, fold_scores

    def decode_operation(self, operation: Operation) -> Operation:
        return Scale(operation, factor=self._task.scale, offset=self._task.center)

    def decode_predictions(self, predictions: Array) -> Array:
        return self._task.decode(predictions)


def create_objective(task: Task) -> Objective:
    if isinstance(task, Regression):
        return RegressionObjective(task)
    return ClassificationObjective(task.output_count)
