"""The fast path of ``Schema.encode`` for a few records, which works value by value in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from competent._data.categories import CategoryEncoder
from competent._data.column_types import ColumnType
from competent._data.containers import Records
from competent._data.input_dtypes import ColumnEncoder
from competent._data.parsing.dates import parse_iso_timestamp
from competent._utils.types import Array

# NumPy converts these to float64 without parsing, and None to NaN.
_FLOAT_COMPATIBLE_TYPES = frozenset(
    [float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32]
)
_DEFERRED = object()  # a value for which the whole column takes the general path


def _encode_date(value: object) -> object:
    if value is None:
        return None
    seconds = parse_iso_timestamp(value)
    return _DEFERRED if seconds is None else seconds


_VALUE_ENCODERS: dict[ColumnType, Callable[[Any], Any]] = {
    "date": _encode_date,
    "duration": lambda value: _DEFERRED,
    "text": lambda value: _DEFERRED,
    "ignore": lambda value: None,
    "vector": lambda value: None,
}


class RecordEncoder:
    """Encodes typed numbers, categories and ISO dates itself, and delegates the other columns."""

    def __init__(
        self, column_types: list[ColumnType], category_encoders: dict[int, CategoryEncoder]
    ) -> None:
        self._value_encoders: list[tuple[int, Callable[[Any], Any]]] = []
        for index, column_type in enumerate(column_types):
            if column_type == "category":
                self._value_encoders.append((index, category_encoders[index].encode_value))
            elif column_type != "number":
                self._value_encoders.append((index, _VALUE_ENCODERS[column_type]))

    def encode(self, records: Records, encode_column: ColumnEncoder) -> Array | None:
        """Return floats of shape ``records.shape``, or None if a category has an invalid type.

        In that case the general path raises an error that names the column.
        """
        rows = [row.copy() for row in records.rows]
        deferred_columns = set()
        for row in rows:
            try:
                for index, encode_value in self._value_encoders:
                    row[index] = encode_value(row[index])
            except TypeError:
                return None
            if not _FLOAT_COMPATIBLE_TYPES.issuperset(map(type, row)):
                for index, value in enumerate(row):
                    if type(value) not in _FLOAT_COMPATIBLE_TYPES:
                        row[index] = None
                        deferred_columns.add(index)
        values = np.array(rows, np.float64).reshape(records.shape)
        for index in sorted(deferred_columns):
            values[:, index] = encode_column(index, records.get_column(index))
        return values
