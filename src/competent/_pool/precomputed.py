"""Members that exist only as predictions, which the user passes to a ``Selector``.

``PrecomputedPredictions`` records each member's format at fit. In every later call it parses the
predictions to arrays, from which an ``OutputSource`` fills the outputs of each chunk.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.containers import get_column_names
from competent._data.outputs import FAILED, SUCCEEDED, Outputs, OutputSource
from competent._data.tasks.base import Task
from competent._data.tasks.labels import check_labels, encode_labels
from competent._data.tasks.output_recording import (
    INVALID_PROBABILITY_MESSAGE,
    raise_member_error,
    store_probabilities,
)
from competent._data.tasks.regression import INVALID_NUMBER_MESSAGE
from competent._pool.prediction_formats import PredictionFormat, split_confidences
from competent._pool.prediction_parser import (
    NO_CLASS,
    NumberParser,
    PredictionParser,
    create_parser,
    encode_member_labels,
    find_member_classes,
    infer_column_classes,
)
from competent._pool.remote.member import RemoteMember, fetch_evidence
from competent._pool.remote.on_demand import find_remote_outputs, is_function, require_input_rows
from competent._utils.array_specs import Dimensions, any_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Predictions, RowContainer, RowIndexer, require_not_none
from competent._utils.validation import format_values


class _InferredFormat(NamedTuple):
    """A member's format at fit, and its classes: its probability columns or its distinct labels."""

    prediction_format: PredictionFormat
    classes: Array | None


class _MemberGroup(NamedTuple):
    """Members with the same probability columns, which are stored in one vectorized step.

    ``class_indices`` has the class of each column, and is None for members that give labels.
    """

    class_indices: Array | None
    member_indices: Array


