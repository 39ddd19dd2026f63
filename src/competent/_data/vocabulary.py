"""Encoding of a text column as hashes, with detection of out-of-vocabulary texts.

The detection is a one-sided binomial test on the share of known words. The share to expect in a
new text is the Good-Turing estimate (Good, 1953), computed from document frequencies.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.special import bdtr

from competent._data.hashing import GOLDEN_RATIO_MULTIPLIER, hash_strings
from competent._data.parsing.free_text import UNSPACED_LETTERS, factorize_texts
from competent._data.parsing.strings import sample_evenly
from competent._utils.array_specs import ArraySpec, Dimensions, is_strictly_increasing, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, RowContainer

# A word is a run of letters, or a single letter in a script without spaces.
_WORD_PATTERN = re.compile(rf"[^\W\d_{UNSPACED_LETTERS}]+|[^\W\d_]")
_MAX_TRAINING_TEXTS = 20_000  # bounds the time of fit and the size of the vocabulary
_BATCH_SIZE = 50_000  # texts that are tokenized at once, which bounds memory
_MAX_CONTENT_LENGTH = 300  # characters, or about 50 words: ample for the binomial test
_SIGNIFICANCE_LEVEL = 0.002  # the rate at which ordinary texts fail the test, in theory

# Boilerplate is common by definition, so a small sample finds it; it may be long, however.
_BOILERPLATE_SAMPLE_SIZE = 500
_MAX_BOILERPLATE_LENGTH = 5000
_CONSTANT_WORD_SHARE = 0.9  # of texts; in short texts even "the" is in fewer
_COMMON_TRIGRAM_SHARE = 0.05  # of texts, which finds each of up to 20 templates
_MIN_BOILERPLATE_TEXTS = 10  # fewer can share a phrase by chance

# An encoded text is a float64: a 51-bit hash in the integer part, which leaves room for a flag of
# 0.5 on short texts, and a sign. Model files hold these values, so the layout must not change.
_DISCARDED_HASH_BITS = np.uint64(13)
_HASH_OFFSET = 2.0  # keeps the value nonzero, so that it has a sign
_SHORT_TEXT_FLAG = 0.5
_MAX_SHORT_TEXT_WORDS = 2
_MAX_SHORT_TEXT_LENGTH = 19

_HASH_ARRAY = ArraySpec(np.uint64, (None,))


class Vocabulary(Serializable, type_name="Vocabulary"):
    """The words of a text column at fit, by which out-of-vocabulary texts are detected.

    Boilerplate, such as a form's header or a signature, is skipped. A text is out of vocabulary if
    its share of known words is below half of ``known_word_share`` and significantly so. With so low
    a share, it also is if it has no letters, or if at least half of its letters are unknown.

    Attributes
    ----------
    word_hashes : array
        The sorted hashes of the known words.
    letters : str
        The known letters.
    known_word_share : float
        The expected share of known words in a new text, estimated by leaving one text out.
    boilerplate_hashes : array
        The sorted hashes of the words in nearly all texts, and of the common word trigrams.
    max_text_length : int
        The number of leading characters of a text that are examined.
    allows_only_boilerplate : bool
        Whether texts with no other words occurred at fit, as in a column of filled-in templates.
    """

    word_hashes: Annotated[Array, _HASH_ARRAY]
    letters: str
    known_word_share: float
    boilerplate_hashes: Annotated[Array, _HASH_ARRAY]
    max_text_length: int
    allows_only_boilerplate: bool

    def __init__(self, column: RowContainer) -> None:
        _, texts = factorize_texts(sample_evenly(column, _MAX_TRAINING_TEXTS))
        texts = [text for text in texts if text]

        sample = _Tokens(sample_evenly(texts, _BOILERPLATE_SAMPLE_SIZE), _MAX_BOILERPLATE_LENGTH)
        self.boilerplate_hashes = _find_boilerplate(sample)
        is_boilerplate = sample.match_boilerplate(self.boilerplate_hashes)
        boilerplate_lengths = sample.sum_by_text(sample.get_word_lengths() * is_boilerplate)
        # Each word counts twice, for the spaces, digits and punctuation around it.
        self.max_text_length = _MAX_CONTENT_LENGTH + 2 * int(boilerplate_lengths.max(initial=0))

        tokens = _Tokens(texts, self.max_text_length)
        self.word_hashes = np.unique(tokens.hashes)
        self.letters = "".join(sorted(set("".join(tokens.words))))
        is_content = ~tokens.match_boilerplate(self.boilerplate_hashes)
        _, frequencies = _count_document_frequencies(
            tokens.hashes[is_content], tokens.text_indices[is_content]
        )
        self.known_word_share = float(frequencies[frequencies > 1].sum() / (frequencies.sum() + 1))
        has_no_content = tokens.sum_by_text(is_content) == 0
        self.allows_only_boilerplate = bool(tokens.word_counts[has_no_content].any())

    def encode_column(self, column: RowContainer) -> Array:
        """Return each text's hash, negated if it is out of vocabulary; NaN if it is missing."""
        inverse, texts = factorize_texts(column)
        encoded = (hash_strings(texts) >> _DISCARDED_HASH_BITS) + _HASH_OFFSET
        encoded += [
            _SHORT_TEXT_FLAG
            if text.count(" ") < _MAX_SHORT_TEXT_WORDS and len(text) <= _MAX_SHORT_TEXT_LENGTH
            else 0.0
            for text in texts
        ]
        text_count = len(texts) - 1  # the last entry represents missing values
        for start in range(0, text_count, _BATCH_SIZE):
            batch = slice(start, min(start + _BATCH_SIZE, text_count))
            encoded[batch][self._detect_out_of_vocabulary(texts[batch])] *= -1
        return np.where([bool(text) for text in texts], encoded, np.nan)[inverse]

    def _detect_out_of_vocabulary(self, texts: Sequence[str]) -> Array:
        tokens = _Tokens(texts, self.max_text_length)
        is_content = ~tokens.match_boilerplate(self.boilerplate_hashes)
        content_counts = tokens.sum_by_text(is_content)
        known_counts = tokens.sum_by_text(
            is_content & _is_in_sorted(tokens.hashes, self.word_hashes)
        )
        has_low_share = known_counts < self.known_word_share / 2 * content_counts
        candidates = np.flatnonzero(has_low_share | (known_counts == 0))
        if not len(candidates):
            return has_low_share
        p_values = bdtr(known_counts, content_counts.astype(np.int64), self.known_word_share)
        is_out_of_vocabulary = has_low_share & (p_values < _SIGNIFICANCE_LEVEL)
        if not self.letters:
            return is_out_of_vocabulary

        # A text that is too short for the test is judged by its letters.
        known_letters, stops = set(self.letters), tokens.word_counts.cumsum()
        for index in candidates[~is_out_of_vocabulary[candidates]].tolist():
            positions = range(stops[index] - tokens.word_counts[index], stops[index])
            content = "".join(
                tokens.words[position] for position in positions if is_content[position]
            )
            is_only_boilerplate = len(positions) > 0 and not content
            if not (is_only_boilerplate and self.allows_only_boilerplate):
                known_count = sum(letter in known_letters for letter in content)
                is_out_of_vocabulary[index] = known_count <= len(content) / 2
        return is_out_of_vocabulary

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(is_strictly_increasing(self.word_hashes), "word_hashes must be sorted and distinct")
        require(
            is_strictly_increasing(self.boilerplate_hashes),
            "boilerplate_hashes must be sorted and distinct",
        )
        require(
            0 <= self.known_word_share < 1,
            f"known_word_share must be in [0, 1); got {self.known_word_share}",
        )
        require(
            self.max_text_length > 0,
            f"max_text_length must be positive; got {self.max_text_length}",
        )


