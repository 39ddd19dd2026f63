"""The containers in which member predictions arrive, reduced to rows or to columns.

This module reads structure only; ``prediction_parser`` relates the values to the classes. There
are two canonical layouts:

- **Rows** (``split_rows``): one plain value for each row. They can be stored as JSON, and an
  invalid row does not affect the others, so responses of remote members are kept this way.
- **Columns** (``split_confidences``): an array or frame, and optional confidences. Arrays and
  frames pass through without a loop over their rows; lists are read through ``split_rows``.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import islice
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from competent._data.containers import get_column_names, iterate_columns
from competent._utils.types import Array, RowContainer
from competent._utils.validation import format_values

type PredictionFormat = Literal["labels", "confidences", "probabilities", "numbers"]
"""What a member predicts. "confidences" is a label together with a confidence from 0 to 1."""
type RowPrediction = Any
"""None if missing; else a scalar, a list of two or more values, or a dict by class name."""

LABEL_KEY = "label"
CONFIDENCE_KEYS = "confidence", "score"
"""The dict keys, or column names, under which a label's confidence is accepted."""

# Services round their probabilities. This accepts four that are each rounded to two decimals.
_SUM_TOLERANCE = 0.02
# A column of labels has one type throughout, so a few values tell it from one row's prediction.
_INSPECTED_LABEL_COUNT = 8


def split_rows(predictions: Any, row_count: int | None) -> list[RowPrediction]:
    """Return one plain value for each row. Raises unless there are ``row_count``, if given."""
    if row_count == 1 and isinstance(predictions, pd.Series) and len(predictions) > 1:
        predictions = pd.DataFrame([predictions])  # a squeezed frame

    if (names := get_column_names(predictions)) is not None:
        raw_rows = zip(*(column.tolist() for column in iterate_columns(predictions)))
        is_named = len(names) > 1 and not has_default_names(names)
        predictions = [dict(zip(names, row)) if is_named else row for row in raw_rows]
    elif _is_column_pair(predictions):
        labels, confidences = predictions
        if len(labels) != len(confidences):
            raise ValueError(f"returned {len(labels)} labels and {len(confidences)} confidences")
        predictions = zip(labels, confidences)
    elif not _is_sequence(predictions):
        predictions = [predictions]

    rows = [_normalize_row(row) for row in predictions]
    if row_count == 1 and len(rows) > 1 and all(isinstance(value, Real) for value in rows[1:]):
        return [_normalize_row(rows)]  # one row's probabilities or pair, without the row axis
    if row_count is not None and len(rows) != row_count:
        raise ValueError(f"returned {len(rows)} predictions for {row_count} rows")
    return rows


def _normalize_row(row: Any) -> RowPrediction:
    """Convert to built-in types. A dict with a label becomes that label, or a pair."""
    if hasattr(row, "tolist"):
        row = row.tolist()
    if isinstance(row, Mapping):
        if LABEL_KEY not in row:
            return {str(label): _normalize_row(value) for label, value in row.items()}
        if (confidence_key := _find_confidence_key(row)) is None:
            return _normalize_row(row[LABEL_KEY])
        row = [row[LABEL_KEY], row[confidence_key]]
    if isinstance(row, list | tuple):
        # Most values are floats other than NaN, which need no recursive call.
        values = [
            value if type(value) is float and value == value else _normalize_row(value)
            for value in row
        ]
        if not values or values[0] is None:
            return None
        return values if len(values) > 1 else values[0]
    return None if pd.isna(row) is True else row


def _find_confidence_key(keys: Mapping[Any, Any] | list[Hashable]) -> str | None:
    return next((key for key in CONFIDENCE_KEYS if key in keys), None)


def has_default_names(names: list[Hashable]) -> bool:
    """Return whether ``names`` are those that pandas or polars gives the columns of an array."""
    positions = list(range(len(names)))
    return names in (positions, [f"column_{position}" for position in positions])


def _is_sequence(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes | Mapping)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and value % 1 > 0


def _is_column_pair(predictions: Any) -> bool:
    """Return whether this is a tuple ``(labels, confidences)``, and not a tuple of two rows."""
    if type(predictions) is not tuple or len(predictions) != 2:
        return False
    if not all(map(_is_sequence, predictions)):
        return False
    # A row has a fraction, or a float beside a label of another type. A label column has neither.
    first_values = map(_normalize_row, islice(predictions[0], _INSPECTED_LABEL_COUNT))
    labels = [value for value in first_values if value is not None]
    floats = [label for label in labels if isinstance(label, float)]
    return len(floats) in (0, len(labels)) and all(label.is_integer() for label in floats)


def infer_format(rows: list[RowPrediction]) -> PredictionFormat:
    """Return the format of a classifier's rows: that of the majority, as some may be invalid."""
    rows = [row for row in rows if row is not None]
    row_counts = Counter(map(_infer_row_format, rows))

    # Label 0 or 1 with a confidence can sum to 1 and look like two probabilities. If other pairs
    # do not sum to 1, and none starts with a fraction, all of them are labels with confidences.
    pairs = [row for row in rows if isinstance(row, list) and len(row) == 2]
    is_first_label = all(_infer_row_format(first) != "probabilities" for first, _ in pairs)
    if row_counts["confidences"] and is_first_label:
        row_counts["confidences"] = len(pairs)
        row_counts["probabilities"] = 0

    # Beside any fraction, 0.0 and 1.0 are probabilities of the second class and not labels.
    if row_counts["probabilities"] and all(
        isinstance(row, float) and 0 <= row <= 1 for row in rows
    ):
        return "probabilities"
    return row_counts.most_common(1)[0][0] if row_counts else "labels"


