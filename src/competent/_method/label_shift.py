"""Label shift: correcting predictions when recent rows have other class shares than the evidence.

The task tests for a shift and fits the correction: bias-corrected temperature scaling for classes
(Alexandari, Kundaje and Shrikumar 2020), and an offset and a slope for regression. This module
supplies the row weights and the reference distribution, for a method and for the aggregator of a
routing policy alike.
"""

import numpy as np

from competent._numerics.class_costs import weight_rows_by_cost
from competent._utils.types import Array
from competent.evidence import Evidence


def fit_label_shift(
    evidence: Evidence, predictions: Array, y: Array, sample_weights: Array
) -> Array | None:
    """Fit the correction that ``Task.apply_label_shift`` applies.

    ``predictions``, of shape (n_rows, n_classes), are those of a model fitted on ``evidence``,
    for recent rows with targets ``y``. ``sample_weights`` exclude the class costs, and may have
    any scale. Returns None if there is no row, or if the shift is not significant.
    """
    if not len(y):
        return None
    task = evidence.task
    weights = weight_rows_by_cost(sample_weights, y, evidence.mistake_costs)
    mean_evidence_target = np.average(task.to_target_matrix(evidence.y), 0, evidence.weights)
    return task.fit_label_shift(predictions, y, weights, mean_evidence_target)
