"""Bookkeeping for sorting and concatenating sets of labelled rows, on plain arrays."""

import numpy as np
import pandas as pd

from competent._data.duplicates import pair_repeated_rows
from competent._data.hashing import hash_rows
from competent._data.outputs import Outputs
from competent._utils.types import Array, Matrix

_SUPPORT_DECIMALS = 9  # coarser than the rounding noise of a member's output


def compute_output_sort_key(outputs: Outputs, rows: Array) -> Array:
    """Return a number for each of ``rows`` that does not depend on the order of the members."""
    if outputs.source is not None:
        # Outputs that are computed from the table cannot separate rows that tie on the table.
        return np.zeros(len(rows))
    integer_supports = outputs.supports[rows].round(_SUPPORT_DECIMALS) * 10.0**_SUPPORT_DECIMALS
    class_factors = np.arange(1.0, outputs.output_count + 1) ** 2
    return (integer_supports @ class_factors).round().sum(axis=1)


def hash_labelled_rows(
    table: Matrix | None, outputs: Outputs, content_keys: Array | None, y: Array
) -> Array:
    """Hash each row's input and target.

    Without a ``table``, the input is represented by its entry of ``content_keys`` or, where that
    is 0 or absent, by the members' outputs.
    """
    if table is not None:
        input_hashes = hash_rows(table)
    else:
        input_hashes = hash_rows(outputs.supports.reshape(len(y), -1))
        if content_keys is not None:
            input_hashes = np.where(content_keys > 0, content_keys, input_hashes)
    return input_hashes ^ pd.util.hash_array(y, categorize=False)


def pair_new_rows_with_old(row_hashes: Array, old_row_numbers: Array) -> Array:
    """Return keys that link each new row to the old row that it repeats; 0 for no link.

    ``row_hashes`` holds the old rows and then the new ones. ``old_row_numbers`` gives the order in
    which the old rows arrived. Among equal old rows the latest is paired first, so that a batch is
    paired with its last repetition.
    """
    old_count = len(old_row_numbers)
    order = np.r_[np.argsort(-old_row_numbers), old_count : len(row_hashes)]
    ordered_hashes = row_hashes[order]
    pair_keys = np.empty(len(row_hashes), np.int64)
    pair_keys[order] = pair_repeated_rows(ordered_hashes[:old_count], ordered_hashes[old_count:])
    return pair_keys


def concatenate_group_ids(
    first: Array | None, second: Array | None, row_counts: tuple[int, int]
) -> Array:
    """Return group keys that keep both sets' groups distinct; 0 for a set without groups."""
    first_count = row_counts[0]
    keys = np.zeros(sum(row_counts), np.int64)
    if first is not None:
        keys[:first_count] = first + 1
    if second is not None:
        keys[first_count:] = second + 1 + keys.max()
    return keys


def concatenate_row_labels(first: Array, second: Array) -> Array:
    """Concatenate entries of frame indexes, as objects if their dtypes differ."""
    return np.concatenate([first, second], dtype=None if first.dtype == second.dtype else object)
