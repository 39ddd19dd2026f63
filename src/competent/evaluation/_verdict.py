"""The test of whether selection helps on one data set, and the sentence that states the result.

Each tested method is compared with each baseline by the corrected resampled t test (Nadeau and
Bengio 2003), with Holm's correction over the methods. Selection helps if a method beats both the
best member and the constant baseline.
"""

from collections.abc import Callable

import pandas as pd

import competent.stats as stats
from competent._utils.types import require_not_none
from competent.evaluation._base import SIGNIFICANCE_LEVEL, format_pvalue
from competent.evaluation._cross_validation.contenders import CONSTANT, SINGLE_BEST, Contenders

# The smallest gain that matters, relative to the best member's error. It is a convention.
_MIN_RELEVANT_GAIN = 0.1


def compare_with_baselines(
    split_scores: pd.DataFrame, contenders: Contenders, test_ratio: float
) -> pd.DataFrame:
    """Build ``Evaluation.comparisons`` from scores of shape (n_splits, n_contenders)."""
    methods = contenders.tested_methods
    records = []
    for baseline in contenders.reference_names:
        results = [
            stats.resampled_t(split_scores[method] - split_scores[baseline], test_ratio)
            for method in methods
        ]
        adjusted_pvalues = stats.holm([result.pvalue for result in results])
        for method, result, pvalue in zip(methods, results, adjusted_pvalues):
            records.append(
                (method, baseline, result.effect, *require_not_none(result.interval), pvalue)
            )
    return pd.DataFrame(records, columns=["method", "baseline", "gain", "low", "high", "pvalue"])


def describe_test(split_count: int, tested_methods: list[str]) -> str:
    """Name the test that ``compare_with_baselines`` runs."""
    test = f"corrected resampled t on {split_count} splits"
    if len(tested_methods) == 1:
        return f"{test}, of {tested_methods[0]} against each baseline"
    return (
        f"{test}, with Holm's correction over the {len(tested_methods)} compared with each baseline"
    )


def format_verdict(
    comparisons: pd.DataFrame,
    mean_scores: pd.Series,
    contenders: Contenders,
    metric: str,
    format_score: Callable[[float], str],
) -> str:
    """State whether selection helps, citing the best method that beats the best member, if any."""
    metric_label = metric.replace("_", " ")
    methods = contenders.tested_methods
    if not methods:
        score = format_score(mean_scores[SINGLE_BEST])
        return f"Only baselines ran; the best member: {metric_label} {score}."

    wins = comparisons[(comparisons["gain"] > 0) & (comparisons["pvalue"] < SIGNIFICANCE_LEVEL)]
    winners = wins["method"][wins["baseline"] == SINGLE_BEST].tolist()
    best = mean_scores[winners or methods].idxmax()
    outperformed_baselines = wins["baseline"][wins["method"] == best].tolist()

    def format_scores_against(baseline: str) -> str:
        method_score, baseline_score = map(format_score, mean_scores[[best, baseline]])
        return f"{metric_label} {method_score} against {baseline_score}"

    comparison = comparisons.set_index(["method", "baseline"]).loc[(best, SINGLE_BEST)]
    figures = f"{format_scores_against(SINGLE_BEST)}, {format_pvalue(comparison['pvalue'])}"
    if not winners:
        subject = f"the top method, {best}," if len(methods) > 1 else best
        relation = "is not significantly ahead of" if comparison["gain"] > 0 else "does not beat"
        caveat = _describe_low_power(comparison, mean_scores[SINGLE_BEST], metric)
        return f"No gain shown: {subject} {relation} the best member ({figures}).{caveat}"
    if CONSTANT not in outperformed_baselines:
        return (
            f"No gain shown: {best} beats the best member, but not clearly the same answer for "
            f"every row ({format_scores_against(CONSTANT)})."
        )
    clauses = _describe_ensemble_baselines(contenders.ensemble_baselines, outperformed_baselines)
    return f"Selection helps: {best} beats the best member ({figures}){clauses}."


def _describe_low_power(comparison: pd.Series, best_member_score: float, metric: str) -> str:
    """Return a caveat if the confidence interval of the gain includes a relevant one."""
    is_negated_loss = metric.startswith("neg")
    error = abs(best_member_score) if is_negated_loss else 1 - best_member_score
    if not 0 < _MIN_RELEVANT_GAIN * error < comparison["high"]:
        return ""
    interval = f"{comparison['low']:+.3g} to {comparison['high']:+.3g}"
    return f" The data are too few to tell: the gain may be anything from {interval}."


def _describe_ensemble_baselines(
    descriptions: dict[str, str], outperformed_baselines: list[str]
) -> str:
    outperformed = [text for name, text in descriptions.items() if name in outperformed_baselines]
    not_outperformed = [
        text for name, text in descriptions.items() if name not in outperformed_baselines
    ]
    clauses = f", and {' and '.join(outperformed)}" if outperformed else ""
    if not_outperformed:
        clauses += f", but not clearly {' or '.join(not_outperformed)}"
    return clauses
