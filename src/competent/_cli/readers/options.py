"""Options that declare what cannot be inferred from a file, or override the inference."""

from dataclasses import dataclass, field
from typing import Literal

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file.

    Parameters
    ----------
    encoding
        The text encoding, such as cp1252 or utf-16.
    separator
        The character between cells, "tab" or "space". Detected by default.
    quoting
        "none" if quotes are ordinary characters, as in many TSV files. "standard" accepts any
        valid quoting, even around lines that look like rows.
    header
        Whether a row names the columns. Without one they are column1, column2 and so on.
    skip
        The number of lines or rows above the table.
    sheet
        The worksheet of a workbook.
    decimal
        The decimal mark, where 1,234 or 1.234 could be read both ways.
    dates
        The order of the fields, where 01/02/2024 or 23-05-01 could be read in several ways.
    missing
        A further marker of a missing value. Can be repeated.
    """

    encoding: str = "utf-8-sig"
    separator: str | None = None
    quoting: Literal["standard", "none"] | None = None
    header: bool | None = None
    skip: int = 0
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ColumnOptions:
    """How to use the columns. Each option takes a name, and can be repeated.

    Parameters
    ----------
    drop
        Exclude this column.
    keep
        Use this column although it looks like an identifier.
    category
        Read this column as categories, whatever it holds.
    labels
        For labels that differ only in case, a final dot or leading zeros: "merge" them, or take
        every label "exact"ly as written, NA and ? too.
    """

    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    category: list[str] = field(default_factory=list)
    labels: Literal["merge", "exact"] | None = None
