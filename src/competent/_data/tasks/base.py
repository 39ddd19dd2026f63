"""The interface through which shared code handles classification and regression alike."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from competent._data.outputs import Outputs
from competent._utils.serializable import Serializable
from competent._utils.types import Array

type TaskName = Literal["classification", "regression"]


class MemberOutput(NamedTuple):
    """One member's raw output for some rows. At least one of the first two fields is set.

    Attributes
    ----------
    probabilities : array of shape (row_count, member_class_count), or None
    labels : array of shape (row_count,), or None
        Class labels as the user writes them, or a regressor's predictions.
    classes : array of shape (member_class_count,), or None
        The label of each column of ``probabilities``. None means the task's classes.
    """

    probabilities: Array | None
    labels: Array | None
    classes: Array | None = None


class Task(Serializable, ABC):
    """The encoding of the target, the error measure and the post-processing of predictions.

    The methods share three kinds of array:

    - ``y``, of shape (row_count,): the encoded target, a class index or a standardized value.
    - ``answers``, of shape (row_count, output_count): estimates of ``to_target_matrix(y)``, which
      are class probabilities or a single standardized value. A member's supports have this form.
    - ``predictions``, of shape (row_count,): point predictions, encoded as ``y`` is.
    """

    name: ClassVar[TaskName]
    is_classification: ClassVar[bool]
    min_output: ClassVar[float]
    """The lowest valid entry of ``answers``."""

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The number of classes, or 1 for regression."""

    @property
    def target_scale(self) -> float:
        """The size, in the user's unit, of a difference of 1 in ``answers``."""
        return 1.0

    @property
    def encoded_zero(self) -> float:
        """The entry of ``answers`` that means 0 to the user."""
        return 0.0

    @property
    def known_classes(self) -> Array | None:
        """The sorted class labels, or None for regression."""
        return None

    # The target

    @abstractmethod
    def check_target(self, y: ArrayLike | None, row_count: int | None) -> Array:
        """Validate the user's target and return it as an array, not yet encoded."""

    @abstractmethod
    def encode(self, labels: Array) -> Array:
        """Return ``y`` for a validated target. Raise ValueError for an unknown class."""

    @abstractmethod
    def decode(self, y: Array) -> Array:
        """Return encoded values, of any shape, as the user's labels or in the user's unit."""

    @abstractmethod
    def check_encoded_target(self, y: Array) -> None:
        """Raise StateError for a stored ``y`` that ``encode`` could not have returned."""

    @abstractmethod
    def to_target_matrix(self, y: Array) -> Array:
        """Return the error-free ``answers``: one-hot rows, or ``y`` as one column."""

    @abstractmethod
    def get_strata(self, y: Array) -> Array:
        """Return each row's stratum index, for stratified folds and samples."""

    def compute_class_costs(self, y: Array, weights: Array) -> Array | None:
        """Return the cost of an error on each class, or None if all errors cost the same."""
        return None

    def warn_of_outliers(self, y: Array, row_numbers: Array) -> None:
        """Warn of targets that may be data-entry errors. Class labels have no outliers."""
        return

    # Member outputs

    def with_member_classes(self, labels: Array, member_name: str) -> Self:
        """Return the task whose classes include the ``labels`` that a member can predict."""
        return self

    @abstractmethod
    def record_output(
        self, outputs: Outputs, member_index: int, rows: Array, output: MemberOutput
    ) -> str | None:
        """Validate one member's ``output`` for the indices ``rows``, and write it to ``outputs``.

        Rows with an invalid output are marked as failed. The result then describes the problem,
        as a message that follows the member's name; otherwise it is None.
        """

    @abstractmethod
    def store_outputs(
        self, outputs: Outputs, raw_outputs: Array, members: Array, rows: Array
    ) -> int:
        """Write an array of shape (len(members), len(rows), output_count) to ``outputs``.

        Return the number of invalid outputs, which are marked as failed.
        """

    @abstractmethod
    def score_members(self, y: Array, outputs: Outputs) -> Array:
        """Return correctness or the negated squared error, of shape (row_count, member_count)."""

    # Errors

    def compute_residuals(self, y: Array, answers: Array) -> Array:
        """Return the targets minus ``answers``, of shape (row_count, output_count)."""
        return self.to_target_matrix(y) - answers

    def compute_squared_loss(self, y: Array, answers: Array) -> Array:
        """Return the Brier score or the squared error of each answer.

        ``answers`` may have shape (row_count, member_count, output_count). The result has its
        shape without the last axis.
        """
        targets = self.to_target_matrix(y)
        if answers.ndim == 3:
            targets = targets[:, None]
        return np.square(answers - targets).sum(axis=-1)

    @abstractmethod
    def compute_errors(self, y: Array, predictions: Array) -> Array:
        """Return the zero-one loss or the squared error of each prediction."""

    @abstractmethod
    def compute_expected_errors(self, answers: Array, predictions: Array) -> Array:
        """Return the expectation of ``compute_errors`` under ``answers``, up to a constant."""

    def get_error_scale(self, mean_error: float) -> float:
        """Return the divisor that makes errors comparable with costs, given their mean."""
        return 1.0

    @abstractmethod
    def to_tolerance(self, added_error: Array) -> Array:
        """Convert an increase in error, divided by ``get_error_scale``, to a ``tolerance``."""

    @abstractmethod
    def summarize_errors(self, mean_errors: Array) -> dict[str, Array]:
        """Return means of ``compute_errors`` as the metric that users see, under its name."""

    # Post-processing

    @abstractmethod
    def normalize_scores(self, scores: Array) -> Array:
        """Return a fusion's scores, of shape (row_count, output_count), as ``answers``."""

    @abstractmethod
    def to_predictions(self, answers: Array) -> Array:
        """Return the most probable class index, or the single value, of each answer."""

    def drop_redundant_column(self, values: Array) -> Array:
        """Drop the first of two class columns on the last axis, since the second determines it."""
        return values

    def apply_correction(self, answers: Array, correction: Array) -> Array:
        """Add predicted residuals to ``answers``. The result needs ``normalize_scores``."""
        return answers + correction

    def find_lower_bound(self, y: Array, answers: Array) -> float | None:
        """Return the value at which to clip answers, given held-out ``answers``, or None."""
        return None

    @abstractmethod
    def fit_label_shift(
        self, answers: Array, y: Array, weights: Array, previous_mean: Array
    ) -> Array | None:
        """Return the parameters of ``apply_label_shift``, or None if no shift is significant.

        ``answers``, ``y`` and ``weights`` are those of recent rows. ``previous_mean``, of shape
        (output_count,), is the mean of ``to_target_matrix`` over the earlier rows.
        """

    @abstractmethod
    def apply_label_shift(self, answers: Array, shift: Array) -> Array:
        """Recalibrate ``answers`` to the distribution of the target in recent rows."""
