"""The base class of the displays. The drawing functions are shared with the HTML report."""

from abc import ABC, abstractmethod
from typing import Any, Self

from matplotlib.axes import Axes

from competent.evaluation._charts.style import hide_top_and_right_spines

type Style = dict[str, Any]


class Display(ABC):
    """A chart's data. ``plot`` draws it, and sets ``ax_`` and ``figure_``."""

    def plot(self, ax: Axes | None = None, *, style: Style | None = None) -> Self:
        """Draw the chart.

        Parameters
        ----------
        ax : Axes or None
            The axes to draw on; None creates a figure.
        style : dict or None
            Keyword arguments for the main matplotlib call.

        Returns
        -------
        self
        """
        if ax is None:
            import matplotlib.pyplot as plt

            _, ax = plt.subplots(layout="constrained")
        hide_top_and_right_spines(ax)
        self._draw(ax, style or {})
        self.ax_ = ax
        self.figure_ = ax.figure
        return self

    @abstractmethod
    def _draw(self, ax: Axes, style: Style) -> None:
        """Draw the stored data on ``ax``."""
