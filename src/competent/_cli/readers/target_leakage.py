"""Heuristics for target leakage: one feature that determines the target almost exactly.

A detection only adds a warning. The thresholds are strict, so that a strong feature passes.
"""

import numpy as np
import pandas as pd

from competent._utils.types import Array

_MAX_ROWS = 5000  # bounds the time for each column
_MIN_ROWS_PER_DISCRETE_VALUE = 4
_MIN_PAIRS_PER_CLASS = 10
_MAX_DISAGREEMENT_RATE = 0.02
_MIN_CORRELATION_ROWS = 30
_MIN_RANK_CORRELATION = 0.999


def leaks_class_label(column: pd.Series, y: Array) -> bool:
    """Whether, in every class, nearly all rows have the label of their predecessor by value.

    That is a one-sided nearest-neighbour classifier on this column.
    """
    rows = np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS]
    ranks = pd.factorize(column.iloc[rows], sort=True)[0]
    order = np.argsort(ranks, kind="stable")
    ranks, labels = ranks[order], pd.factorize(y[rows])[0][order]

    # The order of discrete values may be arbitrary, so only pairs of equal values are compared.
    is_discrete = ranks[-1] < len(rows) / _MIN_ROWS_PER_DISCRETE_VALUE
    is_compared = ranks[1:] == ranks[:-1] if is_discrete else np.ones(len(rows) - 1, bool)
    pair_labels = labels[1:][is_compared]
    pair_counts = np.bincount(pair_labels)
    disagreement_counts = np.bincount(pair_labels, pair_labels != labels[:-1][is_compared])

    # Along a continuous column, the first row of each class has a predecessor of another class.
    boundary_count = int(is_compared.all())
    is_within_limit = disagreement_counts <= _MAX_DISAGREEMENT_RATE * pair_counts + boundary_count
    is_tested = pair_counts >= _MIN_PAIRS_PER_CLASS
    return bool(is_tested.sum() > 1 and is_within_limit[is_tested].all())


def leaks_regression_target(column: pd.Series, y: Array) -> bool:
    """Whether the column is a monotonic function of ``y``, by Spearman's rank correlation."""
    if column.dtype.kind != "f":
        return False
    pairs = pd.DataFrame({"x": column.to_numpy()[:_MAX_ROWS], "y": y[:_MAX_ROWS]}).dropna()
    if len(pairs) < _MIN_CORRELATION_ROWS or (pairs.nunique() < 2).any():
        return False
    return bool(abs(pairs.rank().corr().iloc[0, 1]) > _MIN_RANK_CORRELATION)