@dataclass(eq=False, repr=False)
class PrecomputedPredictions(Serializable, type_name="PrecomputedPredictions"):
    """The format of each member's predictions, learned at fit.

    Attributes
    ----------
    member_keys : list
        The keys of the user's ``outputs``, in member order.
    column_classes : list of arrays or None
        For each member, the class of each column of its parsed predictions. None for a member
        that gives labels or numbers.
    has_confidences : list of bool
        Whether each member gives labels with confidences.
    dropped_keys : list
        Members that were pruned after fit. Their predictions are accepted and ignored.
    """

    task: Task
    member_keys: list[Any]
    column_classes: list[Annotated[Array, any_array(None)] | None]
    has_confidences: list[bool]
    dropped_keys: list[Any]

    @classmethod
    def from_predictions(
        cls, predictions: Predictions, task: Task, classes: ArrayLike | None, X: RowContainer
    ) -> tuple[Self, Predictions]:
        """Infer the formats, and add to ``task`` the classes that only members predict.

        ``classes`` is the order of unnamed probability columns. Members that are functions are
        called on ``X``; the second result is ``predictions`` with their results in their stead.
        """
        member_keys, remotes = get_member_keys(predictions), find_remote_outputs(predictions)
        class_order = _check_class_order(classes, task)

        inferred: dict[Hashable, _InferredFormat] = {}
        for key in member_keys:
            if key not in remotes:
                inferred[key] = _infer_member_format(str(key), predictions[key], task, class_order)
                task = _add_member_classes(task, str(key), inferred[key].classes)

        # Functions come last, so that nothing is billed if another member's input is invalid.
        if remotes:
            remote_by_name = {str(key): remote for key, remote in remotes.items()}
            fetched = fetch_evidence(remote_by_name, require_input_rows(X), class_order)
            predictions = {key: predictions[key] for key in member_keys}
            for key in remotes:
                member, supports, _ = fetched[str(key)]
                predictions[key] = member.parser.to_predictions(supports)
                inferred[key] = _InferredFormat(member.prediction_format, class_order)
                task = _add_member_classes(task, member.name, class_order)

        formats = [inferred[key] for key in member_keys]
        column_classes = [_get_column_classes(member_format, task) for member_format in formats]
        has_confidences = [prediction_format == "confidences" for prediction_format, _ in formats]
        return cls(task, member_keys, column_classes, has_confidences, []), predictions

    @cached_property
    def names(self) -> list[str]:
        return [str(key) for key in self.member_keys]

    def select_members(self, member_indices: Array) -> PrecomputedPredictions:
        kept_keys = [self.member_keys[index] for index in member_indices]
        return PrecomputedPredictions(
            self.task,
            kept_keys,
            [self.column_classes[index] for index in member_indices],
            [self.has_confidences[index] for index in member_indices],
            self.dropped_keys + [key for key in self.member_keys if key not in kept_keys],
        )

    def _get_format(self, member_index: int) -> PredictionFormat:
        if self.task.known_classes is None:
            return "numbers"
        if self.has_confidences[member_index]:
            return "confidences"
        return "labels" if self.column_classes[member_index] is None else "probabilities"

    def create_remote_members(
        self, predictions: Predictions, classes: ArrayLike | None
    ) -> dict[int, RemoteMember]:
        """Return the members that are functions in this call, by member index."""
        members = {}
        for key, remote in find_remote_outputs(predictions).items():
            if key not in self.member_keys:
                continue
            index = self.member_keys.index(key)
            prediction_format, member_classes = self._get_format(index), self.task.known_classes
            if prediction_format == "probabilities":
                # A function's columns follow classes=, whatever order a frame had at fit.
                class_order = require_not_none(_check_class_order(classes, self.task))
                is_predicted = np.isin(class_order, require_not_none(self.column_classes[index]))
                member_classes = class_order[is_predicted]
            members[index] = RemoteMember(str(key), remote, member_classes, prediction_format)
        return members

    def parse_predictions(
        self, predictions: Predictions, row_count: int | None, classes: ArrayLike | None
    ) -> list[Array]:
        """Check the names, lengths and formats of ``predictions``, and return them as arrays.

        Each has shape (n_rows,) for labels and numbers, and else (n_rows, n_columns). That of a
        function is all NaN. ``classes`` is the order of unnamed probability columns.
        """
        keys = get_member_keys(predictions)
        if keys != self.member_keys and set(keys) - set(self.dropped_keys) != set(self.member_keys):
            raise ValueError(
                f"outputs has the members {format_values(keys)}; expected those seen at fit, "
                f"{format_values(self.member_keys)}."
            )
        class_order = None if classes is None else tuple(check_labels(classes).tolist())
        arrays = []
        for key, parser in zip(self.member_keys, self._get_parsers(class_order)):
            values = predictions[key]
            is_array = type(values) is np.ndarray and values.ndim > 0
            if is_array and values.shape[1:] == parser.passthrough_row_shape:
                array = values
            elif is_function(values):
                array = np.broadcast_to(np.nan, (require_not_none(row_count), *parser.row_shape))
            else:
                array = parser.parse(values, row_count)

            if row_count is None:
                row_count = len(array)
            elif len(array) != row_count:
                raise ValueError(
                    f"Member {parser.member_name!r} has {len(array)} predictions for {row_count} "
                    "rows; pass one for each row."
                )
            arrays.append(array)
        return arrays

    @cached_property
    def _parsers_by_class_order(self) -> dict[tuple[Any, ...] | None, list[PredictionParser]]:
        return {}

    def _get_parsers(self, class_order: tuple[Any, ...] | None) -> list[PredictionParser]:
        """Return each member's parser. They are cached, for the latency of single rows."""
        if class_order not in self._parsers_by_class_order:
            parsers = []
            for index, name in enumerate(self.names):
                columns = self.column_classes[index]
                classes = self.task.known_classes if columns is None else columns
                parsers.append(create_parser(name, self._get_format(index), classes, class_order))
            self._parsers_by_class_order[class_order] = parsers
        return self._parsers_by_class_order[class_order]

    def create_outputs(self, arrays: list[Array], rows: slice) -> Outputs:
        """Return lazy outputs for some ``rows`` of the result of ``parse_predictions``."""
        if rows.start or rows.stop != len(arrays[0]):
            arrays = [array[rows] for array in arrays]
        source_type = _ClassificationSource if self.task.is_classification else _RegressionSource
        source = source_type(self, arrays)
        return Outputs(len(arrays[0]), len(arrays), self.task.output_count, source)

    @cached_property
    def member_groups(self) -> list[_MemberGroup]:
        members_by_columns: dict[tuple[int, ...] | None, list[int]] = {}
        for member_index, classes in enumerate(self.column_classes):
            columns = None if classes is None else tuple(self.task.encode(classes).tolist())
            members_by_columns.setdefault(columns, []).append(member_index)
        return [
            _MemberGroup(None if columns is None else np.array(columns), np.array(member_indices))
            for columns, member_indices in members_by_columns.items()
        ]

    @override
    def _validate_state(self, dimensions: Dimensions) -> None:
        # Grouping also raises for a column whose class the task does not have.
        grouped_count = sum(len(group.member_indices) for group in self.member_groups)
        require(
            len(self.member_keys) == grouped_count == len(self.has_confidences),
            "needs one entry of column_classes and has_confidences for each of "
            f"{len(self.member_keys)} member_keys; got {grouped_count} and "
            f"{len(self.has_confidences)}",
        )


