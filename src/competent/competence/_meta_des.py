"""META-DES (Cruz and others 2015): a meta-classifier predicts whether a member will be correct.

A (query, member) pair has ``2 * k + k_outputs + 2`` meta-features, in this order:

1. whether the member is correct on each of the k neighbours;
2. its support for each neighbour's true class;
3. its local accuracy;
4. whether it is correct on each of the ``k_outputs`` nearest rows in the decision space;
5. its largest support for the query, in place of the paper's distance to the decision boundary.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils import gen_batches
from sklearn.utils.validation import has_fit_parameter

from competent._inference.neighbors.metric_space import MetricSpace
from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import tally_votes
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.types import Array, Estimator
from competent._utils.validation import check_count, check_range
from competent.evidence import Evidence
from competent.parts import Competence, Parts, Queries, Region

if TYPE_CHECKING:
    from sklearn.naive_bayes import GaussianNB

# Round limits on the time of a fit: about so many (row, member) pairs, within a range of rows.
_TRAINING_PAIR_COUNT = 200_000
_MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS = 500, 5000
_BLOCK_VALUE_COUNT = 2**16  # 512 kB of meta-features at a time


class MetaLearner(Competence, type_name="MetaLearner"):
    """The probability that the member is correct, from a meta-classifier (META-DES).

    Parameters
    ----------
    classifier : estimator or None
        The meta-classifier; Gaussian naive Bayes if None.
    k_outputs : int
        The number of neighbours in the decision space (the members' supports).
    consensus : float
        Train only on rows where the most voted label has less than this share of the votes.

    References
    ----------
    Cruz, Sabourin, Cavalcanti and Ren (2015). META-DES: a dynamic ensemble selection framework
    using meta-learning.
    """

    needs_classes = True
    needs_neighbors = True
    reads_outputs = True

    k_: int
    k_outputs_: int
    space_: MetricSpace
    # At most one of these is set: the user's classifier, or naive Bayes as a polynomial.
    # With neither, there was nothing to learn and every competence is 1.
    model_: Any
    log_odds_coefficients_: Annotated[Array, float_array(3, "features")] | None

    def __init__(
        self, classifier: Estimator | None = None, k_outputs: int = 5, consensus: float = 0.7
    ) -> None:
        self.classifier = classifier
        self.k_outputs = k_outputs
        self.consensus = consensus

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        from sklearn.naive_bayes import GaussianNB

        self.k_outputs_ = min(check_count("k_outputs", self.k_outputs), max(len(evidence) - 1, 1))
        self.space_ = evidence.space(among="outputs")
        self.model_, self.log_odds_coefficients_, self.k_ = None, None, 0
        rows = self._select_training_rows(evidence)
        is_correct = evidence.right[rows].ravel()
        if is_correct.all() or not is_correct.any():
            return self

        queries = Queries.from_evidence(evidence, Parts(region), rows)
        self.k_ = queries.local.cells.shape[1]
        blocks = self._iterate_meta_features(queries)
        features = np.concatenate([_flatten_pairs(block) for _, block in blocks])
        weights = np.repeat(evidence.weights[rows], evidence.n_members)
        if self.classifier is not None:
            model = clone(self.classifier)
            accepts_weights = has_fit_parameter(model, "sample_weight")
            fit_params = {"sample_weight": weights} if accepts_weights else {}
            self.model_ = model.fit(features, is_correct, **fit_params)
        elif features.var(axis=0).max() > 0:
            naive_bayes = GaussianNB().fit(features, is_correct, weights)
            self.log_odds_coefficients_ = _expand_log_odds(naive_bayes)
        return self

    def score(self, queries: Queries) -> Array:
        scores = np.ones((len(queries), queries.evidence.n_members))
        if self.log_odds_coefficients_ is not None:
            for rows, block in self._iterate_meta_features(queries):
                _evaluate_log_odds(block, self.log_odds_coefficients_, scores[rows])
            expit(scores, out=scores)
        elif self.model_ is not None:
            for rows, block in self._iterate_meta_features(queries):
                probabilities = self.model_.predict_proba(_flatten_pairs(block))[:, 1]
                scores[rows] = probabilities.reshape(len(block), -1)
        return scores

    @property
    def _feature_count(self) -> int:
        return 2 * self.k_ + self.k_outputs_ + 2

    def _select_training_rows(self, evidence: Evidence) -> Array:
        """Return a sample of the rows without consensus; of all rows if those have one target."""
        consensus = check_range("consensus", self.consensus, 0, np.inf)
        labels = evidence.outputs.labels
        max_votes = tally_votes(np.ones(labels.shape), labels, evidence.n_classes).max(axis=1)
        # Rounded, so that a product which should be an integer is one.
        rows = np.flatnonzero(max_votes < np.round(consensus * evidence.n_members, 9))
        if len(np.unique(evidence.right[rows])) < 2:
            rows = np.arange(len(evidence))
        row_count = _TRAINING_PAIR_COUNT // evidence.n_members
        row_count = min(max(row_count, _MIN_TRAINING_ROWS), _MAX_TRAINING_ROWS)
        return np.sort(np.random.default_rng(evidence.seed).permutation(rows)[:row_count])

    def _iterate_meta_features(self, queries: Queries) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the queries with their meta-features; axes (query, feature, member)."""
        evidence, local = queries.evidence, queries.local
        neighbors = np.ascontiguousarray(local.cells[:, : self.k_])
        if neighbors.shape[1] < self.k_:
            raise ValueError(
                f"{self} was fitted on regions of {self.k_} rows; got {neighbors.shape[1]}. "
                "The region must always return the same number of rows."
            )
        output_neighbors, _ = queries.nearest(self.space_, self.k_outputs_)
        is_correct, supports = evidence.right.view(np.uint8), queries.outputs.supports
        local_accuracy = local.mean(is_correct)
        block_size = max(1, _BLOCK_VALUE_COUNT // (self._feature_count * evidence.n_members))
        for rows in gen_batches(len(queries), block_size):
            block = np.empty((rows.stop - rows.start, self._feature_count, evidence.n_members))
            _fill_meta_features(
                neighbors[rows],
                output_neighbors[rows],
                is_correct,
                evidence.true_support,
                local_accuracy[rows],
                supports[rows],
                block,
            )
            yield rows, block

    def _get_dimensions(self) -> Dimensions:
        return {"features": self._feature_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(self.k_ >= 0, f"`k_` must be at least 0; got {self.k_}")
        require(
            1 <= self.k_outputs_ <= self.space_.row_count,
            f"`k_outputs_` must be from 1 to {self.space_.row_count}; got {self.k_outputs_}",
        )


def _flatten_pairs(block: Array) -> Array:
    """Return meta-features of shape (n_queries * n_members, n_features)."""
    return block.transpose(0, 2, 1).reshape(-1, block.shape[1])


def _expand_log_odds(model: GaussianNB) -> Array:
    """Return the model's log odds as a quadratic in each feature: row ``p`` is for power ``p``."""
    precisions = 1 / model.var_
    constants = -(model.theta_**2 * precisions + np.log(model.var_)) / 2
    constants[:, 0] += np.log(model.class_prior_)
    # Axes (power, class, feature).
    coefficients = np.stack([constants, model.theta_ * precisions, -precisions / 2])
    return coefficients[:, 1] - coefficients[:, 0]


@kernel
def _fill_meta_features(
    neighbors: Array,
    output_neighbors: Array,
    is_correct: Array,
    true_support: Array,
    local_accuracy: Array,
    supports: Array,
    out: Array,
) -> None:
    k, member_count = neighbors.shape[1], is_correct.shape[1]
    for query in range(len(out)):
        for rank in range(k):
            row = neighbors[query, rank]
            for member in range(member_count):
                out[query, rank, member] = is_correct[row, member]
            for member in range(member_count):
                out[query, k + rank, member] = true_support[row, member]
        for rank in range(output_neighbors.shape[1]):
            row = output_neighbors[query, rank]
            for member in range(member_count):
                out[query, 2 * k + 1 + rank, member] = is_correct[row, member]
        for member in range(member_count):
            max_support = 0.0
            for label in range(supports.shape[2]):
                max_support = max(max_support, supports[query, member, label])
            out[query, 2 * k, member] = local_accuracy[query, member]
            out[query, -1, member] = max_support


@kernel
def _evaluate_log_odds(features: Array, coefficients: Array, out: Array) -> None:
    for query in range(len(out)):
        for member in range(out.shape[1]):
            out[query, member] = 0.0
        for feature in range(features.shape[1]):
            constant = coefficients[0, feature]
            linear = coefficients[1, feature]
            quadratic = coefficients[2, feature]
            for member in range(out.shape[1]):
                value = features[query, feature, member]
                out[query, member] += (quadratic * value + linear) * value + constant
