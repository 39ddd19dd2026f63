"""The base class of evaluation results, which renders them as text, JSON and HTML."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from competent._utils.files import atomic_write
from competent._utils.table_format import MIN_DISPLAYED_PVALUE, reset_named_index
from competent.evaluation._report.page import Section, render_page, wrap_in_iframe

SIGNIFICANCE_LEVEL = 0.05
"""The significance level of every verdict."""


class ReportableResult(ABC):
    """A verdict and the tables behind it.

    ``test`` names the statistical test, and ``call`` is the Python call that repeats the run.
    """

    verdict: str
    test: str
    call = ""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the main tables by name.

        Returns
        -------
        dict of frames
        """

    @property
    def summary(self) -> list[str]:
        """The sentences that precede the verdict."""
        return []

    @abstractmethod
    def _build_sections(self) -> list[Section | None]:
        """Build the sections of the HTML report, in order. None stands for an omitted one."""

    def _get_detail_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that ``to_dict`` includes besides ``tables()``."""
        return {}

    def __repr__(self) -> str:
        paragraphs = ["\n".join(self.summary)] if self.summary else []
        tables = [table.to_string(float_format="{:.4g}".format) for table in self.tables().values()]
        return "\n\n".join([*paragraphs, self.verdict, *tables, f"Test: {self.test}"])

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible values. NaN becomes None.

        Returns
        -------
        dict
            The ``summary``, the ``verdict``, the ``test``, and each table as a list of records.
        """
        tables = self.tables() | self._get_detail_tables()
        records = {name: _convert_to_records(table) for name, table in tables.items()}
        return {"summary": self.summary, "verdict": self.verdict, "test": self.test, **records}

    def to_html(self, title: str = "", notes: Sequence[str] = (), command: str = "") -> str:
        """Render the report as one self-contained HTML page.

        Parameters
        ----------
        title : str
            The heading.
        notes : list of str
            Sentences that describe the data.
        command : str
            The command that repeats the run.

        Returns
        -------
        str
        """
        sections = [section for section in self._build_sections() if section is not None]
        summary = self.summary or [self.verdict]
        return render_page(summary, sections, title, notes, command or self.call)

    def save_report(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the report to a file, atomically.

        Parameters
        ----------
        path : str or path
            The HTML file.
        **options : any
            As for ``to_html``.
        """
        page = self.to_html(**options)
        with atomic_write(path) as stream:
            stream.write(page.encode(errors="replace"))

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())


def format_pvalue(pvalue: float) -> str:
    """Format a p-value for a sentence."""
    return f"p < {MIN_DISPLAYED_PVALUE}" if pvalue < MIN_DISPLAYED_PVALUE else f"p = {pvalue:.2g}"


def _convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    # `to_json` converts NumPy scalars, dates and NaN, which `to_dict` leaves as they are.
    return json.loads(reset_named_index(table).to_json(orient="records", double_precision=15))
