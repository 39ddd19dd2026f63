"""Paper A: six classifiers on nine data sets, under two readings of its bootstrap."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.results import REPOSITORY_ROOT
from competent import Bootstrap, Neighbors, datasets, diversity, evaluate
from competent.classifiers import paper_a_pool
from competent.plot import KDisplay

SYNTHETIC_DATASETS = ["banana", "complex", "difficult", "simple"]
# File names, by the paper's names.
REAL_DATASETS = {
    "pima": "pima",
    "sonar": "sonar",
    "german": "german-numeric",
    "cancer": "breast-cancer-wisconsin",
    "ionosphere": "ionosphere",
}
NEIGHBOR_COUNTS = [1, 2, 3, 5, 7, 9, 13, 17, 25, 35, 50]
# In percent, for the synthetic and then the real data sets.
PUBLISHED_ACCURACIES = {
    "qbnc": [87, 83, 96, 86, 71, 81, 74, 96, 92],
    "fisher": [87, 47, 96, 86, 72, 84, 69, 95, 85],
    "nearest-mean": [82, 47, 72, 86, 59, 70, 58, 52, 76],
    "neighbors": [99, 93, 97, 93, 86, 92, 86, 84, 94],
    "parzen": [99, 88, 95, 89, 74, 92, 63, 51, 92],
    "bayes": [94, 80, 69, 85, 74, 88, 68, 98, 50],
    "entropy": [99, 58, 91, 87, 76, 80, 74, 67, 90],
    "lao": [100, 93, 98, 95, 90, 98, 89, 98, 98],
    "lao+mcb": [100, 94, 98, 95, 90, 99, 90, 99, 99],
    "lca": [96, 91, 97, 91, 82, 97, 85, 97, 98],
    "lca+mcb": [100, 95, 98, 96, 89, 100, 89, 99, 99],
    "lap": [99, 86, 97, 87, 75, 90, 65, 65, 85],
    "las": [100, 95, 99, 95, 90, 99, 92, 99, 98],
    "las+mcb": [94, 90, 98, 93, 83, 96, 85, 99, 99],
}
MEMBERS = list(PUBLISHED_ACCURACIES)[:6]
SELECTION_METHODS = list(PUBLISHED_ACCURACIES)[7:]


class ResubstitutionSplitter:
    """Estimates competence on the members' own training rows, as the paper does."""

    def split(self, X, y, groups=None):
        yield np.arange(len(y)), np.arange(len(y))


def load_datasets(run):
    """Return (X, y) by the paper's name."""
    loaded = {
        name: getattr(datasets, f"make_{name}")(random_state=0) for name in SYNTHETIC_DATASETS
    }
    for title, name in REAL_DATASETS.items():
        if title == "german" and not run.data_directory:
            name = "german"  # OpenML has only the version with string categories
        X, y = datasets.load(name, run.data_directory)
        X = pd.get_dummies(X).astype(float)
        loaded[title] = X.fillna(X.median()).to_numpy(), y
    return dict(run.limit_cases(loaded.items(), 2))


def score_dataset(X, y, cv):
    """Return each contender's mean test accuracy, and each selection method's accuracy by k."""
    methods = {
        name: {"method": name, "region": Neighbors(scale=False)} for name in SELECTION_METHODS
    }
    methods["entropy"] = {"method": "entropy"}
    resubstitution = evaluate(
        X,
        y,
        paper_a_pool(),
        methods=methods,
        k=NEIGHBOR_COUNTS,
        evidence_cv=ResubstitutionSplitter(),
        cv=cv,
    )
    out_of_fold = evaluate(X, y, paper_a_pool(), methods=["auto", "las", "dann", "boundary"], cv=cv)
    curves = resubstitution.by_k()
    scores = pd.concat([resubstitution.table["score"], curves.max()])[list(PUBLISHED_ACCURACIES)]
    extra_scores = out_of_fold.table["score"][["single-best", "las", "dann", "boundary", "auto"]]
    return pd.concat([scores, extra_scores.rename("{}, out of fold".format)]), curves


def check_claims(scores, curves):
    """Return our result for each of the paper's findings."""
    best_member, selection_scores = scores.loc[MEMBERS].max(), scores.loc[SELECTION_METHODS]
    top_methods = selection_scores.mean(axis=1).nlargest(2).index
    ranges = pd.DataFrame({name: curve.max() - curve.min() for name, curve in curves.items()})

    def format_count(is_confirmed):
        return f"{sum(is_confirmed)} of {len(curves)}"

    return {
        "`las` beats the best member": format_count(scores.loc["las"] > best_member),
        "Some selector beats the best member": format_count(selection_scores.max() > best_member),
        "The two leading selectors": ", ".join(top_methods),
        **{
            f"MCB helps `{method}`": format_count(scores.loc[f"{method}+mcb"] > scores.loc[method])
            for method in ("lao", "lca", "las")
        },
        "`lao` is best at k ≤ 3": format_count(
            curve["lao"].idxmax() <= 3 for curve in curves.values()
        ),
        "Least sensitive to k": ranges.mean(axis=1).idxmin(),
        "The entropy ensemble beats the best member": format_count(
            scores.loc["entropy"] > best_member
        ),
    }


def format_accuracies(scores):
    """Return percentages as strings, with the published ones in parentheses."""
    published = pd.DataFrame(PUBLISHED_ACCURACIES, [*SYNTHETIC_DATASETS, *REAL_DATASETS]).T
    table = (100 * scores).map("{:.1f}".format)
    table.loc[published.index] += published[scores.columns].map(" ({})".format)
    return table.rename_axis("Accuracy, % (printed)")


def plot_curves(scores, curves):
    figure, axes = plt.subplots(3, 3, figsize=(11, 8), layout="constrained")
    for ax, (dataset, curve) in zip(axes.flat, curves.items()):
        KDisplay(curve, scores.loc[MEMBERS, dataset].max()).plot(ax)
        ax.set_title(dataset)
        ax.get_legend().remove()
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=8, frameon=False)
    return figure


def reproduce_paper(run):
    data, claims = load_datasets(run), {}
    repeat_count = 2 if run.is_quick else run.options.repeats
    distances = {dataset: diversity.distance_table(X) for dataset, (X, _) in data.items()}
    distance_table = pd.DataFrame(distances, ["mean", "std"]).rename_axis("Distance")
    run.report("paper-a-distances", distance_table)
    for title, has_overlap in [("disjoint", False), ("overlapping", True)]:
        cv = Bootstrap(0, repeat_count, repeat_count, has_overlap)
        scores, curves = pd.DataFrame(), {}
        for dataset, (X, y) in data.items():
            scores[dataset], curves[dataset] = score_dataset(X, y, cv)
        run.report(f"paper-a-{title}", format_accuracies(scores))
        claims[title.capitalize()] = check_claims(scores, curves)
        figure = plot_curves(scores, curves)
        if not run.is_quick:
            figure.savefig(REPOSITORY_ROOT / "docs" / "images" / f"paper-a-{title}.png", dpi=80)
    run.report("paper-a-claims", pd.DataFrame(claims).rename_axis("Finding"))


def add_arguments(parser):
    parser.add_argument("--repeats", type=int, default=20, help="default: %(default)s")


BENCHMARK = Benchmark(
    {"paper-a": reproduce_paper}, DataRequirement.OPTIONAL, add_arguments=add_arguments
)
