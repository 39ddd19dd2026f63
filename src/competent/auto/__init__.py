"""The default method: a global answer, corrected by its errors in learned regions.

1. ``Blend`` stacks the members, and a kernel model of the evidence, into the global answer.
2. ``Leaves`` grows trees on that answer's held-out residual. A row's region shares its leaves.
3. ``Corrected`` adds the region's mean residual, times a step size that is chosen out of bag.

Any ``GlobalAnswer`` can replace the first.
"""

# The constants in this package are heuristics. A tuple lists values that every fit tries on
# held-out evidence. The accuracy benchmark measures a change to any of them.

from competent.auto._blend import Blend
from competent.auto._corrected import Corrected
from competent.auto._leaves import Leaves
from competent.auto._static import Static
from competent.parts import GlobalAnswer

__all__ = ["Blend", "Corrected", "GlobalAnswer", "Leaves", "Static"]
