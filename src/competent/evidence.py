"""The evidence: labelled rows with the members' held-out outputs, on which parts are fitted.

The literature calls it the dynamic selection set (DSEL) or the validation set.
"""

import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from competent._data.containers import take_rows
from competent._data.dependence_groups import DependenceGroups, find_connected_groups
from competent._data.labelled_rows import (
    compute_output_sort_key,
    concatenate_group_ids,
    concatenate_row_labels,
    hash_labelled_rows,
    pair_new_rows_with_old,
)
from competent._data.outputs import Outputs
from competent._data.row_order import SortKey, argsort_by_content
from competent._data.schema import Schema
from competent._data.tasks.base import Task
from competent._inference.neighbors.metric_space import Metric, MetricSpace
from competent._numerics.class_costs import weight_rows_by_cost
from competent._numerics.sampling import assign_folds, sample_stratified
from competent._numerics.scores import get_true_class_supports
from competent._utils.array_specs import (
    Dimensions,
    any_array,
    bool_array,
    float_array,
    index_array,
    require,
)
from competent._utils.parallel import get_chunk_size, map_chunks
from competent._utils.serializable import Serializable
from competent._utils.types import TIE_TOLERANCE, Array, Matrix, require_not_none

__all__ = ["LEARNING_ROWS", "Evidence"]

LEARNING_ROWS = 20_000
"""The largest sample on which a global answer and the reliabilities are fitted."""

FOLD_COUNT = 5  # scikit-learn's default