def _check_class_order(classes: ArrayLike | None, task: Task) -> Array | None:
    """Return the order of unnamed probability columns; None for regression."""
    if classes is None:
        return task.known_classes
    class_order = check_labels(classes)
    if len(np.unique(class_order)) < len(class_order):
        raise ValueError(f"classes={format_values(class_order)} repeats a class; list each once.")
    return class_order


def _infer_member_format(
    member_name: str, predictions: RowContainer, task: Task, class_order: Array | None
) -> _InferredFormat:
    if class_order is None:
        _require_any_prediction(member_name, predictions)
        return _InferredFormat("numbers", None)

    values, confidences = split_confidences(member_name, predictions)
    _require_any_prediction(member_name, values)
    if confidences is None:
        column_classes = infer_column_classes(member_name, values, class_order)
        if column_classes is not None:
            return _InferredFormat("probabilities", column_classes)

    labels = np.asarray(values).ravel()
    member_classes = find_member_classes(labels, require_not_none(task.known_classes))
    return _InferredFormat("labels" if confidences is None else "confidences", member_classes)


def _require_any_prediction(member_name: str, values: RowContainer) -> None:
    if pd.isna(np.asarray(values)).all():
        raise ValueError(
            f"Member {member_name!r} has NaN or None for every row; remove it from outputs."
        )


def _add_member_classes(task: Task, member_name: str, classes: Array | None) -> Task:
    if classes is None:
        return task
    if classes.dtype == object:  # which would otherwise spread to the task's classes
        classes = np.array(classes.tolist())
    return task.with_member_classes(classes, member_name)


def _get_column_classes(member_format: _InferredFormat, task: Task) -> Array | None:
    match member_format.prediction_format:
        case "probabilities":
            return member_format.classes
        case "confidences":
            return task.known_classes
        case _:
            return None


class _ArraySource(OutputSource):
    """Outputs that are read from parsed predictions, on the rows ``row_indices`` or on all.

    Reading is cheap, so ``fill`` reads all members at once, whichever are needed.
    """

    def __init__(
        self,
        precomputed: PrecomputedPredictions,
        arrays: list[Array],
        row_indices: Array | None = None,
    ) -> None:
        self.precomputed, self.arrays, self.row_indices = precomputed, arrays, row_indices

    @override
    def take(self, rows: RowIndexer) -> Self:
        # The arrays are indexed only if they are read, which a subset often never is.
        all_rows = np.arange(len(self.arrays[0])) if self.row_indices is None else self.row_indices
        return type(self)(self.precomputed, self.arrays, all_rows[rows])

    def _get_arrays(self, member_indices: Array) -> list[Array]:
        arrays = self.arrays
        if len(member_indices) < len(arrays):
            arrays = [arrays[index] for index in member_indices.tolist()]
        return arrays if self.row_indices is None else [array[self.row_indices] for array in arrays]


