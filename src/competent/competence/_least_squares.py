"""Locally weighted stacking (LWSE in deskit): non-negative least squares on each query's region.

The solver is the active-set method of Lawson and Hanson (1974), on the normal equations. It is
compiled because there is one small problem for each query.
"""

import numpy as np

from competent._data.tasks.base import Task
from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import normalize_rows
from competent._utils.types import Array
from competent.competence._local_mean import get_local
from competent.evidence import Evidence
from competent.parts import Competence, Queries

# In standard deviations of the target. Farther from 0 the weights sum to 1 anyway, and the normal
# equations would lose precision.
_MAX_TARGET_OFFSET = 300.0

# Tolerances of the solver, a few orders of magnitude above the rounding error of sums near 1.
_MIN_GRADIENT = 1e-11
_GRADIENT_TIE_TOLERANCE = 1e-14
_MIN_PIVOT = 1e-15
_ITERATIONS_PER_MEMBER = 3  # the default limit of scipy.optimize.nnls


class LeastSquares(Competence, type_name="LeastSquares"):
    """The member's weight in the non-negative blend with the least squared error on the region.

    Parameters
    ----------
    by_distance : bool
        Weight neighbours by inverse distance.

    References
    ----------
    The LWSE methods of the deskit library.

    Lawson and Hanson (1974). Solving Least Squares Problems.
    """

    learns = False
    needs_neighbors = True

    def __init__(self, by_distance: bool = False) -> None:
        self.by_distance = by_distance

    def score(self, queries: Queries) -> Array:
        evidence, local = queries.evidence, get_local(queries, self.by_distance)
        member_weights = np.zeros((len(queries), evidence.n_members))
        eligible = queries.eligible
        if eligible is None:
            eligible = np.ones(member_weights.shape, bool)
        _solve_nnls(
            local.cells,
            np.sqrt(normalize_rows(local.weights)),
            evidence.outputs.supports,
            queries.tabulated("targets", _compute_targets),
            _get_target_offset(evidence.task),
            evidence.member_order,
            eligible,
            member_weights,
        )
        return member_weights


def _compute_targets(evidence: Evidence) -> Array:
    return evidence.task.to_target_matrix(evidence.y).astype(np.float64)


def _get_target_offset(task: Task) -> float:
    """Return what undoes the centring of a regression target: LWSE fits no intercept."""
    return min(max(-task.encoded_zero, -_MAX_TARGET_OFFSET), _MAX_TARGET_OFFSET)


@kernel
def _solve_nnls(
    neighbors: Array,
    root_weights: Array,
    supports: Array,
    targets: Array,
    offset: float,
    member_order: Array,
    eligible: Array,
    out: Array,
) -> None:
    """Fill ``out`` with each query's solution of ``min |A x - b|`` subject to ``x >= 0``.

    ``A`` has a row for each neighbour and class, and a column for each member. The first
    ``free_count`` entries of ``free_members`` are those with a positive weight (Lawson and
    Hanson's set P); ``solution`` and the rows of ``gram`` follow that order.
    """
    member_count, class_count = supports.shape[1:]
    equation_count = neighbors.shape[1] * class_count
    max_free_count = min(member_count, equation_count)
    design = np.empty((equation_count, member_count))  # A
    vector = np.empty(equation_count)  # b, and later a column of A
    moments = np.empty(member_count)  # A.T @ b
    gram = np.empty((max_free_count, member_count))  # rows of A.T @ A
    gradient = np.empty(member_count)  # A.T @ (b - A x), the direction of descent
    free_members = np.empty(max_free_count, np.int64)
    solution, candidate = np.empty(max_free_count), np.empty(max_free_count)
    cholesky = np.empty((max_free_count, max_free_count))

    for query in range(len(neighbors)):
        for rank in range(neighbors.shape[1]):
            row, root_weight = neighbors[query, rank], root_weights[query, rank]
            for label in range(class_count):
                equation = rank * class_count + label
                vector[equation] = root_weight * (targets[row, label] + offset)
                for member in range(member_count):
                    design[equation, member] = root_weight * (supports[row, member, label] + offset)
        _multiply_transposed(design, vector, moments)

        free_count = 0
        for _ in range(_ITERATIONS_PER_MEMBER * member_count):
            for member in range(member_count):
                gradient[member] = moments[member] if eligible[query, member] else -np.inf
            for index in range(free_count):
                for member in range(member_count):
                    gradient[member] -= solution[index] * gram[index, member]
                gradient[free_members[index]] = -np.inf

            max_gradient, entering = _MIN_GRADIENT, -1
            for member in member_order:
                if gradient[member] > max_gradient + _GRADIENT_TIE_TOLERANCE:
                    max_gradient, entering = gradient[member], member
            if entering < 0 or free_count == max_free_count:
                break

            for equation in range(equation_count):
                vector[equation] = design[equation, entering]
            _multiply_transposed(design, vector, gram[free_count])
            free_members[free_count], solution[free_count] = entering, 0.0
            free_count = _solve_free_set(
                gram, moments, free_members, free_count + 1, solution, candidate, cholesky
            )
            if free_count and free_members[free_count - 1] != entering:
                break  # rounding removed the new member again, so it would enter forever

        for index in range(free_count):
            out[query, free_members[index]] = solution[index]


@kernel
def _multiply_transposed(matrix: Array, vector: Array, out: Array) -> None:
    """Fill ``out`` with ``matrix.T @ vector``."""
    for column in range(len(out)):
        out[column] = 0.0
    for row in range(len(vector)):
        value = vector[row]
        if value:
            for column in range(len(out)):
                out[column] += value * matrix[row, column]


@kernel
def _solve_free_set(
    gram: Array,
    moments: Array,
    free_members: Array,
    free_count: int,
    solution: Array,
    candidate: Array,
    cholesky: Array,
) -> int:
    """Move ``solution`` to the least-squares weights of the free members (the inner loop).

    A member whose weight reaches 0 on the way is removed. Returns the new ``free_count``.
    ``candidate`` and ``cholesky`` are work arrays.
    """
    while free_count:
        # Cholesky factorization and forward substitution, row by row.
        for i in range(free_count):
            remainder = moments[free_members[i]]
            for j in range(i + 1):
                entry = gram[i, free_members[j]]
                for k in range(j):
                    entry -= cholesky[i, k] * cholesky[j, k]
                if j < i:
                    cholesky[i, j] = entry / cholesky[j, j]
                    remainder -= cholesky[i, j] * candidate[j]
                else:
                    cholesky[i, i] = np.sqrt(max(entry, _MIN_PIVOT))
            candidate[i] = remainder / cholesky[i, i]

        # Back substitution, and the longest step toward `candidate` that stays non-negative.
        step, blocking_index = 1.0, -1
        for i in range(free_count - 1, -1, -1):
            for j in range(i + 1, free_count):
                candidate[i] -= cholesky[j, i] * candidate[j]
            candidate[i] /= cholesky[i, i]
            if candidate[i] < 0 and solution[i] <= step * (solution[i] - candidate[i]):
                step, blocking_index = solution[i] / (solution[i] - candidate[i]), i
        for i in range(free_count):
            solution[i] = max(solution[i] + step * (candidate[i] - solution[i]), 0.0)
        if blocking_index < 0:
            break

        free_count -= 1
        for i in range(blocking_index, free_count):
            free_members[i], solution[i] = free_members[i + 1], solution[i + 1]
            for member in range(gram.shape[1]):
                gram[i, member] = gram[i + 1, member]
    return free_count
