"""Rendering of a chart as an SVG data URI."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from competent.evaluation._charts.style import hide_top_and_right_spines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # the browser renders the text, even where matplotlib lacks a glyph
    "svg.hashsalt": "competent",  # reproducible element ids
    "text.usetex": False,
}


def render_svg(draw: Callable[[Axes], None], *, height: float = 3.4, width: float = 5.4) -> str:
    """Call ``draw`` on a new figure, whose size is in inches, and return a data URI of it."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    buffer = io.BytesIO()
    omitted_metadata = dict.fromkeys(["Date", "Creator", "Type"])
    with (
        matplotlib.rc_context(_RC_PARAMS),
        warnings.catch_warnings(),
        np.errstate(invalid="ignore"),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        ax = figure.subplots()
        hide_top_and_right_spines(ax)
        draw(ax)
        figure.savefig(buffer, format="svg", metadata=omitted_metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
