"""Fitting a preset pool: choosing rows and folds, encoding the table, and running each learner."""

import warnings
import zlib
from functools import partial
from numbers import Integral
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from competent._data.features.encoder import EncodedTable, FeatureEncoder
from competent._data.tasks.base import MemberOutput
from competent._numerics.sampling import assign_folds
from competent._numerics.tuning import MAX_NESTED_ROWS
from competent._pool.cross_fitting import Candidate, CrossFitResult
from competent._pool.learners.base import Fold, Learner, Problem
from competent._pool.learners.objectives import create_objective
from competent._pool.learners.presets import get_preset
from competent._pool.member import Member
from competent._pool.preset_member import make_preset_member
from competent._pool.splits import Split, make_evidence_splits
from competent._pool.training_data import TrainingData
from competent._utils.deadline import Deadline
from competent._utils.parallel import limit_blas_threads
from competent._utils.types import Array, CVSpec, require_not_none

_SUFFICIENT_EVIDENCE_ROWS = 50_000  # once folds have tested so many rows, the rest are skipped
_MIN_RELATIVE_WEIGHT = 1e-12

# Heuristics for a time limit.
_VALUES_PER_SECOND = 150_000  # rows times columns that the whole pool fits
_MIN_COUNTED_COLUMNS = 30
_MIN_SAMPLE_ROWS, _MIN_STRATUM_ROWS = 1000, 5
_TEXT_LENGTH_SAMPLE_ROWS = 200
_MAX_TIME_DIVISOR = 3  # a core learner gets at least a third of the remaining time
_EXTRA_TIME_FRACTION = 0.6


