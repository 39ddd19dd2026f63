"""Row and column access for every accepted container of ``X``.

narwhals decides what is a data frame, and of which library. Columns are then read through the
frame's own ``X[name]``: for one row, wrapping each column in narwhals takes longer than reading it.

A column is returned as a NumPy array or a pandas extension array, never as a Series.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.dependencies import is_into_dataframe, is_into_lazyframe, is_narwhals_dataframe
from scipy import sparse
from sklearn.utils import _safe_indexing

from competent._utils.types import Array, RowContainer, RowIndexer, require_not_none
from competent._utils.validation import format_values

_PANDAS_TYPES = pd.DataFrame, pd.Series


class Records:
    """A table as lists of Python values. Building a data frame takes longer than one prediction.

    Parameters
    ----------
    rows : list of lists
        Each row's values, in the order of ``columns``.
    columns : list
        The column names.
    """

    def __init__(self, rows: list[list[object]], columns: list[Hashable]) -> None:
        self.rows = rows
        self.columns = columns
        self.shape = len(rows), len(columns)

    @classmethod
    def from_single_row(cls, frame: pd.DataFrame) -> Self:
        """Convert a frame of one row, which is faster than creating a Series for each column."""
        row = frame.iloc[0]
        # If all columns are numeric, pandas has cast the row's values to a common dtype.
        values = row if row.dtype.kind == "O" else frame.to_numpy(object)[0]
        return cls([values.tolist()], frame.columns.tolist())

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: RowIndexer) -> Records:
        subset = self.rows[rows] if isinstance(rows, slice) else [self.rows[row] for row in rows]
        return Records(subset, self.columns)

    def get_column(self, index: int) -> Array:
        return np.fromiter((row[index] for row in self.rows), object, len(self.rows))

    def to_frame(self) -> pd.DataFrame:
        values = np.column_stack(list(iterate_columns(self)))
        return pd.DataFrame(values, columns=self.columns, dtype=object)


def check_container(X: RowContainer) -> RowContainer:
    """Return ``X`` as a container that supports ``count_rows`` and ``take_rows``.

    Data frames and None are unchanged, and a sparse matrix becomes CSR. Documents, dicts and rows
    of unequal length become a list, and anything else an array.
    """
    if X is None or type(X) is np.ndarray or isinstance(X, (*_PANDAS_TYPES, Records)):
        return X
    if sparse.issparse(X):
        return X if X.format == "csr" else X.tocsr()
    if isinstance(X, list | tuple):
        return _convert_sequence(X)
    if isinstance(X, pa.RecordBatch):  # narwhals supports only Arrow tables
        return pa.table(X)
    if is_into_dataframe(X):
        return X.to_native() if is_narwhals_dataframe(X) else X
    is_array_like = hasattr(X, "__len__") or hasattr(X, "__array__")
    if isinstance(X, str | bytes | dict) or is_into_lazyframe(X) or not is_array_like:
        raise TypeError(
            f"X is a {type(X).__name__}; pass an array, a data frame in memory, a sparse matrix "
            "or a list of documents."
        )
    return np.asarray(X)


def _convert_sequence(rows: list[RowContainer] | tuple[RowContainer, ...]) -> RowContainer:
    if len(rows) and isinstance(rows[0], str | bytes | dict):
        return list(rows)
    row_lengths = {len(row) if hasattr(row, "__len__") else 0 for row in rows}
    if len(row_lengths) > 1:
        return list(rows)
    array = np.asarray(rows)
    # In rows that mix numbers and strings, NumPy has converted the numbers to strings.
    return np.array(rows, object) if array.dtype.kind in "US" else array


def convert_records(
    X: RowContainer, column_names: list[Hashable] | None, vector_columns: Collection[int] = ()
) -> RowContainer:
    """Return a dict or a list of dicts as ``Records``, and a dict of columns as a pandas frame.

    Keys other than ``column_names`` are ignored. ``vector_columns`` are the indices of the columns
    in which one value is a sequence.
    """
    if column_names is None:
        raise ValueError("X holds records, but the columns had no names at fit; pass an array.")
    is_single_dict = type(X) is dict or isinstance(X, Mapping)  # the first test is faster
    rows = []
    for row_index, record in enumerate([X] if is_single_dict else X):
        if type(record) is not dict:
            if not isinstance(record, Mapping):
                raise ValueError(
                    f"Record {row_index} is a {type(record).__name__}; pass only dicts."
                )
            record = dict(record)  # a defaultdict would hide a missing key
        try:
            rows.append([record[name] for name in column_names])
        except KeyError:
            missing_names = [name for name in column_names if name not in record]
            raise ValueError(
                f"Record {row_index} lacks {format_values(missing_names)}; use None for a missing "
                "value."
            ) from None
    if is_single_dict and not np.isscalar(rows[0][0]) and _are_columns(rows[0], vector_columns):
        # pandas accepts a matrix as one column only as a list of its rows.
        columns = [
            list(column) if index in vector_columns else column
            for index, column in enumerate(rows[0])
        ]
        return pd.DataFrame(dict(zip(column_names, columns)))
    return Records(rows, column_names)


def _are_columns(values: list[RowContainer], vector_columns: Collection[int]) -> bool:
    """Return whether a dict's ``values`` are whole columns, as opposed to one record's values."""
    is_list_like = pd.api.types.is_list_like
    return all(
        is_list_like(value) and any(map(is_list_like, value))
        if index in vector_columns
        else np.ndim(value) == 1
        for index, value in enumerate(values)
    )


def is_records(X: object) -> bool:
    """Return whether ``X`` is a mapping, or a list or tuple that starts with one."""
    first = X[0] if isinstance(X, (list, tuple)) and X else X
    # SciPy's DOK format is a dict.
    return type(first) is dict or (isinstance(first, Mapping) and not sparse.issparse(first))


def is_documents(X: RowContainer) -> bool:
    """Return whether ``X`` is a one-dimensional sequence of strings and missing values."""
    if X is None or (hasattr(X, "shape") and len(X.shape) != 1):
        return False
    return all(isinstance(item, str) or pd.isna(item) is True for item in X)


def count_rows(X: RowContainer) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: RowContainer, rows: RowIndexer) -> RowContainer:
    """Return ``rows`` of ``X`` by position, in the same type of container; None for None."""
    if X is None:
        return None
    if isinstance(X, np.ndarray):
        return X[rows]
    if isinstance(X, _PANDAS_TYPES):
        return X.iloc[rows]
    if isinstance(X, Records):
        return X.take(rows)
    return _safe_indexing(X, rows)


def get_row_index(X: RowContainer) -> pd.Index | None:
    return X.index if isinstance(X, _PANDAS_TYPES) else None


def get_row_labels(X: RowContainer) -> Array | None:
    """Return a pandas index as integers or strings, or None if it equals the row positions."""
    index = get_row_index(X)
    if index is None or index.equals(pd.RangeIndex(len(index))):
        return None
    if index.dtype.kind == "i" and not index.hasnans:
        return index.to_numpy(np.int64)
    return np.array([str(label) for label in index], object)


def get_column_names(X: RowContainer) -> list[Hashable] | None:
    """Return the column names of records or a data frame, and None for any other container."""
    if type(X) is Records:
        return X.columns
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    if isinstance(X, np.ndarray) or not is_into_dataframe(X):
        return None
    return list(X.column_names if isinstance(X, pa.Table) else X.columns)


def get_frame_library(X: RowContainer) -> str | None:
    """Return the name of a data frame's library, such as "polars"; None if ``X`` is no frame."""
    if isinstance(X, pd.DataFrame):
        return "pandas"
    return str(nw.from_native(X).implementation) if is_into_dataframe(X) else None


