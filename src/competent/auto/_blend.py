"""The global answer of ``auto``: stacked generalization over the members and a kernel model."""

from itertools import pairwise
from typing import Annotated, Self

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import add_scaled_row
from competent._numerics.stacking import NonNegativeBlend, fit_greedy_weights
from competent._numerics.tuning import MAX_NESTED_ROWS
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.progress import track_progress
from competent._utils.types import Array
from competent.auto._combiner import ProbabilityCombiner
from competent.auto._kernel_models import KernelRegressors, KernelVote
from competent.auto._strategies import get_strategy
from competent.evidence import Evidence
from competent.parts import GlobalAnswer, Queries, Region

_MAX_TIERS = 12  # the stacker's size grows with the number of predictors
_TIER_GROWTH_EXPONENT = 3  # tiers widen with their rank, so the best members keep one each


class Blend(GlobalAnswer, type_name="Blend"):
    """The mean of a greedy blend, a logistic stacker and a log-linear pool of the base predictors.

    The base predictors are the members (a large pool is averaged in tiers of accuracy) and, for a
    dense table, a kernel vote: kernel ridge regression on the evidence. For regression there are
    two such kernel models, and the predictors are blended by non-negative least squares alone.

    Parameters
    ----------
    kernel_vote : bool
        Add the kernel vote to the members.

    Attributes
    ----------
    member_weights_ : array of shape (n_members,)
        The weights of a greedy blend of the members alone.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004). Ensemble selection from libraries of models.

    Wolpert (1992). Stacked generalization.
    """

    is_calibrated = True

    tier_weights_: Annotated[Array, float_array(None, "members", min_value=0)]
    kernel_model_: KernelVote | KernelRegressors | None
    combiner_: ProbabilityCombiner | NonNegativeBlend
    member_weights_: Annotated[Array, float_array("members", min_value=0)]

    def __init__(self, kernel_vote: bool = True) -> None:
        self.kernel_vote = kernel_vote

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self._fit_components(evidence, evidence.folds())
        return self

    def fit_held_out(self, evidence: Evidence) -> Array:
        # The kernel model is cross-fitted once, on the same folds, and not again inside each.
        folds = evidence.folds()
        predictions = self._fit_components(evidence, folds)
        combiner_type = get_strategy(evidence.task).combiner_type
        answers = np.empty((len(evidence), evidence.task.output_count))
        for fold in track_progress(np.unique(folds), "Blending members", folds.max() + 1):
            train, test = folds != fold, folds == fold
            combiner = combiner_type(predictions[train], evidence.y[train], evidence.weights[train])
            answers[test] = combiner.predict(predictions[test])
        return answers

    def answer(self, queries: Queries) -> Array:
        model = self.kernel_model_
        kernel_predictions = None if model is None else model.predict(queries)
        predictions = self._join_predictions(queries.outputs.supports, kernel_predictions)
        return self.combiner_.predict(predictions)

    def member_shares(self, queries: Queries) -> Array:
        return self.member_weights_[None].repeat(len(queries), axis=0)

    def _fit_components(self, evidence: Evidence, folds: Array) -> Array:
        """Set the fitted attributes, and return the held-out base predictions of the evidence."""
        strategy, schema = get_strategy(evidence.task), evidence.schema
        self.tier_weights_ = _build_tier_weights(evidence.member_order)
        tier_count = len(self.tier_weights_)
        kernel_model: KernelVote | KernelRegressors | None = None
        kernel_predictions = None
        if self.kernel_vote and schema.has_distance_features and not schema.is_sparse:
            kernel_model, kernel_predictions = strategy.kernel_model_type.cross_fit(evidence, folds)
        predictions = self._join_predictions(evidence.outputs.supports, kernel_predictions)
        self.combiner_ = strategy.combiner_type(predictions, evidence.y, evidence.weights)
        is_used = strategy.find_used_predictors(self.combiner_)[tier_count:]
        self.kernel_model_ = None if kernel_model is None else kernel_model.drop_unused(is_used)

        targets = evidence.task.to_target_matrix(evidence.y)
        greedy_weights = fit_greedy_weights(predictions[:, :tier_count], targets, evidence.weights)
        self.member_weights_ = greedy_weights @ self.tier_weights_
        return predictions

    def _join_predictions(self, supports: Array, kernel_predictions: Array | None) -> Array:
        """Return the tiers' means and then the kernel predictions, along the second axis."""
        row_count, _, output_count = supports.shape
        tier_count = len(self.tier_weights_)
        kernel_count = 0 if kernel_predictions is None else kernel_predictions.shape[1]
        predictions = np.empty((row_count, tier_count + kernel_count, output_count))
        _average_tiers(np.ascontiguousarray(supports), self.tier_weights_, predictions)
        if kernel_predictions is not None:
            predictions[:, tier_count:] = kernel_predictions
        return predictions

    def _select_members(self, evidence: Evidence) -> Array:
        """Return the indices of the members that have weight in a greedy blend.

        Small evidence is calibrated on nested folds. A member is then also kept if the blend
        without any one fold uses it, so that no fold's labels remove a member from its own fit.
        """
        sample, order = evidence.bounded(), evidence.member_order
        supports = sample.outputs.supports[:, order]
        targets = sample.task.to_target_matrix(sample.y)
        is_used = fit_greedy_weights(supports, targets, sample.weights) > 0
        if len(sample) <= MAX_NESTED_ROWS and (folds := sample.folds()).any():
            for fold in np.unique(folds):
                rows = folds != fold
                is_used |= (
                    fit_greedy_weights(supports[rows], targets[rows], sample.weights[rows]) > 0
                )
        return np.sort(order[is_used])

    def _get_dimensions(self) -> Dimensions:
        kernel_count = 0 if self.kernel_model_ is None else self.kernel_model_.predictor_count
        predictor_count = len(self.tier_weights_) + kernel_count
        return {"predictors": predictor_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        if "classes" in dimensions:
            expected = NonNegativeBlend if dimensions["classes"] == 1 else ProbabilityCombiner
            require(
                isinstance(self.combiner_, expected),
                f"`combiner_` must be a {expected.__name__} for this task; "
                f"got a {type(self.combiner_).__name__}",
            )


def _build_tier_weights(member_order: Array) -> Array:
    """Return a matrix of shape (tier_count, member_count) that averages each tier's members."""
    member_count = len(member_order)
    tier_count = min(member_count, _MAX_TIERS)
    ranks = np.arange(tier_count + 1)
    surplus = (member_count - tier_count) * (ranks / tier_count) ** _TIER_GROWTH_EXPONENT
    bounds = ranks + np.round(surplus).astype(int)
    weights = np.zeros((tier_count, member_count))
    for tier, (start, stop) in enumerate(pairwise(bounds)):
        weights[tier, member_order[start:stop]] = 1 / (stop - start)
    return weights


@noalloc_kernel
def _average_tiers(supports: Array, tier_weights: Array, out: Array) -> None:
    for row in range(len(supports)):
        for tier in range(len(tier_weights)):
            for output in range(supports.shape[2]):
                out[row, tier, output] = 0.0
            for member in range(tier_weights.shape[1]):
                if tier_weights[tier, member]:
                    add_scaled_row(
                        tier_weights[tier, member], supports[row], member, out[row], tier
                    )
