"""The features on which the trees of ``Leaves`` split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from competent._data.features.numeric import select_principal_axes
from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import AffineMap
from competent._utils.array_specs import Dimensions, float_array, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import TIE_TOLERANCE, Array, require_not_none
from competent.evidence import Evidence
from competent.parts import Queries

_MAX_MEMBERS = 16
_MAX_SUPPORT_FEATURES = 48  # beyond it, only the answer's two leading classes are used
_DIRECTION_COUNT = 16  # of principal axes, and also of gradients
_MAX_PROJECTED_AXES = 1024  # the directions take time cubic in the axes
_GRADIENT_ROW_DIVISOR, _MIN_GRADIENT_ROWS = 10, 60  # a gradient uses the nearest tenth of the rows
_GRADIENT_RIDGE = 0.01  # times the mean variance, in case the axes are collinear
_MAX_MAGNITUDE = 1e30  # finite in float32, in which trees split
_NO_FEATURES = np.empty((0, 0))


@dataclass(eq=False, repr=False)
class MetaFeatures(Serializable, type_name="MetaFeatures"):
    """The best members' supports, the global answer, and a dense table's points and projections.

    In regression a member's prediction is taken relative to the global answer, which it follows
    closely. Of two classes only the second is used.
    """

    member_indices: Annotated[Array, index_array(None, upper_bound="members")]
    uses_all_classes: bool
    space: MetricSpace | None
    directions: Annotated[Array, float_array("axes", None)] | None

    @classmethod
    def fit(cls, evidence: Evidence, rng: np.random.Generator) -> Self:
        member_indices = evidence.member_order[:_MAX_MEMBERS]
        uses_all_classes = len(member_indices) * evidence.task.output_count <= _MAX_SUPPORT_FEATURES
        if not evidence.schema.has_distance_features or evidence.schema.is_sparse:
            return cls(member_indices, uses_all_classes, None, None)
        space = evidence.space()
        directions = _find_directions(space.points, require_not_none(evidence.global_answer), rng)
        return cls(member_indices, uses_all_classes, space, directions)

    def transform(self, queries: Queries) -> Array:
        """Return an array of shape (len(queries), count_features(output_count))."""
        answers = queries.global_answer
        points = projections = _NO_FEATURES
        if self.space is not None:
            points = queries.points(self.space)
            projections = self._projection_map(points)
        features = np.empty((len(answers), self.count_features(answers.shape[1])))
        _fill_features(
            queries.outputs.supports, self.member_indices, self.uses_all_classes, answers, points,
            projections, features,
        )  # fmt: skip
        return features

    def count_features(self, output_count: int) -> int:
        answer_count = 1 if output_count == 2 else output_count
        count_per_member = answer_count if self.uses_all_classes else 2
        spatial_count = 0 if self.directions is None else sum(self.directions.shape)
        return len(self.member_indices) * count_per_member + answer_count + spatial_count

    @cached_property
    def _projection_map(self) -> AffineMap:
        return AffineMap(require_not_none(self.directions))

    def _get_dimensions(self) -> Dimensions:
        return {} if self.space is None else {"axes": self.space.axis_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            (self.space is None) == (self.directions is None),
            "`space` and `directions` must both be None, or neither",
        )


def _find_directions(points: Array, answers: Array, rng: np.random.Generator) -> Array:
    """Return principal axes, and local gradients of the held-out ``answers``, as columns.

    A gradient of the labels would leak each row's label into its features. In a wide table it
    separates the classes of any rows, and the out-of-bag gain of the correction would be spurious.
    """
    row_count, axis_count = points.shape
    if not 1 < axis_count <= _MAX_PROJECTED_AXES:
        return np.empty((axis_count, 0))
    centered = points - points.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered)
    directions = list(select_principal_axes(eigenvalues, eigenvectors, _DIRECTION_COUNT).T)
    neighbor_count = max(_MIN_GRADIENT_ROWS, row_count // _GRADIENT_ROW_DIVISOR)
    for row in rng.integers(row_count, size=_DIRECTION_COUNT):
        # Rounded, so that floating-point noise does not reorder equidistant rows.
        distances = ((points - points[row]) ** 2).sum(axis=1).round(8)
        neighbors = np.argsort(distances, kind="stable")[:neighbor_count]
        leading_output = answers[neighbors, answers[row].argmax()]
        if np.ptp(leading_output) > TIE_TOLERANCE:
            directions.append(_fit_gradient(points[neighbors], leading_output))
    return np.reshape(directions, (-1, axis_count)).T.copy()


def _fit_gradient(points: Array, values: Array) -> Array:
    """Return the coefficients of a ridge regression of ``values`` on ``points``."""
    centered, axis_count = points - points.mean(axis=0), points.shape[1]
    scatter = centered.T @ centered
    penalty = _GRADIENT_RIDGE * scatter.trace() / axis_count + 1e-6
    return np.linalg.solve(scatter + penalty * np.eye(axis_count), centered.T @ values)


@noalloc_kernel
def _clip_magnitude(value: float) -> float:
    return min(max(value, -_MAX_MAGNITUDE), _MAX_MAGNITUDE)


@noalloc_kernel
def _find_leading_classes(answers: Array, row: int) -> tuple[int, int]:
    first, second = 0, -1
    for label in range(1, answers.shape[1]):
        if answers[row, label] > answers[row, first]:
            first, second = label, first
        elif second < 0 or answers[row, label] > answers[row, second]:
            second = label
    return first, second


@noalloc_kernel
def _fill_features(
    supports: Array, member_indices: Array, uses_all_classes: bool, answers: Array, points: Array,
    projections: Array, out: Array,
) -> None:  # fmt: skip
    output_count = answers.shape[1]
    first_output = 1 if output_count == 2 else 0
    for row in range(len(answers)):
        column = 0
        if uses_all_classes:
            baseline = answers[row, 0] if output_count == 1 else 0.0
            for member in member_indices:
                for output in range(first_output, output_count):
                    out[row, column] = _clip_magnitude(supports[row, member, output] - baseline)
                    column += 1
        else:
            first, second = _find_leading_classes(answers, row)
            for member in member_indices:
                out[row, column] = supports[row, member, first]
                out[row, column + 1] = supports[row, member, second]
                column += 2
        for output in range(first_output, output_count):
            out[row, column] = _clip_magnitude(answers[row, output])
            column += 1
        for coordinates in (points, projections):
            for axis in range(coordinates.shape[1]):
                out[row, column + axis] = _clip_magnitude(coordinates[row, axis])
            column += coordinates.shape[1]
