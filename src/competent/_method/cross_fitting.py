"""Evaluating fitted parts on labelled rows that took no part in their fit.

There are two schemes. Leave-one-out excludes each evidence row from its own region, and needs no
further fit. K-fold cross-fitting refits the parts without each fold, and is used where
leave-one-out would leak a row's label into its result.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from competent._data.containers import take_rows
from competent._numerics.sampling import assign_folds
from competent._numerics.tuning import MAX_NESTED_ROWS
from competent._utils.parallel import get_chunk_size, map_chunks
from competent._utils.progress import track_progress
from competent._utils.types import Array
from competent.evidence import FOLD_COUNT, Evidence
from competent.parts import Parts, Queries

MIN_EVIDENCE_ROWS = 2
"""Leave-one-out needs one row besides the one that is left out."""

type QueryFunction[Result] = Callable[[Queries], Result]
"""Computes an array, or a tuple or NamedTuple of arrays, with one entry for each query."""


def evaluate_rows[Result](
    evidence: Evidence,
    parts: Parts,
    source: Evidence | None,
    rows: Array,
    function: QueryFunction[Result],
) -> Result:
    """Call ``function`` on chunks of queries for ``parts``, which were fitted on ``evidence``.

    The queries are the ``rows`` of ``source``. If ``source`` is None they are rows of
    ``evidence``, each left out of its own region.
    """

    def evaluate_chunk(chunk: slice) -> Result:
        chunk_rows = rows[chunk]
        if source is None:
            return function(Queries.from_evidence(evidence, parts, chunk_rows))
        table, outputs = take_rows(source.table, chunk_rows), source.outputs.take(chunk_rows)
        return function(Queries(evidence, parts, table, outputs))

    chunk_size = get_chunk_size(2 * evidence.n_members * evidence.n_classes)
    return map_chunks(evaluate_chunk, len(rows), chunk_size, evidence.n_jobs)


def needs_group_folds(parts: Parts, evidence: Evidence) -> bool:
    """Return whether leaving a row out of its own region would leave the rest of its group in."""
    region = parts.region
    return evidence.groups is not None and region is not None and not region.leaves_groups_out


def needs_refitting(parts: Parts, evidence: Evidence) -> bool:
    """Return whether held-out results need k-fold cross-fitting instead of leave-one-out.

    Leaving a row out of its own region does not undo its effect on tuned hyperparameters. Nor
    does tuning on the other rows alone, since their regions hold its label. That bias is ignored
    above ``MAX_NESTED_ROWS``.
    """
    if any(part.learns for part in parts.all_parts) or needs_group_folds(parts, evidence):
        return True
    if len(evidence) > MAX_NESTED_ROWS or not any(part._is_tuned for part in parts.all_parts):
        return False
    largest_fold_size = int(np.bincount(evidence.folds()).max())
    return len(evidence) - largest_fold_size >= MIN_EVIDENCE_ROWS


def iterate_folds(evidence: Evidence, rows: Array) -> Iterator[tuple[Evidence, Array]]:
    """Yield, for each fold, the evidence of the other folds and the fold's indices in ``rows``."""
    folds = evidence.folds()
    fold_ids = np.unique(folds[rows])
    for fold in track_progress(fold_ids, "Holding out evidence", len(fold_ids)):
        yield evidence.take(np.flatnonzero(folds != fold)), np.flatnonzero(folds[rows] == fold)


def split_overlapping_rows(
    evidence: Evidence, recent: Evidence, rows: Array
) -> list[tuple[Array, Array]] | None:
    """Split the ``rows`` of ``recent`` into folds, if any of them overlaps the evidence.

    A recent row overlaps if it duplicates an evidence row or shares a group with one. Each fold
    has the indices of the evidence rows that it does not overlap, and its own indices in
    ``rows``. Returns None if no row overlaps.
    """
    groups = _find_joint_groups(evidence, recent)
    if groups is None:
        return None
    evidence_groups, recent_groups = groups[: len(evidence)], groups[len(evidence) :][rows]
    if not np.isin(recent_groups, evidence_groups).any():
        return None
    strata = recent.task.get_strata(recent.y)[rows]
    folds = assign_folds(strata, pd.factorize(recent_groups)[0], FOLD_COUNT, recent.seed)
    splits = []
    for fold in np.unique(folds):
        is_overlapped = np.isin(evidence_groups, recent_groups[folds == fold])
        splits.append((np.flatnonzero(~is_overlapped), np.flatnonzero(folds == fold)))
    return splits


def _find_joint_groups(evidence: Evidence, recent: Evidence) -> Array | None:
    """Return the group of each evidence row and then of each recent row, or None for no groups."""

    def is_single_group(groups: Array) -> bool:
        return bool((groups[: len(evidence)] == groups[0]).all())

    groups = evidence._concatenate(recent).groups
    if groups is not None and is_single_group(groups):
        # The only group cannot be held out, so only duplicates count as overlap.
        groups = _drop_groups(evidence)._concatenate(_drop_groups(recent)).groups
    return None if groups is None or is_single_group(groups) else groups


def _drop_groups(evidence: Evidence) -> Evidence:
    dependence_groups = replace(evidence.dependence_groups, group_keys=None)
    return replace(evidence, groups=None, dependence_groups=dependence_groups)
