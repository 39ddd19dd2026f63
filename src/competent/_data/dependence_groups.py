"""Rows that are not independent: members of one group, duplicates, and neighbors in time.

Such rows must share a fold, and count as one observation in confidence bounds. Each source of
dependence gives every row a key, where 0 links it to no other row; the groups are the connected
components of the rows that share a key.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from competent._data.containers import take_rows
from competent._data.duplicates import find_duplicates, hash_rare_rows
from competent._data.hashing import get_row_content, hash_group_labels
from competent._data.schema import Schema
from competent._utils.array_specs import ArraySpec
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix, RowContainer

_KEY_ARRAY = ArraySpec(np.uint64, ("rows",))


@dataclass(eq=False)
class DependenceGroups(Serializable, type_name="DependenceGroups"):
    """The keys that link rows. They are hashes, so they also match rows that are added later.

    Attributes
    ----------
    group_keys : array of shape (row_count,), or None
        The hashes of the user's ``groups``.
    content_keys : array of shape (row_count,), or None
        ``hash_rare_rows`` of input that is not tabular, whose rows are not stored.
    time_block_size : int
        For rows in time order, the number of consecutive rows that count as one; otherwise 0.
    """

    group_keys: Annotated[Array, _KEY_ARRAY] | None = None
    content_keys: Annotated[Array, _KEY_ARRAY] | None = None
    time_block_size: int = 0

    @classmethod
    def from_groups(
        cls, groups: ArrayLike | None, row_count: int, non_tabular_input: RowContainer = None
    ) -> Self:
        content = get_row_content(non_tabular_input)
        return cls(
            group_keys=None
            if groups is None
            else hash_group_labels(_check_groups(groups, row_count)),
            content_keys=None if content is None else hash_rare_rows(content, []),
        )

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            group_keys=take_rows(self.group_keys, rows),
            content_keys=take_rows(self.content_keys, rows),
        )

    def concatenate(self, other: DependenceGroups, row_counts: tuple[int, int]) -> Self:
        """Append the rows of ``other``. ``row_counts`` has the number of rows of both objects."""

        def concatenate_keys(first: Array | None, second: Array | None) -> Array | None:
            if first is None and second is None:
                return None
            return np.concatenate(
                [
                    np.zeros(row_count, np.uint64) if keys is None else keys
                    for keys, row_count in zip((first, second), row_counts)
                ]
            )

        return replace(
            self,
            group_keys=concatenate_keys(self.group_keys, other.group_keys),
            content_keys=concatenate_keys(self.content_keys, other.content_keys),
        )

    def find_duplicate_keys(
        self, schema: Schema, table: Matrix | None, y: Array, supports: Array | None = None
    ) -> Array | None:
        """Return keys that link duplicate rows, or None. Without input, compare ``supports``."""
        if self.content_keys is not None:
            return self.content_keys
        if table is not None:
            return find_duplicates(table, y, schema.text_columns)
        if supports is None:
            return None
        return find_duplicates(supports.reshape(len(y), -1), y, [], requires_unique_value=True)


def find_connected_groups(*key_arrays: Array | None) -> Array | None:
    """Return each row's group index, where rows that share any nonzero key are in one group.

    The result is None if all rows are independent. Arguments that are None are skipped.
    """
    edge_lists, row_count = [], 0
    for keys in key_arrays:
        if keys is None:
            continue
        row_count = len(keys)
        # Each row gets an edge to the first row with its key.
        rows = np.flatnonzero(keys)
        inverse, _ = pd.factorize(keys[rows])
        _, first_positions = np.unique(inverse, return_index=True)
        edge_lists.append(np.stack([rows, rows[first_positions][inverse]]))
    if not edge_lists:
        return None
    sources, targets = np.hstack(edge_lists)
    if (sources == targets).all():
        return None
    graph = sparse.coo_array(
        (np.ones(len(sources), bool), (sources, targets)), shape=(row_count, row_count)
    )
    _, group_indices = connected_components(graph, directed=False)
    return group_indices.astype(np.int64)


def to_group_keys(group_indices: Array | None) -> Array | None:
    """Return group indices, which start at 0, as nonzero keys for ``find_connected_groups``."""
    return None if group_indices is None else group_indices + 1


def _check_groups(groups: ArrayLike, row_count: int) -> Array:
    labels = np.asarray(groups)
    if labels.shape != (row_count,):
        raise ValueError(f"groups has shape {labels.shape}; expected ({row_count},).")
    if pd.isna(labels).any():
        raise ValueError("groups has missing values; give every row a group.")
    return labels
