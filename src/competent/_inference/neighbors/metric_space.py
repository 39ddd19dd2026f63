"""The evidence rows as points in a metric space, with nearest-neighbour search.

Cosine and Mahalanobis distances are Euclidean distances between transformed points: those of unit
norm, and those whitened by the evidence's covariance.
"""

from functools import cached_property
from typing import Annotated, Literal, Self, get_args

import numpy as np
from scipy import sparse

from competent._data.coordinates import DenseScaler, SparseScaler, fit_scaler
from competent._data.outputs import Outputs
from competent._data.schema import Schema
from competent._numerics.kernels.neighbor_index import NeighborIndex, build_index
from competent._utils.array_specs import Dimensions, float_array, index_array, require
from competent._utils.serializable import Serializable, validate_field
from competent._utils.types import Array, Matrix, require_not_none

type Metric = Literal["l1", "l2", "cosine", "mahalanobis"]
METRICS = get_args(Metric.__value__)

_MIN_VARIANCE_RATIO = 1e-10  # whitening drops directions whose variance is only rounding error
_MIN_VARIANCE = 1e-300  # avoids a division by 0 if all points are equal
_MIN_INDEX_CAPACITY = 16


class MetricSpace(Serializable, type_name="MetricSpace"):
    """The evidence rows, embedded by their features or by their members' supports.

    A feature space has a ``table`` and its ``scaler``. An output space has ``outputs``, and the
    ``member_indices`` that order its axes. ``whitening`` is set for the Mahalanobis metric.
    """

    metric: Metric
    table: Annotated[Matrix, float_array("rows", "columns", finite=False)] | None
    scaler: DenseScaler | SparseScaler | None
    outputs: Outputs | None
    member_indices: Annotated[Array, index_array("members", upper_bound="members")] | None
    whitening: Annotated[Array, float_array(None, None)] | None

    def __init__(
        self,
        metric: Metric,
        table: Matrix | None = None,
        scaler: DenseScaler | SparseScaler | None = None,
        outputs: Outputs | None = None,
        member_indices: Array | None = None,
    ) -> None:
        self.metric, self.table, self.scaler = metric, table, scaler
        self.outputs, self.member_indices = outputs, member_indices
        self.whitening = None
        if metric == "mahalanobis":
            points = self.require_dense(self.transform(table, outputs), "metric='mahalanobis'")
            self.whitening = _fit_whitening(points)

    @classmethod
    def from_table(cls, schema: Schema, table: Matrix, metric: Metric, scale: bool) -> Self:
        """Return the feature space of ``table``, standardized if ``scale``."""
        return cls(metric, table, fit_scaler(schema, table, scale))

    @classmethod
    def from_outputs(cls, outputs: Outputs, member_indices: Array, metric: Metric) -> Self:
        """Return the space of these members' supports."""
        return cls(metric, outputs=outputs, member_indices=member_indices)

    @property
    def row_count(self) -> int:
        return len(require_not_none(self.outputs)) if self.table is None else self.table.shape[0]

    @property
    def axis_count(self) -> int:
        return self._unwhitened_axis_count if self.whitening is None else self.whitening.shape[1]

    @property
    def _unwhitened_axis_count(self) -> int:
        if self.scaler is not None:
            return self.scaler.output_count
        output_count = require_not_none(self.outputs).output_count
        axes_per_member = 1 if self._uses_one_support(output_count) else output_count
        return len(require_not_none(self.member_indices)) * axes_per_member

    def _uses_one_support(self, output_count: int) -> bool:
        """Two supports sum to 1, so one of them, rescaled, gives the same L1 and L2 distances."""
        return output_count == 2 and self.metric != "cosine"

    @cached_property
    def points(self) -> Matrix:
        """The evidence rows, of shape (row_count, axis_count)."""
        return self.transform(self.table, self.outputs)

    def transform(self, table: Matrix | None, outputs: Outputs | None) -> Matrix:
        """Return the points of new rows, of shape (n_rows, axis_count)."""
        if self.scaler is None:
            points: Matrix = self._flatten_supports(require_not_none(outputs).supports)
        else:
            points = self.scaler.transform(require_not_none(table))
        if self.metric == "cosine":
            from sklearn.preprocessing import normalize  # slow to import, and rarely needed

            return normalize(points)
        return points if self.whitening is None else points @ self.whitening

    def _flatten_supports(self, supports: Array) -> Array:
        member_indices = require_not_none(self.member_indices)
        if not self._uses_one_support(supports.shape[2]):
            return supports.take(member_indices, axis=1).reshape(len(supports), -1)
        points = supports[:, :, 1].take(member_indices, axis=1)
        points *= 2.0 if self.metric == "l1" else np.sqrt(2.0)
        return points

    @cached_property
    def _index_by_capacity(self) -> dict[int, NeighborIndex]:
        return {}

    def get_index(self, k: int) -> NeighborIndex:
        """Return an index for ``k`` neighbours, and one more so that a row can be excluded.

        Capacities are powers of 4, so that similar values of ``k`` share an index.
        """
        capacity = _MIN_INDEX_CAPACITY
        while capacity <= k:
            capacity *= 4
        if capacity not in self._index_by_capacity:
            metric = "l1" if self.metric == "l1" else "l2"
            self._index_by_capacity[capacity] = build_index(self.points, metric, capacity)
        return self._index_by_capacity[capacity]

    def find_nearest(
        self, points: Matrix, k: int, excluded_rows: Array | None
    ) -> tuple[Array, Array]:
        """Return the nearest evidence rows and their distances, each of shape (n_points, k).

        ``excluded_rows`` has one evidence row for each point, which is not among its neighbours.
        """
        rows, distances = self.get_index(k).find_nearest_excluding(points, k, excluded_rows)
        if self.metric == "cosine":  # for unit vectors, |a - b|² = 2 (1 - cos(a, b))
            distances = distances**2 / 2
        return rows, distances

    @staticmethod
    def require_dense(points: Matrix, setting: str) -> Array:
        """Return ``points``, or raise an error that names the ``setting`` if they are sparse."""
        if not isinstance(points, np.ndarray):
            raise ValueError(
                f"{setting} does not support sparse input with {points.shape[1]} columns. Reduce "
                "it first, for example with space=TruncatedSVD(50)."
            )
        return points

    def _validate_state(self, dimensions: Dimensions) -> None:
        fields = ["table", "scaler", "outputs", "member_indices"]
        set_fields = [name for name in fields if getattr(self, name) is not None]
        require(
            set_fields in (fields[:2], fields[2:]),
            f"must have either {fields[:2]} or {fields[2:]}; got {set_fields}",
        )
        require(
            sparse.issparse(self.table) == isinstance(self.scaler, SparseScaler),
            "scaler must be a SparseScaler if and only if table is sparse",
        )
        if self.whitening is not None:
            validate_field(self, "whitening", float_array(self._unwhitened_axis_count, None))


def _fit_whitening(points: Array) -> Array:
    """Return the PCA whitening matrix of ``points``, of shape (n_axes, rank)."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, rowvar=False)))
    is_kept = variances >= _MIN_VARIANCE_RATIO * variances[-1]
    return axes[:, is_kept] / np.sqrt(np.maximum(variances[is_kept], _MIN_VARIANCE))
