"""Every row of an input file is read, or is reported by number."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from competent import DynamicClassifier, save
from competent._cli.readers.formats import open_source
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.row_numbers import format_number_ranges
from competent._cli.readers.training import read_training_file

ROW_COUNT = 60
GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": GENERATOR.normal(size=ROW_COUNT).round(2),
        "weight": GENERATOR.normal(size=ROW_COUNT).round(2),
        "label": np.resize(["p", "q", "q"], ROW_COUNT),
    }
)
FIT_OPTIONS = "--target", "label", "--pool", "fast", "--method", "lao", "--folds", "2", "-o", "m"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("input")


def write_text(path, text):
    path.write_text(text, "utf-8")
    return path


def read_source(path, expected_names=("label",), **options):
    with open_source(str(path), ReadOptions(**options), expected_names) as source:
        return source, pa.concat_tables(list(source.batches))


def read_training(path, target="label"):
    return read_training_file(str(path), target, ReadOptions(), ColumnOptions())


def assert_equals_frame(data):
    assert data.table.source.to_dict("list") == FRAME[["size", "weight"]].to_dict("list")
    assert data.y.tolist() == FRAME["label"].tolist()


def make_notes_file(path, notes, separator):
    lines = [
        separator.join([str(number), "pq"[number % 2], notes.get(number, "plain")])
        for number in range(400)
    ]
    return write_text(path, "\n".join([separator.join(["size", "label", "note"]), *lines, ""]))


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("block_size", [100, 2**21])
@pytest.mark.parametrize(
    "notes",
    [
        {10: '"Great film', 100: 'a 5" disk'},
        {250: '"Great film', 390: 'a 5" disk'},
        {250: '"Great" film'},
        {399: '"Great film'},
        {250: '"', 260: '"'},
        {10: '"Great film', 100: 'a disk of 5"'},
    ],
    ids=["head", "body", "text after quote", "unclosed", "ditto marks", "valid pair"],
)
def test_stray_quotes_raise_with_line_number(tmp_path, monkeypatch, notes, separator, block_size):
    monkeypatch.setattr("competent._cli.readers.delimited.BLOCK_SIZE", block_size)
    path = make_notes_file(tmp_path / "t.txt", notes, separator)
    with pytest.raises(ValueError, match=rf"lines? {min(notes) + 2} .*--quoting none"):
        read_source(path)
    _, table = read_source(path, quoting="none")
    assert table["note"].to_pylist() == [notes.get(number, "plain") for number in range(400)]


def test_valid_quotes_around_row_like_lines(tmp_path):
    path = make_notes_file(tmp_path / "t.csv", {10: '"', 11: '"'}, ",")
    with pytest.warns(UserWarning, match=r"2 lines \(12-13\)"):
        assert len(read_source(path)[1]) == 399
    make_notes_file(path, {10: '"', 30: '"'}, ",")
    assert len(read_source(path, quoting="standard")[1]) == 380


def test_multiline_cell_with_separators_is_one_row(tmp_path):
    question = "Choose, now\n" + "A. True, False, True\n" * 6 + "D. None, ever"
    frame = pd.DataFrame({"size": range(9), "question": ["Why"] * 8 + [question], "label": 1})
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="8 lines"):
        assert read_source(tmp_path / "t.csv")[1]["question"][-1].as_py() == question


@given(
    st.lists(st.tuples(*[st.text('ab,;"\n\té').map("x{}".format)] * 2), min_size=1, max_size=20),
    st.sampled_from(",;\t"),
    st.integers(1, 200),
)
def test_rows_written_by_the_csv_module_round_trip(directory, rows, separator, block_size):
    rows = [("xa", "xb")] * 195 + rows  # the head ends among the generated rows
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([("a", "label"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("competent._cli.readers.delimited.BLOCK_SIZE", block_size)
        _, table = read_source(write_text(directory / "t.csv", text.getvalue()), quoting="standard")
    assert list(zip(*table.to_pydict().values())) == rows


@settings(max_examples=300)
@given(st.lists(st.tuples(*[st.text('a"",\n', max_size=4)] * 2), min_size=1, max_size=3))
def test_any_text_is_parsed_as_by_the_strict_csv_reader(directory, cells):
    text = "a,label\n" + "1,p\n" * 200 + "".join(",".join(pair) + "\n" for pair in cells)
    path = write_text(directory / "t.csv", text)
    try:
        _, *rows = csv.reader(io.StringIO(text), strict=True)
    except csv.Error:
        with pytest.raises(ValueError, match=r"line \d+"):
            read_source(path, quoting="standard")
        return
    rows = [row for row in rows if "".join(row).strip()]
    if all(len(row) == 2 for row in rows):
        _, table = read_source(path, quoting="standard")
        assert list(map(list, zip(*table.to_pydict().values()))) == rows


@given(
    st.lists(st.sampled_from(["data", "data", "", ",,", "size,weight,label"]), max_size=30),
    st.sampled_from(["p", '"p"']),
    st.integers(1, 100),
)
def test_each_row_is_read_or_reported(directory, row_types, label, block_size):
    row_types = ["data"] * 195 + row_types
    lines = [
        f"{number},1,{label}" if row_type == "data" else row_type
        for number, row_type in enumerate(row_types, 1)
    ]
    path = write_text(directory / "t.csv", "\n".join(["size,weight,label", *lines, ""]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("competent._cli.readers.delimited.BLOCK_SIZE", block_size)
        source, table = read_source(path)
    read_numbers = list(map(int, table["size"].to_pylist()))
    skipped_numbers = [
        number for numbers in source.skipped.by_reason.values() for number in numbers
    ]
    assert read_numbers == [
        number for number, row_type in enumerate(row_types, 1) if row_type == "data"
    ]
    assert sorted(read_numbers + skipped_numbers) == list(range(1, len(row_types) + 1))
    assert source.skipped.get_row_numbers(np.arange(len(table))).tolist() == read_numbers


def test_row_numbers_are_formatted_as_ranges():
    assert format_number_ranges("row", [2, 7, 8, 9]) == "4 rows (2, 7-9)"
    assert format_number_ranges("row", list(range(1, 400, 2))).endswith("397, 399)")
    assert format_number_ranges("row", list(range(1, 406, 2))).endswith("397, 399 and 3 more)")
    assert format_number_ranges("line", [4]) == "line 4"


@pytest.mark.parametrize(
    "values",
    [
        ["good film", "", "text", "bad film", "Total"],
        ["one text here", "two more words", "red, green and", "the text again"],
    ],
)
def test_one_column_keeps_every_value(tmp_path, values):
    pd.DataFrame({"text": values}).to_csv(tmp_path / "t.csv", index=False)
    assert read_source(tmp_path / "t.csv", ["text"])[1].to_pydict() == {"text": values}


@pytest.mark.parametrize("target", ["label", "last"])
def test_value_equal_to_target_name_is_not_header(tmp_path, target):
    labels = np.resize(["other", target], ROW_COUNT)
    FRAME.assign(label=labels).to_csv(tmp_path / "t.csv")
    assert read_training(tmp_path / "t.csv", target).y.tolist() == labels.tolist()


def test_labelled_last_row_is_not_totals(tmp_path):
    text = FRAME.assign(brand="Shell")[["brand", *FRAME]].to_csv(index=False) + "Total,1,2,p\n"
    assert len(read_training(write_text(tmp_path / "t.csv", text)).y) == ROW_COUNT + 1


def test_every_command_reports_skipped_rows(run):
    frame = FRAME.assign(a=FRAME["label"], b="q")
    frame.loc[[9, 10, 29], "label"] = None
    header, *lines = frame.to_csv(index=False).splitlines()
    lines[4], lines[19] = ",,,,", header
    write_text(Path("t.csv"), "\n".join(["Report", header, *lines, "Total,5,,,", ""]))
    notes = [
        "Skipped line 1 above the table.",
        "Skipped row 5: empty.",
        "Skipped row 20: same as the header.",
        "Skipped row 61: totals.",
        "Skipped 3 rows (10-11, 30): no target.",
    ]
    exit_code, stdout, stderr = run("fit", "t.csv", *FIT_OPTIONS, "--json")
    assert exit_code == 0 and set(notes) <= set(stderr.splitlines())
    assert json.loads(stdout)["skipped_rows"]["no target"] == [10, 11, 30]
    for arguments in (
        ["evaluate", "t.csv", *FIT_OPTIONS[:-2]],
        ["compare", "t.csv", "--target", "label"],
        ["route", "t.csv", "--target", "label", "--price", "a=2", "--price", "b=1"],
    ):
        exit_code, _, stderr = run(*arguments)
        assert exit_code == 0 and set(notes) <= set(stderr.splitlines()), stderr
    _, stdout, stderr = run("predict", "m", "t.csv")
    assert set(notes[:-1]) <= set(stderr.splitlines())
    assert len(stdout.splitlines()) == 1 + ROW_COUNT - 2
    expected_numbers = [number for number in range(1, 61) if number not in (5, 10, 11, 20, 30)]
    assert read_training("t.csv").table.source.index.tolist() == expected_numbers


def test_row_numbers_in_errors_include_skipped_rows(run):
    frame = FRAME.assign(a=FRAME["label"], a_confidence=np.linspace(0.5, 1, ROW_COUNT), b="q")
    route = ["route", "t.csv", "--target", "label", "--price", "a=2", "--price", "b=1"]
    frame.to_csv("t.csv", index=False)
    assert run(*route, "-o", "router")[0] == 0
    frame = frame.astype({"a_confidence": object})
    frame.loc[9, "a_confidence"] = "high"
    write_text(Path("t.csv"), frame.to_csv(index=False).replace("\n", "\n\n", 2))
    for arguments in (
        route,
        ["predict", "router", "t.csv"],
        ["fit", "t.csv", "--target", "a_confidence", "-o", "m"],
    ):
        assert "row 12: 'high'" in run(*arguments)[2]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_list_columns_are_features_as_in_python(run, name):
    vectors = np.random.default_rng(1).normal(size=(ROW_COUNT, 3)).round(2)
    X = FRAME[["size"]].assign(vector=vectors.tolist())
    frame = X.assign(label=np.where(vectors[:, 0] > 0, "p", "q"))
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    assert "Vectors (1): vector." in run("fit", name, *FIT_OPTIONS)[2]
    exit_code, stdout, stderr = run("predict", "m", name)
    assert exit_code == 0, stderr
    output = pd.read_csv(io.StringIO(stdout))
    expected = DynamicClassifier("fast", method="lao", cv=2).fit(X, frame["label"]).decide(X)
    assert output["reliability"].tolist() == pytest.approx(expected.reliability)


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz", "t.txt"])
def test_json_lines_equal_the_frame(tmp_path, name):
    content = FRAME.to_json(orient="records", lines=True).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert_equals_frame(read_training(tmp_path / name))


@pytest.mark.parametrize("block_size", [1, 2**21])
def test_json_columns_come_from_all_lines(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr("competent._cli.readers.json_lines.BLOCK_SIZE", block_size)
    text = """{"a": 1, "code": 7, "day": "2024-01-02", "vector": null}

    {"code": "007", "a": 1.5, "vector": [1, 2], "late": true}
    {"a": NaN, "code": 8, "vector": [0.5, 3]}"""
    source, table = read_source(write_text(tmp_path / "t.jsonl", text))
    assert table.to_pydict() == {
        "a": [1, 1.5, None],
        "code": ["7", "007", "8"],
        "day": ["2024-01-02", None, None],
        "vector": [None, [1, 2], [0.5, 3]],
        "late": [None, True, None],
    }
    assert source.skipped.by_reason == {"empty": [2]}


def test_json_text_may_be_truncated_or_nan(tmp_path):
    path = write_text(tmp_path / "t.jsonl", '{"text": "cut \\ud83d"}\n{"text": NaN}')
    assert read_source(path)[1]["text"].to_pylist() == ["cut ?", None]


def test_an_absent_key_keeps_the_column_order(tmp_path):
    path = write_text(tmp_path / "t.jsonl", '{"a": 1, "label": 0}\n{"a": 1, "b": 2, "label": 1}')
    assert read_source(path)[0].column_names == ["a", "b", "label"]


@pytest.mark.parametrize("line", ['{"a": 1', "[1]", '{"a": 1}{"a": 2}'])
def test_invalid_json_raises_with_line_number(tmp_path, line):
    with pytest.raises(ValueError, match="Line 2 is not"):
        read_source(write_text(tmp_path / "t.jsonl", f'{{"a": 0}}\n{line}\n'))


def test_a_partitioned_directory_scores_as_in_python(run):
    frame = FRAME.assign(month=np.arange(ROW_COUNT) % 12)
    frame.to_parquet("data", partition_cols=["label", "month"])
    Path("data/_SUCCESS").touch()
    model = DynamicClassifier("fast", method="lao").fit(frame.drop(columns="label"), frame["label"])
    save(model, "m")
    exit_code, _, stderr = run("predict", "m", "data", "--carry", "all", "-o", "out.parquet")
    assert exit_code == 0, stderr
    expected = pd.read_parquet("data").astype({"label": str, "month": int})
    output = pd.read_parquet("out.parquet")
    assert_frame_equal(output[expected.columns], expected)
    assert output["prediction"].tolist() == model.predict(expected.drop(columns="label")).tolist()
    assert "inside the input directory" in run("predict", "m", "data", "-o", "data/o.parquet")[2]


def test_a_directory_keeps_every_column_and_partition_value(tmp_path):
    partitions = {"_label=007": {"a": [1]}, "_label=12": {"a": [2.5], "late": ["x"]}}
    for name, columns in partitions.items():
        (tmp_path / name).mkdir()
        parquet.write_table(pa.table(columns), tmp_path / name / "part.parquet")
    expected = {"a": [1, 2.5], "late": [None, "x"], "_label": ["007", "12"]}
    assert read_source(tmp_path)[1].to_pydict() == expected
    write_text(tmp_path / "notes.txt", "no Parquet file")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        read_source(tmp_path)


def test_a_directory_written_by_polars(tmp_path):
    import polars

    polars.from_pandas(FRAME).write_parquet(tmp_path, partition_by="label")
    expected = FRAME.sort_values("label", kind="stable").to_dict("list")
    assert read_source(tmp_path)[1].to_pydict() == expected


def test_arff_escapes(tmp_path):
    text = "@relation r\n@attribute note string\n@data\n" + r"'a\nb\tc\\n\'\%\101\u00e9'"
    assert read_source(write_text(tmp_path / "t.arff", text))[1]["note"][0].as_py() == (
        "a\nb\tc\\n'%Aé"
    )


def test_na_is_a_class_in_formats_that_have_nulls(tmp_path):
    frame = FRAME.assign(label=np.resize(np.array(["EU", "NA", "AS", None]), ROW_COUNT))
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    header = "@relation r\n@attribute size real\n@attribute weight real\n"
    header += "@attribute label {EU, NA, 'AS'}\n@data\n"
    write_text(tmp_path / "t.arff", header + frame.to_csv(header=False, index=False, na_rep="?"))
    for name in ("t.parquet", "t.jsonl", "t.arff"):
        data = read_training(tmp_path / name)
        assert data.y.tolist() == frame["label"].dropna().tolist()
        assert data.skipped.by_reason == {"no target": list(range(4, 61, 4))}


@pytest.mark.parametrize("expected_names", [["label"], ["size", "weight"], ["last"]])
@pytest.mark.parametrize("header_height", [2, 3])
@pytest.mark.parametrize("target_first", [False, True])
def test_a_header_with_merged_cells(tmp_path, expected_names, header_height, target_first):
    target_column, feature_column = (0, 1) if target_first else (2, 0)
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range(0, 0, 0, 2, "Survey")
        sheet.merge_range(1, target_column, header_height, target_column, "label")
        for row in range(1, header_height):
            sheet.merge_range(row, feature_column, row, feature_column + 1, f"Group {row}")
        sheet.write_row(header_height, feature_column, ["size", "weight"])
        for offset, name in zip([feature_column, feature_column + 1, target_column], FRAME):
            sheet.write_column(header_height + 1, offset, FRAME[name])
    source, table = read_source(tmp_path / "t.xlsx", expected_names)
    assert_frame_equal(table.to_pandas()[FRAME.columns].astype(FRAME.dtypes), FRAME)
    assert source.notes == ["Skipped line 1 above the table."]
    assert not source.skipped.by_reason


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Body,,,,label\na,b,c,d,", ["a", "b", "c", "d", "label"]),
        ("In,,Out,,label\na,b,a,b,", ["In a", "In b", "Out a", "Out b", "label"]),
        ("a,b,c,d,label\nkg,m,m,s,", ["a", "b", "c", "d", "label"]),
        ("a,b,c,d,label\n-,-,,,", ["a", "b", "c", "d", "label"]),
    ],
)
def test_a_two_row_header_exported_as_csv(tmp_path, header, names):
    body = FRAME[["size", "weight", *FRAME]].to_csv(header=False, index=False)
    source, table = read_source(write_text(tmp_path / "t.csv", f"{header}\n{body}"))
    assert (source.column_names, len(table)) == (names, ROW_COUNT)
