"""Everything in which ``auto`` differs between classification and regression."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from competent._data.tasks.base import Task
from competent._numerics.stacking import NonNegativeBlend
from competent._utils.types import Array, require_not_none
from competent.auto._combiner import ProbabilityCombiner
from competent.auto._kernel_models import KernelRegressors, KernelVote
from competent.parts import Queries

_CENTRAL_QUANTILES = 0.2, 0.8  # of the members' predictions, weighted as in the global answer


class TaskStrategy(ABC):
    """``combiner_type(predictions, y, weights)`` fits the combiner of ``Blend``."""

    kernel_model_type: ClassVar[type[KernelVote | KernelRegressors]]
    combiner_type: ClassVar[type[ProbabilityCombiner | NonNegativeBlend]]

    @abstractmethod
    def find_used_predictors(self, combiner: Any) -> Array:
        """Return a mask of the predictors that affect the output of a ``combiner_type``."""

    @abstractmethod
    def scale_residuals(self, residuals: Array) -> Array:
        """Return the residuals with a magnitude of about 1, so that they can be rounded."""

    @abstractmethod
    def predict_out_of_distribution(self, queries: Queries) -> Array:
        """Return the answer for rows to which nothing learned from the evidence applies."""

    @abstractmethod
    def get_out_of_distribution_shares(self, global_shares: Array) -> Array | float:
        """Return the members' weights in that answer, given those in the global answer."""


class _ClassificationStrategy(TaskStrategy):
    kernel_model_type = KernelVote
    combiner_type = ProbabilityCombiner

    def find_used_predictors(self, combiner: ProbabilityCombiner) -> Array:
        return np.ones(len(combiner.greedy_weights), bool)

    def scale_residuals(self, residuals: Array) -> Array:
        return residuals

    def predict_out_of_distribution(self, queries: Queries) -> Array:
        return queries.outputs.supports.mean(axis=1)

    def get_out_of_distribution_shares(self, global_shares: Array) -> float:
        return 1 / global_shares.shape[1]


class _RegressionStrategy(TaskStrategy):
    kernel_model_type = KernelRegressors
    combiner_type = NonNegativeBlend

    def find_used_predictors(self, combiner: NonNegativeBlend) -> Array:
        return combiner.coefficients > 0

    def scale_residuals(self, residuals: Array) -> Array:
        # The divisor is rounded to float32, so that floating-point noise does not change it.
        return residuals / (np.float32(abs(residuals).mean()) + 1e-9)

    def predict_out_of_distribution(self, queries: Queries) -> Array:
        # A kernel decays to the mean out there, while the members may still follow a trend.
        shares = require_not_none(queries.parts.global_answer).member_shares(queries)
        low, high = np.quantile(
            queries.outputs.supports,
            _CENTRAL_QUANTILES,
            axis=1,
            method="inverted_cdf",
            weights=shares[:, :, None],
        )
        return queries.global_answer.clip(low, high)

    def get_out_of_distribution_shares(self, global_shares: Array) -> Array:
        return global_shares


def get_strategy(task: Task) -> TaskStrategy:
    return _ClassificationStrategy() if task.is_classification else _RegressionStrategy()
