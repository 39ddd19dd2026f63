"""The parser of member predictions, for remote members, ``Selector`` and the command line.

``create_parser`` returns one parser for each ``PredictionFormat``. Its two entry points match
labels and convert values by the same rules, and differ in how they treat invalid input:

- ``parse`` reads precomputed predictions and raises, since the user can correct them.
- ``parse_rows`` reads the rows of a remote member and marks each invalid one as failed, since
  the other members can still predict it.
"""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from competent._data.categories import CategoryEncoder
from competent._data.containers import get_column_names
from competent._data.tasks.labels import encode_labels
from competent._data.tasks.output_recording import (
    MAX_PROBABILITY,
    describe_unknown_label,
    raise_member_error,
)
from competent._data.tasks.regression_targets import coerce_to_float
from competent._pool.prediction_formats import (
    PredictionFormat,
    RowPrediction,
    has_default_names,
    is_distribution,
    restore_row_axis,
    split_confidences,
    split_rows,
)
from competent._utils.types import Array, RowContainer, require_not_none
from competent._utils.validation import format_values

NO_CLASS = -1
"""The class index of a label that is missing or matches no class."""
# Keeps a label with confidence 0 ahead of the other classes, by more than the tolerance for ties.
_MIN_CONFIDENCE = 1e-6


class LabelMatcher:
    """Finds a label's class by its value, by its text, or by the spelling rules for categories.

    Those rules ignore case, surrounding whitespace and a final period. A label that would match
    several classes under them matches none, and neither does one of the ``missing_markers``
    unless it is a class itself.
    """

    def __init__(self, classes: Array, missing_markers: Sequence[str] = ()) -> None:
        self._classes, self._missing_markers = classes, missing_markers

    @cached_property
    def _index_by_label(self) -> dict[Hashable, int]:
        """The classes and their text. ``get_index`` adds each spelling that it resolves."""
        by_value = {label: index for index, label in enumerate(self._classes.tolist())}
        by_text = {str(label): index for label, index in by_value.items()}
        for marker in self._missing_markers:
            by_text.pop(marker, None)
        return by_text | by_value

    @cached_property
    def _category_encoder(self) -> CategoryEncoder:
        return CategoryEncoder(self._classes.tolist(), self._missing_markers)

    def get_index(self, label: object) -> int:
        """Return the index of the class of ``label``, or ``NO_CLASS``."""
        index_by_label = self._index_by_label
        if label is None or isinstance(label, list | dict):
            return NO_CLASS
        if label not in index_by_label and isinstance(label, str | int | float):
            category = self._category_encoder.match_category(str(label).strip())
            index_by_label[label] = index_by_label.get(category, NO_CLASS)
        return index_by_label.get(label, NO_CLASS)

    def encode(self, labels: Array) -> Array:
        """Return ``get_index`` of each label. Exact matches of sorted classes are vectorized."""
        class_indices = encode_labels(labels, self._classes)
        unmatched = np.flatnonzero(class_indices == NO_CLASS)
        class_indices[unmatched] = [self.get_index(label) for label in labels[unmatched].tolist()]
        return class_indices


class PredictionParser(ABC):
    """Reads the predictions of one member, which have one format.

    Attributes
    ----------
    member_name : str
        For error messages.
    row_shape : tuple of int
        The shape of one row of the result of ``parse``.
    """

    def __init__(self, member_name: str, row_shape: tuple[int, ...]) -> None:
        self.member_name, self.row_shape = member_name, row_shape

    @property
    @abstractmethod
    def description(self) -> str:
        """The expected format, as a noun phrase for messages."""

    @cached_property
    def passthrough_row_shape(self) -> tuple[int, ...] | None:
        """The row shape of NumPy arrays that need no parsing; None if all need it."""
        return self.row_shape

    @abstractmethod
    def parse(self, predictions: RowContainer, row_count: int | None) -> Array:
        """Return an array of shape (n_rows, *row_shape). Raises if the format is another.

        ``row_count`` is the expected number of rows, if known. It tells one squeezed row from
        several rows.
        """

    @abstractmethod
    def parse_rows(self, rows: list[RowPrediction]) -> Array:
        """Return supports of shape (n_rows, n_outputs), with NaN for missing or invalid rows."""

    def to_predictions(self, supports: Array) -> RowContainer:
        """Convert the result of ``parse_rows`` to precomputed predictions of this format."""
        return supports

    def _check_row_shape(self, array: Array) -> None:
        if array.ndim == 0 or array.shape[1:] != self.row_shape:
            raise ValueError(
                f"Member {self.member_name!r} has shape {array.shape}; pass {self.description} "
                "for each row, as at fit."
            )


