"""Training files in many dialects, encodings and number formats give the same table."""

import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.training import read_training_file
from examples import make_customers

X, Y = make_customers(60)
TABLE = X.assign(outcome=Y)
CLEAN_CSV = TABLE.to_csv(index=False)
HEADER, BODY = CLEAN_CSV.split("\n", 1)


@pytest.fixture(scope="module")
def read_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def read_content(content, name="t.csv", target="outcome", columns=None, **options):
        if callable(content):
            content(directory / name)
        else:
            (directory / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        return read_training_file(
            str(directory / name), target, ReadOptions(**options), columns or ColumnOptions()
        )

    return read_content


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", CLEAN_CSV)


FILE_VARIANTS = {
    "bom.csv": "\ufeff" + CLEAN_CSV,
    "crlf.CSV": CLEAN_CSV.replace("\n", "\r\n"),
    "cr.csv": CLEAN_CSV.replace("\n", "\r"),
    "blank.csv": "\n" + CLEAN_CSV.replace("\n", "\n\n,,,,,\n  \n", 9),
    "title.csv": "Customers, spring\nExported:,2024\n\n" + CLEAN_CSV,
    "padded-title.csv": "Customers,,,,,\n,,,,,\n" + CLEAN_CSV,
    "units.csv": f"{HEADER}\nyears,EUR,,,\n{BODY}".replace("EUR,", "EUR,,"),
    "totals.csv": CLEAN_CSV + "Total,180000,,,,60\n",
    "twice.csv": CLEAN_CSV.replace(BODY.split("\n")[9], f"{HEADER}\n{BODY.split(chr(10))[9]}"),
    "sep.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "trailing.csv": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces.csv": TABLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "german.csv": TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.csv": TABLE.assign(income=X["income"].map("${:,.2f}".format)).to_csv(
        index=False, date_format="%m/%d/%y"
    ),
    "words.csv": TABLE.to_csv(index=False, na_rep="N/A", date_format="%d %b %Y").replace(
        "True", "TRUE"
    ),
    "index.csv": TABLE.to_csv(),
    "tabs.tsv.gz": gzip.compress(TABLE.to_csv(index=False, sep="\t", na_rep="?").encode()),
    "spaced.txt.bz2": bz2.compress(TABLE.to_csv(index=False, sep=" ", na_rep="NA").encode()),
    "t.zip": write_zip,
    "t.parquet": TABLE.to_parquet,
    "t.xlsx": write_workbook,
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_every_file_variant_equals_the_clean_table(read_file, name):
    result = read_file(FILE_VARIANTS[name], name, " Outcome")
    expected = X.astype({"member": float, "city": "str"}).where(X.notna())
    assert_frame_equal(result.table.source.reset_index(drop=True), expected, check_dtype=False)
    assert result.y.tolist() == Y.tolist()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_their_flag(read_file, encoding):
    with pytest.raises(ValueError, match=f"--encoding {encoding}"):
        read_file(CLEAN_CSV.encode(encoding))
    assert_frame_equal(
        read_file(CLEAN_CSV.encode(encoding), encoding=encoding).table.source,
        read_file(CLEAN_CSV).table.source,
    )


def test_arff_keel_and_headerless_files_are_read(read_file):
    arff = "% note\n@RELATION r\n@attribute 'the size' real\n"
    arff += "@attribute grade {1,2}\n@attribute c {'a, b',d}\n"
    result = read_file(arff + "@data\n1.5, 1, 'a, b'\n% more\n?,2,d\n", "t.arff", "c")
    assert result.table.source.fillna(0).to_numpy().tolist() == [[1.5, "1"], [0, "2"]]
    assert result.y.tolist() == ["a, b", "d"]
    keel = "@relation r\n@attribute x real [0, 9]\n@attribute c{p, q}\n"
    keel += "@inputs x\n@outputs c\n@data\n1, p\n2, q\n"
    assert read_file(keel, "t.dat", "c").table.source["x"].tolist() == [1, 2]
    assert read_file(
        "  1  2.5   0 \n 10  3.5   1 \n", "t.txt", "last"
    ).table.source.to_numpy().tolist() == [
        [1, 2.5],
        [10, 3.5],
    ]


def read_column(read_file, values, separator=",", **options):
    table = pd.DataFrame({"x": values, "outcome": np.arange(len(values)) % 2})
    return read_file(
        table.to_csv(index=False, sep=separator), columns=ColumnOptions(keep=["x"]), **options
    ).table.source["x"]


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=4, max_size=30),
    st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    st.sampled_from(["{}", "{} kg", "€{}", "{}%"]),
    st.sampled_from(",;\t"),
)
@pytest.mark.slow
def test_numbers_round_trip_in_any_format(read_file, cents, marks, template, separator):
    values = [
        template.format(f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)))
        for amount in cents
    ]
    assert read_column(read_file, values, separator).tolist() == [
        amount / (10_000 if "%" in template else 100) for amount in cents
    ]


