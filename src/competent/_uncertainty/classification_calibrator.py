"""Calibration for classification: a logistic model of the event that the label is correct.

This is Platt scaling (1999) on several signals of confidence, cross-fitted so that every
calibration row also gets a reliability from a model that excluded it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from competent._method.fitted_method import FittedMethod
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.sampling import assign_folds
from competent._numerics.scores import normalize_rows, safe_divide
from competent._uncertainty.calibration_set import CalibrationSet, shrink_class_shares
from competent._uncertainty.calibrator import CalibratedPrediction, Calibrator, SignalBatch
from competent._uncertainty.confidence_model import ConfidenceModel
from competent._uncertainty.held_out import HeldOutLabels
from competent._utils.array_specs import require
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence
from competent.parts import Parts, Queries

_TOP_LOG_ODDS, _MARGIN, _AGREEMENT, _MEAN_SUPPORT_LOG_ODDS, _MEAN_LOG_ODDS = range(5)
_COMMON_SIGNAL_COUNT, _LOCAL_SIGNAL_COUNT = 5, 5
_FOLD_COUNT = 5  # as for the evidence
_MIN_PROBABILITY = 1e-4  # keeps log odds finite
_MIN_COMPETENCE = -1e3  # replaces the minus infinity of a member that is not eligible


class ClassConfidence(NamedTuple):
    """How far each row's label can be trusted. Shapes are (row_count,) unless stated.

    Attributes
    ----------
    reliability : array
        The probability that the label is correct.
    selection_score : array
        The score by which rows abstain: the reliability that the row would have if classes were
        as frequent as their class weights make them.
    undiscounted_reliability : array
        The reliability before out-of-distribution rows are discounted.
    class_probabilities : array of shape (row_count, class_count), or None
        The calibrated probabilities from which a decision rule has chosen the label.
    needs_review : boolean array, or None
        The rows that a decision rule sends to review.
    """

    reliability: Array
    selection_score: Array
    undiscounted_reliability: Array
    class_probabilities: Array | None = None
    needs_review: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationCalibrator(Calibrator, type_name="ClassificationCalibrator"):
    """The first of ``models`` gives the reliability, and the last the selection score.

    Without class weights there is only one.
    """

    is_pool_independent = True

    models: list[ConfidenceModel]
    held_out: HeldOutLabels

    @classmethod
    def fit(
        cls,
        batch: SignalBatch,
        calibration_set: CalibrationSet,
        evidence: Evidence,
        is_calibrated: bool = True,
    ) -> Self:
        """``is_calibrated`` says that the first signal is the log odds of a true probability."""
        label, probabilities, signals = batch
        is_correct = label == calibration_set.y
        weightings = [calibration_set.sample_weights]
        if evidence.mistake_costs is not None:
            weightings.append(calibration_set.weights)

        def fit_models(rows: Array) -> list[ConfidenceModel]:
            return [
                ConfidenceModel.fit(
                    signals[rows],
                    label[rows],
                    is_correct[rows],
                    weights[rows] / weights[rows].mean(),
                    evidence.n_classes,
                    is_calibrated,
                )
                for weights in weightings
            ]

        models = fit_models(np.arange(len(label)))
        # Stratified by correctness; otherwise a fold with many errors would be scored by a model
        # that has seen few, and the reverse.
        cluster_ids = pd.factorize(calibration_set.cluster_ids)[0]
        folds = assign_folds(is_correct * 1, cluster_ids, _FOLD_COUNT, evidence.seed)
        reliability, selection_score = np.empty((2, len(label)))
        for fold in np.unique(folds):
            is_test = folds == fold
            fold_models = models if is_test.all() else fit_models(np.flatnonzero(~is_test))
            scores = [
                model.predict(signals[is_test], label[is_test], False) for model in fold_models
            ]
            reliability[is_test], selection_score[is_test] = scores[0], scores[-1]
        # The folds' models give different scores to equal rows, which the final model cannot do.
        # So each row keeps the reliability that makes the calibrator look worse.
        in_sample = models[0].predict(signals, label, False)
        reliability = np.where(
            is_correct, np.minimum(reliability, in_sample), np.maximum(reliability, in_sample)
        )
        held_out = HeldOutLabels(label, reliability, selection_score, probabilities.astype("f4"))
        return cls(models, held_out)

    @classmethod
    def fit_to_method(cls, method: FittedMethod, recent: Evidence | None) -> Self:
        evidence = method.evidence
        calibration_set = CalibrationSet.from_evidence(evidence, recent)
        if recent is not None:
            batch = method.evaluate_on_recent(recent, cls.extract_signals)
        else:
            batch = method.evaluate_held_out(cls.extract_signals)
            if evidence.mistake_costs is None:
                factors = _discount_majority_class(evidence.y)[calibration_set.rows]
                sample_weights = calibration_set.sample_weights * factors
                calibration_set = calibration_set._replace(sample_weights=sample_weights)
        return cls.fit(batch, calibration_set, evidence, _is_calibrated(method.parts))

    @staticmethod
    def extract_signals(queries: Queries) -> SignalBatch:
        parts, outputs, probabilities = queries.parts, queries.outputs, queries.probabilities
        weights = np.asarray(require_not_none(parts.fusion).voters(queries), np.float64)
        supports = outputs.get_supports(None if outputs.has_all_supports else weights > 0)
        label = np.empty(len(weights), np.int64)
        signals = np.empty((len(weights), _COMMON_SIGNAL_COUNT))
        _write_common_signals(
            probabilities, weights, supports, outputs.label_buffer, label, signals
        )
        if _has_local_signals(parts):
            agreement = signals[:, _AGREEMENT]
            local_signals = _compute_local_signals(queries, weights, supports, label, agreement)
            signals = np.column_stack([signals, *local_signals])
        return SignalBatch(label, probabilities, signals)

    def calibrate(self, batch: SignalBatch) -> CalibratedPrediction:
        label, probabilities, signals = batch
        scores = [model.predict(signals, label, True) for model in self.models]
        confidence = ClassConfidence(scores[0], scores[-1], scores[0])
        return CalibratedPrediction(label, probabilities, confidence)

    def with_held_out(self, held_out: HeldOutLabels) -> Self:
        return replace(self, held_out=held_out)

    def count_method_signals(self, method: FittedMethod) -> int:
        return _COMMON_SIGNAL_COUNT + _LOCAL_SIGNAL_COUNT * _has_local_signals(method.parts)

    def check_signal_count(self, signal_count: int) -> None:
        counts = {len(model.signal_means) for model in self.models}
        require(counts == {signal_count}, f"models must read {signal_count} signals; got {counts}")


def _discount_majority_class(y: Array) -> Array:
    """Return row weights that remove the chance lead of the majority among two or three classes.

    Stratified folds all have the class shares of the whole sample, held-out rows included. So on
    noise, predicting the sample's majority scores about ``0.5 + 0.4 / sqrt(row_count)``. From four
    classes on, ``CalibrationSet`` has already shrunk the shares.
    """
    class_count = len(np.unique(y))
    return shrink_class_shares(y, class_count - 1 if class_count <= 3 else 0)


def _is_calibrated(parts: Parts) -> bool:
    """Whether the method's own outputs are already meant as probabilities."""
    global_answer = parts.global_answer
    has_calibrated_start = global_answer is None or global_answer.is_calibrated
    return require_not_none(parts.fusion).is_calibrated and has_calibrated_start