def create_parser(
    member_name: str,
    prediction_format: PredictionFormat,
    classes: Array | None,
    class_order: Sequence[Any] | None = None,
) -> PredictionParser:
    """Return the parser of ``prediction_format``. See ``ProbabilityParser`` for the arguments."""
    match prediction_format:
        case "numbers":
            return NumberParser(member_name)
        case "labels":
            return LabelParser(member_name, require_not_none(classes))
        case "confidences":
            return ConfidenceParser(member_name, require_not_none(classes))
        case "probabilities":
            return ProbabilityParser(member_name, require_not_none(classes), class_order)


class NumberParser(PredictionParser):
    """One predicted value for each row, as a number or its text."""

    def __init__(self, member_name: str) -> None:
        super().__init__(member_name, row_shape=())

    @property
    @override
    def description(self) -> str:
        return "a number"

    @override
    def parse(self, predictions: RowContainer, row_count: int | None) -> Array:
        array = _squeeze_column(np.asarray(restore_row_axis(predictions, (), row_count)))
        self._check_row_shape(array)
        numbers = _convert_numbers(array)
        if (is_invalid := np.isnan(numbers) & pd.notna(array)).any():
            raise ValueError(
                f"Member {self.member_name!r} has the prediction "
                f"{format_values(array[is_invalid], 1)}; pass a number, or NaN if it is missing."
            )
        return numbers

    @override
    def parse_rows(self, rows: list[RowPrediction]) -> Array:
        numbers = _convert_numbers(np.fromiter(rows, object))
        return np.where(np.isfinite(numbers), numbers, np.nan)[:, None]


class LabelParser(PredictionParser):
    """One label for each row.

    ``parse`` leaves the labels as they are, so that those of all members can be encoded at once.
    """

    def __init__(self, member_name: str, classes: Array) -> None:
        super().__init__(member_name, row_shape=())
        self.classes = classes

    @property
    @override
    def description(self) -> str:
        return f"a label among {format_values(self.classes)}"

    @override
    def parse(self, predictions: RowContainer, row_count: int | None) -> Array:
        predictions = restore_row_axis(predictions, (), row_count)
        values, _ = split_confidences(self.member_name, predictions)
        labels = _squeeze_column(np.asarray(values))
        self._check_row_shape(labels)
        return labels

    @override
    def parse_rows(self, rows: list[RowPrediction]) -> Array:
        matcher = LabelMatcher(self.classes)
        class_indices = np.array([matcher.get_index(row) for row in rows], np.int64)
        return _compute_supports(class_indices, np.ones(len(rows)), len(self.classes))

    @override
    def to_predictions(self, supports: Array) -> RowContainer:
        return _decode_supports(supports, self.classes)


