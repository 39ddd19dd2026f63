"""Evidence in which some members' outputs are missing.

The method is fitted on, and answers, only complete rows: those with an output from every member.
An aggregator answers the others.
"""

from dataclasses import replace

import numpy as np

from competent._data.outputs import Outputs
from competent.evidence import LEARNING_ROWS, Evidence

# Below the size at which later steps draw samples of their own, so that the method's complete
# rows stay aligned with the aggregator's rows.
_MAX_INCOMPLETE_ROWS = LEARNING_ROWS * 4 // 5
# The method needs this many complete rows and this share of all rows, or else nearly all rows.
_MIN_COMPLETE_ROWS, _MIN_COMPLETE_SHARE, _SUFFICIENT_SHARE = 100, 0.2, 0.8


def subsample_incomplete(evidence: Evidence) -> Evidence:
    """Return a bounded sample of evidence that has missing outputs, and other evidence as it is."""
    return evidence.bounded(_MAX_INCOMPLETE_ROWS) if evidence.outputs.has_failures else evidence


def has_enough_complete_rows(evidence: Evidence) -> bool:
    """Whether the method can be trusted on these rows. If not, the aggregator answers all rows."""
    complete_count = np.count_nonzero(evidence.outputs.is_row_complete)
    required_count = max(_MIN_COMPLETE_ROWS, _MIN_COMPLETE_SHARE * len(evidence))
    return bool(complete_count >= min(required_count, _SUFFICIENT_SHARE * len(evidence)))


def select_complete_rows(evidence: Evidence) -> Evidence:
    """Return the complete rows or, if they are too few, all rows with imputed outputs.

    In the second case the method answers no row, but its fitted parts still exist.
    """
    if not evidence.outputs.has_failures:
        return evidence
    if not has_enough_complete_rows(evidence):
        return impute_evidence(evidence)
    return evidence.take(np.flatnonzero(evidence.outputs.is_row_complete))


def impute_evidence(evidence: Evidence) -> Evidence:
    """Return the evidence with ``impute_outputs`` applied."""
    if not evidence.outputs.has_failures:
        return evidence
    return replace(evidence, outputs=impute_outputs(evidence.outputs, evidence))


def impute_outputs(outputs: Outputs, evidence: Evidence) -> Outputs:
    """Replace each missing output by the class shares, or the mean target, of ``evidence``."""
    return outputs.impute_failures(evidence.mean_target)
