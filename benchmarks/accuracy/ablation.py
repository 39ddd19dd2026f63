"""Ablation of ``auto``: the gains of its blend, kernel vote and local correction."""

import numpy as np
import pandas as pd

from benchmarks.accuracy.member_outputs import OutputSplit, load_output_splits
from benchmarks.common.classification_protocol import (
    DATASETS,
    iter_numeric_splits,
    load_dataset,
    make_pool,
    make_split_indices,
)
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import (
    compute_error_ratio,
    compute_geometric_mean,
    compute_log_losses,
)
from competent import DynamicClassifier, Selector
from competent.auto import Corrected
from competent.auto._kernel_models import KernelVote

REPORTED_VARIANTS = [
    "stacking",
    "stacking, kernel vote",
    "blend",
    "blend, correction",
    "blend, kernel vote",
    "blend, kernel vote, correction",
]
EVIDENCE_SIZES = [20_000, 38_000, 200_000]
MEMBER_TRAIN_ROW_COUNT, TEST_ROW_COUNT = 2000, 5000


def iter_default_pool_splits(data_directory, dataset):
    """Yield each ``OutputSplit`` for the default pool, whose members see the raw table."""
    table, y = load_dataset(data_directory, dataset)
    numeric_splits = iter_numeric_splits(data_directory, dataset)
    for (train, test), split in zip(make_split_indices(y), numeric_splits):
        model = DynamicClassifier(method="mean").fit(table.iloc[train], split.y_train)
        evidence = model.ensemble_.evidence
        supports = evidence.outputs.supports[np.argsort(evidence.rows)]  # (rows, members, classes)
        yield OutputSplit(
            **split._asdict(),
            train_outputs=dict(zip(model.members_, supports.transpose(1, 0, 2))),
            test_outputs={
                name: member.predict_proba(table.iloc[test])
                for name, member in model.named_estimators_.items()
            },
        )


def add_kernel_vote_member(model, split):
    """Return ``split`` with a kernel vote on the evidence of ``model`` as one more member."""
    method = model.ensemble_.method
    evidence = method.evidence
    kernel_vote, out_of_fold = KernelVote.cross_fit(evidence, evidence.folds())
    train_probabilities = out_of_fold[np.argsort(evidence.rows), 0]
    # Queries require member outputs, which the kernel vote does not read.
    placeholder_outputs = evidence.outputs.take(np.zeros(len(split.X_test), int))
    queries = method.make_queries(split.X_test, placeholder_outputs)
    return split._replace(
        train_outputs=split.train_outputs | {"kernel vote": train_probabilities},
        test_outputs=split.test_outputs | {"kernel vote": kernel_vote.predict(queries)[:, 0]},
    )


def predict_variants(split):
    """Return each variant's test probabilities, and whether the full ``auto`` corrects locally."""
    probabilities = {}
    for title, method in [("best member", "single-best"), ("stacking", "stacking")]:
        model = split.fit_selector(Selector(method))
        probabilities[title] = model.predict_proba(split.X_test, split.test_outputs)
    for title, has_kernel_vote in [("blend", False), ("blend, kernel vote", True)]:
        model = split.fit_selector(Selector(fusion=Corrected(kernel_vote=has_kernel_vote)))
        corrected = model.predict_proba(split.X_test, split.test_outputs)
        probabilities[f"{title}, correction"] = corrected
        has_correction = model.fusion_.step_ > 0
        model.fusion_.step_ = 0.0
        probabilities[title] = model.predict_proba(split.X_test, split.test_outputs)
    split = add_kernel_vote_member(model, split)
    model = split.fit_selector(Selector("stacking"))
    probabilities["stacking, kernel vote"] = model.predict_proba(split.X_test, split.test_outputs)
    return probabilities, has_correction


def score_pool(run, pool_name):
    """Return each variant's error relative to the best member and log loss relative to stacking."""
    records, corrections = [], []
    for dataset in run.limit_cases(DATASETS, 2):
        if pool_name == "default":
            splits = iter_default_pool_splits(run.data_directory, dataset)
        else:
            splits = load_output_splits(run.data_directory, dataset, pool_name)
        for split in splits:
            variants, has_correction = predict_variants(split)
            corrections.append((dataset, has_correction))
            for title, probabilities in variants.items():
                error = np.mean(probabilities.argmax(axis=1) != split.y_test)
                loss = compute_log_losses(split.y_test, probabilities).mean()
                records.append((title, dataset, error, loss))
    scores = pd.DataFrame(records, columns=["variant", "dataset", "error", "loss"])
    scores = scores.groupby(["variant", "dataset"]).mean()
    errors, losses = scores["error"], scores["loss"]
    summary = {}
    for title in REPORTED_VARIANTS:
        error = compute_geometric_mean(compute_error_ratio(errors[title], errors["best member"]))
        loss = compute_geometric_mean(losses[title] / losses["stacking"])
        summary[title] = f"{error:.3f}, {loss:.3f}"
    correction_rates = pd.DataFrame(corrections, columns=["dataset", "rate"]).groupby("dataset")
    return summary | {
        "fits that make a correction": f"{correction_rates.mean()['rate'].mean():.0%}"
    }


def compare_variants(run):
    columns = {f"{name} pool": score_pool(run, name) for name in ("simple", "strong", "default")}
    run.report("sources", pd.DataFrame(columns).rename_axis("Answer"))


def vary_evidence_size(run):
    """Report the error of ``auto`` over two weak prefit members as the evidence grows."""
    rng = np.random.default_rng(0)
    X_waves = rng.normal(size=(212_000, 6))
    scores = np.sin(4 * X_waves[:, 0]) * np.sin(4 * X_waves[:, 1]) + X_waves[:, 2] / 4
    is_flipped = rng.random(len(X_waves)) < 0.05
    table, labels = load_dataset(run.data_directory, "electricity")
    order = rng.permutation(len(labels))
    datasets = {
        "made-up waves": (X_waves, (scores > 0) ^ is_flipped),
        "electricity": (table.to_numpy()[order], labels[order]),
    }
    errors = {title: {} for title in datasets}
    train, test = slice(MEMBER_TRAIN_ROW_COUNT), slice(-TEST_ROW_COUNT, None)
    for title, (X, y) in datasets.items():
        pool = dict(make_pool("simple"))
        members = [pool[name].fit(X[train], y[train]) for name in ("bayes", "tree")]
        for size in run.limit_cases(EVIDENCE_SIZES, 2):
            evidence = slice(train.stop, train.stop + size)
            if evidence.stop + TEST_ROW_COUNT <= len(y):
                model = DynamicClassifier(members, cv="prefit").fit(X[evidence], y[evidence])
                errors[title][f"{size:,} rows"] = 1 - model.score(X[test], y[test])
    run.report("more-evidence", pd.DataFrame(errors).T.rename_axis("Set"))


BENCHMARK = Benchmark({"variants": compare_variants, "evidence-size": vary_evidence_size})
