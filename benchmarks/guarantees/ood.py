"""False alarms of out-of-distribution detection, and recalibration after real drift."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.common.classification_protocol import DATASETS, HELD_OUT_DATASETS
from benchmarks.common.definition import Benchmark
from competent import DynamicClassifier, datasets

MAX_ROW_COUNT = 4000
# In bank-marketing, the model is fitted on the rows before the first and tested after the second.
TRAIN_STOP, DRIFT_START = 20_000, 39_000
MAX_ERROR = 0.06


def measure_false_alarms(run):
    """Report the fraction of test rows that are flagged ``far`` on random splits of raw tables."""
    rates = pd.Series(dtype=float)
    for dataset in run.limit_cases([*DATASETS, *HELD_OUT_DATASETS], 2):
        X, y = datasets.load(dataset, run.data_directory)
        train, test = train_test_split(np.arange(len(y)), random_state=0)
        train, test = train[:MAX_ROW_COUNT], test[:MAX_ROW_COUNT]
        model = DynamicClassifier("fast").fit(X.iloc[train], np.asarray(y)[train])
        rates[dataset] = model.decide(X.iloc[test]).far.mean()
    print(rates.nlargest(6))
    run.report(
        "far-rows",
        f"On random splits of {len(rates)} public tables, {rates.mean():.1%} of rows are far on "
        f"average, and {rates.max():.1%} at most ({rates.idxmax()}).",
    )


def score_decision(decision, y, positive_class):
    is_error = decision.label != y
    return {
        "Far": decision.far.mean(),
        "Answered": decision.coverage,
        "Error on those": pd.Series(is_error[~decision.abstained]).mean(),
        "Mean reliability": decision.reliability.mean(),
        "Accuracy": 1 - is_error.mean(),
        "Mean probability of yes": decision.probabilities[:, 1].mean(),
        "True share": (y == positive_class).mean(),
    }


def measure_drift(run):
    """Use bank-marketing, which is in time order and whose rate of "yes" rises at the end."""
    X, y = datasets.load("bank-marketing", run.data_directory)
    y, drifted_rows = np.asarray(y), np.arange(DRIFT_START, len(y))
    calibration, test = drifted_rows[::2], drifted_rows[1::2]
    train = slice(2000 if run.is_quick else TRAIN_STOP)
    model = DynamicClassifier().fit(X[train], y[train])

    def score_model():
        return score_decision(model.decide(X.iloc[test], MAX_ERROR), y[test], model.classes_[1])

    scores = {"As fitted": score_model()}
    model.recalibrate(X.iloc[calibration], y[calibration])
    scores["Recalibrated"] = score_model()
    run.report("drift", pd.DataFrame(scores).T.rename_axis("Model"), 2)


BENCHMARK = Benchmark({"false-alarms": measure_false_alarms, "drift": measure_drift})