class ConfidenceParser(PredictionParser):
    """A label and its confidence for each row, which are converted to supports."""

    def __init__(self, member_name: str, classes: Array) -> None:
        super().__init__(member_name, row_shape=classes.shape)
        self.classes = classes

    @property
    @override
    def description(self) -> str:
        return f"a label among {format_values(self.classes)} with a confidence from 0 to 1"

    @cached_property
    @override
    def passthrough_row_shape(self) -> None:
        return None

    @override
    def parse(self, predictions: RowContainer, row_count: int | None) -> Array:
        predictions = restore_row_axis(predictions, (2,), row_count)
        values, confidences = split_confidences(self.member_name, predictions)
        labels = np.asarray(values)
        if _is_missing_column(labels):
            return np.full((len(labels), len(self.classes)), np.nan)
        if confidences is None:
            raise ValueError(
                f"Member {self.member_name!r} has no confidences, but had labels with confidences "
                "at fit; pass both."
            )
        class_indices = encode_member_labels(self.member_name, labels, self.classes)
        return _compute_supports(class_indices, confidences, len(self.classes))

    @override
    def parse_rows(self, rows: list[RowPrediction]) -> Array:
        matcher = LabelMatcher(self.classes)
        class_indices, confidences = np.full(len(rows), NO_CLASS), np.ones(len(rows))
        for row_index, row in enumerate(rows):
            if isinstance(row, list) and len(row) == 2:
                label, confidence = row
                try:
                    confidences[row_index] = confidence or 0
                except TypeError, ValueError:
                    continue
                class_indices[row_index] = matcher.get_index(label)
        return _compute_supports(class_indices, confidences, len(self.classes))

    @override
    def to_predictions(self, supports: Array) -> RowContainer:
        confidences = np.ptp(supports, axis=1).clip(0, 1)
        return _decode_supports(supports, self.classes), confidences