class _ClassificationSource(_ArraySource):
    @override
    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        rows = np.arange(len(outputs.states))
        for class_indices, member_indices in self.precomputed.member_groups:
            if class_indices is not None:
                if not outputs.has_all_labels:
                    self._store_probabilities(outputs, rows, member_indices, class_indices)
                continue
            if not outputs.has_all_labels:
                self._store_labels(outputs, member_indices)
            if with_supports:
                labels = outputs.label_buffer[:, member_indices]
                outputs.get_support_buffer()[rows[:, None], member_indices, labels] = labels >= 0
        outputs.has_all_labels = True

    def _store_labels(self, outputs: Outputs, member_indices: Array) -> None:
        arrays = self._get_arrays(member_indices)
        classes = require_not_none(self.precomputed.task.known_classes)
        # Shape (n_members, n_rows). Usually every label equals a class, and this is all it takes.
        class_indices = encode_labels(np.array(arrays).ravel(), classes).reshape(len(arrays), -1)
        states: Array | int = SUCCEEDED
        if class_indices.min() == NO_CLASS:
            for position, member_index in enumerate(member_indices):
                name = self.precomputed.names[member_index]
                class_indices[position] = encode_member_labels(name, arrays[position], classes)
            states = np.where(class_indices.T == NO_CLASS, FAILED, SUCCEEDED)
        outputs.label_buffer[:, member_indices] = class_indices.T
        outputs.states[:, member_indices] = states

    def _store_probabilities(
        self, outputs: Outputs, rows: Array, member_indices: Array, class_indices: Array
    ) -> None:
        arrays = self._get_arrays(member_indices)
        if not store_probabilities(outputs, np.array(arrays), member_indices, rows, class_indices):
            return
        # A row that is all NaN is a missing prediction; any other failure is invalid input.
        for member_index, array in zip(member_indices, arrays):
            if pd.notna(array[outputs.failed[:, member_index]]).any():
                raise_member_error(
                    self.precomputed.names[member_index], INVALID_PROBABILITY_MESSAGE
                )


class _RegressionSource(_ArraySource):
    @override
    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        if outputs.has_all_labels:
            return
        names, rows = self.precomputed.names, np.arange(len(outputs.states))
        [(_, member_indices)] = self.precomputed.member_groups
        arrays = self._get_arrays(member_indices)
        values = np.array(arrays)  # shape (n_members, n_rows)
        if values.dtype != np.float64:
            parsers = map(NumberParser, names)
            values = np.array([parser.parse(a, len(rows)) for parser, a in zip(parsers, arrays)])
        if self.precomputed.task.store_outputs(outputs, values[:, :, None], member_indices, rows):
            # NaN is a missing prediction; any other failure is invalid input.
            is_invalid = (outputs.failed.T & ~np.isnan(values)).any(axis=1)
            if is_invalid.any():
                raise_member_error(names[is_invalid.argmax()], INVALID_NUMBER_MESSAGE)
        outputs.has_all_labels = outputs.has_all_supports = True


def get_member_keys(predictions: Predictions | RowContainer) -> list[Hashable]:
    """Return the keys of a dict of predictions, or the column names of a frame."""
    keys = (
        list(predictions.keys()) if hasattr(predictions, "keys") else get_column_names(predictions)
    )
    if not keys:
        raise ValueError("outputs must map at least one member's name to its predictions.")
    return keys


def has_class_predictions(predictions: Predictions) -> bool:
    """Return whether a member has confidences or several columns, which rules out regression."""
    for key in get_member_keys(predictions):
        if not is_function(predictions[key]):
            values, confidences = split_confidences(str(key), predictions[key])
            if confidences is not None or np.shape(values)[1:] not in ((), (1,)):
                return True
    return False


def check_index_order(X: RowContainer, predictions: Predictions) -> None:
    """Raise if predictions have the index of ``X`` in another order. Rows match by position."""
    if not isinstance(X, pd.DataFrame):
        return
    for key in get_member_keys(predictions):
        index = getattr(predictions[key], "index", None)
        # A default index does not identify rows.
        if isinstance(index, pd.Index) and not isinstance(index, pd.RangeIndex):
            is_different = len(index) == len(X) and not index.equals(X.index)
            if is_different and index.isin(X.index).all():
                raise ValueError(
                    f"Member {key!r} has the rows of X in another order; reindex it by X.index."
                )
