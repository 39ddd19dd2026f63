"""The k nearest evidence rows as a region, and the MCB filter (Giacinto and Roli 2001)."""

import warnings
from copy import copy
from typing import Literal, Self

import numpy as np
from sklearn.base import clone

from competent._inference.neighbors.local import Local
from competent._inference.neighbors.metric_space import METRICS, Metric, MetricSpace
from competent._numerics.kernels.jit import kernel
from competent._utils.array_specs import Dimensions, require
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_choice, check_count, check_range
from competent.evidence import Evidence
from competent.parts import Part, Queries, Region
from competent.regions._dann import find_adaptive_neighbors

DEFAULT_K = 7  # as in DESlib
_K_CANDIDATES = [*range(1, 16), 17, 19, 21, 25, 30, 35, 40, 50]  # coarser as k grows, to save time


class Neighbors(Region, type_name="Neighbors"):
    """The k nearest evidence rows. A parameter that is None takes the method's value.

    Parameters
    ----------
    k : int or "auto"
        "auto" tries 1 to 50 and keeps the least leave-one-out error. Most methods use 7.
    metric : {"l1", "l2", "cosine", "mahalanobis", "dann"}
        "dann" stretches each neighbourhood along the class boundary (Hastie and Tibshirani 1996).
    scale : bool
        Standardize the features first.
    among : {"features", "outputs"}
        Search in the feature space or in the decision space (the members' supports). Input that
        is not a table always uses the outputs.
    similarity : float
        The multiple classifier behaviour (MCB) filter: keep the neighbours on which at least this
        share of the members predict what they predict for the query. 0 keeps all, and so does a
        filter that none would pass.

    Attributes
    ----------
    k_ : int
        The value of ``k`` that was used.

    References
    ----------
    Hastie and Tibshirani (1996). Discriminant adaptive nearest neighbor classification.

    Giacinto and Roli (2001). Dynamic classifier selection based on multiple classifier behaviour.

    Examples
    --------
    >>> from competent import DynamicClassifier, Neighbors
    >>> model = DynamicClassifier(method="lao", region=Neighbors(15, metric="cosine"))
    """

    learns = False

    k_: int
    space_: MetricSpace

    def __init__(
        self,
        k: int | Literal["auto"] | None = None,
        metric: Metric | Literal["dann"] | None = None,
        scale: bool = True,
        among: Literal["features", "outputs"] | None = None,
        similarity: float | None = None,
    ) -> None:
        self.k = k
        self.metric = metric
        self.scale = scale
        self.among = among
        self.similarity = similarity

    @property
    def reads_outputs(self) -> bool:  # type: ignore[override]
        """Whether the search or its filter needs the members' outputs."""
        searches_outputs = hasattr(self, "space_") and self.space_.table is None
        return searches_outputs or bool(self.similarity)

    @property
    def needs_classes(self) -> bool:  # type: ignore[override]
        """True with the MCB filter, which compares labels, and with the DANN metric."""
        return bool(self.similarity) or self.metric == "dann"

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        metric, among = self.metric or "l2", self.among or "features"
        check_choice("metric", metric, [*METRICS, "dann"])
        check_choice("among", among, ["features", "outputs"])
        check_range("similarity", self.similarity or 0, 0, 1)
        self.k_ = self._resolve_k(len(evidence))
        if metric == "dann":
            self.space_ = evidence.space("l2", self.scale, among)
            self.space_.require_dense(self.space_.points, "metric='dann'")
        else:
            self.space_ = evidence.space(metric, self.scale, among)
            self.space_.get_index(self.k_)  # built now, not in the first prediction
        return self

    def variants(self) -> list[Self]:
        if self.k != "auto":
            return [self]
        variants = [copy(self) for k in _K_CANDIDATES if k <= self.k_]
        for variant, k in zip(variants, _K_CANDIDATES):
            variant.k_ = k
        return variants

    def find(self, queries: Queries) -> Local:
        evidence = queries.evidence
        if self.metric == "dann":
            rows, distances = find_adaptive_neighbors(
                self.space_.points, evidence, queries.points(self.space_), self.k_, queries.own
            )
        else:
            rows, distances = queries.nearest(self.space_, self.k_)
        weights = evidence.weights[rows]
        if self.similarity:
            min_matches = self.similarity * evidence.n_members - TIE_TOLERANCE
            query_labels = queries.outputs.labels
            _apply_mcb_filter(rows, evidence.outputs.labels, query_labels, min_matches, weights)
        return Local(rows, weights, distances)

    def _resolve_k(self, row_count: int) -> int:
        """Return the number of neighbours; for ``k="auto"``, the largest that may be tried."""
        if self.k == "auto":
            return min(_K_CANDIDATES[-1], max(row_count - 1, 1))
        k = check_count("k", DEFAULT_K if self.k is None else self.k)
        if k > row_count:
            warnings.warn(
                f"k={k} exceeds the {row_count} evidence rows, so all of them are used; "
                "lower k or pass more rows.",
                stacklevel=3,
            )
        return min(k, row_count)

    @property
    def _is_tuned(self) -> bool:
        return self.k == "auto"

    def _clone_for_set_params(self) -> Self:
        return type(self)()

    def _inherit_defaults(self, original: Part | None) -> Self:
        if not isinstance(original, Neighbors):
            return self
        unset_names = [name for name, value in self.get_params().items() if value is None]
        return clone(self).set_params(**{name: getattr(original, name) for name in unset_names})

    def _validate_state(self, dimensions: Dimensions) -> None:
        row_count = self.space_.row_count
        require(1 <= self.k_ <= row_count, f"`k_` must be from 1 to {row_count}; got {self.k_}")


def fit_fallback_neighbors(evidence: Evidence, region: Region | None) -> Neighbors | None:
    """Fit a separate search for a part that needs neighbours; None if ``region`` finds them."""
    if region is not None and region.has_neighbors:
        return None
    return Neighbors(min(DEFAULT_K, len(evidence))).fit(evidence)


def find_neighbors(queries: Queries, fallback: Neighbors | None) -> Local:
    """Return each query's neighbours, given the result of ``fit_fallback_neighbors``."""
    return queries.local if fallback is None else fallback.find(queries)


@kernel
def _apply_mcb_filter(
    neighbors: Array,
    evidence_labels: Array,
    query_labels: Array,
    min_matches: float,
    weights: Array,
) -> None:
    """Zero the weights of neighbours with under ``min_matches`` equal labels, unless all fail."""
    is_similar = np.empty(neighbors.shape[1], np.bool_)
    for query in range(len(neighbors)):
        has_similar = False
        for rank in range(neighbors.shape[1]):
            row, match_count = neighbors[query, rank], 0
            for member in range(query_labels.shape[1]):
                match_count += evidence_labels[row, member] == query_labels[query, member]
            is_similar[rank] = match_count >= min_matches
            has_similar |= is_similar[rank]
        for rank in range(neighbors.shape[1]):
            weights[query, rank] *= is_similar[rank] or not has_similar
