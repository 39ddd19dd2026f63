"""Goals, prediction sets, attributions and drift monitoring of the default model."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.common.cache import cache_on_disk
from benchmarks.common.classification_protocol import PLAIN_DATASETS, Split, load_raw_split
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import compute_geometric_mean, get_base_name
from benchmarks.common.timing import measure_best_time, time_call
from competent import DynamicClassifier

GOAL_DATASETS = """adult bank-marketing churn german mammography phoneme pima sick
mixed/amazon-access""".split()
SET_DATASETS = "adult eeg-eye-state magic satimage vehicle waveform wine-quality-white".split()
MONITOR_DATASETS = "adult magic satimage spambase".split()
SET_LEVELS = 0.9, 0.95
MAPIE_LEVELS = list(np.arange(70, 99) / 100)
EXPLAINED_ROW_COUNT, BACKGROUND_ROW_COUNT = 40, 100
STREAM_COUNT, CHANGE_POINT, STREAM_LENGTH = 10, 1000, 1800
UNDETECTED_ROW = 10**6


def make_boosting_baseline():
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=255
    )
    preprocessor = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    return make_pipeline(preprocessor, HistGradientBoostingClassifier(random_state=0))


def load_minority_split(data_directory, dataset):
    """Return a binary ``Split`` in which the rarest class is 1."""
    X, y, X_test, y_test = load_raw_split(data_directory, dataset)
    minority = np.bincount(y).argmin()
    return Split(X, (y == minority).astype(int), X_test, (y_test == minority).astype(int))


@cache_on_disk("decisions")
def score_tuned_threshold(data_directory, dataset):
    X, y, X_test, y_test = load_minority_split(data_directory, dataset)
    model = TunedThresholdClassifierCV(make_boosting_baseline(), scoring="f1").fit(X, y)
    return f1_score(y_test, model.predict(X_test))


def compare_goals(run):
    records = {}
    for dataset in run.limit_cases(GOAL_DATASETS, 2):
        X, y, X_test, y_test = load_minority_split(run.data_directory, dataset)
        model = DynamicClassifier().fit(X, y)
        records[get_base_name(dataset)] = {
            "Rare class": y_test.mean(),
            "No goal": f1_score(y_test, model.predict(X_test)),
            '`goal="f1"`': f1_score(y_test, model.set_goal("f1").predict(X_test)),
            "Tuned boosting": score_tuned_threshold(run.data_directory, dataset),
        }
    table = pd.DataFrame(records).T
    table.loc["**mean**"] = table.mean()
    run.report("goals", table.rename_axis("Set"))


def score_sets(sets, y):
    """Return the coverage and mean size of masks of shape (rows, classes[, levels])."""
    return sets[np.arange(len(y)), y].mean(axis=0), sets.sum(axis=1).mean(axis=0)


@cache_on_disk("decisions")
def score_mapie_sets(data_directory, dataset):
    """Return the coverages and sizes at ``MAPIE_LEVELS``, and the seconds to predict one level."""
    from mapie.classification import CrossConformalClassifier

    X, y, X_test, y_test = load_raw_split(data_directory, dataset)

    def fit_mapie(levels):
        model = CrossConformalClassifier(make_boosting_baseline(), levels, random_state=0)
        return model.fit_conformalize(X, y)

    _, sets = fit_mapie(MAPIE_LEVELS).predict_set(X_test)
    coverages, sizes = score_sets(sets, y_test)
    return coverages, sizes, measure_best_time(fit_mapie(0.9).predict_set, X_test)


def compare_prediction_sets(run):
    """Compare set sizes with MAPIE's, interpolated to the same empirical coverage."""
    records, held_out_datasets = {}, run.limit_cases(PLAIN_DATASETS["kept out"], 1)
    for dataset in run.limit_cases(SET_DATASETS, 2) + held_out_datasets:
        X, y, X_test, y_test = load_raw_split(run.data_directory, dataset)
        model = DynamicClassifier().fit(X, y)
        peer_coverages, peer_sizes, peer_seconds = score_mapie_sets(run.data_directory, dataset)
        record = records[dataset] = {}
        for level in SET_LEVELS:
            coverage, size = score_sets(model.predict_set(X_test, level), y_test)
            peer_size = np.interp(coverage, peer_coverages, peer_sizes)
            record[f"Coverage at {level}"] = coverage
            record[f"Size / MAPIE's at {level}"] = size / peer_size
        record["Times faster"] = peer_seconds / measure_best_time(model.predict_set, X_test)
    table = pd.DataFrame(records).T
    table.loc["**geometric mean**"] = table.apply(compute_geometric_mean)
    table.loc["**kept out**"] = table.loc[held_out_datasets].apply(compute_geometric_mean)
    run.report("sets", table.rename_axis("Set"))


