"""Discriminant adaptive nearest neighbours (DANN; Hastie and Tibshirani 1996).

Around each query, a local linear discriminant analysis gives a metric that stretches the
neighbourhood along the class boundary. There is one iteration, with the paper's epsilon of 1.
"""

import numpy as np

from competent._numerics.kernels.neighbor_index import select_k_smallest
from competent._utils.types import Array
from competent.evidence import Evidence

# As in the paper, the metric is fitted on the nearest max(50, n_rows / 5) rows.
_MIN_METRIC_ROWS = 50
_METRIC_ROW_DIVISOR = 5

# Our additions, for degenerate neighbourhoods.
_BANDWIDTH_FACTOR = 1.01  # above 1, so that the farthest row keeps a positive weight
_RIDGE = 1e-3  # added to the within-class covariance, as a share of its mean variance
_NOISE_VARIANCE = 1e-24  # a smaller variance, relative to the squared radius, is rounding noise


def find_adaptive_neighbors(
    points: Array, evidence: Evidence, query_points: Array, k: int, excluded_rows: Array | None
) -> tuple[Array, Array]:
    """Return each query's k nearest ``points`` under its local metric, and their distances.

    Both results have shape (n_queries, k). ``excluded_rows`` has, for leave-one-out, the evidence
    row that each query must not find.
    """
    candidate_count = len(points) - (excluded_rows is not None)
    k = min(k, candidate_count)
    metric_row_count = max(_MIN_METRIC_ROWS, len(points) // _METRIC_ROW_DIVISOR)
    metric_row_count = min(metric_row_count, candidate_count)

    def select_nearest(squared_distances: Array, count: int, query: int) -> tuple[Array, Array]:
        if excluded_rows is not None:
            squared_distances[excluded_rows[query]] = np.inf
        rows, smallest = select_k_smallest(squared_distances[None], count)
        return rows[0], np.sqrt(smallest[0])

    neighbors = np.empty((len(query_points), k), np.int64)
    distances = np.empty((len(query_points), k))
    for query, query_point in enumerate(query_points):
        offsets = points - query_point
        squared_euclidean = np.einsum("nd,nd->n", offsets, offsets)
        rows, radii = select_nearest(squared_euclidean, metric_row_count, query)
        metric = fit_local_metric(offsets[rows], radii, evidence.y[rows], evidence.weights[rows])
        squared_adaptive = np.maximum(np.einsum("nd,nd->n", offsets @ metric, offsets), 0)
        neighbors[query], distances[query] = select_nearest(squared_adaptive, k, query)
    return neighbors, distances


def fit_local_metric(points: Array, distances: Array, y: Array, weights: Array) -> Array:
    """Return the metric ``inv(W) @ B @ inv(W) + inv(W)``, of shape (n_axes, n_axes).

    ``W`` and ``B`` are the within-class and between-class covariances of ``points``, which are
    weighted by a tricube kernel of their ``distances`` from the query.
    """
    row_count, axis_count = points.shape
    bandwidth = _BANDWIDTH_FACTOR * distances.max() or 1
    weights = weights * (1 - (distances / bandwidth) ** 3) ** 3
    weights /= weights.sum()

    present_classes, class_indices = np.unique(y, return_inverse=True)
    weights_by_class = (class_indices == np.arange(len(present_classes))[:, None]) * weights
    class_shares = weights_by_class.sum(axis=1)[:, None]
    class_means = weights_by_class @ points / class_shares
    centered_means = class_means - weights @ points
    between = centered_means.T @ (centered_means * class_shares)

    residuals = points - class_means[class_indices]
    within = residuals.T @ (residuals * weights[:, None])
    if axis_count > row_count:
        within = np.diag(within.diagonal())  # the full matrix would be singular
    total_variance = within.trace()
    if total_variance <= _NOISE_VARIANCE * distances.max() ** 2:
        within = np.eye(axis_count)
    else:
        within = within + _RIDGE * total_variance / axis_count * np.eye(axis_count)

    precision = np.linalg.inv(within)
    return precision @ between @ precision + precision
