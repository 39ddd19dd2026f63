"""Excel workbooks written by ``competent predict``."""

import zipfile

import pandas as pd
import pytest

from examples import make_customers


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # in pandas' reader
def test_text_is_not_converted_to_formulas_or_numbers(run):
    X, y = make_customers(80)
    X.assign(outcome=y).to_csv("a.csv", index=False)
    assert run(*"fit a.csv --target outcome --pool fast --method lao -o m".split())[0] == 0
    notes = ["=1+1", "007", "http://example.com", "{=A1}"] * 20
    X.assign(note=notes, big=2**60).to_parquet("new.parquet")
    for output_path in ("out.xlsx", "out.parquet"):
        assert run("predict", "m", "new.parquet", "--carry", "all", "-o", output_path)[0] == 0
    actual = pd.read_excel("out.xlsx", engine="calamine", dtype=object)
    expected = pd.read_parquet("out.parquet")
    assert actual["note"].tolist() == notes
    assert actual["big"][0] == str(2**60)
    for column in ("prediction", "reliability", "abstained", "joined"):
        assert actual[column].tolist() == expected[column].tolist()
    assert b"<f>" not in zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
