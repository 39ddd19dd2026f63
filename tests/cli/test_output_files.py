"""Carried columns of every Arrow type, in every output format."""

import csv
import datetime
import gzip
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from python_calamine import CalamineWorkbook

from competent import DynamicClassifier, save

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
Y = np.where(X["a"] > 0, "p", "q")
TENSOR = pa.fixed_shape_tensor(pa.int64(), [2])
# Each name has a type, a value and the text of that value in a CSV file.
CASES = {
    "binary": (pa.binary(), b"=1+1", "'=1+1"),
    "invalid_utf8": (pa.large_binary(), b"\xff", r"\xff"),
    "fixed_binary": (pa.binary(2), b"@a", "'@a"),
    "binary_view": (pa.binary_view(), b"=a", "'=a"),
    "string_view": (pa.string_view(), "=a", "'=a"),
    "large_string": (pa.large_string(), "=a", "'=a"),
    "markup": (pa.string(), "<r><t>a</t></r>", "<r><t>a</t></r>"),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), "=a", "'=a"),
    "binary_dictionary": (pa.dictionary(pa.int8(), pa.binary()), b"=a", "'=a"),
    "json": (pa.json_(), "-1", "-1"),
    "uuid": (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1))),
    "bool8": (pa.bool8(), 1, "true"),
    "null": (pa.null(), None, ""),
    "float16": (pa.float16(), 1.5, "1.5"),
    "uint64": (pa.uint64(), 2**64 - 1, str(2**64 - 1)),
    "decimal32": (pa.decimal32(5, 2), Decimal("-1.25"), "-1.25"),
    "decimal256": (pa.decimal256(50, 2), Decimal("1.25"), "1.25"),
    "date": (pa.date32(), datetime.date(2024, 1, 2), "2024-01-02"),
    "time": (pa.time32("ms"), datetime.time(7, 30), "07:30:00.000"),
    "timestamp": (pa.timestamp("ns", "UTC"), 1, "1970-01-01 00:00:00.000000001Z"),
    "duration": (pa.duration("ms"), 1000, "0 days 00:00:01"),
    "list": (pa.list_(pa.float64()), [1.0, np.inf], "[1.0,null]"),
    "large_list": (pa.large_list(pa.string()), ["é"], '["é"]'),
    "list_view": (pa.list_view(pa.int64()), [1], "[1]"),
    "view_list": (pa.list_(pa.string_view()), ["a"], '["a"]'),
    "fixed_list": (pa.list_(pa.int8(), 2), [1, 2], "[1,2]"),
    "tensor": (TENSOR, [1, 2], "[1,2]"),
    "struct": (pa.struct({"k": pa.binary()}), {"k": b"v"}, '{"k":"v"}'),
    "map": (pa.map_(pa.string(), pa.int64()), [("k", 1)], '[["k",1]]'),
}


def make_table():
    columns = {name: pa.array([value] * len(X), dtype) for name, (dtype, value, _) in CASES.items()}
    return pa.table({"a": X["a"], "b": X["b"], **columns})


@pytest.fixture
def predict(run):
    save(DynamicClassifier("fast", method="lao").fit(X, Y), "m")
    parquet.write_table(make_table(), "t.parquet")

    def run_predict(*arguments):
        exit_code, stdout, stderr = run("predict", "m", *arguments)
        assert exit_code == 0, stderr
        return stdout

    return run_predict


def test_csv_holds_every_type_as_escaped_text(predict):
    row = next(csv.DictReader(predict("t.parquet", "--carry", "all").splitlines()))
    assert {name: row[name] for name in CASES} == {name: case[2] for name, case in CASES.items()}


def test_parquet_keeps_every_value(predict):
    predict("t.parquet", "--carry", "all", "-o", "out.parquet")
    expected = make_table().drop_columns("uuid")  # which becomes text
    assert parquet.read_table("out.parquet", columns=expected.column_names).to_pylist() == (
        expected.to_pylist()
    )


def test_json_lines_are_valid(predict):
    predict("t.parquet", "--carry", "all", "-o", "out.jsonl.gz")
    line = gzip.decompress(Path("out.jsonl.gz").read_bytes()).splitlines()[0]
    row = json.loads(line, parse_constant=pytest.fail)
    assert (row["list"], row["struct"], row["binary"]) == ([1, None], {"k": "v"}, "=1+1")


def test_workbook_text_stays_text(predict):
    predict("t.parquet", "--carry", "all", "-o", "out.xlsx")
    sheet = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    header, cells, *_ = sheet.to_python()
    row = dict(zip(header, cells))
    assert (row["binary"], row["list"], row["markup"]) == ("=1+1", "[1.0,null]", CASES["markup"][1])


def test_fit_and_compare_accept_every_type(run):
    labels = {"label": Y, "first": Y, "second": Y[::-1]}
    table = make_table().drop_columns("list")  # infinity is rejected in a feature
    parquet.write_table(pa.table({**dict(zip(table.column_names, table)), **labels}), "t.parquet")
    for arguments in (
        ["fit", "t.parquet", "--target", "label", "--pool", "fast", "--method", "lao", "-o", "m"],
        ["predict", "m", "t.parquet"],
        ["compare", "t.parquet", "--target", "label"],
    ):
        exit_code, _, stderr = run(*arguments)
        assert exit_code == 0, stderr


def test_periods_score_as_in_python(run):
    frame = X.assign(day=pd.period_range("2024-01-01", periods=len(X)), bin=pd.cut(X["a"], 3).array)
    frame["bin"] = frame["bin"].astype("interval")
    model = DynamicClassifier("fast", method="lao").fit(frame, Y)
    save(model, "m")
    frame.to_parquet("t.parquet")
    assert run("predict", "m", "t.parquet", "-o", "out.parquet")[0] == 0
    reliability = pd.read_parquet("out.parquet")["reliability"]
    assert reliability.tolist() == pytest.approx(model.decide(frame).reliability)


def test_carried_names_never_collide(predict):
    X.assign(far="1", input_far="2", input_input_far="3").to_csv("t.csv", index=False)
    row = next(csv.DictReader(predict("t.csv", "--carry", "all").splitlines()))
    assert [row["input_" * count + "far"] for count in (3, 1, 2)] == ["1", "2", "3"]


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.csv", "out.tsv.gz"])
def test_json_flag_may_not_contradict_the_suffix(predict, run, name):
    exit_code, _, stderr = run("predict", "m", "t.parquet", "--json", "-o", name)
    assert exit_code == 1 and "--json" in stderr
    assert not Path(name).exists()
