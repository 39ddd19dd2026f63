"""All the evidence as a region, under a Gaussian potential (Woloszynski and Kurzynski 2011)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self, cast

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from competent._inference.neighbors.local import Local
from competent._inference.neighbors.metric_space import MetricSpace
from competent._utils.array_specs import Dimensions, float_array
from competent._utils.types import Array, Matrix
from competent.evidence import Evidence
from competent.parts import Queries, Region

# A block of weights has 4 MB, or more to reach the minimum number of queries, up to 64 MB.
_BLOCK_WEIGHT_COUNT = 2**19
_MAX_BLOCK_WEIGHT_COUNT = 2**23
_MIN_BLOCK_QUERIES = 32

_MIN_LOG_WEIGHT = -500  # avoids subnormal numbers, which processors multiply much more slowly
_MIN_REPORTED_WEIGHT = 1e-12


class Everywhere(Region, type_name="Everywhere"):
    """Every evidence row, weighted by the potential function ``exp(-distance ** 2)``.

    Parameters
    ----------
    scale : bool
        Standardize the features first, which the kernel's fixed bandwidth assumes.

    References
    ----------
    Woloszynski and Kurzynski (2011). A probabilistic model of classifier competence for dynamic
    ensemble selection.
    """

    learns = False
    has_neighbors = False

    space_: MetricSpace
    centre_: Annotated[Array, float_array("axes")] | None
    log_weights_: Annotated[Array, float_array("rows")]

    def __init__(self, scale: bool = True) -> None:
        self.scale = scale

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.space_ = evidence.space("l2", self.scale)
        points = self.space_.points
        self.centre_ = None if sparse.issparse(points) else points.mean(axis=0)
        self.log_weights_ = np.log(evidence.weights)
        return self

    @cached_property
    def terms(self) -> tuple[Matrix, Array]:
        """Coefficients, of shape (n_axes, n_rows), and intercepts of the rows' log weights.

        The log weight is linear in the query, up to the query's squared norm, which cancels.
        """
        points = self._subtract_centre(self.space_.points)
        return 2 * points.T, self.log_weights_ - row_norms(points, squared=True)

    def find(self, queries: Queries) -> Local:
        points = self._subtract_centre(queries.points(self.space_))
        return _PotentialLocal(self, points, queries.own)

    def row_weights(self, local: Local) -> Iterator[tuple[Array, Array]]:
        for _, block in cast(_PotentialLocal, local).iterate_weight_blocks():
            for weights in block / block.sum(axis=1, keepdims=True):
                row_count = np.count_nonzero(weights > _MIN_REPORTED_WEIGHT)
                rows = np.argsort(-weights, kind="stable")[:row_count]
                yield rows, weights[rows]

    def _subtract_centre(self, points: Matrix) -> Matrix:
        """Centre dense points, so that expanding the squared distance loses less precision."""
        return points if self.centre_ is None else points - self.centre_

    def _get_dimensions(self) -> Dimensions:
        return {"axes": self.space_.axis_count}


class _PotentialLocal(Local):
    """Regions whose weights, one for each query and evidence row, are computed in blocks."""

    def __init__(self, region: Everywhere, points: Matrix, excluded_rows: Array | None) -> None:
        self.region = region
        self.points = points
        self.excluded_rows = excluded_rows
        self.distances = None

    def iterate_weight_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the queries with their weights, each row scaled to a maximum of 1."""
        coefficients, intercepts = self.region.terms
        row_count = len(intercepts)
        block_size = max(_BLOCK_WEIGHT_COUNT // row_count, _MIN_BLOCK_QUERIES)
        block_size = min(block_size, max(_MAX_BLOCK_WEIGHT_COUNT // row_count, 1))
        for block in gen_batches(self.points.shape[0], block_size):
            log_weights = self.points[block] @ coefficients
            if sparse.issparse(log_weights):
                log_weights = log_weights.toarray()
            log_weights += intercepts
            if self.excluded_rows is not None:
                log_weights[np.arange(len(log_weights)), self.excluded_rows[block]] = -np.inf
            log_weights -= log_weights.max(axis=1, keepdims=True)
            np.maximum(log_weights, _MIN_LOG_WEIGHT, out=log_weights)
            yield block, np.exp(log_weights, out=log_weights)

    def mean(self, table: Array) -> Array:
        values = np.asarray(table.reshape(len(table), -1), np.float64)
        means = np.empty((self.points.shape[0], values.shape[1]))
        for block, weights in self.iterate_weight_blocks():
            means[block] = weights @ values / weights.sum(axis=1, keepdims=True)
        return means.reshape(-1, *table.shape[1:])
