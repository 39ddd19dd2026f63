"""What the evidence says about routing, whatever the tolerance, budget or goal."""

from dataclasses import replace

import numpy as np

from competent._data.containers import take_rows
from competent._data.outputs import NO_VOTE
from competent._method.cross_fitting import split_overlapping_rows
from competent._method.fitted_method import FittedMethod
from competent._numerics.class_costs import apply_class_costs
from competent._routing.aggregators.base import BasePredictions
from competent._routing.aggregators.cross_fitting import (
    CrossFittedAggregator,
    concatenate_fold_inputs,
)
from competent._routing.competence_prior import CompetencePrior
from competent._routing.missing_outputs import has_enough_complete_rows, select_complete_rows
from competent._routing.policy_optimizer import PolicyOptimizer
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Queries

# Each subset costs one more fit of the method, and adds an input to the aggregator.
_MAX_SUBSET_COUNT = 2
_SUBSET_COST_RATIO = 3  # a subset costs at most a third of the next larger one
_NEGLIGIBLE_COST_SHARE = 0.05  # below a subset this cheap, nothing is left to save


class RoutingProblem:
    """Cross-fitted aggregators, and the targets against which policies are optimized.

    Parameters
    ----------
    method : FittedMethod
        Fitted on the complete rows of ``evidence``, if there are enough.
    evidence : Evidence
    cost_shares : array of shape (member_count,), or None
        Each member's share of the total cost. With None, every member is always called.

    Attributes
    ----------
    sample : Evidence
        The rows that everything here is fitted on.
    member_subsets, subset_methods
        As in ``RoutingPolicy``.
    implied_inputs : boolean array of shape (input_count, input_count)
        Row j marks the inputs that are known whenever input j is.
    base_predictions : BasePredictions
        The held-out inputs of ``sample``.
    """

    def __init__(self, method: FittedMethod, evidence: Evidence, cost_shares: Array | None) -> None:
        self.cost_shares, self.sample = cost_shares, evidence.bounded()
        self.member_subsets, self.subset_methods = _fit_subsets(method, evidence, cost_shares)
        member_count = evidence.n_members
        self.implied_inputs = np.eye(member_count + len(self.member_subsets), dtype=bool)
        self.implied_inputs[member_count:, :member_count] = self.member_subsets

        self.competence_prior, prior_competence = CompetencePrior.fit(self.sample)
        subset_predictions = [
            subset_method.evaluate_held_out(_get_fused) for subset_method in self.subset_methods
        ]
        self.base_predictions = self._stack_inputs(
            self.sample, subset_predictions, prior_competence
        )
        self.aggregators = CrossFittedAggregator.fit(
            self.sample, self.base_predictions, self.implied_inputs
        )
        self._inputs = concatenate_fold_inputs(self.aggregators.folds)
        ends_with_method = cost_shares is not None and has_enough_complete_rows(evidence)
        self._soft_targets, self._final_outputs = self._predict_with_all_inputs(
            method if ends_with_method else None
        )

    def _predict_with_all_inputs(self, method: FittedMethod | None) -> tuple[Array, Array]:
        """Return the best estimate of each row's target, and its output if it calls every member.

        Both have shape (row_count, output_count). Policies are optimized against the estimate,
        which is less noisy than the label.
        """
        aggregated = self.aggregators.aggregator.aggregate(self._inputs, True).probabilities
        if method is None:
            return aggregated, aggregated
        sample, is_complete = self.sample, self.sample.outputs.is_row_complete
        unshifted = replace(method, parts=replace(method.parts, label_shift=None))
        method_outputs = unshifted.evaluate_held_out(lambda queries: queries.probabilities)
        step = method_outputs - aggregated[is_complete]
        residuals = sample.task.to_target_matrix(sample.y[is_complete]) - aggregated[is_complete]
        soft_targets, final_outputs = aggregated.copy(), aggregated.copy()
        step_size = _fit_step_size(step, residuals, sample.weights[is_complete])
        soft_targets[is_complete] += step_size * step
        final_outputs[is_complete] = method_outputs
        return soft_targets, final_outputs

    def create_optimizer(self, class_costs: Array | None) -> PolicyOptimizer:
        """Return an optimizer whose errors are weighted by a decision rule's ``class_costs``."""
        sample, task, final_outputs = self.sample, self.sample.task, self._final_outputs
        errors = task.compute_errors(sample.y, task.to_predictions(final_outputs))
        error_scale = task.get_error_scale(float(np.average(errors, 0, sample.weights)))
        return PolicyOptimizer(
            self.aggregators.aggregator,
            self._inputs,
            self.implied_inputs,
            self.cost_shares,
            self._soft_targets,
            task.to_predictions(apply_class_costs(final_outputs, class_costs)),
            sample.weights,
            self.aggregators.training_masks,
            class_costs,
            task,
            error_scale,
        )

    def predict_recent_inputs(self, recent: Evidence) -> BasePredictions:
        """Return the inputs for ``recent`` rows, from fits that exclude them."""
        subset_predictions = []
        for method, is_member in zip(self.subset_methods, self.member_subsets):
            subset = recent.select(np.flatnonzero(is_member))
            rows = np.flatnonzero(subset.outputs.is_row_complete)
            if len(rows):
                subset_predictions.append(method.evaluate_on_recent(subset, _get_fused, rows))
            else:
                subset_predictions.append(np.empty((0, recent.n_classes)))
        return self._stack_inputs(recent, subset_predictions, self._predict_recent_prior(recent))

    def _predict_recent_prior(self, recent: Evidence) -> Array:
        """Cross-fit the prior for those recent rows that are also in the sample."""
        if self.competence_prior is None:
            return np.zeros((len(recent), 0))
        competence = self.competence_prior.predict(recent.table)
        folds = split_overlapping_rows(self.sample, recent, np.arange(len(recent)))
        for training_rows, rows in folds or ():
            prior, _ = CompetencePrior.fit(self.sample.take(training_rows))
            competence[rows] = 0 if prior is None else prior.predict(take_rows(recent.table, rows))
        return competence

    def _stack_inputs(
        self, evidence: Evidence, subset_predictions: list[Array], prior_competence: Array
    ) -> BasePredictions:
        """Append to the members' outputs those of each subset, which exist on its complete rows."""
        supports, labels = evidence.outputs.supports, evidence.outputs.labels
        for is_member, predictions in zip(self.member_subsets, subset_predictions):
            is_complete = evidence.outputs.succeeded[:, is_member].all(axis=1)
            subset_supports = np.zeros(supports[:, 0].shape)
            subset_supports[is_complete] = predictions
            subset_labels = np.where(is_complete, subset_supports.argmax(axis=1), NO_VOTE)
            supports = np.concatenate([supports, subset_supports[:, None]], axis=1)
            labels = np.column_stack([labels, subset_labels])
        return BasePredictions(supports, labels.astype(np.int64), prior_competence)


