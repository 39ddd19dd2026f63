"""The base classes of a method's parts, and the queries that pass through them.

A method is a ``Parts``: an optional ``GlobalAnswer``, then a ``Region``, a ``Competence``, a
``Selection`` and a ``Fusion``. Each learns from ``Evidence`` in ``fit``, and reads the results of
the earlier steps from ``Queries``.
"""

from competent.parts._base import Competence, Fusion, GlobalAnswer, Part, Parts, Region, Selection
from competent.parts._queries import Queries

__all__ = [
    "Competence",
    "Fusion",
    "GlobalAnswer",
    "Part",
    "Parts",
    "Queries",
    "Region",
    "Selection",
]
