"""Binary search in sorted arrays inside kernels: exact matches, and interpolated ranks."""

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import Array


@noalloc_kernel
def binary_search(sorted_values: Array, start: int, stop: int, value: float) -> int:
    """Return the index of ``value`` among the indices ``start`` to ``stop - 1``, or -1."""
    count = stop - start
    while count > 1:  # a product replaces the branch, which would be mispredicted half the time
        half = count // 2
        start += half * (sorted_values[np.uint64(start + half)] <= value)
        count -= half
    return start if count > 0 and sorted_values[start] == value else -1


def compute_rank_knots(values: Array, knot_count: int) -> tuple[Array, Array]:
    """Summarize an empirical distribution function for ``interpolate_rank``.

    Returns evenly spaced order statistics, and their ranks from 0 to 1. Ties have their midrank.
    """
    sorted_values = np.sort(values) if len(values) else np.ones(1)
    knots = sorted_values[np.linspace(0, len(sorted_values) - 1, knot_count).round().astype(int)]
    midranks = (sorted_values.searchsorted(knots) + sorted_values.searchsorted(knots, "right")) / 2
    return knots, midranks / len(sorted_values)


@noalloc_kernel
def interpolate_rank(value: float, knots: Array, ranks: Array, row: int) -> float:
    """Interpolate linearly between ``knots[row]``, with constant ranks beyond both ends."""
    lower, upper = 0, knots.shape[1] - 1
    while upper - lower > 1:
        middle = (lower + upper) // 2
        lower, upper = (middle, upper) if knots[row, middle] <= value else (lower, middle)
    width = knots[row, upper] - knots[row, lower]
    fraction = min(max((value - knots[row, lower]) / width, 0.0), 1.0) if width > 0 else 0.0
    return ranks[row, lower] * (1 - fraction) + ranks[row, upper] * fraction
