"""The commands on a regression target."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from competent import Selector, load, save
from examples import make_houses

TRAINING_ARGUMENTS = "a.csv", "--target", "price", "--pool", "fast", "--folds", "2"
FIT_COMMAND = "fit", *TRAINING_ARGUMENTS, "-o", "m"


def test_fit_and_predict_on_plain_and_currency_targets(run):
    (X, y), (X_new, y_new) = make_houses(), make_houses(80, 1)
    X_new.assign(price=y_new).to_csv("new.csv", index=False)
    estimates = []
    for prices in (y, [f"${value:,.2f}" for value in y]):
        X.assign(price=prices).to_csv("a.csv", index=False)
        exit_code, stdout, stderr = run(*FIT_COMMAND)
        assert exit_code == 0, stderr
        assert "'price' is a quantity" in stderr
        assert "interval" in stdout
        estimates.append(load("m").decide(X_new, 2e5, confidence_level=0.8).to_frame())
    assert estimates[0].iloc[:, :5].equals(estimates[1].iloc[:, :5])

    options = "--max-width", 2e5, "--level", 0.8, "--explain"
    _, stdout, stderr = run("predict", "m", "new.csv", *options)
    actual = pd.read_csv(io.StringIO(stdout))
    assert list(actual) == ["prediction", "low", "high", "abstained", "far", "explanation"]
    assert_allclose(actual.iloc[:, :3], estimates[0].iloc[:, :3], atol=0.1)
    assert "Drift" not in stderr

    X_new.assign(price=y_new * 2).to_csv("new.csv", index=False)
    assert "outside intervals" in run("predict", "m", "new.csv", "--monitor", "monitor")[2]
    assert "holds a monitor" in run("predict", "monitor", "new.csv")[2]
    for options in (["--max-error", 0.1], ["--probabilities"], ["--goal", "f1"]):
        assert "does not apply to a regression model" in run("predict", "m", "new.csv", *options)[2]
    assert "--balanced is for classes" in run(*FIT_COMMAND, "--balanced")[2]


@pytest.mark.parametrize("task", [None, "regression", "classification"])
def test_few_distinct_integers_default_to_classification(run, task):
    X, y = make_houses()
    X.assign(price=np.digitize(y, [3e5, 5e5, 7e5])).to_csv("a.csv", index=False)
    task_options = ["--task", task] if task else []
    _, stdout, stderr = run(*FIT_COMMAND, "--json", *task_options)
    assert json.loads(stdout)["task"] == (task or "classification")
    assert ("pass --task regression" in stderr) == (task is None)


def test_non_numeric_target_value_is_reported(run):
    X, y = make_houses()
    X.assign(price=["on request", *y[1:]]).to_csv("a.csv", index=False)
    _, _, stderr = run(*FIT_COMMAND, "--task", "regression")
    assert "on request" in stderr


@pytest.mark.slow
def test_leakage_warning_evaluate_and_methods(run):
    X, y = make_houses()
    X.assign(price=y, taxed=y * 1.2).to_csv("a.csv", index=False)
    assert "'taxed' alone gives" in run(*FIT_COMMAND)[2]
    options = "--drop", "taxed", "--json", "--report", "r.html"
    exit_code, stdout, stderr = run("evaluate", *TRAINING_ARGUMENTS, *options)
    assert exit_code == 0, stderr
    scores = pd.DataFrame(json.loads(stdout)["scores"]).set_index("name")
    assert scores.loc["auto", "rmse"] < 0.4 * scores.loc["constant", "rmse"]
    assert "dws" in run("methods", "--task", "regression")[1]


def test_selector_reads_recorded_predictions_with_currency(run):
    _, y = make_houses()
    outputs = pd.DataFrame({"rounded": y.round(-5), "biased": y * 1.1})
    model = Selector("dws", task="regression").fit(None, y, outputs)
    save(model, "m")
    outputs.map("${:,.2f}".format).to_csv("new.csv", index=False)
    exit_code, stdout, stderr = run("predict", "m", "new.csv")
    assert exit_code == 0, stderr
    actual = pd.read_csv(io.StringIO(stdout))["prediction"]
    assert_allclose(actual, model.predict(None, outputs), rtol=1e-5)


def test_comma_in_dollar_amount_is_thousands_separator(run):
    X, y = make_houses(60)
    prices = [f"${value:,.0f}" for value in y.clip(0, 999_000)]
    X[["town"]].assign(price=prices).to_csv("a.csv", index=False)
    exit_code, _, stderr = run(*FIT_COMMAND, "--method", "mean")
    assert exit_code == 0, stderr
    assert load("m").predict({"town": "Oslo"})[0] > 100_000
