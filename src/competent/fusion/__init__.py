"""Fusion rules: from the selected members' outputs to class probabilities."""

from competent.auto import Corrected
from competent.fusion._fixed_rules import Borda, Mean, OrderStatistic, Product
from competent.fusion._hardness import HardnessSwitch
from competent.fusion._label_counts import BehaviorKnowledge, NaiveBayes
from competent.fusion._stacking import LinearStacking, Stacking
from competent.fusion._templates import DecisionTemplates, DempsterShafer
from competent.fusion._voting import Vote, Winner
from competent.parts import Fusion

__all__ = [
    "BehaviorKnowledge",
    "Borda",
    "Corrected",
    "DecisionTemplates",
    "DempsterShafer",
    "Fusion",
    "HardnessSwitch",
    "LinearStacking",
    "Mean",
    "NaiveBayes",
    "OrderStatistic",
    "Product",
    "Stacking",
    "Vote",
    "Winner",
]
