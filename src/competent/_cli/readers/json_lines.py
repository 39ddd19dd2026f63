"""JSON Lines: one object a line, whose keys are the columns.

Lines are decoded by ``json``, as Python users decode records. ``pyarrow.json`` would refuse a key
that holds both numbers and strings, rewrite strings that look like dates, and fix the columns from
the first block.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from competent._cli.readers.row_numbers import SkippedRows
from competent._cli.readers.table_source import BLOCK_SIZE, TableSource, check_column_names

_TYPE_ERRORS = pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeEncodeError


def read_json_lines(lines: Iterable[str], spool: IO[str], line_offset: int) -> TableSource:
    """Read in two passes over the temporary ``spool``, since any line may add a key or type."""
    spool.writelines(lines)
    types: dict[str, pa.DataType] = {}
    skipped, widest_record = SkippedRows(), dict[str, Any]()
    for records in _decode_blocks(spool, line_offset, skipped):
        widest_record = max([widest_record, *records], key=len)
        for key in dict.fromkeys(chain.from_iterable(records)):
            values = [record.get(key) for record in records]
            types[key] = _widen_type(types.get(key, pa.null()), values)
    if not types:
        raise ValueError("The file is empty.")
    # An absent key in the first record must not change which column is the last.
    types = {key: types[key] for key in widest_record | types}
    names = check_column_names(list(types))
    batches = (
        pa.table([_build_column(records, key, dtype) for key, dtype in types.items()], names)
        for records in _decode_blocks(spool, line_offset, SkippedRows())
    )
    return TableSource(names, batches, has_nulls=True, skipped=skipped)


def _decode_blocks(
    spool: IO[str], line_offset: int, skipped: SkippedRows
) -> Iterator[list[dict[str, Any]]]:
    spool.seek(0)
    row_count = 0
    while lines := spool.readlines(BLOCK_SIZE):
        rows = list(enumerate(lines, row_count + 1))
        row_count += len(lines)
        skipped.add("empty", (number for number, line in rows if line.isspace()))
        yield [
            _decode_record(line, line_offset + number)
            for number, line in rows
            if not line.isspace()
        ]


def _decode_record(line: str, line_number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON ({error.msg}, at character {error.pos + 1})"
    else:
        if isinstance(record, dict):
            return record
        cause = "is not a JSON object"
    raise ValueError(f"Line {line_number} {cause}. JSON Lines has one complete object a line.")


def _widen_type(dtype: pa.DataType, values: list[Any]) -> pa.DataType:
    """Return the type that holds both ``dtype`` and ``values``, with string as the fallback."""
    with suppress(*_TYPE_ERRORS):
        schemas = [pa.schema({"": dtype}), pa.schema({"": pa.array(values).type})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()


def _build_column(records: list[dict[str, Any]], key: str, dtype: pa.DataType) -> pa.Array:
    values = [record.get(key) for record in records]
    if dtype == pa.string():
        values = list(map(_encode_text, values))
    return pa.array(values, dtype, from_pandas=True)  # Python writes a missing value as NaN


def _encode_text(value: Any) -> bytes | None:
    """Return UTF-8, with ? for a lone surrogate. A value that is not a string becomes JSON."""
    if value is None or value != value:  # null or NaN
        return None
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace")
