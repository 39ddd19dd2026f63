"""CSV, TSV and JSON Lines output.

Delimited text is protected against CSV injection: a cell that a spreadsheet would evaluate as a
formula gets a leading apostrophe.
"""

import json
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from competent._cli.value_format import convert_to_json, format_column

_FORMULA_START = r"^\s*[=@+\-]|^[\t\r]"
_SIGNED_NUMBER_OR_SIGNS = r"^\s*([+\-]+|[+\-][\d.,]+([eE][+\-]?\d+)?%?)\s*$"  # not escaped


def write_json_lines(batches: Iterable[pa.Table], stream: IO[bytes]) -> None:
    encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False)
    for batch in batches:
        names = batch.column_names
        columns = [map(convert_to_json, column.to_pylist()) for column in batch.columns]
        lines = (encoder.encode(dict(zip(names, row))) + "\n" for row in zip(*columns))
        stream.write("".join(lines).encode())


def write_delimited(batches: Iterable[pa.Table], stream: IO[bytes], separator: str = ",") -> None:
    for index, batch in enumerate(batches):
        names = _escape_formulas(pa.array(batch.column_names)).to_pylist()
        table = pa.table([_prepare_csv_column(column) for column in batch.columns], names)
        csv.write_csv(
            table, stream, csv.WriteOptions(include_header=index == 0, delimiter=separator)
        )


def _prepare_csv_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers and times stay typed. Every other type becomes text, and is escaped as text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    dtype = column.type
    if pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
        return _escape_formulas(column.cast(pa.string()))
    # Arrow would write a duration as a count without its unit.
    if pa.types.is_decimal(dtype) or (
        pa.types.is_primitive(dtype) and not pa.types.is_duration(dtype)
    ):
        return column
    return _escape_formulas(format_column(column))


def _escape_formulas(text: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.match_substring_regex(text.unique(), _FORMULA_START)).as_py():
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA_START),
        pc.match_substring_regex(text, _SIGNED_NUMBER_OR_SIGNS),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