@dataclass(eq=False, repr=False)
class Evidence(Serializable, type_name="Evidence"):
    """Labelled rows with every member's outputs: the dynamic selection set (DSEL).

    Parts receive it in ``fit``. Its rows are sorted by content, so that the order in which they
    were passed has no effect. It is immutable: its methods return new evidence.

    Attributes
    ----------
    y : array of shape (n_rows,)
        The true class of each row, as an index into ``classes``. A regression target is
        standardized, as are the members' predictions, which form the one column of the supports.
    outputs : Outputs
        ``outputs.labels``, of shape (n_rows, n_members), and ``outputs.supports``, of shape
        (n_rows, n_members, n_classes).
    table : array or sparse matrix of shape (n_rows, n_columns), or None
        The input as numbers: a code for a category, a hash for a text, NaN for a missing value.
    rows : array of shape (n_rows,)
        Each row's position in the data that the user passed.
    index : array of shape (n_rows,), or None
        Each row's entry in the index of the user's frame, unless that is its position.
    names : list of str
        The members. If these are a subset of the pool, ``pool_names`` has all of its members.
    sample_weights : array of shape (n_rows,)
    groups : array of shape (n_rows,), or None
        Equal for dependent rows, which are held out together: the user's groups, duplicates, and
        rows that are close in time.
    global_answer : array of shape (n_rows, n_classes), or None
        Each row's out-of-fold global answer, if the method has one.
    seed : int
        For parts that need random numbers.
    """

    task: Task
    schema: Schema
    table: Annotated[Matrix, float_array("rows", "columns", finite=False)] | None
    y: Annotated[Array, any_array("rows")]
    outputs: Outputs
    names: list[str]
    pool_names: list[str]
    has_probabilities: Annotated[Array, bool_array("members")]
    sample_weights: Annotated[Array, float_array("rows", min_value=0)]
    rows: Annotated[Array, index_array("rows", upper_bound=None)]
    groups: Annotated[Array, index_array("rows", upper_bound=None)] | None = None
    has_custom_thresholds: bool = False  # whether some label is not its member's largest support
    seed: int = 0
    n_jobs: int | None = None
    global_answer: Annotated[Array, float_array("rows", "classes")] | None = None
    dependence_groups: DependenceGroups = field(default_factory=DependenceGroups)
    index: Annotated[Array, any_array("rows")] | None = None

    def __len__(self) -> int:
        return len(self.y)

    # Statistics of the rows

    @cached_property
    def n_members(self) -> int:
        """The number of members."""
        return len(self.names)

    @property
    def n_classes(self) -> int:
        """The number of classes; 1 for regression."""
        return self.task.output_count

    @cached_property
    def classes(self) -> Array:
        """The user's labels, sorted; shape (n_classes,)."""
        classes = self.task.known_classes
        if classes is None:
            raise AttributeError("The task is regression, so the evidence has no classes.")
        return classes

    @property
    def mean_target(self) -> Array:
        """The class shares, or the mean of a regression target; shape (n_classes,)."""
        return np.average(self.task.to_target_matrix(self.y), 0, self.sample_weights)

    @cached_property
    def mistake_costs(self) -> Array | None:
        """The misclassification cost of each true class, or None if all costs are equal."""
        return self.task.compute_class_costs(self.y, self.sample_weights)

    @cached_property
    def weights(self) -> Array:
        """Each row's sample weight times its class weight; shape (n_rows,)."""
        return weight_rows_by_cost(self.sample_weights, self.y, self.mistake_costs)

    @cached_property
    def right(self) -> Array:
        """Whether each member is correct (its oracle output); shape (n_rows, n_members).

        For regression it is the negative squared error.
        """
        return self.task.score_members(self.y, self.outputs)

    @cached_property
    def true_support(self) -> Array:
        """Each member's support for the true class; shape (n_rows, n_members)."""
        return self.per_row(get_true_class_supports)

    @cached_property
    def residual(self) -> Array:
        """The one-hot label minus the out-of-fold global answer; 0 for a class without rows."""
        return self.task.compute_residuals(self.y, require_not_none(self.global_answer))

    @cached_property
    def accuracy(self) -> Array:
        """Each member's weighted mean of ``right``; shape (n_members,)."""
        return np.einsum("n,nj->j", self.weights, self.right) / self.weights.sum()

    @cached_property
    def confusion(self) -> Array:
        """Each member's weighted confusion matrix; axes (member, true class, predicted class)."""
        class_count = self.n_classes
        counts = [
            np.bincount(self.y * class_count + labels, self.weights, class_count**2)
            for labels in self.outputs.labels.T
        ]
        return np.reshape(counts, (-1, class_count, class_count))

    @cached_property
    def member_order(self) -> Array:
        """The member indices, best first, which break ties between members.

        They are sorted by accuracy, then Brier score, then a checksum of their labels, then name.
        So the order of the pool has no effect.
        """
        by_accuracy = np.argsort(-self.accuracy)
        is_less_accurate = np.diff(self.accuracy[by_accuracy]) < -TIE_TOLERANCE
        ranks = np.empty(self.n_members, np.int64)
        ranks[by_accuracy] = np.r_[0, np.cumsum(is_less_accurate)]

        tied = np.flatnonzero(np.bincount(ranks)[ranks] > 1)
        brier_scores, checksums = np.zeros((2, self.n_members))
        if len(tied):
            task, labels = self.task, self.outputs.labels
            losses = self.per_row(lambda supports, y: task.compute_squared_loss(y, supports), tied)
            brier_scores[tied] = (self.weights @ losses / self.weights.sum()).round(12)
            checksums[tied] = [zlib.crc32(labels[:, member].tobytes()) for member in tied]
        return np.lexsort((np.array(self.names), checksums, brier_scores, ranks))

    @cached_property
    def unknown_shares(self) -> Array:
        """For each column, the expected share of new rows with a missing value or a new category.

        The share of new categories is the Good-Turing estimate: that of categories seen once.
        """
        table = require_not_none(self.table)
        stride = 1 + len(self) // LEARNING_ROWS
        shares = np.isnan(table[::stride]).mean(axis=0)
        for column in self.schema.categories:
            singleton_count = (pd.Series(table[:, column]).value_counts() == 1).sum()
            shares[column] += singleton_count / len(self)
        return shares

    @cached_property
    def class_tables(self) -> dict[Hashable, Array]:
        """A cache of the class shares in each cell, by region."""
        return {}

    def per_row(
        self, measure: Callable[[Array, Array], Array], members: Array | None = None
    ) -> Array:
        """Apply a function to the supports in chunks, so that memory stays bounded.

        Parameters
        ----------
        measure : function
            Takes the supports and ``y`` of some rows, and returns an entry for each row.
        members : array or None
            The indices of the members to measure; None for all.

        Returns
        -------
        array of shape (n_rows, ...)
        """

        def measure_chunk(rows: slice) -> Array:
            outputs = self.outputs.take(rows)
            if members is not None:
                outputs = outputs.select(members)
            return measure(outputs.supports, self.y[rows])

        # A measure may hold a few temporary arrays of the size of the supports.
        chunk_size = get_chunk_size(4 * self.n_members * self.n_classes)
        return np.ascontiguousarray(map_chunks(measure_chunk, len(self), chunk_size))

    # Metric spaces

    def space(
        self,
        metric: Metric = "l2",
        scale: bool = True,
        among: Literal["features", "outputs"] = "features",
    ) -> MetricSpace:
        """Return the rows as points of a metric space. Parts share equal spaces and their indexes.

        Parameters
        ----------
        metric : {"l1", "l2", "cosine", "mahalanobis"}
            The distance.
        scale : bool
            Standardize the features first.
        among : {"features", "outputs"}
            The feature space or the decision space (the members' supports). Documents, and tables
            of text alone, always use the outputs.

        Returns
        -------
        MetricSpace
            Its ``points`` have shape (n_rows, n_axes). Pass it to ``Queries.nearest``.
        """
        if among != "outputs" and self.schema.has_distance_features:
            return self._get_feature_space(metric, scale)
        if metric not in self._output_spaces:
            space = MetricSpace.from_outputs(self.outputs, self.member_order, metric)
            self._output_spaces.setdefault(metric, space)
        return self._output_spaces[metric]

    def _get_feature_space(self, metric: Metric = "l2", scale: bool = True) -> MetricSpace:
        if (metric, scale) not in self._feature_spaces:
            space = MetricSpace.from_table(self.schema, require_not_none(self.table), metric, scale)
            self._feature_spaces.setdefault((metric, scale), space)
        return self._feature_spaces[metric, scale]

    @cached_property
    def _feature_spaces(self) -> dict[tuple[Metric, bool], MetricSpace]:
        return {}

    @cached_property
    def _output_spaces(self) -> dict[Metric, MetricSpace]:
        return {}

    # Subsets and copies

    def take(self, rows: Array) -> Evidence:
        """Return a subset of the rows.

        Parameters
        ----------
        rows : array of shape (n_taken,)
            Indices into this evidence.

        Returns
        -------
        Evidence
        """
        return replace(
            self,
            table=take_rows(self.table, rows),
            y=take_rows(self.y, rows),
            outputs=self.outputs.take(rows),
            sample_weights=take_rows(self.sample_weights, rows),
            rows=take_rows(self.rows, rows),
            groups=take_rows(self.groups, rows),
            global_answer=take_rows(self.global_answer, rows),
            dependence_groups=self.dependence_groups.take(rows),
            index=take_rows(self.index, rows),
        )

    def select(self, members: Array) -> Evidence:
        """Return the same rows with a subset of the members.

        Parameters
        ----------
        members : array of shape (n_kept,)
            Their indices, in increasing order.

        Returns
        -------
        Evidence
        """
        if len(members) == self.n_members:
            return self
        return self._replace_keeping_spaces(
            outputs=self.outputs.select(members).materialize(),
            names=[self.names[member] for member in members],
            has_probabilities=self.has_probabilities[members],
            global_answer=None,
        )

    def only(self, members: Array) -> Evidence:
        """Like ``select``, but also remove the other members from ``pool_names``.

        Parameters
        ----------
        members : array of shape (n_kept,)
            Their indices, in increasing order.

        Returns
        -------
        Evidence
        """
        subset = self.select(members)
        return subset._replace_keeping_spaces(pool_names=subset.names)

    def answered(self, global_answer: Array) -> Evidence:
        """Return the same rows with a global answer.

        Parameters
        ----------
        global_answer : array of shape (n_rows, n_classes)
            Each row's out-of-fold answer.

        Returns
        -------
        Evidence
        """
        return self._replace_keeping_spaces(global_answer=global_answer)

    def _replace_keeping_spaces(self, **changes: Any) -> Evidence:
        """Like ``dataclasses.replace``, for changes that leave the feature spaces valid."""
        evidence = replace(self, **changes)
        evidence._feature_spaces = self._feature_spaces
        return evidence

    def sorted(self) -> Evidence:
        """Return the rows of positive weight, in an order that depends on their content alone.

        Returns
        -------
        Evidence
        """
        output_key = partial(compute_output_sort_key, self.outputs)
        tie_breakers: list[SortKey] = [self.y.take, self.sample_weights.take, output_key]
        if self.table is None:
            tie_breakers.reverse()  # the outputs stand in for the input, so they come first
        order = argsort_by_content(self.schema, self.table, tie_breakers, len(self))
        return self.take(order[self.sample_weights[order] > 0])

    def joined(self, other: Evidence) -> Evidence:
        """Return the union with other evidence, whose ``rows`` are numbered after these.

        A group, or a row's duplicates, may span both.

        Parameters
        ----------
        other : Evidence
            Rows with the same members and columns. It may have more categories.

        Returns
        -------
        Evidence
        """
        return self._concatenate(other).sorted()

    def _concatenate(self, other: Evidence) -> Evidence:
        """Like ``joined``, but unsorted: the rows of ``other`` start at index ``len(self)``."""
        row_counts = len(self), len(other)
        stack_tables = sparse.vstack if self.schema.is_sparse else np.concatenate
        index = None
        if self.index is not None or other.index is not None:
            index = concatenate_row_labels(self._get_row_labels(), other._get_row_labels())
        union = replace(
            self,
            schema=other.schema,
            table=None if self.table is None else stack_tables([self.table, other.table]),
            y=np.r_[self.y, other.y],
            outputs=Outputs.concatenate([self.outputs, other.outputs]),
            sample_weights=np.r_[self.sample_weights, other.sample_weights],
            rows=np.r_[self.rows, other.rows + self.rows.max() + 1],
            dependence_groups=self.dependence_groups.concatenate(
                other.dependence_groups, row_counts
            ),
            index=index,
        )
        content_keys = union.dependence_groups.content_keys
        row_hashes = hash_labelled_rows(union.table, union.outputs, content_keys, union.y)
        return union._assign_groups(
            concatenate_group_ids(self.groups, other.groups, row_counts),
            pair_new_rows_with_old(row_hashes, self.rows),
        )

    def _get_row_labels(self) -> Array:
        return self.rows if self.index is None else self.index

    def _assign_groups(self, *extra_keys: Array | None) -> Evidence:
        """Return a copy whose ``groups`` link duplicates, dependent rows and equal keys."""
        dependence = self.dependence_groups
        has_input = self.table is not None or dependence.content_keys is not None
        supports = None if has_input else self.outputs.supports
        duplicate_keys = dependence.find_duplicate_keys(self.schema, self.table, self.y, supports)
        groups = find_connected_groups(*extra_keys, dependence.group_keys, duplicate_keys)
        return replace(self, groups=groups)

    # Samples and folds

    def sample(self, size: int = LEARNING_ROWS) -> tuple[Array, Array]:
        """Draw a stratified sample in which rare classes are kept whole.

        Parameters
        ----------
        size : int
            The approximate number of rows.

        Returns
        -------
        rows : array of shape (n_taken,)
            Indices into this evidence.
        sampling_weights : array of shape (n_taken,)
            The number of rows that each represents: the inverse of its inclusion probability.
        """
        if len(self) <= size:
            return np.arange(len(self)), np.ones(len(self))
        return sample_stratified(self.task.get_strata(self.y), size, self.seed)

    def bounded(self, size: int = LEARNING_ROWS) -> Evidence:
        """Return the rows of ``sample`` as evidence, weighted to represent all rows.

        Parameters
        ----------
        size : int
            The approximate number of rows.

        Returns
        -------
        Evidence
        """
        if len(self) <= size:
            return self
        rows, sampling_weights = self.sample(size)
        subset = self.take(rows)
        sample_weights = subset.sample_weights * sampling_weights / sampling_weights.mean()
        return replace(subset, sample_weights=sample_weights)

    def units(self) -> Array:
        """Return the independent sampling units (clusters), whose rows are held out together.

        Returns
        -------
        array of shape (n_rows,)
            Each row's unit, numbered from 0. With no groups or one group, each row is a unit.
        """
        if self.groups is None or (self.groups == self.groups[0]).all():
            return np.arange(len(self))
        return pd.factorize(self.groups)[0]

    def folds(self, n_folds: int = FOLD_COUNT) -> Array:
        """Assign stratified folds that keep each group whole.

        Parameters
        ----------
        n_folds : int
            The number of folds.

        Returns
        -------
        array of shape (n_rows,)
            Each row's fold, numbered from 0.
        """
        return assign_folds(self.task.get_strata(self.y), self.units(), n_folds, self.seed)

    # Validation of a loaded model

    def _get_dimensions(self) -> Dimensions:
        return {
            "rows": len(self),
            "members": self.n_members,
            "classes": self.n_classes,
            "columns": self.schema.column_count,
        }

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(self.names, "`names` must not be empty")
        require(self.sample_weights.any(), "`sample_weights` must have a positive entry; got none")
        unknown_names = set(self.names) - set(self.pool_names)
        require(not unknown_names, f"`names` must be among `pool_names`; got {unknown_names}")
        self.schema.check_values(self.table)
        self.task.check_encoded_target(self.y)
