"""Number formats, units and layouts of input files are parsed or rejected, never ignored."""

import datetime
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.training import read_training_file

ROW_COUNT = 40
FRAME = pd.DataFrame(
    {
        "score": np.arange(ROW_COUNT) * 7 % 31 / 8,
        "town": np.array(["Leeds", "New York", "York"])[np.arange(ROW_COUNT) % 3],
        "outcome": np.array(["lost", "kept"])[np.arange(ROW_COUNT) // 2 % 2],
    }
)
CSV_HEADER, CSV_BODY = FRAME.to_csv(index=False).split("\n", 1)
ARFF_HEADER = "@relation r\n@attribute score numeric\n@attribute town {Leeds,'New York',York}\n"
ARFF_HEADER += "@attribute outcome {lost,kept}\n@data\n"
FIT_OPTIONS = ["--target", "outcome", "--pool", "fast", "--method", "lao", "-o", "model"]


@pytest.fixture
def read_file(tmp_path):
    def read_text(text, name="t.csv", target="outcome", **options):
        if text is not None:
            (tmp_path / name).write_text(text, "utf-8")
        return read_training_file(
            str(tmp_path / name), target, ReadOptions(**options), ColumnOptions()
        )

    return read_text


def format_rows(template):
    return "".join(template.format(*row) + "\n" for row in FRAME.itertuples())


def parse_column(read_file, cells, **options):
    table = FRAME.assign(score=np.resize(cells, ROW_COUNT))
    return (
        read_file(table.to_csv(index=False), **options).table.source["score"][: len(cells)].tolist()
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (FRAME.set_axis(np.arange(ROW_COUNT) * 13 % 101).to_csv(), {}),
        ('"score" "town" "outcome"\n' + format_rows('"{0}" {1} "{2}" "{3}"'), {}),
        (f"{CSV_HEADER}\n$,,\n{CSV_BODY}", {}),
        (
            f"{CSV_HEADER}\nYour score?,Where?,And then?\n"
            f'{{""Id"":1}},{{""Id"":2}},{{""Id"":3}}\n{CSV_BODY}',
            {},
        ),
        (f"\ufeff{CSV_HEADER}\n{CSV_BODY}", {"encoding": "utf-8"}),
        (ARFF_HEADER + format_rows("{1}\t'{2}'\t{3}"), {}),
        (ARFF_HEADER + format_rows('{1},"{2}",{3} % it\'s checked, twice'), {}),
        (ARFF_HEADER + format_rows("{1},'{2}',{3},{{2}}"), {}),
    ],
    ids=["index", "R", "units", "survey", "byte order mark", "tabs", "comments", "weights"],
)
def test_layout_variants_give_same_table(read_file, text, options):
    data = read_file(text, **options)
    assert data.table.source.to_dict("list") == FRAME.iloc[:, :2].to_dict("list")
    assert_array_equal(data.y, FRAME["outcome"])


def test_arff_weights_and_date_formats(read_file):
    data = read_file(
        ARFF_HEADER + "1.125,York,lost,{3}\n\n% note\n2,York,?,{5}\n3.375,Leeds,kept\n"
    )
    assert data.weights.tolist() == [3, 1]
    assert data.table.source["score"].tolist() == [1.125, 3.375]
    text = (
        ARFF_HEADER.replace("numeric", 'date "yy-MM-dd"')
        + "23-05-01,York,lost\n61-02-03,York,kept\n"
    )
    assert read_file(text).table.source["score"].astype(str).tolist() == [
        "2023-05-01",
        "1961-02-03",
    ]


def test_first_row_with_missing_values_is_data(read_file):
    rows = [
        f"{index / 4},{index % 5},{index % 3},{index % 7},{'ab'[index % 2]}\n"
        for index in range(ROW_COUNT)
    ]
    assert len(read_file(",,,,a\n7.5,,,,b\n" + "".join(rows), target="last").y) == ROW_COUNT + 2


