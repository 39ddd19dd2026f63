"""Inputs for the ``everything`` benchmark. Each factory returns X, y and an unfitted pool."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

LATENT_DIMENSION = 6
VOCABULARY_SIZE, DOCUMENT_LENGTH = 20_000, 30


def make_numeric_input(row_count, feature_count, class_count):
    """Gaussian classes in a latent space, observed through a noisy linear map."""
    rng = np.random.default_rng(0)
    mixing_matrix = rng.normal(size=(LATENT_DIMENSION, feature_count))
    centers = rng.normal(size=(class_count, LATENT_DIMENSION))
    y = np.arange(row_count) % class_count
    latent = centers[y] + rng.normal(size=(row_count, LATENT_DIMENSION))
    X = latent @ mixing_matrix + rng.normal(size=(row_count, feature_count))
    tree = DecisionTreeClassifier(max_depth=8, max_features="sqrt", random_state=0)
    return X, y, [LogisticRegression(tol=1e-2), GaussianNB(), tree]


def make_duplicate_input(row_count):
    """Eight binary features, so at most 256 distinct rows."""
    X, y, pool = make_numeric_input(row_count, 8, 2)
    return (X > 0).astype(float), y, pool


def make_frame_input(row_count):
    """A frame with missing values and three string columns, and a pool of pipelines."""
    X, y, pool = make_numeric_input(row_count, 10, 3)
    is_missing = np.random.default_rng(1).random(X.shape) < 0.1
    frame = pd.DataFrame(X).add_prefix("c").mask(is_missing)
    for name in ("c0", "c1", "c2"):
        frame[name] = frame[name].round().map("level {}".format, na_action="ignore")
    numeric_pipeline = make_pipeline(SimpleImputer(), StandardScaler())
    preprocessor = make_column_transformer(
        (numeric_pipeline, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return frame, y, [make_pipeline(clone(preprocessor), member) for member in pool]


def make_text_input(row_count):
    """Sparse TF-IDF of Zipf-distributed tokens, of which 5% are shifted according to the class."""
    rng, y = np.random.default_rng(0), np.arange(row_count) % 4
    tokens = rng.zipf(1.2, (row_count, DOCUMENT_LENGTH))
    is_informative = rng.random(tokens.shape) < 0.05
    tokens = (tokens + 500 * y[:, None] * is_informative) % VOCABULARY_SIZE
    row_indices = np.arange(row_count, dtype=np.int32).repeat(DOCUMENT_LENGTH)
    counts = sparse.csr_array(
        (np.ones(tokens.size), (row_indices, tokens.ravel().astype(np.int32))),
        shape=(row_count, VOCABULARY_SIZE),
    )
    pool = [LogisticRegression(tol=1e-2), MultinomialNB()]
    return TfidfTransformer().fit_transform(counts), y, pool
