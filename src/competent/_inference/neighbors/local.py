"""Regions of competence: each query's neighbourhood, as a weighted set of cells."""

import numpy as np

from competent._numerics.kernels.forest import Forest
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.scores import make_ones
from competent._utils.types import Array

_MIN_DISTANCE = 1e-12  # under inverse-distance weights, rows at distance 0 dominate equally


class Local:
    """The neighbourhood of each query, as a weighted set of cells.

    A cell is a set of evidence rows: a single row for nearest neighbours, which are listed nearest
    first, and many rows for a cluster or a leaf.

    Parameters
    ----------
    cells : integer array of shape (n_queries, n_cells)
        The indices of the cells.
    weights : array of shape (n_queries, n_cells)
        Their non-negative weights.
    distances : array of shape (n_queries, n_cells) or None
        Their distances from the query, if they are single rows.
    """

    def __init__(self, cells: Array, weights: Array, distances: Array | None = None) -> None:
        self.cells, self.weights, self.distances = cells, weights, distances

    def checked(self, region: object, n_queries: int, n_rows: int) -> Local:
        """Validate the result of a user's region, and convert it to the dtypes that kernels need.

        Parameters
        ----------
        region : Region
            The part that returned it, for error messages.
        n_queries : int
            The expected number of neighbourhoods.
        n_rows : int
            The number of evidence rows.

        Returns
        -------
        Local
            With contiguous arrays of shape (n_queries, n_cells).
        """
        cells = np.ascontiguousarray(self.cells, np.int64)
        if cells.ndim != 2 or len(cells) != n_queries or not cells.size:
            raise ValueError(
                f"{region} must return cells of shape ({n_queries}, n_cells), with n_cells >= 1; "
                f"got {cells.shape}."
            )
        if cells.min() < 0 or cells.max() >= n_rows:
            raise ValueError(
                f"{region} returned a cell outside the {n_rows} evidence rows: its indices run "
                f"from {cells.min()} to {cells.max()}."
            )
        weights = _broadcast_to_float(self.weights, cells.shape)
        distances = _broadcast_to_float(
            1 if self.distances is None else self.distances, cells.shape
        )
        for name, values in (("weight", weights), ("distance", distances)):
            is_invalid = ~np.isfinite(values) | (values < 0)
            if is_invalid.any():
                raise ValueError(
                    f"{region} returned a {name} that is negative or not finite: "
                    f"{values[is_invalid][0]}."
                )
        return Local(cells, weights, distances)

    def mean(self, table: Array) -> Array:
        """Return each query's weighted mean of a table from ``Region.tabulate``.

        Parameters
        ----------
        table : array of shape (n_all_cells, ...)
            One value, or an array of values, for each cell.

        Returns
        -------
        array of shape (n_queries, ...)
        """
        if table.ndim != 2:
            means = self.mean(table.reshape(len(table), -1))
            return means.reshape(len(means), *table.shape[1:])
        if table.dtype == np.bool_:
            table = table.view(np.uint8)
        means = np.empty((len(self.cells), table.shape[1]))
        _compute_weighted_means(self.cells, self.weights, table, means)
        return means

    def by_distance(self) -> Local:
        """Return the same cells, with each weight divided by the distance.

        Returns
        -------
        Local
            Unchanged if the cells have no distances.
        """
        if self.distances is None:
            return self
        return self.reweighted(self.weights / np.maximum(self.distances, _MIN_DISTANCE))

    def reweighted(self, weights: Array) -> Local:
        """Return the same cells with other weights.

        Parameters
        ----------
        weights : array of shape (n_queries, n_cells)
            The new weights.

        Returns
        -------
        Local
        """
        return Local(self.cells, weights, self.distances)

    def class_weights(self, y: Array, n_classes: int) -> Array:
        """Return the total weight of each class among the neighbours of each query.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The class index of each evidence row.
        n_classes : int
            The number of classes.

        Returns
        -------
        array of shape (n_queries, n_classes)
        """
        query_count = len(self.cells)
        flat_indices = y[self.cells] + n_classes * np.arange(query_count)[:, None]
        totals = np.bincount(flat_indices.ravel(), self.weights.ravel(), query_count * n_classes)
        return totals.reshape(query_count, n_classes)


def _broadcast_to_float(values: Array | float, shape: tuple[int, ...]) -> Array:
    return np.array(np.broadcast_to(values, shape), np.float64, order="C")


def find_leaf_regions(forest: Forest, features: Array, tree_weights: Array | None = None) -> Local:
    """Return each row's leaves as its cells.

    ``tree_weights`` has shape (n_rows, n_trees), and is typically an out-of-bag mask.
    """
    leaves = forest.find_leaves(features).T.astype(np.int64, order="C")
    if tree_weights is None:
        return Local(leaves, make_ones(leaves.shape))
    return Local(leaves, np.ascontiguousarray(tree_weights, np.float64))


@noalloc_kernel
def _compute_weighted_means(cells: Array, weights: Array, table: Array, means: Array) -> None:
    """A query whose weights are all 0 gets the mean 0."""
    for query in range(len(cells)):
        total_weight = 0.0
        for column in range(table.shape[1]):
            means[query, column] = 0.0
        for index in range(cells.shape[1]):
            weight, cell = weights[query, index], cells[query, index]
            total_weight += weight
            for column in range(table.shape[1] if weight else 0):
                means[query, column] += weight * table[cell, column]
        if total_weight:
            for column in range(table.shape[1]):
                means[query, column] /= total_weight
