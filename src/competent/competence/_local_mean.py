"""The base class of competences that are a weighted mean over the region."""

from abc import abstractmethod

from competent._inference.neighbors.local import Local
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Competence, Queries


class LocalMean(Competence):
    """The region's mean of one value for each evidence row and member.

    It needs only ``Local.mean``, so it works with neighbours, clusters and leaves alike.
    """

    learns = False  # set it if ``fit`` uses labels; held-out rows then need a refit
    by_distance = False
    """Whether the mean weights each neighbour by its inverse distance."""

    @abstractmethod
    def values(self, evidence: Evidence) -> Array:
        """Compute the values whose mean over the region is the competence.

        Parameters
        ----------
        evidence : Evidence
            Labelled rows with the members' outputs.

        Returns
        -------
        array of shape (n_rows, n_members)
        """

    def score(self, queries: Queries) -> Array:
        return get_local(queries, self.by_distance).mean(self._get_cell_values(queries))

    def _get_cell_values(self, queries: Queries) -> Array:
        return queries.tabulated(self, self.values)


def get_local(queries: Queries, by_distance: bool) -> Local:
    """Return the queries' regions, optionally weighted by inverse distance."""
    return queries.local.by_distance() if by_distance else queries.local
