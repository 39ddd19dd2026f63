"""Selection of the output format, and atomic writing to a file or to standard output."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from competent._cli.writers.text import write_delimited, write_json_lines
from competent._cli.writers.workbook import write_workbook
from competent._utils.files import atomic_write

type Writer = Callable[[Iterable[pa.Table], IO[bytes]], None]


def select_writer(path: Path | None, as_json: bool) -> Writer:
    """Return the writer for the suffix of ``path``. ``as_json`` may not contradict the suffix."""
    name = "" if path is None else path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    writers: dict[str, Writer] = {
        ".csv": write_delimited,
        ".tsv": partial(write_delimited, separator="\t"),
        ".jsonl": write_json_lines,
    }
    writers[""] = writers[".txt"] = write_json_lines if as_json else write_delimited
    if not name.endswith(".gz"):
        writers |= {".parquet": _write_parquet, ".xlsx": write_workbook}
    if suffix not in writers:
        raise ValueError(
            f"Cannot write {path}; use .csv, .tsv or .jsonl, with or without .gz, or .xlsx or "
            ".parquet."
        )
    if as_json and writers[suffix] is not write_json_lines:
        raise ValueError(
            f"--json writes JSON Lines, but {path} is a {suffix} file. Name a .jsonl file, or "
            "omit --json."
        )
    return writers[suffix]


def write_batches(batches: Iterable[pa.Table], path: Path | None, writer: Writer) -> int:
    """Write all batches or, after an error, nothing. Return the number of rows.

    Without ``path``, a temporary file is copied to standard output once it is complete.
    """
    row_count = 0

    def count_rows() -> Iterator[pa.Table]:
        nonlocal row_count
        for batch in batches:
            row_count += len(batch)
            yield batch
        if not row_count:
            raise ValueError("The file has column names but no rows.")

    with ExitStack() as stack:
        stream: Any = stack.enter_context(
            tempfile.TemporaryFile() if path is None else atomic_write(path)  # noqa: SIM115
        )
        if path is not None and path.suffix.lower() == ".gz":
            stream = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream))
        writer(count_rows(), stream)
        if path is None:
            stream.seek(0)
            sys.stdout.flush()
            shutil.copyfileobj(stream, sys.stdout.buffer)
    return row_count


def _write_parquet(batches: Iterable[pa.Table], stream: IO[bytes]) -> None:
    from pyarrow import parquet

    with ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(parquet.ParquetWriter(stream, batch.schema))
            writer.write_table(batch)
