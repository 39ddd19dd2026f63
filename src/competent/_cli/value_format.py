"""Conversion of values of any Arrow type to JSON or text, for formats that lack that type."""

import datetime
import json
from math import isfinite
from typing import Any

import pandas as pd
import pyarrow as pa

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def convert_to_json(value: Any) -> Any:
    """Return a JSON-compatible value. NaN and infinity, which JSON lacks, become None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    return format_cell(value)


def format_cell(value: Any) -> str:
    """Format nested values as JSON, bytes as UTF-8 with escapes, and times as ISO 8601."""
    if isinstance(value, dict | list | tuple):
        return _ENCODER.encode(convert_to_json(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value))
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def format_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = [None if value is None else format_cell(value) for value in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())
