"""Measures of competence: how good each member is near a query.

Each family of measures has a module. To add a measure:

1. Subclass ``LocalMean`` (``_local_mean.py``) if it is the region's mean of a value for each
   evidence row and member, and ``Competence`` otherwise. Pass a ``type_name``, so that it can be
   saved, and annotate any fitted attributes.
2. Export it here.
3. If a published method uses it, add that method to ``competent/methods.py``.
"""

from competent.competence._accuracy import (
    BalancedAccuracy,
    GlobalAccuracy,
    LocalAccuracy,
    Rank,
    TrueSupport,
)
from competent.competence._boundary import Boundary
from competent.competence._dews import LocalScore
from competent.competence._least_squares import LeastSquares
from competent.competence._meta_des import MetaLearner
from competent.competence._potential import Potential
from competent.competence._precision import LocalPrecision
from competent.parts import Competence

__all__ = [
    "BalancedAccuracy",
    "Boundary",
    "Competence",
    "GlobalAccuracy",
    "LeastSquares",
    "LocalAccuracy",
    "LocalPrecision",
    "LocalScore",
    "MetaLearner",
    "Potential",
    "Rank",
    "TrueSupport",
]
