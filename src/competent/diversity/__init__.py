"""Ensemble diversity measures (Kuncheva and Whitaker 2003), and data complexity measures.

``right`` is the correctness matrix: boolean, with one row per sample and one column per member.
``correctness`` computes it from labels. Where a formula divides by zero, the docstring gives the
value.
"""

from competent._numerics.label_predictions import correctness
from competent.diversity._data_complexity import Distances, distance_table, instance_hardness
from competent.diversity._member_measures import contribution, deviation
from competent.diversity._pairwise import label_disagreement, pairwise
from competent.diversity._pool_measures import (
    Band,
    coincident_failure,
    correlation,
    difficulty,
    disagreement,
    double_fault,
    edm_band,
    entropy,
    generalized_diversity,
    kappa,
    kohavi_wolpert,
    oracle,
    q_statistic,
    summary,
)
from competent.diversity._subset_search import most_diverse

__all__ = [
    "Band",
    "Distances",
    "coincident_failure",
    "contribution",
    "correctness",
    "correlation",
    "deviation",
    "difficulty",
    "disagreement",
    "distance_table",
    "double_fault",
    "edm_band",
    "entropy",
    "generalized_diversity",
    "instance_hardness",
    "kappa",
    "kohavi_wolpert",
    "label_disagreement",
    "most_diverse",
    "oracle",
    "pairwise",
    "q_statistic",
    "summary",
]
