"""The commands on classification data, from input file to output file."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from competent import METHODS, DynamicClassifier, save
from examples import make_customers

X, OUTCOMES = make_customers()
Y = np.where(OUTCOMES == "stay", "007", "no such luck")  # labels that a parser might alter
X_NEW = make_customers(50, 1)[0]
FIT_COMMAND = "fit train.csv --pool fast --method las"

POOL_MODULE = """
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

columns = make_column_selector(dtype_include="number")
imputer = make_column_transformer((SimpleImputer(), columns))
models = {"linear": RidgeClassifier(), "bayes": GaussianNB()}
pool = [(name, make_pipeline(imputer, model)) for name, model in models.items()]
"""


@pytest.fixture
def data_files(run):
    """Write train.csv and new.csv to the working directory of ``run``."""
    X.assign(outcome=Y).to_csv("train.csv", index=False)
    X_NEW.to_csv("new.csv", index=False)


@pytest.fixture
def model_file(run, data_files):
    """Fit the file ``model`` on train.csv."""
    exit_code, _, stderr = run(*FIT_COMMAND.split(), "--target", "outcome", "--output", "model")
    assert exit_code == 0, stderr
    assert "Dates (1): joined." in stderr


def parse_output(text):
    return pd.read_csv(io.StringIO(text), dtype={"prediction": str, "note": str})


def get_category_codes(frame):
    return frame["city"].cat.codes.to_frame("city")


def test_predict_matches_library(run, model_file):
    expected = DynamicClassifier("fast", method="las").fit(X, Y).decide(X_NEW, 0.2)
    _, stdout, _ = run("predict", "model", "new.csv", "--max-error", "0.2", "--probabilities")
    actual = parse_output(stdout)
    assert 0 < expected.coverage < 1
    expected_labels = np.where(expected.abstained, "", expected.label)
    assert actual["prediction"].fillna("").tolist() == expected_labels.tolist()
    assert_allclose(actual["reliability"], expected.reliability, atol=1e-8)
    assert_allclose(actual.filter(like="probability"), expected.probabilities, atol=1e-8)


def test_predict_is_invariant_to_column_order_spelling_and_format(run, model_file):
    expected = run("predict", "model", "new.csv")[1]
    variant = X_NEW.assign(outcome="?", city=X_NEW["city"].str.upper()).iloc[:, ::-1]
    variant = variant.rename(columns=lambda name: f" {name.upper()}")
    variant.to_csv("variant.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    variant.to_parquet("variant.parquet")
    variant.to_excel("variant.xlsx")
    X_NEW.to_csv("headerless.csv", index=False, header=False)
    assert "--decimal comma" in run("predict", "model", "variant.csv")[2]
    format_options = "--decimal", "comma", "--dates", "day-first"
    assert run("predict", "model", "variant.csv", *format_options)[1] == expected
    for path in ("variant.parquet", "variant.xlsx", "headerless.csv"):
        assert run("predict", "model", path)[1] == expected, path
    for index in range(12):
        X_NEW[index : index + 1].to_csv("one.csv", index=False)
        _, stdout, _ = run("predict", "model", "one.csv")
        assert stdout.splitlines()[1] == expected.splitlines()[index + 1]


def test_predict_accepts_model_saved_from_python(run):
    frame = X.assign(city=pd.Categorical(X["city"].factorize()[0]))
    for features in (frame, X[["age", "income"]].to_numpy()):
        model = DynamicClassifier("fast", method="lao").fit(features, Y)
        save(model, "model")
        pd.DataFrame(features).to_csv("new.csv", index=False, header=features is frame)
        actual = parse_output(run("predict", "model", "new.csv")[1])
        assert_allclose(actual["reliability"], model.decide(features).reliability)


def test_members_receive_categorical_dtypes_of_fit(run, data_files):
    frame = X.astype({"city": pd.CategoricalDtype(["Paris", "São Paulo", "Köln"])})
    encoder = make_column_transformer((OneHotEncoder(), ["city"]))
    member = make_pipeline(FunctionTransformer(get_category_codes), encoder, LogisticRegression())
    save(DynamicClassifier([member], method="lao").fit(frame, Y), "model")
    trusted_name = f"{__name__}.get_category_codes"
    exit_code, stdout, stderr = run("predict", "model", "train.csv", "--trust", trusted_name)
    assert exit_code == 0, stderr
    expected = member.fit(frame, Y).predict(frame)
    assert parse_output(stdout)["prediction"].tolist() == expected.tolist()


def test_carried_text_is_escaped_in_csv_only(run, model_file):
    notes = ["=1+1", "@cmd", "-5", "007", "+a"] * 10
    X_NEW.assign(note=notes).to_csv("new.csv", index=False)
    for path in ("out.csv.gz", "out.parquet", "out.jsonl"):
        result = run("predict", "model", "new.csv", "--carry", "Note", "--explain", "-o", path)
        assert result[:2] == (0, "")
    assert pd.read_csv("out.csv.gz")["note"][:5].tolist() == ["'=1+1", "'@cmd", "-5", "007", "'+a"]
    assert pd.read_parquet("out.parquet")["note"].tolist() == notes
    first_record = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert "(weight 1.00" in first_record["explanation"]


def test_predict_accepts_goal_and_tolerance(run, model_file):
    model = DynamicClassifier("fast", method="las").fit(X, Y)
    expected = model.set_goal("f1_macro").decide(X_NEW)
    exit_code, stdout, stderr = run("predict", "model", "new.csv", "--goal", "f1_macro")
    assert exit_code == 0, stderr
    assert parse_output(stdout)["prediction"].tolist() == expected.label.tolist()
    exit_code, stdout, stderr = run("predict", "model", "new.csv", "--tolerance", "0.05")
    assert exit_code == 0, stderr
    assert len(parse_output(stdout)) == len(X_NEW)


@pytest.mark.slow
def test_evaluate_options(run, data_files):
    X.assign(outcome=Y, shop=np.arange(len(X)) % 20).to_csv("shops.csv", index=False)
    Path("my_pool.py").write_text(POOL_MODULE)
    command = ["evaluate", "shops.csv", "--target", "outcome", "--method", "lao,cs", "--folds", "2"]
    for options in (
        ["--groups", "shop", "--metric", "roc_auc"],
        ["--time", "joined", "--balanced", "--tolerance", "0.01"],
        ["--bootstrap", "0.5", "--k", "1,3", "--seed", "3"],
    ):
        exit_code, stdout, stderr = run(*command, "--pool", "my_pool:pool", "--json", *options)
        assert exit_code == 0, stderr
        names = [record["name"] for record in json.loads(stdout)["scores"]]
        assert names[:2] == ["linear", "bayes"]
    _, stdout, _ = run(*command, "train.csv", "--pool", "fast", "--report", "many.html")
    assert "of 2 data sets" in stdout.splitlines()[0]
    assert "Ranks" in Path("many.html").read_text()


def test_compare(run):
    good = np.where(np.arange(len(Y)) < 8, "007", Y)
    columns = {"id": range(len(Y)), "truth": Y, "good": good, "\x1b[31m[b]bad": "007"}
    pd.DataFrame(columns).to_csv("p.csv", index=False)
    _, stdout, stderr = run("compare", "p.csv", "--target", "truth", "--report", "r.html")
    assert stdout.startswith("good is significantly better than 1 of the 1")
    assert "\\x1b[31m[b]bad" in stdout
    assert "['id']" in stderr
    _, _, stderr = run("compare", "p.csv", "--target", "truth", "--drop", "good")
    assert "at least two models" in stderr


def test_methods_lists_every_method(run):
    assert [record["name"] for record in json.loads(run("methods", "--json")[1])] == list(METHODS)
    assert len(run("methods")[1].splitlines()) == len(METHODS) + 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT_COMMAND} --target outcom -o model", "Did you mean 'outcome'"),
        (f"{FIT_COMMAND} --target outcome -o train.csv", "also an input"),
        (f"{FIT_COMMAND} --target outcome -o absent/model", "does not exist"),
        (f"{FIT_COMMAND} --target outcome -o model --k many", "--k many"),
        ("predict model new.csv -o model", "also an input"),
        ("predict model new.csv --level 0.8", "--level does not apply to a classification model"),
        ("predict model new.csv --max-error 2", "--max-error 2; write one number from 0 to 1"),
        ("predict model absent.csv -o out.csv", "No such file"),
        ("predict new.csv new.csv -o out.csv", "not a competent model"),
        ("predict model renamed.csv -o out.csv", "lacks the columns ['income']"),
        ("predict model ragged.csv -o out.csv", "line 1052"),
        ("predict model ragged.csv", "line 1052"),
    ],
)
def test_error_changes_no_file(run, model_file, command, message, monkeypatch):
    monkeypatch.setattr("competent._cli.readers.delimited.BLOCK_SIZE", 2000)
    Path("ragged.csv").write_text(pd.concat([X_NEW] * 21).to_csv(index=False) + "1,2\n")
    X_NEW.rename(columns={"income": "incomes"}).to_csv("renamed.csv", index=False)
    Path("out.csv").write_text("previous content")
    initial_contents = {path: path.read_bytes() for path in Path().iterdir()}
    exit_code, stdout, stderr = run(*command.split())
    assert (exit_code, stdout) == (1, "")
    assert message in stderr
    assert "Traceback" not in stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == initial_contents


@pytest.mark.parametrize(
    ("error", "expected_exit_code", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (OSError(28, "No space left on device"), 1, "out.csv: No space"),
    ],
)
def test_failed_write_leaves_no_file(
    run, model_file, monkeypatch, error, expected_exit_code, message
):
    def raise_error(descriptor):
        raise error

    initial_paths = set(Path().iterdir())
    monkeypatch.setattr("os.fsync", raise_error)
    exit_code, _, stderr = run("predict", "model", "new.csv", "-o", "out.csv")
    assert exit_code == expected_exit_code
    assert message in stderr
    assert set(Path().iterdir()) == initial_paths


@pytest.mark.slow
def test_predict_reads_standard_input(run, model_file):
    command = [sys.executable, "-m", "competent", "predict", "model", "-"]
    process = subprocess.run(command, input=Path("new.csv").read_bytes(), capture_output=True)
    assert process.stdout.decode() == run("predict", "model", "new.csv")[1]


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "competent", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in process.stdout
    imported_modules = {line.split()[-1] for line in process.stderr.splitlines()}
    assert not imported_modules & {"numpy", "sklearn", "numba"}
