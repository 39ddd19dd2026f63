"""Heuristics that tell free text from categories and from serial numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._data.parsing.strings import count_matches, normalize_category, sample_evenly
from competent._utils.types import Array, RowContainer

HIGH_CARDINALITY = 40
"""With more distinct values, a column is no longer a plain enumeration of categories."""
MIN_ROWS_FOR_UNIQUENESS = 20
"""Fewer rows can all differ by chance, even in a column of categories."""
MIN_UNIQUE_SHARE = 0.9
"""With a larger share of distinct values, repeats are too few to learn from."""
MIN_STOCK_PHRASE_ROWS = 4
"""An original text may be duplicated once or twice; one with this many rows is a stock phrase."""
UNSPACED_LETTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30ff\u3400-\u9fff"
"""The scripts without spaces between words: Thai, Lao, Burmese, Khmer, kana and Han."""
SAMPLE_SIZE = 2000
"""The number of values that the slower tests of a column examine, which bounds their time."""

_MIN_SENTENCE_WORDS = 6
_MIN_PHRASE_WORDS = 2
_MIN_ORIGINAL_SHARE = 0.02  # fewer original texts are stray entries in a column of categories
_MIN_SERIAL_SHARE = 0.9  # of the distinct strings, which must look like serial numbers
_MAX_NUMBERS_PER_SERIAL = 1.5  # on average, so that most have just one


def is_free_text(strings: pa.Array) -> bool:
    """Return whether ``strings``, none of them null, are texts and not categories.

    They are if nearly all differ, if many are different sentences, or if nearly all differ apart
    from stock phrases such as "No comment" and have several words.
    """
    row_count = len(strings)
    distinct, counts = strings.value_counts().flatten()
    if row_count >= MIN_ROWS_FOR_UNIQUENESS and len(distinct) > MIN_UNIQUE_SHARE * row_count:
        return True
    has_many_values = len(distinct) > min(HIGH_CARDINALITY, row_count / 2)
    if has_many_values and _compute_mean_word_count(distinct) >= _MIN_SENTENCE_WORDS:
        return True
    is_original = counts.to_numpy() < MIN_STOCK_PHRASE_ROWS
    original_row_count = counts.to_numpy()[is_original].sum()
    return bool(
        original_row_count >= max(MIN_ROWS_FOR_UNIQUENESS, _MIN_ORIGINAL_SHARE * row_count)
        and is_original.sum() > MIN_UNIQUE_SHARE * original_row_count
        and _compute_mean_word_count(distinct.filter(is_original)) >= _MIN_PHRASE_WORDS
    )


def are_serial_numbers(distinct: pa.Array) -> bool:
    """Return whether strings are single tokens (``C-0017``) or one template (``order no 17``)."""
    sample = sample_evenly(distinct, SAMPLE_SIZE)
    number_counts = pc.count_substring_regex(sample, r"\d+").to_numpy()
    if (number_counts > 0).mean() <= _MIN_SERIAL_SHARE:
        return False
    if count_matches(sample, r"^[\w#/-]+$") > _MIN_SERIAL_SHARE * len(sample):
        return True
    templates = pc.replace_substring_regex(sample, r"\d+", "").unique()
    return number_counts.mean() < _MAX_NUMBERS_PER_SERIAL and len(templates) == 1


def _compute_mean_word_count(strings: pa.Array) -> float:
    """In a script without spaces, two characters count as a word: the usual length in Chinese."""
    word_pattern = f"[{UNSPACED_LETTERS}]{{1,2}}|[^\\s{UNSPACED_LETTERS}]+"
    word_counts = pc.count_substring_regex(sample_evenly(strings, SAMPLE_SIZE), word_pattern)
    return pc.mean(word_counts).as_py() or 0.0


def factorize_texts(column: RowContainer) -> tuple[Array, list[str]]:
    """Return each row's index into the distinct texts, and those texts after normalization.

    A missing text is empty. The list always ends with an empty text, for the index -1.
    """
    if len(column) == 1 and type(column[0]) is str:  # avoids the overhead of pd.factorize
        inverse, distinct = np.zeros(1, np.int64), column
    else:
        inverse, distinct = pd.factorize(column)
    texts = []
    for value in distinct.tolist():
        # A truncated text may end in an unpaired surrogate, which cannot be hashed as UTF-8.
        text = str(value).encode(errors="replace").decode()
        texts.append(normalize_category(text.strip(), ()) or "")
    return inverse, [*texts, ""]
