"""Time of every feature through every interface, on difficult inputs of three sizes.

Each job is compared with its fastest peer or, where there is none, with its members alone. The
jobs come from generators, and each is run before the next is requested, so a job may use what an
earlier one fitted or wrote.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.stats import friedmanchisquare
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, VotingClassifier, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeRegressor

import competent
from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.deskit_adapter import (
    DESKIT_PRESETS,
    make_deskit_classifier,
    predict_deskit_inputs,
)
from benchmarks.common.speed_protocol import predict_member_probabilities
from benchmarks.common.timing import measure_best_time
from benchmarks.speed.synthetic_inputs import (
    make_duplicate_input,
    make_frame_input,
    make_numeric_input,
    make_text_input,
)
from competent import DynamicClassifier, DynamicRegressor, Selector, diversity, stats
from competent._cli import main as run_cli

ROW_COUNTS = [200, 20_000, 200_000]
QUICK_ROW_COUNTS = [200, 2000]
# Of the evidence, and of the members' training set, in the jobs whose size is the query count.
FIXED_ROW_COUNT = 5000


class Job(NamedTuple):
    """A call of ours, and baseline calls of which the fastest counts."""

    name: str
    function: Callable
    baseline_name: str
    baselines: list[Callable]


def split_rows(X, y, row_count):
    """Return (X, y) of the job's rows, of the evidence and of the members' training set."""
    evidence_stop = row_count + FIXED_ROW_COUNT
    slices = slice(row_count), slice(row_count, evidence_stop), slice(evidence_stop, None)
    return [(X[rows], y[rows]) for rows in slices]


def cross_fit_members(pool, X, y, method):
    for member in pool:
        cross_val_predict(member, X, y, method=method)
        clone(member).fit(X, y)


def run_cli_silently(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run_cli(list(arguments))


def make_cli_job(arguments, library_call, suffix=""):
    """Return a job that compares a command with the equivalent library call."""
    function = partial(run_cli_silently, *arguments.split())
    return Job(f"`competent {arguments.split()[0]}`{suffix}", function, "library", [library_call])


def iter_model_jobs(make_input, row_count):
    X_all, y_all, pool = make_input(row_count + 2 * FIXED_ROW_COUNT)
    (X, y), (X_evidence, y_evidence), (X_train, y_train) = split_rows(X_all, y_all, row_count)
    members = [clone(member).fit(X_train, y_train) for member in pool]
    cross_fit = [partial(cross_fit_members, pool, X, y, "predict_proba")]
    for method in ("lao", "auto"):
        fit = partial(DynamicClassifier(pool, method=method).fit, X, y)
        yield Job(f"fit `{method}`", fit, "members", cross_fit)

    lao = DynamicClassifier(members, method="lao", cv="prefit").fit(X_evidence, y_evidence)
    auto = DynamicClassifier(members, method="auto", cv="prefit").fit(X_evidence, y_evidence)
    evidence_outputs = predict_deskit_inputs("lao", members, X_evidence)
    outputs = predict_deskit_inputs("lao", members, X)
    selector = Selector("lao").fit(X_evidence, y_evidence, evidence_outputs)

    def predict_with_members(peer):
        return peer.predict(X, predict_deskit_inputs("lao", members, X))

    members_only = [partial(predict_member_probabilities, members, X)]
    baseline_name, model_baselines, selector_baselines = "members", members_only, members_only
    if isinstance(X, np.ndarray):  # deskit is compared only on dense arrays
        peers = [make_deskit_classifier("lao", preset) for preset in DESKIT_PRESETS]
        for peer in peers:
            peer.fit(X_evidence, y_evidence, evidence_outputs)
        baseline_name = "deskit"
        model_baselines = [partial(predict_with_members, peer) for peer in peers]
        selector_baselines = [partial(peer.predict, X, outputs) for peer in peers]
    yield Job("predict `lao`", lambda: lao.predict(X), baseline_name, model_baselines)
    yield Job("`Selector`", lambda: selector.predict(X, outputs), baseline_name, selector_baselines)
    yield Job("predict `auto`", lambda: auto.predict(X), "members", members_only)
    auto.decide(X[:1])
    yield Job("decide `auto`", lambda: auto.decide(X), "members", members_only)
    sample = X[: row_count // 100]
    yield Job("explain 1% of rows", lambda: str(auto.explain(sample)), "members", members_only)


def iter_statistics_jobs(y, predictions, scores):
    from mlxtend.evaluate import cochrans_q, ftest, mcnemar, mcnemar_table

    def run_peer_mcnemar():
        return mcnemar(mcnemar_table(y, *predictions[:2]), exact=True)

    yield Job("McNemar", partial(stats.mcnemar, y, *predictions[:2]), "mlxtend", [run_peer_mcnemar])
    for name, test, peer_test in [
        ("Cochran's Q", stats.cochran_q, cochrans_q),
        ("Looney's F", stats.looney_f, ftest),
    ]:
        baseline = partial(peer_test, y, *predictions)
        yield Job(name, partial(test, y, *predictions), "mlxtend", [baseline])
    baselines = [lambda: friedmanchisquare(*scores.T)]
    yield Job("Friedman", partial(stats.friedman, scores), "SciPy", baselines)
    is_correct = diversity.correctness(y, *predictions)
    summarize, correlate = (
        partial(diversity.summary, is_correct),
        partial(np.corrcoef, is_correct.T),
    )
    yield Job("all diversity measures", summarize, "`corrcoef`", [correlate])


def iter_tool_jobs(X, y, pool, predictions):
    """Yield jobs for ``evaluate``, the command line and persistence."""

    def cross_validate_members():
        for _ in range(6):  # each fold of evaluate fits each member six times
            for member in pool:
                cross_val_predict(member, X, y, cv=2, method="predict_proba")

    evaluate = partial(competent.evaluate, X, y, cv=2)
    yield Job("`evaluate`", partial(evaluate, pool), "members", [cross_validate_members])

    model = DynamicClassifier("fast")

    def save_and_load():
        competent.save(model, "model")
        competent.load("model")

    def dump_and_load():
        joblib.dump(model, "model", compress=1)
        joblib.load("model")

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        X.assign(label=y).to_csv("data.csv", index=False)
        prediction_table = pd.DataFrame(predictions).T.add_prefix("m").assign(label=y)
        prediction_table.to_csv("predictions.csv", index=False)
        library_calls = {
            "fit data.csv --pool fast --target label -o model": (
                lambda: model.fit(X, y).decide(X[:1])
            ),
            "predict model data.csv -o output.csv": partial(model.decide, X),
            "evaluate data.csv --pool fast --target label --folds 2": partial(evaluate, "fast"),
            "compare predictions.csv --target label": (
                lambda: competent.compare(y, dict(enumerate(predictions)))
            ),
        }
        for arguments, library_call in library_calls.items():
            yield make_cli_job(arguments, library_call)
        yield Job("save and load", save_and_load, "joblib", [dump_and_load])


def iter_other_jobs(row_count):
    X, y, pool = make_frame_input(row_count)
    rng = np.random.default_rng(0)
    predictions = [np.where(rng.random(row_count) < 0.8, y, 0) for _ in range(10)]
    scores = rng.random((row_count // 10, 10))
    return chain(
        iter_statistics_jobs(y, predictions, scores), iter_tool_jobs(X, y, pool, predictions)
    )


def iter_decision_jobs(row_count):
    """Yield jobs for prediction sets, goals, routing and the monitor."""
    from mapie.classification import SplitConformalClassifier

    X_all, y_all, pool = make_numeric_input(row_count + 2 * FIXED_ROW_COUNT, 16, 4)
    (X, y), (X_evidence, y_evidence), (X_train, y_train) = split_rows(X_all, y_all, row_count)
    voting = VotingClassifier(list(zip("abc", pool)), voting="soft").fit(X_train, y_train)
    members = dict(voting.named_estimators_)
    model = DynamicClassifier(members, cv="prefit", costs={"a": 1, "b": 10, "c": 100})
    model.fit(X_evidence, y_evidence)
    peer = SplitConformalClassifier(voting, 0.9).conformalize(X_evidence, y_evidence)
    goal_model, budget_model = deepcopy(model).set_goal("f1_macro"), deepcopy(model).set_budget(20)
    for variant in (model, goal_model, budget_model):
        variant.decide(X[:1])
    members_only = [partial(predict_member_probabilities, members.values(), X)]
    yield Job("`predict_set`", lambda: model.predict_set(X), "MAPIE", [lambda: peer.predict_set(X)])
    yield Job("predict under a goal", lambda: goal_model.predict(X), "members", members_only)
    yield Job("decide under a budget", lambda: budget_model.decide(X), "members", members_only)
    yield Job("monitor, with labels", lambda: model.monitor().update(X, y), "members", members_only)


def iter_regression_jobs(row_count):
    from mapie.regression import SplitConformalRegressor

    columns, labels, _ = make_numeric_input(row_count + 2 * FIXED_ROW_COUNT, 17, 4)
    X_all, y_all = columns[:, 1:], np.exp(columns[:, 0] / 5) + labels
    (X, y), (X_evidence, y_evidence), (X_train, y_train) = split_rows(X_all, y_all, row_count)
    pool = [Ridge(), DecisionTreeRegressor(max_depth=8), HistGradientBoostingRegressor(max_iter=50)]
    voting = VotingRegressor(list(zip("abc", pool))).fit(X_train, y_train)
    members = dict(voting.named_estimators_)
    model = DynamicRegressor(members, cv="prefit").fit(X_evidence, y_evidence)
    evidence_outputs = {name: member.predict(X_evidence) for name, member in members.items()}
    outputs = {name: member.predict(X) for name, member in members.items()}
    selector = Selector(task="regression").fit(X_evidence, y_evidence, evidence_outputs)
    peer = SplitConformalRegressor(voting, 0.9).conformalize(X_evidence, y_evidence)
    model.decide(X[:1])

    cross_fit = [partial(cross_fit_members, pool, X, y, "predict")]
    members_only, mapie = [lambda: voting.predict(X)], [lambda: peer.predict_interval(X)]
    sample = X[: row_count // 100]
    yield Job("fit `auto`", lambda: DynamicRegressor(pool).fit(X, y), "members", cross_fit)
    yield Job("predict", lambda: model.predict(X), "members", members_only)
    yield Job("`Selector`", lambda: selector.predict(X, outputs), "members", members_only)
    yield Job("`predict_interval`", lambda: model.predict_interval(X), "MAPIE", mapie)
    yield Job("explain 1% of rows", lambda: str(model.explain(sample)), "members", members_only)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        pd.DataFrame(X).add_prefix("x").assign(price=y).to_csv("data.csv", index=False)
        fast_model = DynamicRegressor("fast")
        yield make_cli_job(
            "fit data.csv --pool fast --target price -o model",
            lambda: fast_model.fit(X, y).decide(X[:1]),
        )
        for extension in ("csv", "xlsx"):
            arguments = f"predict model data.csv -o output.{extension}"
            yield make_cli_job(arguments, partial(fast_model.decide, X), f" to {extension}")


INPUT_FACTORIES = {
    "frame-pipelines": make_frame_input,
    "sparse-text": make_text_input,
    "26-classes": partial(make_numeric_input, feature_count=16, class_count=26),
    "500-features": partial(make_numeric_input, feature_count=500, class_count=2),
    "duplicates": make_duplicate_input,
}
# Each takes a row count. The keys are part names, and the suffixes of the manual's markers.
JOB_GENERATORS = {
    **{name: partial(iter_model_jobs, factory) for name, factory in INPUT_FACTORIES.items()},
    "decisions": iter_decision_jobs,
    "quantities": iter_regression_jobs,
    "other": iter_other_jobs,
}


def time_jobs(part_name, run):
    iter_jobs = JOB_GENERATORS[part_name]
    row_counts = QUICK_ROW_COUNTS if run.is_quick else ROW_COUNTS
    measure_time = partial(measure_best_time, min_total_seconds=0.05)
    for job in iter_jobs(row_counts[0]):
        for function in (job.function, *job.baselines):
            function()  # loads the kernels
    records = []
    for row_count in row_counts:
        for job in iter_jobs(row_count):
            seconds = measure_time(job.function)
            ratio = seconds / min(map(measure_time, job.baselines))
            records.append((job.name, job.baseline_name, row_count, seconds, ratio))
            print(part_name, records[-1], flush=True)
    table = pd.DataFrame(records, columns=["Job", "Beside", "rows", "seconds", "ratio"])
    table = table.set_index(["Job", "Beside", "rows"])
    entries = (table["seconds"] * 1e3).map("{:,.1f} ms".format)
    entries += table["ratio"].map(" ({:.2f})".format)
    summary = entries.unstack(sort=False).rename(columns="{:,} rows".format)
    times = table["seconds"].unstack(sort=False)
    summary["Growth"] = times[row_counts[-1]] / times[row_counts[-2]]
    run.report(f"everything-{part_name}", summary.reset_index(), 1)


BENCHMARK = Benchmark(
    {name: partial(time_jobs, name) for name in JOB_GENERATORS},
    DataRequirement.UNUSED,
    thread_limit=1,
    uses_peer_libraries=True,
)
