"""The drift monitor: detection delay, false alarms, late labels and persistence."""

import pickle
import re
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from competent import DynamicClassifier, Remote, Selector, load, save


def make_stream(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, row_count),
            "spend": rng.lognormal(3, 1, row_count).round(2),
            "plan": rng.choice(["free", "monthly", "annual"], row_count, p=[0.6, 0.3, 0.1]),
            "noise": rng.normal(size=row_count),
            "shop": [f"s{n}" for n in rng.zipf(1.5, row_count)],
        }
    )
    score = (X["age"] - 50) / 6 + np.log(X["spend"]) - 4 + 2 * (X["plan"] != "free")
    return X, np.where(score + rng.logistic(size=row_count) / 2 > 0, "stay", "go")


@cache
def fit_model():
    return DynamicClassifier("fast", method="stacking").fit(*make_stream(2000, 0))


@pytest.mark.slow
def test_unchanged_streams_raise_few_alarms():
    alarms = []
    for seed in range(40):
        X, y = make_stream(10_500, seed)
        outputs = {"a": np.where(X["age"] > 52, "stay", "go")}
        selector = Selector("mean").fit(X[:500], y[:500], {"a": outputs["a"][:500]})
        alarms.append(
            selector.monitor().update(X[500:], y[500:], outputs={"a": outputs["a"][500:]}).drifted
        )
    assert sum(alarms) <= 2


@pytest.mark.parametrize(
    ("column", "transform", "change", "description"),
    [
        ("age", lambda values: values + 7, "level", "the mean quantile rank rose above 0.5"),
        (
            "age",
            lambda values: 2 * values - 50,
            "extremes",
            "the share of values in the 2.5% tails rose",
        ),
        (
            "age",
            lambda values: 50 + (values - 50) / 3,
            "spread",
            "the dispersion of the quantile ranks fell",
        ),
        ("spend", lambda values: values * 2, "level", "the mean quantile rank rose"),
        (
            "spend",
            lambda values: values.mask(values.index % 4 < 2),
            "gaps",
            "the share of missing values rose",
        ),
        (
            "plan",
            lambda values: "free",
            "shares",
            "the share of the category 'free' rose above 0.6",
        ),
        (
            "plan",
            lambda values: values.str.replace("annual", "yearly"),
            "new categories",
            "the share of unseen categories rose",
        ),
    ],
)
def test_late_change_is_detected_and_named_within_300_rows(column, transform, change, description):
    monitor, X_later = fit_model().monitor().update(make_stream(5000, 1)[0]), make_stream(300, 2)[0]
    assert not monitor.drifted
    frame = monitor.update(X_later.assign(**{column: transform(X_later[column])})).to_frame()
    assert monitor.drifted
    assert frame.index[frame["drifted"]].tolist() == [column]
    assert frame.loc[column, ["change", "matters"]].tolist() == [change, True]
    assert 5000 < frame.loc[column, "at_row"] <= 5300
    sentence = monitor.sentences()[0]
    assert sentence.startswith(f"Column {column!r}: {description}")
    assert sentence.endswith("The model depends on it.")
    assert sentence in repr(monitor)


def test_drift_in_an_irrelevant_column_is_reported_as_such():
    X = make_stream(600, 1)[0]
    monitor = fit_model().monitor().update(X.assign(noise=X["noise"] + 1))
    (sentence,) = monitor.sentences()
    assert re.fullmatch(
        r"Column 'noise': the mean quantile rank rose above 0\.5\d*\. The model hardly uses it\.",
        sentence,
    )
    shifted = fit_model().monitor().update(X.assign(age=X["age"] + 12))
    assert shifted.answers()["drifted"].all()
    assert "Prediction 'go': its share fell below" in repr(shifted)


def test_single_rows_with_save_and_load_equal_one_batch(tmp_path):
    X, y = make_stream(150, 1)
    X["age"] += 15
    batched, single = fit_model().monitor().update(X, y), fit_model().monitor()
    for row, record in enumerate(X.to_dict("records")):
        single.update(record, y[row])
        if row == 20:
            save(single, tmp_path / "monitor")
            single = pickle.loads(pickle.dumps(load(tmp_path / "monitor")))
    assert batched.drifted
    assert_frame_equal(single.to_frame(), batched.to_frame())
    assert_frame_equal(single.answers(), batched.answers())
    assert not fit_model().monitor().drifted


@pytest.mark.parametrize("max_error", [None, 0.08, {"stay": 0.08}])
def test_delayed_labels_detect_an_exceeded_error_rate(max_error):
    (X, y), monitor = make_stream(3000, 1), fit_model().monitor(max_error)
    monitor.update(X).update(X, np.where(X.index % 3, y, None))
    assert (monitor.n_rows, monitor.error_exceeded) == (3000, False)
    X, y = make_stream(2000, 2)
    monitor.update(X, np.where(X.index % 3, y, "go"))
    assert monitor.error_exceeded
    assert not monitor.to_frame()["drifted"].any()
    assert "The error rate has been higher than" in monitor.sentences()[-1]
    with pytest.raises(ValueError, match="but the classes are"):
        monitor.update(X, y == "go")


def test_memory_is_bounded():
    monitor, X = fit_model().monitor(), make_stream(35_000, 1)[0]
    sizes = [len(pickle.dumps(monitor.update(X))) for _ in range(3)]
    assert sizes[2] - sizes[1] < 100


def test_recalibrating_sets_a_new_reference():
    (X, y), model = make_stream(3000, 1), copy(fit_model())
    X["age"] += 8
    old = model.monitor()
    new = model.recalibrate(X[:1500], y[:1500]).monitor()
    assert (old.update(X[1500:]).drifted, new.update(X[1500:], y[1500:]).drifted) == (True, False)


def test_monitor_never_calls_a_remote_member():
    batch_sizes = []

    def predict_remotely(rows):
        batch_sizes.append(len(rows))
        return np.where(rows["age"] > 50, "stay", "go")

    (X, y), model = (
        make_stream(300, 1),
        DynamicClassifier({"paid": Remote(predict_remotely)}).fit(*make_stream(500, 0)),
    )
    decision = model.decide(X)
    batch_sizes.clear()
    assert model.monitor().update(X.assign(age=0.0)).drifted
    assert model.monitor().update(X, y, decision=decision).n_labels == 300
    with pytest.raises(ValueError, match="pass decision="):
        model.monitor().update(X, y)
    assert not batch_sizes


def test_predict_command_monitors_each_file_and_across_runs(run):
    X, y = make_stream(1500, 0)
    X.assign(outcome=y).to_csv("train.csv", index=False)
    run(*"fit train.csv --target outcome --pool fast --method stacking -o model".split())
    X, y = make_stream(2000, 1)
    X.assign(outcome=y).sort_values("age").to_csv("sorted.csv", index=False)
    assert "Drift" not in run("predict", "model", "sorted.csv")[2]
    X.assign(outcome=y[::-1]).to_csv("wrong.csv", index=False)
    assert "Drift: The error rate has been higher" in run("predict", "model", "wrong.csv")[2]
    alarms = []
    for start in range(0, 200, 25):
        X[start : start + 25].eval("age = age + 9").to_csv("few.csv", index=False)
        alarms.append(
            "Drift: Column 'age'" in run(*"predict model few.csv --monitor state".split())[2]
        )
    assert_array_equal(np.take(alarms, [0, -1]), [False, True])
    assert (
        "another model" in run(*"predict model few.csv --monitor state --max-error 0.1".split())[2]
    )
    assert "overwritten" in run(*"predict model few.csv --monitor model".split())[2]
