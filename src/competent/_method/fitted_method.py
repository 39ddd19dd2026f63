"""A method's parts, fitted on evidence.

``FittedMethod.predict`` runs the steps of dynamic selection (Cruz, Sabourin and Cavalcanti 2018,
Dynamic classifier selection: recent advances and perspectives): region of competence, competence,
selection and fusion.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Annotated, Self

import numpy as np

from competent._data.containers import take_rows
from competent._data.outputs import Outputs
from competent._method.cross_fitting import (
    QueryFunction,
    evaluate_rows,
    iterate_folds,
    needs_refitting,
    split_overlapping_rows,
)
from competent._method.fitting import check_requirements, fit_parts
from competent._method.label_shift import fit_label_shift
from competent._numerics.class_costs import fit_cost_adjustment
from competent._utils.array_specs import Dimensions, require
from competent._utils.parallel import RowCollector
from competent._utils.serializable import UNFITTED, Serializable
from competent._utils.types import Array, Matrix, require_not_none
from competent.evidence import Evidence
from competent.parts import Fusion, Parts, Queries

# Heuristics of `predict_labels`. They decide how much work is done, and never change a label.
_TIMED_ROW_COUNT = 128
_MIN_BATCH_SIZE_FOR_TIMING = 8 * _TIMED_ROW_COUNT
_MAX_DISAGREEMENT_SHARE = 0.9  # above it, copying out those rows costs more than it saves


@dataclass(eq=False, repr=False)
class FittedMethod(Serializable, type_name="FittedMethod"):
    """One method, ready to predict. It is never modified.

    Attributes
    ----------
    evidence : Evidence
        The rows on which ``parts`` were fitted.
    method_spec : Parts
        The unfitted parts, kept for refitting on folds.
    parts : Parts
        Their fitted clones.
    """

    evidence: Evidence
    method_spec: Annotated[Parts, UNFITTED]
    parts: Parts

    @classmethod
    def fit(cls, method_spec: Parts, evidence: Evidence) -> Self:
        """Fit the parts and, under class costs, the adjustment of their probabilities."""
        parts, evidence = fit_parts(method_spec, evidence)
        method = cls(evidence, method_spec, parts)
        if evidence.mistake_costs is None:
            return method
        probabilities = method.evaluate_held_out(lambda queries: queries.fused)
        rows, sampling_weights = evidence.sample()
        weights = evidence.weights[rows] * sampling_weights
        adjustment = fit_cost_adjustment(
            probabilities, evidence.y[rows], weights, evidence.mistake_costs
        )
        return replace(method, parts=replace(parts, class_cost_adjustment=adjustment))

    def predict(
        self,
        table: Matrix | None,
        outputs: Outputs,
        far: Array | None = None,
        *,
        with_competence: bool = False,
    ) -> Queries:
        """Run the method's steps on a chunk of rows, and return the queries that hold the results.

        Reading an attribute of ``Queries`` runs that step once and caches it. Steps that cannot
        change ``probabilities`` are skipped; ``with_competence`` runs the region and the
        competence regardless, for a caller that reports them. Without a global answer, a member
        is called only when a part reads its output, which is usually in the fusion and only on
        the rows that selected it.
        """
        parts = self.parts
        queries = Queries(self.evidence, parts, table, outputs, None, far)
        if parts.global_answer is not None:
            _ = outputs.supports  # 1. every member's output
            _ = queries.global_answer  # 2. one rule for all rows
        if self._needs_region or (with_competence and self._competence_reads_region):
            _ = queries.local  # 3. the evidence near each row
        if self._needs_competence or with_competence:
            _ = queries.competence  # 4. each member's score there
        _ = queries.weights  # 5. selection
        _ = queries.fused  # 6. fusion
        _ = queries.probabilities  # 7. class costs, label shift and the lower bound
        return queries

    def make_queries(
        self, table: Matrix | None, outputs: Outputs, far: Array | None = None
    ) -> Queries:
        """Return queries on which no step has run yet."""
        return Queries(self.evidence, self.parts, table, outputs, None, far)

    def predict_labels(self, queries: Queries) -> Array:
        """Return the encoded prediction for each row, skipping work that cannot change it.

        Rows on which all members agree need no region, and a vote stops once it is decided.
        """
        if self.parts.adjusts_fused_output:
            return self.evidence.task.to_predictions(queries.probabilities)
        if not self._should_skip_unanimous_rows(queries):
            return self.fusion.label(queries)
        disputed_rows = queries.outputs.find_disagreements().nonzero()[0]
        if len(disputed_rows) > _MAX_DISAGREEMENT_SHARE * len(queries):
            return self.fusion.label(queries)
        labels = queries.outputs.label_buffer[:, 0].astype(np.int64)
        if len(disputed_rows):
            labels[disputed_rows] = self.fusion.label(queries.take(disputed_rows))
        return labels

    def adapt_to_recent(self, recent: Evidence) -> Self:
        """Return this method with its label shift and lower bound fitted to ``recent`` rows."""
        evidence, task = self.evidence, self.evidence.task
        unshifted_parts = replace(self.parts, label_shift=None, lower_bound=None)
        rows, sampling_weights = recent.sample()
        predictions = evaluate_rows(
            evidence, unshifted_parts, recent, rows, lambda queries: queries.probabilities
        )
        sample_weights = recent.sample_weights[rows] * sampling_weights
        label_shift = fit_label_shift(evidence, predictions, recent.y[rows], sample_weights)

        lower_bound = None
        if self.parts.global_answer is not None:  # the bound must hold for recent targets too
            if label_shift is not None:
                predictions = task.apply_label_shift(predictions, label_shift)
            held_out_predictions = np.r_[require_not_none(evidence.global_answer), predictions]
            lower_bound = task.find_lower_bound(np.r_[evidence.y, recent.y], held_out_predictions)
        parts = replace(self.parts, label_shift=label_shift, lower_bound=lower_bound)
        return replace(self, parts=parts)

    def evaluate_held_out[Result](self, function: QueryFunction[Result]) -> Result:
        """Call ``function`` on the rows of ``evidence.sample()``, each held out with its group."""
        evidence = self.evidence
        rows, _ = evidence.sample()
        if not needs_refitting(self.parts, evidence):
            return evaluate_rows(evidence, self.parts, None, rows, function)
        collector = RowCollector[Result](len(rows))
        for other_folds, fold_indices in iterate_folds(evidence, rows):
            method = self._refit(other_folds)
            collector.write(fold_indices, method._evaluate(evidence, rows[fold_indices], function))
        return collector.result

    def evaluate_on_recent[Result](
        self, recent: Evidence, function: QueryFunction[Result], rows: Array | None = None
    ) -> Result:
        """Call ``function`` on held-out ``rows`` of ``recent``; by default on ``recent.sample()``.

        The label shift is cross-fitted. If recent rows duplicate evidence rows or share a group
        with them, so is the whole method.
        """
        if rows is None:
            rows, _ = recent.sample()
        collector = RowCollector[Result](len(rows))
        for method, fold_indices in self._iterate_recent_folds(recent, rows):
            fold_rows = rows[fold_indices]
            if self.parts.label_shift is not None and len(fold_rows) < len(rows):
                group_ids = recent.units()
                other_rows = np.flatnonzero(~np.isin(group_ids, group_ids[fold_rows]))
                method = method.adapt_to_recent(recent.take(other_rows))
            collector.write(fold_indices, method._evaluate(recent, fold_rows, function))
        return collector.result

    @cached_property
    def fusion(self) -> Fusion:
        return require_not_none(self.parts.fusion)

    @cached_property
    def reads_outputs(self) -> bool:
        """Whether every member is called on every row."""
        return any(part.reads_outputs for part in self.parts.all_parts)

    @cached_property
    def _needs_competence(self) -> bool:
        selection = self.parts.selection
        return selection is not None and selection._reads_competence

    @cached_property
    def _competence_reads_region(self) -> bool:
        competence = require_not_none(self.parts.competence)
        return self.parts.region is not None and competence._reads_region

    @cached_property
    def _needs_region(self) -> bool:
        is_read_by_competence = self._needs_competence and self._competence_reads_region
        return is_read_by_competence or self.fusion._reads_region

    def _evaluate[Result](
        self, source: Evidence, rows: Array, function: QueryFunction[Result]
    ) -> Result:
        return evaluate_rows(self.evidence, self.parts, source, rows, function)

    def _iterate_recent_folds(self, recent: Evidence, rows: Array) -> Iterator[tuple[Self, Array]]:
        """Yield a method whose evidence does not overlap a fold, and that fold's indices."""
        splits = split_overlapping_rows(self.evidence, recent, rows)
        if splits is not None:
            for evidence_rows, fold_indices in splits:
                yield self._refit(self.evidence.take(evidence_rows)), fold_indices
        elif self.parts.label_shift is None:
            yield self, np.arange(len(rows))
        else:
            for _, fold_indices in iterate_folds(recent, rows):
                yield self, fold_indices

    def _refit(self, subset: Evidence) -> Self:
        """Fit the parts again on a subset of the evidence, keeping the class cost adjustment."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "k=.* exceeds")  # the first fit has warned
            parts, evidence = fit_parts(self.method_spec, subset)
        parts = replace(parts, class_cost_adjustment=self.parts.class_cost_adjustment)
        return replace(self, evidence=evidence, parts=parts)

    def _should_skip_unanimous_rows(self, queries: Queries) -> bool:
        """Return whether calling every member costs less than the searches that agreement saves."""
        if not self._can_skip_unanimous_rows:
            return False
        if not queries.outputs.expensive_members or self.reads_outputs:
            return True
        pool_microseconds = queries.outputs.microseconds_per_row
        if pool_microseconds == np.inf or len(queries) < _MIN_BATCH_SIZE_FOR_TIMING:
            return False
        # About half of the calls are assumed to be needed anyway, for the selected members.
        return pool_microseconds / 2 < self._saved_microseconds_per_row

    @cached_property
    def _can_skip_unanimous_rows(self) -> bool:
        region = self.parts.region
        has_search = region is not None and not region.is_cheap
        return has_search and self.fusion.keeps_consensus and self.evidence.task.is_classification

    @cached_property
    def _saved_microseconds_per_row(self) -> float:
        """The time of one region search, times the share of unanimous rows, on the evidence."""
        evidence = self.evidence
        rows = np.linspace(0, len(evidence) - 1, _TIMED_ROW_COUNT).astype(np.int64)
        queries = self.make_queries(take_rows(evidence.table, rows), evidence.outputs.take(rows))
        start_time = perf_counter()
        require_not_none(self.parts.region).find(queries)
        search_microseconds = (perf_counter() - start_time) * 1e6 / len(rows)
        unanimous_share = 1 - queries.outputs.find_disagreements().mean()
        return search_microseconds * unanimous_share

    def _get_dimensions(self) -> Dimensions:
        return self.evidence._get_dimensions()

    def _validate_state(self, dimensions: Dimensions) -> None:
        parts = self.parts
        require(parts.fusion, "`parts.fusion` must be set; got None")
        require(parts.competence, "`parts.competence` must be set; got None")
        has_global_answer = parts.global_answer is not None
        require(
            has_global_answer or not any(part.default_global_answer() for part in parts.all_parts),
            "`parts.global_answer` must be set, since a part reads it; got None",
        )
        require(
            has_global_answer == (self.evidence.global_answer is not None),
            "`parts.global_answer` and `evidence.global_answer` must both be set or both be None",
        )
        if parts.label_shift is not None:
            expected_length = dimensions["classes"] + 1
            require(
                len(parts.label_shift) == expected_length,
                f"`label_shift` must have length {expected_length}; got {len(parts.label_shift)}",
            )
        check_requirements(parts, self.evidence)
