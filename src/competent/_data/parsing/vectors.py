"""Detection and reading of columns of fixed-length numeric vectors, such as embeddings."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._data.column_types import ParseError, has_arrow_type
from competent._utils.types import Array, RowContainer

_SEQUENCE_TYPES = list, tuple, np.ndarray
_ARROW_LIST_TYPES = "list", "large_list", "fixed_size_list", "list_view", "large_list_view"


def is_arrow_vector_column(column: pa.ChunkedArray) -> bool:
    """Return whether the values are lists of numbers, all of one positive length."""
    if not has_arrow_type(column, *_ARROW_LIST_TYPES):
        return False
    lengths = pc.list_value_length(column).drop_null().unique().to_pylist()
    is_numeric = has_arrow_type(pc.list_flatten(column[:0]), "integer", "floating", "boolean")
    return is_numeric and len(lengths) == 1 and lengths[0] > 0


def count_vector_lengths(column: RowContainer) -> Counter[int]:
    """Count the vectors of each length. The result is empty if a value is not a numeric vector."""
    lengths = Counter[int]()
    for value in _iterate_values(column):
        if not _is_missing(value):
            if (vector := _to_vector(value)) is None:
                return Counter()
            lengths[len(vector)] += 1
    return lengths


def are_composite_keys(column: RowContainer) -> bool:
    """Return whether the values are integer tuples that mostly repeat, as (year, month) does."""
    values = [value for value in _iterate_values(column) if not _is_missing(value)]
    are_integer_tuples = all(
        isinstance(value, tuple) and np.asarray(value).dtype.kind in "biu" for value in values
    )
    return are_integer_tuples and 2 * len(set(values)) <= len(values)


def write_vectors(name: str, column: RowContainer, out: Array) -> None:
    """Write the column ``name`` to ``out``, of shape (row_count, length), with NaN if missing."""
    length = out.shape[1]
    for row, value in enumerate(_iterate_values(column)):
        if _is_missing(value):
            out[row] = np.nan
        elif (vector := _to_vector(value)) is not None and len(vector) == length:
            out[row] = vector
        else:
            actual = f"{value!r:.60}" if vector is None else f"one of length {len(vector)}"
            raise ParseError(
                name,
                row,
                f"expected a vector of {length} numbers, got {actual}. Pass vectors of one length, "
                f"with None for a missing one, or fit with column_types={{{name!r}: 'ignore'}}.",
            )


def _iterate_values(column: RowContainer) -> RowContainer:
    """Return an iterable with each row's value. A polars Array column is a matrix."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return pa.array(column).to_numpy(zero_copy_only=False)  # arrays, and not slower lists
    return column


def _is_missing(value: object) -> bool:
    return not isinstance(value, _SEQUENCE_TYPES) and pd.isna(value) is True


def _to_vector(value: object) -> Array | None:
    """Return ``value`` as a one-dimensional numeric array, or None if it is anything else."""
    try:
        vector = np.asarray(value)
        if vector.ndim == 1 and vector.dtype == object:  # None marks a missing component
            vector = np.array([np.nan if item is None else item for item in vector])
    except ValueError:  # nested sequences of different lengths
        return None
    return vector if vector.ndim == 1 and vector.dtype.kind in "biuf" else None
