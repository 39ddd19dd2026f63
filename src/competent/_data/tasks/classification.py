"""The classification task: class probabilities, zero-one loss and the Brier score.

Label shift is corrected by bias-corrected temperature scaling (Shrikumar and Kundaje, 2019,
arXiv:1901.06852), fitted on recent labelled rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from competent._data.outputs import Outputs
from competent._data.tasks.base import MemberOutput, Task
from competent._data.tasks.labels import (
    MAX_CLASSES,
    check_labels,
    compute_class_weights,
    encode_labels,
    join_classes,
)
from competent._data.tasks.output_recording import record_class_output, store_probabilities
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot, get_true_class_supports, normalize_with_ties
from competent._numerics.softmax_regression import fit_softmax_regression
from competent._utils.array_specs import (
    Dimensions,
    any_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.types import Array
from competent._utils.validation import format_values

# The constants of this module are heuristics; each comment gives the purpose.

# A correction leaves each class this share of its probability, so none becomes negative or 0.
_MIN_RETAINED_PROBABILITY = 0.25
_SHIFT_SIGNIFICANCE_LEVEL = 0.02  # per tail, before the Bonferroni correction for the classes
_SHIFT_PROBABILITY_OFFSET = 0.003  # added before the logarithm, so a probability of 0 can grow
_SHIFT_L2_PENALTY = 0.25  # toward the identity, which few recent rows then hardly change


@dataclass(eq=False)
class Classification(Task, type_name="Classification"):
    """``y`` is an index into ``classes``, and an answer has a probability for each class.

    Attributes
    ----------
    classes : array of shape (class_count,)
        The user's labels, sorted.
    class_weight : "balanced", dict or None
        The estimator's parameter of that name.
    """

    classes: Annotated[Array, any_array(None)]
    class_weight: Any = None

    name = "classification"
    is_classification = True
    min_output = 0.0

    @cached_property
    def output_count(self) -> int:
        return len(self.classes)

    @property
    def known_classes(self) -> Array:
        return self.classes

    @cached_property
    def _class_indices(self) -> Array:
        return np.arange(self.output_count)

    def check_target(self, y: ArrayLike | None, row_count: int | None) -> Array:
        return check_labels(y, row_count)

    def encode(self, labels: Array) -> Array:
        y = encode_labels(labels, self.classes)
        if (is_unknown := y < 0).any():
            raise ValueError(
                f"y holds {format_values(np.unique(labels[is_unknown]))}, which the model was not "
                f"fitted on; its classes are {format_values(self.classes)}. Fit it again to add a "
                "class."
            )
        return y

    def decode(self, y: Array) -> Array:
        return self.classes.take(y)

    def check_encoded_target(self, y: Array) -> None:
        index_array(None, upper_bound=self.output_count).validate(y, {})

    def to_target_matrix(self, y: Array) -> Array:
        return encode_one_hot(y, self.output_count)

    def get_strata(self, y: Array) -> Array:
        return y

    def compute_class_costs(self, y: Array, weights: Array) -> Array | None:
        return compute_class_weights(self.class_weight, self.classes, y, weights)

    def with_member_classes(self, labels: Array, member_name: str) -> Self:
        classes = join_classes(self.classes, labels, member_name)
        return self if classes is self.classes else replace(self, classes=classes)

    def record_output(
        self, outputs: Outputs, member_index: int, rows: Array, output: MemberOutput
    ) -> str | None:
        return record_class_output(outputs, member_index, rows, output, self.classes)

    def store_outputs(
        self, outputs: Outputs, raw_outputs: Array, members: Array, rows: Array
    ) -> int:
        return store_probabilities(outputs, raw_outputs, members, rows, self._class_indices)

    def score_members(self, y: Array, outputs: Outputs) -> Array:
        return outputs.labels == y[:, None].astype(np.int16)

    def compute_residuals(self, y: Array, answers: Array) -> Array:
        """A class that is absent from ``y`` gets residuals of 0, so that it stays predictable."""
        targets = self.to_target_matrix(y)
        return (targets - answers) * targets.any(axis=0)

    def compute_squared_loss(self, y: Array, answers: Array) -> Array:
        if answers.ndim == 2:
            return super().compute_squared_loss(y, answers)
        # Expanding the square avoids a temporary array as large as all members' supports.
        squared_norms = np.einsum("njc,njc->nj", answers, answers)
        return squared_norms - 2 * get_true_class_supports(answers, y) + 1

    def compute_errors(self, y: Array, predictions: Array) -> Array:
        return predictions != y

    def compute_expected_errors(self, answers: Array, predictions: Array) -> Array:
        return 1 - answers[np.arange(len(answers)), predictions.astype(np.int64)]

    def to_tolerance(self, added_error: Array) -> Array:
        return added_error

    def summarize_errors(self, mean_errors: Array) -> dict[str, Array]:
        return {"accuracy": 1 - mean_errors}

    def normalize_scores(self, scores: Array) -> Array:
        return normalize_with_ties(scores)

    def to_predictions(self, answers: Array) -> Array:
        return answers.argmax(axis=1)

    def drop_redundant_column(self, values: Array) -> Array:
        return values[..., 1:] if self.output_count == 2 else values

    def apply_correction(self, answers: Array, correction: Array) -> Array:
        corrected = np.empty(answers.shape)
        _add_bounded_correction(answers, correction, corrected)
        return corrected

    def fit_label_shift(
        self, answers: Array, y: Array, weights: Array, previous_mean: Array
    ) -> Array | None:
        """Return each class's bias, followed by the inverse temperature."""
        if not self._has_label_shift(answers, y, weights, previous_mean):
            return None
        log_probabilities = np.log(answers + _SHIFT_PROBABILITY_OFFSET)[:, :, None]
        inverse_temperature, biases = fit_softmax_regression(
            log_probabilities, y, weights, np.ones(1), _SHIFT_L2_PENALTY
        )
        return np.r_[biases, inverse_temperature]

    def _has_label_shift(
        self, answers: Array, y: Array, weights: Array, previous_mean: Array
    ) -> bool:
        """Test, by z-tests, whether a class's share differs from its previous or predicted one."""
        effective_size = weights.sum() ** 2 / (weights @ weights)  # Kish's effective sample size
        observed = np.average(self.to_target_matrix(y), axis=0, weights=weights)
        expected = np.stack([previous_mean, np.average(answers, axis=0, weights=weights)])
        variances = expected * (1 - expected) + 1 / effective_size  # positive at a share of 0
        squared_z_scores = (observed - expected) ** 2 * effective_size / variances
        critical_value = -ndtri(_SHIFT_SIGNIFICANCE_LEVEL / self.output_count)
        return bool(squared_z_scores.max() >= critical_value**2)

    def apply_label_shift(self, answers: Array, shift: Array) -> Array:
        biases, inverse_temperature = shift[:-1], shift[-1]
        logits = np.log(answers + _SHIFT_PROBABILITY_OFFSET) * inverse_temperature + biases
        return normalize_with_ties(softmax(logits))

    def _validate_state(self, dimensions: Dimensions) -> None:
        class_count = self.output_count
        require(
            2 <= class_count <= MAX_CLASSES,
            f"classes must have from 2 to {MAX_CLASSES} entries; got {class_count}",
        )
        require(
            is_strictly_increasing(self.classes),
            f"classes must be sorted and distinct; got {format_values(self.classes)}",
        )
        self.compute_class_costs(self._class_indices, np.ones(class_count))  # checks class_weight


@noalloc_kernel
def _add_bounded_correction(answers: Array, correction: Array, corrected: Array) -> None:
    for row in range(len(corrected)):
        for class_index in range(corrected.shape[1]):
            probability = answers[row, class_index]
            corrected[row, class_index] = max(
                probability + correction[row, class_index], _MIN_RETAINED_PROBABILITY * probability
            )
