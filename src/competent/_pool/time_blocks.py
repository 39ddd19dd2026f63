"""Blocks of consecutive rows that count as one observation when the rows are in time order.

The block size is a multiple of the integrated autocorrelation time of the target and of the
members' scores, as in a block bootstrap.
"""

import numpy as np

from competent._data.dependence_groups import find_connected_groups, to_group_keys
from competent._data.outputs import Outputs
from competent._data.tasks.base import Task
from competent._utils.types import Array

# These limits are rules of thumb.
_MAX_SERIES_COUNT = 20  # the classes, and the members, whose autocorrelation is computed
_AUTOCORRELATION_TIMES_PER_BLOCK = 3
_MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT = 5, 25
_MAX_MERGED_FRACTION = 1 / 3  # of the rows, in one block after merging


def estimate_block_size(task: Task, y: Array, outputs: Outputs) -> int:
    """Return the rows in a block, given the encoded target and the outputs in time order."""
    targets = task.to_target_matrix(y)[:, :_MAX_SERIES_COUNT]
    member_scores = task.score_members(y, outputs)[:, :_MAX_SERIES_COUNT]
    series = np.column_stack([targets, member_scores]).astype(np.float64)
    block_size = _AUTOCORRELATION_TIMES_PER_BLOCK * _compute_autocorrelation_times(series).max()
    return int(np.ceil(np.clip(block_size, len(y) / _MAX_BLOCK_COUNT, len(y) / _MIN_BLOCK_COUNT)))


def _compute_autocorrelation_times(series: Array) -> Array:
    """Return 1 + 2 * (the sum of autocorrelations up to the first that is not positive).

    ``series`` has shape (n_rows, n_series), and the result (n_series,).
    """
    row_count = len(series)
    # Padding to twice the length makes the circular autocovariance of the FFT a linear one.
    spectrum = np.fft.rfft(series - series.mean(axis=0), 2 * row_count, axis=0)
    covariances = np.fft.irfft(abs(spectrum) ** 2, axis=0)[:row_count]
    correlations = covariances / np.maximum(covariances[0], np.finfo(np.float64).tiny)
    is_initial_positive = np.minimum.accumulate(correlations > 0)
    return 2 * (correlations * is_initial_positive).sum(axis=0) - 1  # lag 0 counts once


def assign_time_blocks(row_count: int, block_size: int, duplicate_ids: Array | None) -> Array:
    """Return the block of each row. Blocks that share a duplicate row are merged."""
    block_ids = np.arange(row_count) // block_size
    merged_ids = find_connected_groups(to_group_keys(block_ids), to_group_keys(duplicate_ids))
    # Duplicates that are far apart in time could merge all blocks into one.
    if merged_ids is None or np.bincount(merged_ids).max() > _MAX_MERGED_FRACTION * row_count:
        return block_ids
    return merged_ids
