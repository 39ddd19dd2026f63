"""Selection by accuracy and diversity: DES-KNN and DES-Clustering (Soares and others 2006).

Diversity is measured by the double fault: the share of the region on which two members both err.
"""

from itertools import pairwise
from typing import Annotated, Self

import numpy as np

from competent._inference.neighbors.local import Local
from competent._numerics.kernels.jit import kernel
from competent._utils.array_specs import float_array
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_range
from competent.competence._local_mean import LocalMean
from competent.evidence import Evidence
from competent.parts import Queries, Region, Selection
from competent.regions import Clusters
from competent.selection._ranking import find_kth_largest, select_top_k, share_to_count


class Diverse(Selection, type_name="Diverse"):
    """Shortlist the most competent members, then keep those with the fewest double faults.

    Parameters
    ----------
    accurate : float
        The share of the pool on the shortlist, rounded down.
    diverse : float
        The share of the pool that is kept, rounded up.

    References
    ----------
    Soares, Santana, Canuto and de Souto (2006). Using accuracy and diversity to select classifiers
    to build ensembles.
    """

    learns = False
    needs_classes = True

    # One matrix for each cluster. Empty for neighbours, whose double faults depend on the query.
    double_faults_: list[Annotated[Array, float_array("members", "members")]]

    def __init__(self, accurate: float = 0.5, diverse: float = 0.3) -> None:
        self.accurate = accurate
        self.diverse = diverse

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_range("accurate", self.accurate, 0, 1)
        check_range("diverse", self.diverse, 0, 1)
        if isinstance(region, Clusters):
            self.double_faults_ = _compute_cluster_double_faults(evidence, region)
        elif region is not None and region.has_neighbors:
            self.double_faults_ = []
        else:
            raise ValueError(f"Diverse needs Neighbors or Clusters as its region; got {region}.")
        return self

    def select(self, queries: Queries) -> Array:
        if len(queries) == 1 or not self._depends_on_cluster_only(queries):
            return self._select_each_row(queries)
        # Select for one representative row of each cluster, and copy its result to the others.
        clusters = queries.local.cells[:, 0]
        representatives = np.zeros(len(self.double_faults_), np.int64)
        representatives[clusters] = np.arange(len(queries))
        return self._select_each_row(queries.take(representatives)).take(clusters, axis=0)

    @property
    def _reads_competence(self) -> bool:
        return not self.double_faults_  # with clusters, only a few rows may need theirs

    def _depends_on_cluster_only(self, queries: Queries) -> bool:
        return (
            bool(self.double_faults_)
            and queries.local.cells.shape[1] == 1
            and queries.eligible is None
            and isinstance(queries.parts.competence, LocalMean)
        )

    def _select_each_row(self, queries: Queries) -> Array:
        member_order = queries.evidence.member_order
        shortlist_sizes = share_to_count(queries, self.accurate)
        kept_counts = np.minimum(share_to_count(queries, self.diverse, np.ceil), shortlist_sizes)
        shortlist = select_top_k(queries.competence, shortlist_sizes, member_order)
        double_faults = self._sum_double_faults(queries.evidence, queries.local, shortlist)
        diversity = np.where(shortlist > 0, -double_faults, -np.inf)
        cutoffs = find_kth_largest(diversity, kept_counts)
        _break_ties_by_competence(diversity, cutoffs, queries.competence)
        return select_top_k(diversity, kept_counts, member_order)

    def _sum_double_faults(self, evidence: Evidence, local: Local, shortlist: Array) -> Array:
        """Return each member's double faults with the rest of the shortlist."""
        totals = np.zeros(shortlist.shape)
        if self.double_faults_:
            for cluster, double_faults in enumerate(self.double_faults_):
                is_in_cluster = local.cells[:, 0] == cluster
                totals[is_in_cluster] = shortlist[is_in_cluster] @ double_faults
        else:
            is_correct = evidence.right.view(np.uint8)
            _sum_neighbor_double_faults(local.cells, local.weights, is_correct, shortlist, totals)
        return totals


def _compute_cluster_double_faults(evidence: Evidence, clusters: Clusters) -> list[Array]:
    """Return each cluster's pairwise double faults, with a zero diagonal."""
    cell_weights, matrices = clusters.cell_weights_, []
    for start, stop in pairwise(cell_weights.indptr):
        rows, weights = cell_weights.indices[start:stop], cell_weights.data[start:stop]
        weighted_errors = ~evidence.right[rows] * np.sqrt(weights[:, None])
        double_faults = weighted_errors.T @ weighted_errors
        np.fill_diagonal(double_faults, 0)
        matrices.append(double_faults)
    return matrices


@kernel
def _sum_neighbor_double_faults(
    neighbors: Array, weights: Array, is_correct: Array, shortlist: Array, out: Array
) -> None:
    for query in range(len(neighbors)):
        total_weight = 0.0
        for rank in range(neighbors.shape[1]):
            total_weight += weights[query, rank]
        for rank in range(neighbors.shape[1]):
            row, error_count = neighbors[query, rank], 0
            for member in range(is_correct.shape[1]):
                error_count += (shortlist[query, member] > 0) & (is_correct[row, member] == 0)
            # A shortlisted member that errs here has a double fault with each other one that does.
            double_faults = (error_count - 1) * weights[query, rank] / total_weight
            for member in range(is_correct.shape[1]):
                out[query, member] += 0.0 if is_correct[row, member] else double_faults


@kernel
def _break_ties_by_competence(scores: Array, cutoffs: Array, competence: Array) -> None:
    """Replace scores tied with the row's cutoff by the competence, and the others by ±infinity."""
    for query in range(len(scores)):
        for member in range(scores.shape[1]):
            excess = scores[query, member] - cutoffs[query]
            untied_score = np.inf if excess > 0 else -np.inf
            is_tied = abs(excess) <= TIE_TOLERANCE
            scores[query, member] = competence[query, member] if is_tied else untied_score
