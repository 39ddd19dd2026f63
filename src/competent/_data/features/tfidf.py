"""TF-IDF of words, word bigrams and character n-grams, identified by 64-bit hashes.

The weights are those of scikit-learn's ``TfidfVectorizer(min_df=2, sublinear_tf=True)``, with word
terms and character terms normalized separately. A model stores hashes, and no text. The lowest bit
of a hash is 1 for a word term and 0 for a character n-gram.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import sparse

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import SparseRows
from competent._numerics.kernels.lookup import binary_search
from competent._utils.array_specs import (
    ArraySpec,
    Dimensions,
    float_array,
    is_strictly_increasing,
    require,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
_SPACE = ord(" ")
_MIN_NGRAM_LENGTH, _MAX_NGRAM_LENGTH = 2, 5  # counting the spaces around a word
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio

# Bounds on time and memory, in characters.
_NGRAM_PREFIX_LENGTH = 1000  # beyond it, a text contributes only word terms
_FIT_SAMPLE_SIZE = 4_000_000
_BLOCK_SIZE = 250_000


@dataclass(eq=False, repr=False)
class HashedTfidf(Serializable, type_name="HashedTfidf"):
    """The sorted ``hashes`` of a column's most frequent terms, and their ``idf``."""

    hashes: Annotated[Array, ArraySpec(np.int64, ("terms",))]
    idf: Annotated[Array, float_array("terms", min_value=0)]

    @classmethod
    def fit(cls, texts: Sequence[str], max_term_count: int, uses_ngrams: bool = True) -> Self:
        """Keep the most frequent terms among those that occur in at least two texts."""
        sample = texts[:: 1 + sum(map(len, texts)) // _FIT_SAMPLE_SIZE]
        hashes, text_offsets = _hash_texts(sample, uses_ngrams)
        term_indices, distinct = pd.factorize(hashes)
        occurrences = sparse.csr_array(
            (np.ones(len(term_indices)), term_indices, text_offsets), (len(sample), len(distinct))
        )
        occurrences.sum_duplicates()
        frequencies = np.bincount(occurrences.indices)
        term_count = min(max_term_count, np.count_nonzero(frequencies > 1))
        kept = np.lexsort((distinct, -frequencies))[:term_count]
        kept = kept[np.argsort(distinct[kept])]
        return cls(distinct[kept], 1 + np.log((1 + len(sample)) / (1 + frequencies[kept])))

    @property
    def term_count(self) -> int:
        return len(self.hashes)

    def transform(self, texts: Sequence[str]) -> SparseRows:
        """Return float32 weights of shape (len(texts), term_count)."""
        if sum(map(len, texts)) <= _BLOCK_SIZE:
            return self._transform_block(texts)
        block_ids = np.cumsum([len(text) for text in texts]) // _BLOCK_SIZE
        bounds = [0, *(np.flatnonzero(np.diff(block_ids)) + 1), len(texts)]
        blocks = [self._transform_block(texts[start:stop]) for start, stop in pairwise(bounds)]
        return SparseRows.vstack(blocks)

    def _transform_block(self, texts: Sequence[str]) -> SparseRows:
        hashes, text_offsets = _hash_texts(texts, self._uses_ngrams)
        data, indices = np.empty(len(hashes), np.float32), np.empty(len(hashes), np.int32)
        indptr = np.zeros(len(text_offsets), np.int32)
        entry_by_term = np.empty(self.term_count, np.int32)
        bucket_offsets, shift = self._bucket_index
        _compute_weights(
            hashes, text_offsets, self.hashes, bucket_offsets, shift, self.idf, entry_by_term,
            data, indices, indptr,
        )  # fmt: skip
        return SparseRows(data[: indptr[-1]], indices[: indptr[-1]], indptr)

    @cached_property
    def _bucket_index(self) -> tuple[Array, int]:
        """The offset of the first hash with each value of ``hash >> shift``, and that shift.

        There are several buckets for each term, so a lookup compares about one hash.
        """
        shift = 62 - self.term_count.bit_length()
        prefixes = np.arange(-(2 ** (63 - shift)), 2 ** (63 - shift) + 1)
        return (self.hashes >> shift).searchsorted(prefixes), shift

    @cached_property
    def _uses_ngrams(self) -> bool:
        return not (self.hashes & 1).all()

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(is_strictly_increasing(self.hashes), "`hashes` must be strictly increasing")
        require(self.idf.all(), "`idf` must be positive; got 0")


def _hash_texts(texts: Sequence[str], uses_ngrams: bool) -> tuple[Array, Array]:
    """Return the term hashes of all texts in one array, and the offset of each text's."""
    padded_texts = []
    for text in texts:
        tokens = _TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold())
        padded_texts.append(f" {' '.join(tokens)} " if tokens else "")
    # "replace" handles a lone surrogate, as in a truncated emoji.
    characters = np.frombuffer("".join(padded_texts).encode("utf-32-le", "replace"), np.uint32)
    character_offsets = np.array([0, *accumulate(map(len, padded_texts))])
    max_terms_per_character = _MAX_NGRAM_LENGTH - _MIN_NGRAM_LENGTH + 2
    hashes = np.empty(len(characters) * max_terms_per_character, np.uint64)
    text_offsets = np.zeros(len(texts) + 1, np.int64)
    prefix_length = _NGRAM_PREFIX_LENGTH if uses_ngrams else 0
    _hash_terms(
        characters.astype(np.uint64), character_offsets, prefix_length, hashes, text_offsets
    )
    return hashes[: text_offsets[-1]].view(np.int64), text_offsets


