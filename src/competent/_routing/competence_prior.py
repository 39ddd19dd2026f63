"""Each member's competence on a row, predicted from its columns before any member is called.

A small forest is fitted to how much better or worse than usual each member does. It lets a policy
send a row straight to its specialist, and an aggregator weight members locally.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import logit

from competent._data.coordinates import DenseScaler
from competent._numerics.kernels.forest import Forest
from competent._numerics.oob_forest import OutOfBagForest, average_leaf_values
from competent._numerics.scores import safe_divide
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix, require_not_none
from competent.evidence import Evidence

# A row is out of bag in 37% of the trees. New rows get as many trees, so that their predictions
# have the same variance as those on which the aggregator is fitted.
_GROWN_TREE_COUNT, _KEPT_TREE_COUNT = 44, 16
_MIN_LEAF_ROWS, _MAX_LEAF_COUNT, _MAX_FEATURES = 8, 128, 24
_MIN_R_SQUARED = 0.01  # out of bag, for the best member; below it the forest is not used
_LOG_MARGIN = 0.02  # keeps the argument of a logarithm away from 0
_MAX_COORDINATE = 1e30  # trees work in single precision


class _CorrectnessTargets:
    """For classification: whether each member is correct, minus its accuracy."""

    tree_count_factor = 1

    def __init__(self, evidence: Evidence, weights: Array) -> None:
        succeeded = evidence.outputs.succeeded
        self._accuracy = (weights @ evidence.right + 0.5) / (weights @ succeeded + 1)
        self.values = (evidence.right - self._accuracy) * succeeded

    def to_competence(self, means: Array) -> Array:
        """Return the change in the log odds of being correct."""
        return self._to_log_odds(self._accuracy + means) - self._to_log_odds(self._accuracy)

    @staticmethod
    def _to_log_odds(probabilities: Array) -> Array:
        return logit(probabilities.clip(_LOG_MARGIN, 1 - _LOG_MARGIN))


class _AbsoluteErrorTargets:
    """For regression: each member's absolute error over its mean, minus 1."""

    tree_count_factor = 4  # the size of an error is noisier than correctness

    def __init__(self, evidence: Evidence, weights: Array) -> None:
        succeeded = evidence.outputs.succeeded
        errors = np.sqrt(-evidence.right) * succeeded
        mean_errors = safe_divide(weights @ errors, weights @ succeeded) + 1e-9
        self.values = (errors / mean_errors - 1) * succeeded

    def to_competence(self, means: Array) -> Array:
        """Return the logarithm of the factor by which the error differs from its mean."""
        return np.log(1 + (1 - _LOG_MARGIN) * means)


@dataclass(frozen=True, eq=False, repr=False)
class CompetencePrior(Serializable, type_name="CompetencePrior"):
    """Extremely randomized trees on the scaled columns.

    ``leaf_values`` has shape (leaf_count, member_count). For classification it holds changes in
    the log odds of being correct. For regression it holds logarithms of the relative error, so
    lower is better. Either way, 0 means that the member does as well as usual.
    """

    scaler: DenseScaler
    forest: Forest
    leaf_values: Annotated[Array, float_array("leaves", "prior_members")]

    @classmethod
    def fit(cls, evidence: Evidence) -> tuple[Self | None, Array]:
        """Return the model and its out-of-bag predictions, of shape (row_count, member_count).

        If the columns do not predict any member's competence, return None and zeros.
        """
        uninformative = np.zeros((len(evidence), evidence.n_members))
        if not evidence.schema.has_distance_features or evidence.schema.is_sparse:
            return None, uninformative
        space = evidence.space()
        points, weights = _clip_points(space.points), evidence.weights / evidence.weights.mean()
        is_classification = evidence.task.is_classification
        target_type = _CorrectnessTargets if is_classification else _AbsoluteErrorTargets
        targets = target_type(evidence, weights)
        fitted = OutOfBagForest.fit(
            points,
            targets.values,
            weights,
            evidence.units(),
            targets.tree_count_factor * _GROWN_TREE_COUNT,
            np.random.default_rng(evidence.seed),
            min_samples_leaf=_MIN_LEAF_ROWS,
            max_leaf_nodes=_MAX_LEAF_COUNT,
            max_features=min(points.shape[1], _MAX_FEATURES),
        )
        residuals = targets.values - fitted.predict_out_of_bag(points)
        residual_squares, total_squares = weights @ residuals**2, weights @ targets.values**2
        if not (residual_squares < (1 - _MIN_R_SQUARED) * total_squares).any():
            return None, uninformative

        leaf_values = targets.to_competence(fitted.leaf_values)
        forest = fitted.truncate(targets.tree_count_factor * _KEPT_TREE_COUNT).forest
        assert isinstance(space.scaler, DenseScaler)
        prior = cls(space.scaler, forest, leaf_values[: forest.leaf_count].copy())
        return prior, fitted.predict_out_of_bag(points, leaf_values)

    def predict(self, table: Matrix | None) -> Array:
        """Return an array of shape (row_count, member_count) for an encoded ``table``."""
        points = _clip_points(self.scaler.transform(require_not_none(table)))
        return average_leaf_values(self.forest, self.leaf_values, points)

    def _get_dimensions(self) -> Dimensions:
        return {"leaves": self.forest.leaf_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self.forest.min_column_count <= self.scaler.output_count,
            f"`forest` must read at most the {self.scaler.output_count} columns of `scaler`; "
            f"got {self.forest.min_column_count}",
        )


def _clip_points(points: Array) -> Array:
    return np.maximum(np.minimum(points, _MAX_COORDINATE), -_MAX_COORDINATE)  # faster than clip
