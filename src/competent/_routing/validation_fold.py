"""The held-out folds of a routing policy, kept so that outages can be replayed on them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from competent._data.outputs import NO_VOTE
from competent._routing.acquisition_policy import AcquisitionPolicy, Rollout
from competent._routing.aggregators.base import AggregatorInputs, SubsetAggregator
from competent._utils.array_specs import ArraySpec, Dimensions, float_array, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class ValidationFold(Serializable, type_name="ValidationFold"):
    """Some calibration ``rows``, with an aggregator, a policy and a shift fitted without them.

    The last four fields are the rows' ``AggregatorInputs``.
    """

    rows: Annotated[Array, index_array("fold_rows", upper_bound=None)]
    aggregator: SubsetAggregator
    acquisition_policy: AcquisitionPolicy
    label_shift: Annotated[Array, float_array(None)] | None
    scores: Annotated[Array, ArraySpec(None, ("fold_rows", "inputs", "classes"), finite=True)]
    labels: Annotated[
        Array, index_array("fold_rows", "inputs", upper_bound="classes", min_value=NO_VOTE)
    ]
    ranks: Annotated[Array, float_array("fold_rows", "inputs")]
    prior_competence: Annotated[Array, float_array("fold_rows", "inputs")]

    def replay(self, is_unavailable: Array | bool = False) -> tuple[AggregatorInputs, Rollout]:
        """Run the policy as if the inputs marked in ``is_unavailable`` had failed on every row."""
        labels = np.where(is_unavailable, NO_VOTE, self.labels)
        inputs = AggregatorInputs(self.scores, labels, self.ranks, self.prior_competence)
        is_escalated = np.zeros(len(labels), bool)
        return inputs, self.acquisition_policy.roll_out(self.aggregator, inputs, is_escalated)

    def _validate_state(self, dimensions: Dimensions) -> None:
        class_count = dimensions["classes"]
        expected = np.dtype(np.float32 if class_count > 1 else np.float64)
        require(
            self.scores.dtype == expected, f"scores must be {expected}; got {self.scores.dtype}"
        )
        check_label_shift(self.label_shift, class_count)


def check_label_shift(label_shift: Array | None, class_count: int) -> None:
    """Raise ``StateError`` unless a loaded shift has one slope and an offset for each class."""
    if label_shift is not None:
        require(
            len(label_shift) == class_count + 1,
            f"label_shift must have {class_count + 1} entries; got {len(label_shift)}",
        )
