"""Validation and encoding of predicted labels, for the statistical tests and diversity measures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._utils.types import Array, Predictions


def correctness(y: ArrayLike, *predictions: ArrayLike) -> Array:
    """Compute whether each model is correct on each row (the oracle outputs).

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    *predictions : arrays of shape (n_rows,)
        Each model's labels.

    Returns
    -------
    boolean array of shape (n_rows, n_models)
    """
    check_model_count(predictions, 1)
    true_labels, *model_labels = _validate_labels({"y": y} | _name_by_position(predictions))
    is_correct = np.empty((len(true_labels), len(model_labels)), bool, order="F")
    for index, labels in enumerate(model_labels):
        is_correct[:, index] = labels == true_labels
        if not is_correct[:, index].any() and _is_text(labels) != _is_text(true_labels):
            raise ValueError(
                f"Model {index + 1} has labels like {labels[0]!r} but y has labels like "
                f"{true_labels[0]!r}; pass both as text or both as numbers."
            )
    return is_correct


def encode_labels(*predictions: ArrayLike) -> Array:
    """Return each label's index among all sorted labels, with shape (n_rows, n_models)."""
    model_labels = _validate_labels(_name_by_position(predictions))
    codes, _ = pd.factorize(np.concatenate(model_labels), sort=True)
    return codes.reshape(len(model_labels), -1).T


def get_model_names(predictions: Predictions) -> list[Any]:
    """Return the keys of a mapping, or the column names of a frame."""
    return list(predictions if isinstance(predictions, Mapping) else predictions.columns)


def check_model_count(predictions: Sequence[ArrayLike], minimum: int) -> None:
    """Raise unless ``predictions`` holds the labels of at least ``minimum`` models."""
    if len(predictions) < minimum:
        raise ValueError(
            f"Expected the predictions of {minimum} or more models, got {len(predictions)}; pass "
            "each model's labels as a separate argument."
        )


def _name_by_position(predictions: Sequence[ArrayLike]) -> dict[str, ArrayLike]:
    return {f"model {number}": labels for number, labels in enumerate(predictions, 1)}


def _is_text(labels: Array) -> bool:
    return isinstance(labels[0], str)


def _validate_labels(labels_by_name: Mapping[str, ArrayLike]) -> list[Array]:
    """Convert to 1-D arrays of equal length, with no missing or fractional value."""
    arrays = {name: np.asarray(labels) for name, labels in labels_by_name.items()}
    first_name, first_labels = next(iter(arrays.items()))
    for name, labels in arrays.items():
        if labels.ndim != 1 or not len(labels):
            raise ValueError(
                f"{name} has shape {labels.shape}; pass a non-empty array with one label per row."
            )
        if len(labels) != len(first_labels):
            raise ValueError(
                f"Unequal lengths: {name} has {len(labels)} rows, {first_name} has "
                f"{len(first_labels)}."
            )
        is_nullable = labels.dtype.kind not in "biuU"
        if is_nullable and (is_missing := pd.isna(labels)).any():
            raise ValueError(
                f"{name} has a missing label in row {is_missing.argmax()}; drop that row."
            )
        if labels.dtype.kind == "f" and (labels != labels.round()).any():
            raise ValueError(f"{name} has fractional values; pass labels, not probabilities.")
    return list(arrays.values())
