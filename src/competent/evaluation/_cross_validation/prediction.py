"""Predictions of all members and methods for a chunk of test rows.

The methods share the members' outputs and the neighbour search.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from competent._data.outputs import Outputs
from competent._estimators.ensemble.dispatch import RequiredOutput
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._routing.missing_outputs import impute_outputs
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.decision_rule import (
    DecisionRule,
    fit_decision_rule,
    needs_decision_rule,
)
from competent._utils.types import Array
from competent.evaluation._cross_validation.strategies import TaskStrategy, UncertaintyEstimator
from competent.evidence import Evidence
from competent.goals import Goal


@dataclass(frozen=True)
class MemberPredictor:
    """Turns the members' outputs into their own predictions.

    Under a goal, each member gets a decision rule as the methods do, so the comparison is fair.
    """

    strategy: TaskStrategy
    decision_rules: list[DecisionRule]  # one per member, or empty

    @classmethod
    def fit(cls, strategy: TaskStrategy, goal: Goal, evidence: Evidence) -> Self:
        """Fit each member's rule for ``goal`` on its out-of-fold probabilities."""
        if not needs_decision_rule(goal):
            return cls(strategy, [])
        calibration_set = CalibrationSet.from_evidence(evidence, None)
        supports = evidence.outputs.take(calibration_set.rows).supports
        with warnings.catch_warnings(action="ignore"):  # a weak member may not reach the goal
            decision_rules = [
                fit_decision_rule(
                    goal, probabilities, calibration_set, evidence.classes, is_calibrated=False
                )
                for probabilities in supports.transpose(1, 0, 2)
            ]
        return cls(strategy, decision_rules)

    def predict(self, outputs: Outputs) -> Array:
        """Return encoded predictions of shape (n_rows, n_members)."""
        if not self.decision_rules:
            return self.strategy.get_member_predictions(outputs)
        columns = []
        for member, rule in enumerate(self.decision_rules):
            labels, _ = rule.predict(outputs.supports[:, member])
            columns.append(labels)
        return np.column_stack(columns)


class JointPredictions(NamedTuple):
    """Row-wise results, whose contenders are the members followed by the ensembles."""

    predictions: Array  # (n_rows, n_contenders), encoded
    probabilities: Array | None  # (n_rows, n_contenders, n_outputs)
    uncertainty: Any  # of the first ensemble


@dataclass(frozen=True)
class JointPredictor:
    """Predicts with several ensembles that were fitted on the same evidence."""

    ensembles: list[FittedEnsemble]
    member_predictor: MemberPredictor
    estimate_uncertainty: UncertaintyEstimator
    needs_probabilities: bool

    def predict(self, chunk: InputChunk) -> JointPredictions:
        """Call every member once, and then every ensemble."""
        first_ensemble, outputs = self.ensembles[0], chunk.outputs
        evidence = first_ensemble.evidence
        outputs.get_supports(None)
        queries = first_ensemble.method.make_queries(chunk.table, outputs)
        chunk = chunk._replace(shared_queries=queries)

        shape = len(outputs), len(self.ensembles)
        predictions = np.empty(shape, evidence.y.dtype)
        probabilities = np.empty((*shape, outputs.output_count))
        for index in self._order_by_decreasing_k():
            ensemble = self.ensembles[index]
            if index == 0:
                batch = ensemble.predict_batch(chunk)
                predictions[:, index], probabilities[:, index] = batch.label, batch.probabilities
                uncertainty = self.estimate_uncertainty(batch)
            else:
                predictions[:, index], probabilities[:, index] = _predict_chunk(ensemble, chunk)

        if outputs.has_failures:  # a member that failed on a row is scored on an imputed output
            outputs = impute_outputs(outputs, evidence)
        return JointPredictions(
            np.hstack([self.member_predictor.predict(outputs), predictions]),
            np.hstack([outputs.supports, probabilities]) if self.needs_probabilities else None,
            uncertainty,
        )

    def _order_by_decreasing_k(self) -> Array:
        """Return the ensembles' indices. The search with the largest k answers all the others."""
        sizes = [getattr(ensemble.method.parts.region, "k_", 0) for ensemble in self.ensembles]
        return np.argsort(sizes, kind="stable")[::-1]


def _predict_chunk(ensemble: FittedEnsemble, chunk: InputChunk) -> tuple[Array, Array]:
    """Return predictions and probabilities, without calibrating unless a decision rule needs it."""
    if ensemble.decision_rule is not None:
        batch = ensemble.predict_batch(chunk)
        return batch.label, batch.probabilities
    # Unlike `predict_probabilities`, this does not raise for a row on which every member failed.
    dispatch = ensemble.dispatch_chunk(chunk, RequiredOutput.PROBABILITIES)
    probabilities = dispatch.collect(lambda answer: answer.probabilities)
    return ensemble.evidence.task.to_predictions(probabilities), probabilities