def test_percentages_signs_durations_and_two_digit_years(read_file):
    assert parse_column(read_file, ["76.1%", "0%", "-3%"]) == [0.761, 0, -0.03]
    assert parse_column(read_file, ["5.5-", "(3)", "2"]) == [-5.5, -3, 2]
    durations = parse_column(read_file, ["7:35:00", "131:00:01", "1 days 00:00:02"])
    assert [span.total_seconds() for span in durations] == [27300, 471601, 86402]
    parsed_dates = parse_column(read_file, ["01-Jan-60", "Feb 2, 59", "3 March 1970"])
    assert [date.year for date in parsed_dates] == [1960, 2059, 1970]


@pytest.mark.parametrize("invalid_cell", ["5k", "5 lakh", "(5", "--5", "5%"])
def test_unknown_number_format_raises(read_file, invalid_cell):
    with pytest.raises(ValueError, match="'score'"):
        parse_column(read_file, [invalid_cell, *map(str, range(100, 139))])


def test_infinity_error_suggests_missing_option(read_file):
    cells = ["Infinity", *map(str, np.arange(39) / 2)]
    with pytest.raises(ValueError, match="--missing 'Infinity'"):
        parse_column(read_file, cells)
    assert np.isnan(parse_column(read_file, cells, missing=["Infinity"])[0])


def test_ambiguous_year_first_dates_require_option(read_file):
    cells = ["23-05-01", "23-08-03", "24-04-17"]
    with pytest.raises(ValueError, match="--dates year-first"):
        parse_column(read_file, cells)
    assert parse_column(read_file, cells, dates="year-first")[2] == pd.Timestamp("2024-04-17")
    assert parse_column(read_file, ["01/05/23", "17/08/23", "30/01/24"])[0] == pd.Timestamp(
        "2023-05-01"
    )


def test_workbook_with_merged_cells_and_numeric_labels(read_file, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["town", "score", "outcome"])
        for row in range(3, 9):
            sheet.write_row(row, 2, [1.125 * row, 0.125 * (1 + row % 2)])
        sheet.merge_range(3, 1, 6, 1, "Leeds")
        sheet.merge_range(7, 1, 8, 1, "York")
        sheet.merge_range(9, 1, 9, 3, "A note across the table")
    data = read_file(None, "t.xlsx")
    assert data.table.source["town"].tolist() == ["Leeds"] * 4 + ["York"] * 2
    assert data.table.source["score"].tolist() == [1.125 * row for row in range(3, 9)]
    assert set(data.y) == {"0.125", "0.25"}


def test_cell_longer_than_default_csv_limit(read_file, tmp_path):
    table = FRAME.assign(town=["x" * 300_000, *FRAME["town"][1:]])
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    assert len(read_file(None, "t.csv.gz").y) == ROW_COUNT


def test_percentages_score_equally_from_csv_and_workbook(run):
    shares = FRAME.assign(score=np.arange(ROW_COUNT) * 7 % 31 / 100)
    shares.assign(score=[f"{share:.0%}" for share in shares["score"]]).to_csv("t.csv", index=False)
    shares.to_excel("t.xlsx", index=False)
    assert run("fit", "t.csv", *FIT_OPTIONS)[0] == 0
    assert run("predict", "model", "t.xlsx")[:2] == run("predict", "model", "t.csv")[:2]


def test_carried_values_keep_full_precision(run):
    FRAME.to_csv("t.csv", index=False)
    timestamp = datetime.datetime(2024, 5, 1, 7, 0, 0, 123456)
    FRAME.assign(tiny=4e-12, at=timestamp, absent=np.nan).to_parquet("t.parquet")
    assert run("fit", "t.csv", *FIT_OPTIONS)[0] == 0
    assert run("predict", "model", "t.parquet", "--carry", "all", "-o", "out.jsonl")[0] == 0
    row = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert (row["tiny"], row["at"], row["absent"]) == (4e-12, timestamp.isoformat(), None)
