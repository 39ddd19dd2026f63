"""Gradient-boosted trees from LightGBM (Ke and others 2017), with cross-validated early stopping.

The boosters of all folds advance in step. The final one is then fitted on all rows, and converted
to arrays, so that prediction does not need LightGBM.
"""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from competent._inference.graph import Operation
from competent._inference.models import Trees
from competent._numerics.lightgbm_parser import parse_lightgbm_trees
from competent._numerics.tuning import LeaveFoldOutSearch
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline

_STOPPING_ROUNDS = 15
_IMPROVEMENT_RATIO = 0.9995
_FINAL_ROUND_FACTOR = 1.1  # the final fit has more rows than a fold, and so overfits later

# Heuristics that bound the time. The work of a round is rows times features times trees.
_MAX_ROUND_WORK = 1.5e8  # beyond it, rows are sampled
_MAX_TOTAL_WORK = 2e10  # beyond it, there are fewer rounds
_MIN_ROUND_LIMIT = 150
_MAX_CLASSES = 50  # each round grows a tree for each class
_MANY_CLASSES = 10  # with more, the learning rate is doubled
_MANY_FEATURES = 150  # with more, each tree sees a smaller fraction, in fewer bins
_COARSE_BIN_COUNT = 63

_REFERENCE_ROWS = 8000  # with more, the number and size of leaves grow as the root of the rows
_MAX_LEAVES = 127
_MIN_LEAF_ROWS, _REFERENCE_LEAF_ROWS = 2, 10
_ROWS_PER_LEAF_ROW = 25

# Under a deadline the first rounds are timed, and too few affordable ones raise the learning rate.
_SEARCH_TIME_FRACTION = 0.85
_TIMED_ROUNDS = 3
_SUFFICIENT_ROUNDS = 100
_MAX_RATE_FACTOR = 3


@dataclass(frozen=True)
class Boosting(Learner):
    """LightGBM. Its ``extra_trees`` draws each threshold at random, which smooths predictions.

    ``iteration_scale`` multiplies ``max_round_count`` and the rounds of early stopping.
    """

    leaf_count: int
    feature_fraction: float
    extra_trees: bool = False
    uses_pca: bool = False
    learning_rate: float = 0.08
    max_round_count: int = 600
    iteration_scale: int = 1

    def is_applicable(self, problem: Problem) -> bool:
        has_features = problem.encoder.schema.has_distance_features
        return has_features and problem.output_count <= _MAX_CLASSES

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        first_fold = problem.folds[0]
        source, _ = problem.build_tree_input(first_fold, first_fold.train[:1], self.uses_pca)
        row_work = source.width * problem.objective.score_count
        max_row_count = max(_MAX_ROUND_WORK / row_work, _REFERENCE_ROWS)
        row_count = min(problem.row_count, max_row_count)
        affordable_rounds = max(_MAX_TOTAL_WORK / (row_count * row_work), _MIN_ROUND_LIMIT)
        round_limit = int(min(affordable_rounds, self.max_round_count * self.iteration_scale))
        params = self._build_params(problem, row_count, source.width, seed)

        boosters = [
            _FoldBooster(problem, fold, params, self.uses_pca, max_row_count)
            for fold in problem.folds
        ]
        search_deadline = deadline.allot_fraction(
            _SEARCH_TIME_FRACTION * problem.fold_time_fraction
        )
        search = LeaveFoldOutSearch(
            len(boosters), _STOPPING_ROUNDS * self.iteration_scale, _IMPROVEMENT_RATIO
        )
        start = perf_counter()
        for round_count in range(1, round_limit + 1):
            search.record_losses([booster.train_and_evaluate() for booster in boosters])
            if round_count == _TIMED_ROUNDS and search_deadline.is_set:
                params["learning_rate"] *= _compute_rate_factor(start, search_deadline)
                for booster in boosters:
                    booster.lightgbm.reset_parameter({"learning_rate": params["learning_rate"]})
            if search.is_finished or search_deadline.is_expired:
                break
        *fold_round_counts, best_round_count = search.best_steps.clip(1).tolist()
        fold_predictions = [
            problem.predict(booster.export_operation(round_count), booster.fold.test)
            for booster, round_count in zip(boosters, fold_round_counts)
        ]
        del boosters  # frees their datasets before the final one is built

        final = _FoldBooster(problem, problem.full_fold, params, self.uses_pca, max_row_count)
        final_round_count = round(best_round_count * _FINAL_ROUND_FACTOR)
        for _ in range(final_round_count):
            final.lightgbm.update()
        return LearnerResult(final.export_operation(final_round_count), fold_predictions)

    def _build_params(
        self, problem: Problem, row_count: float, feature_count: int, seed: int
    ) -> dict[str, Any]:
        size_factor = max(row_count / _REFERENCE_ROWS, 1) ** 0.5
        rate_factor = 2 if problem.objective.score_count > _MANY_CLASSES else 1
        min_leaf_rows = np.clip(
            row_count // _ROWS_PER_LEAF_ROW, _MIN_LEAF_ROWS, _REFERENCE_LEAF_ROWS * size_factor
        )
        params = problem.objective.lightgbm_params | {
            "learning_rate": self.learning_rate * rate_factor,
            "num_leaves": min(round(self.leaf_count * size_factor), _MAX_LEAVES),
            "min_data_in_leaf": int(min_leaf_rows),
            "feature_fraction": self.feature_fraction,
            "extra_trees": self.extra_trees,
            "feature_pre_filter": False,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": effective_n_jobs(problem.n_jobs or 1) if size_factor > 1 else 1,
            "verbose": -1,
        }
        if feature_count > _MANY_FEATURES:
            params["max_bin"] = _COARSE_BIN_COUNT
            params["feature_fraction"] *= (_MANY_FEATURES / feature_count) ** 0.5
        return params


