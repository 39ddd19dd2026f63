"""The rows of one call, which are parsed and predicted one chunk at a time."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.containers import get_row_index, get_row_labels
from competent._data.dependence_groups import DependenceGroups
from competent._data.schema import Schema
from competent._data.tasks.labels import check_sample_weight
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._uncertainty.ood.batch_warning import warn_of_unknown_columns
from competent._utils.parallel import get_chunk_size, map_chunks
from competent._utils.types import RowContainer
from competent.evidence import Evidence

_FIRST_ROW = slice(0, 1)


@dataclass(slots=True)
class InputBatch:
    """Input whose columns have been checked.

    Attributes
    ----------
    row_count : int
    parse_chunk : callable
        Takes a slice of the rows, and returns their ``InputChunk``.
    schema : Schema
        That of the chunks' tables.
    source : table or list of documents
        The user's rows.
    calls_python : bool
        Whether some member is not compiled. Its overhead for each call favours large chunks.
    max_chunk_size : int
    """

    row_count: int
    parse_chunk: Callable[[slice], InputChunk]
    schema: Schema
    source: RowContainer
    calls_python: bool = False
    max_chunk_size: int = sys.maxsize

    @property
    def index(self) -> pd.Index | None:
        return get_row_index(self.source)

    def parse_all(self) -> InputChunk:
        """Return all rows as one chunk."""
        return self.parse_chunk(slice(0, self.row_count))

    def map_chunks[Result](
        self,
        predict: Callable[[InputChunk], Result],
        ensemble: FittedEnsemble,
        chunk_size: int | None,
        n_jobs: int | None,
    ) -> Result:
        """Apply ``predict`` to each chunk, and join its row-wise results."""
        if not self.row_count:
            raise ValueError("X has 0 samples; pass at least one row.")
        if self.row_count == 1:
            return predict(self.parse_chunk(_FIRST_ROW))
        evidence = ensemble.evidence

        def process_rows(rows: slice) -> Result:
            chunk = self.parse_chunk(rows)
            if not rows.start:
                warn_of_unknown_columns(
                    evidence, chunk.table, lambda: ensemble.ensure_calibrated().detector
                )
            return predict(chunk)

        chunk_size = chunk_size or self._choose_chunk_size(evidence)
        return map_chunks(process_rows, self.row_count, chunk_size, n_jobs)

    def _choose_chunk_size(self, evidence: Evidence) -> int:
        # For each member its supports, a label and a weight; and the row's own columns.
        value_count = evidence.n_members * (evidence.task.output_count + 2)
        value_count += len(self.schema.column_types)
        size = get_chunk_size(value_count // 2 if self.calls_python else 2 * value_count)
        return min(size, self.max_chunk_size)

    def to_evidence(
        self,
        existing: Evidence,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> Evidence:
        """Call every member, and return the rows as evidence that can join ``existing``."""
        row_count, task = self.row_count, existing.task
        encoded_y = task.encode(task.check_target(y, row_count))
        weights = check_sample_weight(sample_weight, row_count)
        hashes_contents = existing.dependence_groups.content_keys is not None
        dependence_groups = DependenceGroups.from_groups(
            groups, row_count, self.source if hashes_contents else None
        )
        block_size, time_blocks = existing.dependence_groups.time_block_size, None
        if block_size and groups is None:
            time_blocks = np.arange(row_count) // block_size + 1  # 0 stands for no key
        table, outputs, *_ = self.parse_all()
        if outputs.source is not None and outputs.source.is_remote:
            outputs.source.is_evidence = True
        evidence = replace(
            existing,
            schema=self.schema,
            table=table,
            y=encoded_y,
            outputs=outputs.materialize(),
            sample_weights=np.ones(row_count) if weights is None else weights,
            rows=np.arange(row_count),
            index=get_row_labels(self.source),
            dependence_groups=replace(dependence_groups, time_block_size=block_size),
        )
        return evidence._assign_groups(time_blocks)
