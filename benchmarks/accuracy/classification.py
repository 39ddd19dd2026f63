"""Error, calibration and abstention of the classification methods, against DESlib."""

from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import Perceptron
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from benchmarks.accuracy.member_outputs import OutputSplit, load_output_splits, predict_with_deslib
from benchmarks.common.cache import cache_on_disk
from benchmarks.common.classification_protocol import (
    DATASETS,
    HELD_OUT_DATASETS,
    POOL_NAMES,
    Split,
    iter_numeric_splits,
)
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import (
    compute_calibration_error,
    compute_error_ratio,
    compute_geometric_mean,
    compute_log_losses,
    compute_risk_coverage_area,
    format_worst_ratio,
)
from competent import METHODS, DynamicClassifier, Selector
from competent.methods import ALIASES

# Our methods, by their title in the tables.
CONTENDERS = {
    "best member": "single-best",
    "mean": "mean",
    "greedy": "greedy",
    "stacking": "stacking",
    "auto": "auto",
}
DESLIB_METHODS = ["knop", "meta-des", "knora-u"]
BAGGED_ESTIMATORS = {"perceptrons": Perceptron(), "trees": DecisionTreeClassifier()}


@cache_on_disk("accuracy")
def predict_deslib_methods(split):
    return predict_with_deslib(DESLIB_METHODS, split)


def score_abstention(model, split, max_error):
    """Return the coverage under ``max_error``, and whether the answered rows satisfy it."""
    decision = model.decide(split.X_test, split.test_outputs, max_error)
    is_answered = ~decision.abstained
    error_count = ((decision.label != split.y_test) & is_answered).sum()
    is_bound_met = error_count <= max_error * is_answered.sum()
    return {"coverage": decision.coverage, "is_bound_met": float(is_bound_met)}


def score_dataset(data_directory, dataset, pool_name):
    """Return one row of scores per contender, over the test rows of all splits."""
    splits = load_output_splits(data_directory, dataset, pool_name)
    row_scores, models = defaultdict(list), {}
    for split in splits:
        predictions = {
            f"DESlib {method}": (labels, probabilities, probabilities.max(axis=1))
            for method, (labels, probabilities) in predict_deslib_methods(split).items()
        }
        for title, method in CONTENDERS.items():
            models[title] = split.fit_selector(Selector(method))
            decision = models[title].decide(split.X_test, split.test_outputs)
            probabilities = decision.probabilities
            confidence = decision.reliability if method == "auto" else probabilities.max(axis=1)
            predictions[title] = decision.label, probabilities, confidence
        for title, (labels, probabilities, confidence) in predictions.items():
            losses = compute_log_losses(split.y_test, probabilities)
            row_scores[title].append(np.column_stack([labels != split.y_test, confidence, losses]))

    # Calibration and abstention are scored only on the large data sets, which have one split.
    is_large = len(splits) == 1
    scores = {}
    for title, blocks in row_scores.items():
        is_error, confidence, losses = np.concatenate(blocks).T
        scores[title] = {
            "error": is_error.mean(),
            "risk": compute_risk_coverage_area(is_error, confidence),
            "loss": losses.mean(),
        }
        if is_large:
            scores[title]["calibration_error"] = compute_calibration_error(is_error, confidence)
    if is_large:
        scores["auto"] |= score_abstention(models["auto"], splits[0], scores["auto"]["error"] / 2)
    return pd.DataFrame(scores).T


def summarize_scores(scores, best_member, stacking):
    """Summarize one contender. Each argument has one row per data set."""
    error_ratios = compute_error_ratio(scores["error"], best_member["error"])
    risk_ratios = compute_error_ratio(scores["risk"], best_member["risk"])
    return {
        "Error": compute_geometric_mean(error_ratios),
        "Risk area": compute_geometric_mean(risk_ratios),
        "Log loss / stacking's": compute_geometric_mean(scores["loss"] / stacking["loss"]),
        "Calibration gap": scores["calibration_error"].mean(),
        "Worst set, points": 100 * (scores["error"] - best_member["error"]).max(),
        "Answered at half error": scores["coverage"].mean(),
        "Promise kept": scores["is_bound_met"].mean(),
    }


def compare_contenders(result_name, datasets, run):
    records, deslib_comparison = [], {}
    for pool_name in POOL_NAMES:
        table = pd.concat(
            {
                dataset: score_dataset(run.data_directory, dataset, pool_name)
                for dataset in run.limit_cases(datasets, 3)  # includes a large one in both lists
            }
        )
        errors = table["error"].unstack()
        ratios = compute_error_ratio(errors["auto"], errors.filter(like="DESlib").min(axis=1))
        deslib_comparison[pool_name] = {
            "Error": compute_geometric_mean(ratios),
            "Worst set": format_worst_ratio(ratios),
        }
        best_member, stacking = table.xs("best member", level=1), table.xs("stacking", level=1)
        for title, scores in table.groupby(level=1, sort=False):
            summary = summarize_scores(scores.droplevel(1), best_member, stacking)
            records.append({"Pool": pool_name, "Method": title, **summary})
    run.report(result_name, pd.DataFrame(records))
    run.report(f"{result_name}-deslib", pd.DataFrame(deslib_comparison).T.rename_axis("Pool"))


