"""The cost-error frontier: policies for a grid of cost penalties, evaluated on held-out rows.

The penalty is the Lagrange multiplier that trades error against cost. A tolerance or a budget
selects a penalty, and ``build_policy`` makes that point deployable.
"""

from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from competent._method.label_shift import fit_label_shift
from competent._numerics.class_costs import apply_class_costs, weight_rows_by_cost
from competent._routing.acquisition_policy import Rollout
from competent._routing.aggregator_prediction import PREDICTION_TYPES, AggregatorPrediction
from competent._routing.aggregators.cross_fitting import AggregatorFold
from competent._routing.aggregators.damping import sample_input_subsets
from competent._routing.evidence_split import EvidenceSplit
from competent._routing.routing_policy import RoutingPolicy
from competent._routing.routing_problem import RoutingProblem
from competent._routing.validation_fold import ValidationFold
from competent._uncertainty.calibrator import Calibrator, SignalBatch
from competent._uncertainty.class_probabilities import ClassProbabilityModel
from competent._uncertainty.confidence_bounds import compute_loss_bound, compute_standard_error
from competent._utils.parallel import RowCollector, map_arrays, take_result_rows
from competent._utils.progress import track_progress
from competent._utils.types import Array
from competent.evidence import Evidence

# Dense where policies change; the last penalty leaves only the cheapest policy.
_COST_PENALTIES = [0.0002, 0.0005, 0.001, *np.geomspace(0.002, 15, 54), 30, 100, 300, 1e3, 1e4, 1e9]
# A budget may be exceeded by 5% in at most one fit of twenty (a one-sided normal quantile).
_MAX_OVERSPENDING, _COST_Z_SCORE = 1.05, 1.65
_BISECTION_STEPS = 6  # narrows one step of the grid to 0.3% of the penalty
_MIN_TOLERANCE = 1e-6  # so that a tolerance of 0 always means the method alone
_MIN_REPLAYED_ROWS, _REPLAYED_ROWS_IN_ALL_PATTERNS = 2000, 2**20  # no sampling up to 5 members
_PRIOR_WEIGHT = 0.1  # of a uniform prior, in the method's probabilities under a decision rule
_ALL_ROWS = -1  # the index of the last training mask


class _TestFold(NamedTuple):
    """Rows with their aggregator, their label shift, and the index of their policy's mask."""

    fold: AggregatorFold
    label_shift: Array | None = None
    mask_index: int = _ALL_ROWS


class _Simulation(NamedTuple):
    """By calibration row: the final output, the share of the full cost, and who answered."""

    outputs: Array
    cost: Array
    is_method_row: Array


