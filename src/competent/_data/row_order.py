"""A canonical order of rows, which makes a fitted model independent of the order of its input.

It is a lexicographic sort, and not a sort by hash, because it must also be invariant to the units
of numeric columns and to the names of categories. Predictions depend on it through tie-breaking
and fold assignment.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from competent._data.schema import Schema
from competent._utils.types import Array, Matrix

type SortKey = Callable[[Array], Array]
"""A function from row indices to their values of one sort key."""


def argsort_by_content(
    schema: Schema, table: Matrix | None, tie_breakers: list[SortKey], row_count: int
) -> Array:
    """Return the order by numeric and text columns, then categories, then ``tie_breakers``."""
    numeric_keys = [] if table is None else _make_numeric_keys(schema, table)
    category_keys = []
    if table is not None and schema.categories:
        _, ranks = _sort_lazily(numeric_keys + tie_breakers, row_count)
        category_keys = [
            _make_category_key(table[:, column], ranks) for column in schema.categories
        ]
    order, _ = _sort_lazily(numeric_keys + category_keys + tie_breakers, row_count)
    return order


def _make_numeric_keys(schema: Schema, table: Matrix) -> list[SortKey]:
    if isinstance(table, np.ndarray):
        columns = [*schema.numeric_columns, *schema.text_columns]
        return [partial(_take_with_nan_last, table[:, column]) for column in columns]
    # A key for each column would be too slow. A random projection of the signs separates nearly
    # all sparsity patterns, and the row sum most of the remaining ties.
    projection = table.sign() @ np.random.default_rng(0).random(table.shape[1])
    return [projection.take, lambda rows: table[rows].sum(axis=1)]


def _take_with_nan_last(values: Array, rows: Array) -> Array:
    return np.nan_to_num(values[rows], nan=np.inf)


def _make_category_key(codes: Array, row_ranks: Array) -> SortKey:
    """Order categories by the count, sum and sum of squares of their rows' ranks, not by name."""
    slots = np.nan_to_num(codes, nan=-1).astype(np.int64) + 1
    moments = [np.bincount(slots, row_ranks.astype(float) ** power) for power in (2, 1, 0)]
    slot_ranks = np.argsort(np.lexsort(moments))
    return lambda rows: slot_ranks[slots[rows]]


def _sort_lazily(keys: list[SortKey], row_count: int) -> tuple[Array, Array]:
    """Return the stable lexicographic order, and each row's dense rank.

    Unlike ``np.lexsort``, this evaluates a key only for the rows that all earlier keys tie.
    """
    order = np.arange(row_count)
    # Where a run of tied rows starts in ``order``, with a sentinel after the last row.
    is_run_start = np.zeros(row_count + 1, bool)
    is_run_start[[0, -1]] = True
    for key in keys:
        tied_positions = np.flatnonzero(~(is_run_start[:-1] & is_run_start[1:]))
        if not len(tied_positions):
            break
        values = key(order[tied_positions])
        splits_run = (values[1:] != values[:-1]) & ~is_run_start[tied_positions[1:]]
        if not splits_run.any():
            continue
        run_numbers = is_run_start[tied_positions].cumsum()
        _, value_ranks = np.unique(values, return_inverse=True)
        permutation = np.argsort(run_numbers * row_count + value_ranks)
        order[tied_positions] = order[tied_positions[permutation]]
        is_run_start[tied_positions[1:]] |= np.diff(value_ranks[permutation]) != 0
    ranks = np.empty(row_count, np.int64)
    ranks[order] = is_run_start[:-1].cumsum()
    if not is_run_start.all():  # the sorts above are not stable
        order = np.argsort(ranks, kind="stable")
    return order, ranks