def _infer_row_format(row: RowPrediction) -> PredictionFormat:
    if isinstance(row, list):
        is_pair = len(row) == 2 and _infer_row_format(row[0]) == "labels"
        return "confidences" if is_pair and not is_distribution(row) else "probabilities"
    return "probabilities" if isinstance(row, dict) or _is_fraction(row) else "labels"


def is_distribution(values: list[Any]) -> bool:
    """Return whether ``values`` sum to 1, and are not an integer label with a confidence."""
    if not all(isinstance(value, Real) for value in values):
        return False
    is_labelled_pair = len(values) == 2 and type(values[0]) is int and values[1] % 1 > 0
    return not is_labelled_pair and abs(sum(values) - 1) <= _SUM_TOLERANCE


def split_confidences(
    member_name: str, predictions: RowContainer
) -> tuple[RowContainer, Array | None]:
    """Separate a member's labels or probabilities from the confidences of its labels.

    Returns
    -------
    values : array, series or frame of shape (n_rows,) or (n_rows, n_columns)
        Dicts by class become a frame, in which an omitted class has probability 0.
    confidences : array of shape (n_rows,), or None
        A missing confidence is 0.
    """
    values, confidences = predictions, None
    names = get_column_names(predictions) or []
    if _is_column_pair(predictions):
        labels, confidences = predictions
        values, _ = split_confidences(
            member_name, list(labels) if type(labels) is tuple else labels
        )
    elif LABEL_KEY in names and (confidence_key := _find_confidence_key(names)):
        values, confidences = np.asarray(predictions[LABEL_KEY]), predictions[confidence_key]
    elif isinstance(predictions, list | tuple):
        values, confidences = _stack_rows(split_rows(predictions, None))
    if confidences is None:
        return values, None
    return values, _check_confidences(member_name, confidences, np.shape(values))


def _stack_rows(rows: list[RowPrediction]) -> tuple[RowContainer, list[Any] | None]:
    """Convert rows to the values and confidences of ``split_confidences``."""
    if not any(isinstance(row, list | dict) for row in rows):
        has_one_type = len(set(map(type, rows))) == 1
        # NumPy would turn numbers beside strings into strings, and pandas does not.
        return np.array(rows) if has_one_type else pd.Series(rows).to_numpy(), None
    if infer_format(rows) == "confidences":
        pairs = [row if isinstance(row, list) else [row, None] for row in rows]
        return pd.Series([pair[0] for pair in pairs]).to_numpy(), [pair[-1] for pair in pairs]
    if any(isinstance(row, dict) for row in rows):
        frame = pd.DataFrame([row or {} for row in rows], dtype=float)
        is_missing = frame.isna().all(axis=1)
        return frame.fillna(0).mask(is_missing), None
    return pd.DataFrame([row or [] for row in rows], dtype=float).to_numpy(), None


def _check_confidences(
    member_name: str, confidences: RowContainer, label_shape: tuple[int, ...]
) -> Array:
    column = pd.Series(np.asarray(confidences).ravel()).astype("Float64")
    numbers: Array = column.to_numpy(float, na_value=0)
    if numbers.shape != label_shape:
        raise ValueError(
            f"Member {member_name!r} has labels of shape {label_shape} and {len(numbers)} "
            "confidences; pass one label and one confidence for each row."
        )
    if (is_invalid := ~((numbers >= 0) & (numbers <= 1))).any():
        raise ValueError(
            f"Member {member_name!r} has the confidences {format_values(numbers[is_invalid], 3)}; "
            "pass a confidence from 0 to 1 for each label."
        )
    return numbers


def restore_row_axis(
    predictions: RowContainer, row_shape: tuple[int, ...], row_count: int | None
) -> RowContainer:
    """Wrap one row's squeezed prediction in a container of one row; return others unchanged.

    ``row_shape`` is (2,) for a label with its confidence. Two numbers could also be the
    probabilities of the second class for two rows, so they are one row only if ``row_count`` is 1.
    """
    if row_count not in (None, 1):
        return predictions
    if get_column_names(predictions) is not None or _is_column_pair(predictions):
        return predictions
    if not _is_sequence(predictions):
        return [predictions]
    if not row_shape:
        return predictions

    # One value more than a row has is enough to tell that there are too many.
    values = list(islice(predictions, 1 + row_shape[0]))
    is_nested = any(np.ndim(value) or isinstance(value, Mapping) for value in values)
    if (len(values),) != row_shape or is_nested:
        return predictions
    is_text_with_number = [isinstance(value, str) for value in values] == [True, False]
    if row_count is None and row_shape == (2,) and not is_text_with_number:
        return predictions
    return pd.DataFrame([predictions]) if isinstance(predictions, pd.Series) else [predictions]
