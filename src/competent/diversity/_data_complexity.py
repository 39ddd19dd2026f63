"""Measures of a data set itself: pairwise distances, and k-disagreeing neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from competent._data.table import Table
from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernels.jit import kernel
from competent._numerics.label_predictions import encode_labels
from competent._utils.types import Array, InputData
from competent._utils.validation import check_count


class Distances(NamedTuple):
    """The mean and standard deviation of distances.

    Attributes
    ----------
    mean, std : float
    """

    mean: float
    std: float


def distance_table(X: InputData) -> Distances:
    """Compute the mean and standard deviation of the Euclidean distance over all pairs of rows.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
        Numeric features. Missing values are replaced by the column's median.

    Returns
    -------
    Distances

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    points = np.array(X, np.float64, order="C")
    if points.ndim != 2 or len(points) < 2:
        raise ValueError(f"X has shape {points.shape}; pass a table of at least two rows.")
    points = np.where(np.isnan(points), np.nanmedian(points, axis=0), points)
    pair_count = len(points) * (len(points) - 1) / 2
    mean = _sum_pairwise_distances(points.T.copy()) / pair_count
    # The mean squared distance over pairs is twice the total sample variance.
    mean_square = 2 * points.var(axis=0, ddof=1).sum()
    return Distances(mean, float(np.sqrt(max(mean_square - mean**2, 0))))


def instance_hardness(X: InputData, y: ArrayLike, k: int = 7) -> Array:
    """Compute, for each row, the fraction of its k nearest neighbours that have another class.

    This is the k-disagreeing neighbours measure (kDN). ``X`` is standardized as for regions.

    Parameters
    ----------
    X : table
        The features, of any column types.
    y : array of shape (n_rows,)
        The true labels.
    k : int
        The number of neighbours, not counting the row itself.

    Returns
    -------
    array of shape (n_rows,)

    References
    ----------
    Smith, Martinez and Giraud-Carrier (2014). An instance level analysis of data complexity.
    """
    table = Table.from_input(X)
    codes = encode_labels(y)[:, 0]
    row_count = len(codes)
    if table.values is None:
        raise ValueError("X has no columns to compute distances on; pass a table.")
    if table.row_count != row_count:
        raise ValueError(f"Unequal lengths: X has {table.row_count} rows, y has {row_count}.")
    if check_count("k", k) >= row_count:
        raise ValueError(f"k={k} must be less than the {row_count} rows of X; lower k.")
    space = MetricSpace.from_table(table.schema, table.values, "l2", True)
    excluded_rows = np.arange(row_count)
    neighbor_indices = space.find_nearest(space.points, k, excluded_rows)[0]
    return (codes[neighbor_indices] != codes[:, None]).mean(axis=1)


@kernel
def _sum_pairwise_distances(columns: Array) -> float:
    """Sum the distances in O(n_rows) memory; ``columns`` has shape (n_features, n_rows)."""
    feature_count, row_count = columns.shape
    total = 0.0
    squared_distances = np.empty(row_count)
    for row in range(row_count):
        for other in range(row):
            squared_distances[other] = 0.0
        for feature in range(feature_count):
            for other in range(row):
                squared_distances[other] += (columns[feature, other] - columns[feature, row]) ** 2
        for other in range(row):
            total += np.sqrt(squared_distances[other])
    return total
