"""The region of competence of one query, as a list of weighted evidence rows."""

from dataclasses import dataclass

import numpy as np

from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Queries


@dataclass(frozen=True, eq=False)
class RowRegion:
    """All arrays have one entry for each row of the region, the nearest or heaviest first."""

    evidence: Evidence
    evidence_indices: Array
    weights: Array
    distances: Array | None = None

    @property
    def rows(self) -> Array:
        """The positions in the data that the user passed."""
        return self.evidence.rows[self.evidence_indices]

    @property
    def index(self) -> Array:
        """The labels in the index of the user's frame, or else the positions."""
        if self.evidence.index is None:
            return self.rows
        return self.evidence.index[self.evidence_indices]

    @property
    def labels(self) -> Array:
        """The targets, as the user passed them."""
        return self.evidence.task.decode(self.evidence.y[self.evidence_indices])

    def to_columns(self, residual_names: list[str]) -> dict[str, Array]:
        """Return this region's part of ``Explanation.evidence``."""
        columns = {
            "evidence_row": self.rows,
            "label": self.labels,
            "weight": self.weights,
            "index": self.index,
        }
        if self.distances is not None:
            columns["distance"] = self.distances
        if self.evidence.global_answer is not None:
            residuals = self.evidence.residual[self.evidence_indices]
            columns.update(zip(residual_names, residuals.T * self.evidence.task.target_scale))
        return columns


def list_row_regions(queries: Queries) -> list[RowRegion]:
    """Return each query's region, which is empty if the method has none."""
    evidence, region = queries.evidence, queries.parts.region
    if region is None:
        return [RowRegion(evidence, np.empty(0, np.int64), np.empty(0))] * len(queries)
    local, regions = queries.local, []
    for query, (indices, weights) in enumerate(region.row_weights(local)):
        distances = None
        if local.distances is not None:
            distances = local.distances[query, local.weights[query] > 0]
        regions.append(RowRegion(evidence, indices, weights, distances))
    return regions
