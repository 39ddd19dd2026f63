"""The validated arguments of ``fit``, and fitting one member on a subset of their rows."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import validate_data

from competent._data.containers import take_rows
from competent._data.dependence_groups import DependenceGroups, find_connected_groups, to_group_keys
from competent._data.hashing import hash_rows
from competent._data.table import Table
from competent._data.tasks.base import Task, TaskName
from competent._data.tasks.inference import create_task
from competent._data.tasks.labels import check_sample_weight
from competent._numerics.sampling import assign_folds
from competent._pool.cloning import clone_unfitted
from competent._pool.fit_params import fit_estimator
from competent._pool.member import Member, add_member_context
from competent._utils.types import Array, ClassWeight, Estimator, InputData

# One of this many folds is the validation set for early stopping. A rule of thumb, close to the
# tenth that scikit-learn's boosters hold out.
_EARLY_STOPPING_FOLD_COUNT = 8


@dataclass
class TrainingData:
    """The training set.

    Attributes
    ----------
    labels : array of shape (n_rows,)
        The target in the user's own values, not encoded.
    sample_weight, groups : arrays of shape (n_rows,), or None
        As the user passed them.
    """

    table: Table
    task: Task
    labels: Array
    sample_weight: Array | None
    seed: int
    groups: Array | None
    dependence_groups: DependenceGroups

    @classmethod
    def from_input(
        cls,
        X: InputData | Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        class_weight: ClassWeight,
        seed: int,
        task_name: TaskName = "classification",
    ) -> Self:
        """Validate the arguments of ``fit``."""
        table = Table.from_input(X)
        task, labels = create_task(task_name, y, table.row_count, class_weight)
        if table.schema.is_table:
            # This raises for column names that scikit-learn rejects, before anything is fitted.
            validate_data(BaseEstimator(), table.source, skip_check_array=True)
        documents = None if table.schema.is_table else table.source
        return cls(
            table=table,
            task=task,
            labels=labels,
            sample_weight=check_sample_weight(sample_weight, len(labels)),
            seed=seed,
            dependence_groups=DependenceGroups.from_groups(groups, len(labels), documents),
            groups=None if groups is None else np.asarray(groups),
        )

    @cached_property
    def strata(self) -> Array:
        """The stratum of each row: its class, or the quantile bin of a regression target."""
        return self.task.get_strata(self.task.encode(self.labels))

    @cached_property
    def duplicate_ids(self) -> Array | None:
        """An id for each row that its duplicates share; None if there are no duplicates."""
        y = self.task.encode(self.labels)
        keys = self.dependence_groups.find_duplicate_keys(self.table.schema, self.table.values, y)
        return find_connected_groups(keys)

    @cached_property
    def cluster_ids(self) -> Array | None:
        """An id for each row that its duplicates and group share; None if all are independent."""
        group_keys = self.dependence_groups.group_keys
        return find_connected_groups(group_keys, to_group_keys(self.duplicate_ids))

    def assign_folds(self, rows: Array, fold_count: int, by_class: bool = True) -> Array:
        """Return a fold for each of ``rows``, equal within a cluster. ``by_class`` stratifies."""
        if self.cluster_ids is None:
            cluster_ids = np.arange(len(rows))
        else:
            cluster_ids = pd.factorize(self.cluster_ids[rows])[0]
        strata = self.strata[rows] if by_class else np.zeros(len(rows), np.int64)
        return assign_folds(strata, cluster_ids, fold_count, self.seed)

    def get_row_keys(self, rows: Array | None) -> Array:
        """Return hashes that identify ``rows`` (all if None) and their groups in later calls."""
        values = self.table.values
        content_keys = self.dependence_groups.content_keys if values is None else hash_rows(values)
        key_arrays = [self.dependence_groups.group_keys, content_keys]
        return np.concatenate(
            [keys if rows is None else keys[rows] for keys in key_arrays if keys is not None]
        )

    def fit_member(self, name: str, estimator: Estimator, rows: Array | None) -> Member:
        """Fit a clone of ``estimator`` on ``rows``, or on all. A frozen one is used as it is."""
        if isinstance(estimator, FrozenEstimator):
            return Member.from_fitted(name, estimator)
        if not hasattr(estimator, "fit"):
            raise TypeError(f"Member {name!r} has no fit method; if it is fitted, use cv='prefit'.")

        # Rows of weight zero are dropped, which also works for estimators without weights.
        train_rows = np.arange(len(self.labels)) if rows is None else rows
        if self.sample_weight is not None and self.sample_weight[train_rows].any():
            train_rows = train_rows[self.sample_weight[train_rows] > 0]
        has_all_rows = rows is None and len(train_rows) == len(self.labels)
        table = self.table if has_all_rows else self.table.take(train_rows)

        with add_member_context(name, "fitting"):
            if self.task.is_classification:
                return self._fit_classifier(name, estimator, table, train_rows)
            y = self.labels[train_rows]
            return Member(name, self._fit_clone(name, estimator, table, train_rows, y))

    def _fit_classifier(self, name: str, estimator: Estimator, table: Table, rows: Array) -> Member:
        """Fit on the user's labels or, if the estimator rejects those, on class indices."""
        y = self.labels[rows]
        if (y == y[0]).all():
            # A fold can be left with one class, which few classifiers accept.
            from sklearn.dummy import DummyClassifier

            return Member(name, DummyClassifier().fit(np.zeros((len(y), 1)), y))
        try:
            return Member(name, self._fit_clone(name, estimator, table, rows, y))
        except ValueError, TypeError:
            # XGBoost, for one, accepts only the indices that scikit-learn's ensembles pass to it.
            class_labels, class_indices = np.unique(y, return_inverse=True)
            if y.dtype.kind != "i" or (class_indices != y).any():
                with suppress(ValueError, TypeError):  # the first error is the one to report
                    fitted = self._fit_clone(name, estimator, table, rows, class_indices)
                    return Member(name, fitted, None, class_labels)
            raise

    def _fit_clone(
        self, name: str, estimator: Estimator, table: Table, rows: Array, y: Array
    ) -> Estimator:
        """``table`` and ``y`` hold only the given ``rows``."""
        # Members that differ only in name get different seeds. The shift makes it fit an int32.
        seed = zlib.crc32(name.encode(), self.seed) >> 1
        clone = set_missing_seeds(clone_unfitted(estimator), seed)
        fit_estimator(
            clone,
            table.source,
            y,
            take_rows(self.sample_weight, rows),
            take_rows(self.groups, rows),
            get_validation_mask=partial(self._select_validation_rows, rows),
        )
        return clone

    def _select_validation_rows(self, rows: Array) -> Array:
        """Return a mask over ``rows``: one fold, without any class that only this fold has."""
        strata = self.strata[rows]
        is_validation = self.assign_folds(rows, _EARLY_STOPPING_FOLD_COUNT) == 0
        return is_validation & np.isin(strata, strata[~is_validation])


def set_missing_seeds(estimator: Estimator, seed: int) -> Estimator:
    """Set every nested ``random_state`` that is None to ``seed``, so that fits are repeatable."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    seeds = {
        name: seed
        for name, value in params.items()
        if value is None and name.rpartition("__")[2] == "random_state"
    }
    return estimator.set_params(**seeds) if seeds else estimator