def _get_fused(queries: Queries) -> Array:
    return queries.fused


def _fit_subsets(
    method: FittedMethod, evidence: Evidence, cost_shares: Array | None
) -> tuple[Array, list[FittedMethod]]:
    """Fit a local method again on each cheap subset. Returns the subsets' masks and the fits."""
    masks, methods = [], []
    is_local = method.parts.region is not None and evidence.schema.has_distance_features
    if is_local and cost_shares is not None:
        for members in _choose_cheap_subsets(cost_shares, evidence.member_order):
            if has_enough_complete_rows(subset := evidence.select(members)):
                methods.append(FittedMethod.fit(method.method_spec, select_complete_rows(subset)))
                masks.append(np.isin(np.arange(evidence.n_members), members))
    return np.array(masks, bool).reshape(-1, evidence.n_members), methods


def _choose_cheap_subsets(cost_shares: Array, member_order: Array) -> list[Array]:
    """Return nested sets of the cheapest members, the smallest first. Ties go by accuracy."""
    by_cost = member_order[np.argsort(cost_shares[member_order], kind="stable")]
    cumulative_costs, size = cost_shares[by_cost].cumsum(), len(by_cost)
    subsets: list[Array] = []
    while (
        size > 1
        and len(subsets) < _MAX_SUBSET_COUNT
        and cumulative_costs[size - 1] > _NEGLIGIBLE_COST_SHARE
    ):
        max_cost = cumulative_costs[size - 1] / _SUBSET_COST_RATIO
        size = max(1, int(np.sum(cumulative_costs <= max_cost)))
        subsets.insert(0, np.sort(by_cost[:size]))
    return subsets


def _fit_step_size(step: Array, residuals: Array, weights: Array) -> float:
    """Return the factor on ``step``, from 0 to 1, that fits ``residuals`` by least squares."""
    projection = weights @ np.einsum("nc,nc->n", residuals, step)
    squared_norm = weights @ np.einsum("nc,nc->n", step, step)
    return float(np.clip(projection / (squared_norm + 1e-300), 0, 1))