def score_attributions(column_count):
    import shap

    X, y = make_classification(
        4000 + EXPLAINED_ROW_COUNT,
        column_count,
        n_informative=min(column_count - 1, 8),
        n_redundant=0,
        random_state=0,
    )
    queries, X_train = np.split(X, [EXPLAINED_ROW_COUNT])
    model = DynamicClassifier().fit(X_train, y[EXPLAINED_ROW_COUNT:])
    explanation = model.explain(queries)
    explainer = shap.Explainer(model.predict_proba, X_train[:BACKGROUND_ROW_COUNT], seed=0)
    shap_result, shap_seconds = time_call(partial(explainer, max_evals=600, silent=True), queries)
    shap_values = shap_result.values[np.arange(len(queries)), :, explanation.decision.label]
    attributions = explanation.reasons.to_numpy()
    top_two_columns = attributions.argsort(axis=1)[:, -2:]
    has_shap_top_column = (top_two_columns == shap_values.argmax(axis=1)[:, None]).any(axis=1)

    def compute_attributions(rows):
        return model.explain(rows).reasons

    row_seconds = [measure_best_time(compute_attributions, row) for row in queries[:10, None]]
    return {
        "Correlation with SHAP": np.corrcoef(attributions.ravel(), shap_values.ravel())[0, 1],
        "Its first column is in our two": has_shap_top_column.mean(),
        "One row, ms": 1e3 * np.median(row_seconds),
        "In batch": 1e3 * measure_best_time(compute_attributions, queries) / len(queries),
        "SHAP": 1e3 * shap_seconds / len(queries),
    }


def compare_attributions(run):
    records = {count: score_attributions(count) for count in run.limit_cases([4, 8, 30], 1)}
    run.report("reasons", pd.DataFrame(records).T.rename_axis("Columns"), 2)


def iter_column_drifts(column, rng):
    """Yield (title, modified column) for each simulated drift that suits the column's dtype."""
    yield "Half emptied", column.mask(rng.random(len(column)) < 0.5)
    if pd.api.types.is_numeric_dtype(column):
        yield "Shifted by 0.7 deviations", column + 0.7 * column.std()
        yield "Doubled", column * 2
        yield "Spread doubled", 2 * column - column.mean()
    else:
        yield "Collapsed", pd.Series(column.mode()[0], column.index)


def iter_detection_delays(model, stream, rng):
    """Yield (title, rows until detection) for drifts in the three most important columns."""
    before, after = stream.iloc[:CHANGE_POINT], stream.iloc[CHANGE_POINT:STREAM_LENGTH]
    for name in model.column_importance().nlargest(3).index:
        for title, column in iter_column_drifts(after[name], rng):
            monitor = model.monitor().update(before).update(after.assign(**{name: column}))
            alarm_rows = monitor.to_frame()["at_row"].fillna(UNDETECTED_ROW)
            yield title, alarm_rows[name] - CHANGE_POINT


def measure_monitor(run):
    rng, delays, false_alarms = np.random.default_rng(0), [], []
    for dataset in run.limit_cases(MONITOR_DATASETS, 2):
        X, y, X_test, y_test = load_raw_split(run.data_directory, dataset)
        model = DynamicClassifier().fit(X, y)
        for _ in range(STREAM_COUNT):
            order = rng.permutation(len(X_test))
            stream = X_test.iloc[order]
            false_alarms.append(model.monitor().update(stream, y_test[order]).drifted)
            delays.extend(iter_detection_delays(model, stream, rng))
    summaries = {
        "Streams": "size",
        "Median rows": lambda values: int(values.median()),
        "Named within 300": lambda values: values.between(1, 300).mean(),
    }
    table = pd.DataFrame(delays, columns=["Change", "delay"])
    run.report("monitor", table.groupby("Change")["delay"].agg(**summaries), 2)
    run.report(
        "false-alarms",
        f"Of {len(false_alarms)} unchanged streams with labels, "
        f"{sum(false_alarms)} raise an alarm.",
    )


BENCHMARK = Benchmark(
    {
        "goals": compare_goals,
        "sets": compare_prediction_sets,
        "reasons": compare_attributions,
        "monitor": measure_monitor,
    },
    thread_limit=1,
    uses_peer_libraries=True,
)