class ProbabilityParser(PredictionParser):
    """Class probabilities: by position, by class name, or of one of two classes.

    Parameters
    ----------
    classes : array of shape (n_columns,)
        The class of each column of the result: the member's columns at fit.
    class_order : sequence or None
        The order of unnamed columns, from ``Selector(classes=)``. None is sorted order.
    """

    def __init__(self, member_name: str, classes: Array, class_order: Sequence[Any] | None) -> None:
        super().__init__(member_name, row_shape=classes.shape)
        self.classes, self.class_order = classes, class_order

    @property
    @override
    def description(self) -> str:
        return f"probabilities for {format_values(self.classes)}"

    @cached_property
    @override
    def passthrough_row_shape(self) -> tuple[int, ...] | None:
        return None if self._is_position_ambiguous else self.row_shape

    @cached_property
    def _is_position_ambiguous(self) -> bool:
        """Whether the named columns at fit had another order than unnamed columns would have."""
        labels = self.classes.tolist()
        if self.class_order is None:
            return bool(labels != sorted(labels))
        rank_by_label = {label: rank for rank, label in enumerate(self.class_order)}
        ranks = [rank_by_label[label] for label in labels if label in rank_by_label]
        return ranks != sorted(ranks)

    @override
    def parse(self, predictions: RowContainer, row_count: int | None) -> Array:
        predictions = restore_row_axis(predictions, self.row_shape, row_count)
        values, _ = split_confidences(self.member_name, predictions)
        array = np.asarray(values)
        if _is_missing_column(array):
            return np.full((len(array), len(self.classes)), np.nan)
        if (names := get_column_names(values)) is not None:
            is_from_dicts = isinstance(predictions, list | tuple)
            class_indices = self._match_columns(values, names, is_from_dicts)
            if class_indices is not None:
                return self._align_columns(np.asarray(values, float), class_indices, is_from_dicts)

        array = _squeeze_column(array)
        if len(self.classes) == 2 and array.ndim == 1 and array.dtype.kind == "f":
            array = np.column_stack([1 - array, array])
        self._check_row_shape(array)
        if self._is_position_ambiguous:
            raise ValueError(
                f"Member {self.member_name!r} had the columns {format_values(self.classes)} at "
                "fit, so the order of its unnamed columns is ambiguous. Name them, or pass that "
                "order as classes=."
            )
        return array

    def _match_columns(
        self, frame: RowContainer, names: list[Hashable], is_from_dicts: bool
    ) -> Array | None:
        """Return the class index of each column, or None if the frame is read by position."""
        matcher = LabelMatcher(self.classes)
        class_indices = np.array([matcher.get_index(name) for name in names], np.int64)
        has_all_classes = set(class_indices.tolist()) == set(range(len(self.classes)))

        # The names 0, 1, ... mean the same as classes and as positions only in sorted order.
        is_order_sorted = self.class_order is None or [*self.class_order] == sorted(
            self.class_order
        )
        if has_default_names(names) and not (has_all_classes and is_order_sorted):
            if has_all_classes and not isinstance(getattr(frame, "columns", None), pd.RangeIndex):
                raise ValueError(
                    f"Member {self.member_name!r} has the columns {format_values(names)}, which "
                    "could be classes or positions in classes=. Pass an array in that order, or "
                    "name the columns as text."
                )
            return None

        is_unknown = class_indices == NO_CLASS
        if is_unknown.all() and not is_from_dicts:
            return None
        is_one_of_two = len(names) == 1 and len(self.classes) == 2
        if is_unknown.any() or not (has_all_classes or is_from_dicts or is_one_of_two):
            raise ValueError(
                f"Member {self.member_name!r} has probabilities for {format_values(names)}, but "
                f"had {self.description} at fit. Name one column after each of those classes."
            )
        return class_indices

    def _align_columns(self, values: Array, class_indices: Array, is_from_dicts: bool) -> Array:
        """Reorder columns to ``classes``. Several spellings of one class add up."""
        probabilities = np.zeros((len(values), len(self.classes)))
        np.add.at(probabilities.T, class_indices, values.T)
        # A frame's only column implies its complement; a class that a dict omits stays at 0.
        if len(class_indices) == 1 and len(self.classes) == 2 and not is_from_dicts:
            probabilities[:, 1 - class_indices[0]] = 1 - values[:, 0]
        probabilities[np.isnan(values).all(axis=1)] = np.nan
        return probabilities

    @override
    def parse_rows(self, rows: list[RowPrediction]) -> Array:
        matcher = LabelMatcher(self.classes)
        probabilities = np.full((len(rows), len(self.classes)), np.nan)
        for row_index, row in enumerate(rows):
            try:
                probabilities[row_index] = self._parse_row(row, matcher)
            except TypeError, ValueError:
                continue
        is_in_range = ((probabilities >= 0) & (probabilities <= MAX_PROBABILITY)).all(axis=1)
        probabilities[~(is_in_range & probabilities.any(axis=1))] = np.nan
        return probabilities

    def _parse_row(self, row: RowPrediction, matcher: LabelMatcher) -> Array:
        """Return shape (n_classes,). Raises ``TypeError`` or ``ValueError`` if it is invalid."""
        class_count = len(self.classes)
        if isinstance(row, dict):
            class_indices = np.array([matcher.get_index(label) for label in row], np.int64)
            # Spellings of one class add up, as tokens do. bincount raises for NO_CLASS.
            return np.bincount(class_indices, np.array(list(row.values()), float), class_count)
        values = row if isinstance(row, list) else [1.0 - row, float(row)]
        # Two values that do not sum to 1 are probably a label and its confidence.
        if len(values) != class_count or (class_count == 2 and not is_distribution(values)):
            raise ValueError(f"Expected the probabilities of {class_count} classes; got {values}.")
        return np.array(values, float)


def split_response(
    response: Any, row_count: int, classes: Array | None = None
) -> list[RowPrediction]:
    """Split a remote member's response into rows. Raises unless there are ``row_count``.

    ``split_rows`` drops the name of a frame's only column. If it names one of two ``classes``, it
    says whose probability the column holds, so it is kept as a dict key.
    """
    rows = split_rows(response, row_count)
    names = get_column_names(response) or []
    if classes is None or len(classes) != 2 or len(names) != 1 or has_default_names(names):
        return rows
    if LabelMatcher(classes).get_index(names[0]) != 0:
        return rows  # a bare number already stands for the second class
    first_name, second_name = map(str, classes.tolist())
    return [
        {first_name: row, second_name: 1 - row} if isinstance(row, float) else row for row in rows
    ]


