"""Format detection, by suffix or else by the first lines, and decompression."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from competent._cli.readers.arff import is_arff, read_arff
from competent._cli.readers.delimited import iterate_lines, read_delimited
from competent._cli.readers.json_lines import read_json_lines
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.parquet import read_parquet_directory, read_parquet_file
from competent._cli.readers.table_source import HEAD_LINES, TableSource
from competent._utils.validation import format_values

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz|zst|zip))?$", re.I)
_JSON_OBJECT_START = re.compile(r'\s*\{\s*"')
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def open_source(
    path: str, options: ReadOptions, expected_names: Sequence[str]
) -> Iterator[TableSource]:
    """``path`` may be "-" for standard input. ``expected_names`` help to find the header."""
    try:
        with ExitStack() as stack:
            yield _read_source(path, options, expected_names, stack)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text, or holds a NUL byte. "
            "Pass --encoding cp1252 for most Windows files, or --encoding utf-16 for Unicode text."
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is corrupt or does not match its suffix ({error}).") from None
    except csv.Error as error:
        raise ValueError(
            f"{path} has a malformed cell ({error}); look for an unclosed quote."
        ) from None


def _read_source(
    path: str, options: ReadOptions, expected_names: Sequence[str], stack: ExitStack
) -> TableSource:
    suffix = Path(path).suffix.lower()
    if path != "-" and Path(path).is_dir():
        return read_parquet_directory(Path(path))
    stream = stack.enter_context(_open_bytes(path))
    if suffix in (".parquet", ".pq"):
        return read_parquet_file(stream)
    if suffix in _WORKBOOK_SUFFIXES:
        from competent._cli.readers.workbook import read_workbook

        return read_workbook(
            stream, options, expected_names, supports_merged_cells=suffix != ".ods"
        )
    text = io.TextIOWrapper(stream, options.encoding)
    lines = iterate_lines(text)
    head = list(islice(lines, options.skip, options.skip + HEAD_LINES))
    if head:
        head[0] = head[0].removeprefix("\ufeff")  # a byte order mark
    if any("\0" in line for line in head):
        raise UnicodeError  # UTF-16 text or binary data can be valid UTF-8
    if _JSON_NAME.search(path) or _JSON_OBJECT_START.match("".join(head)):
        spool = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115
        return read_json_lines(chain(head, lines), spool, options.skip)
    if is_arff(head):
        return read_arff(enumerate(chain(head, lines), options.skip + 1))
    return read_delimited(head, text, options, expected_names)


def _open_bytes(path: str) -> Any:
    suffix = Path(path).suffix.lower()
    if path == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if suffix == ".zst":
        return pa.input_stream(path, "zstd")
    if suffix != ".zip":
        return _OPENERS.get(suffix, open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        # Directories and the metadata that macOS adds do not count.
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX", name)]
        if len(names) != 1:
            raise ValueError(
                f"{path} holds the files {format_values(names)}; extract the one to read."
            )
        return archive.open(names[0])
