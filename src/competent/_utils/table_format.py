"""Formatting of result tables as text, shared by the command line and the HTML report."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from competent._utils.formatting import escape_control_characters

MIN_DISPLAYED_PVALUE = 0.001
"""Smaller p-values are shown as an inequality."""

_HEADINGS = {"pvalue": "p", "fit_seconds": "fit, s", "microseconds": "µs a row"}
_PERCENT_COLUMNS = ["precision", "recall", "answered", "wrong", "inside", "share"]
_SIGNED_COLUMNS = ["gain", "median_gain"]
_FORMAT_SPECS = dict.fromkeys(_PERCENT_COLUMNS, ".1%") | {
    "pvalue": ".3f",
    "max_error": "g",
    "max_width": ",g",
    "fit_seconds": ".2f",
    "microseconds": ".1f",
}
_DEFAULT_FORMAT_SPEC = ".4f"


class FormattedColumn(NamedTuple):
    """A column's values as text. Numeric columns are right-aligned."""

    is_numeric: bool
    texts: list[str]


def format_heading(column_name: Hashable) -> str:
    """Return a column's display name. A name with a space is the user's, and is not changed."""
    name = str(column_name)
    return _HEADINGS.get(name, name if " " in name else name.replace("_", " "))


def format_columns(table: pd.DataFrame) -> dict[Hashable, FormattedColumn]:
    """Format every column of ``table``, preceded by its index if that has a name."""
    return {
        name: FormattedColumn(column.dtype.kind in "iuf", _format_column(name, column))
        for name, column in reset_named_index(table).items()
    }


def reset_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the index into a column, unless it has no name."""
    return table if table.index.names == [None] else table.reset_index()


def _format_column(name: Hashable, column: pd.Series) -> list[str]:
    format_spec = _choose_format_spec(name, column)
    return [_format_value(name, value, format_spec) for value in column.tolist()]


def _choose_format_spec(name: Hashable, column: pd.Series) -> str:
    """Return one format for the whole column, with a precision that suits its largest value."""
    if name in _FORMAT_SPECS:
        return _FORMAT_SPECS[str(name)]
    if column.dtype.kind != "f":
        return _DEFAULT_FORMAT_SPEC
    sign = "+" if name in _SIGNED_COLUMNS else ""
    magnitude = column[np.isfinite(column)].abs().max()
    if 0 < magnitude < 0.001:
        return sign + ".3g"
    if magnitude >= 1000:
        return sign + ",.0f"
    if magnitude >= 10:
        return sign + ".2f"
    return sign + _DEFAULT_FORMAT_SPEC


def _format_value(column_name: Hashable, value: object, format_spec: str) -> str:
    if not isinstance(value, float):
        return escape_control_characters(str(value))
    if math.isnan(value):
        return ""
    if column_name == "pvalue" and value < MIN_DISPLAYED_PVALUE:
        return f"<{MIN_DISPLAYED_PVALUE}"
    return format(value, format_spec)