def score_all_methods(run):
    """Report each method's error, and the calibration of its reliability on the strong pool."""
    methods = [method for method in METHODS if method not in ALIASES]
    datasets = run.limit_cases(DATASETS, 1)
    error_ratios, calibration_errors = {}, defaultdict(list)
    for pool_name in POOL_NAMES:
        errors = pd.DataFrame(0.0, datasets, methods)
        for dataset in datasets:
            splits = load_output_splits(run.data_directory, dataset, pool_name)
            for split in splits:
                for method in methods:
                    model = split.fit_selector(Selector(method))
                    if pool_name == "strong" and len(splits) == 1 and method != "dann":
                        decision = model.decide(split.X_test, split.test_outputs)
                        is_error = decision.label != split.y_test
                        calibration_errors[method].append(
                            compute_calibration_error(is_error, decision.reliability)
                        )
                    else:
                        is_error = model.predict(split.X_test, split.test_outputs) != split.y_test
                    errors.loc[dataset, method] += is_error.mean() / len(splits)
        best_member = errors["single-best"]
        error_ratios[pool_name] = {
            method: compute_geometric_mean(compute_error_ratio(errors[method], best_member))
            for method in methods
        }
    run.report_figures("error", error_ratios)
    means = pd.DataFrame(calibration_errors).mean()
    run.report(
        "calibration",
        f"The median method has a gap of {means.median():.3f}; the worst, "
        f"`{means.idxmax()}`, has {means.max():.3f}.",
    )


def predict_bagged_outputs(ensemble, X):
    """Return probabilities by member index, which KNOP and META-DES require.

    A perceptron has none, so it gets a softmax of its signed distances to the hyperplanes.
    """

    def predict_proba(member):
        if hasattr(member, "predict_proba"):
            return member.predict_proba(X)
        distances = member.decision_function(X) / np.linalg.norm(member.coef_)
        if distances.ndim == 1:
            distances = np.column_stack([-distances, distances])
        return softmax(distances, axis=1)

    return dict(enumerate(map(predict_proba, ensemble)))


@cache_on_disk("accuracy")
def fit_bagged_pools(data_directory, dataset, estimator_name):
    """Return, per split, 100 bagged members, a ``Split`` of other rows, and DESlib's labels.

    The members are fitted on two thirds of the training rows; the rest is the evidence.
    """
    results = []
    for X, y, X_test, y_test in iter_numeric_splits(data_directory, dataset):
        train, evidence = train_test_split(
            np.arange(len(y)), test_size=1 / 3, stratify=y, random_state=0
        )
        ensemble = BaggingClassifier(BAGGED_ESTIMATORS[estimator_name], 100, random_state=0)
        ensemble.fit(X[train], y[train])
        X, y = X[evidence], y[evidence]
        outputs, test_outputs = (predict_bagged_outputs(ensemble, rows) for rows in (X, X_test))
        predictions = predict_with_deslib(
            DESLIB_METHODS, OutputSplit(X, y, outputs, X_test, y_test, test_outputs)
        )
        deslib_labels = [predictions[method][0] for method in DESLIB_METHODS]
        results.append((ensemble, Split(X, y, X_test, y_test), deslib_labels))
    return results


def rank_on_bagged_pools(run):
    """Report mean ranks on the homogeneous pools that the literature's methods were built for."""
    datasets, records = run.limit_cases(DATASETS, 1), []
    titles = ["auto", *(f"DESlib {method}" for method in DESLIB_METHODS)]
    for estimator_name in BAGGED_ESTIMATORS:
        errors = pd.DataFrame(0.0, datasets, titles)
        for dataset in datasets:
            cases = fit_bagged_pools(run.data_directory, dataset, estimator_name)
            for ensemble, split, deslib_labels in cases:
                model = DynamicClassifier(ensemble, cv="prefit").fit(split.X_train, split.y_train)
                predictions = [model.predict(split.X_test), *deslib_labels]
                errors.loc[dataset] += [(labels != split.y_test).mean() for labels in predictions]
        mean_ranks = errors.round(9).rank(axis=1).mean()  # rounding keeps ties exact
        records.append({"100 bagged": estimator_name, **mean_ranks})
    run.report("home-ground", pd.DataFrame(records), 2)


BENCHMARK = Benchmark(
    {
        "main": partial(compare_contenders, "accuracy", DATASETS),
        "held-out": partial(compare_contenders, "last-check", HELD_OUT_DATASETS),
        "bagged": rank_on_bagged_pools,
        "all-methods": score_all_methods,
    }
)
