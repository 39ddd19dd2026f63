"""Calendar features of date columns, whose values are seconds since 1970 in UTC."""

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import Array

PHASES_PER_DATE = 3
"""The position within the day, the week and the year, each from 0 to 1."""
CALENDAR_FIELDS_PER_DATE = 4
"""Integers: the day since 1970, the hour, the weekday and the twelfth of the year."""

_SECONDS_PER_DAY = 86400.0
_DAYS_PER_YEAR = 365.2425
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0
_STEPS_PER_PERIOD = 24, 7, 12
_ROUNDING_MARGIN = 1e-7  # so that a time exactly on a boundary does not fall just before it


def append_calendar_features(values: Array, date_columns: Array) -> Array:
    """Return ``values`` followed by the phases of all dates, and then their calendar fields.

    The new columns are grouped by feature: first each date's position within the day, and so on.
    """
    if not len(date_columns):
        return values
    row_count, column_count = values.shape
    added_count = (PHASES_PER_DATE + CALENDAR_FIELDS_PER_DATE) * len(date_columns)
    extended = np.empty((row_count, column_count + added_count))
    extended[:, :column_count] = values
    _fill_calendar_features(extended, date_columns, column_count)
    return extended


@noalloc_kernel
def _fill_calendar_features(values: Array, date_columns: Array, first_column: int) -> None:
    date_count = len(date_columns)
    for row in range(len(values)):
        for date in range(date_count):
            days = values[row, date_columns[date]] / _SECONDS_PER_DAY
            phases = (
                days % 1,
                (days + _EPOCH_WEEKDAY) % 7 / 7,
                days % _DAYS_PER_YEAR / _DAYS_PER_YEAR,
            )
            phase_column = first_column + date
            day_column = phase_column + PHASES_PER_DATE * date_count
            values[row, day_column] = np.floor(days + _ROUNDING_MARGIN)
            for period in range(PHASES_PER_DATE):
                step = np.floor(phases[period] * _STEPS_PER_PERIOD[period] + _ROUNDING_MARGIN)
                values[row, phase_column + period * date_count] = phases[period]
                values[row, day_column + (1 + period) * date_count] = step
