"""The regression task: a standardized target, squared error, and linear recalibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike

from competent._data.outputs import FAILED, NO_VOTE, SUCCEEDED, Outputs
from competent._data.tasks.base import MemberOutput, Task
from competent._data.tasks.regression_targets import (
    check_regression_targets,
    coerce_to_float,
    warn_of_target_outliers,
)
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.types import Array, require_not_none

INVALID_NUMBER_MESSAGE = (
    "returned NaN, infinity or a value that is not a number. Correct its output or remove it from "
    "the pool."
)
_MAX_STANDARDIZED_VALUE = 1e100  # sums of squares stay finite in float64
_MIN_ERROR_SCALE = 1e-18  # keeps the divisor positive for a model without errors

# The following constants are heuristics.
_MAX_STRATUM_COUNT = 10  # deciles
_MIN_STRATUM_ROWS = 25  # five rows of each stratum in each of five folds
_SHIFT_CRITICAL_VALUE = 2.3  # standard errors, or a two-sided level of about 2%
_SLOPE_DEGREES_OF_FREEDOM = 10  # so that no slope is significant on ten rows or fewer


@dataclass(eq=False)
class Regression(Task, type_name="Regression"):
    """``y`` is ``(target - center) / scale``, and an answer is one value in that unit.

    A member's label is 0 wherever it has an output, so that labels still show which are missing.

    Attributes
    ----------
    center, scale : float
        The median and the standard deviation of the training targets.
    stratum_edges : array of shape (stratum_count - 1,)
        Quantiles of ``y`` that divide the rows into strata.
    """

    center: float
    scale: float
    stratum_edges: Annotated[Array, float_array(None)]

    name = "regression"
    is_classification = False
    min_output = -np.inf
    output_count = 1

    @classmethod
    def from_targets(cls, targets: Array) -> Self:
        """Fit the standardization and the strata to validated ``targets``."""
        # The median keeps typical values near 0, where float32 resolves them beside a heavy tail.
        center = float(np.median(targets))
        # Dividing by the magnitude keeps the squares in the standard deviation finite.
        magnitude = float(abs(targets).max()) or 1.0
        scale = float(((targets - center) / magnitude).std() * magnitude) or magnitude
        stratum_count = int(np.clip(len(targets) // _MIN_STRATUM_ROWS, 1, _MAX_STRATUM_COUNT))
        quantile_levels = np.arange(1, stratum_count) / stratum_count
        edges = np.unique(np.quantile(targets, quantile_levels, method="lower"))
        return cls(center, scale, (edges - center) / scale)

    @cached_property
    def encoded_zero(self) -> float:
        return -self.center / self.scale

    @property
    def target_scale(self) -> float:
        return self.scale

    def check_target(self, y: ArrayLike | None, row_count: int | None) -> Array:
        return check_regression_targets(y, row_count)

    def encode(self, labels: Array) -> Array:
        standardized = (labels - self.center) / self.scale
        return standardized.clip(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)

    def decode(self, y: Array) -> Array:
        values = np.array(y, np.float64, order="C")
        _undo_standardization(values.reshape(-1), self.center, self.scale, self.encoded_zero)
        return values

    def check_encoded_target(self, y: Array) -> None:
        float_array(None).validate(y, {})

    def to_target_matrix(self, y: Array) -> Array:
        return y[:, None]

    def get_strata(self, y: Array) -> Array:
        return self.stratum_edges.searchsorted(y)

    def warn_of_outliers(self, y: Array, row_numbers: Array) -> None:
        warn_of_target_outliers(self.decode(y), row_numbers)

    def record_output(
        self, outputs: Outputs, member_index: int, rows: Array, output: MemberOutput
    ) -> str | None:
        raw_values = output.labels
        if raw_values is None:
            raw_values = require_not_none(output.probabilities)
        row_count = len(rows)
        has_valid_shape = raw_values.shape in ((row_count,), (row_count, 1))
        values = (
            coerce_to_float(raw_values.ravel()) if has_valid_shape else np.full(row_count, np.nan)
        )
        failure_count = self.store_outputs(
            outputs, values[None, :, None], np.array([member_index]), rows
        )
        if not failure_count:
            return None
        if has_valid_shape:
            return INVALID_NUMBER_MESSAGE
        return f"returned shape {raw_values.shape} for {row_count} rows; expected ({row_count},)."

    def store_outputs(
        self, outputs: Outputs, raw_outputs: Array, members: Array, rows: Array
    ) -> int:
        return _store_standardized(
            raw_outputs,
            members,
            rows,
            self.center,
            self.scale,
            outputs.states,
            outputs.label_buffer,
            outputs.get_support_buffer(),
        )

    def score_members(self, y: Array, outputs: Outputs) -> Array:
        return -self.compute_errors(y[:, None], outputs.supports[:, :, 0])

    def compute_errors(self, y: Array, predictions: Array) -> Array:
        return (predictions - y) ** 2

    def compute_expected_errors(self, answers: Array, predictions: Array) -> Array:
        return self.compute_errors(answers[:, 0], predictions)

    def get_error_scale(self, mean_error: float) -> float:
        return mean_error + _MIN_ERROR_SCALE

    def to_tolerance(self, added_error: Array) -> Array:
        """Return the relative increase in the root mean squared error."""
        return np.sqrt(1 + added_error) - 1

    def summarize_errors(self, mean_errors: Array) -> dict[str, Array]:
        return {"rmse": np.sqrt(mean_errors) * self.scale}

    def normalize_scores(self, scores: Array) -> Array:
        return scores

    def to_predictions(self, answers: Array) -> Array:
        return answers[:, 0]

    def find_lower_bound(self, y: Array, answers: Array) -> float | None:
        """Return the encoded 0 if no target is negative although a target or an answer reaches 0.

        A target that is merely positive, such as a summer temperature, gets no bound.
        """
        is_bounded = y.min() >= self.encoded_zero >= min(y.min(), answers.min())
        return self.encoded_zero if is_bounded else None

    def fit_label_shift(
        self, answers: Array, y: Array, weights: Array, previous_mean: Array
    ) -> Array | None:
        """Return the intercept and the slope of a weighted regression of ``y`` on the answers.

        The bias and the deviation of the slope from 1 each count only if they are significant.
        """
        weights = weights / weights.sum()
        predictions = answers[:, 0]
        mean_prediction = weights @ predictions
        # Centering makes the two regressors orthogonal, so they can be fitted in sequence.
        bias, residuals = _fit_significant_coefficient(np.ones(len(y)), y - predictions, weights, 0)
        excess_slope, _ = _fit_significant_coefficient(
            predictions - mean_prediction, residuals, weights, _SLOPE_DEGREES_OF_FREEDOM
        )
        if not bias and not excess_slope:
            return None
        return np.array([bias - excess_slope * mean_prediction, 1 + excess_slope])

    def apply_label_shift(self, answers: Array, shift: Array) -> Array:
        return answers * shift[1] + shift[0]

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(np.isfinite(self.center), f"center must be finite; got {self.center}")
        require(0 < self.scale < np.inf, f"scale must be positive and finite; got {self.scale}")


def _fit_significant_coefficient(
    regressor: Array, response: Array, weights: Array, degrees_of_freedom: int
) -> tuple[float, Array]:
    """Regress ``response`` on one ``regressor`` by weighted least squares.

    Return the coefficient, or 0 if it is not significant, and the residuals of the full fit. The
    test uses White's heteroskedasticity-consistent standard error, inflated as if the fit had used
    ``degrees_of_freedom`` rows. The small constants only prevent division by zero.
    """
    row_count = len(response)
    sum_of_squares = weights @ regressor**2 + 1e-12
    coefficient = weights @ (regressor * response) / sum_of_squares
    residuals = response - coefficient * regressor
    standard_error = np.linalg.norm(weights * regressor * residuals) / sum_of_squares
    standard_error *= np.sqrt(row_count / max(row_count - degrees_of_freedom, 1e-9))
    is_significant = abs(coefficient) > _SHIFT_CRITICAL_VALUE * standard_error
    return (float(coefficient) if is_significant else 0.0), residuals


@noalloc_kernel
def _store_standardized(
    raw_outputs: Array,
    members: Array,
    rows: Array,
    center: float,
    scale: float,
    states: Array,
    labels: Array,
    supports: Array,
) -> int:
    """The kernel of ``Regression.store_outputs``."""
    failure_count = 0
    for row_position in range(len(rows)):
        for member_position in range(len(members)):
            row, member = rows[row_position], members[member_position]
            value = (raw_outputs[member_position, row_position, 0] - center) / scale
            is_valid = abs(value) <= _MAX_STANDARDIZED_VALUE  # false for NaN
            states[row, member] = SUCCEEDED if is_valid else FAILED
            labels[row, member] = 0 if is_valid else NO_VOTE
            supports[row, member, 0] = value if is_valid else 0.0
            failure_count += not is_valid
    return failure_count


@noalloc_kernel
def _undo_standardization(values: Array, center: float, scale: float, encoded_zero: float) -> None:
    """Decode ``values`` in place. Zero is exact, since counts and claims often equal it."""
    for index in range(len(values)):
        values[index] = 0.0 if values[index] == encoded_zero else values[index] * scale + center