class CostErrorFrontier:
    """Evaluates the policies of a ``problem`` on the calibration rows of a ``split``.

    Parameters
    ----------
    problem : RoutingProblem
    split : EvidenceSplit
    method_calibrator : Calibrator
        Its held-out results are those of the rows that end with the method.
    cost_shares : array of shape (member_count,)
    class_costs : array of shape (class_count,), or None
        Under a decision rule, the weight of each class in labels and errors.
    """

    def __init__(
        self,
        problem: RoutingProblem,
        split: EvidenceSplit,
        method_calibrator: Calibrator,
        cost_shares: Array,
        class_costs: Array | None = None,
    ) -> None:
        self._problem, self._split, self._method_calibrator = problem, split, method_calibrator
        self._cost_shares, self._class_costs = cost_shares, class_costs
        self._optimizer = problem.create_optimizer(class_costs)
        self._evidence, self._calibration_set = split.method.evidence, split.calibration_set
        self._task = self._evidence.task
        self._prediction_type = PREDICTION_TYPES[type(self._task)]
        self._row_count = len(self._calibration_set.y)
        # One random subset of the inputs for each row, such as failures would leave.
        rng = np.random.default_rng(self._evidence.seed)
        self._random_subsets = sample_input_subsets(self._row_count, problem.implied_inputs, 1, rng)
        if split.recent_sample is None:
            self._label_shift = None
            folds = enumerate(problem.aggregators.folds)
            self._test_folds = [_TestFold(fold, None, index) for index, fold in folds]
            self._scenarios = [self._test_folds, *self._build_in_sample_scenarios()]
        else:
            self._label_shift, self._test_folds = self._split_recent(split.recent_sample.bounded())
            self._scenarios = [self._test_folds]

    def _build_in_sample_scenarios(self) -> list[list[_TestFold]]:
        """Test the deployed aggregator too, since the folds' aggregators all differ a little.

        They may separate rows that the deployed one treats alike. Likewise, out-of-bag values do
        not show the variance of the deployed competence prior.
        """
        problem, rows = self._problem, np.arange(self._row_count)
        aggregator, variants = problem.aggregators.aggregator, [problem.base_predictions]
        if problem.competence_prior is not None:
            deployed_prior = problem.competence_prior.predict(problem.sample.table)
            variants.append(problem.base_predictions._replace(prior_competence=deployed_prior))
        return [
            [_TestFold(AggregatorFold(rows, aggregator, variant.to_inputs(aggregator, rows)))]
            for variant in variants
        ]

    def _split_recent(self, recent: Evidence) -> tuple[Array | None, list[_TestFold]]:
        """Return the label shift of all recent rows, and folds whose shifts exclude their rows."""
        aggregator, fold_ids = self._problem.aggregators.aggregator, recent.folds()
        base_predictions = self._problem.predict_recent_inputs(recent)
        inputs = base_predictions.to_inputs(aggregator, np.arange(len(recent)))
        outputs = aggregator.aggregate(inputs, self._random_subsets).probabilities
        weights = self._calibration_set.sample_weights

        def fit_shift(mask: Array) -> Array | None:
            return fit_label_shift(self._evidence, outputs[mask], recent.y[mask], weights[mask])

        label_shift, test_folds = fit_shift(np.ones(len(recent), bool)), []
        for fold_id in np.unique(fold_ids):
            rows = np.flatnonzero(fold_ids == fold_id)
            fold_shift = None if label_shift is None else fit_shift(fold_ids != fold_id)
            fold = AggregatorFold(rows, aggregator, inputs.take(rows))
            test_folds.append(_TestFold(fold, fold_shift))
        return label_shift, test_folds

    @cached_property
    def curve(self) -> pd.DataFrame:
        """One row for each penalty that lowers the cost, from all members down to the cheapest.

        ``tolerance`` is an upper confidence bound on the added error. It is a running maximum, so
        the penalties are tested in a fixed sequence. ``cost`` and ``budget`` are shares of the
        full cost.
        """
        calibration_set = self._calibration_set
        weights = weight_rows_by_cost(calibration_set.weights, calibration_set.y, self._class_costs)
        weights = weights / weights.sum()
        baseline = self._compute_errors(self._simulate(0, self._test_folds, calls_all=True))
        error_scale = self._task.get_error_scale(float(weights @ baseline))
        points = [(0.0, weights @ baseline, 1.0, 1.0, 0.0)]
        loss_bound, previous_cost = _MIN_TOLERANCE, 1.0
        for penalty in track_progress(
            _COST_PENALTIES, "Trading accuracy for cost", len(_COST_PENALTIES)
        ):
            simulations = [self._simulate(penalty, scenario) for scenario in self._scenarios]
            errors = [self._compute_errors(simulation) for simulation in simulations]
            for row_errors in errors:
                losses = (row_errors - baseline) / error_scale
                bound = compute_loss_bound(losses, weights, calibration_set.cluster_ids)
                loss_bound = max(loss_bound, bound)
            cost, budget = self._estimate_cost(simulations)
            if cost < previous_cost - 1e-9:
                points.append((loss_bound, weights @ errors[0], cost, budget, penalty))
                previous_cost = cost
        curve = pd.DataFrame(points, columns=["tolerance", "error", "cost", "budget", "penalty"])
        return curve.assign(tolerance=self._task.to_tolerance(curve["tolerance"].to_numpy()))

    def find_penalty_for_tolerance(self, tolerance: float) -> float:
        """Return the largest safe penalty, or 0 if the method alone costs less than its policy."""
        point = self.curve[self.curve["tolerance"] <= tolerance].iloc[-1]
        return float(point["penalty"]) if point["cost"] < self._method_cost else 0.0

    def find_penalty_for_budget(self, budget_share: float) -> float:
        """Return the smallest penalty whose policy keeps the budget, by geometric bisection."""
        is_affordable = (self.curve["budget"] <= budget_share).to_numpy()
        if not is_affordable.any():
            return _COST_PENALTIES[-1]
        high = float(self.curve["penalty"].iloc[is_affordable.argmax()])
        if not high:
            return 0.0
        low = max((penalty for penalty in _COST_PENALTIES if penalty < high), default=high / 1000)
        for _ in range(_BISECTION_STEPS):
            middle = float(np.sqrt(low * high))
            simulations = [self._simulate(middle, scenario) for scenario in self._scenarios]
            _, required_budget = self._estimate_cost(simulations)
            low, high = (low, middle) if required_budget <= budget_share else (middle, high)
        return high

    def build_policy(self, penalty: float, keeps_member_label: bool = False) -> RoutingPolicy:
        """Return the calibrated policy for ``penalty``."""
        problem = self._problem
        return RoutingPolicy(
            aggregator=problem.aggregators.aggregator,
            acquisition_policy=self._optimizer.optimize(penalty),
            competence_prior=problem.competence_prior,
            input_indices=np.arange(len(self._cost_shares)),
            member_subsets=problem.member_subsets,
            subset_methods=problem.subset_methods,
            ends_with_method=bool(self._split.is_method_row.any()),
            keeps_member_label=keeps_member_label,
            label_shift=self._label_shift,
            calibrator=self._fit_calibrator(penalty, keeps_member_label),
            folds=self.build_validation_folds(penalty),
        )

    def build_validation_folds(self, penalty: float) -> list[ValidationFold]:
        """Every pattern of failed members replays these rows, so a large pool keeps a sample."""
        pattern_count = 2 ** len(self._cost_shares)
        max_row_count = max(_MIN_REPLAYED_ROWS, _REPLAYED_ROWS_IN_ALL_PATTERNS // pattern_count)
        stride, folds = 1 + (self._row_count - 1) // max_row_count, []
        for (rows, aggregator, inputs), label_shift, mask_index in self._test_folds:
            kept = np.arange(0, len(rows), stride)
            policy = self._optimizer.optimize(penalty, mask_index)
            folds.append(
                ValidationFold(rows[kept], aggregator, policy, label_shift, *inputs.take(kept))
            )
        return folds

    def _fit_calibrator(self, penalty: float, keeps_member_label: bool) -> Calibrator:
        """Calibrate where the policy stops, and on the random subsets that failures leave."""
        stops = RowCollector[tuple[SignalBatch, Array]](self._row_count)
        for rows, rollout, prediction in self._roll_out(
            penalty, self._test_folds, keeps_member_label=keeps_member_label
        ):
            stops.write(rows, (prediction.extract_signals(), rollout.is_complete))
        stop_signals, is_complete = stops.result
        is_method_row = is_complete & self._split.is_method_row
        stop_rows = np.flatnonzero(~is_method_row)

        row_parts, batches = [stop_rows], [take_result_rows(stop_signals, stop_rows)]
        for (rows, aggregator, inputs), label_shift, _ in self._test_folds:
            aggregated = aggregator.aggregate(inputs, self._random_subsets[rows])
            prediction = self._prediction_type(aggregated, self._task, label_shift)
            row_parts.append(rows)
            batches.append(prediction.extract_signals())
        calibrator = self._prediction_type.calibrator_type.fit(
            map_arrays(lambda *arrays: np.concatenate(arrays), *batches),
            self._calibration_set.take(np.concatenate(row_parts)),
            self._evidence,
        )

        # Guarantees use one result for each row, from whoever answers it under this policy.
        stop_results = calibrator.held_out.take(np.arange(len(stop_rows)))
        held_out = self._prediction_type.smooth_held_out(stop_results, self._row_count)
        if is_method_row.any():
            method_rows = is_method_row[self._split.is_method_row]
            method_results = self._method_calibrator.held_out.take(method_rows)
            held_out = held_out.interleave(method_results, is_method_row)
        return calibrator.with_held_out(held_out)

    def _roll_out(
        self,
        penalty: float,
        scenario: list[_TestFold],
        calls_all: bool = False,
        keeps_member_label: bool = False,
    ) -> list[tuple[Array, Rollout, AggregatorPrediction]]:
        """Run the policy for ``penalty`` on each fold's rows."""
        get_policy = cache(partial(self._optimizer.optimize, penalty))
        results = []
        for (rows, aggregator, inputs), label_shift, mask_index in scenario:
            is_escalated = np.full(len(rows), calls_all)
            rollout = get_policy(mask_index).roll_out(aggregator, inputs, is_escalated)
            has_failure = np.asarray(((rollout.steps > 0) & (inputs.labels < 0)).any(axis=1))
            member_labels = inputs.labels if keeps_member_label else None
            prediction = self._prediction_type(
                rollout.prediction, self._task, label_shift, member_labels, has_failure
            )
            results.append((rows, rollout, prediction))
        return results

    def _simulate(
        self, penalty: float, scenario: list[_TestFold], calls_all: bool = False
    ) -> _Simulation:
        collector = RowCollector[_Simulation](self._row_count)
        for rows, rollout, prediction in self._roll_out(penalty, scenario, calls_all):
            cost = (rollout.steps[:, : len(self._cost_shares)] > 0) @ self._cost_shares
            is_method_row = rollout.is_complete & self._split.is_method_row[rows]
            collector.write(rows, _Simulation(prediction.probabilities, cost, is_method_row))
        outputs, _, is_method_row = collector.result
        if is_method_row.any():
            outputs[is_method_row] = self._method_outputs[is_method_row[self._split.is_method_row]]
        return collector.result

    @cached_property
    def _method_outputs(self) -> Array:
        """The method's held-out labels as targets or, under a decision rule, its probabilities."""
        held_out: Any = self._method_calibrator.held_out
        if self._class_costs is None:
            return self._task.to_target_matrix(held_out.label) * 1.0
        uniform_prior = np.ones(len(self._class_costs))
        return ClassProbabilityModel(uniform_prior, _PRIOR_WEIGHT).predict_held_out(held_out)

    @cached_property
    def _method_cost(self) -> float:
        """The method's mean share of the full cost, which is below 1 if it skips members."""
        if not self._split.is_method_row.all() or self._split.method.reads_outputs:
            return 1.0
        calls = self._split.find_method_calls(self._method_calibrator)
        return float(calls.mean(axis=0) @ self._cost_shares)

    def _compute_errors(self, simulation: _Simulation) -> Array:
        outputs = apply_class_costs(simulation.outputs, self._class_costs)
        labels = self._task.to_predictions(outputs)
        return self._task.compute_errors(self._calibration_set.y, labels) * 1.0

    def _estimate_cost(self, simulations: list[_Simulation]) -> tuple[float, float]:
        """Return the highest mean cost, and the budget that also covers its sampling error."""
        weights = self._calibration_set.without_class_costs().weights
        row_costs = max((simulation.cost for simulation in simulations), key=weights.dot)
        mean_cost = round(float(weights @ row_costs), 12)
        error = compute_standard_error(row_costs, weights, self._calibration_set.cluster_ids)
        return mean_cost, max(mean_cost, (mean_cost + _COST_Z_SCORE * error) / _MAX_OVERSPENDING)