class _FoldBooster:
    """A LightGBM booster on the training rows of one fold."""

    def __init__(
        self,
        problem: Problem,
        fold: Fold,
        params: dict[str, Any],
        uses_pca: bool,
        max_row_count: float,
    ) -> None:
        import lightgbm  # only fitting needs it, and the OpenMP library that it loads

        self.problem, self.fold = problem, fold
        rows, weights = problem.sample_training_rows(fold, max_row_count)
        self.source, X = problem.build_tree_input(fold, rows, uses_pca)
        training_set = lightgbm.Dataset(X, problem.labels[rows], weight=weights, params=params)
        self.lightgbm = lightgbm.Booster(params, training_set)
        rows = fold.validation
        if len(rows):
            validation_set = training_set.create_valid(
                self.source.select_rows(problem.encoded, rows),
                problem.labels[rows],
                problem.weights[rows],
                params=params,
            )
            self.lightgbm.add_valid(validation_set, "validation")

    def train_and_evaluate(self) -> float:
        """Add one round, and return the weighted sum of the validation losses."""
        self.lightgbm.update()
        mean_loss = self.lightgbm.eval_valid()[0][2]
        return mean_loss * self.problem.weights[self.fold.validation].sum()

    def export_operation(self, round_count: int) -> Operation:
        """Return the model after ``round_count`` rounds."""
        objective, model_text = self.problem.objective, self.lightgbm.model_to_string(round_count)
        trees = parse_lightgbm_trees(model_text, objective.score_count)[0]
        if objective.output_count == 2:  # the single score is the second class's
            trees = [tree._replace(output=1) for tree in trees]
        return objective.apply_link(Trees(self.source, trees, np.zeros(objective.output_count)))


def _compute_rate_factor(start: float, deadline: Deadline) -> float:
    """Return the factor for the learning rate, given that the timed rounds began at ``start``."""
    affordable_rounds = deadline.remaining_seconds / (perf_counter() - start) * _TIMED_ROUNDS
    return float(np.clip(_SUFFICIENT_ROUNDS / max(affordable_rounds, 1), 1, _MAX_RATE_FACTOR))
