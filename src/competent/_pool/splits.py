"""Train/test splits for the ``cv`` parameter, without leakage through groups or duplicate rows."""

from numbers import Integral
from typing import Any

import numpy as np

from competent._numerics.sampling import assign_folds
from competent._pool.training_data import TrainingData
from competent._utils.types import Array, CVSpec
from competent._utils.validation import check_count

type Split = tuple[Array, Array]
"""The indices of the training rows and of the test rows."""

# These limits are rules of thumb.
# A split is refused if removing leaked rows leaves less than this fraction of its training rows.
_MIN_TRAIN_FRACTION = 0.1
# A class with at most this many rows in a split would not be learned from half of them either.
_MAX_NEGLIGIBLE_CLASS_ROWS = 5
_HOLDOUT_FOLD_COUNT = 3


def make_splits(cv: CVSpec, data: TrainingData) -> list[Split]:
    """Return the splits of ``cv``: a number of folds, a splitter, or an iterable of splits.

    A number gives shuffled, stratified folds that keep each cluster together. A splitter's test
    rows are kept, and rows of their clusters are removed from its training rows.
    """
    if isinstance(cv, Integral):
        return _make_k_fold_splits(check_count("cv", cv, 2), data)
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        raise ValueError(f"cv={cv!r}; use a number of folds, a splitter or 'prefit'.")

    raw_splits: Any = (
        cv.split(data.table.source, data.labels, data.groups) if hasattr(cv, "split") else cv
    )
    all_rows = np.arange(len(data.labels))  # indexing it converts boolean masks to indices
    splits = [
        (all_rows[np.asarray(train)], all_rows[np.asarray(test)]) for train, test in raw_splits
    ]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError(
            f"cv={cv!r} gives no splits, or one without training or test rows; pass a number of "
            "folds or another splitter."
        )
    # In time order, a group's earlier rows may be trained on, as they will be in deployment.
    cluster_ids = data.duplicate_ids if is_time_ordered(splits) else data.cluster_ids
    if cluster_ids is None:
        return splits
    return [_remove_leaked_rows(split, cluster_ids, cv) for split in splits]


def _make_k_fold_splits(fold_count: int, data: TrainingData) -> list[Split]:
    row_count = len(data.labels)
    if row_count == 1:
        raise ValueError("There is only 1 sample, so none can be held out; pass more rows.")
    cluster_ids = np.arange(row_count) if data.cluster_ids is None else data.cluster_ids
    if not cluster_ids.any():
        raise ValueError("All rows are in one group, so none can be held out; pass several groups.")
    return split_by_fold(assign_folds(data.strata, cluster_ids, fold_count, data.seed))


def split_by_fold(folds: Array) -> list[Split]:
    """Return one split for each distinct value of ``folds``, which has the fold of each row."""
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)
    ]


def _remove_leaked_rows(split: Split, cluster_ids: Array, cv: CVSpec) -> Split:
    """Remove the training rows that share a cluster with a test row."""
    train, test = split
    if np.array_equal(train, test):  # resubstitution is deliberate: paper A evaluates this way
        return split
    independent_rows = train[~np.isin(cluster_ids[train], cluster_ids[test])]
    if len(independent_rows) < max(_MIN_TRAIN_FRACTION * len(train), 1):
        raise ValueError(
            f"cv={cv!r:.80} puts nearly every group or duplicate row on both sides of a split, "
            "which would leak the test labels. Pass a number of folds, or a splitter of groups."
        )
    return independent_rows, test


def make_evidence_splits(cv: CVSpec, data: TrainingData) -> list[Split]:
    """As ``make_splits``, but each row is tested at most once, by members trained on its class."""
    cv_splits = make_splits(cv, data)
    is_temporal = is_time_ordered(cv_splits)
    is_untested = np.ones(len(data.labels), bool)
    splits = []
    for train, test in cv_splits:
        new_test = np.unique(test[is_untested[test]])
        is_untested[new_test] = False
        splits += _cover_unseen_classes((train, new_test), data, is_temporal)

    splits = [(train, test) for train, test in splits if len(test)]
    if not splits:
        raise ValueError(
            "No class is in both the training and the test rows of a split, so members cannot be "
            "evaluated. Pass groups or a cv that spread each class over several folds."
        )
    return splits


def _cover_unseen_classes(split: Split, data: TrainingData, is_temporal: bool) -> list[Split]:
    """Replace a split whose test rows have a class that its training rows lack.

    The fold's members would be wrong on all such rows, although the final members know the class.
    So the test rows are halved, and each half joins the training rows for the other. Rows for
    which time order or a cluster prevents that are not tested.
    """
    if not data.task.is_classification:
        return [split]
    (train, test), strata = split, data.strata
    unseen_rows = test[~np.isin(strata[test], strata[train])]
    class_sizes = np.bincount(strata[unseen_rows])
    unseen_rows = unseen_rows[class_sizes[strata[unseen_rows]] > _MAX_NEGLIGIBLE_CLASS_ROWS]
    if not len(unseen_rows):
        return [split]
    seen_rows = np.setdiff1d(test, unseen_rows)
    if is_temporal:
        return [(train, seen_rows)]

    halves = data.assign_folds(test, 2)
    splits = []
    for half in (0, 1):
        half_train, half_test = np.union1d(train, test[halves != half]), test[halves == half]
        is_testable = np.isin(half_test, seen_rows) | np.isin(strata[half_test], strata[half_train])
        splits.append((half_train, half_test[is_testable]))
    return splits


def make_holdout_split(cv: CVSpec, data: TrainingData) -> Split:
    """Return one split: a third of the rows if ``cv`` is a number, or else its last split."""
    if isinstance(cv, Integral):
        check_count("cv", cv, 2)
        cv = _HOLDOUT_FOLD_COUNT
    splits = make_splits(cv, data)
    train, test = splits[-1]
    return _cover_unseen_classes((train, np.unique(test)), data, is_time_ordered(splits))[0]


def is_time_ordered(splits: list[Split]) -> bool:
    """Return whether in every split all training rows precede all test rows."""
    return all(train.max() < test.min() for train, test in splits)
