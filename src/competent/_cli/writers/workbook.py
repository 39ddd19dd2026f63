"""Excel output. Cells are written by type, so text never becomes a formula or a number."""

import datetime
import tempfile
from collections.abc import Iterable
from decimal import Decimal
from math import isfinite
from typing import IO, Any

import pyarrow as pa

from competent._cli.value_format import format_cell

# Excel's limits. The header takes one row.
_MAX_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_EXACT_NUMBER = 10**15  # Excel keeps 15 significant digits
_EPOCH_YEAR = 1900  # Excel has no earlier dates, and takes this for a leap year
_COLUMN_WIDTH = 14  # characters
_TIME_FORMATS = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd"}


def write_workbook(batches: Iterable[pa.Table], stream: IO[bytes]) -> None:
    from xlsxwriter import Workbook

    with (
        tempfile.TemporaryDirectory() as directory,
        Workbook(stream, {"constant_memory": True, "tmpdir": directory, "use_zip64": True}) as book,
    ):
        sheet, row_count = book.add_worksheet("Predictions"), 0
        formats = {
            time_type: book.add_format({"num_format": code})
            for time_type, code in _TIME_FORMATS.items()
        }
        for batch in batches:
            if row_count + len(batch) > _MAX_ROWS or batch.num_columns > _MAX_COLUMNS:
                raise ValueError(
                    f"A worksheet holds {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns; write "
                    ".csv or .parquet instead."
                )
            if not row_count:
                sheet.freeze_panes(1, 0)
                sheet.set_column(0, batch.num_columns - 1, _COLUMN_WIDTH)
                _write_row(sheet, 0, batch.column_names, formats)
            for cells in zip(*(column.to_pylist() for column in batch.columns)):
                row_count += 1
                _write_row(sheet, row_count, cells, formats)


def _write_row(sheet: Any, row: int, cells: Iterable[Any], formats: dict[Any, Any]) -> None:
    """A value that Excel cannot represent exactly is written as text."""
    for column, cell in enumerate(cells):
        cell_type = type(cell)
        if cell is None or cell != cell:  # null or NaN
            continue
        if cell_type is bool:
            sheet.write_boolean(row, column, cell)
        elif (cell_type is float and isfinite(cell)) or (
            cell_type in (int, Decimal) and abs(cell) < _MAX_EXACT_NUMBER
        ):
            sheet.write_number(row, column, cell)
        elif (
            isinstance(cell, datetime.date)
            and cell.year > _EPOCH_YEAR
            and not getattr(cell, "tzinfo", None)
        ):
            cell_format = formats.get(cell_type, formats[datetime.datetime])
            sheet.write_datetime(row, column, cell, cell_format)
        elif len(text := format_cell(cell)) <= _MAX_CHARACTERS:
            sheet.write_string(row, column, text)
        else:
            raise ValueError(
                f"Row {row} has a text of {len(text):,} characters, and a worksheet's cell holds "
                f"{_MAX_CHARACTERS:,}; write .csv or .parquet instead."
            )
