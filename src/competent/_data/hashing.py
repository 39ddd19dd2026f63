"""Row hashes, and deduplication of rows by them.

There are two hash functions, for two needs:

- ``hash_rows`` is a fast 64-bit hash of encoded rows, with a multiply-xorshift mixer like that of
  SplitMix64. It finds duplicates and overlap with the training data. It is never 0, which callers
  use for "no key".
- ``compute_row_keys`` is a 128-bit BLAKE2b digest of raw rows, for caching the responses of remote
  members, where a collision would return another row's response. It does not depend on the
  container, memory layout, index or dtype: ``1``, ``1.0`` and ``True`` are one value, as are all
  kinds of missing value.

Model files and journals store these values, so no hash in this module may change.
"""

import datetime
import hashlib
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from competent._data.categories import to_category
from competent._data.containers import count_rows, get_column_names, iterate_typed_columns
from competent._numerics.kernels.jit import kernel
from competent._utils.types import Array, Matrix, RowContainer

type RowContent = Matrix | list[str]
"""Rows in a form that ``hash_rows`` accepts: float64 values, or a string for each row."""

GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 divided by the golden ratio, as in Fibonacci hashing."""
_MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to here
_DIGEST_BYTES = 16

# ``deduplicate_rows`` hashes a whole table only if it is large, and its first rows have repeats.
# The limits are heuristics that keep the cost negligible for a table without repeats.
_MIN_DEDUPLICATED_ROWS = 1024
_SAMPLE_ROWS = 256
_MAX_DISTINCT_SHARE = 0.97


# 64-bit hashes


def hash_strings(strings: Sequence[str]) -> Array:
    """Return a uint64 hash of each string which, unlike ``hash``, is the same in every process."""
    return pd.util.hash_array(np.array(strings, object), categorize=False)


def get_row_content(X: RowContainer) -> RowContent | None:
    """Convert input that is not tabular for ``hash_rows``: flattened numbers, or else strings."""
    if X is None:
        return None
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return np.ascontiguousarray(X.reshape(len(X), -1), np.float64)
    # NumPy abbreviates a long array in its string form, but a list is written in full.
    return [repr(item.tolist()) if isinstance(item, np.ndarray) else str(item) for item in X]


def hash_rows(content: RowContent) -> Array:
    """Return a nonzero uint64 hash of each row. A sparse row has the hash of the dense one."""
    if isinstance(content, list):
        return hash_strings(content) | np.uint64(1)
    row_count, column_count = content.shape
    if isinstance(content, np.ndarray):
        values = np.require(content.ravel(), requirements="W")  # one signature for the kernel
        column_indices = np.empty(0, np.int64)
        row_offsets = np.arange(row_count + 1) * column_count
    else:
        values = content.data
        column_indices = content.indices.astype(np.int64)
        row_offsets = content.indptr.astype(np.int64)
    hashes = np.empty(row_count, np.uint64)
    _hash_csr_rows(values, column_indices, row_offsets, hashes)
    return hashes


def hash_group_labels(labels: Array) -> Array:
    """Return a nonzero hash of each label, under which ``7``, ``7.0`` and ``"7"`` are equal."""
    inverse, distinct = pd.factorize(labels)
    return hash_rows([str(to_category(label)).removesuffix(".0") for label in distinct])[inverse]


def hash_sparse_entries(matrix: sparse.csr_array) -> Array:
    """Return a hash of the column and the value of each stored entry."""
    return pd.util.hash_array(matrix.data) + matrix.indices.astype(np.uint64)


@kernel
def _hash_csr_rows(values: Array, column_indices: Array, row_offsets: Array, hashes: Array) -> None:
    """Sum a hash of each nonzero entry. If ``column_indices`` is empty, the rows are dense."""
    value_bits = values.view(np.uint64)
    for row in range(len(hashes)):
        row_hash = np.uint64(0)
        for position in range(row_offsets[row], row_offsets[row + 1]):
            value = values[position]
            if value != 0:  # a zero may be signed, or absent from a sparse matrix
                column = (
                    column_indices[position] if len(column_indices) else position - row_offsets[row]
                )
                # NaN has many bit patterns, so a constant replaces them all.
                bits = value_bits[position] if value == value else GOLDEN_RATIO_MULTIPLIER
                mixed = (np.uint64(column + 1) * GOLDEN_RATIO_MULTIPLIER) ^ bits
                mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN_RATIO_MULTIPLIER
                mixed = (mixed ^ (mixed >> np.uint64(29))) * GOLDEN_RATIO_MULTIPLIER
                row_hash += mixed ^ (mixed >> np.uint64(32))
        hashes[row] = row_hash | np.uint64(1)


# Deduplication


def deduplicate_rows(
    table: Matrix | None, get_extra_arrays: Callable[[], Iterable[Array]] | None = None
) -> tuple[Array, Array] | None:
    """Return the index of one row of each set of equal encoded rows, and each row's set.

    The result is None if processing each set once would save little. Equal rows must also agree
    in the arrays that ``get_extra_arrays`` returns, which is called only if needed.
    """
    if not isinstance(table, np.ndarray) or len(table) < _MIN_DEDUPLICATED_ROWS:
        return None
    if len(pd.unique(hash_rows(table[:_SAMPLE_ROWS]))) > _MAX_DISTINCT_SHARE * _SAMPLE_ROWS:
        return None
    extra_arrays = get_extra_arrays() if get_extra_arrays else ()
    content = np.hstack([table, *(array.reshape(len(table), -1) for array in extra_arrays)])
    inverse, distinct_hashes = pd.factorize(hash_rows(content))
    representatives = np.empty(len(distinct_hashes), np.int64)
    representatives[inverse] = np.arange(len(inverse))
    bits = content.view(np.uint64)
    has_collision = not np.array_equal(bits, bits[representatives].take(inverse, axis=0))
    return None if has_collision else (representatives, inverse)


def find_distinct_rows(X: RowContainer) -> tuple[Array, Array]:
    """Return the index of the first of each set of equal raw rows, and each row's set."""
    if count_rows(X) == 1:
        return np.zeros(1, np.int64), np.zeros(1, np.int64)
    # Within one frame the dtypes agree, so pickling suffices; it is five times faster.
    is_frame = get_column_names(X) is not None
    serialized_rows = map(pickle.dumps, iterate_frame_rows(X)) if is_frame else _serialize_rows(X)
    inverse, _ = pd.factorize(np.fromiter(map(_compute_digest, serialized_rows), object))
    _, first_rows = np.unique(inverse, return_index=True)
    return first_rows, inverse