def _has_local_signals(parts: Parts) -> bool:
    return parts.region is not None and not _is_calibrated(parts)


def _compute_local_signals(
    queries: Queries, weights: Array, supports: Array, label: Array, agreement: Array
) -> list[Array]:
    """Return the signals that come from the region, each of shape (row_count,).

    They are the mean competence and the number of the members that vote for the label, the mean
    support for it, and its share of the region, with the square of that share.
    """
    rows, member_shares = np.arange(len(label)), normalize_rows(weights)
    agreeing_shares = member_shares * (queries.outputs.label_buffer == label[:, None])
    competence = np.arcsinh(np.maximum(queries.competence, _MIN_COMPETENCE))
    class_table = queries.tabulated(_encode_targets, _encode_targets)
    region_share = queries.local.mean(class_table)[rows, label]
    return [
        safe_divide(np.einsum("nj,nj->n", agreeing_shares, competence), agreement),
        np.log1p(np.count_nonzero(agreeing_shares, axis=1)),
        np.einsum("nj,nj->n", member_shares, supports[rows, :, label]),
        region_share,
        region_share**2,
    ]


def _encode_targets(evidence: Evidence) -> Array:
    return evidence.task.to_target_matrix(evidence.y)


@noalloc_kernel
def _compute_log_odds(probability: float) -> float:
    probability = min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    return np.log(probability / (1 - probability))


@noalloc_kernel
def _write_common_signals(
    probabilities: Array, weights: Array, supports: Array, votes: Array, labels: Array,
    signals: Array,
) -> None:  # fmt: skip
    """Write each row's most probable class to ``labels``, and its five ``signals``.

    ``weights`` and ``votes`` have shape (row_count, member_count), and ``supports`` a further
    axis of classes. Means over members are weighted.
    """
    for row in range(len(probabilities)):
        label, top, runner_up = 0, probabilities[row, 0], -np.inf
        for candidate in range(1, probabilities.shape[1]):
            probability = probabilities[row, candidate]
            runner_up = max(runner_up, min(probability, top))
            label, top = (candidate, probability) if probability > top else (label, top)
        total_weight = agreeing_weight = support_sum = log_odds_sum = 0.0
        for member in range(weights.shape[1]):
            weight = weights[row, member]
            if weight:
                support = supports[row, member, label]
                total_weight += weight
                agreeing_weight += weight * (votes[row, member] == label)
                support_sum += weight * support
                odds = (support + _MIN_PROBABILITY) / (1 + _MIN_PROBABILITY - support)
                log_odds_sum += weight * np.log(odds)
        total_weight = total_weight or 1.0
        labels[row] = label
        signals[row, _TOP_LOG_ODDS] = _compute_log_odds(top)
        signals[row, _MARGIN] = top - runner_up
        signals[row, _AGREEMENT] = agreeing_weight / total_weight
        signals[row, _MEAN_SUPPORT_LOG_ODDS] = _compute_log_odds(support_sum / total_weight)
        signals[row, _MEAN_LOG_ODDS] = log_odds_sum / total_weight
