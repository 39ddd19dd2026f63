"""The drift monitor: anytime-valid tests on a stream of rows, predictions and labels.

It runs three families of ``EProcess`` tests: of each column's ``DriftStatistics``, of the share of
each predicted category, and of the error rate. A Bonferroni split of the false alarm rate among
them, and among the confidence intervals of their references, keeps the total under 5%.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.hashing import hash_rows
from competent._data.schema import Schema
from competent._estimators.monitor_outcomes import OutcomeEncoder, create_outcome_encoder
from competent._estimators.results.base import BaseResult
from competent._estimators.snapshots import take_snapshot
from competent._numerics.scores import encode_one_hot
from competent._uncertainty.drift_statistics import (
    STATISTICS_PER_COLUMN,
    DriftStatistics,
    replace_singleton_categories,
)
from competent._uncertainty.e_process import EProcess, estimate_null_intervals
from competent._uncertainty.ood.detector import MIN_IMPORTANCE
from competent._uncertainty.risk_control import MaxError, get_error_limits
from competent._utils.array_specs import ArraySpec, Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, InputData, Matrix, Predictions, require_not_none
from competent.evidence import LEARNING_ROWS

# The significance level of each family. Its reference intervals take half as much again, which
# makes 4.5% in all.
_COLUMN_LEVEL, _PREDICTION_LEVEL, _ERROR_LEVEL = 0.02, 0.005, 0.005
# Reference predictions are out of fold. Refitting the members on all rows may move the share of a
# category by this fraction.
_REFIT_TOLERANCE = 0.1
# Limits on rows times columns, which bound memory.
_MAX_REFERENCE_SIZE, _MAX_CHUNK_SIZE = 2_000_000, 200_000
_MAX_UNLABELLED_ROWS = 2**16


class MonitorInput(NamedTuple):
    """What a model can tell its monitor about some rows. Each field is None if it cannot."""

    values: Matrix | None
    row_count: int | None
    decide: Callable[[MaxError], BaseResult] | None
    """Predicts the rows without calling a paid member."""


class Monitor(Serializable, type_name="Monitor"):
    """Detects drift in new rows, in their predictions, and in the error rate.

    ``monitor()`` makes one. Its tests are anytime-valid: however often it is read, the probability
    of any alarm on an unchanged stream is under 5%. An alarm stays raised. ``save`` and ``load``
    keep it, with its model.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from competent import DynamicClassifier
    >>> X, y = make_classification(1500, 4, random_state=0)
    >>> monitor = DynamicClassifier("fast").fit(X[:1000], y[:1000]).monitor()
    >>> monitor.update(X[1000:], y[1000:]).drifted
    False
    >>> monitor.update(X[1000:] + [0, 0, 2, 0]).to_frame()["drifted"].tolist()
    [False, False, True, False]
    """

    _model: Any
    _max_error: Any
    _statistics: DriftStatistics
    _importance: Annotated[Array, float_array(None)]
    _column_tests: EProcess
    _prediction_tests: EProcess
    _error_tests: EProcess  # one for each category if ``_max_error`` is a mapping, and else one
    _reference_shares: Annotated[Array, float_array(None)]
    _counts: Annotated[Array, float_array(2, None)]  # of predictions and of errors, by category
    _unlabelled_hashes: Annotated[Array, ArraySpec(np.uint64, (None,))]

    def __init__(self, model: Any, max_error: MaxError = None) -> None:
        self._model, self._max_error = take_snapshot(model), max_error
        self._encoder.check_max_error(max_error)
        ensemble, categories = self._model.ensemble_, self._encoder.categories
        reference = ensemble.recent or ensemble.evidence
        # The stream is assumed to have clusters of the same sizes as the reference.
        cluster_sizes = np.bincount(reference.units())
        independent_share = float(cluster_sizes.sum() / (cluster_sizes @ cluster_sizes))

        table = _get_monitored_values(reference.table, len(reference))
        self._statistics = DriftStatistics.fit(reference.schema, table)
        self._importance = np.empty(0)
        if table.shape[1]:
            table = replace_singleton_categories(reference.schema, table)
            self._importance = require_not_none(ensemble.ensure_calibrated().detector).importance
        self._column_tests = _start_column_tests(
            self._statistics, table, self._importance, independent_share
        )

        predicted, is_error = self._encoder.encode_held_out()
        weights = ensemble.split.calibration_set.sample_weights
        self._reference_shares = np.bincount(predicted, weights, len(categories)) / weights.sum()
        self._prediction_tests = _start_prediction_tests(
            predicted, weights, self._reference_shares, independent_share
        )
        self._error_tests = _start_error_tests(
            max_error, categories, is_error, weights, independent_share
        )
        self._counts = np.zeros((2, len(categories)))
        self._unlabelled_hashes = np.empty(0, np.uint64)

    @property
    def n_rows(self) -> int:
        """The number of rows seen so far."""
        return self._column_tests.row_count

    @property
    def n_labels(self) -> int:
        """The number of labels seen so far, of rows that were answered."""
        return self._error_tests.row_count

    @property
    def drifted(self) -> bool:
        """Whether a column or the share of a prediction has drifted, or the error is exceeded."""
        return any(tests.alarm_rows.any() for tests in self._all_tests)

    @property
    def error_exceeded(self) -> bool:
        """Whether the error rate exceeds ``max_error`` or, without one, the held-out error rate."""
        return bool(self._error_tests.alarm_rows.any())

    def update(
        self,
        X: InputData | None,
        y: ArrayLike | None = None,
        *,
        outputs: Predictions | None = None,
        decision: BaseResult | None = None,
    ) -> Self:
        """Add rows, in the order in which they arrived.

        Parameters
        ----------
        X : table, record or list of documents
            As for ``decide``.
        y : array of shape (n_rows,), or None
            Their labels, with None or NaN where one is missing. When labels arrive later, pass
            the rows again with them: those among the last 65,536 are not counted twice.
        outputs : dict, frame or None
            For a ``Selector``, the members' predictions.
        decision : Decision, Estimate or None
            The model's result for these rows, so that it is not computed again. Remote members are
            never called: without a decision, only the columns are then tested.

        Returns
        -------
        self
        """
        values, row_count, decide = self._model._prepare_monitor_input(X, outputs)
        if decision is None and decide is not None:
            decision = decide(self._max_error)
        if decision is None:
            if row_count is None or y is not None:
                raise ValueError(
                    "The monitor needs the predictions for these rows, and cannot compute them; "
                    "pass decision= or outputs=."
                )
            self._update_tests(_get_monitored_values(values, row_count), None, None, None)
            return self
        if row_count not in (None, len(decision)):
            raise ValueError(
                f"X has {row_count} rows but decision has {len(decision)}; pass the decision for "
                "these rows."
            )
        predicted, actual = self._encoder.encode(decision, y)
        table = _get_monitored_values(values, len(decision))
        self._update_tests(table, predicted, actual, decision.abstained)
        return self

    def to_frame(self) -> pd.DataFrame:
        """Return the state of each column.

        Returns
        -------
        frame with a line for each column, by name
            Whether it has ``drifted``; the kind of ``change`` that was detected first, and
            ``at_row``, from 1; its ``importance`` as a share; and whether that is enough that it
            ``matters``.
        """
        schema, tests = self._schema, self._find_first_alarms()
        alarm_rows = self._column_tests.alarm_rows[tests]
        changes = [
            self._statistics.get_name(schema, test).change if alarm_row else ""
            for test, alarm_row in zip(tests, alarm_rows)
        ]
        input_indices = schema.input_indices[: self._statistics.column_count]
        importance = np.bincount(input_indices, self._importance).astype(float)
        columns = {
            "drifted": alarm_rows > 0,
            "change": np.array(changes, str),
            "at_row": pd.arrays.IntegerArray(alarm_rows, alarm_rows == 0),
            "importance": importance,
            "matters": importance >= MIN_IMPORTANCE,
        }
        return pd.DataFrame(columns, pd.Index(schema.input_keys, name="column")[: len(tests)])

    def answers(self) -> pd.DataFrame:
        """Return the distribution of the predictions.

        Returns
        -------
        frame with a line for each class or, in regression, for the low, middle and high tercile
            The ``usual_share`` of rows that get this prediction, its ``share`` so far, and whether
            that has ``drifted``.
        """
        prediction_counts, _ = self._counts
        columns = {
            "usual_share": self._reference_shares,
            "share": prediction_counts / (prediction_counts.sum() or np.nan),
            "drifted": self._prediction_tests.alarm_rows > 0,
        }
        return pd.DataFrame(columns, pd.Index(self._encoder.categories, name="answer"))

    def sentences(self) -> list[str]:
        """Describe each alarm.

        Returns
        -------
        list of str
        """
        sentences = []
        for test, column in zip(self._find_first_alarms(), self.to_frame().itertuples()):
            if column.drifted:
                statistic = self._statistics.get_name(self._schema, test).description
                change = self._column_tests.describe_alarm(test)
                relevance = "depends on" if column.matters else "hardly uses"
                sentences.append(
                    f"Column {column.Index!r}: {statistic} {change}. The model {relevance} it."
                )
        for test, answer in enumerate(self.answers().itertuples()):
            if answer.drifted:
                sentences.append(
                    f"Prediction {answer.Index!r}: its share "
                    f"{self._prediction_tests.describe_alarm(test)}, from {answer.usual_share:.3g} "
                    "on held-out rows."
                )
        if self.error_exceeded:
            limit = (
                "on held-out rows" if self._max_error is None else f"max_error={self._max_error}"
            )
            _, error_counts = self._counts
            sentences.append(
                f"The {self._encoder.error_name} has been higher than {limit}: "
                f"{error_counts.sum() / self.n_labels:.1%} so far."
            )
        return sentences

    def __repr__(self) -> str:
        status = "drift" if self.drifted else "no drift"
        header = f"<Monitor of {self.n_rows:,} rows and {self.n_labels:,} labels: {status}>"
        return "\n".join([header, *self.sentences()])

    @cached_property
    def _encoder(self) -> OutcomeEncoder:
        return create_outcome_encoder(self._model.ensemble_)

    @property
    def _schema(self) -> Schema:
        return self._model.ensemble_.evidence.schema

    @property
    def _all_tests(self) -> tuple[EProcess, EProcess, EProcess]:
        return self._column_tests, self._prediction_tests, self._error_tests

    def _update_tests(
        self, table: Array, predicted: Array | None, actual: Array | None, abstained: Array | None
    ) -> None:
        """Add encoded rows. ``predicted`` and ``actual`` are as in ``Outcomes``."""
        prediction_counts, error_counts = self._counts
        category_count = len(prediction_counts)
        new_rows = np.flatnonzero(self._register_rows(table, predicted, actual))
        chunk_size = max(_MAX_CHUNK_SIZE // (table.shape[1] + category_count), 1)
        for rows in np.split(new_rows, range(chunk_size, len(new_rows), chunk_size)):
            self._column_tests.update(self._statistics.transform(table[rows]))
            if predicted is not None:
                one_hot = encode_one_hot(predicted[rows], category_count)
                self._prediction_tests.update(one_hot)
                prediction_counts += one_hot.sum(axis=0)
        if predicted is None or actual is None:
            return
        is_counted = ~np.isnan(actual)
        if self._max_error is not None:  # which limits the error of the answered rows alone
            is_counted &= ~require_not_none(abstained)
        predicted, actual = predicted[is_counted], actual[is_counted].astype(int)
        self._error_tests.update(self._compute_error_statistics(predicted, actual))
        error_counts += np.bincount(predicted, predicted != actual, category_count)

    def _compute_error_statistics(self, predicted: Array, actual: Array) -> Array:
        """Return each row's statistic in each error test; shape (row_count, test_count)."""
        limits = self._error_tests.null_intervals[:, 1]
        errors = (predicted != actual)[:, None] * 1.0
        if isinstance(self._max_error, Mapping):
            return np.where(encode_one_hot(predicted, len(limits)), errors, np.nan)
        class_costs = self._model.ensemble_.evidence.mistake_costs
        if class_costs is None or self._max_error is None:
            return errors
        # The weighted error exceeds the limit just if the mean of this statistic does. A label of
        # no known class has the index -1, and gets the highest weight.
        weights = np.r_[class_costs / class_costs.max(), 1][actual, None]
        return limits + (errors - limits) * weights

    def _register_rows(self, table: Array, predicted: Array | None, actual: Array | None) -> Array:
        """Mark the rows that are new, and remember the hashes of those without a label.

        A row that is passed with ``y`` is not new if it was passed without a label before.
        """
        has_columns = table.shape[1] > 0
        hashes = hash_rows(table if has_columns or predicted is None else predicted[:, None] * 1.0)
        is_new, pending = np.ones(len(hashes), bool), self._unlabelled_hashes
        if actual is not None:
            is_new = ~_match_one_to_one(hashes, pending)
            pending = pending[~_match_one_to_one(pending, hashes[~is_new])]
            hashes = hashes[np.isnan(actual)]
        self._unlabelled_hashes = np.concatenate([pending, hashes])[-_MAX_UNLABELLED_ROWS:]
        return is_new

    def _find_first_alarms(self) -> Array:
        """Return, for each input column, the index of the test that raised an alarm first.

        A vector column has the tests of all its components. Without an alarm, it is any of them.
        """
        alarm_rows = self._column_tests.alarm_rows
        input_indices = self._schema.input_indices[: self._statistics.column_count]
        test_inputs = np.repeat(input_indices, STATISTICS_PER_COLUMN)
        order = np.lexsort((np.where(alarm_rows > 0, alarm_rows, np.inf), test_inputs))
        _, first_positions = np.unique(test_inputs[order], return_index=True)
        return order[first_positions]

    def _has_same_reference(self, other: Self) -> bool:
        """Return whether both monitors test the same null hypotheses."""
        return all(
            first.test_count == second.test_count
            and np.allclose(first.null_intervals, second.null_intervals)
            for first, second in zip(self._all_tests, other._all_tests)
        )

    def _validate_state(self, dimensions: Dimensions) -> None:
        column_count = _get_monitored_values(self._model.ensemble_.evidence.table, 0).shape[1]
        category_count = len(self._encoder.categories)
        limit_count = category_count if isinstance(self._max_error, Mapping) else 1
        for field, actual, expected in [
            ("_statistics", self._statistics.column_count, column_count),
            ("_importance", len(self._importance), column_count),
            ("_column_tests", self._column_tests.test_count, column_count * STATISTICS_PER_COLUMN),
            ("_reference_shares", len(self._reference_shares), category_count),
            ("_counts", self._counts.shape[1], category_count),
            ("_prediction_tests", self._prediction_tests.test_count, category_count),
            ("_error_tests", self._error_tests.test_count, limit_count),
        ]:
            require(actual == expected, f"`{field}` must have {expected} entries; got {actual}")


