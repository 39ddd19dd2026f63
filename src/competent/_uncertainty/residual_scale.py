"""The expected absolute residual of a regression, which normalizes conformal scores.

A forest is fitted to held-out absolute residuals, as in locally weighted conformal prediction (Lei
and others 2018). The calibration rows get out-of-bag scales, so no row's scale has seen its own
residual.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from competent._numerics.kernels.forest import Forest
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.oob_forest import OutOfBagForest, average_leaf_values
from competent._uncertainty.calibration_set import CalibrationSet
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_TREE_COUNT = 60
# Each split tries this share of the signals. Half of them, with leaves of 4 rows, blurs the border
# between a quiet and a noisy segment. Leaves of 6 to 10 rows differ only by noise.
_FEATURE_SHARE, _MAX_FEATURES = 0.75, 48
_MIN_LEAF_ROWS = 7
_TARGET_UNIT_SIGNALS = 3  # the prediction, and the members' range below and above it
# Signals, and absolute residuals over their mean, are rounded to this many decimals, so that
# floating-point noise cannot change a split. One such step is added to keep scales positive; any
# larger floor would swamp a segment whose errors are orders of magnitude below the mean.
_DECIMALS = 6


@dataclass(frozen=True, eq=False, repr=False)
class ResidualScaleModel(Serializable, type_name="ResidualScaleModel"):
    """Extremely randomized trees from a row's signals to the scale of its residual.

    Attributes
    ----------
    forest : Forest
    leaf_scales : array of shape (leaf_count, 1)
        The mean absolute residual in each leaf.
    signal_bounds : array of shape (2, 3)
        The training range of the first signals, which are in the target's unit. A forest is
        constant beyond its range, so the distance from this range is added to the scale.
    """

    forest: Forest
    leaf_scales: Annotated[Array, float_array("leaves", 1, min_value=0)]
    signal_bounds: Annotated[Array, float_array(2, _TARGET_UNIT_SIGNALS)]

    @classmethod
    def fit(
        cls,
        signals: Array,
        residuals: Array,
        calibration_set: CalibrationSet,
        seed: int,
        n_jobs: int | None,
    ) -> tuple[Self, Array]:
        """Return the model, and each row's out-of-bag scale."""
        weights = calibration_set.weights / calibration_set.weights.mean()
        mean_scale = np.average(abs(residuals), weights=weights) + 1e-9
        fitted = OutOfBagForest.fit(
            signals.round(_DECIMALS),
            (abs(residuals) / mean_scale).round(_DECIMALS),
            weights,
            calibration_set.cluster_ids,
            _TREE_COUNT,
            np.random.default_rng(seed),
            n_jobs,
            min_samples_leaf=_MIN_LEAF_ROWS,
            max_features=min(max(int(_FEATURE_SHARE * signals.shape[1]), 1), _MAX_FEATURES),
        )
        leaf_scales = (fitted.leaf_values + 10.0**-_DECIMALS) * mean_scale
        bounded_signals = signals[:, :_TARGET_UNIT_SIGNALS]
        signal_bounds = np.stack([bounded_signals.min(axis=0), bounded_signals.max(axis=0)])
        scales = fitted.predict_out_of_bag(signals, leaf_scales)[:, 0]
        scales[scales == 0] = mean_scale  # rows that are in every bootstrap sample
        return cls(fitted.forest, leaf_scales, signal_bounds), scales

    def predict(self, signals: Array) -> Array:
        """Return the scale of each row of ``signals``, of shape (row_count,)."""
        scales = average_leaf_values(self.forest, self.leaf_scales, signals)
        _add_extrapolation_distance(signals, self.signal_bounds, scales)
        return scales[:, 0]

    def check_signal_count(self, signal_count: int) -> None:
        """Reject a stored forest that reads more signals than its owner computes."""
        require(
            self.forest.min_column_count <= signal_count,
            f"`forest` must read at most {signal_count} signals; "
            f"got {self.forest.min_column_count}",
        )

    def _get_dimensions(self) -> Dimensions:
        return {"leaves": self.forest.leaf_count}


@noalloc_kernel
def _add_extrapolation_distance(signals: Array, bounds: Array, scales: Array) -> None:
    for row in range(len(signals)):
        distance = 0.0
        for signal in range(_TARGET_UNIT_SIGNALS):
            value = signals[row, signal]
            distance = max(distance, bounds[0, signal] - value, value - bounds[1, signal])
        scales[row, 0] += distance
