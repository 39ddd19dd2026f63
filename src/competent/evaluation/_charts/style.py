"""Colours, axis styling and label formatting that the charts share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the Okabe-Ito palette, which readers with colour blindness can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY_BLUE = "#56b4e9"
VERMILION = "#d55e00"

PURPLE = "#6a3d9a"
DARK_GREY = "#707070"
LIGHT_GREY = "#d0d0d0"

_MAX_LABEL_LENGTH = 24
_LABEL_SUFFIX_LENGTH = 5  # similar names often differ only at the end


def hide_top_and_right_spines(ax: Axes) -> None:
    """Leave only the left and bottom axis lines."""
    ax.spines[["top", "right"]].set_visible(False)


def format_label(name: object) -> str:
    """Shorten a user's name to one printable line, escaping the ``$`` that starts mathtext."""
    printable_text = "".join(char if char.isprintable() else " " for char in str(name))
    text = " ".join(printable_text.split())
    # Characters of other scripts can be twice as wide.
    max_length = _MAX_LABEL_LENGTH if text.isascii() else _MAX_LABEL_LENGTH // 2
    if len(text) > max_length:
        prefix_length = max_length - _LABEL_SUFFIX_LENGTH - 1
        text = f"{text[:prefix_length]}…{text[-_LABEL_SUFFIX_LENGTH:]}"
    return text.replace("$", r"\$")


def format_metric_label(metric: str) -> str:
    """Turn a scorer's name into an axis label."""
    return metric.replace("_", " ").capitalize()
