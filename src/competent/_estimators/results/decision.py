"""The result of ``decide`` for classification."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.tasks.labels import check_labels, compute_class_weights, encode_labels
from competent._estimators.ensemble.class_guarantees import ErrorLimit
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._estimators.results.base import BaseResult, Decider, MemberDetails
from competent._uncertainty.ood.detector import mark_far_rows
from competent._uncertainty.risk_control import MaxError
from competent._uncertainty.selective_risk import summarize_coverage_by_class
from competent._utils.types import Array, ClassWeight, require_not_none
from competent._utils.validation import format_values
from competent.evidence import Evidence


@dataclass(frozen=True, eq=False, repr=False)
class Decision(BaseResult):
    """Labels with their confidence. Every array has one entry for each row.

    Attributes
    ----------
    label : array of shape (n_rows,)
        The predicted label, also where the model abstains.
    reliability : array of shape (n_rows,)
        The calibrated confidence: the probability that the label is correct.
    abstained : boolean array of shape (n_rows,)
        Rows that ``max_error`` refused, that are cheaper to review, or that no member answered.
    far : boolean array of shape (n_rows,)
        Rows that are out of distribution in important columns. Their reliability is at most 0.5.
    probabilities : array of shape (n_rows, n_classes)
    weights : array of shape (n_rows, n_members)
        Each member's share in the answer.
    competence : array of shape (n_rows, n_members)
        NaN for a member that was not considered.
    called : boolean array of shape (n_rows, n_members)
    failed : boolean array of shape (n_rows, n_members)
        The members that were called and gave no usable answer.
    cost : array of shape (n_rows,)
        The sum of ``costs_`` over the calls for each row, including retries that were billed.
    neighbors : list of arrays, or None
        On request, the positions in the training data of the rows in each region, the nearest
        or heaviest first.
    members : list of str
    classes : array of shape (n_classes,)
    """

    label: Array
    reliability: Array
    abstained: Array
    far: Array
    probabilities: Array
    weights: Array
    competence: Array
    called: Array
    failed: Array
    cost: Array
    neighbors: list[Array] | None
    members: list[str]
    classes: Array
    class_weight: ClassWeight = None
    index: pd.Index | None = None
    _batch: PredictionBatch | None = None  # what prediction sets are computed from

    def to_frame(self) -> pd.DataFrame:
        """The decision as a table.

        Returns
        -------
        frame of shape (n_rows, 5)
            ``prediction``, which is missing where the model abstains, ``reliability``,
            ``abstained``, ``far`` and ``cost``, under the index of ``X``.
        """
        prediction = pd.Series(pd.array(self.label)).mask(self.abstained)
        columns = {
            name: getattr(self, name) for name in ("reliability", "abstained", "far", "cost")
        }
        return pd.DataFrame({"prediction": prediction.array, **columns}, self.index)

    def score(self, y: ArrayLike) -> pd.DataFrame:
        """Compare the decision with the true labels.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The true labels.

        Returns
        -------
        frame of shape (n_classes + 1, 3)
            ``rows``, ``coverage``, and ``error`` on the answered rows, for each true class and then
            for all.
        """
        labels = check_labels(y, len(self))
        codes = encode_labels(labels, self.classes)
        if (codes < 0).any():
            raise ValueError(
                f"y holds {format_values(np.unique(labels[codes < 0]))}, unknown to the model."
            )
        weights = np.ones(len(self))
        class_weights = compute_class_weights(self.class_weight, self.classes, codes, weights)
        if class_weights is not None:
            weights = class_weights[codes]
        is_wrong = self.label != self.classes[codes]
        return summarize_coverage_by_class(~self.abstained, is_wrong, codes, weights, self.classes)


def create_class_decider(ensemble: FittedEnsemble, max_error: MaxError) -> Decider[Decision]:
    """Check ``max_error``, and return the steps that make a ``Decision`` under it."""
    rule = ErrorLimit(ensemble.class_guarantees, max_error)
    return Decider(rule, partial(_build_decision, ensemble.evidence))


def _build_decision(
    evidence: Evidence, batch: PredictionBatch, details: MemberDetails, index: pd.Index | None
) -> Decision:
    return Decision(
        label=evidence.task.decode(batch.label),
        reliability=batch.confidence.reliability,
        abstained=require_not_none(batch.abstained),
        far=mark_far_rows(batch.ood_score),
        probabilities=batch.probabilities,
        weights=details.weights,
        competence=details.competence,
        called=batch.calls.called,
        failed=batch.calls.failed,
        cost=batch.cost,
        neighbors=None if details.neighbors is None else list(details.neighbors),
        members=evidence.names,
        classes=evidence.classes,
        class_weight=getattr(evidence.task, "class_weight", None),
        index=index,
        _batch=batch,
    )


def predict_decision_sets(
    ensemble: FittedEnsemble, decision: Decision, level: float, by_class: bool
) -> Array:
    """Return what ``predict_set`` would for the rows of ``decision``, calling no member again."""
    return ensemble.class_guarantees.predict_sets(
        require_not_none(decision._batch), level, by_class
    )
