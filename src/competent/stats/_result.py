"""The result type of the hypothesis tests."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """The result of a hypothesis test. It unpacks as ``statistic, pvalue``.

    Attributes
    ----------
    test : str
        The name of the test.
    statistic, pvalue : float
    df : tuple of int
        The degrees of freedom; empty if the test has none.
    effect : float or None
        The effect size. For two models, the first one's score minus the second's; for several
        on one test set, the range of their accuracies; over many data sets, Kendall's W.
    interval : (float, float) or None
        The confidence interval of the effect.
    """

    test: str
    statistic: float
    pvalue: float
    df: tuple[int, ...] = ()
    effect: float | None = None
    interval: tuple[float, float] | None = None

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))
