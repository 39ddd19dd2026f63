"""Cost-sensitive classification with one misclassification cost for each true class.

Costs enter in two equivalent ways (Elkan 2001, The foundations of cost-sensitive learning): as
row weights when a model is fitted or its error is measured, and as factors on the class
probabilities when a label is chosen. ``class_costs=None`` stands for equal costs, and is what
regression passes.
"""

import numpy as np

from competent._numerics.scores import normalize_with_ties
from competent._utils.types import Array

# (exponent, offset) in ``(probabilities + offset) * class_costs ** exponent``, from no adjustment
# to the strongest. The offset lets a costly class win against a member that claims certainty.
# The grid is a heuristic; held-out cost chooses within it.
_ADJUSTMENT_GRID = [(0, 0), (0.5, 0), (1, 0), (1, 0.02), (1, 0.2)]


def weight_rows_by_cost(sample_weights: Array, y: Array, class_costs: Array | None) -> Array:
    """Multiply each row's weight by the cost of its true class ``y``."""
    return sample_weights if class_costs is None else sample_weights * class_costs[y]


def apply_class_costs(probabilities: Array, class_costs: Array | None) -> Array:
    """Return unnormalized scores whose argmax is the label with the least expected cost."""
    return probabilities if class_costs is None else probabilities * class_costs


def fit_cost_adjustment(
    probabilities: Array, y: Array, weights: Array, class_costs: Array
) -> Array | None:
    """Choose how strongly to apply ``class_costs`` to a method's probabilities.

    A fusion that was fitted on cost-weighted rows reflects the costs already, and a fixed rule
    does not. So the strength with the least cost on held-out ``probabilities`` is taken.
    ``weights`` include the costs.

    Returns the factors and offsets for ``apply_cost_adjustment``, of shape (2, n_classes), or
    None if the probabilities are best left as they are.
    """
    adjustments = [
        np.outer([1, offset], class_costs**exponent) for exponent, offset in _ADJUSTMENT_GRID
    ]
    predictions = [_adjust(probabilities, adjustment).argmax(axis=1) for adjustment in adjustments]

    # Smoothing: each class that is ever predicted is charged half an unobserved error.
    mean_other_costs = (class_costs.sum() - class_costs) / (len(class_costs) - 1)
    pseudo_errors = mean_other_costs * weights.sum() / class_costs[y].sum() / 2
    total_costs = [
        weights @ (labels != y) + pseudo_errors[np.unique(labels)].sum() for labels in predictions
    ]
    best_index = int(np.argmin(np.round(total_costs / weights.sum(), 12)))

    best_labels = predictions[best_index]
    if not np.ptp(best_labels) and (best_labels == predictions[-1]).all():
        return adjustments[-1]  # no held-out row supports predicting a cheaper class
    return adjustments[best_index] if best_index else None


def apply_cost_adjustment(probabilities: Array, adjustment: Array) -> Array:
    """Return the probabilities under an adjustment from ``fit_cost_adjustment``."""
    return normalize_with_ties(_adjust(probabilities, adjustment))


def _adjust(probabilities: Array, adjustment: Array) -> Array:
    factors, offsets = adjustment
    return apply_class_costs(probabilities, factors) + offsets
