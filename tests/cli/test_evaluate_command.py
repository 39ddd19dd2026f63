"""The output of ``competent evaluate``."""

import json
import re
import shlex
from pathlib import Path

import numpy as np

from competent import load
from examples import make_customers


def test_printed_fit_command_fits_the_evaluated_model(run):
    X, y = make_customers(120)
    X.assign(outcome=y).to_csv("my file.csv", index=False, sep=";")
    options = shlex.split(
        "--target outcome --pool fast --folds 2 --method las --k 3 --drop city --metric f1,accuracy"
    )
    exit_code, stdout, stderr = run("evaluate", "my file.csv", *options, "--table", "t.md")
    assert exit_code == 0, stderr
    assert stdout.startswith("The model scores")
    assert "±" in Path("t.md").read_text("utf-8")

    fit_command = stdout.partition("To fit it: competent ")[2].splitlines()[0]
    assert run(*shlex.split(fit_command))[0] == 0
    model = load("model.competent")
    assert (model.method, model.k, model.goal) == ("las", 3, "f1")
    assert "city" not in model.column_types_

    _, stdout, _ = run("evaluate", "my file.csv", *options, "--json")
    assert {"summary", "importance", "mistakes", "answerable"} < set(json.loads(stdout))


def test_hardest_rows_show_the_file_row_number_and_identifier(run):
    X, y = make_customers(80)
    y[np.argmax(X["age"])] = "leave"
    X.insert(0, "row", [f"K-{index:05}" for index in range(80)])
    X.assign(outcome=y).to_csv("a.csv", index=False)
    command = "evaluate a.csv --target outcome --pool fast --method lao --folds 2 --report a.html"
    assert run(*command.split())[0] == 0
    section = Path("a.html").read_text("utf-8").partition("Rows worth checking")[2]
    matches = re.findall(r">(\d+)</t[hd]>\s*<td><bdi>K-(\d+)<", section)
    assert matches
    assert all(int(row_number) == int(index) + 1 for row_number, index in matches)
