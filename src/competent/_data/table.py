"""The input of one call, encoded once and shared by all members and parts."""

from collections.abc import Callable, Collection, Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from competent._data.column_types import UNENCODED_TYPES, ColumnTypes
from competent._data.containers import Records, check_container, count_rows, is_documents, take_rows
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.type_inference import warn_of_dropped_column
from competent._data.schema import Schema
from competent._utils.types import Array, InputData, Matrix, RowContainer, RowIndexer


class Table:
    """The user's input together with its encoding.

    Parameters
    ----------
    raw_input : container or None
        ``X``, after ``Schema.convert_input``.
    schema : Schema
    row_count : int, optional
        Needed only if ``raw_input`` is None.
    first_row : int
        The offset of these rows in the user's input, for error messages.

    Attributes
    ----------
    values : array or sparse matrix of shape (row_count, schema.column_count), or None
        The result of ``Schema.encode``.
    views : dict
        The cache of ``get_view``.
    """

    def __init__(
        self,
        raw_input: RowContainer,
        schema: Schema,
        row_count: int | None = None,
        first_row: int = 0,
    ) -> None:
        self.raw_input = self._parsed_input = raw_input
        self.schema = schema
        self.views: dict[Hashable, Any] = {}
        self.row_count = row_count or (0 if raw_input is None else count_rows(raw_input))
        if (
            self.row_count == 1
            and not schema.is_all_numeric
            and isinstance(raw_input, pd.DataFrame)
        ):
            self._parsed_input = Records.from_single_row(raw_input)
        self.values = schema.encode(self._parsed_input, first_row)

    @staticmethod
    def from_input(
        X: InputData | Table | None,
        column_types: ColumnTypes = None,
        is_lenient: bool = False,
        encodes_documents: bool = False,
    ) -> Table:
        """Infer the schema of the training input ``X``, and encode it. A ``Table`` is unchanged.

        ``is_lenient`` is as in ``ParseOptions``. With ``encodes_documents``, a list of strings is
        one text column, as the preset pools need; otherwise it is not tabular.
        """
        if isinstance(X, Table):
            return X
        raw_input = check_container(X)
        if encodes_documents and not column_types and is_documents(raw_input):
            table = Table(raw_input, Schema.from_documents(raw_input))
        else:
            schema = Schema.infer(raw_input, column_types, ParseOptions(is_lenient=is_lenient))
            table = Table(raw_input, schema)
            table._warn_of_empty_columns(column_types or {})
        table.source = raw_input  # the training input needs no restoring
        return table

    @staticmethod
    def from_schema(X: InputData | Table, schema: Schema) -> Table:
        """Check and encode ``X`` by a fitted ``schema``. A compatible ``Table`` is unchanged."""
        if not isinstance(X, Table):
            raw_input = schema.convert_input(X)
        elif X.schema is schema or X.schema.is_extension_of(schema):
            return X
        else:
            raw_input = X.source
        return Table(schema.check_columns(raw_input), schema)

    def _warn_of_empty_columns(self, declared_keys: Collection[Hashable]) -> None:
        schema, values = self.schema, self.values
        if not isinstance(values, np.ndarray) or not len(values):
            return
        candidates = np.flatnonzero(np.isnan(values[0, : schema.input_count]))
        for index in candidates.tolist():
            key = schema.input_keys[index]
            aliases = key, index, schema.get_column_name(index)
            if any(alias in declared_keys for alias in aliases):
                continue
            if (
                schema.column_types[index] not in UNENCODED_TYPES
                and np.isnan(values[:, index]).all()
            ):
                warn_of_dropped_column(key, "all its values are missing. To use it, fill it in.")

    @cached_property
    def source(self) -> RowContainer:
        """The input for the user's own members, in the frame library and dtypes of fit."""
        return self.schema.restore_input(self.raw_input)

    @property
    def is_sparse_input(self) -> bool:
        """Whether the user passed a sparse matrix, even one that the schema makes dense."""
        # This is faster than sparse.issparse, which tests against an abstract base class.
        input_type = type(self.raw_input)
        return input_type is not np.ndarray and hasattr(input_type, "nnz")

    @property
    def dense_values(self) -> Array:
        """``values``, for callers that know it to be dense."""
        return np.asarray(self.values)

    def get_raw_column(self, index: int) -> RowContainer:
        """Return an input column as the user passed it."""
        if type(self._parsed_input) is Records:
            return self._parsed_input.get_column(index)
        return self._raw_columns[index]

    def get_raw_values(self, index: int) -> list[Any]:
        """Return ``get_raw_column`` as a list, which is faster for a few records."""
        if type(self._parsed_input) is Records:
            return [row[index] for row in self._parsed_input.rows]
        return self.get_raw_column(index).tolist()

    @cached_property
    def _raw_columns(self) -> list[RowContainer]:
        return list(self.schema.iterate_columns(self.raw_input))

    def get_view[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return a derived encoding, computed once for all members that use the same ``key``."""
        if key not in self.views:
            self.views[key] = compute()
        return self.views[key]

    def take(self, rows: RowIndexer) -> Table:
        """Return a subset of the rows. Nothing is copied until it is used."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.row_count))
        return _RowSubset(self, rows)

    def with_values(self, values: Array) -> Table:
        """Return a table with the same input and other encoded ``values``."""
        table = self.take(slice(None))
        table.values = values
        # A subset takes its rows from its parent, so the parent must hold the new values.
        return _RowSubset(table, np.arange(self.row_count))


class _RowSubset(Table):
    """The ``rows`` (indices) of ``parent``, which are gathered on first use."""

    def __init__(self, parent: Table, rows: Array) -> None:
        self.parent = parent
        self.rows = rows
        self.schema = parent.schema
        self.row_count = len(rows)
        self.views = {}
        self._parsed_input = None

    @cached_property
    def source(self) -> RowContainer:
        return take_rows(self.parent.source, self.rows)

    @cached_property
    def values(self) -> Matrix | None:  # type: ignore[override]
        return take_rows(self.parent.values, self.rows)

    @property
    def is_sparse_input(self) -> bool:
        return self.parent.is_sparse_input

    def get_raw_column(self, index: int) -> RowContainer:
        return self.parent.get_raw_column(index)[self.rows]

    def take(self, rows: RowIndexer) -> Table:
        return _RowSubset(self.parent, self.rows[rows])
