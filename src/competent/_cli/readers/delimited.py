"""Delimited text, with the strict quoting of RFC 4180.

``csv.reader(strict=True)`` is the reference parser. Arrow's is five times faster but accepts text
after a closing quote, so it gets only the blocks on which the two cannot differ.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from competent._cli.readers.column_names import normalize_name
from competent._cli.readers.layout import Row, find_layout, has_content, has_one_type
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.row_numbers import format_number_ranges
from competent._cli.readers.table_source import BLOCK_SIZE, TableSource, build_batches, build_source

_MAX_LINE_LENGTH = 2**24
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_QUOTE_REMEDY = "Correct the quotes, or pass --quoting none if they are ordinary characters."
# Prose and addresses can imitate a few cells by chance, but hardly this many.
_MIN_MERGED_SEPARATORS = 8
# Heuristics for detecting the separator; --separator overrides them.
_SPACE_SCORE_WEIGHT = 0.3  # spaces also occur inside cells
_MIN_SEPARATOR_SCORE = 0.15


def iterate_lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_MAX_LINE_LENGTH):
        if len(line) == _MAX_LINE_LENGTH:
            raise ValueError(f"A line is longer than the limit of {_MAX_LINE_LENGTH:,} characters.")
        yield line


def read_delimited(
    head: list[str], text: IO[str], options: ReadOptions, expected_names: Sequence[str]
) -> TableSource:
    """``head`` holds the first lines after ``options.skip``, and ``text`` the rest."""
    csv.field_size_limit(_MAX_LINE_LENGTH)
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    line_offset = options.skip
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', head[0] if head else ""):
        # Excel reads the separator from such a first line.
        separator, head, line_offset = separator or declaration[1], head[1:], line_offset + 1
    separator = separator or _detect_separator(head, options.quoting, expected_names)
    if len(separator) != 1:
        raise ValueError(f"--separator {separator!r}; use one character, 'tab' or 'space'.")
    # The head may end inside a quoted cell, so this first parse cannot be strict.
    reader = _create_reader(head, separator, options.quoting, strict=False)
    rows, start_lines = [], [0]
    for row in reader:
        rows.append(row)
        start_lines.append(reader.line_num)
    layout = find_layout(rows, expected_names, options.header)
    # A stray quote above the data could hide rows as well.
    header_start, data_start = start_lines[layout.header_start], start_lines[layout.data_start]
    parser = _Parser(separator, options.quoting, layout.width, line_offset + header_start)
    list(parser.parse_rows("".join(head[header_start:data_start]), ()))
    title_lines = [line_offset + start_lines[index] + 1 for index in layout.title_indices]
    batches = parser.parse_batches("".join(head[data_start:]), text)
    return build_source(layout, batches, separator, title_lines)


def _create_reader(lines: Iterable[str], separator: str, quoting: str | None, strict: bool) -> Any:
    if separator == " ":  # columns aligned by any whitespace
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _detect_separator(lines: list[str], quoting: str | None, expected_names: Sequence[str]) -> str:
    """Return the separator that gives the largest share of rows the same width."""
    rows = {
        separator: list(
            filter(has_content, _create_reader(lines, separator, quoting, strict=False))
        )
        for separator in "\t;|, "
    }
    if _is_single_column(rows, expected_names):
        return "\t"  # commas and spaces are part of the values
    scores = {}
    for separator, candidate_rows in rows.items():
        width_counts = Counter(len(row) for row in candidate_rows if len(row) > 1)
        share = max(width_counts.values(), default=0) / max(len(candidate_rows), 1)
        scores[separator] = share * (_SPACE_SCORE_WEIGHT if separator == " " else 1)
    best_separator = max(scores, key=scores.__getitem__)
    return best_separator if scores[best_separator] > _MIN_SEPARATOR_SCORE else ","


def _is_single_column(rows: dict[str, list[Row]], expected_names: Sequence[str]) -> bool:
    """Whether the first line is the only expected name, and is no title above a wider header."""
    if len(expected_names) != 1:
        return False
    key = normalize_name(expected_names[0])
    if [list(map(normalize_name, row)) for row in rows["\t"][:1]] != [[key]]:
        return False
    wide_rows = (row for separator in "\t;|," for row in rows[separator] if len(row) > 1)
    return not any(key in map(normalize_name, row) for row in wide_rows)


def _has_simple_quoting(block: str, separator: str) -> bool:
    """Whether all quotes enclose whole cells without line breaks. RE2 checks it in linear time."""
    delimiters = rf"\x{{{ord(separator):x}}}\n"
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"{delimiters}]*)'
    return pc.match_substring_regex(block, rf"^(?:{cell}[{delimiters}])*{cell}$").as_py()


@dataclass
class _Parser:
    """Parses a file block by block. ``line_count`` is the number of lines consumed so far."""

    separator: str
    quoting: str | None
    width: int
    line_count: int
    suspect_lines: list[int] = field(default_factory=list)  # see _check_multiline_row

    def parse_batches(self, prefix: str, text: IO[str]) -> Iterator[pa.Table]:
        lines = iterate_lines(text)
        while block := prefix + text.read(BLOCK_SIZE) + next(lines, ""):
            prefix = ""
            if (table := self._parse_with_arrow(block)) is not None:
                self.line_count += len(table)
                yield table
            else:
                yield from build_batches(self.parse_rows(block, lines), self.width)
        if self.suspect_lines:
            line_ranges = format_number_ranges("line", self.suspect_lines)
            warnings.warn(
                f"Quotes join {line_ranges} into fewer rows, but "
                f"each has {self.width} cells. If they are separate rows, pass --quoting none.",
                stacklevel=1,
            )

    def _parse_with_arrow(self, block: str) -> pa.Table | None:
        """Return None if the block needs ``parse_rows``, which also reports ragged lines."""
        # With one column, Arrow cannot tell a blank line from an empty value.
        if self.separator == " " or self.width == 1:
            return None
        has_quotes = '"' in block and self.quoting != "none"
        if has_quotes and not _has_simple_quoting(block, self.separator):
            return None
        data, names = block.encode(), [str(index) for index in range(self.width)]
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=has_quotes and '"',
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None

    def parse_rows(self, block: str, later_lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
        """Yield ``(line number, cells)`` for each row that starts in ``block``."""
        block_lines, offset = io.StringIO(block).readlines(), self.line_count
        reader = _create_reader(
            chain(block_lines, later_lines), self.separator, self.quoting, strict=True
        )
        while reader.line_num < len(block_lines):
            first_line = self.line_count + 1
            try:
                row = next(reader)
            except csv.Error as error:
                raise ValueError(
                    f"The row on line {first_line} has a quote that is never closed, or text after "
                    f"a closing quote (line {offset + reader.line_num}: {error}). {_QUOTE_REMEDY}"
                ) from None
            self.line_count = offset + reader.line_num
            if self.line_count > first_line and self.quoting is None:
                self._check_multiline_row(row, first_line)
            yield first_line, row

    def _check_multiline_row(self, row: Row, first_line: int) -> None:
        """Two stray quotes can enclose whole rows and still be valid, as ditto marks do.

        The sign of it is that each line has the table's width when quotes are ignored. That is an
        error if there are many such cells and their types agree by column, and else a warning.
        """
        lines = self.separator.join(row).split("\n")
        if self.width == 1 or any(line.count(self.separator) != self.width - 1 for line in lines):
            return
        columns = zip(*(line.split(self.separator) for line in lines))
        is_tabular = all("\n" in cell or has_one_type(column) for cell, column in zip(row, columns))
        if is_tabular and (len(lines) - 1) * (self.width - 1) >= _MIN_MERGED_SEPARATORS:
            raise ValueError(
                f"Quotes join lines {first_line} to {self.line_count} into one row, but each has "
                f"{self.width} cells. {_QUOTE_REMEDY} If it is one row, pass --quoting standard."
            )
        self.suspect_lines.extend(range(first_line, self.line_count + 1))
