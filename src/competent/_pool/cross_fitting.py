"""Cross-fitting: a member is fitted on each split, for out-of-fold outputs, and then on all rows.

This is the scheme of stacked generalization (Wolpert 1992). ``cross_fit_members`` runs all fits in
parallel. ``cross_fit_candidates`` fits one member after another, so that it can stop at a deadline.
"""

from collections.abc import Callable
from functools import partial
from itertools import batched
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from competent._compat import get_joblib_backend
from competent._data.tasks.base import MemberOutput
from competent._pool.member import Member
from competent._pool.splits import Split
from competent._pool.training_data import TrainingData
from competent._utils.deadline import NO_DEADLINE, Deadline, DeadlineExceededError
from competent._utils.progress import track_progress
from competent._utils.types import Array, Estimator
from competent._utils.user_warnings import warn_user

TIME_LIMIT_REASON = "no time was left"
"""The value of ``left_out_`` for a member that the time limit excluded."""
# No further member is started once less than this fraction of the time is left. A rule of thumb.
_MIN_TIME_FRACTION = 0.02


class CrossFitResult(NamedTuple):
    """A member fitted on all rows, and its out-of-fold output for the test rows of each split."""

    member: Member
    fold_outputs: list[MemberOutput]
    microseconds_per_row: float


class Candidate(NamedTuple):
    """A member to fit. ``cross_fit`` gets a deadline of ``time_fraction`` of the remaining time."""

    name: str
    cross_fit: Callable[[Deadline], CrossFitResult]
    time_fraction: float = 1.0


class _FoldResult(NamedTuple):
    output: MemberOutput
    has_custom_threshold: bool
    microseconds_per_row: float


def cross_fit_members(
    named_estimators: list[tuple[str, Estimator]],
    data: TrainingData,
    splits: list[Split],
    n_jobs: int | None,
    deadline: Deadline = NO_DEADLINE,
) -> list[CrossFitResult]:
    """Cross-fit the estimators in parallel.

    With a ``deadline``, which is meant for one estimator, the first fit is timed. If the others
    would not end in time at the same rate per row, ``DeadlineExceededError`` is raised.
    """
    fold_jobs = [
        delayed(_fit_fold)(data, name, estimator, split)
        for name, estimator in named_estimators
        for split in splits
    ]
    final_jobs = [
        delayed(_fit_final)(data, name, estimator) for name, estimator in named_estimators
    ]
    jobs, results = fold_jobs + final_jobs, []
    if deadline.is_set:
        start_time = perf_counter()
        results = Parallel(n_jobs=1)([jobs.pop(0)])
        seconds_per_row = (perf_counter() - start_time) / len(splits[0][0])
        remaining_row_count = sum(len(train) for train, _ in splits[1:]) + len(data.labels)
        deadline.require_seconds(seconds_per_row * remaining_row_count)

    # A generator yields each result when it is ready, which advances the progress bar.
    return_as = "generator" if get_joblib_backend().supports_return_generator else "list"
    parallel = Parallel(n_jobs, return_as=return_as)
    results += track_progress(parallel(jobs), "Fitting members", len(jobs))

    folds_by_member = batched(results[: len(fold_jobs)], len(splits), strict=True)
    return list(map(_combine_folds, results[len(fold_jobs) :], folds_by_member))


def _fit_fold(data: TrainingData, name: str, estimator: Estimator, split: Split) -> _FoldResult:
    train, test = split
    member, table = data.fit_member(name, estimator, train), data.table.take(test)
    # A table selects its rows on first access, which must not count as the member's time.
    _ = table.source
    start_time = perf_counter()
    output = member.call_estimator(table, data.task, probe=True)
    microseconds_per_row = (perf_counter() - start_time) * 1e6 / len(test)
    if output.classes is None and data.task.is_classification:
        # Without classes_, its columns are taken to be the sorted labels that it was trained on.
        output = output._replace(classes=np.unique(data.labels[train]))
    return _FoldResult(output, member.has_custom_threshold, microseconds_per_row)


def _fit_final(data: TrainingData, name: str, estimator: Estimator) -> Member:
    start_time = perf_counter()
    member = data.fit_member(name, estimator, None)
    member.fit_seconds = perf_counter() - start_time
    return member


def _combine_folds(member: Member, folds: tuple[_FoldResult, ...]) -> CrossFitResult:
    member.has_custom_threshold |= any(fold.has_custom_threshold for fold in folds)
    # The minimum is the timing that warm-up and other processes disturb least.
    microseconds_per_row = min(fold.microseconds_per_row for fold in folds)
    return CrossFitResult(member, [fold.output for fold in folds], microseconds_per_row)


def create_candidates(
    named_estimators: list[tuple[str, Estimator]],
    data: TrainingData,
    splits: list[Split],
    n_jobs: int | None,
) -> list[Candidate]:
    """Return a candidate for each estimator, which may use all of the remaining time."""

    def cross_fit(name: str, estimator: Estimator, deadline: Deadline) -> CrossFitResult:
        [result] = cross_fit_members([(name, estimator)], data, splits, n_jobs, deadline)
        return result

    return [
        Candidate(name, partial(cross_fit, name, estimator)) for name, estimator in named_estimators
    ]


def cross_fit_candidates(
    candidates: list[Candidate], deadline: Deadline, is_preset: bool
) -> tuple[list[CrossFitResult], dict[str, str]]:
    """Fit the candidates in order, while there is time. One is fitted however long it takes.

    A preset's member that fails is excluded with a warning, and one that the deadline excludes
    gets no warning. For the user's own members an error is raised, and the deadline warns.

    Returns
    -------
    results : list of CrossFitResult
    exclusion_reasons : dict
        Why each other candidate is excluded, by name.
    """
    results: list[CrossFitResult] = []
    exclusion_reasons: dict[str, str] = {}
    errors: list[Exception] = []
    min_seconds = _MIN_TIME_FRACTION * deadline.remaining_seconds
    for candidate in track_progress(candidates, "Fitting members", len(candidates)):
        is_optional = bool(results)
        try:
            if is_optional and deadline.is_set:
                deadline.require_seconds(min_seconds)
            member_deadline = deadline.allot_fraction(candidate.time_fraction, is_optional)
            results.append(candidate.cross_fit(member_deadline))
        except DeadlineExceededError:
            exclusion_reasons[candidate.name] = TIME_LIMIT_REASON
        except Exception as error:
            if not is_preset:
                raise
            exclusion_reasons[candidate.name] = f"it failed: {type(error).__name__}: {error}"
            errors.append(error)
    if not results:
        raise errors[0]

    for name, reason in exclusion_reasons.items():
        if not (is_preset and reason == TIME_LIMIT_REASON):
            warn_user(f"Member {name!r} is left out, as {reason.rstrip('.')}.")
    return results, exclusion_reasons


def get_test_rows(splits: list[Split]) -> Array:
    """Return the sorted indices of the test rows of all splits."""
    return np.sort(np.concatenate([test for _, test in splits]))
