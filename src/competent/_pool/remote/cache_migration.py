"""Reading the response caches of release 0.2.0, whose keys are ``joblib.hash`` of each row.

Those keys depend on the container, the dtype and an array's strides. A hash cannot be converted,
so an entry is found only by hashing a row in the form that it had when the entry was written.
"""

from collections.abc import Iterable, Iterator

import joblib
import numpy as np
from scipy import sparse

from competent._data.containers import get_column_names
from competent._data.hashing import iterate_frame_rows
from competent._utils.types import RowContainer


def match_unversioned_entries[T](
    entries: dict[str, T], X: RowContainer, row_indices: list[int]
) -> dict[int, T]:
    """Return the entry of each row among ``row_indices`` that has one."""
    unmatched, matched = set(row_indices), dict[int, T]()
    for rows in _iterate_layouts(X, len(entries)):
        for index, row in enumerate(rows):
            if index in unmatched and (key := joblib.hash(row)) in entries:
                matched[index] = entries[key]
                unmatched.remove(index)
    return matched


def _iterate_layouts(X: RowContainer, entry_count: int) -> Iterator[Iterable[object]]:
    """Yield the rows of ``X`` as they were hashed, once for each likely memory layout."""
    if sparse.issparse(X):
        yield ((row.indices.tolist(), row.data.tolist()) for row in X)
    elif (names := get_column_names(X)) is not None:
        yield ((names, values) for values in iterate_frame_rows(X))
    else:
        yield X
    if isinstance(X, np.ndarray) and X.ndim == 2:
        yield np.ascontiguousarray(X)
        # In Fortran order a row's stride is the length of its table, which has since changed if
        # rows were appended. The number of entries is the best estimate of the old length.
        for table_length in {len(X), entry_count}:
            yield _iterate_strided_rows(X, table_length)


def _iterate_strided_rows(X: RowContainer, table_length: int) -> Iterator[object]:
    """Yield each row with the stride that it has in a Fortran-ordered table of that length."""
    buffer = np.empty((table_length, X.shape[1]), X.dtype, order="F")[0]
    for row in X:
        buffer[:] = row
        yield buffer
