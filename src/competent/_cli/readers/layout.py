"""Detection of the header and the first data row among a file's first rows.

Exports often have titles above the header, a header of several rows, and units below it. The header
is the row with the most expected column names, or else the first full row if it does not resemble
the data. The thresholds are heuristics; ``--skip`` and ``--header`` override them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile, zip_longest
from statistics import median_high

from competent._cli.readers.column_names import normalize_name
from competent._cli.readers.options import MAX_COLUMNS
from competent._data.parsing.strings import NUMERIC_MISSING_MARKERS

type Row = list[str]
type RowsByIndex = dict[int, Row]

MAX_TITLE_ROWS = 60
_MAX_HEADER_CANDIDATES = 20
_MAX_HEADINGS = 3  # rows of group titles, units, questions or codes beside the names
_MIN_DATA_ROWS = 2  # the last rows are never taken for headings
_TYPE_SAMPLE_ROWS = 30
_MIN_NUMBERS_PER_WORD = 4  # in a numeric column
_MIN_ROWS_PER_CATEGORY = 4  # in a categorical column
_MIN_UNSEEN_CATEGORIES = 3  # in a heading that has no word in a numeric column
_MIN_NUMBERED_COLUMNS = 3  # a shorter run of 0, 1, ... may be data
# Anything that starts like a number, including amounts, dates, times and values with a unit.
_NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?[.,]?\d[\d.,:/' \xa0-]*([eE][-+]?\d+)?\)? ?[%\w$€£]{0,4}")


@dataclass(frozen=True)
class Layout:
    """The position of the table, by row index. ``names`` is None without a header.

    From the top come the ``title_indices``, the header from ``header_start``, ``subheading_count``
    rows such as units, and the data from ``data_start``.
    """

    width: int
    names: Row | None
    title_indices: list[int]
    header_start: int
    subheading_count: int
    data_start: int


def has_content(row: Row) -> bool:
    """Whether it is neither blank nor the fence around a Markdown table."""
    return any(cell.strip() for cell in row) and not row[0].startswith("```")


def find_layout(
    rows: list[Row],
    expected_names: Sequence[str],
    has_header: bool | None,
    continued_rows: Collection[int] = (),
) -> Layout:
    """Locate the table in ``rows``. ``has_header=None`` detects whether there is a header.

    ``continued_rows`` are the indices of rows that a merged cell joins to the row above.
    """
    cells = {
        index: [cell.strip() for cell in row] for index, row in enumerate(rows) if has_content(row)
    }
    if not cells:
        raise ValueError("The file is empty.")
    indices, width = list(cells), _find_width(cells)
    # The second half of the rows is assumed to be free of titles and headings.
    body = [cells[index] for index in indices[len(indices) // 2 :] if len(cells[index]) == width]
    numeric_columns = [
        column
        for column in range(width)
        if _is_numeric([row[column] for row in body[-_TYPE_SAMPLE_ROWS:]])
    ]
    # A column that is specified by its position says nothing about the header.
    expected_keys = {
        normalize_name(name)
        for name in expected_names
        if not name.isdigit() and name not in ("first", "last")
    }
    first_index = _find_first_row(cells, width, set() if has_header is False else expected_keys)
    later_indices = [index for index in indices if index > first_index]
    later_rows = [cells[index] for index in later_indices]
    if has_header is None:
        has_expected_name = _count_matches(cells[first_index], expected_keys) > 0
        has_header = has_expected_name or _is_header(
            cells[first_index], numeric_columns, later_rows
        )
    profile = _DataProfile(numeric_columns, later_rows[_MAX_HEADINGS:] or later_rows[1:], width)

    if not has_header:
        # A data row with many missing values may have been passed over as a title.
        earlier_indices = reversed([index for index in indices if index < first_index])
        data_indices = takewhile(lambda index: profile.is_data(cells[index]), earlier_indices)
        data_start = min(data_indices, default=first_index)
        title_indices = [index for index in indices if index < data_start]
        return Layout(width, None, title_indices, data_start, 0, data_start)

    heading_indices = list(
        takewhile(
            lambda index: index in continued_rows or profile.is_heading(cells[index]),
            later_indices[:-_MIN_DATA_ROWS][:_MAX_HEADINGS],
        )
    )
    top, bottom, header = _find_header_rows(cells, first_index, heading_indices, continued_rows)
    names = _complete_names(header, width, body)
    data_start = max([first_index, *heading_indices]) + 1
    title_indices = [index for index in indices if index < top]
    return Layout(len(names), names, title_indices, top, data_start - bottom - 1, data_start)


def _find_width(cells: RowsByIndex) -> int:
    """Return the most frequent row length. A row of one cell is often a title, and counts half."""
    length_counts = Counter(map(len, cells.values()))
    width = max(length_counts, key=lambda length: (length_counts[length] * min(length, 2), length))
    if width > MAX_COLUMNS:
        raise ValueError(f"The file has {width} columns and the limit is {MAX_COLUMNS}.")
    return width


def _count_matches(row: Row, expected_keys: set[str]) -> int:
    return len(expected_keys.intersection(map(normalize_name, row)))


def _find_first_row(cells: RowsByIndex, width: int, expected_keys: set[str]) -> int:
    """Return the index of the first row with the most expected names, or else of full width."""
    value_counts = {index: sum(map(bool, row)) for index, row in cells.items()}
    median_count = median_high(value_counts.values())
    top_indices = list(cells)[:MAX_TITLE_ROWS]
    candidates = [index for index in top_indices if value_counts[index] > median_count / 2]
    candidates = candidates or top_indices

    def rank_candidate(index: int) -> tuple[int, int]:
        # A header may lack one name, that of the index, so a complete data row ranks no higher.
        return _count_matches(cells[index], expected_keys), min(value_counts[index], width - 1)

    best_index = max(candidates[:_MAX_HEADER_CANDIDATES], key=rank_candidate)
    if _count_matches(cells[best_index], expected_keys):
        return best_index
    return next((index for index in candidates if len(cells[index]) >= width - 1), candidates[0])


def _find_header_rows(
    cells: RowsByIndex,
    first_index: int,
    heading_indices: list[int],
    continued_rows: Collection[int],
) -> tuple[int, int, Row]:
    """Return the top and bottom index of the header around ``first_index``, and its names.

    A merged cell has its text at the top left and is blank elsewhere. So a row below belongs to
    the header if it fills a blank under a group title, and a row above if the names need it.
    """
    top = bottom = first_index
    header = cells[first_index]
    for position, index in enumerate(heading_indices):
        lower_rows = (cells[lower_index] for lower_index in heading_indices[position:])
        pairs = (pair for row in lower_rows for pair in zip(header[1:], row[1:]))
        if not any(lower and not upper for upper, lower in pairs):
            break
        bottom, header = index, _merge_header_rows(header, cells[index])
    while top - 1 in cells and first_index - top < _MAX_HEADINGS:
        upper = cells[top - 1]
        merged = _merge_header_rows(upper, header)
        is_title = not any(upper[1:]) or len(upper) != len(header)
        if top not in continued_rows and (is_title or merged == header):
            break
        top, header = top - 1, merged
    return top, bottom, header


def _merge_header_rows(upper: Row, lower: Row) -> Row:
    """Take the lower name, or the upper above a blank. A repeated name gets its group's title."""
    name_counts = Counter(lower)
    groups: Iterator[str] = accumulate(upper, lambda previous, title: title or previous)
    return [
        f"{group} {name}".strip() if name and name_counts[name] > 1 else name or title
        for title, group, name in zip_longest(upper, groups, lower, fillvalue="")
    ]


