"""Reading one worksheet of an Excel or OpenDocument workbook as text cells, with calamine."""

import datetime
from collections.abc import Sequence
from typing import IO, Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from competent._cli.readers.column_names import normalize_name
from competent._cli.readers.layout import MAX_TITLE_ROWS, Row, find_layout
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.table_source import HEAD_LINES, TableSource, build_batches, build_source
from competent._utils.validation import format_suggestion, format_values

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # (top, left), (bottom, right), inclusive


def read_workbook(
    stream: IO[bytes],
    options: ReadOptions,
    expected_names: Sequence[str],
    supports_merged_cells: bool,
) -> TableSource:
    """``supports_merged_cells`` is whether calamine can load this format's merged ranges."""
    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheet = _select_sheet(book, options.sheet, expected_names, supports_merged_cells)
    except CalamineError as error:
        raise ValueError(f"The file is not a readable workbook ({error}).") from None
    cells = sheet.to_python(skip_empty_area=False)[options.skip :]
    rows = [[_format_cell(cell) for cell in row] for row in cells]
    merged_ranges = [
        ((top - options.skip, left), (bottom - options.skip, right))
        for (top, left), (bottom, right) in (
            sheet.merged_cell_ranges if supports_merged_cells else ()
        )
        if top >= options.skip
    ]
    continued_rows = {
        index
        for (top, _), (bottom, _) in merged_ranges
        for index in range(top + 1, min(bottom + 1, HEAD_LINES))
    }
    layout = find_layout(rows[:HEAD_LINES], expected_names, options.header, continued_rows)
    for merged_range in merged_ranges:
        if merged_range[0][0] >= layout.data_start:
            _fill_merged_range(rows, merged_range)
    numbered_rows = enumerate(rows[layout.data_start :], options.skip + layout.data_start + 1)
    title_lines = [options.skip + index + 1 for index in layout.title_indices]
    source = build_source(layout, build_batches(numbered_rows, layout.width), None, title_lines)
    # _format_cell writes numbers with a decimal point, whatever --decimal says about text cells.
    source.decimal_point_names = {
        name
        for name, column in zip(source.column_names, zip(*cells[layout.data_start :]))
        if any(type(cell) is float and cell % 1 for cell in column)
    }
    if len(book.sheet_names) > 1:
        source.notes.append(f"Read the sheet {sheet.name!r}.")
    return source


def _select_sheet(
    book: Any, requested: str | None, expected_names: Sequence[str], supports_merged_cells: bool
) -> Any:
    """Return the requested sheet, or the only one with an expected name, or else with data."""
    titles = book.sheet_names
    if requested is not None and requested not in titles:
        raise ValueError(
            f"--sheet {requested!r} does not exist; the sheets are {format_values(titles)}."
            + format_suggestion(requested, titles)
        )
    sheets = [
        book.get_sheet_by_name(title, load_merged_cells=supports_merged_cells)
        for title in (titles if requested is None else [requested])
    ]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise ValueError("The file is empty.")
    keys = set(map(normalize_name, expected_names))

    def has_expected_name(sheet: Any) -> bool:
        top_rows = sheet.to_python(nrows=MAX_TITLE_ROWS)
        return any(normalize_name(str(cell)) in keys for row in top_rows for cell in row)

    candidates = list(filter(has_expected_name, sheets)) or sheets
    if len(candidates) > 1:
        titles = [sheet.name for sheet in candidates]
        raise ValueError(
            f"The workbook has the sheets {format_values(titles)}; choose one with --sheet."
        )
    return candidates[0]


def _fill_merged_range(rows: list[Row], merged_range: CellRange) -> None:
    """Copy the value to every cell of the range, unless it is a note across the table."""
    (top, left), (bottom, right) = merged_range
    if top >= len(rows) or left >= len(top_row := rows[top]):
        return
    if left == right or any(top_row[:left] + top_row[right + 1 :]):
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [top_row[left]] * len(row[left : right + 1])


def _format_cell(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
