"""The interfaces of the five types of part, and ``Parts``, which holds one of each."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from competent._inference.neighbors.local import Local
from competent._numerics.scores import normalize_rows
from competent._utils.array_specs import float_array
from competent._utils.serializable import Serializable, is_library_class
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts._queries import Queries


class Part(Serializable, BaseEstimator, ABC):
    """One component of a method.

    As in scikit-learn, the constructor only stores its arguments, and ``fit`` is called on a clone.
    """

    learns = True
    """Whether the fitted state depends on the labels of the evidence.

    If no part learns, held-out results come from leave-one-out: each evidence row is excluded from
    its own region. Otherwise the method is cross-fitted on folds of the evidence.
    """
    needs_probabilities = False
    """Whether to reject members that give only labels."""
    needs_classes = False
    """Whether to reject a regression target."""
    needs_neighbors = False
    """Whether to reject regions that are not lists of single rows, nearest first."""
    reads_outputs = False
    """Whether every member is called before any is selected."""

    # Results of user code are validated, since the kernels do not check bounds.
    _runs_user_code: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._runs_user_code = cls._runs_user_code or not is_library_class(cls)

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        """Learn from the evidence.

        Parameters
        ----------
        evidence : Evidence
            Labelled rows with the members' outputs.
        region : Region or None
            The method's fitted region. It is passed to a competence, a selection and a fusion.

        Returns
        -------
        self
        """
        return self

    def default_global_answer(self) -> GlobalAnswer | None:
        """Return the global answer that this part reads, unless the user passes another.

        Returns
        -------
        GlobalAnswer or None
            None if the part reads none.
        """
        return None

    def inner_parts(self) -> list[Part | None]:
        """Return the parts that this one wraps, so that their requirements are checked too.

        Returns
        -------
        list of Part or None
            Entries that are None are ignored.
        """
        return []

    @property
    def _is_tuned(self) -> bool:
        """Whether a hyperparameter is chosen by the held-out error of all evidence rows."""
        return False

    def _inherit_defaults(self, original: Part | None) -> Self:
        """Return this part with its unset parameters taken from the part that it replaces."""
        return self

    def _clone_for_set_params(self) -> Self:
        """Return a copy for ``set_params``, without what ``_inherit_defaults`` would fill in."""
        return clone(self)

    def _iterate_nested_parts(self) -> Iterator[Part]:
        """Yield this part and, depth first, all parts inside it."""
        yield self
        for part in self.inner_parts():
            if part is not None:
                yield from part._iterate_nested_parts()


class GlobalAnswer(Part):
    """A static ensemble: one rule for all rows, whose residuals other parts may learn from."""

    learns = False  # an evidence row that is queried gets its out-of-fold answer
    reads_outputs = True
    is_calibrated = False
    """Whether the answers are approximately calibrated probabilities."""

    @abstractmethod
    def answer(self, queries: Queries) -> Array:
        """Predict new rows.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_classes)
            Non-negative class scores.
        """

    def fit_held_out(self, evidence: Evidence) -> Array:
        """Fit on all the evidence, and return its out-of-fold answers.

        Parameters
        ----------
        evidence : Evidence
            Labelled rows with the members' outputs.

        Returns
        -------
        array of shape (n_rows, n_classes)
            Each row's answer from a fit without that row's fold.
        """
        folds = evidence.folds()
        answers = np.empty((len(evidence), evidence.n_classes))
        for fold in np.unique(folds):
            training = evidence.take(np.flatnonzero(folds != fold))
            held_out = evidence.take(np.flatnonzero(folds == fold))
            parts = Parts(global_answer=clone(self).fit(training))
            queries = Queries(training, parts, held_out.table, held_out.outputs)
            answers[folds == fold] = queries.global_answer
        self.fit(evidence)
        return answers

    def member_shares(self, queries: Queries) -> Array:
        """Return each member's share of the answer; equal shares by default.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_members)
        """
        return normalize_rows(np.ones(queries.outputs.states.shape))

    @property
    def _is_tuned(self) -> bool:
        return True  # the parts that correct it are tuned on its held-out residuals


class Region(Part):
    """Finds each query's region of competence: the evidence rows that resemble it."""

    has_neighbors = True
    """Whether each cell is one evidence row, nearest first."""
    is_cheap = False
    """Whether finding a region costs less than calling compiled members."""
    leaves_groups_out = False
    """Whether an evidence row that is queried has its whole group excluded from its region."""

    @abstractmethod
    def find(self, queries: Queries) -> Local:
        """Find each query's region.

        Parameters
        ----------
        queries : Queries
            If ``queries.own`` is set, query ``i`` is evidence row ``own[i]``.

        Returns
        -------
        Local
        """

    def tabulate(self, values: Array) -> Array:
        """Aggregate values of the evidence rows by cell, for ``Local.mean``.

        Parameters
        ----------
        values : array of shape (n_rows, ...)
            One value, or an array of values, for each evidence row.

        Returns
        -------
        array of shape (n_cells, ...)
        """
        return np.ascontiguousarray(values)

    def row_weights(self, local: Local) -> Iterator[tuple[Array, Array]]:
        """Expand each query's region from cells to evidence rows.

        Parameters
        ----------
        local : Local
            The result of ``find``.

        Yields
        ------
        rows, weights : arrays of shape (n_region_rows,)
            The indices of the rows in one query's region, and their weights, which sum to 1.
        """
        for cells, weights in zip(local.cells, normalize_rows(local.weights)):
            yield cells[weights > 0], weights[weights > 0]

    def variants(self) -> list[Self]:
        """Return fitted candidates, of which the one with the least held-out error is kept.

        Returns
        -------
        list of Region
            On ties the earlier one is kept.
        """
        return [self]

    @property
    def _is_tuned(self) -> bool:
        return type(self).variants is not Region.variants


