"""Fitting a learner to the logarithm of a skewed target, with a correction after Duan (1983)."""

from dataclasses import dataclass

import numpy as np

from competent._inference.transforms import Apply, Scale
from competent._numerics.tuning import ALL_FOLDS, sum_other_folds
from competent._pool.learners.base import Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline

_MIN_SKEWNESS = 0.75
_ORIGIN_MARGIN = 0.1  # the origin is below the minimum by this fraction of (mean - minimum)
# An error in the logarithm grows exponentially, so predictions stop at this multiple of the largest
# target. A factor of 1.35 cut off true products of several large features.
_MAX_OVERSHOOT = 10


@dataclass(frozen=True)
class LogTarget(Learner):
    """Fits ``learner`` to the standardized ``log(y - origin)``."""

    learner: Learner

    def is_applicable(self, problem: Problem) -> bool:
        centered = problem.labels - problem.labels.mean()
        is_skewed = np.mean(centered**3) > _MIN_SKEWNESS * centered.std() ** 3 + 1e-12
        return bool(is_skewed) and self.learner.is_applicable(problem)

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        y, weights = problem.labels, problem.weights
        origin = y.min() - _ORIGIN_MARGIN * (y.mean() - y.min())
        logs = np.log(y - origin)
        log_scale = logs.std()
        logs = (logs - logs.mean()) / log_scale
        model, fold_logs = self.learner.cross_fit(problem.with_labels(logs), seed, deadline)
        max_log = logs.max() + np.log(_MAX_OVERSHOOT) / log_scale
        uncorrected = [np.exp(log_scale * np.minimum(values, max_log)) for values in fold_logs]

        # The exponential of a mean logarithm underestimates the mean. The factor equates the
        # held-out totals; each fold gets that of the other folds, so that it stays held out.
        tests = [fold.test for fold in problem.folds]
        true_totals = [weights[rows] @ (y[rows] - origin) for rows in tests]
        totals = [weights[rows] @ values[:, 0] for rows, values in zip(tests, uncorrected)]
        factors = sum_other_folds(true_totals) / sum_other_folds(totals)
        exponentials = Apply(Scale(model, factor=log_scale, high=log_scale * max_log), "exp")
        return LearnerResult(
            Scale(exponentials, factor=factors[ALL_FOLDS], offset=origin),
            [factor * values + origin for factor, values in zip(factors, uncorrected)],
        )
