"""Samplers of dependent rows with six approximately standard normal columns."""

import numpy as np
from scipy.signal import lfilter

COLUMN_COUNT = 6
GROUP_SIZE = 5
AUTOCORRELATION = 0.95
BURN_IN_STEP_COUNT = 100


def sample_grouped_rows(rng, row_count):
    """Return consecutive groups of ``GROUP_SIZE`` rows, which share most of their variance."""
    centers = rng.normal(size=(row_count // GROUP_SIZE, COLUMN_COUNT)).repeat(GROUP_SIZE, axis=0)
    return 0.95 * centers + 0.3 * rng.normal(size=centers.shape)


def make_group_ids(row_count):
    return np.arange(row_count) // GROUP_SIZE


def sample_autoregressive_rows(rng, row_count):
    """Return rows whose columns are independent AR(1) processes."""
    innovations = rng.normal(size=(row_count + BURN_IN_STEP_COUNT, COLUMN_COUNT))
    innovations *= np.sqrt(1 - AUTOCORRELATION**2)
    return lfilter([1], [1, -AUTOCORRELATION], innovations, axis=0)[BURN_IN_STEP_COUNT:]
