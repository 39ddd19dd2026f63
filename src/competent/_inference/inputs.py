"""Operations that read the input table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from competent._data.categories import MAX_SCALAR_PATH_ROWS, Category
from competent._data.column_types import cast_typed_column
from competent._data.table import Table
from competent._inference.graph import SourceOperation, UnsupportedInputError
from competent._numerics.kernels.linear import SparseRows
from competent._utils.array_specs import Dimensions, StateError, require
from competent._utils.types import Array, Estimator, RowContainer

# The codes of a categorical column. Category i has the code FIRST_CATEGORY_CODE + i.
MISSING_CODE = 0
UNKNOWN_CODE = 1
FIRST_CATEGORY_CODE = 2


@dataclass(eq=False, repr=False)
class _MatrixSource(SourceOperation):
    """A source whose width and sparsity were recorded at fit."""

    column_count: int
    is_sparse: bool

    @property
    def width(self) -> int:
        return self.column_count

    @property
    def _is_sparse(self) -> bool:
        return self.is_sparse


@dataclass(eq=False, repr=False)
class TableValues(_MatrixSource, type_name="TableValues"):
    """The table's parsed values.

    ``needs_dense`` rejects sparse input even if the table has densified it. XGBoost needs that,
    because it treats an absent entry as missing.
    """

    needs_dense: bool = False

    def _compute(self, table: Table) -> Array | SparseRows:
        values: Any = table.values
        is_sparse = not isinstance(values, np.ndarray)
        if values.shape[1] != self.column_count or is_sparse != self.is_sparse:
            raise StateError(
                f"The inference graph expects {self.column_count} columns with "
                f"is_sparse={self.is_sparse}; got {values.shape[1]} with is_sparse={is_sparse}. "
                "Fit the model again."
            )
        if self.needs_dense and table.is_sparse_input:
            raise UnsupportedInputError
        if not is_sparse:
            return values
        # A sparse table holds 0 in place of NaN, whereas the estimator sees the NaN.
        if table.is_sparse_input and np.isnan(table.source.data).any():
            raise UnsupportedInputError
        return SparseRows.from_csr(values)


@dataclass(eq=False, repr=False)
class RawNumbers(SourceOperation, type_name="RawNumbers"):
    """Numeric input columns that the table ignores or encodes as categories."""

    columns: list[int]

    @property
    def width(self) -> int:
        return len(self.columns)

    def _compute(self, table: Table) -> Array:
        result = np.empty((table.row_count, len(self.columns)))
        for index, column in enumerate(self.columns):
            values = cast_typed_column(np.asarray(table.get_raw_column(column)), "number")
            if values is None:
                raise UnsupportedInputError
            result[:, index] = values
        return result


@dataclass(eq=False, repr=False)
class CategoryCodes(SourceOperation, type_name="CategoryCodes"):
    """Input columns as codes among an estimator's categories, which may differ from the table's."""

    columns: list[int]
    categories: list[list[Category]]

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def _code_maps(self) -> list[dict[Any, int]]:
        return [
            {category: code for code, category in enumerate(categories, FIRST_CATEGORY_CODE)}
            for categories in self.categories
        ]

    def _compute(self, table: Table) -> Array:
        result = np.empty((table.row_count, len(self.columns)))
        try:
            for index, (column, code_map) in enumerate(zip(self.columns, self._code_maps)):
                if table.row_count <= MAX_SCALAR_PATH_ROWS:
                    for row, value in enumerate(table.get_raw_values(column)):
                        code = code_map.get(value) or _encode_unlisted(
                            table, column, code_map, value
                        )
                        result[row, index] = code
                else:
                    result[:, index] = _encode_column(table, column, code_map)
        except TypeError:  # an unhashable value, such as a list
            raise UnsupportedInputError from None
        return result

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            len(self.categories) == len(self.columns),
            f"categories must have {len(self.columns)} lists, one for each column; "
            f"got {len(self.categories)}",
        )


def _encode_column(table: Table, column: int, code_map: dict[Any, int]) -> Array:
    inverse, distinct_values = pd.factorize(table.get_raw_column(column))
    codes = [
        code_map.get(value) or _encode_unlisted(table, column, code_map, value)
        for value in distinct_values.tolist()
    ]
    return np.array([*codes, MISSING_CODE])[inverse]  # factorize gives -1 for a missing value


def _encode_unlisted(table: Table, column: int, code_map: dict[Any, int], value: object) -> int:
    """Encode a value that is no key of ``code_map``, but may be one in the form seen at fit."""
    restored = table.schema.restore_value(column, value)
    return MISSING_CODE if pd.isna(restored) is True else code_map.get(restored, UNKNOWN_CODE)


@dataclass(eq=False, repr=False)
class PythonTransform(_MatrixSource, type_name="PythonTransform"):
    """The transformers of a pipeline that could not be converted, called on the user's input."""

    steps: list[Any]

    def _compute(self, table: Table) -> Array | SparseRows:
        try:
            X = apply_transformers(self.steps, table.source)
            expected_shape = table.row_count, self.column_count
            if X.shape != expected_shape or sparse.issparse(X) != self.is_sparse:
                raise UnsupportedInputError
            if self.is_sparse:
                return SparseRows.from_csr(sparse.csr_array(X, dtype=np.float64))
            return np.require(X, np.float64, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
        except Exception:  # the fallback raises it again, with the member's name
            raise UnsupportedInputError from None


def apply_transformers(steps: list[Estimator], X: RowContainer) -> RowContainer:
    """Transform ``X`` with each step in turn.

    ``pipeline[:-1].transform`` would raise ``NotFittedError`` if its last step is stateless.
    """
    for step in steps:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X
