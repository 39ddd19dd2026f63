"""The columns of a file that hold member predictions, converted to a ``Selector``'s ``outputs``.

A member's labels are in the column ``NAME`` or ``NAME_label``, and any confidences in
``NAME_confidence`` or ``NAME_score``. Labels are matched by the library's ``LabelMatcher``.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from competent._cli.readers.column_names import find_column, match_column
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.strings import to_category_strings
from competent._pool.prediction_formats import CONFIDENCE_KEYS, LABEL_KEY
from competent._pool.prediction_parser import LabelMatcher
from competent._utils.types import Array, RowContainer
from competent._utils.validation import format_suggestion, format_values

_LABEL_SUFFIX = re.compile(rf"(?<=.)[ _]{LABEL_KEY}$", re.IGNORECASE)


class PredictionColumns(NamedTuple):
    """The names of a member's columns. In regression, ``labels`` holds the predicted values."""

    labels: str
    confidences: str | None


def find_prediction_columns(
    requested_name: str, column_names: Sequence[str]
) -> tuple[str, PredictionColumns]:
    """Return the member's name as the file spells it, and its columns."""
    label_column = match_column(f"{requested_name}_{LABEL_KEY}", column_names)
    label_column = label_column or find_column(requested_name, column_names, "--price")
    member_name = _LABEL_SUFFIX.sub("", label_column)
    matches = (match_column(f"{member_name}_{key}", column_names) for key in CONFIDENCE_KEYS)
    return member_name, PredictionColumns(label_column, next(filter(None, matches), None))


def require_prediction_columns(
    member_name: str, has_confidences: bool, column_names: Sequence[str]
) -> PredictionColumns:
    """Return the columns of a member of a fitted model. Raises if one is absent."""
    label_names = member_name, f"{member_name}_{LABEL_KEY}"
    if not any(match_column(name, column_names) for name in label_names):
        raise ValueError(
            f"The file lacks the predictions of member {member_name!r}; add a column "
            f"{' or '.join(label_names)}.{format_suggestion(member_name, column_names)}"
        )
    _, columns = find_prediction_columns(member_name, column_names)
    if not has_confidences:
        return PredictionColumns(columns.labels, None)
    if columns.confidences is None:
        raise ValueError(
            f"The file lacks the column {member_name}_confidence; add it, since member "
            f"{member_name!r} had confidences at fit."
        )
    return columns


def read_predictions(
    table: pa.Table,
    columns_by_member: dict[str, PredictionColumns],
    classes: Array | None,
    reader: ColumnReader,
) -> dict[str, RowContainer]:
    """Return each member's predictions. A label that matches no class is a missing prediction.

    ``classes`` is None for regression.
    """
    if classes is None:
        value_columns = [columns.labels for columns in columns_by_member.values()]
        numbers = _read_numbers(table, value_columns, reader)
        return {name: numbers[columns.labels] for name, columns in columns_by_member.items()}

    confidence_columns = [name for _, name in columns_by_member.values() if name is not None]
    confidences = _read_numbers(table, confidence_columns, reader)
    for column_name, values in confidences.items():
        if (is_invalid := (values < 0) | (values > 1)).any():
            raise ValueError(
                f"Column {column_name!r} holds {format_values(values[is_invalid], 3)}. Write "
                "confidences from 0 to 1, or with a % sign."
            )

    matcher = LabelMatcher(classes, reader.options.missing_markers)
    predictions: dict[str, RowContainer] = {}
    for name, columns in columns_by_member.items():
        labels = _read_labels(table[columns.labels], classes, matcher)
        if columns.confidences is None:
            predictions[name] = labels
        else:
            predictions[name] = labels, confidences[columns.confidences]
    return predictions


def _read_numbers(
    table: pa.Table, column_names: list[str], reader: ColumnReader
) -> dict[str, Array]:
    reader.infer_table_format({name: (table[name], "number") for name in column_names})
    return {name: reader.convert_column(name, table[name], "number") for name in column_names}


def _read_labels(column: pa.ChunkedArray, classes: Array, matcher: LabelMatcher) -> Array:
    """Return an object array of classes, with None where a value matches no class."""
    encoded = to_category_strings(column).dictionary_encode(null_encoding="encode")
    class_indices = np.array([*map(matcher.get_index, encoded.dictionary.to_pylist())], np.int64)
    labels = np.array([*classes.tolist(), None], object)  # NO_CLASS is -1, the last index
    return labels[class_indices[encoded.indices.to_numpy()]]
