"""Terminal output: results go to standard output, and messages to standard error."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from competent._utils.formatting import escape_control_characters

if TYPE_CHECKING:  # --help imports this module
    import pandas as pd

    from competent.evaluation._base import ReportableResult


def print_messages(*messages: str) -> None:
    """Print each message on a line of standard error."""
    for message in messages:
        print(escape_control_characters(message), file=sys.stderr)


def print_lines(*lines: str) -> None:
    """Print to standard output. Control characters are escaped, since names come from files."""
    for line in lines:
        print(escape_control_characters(line))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def print_table(table: pd.DataFrame) -> None:
    """Print aligned columns. Widths are in terminal cells, of which a CJK character takes two."""
    from rich.cells import cell_len

    from competent._utils.table_format import format_columns, format_heading

    columns = []
    for name, (is_numeric, values) in format_columns(table).items():
        texts = [escape_control_characters(format_heading(name)), *values]
        width = max(map(cell_len, texts))
        justify = str.rjust if is_numeric else str.ljust
        columns.append([justify(text, len(text) + width - cell_len(text)) for text in texts])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns)))


def print_result(result: ReportableResult, notes: Sequence[str], as_json: bool) -> None:
    """Print the verdict and the tables. ``notes`` describe the data, and appear in JSON only."""
    if as_json:
        print_json(result.to_dict() | {"data": list(notes)})
        return
    print_lines(result.verdict)
    for table in result.tables().values():
        if len(table):
            print()
            print_table(table)
    print(f"\nTest: {result.test}.")


def write_report(result: ReportableResult, path: Path, title: str, notes: Sequence[str]) -> None:
    """Write the HTML report, which records the command line that produced it."""
    command = shlex.join(["competent", *sys.argv[1:]])
    result.save_report(path, title=title, notes=notes, command=command)
    print_messages(f"Wrote {path}.")
