"""A chunk of rows to predict, with the cached result of each step of a method."""

from __future__ import annotations  # so that signatures can be inspected without `Parts`

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from competent._data.containers import take_rows
from competent._data.outputs import Outputs
from competent._inference.neighbors.local import Local
from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.class_costs import apply_cost_adjustment
from competent._numerics.scores import make_ones
from competent._utils.types import Array, Matrix, require_not_none
from competent.evidence import Evidence

if TYPE_CHECKING:  # parts take queries, and queries hold parts
    from competent.parts._base import Part, Parts, Region


class Queries:
    """A chunk of rows to predict, and the result of each step of the method for them.

    The steps are the attributes ``global_answer``, ``local``, ``eligible``, ``competence``,
    ``chosen``, ``weights``, ``fused`` and ``probabilities``, in that order. Each is computed at
    most once, and on first access if it has not run yet, so a part may read any earlier one. Parts
    must not modify them.

    Parameters
    ----------
    evidence : Evidence
        What the parts were fitted on.
    parts : Parts
        The fitted parts.
    table : array or sparse matrix of shape (n_queries, n_columns), or None
        The rows as numbers, encoded like ``evidence.table``.
    outputs : Outputs
        The members' outputs for these rows.
    own : array of shape (n_queries,), or None
        For leave-one-out: if the queries are evidence rows, their indices in the evidence.
    far : boolean array of shape (n_queries,), or None
        The out-of-distribution rows, for a method with a global answer. For classification this
        starts at a lower score than a decision's ``far`` flag.
    """

    def __init__(
        self,
        evidence: Evidence,
        parts: Parts,
        table: Matrix | None,
        outputs: Outputs,
        own: Array | None = None,
        far: Array | None = None,
    ) -> None:
        self.evidence = evidence
        self.parts = parts
        self.table = table
        self.outputs = outputs
        self.own = own
        self.far = far
        self._points_cache: dict[MetricSpace, Matrix] = {}
        self._neighbors_cache: dict[MetricSpace, tuple[Array, Array]] = {}
        if not parts._prunes_members:
            self.eligible = None

    @classmethod
    def from_evidence(cls, evidence: Evidence, parts: Parts, rows: Array) -> Self:
        """Make leave-one-out queries: evidence rows, each excluded from its own region.

        Parameters
        ----------
        evidence : Evidence
            What the parts were fitted on.
        parts : Parts
            The fitted parts.
        rows : array of shape (n_queries,)
            Indices into the evidence.

        Returns
        -------
        Queries
        """
        table, outputs = take_rows(evidence.table, rows), evidence.outputs.take(rows)
        return cls(evidence, parts, table, outputs, own=rows)

    def __len__(self) -> int:
        return len(self.outputs.states)

    @cached_property
    def global_answer(self) -> Array:
        """The class probabilities before any local correction; shape (n_queries, n_classes)."""
        if self.own is not None and self.evidence.global_answer is not None:
            return self.evidence.global_answer[self.own]  # out of fold
        part = self.parts.global_answer
        if part is None:
            raise ValueError(
                "A part reads queries.global_answer, but the method has none. Pass global_answer=."
            )
        answers = part.answer(self)
        return self._normalize_scores(part, answers) if part._runs_user_code else answers

    @cached_property
    def local(self) -> Local:
        """Each query's region of competence."""
        region = self._get_region()
        local = region.find(self)
        if region._runs_user_code:
            return local.checked(region, len(self), len(self.evidence))
        return local

    @cached_property
    def eligible(self) -> Array | None:
        """The members that are not pruned, of shape (n_queries, n_members); None for all."""
        return require_not_none(self.parts.selection).eligible(self)

    @cached_property
    def competence(self) -> Array:
        """Shape (n_queries, n_members); minus infinity for a member that is not eligible."""
        part = require_not_none(self.parts.competence)
        competence = self._check_result(part, part.score(self), self.evidence.n_members, -np.inf)
        return competence if self.eligible is None else np.where(self.eligible, competence, -np.inf)

    @cached_property
    def chosen(self) -> Array:
        """The selection's weights, which may be all zero; shape (n_queries, n_members)."""
        part = self.parts.selection
        if part is None:
            return make_ones(self.outputs.states.shape)
        return self._check_result(part, part.select(self), self.evidence.n_members, 0)

    @cached_property
    def weights(self) -> Array:
        """The members' weights. Where none was chosen, all that are eligible count equally."""
        chosen = self.chosen
        if self.parts.selection is None:
            return chosen
        has_member = np.asarray(chosen.any(axis=1))
        if np.count_nonzero(has_member) == len(chosen):  # faster than `all` on one row
            return chosen
        fallback_weights = 1.0 if self.eligible is None else self.eligible
        return np.where(has_member[:, None], chosen, fallback_weights)

    @cached_property
    def fused(self) -> Array:
        """The fusion's class probabilities; shape (n_queries, n_classes)."""
        part = require_not_none(self.parts.fusion)
        return self._normalize_scores(part, part.fuse(self.weights, self))

    @cached_property
    def probabilities(self) -> Array:
        """``fused``, adjusted for class costs and label shift, and clipped at any lower bound."""
        probabilities, parts = self.fused, self.parts
        if parts.class_cost_adjustment is not None:
            probabilities = apply_cost_adjustment(probabilities, parts.class_cost_adjustment)
        if parts.label_shift is not None:
            probabilities = self.evidence.task.apply_label_shift(probabilities, parts.label_shift)
        if parts.lower_bound is None:
            return probabilities
        clipped = np.maximum(probabilities, parts.lower_bound)
        return clipped if self.far is None else np.where(self.far[:, None], probabilities, clipped)

    def points(self, space: MetricSpace) -> Matrix:
        """Return the queries as points of a metric space.

        Parameters
        ----------
        space : MetricSpace
            From ``Evidence.space``.

        Returns
        -------
        array or sparse matrix of shape (n_queries, n_axes)
        """
        if space not in self._points_cache:
            self._points_cache[space] = space.transform(self.table, self.outputs)
        return self._points_cache[space]

    def nearest(self, space: MetricSpace, k: int) -> tuple[Array, Array]:
        """Find the k nearest evidence rows. An earlier search with a larger k is reused.

        Parameters
        ----------
        space : MetricSpace
            From ``Evidence.space``.
        k : int
            The number of neighbours; at most the number of evidence rows.

        Returns
        -------
        rows, distances : arrays of shape (n_queries, k)
            Indices into the evidence and their distances, nearest first.
        """
        if self.own is not None:
            k = min(k, len(self.evidence) - 1)
        neighbors = self._neighbors_cache.get(space)
        if neighbors is None or neighbors[0].shape[1] < k:
            neighbors = space.find_nearest(self.points(space), k, self.own)
            self._neighbors_cache[space] = neighbors
        rows, distances = neighbors
        if rows.shape[1] == k:
            return neighbors
        return rows[:, :k].copy(), distances[:, :k].copy()  # the kernels take contiguous arrays

    def tabulated(self, key: Hashable, values: Callable[[Evidence], Array]) -> Array:
        """Return ``Region.tabulate`` of some values, cached with the fitted parts.

        Parameters
        ----------
        key : hashable
            The cache key, such as the calling part.
        values : function
            Takes the evidence, and returns an array of shape (n_rows, ...).

        Returns
        -------
        array of shape (n_cells, ...)
        """
        cache = self.parts._tabulated_values
        if key not in cache:
            cache[key] = self._get_region().tabulate(values(self.evidence))
        return cache[key]

    def take(self, rows: Array) -> Queries:
        """Return a subset of the rows.

        Parameters
        ----------
        rows : array of shape (n_taken,)
            Indices into these queries.

        Returns
        -------
        Queries
        """
        return Queries(
            self.evidence,
            self.parts,
            take_rows(self.table, rows),
            self.outputs.take(rows),
            take_rows(self.own, rows),
            take_rows(self.far, rows),
        )

    def under(self, parts: Parts, evidence: Evidence | None = None) -> Queries:
        """Return the same rows for other parts, sharing member outputs and neighbour searches.

        Parameters
        ----------
        parts : Parts
            The other fitted parts.
        evidence : Evidence or None
            What they were fitted on, if it is not this evidence.

        Returns
        -------
        Queries
        """
        evidence = self.evidence if evidence is None else evidence
        queries = Queries(evidence, parts, self.table, self.outputs, self.own, self.far)
        queries._points_cache = self._points_cache
        queries._neighbors_cache = self._neighbors_cache
        return queries

    def within(self, local: Local) -> Queries:
        """Return the same rows and eligible members, with other regions.

        Parameters
        ----------
        local : Local
            One region for each query, in the cells of the method's region.

        Returns
        -------
        Queries
        """
        queries = self.under(self.parts)
        queries.local = local
        queries.eligible = self.eligible
        return queries

    def among(self, eligible: Array) -> Queries:
        """Return the same rows and regions, with some members pruned.

        Parameters
        ----------
        eligible : boolean array of shape (n_queries, n_members)
            The members that are kept.

        Returns
        -------
        Queries
        """
        queries = self.under(self.parts)
        queries.eligible = eligible
        return queries

    def _get_region(self) -> Region:
        if self.parts.region is None:
            raise ValueError(
                "A part reads queries.local, but the method has no region. Pass region=."
            )
        return self.parts.region

    def _normalize_scores(self, part: Part, scores: ArrayLike) -> Array:
        task = self.evidence.task
        checked_scores = self._check_result(part, scores, task.output_count, task.min_output)
        return task.normalize_scores(checked_scores)

    def _check_result(
        self, part: Part, result: ArrayLike, column_count: int, min_value: float
    ) -> Array:
        """Return a part's result as contiguous floats. If it comes from user code, validate it."""
        values = np.ascontiguousarray(result, np.float64)
        if not part._runs_user_code:
            return values
        expected_shape = len(self), column_count
        if values.shape != expected_shape:
            raise ValueError(f"{part} gave shape {values.shape}; expected {expected_shape}.")
        is_valid = (values >= min_value) & (values < np.inf)
        if not is_valid.all():
            raise ValueError(
                f"{part} gave the value {values[~is_valid][0]}; expected no NaN, no positive "
                f"infinity and nothing under {min_value}."
            )
        return values
