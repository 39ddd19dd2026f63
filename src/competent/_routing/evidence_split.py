"""Which labelled rows serve the method, the aggregator and the calibration.

Without missing outputs or recent rows, all three use the same evidence.
"""

from dataclasses import dataclass
from functools import cached_property

from competent._method.fitted_method import FittedMethod
from competent._routing.missing_outputs import (
    has_enough_complete_rows,
    select_complete_rows,
    subsample_incomplete,
)
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.calibrator import Calibrator
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Queries


@dataclass(frozen=True, eq=False, repr=False)
class EvidenceSplit:
    """Views of all the ``evidence``, and of the ``recent`` rows that replace it in calibration."""

    evidence: Evidence
    recent: Evidence | None
    method: FittedMethod

    @cached_property
    def training_sample(self) -> Evidence:
        """The aggregator's rows: those of the method, and the incomplete ones."""
        if self.evidence.outputs.has_failures:
            return subsample_incomplete(self.evidence)
        return self.method.evidence

    @cached_property
    def recent_sample(self) -> Evidence | None:
        return None if self.recent is None else subsample_incomplete(self.recent)

    @cached_property
    def method_recent(self) -> Evidence | None:
        """The complete recent rows, if they are enough to calibrate the method."""
        if self.recent_sample is None or not has_enough_complete_rows(self.recent_sample):
            return None
        return select_complete_rows(self.recent_sample)

    @cached_property
    def can_use_method(self) -> bool:
        """Whether there are enough complete rows both to fit and to calibrate the method."""
        can_calibrate = self.recent is None or self.method_recent is not None
        return has_enough_complete_rows(self.training_sample) and can_calibrate

    @cached_property
    def needs_fallback(self) -> bool:
        """Whether the method alone cannot answer all the calibration rows."""
        return not self.can_use_method or (self.recent or self.evidence).outputs.has_failures

    @cached_property
    def calibration_set(self) -> CalibrationSet:
        return CalibrationSet.from_evidence(self.training_sample, self.recent_sample)

    @property
    def calibration_evidence(self) -> Evidence:
        """The rows of ``calibration_set``, with their columns and outputs."""
        return (self.recent_sample or self.training_sample).bounded()

    @cached_property
    def is_method_row(self) -> Array:
        """For each calibration row, whether the method can answer it."""
        is_complete = (self.recent_sample or self.training_sample).outputs.is_row_complete
        return is_complete[self.calibration_set.rows] & self.can_use_method

    def find_method_calls(self, calibrator: Calibrator) -> Array:
        """Return which members the method calls on each calibration row that it answers."""
        method, evidence = self.method, self.method.evidence
        if self.method_recent is None:
            queries = Queries.from_evidence(evidence, method.parts, evidence.sample()[0])
        else:
            sample = self.method_recent.bounded()
            queries = method.make_queries(sample.table, sample.outputs)
        queries.outputs = queries.outputs.with_call_tracking()
        calibrator.extract_signals(queries)
        return queries.outputs.called
