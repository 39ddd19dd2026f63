"""Operations that keep a graph equal to its estimator on input unlike that seen at fit.

A guard passes its source through, or raises ``UnsupportedInputError`` so that the estimator is
called instead.

A graph reads a table's float64 values. Its estimator reads the user's container, whose dtype sets
the precision of scikit-learn's transformers, and in which None and NaN are distinct categories. A
frame with column names is converted to the dtypes seen at fit; an array is not.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from competent._data.containers import get_dtypes
from competent._data.table import Table
from competent._inference.graph import TABLE_SLOT, Operation, Schedule, UnsupportedInputError
from competent._numerics.kernels.linear import SparseRows
from competent._numerics.kernels.nonfinite import find_infinite_column, has_nan
from competent._utils.array_specs import Dimensions, require
from competent._utils.types import Array, RowContainer

_MAX_EXACT_INTEGER = 2**24  # float32 holds every integer up to this one


def describe_dtype(X: RowContainer) -> str:
    """Return a string that is equal for containers that a transformer treats alike."""
    if type(X) is np.ndarray:
        return _describe_column_dtype(X.dtype)
    names = [_describe_column_dtype(dtype) for dtype in get_dtypes(X)]
    description = names[0] if len(set(names)) == 1 else " ".join(names)
    if sparse.issparse(X):
        return f"sparse {description}"
    # LightGBM reads the integers of a frame exactly, and those of an array as float32.
    is_like_array = isinstance(X, np.ndarray) or description in ("f4", "f8", "object")
    return description if is_like_array else f"frame {description}"


@lru_cache
def _describe_column_dtype(dtype: Any) -> str:
    is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return f"{dtype.kind}{dtype.itemsize}" if is_numeric else "object"


class _Guard(Operation):
    """An operation whose result has the shape of that of ``source``, and usually is it."""

    source: Operation

    @property
    def width(self) -> int:
        return self.source.width

    @property
    def _inputs(self) -> Sequence[Operation]:
        return (self.source,)

    @property
    def _is_sparse(self) -> bool:
        return self.source._is_sparse

    @property
    def _memory_width(self) -> int:
        return 0


@dataclass(eq=False, repr=False)
class FiniteGuard(_Guard, type_name="FiniteGuard"):
    """Rejects infinity, and NaN unless ``allows_missing``, as scikit-learn's validation does."""

    source: Operation
    allows_missing: bool

    def _emit(self, schedule: Schedule) -> int:
        return schedule.add_step(self, self._check_values, [schedule.get_slot(self.source)])

    def _check_values(self, values: Array | SparseRows) -> Array | SparseRows:
        matrix = values.data[None] if isinstance(values, SparseRows) else values
        if find_infinite_column(matrix) >= 0 or (not self.allows_missing and has_nan(matrix)):
            raise UnsupportedInputError
        return values


class _InputGuard(_Guard):
    """A guard on the user's container. It runs before ``source``, which may be expensive."""

    @abstractmethod
    def _accepts(self, table: Table) -> bool: ...

    def _emit(self, schedule: Schedule) -> int:
        schedule.add_step(self, self._check_input, [TABLE_SLOT])
        return schedule.get_slot(self.source)

    def _check_input(self, table: Table) -> bool:
        if not self._accepts(table):
            raise UnsupportedInputError
        return True


@dataclass(eq=False, repr=False)
class DtypeGuard(_InputGuard, type_name="DtypeGuard"):
    """Rejects input whose ``describe_dtype`` is not ``dtype``, the one seen at fit."""

    source: Operation
    dtype: str

    def _accepts(self, table: Table) -> bool:
        dtype = describe_dtype(table.source)
        if dtype == self.dtype:
            return True
        # A list of small integers is common input, and every step treats it as it does floats.
        is_widened = (dtype, self.dtype) == ("i8", "f8")
        return is_widened and abs(table.source).max(initial=0) <= _MAX_EXACT_INTEGER


@dataclass(eq=False, repr=False)
class MissingMarkerGuard(_InputGuard, type_name="MissingMarkerGuard"):
    """Rejects a missing value in ``columns`` unless it is None or NaN, as ``uses_none`` says."""

    source: Operation
    columns: list[int]
    uses_none: list[bool]

    def _accepts(self, table: Table) -> bool:
        # The table has NaN for every missing value, and floats are faster to scan than objects.
        if not has_nan(table.dense_values):
            return True
        may_be_missing = np.isnan(table.dense_values).any(axis=0)
        return all(
            _has_only_marker(table.get_raw_column(column), uses_none)
            for column, uses_none in zip(self.columns, self.uses_none)
            if may_be_missing[column]
        )

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            len(self.uses_none) == len(self.columns),
            f"uses_none must have {len(self.columns)} entries, one for each column; "
            f"got {len(self.uses_none)}",
        )


def _has_only_marker(column: RowContainer, uses_none: bool) -> bool:
    values = np.asarray(column)
    marker_types = set(map(type, values[pd.isna(values)]))
    return marker_types <= ({NoneType} if uses_none else {float, np.float64})


@dataclass(eq=False, repr=False)
class IntegerArrayRounding(_Guard, type_name="IntegerArrayRounding"):
    """Rounds to float32 if the user's input is an array of integers, as LightGBM does."""

    source: Operation

    def _emit(self, schedule: Schedule) -> int:
        slots = [TABLE_SLOT, schedule.get_slot(self.source)]
        return schedule.add_step(self, _round_if_integer_array, slots)

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(not self.source._is_sparse, "source must be dense; got a sparse one")


def _round_if_integer_array(table: Table, values: Array) -> Array:
    X = table.source
    is_array = isinstance(X, np.ndarray) or sparse.issparse(X)
    if not is_array or X.dtype.kind not in "iu":
        return values
    return values.astype(np.float32).astype(np.float64)
