"""Parsing columns of class labels, whose spellings may vary."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from competent._data.parsing.strings import (
    BOOLEAN_VALUES,
    MISSING_MARKERS,
    get_spelling_key,
    normalize_string,
    to_strings,
)
from competent._utils.types import Array
from competent._utils.validation import format_values

_BOOLEAN_KEYS = {*BOOLEAN_VALUES, "yes", "no"}  # "Yes" and "yes" are never two classes


def read_labels(
    columns: list[pa.ChunkedArray],
    missing_markers: Sequence[str],
    spelling_mode: str | None,
    has_nulls: bool,
) -> list[Array]:
    """Return an object array of strings for each column, with None for a missing label.

    ``spelling_mode`` is the value of ``--labels``; spellings are merged across all columns. If the
    format ``has_nulls``, a word such as "NA" is a label, as it is in Python.
    """
    default_markers = () if has_nulls or spelling_mode == "exact" else MISSING_MARKERS
    encoded_columns = [to_strings(column).dictionary_encode() for column in columns]
    label_counts: Counter[str] = Counter()
    for column in encoded_columns:
        counts = np.bincount(column.indices).tolist()
        label_counts.update(dict(zip(column.dictionary.to_pylist(), counts)))
    labels = [
        label
        for label, _ in label_counts.most_common()
        if label and label not in missing_markers and label.casefold() not in default_markers
    ]
    canonical_labels = _merge_spellings(labels, spelling_mode)

    label_arrays = []
    for column in encoded_columns:
        dictionary = [canonical_labels.get(label) for label in column.dictionary.to_pylist()]
        label_arrays.append(np.array(dictionary, object)[column.indices])
    return label_arrays


def _merge_spellings(labels: list[str], spelling_mode: str | None) -> dict[str, str]:
    """Map each label to the first spelling of its class in ``labels``."""
    spellings_by_key: dict[str, list[str]] = {}
    for label in labels:
        key = label if spelling_mode == "exact" else get_spelling_key(label)
        spellings_by_key.setdefault(key, []).append(label)
    canonical_labels: dict[str, str] = {}
    for key, spellings in spellings_by_key.items():
        # Differences in whitespace or Unicode representation alone are never ambiguous.
        variants = {unicodedata.normalize("NFKC", normalize_string(label)) for label in spellings}
        if len(variants) > 1 and spelling_mode is None and key not in _BOOLEAN_KEYS:
            raise ValueError(
                f"The labels {format_values(spellings)} may be one class or several. Pass "
                "--labels merge if they are one, or --labels exact if they differ."
            )
        canonical_labels |= dict.fromkeys(spellings, unicodedata.normalize("NFC", spellings[0]))
    return canonical_labels