def is_short_text(encoded: Array) -> Array:
    """Return which encoded texts have only a word or two. Such texts recur by chance."""
    return encoded % 1 != 0


class _Tokens:
    """The words in the first ``max_length`` characters of ``texts``, in one flat sequence.

    ``words``, ``hashes`` and ``text_indices`` have an entry for each word, and ``word_counts`` one
    for each text.
    """

    def __init__(self, texts: Sequence[str], max_length: int) -> None:
        words_by_text = [_WORD_PATTERN.findall(text[:max_length].casefold()) for text in texts]
        self.words = list(chain.from_iterable(words_by_text))
        self.hashes = hash_strings(self.words)
        self.word_counts = np.fromiter(map(len, words_by_text), np.int64, len(texts))
        self.text_indices = np.arange(len(texts)).repeat(self.word_counts)

    def get_word_lengths(self) -> Array:
        return np.fromiter(map(len, self.words), np.int64, len(self.words))

    def sum_by_text(self, word_values: Array) -> Array:
        return np.bincount(self.text_indices, word_values, len(self.word_counts))

    def hash_trigrams(self) -> tuple[Array, Array]:
        """Return the hash of each three consecutive words of a text, and the first one's index."""
        hashes = self.hashes
        bigrams = hashes[:-2] * GOLDEN_RATIO_MULTIPLIER + hashes[1:-1]
        trigrams = bigrams * GOLDEN_RATIO_MULTIPLIER + hashes[2:]
        (starts,) = (self.text_indices[:-2] == self.text_indices[2:]).nonzero()
        return trigrams[starts], starts

    def match_boilerplate(self, boilerplate_hashes: Array) -> Array:
        """Return which words are in the sorted ``boilerplate_hashes``, alone or in a trigram."""
        if not len(boilerplate_hashes):
            return np.zeros(len(self.hashes), bool)
        is_matched = _is_in_sorted(self.hashes, boilerplate_hashes)
        trigrams, starts = self.hash_trigrams()
        starts = starts[_is_in_sorted(trigrams, boilerplate_hashes)]
        is_matched[starts] = is_matched[starts + 1] = is_matched[starts + 2] = True
        return is_matched


def _find_boilerplate(tokens: _Tokens) -> Array:
    """Return the sorted hashes of the words and trigrams with a high document frequency."""

    def select_frequent(hashes: Array, text_indices: Array, min_share: float) -> Array:
        distinct, frequencies = _count_document_frequencies(hashes, text_indices)
        min_frequency = max(min_share * len(tokens.word_counts), _MIN_BOILERPLATE_TEXTS)
        return distinct[frequencies >= min_frequency]

    trigrams, starts = tokens.hash_trigrams()
    return np.union1d(
        select_frequent(tokens.hashes, tokens.text_indices, _CONSTANT_WORD_SHARE),
        select_frequent(trigrams, tokens.text_indices[starts], _COMMON_TRIGRAM_SHARE),
    )


def _count_document_frequencies(hashes: Array, text_indices: Array) -> tuple[Array, Array]:
    """Return the distinct hashes, and the number of texts in which each occurs."""
    inverse, distinct = pd.factorize(hashes)
    distinct_count = len(distinct)
    text_word_pairs = pd.unique(text_indices * distinct_count + inverse)
    return distinct, np.bincount(text_word_pairs % max(distinct_count, 1), minlength=distinct_count)


def _is_in_sorted(hashes: Array, sorted_hashes: Array) -> Array:
    """As ``np.isin``, which would sort ``sorted_hashes`` again on every call."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes
