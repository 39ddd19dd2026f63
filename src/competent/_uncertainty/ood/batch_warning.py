"""The warning about important columns that are empty or recoded in a whole batch."""

import warnings
from collections.abc import Callable

import numpy as np

from competent._uncertainty.ood.detector import MIN_IMPORTANCE, OODDetector
from competent._uncertainty.ood.unknown_values import mark_unknown_values
from competent._utils.types import Matrix, require_not_none
from competent._utils.validation import format_values
from competent.evidence import Evidence

_MIN_BATCH_SIZE = 30
_MAX_SAMPLE_SIZE = 200
_MIN_IMPORTANCE = MIN_IMPORTANCE / 4  # permutation underrates a column that others can replace
# A column is lost if its share of unknown values was under the first, and is now over the second.
_MAX_UNKNOWN_SHARE_AT_FIT = 0.6
_MIN_UNKNOWN_SHARE_IN_BATCH = 0.95


def warn_of_unknown_columns(
    evidence: Evidence, table: Matrix | None, get_detector: Callable[[], OODDetector | None]
) -> None:
    """Name the lost columns of a batch, which the score of a single row cannot do.

    ``get_detector`` is called only if some column is lost.
    """
    if not isinstance(table, np.ndarray) or len(table) < _MIN_BATCH_SIZE:
        return
    sample = table[:: 1 + len(table) // _MAX_SAMPLE_SIZE]
    unknown_shares = mark_unknown_values(evidence.schema, sample).mean(axis=0)
    is_lost = unknown_shares > _MIN_UNKNOWN_SHARE_IN_BATCH
    if is_lost.any():
        is_lost &= evidence.unknown_shares < _MAX_UNKNOWN_SHARE_AT_FIT
    if is_lost.any():
        is_lost &= require_not_none(get_detector()).importance >= _MIN_IMPORTANCE
    if is_lost.any():
        columns = np.flatnonzero(is_lost).tolist()
        names = format_values([evidence.schema.get_column_name(column) for column in columns])
        warnings.warn(
            f"The columns {names} hold almost only missing values or unseen categories, unlike at "
            "fit. Check how they are encoded.",
            stacklevel=2,
        )
