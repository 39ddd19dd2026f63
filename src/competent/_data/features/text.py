"""Encoding a column as text: TF-IDF, and its truncated SVD (latent semantic analysis) for trees.

This applies to free text, and to high-cardinality categories whose spelling may carry meaning.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.extmath import randomized_svd

from competent._data.categories import UNSEEN_CATEGORY
from competent._data.features.tfidf import HashedTfidf
from competent._data.parsing.free_text import HIGH_CARDINALITY, are_serial_numbers, factorize_texts
from competent._data.parsing.identifiers import has_entity_name
from competent._data.table import Table
from competent._utils.array_specs import ArraySpec, Dimensions, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array

# Bounds on time and memory. The totals are shared equally by the text columns.
_VOCABULARY_SAMPLE_ROWS = 100_000
_SVD_SAMPLE_ROWS = 10_000
_TOTAL_TERMS, _MIN_TERMS = 50_000, 2000
_TOTAL_COMPONENTS, _MIN_COMPONENTS, _MAX_COMPONENTS = 64, 2, 16
_MAX_NGRAM_CHARACTERS = 10_000_000  # n-grams take ten times the memory of words
_MIN_SINGULAR_VALUE = 1e-3

_MAX_ROWS_PER_CATEGORY = 200  # with more, a category's indicator is estimated well enough
_MIN_SERIAL_LENGTH = 5  # a serial as long as a postal code may have an informative prefix
_MIN_ROWS_PER_SERIAL = 3  # with fewer, its digits could only leak the order of the rows
_MISSING_CODE = -2


@dataclass(eq=False, repr=False)
class TextEncoder(Serializable, type_name="TextEncoder"):
    """The vectorizer of one column, and the leading right singular vectors of its output."""

    column: int
    vectorizer: HashedTfidf
    svd_components: Annotated[Array, ArraySpec(np.float32, ("terms", None), finite=True)]

    @classmethod
    def fit(cls, table: Table, column: int, text_column_count: int) -> Self:
        """Fit on a sample of the rows, within this column's share of the size limits."""
        sample = table.take(slice(None, None, 1 + table.row_count // _VOCABULARY_SAMPLE_ROWS))
        text_indices, distinct_texts = factorize_column_texts(sample, column)
        texts = [distinct_texts[index] for index in text_indices.tolist()]
        character_count = sum(map(len, texts)) * table.row_count / len(texts) * text_column_count
        vectorizer = HashedTfidf.fit(
            texts,
            max_term_count=max(_TOTAL_TERMS // text_column_count, _MIN_TERMS),
            uses_ngrams=character_count <= _MAX_NGRAM_CHARACTERS,
        )
        # Only trees read the components, and a table of text alone gets no trees.
        if not (table.schema.has_distance_features and vectorizer.term_count):
            return cls(column, vectorizer, np.empty((vectorizer.term_count, 0), np.float32))
        weights = vectorizer.transform(texts[:: 1 + len(texts) // _SVD_SAMPLE_ROWS])
        component_count = np.clip(
            _TOTAL_COMPONENTS // text_column_count, _MIN_COMPONENTS, _MAX_COMPONENTS
        )
        _, singular_values, components = randomized_svd(
            weights.to_csr(vectorizer.term_count), int(component_count), n_iter=2, random_state=0
        )
        components = components[singular_values > _MIN_SINGULAR_VALUE]
        return cls(column, vectorizer, np.ascontiguousarray(components.T, np.float32))

    def _get_dimensions(self) -> Dimensions:
        return {"terms": self.vectorizer.term_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        column_count = dimensions["columns"]
        require(
            0 <= self.column < column_count,
            f"`column` must be from 0 to {column_count - 1}; got {self.column}",
        )


def has_informative_spelling(table: Table, column: int) -> bool:
    """Return whether a categorical column should also be encoded as text."""
    names = [name for name in table.schema.categories[column] if isinstance(name, str)]
    if len(names) <= HIGH_CARDINALITY or has_entity_name(table.schema.get_column_name(column)):
        return False
    if table.row_count > _MAX_ROWS_PER_CATEGORY * len(names):
        return False
    if not are_serial_numbers(pa.array(names)):
        return True
    is_long = sum(map(len, names)) >= _MIN_SERIAL_LENGTH * len(names)
    return is_long and table.row_count >= _MIN_ROWS_PER_SERIAL * len(names)


def factorize_column_texts(table: Table, column: int) -> tuple[Array, list[str]]:
    """Return each row's index into a list of texts, and that list. A missing value is "".

    A category that was seen at fit gets the spelling that it had then.
    """
    if column not in table.schema.categories:
        indices, texts = factorize_texts(table.get_raw_column(column))
        return indices % len(texts), texts  # -1 refers to the last text, which is empty
    categories, codes = table.schema.categories[column], table.dense_values[:, column]
    indices, distinct_codes = pd.factorize(np.nan_to_num(codes, nan=_MISSING_CODE).astype(np.int64))
    texts = [str(categories[code]) if code >= 0 else "" for code in distinct_codes.tolist()]
    unseen_rows = np.flatnonzero(codes == UNSEEN_CATEGORY)
    if len(unseen_rows):
        unseen_values = table.take(unseen_rows).get_raw_column(column)
        unseen_indices, unseen_texts = factorize_texts(unseen_values)
        indices[unseen_rows] = len(texts) + unseen_indices % len(unseen_texts)
        texts += unseen_texts
    return indices, texts
