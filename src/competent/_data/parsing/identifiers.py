"""Detection of identifier columns, which leak the labels of a table that is sorted by class.

The values always decide. A name such as ``order_id`` only settles values that could be either keys
or a feature, such as increasing integers.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from competent._data.parsing.free_text import (
    HIGH_CARDINALITY,
    MIN_ROWS_FOR_UNIQUENESS,
    MIN_UNIQUE_SHARE,
    SAMPLE_SIZE,
    are_serial_numbers,
)
from competent._data.parsing.strings import sample_evenly
from competent._utils.types import Array

# As in store_id and order_no, but not NO or index, which also name measurements.
_ENTITY_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[Dd]$|[\W_][Nn][or]\.?$")
_KEY_NAME = re.compile(r"(?i)(id|key|index|number|num)$|(^|[\W_])n[or]\.?$|^id[\W_]|^unnamed")
_UNNAMED_FIRST_COLUMN = "column1"  # as the command line names it
_MAX_COUNTER_RANGE_RATIO = 1.1  # range over row count: a row counter from which a tenth was removed
_MIN_ROWS_PER_ENTITY = 5  # the fewest from which the encoders learn a category's effect
_TIE_TEST_LEVEL = 1e-6  # negligible even over thousands of columns
_CHANCE_TIE_RATE = 1 / 3
_MAX_ROWS_PER_INDEX_VALUE = 10  # the index of concatenated frames repeats, but only a few times


def has_entity_name(name: str) -> bool:
    """Return whether ``name`` is like ``store_id`` or ``order_no``."""
    return bool(_ENTITY_NAME.search(name))


def is_identifier(name: str, column: pd.Series, is_first_column: bool) -> bool:
    """Return whether a column of parsed values only identifies the rows."""
    values = column.dropna()
    if column.dtype.kind in "Mmb" or len(values) < MIN_ROWS_FOR_UNIQUENESS:
        return False
    is_numeric = column.dtype.kind in "iuf"
    if is_numeric and (values != values.round()).any():
        return False
    distinct = values.unique()
    if len(distinct) <= MIN_UNIQUE_SHARE * len(values):
        return False
    if not is_numeric:
        sample = sample_evenly(distinct, SAMPLE_SIZE)
        strings = [str(value).encode(errors="replace") for value in sample]
        return are_serial_numbers(pa.array(strings, pa.string()))
    numbers = values.to_numpy(float)
    is_increasing = bool((np.diff(numbers) > 0).all())
    is_counter = len(distinct) == len(numbers) > np.ptp(numbers) / _MAX_COUNTER_RANGE_RATIO
    if is_counter and (is_first_column or is_increasing):
        return True
    has_key_name = bool(_KEY_NAME.search(name)) or (
        is_first_column and name == _UNNAMED_FIRST_COLUMN
    )
    return has_key_name and (is_counter or is_increasing or _has_too_few_ties(numbers))


def is_index_identifier(name: str, column: pd.Series, is_first_column: bool) -> bool:
    """As ``is_identifier``, for a saved frame index: many values suffice, unless fractional."""
    if column.nunique() <= column.count() / _MAX_ROWS_PER_INDEX_VALUE:
        return is_identifier(name, column, is_first_column)
    return column.dtype.kind != "f" or not (column % 1).any()


def is_foreign_key(name: str, column: pa.ChunkedArray | pa.Array) -> bool:
    """Return whether integers identify recurring entities, and so are categories without order."""
    if not has_entity_name(name):
        return False
    numbers = pc.cast(column.drop_null(), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    distinct_count = len(pd.unique(numbers))
    if not HIGH_CARDINALITY < distinct_count <= MIN_UNIQUE_SHARE * len(numbers):
        return False
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    if len(numbers) >= _MIN_ROWS_PER_ENTITY * distinct_count or (np.diff(numbers) >= 0).all():
        return True
    # Keys that lie far apart and still repeat have more ties than adjacent pairs.
    tie_count, adjacent_count = _count_close_pairs(numbers, step=1)
    return tie_count > 2 * adjacent_count or _has_too_few_ties(numbers)


def _has_too_few_ties(numbers: Array) -> bool:
    """Return whether integers were drawn without replacement, as keys are.

    Among independent draws from a smooth distribution, a pair that is at most one step apart is a
    tie with probability 1/3. The observed rate must be below half of that, and significantly
    lower by a one-sided binomial test.
    """
    tie_count, adjacent_count = _count_close_pairs(numbers, np.diff(np.unique(numbers)).min())
    pair_count = tie_count + adjacent_count
    return (
        tie_count < pair_count * _CHANCE_TIE_RATE / 2
        and bdtr(tie_count, pair_count, _CHANCE_TIE_RATE) < _TIE_TEST_LEVEL
    )


def _count_close_pairs(numbers: Array, step: float) -> tuple[int, int]:
    """Return how many pairs of rows are equal, and how many differ by ``step``."""
    values, counts = np.unique(numbers, return_counts=True)
    adjacent_counts = (counts[1:] * counts[:-1])[np.diff(values) == step]
    return int(counts @ (counts - 1)) // 2, int(adjacent_counts.sum())
