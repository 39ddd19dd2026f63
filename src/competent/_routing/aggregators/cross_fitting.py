"""Fitting the task's aggregator on all rows, and a copy of it without each fold.

The copies give out-of-fold predictions, on which policies are optimized and validated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from competent._routing.aggregators.base import (
    AggregatorInputs,
    BasePredictions,
    SubsetAggregator,
    pad_columns,
)
from competent._routing.aggregators.classification import ClassificationAggregator
from competent._routing.aggregators.damping import (
    fit_damping,
    sample_training_subsets,
)
from competent._routing.aggregators.member_likelihood import fit_member_likelihoods
from competent._routing.aggregators.regression import RegressionAggregator, compute_error_scales
from competent._utils.progress import track_progress
from competent._utils.types import Array
from competent.evidence import Evidence

_PRIOR_PSEUDO_COUNT = 0.5  # Jeffreys' prior, so that an absent class has a finite log prior


class AggregatorFold(NamedTuple):
    """The indices of some labelled rows, and their inputs as one aggregator encodes them."""

    rows: Array
    aggregator: SubsetAggregator
    inputs: AggregatorInputs


@dataclass(frozen=True, eq=False)
class CrossFittedAggregator:
    """An aggregator with its cross-validation folds.

    Attributes
    ----------
    aggregator : SubsetAggregator
        Fitted on all rows.
    folds : list of AggregatorFold
        Each with an aggregator that was fitted on the other rows.
    training_masks : list of arrays of shape (row_count,)
        The training rows of each fold's aggregator, and last those of ``aggregator``.
    """

    aggregator: SubsetAggregator
    folds: list[AggregatorFold]
    training_masks: list[Array]

    @classmethod
    def fit(cls, evidence: Evidence, predictions: BasePredictions, implied_inputs: Array) -> Self:
        """``implied_inputs[j]`` marks the inputs that are acquired whenever input ``j`` is."""
        _, fold_ids = np.unique(evidence.folds(), return_inverse=True)
        training_masks = [fold_ids != fold for fold in range(fold_ids.max() + 2)]
        aggregators: Sequence[SubsetAggregator]
        if evidence.task.is_classification:
            aggregators = _fit_classification(
                evidence, predictions, implied_inputs, fold_ids, training_masks
            )
        else:
            aggregators = _fit_regression(evidence, predictions, training_masks)
        folds = _build_folds(aggregators, predictions, training_masks)
        return cls(aggregators[-1], folds, training_masks)


def concatenate_fold_inputs(folds: list[AggregatorFold]) -> AggregatorInputs:
    """Return the out-of-fold inputs of all rows, in their original order."""
    arrays_by_field = zip(*(fold.inputs for fold in folds))
    inputs = AggregatorInputs._make(map(np.concatenate, arrays_by_field))
    return inputs.take(np.concatenate([fold.rows for fold in folds]).argsort())


def _build_folds(
    aggregators: Sequence[SubsetAggregator],
    predictions: BasePredictions,
    training_masks: list[Array],
) -> list[AggregatorFold]:
    folds = []
    for aggregator, is_training in zip(aggregators, training_masks[:-1]):
        rows = np.flatnonzero(~is_training)
        folds.append(AggregatorFold(rows, aggregator, predictions.to_inputs(aggregator, rows)))
    return folds


def _fit_classification(
    evidence: Evidence,
    predictions: BasePredictions,
    implied_inputs: Array,
    fold_ids: Array,
    training_masks: list[Array],
) -> list[ClassificationAggregator]:
    """Fit each input's likelihood alone, and then the weights on their out-of-fold scores."""
    y, weights = evidence.y, evidence.weights / evidence.weights.mean()
    class_counts = np.bincount(y, weights, evidence.n_classes) + _PRIOR_PSEUDO_COUNT
    log_prior, input_count = np.log(class_counts / class_counts.sum()), len(implied_inputs)
    prior_competence = pad_columns(predictions.prior_competence, input_count)

    likelihoods_by_input = []
    for index in track_progress(range(input_count), "Fitting the aggregator", input_count):
        rows = np.flatnonzero(predictions.labels[:, index] >= 0)
        likelihoods = fit_member_likelihoods(
            predictions.supports[rows, index],
            predictions.labels[rows, index],
            prior_competence[rows, index],
            y[rows],
            weights[rows],
            fold_ids[rows],
            len(training_masks) - 1,
            log_prior,
        )
        likelihoods_by_input.append(likelihoods)
    undamped, zeros = [], np.zeros((input_count, input_count))
    for fold_likelihoods in zip(*likelihoods_by_input):
        knots, ranks, confusion, bonus, coefficients = map(np.array, zip(*fold_likelihoods))
        undamped.append(
            ClassificationAggregator(
                log_prior, knots, ranks, confusion, bonus, coefficients, zeros, zeros
            )
        )

    rows, is_available = sample_training_subsets(predictions, implied_inputs, evidence.seed)
    out_of_fold = concatenate_fold_inputs(_build_folds(undamped, predictions, training_masks))
    aggregators = []
    for aggregator, is_training in zip(undamped, training_masks):
        is_kept = is_training[rows]
        kept_rows = rows[is_kept]
        scores = out_of_fold.scores[kept_rows]
        damping, boost = fit_damping(
            scores, is_available[is_kept], y[kept_rows], weights[kept_rows], log_prior
        )
        aggregators.append(replace(aggregator, damping=damping, boost=boost))
    return aggregators


def _fit_regression(
    evidence: Evidence, predictions: BasePredictions, training_masks: list[Array]
) -> list[RegressionAggregator]:
    is_available, weights = predictions.labels >= 0, evidence.weights / evidence.weights.mean()
    prior_competence = pad_columns(predictions.prior_competence, is_available.shape[1])
    scales = compute_error_scales(prior_competence, evidence.n_members)
    errors = (predictions.supports[:, :, 0] - evidence.y[:, None]) / scales
    return [
        RegressionAggregator.fit(
            errors[mask], is_available[mask], weights[mask], evidence.n_members
        )
        for mask in training_masks
    ]
