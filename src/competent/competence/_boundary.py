"""Boundary-aware competence: local accuracy, mixed with accuracy at a similar margin.

Paper A proposes using the query's position relative to the class boundary and gives no formula, so
this one is ours. A row's *depth* for a member says how far inside the predicted class it lies. The
positional accuracy is a nearest-neighbour estimate over that one variable, among the evidence rows
for which the member predicts the same class.
"""

from typing import Annotated, Literal, Self

import numpy as np

from competent._data.outputs import Outputs
from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import compute_margins
from competent._utils.array_specs import Dimensions, float_array, index_array
from competent._utils.serializable import validate_field
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_choice, check_count, check_range
from competent.competence._accuracy import LocalAccuracy
from competent.evidence import Evidence
from competent.parts import Competence, Queries, Region

_NO_OTHER_CENTRE_DISTANCE = 1e150  # finite, so that with a single class the depth is 1 and not NaN


class Boundary(Competence, type_name="Boundary"):
    """LAS, mixed with the member's accuracy on rows that lie equally deep in the same class.

    Parameters
    ----------
    position : {"margin", "centre"}
        How depth is measured: by the difference of the member's two largest supports, or by the
        relative distances to the mean of the predicted class and to the nearest other class mean.
    mix : float
        The weight of the positional accuracy, from 0 to 1.
    n_rows : int
        The number of evidence rows of similar depth that are used.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    needs_classes = True
    reads_outputs = True

    local_accuracy_: LocalAccuracy
    # These three are None unless position="centre".
    space_: MetricSpace | None
    present_classes_: Annotated[Array, index_array("present", upper_bound="classes")] | None
    class_centres_: Annotated[Array, float_array("present", "axes")] | None
    # For each member, the evidence is sorted by predicted class and then by depth.
    sorted_depths_: Annotated[Array, float_array("members", "rows")]
    # Where each predicted class starts in that order; shape (n_members, n_classes + 1).
    label_starts_: Annotated[Array, index_array("members", None, upper_bound=None)]
    # Prefix sums of the weights of correct rows and of all rows; shape (2, n_members, n_rows + 1).
    cumulative_weights_: Annotated[Array, float_array(2, "members", None)]

    def __init__(
        self, position: Literal["margin", "centre"] = "margin", mix: float = 0.5, n_rows: int = 30
    ) -> None:
        self.position = position
        self.mix = mix
        self.n_rows = n_rows

    @property
    def needs_probabilities(self) -> bool:  # type: ignore[override]
        """True for the margin, which is computed from probabilities."""
        return self.position == "margin"

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_choice("position", self.position, ["margin", "centre"])
        check_range("mix", self.mix, 0, 1)
        check_count("n_rows", self.n_rows)
        self.local_accuracy_ = LocalAccuracy(by_distance=True).fit(evidence, region)
        self.space_ = self.present_classes_ = self.class_centres_ = points = None
        if self.position == "centre":
            self.space_ = evidence.space("l2", getattr(region, "scale", True))
            points = self.space_.require_dense(self.space_.points, "position='centre'")
            self.present_classes_ = np.unique(evidence.y)
            weights_by_class = (evidence.y == self.present_classes_[:, None]) * evidence.weights
            class_totals = weights_by_class.sum(axis=1, keepdims=True)
            self.class_centres_ = weights_by_class @ points / class_totals
        self._index_depths(evidence, self._compute_depths(evidence.outputs, points).T)
        return self

    def score(self, queries: Queries) -> Array:
        points = None if self.space_ is None else queries.points(self.space_)
        depths = np.ascontiguousarray(self._compute_depths(queries.outputs, points))
        positional_accuracy = np.empty(depths.shape)
        _estimate_accuracy_at_depth(
            depths,
            queries.outputs.labels,
            self.sorted_depths_,
            self.label_starts_,
            self.cumulative_weights_,
            queries.evidence.accuracy,
            self.n_rows,
            positional_accuracy,
        )
        return (1 - self.mix) * self.local_accuracy_.score(queries) + self.mix * positional_accuracy

    def _compute_depths(self, outputs: Outputs, points: Array | None) -> Array:
        """Return each row's depth in each member's predicted class; shape (n_rows, n_members)."""
        if points is None or self.class_centres_ is None or self.present_classes_ is None:
            return compute_margins(outputs.supports)
        distances = np.column_stack(
            [np.linalg.norm(points - centre, axis=1) for centre in self.class_centres_]
        )
        depths_by_class = np.zeros((len(points), outputs.output_count))
        for column, label in enumerate(self.present_classes_):
            other_distances = np.delete(distances, column, axis=1)
            nearest_other = other_distances.min(axis=1, initial=_NO_OTHER_CENTRE_DISTANCE)
            total = distances[:, column] + nearest_other
            depths = np.full(len(points), 0.5)  # for a row that lies on both centres
            depths_by_class[:, label] = np.divide(nearest_other, total, out=depths, where=total > 0)
        return np.take_along_axis(depths_by_class, outputs.labels, axis=1)

    def _index_depths(self, evidence: Evidence, depths: Array) -> None:
        """Store the sorted ``depths``, of shape (n_members, n_rows), with their prefix sums."""
        labels = evidence.outputs.labels.T
        order = np.lexsort((depths, labels))
        self.sorted_depths_ = np.ascontiguousarray(np.take_along_axis(depths, order, axis=1))
        class_bounds = np.arange(evidence.n_classes + 1)
        self.label_starts_ = np.array(
            [np.sort(member_labels).searchsorted(class_bounds) for member_labels in labels]
        )
        weights = evidence.weights[order]
        correct_weights = weights * np.take_along_axis(evidence.right.T, order, axis=1)
        self.cumulative_weights_ = np.zeros((2, evidence.n_members, len(evidence) + 1))
        self.cumulative_weights_[:, :, 1:] = np.cumsum([correct_weights, weights], axis=2)

    def _get_dimensions(self) -> Dimensions:
        return {} if self.space_ is None else {"axes": self.space_.axis_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        row_count = self.sorted_depths_.shape[1]
        class_count = dimensions.get("classes", self.label_starts_.shape[1] - 1)
        starts_spec = index_array(None, class_count + 1, upper_bound=row_count + 1)
        validate_field(self, "label_starts_", starts_spec)
        validate_field(self, "cumulative_weights_", float_array(2, None, row_count + 1))


@kernel
def _estimate_accuracy_at_depth(
    depths: Array,
    labels: Array,
    sorted_depths: Array,
    label_starts: Array,
    cumulative_weights: Array,
    global_accuracy: Array,
    neighbor_count: int,
    out: Array,
) -> None:
    """Fill ``out`` with the accuracy on the rows of nearest depth, including ties for last.

    The member's global accuracy counts as one more row, so an empty window is defined.
    """
    for member in range(depths.shape[1]):
        for query in range(len(depths)):
            depth, label = depths[query, member], labels[query, member]
            offset = label_starts[member, label]
            candidates = sorted_depths[member, offset : label_starts[member, label + 1]]

            # Grow the window [start, stop) toward whichever side is nearer.
            start = stop = np.searchsorted(candidates, depth)
            radius = 0.0
            for _ in range(min(neighbor_count, len(candidates))):
                if stop == len(candidates) or (
                    start and depth - candidates[start - 1] <= candidates[stop] - depth
                ):
                    start -= 1
                    radius = depth - candidates[start]
                else:
                    radius = candidates[stop] - depth
                    stop += 1

            start = offset + np.searchsorted(candidates, depth - radius - TIE_TOLERANCE)
            stop = offset + np.searchsorted(candidates, depth + radius + TIE_TOLERANCE)
            correct = cumulative_weights[0, member, stop] - cumulative_weights[0, member, start]
            total = cumulative_weights[1, member, stop] - cumulative_weights[1, member, start]
            out[query, member] = (correct + global_accuracy[member]) / (total + 1)
