"""Inference of each column's decimal mark, unit and date order from its training values.

The decimal mark comes from the first of: a declaration, the column's own values, the other columns
of the table, and conventions. If none decides, an error names the remedy; nothing is guessed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._data.column_types import (
    STRING_TYPES,
    UNENCODED_TYPES,
    ColumnType,
    has_arrow_type,
    needs_parsing,
)
from competent._data.parsing.column_parser import (
    DATE_ORDER_FLAGS,
    DECIMAL_MARK_FLAGS,
    ColumnParser,
    suggest_column_flags,
)
from competent._data.parsing.dates import are_mostly_durations, detect_date_order, needs_date_order
from competent._data.parsing.free_text import SAMPLE_SIZE
from competent._data.parsing.numbers import (
    OTHER_MARK,
    UNSCALED_UNITS,
    NumberTokens,
    cast_plain_numbers,
)
from competent._data.parsing.options import ColumnFormat, DateOrder, DecimalMark, ParseOptions
from competent._data.parsing.strings import (
    BOOLEAN_VALUES,
    map_distinct,
    mask_missing,
    normalize_category,
    to_category_strings,
    to_strings,
)
from competent._utils.types import Array, RowContainer
from competent._utils.validation import format_values


@dataclass
class ColumnReader:
    """Infers the formats of one table's columns, and converts the columns under them.

    A column's format is inferred once, from the first values seen, and added to ``options``.

    Attributes
    ----------
    options : ParseOptions
    is_file : bool
        Whether the table comes from a file, in which case errors suggest command-line flags.
    declared_marks : dict
        By column name, the decimal mark that the user or the file format declares.
    row_numbers : sequence of int, optional
        The number by which an error identifies each row of the current batch.
    """

    options: ParseOptions
    is_file: bool = False
    declared_marks: dict[str, DecimalMark] = field(default_factory=dict)
    row_numbers: Sequence[int] | Array | None = None
    _table_date_order: DateOrder | None = field(default=None, init=False)

    def infer_table_format(self, columns: Mapping[str, tuple[pa.ChunkedArray, ColumnType]]) -> None:
        """Set the table's decimal mark and date order, if all columns that reveal one agree."""
        options = self.options
        marks, orders = set[DecimalMark](), set[DateOrder]()
        for name, (column, column_type) in columns.items():
            if not needs_parsing(column) or name in options.formats:
                continue
            if column_type == "date" and options.date_order is None:
                if order := detect_date_order(self._get_present_strings(column)):
                    orders.add(order)
            elif (
                column_type == "number"
                and not options.decimal_mark
                and name not in self.declared_marks
            ):
                tokens = NumberTokens.from_strings(self._get_present_strings(column[:SAMPLE_SIZE]))
                if mark := tokens.detect_decimal_mark():
                    marks.add(mark)
        if len(marks) == 1:
            options.decimal_mark = marks.pop()
        if len(orders) == 1:
            self._table_date_order = orders.pop()

    def use_fitted_formats(self, fitted: ParseOptions, file_names: Mapping[str, str]) -> None:
        """Adopt the formats in ``fitted``, except for what the user or the file format declares.

        ``file_names`` maps each fitted column's name to its name in this table.
        """
        options = self.options
        options.units, options.formats = {}, {}
        for fitted_name, name in file_names.items():
            column_format = fitted.formats.get(fitted_name, ColumnFormat())
            if options.date_order:
                column_format = replace(column_format, date_order=options.date_order)
            if name in self.declared_marks:
                column_format = replace(
                    column_format,
                    decimal_mark=self.declared_marks[name],
                    accepts_both_marks=False,
                    has_thousands_separator=True,
                )
            options.formats[name] = column_format
            options.units[name] = fitted.units.get(fitted_name, "")

    def fit_format(self, name: str, column: pa.ChunkedArray, column_type: ColumnType) -> None:
        """Infer the column's format and unit, unless ``options`` has its format already."""
        formats = self.options.formats
        if name in formats:
            return
        if not needs_parsing(column):
            if column_type == "number" and _is_zero_one(column):
                formats[name] = ColumnFormat(accepts_booleans=True)
        elif column_type == "number":
            formats[name] = self._infer_number_format(name, self._get_present_strings(column))
        elif column_type == "date":
            order = self._infer_date_order(name, self._get_present_strings(column))
            formats[name] = ColumnFormat(date_order=order)

    def convert_column(
        self, name: str, column: pa.ChunkedArray, column_type: ColumnType
    ) -> RowContainer:
        """Return the column for a pandas frame: strings, timestamps, timedeltas or floats."""
        if column_type in UNENCODED_TYPES:
            return column.to_pandas()
        if column_type == "category" and pa.types.is_dictionary(column.type):
            return self._convert_dictionary(column)
        if column_type in STRING_TYPES:
            markers = self.options.missing_markers
            strings = map_distinct(
                to_category_strings(column), lambda value: normalize_category(value, markers)
            )
            return strings.to_pandas().astype("str").where(strings.is_valid().to_pandas())
        self.fit_format(name, column, column_type)
        parser = ColumnParser(name, column_type, self.options, self.is_file, self.row_numbers)
        return parser.parse(column)

    def _convert_dictionary(self, column: pa.ChunkedArray) -> pd.Series:
        """Return a categorical Series, in which a declared category such as ``NA`` is a value."""

        def normalize_declared(value: str) -> str | None:
            if not value or value in self.options.missing_markers:
                return None
            return normalize_category(value, ()) or value

        return map_distinct(to_strings(column), normalize_declared).dictionary_encode().to_pandas()

    def _get_present_strings(self, column: pa.ChunkedArray) -> pa.Array:
        return mask_missing(to_strings(column), self.options.missing_markers).drop_null()

    def _infer_number_format(self, name: str, strings: pa.Array) -> ColumnFormat:
        table_mark, declared_mark = self.options.decimal_mark, self.declared_marks.get(name)
        # A mark that the user passed for the whole table also settles strings such as "2,500".
        is_unambiguous = declared_mark is not None and declared_mark == table_mark
        mark = declared_mark or table_mark
        may_cast = mark == "point" or not pc.match_substring(strings, ".").true_count
        if may_cast and (values := cast_plain_numbers(strings)) is not None:
            return ColumnFormat(
                decimal_mark=mark or "point",
                has_thousands_separator=is_unambiguous,
                accepts_booleans=_is_zero_one(values),
            )

        tokens = NumberTokens.from_strings(strings)
        has_both_marks = declared_mark is None and tokens.has_both_decimal_marks()
        mark = declared_mark or tokens.detect_decimal_mark() or table_mark
        if mark is None:
            mark = "point" if has_both_marks else self._guess_decimal_mark(name, tokens)
        if units := tokens.get_distinct_units():
            self.options.units[name] = self._get_common_unit(name, units)
        is_boolean = pc.is_in(pc.utf8_lower(strings), pa.array(["0", "1", *BOOLEAN_VALUES]))
        has_other_mark = tokens.count_with_mark(OTHER_MARK[mark]) > 0
        return ColumnFormat(
            decimal_mark=mark,
            accepts_both_marks=has_both_marks,
            has_thousands_separator=is_unambiguous or (has_other_mark and not has_both_marks),
            accepts_booleans=not is_boolean.false_count,
            duration_unit=1.0 if are_mostly_durations(strings) else None,
        )

    def _guess_decimal_mark(self, name: str, tokens: NumberTokens) -> DecimalMark:
        if not self.is_file and not tokens.count_with_mark("comma"):
            return "point"  # as Python writes numbers
        if mark := tokens.guess_decimal_mark(self.options.separator):
            return mark
        raise self._make_error(
            name,
            f"In column {name!r}, {tokens.get_example_with_mark()!r} could hold a decimal mark or "
            "a thousands separator",
            f"Name the decimal mark: {DECIMAL_MARK_FLAGS}",
        )

    def _get_common_unit(self, name: str, units: set[str]) -> str:
        """Return the one unit in ``units``, where an empty string is a number without a unit."""
        explicit_units = units - {""}
        if not explicit_units:
            return ""
        # 0.5 equals 50%, but beside percentages a plain number may just have lost its sign.
        may_be_omitted = explicit_units <= UNSCALED_UNITS
        if len(explicit_units) > 1 or ("" in units and not may_be_omitted):
            raise self._make_error(
                name,
                f"Column {name!r} has numbers in different units, {format_values(sorted(units))}",
                "Convert them to one" + suggest_column_flags(name, self.options),
            )
        return explicit_units.pop()

    def _infer_date_order(self, name: str, strings: pa.Array) -> DateOrder | None:
        order = self.options.date_order or detect_date_order(strings) or self._table_date_order
        if order or not needs_date_order(strings):
            return order
        raise self._make_error(
            name,
            f"In column {name!r}, {strings[0].as_py()!r} does not show which number is the day",
            f"Pass {DATE_ORDER_FLAGS}",
        )

    def _make_error(self, name: str, problem: str, file_remedy: str) -> ValueError:
        python_remedy = (
            "Convert the column yourself, with NaN for missing values; or, if these are codes, fit "
            f"with column_types={{{name!r}: 'category'}}"
        )
        return ValueError(f"{problem}. {file_remedy if self.is_file else python_remedy}.")


def _is_zero_one(column: pa.ChunkedArray) -> bool:
    """Return whether a typed column holds booleans, or no number other than 0 and 1."""
    if not has_arrow_type(column, "integer", "floating"):
        return pa.types.is_boolean(column.type)
    values = column.to_numpy(zero_copy_only=False)
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())
