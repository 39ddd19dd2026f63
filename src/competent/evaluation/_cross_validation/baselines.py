"""The best member and the best constant, chosen on the training rows, and the oracle."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from competent._data.tasks.base import Task
from competent._data.tasks.scoring import Scorer, wrap_predictions
from competent._utils.types import Array, Estimator, RowContainer
from competent.evaluation._cross_validation.strategies import TaskStrategy
from competent.evidence import Evidence

_UNDEFINED_SCORE = -1e30  # lower than any score, and finite so that it can be rounded
_TIE_DECIMALS = 12  # scores are rounded, so that rounding error does not break ties


@dataclass(frozen=True)
class BaselineSelector:
    """Chooses baselines by the primary ``scorer`` on ``evidence``, whose input rows are ``X``."""

    evidence: Evidence
    X: RowContainer
    scorer: Scorer

    def select_member(self, member_predictions: Array) -> str:
        """Return the name of the best member, from predictions of shape (n_rows, n_members)."""
        evidence = self.evidence
        supports, member_order = evidence.outputs.supports, evidence.member_order
        scores = self._compute_scores(
            wrap_predictions(evidence.task, member_predictions[:, member], supports[:, member])
            for member in member_order
        )
        return evidence.names[member_order[scores.round(_TIE_DECIMALS).argmax()]]

    def select_constant(self, candidates: Array) -> float:
        """Return the best of the encoded ``candidates``."""
        row_count = len(self.evidence)
        scores = self._compute_scores(
            predict_constant(self.evidence, candidate, row_count) for candidate in candidates
        )
        return candidates[scores.argmax()]

    def _compute_scores(self, predictors: Iterable[Estimator]) -> Array:
        y, weights = self.evidence.task.decode(self.evidence.y), self.evidence.sample_weights
        # A user's scorer may not accept weights, so uniform ones are not passed.
        score_params = {"sample_weight": weights} if np.ptp(weights) else {}
        scores = [self.scorer(predictor, self.X, y, **score_params) for predictor in predictors]
        return np.nan_to_num(scores, nan=_UNDEFINED_SCORE)


def predict_constant(evidence: Evidence, value: float, row_count: int) -> Estimator:
    """Return a stub that predicts the encoded ``value``, with the class priors as probabilities."""
    priors = evidence.mean_target
    probabilities = np.broadcast_to(priors, (row_count, len(priors)))
    return wrap_predictions(evidence.task, np.full(row_count, value), probabilities)


def predict_oracle(
    strategy: TaskStrategy, task: Task, member_predictions: Array, truth: Array
) -> Estimator:
    """Return a stub that predicts each row by the member with the lowest error on it."""
    errors = strategy.compute_errors(task.decode(member_predictions), truth[:, None])
    predictions = member_predictions[np.arange(len(truth)), errors.argmin(axis=1)]
    return wrap_predictions(task, predictions, task.to_target_matrix(predictions).astype(float))
