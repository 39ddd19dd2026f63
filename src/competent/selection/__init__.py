"""Selection rules: which members predict a query, and with what weight."""

from competent.parts import Selection
from competent.selection._by_competence import Above, Best, BetterHalf, Proportional, Softmax, Top
from competent.selection._diverse import Diverse
from competent.selection._frienemy import Frienemy
from competent.selection._static import Fixed, Greedy, MostDiverse
from competent.selection._wider_margin import WiderMargin

__all__ = [
    "Above",
    "Best",
    "BetterHalf",
    "Diverse",
    "Fixed",
    "Frienemy",
    "Greedy",
    "MostDiverse",
    "Proportional",
    "Selection",
    "Softmax",
    "Top",
    "WiderMargin",
]
