"""The six self-tuning classifiers of paper A, as scikit-learn estimators.

They are quadratic discriminant analysis, least-squares classification, the nearest centroid,
k nearest neighbours, Parzen windows and naive Bayes on bins.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from competent._inference.neighbors.local import Local
from competent._numerics.kernels.neighbor_index import NeighborIndex, build_index
from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot, normalize_with_ties
from competent._utils.array_specs import (
    Dimensions,
    any_array,
    bool_array,
    float_array,
    index_array,
    require,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Estimator, InputData
from competent._utils.validation import check_count, check_range

__all__ = [
    "BinnedNaiveBayes",
    "Fisher",
    "NearestMean",
    "NearestNeighbors",
    "Parzen",
    "Quadratic",
    "paper_a_pool",
]

_VALIDATION_OPTIONS = {"dtype": np.float64, "order": "C", "force_writeable": True}
_MAX_TUNING_ROWS = 2000  # bounds the time of leave-one-out tuning
_MAX_K = 50
_MIN_DISTANCE = 1e-3  # caps the weight of a neighbour that equals the query
_BANDWIDTH_FACTORS = 2.0 ** np.arange(3, -4, -1)  # the widest comes first, and wins a tie
_BLOCK_DISTANCE_COUNT = 2**20  # 8 MB
_MIN_EXPONENT = -700  # below it ``exp`` gives subnormal numbers, which are slow


class _PaperAClassifier(Serializable, ClassifierMixin, BaseEstimator, ABC):
    """Validates the input, and normalizes a subclass's supports into probabilities."""

    classes_: Annotated[Array, any_array("classes")]
    n_features_in_: int

    def fit(self, X: InputData, y: ArrayLike) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Numeric features without missing values.
        y : array of shape (n_rows,)
            The labels.

        Returns
        -------
        self
        """
        points, labels = validate_data(self, X, y, **_VALIDATION_OPTIONS)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._fit_encoded(points, codes, encode_one_hot(codes, len(self.classes_)))
        return self

    def predict_proba(self, X: InputData) -> Array:
        """Return each class's support, normalized to sum to 1.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Numeric features without missing values.

        Returns
        -------
        array of shape (n_rows, n_classes)
            With columns in the order of ``classes_``.
        """
        check_is_fitted(self)
        points = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return normalize_with_ties(self._compute_support(points))

    def predict(self, X: InputData) -> Array:
        """Return the class with the largest support; the first of several.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Numeric features without missing values.

        Returns
        -------
        array of shape (n_rows,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @abstractmethod
    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        """Fit on class indices ``y``, which ``one_hot_labels`` has as a boolean matrix."""

    @abstractmethod
    def _compute_support(self, X: Array) -> Array:
        """Return non-negative scores of shape (n_rows, n_classes)."""

    def _get_dimensions(self) -> Dimensions:
        return {"columns": self.n_features_in_}


class Quadratic(_PaperAClassifier, type_name="Quadratic"):
    """The quadratic Bayes normal classifier (QBNC).

    Parameters
    ----------
    shrinkage : float
        This fraction of each feature's overall variance is added to every class's variance.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    means_: Annotated[Array, float_array("classes", "columns")]
    offsets_: Annotated[Array, float_array("classes")]
    whitening_: Annotated[Array, float_array("classes", "columns", "columns")]

    def __init__(self, shrinkage: float = 1e-6) -> None:
        self.shrinkage = shrinkage

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        variances = np.where(np.ptp(X, axis=0) > 0, X.var(axis=0), 1.0)
        ridge = np.diag(check_range("shrinkage", self.shrinkage, 1e-12, np.inf) * variances)
        self.means_ = _compute_class_means(X, one_hot_labels)
        self.offsets_ = np.log(one_hot_labels.sum(axis=0) / len(X))
        self.whitening_ = np.empty((len(self.means_), *ridge.shape))
        for label, mean in enumerate(self.means_):
            centered = X[y == label] - mean
            covariance = centered.T @ centered / max(len(centered) - 1, 1) + ridge
            factor = np.linalg.cholesky(covariance)
            inverse_factor = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
            self.whitening_[label] = inverse_factor.T
            self.offsets_[label] -= np.log(factor.diagonal()).sum()  # half the log determinant

    def _compute_support(self, X: Array) -> Array:
        squared_distances = [
            (((X - mean) @ whitening) ** 2).sum(axis=1)
            for mean, whitening in zip(self.means_, self.whitening_)
        ]
        return softmax(self.offsets_ - np.column_stack(squared_distances) / 2)


class Fisher(_PaperAClassifier, type_name="Fisher"):
    """Fisher's least-squares linear classifier; a pseudo-inverse handles singular data.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    mean_: Annotated[Array, float_array("columns")]
    priors_: Annotated[Array, float_array("classes")]
    weights_: Annotated[Array, float_array("columns", "classes")]

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        self.mean_, self.priors_ = X.mean(axis=0), one_hot_labels.mean(axis=0)
        self.weights_ = np.linalg.lstsq(X - self.mean_, one_hot_labels - self.priors_)[0]

    def _compute_support(self, X: Array) -> Array:
        return np.maximum(self.priors_ + (X - self.mean_) @ self.weights_, 0)


class NearestMean(_PaperAClassifier, type_name="NearestMean"):
    """The class with the nearest mean, without priors.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    means_: Annotated[Array, float_array("classes", "columns")]
    variance_: float

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        self.means_ = _compute_class_means(X, one_hot_labels)
        self.variance_ = float(((X - self.means_[y]) ** 2).mean())

    def _compute_support(self, X: Array) -> Array:
        from scipy.spatial.distance import cdist

        squared_distances = cdist(X, self.means_, "sqeuclidean")
        if not self.variance_:
            return np.eye(len(self.means_))[squared_distances.argmin(axis=1)]
        return softmax(-squared_distances / (2 * self.variance_))


class NearestNeighbors(_PaperAClassifier, type_name="NearestNeighbors"):
    """The class proportions among the k nearest training rows.

    Parameters
    ----------
    k : int or None
        None minimizes the leave-one-out error from 1 to 50; ``k_`` holds it.
    by_distance : bool
        Weight rows by inverse distance, and tune k for the Brier score.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    points_: Annotated[Array, float_array("rows", "columns")]
    one_hot_labels_: Annotated[Array, bool_array("rows", "classes")]
    k_: int

    def __init__(self, k: int | None = None, by_distance: bool = False) -> None:
        self.k = k
        self.by_distance = by_distance

    @cached_property
    def _index(self) -> NeighborIndex:
        return build_index(self.points_, "l2", max(self.k or 0, _MAX_K + 1))

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        self.__dict__.pop("_index", None)  # it belongs to an earlier fit
        self.points_, self.one_hot_labels_ = X.copy(), one_hot_labels
        if self.k is not None:
            self.k_ = min(check_count("k", self.k), len(X))
        else:
            self.k_ = self._tune_k(y) if len(X) > 1 else 1

    def _tune_k(self, y: Array) -> int:
        rows = _sample_tuning_rows(len(y))
        neighbors, distances = self._index.find_nearest_excluding(
            self.points_[rows], min(_MAX_K, len(y) - 1), rows
        )
        weights, targets = self._compute_weights(distances), self.one_hot_labels_[rows]
        votes, losses = np.zeros(targets.shape), []
        for rank in range(neighbors.shape[1]):
            votes[np.arange(len(rows)), y[neighbors[:, rank]]] += weights[:, rank]
            if self.by_distance:
                losses.append(((normalize_with_ties(votes) - targets) ** 2).sum().round(9))
            else:
                losses.append((votes.argmax(axis=1) != y[rows]).sum())
        return int(np.argmin(losses)) + 1

    def _compute_weights(self, distances: Array) -> Array:
        if self.by_distance:
            return 1 / np.maximum(distances, _MIN_DISTANCE)
        return np.ones(distances.shape)

    def _compute_support(self, X: Array) -> Array:
        neighbors, distances = self._index.find_nearest(X, self.k_)
        return Local(neighbors, self._compute_weights(distances)).mean(self.one_hot_labels_)

    def _validate_state(self, dimensions: Dimensions) -> None:
        row_count = len(self.points_)
        require(1 <= self.k_ <= row_count, f"`k_` must be from 1 to {row_count}; got {self.k_}")


class Parzen(_PaperAClassifier, type_name="Parzen"):
    """The sum of Gaussian windows around each class's training rows.

    Parameters
    ----------
    h : float or None
        The bandwidth. None minimizes the leave-one-out error over seven values around the
        median distance between nearest distinct rows; ``h_`` holds it.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    points_: Annotated[Array, float_array("rows", "columns")]
    one_hot_labels_: Annotated[Array, float_array("rows", "classes")]
    h_: float

    def __init__(self, h: float | None = None) -> None:
        self.h = h

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        self.points_, self.one_hot_labels_ = X.copy(), one_hot_labels.astype(float)
        if self.h is None:
            self.h_ = self._tune_bandwidth(y)
        else:
            self.h_ = check_range("h", self.h, 1e-150, np.inf)  # its square must not underflow

    def _tune_bandwidth(self, y: Array) -> float:
        from scipy.spatial.distance import cdist

        bandwidths = _compute_median_neighbor_distance(self.points_) * _BANDWIDTH_FACTORS
        if len(y) == 1:
            return float(bandwidths[0])
        tuning_rows, error_counts = _sample_tuning_rows(len(y)), np.zeros(len(bandwidths))
        for block in self._iterate_blocks(len(tuning_rows)):
            rows = tuning_rows[block]
            squared_distances = cdist(self.points_[rows], self.points_, "sqeuclidean")
            squared_distances[np.arange(len(rows)), rows] = np.inf  # leaves each row out
            for index, bandwidth in enumerate(bandwidths):
                predictions = self._sum_windows(squared_distances, bandwidth).argmax(axis=1)
                error_counts[index] += (predictions != y[rows]).sum()
        return float(bandwidths[error_counts.argmin()])

    def _iterate_blocks(self, row_count: int) -> Iterator[slice]:
        return gen_batches(row_count, max(1, _BLOCK_DISTANCE_COUNT // len(self.points_)))

    def _sum_windows(self, squared_distances: Array, bandwidth: float) -> Array:
        """Return each class's density relative to the nearest window, which cannot underflow."""
        nearest = squared_distances.min(axis=1, keepdims=True)
        exponents = (nearest - squared_distances) / (2 * bandwidth * bandwidth)
        return np.exp(np.maximum(exponents, _MIN_EXPONENT)) @ self.one_hot_labels_

    def _compute_support(self, X: Array) -> Array:
        from scipy.spatial.distance import cdist

        supports = [
            self._sum_windows(cdist(X[block], self.points_, "sqeuclidean"), self.h_)
            for block in self._iterate_blocks(len(X))
        ]
        return np.concatenate(supports)


class BinnedNaiveBayes(_PaperAClassifier, type_name="BinnedNaiveBayes"):
    """Naive Bayes on bins of equal width.

    Parameters
    ----------
    n_bins : int
        The number of bins of each feature.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    features_: Annotated[Array, index_array("varying", upper_bound="columns")]
    minima_: Annotated[Array, float_array("varying")]
    ranges_: Annotated[Array, float_array("varying")]
    log_likelihood_: Annotated[Array, float_array("varying", "bins", "classes")]
    log_prior_: Annotated[Array, float_array("classes")]

    def __init__(self, n_bins: int = 10) -> None:
        self.n_bins = n_bins

    def _fit_encoded(self, X: Array, y: Array, one_hot_labels: Array) -> None:
        bin_count, class_counts = check_count("n_bins", self.n_bins), one_hot_labels.sum(axis=0)
        ranges = np.ptp(X, axis=0)
        self.features_ = np.flatnonzero(ranges)
        self.minima_, self.ranges_ = X.min(axis=0)[self.features_], ranges[self.features_]
        counts = np.zeros((len(self.features_), bin_count, len(class_counts)))
        np.add.at(counts, (np.arange(len(counts)), self._assign_bins(X), y[:, None]), 1)
        self.log_likelihood_ = np.log(
            (counts + 1) / (class_counts + bin_count)
        )  # Laplace smoothing
        self.log_prior_ = np.log(class_counts / len(X))

    def _assign_bins(self, X: Array) -> Array:
        positions = (X[:, self.features_] - self.minima_) / self.ranges_ * self.n_bins
        return positions.clip(0, self.n_bins - 1).astype(np.int64)

    def _compute_support(self, X: Array) -> Array:
        log_joint = np.tile(self.log_prior_, (len(X), 1))
        for log_likelihood, bins in zip(self.log_likelihood_, self._assign_bins(X).T):
            log_joint += log_likelihood[bins]
        return softmax(log_joint)

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            dimensions["bins"] == self.n_bins,
            f"`log_likelihood_` must have n_bins={self.n_bins} bins; got {dimensions['bins']}",
        )


def paper_a_pool() -> list[tuple[str, Estimator]]:
    """Return the six classifiers, named and unfitted.

    Returns
    -------
    list of (str, estimator)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".

    Examples
    --------
    >>> from competent.classifiers import paper_a_pool
    >>> [name for name, _ in paper_a_pool()]
    ['qbnc', 'fisher', 'nearest-mean', 'neighbors', 'parzen', 'bayes']
    """
    return [
        ("qbnc", Quadratic()),
        ("fisher", Fisher()),
        ("nearest-mean", NearestMean()),
        ("neighbors", NearestNeighbors()),
        ("parzen", Parzen()),
        ("bayes", BinnedNaiveBayes()),
    ]


def _compute_class_means(X: Array, one_hot_labels: Array) -> Array:
    return one_hot_labels.T @ X / one_hot_labels.sum(axis=0)[:, None]


def _compute_median_neighbor_distance(points: Array) -> float:
    """Return the median distance from a row to the nearest different one; 1 if all are equal."""
    distinct, inverse = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) == 1:
        return 1.0
    _, distances = build_index(distinct).find_nearest(distinct, 2)  # the first is the row itself
    return float(np.median(distances[inverse.ravel(), 1]))


def _sample_tuning_rows(row_count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(row_count)[:_MAX_TUNING_ROWS])