def infer_column_classes(member_name: str, values: RowContainer, classes: Array) -> Array | None:
    """Return the class of each probability column of ``values``, or None if they are labels.

    ``values`` comes from ``split_confidences``, and ``classes`` is the order of unnamed columns.
    A column name that matches no class is returned as a further class.
    """
    array, names = _squeeze_column(np.asarray(values)), get_column_names(values)
    if array.ndim == 1:
        has_fractions = array.dtype.kind == "f" and (array != array.round())[~np.isnan(array)].any()
        if not has_fractions:
            return None
        if len(classes) == 2:
            return classes
    elif array.ndim == 2:
        if names is not None and not has_default_names(names):
            return _match_column_names(names, classes)
        if array.shape[1] == len(classes):
            return classes
    raise ValueError(
        f"Member {member_name!r} has probabilities of shape {np.shape(values)} for the "
        f"{len(classes)} classes {format_values(classes)}. Pass classes=, or a frame whose columns "
        "are named after its classes."
    )


def _match_column_names(names: list[Hashable], classes: Array) -> Array:
    """Return the distinct classes that ``names`` match, and those that match none, in order."""
    matcher, class_labels = LabelMatcher(classes), classes.tolist()
    labels = [
        name if (index := matcher.get_index(name)) == NO_CLASS else class_labels[index]
        for name in names
    ]
    return pd.unique(np.array(labels))


def find_member_classes(labels: Array, classes: Array) -> Array:
    """Return the ``classes`` that occur in ``labels``, and then the labels that match none."""
    distinct_labels = pd.unique(labels[pd.notna(labels)])
    class_indices = LabelMatcher(classes).encode(distinct_labels)
    is_unknown = class_indices == NO_CLASS
    matched_classes: Array = classes[np.unique(class_indices[~is_unknown])]
    if not is_unknown.any():
        return matched_classes
    return np.array(matched_classes.tolist() + distinct_labels[is_unknown].tolist())


def encode_member_labels(member_name: str, labels: Array, classes: Array) -> Array:
    """Return class indices, with ``NO_CLASS`` for missing labels. Raises for unknown ones."""
    class_indices, is_present = np.full(len(labels), NO_CLASS), pd.notna(labels)
    class_indices[is_present] = LabelMatcher(classes).encode(labels[is_present])
    if (is_unknown := is_present & (class_indices == NO_CLASS)).any():
        raise_member_error(member_name, describe_unknown_label(labels[is_unknown], classes))
    return class_indices


def _compute_supports(class_indices: Array, confidences: Array, class_count: int) -> Array:
    """Mix each label, weighted by its confidence, with the uniform distribution.

    The label thus has the largest support on any scale of confidence. The result has shape
    (n_rows, class_count), with NaN where there is no label or the confidence is out of range.
    """
    label_weights = np.maximum(confidences, _MIN_CONFIDENCE)
    supports = np.repeat((1 - label_weights[:, None]) / class_count, class_count, axis=1)
    supports[np.arange(len(class_indices)), class_indices] += label_weights
    is_in_range = (confidences >= 0) & (confidences <= 1)
    supports[(class_indices == NO_CLASS) | ~is_in_range] = np.nan
    return supports


def _decode_supports(supports: Array, classes: Array) -> Array:
    """Return the label with the largest support in each row, or None for a row of NaN."""
    labels: Array = classes[supports.argmax(axis=1)].astype(object)
    labels[np.isnan(supports[:, 0])] = None
    return labels


def _convert_numbers(values: Array) -> Array:
    """Return floats, with NaN for what is no number. Text may end in a period."""
    if values.dtype.kind in "OUT":
        values = np.fromiter(map(_normalize_number, values.tolist()), object)
    return coerce_to_float(values)


def _normalize_number(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFKC", value).strip().removesuffix(".")
    return None if isinstance(value, list | dict) else value


def _squeeze_column(array: Array) -> Array:
    return array[:, 0] if array.shape[1:] == (1,) else array


def _is_missing_column(array: Array) -> bool:
    return array.ndim == 1 and bool(pd.isna(array).all())