# 128-bit digests


class RowKey(NamedTuple):
    """Hexadecimal digests of a row's values and of its column names, which may be empty."""

    values: str
    columns: str


def compute_row_keys(X: RowContainer) -> list[RowKey]:
    """Return a key for each raw row, which is the same in every process."""
    names = get_column_names(X)
    is_named = names is not None and names != list(range(len(names)))
    names_digest = _compute_digest(_serialize(_normalize(names))) if is_named else ""
    return [RowKey(_compute_digest(row), names_digest) for row in _serialize_rows(X)]


def iterate_frame_rows(frame: RowContainer) -> Iterable[tuple[Any, ...]]:
    """Yield each row as a tuple of its values, without conversion to a common dtype."""
    return zip(*map(_to_list, iterate_typed_columns(frame)))


def _to_list(column: RowContainer) -> list[Any]:
    return column.to_pylist() if isinstance(column, pa.ChunkedArray) else column.tolist()


def _compute_digest(serialized: bytes) -> str:
    return hashlib.blake2b(serialized, digest_size=_DIGEST_BYTES).hexdigest()


def _serialize_rows(X: RowContainer) -> Iterable[bytes]:
    if sparse.issparse(X):
        return _serialize_sparse_rows(X)
    rows = X if get_column_names(X) is None else iterate_frame_rows(X)
    # A document equals the row of a table with one column.
    return (_serialize(_normalize(row if _is_collection(row) else [row])) for row in rows)


