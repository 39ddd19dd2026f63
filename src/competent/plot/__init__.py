"""Displays in scikit-learn's style: a ``from_...`` method computes, and ``plot`` draws."""

from competent.plot._diagnostics import CalibrationDisplay, CostDisplay, RiskCoverageDisplay
from competent.plot._members import DiversityDisplay, TrustDisplay
from competent.plot._scores import CriticalDifferenceDisplay, KDisplay, ScoreDisplay

__all__ = [
    "CalibrationDisplay",
    "CostDisplay",
    "CriticalDifferenceDisplay",
    "DiversityDisplay",
    "KDisplay",
    "RiskCoverageDisplay",
    "ScoreDisplay",
    "TrustDisplay",
]