@noalloc_kernel
def _update_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * np.uint64(_HASH_MULTIPLIER)
    return state ^ (state >> np.uint64(29))


@noalloc_kernel
def _hash_terms(
    characters: Array, character_offsets: Array, ngram_prefix_length: int, hashes: Array,
    text_offsets: Array,
) -> None:  # fmt: skip
    """Each text must be empty, or have a single space before and after every token."""
    term_count, one = 0, np.uint64(1)
    for text in range(len(character_offsets) - 1):
        word_start = character_offsets[text]  # the space before the word
        ngram_stop = word_start + ngram_prefix_length
        previous_hash = one  # the first word forms a bigram with the start of the text
        for word_stop in range(word_start + 1, character_offsets[text + 1]):
            if characters[word_stop] != _SPACE:
                continue
            word_hash = one
            for position in range(word_start, word_stop):
                word_hash = _update_hash(word_hash, characters[position])
            hashes[term_count] = word_hash | one
            hashes[term_count + 1] = _update_hash(_update_hash(one, previous_hash), word_hash) | one
            term_count += 2
            for start in range(word_start, min(word_stop, ngram_stop)):
                ngram_hash = one
                for position in range(start, min(start + _MAX_NGRAM_LENGTH, word_stop + 1)):
                    ngram_hash = _update_hash(ngram_hash, characters[position])
                    if position - start + 1 >= _MIN_NGRAM_LENGTH:
                        hashes[term_count] = ngram_hash << one
                        term_count += 1
            word_start, previous_hash = word_stop, word_hash
        text_offsets[text + 1] = term_count


@noalloc_kernel
def _compute_weights(
    hashes: Array, text_offsets: Array, vocabulary: Array, bucket_offsets: Array, shift: int,
    idf: Array, entry_by_term: Array, data: Array, indices: Array, indptr: Array,
) -> None:  # fmt: skip
    """Fill the CSR arrays ``data``, ``indices`` and ``indptr``.

    ``entry_by_term`` needs no initialization: as in a sparse set, an element is valid only if the
    entry that it points to belongs to the current text and has that term.
    """
    entry_count = 0
    for text in range(len(text_offsets) - 1):
        for position in range(text_offsets[text], text_offsets[text + 1]):
            bucket = (hashes[position] >> shift) + len(bucket_offsets) // 2
            term = binary_search(
                vocabulary, bucket_offsets[bucket], bucket_offsets[bucket + 1], hashes[position]
            )
            if term < 0:
                continue
            candidate = entry_by_term[term]
            if not (indptr[text] <= candidate < entry_count and indices[candidate] == term):
                entry_by_term[term], indices[entry_count], data[entry_count] = entry_count, term, 0
                entry_count += 1
            data[entry_by_term[term]] += 1
        indptr[text + 1] = entry_count

        word_squares = ngram_squares = 0.0
        for entry in range(indptr[text], entry_count):
            log_frequency = np.log(data[entry]) if data[entry] > 1 else 0.0
            weight = (1 + log_frequency) * idf[indices[entry]]
            data[entry] = weight
            is_word = vocabulary[indices[entry]] & 1
            word_squares += is_word * weight**2
            ngram_squares += (1 - is_word) * weight**2
        word_norm, ngram_norm = np.sqrt(word_squares), np.sqrt(ngram_squares)
        for entry in range(indptr[text], entry_count):
            data[entry] /= word_norm if vocabulary[indices[entry]] & 1 else ngram_norm
