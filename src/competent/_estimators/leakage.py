"""Keeping the members' training rows out of the evidence that is added later."""

import numpy as np
from scipy import sparse

from competent._data.duplicates import has_overlap, hash_rare_rows
from competent._data.hashing import hash_rows
from competent._utils.types import Array
from competent._utils.user_warnings import warn_user
from competent.evidence import Evidence


def drop_training_rows(new: Evidence, existing: Evidence, training_keys: Array) -> Evidence | None:
    """Return the ``new`` rows that share neither content nor group with a training row.

    ``training_keys`` holds the hashes of both. The result is None if no row with weight is left.
    """
    if not len(training_keys):
        return new
    is_leaked = np.zeros(len(new), bool)
    for keys in (_hash_contents(new, existing, training_keys), new.dependence_groups.group_keys):
        if keys is not None:
            is_leaked |= (keys > 0) & np.isin(keys, training_keys)  # 0 stands for no key
    if not is_leaked.any():
        return new
    warn_user(
        f"{is_leaked.sum()} of the {len(new)} rows are left out: the members were trained on "
        "copies of them or on their groups, and would look too good. To use them, fit again on all "
        "rows."
    )
    kept = np.flatnonzero(~is_leaked & (new.sample_weights > 0))
    return new.take(kept) if len(kept) else None


def _hash_contents(new: Evidence, existing: Evidence, training_keys: Array) -> Array | None:
    """Return a content hash for each new row, or 0 where chance could explain a repetition."""
    if new.dependence_groups.content_keys is not None or new.table is None:
        return new.dependence_groups.content_keys
    # In discrete data no single row is rare, but the batch as a whole can show a repetition.
    content_keys, group_keys = hash_rows(new.table), existing.dependence_groups.group_keys
    if group_keys is not None:
        training_keys = training_keys[~np.isin(training_keys, group_keys)]
    if has_overlap(training_keys, content_keys):
        return content_keys
    # Rarity is judged together with the existing rows, since a few new ones cannot show it.
    stack = sparse.vstack if new.schema.is_sparse else np.concatenate
    return hash_rare_rows(stack([new.table, existing.table]), new.schema.text_columns)[: len(new)]
