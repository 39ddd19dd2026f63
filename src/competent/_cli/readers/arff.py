"""ARFF, and KEEL, whose header is nearly the same.

``scipy.io.arff`` reads neither string attributes nor instance weights, and does not stream.
"""

import codecs
import re
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from competent._cli.readers.table_source import (
    HEAD_LINES,
    TableSource,
    build_batches,
    check_column_names,
)
from competent._data.parsing.strings import MISSING_MARKERS

type NumberedLines = Iterator[tuple[int, str]]

_QUOTED = "|".join(rf"{quote}(?:\\.|[^{quote}\\])*{quote}" for quote in "'\"")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]+)\s*"
    rf"(?:\{{(?P<levels>(?:{_QUOTED}|[^}}])*)|date\s+(?P<format>{_QUOTED}|\S+))?",
    re.I,
)
# A cell ends at a comma, a tab or a comment. A percent sign after a digit is no comment.
_CELL = re.compile(rf" *({_QUOTED}|(?:[^,\t%]|(?<=\d)%)*) *(\t*,\t*|\t+(?![\t ]*%)|\s*(?:%.*)?$)")
_SPECIAL_CHARACTER = re.compile(r"""['"%\t]""")
_WEIGHT = re.compile(r"(.*?)\s*\{\s*(\d+\.?\d*|\.\d+)\s*\}")
# Control, octal and Unicode escapes are spelled as in Python. Any other character is itself.
_ESCAPE = re.compile(r"(\\(?:[abfnrtv]|[0-3][0-7]{2}|[0-7]{1,2}|u[0-9a-fA-F]{4}))|\\(.)")
# From Java's SimpleDateFormat to strptime. A single letter stands for a run of any length.
_DATE_DIRECTIVES = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "M": "%m",
    "d": "%d",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    "E": "%a",
    "Z": "%z",
    "X": "%z",
}


def is_arff(head: list[str]) -> bool:
    """Whether the first statement is ``@relation``, or comments fill the whole head."""
    statements = (line for line in map(str.strip, head) if line and not line.startswith("%"))
    if (first := next(statements, None)) is None:
        return len(head) == HEAD_LINES and any(map(str.strip, head))
    return first.lower().startswith("@relation")


def read_arff(lines: NumberedLines) -> TableSource:
    attributes = []
    for _, line in lines:
        if attribute := _ATTRIBUTE.match(line.strip()):
            attributes.append(attribute)
        elif line.strip().lower().startswith("@data"):
            break
    names = check_column_names([_unquote(attribute["name"]) for attribute in attributes])
    levels, date_formats = dict[str, set[str]](), dict[str, str]()
    for name, attribute in zip(names, attributes):
        if attribute["levels"] is not None:
            levels[name] = {_unquote(cell) for cell in _split_cells(attribute["levels"])}
        elif attribute["format"]:
            date_formats[name] = _unquote(attribute["format"])
    weights: dict[int, float] = {}
    rows = _parse_rows(lines, [levels.get(name, set()) for name in names], weights)
    batches = build_batches(rows, len(names))
    tables = (_convert_dates(batch.rename_columns(names), date_formats) for batch in batches)
    return TableSource(
        names,
        (_encode_nominal_columns(table, levels) for table in tables),
        separator=",",
        has_nulls=True,
        nominal_names=set(levels),
        decimal_point_names=set(names),
        weights=weights,
    )


def _parse_rows(
    lines: NumberedLines, levels: list[set[str]], weights: dict[int, float]
) -> Iterator[tuple[int, list[Any]]]:
    """``levels`` has each column's declared values. Instance weights go into ``weights``."""
    row_index, width = 0, len(levels)
    for line_number, line in lines:
        if not (line := line.strip()) or line.startswith("%"):
            continue
        if line.startswith("{"):
            raise ValueError("Sparse ARFF is not supported; save the data as dense ARFF or CSV.")
        cells = _split_cells(line)
        if weight_match := _WEIGHT.fullmatch(cells[-1]):
            cells[-1], weights[row_index] = weight_match[1], float(weight_match[2])
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"The file is ragged: line {line_number} has {len(cells)} cells but the table has "
                f"{width} columns. Correct or remove that line."
            )
        row_index += 1
        yield line_number, list(map(_parse_cell, cells, levels))


def _split_cells(line: str) -> list[str]:
    if not _SPECIAL_CHARACTER.search(line):
        return [cell.strip() for cell in line.split(",")]
    cells = []
    for match in _CELL.finditer(line):
        cells.append(match[1].strip())
        if match.end() == len(line):
            break
    return cells


def _parse_cell(cell: str, levels: set[str]) -> str | None:
    """A bare ? is missing. So is a bare NA, or KEEL's <null>, unless it is a declared level."""
    if cell == "?" or (cell not in levels and cell.casefold() in MISSING_MARKERS):
        return None
    return _unquote(cell)


def _unquote(cell: str) -> str:
    if len(cell) < 2 or cell[0] != cell[-1] or cell[0] not in "'\"":
        return cell
    return _ESCAPE.sub(
        lambda match: match[2] or codecs.decode(match[1], "unicode_escape"), cell[1:-1]
    )


def _encode_nominal_columns(batch: pa.Table, nominal_names: Collection[str]) -> pa.Table:
    columns = [
        column.dictionary_encode() if name in nominal_names else column
        for name, column in zip(batch.column_names, batch.columns)
    ]
    return pa.table(columns, batch.column_names)


def _convert_dates(batch: pa.Table, formats: dict[str, str]) -> pa.Table:
    """Rewrite dates in a declared format as ISO 8601. The date parser reports the other cells."""
    for name, java_format in formats.items():
        pattern = re.sub(r"'([^']*)'|([A-Za-z])\2*", _translate_directive, java_format)
        cells = batch[name].to_pandas()
        times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
        iso_strings = times.dt.strftime("%Y-%m-%d %H:%M:%S.%f").where(times.notna(), cells)
        if "%y" in pattern:  # two-digit years from 60 are 19xx, as in the other formats
            iso_strings = iso_strings.str.replace(r"^206", "196", regex=True)
        batch = batch.set_column(
            batch.column_names.index(name), name, pa.array(iso_strings, "string")
        )
    return batch


def _translate_directive(match: re.Match[str]) -> str:
    """Translate a quoted literal or a field of Java's SimpleDateFormat for ``strptime``."""
    field, literal, letter = match[0], match[1], match[2]
    if letter is None:
        return literal
    return _DATE_DIRECTIVES.get(field) or _DATE_DIRECTIVES.get(letter, field)
