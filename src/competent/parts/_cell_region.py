"""Regions made of fixed cells, such as clusters or tree leaves, whose means can be precomputed."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from scipy import sparse

from competent._inference.neighbors.local import Local
from competent._numerics.scores import normalize_rows
from competent._utils.array_specs import float_array
from competent._utils.types import Array
from competent.parts._base import Region


class CellRegion(Region):
    """A region whose cells each hold many evidence rows. ``fit`` must call ``_set_cell_weights``.

    Attributes
    ----------
    cell_weights_ : sparse array of shape (n_cells, n_rows)
        The weight of each evidence row within each cell. A cell's weights sum to 1.
    """

    has_neighbors = False

    cell_weights_: Annotated[sparse.csr_array, float_array("cells", "rows", min_value=0)]

    def _set_cell_weights(
        self, cells: Array, rows: Array, weights: Array, shape: tuple[int, int]
    ) -> None:
        """Record that evidence row ``rows[i]`` lies in ``cells[i]`` with ``weights[i]``."""
        normalized_weights = weights / np.bincount(cells, weights)[cells]
        indices = cells.astype(np.int32), rows.astype(np.int32)
        self.cell_weights_ = sparse.csr_array((normalized_weights, indices), shape=shape)

    def tabulate(self, values: Array) -> Array:
        cell_means = self.cell_weights_ @ values.reshape(len(values), -1)
        return cell_means.reshape(-1, *values.shape[1:])

    def row_weights(self, local: Local) -> Iterator[tuple[Array, Array]]:
        for cells, weights in zip(local.cells, normalize_rows(local.weights)):
            evidence_weights = weights @ self.cell_weights_[cells]
            rows = np.flatnonzero(evidence_weights)
            rows = rows[np.argsort(-evidence_weights[rows], kind="stable")]
            yield rows, evidence_weights[rows]
