"""The input and the result of ``FittedEnsemble.predict_batch``."""

from typing import Any, NamedTuple, Protocol

from competent._data.outputs import Outputs
from competent._routing.calls import CallTrace
from competent._utils.types import Array, Matrix
from competent.parts import Queries


class InputChunk(NamedTuple):
    """Some parsed rows.

    Attributes
    ----------
    table : array or sparse matrix of shape (row_count, column_count), or None
        The rows as numbers; None if the input is not a table.
    outputs : Outputs
        The members' outputs. A member is called when its output is first read.
    can_fail : bool
        Whether any member is remote or precomputed. A local member's failure is an exception.
    shared_queries : Queries or None
        The same rows, with neighbour searches that several ensembles on one evidence can reuse.
    """

    table: Matrix | None
    outputs: Outputs
    can_fail: bool = False
    shared_queries: Queries | None = None


class PredictionBatch(NamedTuple):
    """Everything that is known about some rows. Each array has one entry for each row.

    Attributes
    ----------
    label : array of shape (row_count,)
        Class indices, or standardized values.
    probabilities : array of shape (row_count, output_count)
        The output of the method or the aggregator, before any decision rule.
    confidence : ClassConfidence or ResidualScale
    ood_score : array of shape (row_count,)
        From 0 for a row like the evidence, to 1.
    calls : CallTrace
    cost : array of shape (row_count,)
    availability : array of shape (row_count, member_count)
        Values of ``Availability``.
    details : any
        What the caller's ``read_details`` returned, if one was passed.
    abstained : boolean array of shape (row_count,), or None
        Set by an ``AbstentionRule``.
    interval : array of shape (row_count, 2), or None
        Set by the ``AbstentionRule`` of regression, in the target's unit.
    """

    label: Array
    probabilities: Array
    confidence: Any
    ood_score: Array
    calls: CallTrace
    cost: Array
    availability: Array
    details: Any = None
    abstained: Array | None = None
    interval: Array | None = None


class AbstentionRule(Protocol):
    """Decides which rows are answered, under one value of ``max_error`` or ``max_width``."""

    def apply(self, batch: PredictionBatch) -> PredictionBatch:
        """Return ``batch`` with ``abstained`` set."""
