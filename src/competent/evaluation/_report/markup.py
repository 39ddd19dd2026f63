"""Scores by data set as a Markdown or LaTeX table, with user-supplied names escaped."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from competent._utils.formatting import escape_control_characters
from competent._utils.validation import check_choice

_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|&$~])")
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
    }
)


class DatasetScores(NamedTuple):
    """The results on one data set; ``split_scores`` has shape (n_splits, n_methods)."""

    name: str
    split_scores: pd.DataFrame
    oracle_score: float


class _Markup(NamedTuple):
    escape: Callable[[str], str]
    render_rows: Callable[[list[list[str]]], str]
    plus_minus: str
    bold_template: str


def format_score_table(
    datasets: Sequence[DatasetScores], mean_ranks: pd.Series | None, form: str, digits: int
) -> str:
    """Format each method's mean and standard deviation, with each data set's best mean in bold."""
    check_choice("form", form, _MARKUPS)
    markup = _MARKUPS[form]
    methods = list(datasets[0].split_scores)

    def format_name(name: object) -> str:
        single_line = " ".join(str(name).split())
        return markup.escape(escape_control_characters(single_line))

    rows = [["Data", *map(format_name, methods), "Oracle"]]
    for dataset in datasets:
        scores = _format_scores(dataset.split_scores[methods], markup, digits)
        rows.append([format_name(dataset.name), *scores, f"{dataset.oracle_score:.{digits}f}"])
    if mean_ranks is not None:
        rows.append(["Mean rank", *(f"{mean_ranks[method]:.2f}" for method in methods), ""])
    return markup.render_rows(rows)


def _format_scores(split_scores: pd.DataFrame, markup: _Markup, digits: int) -> list[str]:
    means = split_scores.mean().round(digits)
    texts = []
    for mean, deviation in zip(means, split_scores.std()):
        text = f"{mean:.{digits}f} {markup.plus_minus} {deviation:.{digits}f}"
        texts.append(markup.bold_template % text if mean == means.max() else text)
    return texts


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", text)


def _render_markdown(rows: list[list[str]]) -> str:
    header, *body = rows
    alignments = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _render_latex(rows: list[list[str]]) -> str:
    alignments = "l" + "r" * (len(rows[0]) - 1)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    content = [r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", *content, r"\end{tabular}", ""])


_MARKUPS = {
    "markdown": _Markup(_escape_markdown, _render_markdown, "±", "**%s**"),
    "latex": _Markup(_escape_latex, _render_latex, r"$\pm$", r"\textbf{%s}"),
}
