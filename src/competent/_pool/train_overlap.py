"""Detection of prefit members that were trained on the evidence rows.

Their outputs on those rows overstate their competence. A cheap test selects suspects; clones of a
suspect are then cross-validated on the evidence. If the clones are clearly worse, their
out-of-fold outputs replace the suspect's, with a warning. The member itself is not changed.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import override

import numpy as np

from competent._compat import get_training_row_count
from competent._data.outputs import Outputs
from competent._data.tasks.base import Task
from competent._pool.cloning import is_from_known_library
from competent._pool.ensembles import unpack_ensemble
from competent._pool.fit_params import get_final_step
from competent._pool.member import Member
from competent._pool.pool import Pool
from competent._pool.splits import split_by_fold
from competent._pool.training_data import TrainingData
from competent._utils.types import Array, Estimator
from competent._utils.user_warnings import warn_user

# The thresholds are rules of thumb. They allow for the clones' smaller training set, which by
# itself makes the clones somewhat worse than the member.
_FOLD_COUNT = 3
_MIN_ROW_COUNT = 32
_MIN_ERROR_COUNT, _MIN_ERROR_RATE = 8, 0.03  # of the clones of a classifier that makes no error
_MAX_RMSE_RATIO = 1.35  # of a regressor's clones to the regressor
_MAX_RESIDUAL_Z_SCORE = 0.1  # of the mean residual; that of boosters on their own rows is far less
# Absolute tolerances for rounding, in units of the standardized target.
_MEAN_TOLERANCE, _RMSE_TOLERANCE = 1e-9, 1e-6


def correct_train_overlap(
    pool: Pool, outputs: Outputs, data: TrainingData, ensemble: Member | None = None
) -> Outputs:
    """Return ``outputs``, with out-of-fold outputs for members that were trained on ``data``.

    The members are tested one by one or, if they are those of an ``ensemble``, together.
    """
    test_type = _ClassificationTest if pool.task.is_classification else _RegressionTest
    test = test_type(pool.task, pool.task.encode(data.labels), outputs)

    # Each candidate is an estimator, with the indices of the members that it consists of.
    unpack: Callable[[Member], list[Member]]
    if ensemble is None:
        candidates = [(member, [index]) for index, member in enumerate(pool.members)]
        unpack = _wrap_in_list
    else:
        candidates = [(ensemble, list(range(len(pool.members))))]
        unpack = partial(unpack_ensemble, schema=data.table.schema)

    for candidate, member_indices in candidates:
        if not test.is_suspect(candidate, member_indices):
            continue
        clone_outputs = _cross_validate(candidate, unpack, len(member_indices), pool.task, data)
        if clone_outputs is None:
            continue
        if finding := test.describe_overlap(member_indices, clone_outputs):
            warn_user(
                f"Member {candidate.name!r} {finding}, so it seems to have been trained on them. "
                "Its competence is estimated from those clones. Pass rows that it was not trained "
                "on, or drop cv='prefit'."
            )
            outputs = outputs.materialize()
            outputs.states[:, member_indices] = clone_outputs.states
            outputs.label_buffer[:, member_indices] = clone_outputs.label_buffer
            outputs.get_support_buffer()[:, member_indices] = clone_outputs.supports
    return outputs


def _wrap_in_list(member: Member) -> list[Member]:
    return [member]


def _cross_validate(
    suspect: Member,
    unpack: Callable[[Member], list[Member]],
    member_count: int,
    task: Task,
    data: TrainingData,
) -> Outputs | None:
    """Return the out-of-fold outputs of clones of ``suspect``; None if it cannot be refitted."""
    row_count = len(data.labels)
    if row_count < _MIN_ROW_COUNT or not is_from_known_library(suspect.model):
        return None
    splits = split_by_fold(data.assign_folds(np.arange(row_count), _FOLD_COUNT))
    outputs = Outputs(row_count, member_count, task.output_count, None)
    try:
        for train, test in splits:
            with warnings.catch_warnings(action="ignore"):
                members = unpack(data.fit_member(suspect.name, suspect.model, train))
            table = data.table.take(test)
            for index, member in enumerate(members):
                task.record_output(outputs, index, test, member.call_estimator(table, task))
    except Exception:  # the user did not request these fits, so they must not fail the user's
        return None
    return outputs


class _OverlapTest(ABC):
    """Tests the combined prediction of some members. ``y`` is the encoded target."""

    def __init__(self, task: Task, y: Array, outputs: Outputs) -> None:
        self.task, self.y, self.outputs = task, y, outputs

    @abstractmethod
    def is_suspect(self, candidate: Member, member_indices: list[int]) -> bool:
        """Return whether the outputs look like those on training rows. Nothing is fitted."""

    @abstractmethod
    def describe_overlap(self, member_indices: list[int], clone_outputs: Outputs) -> str | None:
        """Return the finding as a clause if the clones are clearly worse, and else None."""


class _ClassificationTest(_OverlapTest):
    """A suspect makes no error. Its clones must make many, also compared with other members."""

    def __init__(self, task: Task, y: Array, outputs: Outputs) -> None:
        super().__init__(task, y, outputs)
        self._error_counts = np.count_nonzero(~task.score_members(y, outputs), axis=0)

    @override
    def is_suspect(self, candidate: Member, member_indices: list[int]) -> bool:
        if len(member_indices) == 1:
            return bool(self._error_counts[member_indices[0]] == 0)
        return self._count_vote_errors(self.outputs.labels[:, member_indices]) == 0

    @override
    def describe_overlap(self, member_indices: list[int], clone_outputs: Outputs) -> str | None:
        # If the clones have under half the errors of the best imperfect member, the suspect may
        # really be that good.
        other_counts = np.delete(self._error_counts, member_indices)
        best_other_count = min(other_counts[other_counts > 0], default=0)
        threshold = max(_MIN_ERROR_COUNT, _MIN_ERROR_RATE * len(self.y), best_other_count / 2)
        error_count = self._count_vote_errors(clone_outputs.labels)
        if error_count < threshold:
            return None
        return (
            f"is correct on all {len(self.y)} rows, but its cross-validated clones misclassify "
            f"{error_count} of those rows"
        )

    def _count_vote_errors(self, labels: Array) -> int:
        """Count the errors of the plurality vote of ``labels``, of shape (n_rows, n_members)."""
        row_count, class_count = len(labels), self.task.output_count
        flat_indices = np.arange(row_count)[:, None] * class_count + labels
        votes = np.bincount(flat_indices[labels >= 0], minlength=row_count * class_count)
        predicted = votes.reshape(row_count, class_count).argmax(axis=1)
        return int(self.task.compute_errors(self.y, predicted).sum())


class _RegressionTest(_OverlapTest):
    """A suspect shows a sign of training on these rows. Its clones must have a larger RMSE.

    The signs are a mean residual of 0, as least squares has on its training rows, and a forest
    that was trained on exactly this number of rows.
    """

    @override
    def is_suspect(self, candidate: Member, member_indices: list[int]) -> bool:
        residuals = self._compute_residuals(self.outputs.supports[:, member_indices])
        standard_error = residuals.std() / np.sqrt(len(residuals))
        if abs(residuals.mean()) <= _MAX_RESIDUAL_Z_SCORE * standard_error + _MEAN_TOLERANCE:
            return True
        return get_training_row_count(_unwrap_predictor(candidate.model)) == len(residuals)

    @override
    def describe_overlap(self, member_indices: list[int], clone_outputs: Outputs) -> str | None:
        rmse = self._compute_rmse(self.outputs.supports[:, member_indices])
        clone_rmse = self._compute_rmse(clone_outputs.supports)
        if clone_rmse <= _MAX_RMSE_RATIO * rmse + _RMSE_TOLERANCE:
            return None
        scale = self.task.target_scale
        return (
            f"has an RMSE of {rmse * scale:.3g}, but its cross-validated clones have "
            f"{clone_rmse * scale:.3g} on the same rows"
        )

    def _compute_residuals(self, supports: Array) -> Array:
        """Return those of the mean of ``supports``, of shape (n_rows, n_members, 1)."""
        return self.y - supports[:, :, 0].mean(axis=1)

    def _compute_rmse(self, supports: Array) -> float:
        return float(np.sqrt(np.mean(self._compute_residuals(supports) ** 2)))


def _unwrap_predictor(estimator: Estimator) -> Estimator:
    """Return the estimator that predicts, inside pipelines, searches and target transformers."""
    final_step = get_final_step(estimator)
    for name in ("regressor_", "best_estimator_"):
        if name in getattr(final_step, "__dict__", ()):
            return _unwrap_predictor(getattr(final_step, name))
    return final_step
