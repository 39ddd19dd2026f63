"""Specifications of stored arrays, for use in ``Annotated[Array, float_array("rows", 2)]``.

A dimension is a number, a name, or None for any size. All uses of a name must agree.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from competent._utils.types import Array, Matrix

type Dimension = int | str | None
type Dimensions = dict[str, int]
"""The size of each named dimension."""


class StateError(ValueError):
    """An object's state violates the declaration of its class."""


def require(condition: object, message: str) -> None:
    """Raise ``StateError`` unless ``condition`` holds."""
    if not condition:
        raise StateError(message)


@dataclass(frozen=True)
class ArraySpec:
    """A dtype (None for any), a shape, and a range: ``min_value <= value < upper_bound``."""

    dtype: DTypeLike | None
    shape: tuple[Dimension, ...]
    min_value: float = -np.inf
    upper_bound: Dimension = None
    finite: bool = False

    def validate(self, array: Matrix, dimensions: Dimensions) -> None:
        """Raise ``StateError`` on a mismatch. Adds the names that ``dimensions`` does not have."""
        if self.dtype is not None and array.dtype != self.dtype:
            raise StateError(f"has dtype {array.dtype}; expected {np.dtype(self.dtype)}")
        if array.ndim != len(self.shape):
            raise StateError(f"has {array.ndim} axes; expected {len(self.shape)}")
        expected_shape = tuple(
            _resolve_dimension(dimension, size, dimensions)
            for dimension, size in zip(self.shape, array.shape)
        )
        if array.shape != expected_shape:
            raise StateError(f"has shape {array.shape}; expected {expected_shape}")
        if sparse.issparse(array):
            _validate_sparse_indices(array)
            self._validate_range(array.data, dimensions)  # type: ignore[arg-type]
        else:
            self._validate_range(array, dimensions)

    def _validate_range(self, values: Array, dimensions: Dimensions) -> None:
        if not values.size or not (self.finite or self.min_value > -np.inf):
            return
        smallest, largest = values.min(), values.max()
        require(
            not self.finite or np.isfinite([smallest, largest]).all(),
            "must be finite; got NaN or infinity",
        )
        require(smallest >= self.min_value, f"must be at least {self.min_value}; got {smallest}")
        bound = self.upper_bound
        if isinstance(bound, str):
            bound = dimensions.get(bound)
        require(bound is None or largest < bound, f"must be below {bound}; got {largest}")


def float_array(*shape: Dimension, min_value: float = -np.inf, finite: bool = True) -> ArraySpec:
    return ArraySpec(np.float64, shape, min_value, finite=finite)


def float32_array(*shape: Dimension) -> ArraySpec:
    return ArraySpec(np.float32, shape, finite=True)


def index_array(
    *shape: Dimension, upper_bound: Dimension, min_value: int = 0, dtype: DTypeLike = np.int64
) -> ArraySpec:
    """Integers that index something of size ``upper_bound``."""
    return ArraySpec(dtype, shape, min_value, upper_bound)


def bool_array(*shape: Dimension) -> ArraySpec:
    return ArraySpec(np.bool_, shape)


def any_array(*shape: Dimension) -> ArraySpec:
    """Values of any dtype, such as the user's class labels."""
    return ArraySpec(None, shape)


def is_strictly_increasing(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _resolve_dimension(dimension: Dimension, actual_size: int, dimensions: Dimensions) -> int:
    if isinstance(dimension, str):
        return dimensions.setdefault(dimension, actual_size)
    return actual_size if dimension is None else dimension


def _validate_sparse_indices(matrix: sparse.csr_array) -> None:
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise StateError(f"must be a valid CSR matrix: {error}") from None
