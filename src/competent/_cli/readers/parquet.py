"""Parquet files, and directories of them with optional Hive partitioning (``year=2024/``)."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from competent._cli.readers.arrow_types import convert_to_plain_type
from competent._cli.readers.table_source import BLOCK_SIZE, TableSource, check_column_names

# What Spark, Dask and file managers put beside the data. Arrow's default ignores every name that
# starts with "_", which would silently lose a partition such as ``_source=web``.
_IGNORED_PREFIXES = [
    ".",
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_started_",
    "_committed_",
    "_temporary",
]
_BYTES_PER_CELL = 8
_MIN_BATCH_ROWS = 256
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
"""Text that converts to int64 and back unchanged."""


def read_parquet_file(stream: IO[bytes]) -> TableSource:
    file = parquet.ParquetFile(stream, pre_buffer=False, buffer_size=BLOCK_SIZE)
    schema = file.schema_arrow
    return _build_source(schema, file.iter_batches(_get_batch_size(schema)))


def read_parquet_directory(directory: Path) -> TableSource:
    """Files are read in the order of their paths, as by ``pandas.read_parquet``."""
    from pyarrow import dataset

    directory = directory.resolve()  # a Path is never parsed as the URI of a remote file system
    files = dataset.dataset(directory, format="parquet", ignore_prefixes=_IGNORED_PREFIXES)
    if not files.files:
        raise ValueError("The directory holds no Parquet files.")
    # Arrow takes the schema of the first file, which would drop the columns that later ones add.
    file_schemas = [fragment.physical_schema for fragment in files.get_fragments()]
    try:
        schema = pa.unify_schemas(file_schemas, promote_options="permissive")
    except pa.ArrowTypeError as error:
        raise ValueError(f"The files disagree on a column's type ({error}).") from None
    key_types = _infer_key_types(Path(path).relative_to(directory) for path in files.files)
    # polars also stores the keys in the files.
    key_schema = pa.schema(
        {key: dtype for key, dtype in key_types.items() if key not in schema.names}
    )
    schema = pa.schema([*schema, *key_schema], schema.metadata)
    batches = dataset.dataset(
        directory,
        schema,
        format="parquet",
        partitioning=dataset.partitioning(key_schema, flavor="hive"),
        ignore_prefixes=_IGNORED_PREFIXES,
    ).to_batches(
        batch_size=_get_batch_size(schema),
        batch_readahead=0,
        fragment_readahead=0,
        use_threads=False,
        fragment_scan_options=dataset.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True, buffer_size=BLOCK_SIZE
        ),
    )
    return _build_source(schema, batches)


def _infer_key_types(paths: Iterable[Path]) -> dict[str, pa.DataType]:
    """Use integers only if no value changes. Arrow's inference turns the label 007 into 7."""
    types: dict[str, pa.DataType] = {}
    for path in paths:
        for key, value in (part.split("=", 1) for part in path.parent.parts if "=" in part):
            is_integer = value == _HIVE_NULL or CANONICAL_INTEGER.fullmatch(value)
            key = unquote(key)
            types[key] = types.get(key, pa.int64()) if is_integer else pa.string()
    return types


def _get_batch_size(schema: pa.Schema) -> int:
    """Return the number of rows in a block."""
    return max(BLOCK_SIZE // _BYTES_PER_CELL // max(len(schema), 1), _MIN_BATCH_ROWS)


def _build_source(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> TableSource:
    names = check_column_names(schema.names)
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    return TableSource(
        names,
        (pa.table(list(map(convert_to_plain_type, batch.columns)), names) for batch in batches),
        has_nulls=True,
        nominal_names={
            name for name, dtype in zip(names, schema.types) if pa.types.is_dictionary(dtype)
        },
        index_names={name for name in index_columns if isinstance(name, str)},
    )
