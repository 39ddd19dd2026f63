"""Validation of a classifier's probabilities and labels, and their storage in ``Outputs``.

A member may know only some of the classes, in any order; here its columns are aligned with the
task's classes. An invalid output is marked as failed and described in a message, and the caller
decides whether to raise: a local member's failure stops the call, and a remote member's does not.
"""

import numpy as np

from competent._data.outputs import FAILED, NO_VOTE, SUCCEEDED, Outputs
from competent._data.tasks.base import MemberOutput
from competent._data.tasks.labels import encode_labels
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import format_values

# The range of accepted probabilities. It is a little wider than 0 to 1, to allow for rounding.
_MIN_PROBABILITY = -1e-6
MAX_PROBABILITY = 1.001
INVALID_PROBABILITY_MESSAGE = (
    "returned NaN or a probability outside 0 to 1. Correct its output or remove it from the pool."
)


def record_class_output(
    outputs: Outputs, member_index: int, rows: Array, output: MemberOutput, classes: Array
) -> str | None:
    """Store one member's ``output`` for ``rows``. Returns an error message if any is invalid.

    The member's labels, if it has any, take precedence over its largest probabilities.
    """
    probabilities, labels, member_classes = output
    class_indices = (
        np.arange(len(classes))
        if member_classes is None
        else encode_labels(member_classes, classes)
    )
    if error_message := _describe_shape_error(output, len(rows), len(class_indices)):
        _mark_failed(outputs, member_index, rows)
        return error_message

    if probabilities is not None:
        member_indices = np.array([member_index])
        if store_probabilities(outputs, probabilities[None], member_indices, rows, class_indices):
            error_message = INVALID_PROBABILITY_MESSAGE
    if labels is None:
        return error_message

    label_indices = encode_labels(labels, classes)
    is_invalid = (label_indices < 0) | (outputs.states[rows, member_index] == FAILED)
    outputs.label_buffer[rows, member_index] = label_indices
    outputs.states[rows, member_index] = SUCCEEDED
    if probabilities is None:
        outputs.get_support_buffer()[rows, member_index, label_indices] = 1.0
    if not is_invalid.any():
        return None
    _mark_failed(outputs, member_index, rows[is_invalid])
    return error_message or describe_unknown_label(labels[is_invalid], classes)


def store_probabilities(
    outputs: Outputs, probabilities: Array, member_indices: Array, rows: Array, class_indices: Array
) -> int:
    """Store normalized probabilities and their labels. Returns the number of invalid outputs.

    ``probabilities`` has shape (len(member_indices), len(rows), len(class_indices)).
    """
    probabilities = np.ascontiguousarray(probabilities, np.float64)
    if not probabilities.flags.writeable:
        probabilities = probabilities.copy()  # a read-only array would compile the kernel again
    return _store_probabilities(
        probabilities,
        member_indices,
        rows,
        class_indices,
        outputs.states,
        outputs.label_buffer,
        outputs.get_support_buffer(),
    )


def describe_unknown_label(labels: Array, classes: Array) -> str:
    """Return the error message for ``labels`` that are not among ``classes``."""
    is_fraction = labels.dtype.kind == "f" and labels[0] % 1 > 0
    remedy = (
        "Pass a classifier, or pass its scores to a Selector"
        if is_fraction
        else "Make it return the labels of y"
    )
    return (
        f"returned {format_values(labels[:1])}, which is not among the classes "
        f"{format_values(classes)}. {remedy}."
    )


def raise_member_error(member_name: str, error_message: str | None) -> None:
    """Raise ``ValueError`` with the message of ``Task.record_output``, unless it is None."""
    if error_message is not None:
        raise ValueError(f"Member {member_name!r} {error_message}")


def _describe_shape_error(output: MemberOutput, row_count: int, column_count: int) -> str | None:
    if output.probabilities is not None and output.probabilities.shape != (row_count, column_count):
        return (
            f"returned probabilities of shape {output.probabilities.shape}; expected "
            f"{(row_count, column_count)}, with one column for each of its classes_."
        )
    if output.labels is not None and output.labels.shape != (row_count,):
        return f"returned labels of shape {output.labels.shape}; expected ({row_count},)."
    return None


def _mark_failed(outputs: Outputs, member_index: int, rows: Array) -> None:
    outputs.states[rows, member_index] = FAILED
    outputs.label_buffer[rows, member_index] = NO_VOTE
    outputs.get_support_buffer()[rows, member_index] = 0.0


@noalloc_kernel
def _store_probabilities(
    probabilities: Array,
    member_indices: Array,
    rows: Array,
    class_indices: Array,
    states: Array,
    labels: Array,
    supports: Array,
) -> int:
    failure_count, column_count = 0, len(class_indices)
    for row_position in range(len(rows)):
        row = rows[row_position]
        for member_position in range(len(member_indices)):
            member = member_indices[member_position]
            is_valid, total, maximum = True, 0.0, 0.0
            for column in range(column_count):
                value = probabilities[member_position, row_position, column]
                is_valid &= _MIN_PROBABILITY <= value <= MAX_PROBABILITY  # false for NaN
                total += max(value, 0.0)
                maximum = max(maximum, value)
            states[row, member] = SUCCEEDED if is_valid else FAILED
            if not is_valid:
                failure_count += 1
                continue

            # A tie goes to the first of the task's classes, whatever the order of the columns.
            label = supports.shape[2]
            for column in range(column_count):
                value = max(probabilities[member_position, row_position, column], 0.0)
                class_index = class_indices[column]
                supports[row, member, class_index] = value / total if total else 1 / column_count
                if value >= maximum - TIE_TOLERANCE:
                    label = min(label, class_index)
            labels[row, member] = label
    return failure_count
