"""Kernel ridge regression of the one-hot or numeric target, on the dense and sparse features."""

from dataclasses import dataclass, replace

import numpy as np

from competent._inference.encoded import EncodedFeatures
from competent._inference.models import Landmarks, RadialBasisExpansion
from competent._numerics.kernel_ridge import LAPLACE_SMOOTHING, solve_kernel_ridge
from competent._numerics.kernels.landmarks import apply_radial_kernel
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline

_MAX_LANDMARKS = 5000  # the exact solution takes time cubic in them
_MAX_ROWS = 15_000  # beyond it, a model of so small a sample falls behind the other members
_DISTANCE_SAMPLE = np.s_[::7, ::5]  # coprime strides, so that few of the entries are diagonal
_MIN_BANDWIDTH = 0.01


@dataclass(frozen=True)
class KernelRidge(Learner):
    """A Laplace or Gaussian kernel, whose bandwidth is a multiple of the mean pairwise distance."""

    relative_bandwidth: float = 3.0
    penalty: float = 0.01
    is_gaussian: bool = False

    def is_applicable(self, problem: Problem) -> bool:
        return problem.row_count <= _MAX_ROWS

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        model, fold_scores = problem.cross_fit(lambda fold: self._fit(problem, fold), deadline)
        test_rows = problem.test_rows
        factor, fold_predictions = problem.objective.calibrate_scores(
            fold_scores, problem.labels[test_rows], problem.weights[test_rows]
        )
        coefficients = np.float32(factor) * model.coefficients
        scores = replace(model, coefficients=coefficients, offsets=factor * model.offsets)
        return LearnerResult(problem.objective.apply_link(scores), fold_predictions)

    def _fit(self, problem: Problem, fold: Fold) -> RadialBasisExpansion:
        encoded = problem.encoded
        rows, weights = problem.sample_training_rows(fold, _MAX_LANDMARKS)
        landmarks = Landmarks.from_rows(encoded, rows)
        padded = landmarks.distances.compute_squared(encoded.dense[rows], encoded.sparse_rows, rows)
        # A view, which holds squared distances until the kernel is applied in place.
        gram = padded[:, : len(rows)]
        mean_distance = float(np.sqrt(gram[_DISTANCE_SAMPLE]).mean(dtype=float))
        bandwidth = self.relative_bandwidth * mean_distance + _MIN_BANDWIDTH
        apply_radial_kernel(padded, bandwidth**-2, LAPLACE_SMOOTHING, not self.is_gaussian)
        targets = problem.objective.encode_targets(problem.labels[rows])
        coefficients, intercepts = solve_kernel_ridge(gram, targets, weights, self.penalty)
        return RadialBasisExpansion(
            EncodedFeatures(problem.encoder, "dense"),
            EncodedFeatures(problem.encoder, "sparse"),
            landmarks,
            bandwidth,
            self.is_gaussian,
            coefficients,
            intercepts,
        )
