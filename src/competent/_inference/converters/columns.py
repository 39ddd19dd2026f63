"""A converter's input: columns that are traced to the table or to the operations that give them.

Selecting, reordering and concatenating columns only changes the trace. Operations are created when
a converter asks for the columns as numbers, or looks them up as categories. So a string column can
pass through a ``ColumnTransformer`` and an imputer without ever being a number.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from competent._data.categories import Category
from competent._data.containers import get_column_names, get_dtypes
from competent._data.schema import Schema
from competent._data.table import Table
from competent._inference.graph import Operation
from competent._inference.guards import DtypeGuard, FiniteGuard, MissingMarkerGuard, describe_dtype
from competent._inference.inputs import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNKNOWN_CODE,
    CategoryCodes,
    RawNumbers,
    TableValues,
)
from competent._inference.transforms import Apply, Join, Lookup, MatchCategories, Scale, Take
from competent._utils.types import Array, RowContainer

MAX_ENCODED_COLUMNS = 4096
"""``Lookup`` has a dense result, which for many columns is slower than an encoder's sparse one."""
_MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to this one


class NotCompilable(Exception):
    """Raised by a converter that cannot reproduce its estimator, which is then called directly.

    Parameters
    ----------
    reason : str
        The text that ``compilation()`` shows.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


class Columns(ABC):
    """An estimator's input columns. A converter calls ``numbers()`` to build on them.

    Attributes
    ----------
    sample : table
        A few rows, in the container and dtypes in which the estimator gets them.
    """

    sample: RowContainer

    @abstractmethod
    def numbers(self, gaps: bool = True) -> Operation:
        """Return the operation that gives the columns as float64.

        Parameters
        ----------
        gaps : bool
            Whether the estimator accepts missing values. If False, rows with NaN or infinity are
            passed to the estimator, so that it raises its own error.

        Returns
        -------
        Operation

        Raises
        ------
        NotCompilable
            If a column is not numeric.
        """


class CategoryTable(NamedTuple):
    """An encoder's output for one column, with a row for each code.

    The rows are those of a missing value, of an unknown value, and then of the ``categories``.
    """

    categories: Sequence[Any] | Array
    embeddings: Any  # dense or sparse, of shape (n_codes, n_outputs)
    is_rejected: Array  # shape (n_codes,); True where the encoder raises an error

    @classmethod
    def from_embeddings(cls, categories: Sequence[Any] | Array, embeddings: Array) -> Self:
        """Return a table that rejects no code."""
        return cls(categories, embeddings, np.zeros(len(embeddings), bool))


@dataclass(frozen=True, eq=False)
class TracedColumns(Columns):
    """``Columns`` with the methods that the built-in converters need.

    Attributes
    ----------
    schema : Schema
        The schema of the pool's table.
    table_sample : table
        The rows of ``sample`` as the pool gets them, before any transformer.
    operations : object array of shape (n_columns,)
        The operation that gives each column, or None for a column of the table.
    indices : array of shape (n_columns,)
        Each column's index in the result of that operation, or in the table.
    fill_values : object array of shape (n_columns,)
        The imputed value of a table column, which is applied when it is read; otherwise None.
    none_columns : list of int
        The table columns in which the estimator sees None, not NaN, for a missing value.
    depends_on_dtype : bool
        Whether the estimator's result can vary with the input dtype, which must then be guarded.
    """

    sample: RowContainer
    schema: Schema
    table_sample: RowContainer
    operations: Array
    indices: Array
    fill_values: Array
    none_columns: list[int]
    depends_on_dtype: bool = False

    @classmethod
    def from_table(cls, sample: Table, probe_rows: Table) -> Self:
        """Return the table's columns. ``probe_rows`` has a missing value of each that has any."""
        schema, X = sample.schema, sample.source
        if schema.input_dtypes is not None:
            none_columns = schema.input_dtypes.none_columns
        elif schema.is_table and _has_object_dtype(X):
            none_columns = [
                column
                for column in range(schema.input_count)
                if any(value is None for value in probe_rows.get_raw_column(column))
            ]
        else:
            none_columns = []
        unset = np.full(schema.input_count, None)
        return cls(X, schema, X, unset, np.arange(schema.input_count), unset, none_columns)

    @classmethod
    def from_operation(cls, source: Operation, sample: RowContainer) -> Self:
        """Return the columns of ``source``, which involve no table."""
        empty = np.empty(0)
        no_columns = cls(sample, Schema.infer(None), None, empty, empty, empty, [])
        return no_columns.with_dtype_guard().with_operation(source)

    def __len__(self) -> int:
        return len(self.indices)

    # Tracing

    def with_operation(self, source: Operation) -> Self:
        """Return the columns of the result of ``source``. The sample is not updated."""
        return replace(
            self,
            operations=np.full(source.width, source, object),
            indices=np.arange(source.width),
            fill_values=np.full(source.width, None),
        )

    def select(self, selection: Sequence[int] | Array | slice) -> Self:
        """Return some of the columns, and of the sample."""
        selected = np.arange(len(self))[selection]
        return replace(
            self,
            sample=_safe_indexing(self.sample, selected.tolist(), axis=1),
            operations=self.operations[selected],
            indices=self.indices[selected],
            fill_values=self.fill_values[selected],
        )

    def with_concatenation(self, parts: Sequence[TracedColumns]) -> Self:
        """Return the columns of ``parts`` side by side. The sample is not updated."""
        return replace(
            self,
            operations=np.concatenate([part.operations for part in parts]),
            indices=np.concatenate([part.indices for part in parts]),
            fill_values=np.concatenate([part.fill_values for part in parts]),
        )

    def replace_columns(self, columns: list[int], replacement: TracedColumns) -> Self:
        """Return a copy in which ``columns`` are those of ``replacement``."""
        operations, indices = self.operations.copy(), self.indices.copy()
        fill_values = self.fill_values.copy()
        operations[columns] = replacement.operations
        indices[columns] = replacement.indices
        fill_values[columns] = replacement.fill_values
        return replace(self, operations=operations, indices=indices, fill_values=fill_values)

    # Column types

    @property
    def is_table_column(self) -> Array:
        """A mask of the columns that come from the table, and not from an operation."""
        return pd.isna(self.operations)

    def is_numeric(self, column: int) -> bool:
        """Whether the column comes from an operation, or the table has its values as numbers."""
        if self.operations[column] is not None:
            return True
        table_column, input_dtypes = self.indices[column], self.schema.input_dtypes
        is_parsed = input_dtypes is not None and input_dtypes.is_string_column(table_column)
        return self.schema.column_types[table_column] == "number" and not is_parsed

    @property
    def is_all_numeric(self) -> bool:
        return all(map(self.is_numeric, range(len(self))))

    def uses_none(self, column: int) -> bool:
        """Whether the estimator sees None for the column's missing values."""
        return self.operations[column] is None and self.indices[column] in self.none_columns

    @property
    def is_float32(self) -> bool:
        """Whether the columns are dense, and scikit-learn computes on them in float32."""
        dtypes: list[Any] = get_dtypes(self.sample)
        are_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        is_dense = not sparse.issparse(self.sample)
        return is_dense and are_numeric and np.result_type(*set(dtypes)) == np.float32

    def round_operand(self, value: Any) -> float:
        """Return the scalar as NumPy rounds it when it is compared with these columns."""
        return float(np.result_type(np.float32, value).type(value) if self.is_float32 else value)

    def find_categorical_columns(self) -> list[int]:
        """Return the columns that have pandas' categorical dtype."""
        if isinstance(self.sample, pd.DataFrame):
            return np.flatnonzero(self.sample.dtypes == "category").tolist()
        if get_column_names(self.sample) and not self.is_all_numeric:
            raise NotCompilable("its categorical columns are not in a pandas DataFrame")
        return []

    # Guards

    def with_dtype_guard(self) -> Self:
        """Return these columns, to be read only from input of the dtype that they have now."""
        return replace(self, depends_on_dtype=True)

    def guard_dtype(self, source: Operation) -> Operation:
        """Guard ``source`` if the dtype matters and the schema does not restore it."""
        if not self.depends_on_dtype or self.schema.input_dtypes is not None:
            return source
        return DtypeGuard(source, describe_dtype(self.table_sample))

    def _guard_input(self, source: Operation, table_columns: Sequence[int]) -> Operation:
        """Guard the dtype, and the missing markers of those ``table_columns`` not restored."""
        if self.schema.input_dtypes is not None:
            column_types = self.schema.column_types
            unrestored = [
                column for column in table_columns if column_types[column] in ("ignore", "text")
            ]
        else:
            unrestored = list(table_columns) if _has_object_dtype(self.table_sample) else []
        if unrestored and self.depends_on_dtype:
            uses_none = [column in self.none_columns for column in unrestored]
            source = MissingMarkerGuard(source, unrestored, uses_none)
        return self.guard_dtype(source)

    # Columns as numbers

    def numbers(self, gaps: bool = True) -> Operation:
        """See ``Columns.numbers``."""
        source = self.build_matrix()
        return source if gaps else FiniteGuard(source, allows_missing=False)

    def build_matrix(self, needs_dense: bool = False) -> Operation:
        """Return the operation that gives all columns. ``TableValues`` explains ``needs_dense``."""
        if not len(self):
            raise NotCompilable("its input has no columns")
        operations, indices = self.operations, self.indices
        if self.is_table_column.any():
            operations, indices = self._read_table_columns(needs_dense)
        run_starts = np.flatnonzero(operations[1:] != operations[:-1]) + 1
        parts = [
            _take_columns(operations[start], indices[start:stop])
            for start, stop in pairwise([0, *run_starts, len(self)])
        ]
        matrix = parts[0] if len(parts) == 1 else Join(parts)
        if pd.isna(self.fill_values).all():
            return matrix
        return Scale(matrix, gap=self.fill_values.astype(float))

    def _read_table_columns(self, needs_dense: bool) -> tuple[Array, Array]:
        """Return ``operations`` and ``indices`` with a source operation for each table column."""
        schema = self.schema
        operations, indices = self.operations.copy(), self.indices.copy()
        columns = np.flatnonzero(self.is_table_column)
        # All numeric columns are guarded, so that every step and member shares one operation.
        guarded = [column for column in schema.numeric_columns if column < schema.input_count]
        values = TableValues(schema.column_count, schema.is_sparse, needs_dense)
        operations[columns] = guarded_values = self._guard_input(values, guarded)
        if not schema.column_types:  # a sparse table, which holds only numbers
            return operations, indices

        if schema.input_dtypes is not None:  # the estimator gets them in their dtype at fit
            dtype_names = schema.input_dtypes.dtype_names
            rounded = Apply(guarded_values, "single")
            for column in columns:
                if dtype_names[indices[column]].lower() == "float32":
                    operations[column] = rounded
        if raw_columns := [column for column in columns.tolist() if not self.is_numeric(column)]:
            table_columns = indices[raw_columns].tolist()
            for table_column in table_columns:
                self._check_numeric_dtype(table_column)
            operations[raw_columns] = self.guard_dtype(RawNumbers(table_columns))
            indices[raw_columns] = np.arange(len(raw_columns))
        return operations, indices

    def _check_numeric_dtype(self, table_column: int) -> None:
        values = np.asarray(_safe_indexing(self.table_sample, table_column, axis=1))
        if values.dtype.kind not in "biuf":
            name = self.schema.get_column_name(table_column)
            raise NotCompilable(f"column {name!r} is not numeric")

    # Columns as categories

    def encode_ordinal(self, categories_by_column: dict[int, Sequence[Any]]) -> Self:
        """Replace some columns with indices into their categories, and other values with NaN."""
        if not categories_by_column:
            return self
        tables = []
        for categories in categories_by_column.values():
            codes = np.r_[np.full(FIRST_CATEGORY_CODE, np.nan), np.arange(len(categories))]
            tables.append(CategoryTable.from_embeddings(categories, codes[:, None]))
        columns = list(categories_by_column)
        return self.replace_columns(columns, self.select(columns).look_up(tables))

    def look_up(self, tables: Sequence[CategoryTable]) -> Self:
        """Replace each column with the rows that its values select in its table."""
        tables = [
            table._replace(categories=list(map(_to_builtin, table.categories))) for table in tables
        ]
        if sum(table.embeddings.shape[1] for table in tables) > MAX_ENCODED_COLUMNS:
            raise NotCompilable(f"its encoding has more than {MAX_ENCODED_COLUMNS:,} columns")

        def can_match_as_number(column: int) -> bool:
            if self.operations[column] is not None:
                return True
            return self.is_numeric(column) and all(map(_is_exact_float, tables[column].categories))

        parts = []
        for are_numbers, group in groupby(range(len(self)), can_match_as_number):
            columns = list(group)
            selected, selected_tables = self.select(columns), [tables[column] for column in columns]
            look_up = selected._look_up_numbers if are_numbers else selected._look_up_raw_values
            parts.append(self.with_operation(look_up(selected_tables)))
        return self.with_concatenation(parts)

    def _look_up_numbers(self, tables: list[CategoryTable]) -> Operation:
        """Find the codes by binary search, for which the categories are sorted."""
        sorted_categories, row_orders = [], []
        for table in tables:
            categories = np.array(table.categories, float)
            order = np.argsort(categories)
            sorted_categories.append(categories[order])
            row_orders.append(np.r_[MISSING_CODE, UNKNOWN_CODE, FIRST_CATEGORY_CODE + order])
        codes = MatchCategories(self.build_matrix(), sorted_categories)
        return _build_lookup(codes, tables, row_orders)

    def _look_up_raw_values(self, tables: list[CategoryTable]) -> Operation:
        """Find the codes by hashing. If a column is imputed, missing selects its fill value."""
        category_lists = [list(table.categories) for table in tables]
        row_orders = []
        for categories, fill_value in zip(category_lists, self.fill_values):
            order = np.arange(FIRST_CATEGORY_CODE + len(categories))
            if fill_value is not None:
                order[MISSING_CODE] = UNKNOWN_CODE
                if fill_value in categories:
                    order[MISSING_CODE] = FIRST_CATEGORY_CODE + categories.index(fill_value)
            row_orders.append(order)
        table_columns = self.indices.tolist()
        codes = self._guard_input(CategoryCodes(table_columns, category_lists), table_columns)
        return _build_lookup(codes, tables, row_orders)


def _build_lookup(codes: Operation, tables: list[CategoryTable], row_orders: list[Array]) -> Lookup:
    pairs = list(zip(tables, row_orders))
    embeddings = [sparse.csr_array(table.embeddings)[order] for table, order in pairs]
    return Lookup(codes, embeddings, [table.is_rejected[order] for table, order in pairs])


def _has_object_dtype(X: RowContainer) -> bool:
    return "object" in describe_dtype(X)


def _is_exact_float(category: Category) -> bool:
    return not isinstance(category, str) and abs(category) < _MAX_EXACT_INTEGER


def _take_columns(source: Operation, indices: Array) -> Operation:
    if np.array_equal(indices, np.arange(source.width)):
        return source
    if source._is_sparse:  # Take would make them dense, which is slower than the estimator
        raise NotCompilable("it selects columns of a sparse matrix")
    return Take(source, indices)


def _to_builtin(category: Any) -> Category:
    """Return the category as a Python scalar, which a model file can store."""
    if isinstance(category, np.number | np.bool_ | np.str_):
        category = category.item()
    if not isinstance(category, Category.__value__):
        raise NotCompilable(f"it has a category of the type {type(category).__name__}")
    return category