def get_dtypes(X: RowContainer) -> list[object]:
    """Return each column's dtype for a pandas frame, and otherwise the one dtype or None."""
    return X.dtypes.tolist() if isinstance(X, pd.DataFrame) else [getattr(X, "dtype", None)]


def to_numpy(X: RowContainer) -> Array:
    """Return a table as a dense two-dimensional array, in a dtype common to its columns."""
    if sparse.issparse(X):
        return X.toarray()
    return np.asarray(X.to_numpy() if hasattr(X, "to_numpy") else X)


def iterate_columns(X: RowContainer) -> Iterator[RowContainer]:
    """Yield each column of the table ``X``."""
    if isinstance(X, np.ndarray):
        return iter(X.T)
    if isinstance(X, Records):
        return map(X.get_column, range(X.shape[1]))
    if isinstance(X, pd.DataFrame):
        return (get_series_values(series) for _, series in X.items())
    if sparse.issparse(X):
        return iter(X.toarray().T)
    return (_convert_column(X[name]) for name in get_column_names(X) or ())


def iterate_typed_columns(X: RowContainer) -> Iterator[RowContainer]:
    """As ``iterate_columns``, but a frame that exports to Arrow yields Arrow columns.

    These keep types that NumPy lacks, such as decimals, time zones and dictionaries.
    """
    if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame):
        with suppress(pa.ArrowInvalid):  # polars has types that Arrow lacks
            return iter(pa.table(X).columns)
    return iterate_columns(X)


def get_column(X: RowContainer, index: int) -> RowContainer:
    """Return one column of a dense table, without converting the others."""
    if isinstance(X, np.ndarray):
        return X[:, index]
    if isinstance(X, Records):
        return X.get_column(index)
    if isinstance(X, pd.DataFrame):
        return get_series_values(X.iloc[:, index])
    return _convert_column(X[require_not_none(get_column_names(X))[index]])


def get_series_values(series: pd.Series) -> RowContainer:
    """Return the array behind a Series: NumPy's if it has a plain dtype, else pandas' own.

    ``Series.array`` would wrap a NumPy array in a type whose values ``infer_dtype`` cannot inspect.
    """
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "Mm"
    return series.to_numpy() if is_plain else series.array


def _convert_column(column: RowContainer) -> RowContainer:
    if isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(column.type):
        return column.to_pandas().array  # conversion to NumPy would turn nulls into categories
    return column.to_numpy()
