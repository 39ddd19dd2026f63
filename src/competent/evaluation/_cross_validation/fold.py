"""Fitting and scoring all contenders on one split.

The members are cross-fitted once, and every method is fitted on the same out-of-fold predictions.
"""

import warnings
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from competent._data.containers import take_rows
from competent._data.outputs import Outputs
from competent._data.tasks.base import Task
from competent._data.tasks.output_recording import raise_member_error
from competent._data.tasks.scoring import WeightedAccuracyScorer, wrap_predictions
from competent._estimators.ensemble.dispatch import RequiredOutput
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._estimators.pool_model import PoolEvidence, PoolModel
from competent._pool.splits import Split
from competent._pool.training_data import TrainingData
from competent._routing.missing_outputs import impute_evidence
from competent._utils.progress import track_progress
from competent._utils.types import Array, Estimator
from competent.evaluation._cross_validation.baselines import (
    BaselineSelector,
    predict_constant,
    predict_oracle,
)
from competent.evaluation._cross_validation.contenders import SINGLE_BEST, Contenders
from competent.evaluation._cross_validation.prediction import (
    JointPredictions,
    JointPredictor,
    MemberPredictor,
)
from competent.evaluation._cross_validation.strategies import Metric, TaskStrategy
from competent.selection import Fixed

# Timing repeats each method's prediction without shared searches, so it uses only a sample.
_MAX_TIMED_ROWS = 256


@dataclass(frozen=True)
class Experiment:
    """What is the same on every split. The first of ``metrics`` is the primary one."""

    strategy: TaskStrategy
    template: PoolModel
    data: TrainingData
    contenders: Contenders
    metrics: list[Metric]


@dataclass(frozen=True)
class FoldResult[Uncertainty]:
    """The results on one split. Contenders are the members, followed by ``Contenders.names``.

    ``uncertainty`` is that of the first method, under each of ``abstention_limits``: values of
    ``max_error`` for classification, and of ``max_width`` for regression.
    """

    member_names: list[str]
    test_rows: Array
    train_row_count: int
    predictions: Array  # (n_test_rows, n_contenders)
    scores: Array  # (n_metrics, n_contenders)
    fit_seconds: Array  # (n_contenders,)
    microseconds: Array  # (n_contenders,), per row
    oracle_score: float
    abstention_limits: list[float]
    uncertainty: Uncertainty

    def select_members(self, member_names: list[str]) -> Self:
        """Return the results without the members that are not in ``member_names``."""
        columns = [self.member_names.index(name) for name in member_names]
        columns += range(len(self.member_names), len(self.fit_seconds))
        return replace(
            self,
            member_names=member_names,
            predictions=self.predictions[:, columns],
            scores=self.scores[:, columns],
            fit_seconds=self.fit_seconds[columns],
            microseconds=self.microseconds[columns],
        )


class _Contender(NamedTuple):
    """A stub estimator that returns a contender's test predictions, and its timings."""

    predictor: Estimator
    fit_seconds: float = 0.0
    microseconds: float = 0.0


