"""Identifiers, free text, out-of-vocabulary text and the spellings of categories."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from competent import DynamicClassifier, load
from competent._data.categories import UNSEEN_CATEGORY
from competent._data.features.target_encoding import TargetEncoder
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.options import ParseOptions
from competent._data.table import Table
from competent._data.vocabulary import Vocabulary

KEY_NAMES = "NO", "index", "key", "id", "order_no", "price_index", "Unnamed: 3", "column1"
CHINESE_TERMS = "请问 我的 今天 订单 帮忙 还是 已经 账户 非常 这个 怎么 客服 昨天 退款 发票".split()
ENGLISH_TERMS = "my card was lost late wrong refund please order never came help now why".split()
TO_CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")


def infer_type(values, name="value"):
    with warnings.catch_warnings(action="ignore"):
        X = pd.DataFrame({"noise": np.linspace(0, 1, len(values)), name: values})
        return Table.from_input(X).schema.column_types[1]


def make_texts(terms, separator, word_count, row_count=400, seed=0):
    choices = np.random.default_rng(seed).choice(terms, (row_count, word_count))
    return np.array([separator.join(words) for words in choices], object)


@pytest.mark.parametrize("name", KEY_NAMES)
def test_measurement_is_a_number_under_any_name(name):
    rng = np.random.default_rng(0)
    for row_count, high in [(30, 100), (200, 5000), (200, 10**9), (2000, 5000), (3000, 50_000)]:
        assert infer_type(rng.integers(high, size=row_count), name) == "number"


@pytest.mark.parametrize("name", ["NO", "index", "key"])
def test_sorted_or_repeating_measurement_is_a_number(name):
    rng = np.random.default_rng(0)
    assert infer_type(np.sort(rng.integers(5000, size=300)), name) == "number"
    assert infer_type(rng.integers(100, size=1000), name) == "number"


def test_identifiers_are_found_by_their_values():
    rng = np.random.default_rng(0)
    assert infer_type(np.arange(300)) == "ignore"
    assert infer_type([f"C-{number:05}" for number in rng.permutation(300)]) == "ignore"
    assert infer_type(rng.permutation(400)[:300], "customer_id") == "ignore"  # a shuffled split
    assert infer_type(rng.integers(1, 900, 300).cumsum(), "customer_id") == "ignore"
    assert infer_type(rng.integers(60, size=600), "store_id") == "category"
    assert infer_type(make_texts(list("abcdefgh"), "", 8), "key") == "text"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(40), r"row identifiers. To use it, pass column_types=\{'extra': 'number'\}"),
        ([f"C-{number}" for number in range(40)], "row identifiers"),
        ([{"a": 1}] * 40, "nested values"),
        ([None] * 40, "all its values are missing"),
    ],
)
def test_fit_warns_once_of_a_dropped_column(values, message):
    X = pd.DataFrame({"x": np.linspace(0, 1, 40), "extra": values})
    with pytest.warns(
        UserWarning, match=f"Column 'extra' is left out: .*{message}"
    ) as warning_records:
        DynamicClassifier("fast", method="mean").fit(X, X["x"] > 0.5).predict(X)
    assert [warning.filename for warning in warning_records] == [__file__]
    with warnings.catch_warnings(action="error"):
        Table.from_input(X, {"extra": "ignore"})


def test_command_line_reports_a_dropped_column_once(run):
    x = np.linspace(0, 1, 40)
    table = pd.DataFrame({"serial": np.arange(40), "x": x, "blank": None, "y": np.arange(40) % 2})
    table.to_csv("train.csv", index=False)
    status, _, notes = run("fit", "train.csv", "--target", "y", "--pool", "fast", "-o", "model")
    assert (status, notes.count("serial"), notes.count("blank")) == (0, 1, 1)


@pytest.mark.parametrize("stock_share", [0, 0.3, 0.9])
@pytest.mark.parametrize(
    ("terms", "separator", "word_count"),
    [(ENGLISH_TERMS, " ", 4), (CHINESE_TERMS, "", 4), (CHINESE_TERMS, "", 12)],
)
def test_comments_stay_text_when_stock_phrases_repeat(terms, separator, word_count, stock_share):
    comments = make_texts(terms, separator, word_count)
    stock_count = int(stock_share * len(comments))
    comments[:stock_count] = np.resize(["No comment", "好评", "ok"], stock_count)
    assert infer_type(comments) == "text"


def test_long_tailed_names_stay_categories():
    ranks = np.random.default_rng(0).zipf(1.5, 3000) % 500
    assert infer_type(make_texts(ENGLISH_TERMS, " ", 3, 500)[ranks]) == "category"


TEMPLATES = {
    "none": ["{}"],
    "label": ["Message: {}"],
    "long_prefix": [
        "This message was submitted through the contact form of the portal. " * 9 + "{}"
    ],
    "suffix": ["{} Sent from my phone, so please excuse the brevity and any typing errors."],
    "several": [
        "Submitted through the contact form of our customer portal: {}",
        "Transcribed from a call to the service desk by an agent: {}",
        "{}",
    ],
    "unspaced": ["本消息通过客户门户网站的联系表单提交内容如下{}"],
}


@pytest.mark.parametrize("template_name", TEMPLATES)
@pytest.mark.parametrize(("terms", "separator"), [(ENGLISH_TERMS, " "), (CHINESE_TERMS, "")])
def test_boilerplate_does_not_hide_out_of_vocabulary_text(template_name, terms, separator):
    def fill_templates(texts):
        templates = np.resize(TEMPLATES[template_name], len(texts))
        return np.array(
            [str(template).format(text) for template, text in zip(templates, texts)], object
        )

    vocabulary = Vocabulary(fill_templates(make_texts(terms, separator, 5)))
    assert (
        vocabulary.encode_column(fill_templates(make_texts(terms, separator, 5, 30, seed=1))) > 0
    ).all()
    english = make_texts(ENGLISH_TERMS, " ", 5, 30)
    unknown = [text.translate(TO_CYRILLIC) for text in english]
    unknown += [text[::-1] for text in english] + ["???", "12345", "😀"]
    texts = fill_templates(unknown)
    encoded = vocabulary.encode_column(texts)
    assert (encoded < 0).all()
    assert_array_equal(
        [vocabulary.encode_column(texts[[row]])[0] for row in range(len(texts))], encoded
    )


def test_filled_in_templates_are_in_vocabulary():
    texts = np.array(
        [f"Order {number} has not come since day {number % 7}" for number in range(120)], object
    )
    assert (Vocabulary(texts[:100]).encode_column(texts[100:]) > 0).all()


@pytest.mark.parametrize("variant_count", [1, 15])
def test_spellings_of_a_category_are_one_at_fit_and_at_predict(variant_count):
    towns = ["Lakeside"] * 20 + ["LAKESIDE"] * variant_count + ["NY"] * 20 + ["ny", "lakeside."]
    table = Table.from_input(pd.DataFrame({"town": towns}))
    assert table.schema.categories == {0: ["Lakeside", "NY"]}
    assert_array_equal(table.values[:, 0], [town.upper() == "NY" for town in towns])
    X_test = pd.DataFrame({"town": ["LAKESIDE", "lakeSide", "Ny", "Hillside", "HILLSIDE"]})
    assert table.schema.encode(X_test)[:, 0].tolist() == [0, 0, 1, UNSEEN_CATEGORY, UNSEEN_CATEGORY]
    assert table.schema.extend_categories(X_test).encode(X_test)[:, 0].tolist() == [0, 0, 1, 2, 2]


def test_codes_that_differ_in_case_stay_distinct():
    X = pd.DataFrame({"genotype": ["AA"] * 200 + ["Aa"] * 60 + ["aa"] * 6})
    assert Table.from_input(X).schema.categories == {0: ["AA", "Aa", "aa"]}


def test_command_line_reads_bytes_as_python_does(run):
    X = pd.DataFrame({"code": [b"a", b"\xff", None] * 20, "x": np.linspace(0, 1, 60)})
    labels = np.resize(["yes", "no", "no"], 60)
    X.assign(y=labels, image=[bytes([number]) for number in range(60)]).to_parquet("t.parquet")
    assert run("fit", "t.parquet", "--target", "y", "--pool", "fast", "-o", "model")[0] == 0
    model = load("model")
    assert model.column_types_ == {"code": "category", "x": "number"}
    assert_array_equal(model.predict(X), labels)
    assert run("predict", "model", "t.parquet", "-o", "out.csv")[0] == 0
    assert_array_equal(pd.read_csv("out.csv")["prediction"], labels)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "bool", "boolean"])
def test_members_get_values_that_exceed_the_fitted_dtype(dtype):
    schema = Table.from_input(pd.DataFrame({"count": [0, 1, 1]}, dtype=dtype)).schema
    for values in ([1, 356], [1, -200], [1, 0.5]):
        assert (
            Table.from_schema(pd.DataFrame({"count": values}), schema).source["count"].tolist()
            == values
        )
        assert (
            Table.from_schema({"count": values[1]}, schema).source["count"].tolist() == values[1:]
        )
    assert Table.from_schema(pd.DataFrame({"count": [1, 0]}), schema).source["count"].dtype == dtype


def test_declared_level_is_not_missing():
    regions = pd.Series(["EU", "NA", None], dtype="category")
    from_file = ColumnReader(ParseOptions(), True).convert_column(
        "r", pa.chunked_array([regions]), "category"
    )
    for column in (regions, from_file):
        table = Table.from_input(pd.DataFrame({"region": column}))
        assert_array_equal(table.values[:, 0], [0, 1, np.nan])
        assert Table.from_schema({"region": "NA"}, table.schema).values.tolist() == [[1]]


@pytest.mark.parametrize("level_count", [2, 5, 20, 50])
def test_unseen_category_has_a_distinct_encoding(level_count):
    codes = np.arange(1000) % level_count
    encoder, rows = TargetEncoder(), np.arange(1000)
    encoder.fit_transform(codes[:, None], [level_count], codes % 2, np.ones(1000), rows // 200)
    encoded = np.empty((level_count + 1, encoder.width), np.float32)
    encoder.write_features(np.arange(-1, level_count, dtype=np.int32)[:, None], encoded)
    assert encoded[0, 0] == 0  # no active indicator, or no shift from the prior
    assert (encoded[0] != encoded[1:]).any(axis=1).all()
