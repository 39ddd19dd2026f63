"""Rendering of a report as one self-contained HTML page, with all user text escaped."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import pandas as pd
from markupsafe import escape

from competent._utils.table_format import format_columns, format_heading

_REPORTED_LIBRARIES = ("competent", "scikit-learn", "numpy")


@dataclass(frozen=True)
class Section:
    """One section of the report.

    ``images`` are data URIs. An SVG in an ``<img>`` can neither run scripts nor restyle the page.
    """

    title: str
    text: str
    tables: Sequence[pd.DataFrame] = ()
    images: Sequence[str] = ()
    headline: str = ""
    code: str = ""


def render_page(
    summary: list[str], sections: list[Section], title: str, notes: Sequence[str], command: str
) -> str:
    """Fill in the template ``page.html``."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("competent.evaluation._report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"format_columns": format_columns, "format_heading": format_heading}
    versions = [f"{name} {version(name)}" for name in _REPORTED_LIBRARIES]
    versions.append(f"Python {platform.python_version()}")
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        notes=notes,
        sections=sections,
        command=command,
        versions=", ".join(versions),
    )


def wrap_in_iframe(page: str) -> str:
    """Embed ``page`` in a sandboxed iframe, which isolates its CSS from a notebook's."""
    style = "width:100%;height:900px;border:0"
    return f'<iframe sandbox title="Report" style="{style}" srcdoc="{escape(page)}"></iframe>'