def _is_collection(row: object) -> bool:
    return isinstance(row, np.ndarray | tuple | list | np.void | Mapping)


def _serialize_sparse_rows(X: RowContainer) -> Iterable[bytes]:
    """Yield the encoding of the equal dense rows, in time proportional to the stored values."""
    matrix = sparse.csr_array(X, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    for row, (start, stop) in enumerate(pairwise(matrix.indptr.tolist())):
        indices, values = matrix.indices[start:stop], _normalize(matrix.data[start:stop])
        if isinstance(values, np.ndarray):
            yield _serialize_numbers((matrix.shape[1],), indices, values)
        else:  # integers beyond float64, or complex numbers
            yield _serialize(_normalize(matrix[[row]].toarray()[0]))


def _normalize(value: Any) -> Any:
    """Return the canonical form of a value, which equal values of different types share.

    It is a float (NaN if missing), a float64 array, a list of canonical forms, or bytes whose
    first letter is a tag for the type.
    """
    if type(value) is float:
        return value
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass")
    if isinstance(value, np.ndarray):
        if value.ndim and _fits_float64(value):
            return value.astype(np.float64, copy=False)
        # Iterating keeps the unit of datetime64 values, which tolist drops.
        return _normalize(list(value) if value.ndim else value[()])
    if isinstance(value, tuple | list):
        items = [_normalize(item) for item in value]
        if all(type(item) is float for item in items):
            return np.array(items, np.float64)
        if all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items):
            return np.stack(items)
        return items
    if isinstance(value, Mapping):
        return b"m" + b"".join(sorted(_serialize(_normalize(item)) for item in value.items()))
    if isinstance(value, set | frozenset):
        return b"e" + b"".join(sorted(_serialize(_normalize(item)) for item in value))
    return _normalize_scalar(value)


def _fits_float64(array: Array) -> bool:
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size:
        return bool(array.min() >= -_MAX_EXACT_INTEGER and array.max() <= _MAX_EXACT_INTEGER)
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8


def _normalize_scalar(value: Any) -> Any:
    if type(value) is int and abs(value) <= _MAX_EXACT_INTEGER:
        return float(value)
    if pd.isna(value) is True:
        return np.nan
    if isinstance(value, datetime.date | np.datetime64):
        return b"t" + pd.Timestamp(value).isoformat().encode()
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return b"d" + pd.Timedelta(value).isoformat().encode()
    if isinstance(value, np.generic) and not isinstance(item := value.item(), np.generic):
        return _normalize(item)
    if isinstance(value, int | float | Decimal | Fraction):
        with suppress(OverflowError):
            if float(value) == value:
                return float(value)
        return b"r%x/%x" % value.as_integer_ratio()
    if isinstance(value, bytes | bytearray):
        return b"b" + bytes(value)
    return b"o" + joblib.hash(value).encode()


def _serialize(normalized: Any) -> bytes:
    """Serialize a canonical form. The code is prefix-free, so concatenations are unambiguous."""
    if isinstance(normalized, np.ndarray):
        flat = normalized.ravel()
        indices = flat.nonzero()[0]
        return _serialize_numbers(normalized.shape, indices, flat[indices])
    if isinstance(normalized, float):
        return b"f%a;" % (normalized + 0.0)  # the sum turns -0.0 into 0.0
    if isinstance(normalized, list):
        return b"l%d:" % len(normalized) + b"".join(map(_serialize, normalized))
    return b"x%d:" % len(normalized) + normalized


def _serialize_numbers(shape: tuple[int, ...], indices: Array, values: Array) -> bytes:
    """Serialize an array, given as its nonzero ``values`` and their flat ``indices``."""
    values[values != values] = np.nan  # in place, so that all NaNs have the same bits
    header = b"a%a%d:" % (shape, len(indices))
    return header + indices.astype("<i8").tobytes() + values.astype("<f8").tobytes()
