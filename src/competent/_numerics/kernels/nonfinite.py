"""Detection of NaN and infinity in a matrix, in one pass and without a temporary array."""

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import Array

_ALL_FINITE, _HAS_NAN = -1, -2


def has_nan(matrix: Array) -> bool:
    result = _scan_nonfinite(matrix)
    if result >= 0:  # the scan stopped at an infinity
        return bool(np.isnan(matrix).any())
    return result == _HAS_NAN


def find_infinite_column(matrix: Array) -> int:
    """Return the column of the first infinity in row-major order; negative if there is none."""
    return _scan_nonfinite(matrix)


@noalloc_kernel
def _scan_nonfinite(matrix: Array) -> int:
    """Return the column of the first infinity, or else ``_HAS_NAN`` or ``_ALL_FINITE``."""
    result = _ALL_FINITE
    for row in range(matrix.shape[0]):
        nonfinite_count = 0  # counted without a branch, so that the loop is vectorized
        for column in range(matrix.shape[1]):
            nonfinite_count += not abs(matrix[row, column]) < np.inf
        if nonfinite_count:
            result = _HAS_NAN
            for column in range(matrix.shape[1]):
                if abs(matrix[row, column]) == np.inf:
                    return column
    return result
