"""Kernel ridge regression with radial kernels, for the pool's kernel members and for ``auto``.

``solve_kernel_ridge`` is exact, in float32, and takes time cubic in the rows. ``NystromRidge``
restricts the expansion to a sample of landmarks (subset of regressors; Williams and Seeger 2001),
so its time is linear in the rows. ``KernelExpansion`` is a fitted model on dense points.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg

from competent._numerics.kernels.landmarks import (
    LandmarkDistances,
    RadialBasisSum,
    apply_radial_kernel,
)
from competent._numerics.kernels.linear import AffineMap
from competent._utils.array_specs import ArraySpec, Dimensions, float32_array, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, require_not_none

LAPLACE_SMOOTHING = 1e-5
"""The Laplace kernel is ``exp(-sqrt(gamma * d**2 + LAPLACE_SMOOTHING))``.

Without it, the square root would magnify the rounding error in the distance between equal rows.
"""

_WEIGHT_BOUNDS = 1e-6, 4  # keep each row's penalty finite, and the float32 system well conditioned
_MAX_COORDINATE = 1e6  # keeps squared distances finite in float32
_MIN_EXPONENT = -100.0  # keeps products of kernel values from being subnormal, which is slow
_NYSTROM_JITTER = 1e-6

# Heuristics that bound the time of metric learning.
_METRIC_ITERATIONS = 5
_METRIC_SAMPLE_ROWS = 1000
_METRIC_PENALTY = 0.01


@dataclass(eq=False, repr=False)
class KernelExpansion(Serializable, type_name="KernelExpansion"):
    """``K(points @ metric, landmarks) @ coefficients + intercepts``.

    ``K`` is ``exp(-gamma * d**2)`` if ``is_gaussian``, and otherwise the smoothed Laplace kernel.
    It is computed in the precision of ``landmarks``.
    """

    landmarks: Annotated[Array, ArraySpec(None, ("landmarks", "axes"), finite=True)]
    gamma: float
    is_gaussian: bool
    coefficients: Annotated[Array, ArraySpec(None, ("landmarks", "classes"), finite=True)]
    intercepts: Annotated[Array, float_array("classes")]
    metric: Annotated[Array, float32_array("axes", "axes")] | None = None

    @classmethod
    def fit_laplace(
        cls, points: Array, targets: Array, weights: Array, penalty: float, metric: Array | None
    ) -> Self:
        """Solve exactly, with each of the float32 ``points`` as a landmark."""
        landmarks = points if metric is None else points @ metric
        gram, gamma = _compute_laplace_gram(landmarks)
        coefficients, intercepts = solve_kernel_ridge(gram, targets, weights, penalty)
        return cls(landmarks, gamma, False, coefficients, intercepts, metric)

    def predict(self, points: Array) -> Array:
        """Return scores of shape (row_count, len(intercepts))."""
        if self.landmarks.dtype == np.float32:
            points = np.maximum(np.minimum(points, _MAX_COORDINATE, dtype=float), -_MAX_COORDINATE)
        return self._basis_sum(points if self.metric is None else self._metric_map(points))

    def scale_outputs(self, factor: float) -> Self:
        return replace(
            self, coefficients=factor * self.coefficients, intercepts=factor * self.intercepts
        )

    @cached_property
    def _metric_map(self) -> AffineMap:
        return AffineMap(require_not_none(self.metric).astype(float))

    @cached_property
    def _basis_sum(self) -> RadialBasisSum:
        distances = LandmarkDistances(self.landmarks)
        smoothing = 0.0 if self.is_gaussian else LAPLACE_SMOOTHING
        is_laplace = not self.is_gaussian
        return RadialBasisSum(
            distances, self.coefficients, self.intercepts, self.gamma, smoothing, is_laplace
        )

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(0 < self.gamma < np.inf, f"`gamma` must be finite and > 0; got {self.gamma}")
        require(len(self.landmarks), "`landmarks` must not be empty")
        dtypes = self.landmarks.dtype.name, self.coefficients.dtype.name
        require(
            dtypes in (("float32", "float32"), ("float64", "float64")),
            f"`landmarks` and `coefficients` must both be float32 or both float64; got {dtypes}",
        )


def solve_kernel_ridge(
    gram: Array, targets: Array, weights: Array, penalty: float
) -> tuple[Array, Array]:
    """Return the dual coefficients and the intercepts. The float32 ``gram`` is overwritten."""
    intercepts = np.average(targets, axis=0, weights=weights)
    return _solve_dual(gram, targets - intercepts, weights, penalty), intercepts


class PenaltyTrial(NamedTuple):
    """The out-of-fold predictions with one ridge penalty, and their loss."""

    penalty: float
    loss: float
    predictions: Array


def search_penalty(
    cross_validate: Callable[[float], PenaltyTrial], penalties: Iterable[float], tolerance: float
) -> PenaltyTrial:
    """Try ``penalties`` in order, until the loss falls by less than the fraction ``tolerance``."""
    trials = map(cross_validate, penalties)
    best = next(trials)
    for trial in trials:
        if trial.loss >= best.loss * (1 - tolerance):
            break
        best = trial
    return best


class _FoldStatistics(NamedTuple):
    rows: Array  # a mask
    design: Array  # kernel values times the square root of the row's weight
    gram: Array
    moments: Array


class NystromRidge:
    """Gaussian kernel ridge regression on fixed landmarks, with fast cross-validation.

    The normal equations are sums over rows, so leaving a fold out is a subtraction.
    """

    def __init__(
        self, points: Array, landmark_rows: Array, targets: Array, weights: Array, folds: Array
    ) -> None:
        """``weights`` must have a mean of 1."""
        self._landmarks, self._landmark_rows = points[landmark_rows], landmark_rows
        self._weights, self._folds = weights, folds
        self._intercepts = weights @ targets / len(weights)
        self._centered_targets = targets - self._intercepts
        self._squared_distances = _compute_squared_distances(points, self._landmarks)
        median = np.median(self._squared_distances[landmark_rows])
        self._distance_unit = median or self._squared_distances.mean() or 1.0

    def fit(
        self, relative_gamma: float, penalties: Iterable[float], tolerance: float
    ) -> tuple[KernelExpansion, PenaltyTrial]:
        """Return the model with the best penalty, and its trial; see ``search_penalty``.

        ``relative_gamma`` is ``gamma`` times the median squared distance between landmarks.
        """
        gamma = relative_gamma / self._distance_unit
        exponents = self._squared_distances * -gamma
        basis = np.exp(exponents.clip(_MIN_EXPONENT, 0.0, out=exponents), out=exponents)
        root_weights, targets = np.sqrt(self._weights)[:, None], self._centered_targets
        folds = []
        for fold in np.unique(self._folds):
            rows = self._folds == fold
            design = basis[rows] * root_weights[rows]
            moments = design.T @ (targets[rows] * root_weights[rows])
            folds.append(_FoldStatistics(rows, design, design.T @ design, moments))
        total_gram = np.sum([fold.gram for fold in folds], axis=0)
        total_moments = np.sum([fold.moments for fold in folds], axis=0)
        identity = np.eye(len(total_gram))
        regularizer = basis[self._landmark_rows] + _NYSTROM_JITTER * identity
        # Covers the rounding error of the subtraction, which could make the matrix indefinite.
        rounding_margin = 1e-12 * total_gram.trace() * identity

        def solve(gram: Array, moments: Array, penalty: float) -> Array:
            matrix = gram + penalty * regularizer + rounding_margin
            factor = linalg.cho_factor(matrix, check_finite=False)
            return linalg.cho_solve(factor, moments, check_finite=False)

        def cross_validate(penalty: float) -> PenaltyTrial:
            predictions = np.empty(targets.shape)
            for fold in folds:
                coefficients = solve(total_gram - fold.gram, total_moments - fold.moments, penalty)
                predictions[fold.rows] = fold.design @ coefficients / root_weights[fold.rows]
            loss = float(self._weights @ ((predictions - targets) ** 2).sum(axis=1))
            return PenaltyTrial(penalty, loss, predictions + self._intercepts)

        best = search_penalty(cross_validate, penalties, tolerance)
        coefficients = solve(total_gram, total_moments, best.penalty)
        return KernelExpansion(self._landmarks, gamma, True, coefficients, self._intercepts), best


def learn_metric(points: Array, y: Array, weights: Array, rng: np.random.Generator) -> Array:
    """Return a linear map that stretches ``points`` along the directions in which ``y`` changes.

    This is a recursive feature machine (Radhakrishnan and others 2024): each iteration fits a
    Laplace kernel to a sample, and takes the average outer product of the fit's gradients. The
    off-diagonal entries are halved, since few rows estimate them poorly.
    """
    metric = np.eye(points.shape[1], dtype=np.float32)
    for _ in range(_METRIC_ITERATIONS):
        rows = rng.permutation(len(y))[:_METRIC_SAMPLE_ROWS]
        mapped = points[rows] @ metric
        gram = _compute_laplace_gram(mapped)[0]
        # The gradient at x is proportional to the sum of c * K / d * (landmark - x), over the
        # landmarks that differ from x.
        distances = -np.log(gram + np.float32(1e-30))
        terms = gram / distances * (distances**2 > 2 * LAPLACE_SMOOTHING)
        terms *= _solve_dual(gram, y[rows] - y[rows].mean(), weights[rows], _METRIC_PENALTY)
        mapped_gradients = terms @ mapped - terms.sum(axis=1)[:, None] * mapped
        gradients = (mapped_gradients @ metric.T).astype(float)
        outer_product = gradients.T @ gradients
        if not outer_product.any():
            break
        shrunk = (outer_product + np.diag(outer_product.diagonal())) / 2
        eigenvalues, eigenvectors = np.linalg.eigh(shrunk)
        stretch = np.sqrt(eigenvalues.clip(0) / eigenvalues.mean())
        metric = (eigenvectors * stretch).astype(np.float32)
    return metric


def _solve_dual(gram: Array, targets: Array, weights: Array, penalty: float) -> Array:
    gram.flat[:: len(gram) + 1] += penalty / weights.clip(*_WEIGHT_BOUNDS)
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    coefficients = linalg.cho_solve(factor, targets.astype(np.float32), check_finite=False)
    return np.ascontiguousarray(coefficients)


def _compute_laplace_gram(points: Array) -> tuple[Array, float]:
    """Return the kernel matrix, and ``gamma``: the inverse of the mean squared distance."""
    gamma = 1 / (2 * float(points.var(axis=0, dtype=float).sum()) + 1e-12)
    padded = LandmarkDistances(points).compute_squared(points)
    apply_radial_kernel(padded, gamma, LAPLACE_SMOOTHING, True)
    return padded[:, : len(points)], gamma


def _compute_squared_distances(points: Array, landmarks: Array) -> Array:
    """Expand ``|x - y|**2`` into one matrix product. Rounding noise around 0 becomes 0."""
    point_terms = [points, np.einsum("nd,nd->n", points, points), np.ones(len(points))]
    landmark_terms = [-2 * landmarks.T, np.ones(len(landmarks)), (landmarks.T**2).sum(axis=0)]
    squared_distances = np.column_stack(point_terms) @ np.vstack(landmark_terms)
    squared_distances[squared_distances < 1e-9] = 0
    return squared_distances
