"""Parsing of number, date and duration columns under a fixed format.

Every step is elementwise: the result for a value, and whether it is rejected, depend on that value
and on the format alone, never on the other rows of the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._data.column_types import (
    ColumnType,
    ParseError,
    cast_typed_column,
    needs_parsing,
    to_arrow,
)
from competent._data.parsing.dates import needs_date_order, parse_dates, parse_durations
from competent._data.parsing.numbers import (
    OTHER_MARK,
    UNSCALED_UNITS,
    NumberTokens,
    cast_plain_numbers,
)
from competent._data.parsing.options import ColumnFormat, ParseOptions
from competent._data.parsing.strings import mask_missing, parse_booleans, to_strings
from competent._utils.types import Array, RowContainer

DATE_ORDER_FLAGS = "--dates day-first, --dates month-first or --dates year-first"
DECIMAL_MARK_FLAGS = "--decimal point or --decimal comma"
_DEFAULT_FORMAT = ColumnFormat()
_PYTHON_TYPE_NAMES = {"number": "float", "date": "datetime", "duration": "timedelta"}
_MAX_QUOTED_LENGTH = 60  # characters of a value in an error message


@dataclass
class ColumnParser:
    """Parses the column ``name`` by its format and unit in ``options``.

    Attributes
    ----------
    is_file : bool
        Whether errors count rows from 1 and suggest command-line flags.
    row_numbers : sequence of int, optional
        The number by which an error identifies each row, if it is not the row's position.
    is_strict : bool
        If False, a string that does not match is a missing value and raises no ``ParseError``.
    """

    name: str
    column_type: ColumnType
    options: ParseOptions
    is_file: bool = False
    row_numbers: Sequence[int] | Array | None = None
    is_strict: bool = True

    @property
    def _format(self) -> ColumnFormat:
        return self.options.formats.get(self.name, _DEFAULT_FORMAT)

    @property
    def _unit(self) -> str:
        return self.options.units.get(self.name, "")

    def parse_floats(self, column: RowContainer) -> Array:
        """Return numbers, or seconds for dates and durations, from a NumPy or pandas array."""
        if (values := cast_typed_column(column, self.column_type)) is not None:
            return values
        if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) == "string":
            return self._parse_homogeneous(column)
        # Objects are grouped by type, so that the float 1.234 is never parsed as a string.
        objects, values = np.asarray(column, object), np.full(len(column), np.nan)
        present_rows = np.flatnonzero(~pd.isna(objects))
        type_codes, types = pd.factorize(np.fromiter(map(type, objects[present_rows]), object))
        for type_code in range(len(types)):
            rows = present_rows[type_codes == type_code]
            cast = cast_typed_column(objects[rows], self.column_type)
            try:
                values[rows] = self._parse_homogeneous(objects[rows]) if cast is None else cast
            except ParseError as error:
                error.row = int(rows[error.row])
                raise
        return values

    def _parse_homogeneous(self, column: RowContainer) -> Array:
        """As ``parse_floats``, for values of one type that ``typed_values`` rejects."""
        arrow_column = to_arrow(column)
        if arrow_column.null_count == len(arrow_column):
            return np.full(len(arrow_column), np.nan)
        is_time_as_number = self.column_type == "number" and pa.types.is_temporal(arrow_column.type)
        if is_time_as_number or pa.types.is_nested(arrow_column.type):
            row = pc.index(arrow_column.is_valid(), True).as_py()
            raise ParseError(
                self.name,
                row,
                f"{repr(column[row])[:_MAX_QUOTED_LENGTH]} is not a {self.column_type}. Pass one "
                f"{self.column_type} in each row, or None for a missing value.",
            )
        return np.asarray(cast_typed_column(self.parse(arrow_column), self.column_type))

    def parse(self, column: pa.ChunkedArray) -> RowContainer:
        """Return an array of floats, or a Series of timestamps or of timedeltas."""
        if self.column_type == "date":
            return self._parse_dates(column)
        if self.column_type == "duration":
            return self._parse_durations(column)
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.string())  # a direct cast may miss the nearest float
        elif needs_parsing(column):
            column = self._parse_numbers(column)
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _parse_numbers(self, column: pa.ChunkedArray) -> pa.Array:
        # Arrow's cast is tried on the raw strings, and again once markers are masked.
        allows_no_unit = "" in _get_accepted_units(self._unit)
        has_decimal_point = self._format.decimal_mark == "point"
        may_cast_raw = allows_no_unit and has_decimal_point and not self.options.missing_markers
        if may_cast_raw and (values := _cast_finite(column)) is not None:
            return values
        strings = self._prepare_strings(column)
        may_cast = allows_no_unit and (
            has_decimal_point or not pc.match_substring(strings, ".").true_count
        )
        if may_cast and (values := _cast_finite(strings)) is not None:
            return values
        values = self._parse_formatted_numbers(strings)
        self._check_all_parsed(strings, values.is_null())
        return values

    def _parse_formatted_numbers(self, strings: pa.Array) -> pa.Array:
        """Return floats, with null for each string that does not match the format."""
        column_format, percent_scale = self._format, self.options.percent_scale
        mark, tokens = column_format.decimal_mark, NumberTokens.from_strings(strings)
        values = tokens.to_floats(mark, percent_scale)
        if column_format.accepts_both_marks:
            values = pc.coalesce(values, tokens.to_floats(OTHER_MARK[mark], percent_scale))
        has_accepted_unit = pc.is_in(tokens.units, pa.array(_get_accepted_units(self._unit)))
        is_valid = pc.and_(pc.is_finite(values), has_accepted_unit)
        if not column_format.has_thousands_separator:
            is_valid = pc.and_not(is_valid, tokens.find_ambiguous_separators(mark))
        values = pc.if_else(is_valid, values, None)
        if column_format.accepts_booleans:
            values = pc.coalesce(values, parse_booleans(strings))
        if column_format.duration_unit and values.null_count > strings.null_count:
            seconds = pc.if_else(tokens.is_number, None, parse_durations(strings))
            values = pc.coalesce(values, pc.divide(seconds, column_format.duration_unit))
        return values

    def _parse_dates(self, column: pa.ChunkedArray) -> pd.Series:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return column.cast(pa.timestamp("us"), safe=False).to_pandas()
        strings = self._prepare_strings(column)
        timestamps = parse_dates(strings, self._format.date_order)
        self._check_all_parsed(strings, pa.array(np.asarray(timestamps.isna())))
        return timestamps

    def _parse_durations(self, column: pa.ChunkedArray) -> pd.Series:
        if pa.types.is_duration(column.type):
            return column.to_pandas()
        strings = self._prepare_strings(column)
        seconds = parse_durations(strings)
        self._check_all_parsed(strings, seconds.is_null())
        microseconds = pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64())
        return microseconds.cast(pa.duration("us")).to_pandas()

    def _prepare_strings(self, column: pa.ChunkedArray) -> pa.Array:
        return mask_missing(to_strings(column), self.options.missing_markers)

    def _check_all_parsed(self, strings: pa.Array, is_unparsed: pa.Array) -> None:
        """Raise ParseError for the first string that is neither missing nor parsed."""
        index = pc.index(pc.and_(is_unparsed, strings.is_valid()), True).as_py()
        if index < 0 or not self.is_strict:
            return
        value = strings[index].as_py()[:_MAX_QUOTED_LENGTH]
        expected, flags = self._describe_mismatch(strings[index : index + 1])
        if self.row_numbers is not None:
            row = int(self.row_numbers[index])
        else:
            row = index + 1 if self.is_file else index
        remedy = self._format_remedy(value, flags)
        raise ParseError(self.name, row, f"{value!r} is not {expected}. {remedy}.")

    def _describe_mismatch(self, invalid: pa.Array) -> tuple[str, str | None]:
        """Return what the one string in ``invalid`` should be, and flags that would parse it."""
        column_format = self._format
        if self.column_type == "duration":
            return "a duration such as 7:35:00", None
        if self.column_type == "date":
            order = column_format.date_order
            expected = f"a {order} or ISO 8601 date" if order else "an ISO 8601 date (2024-12-31)"
            return expected, DATE_ORDER_FLAGS if needs_date_order(invalid) else None
        tokens, unit = NumberTokens.from_strings(invalid), self._unit
        if not tokens.is_number.true_count:
            return "a finite number", None
        if not tokens.get_distinct_units() <= set(_get_accepted_units(unit)):
            return (f"a number in the unit {unit!r}" if unit else "a number without a unit"), None
        mark = "point or comma" if column_format.accepts_both_marks else column_format.decimal_mark
        expected = f"a finite number with a decimal {mark}"
        if not column_format.has_thousands_separator:
            expected += " and no thousands separator"
        return expected, DECIMAL_MARK_FLAGS

    def _format_remedy(self, value: str, flags: str | None) -> str:
        if not self.is_file:
            return (
                f"Write it in that format, or pass it as a {_PYTHON_TYPE_NAMES[self.column_type]}, "
                "or as None if it is missing. For codes, fit with "
                f"column_types={{{self.name!r}: 'category'}}"
            )
        if flags:
            return f"Correct the value, or pass {flags}"
        remedy = f"Correct the value, or pass --missing {value!r} if it is missing"
        return remedy + suggest_column_flags(self.name, self.options)


def suggest_column_flags(name: str, options: ParseOptions) -> str:
    """Return the end of a remedy: the flags that avoid parsing a feature column."""
    if name == options.target_name:
        return ""
    return f", or fit with --category {name!r} or --drop {name!r}"


def _get_accepted_units(fitted_unit: str) -> list[str]:
    """A percentage is a plain number, and a unit that does not scale the number may be omitted."""
    if fitted_unit in ("", "%"):
        return ["", "%"]
    return [fitted_unit, ""] if fitted_unit in UNSCALED_UNITS else [fitted_unit]


def _cast_finite(strings: pa.Array) -> pa.Array | None:
    """Return Arrow's cast if every string is null or a finite plain number, and otherwise None."""
    values = cast_plain_numbers(strings)
    # ``pc.all`` is null, and not false, if all values are null.
    return None if values is None or pc.all(pc.is_finite(values)).as_py() is False else values