class Competence(Part):
    """A measure of competence: scores each member for each query."""

    @abstractmethod
    def score(self, queries: Queries) -> Array:
        """Estimate each member's competence.

        Parameters
        ----------
        queries : Queries
            The rows; ``queries.local`` holds their regions.

        Returns
        -------
        array of shape (n_queries, n_members)
            Higher is better.
        """

    @property
    def _reads_region(self) -> bool:
        """Whether ``score`` is known to read ``queries.local``, so that it can be found first."""
        return not self._runs_user_code


class Selection(Part):
    """A selection rule: turns competences into member weights."""

    @abstractmethod
    def select(self, queries: Queries) -> Array:
        """Weight the members.

        Parameters
        ----------
        queries : Queries
            The rows; ``queries.competence`` holds the scores.

        Returns
        -------
        array of shape (n_queries, n_members)
            Non-negative. In a row of zeros, all members count equally.
        """

    def eligible(self, queries: Queries) -> Array | None:
        """Prune members before their competence is estimated.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        boolean array of shape (n_queries, n_members), or None
            The members that are kept; None keeps all.
        """
        return None

    @property
    def _reads_competence(self) -> bool:
        """Whether ``select`` is known to read ``queries.competence``, so that it can run first."""
        return not self._runs_user_code


class Fusion(Part):
    """A combination rule: turns the outputs of the weighted members into class scores."""

    keeps_consensus = False
    """Whether a unanimous label is always the prediction, so that its region need not be found."""
    counts_votes = False
    """Whether members contribute their labels (hard voting) rather than their supports."""
    uses_weights = True
    """Whether the result depends on the selection's weights."""
    is_calibrated = False
    """Whether the probabilities are approximately calibrated, provided any global answer is."""

    @abstractmethod
    def fuse(self, weights: Array, queries: Queries) -> Array:
        """Score each class.

        Parameters
        ----------
        weights : array of shape (n_queries, n_members)
            The selection's weights.
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_classes)
            Non-negative. Each row is then normalized to sum to 1.
        """

    def label(self, queries: Queries) -> Array:
        """Return the argmax of the probabilities. Override it if there is a cheaper way.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries,)
            Indices into ``classes_``; the lowest on ties.
        """
        return queries.evidence.task.to_predictions(queries.fused)

    def uncorrected(self, queries: Queries) -> Array:
        """Return the probabilities before any local correction, for explanations.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_classes)
        """
        return queries.fused

    def voters(self, queries: Queries) -> Array:
        """Return the weights of the members that are called; 0 for the others.

        Parameters
        ----------
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_members)
        """
        return queries.weights

    def member_shares(self, voters: Array, queries: Queries) -> Array:
        """Return each member's share of the answer.

        Parameters
        ----------
        voters : array of shape (n_queries, n_members)
            The result of ``voters``.
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_members)
        """
        return normalize_rows(voters)

    @property
    def _reads_region(self) -> bool:
        """Whether ``fuse`` is known to read ``queries.local``, so that it can be found first."""
        return False


@dataclass(eq=False)
class Parts(Serializable, type_name="Parts"):
    """One part of each type. A static method has no region, and may have only a fusion.

    Attributes
    ----------
    region, competence, selection, fusion, global_answer : Part or None
    class_cost_adjustment : array of shape (2, n_classes), or None
        How ``class_weight`` changes the probabilities: a factor and an offset for each class.
    label_shift : array of shape (n_classes + 1,), or None
        How ``recalibrate`` changes them: an offset for each class's log probability, and a common
        slope. For regression, an offset and a slope.
    lower_bound : float or None
        For a non-negative regression target, the standardized 0, at which predictions are clipped
        unless the row is out of distribution.
    """

    region: Region | None = None
    competence: Competence | None = None
    selection: Selection | None = None
    fusion: Fusion | None = None
    global_answer: GlobalAnswer | None = None
    class_cost_adjustment: Annotated[Array, float_array(2, "classes", min_value=0)] | None = None
    label_shift: Annotated[Array, float_array(None)] | None = None
    lower_bound: float | None = None

    @cached_property
    def all_parts(self) -> list[Part]:
        """Every part, nested ones included, from the fusion back to the global answer."""
        top_level = self.fusion, self.selection, self.competence, self.region, self.global_answer
        return [
            nested
            for part in top_level
            if part is not None
            for nested in part._iterate_nested_parts()
        ]

    @cached_property
    def adjusts_fused_output(self) -> bool:
        """Whether ``Queries.probabilities`` can differ from ``Queries.fused``."""
        adjustments = self.class_cost_adjustment, self.label_shift, self.lower_bound
        return any(adjustment is not None for adjustment in adjustments)

    @cached_property
    def _prunes_members(self) -> bool:
        selection = self.selection
        return selection is not None and type(selection).eligible is not Selection.eligible

    @cached_property
    def _tabulated_values(self) -> dict[Hashable, Array]:
        """The cache of ``Queries.tabulated``."""
        return {}
