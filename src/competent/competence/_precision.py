"""Local class accuracy (LCA; Woods and others 1997), and its variants MLA and LAP.

Each is the member's local precision for the class that it predicts for the query.
"""

import numpy as np

from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import safe_divide
from competent._utils.types import Array, require_not_none
from competent.competence._local_mean import get_local
from competent.evidence import Evidence
from competent.parts import Competence, Queries

_NO_SUPPORTS = np.empty((0, 0, 0))  # an empty array in place of None, so the kernel compiles once


class LocalPrecision(Competence, type_name="LocalPrecision"):
    """The local precision for the class that the member predicts: local class accuracy (LCA).

    Parameters
    ----------
    by_distance : bool
        Weight neighbours by inverse distance (MLA).
    soft : bool
        Count the member's support for that class instead of its votes (LAP).

    References
    ----------
    Woods, Kegelmeyer and Bowyer (1997). Combination of multiple classifiers using local accuracy
    estimates.

    Smits (2002). Multiple classifier systems for supervised remote sensing image classification
    based on dynamic classifier selection.
    """

    learns = False
    needs_classes = True
    reads_outputs = True

    def __init__(self, by_distance: bool = False, soft: bool = False) -> None:
        self.by_distance = by_distance
        self.soft = soft

    @property
    def needs_probabilities(self) -> bool:  # type: ignore[override]
        """True if ``soft``."""
        return self.soft

    def score(self, queries: Queries) -> Array:
        evidence, local = queries.evidence, get_local(queries, self.by_distance)
        query_labels = queries.outputs.labels
        if not require_not_none(queries.parts.region).has_neighbors:
            counts = local.mean(queries.tabulated(self, self._count_positives))
            precision_by_class = safe_divide(counts[:, 0], counts[:, 1])
            return np.take_along_axis(precision_by_class, query_labels[:, :, None], axis=2)[:, :, 0]
        precision = np.zeros(query_labels.shape)
        _compute_neighbor_precision(
            local.cells,
            local.weights,
            evidence.y,
            evidence.outputs.labels,
            evidence.outputs.supports if self.soft else _NO_SUPPORTS,
            query_labels,
            precision,
        )
        return precision

    def _count_positives(self, evidence: Evidence) -> Array:
        """Return true and predicted positives; shape (n_rows, 2, n_members, n_classes)."""
        outputs, classes = evidence.outputs, np.arange(evidence.n_classes)
        predicted = outputs.supports if self.soft else outputs.labels[:, :, None] == classes
        return np.stack([predicted * (evidence.y[:, None, None] == classes), predicted], axis=1)


@kernel
def _compute_neighbor_precision(
    neighbors: Array,
    weights: Array,
    y: Array,
    evidence_labels: Array,
    evidence_supports: Array,
    query_labels: Array,
    out: Array,
) -> None:
    """Fill ``out``, which holds zeros. Without a predicted positive the precision is 0."""
    member_count = query_labels.shape[1]
    predicted_totals = np.empty(member_count)
    for query in range(len(neighbors)):
        for member in range(member_count):
            predicted_totals[member] = 0.0
        for rank in range(neighbors.shape[1]):
            row, weight = neighbors[query, rank], weights[query, rank]
            true_label = np.int16(y[row])
            for member in range(member_count):
                label = query_labels[query, member]
                if len(evidence_supports):
                    # An unsigned index needs no wraparound check. A failed member's label is
                    # negative; the fallback policy answers its row, so any class will do.
                    predicted = weight * evidence_supports[row, member, np.uint16(max(label, 0))]
                else:
                    predicted = weight if evidence_labels[row, member] == label else 0.0
                predicted_totals[member] += predicted
                out[query, member] += predicted if label == true_label else 0.0
        for member in range(member_count):
            out[query, member] /= predicted_totals[member] if predicted_totals[member] else 1.0
