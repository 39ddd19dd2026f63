"""Objectives for ``predict`` and ``decide``, besides a scikit-learn metric such as ``"f1"``."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from competent._utils.serializable import Serializable
from competent._utils.validation import check_range

__all__ = ["MistakeCosts", "Precision", "Recall"]


@dataclass(frozen=True)
class _ClassConstraint(Serializable):
    """A lower bound, ``at_least``, on a metric of the positive class ``label``."""

    label: Any
    at_least: float

    def __post_init__(self) -> None:
        check_range("at_least", self.at_least, 0, 1)


@dataclass(frozen=True)
class Precision(_ClassConstraint, type_name="PrecisionGoal"):
    """Maximize the recall of the class ``label``, subject to a minimum precision.

    The constraint holds with 90% confidence. If it cannot be met, a warning gives the highest
    precision that can, and the class is never predicted.

    Parameters
    ----------
    label : a class
        The positive class.
    at_least : float
        The minimum precision: the share of the rows predicted as ``label`` that belong to it.

    Examples
    --------
    >>> from competent.goals import Precision
    >>> Precision("fraud", at_least=0.9)
    Precision(label='fraud', at_least=0.9)
    """


@dataclass(frozen=True)
class Recall(_ClassConstraint, type_name="RecallGoal"):
    """Predict the class ``label`` for as few rows as possible, subject to a minimum recall.

    The constraint holds with 90% confidence. If the class has too few rows to establish it, a
    warning gives the highest recall that they establish, and the class is always predicted.

    Parameters
    ----------
    label : a class
        The positive class.
    at_least : float
        The minimum recall: the share of the rows of class ``label`` that are predicted as such.

    Examples
    --------
    >>> from competent.goals import Recall
    >>> Recall("fraud", at_least=0.8)
    Recall(label='fraud', at_least=0.8)
    """


@dataclass(frozen=True)
class MistakeCosts(Serializable, type_name="MistakeCosts"):
    """Predict the class with the lowest expected cost under a misclassification cost matrix.

    Parameters
    ----------
    costs : dict
        ``{true_class: {predicted_class: cost}}``. An error that is not listed costs 1, and a
        correct prediction 0.
    review : float or None
        The cost of abstaining, as for a manual review. ``decide`` abstains where that is cheaper.

    Examples
    --------
    >>> from competent.goals import MistakeCosts
    >>> MistakeCosts({"fraud": {"fine": 50}}, review=0.4)
    MistakeCosts(costs={'fraud': {'fine': 50}}, review=0.4)
    """

    costs: Any
    review: float | None = None

    def __post_init__(self) -> None:
        is_nested_mapping = isinstance(self.costs, Mapping) and all(
            isinstance(row, Mapping) for row in self.costs.values()
        )
        if not is_nested_mapping:
            raise ValueError(
                f"costs={self.costs!r:.60}; write them as "
                "{true_class: {predicted_class: cost}}."
            )
        for true_class, row in self.costs.items():
            for predicted_class, cost in row.items():
                _check_finite(f"costs[{true_class!r}][{predicted_class!r}]", cost)
        if self.review is not None:
            _check_finite("review", self.review)


def _check_finite(name: str, value: object) -> None:
    check_range(name, value, -sys.float_info.max, sys.float_info.max)


type Goal = str | Callable[..., float] | Precision | Recall | MistakeCosts | None
