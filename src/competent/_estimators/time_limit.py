"""Dividing ``time_limit`` between the members and the ensemble that is fitted on their outputs."""

from collections.abc import Callable
from time import perf_counter

from competent._numerics.tuning import MAX_NESTED_ROWS
from competent._utils.deadline import Deadline
from competent.evidence import Evidence

# A rough estimate of the ensemble's fit, which is reserved up to a share of the limit.
_RESERVED_SECONDS, _RESERVED_SECONDS_PER_ROW, _MAX_RESERVED_SHARE = 1.0, 0.0005, 0.25
# A smaller sample would take longer, since its calibration refits the method on each fold.
_INITIAL_ROW_COUNT = MAX_NESTED_ROWS * 11 // 10
_MIN_GROWTH, _MAX_GROWTH = 1.3, 10  # less is not worth a refit; more extrapolates too far


def get_member_deadline(deadline: Deadline, row_count: int) -> Deadline:
    """Return the earlier deadline by which the members must be fitted."""
    estimate = _RESERVED_SECONDS + _RESERVED_SECONDS_PER_ROW * row_count
    reserve = min(estimate, _MAX_RESERVED_SHARE * deadline.remaining_seconds)
    return Deadline(deadline.expires_at - reserve)


def fit_progressively[Fitted](
    fit: Callable[[Evidence], Fitted], evidence: Evidence, deadline: Deadline
) -> Fitted:
    """Fit on growing samples while the last fit's duration predicts that the next ends in time."""
    row_count = _INITIAL_ROW_COUNT if deadline.is_set else len(evidence)
    while True:
        start = perf_counter()
        fitted = fit(evidence.bounded(row_count))
        growth = min(deadline.remaining_seconds / (perf_counter() - start), _MAX_GROWTH)
        if row_count >= len(evidence) or growth < _MIN_GROWTH:
            return fitted
        row_count = int(row_count * growth)