class FoldRunner:
    """Runs ``experiment`` on one split. The constructor fits the members and the methods.

    ``models`` are the fitted methods and baselines, in the order of ``Contenders.model_params``.
    """

    def __init__(self, experiment: Experiment, split: Split) -> None:
        self._experiment = experiment
        self._train_rows, self._test_rows = split
        self._train_row_count = len(np.unique(self._train_rows))
        self._test_table = experiment.data.table.take(self._test_rows)
        self._truth = experiment.data.labels[self._test_rows]
        self._goal = experiment.template._config.goal

        start = perf_counter()
        pool_evidence = self._cross_fit_members()
        pool_seconds = perf_counter() - start
        self._pool = pool_evidence.pool
        self._evidence = evidence = impute_evidence(pool_evidence.evidence)
        self._member_predictor = MemberPredictor.fit(experiment.strategy, self._goal, evidence)
        evidence_input = experiment.data.table.take(self._train_rows[evidence.rows]).source
        self._selector = BaselineSelector(evidence, evidence_input, experiment.metrics[0].scorer)
        self.models, method_seconds = self._fit_methods(pool_evidence)
        self._model_seconds = [pool_seconds + seconds for seconds in method_seconds]

    def score(self, abstention_limits: list[float]) -> FoldResult[Any]:
        """Predict and score the test rows."""
        experiment, task = self._experiment, self._evidence.task
        joint_predictions, contenders = self._predict_with_pool(abstention_limits)
        for name, estimator in experiment.contenders.external_estimators.items():
            contenders.append(self._run_external_estimator(name, estimator, task))
        scores = [self._compute_scores(contender.predictor) for contender in contenders]

        # Scorers warn if a class is never predicted, which is expected of these two.
        with warnings.catch_warnings(action="ignore"):
            constant = self._fit_constant()
            contenders.append(_Contender(constant))
            scores.append(np.nan_to_num(self._compute_scores(constant)))
            member_predictions = joint_predictions.predictions[:, : len(self._pool.names)]
            oracle = predict_oracle(experiment.strategy, task, member_predictions, self._truth)
            oracle_score = self._compute_score(oracle, experiment.metrics[0])

        predictors, fit_seconds, microseconds = zip(*contenders)
        return FoldResult(
            member_names=self._pool.names,
            test_rows=self._test_rows,
            train_row_count=self._train_row_count,
            predictions=np.column_stack([predictor.predict(None) for predictor in predictors]),
            scores=np.column_stack(scores),
            fit_seconds=np.array(fit_seconds),
            microseconds=np.array(microseconds),
            oracle_score=oracle_score,
            abstention_limits=abstention_limits,
            uncertainty=joint_predictions.uncertainty,
        )

    def _cross_fit_members(self) -> PoolEvidence:
        data, rows = self._experiment.data, self._train_rows
        groups = data.groups
        if groups is None and self._train_row_count < len(rows):
            # A bootstrap sample repeats rows. Copies in different inner folds would leak the label.
            groups = np.arange(len(data.labels))
        return self._experiment.template._cross_fit(
            data.table.take(rows),
            data.labels[rows],
            take_rows(data.sample_weight, rows),
            take_rows(groups, rows),
        )

    def _fit_methods(self, pool_evidence: PoolEvidence) -> tuple[list[PoolModel], list[float]]:
        """Return the fitted models, and the seconds that each took without the members."""
        template = self._experiment.template
        member_predictions = self._member_predictor.predict(self._evidence.outputs)
        best_member = Fixed({self._selector.select_member(member_predictions): 1})
        model_params = self._experiment.contenders.model_params | {
            SINGLE_BEST: {"method": SINGLE_BEST, "selection": best_member}
        }
        models: list[PoolModel] = []
        durations = []
        for params in track_progress(model_params.values(), "Fitting methods", len(model_params)):
            start = perf_counter()
            model = type(template)(**(template.get_params(deep=False) | params))
            model._fit_ensemble(pool_evidence)
            if not models:  # only the first method's uncertainty is reported, so it is calibrated
                model._fit_deferred_components()
            models.append(model)
            durations.append(perf_counter() - start)
        return models, durations

    def _fit_constant(self) -> Estimator:
        candidates = self._experiment.strategy.list_constant_candidates(self._evidence, self._goal)
        value = self._selector.select_constant(candidates)
        return predict_constant(self._evidence, value, len(self._test_rows))

    def _predict_with_pool(
        self, abstention_limits: list[float]
    ) -> tuple[JointPredictions, list[_Contender]]:
        """Predict the test rows with the members and with ``models``."""
        experiment, first_model, pool = self._experiment, self.models[0], self._pool
        ensembles = [model.ensemble_ for model in self.models]
        needs_probabilities = not all(
            isinstance(metric.scorer, WeightedAccuracyScorer) for metric in experiment.metrics
        )
        predictor = JointPredictor(
            ensembles,
            self._member_predictor,
            experiment.strategy.build_uncertainty_estimator(ensembles[0], abstention_limits),
            needs_probabilities,
        )
        inputs = first_model._parse_input(self._test_table)
        joint_predictions = first_model._map_chunks(inputs, predictor.predict)

        timed_chunk = inputs.parse_chunk(slice(0, min(inputs.row_count, _MAX_TIMED_ROWS)))
        member_times = pool.microseconds_per_row
        model_times = [
            _time_prediction(ensemble, timed_chunk, member_times) for ensemble in ensembles
        ]
        microseconds = [*member_times, *model_times]
        fit_seconds = [*(member.fit_seconds for member in pool.members), *self._model_seconds]

        predictions, probabilities, _ = joint_predictions
        contenders = []
        for index in range(predictions.shape[1]):
            contender_probabilities = None if probabilities is None else probabilities[:, index]
            stub = wrap_predictions(
                self._evidence.task, predictions[:, index], contender_probabilities
            )
            contenders.append(_Contender(stub, fit_seconds[index], microseconds[index]))
        return joint_predictions, contenders

    def _run_external_estimator(self, name: str, estimator: Estimator, task: Task) -> _Contender:
        """Fit and predict with an estimator of ``against``, which gets no decision rule."""
        row_count = len(self._test_rows)
        fit_start = perf_counter()
        member = self._experiment.data.fit_member(name, estimator, self._train_rows)
        fit_seconds = perf_counter() - fit_start

        # A new table, so that the time includes any conversion that the pool has already cached.
        table = self._experiment.data.table.take(self._test_rows)
        predict_start = perf_counter()
        member_output = member.call_estimator(table, task, probe=True)
        microseconds = (perf_counter() - predict_start) * 1e6 / row_count

        outputs = Outputs(row_count, 1, task.output_count, None)
        error_message = task.record_output(outputs, 0, np.arange(row_count), member_output)
        raise_member_error(name, error_message)
        predictions = self._experiment.strategy.get_member_predictions(outputs)
        stub = wrap_predictions(task, predictions[:, 0], outputs.supports[:, 0])
        return _Contender(stub, fit_seconds, microseconds)

    def _compute_scores(self, predictor: Estimator) -> Array:
        """Return the test scores, of shape (n_metrics,)."""
        metrics = self._experiment.metrics
        return np.array([self._compute_score(predictor, metric) for metric in metrics], float)

    def _compute_score(self, predictor: Estimator, metric: Metric) -> float:
        weights = self._experiment.data.sample_weight
        score_params = {} if weights is None else {"sample_weight": weights[self._test_rows]}
        return metric.scorer(predictor, self._test_table.source, self._truth, **score_params)


def _time_prediction(
    ensemble: FittedEnsemble, chunk: InputChunk, member_microseconds: Array
) -> float:
    """Return the microseconds per row of the ensemble itself and of the members that it calls."""
    tracked_outputs = chunk.outputs.materialize().with_call_tracking()
    start = perf_counter()
    calls = ensemble.dispatch_chunk(
        InputChunk(chunk.table, tracked_outputs), RequiredOutput.LABELS
    ).calls
    ensemble_microseconds = (perf_counter() - start) * 1e6 / len(tracked_outputs)
    is_called = (calls or tracked_outputs).called  # `calls` is None without routing
    return ensemble_microseconds + float((is_called @ member_microseconds).mean())