def _start_column_tests(
    statistics: DriftStatistics, table: Array, importance: Array, independent_share: float
) -> EProcess:
    sample = table[:: 1 + max(len(table) // LEARNING_ROWS, table.size // _MAX_REFERENCE_SIZE)]
    # Half of the level is divided by importance, so that important columns are detected soonest.
    shares = (importance + 1 / max(table.shape[1], 1)).repeat(STATISTICS_PER_COLUMN)
    levels = _COLUMN_LEVEL * shares / (shares.sum() or 1)
    intervals = estimate_null_intervals(
        statistics.transform(sample), np.ones(len(sample)), independent_share, levels / 2
    )
    return EProcess.start(intervals, levels, independent_share)


def _start_prediction_tests(
    predicted: Array, weights: Array, shares: Array, independent_share: float
) -> EProcess:
    levels = np.full(len(shares), _PREDICTION_LEVEL / len(shares))
    one_hot = encode_one_hot(predicted, len(shares)) * 1.0
    intervals = estimate_null_intervals(one_hot, weights, independent_share, levels / 2)
    slack = _REFIT_TOLERANCE * np.outer(np.minimum(shares, 1 - shares), [-1, 1])
    return EProcess.start(intervals + slack, levels, independent_share)


def _start_error_tests(
    max_error: MaxError,
    categories: Array,
    is_error: Array,
    weights: Array,
    independent_share: float,
) -> EProcess:
    """Start one-sided tests, of ``max_error`` or else of a bound on the held-out error rate."""
    if max_error is None:
        errors, levels = is_error[:, None] * 1.0, np.array([_ERROR_LEVEL / 2])
        limits = estimate_null_intervals(errors, weights, independent_share, levels)[:, 1]
    elif isinstance(max_error, Mapping):
        limits = get_error_limits(max_error, categories)
    else:
        limits = get_error_limits(max_error, categories)[:1]
    # A limit of 1 cannot be exceeded, so it takes no share of the level.
    levels = np.full(len(limits), _ERROR_LEVEL / max(int(np.sum(limits < 1)), 1))
    intervals = np.column_stack([np.zeros(len(limits)), limits])
    return EProcess.start(intervals, levels, independent_share)


def _get_monitored_values(table: Matrix | None, row_count: int) -> Array:
    """Return a dense ``table``. Sparse input, like input without columns, has none to monitor."""
    return table if isinstance(table, np.ndarray) else np.empty((row_count, 0))


def _match_one_to_one(keys: Array, candidates: Array) -> Array:
    """As ``np.isin``, but each candidate matches only one key: the earliest that is unmatched."""
    shared = np.sort(candidates[np.isin(candidates, keys)])
    if not len(shared):
        return np.zeros(len(keys), bool)
    earlier_repeats = pd.Series(keys).groupby(keys).cumcount().to_numpy()
    return earlier_repeats < shared.searchsorted(keys, "right") - shared.searchsorted(keys)
