"""``compare``: significance tests and diversity of existing predictions on one test set."""

from collections.abc import Mapping
from itertools import combinations

import pandas as pd
from numpy.typing import ArrayLike

import competent.diversity as diversity
import competent.stats as stats
from competent._numerics.label_predictions import encode_labels, get_model_names
from competent._utils.types import Array, Predictions, require_not_none
from competent.evaluation._base import SIGNIFICANCE_LEVEL, ReportableResult, format_pvalue
from competent.evaluation._report.page import Section
from competent.evaluation._report.sections import MAX_TABLE_ROWS, build_diversity_section

_MAX_MODELS = 200  # 19,900 pairwise tests


class Comparison(ReportableResult):
    """A comparison of models on one test set.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    predictions : dict or frame
        Each model's labels, by its name.

    Attributes
    ----------
    errors : frame
        Each model's error with its Wilson interval, its deviation from the plurality vote, and its
        contribution to the vote's accuracy.
    cochran, looney : stats.Result
        The tests that all models are equally accurate.
    pairs : frame
        The exact McNemar test of every pair; ``pvalue`` is adjusted by Holm's method.
    diversity : dict
        The result of ``diversity.summary``.
    right : frame
        The correctness matrix: whether each model is correct on each row.
    """

    test = "Cochran's Q over all; exact McNemar for each pair, with Holm's correction"

    def __init__(self, y: ArrayLike, predictions: Predictions) -> None:
        names = get_model_names(predictions)
        model_labels = [predictions[name] for name in names]
        self.cochran = stats.cochran_q(y, *model_labels)
        self.looney = stats.looney_f(y, *model_labels)
        self.right = pd.DataFrame(diversity.correctness(y, *model_labels), columns=names)
        self.diversity = diversity.summary(self.right)

        true_codes, *model_codes = encode_labels(y, *model_labels).T
        codes_by_name = dict(zip(names, model_codes))
        _check_same_classes(true_codes, codes_by_name)
        error_rates = [stats.error(true_codes, codes) for codes in model_codes]
        self.errors = pd.DataFrame(error_rates, pd.Index(names, name="model")).assign(
            deviation=diversity.deviation(*model_codes),
            contribution=diversity.contribution(true_codes, *model_codes),
        )
        self.pairs = _run_pairwise_mcnemar(true_codes, codes_by_name)
        self.verdict = self._write_verdict()

    def tables(self) -> dict[str, pd.DataFrame]:
        tests = [(test.test, test.statistic, test.pvalue) for test in (self.cochran, self.looney)]
        return {
            "errors": self.errors,
            "tests": pd.DataFrame(tests, columns=["test", "statistic", "pvalue"]),
            "pairs": self.pairs,
            "diversity": pd.Series(self.diversity).rename_axis("measure").to_frame("value"),
        }

    def _write_verdict(self) -> str:
        best = self.errors["error"].idxmin()
        pvalues = self.pairs["pvalue"][(self.pairs["a"] == best) | (self.pairs["b"] == best)]
        win_count = int((pvalues < SIGNIFICANCE_LEVEL).sum())
        error_rate = self.errors.loc[best, "error"]
        figures = f"error {error_rate:.4f}; Cochran {format_pvalue(self.cochran.pvalue)}"
        if not win_count:
            return (
                f"No difference shown between {best}, the most accurate, and any other ({figures})."
            )
        return (
            f"{best} is significantly better than {win_count} of the {len(pvalues)} others "
            f"({figures})."
        )

    def _build_sections(self) -> list[Section | None]:
        pairs = self.pairs.sort_values("pvalue", kind="stable").head(MAX_TABLE_ROWS)
        return [
            Section("Models", "Errors with 95% intervals.", [self.errors]),
            Section("Tests", f"{self.test}.", [self.tables()["tests"], pairs]),
            build_diversity_section(self.right),
        ]


def compare(y: ArrayLike, predictions: Predictions) -> Comparison:
    """Test whether models differ, and measure their diversity, from their predicted labels.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    predictions : dict or frame
        Each model's labels, by its name.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from competent import compare
    >>> compare([0, 1, 1, 0], {"a": [0, 1, 1, 0], "b": [0, 1, 0, 0]}).errors["error"].tolist()
    [0.0, 0.25]
    """
    if not isinstance(predictions, Mapping) and not hasattr(predictions, "columns"):
        raise TypeError(
            "predictions must be a dict or a frame with one entry per model; got "
            f"{type(predictions).__name__}."
        )
    names = get_model_names(predictions)
    if len(names) > _MAX_MODELS:
        raise ValueError(
            f"predictions has {len(names)} models, but at most {_MAX_MODELS} can be tested "
            "pairwise. Use stats.cochran_q and diversity.pairwise directly."
        )
    return Comparison(y, {str(name): predictions[name] for name in names})


def _check_same_classes(true_codes: Array, codes_by_name: dict[str, Array]) -> None:
    """Reject a model with as many classes as ``y`` but other labels, such as 0/1 for 1/2."""
    true_classes = set(pd.unique(true_codes))
    for name, codes in codes_by_name.items():
        classes = set(pd.unique(codes))
        if len(classes) == len(true_classes) > 1 and classes != true_classes:
            raise ValueError(
                f"Model {name!r} encodes the classes differently from y: both have {len(classes)} "
                "labels, but not the same ones. Convert its labels to those of y."
            )


def _run_pairwise_mcnemar(true_codes: Array, codes_by_name: dict[str, Array]) -> pd.DataFrame:
    """Return McNemar's test for each pair of models, with Holm's correction."""
    records = []
    for first, second in combinations(codes_by_name, 2):
        result = stats.mcnemar(true_codes, codes_by_name[first], codes_by_name[second])
        records.append(
            (first, second, result.effect, *require_not_none(result.interval), result.pvalue)
        )
    pairs = pd.DataFrame(records, columns=["a", "b", "gain", "low", "high", "pvalue"])
    return pairs.assign(pvalue=stats.holm(pairs["pvalue"]))
