"""``TableSource``, which every reader returns, and its construction from rows of text cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from competent._cli.readers.layout import Layout, Row, has_content, is_word
from competent._cli.readers.options import MAX_COLUMNS, ReadOptions
from competent._cli.readers.row_numbers import SkippedRows, format_number_ranges
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.options import ParseOptions
from competent._utils.types import Array
from competent._utils.validation import format_values

HEAD_LINES = 200  # enough for titles and headings, and a sample of the data below them
BLOCK_SIZE = 2**21  # characters or bytes read at once, which bounds the memory of ``predict``
_CHARACTERS_PER_CELL = 16  # a rough estimate, to convert BLOCK_SIZE into rows
_MIN_BATCH_ROWS = 64
_TOTAL_LABEL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe):?", re.I)


@dataclass
class TableSource:
    """An open file, with what its format declares about its columns and rows.

    Attributes
    ----------
    batches : iterator of Arrow tables
        The data rows, unparsed. ``weights`` and ``skipped`` are filled as it is consumed.
    has_nulls : bool
        Whether the format has a null value, so that a label such as "NA" is not missing.
    nominal_names, decimal_point_names, index_names : set of str
        The columns that are categorical, that use a decimal point, and that identify rows.
    notes : list of str
        Messages for the user about how the file was read.
    weights : dict
        Instance weights by row index; absent rows have weight 1.
    """

    column_names: list[str]
    batches: Iterator[pa.Table]
    has_header: bool = True
    separator: str | None = None
    has_nulls: bool = False
    nominal_names: set[str] = field(default_factory=set)
    decimal_point_names: set[str] = field(default_factory=set)
    index_names: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)
    skipped: SkippedRows = field(default_factory=SkippedRows)

    def create_column_reader(self, options: ReadOptions, base: ParseOptions) -> ColumnReader:
        """Keep the units of ``base``; the decimal mark and the date order are this file's own."""
        parse_options = replace(
            base.copy(),
            missing_markers=[*options.missing, *base.missing_markers],
            separator=self.separator,
            decimal_mark=options.decimal,
            date_order=options.dates,
        )
        decimal_marks = dict.fromkeys(self.column_names, options.decimal) if options.decimal else {}
        for name in self.decimal_point_names:
            decimal_marks[name] = "point"
        return ColumnReader(parse_options, True, decimal_marks)

    def get_weights(self, rows: Array) -> Array | None:
        """Return the weights of the rows at these indices, or None if the file has no weights."""
        if not self.weights:
            return None
        return np.array([self.weights.get(row, 1.0) for row in rows])


def build_batches(numbered_rows: Iterable[tuple[int, Row]], width: int) -> Iterator[pa.Table]:
    """Yield string tables from ``(line number, cells)`` pairs. A blank line is a row of nulls."""
    batch_size = max(BLOCK_SIZE // _CHARACTERS_PER_CELL // width, _MIN_BATCH_ROWS)
    rows = (
        row if len(row) == width else _resize_row(row, width, line_number)
        for line_number, row in numbered_rows
    )
    for batch in batched(rows, batch_size, strict=False):
        columns = [pa.array(cells, pa.string()) for cells in zip(*batch)]
        yield pa.table(columns, [str(index) for index in range(width)])


def _resize_row(row: Row, width: int, line_number: int) -> Row | list[None]:
    if not has_content(row):
        return [None] * width
    if len(row) > width and not any(cell.strip() for cell in row[width:]):
        return row[:width]
    raise ValueError(
        f"The file is ragged: line {line_number} has {len(row)} cells but the table has {width} "
        f"columns ({format_values(row, 4)}). Correct or remove that line, or try "
        "--separator or --skip."
    )


def build_source(
    layout: Layout, batches: Iterator[pa.Table], separator: str | None, title_lines: list[int]
) -> TableSource:
    """``batches`` start at ``layout.data_start``; ``title_lines`` are line numbers."""
    names = check_column_names(layout.names or [""] * layout.width)
    skipped = SkippedRows()
    skipped.add("units or subheadings", range(1, layout.subheading_count + 1))
    notes = []
    if title_lines:
        notes.append(f"Skipped {format_number_ranges('line', title_lines)} above the table.")
    data_batches = _filter_data_rows(batches, names, skipped, layout.subheading_count + 1)
    return TableSource(
        names,
        data_batches,
        has_header=layout.names is not None,
        separator=separator,
        notes=notes,
        # pandas and R write the index as a first column without a name.
        index_names=set(names[:1]) if layout.names and not layout.names[0] else set(),
        skipped=skipped,
    )


def check_column_names(header: Row) -> list[str]:
    """Return the names, with column1, column2 and so on for empty ones. Raise on duplicates."""
    if not 0 < len(header) <= MAX_COLUMNS:
        raise ValueError(f"The file has {len(header)} columns; use from 1 to {MAX_COLUMNS}.")
    names = [name or f"column{number}" for number, name in enumerate(header, 1)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"Several columns are named {duplicates[0]!r}. Rename them or, if that row is no "
            "header, pass --no-header or --skip."
        )
    return names


def _filter_data_rows(
    batches: Iterator[pa.Table], names: list[str], skipped: SkippedRows, next_number: int
) -> Iterator[pa.Table]:
    """Move empty rows, repeats of the header and a final row of totals to ``skipped``.

    In a table of one column, any of these could be a value, so only blank lines are skipped.
    One batch is held back, because the last data row is known only at the end of the file.
    """
    pending, last_number = None, 0
    for batch in batches:
        batch = batch.rename_columns(names)
        row_numbers = np.arange(next_number, next_number + len(batch))
        next_number += len(batch)
        if len(names) == 1:
            masks = {"empty": batch.column(0).is_null().to_numpy()}
        else:
            masks = {
                "empty": _match_rows(batch, [""] * len(names)),
                "same as the header": _match_rows(batch, names),
            }
        for reason, mask in masks.items():
            skipped.add(reason, row_numbers[mask])
        is_data = ~np.any(list(masks.values()), axis=0)
        if is_data.any():
            if pending is not None:
                yield pending
            pending = batch if is_data.all() else batch.filter(is_data)
            last_number = row_numbers[is_data][-1]
    if pending is not None:
        if len(names) > 1 and _ends_with_totals(pending):
            skipped.add("totals", [last_number])
            pending = pending[:-1]
        yield pending


def _match_rows(batch: pa.Table, cells: Row) -> Array:
    """Return the mask of the rows that equal ``cells``. One column usually rules out all."""
    is_equal = np.ones(len(batch), bool)
    for column, cell in zip(batch.columns, cells):
        is_equal &= pc.equal(pc.utf8_trim_whitespace(column.fill_null("")), cell).to_numpy()
        if not is_equal.any():
            break
    return is_equal


def _ends_with_totals(batch: pa.Table) -> bool:
    """Whether the last row has only numbers after a label like "Total" that no other row has."""
    label_column, *other_columns = (
        column for column in batch.columns if column[-1].as_py().strip()
    )
    label = label_column[-1]
    return (
        bool(_TOTAL_LABEL.fullmatch(label.as_py().strip()))
        and label_column.index(label).as_py() == len(batch) - 1
        and not any(is_word(column[-1].as_py().strip()) for column in other_columns)
    )
