"""Regions of competence: which evidence rows resemble a query."""

from competent._inference.neighbors.local import Local
from competent.auto import Leaves
from competent.parts import Region
from competent.regions._clusters import Clusters
from competent.regions._everywhere import Everywhere
from competent.regions._neighbors import Neighbors

__all__ = ["Clusters", "Everywhere", "Leaves", "Local", "Neighbors", "Region"]
