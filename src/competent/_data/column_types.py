"""The types of input column, and conversion of columns to Arrow and to floats."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._utils.types import Array, RowContainer

type ColumnType = Literal["number", "category", "text", "date", "duration", "vector", "ignore"]
type ColumnTypes = Mapping[str | int, ColumnType] | None
"""The ``column_types`` parameter, by column name or index."""

STRING_TYPES = "category", "text"
NUMERIC_TYPES = "number", "date", "duration"
"""The types that are encoded as a magnitude. Dates and durations become seconds."""
UNENCODED_TYPES = "vector", "ignore"
"""The types whose column in the encoded matrix is NaN."""

# Results of pandas' ``infer_dtype`` for object arrays that need no parsing.
_NUMBER_DTYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_DTYPES = {"date", "datetime", "datetime64"}
_DURATION_DTYPES = {"timedelta", "timedelta64"}
# In the coarsest unit, so that arithmetic keeps a column's unit, and with it its range of years.
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
_SECOND = pd.Timedelta(1, "s").as_unit("s")


class ParseError(ValueError):
    """A value does not match its column's type or format.

    A caller that passed a subset of the input's rows adjusts ``row`` and raises the error again.
    """

    def __init__(self, column_name: str, row: int, problem: str) -> None:
        super().__init__(column_name, row, problem)
        self.column_name = column_name
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"Column {self.column_name!r}, row {self.row}: {self.problem}"


def has_arrow_type(column: pa.ChunkedArray, *type_names: str) -> bool:
    """Return whether ``pa.types.is_NAME`` holds for one of ``type_names``."""
    return any(getattr(pa.types, f"is_{name}")(column.type) for name in type_names)


def is_bytes_column(column: pa.ChunkedArray) -> bool:
    return has_arrow_type(column, "binary", "large_binary", "fixed_size_binary")


def needs_parsing(column: pa.ChunkedArray) -> bool:
    """Return whether the values are strings to parse, as opposed to typed numbers and times."""
    return not has_arrow_type(
        column, "integer", "floating", "decimal", "boolean", "temporal", "null"
    )


def to_arrow(column: RowContainer) -> pa.ChunkedArray:
    """Convert a column of any container to Arrow, for type inference and parsing.

    Scalars of several types become strings. Nested values that Arrow cannot represent become a
    list column of nulls, which records only that they are nested.
    """
    if isinstance(column, pa.ChunkedArray):
        is_tensor = isinstance(column.type, pa.FixedShapeTensorType)
        return column.cast(column.type.storage_type) if is_tensor else column
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported: X holds complex numbers.")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.to_timestamp()
    with suppress(pa.ArrowException, TypeError, OverflowError):
        converted = pa.array(column, from_pandas=True)
        if _is_lossless_conversion(column, converted.type):
            is_chunked = isinstance(converted, pa.ChunkedArray)
            return converted if is_chunked else pa.chunked_array([converted])
    objects = np.asarray(column, object)
    if any(isinstance(value, list | dict | set | np.ndarray) for value in objects):
        return pa.chunked_array([pa.nulls(len(objects), pa.list_(pa.null()))])
    strings = pa.array([str(value) for value in objects], pa.string(), mask=pd.isna(objects))
    return pa.chunked_array([strings])


def _is_lossless_conversion(column: RowContainer, arrow_type: pa.DataType) -> bool:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return False
    if column.dtype == object and pa.types.is_temporal(arrow_type):
        # Arrow converts a number among dates to a date.
        return not pd.api.types.infer_dtype(column).startswith("mixed")
    return True


def cast_typed_column(column: RowContainer, column_type: ColumnType) -> Array | None:
    """Return floats, or seconds for times; None if the dtype does not match ``column_type``."""
    dtype_kind = column.dtype.kind
    object_dtype = pd.api.types.infer_dtype(column) if dtype_kind == "O" else None
    if column_type == "number":
        if dtype_kind not in "biuf" and object_dtype not in _NUMBER_DTYPES:
            return None
        values = np.asarray(column)
        if values.dtype == object:
            values = np.where(pd.isna(values), np.nan, values)
        return values.astype(np.float64, copy=False)
    if column_type == "duration" and (dtype_kind == "m" or object_dtype in _DURATION_DTYPES):
        durations = pd.to_timedelta(column)
    elif column_type == "date" and (dtype_kind == "M" or object_dtype in _DATE_DTYPES):
        durations = pd.to_datetime(column, utc=True) - _EPOCH
    else:
        return None
    return np.asarray(durations / _SECOND, np.float64)