def _complete_names(header: Row, width: int, body: list[Row]) -> Row:
    """Align the header with the width of the data, and normalize its whitespace."""
    while len(header) > width and not header[-1]:
        header = header[:-1]
    if len(header) == width - 1 and body and not any(row[-1] for row in body):
        header = [*header, ""]  # only the data rows end in a separator
    elif len(header) == width - 1 and len({row[0] for row in body}) == len(body) > 1:
        header = ["", *header]  # R names the rows, but not that column
    return [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]


def is_word(cell: str) -> bool:
    """Whether the cell is neither a number nor a missing value."""
    return not (_NUMBER.fullmatch(cell) or cell.casefold() in NUMERIC_MISSING_MARKERS)


def has_one_type(cells: Sequence[str]) -> bool:
    """Whether the cells are all words or all numbers, apart from missing values."""
    present = [
        cell for cell in map(str.strip, cells) if cell.casefold() not in NUMERIC_MISSING_MARKERS
    ]
    return len(set(map(is_word, present))) <= 1


def _is_numeric(cells: Row) -> bool:
    return _count_numbers(cells) > _MIN_NUMBERS_PER_WORD * sum(map(is_word, cells))


def _count_numbers(cells: Row) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_header(row: Row, numeric_columns: list[int], later_rows: list[Row]) -> bool:
    """Whether ``row`` has a word in a numeric column or, without any, mostly unique values."""
    if not later_rows:
        return all(map(is_word, row))
    if numeric_columns:
        # pandas numbers unnamed columns from 0. The last one may be a named target.
        default_names = [str(number) for number in range(len(row) - 1)]
        if len(default_names) >= _MIN_NUMBERED_COLUMNS and row[:-1] == default_names:
            return True
        return any(is_word(row[column]) for column in numeric_columns if column < len(row))
    repeated_count = sum(
        any(column < len(later_row) and later_row[column] == cell for later_row in later_rows)
        for column, cell in enumerate(row)
    )
    return repeated_count <= len(row) / 2


class _DataProfile:
    """The numeric columns of the data rows, and the categories of their categorical columns."""

    def __init__(self, numeric_columns: list[int], rows: list[Row], width: int) -> None:
        columns = zip(*(row for row in rows if len(row) == width))
        self.numeric_columns, self.width = set(numeric_columns), width
        self.categories = {
            index: set(cells)
            for index, cells in enumerate(columns)
            if index not in self.numeric_columns
            and len(set(cells)) <= len(cells) / _MIN_ROWS_PER_CATEGORY
        }

    def _count_cells(self, row: Row) -> tuple[int, int, int]:
        """Count the cells that resemble data, words in numeric columns, and unseen categories."""
        numeric_cells = [cell for index, cell in enumerate(row) if index in self.numeric_columns]
        is_category = [
            cell in self.categories[index]
            for index, cell in enumerate(row)
            if cell and index in self.categories
        ]
        data_count = _count_numbers(numeric_cells) + sum(is_category)
        return data_count, sum(map(is_word, numeric_cells)), is_category.count(False)

    def is_heading(self, row: Row) -> bool:
        """Whether it is a rule of dashes, or has words and nothing that resembles data."""
        data_count, word_count, unseen_count = self._count_cells(row)
        is_rule = not "".join(row).strip("-–—: ")
        return is_rule or (
            not data_count and (word_count > 0 or unseen_count >= _MIN_UNSEEN_CATEGORIES)
        )

    def is_data(self, row: Row) -> bool:
        data_count, word_count, _ = self._count_cells(row)
        return len(row) == self.width and data_count > 0 and not word_count
