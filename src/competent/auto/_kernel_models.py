"""Kernel ridge regression on the evidence rows, which joins the members in ``Blend``.

Both classes give predictions of shape (row_count, predictor_count, output_count).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernel_ridge import (
    KernelExpansion,
    NystromRidge,
    PenaltyTrial,
    learn_metric,
    search_penalty,
)
from competent._numerics.kernels.softmax import softmax, softmax_inplace
from competent._numerics.scores import fit_inverse_temperature
from competent._utils.array_specs import Dimensions
from competent._utils.parallel import limit_blas_threads, map_threads
from competent._utils.serializable import Serializable
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Queries

_VOTE_LANDMARKS = 512  # the time to predict is linear in them, and that to fit cubic
_RELATIVE_GAMMAS = 0.5, 2.0, 8.0, 32.0  # from the smoothest kernel on
_MAX_LOSS_RATIO = 1.02  # narrower kernels are not tried after one this much worse than the best
_VOTE_PENALTIES = 10.0, 1.0, 0.1, 0.01
_VOTE_TOLERANCE = 1e-9  # a smaller relative gain is rounding noise
_LOG_INVERSE_TEMPERATURE_BOUNDS = 0, 4.5

_REGRESSION_LANDMARKS = 3000  # the time to fit is cubic in them
_REGRESSION_PENALTIES = 2.0, 0.25, 0.03, 0.003
_REGRESSION_TOLERANCE = 1e-4  # likewise, in float32
_TUNING_ROWS = 550  # once folds have tested so many rows, the rest do not tune the penalty
_MAX_METRIC_AXES = 1024  # learning a metric takes time cubic in the axes


@dataclass(eq=False, repr=False)
class KernelVote(Serializable, type_name="KernelVote"):
    """A softmax of the Gaussian kernel ridge regression of the one-hot labels."""

    space: MetricSpace
    expansion: KernelExpansion

    @classmethod
    def cross_fit(cls, evidence: Evidence, folds: Array) -> tuple[Self, Array]:
        """Return the model, and each row's probabilities from a fit without its fold."""
        space, weights = evidence.space(), evidence.weights / evidence.weights.mean()
        targets = evidence.task.to_target_matrix(evidence.y)
        rng = np.random.default_rng(evidence.seed)
        landmark_rows = rng.permutation(len(evidence))[:_VOTE_LANDMARKS]
        ridge = NystromRidge(space.points, landmark_rows, targets, weights, folds)
        best_loss = np.inf
        for relative_gamma in _RELATIVE_GAMMAS:
            expansion, trial = ridge.fit(relative_gamma, _VOTE_PENALTIES, _VOTE_TOLERANCE)
            if trial.loss > best_loss * _MAX_LOSS_RATIO:
                break
            if trial.loss < best_loss * (1 - _VOTE_TOLERANCE):
                best_loss, best_expansion, scores = trial.loss, expansion, trial.predictions
        factor = fit_inverse_temperature(scores, targets, weights, _LOG_INVERSE_TEMPERATURE_BOUNDS)
        return cls(space, best_expansion.scale_outputs(factor)), softmax(factor * scores)[:, None]

    @property
    def predictor_count(self) -> int:
        return 1

    def predict(self, queries: Queries) -> Array:
        scores = self.expansion.predict(queries.points(self.space))
        softmax_inplace(scores)
        return scores[:, None]

    def drop_unused(self, is_used: Array) -> Self:
        """Return the model unchanged: a combiner of probabilities reads every predictor."""
        return self

    def _get_dimensions(self) -> Dimensions:
        return {"axes": self.space.axis_count, "rows": self.space.row_count}


@dataclass(eq=False, repr=False)
class KernelRegressors(Serializable, type_name="KernelRegressors"):
    """Laplace kernel ridge regressions: with Euclidean distances, and with a learned metric.

    An entry of ``expansions`` is None if the blend gives it no weight.
    """

    space: MetricSpace
    expansions: list[KernelExpansion | None]

    @classmethod
    def cross_fit(cls, evidence: Evidence, folds: Array) -> tuple[Self, Array]:
        """Return the model, and each row's predictions from fits without its fold."""
        space = evidence.space()
        metric_options = [False, True] if 1 < space.axis_count <= _MAX_METRIC_AXES else [False]
        cross_fit_one = partial(_cross_fit_regressor, space.points, evidence, folds)
        with limit_blas_threads():
            expansions, predictions = zip(
                *map_threads(cross_fit_one, metric_options, evidence.n_jobs)
            )
        return cls(space, list(expansions)), np.stack(predictions, axis=1)

    @property
    def predictor_count(self) -> int:
        return len(self.expansions)

    def predict(self, queries: Queries) -> Array:
        predictions = np.zeros((len(queries), len(self.expansions), 1))
        for index, expansion in enumerate(self.expansions):
            if expansion is not None:
                predictions[:, index] = expansion.predict(queries.points(self.space))
        return predictions

    def drop_unused(self, is_used: Array) -> Self:
        """Return the model without the predictors that the mask ``is_used`` excludes."""
        pairs = zip(self.expansions, is_used)
        return replace(self, expansions=[entry if is_kept else None for entry, is_kept in pairs])

    def _get_dimensions(self) -> Dimensions:
        return {"axes": self.space.axis_count, "rows": self.space.row_count}


class _RegressionSample(NamedTuple):
    """The landmarks of one fit and its metric, which do not depend on the penalty."""

    rows: Array
    metric: Array | None


def _cross_fit_regressor(
    points: Array, evidence: Evidence, folds: Array, learns_metric: bool
) -> tuple[KernelExpansion, Array]:
    """Return the model, and out-of-fold predictions of shape (row_count, 1)."""
    points, y = points.astype(np.float32), evidence.y
    weights, rng = evidence.weights / evidence.weights.mean(), np.random.default_rng(evidence.seed)

    def draw_sample(rows: Array) -> _RegressionSample:
        metric = learn_metric(points[rows], y[rows], weights[rows], rng) if learns_metric else None
        return _RegressionSample(rng.permutation(rows)[:_REGRESSION_LANDMARKS], metric)

    def fit_sample(sample: _RegressionSample, penalty: float) -> KernelExpansion:
        rows, metric = sample
        return KernelExpansion.fit_laplace(
            points[rows], y[rows, None], weights[rows], penalty, metric
        )

    tests = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    samples = [draw_sample(np.flatnonzero(folds != fold)) for fold in np.unique(folds)]
    tuning_count = 1 + np.cumsum(list(map(len, tests))).searchsorted(_TUNING_ROWS)
    tuning_rows = np.concatenate(tests[:tuning_count])

    def cross_validate(penalty: float) -> PenaltyTrial:
        predictions = np.empty((len(y), 1))  # only the tuning rows are filled
        for sample, test in zip(samples, tests[:tuning_count]):
            predictions[test] = fit_sample(sample, penalty).predict(points[test])
        errors = predictions[tuning_rows, 0] - y[tuning_rows]
        return PenaltyTrial(penalty, weights[tuning_rows] @ errors**2, predictions)

    penalty, _, predictions = search_penalty(
        cross_validate, _REGRESSION_PENALTIES, _REGRESSION_TOLERANCE
    )
    for sample, test in zip(samples[tuning_count:], tests[tuning_count:]):
        predictions[test] = fit_sample(sample, penalty).predict(points[test])
    return fit_sample(draw_sample(np.arange(len(y))), penalty), predictions
