"""The feature encoding that preset members share."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

from competent._data.features.categorical import has_integer_codes
from competent._data.features.encoder import FeatureEncoder
from competent._data.features.numeric import NumericScaler
from competent._data.features.target_encoding import TargetEncoder
from competent._data.features.tfidf import HashedTfidf
from competent._data.schema import Schema
from competent._data.table import Table
from examples import make_tickets


def tokenize(text):
    return re.findall(r"\w+|[^\w\s]", text.casefold())


def extract_word_terms(text):
    tokens = tokenize(text)
    return [*tokens, *map(str, zip([None, *tokens], tokens))]


def extract_character_ngrams(text):
    return [
        padded[start : start + length]
        for padded in (f" {token} " for token in tokenize(text))
        for length in range(2, 6)
        for start in range(len(padded) - length + 1)
    ]


def vectorize_texts(vectorizer, texts):
    return vectorizer.transform(texts).to_csr(vectorizer.term_count)


def fit_encoder(frame):
    strata, rows = np.zeros(len(frame), int), np.arange(len(frame))
    return FeatureEncoder.fit(Table.from_input(frame), strata, rows)


def encode_frame(encoder, frame):
    return encoder.transform(Table.from_schema(frame, encoder.schema))


@given(st.lists(st.text("abcB é字, \n", max_size=30), min_size=1, max_size=8))
def test_tfidf_inner_products_match_scikit_learn(texts):
    training_texts, query_texts = ["ab ab"] * 2 + texts, ["ab cab, é", "", "zzz", *texts]
    expected = 0
    for analyzer in (extract_word_terms, extract_character_ngrams):
        reference = TfidfVectorizer(analyzer=analyzer, min_df=2, sublinear_tf=True)
        weights = reference.fit(training_texts).transform(query_texts)
        expected = expected + (weights @ weights.T).toarray()
    actual = vectorize_texts(HashedTfidf.fit(training_texts, 10**6), query_texts)
    assert_allclose((actual @ actual.T).toarray(), expected, atol=1e-5)


def test_tfidf_does_not_depend_on_blocks_or_unicode_normalization():
    texts = make_tickets(100)[0]["message"].tolist()
    vectorizer = HashedTfidf.fit([*texts, "café", "café"], 10**6)
    in_blocks = vectorize_texts(vectorizer, texts * 100)[-100:]
    assert (in_blocks != vectorize_texts(vectorizer, texts)).nnz == 0
    composed, decomposed = (vectorize_texts(vectorizer, [text]) for text in ("café", "CAFE\u0301"))
    assert (composed != decomposed).nnz == 0


@pytest.mark.parametrize(("level_count", "class_count"), [(20, 2), (60, 2), (60, 4)])
def test_target_encoding_ignores_the_labels_of_the_rows_fold(level_count, class_count):
    rng = np.random.default_rng(0)
    codes, folds = rng.integers(-1, level_count, (400, 1)), np.arange(400) % 5
    y = rng.integers(class_count, size=400)
    permuted_y = y.copy()
    permuted_y[folds == 0] = rng.permutation(y[folds == 0])
    original, permuted = (
        TargetEncoder().fit_transform(codes, [level_count], labels, np.ones(400), folds)[0]
        for labels in (y, permuted_y)
    )
    assert_allclose(original[folds == 0], permuted[folds == 0], atol=1e-7)
    assert abs(original - permuted)[folds != 0].max() > 0.01


def test_target_encoding_is_the_smoothed_mean():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(20, size=400), rng.integers(2, size=400)
    encoder = TargetEncoder()
    encoder.fit_transform(codes[:, None], [20], y, np.ones(400), np.arange(400) % 5)
    by_level = pd.Series(y - y.mean()).groupby(codes).agg(["sum", "size"])
    actual = np.empty((21, encoder.width))
    encoder.write_features(np.r_[:20, -1][:, None].astype(np.int32), actual)
    assert_allclose(actual[:, 0], [*by_level["sum"] / (by_level["size"] + 8), 0], atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_integer_codes_are_distinguished_from_counts(seed):
    rng = np.random.default_rng(seed)
    codes, noise = rng.integers(200, size=2000), rng.normal(size=2000)
    assert has_integer_codes(codes * 1.0, (rng.normal(size=200)[codes] > noise) * 1)
    assert has_integer_codes(rng.integers(10**5, size=200)[codes] * 1.0, (noise > 0) * 1)
    assert not has_integer_codes(codes * 1.0, (codes / 50 - 2 > noise) * 1)
    assert not has_integer_codes(codes * 1.0, (noise > 0) * 1)


@pytest.mark.parametrize(("factor", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e6)])
def test_numeric_features_do_not_depend_on_units(factor, shift):
    def transform(values):
        scaler = NumericScaler.fit(values)
        soft_clipped = scaler.transform(values, np.arange(3)).soft_clipped
        return np.hstack([scaler.whiten(soft_clipped), scaler.project(soft_clipped)])

    X = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    assert_allclose(transform(X), transform(X * factor + shift), atol=1e-6)


def test_unseen_category_is_encoded_as_text_and_known_one_in_any_spelling():
    names = [f"{town}{suffix}" for town in "ab cd ef gh ij kl mn".split() for suffix in "rstuvwx"]
    encoder = fit_encoder(pd.DataFrame({"town": [f"Upper {name}" for name in names] * 4}))
    queries = pd.DataFrame({"town": ["Upper abr", " UPPER ABR", "Upper abz", None]})
    known, respelled, unseen, missing = encode_frame(encoder, queries).sparse.toarray()
    assert_array_equal(known, respelled)
    assert unseen @ known > 0.3
    assert not missing.any()


def test_one_hot_features_have_clipped_numbers_indicators_and_cyclic_phases():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(12) * 6, "h")
    encoder = fit_encoder(pd.DataFrame({"x": [0.5, 2.5] * 6, "town": [*"abb"] * 4, "time": times}))
    queries = pd.DataFrame({"x": [1e9, 0.5], "town": ["a", "z"], "time": [times[1], None]})
    features = encode_frame(encoder, queries).one_hot_features
    numeric_count = encoder.widths["dense"]
    assert features[0, 0] == 12
    assert_array_equal(features[:, numeric_count : numeric_count + 2], [[0, 1], [0, 0]])
    sines, cosines = np.split(features[:, numeric_count + 2 :], 2, axis=1)
    assert_allclose([sines[0, 0], cosines[0, 0]], [1, 0], atol=1e-9)  # a quarter of the day
    assert not sines[1].any() and not cosines[1].any()


RNG = np.random.default_rng(0)
SENTENCES = make_tickets(100)[0]["message"].tolist()
COLUMN_CASES = {
    "sentences": (SENTENCES, "text"),
    "repeated sentences": (SENTENCES[:50] * 2, "text"),
    "surnames": (["".join(RNG.choice([*"aeiklmnrst"], 7)) for _ in range(100)], "text"),
    "chinese": ([f"第{n}次送货{'很快太慢了好吃'[n % 7]}" for n in range(100)], "text"),
    "towns": (["Rome", "New York"] * 50, "category"),
    "serials": ([f"C-{n:04}" for n in range(100)], "ignore"),
    "worded serials": ([f"order no {n}" for n in range(100)], "ignore"),
    "hashes": ([RNG.bytes(8).hex() for _ in range(100)], "ignore"),
    "customer_id": (RNG.permutation(5000)[:100], "number"),  # the values of "price"
    "manager_id": (np.r_[:70, :30], "category"),
    "price_index": (RNG.permutation(5000)[:100], "number"),
    "ORDERNUMBER": (1000 + 3 * np.arange(100), "ignore"),
    "Unnamed: 1": (SENTENCES, "text"),
    "log": ([f"Error {404 + n % 2} for request {n}" for n in range(100)], "text"),
    "link": ([f"https://{'shop' if n % 2 else 'spam'}.com/{n}" for n in range(100)], "text"),
    "row": (np.arange(100), "ignore"),
    "price": (RNG.permutation(5000)[:100], "number"),
}


@pytest.mark.filterwarnings("ignore:Column .* is left out")
@pytest.mark.parametrize("name", COLUMN_CASES)
def test_text_categories_and_identifiers_are_distinguished(name):
    X = pd.DataFrame({"x": RNG.normal(size=100), name: COLUMN_CASES[name][0]})
    assert Schema.infer(X).column_types[1] == COLUMN_CASES[name][1]
    assert Schema.infer(X[[name]]).column_types != ["ignore"]
    assert Schema.infer(X, {name: "category"}).column_types[1] == "category"
