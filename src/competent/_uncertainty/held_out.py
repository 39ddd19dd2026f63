"""Predictions for the calibration rows, each from a fit that excluded its row."""

from dataclasses import dataclass, fields
from typing import Annotated, Self

import numpy as np

from competent._utils.array_specs import ArraySpec, float_array, index_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutPredictions(Serializable):
    """Every field is an array with one entry for each row of a ``CalibrationSet``."""

    label: Array

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: Array) -> Self:
        """Return the predictions for some rows."""
        return type(self)(*(array[rows] for array in self._list_arrays()))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Return the rows of all ``parts``, in order."""
        return cls(*map(np.concatenate, zip(*(part._list_arrays() for part in parts))))

    def interleave(self, other: Self, is_other: Array) -> Self:
        """Merge two sets of rows: those of ``other`` go where the mask ``is_other`` is true."""
        positions = np.r_[np.flatnonzero(~is_other), np.flatnonzero(is_other)]
        return self.concatenate([self, other]).take(np.argsort(positions))

    def _list_arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutLabels(HeldOutPredictions, type_name="HeldOutLabels"):
    """Held-out results for classification. ``ClassConfidence`` defines the two scores."""

    label: Annotated[Array, index_array("calibration_rows", upper_bound="classes")]
    reliability: Annotated[Array, float_array("calibration_rows", min_value=0)]
    selection_score: Annotated[Array, float_array("calibration_rows", min_value=0)]
    probabilities: Annotated[
        Array, ArraySpec(np.float32, ("calibration_rows", "classes"), 0, finite=True)
    ]


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutEstimates(HeldOutPredictions, type_name="HeldOutEstimates"):
    """Held-out results for regression: standardized values, and their residual scales."""

    label: Annotated[Array, float_array("calibration_rows")]
    scales: Annotated[Array, float_array("calibration_rows", min_value=0)]