class PresetTrainer:
    """Prepares the ``problem`` of a preset's learners, and turns their results into members.

    Attributes
    ----------
    splits : list of Split
        Those that the learners use, as indices into ``data``.
    """

    def __init__(
        self,
        preset_name: str,
        data: TrainingData,
        cv: CVSpec,
        n_jobs: int | None,
        deadline: Deadline,
    ) -> None:
        self._preset = get_preset(preset_name, data.task, data.table.schema)
        self._data, self._has_time_limit = data, deadline.is_set
        rows, self.splits = _select_rows_and_splits(data, cv, deadline)
        self.problem = self._build_problem(rows, n_jobs)

    def get_candidates(self) -> list[Candidate]:
        """Return the members to try, in order, each with its fraction of the remaining time."""
        core, extra = self._preset.select_learners(self.problem)
        candidates = []
        for index, (name, learner) in enumerate(core.items()):
            time_fraction = 1 / min(len(core) - index, _MAX_TIME_DIVISOR)
            candidates.append(
                Candidate(name, partial(self.fit_member, name, learner), time_fraction)
            )
        if self._has_time_limit:
            candidates += [
                Candidate(name, partial(self.fit_member, name, learner), _EXTRA_TIME_FRACTION)
                for name, learner in extra.items()
            ]
        return candidates

    def fit_member(self, name: str, learner: Learner, deadline: Deadline) -> CrossFitResult:
        start = perf_counter()
        objective, classes = self.problem.objective, self._data.task.known_classes
        seed = zlib.crc32(name.encode(), self._data.seed) >> 2  # leaves room below 2**31
        # One BLAS thread, or the number of threads would change what a network learns.
        with (
            limit_blas_threads(),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            operation, fold_predictions = learner.cross_fit(self.problem, seed, deadline)
        if not all(np.isfinite(predictions).all() for predictions in fold_predictions):
            raise ArithmeticError("its out-of-fold predictions contain NaN or infinity")
        graph = objective.decode_operation(operation)
        member = Member(name, make_preset_member(self.problem.encoder.schema, graph, classes))
        member.has_probabilities &= learner.has_probabilities
        member.fit_seconds = perf_counter() - start
        fold_outputs = [
            MemberOutput(objective.decode_predictions(predictions), None, classes)
            for predictions in fold_predictions
        ]
        return CrossFitResult(member, fold_outputs, 0.0)  # compilation measures its latency

    def _build_problem(self, rows: Array, n_jobs: int | None) -> Problem:
        """Encode the ``rows`` of the data. The problem's row indices refer to those."""
        data, all_rows = self._data, np.arange(len(rows))
        table = data.table if len(rows) == data.table.row_count else data.table.take(rows)
        strata, independent_rows = data.strata[rows], all_rows
        if data.cluster_ids is not None:
            independent_rows = np.sort(np.unique(data.cluster_ids[rows], return_index=True)[1])
        with limit_blas_threads():
            encoder = FeatureEncoder.fit(
                table, strata, independent_rows, self._preset.reinterprets_columns
            )
        weights = np.ones(len(rows)) if data.sample_weight is None else data.sample_weight[rows]
        weights = (weights / weights.max()).clip(_MIN_RELATIVE_WEIGHT)

        def assign_unstratified_folds(indices: Array, fold_count: int) -> Array:
            return data.assign_folds(rows[indices], fold_count, by_class=False)

        return Problem(
            encoded=EncodedTable(encoder, table),
            objective=create_objective(data.task),
            labels=data.task.encode(data.labels[rows]),
            weights=weights / weights.mean(),
            strata=strata,
            folds=[
                Fold(rows.searchsorted(train), rows.searchsorted(test))
                for train, test in self.splits
            ],
            full_fold=Fold(all_rows, all_rows[:0]),
            assign_folds=assign_unstratified_folds,
            n_jobs=n_jobs,
        )


def _select_rows_and_splits(
    data: TrainingData, cv: CVSpec, deadline: Deadline
) -> tuple[Array, list[Split]]:
    """Return the indices of the rows to use, and the splits restricted to them."""
    all_splits, row_count = make_evidence_splits(cv, data), len(data.labels)
    is_used = np.ones(row_count, bool) if data.sample_weight is None else data.sample_weight > 0
    if deadline.is_set:
        is_used &= _sample_affordable_rows(data, deadline.remaining_seconds)
    splits = _restrict_splits(all_splits, is_used)
    if not splits:
        is_used = np.ones(row_count, bool)
        splits = _restrict_splits(all_splits, is_used)
    if isinstance(cv, Integral):
        tested_counts = np.cumsum([len(test) for _, test in splits])
        splits = splits[: 1 + tested_counts.searchsorted(_SUFFICIENT_EVIDENCE_ROWS)]
    if len(splits) == 1:
        splits = _halve_test_rows(splits[0], data)
    return np.flatnonzero(is_used), splits


def _restrict_splits(splits: list[Split], is_used: Array) -> list[Split]:
    restricted = [(train[is_used[train]], test[is_used[test]]) for train, test in splits]
    return [(train, test) for train, test in restricted if len(train) and len(test)]


def _halve_test_rows(split: Split, data: TrainingData) -> list[Split]:
    """Return two splits with the same training rows, so that each half tunes the other's members.

    On more than ``MAX_NESTED_ROWS`` test rows the bias of one choice is not worth another fit.
    """
    train, test = split
    if len(test) > MAX_NESTED_ROWS:
        return [split]
    halves = data.assign_folds(test, 2)
    return [(train, test[halves == half]) for half in np.unique(halves)]


def _sample_affordable_rows(data: TrainingData, seconds: float) -> Array:
    """Return the mask of a stratified sample that the pool can fit in about ``seconds``."""
    row_count, table, strata = len(data.labels), data.table, data.strata
    sample = table.take(slice(None, None, 1 + row_count // _TEXT_LENGTH_SAMPLE_ROWS))
    character_count = sum(
        pd.Series(sample.get_raw_column(column)).astype(str).str.len().sum()
        for column in table.schema.text_columns
    )
    # A character costs about as much as a column, and a class as two.
    value_count = require_not_none(table.values).size / row_count  # nonzero ones, if sparse
    row_cost = value_count + character_count / sample.row_count + 2 * data.task.output_count
    affordable_rows = seconds * _VALUES_PER_SECOND / max(row_cost, _MIN_COUNTED_COLUMNS)
    fraction = min(max(affordable_rows, _MIN_SAMPLE_ROWS) / row_count, 1)

    # With one fold for each row, the fold indices order the rows by stratum and then at random.
    ranks = assign_folds(strata, np.arange(row_count), row_count, data.seed)
    stratum_sizes = np.bincount(strata)
    ranks_in_stratum = ranks - (stratum_sizes.cumsum() - stratum_sizes)[strata]
    return ranks_in_stratum < np.maximum(fraction * stratum_sizes, _MIN_STRATUM_ROWS)[strata]
