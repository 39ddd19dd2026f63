"""The settings that can change after ``fit`` without refitting a member or the method."""

from typing import NamedTuple

import numpy as np

from competent._uncertainty.decision_rule import check_goal
from competent._utils.types import Array
from competent._utils.validation import check_range
from competent.goals import Goal


class DecisionConfig(NamedTuple):
    """``tolerance`` or ``budget`` selects the routing policy, and ``goal`` the decision rule."""

    tolerance: float | None = None
    budget: float | None = None
    goal: Goal = None

    def check(self, classes: Array | None = None) -> None:
        """Raise if a value is out of range, or if ``goal`` names a label outside ``classes``."""
        if self.tolerance is not None:
            check_range("tolerance", self.tolerance, 0, 1)
        if self.budget is not None:
            check_range("budget", self.budget, 0, np.inf)
        if self.tolerance is not None and self.budget is not None:
            raise ValueError(
                f"tolerance={self.tolerance} and budget={self.budget} each choose a point on the "
                "cost curve; pass only one of them."
            )
        check_goal(self.goal, classes)
