"""Clusters of the evidence as regions: clustering and selection, and paper B's weighted mean."""

import warnings
from copy import copy
from typing import Annotated, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from competent._inference.neighbors.local import Local
from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernels.jit import kernel
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.types import TIE_TOLERANCE, Array, Estimator, Matrix
from competent._utils.validation import check_count, check_range
from competent.evidence import Evidence
from competent.parts import Part, Queries, Region
from competent.parts._cell_region import CellRegion

_R_CANDIDATES = [step / 20 for step in range(1, 11)]  # 0.05 to 0.5, the grid of paper B

# k-means is fitted on a sample of the larger of these sizes, to bound its time.
_KMEANS_ROWS = 20_000
_KMEANS_ROWS_PER_CLUSTER = 100


class Clusters(CellRegion, type_name="Clusters"):
    """The cluster with the nearest centre, and those that are almost as near.

    Parameters
    ----------
    n_clusters : int
        For k-means; reduced to the number of distinct rows.
    r : float or "auto"
        Clusters up to ``1 + r`` times as far as the nearest count too, by inverse distance.
        "auto" tries 0.05 to 0.5 on the evidence. None takes the method's value.
    clusterer : estimator
        Any scikit-learn clusterer or mixture, used instead of k-means. The centres are the means
        of its clusters; rows that it labels as noise are left out.
    scale : bool
        Standardize the features first.

    Attributes
    ----------
    r_ : float
        The value of ``r`` that was used.
    centres_ : array of shape (n_clusters, n_axes)
        In the standardized space.

    References
    ----------
    Paper B, on classifier selection by clustering and weighted mean.
    """

    is_cheap = True

    r_: float
    space_: MetricSpace
    centres_: Annotated[Array, float_array("cells", "axes")]

    def __init__(
        self,
        n_clusters: int = 5,
        r: float | Literal["auto"] | None = None,
        clusterer: Estimator | None = None,
        scale: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.r = r
        self.clusterer = clusterer
        self.scale = scale

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.r_ = 0.0 if self.r == "auto" else check_range("r", self.r or 0, 0, np.inf)
        self.space_ = evidence.space("l2", self.scale)
        points = self.space_.points
        if self.clusterer is None:
            cluster_labels = self._fit_predict_kmeans(points, evidence)
        else:
            cluster_labels = self._fit_predict_clusterer(points, evidence.seed)

        rows = np.flatnonzero(cluster_labels >= 0)
        if not len(rows):
            raise ValueError(
                f"clusterer={self.clusterer} labels every row as noise; expected at least one "
                "cluster. Change its parameters."
            )
        cells = np.unique(cluster_labels[rows], return_inverse=True)[1]
        shape = int(cells.max()) + 1, len(evidence)

        # Class weights are costs: they weight the means in a cell, but must not move its centre.
        self._set_cell_weights(cells, rows, evidence.sample_weights[rows], shape)
        centres = self.cell_weights_ @ points
        self.centres_ = centres.toarray() if sparse.issparse(centres) else centres
        self._set_cell_weights(cells, rows, evidence.weights[rows], shape)
        return self

    def variants(self) -> list[Self]:
        if self.r != "auto":
            return [self]
        variants = [copy(self) for _ in _R_CANDIDATES]
        for variant, r in zip(variants, _R_CANDIDATES):
            variant.r_ = r
        return variants

    def find(self, queries: Queries) -> Local:
        points, cluster_count = queries.points(self.space_), len(self.centres_)
        if isinstance(points, np.ndarray):
            distances = np.empty((len(queries), cluster_count))
            _compute_distances(points, self.centres_, distances)
        else:
            from sklearn.metrics.pairwise import euclidean_distances

            distances = euclidean_distances(points, self.centres_)
        cells = np.empty((len(queries), cluster_count if self.r_ else 1), np.int64)
        weights = np.empty(cells.shape)
        _weight_near_clusters(distances, 1 + self.r_, cells, weights)
        return Local(cells, weights)

    def _fit_predict_clusterer(self, points: Matrix, seed: int) -> Array:
        clusterer = clone(self.clusterer)
        parameters = clusterer.get_params()
        if "random_state" in parameters and parameters["random_state"] is None:
            clusterer.set_params(random_state=seed)
        return np.asarray(clusterer.fit_predict(points))

    def _fit_predict_kmeans(self, points: Matrix, evidence: Evidence) -> Array:
        from sklearn.cluster import KMeans

        cluster_count = min(check_count("n_clusters", self.n_clusters), len(evidence))
        sample_size = max(_KMEANS_ROWS, _KMEANS_ROWS_PER_CLUSTER * cluster_count)
        rows, sampling_weights = evidence.sample(sample_size)
        kmeans = KMeans(cluster_count, random_state=evidence.seed)
        with warnings.catch_warnings():
            # With too few distinct rows some clusters stay empty; `fit` drops them.
            warnings.simplefilter("ignore", ConvergenceWarning)
            kmeans.fit(points[rows], sample_weight=evidence.sample_weights[rows] * sampling_weights)
        return kmeans.labels_ if len(rows) == len(evidence) else kmeans.predict(points)

    def _inherit_defaults(self, original: Part | None) -> Self:
        if self.r is None and isinstance(original, Clusters):
            return clone(self).set_params(r=original.r)
        return self

    def _get_dimensions(self) -> Dimensions:
        return {"axes": self.space_.axis_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(len(self.centres_), "`centres_` must not be empty")
        require(self.r_ >= 0, f"`r_` must be at least 0; got {self.r_}")


@kernel
def _compute_distances(points: Array, centres: Array, distances: Array) -> None:
    """Fill in Euclidean distances. Unlike a matrix product, this does not depend on the batch."""
    for query in range(len(points)):
        for cluster in range(len(centres)):
            squared_distance = 0.0
            for axis in range(points.shape[1]):
                squared_distance += (points[query, axis] - centres[cluster, axis]) ** 2
            distances[query, cluster] = np.sqrt(squared_distance)


@kernel
def _weight_near_clusters(
    distances: Array, max_distance_ratio: float, cells: Array, weights: Array
) -> None:
    """Fill ``cells`` with the nearest cluster and then the others, and ``weights`` with 1/distance.

    A cluster beyond ``max_distance_ratio`` times the least distance gets weight 0.
    """
    for query in range(len(distances)):
        nearest, min_distance = 0, distances[query, 0]
        for cluster in range(1, distances.shape[1]):
            # Conditional expressions compile without branches. Ties keep the lower index.
            is_nearer = distances[query, cluster] < min_distance * (1 - TIE_TOLERANCE)
            nearest = cluster if is_nearer else nearest
            min_distance = distances[query, cluster] if is_nearer else min_distance
        for column in range(cells.shape[1]):
            # Columns from 1 hold the clusters in index order, skipping the nearest.
            cluster = column - (column <= nearest) if column else nearest
            distance = distances[query, cluster]
            weight = min_distance / distance if distance else 1.0
            cells[query, column] = cluster
            weights[query, column] = (
                weight if distance <= max_distance_ratio * min_distance else 0.0
            )
