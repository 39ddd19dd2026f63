"""Decision templates (Kuncheva 2004), and the Dempster-Shafer rule on them (Rogova 1994).

A class's template is the mean, over its evidence rows, of the matrix of all members' supports.
"""

from typing import Annotated

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import blend_supports, normalize_rows
from competent._utils.array_specs import float_array
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.fusion._fixed_rules import weights_to_exponents
from competent.fusion._trained import TrainedFusion
from competent.parts import Queries


class DecisionTemplates(TrainedFusion, type_name="DecisionTemplates"):
    """One minus the mean squared difference between the supports and each class's mean supports.

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    templates_: Annotated[Array, float_array("present", "members", "classes")]

    def distances(self, weights: Array, queries: Queries) -> Array:
        """Compute each member's squared distance from each class's template.

        Parameters
        ----------
        weights : array of shape (n_queries, n_members)
            Members with weight 0 need not be called.
        queries : Queries
            The rows.

        Returns
        -------
        array of shape (n_queries, n_members, n_present)
            For the classes that are present in the evidence.
        """
        supports = queries.outputs.get_supports(weights > 0)
        # |s - t|^2 = |s|^2 + |t|^2 - 2 s.t, with one matrix product for each member.
        products = supports.transpose(1, 0, 2) @ self.templates_.transpose(1, 2, 0)
        squared_norms = (supports**2).sum(axis=2)[:, :, None] + (self.templates_**2).sum(axis=2).T
        return np.ascontiguousarray(squared_norms - 2 * products.transpose(1, 0, 2))

    def _fit_rule(self, evidence: Evidence) -> None:
        is_in_class = evidence.y == self.present_classes_[:, None]
        weights_by_class = normalize_rows(is_in_class * evidence.weights)
        self.templates_ = np.tensordot(weights_by_class, evidence.outputs.supports, axes=1)

    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        mean_distances = blend_supports(normalize_rows(weights), self.distances(weights, queries))
        return np.maximum(1 - mean_distances / queries.outputs.n_classes, 0)


class DempsterShafer(DecisionTemplates, type_name="DempsterShafer"):
    """The product of the members' degrees of belief, derived from the decision templates.

    References
    ----------
    Rogova (1994). Combining the results of several neural network classifiers.
    """

    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        if len(self.present_classes_) == 1:  # the proximity is 1, and the formula divides by 0
            return np.ones((len(weights), 1))
        proximities = 1 / (1 + self.distances(weights, queries))
        proximities /= proximities.sum(axis=2, keepdims=True)
        complements = 1 - proximities
        other_products = complements.prod(axis=2, keepdims=True) / complements
        beliefs = proximities * other_products / (1 - proximities * (1 - other_products))
        return softmax(blend_supports(weights_to_exponents(weights), np.log(beliefs)))
