"""Custom converters: compile a further kind of member or transformer to array operations."""

from competent._inference.converters.columns import Columns, NotCompilable
from competent._inference.converters.registry import register
from competent._inference.graph import Operation
from competent._inference.models import Linear, Trees
from competent._inference.transforms import Apply, Join, Scale
from competent._numerics.kernels.boosted_trees import Tree

__all__ = [
    "Apply",
    "Columns",
    "Join",
    "Linear",
    "NotCompilable",
    "Operation",
    "Scale",
    "Tree",
    "Trees",
    "register",
]