@given(
    st.lists(
        st.dates(pd.Timestamp("1961").date(), pd.Timestamp("2058").date()), min_size=3, max_size=20
    ),
    st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d %H:%M", "%B %d, %Y"]
    ),
)
def test_dates_round_trip_in_any_format(read_file, days, date_format):
    days = [*days, pd.Timestamp("2001-02-25").date()]
    assert (
        read_column(read_file, [day.strftime(date_format) for day in days]).dt.date.tolist() == days
    )


@given(st.lists(st.text('ab,;"\n é', min_size=1).map("x{}y".format), min_size=4, max_size=15))
def test_quoted_text_round_trips_across_blocks(read_file, strings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("competent._cli.readers.delimited.BLOCK_SIZE", 50)
        assert read_column(read_file, ["plain"] * 200 + strings, quoting="standard").tolist()[
            200:
        ] == [" ".join(string.split()) for string in strings]


@pytest.mark.parametrize(
    ("values", "separator", "flag", "options", "expected_first"),
    [
        (["1,234", "5,678"], ";", "--decimal", {"decimal": "comma"}, 1.234),
        (["1.234", "5.678"], ";", "--decimal", {"decimal": "comma"}, 1234),
        (
            ["01/02/2024", "03/04/2024"],
            ",",
            "--dates",
            {"dates": "day-first"},
            pd.Timestamp("2024-02-01"),
        ),
        ([*map(str, range(30)), "n.d."], ",", "--missing 'n.d.'", {"missing": ["n.d."]}, 0),
    ],
)
def test_ambiguity_error_names_the_flag_that_resolves_it(
    read_file, values, separator, flag, options, expected_first
):
    with pytest.raises(ValueError, match=flag):
        read_column(read_file, values, separator)
    assert read_column(read_file, values, separator, **options).iloc[0] == expected_first


def test_numbers_become_categories_only_with_a_note(read_file):
    assert "read as categories" in str(read_file("x,outcome\n" + "1,a\n2,b\nmore,a\n" * 9).notes)
    with pytest.raises(ValueError, match="different units"):
        read_column(read_file, [f"{number} {'kg' if number % 2 else 'g'}" for number in range(30)])


def test_label_spellings_need_the_labels_flag(read_file):
    text = "x,outcome\n1,007\n2,Spam\n3,spam.\n4,\n5,NA\n6,Spam\n"
    with pytest.raises(ValueError, match="--labels merge"):
        read_file(text)
    merged = read_file(text, columns=ColumnOptions(labels="merge"))
    assert merged.y.tolist() == ["007", "Spam", "Spam", "Spam"]
    assert "Skipped 2 rows (4-5): no target." in merged.notes
    assert read_file(text, columns=ColumnOptions(labels="exact")).y.tolist() == [
        "007",
        "Spam",
        "spam.",
        "NA",
        "Spam",
    ]


def test_identifiers_are_dropped_and_target_leakage_is_reported(read_file):
    extra = {
        "customerID": np.arange(60) * 37,
        "name": [f"n{number}" for number in range(60)],
        "refund": (Y == "leave") * X["income"],
    }
    result = read_file(TABLE.assign(**extra).to_csv(index=False))
    assert list(result.table.source) == [*X, "refund"]
    assert next(note for note in result.notes if "Left out" in note).endswith("customerID, name.")
    assert [note.split()[1] for note in result.notes if "gives the target away" in note] == [
        "'refund'"
    ]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        (HEADER, "t.csv", "no rows"),
        (CLEAN_CSV + "1,2\n", "t.csv", "line 62 has 2 cells"),
        (CLEAN_CSV.replace("stay\n", '"stay\n', 1), "t.csv", "never closed"),
        (CLEAN_CSV.replace("income", "age"), "t.csv", "named 'age'"),
        (CLEAN_CSV.replace("outcome", "outcomes"), "t.csv", "Did you mean 'outcomes'"),
        ("a," * 30_000 + "outcome\n", "t.csv", "limit is 20000"),
        (
            "x,outcome\n" + "".join(f"1,no {number}\n" for number in range(50)),
            "t.csv",
            "measurement",
        ),
        (gzip.compress(CLEAN_CSV.encode())[:-30], "t.csv.gz", "corrupt"),
        (CLEAN_CSV, "t.xlsx", "not a readable workbook"),
    ],
    ids=range(10),
)
def test_malformed_file_raises(read_file, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_file(content, name)
