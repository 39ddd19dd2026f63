"""The drift check of ``predict``: a ``Monitor`` on a random sample of the scored rows.

The monitor's sequential tests assume exchangeable rows, but files are often sorted. So each row
gets a random key, and the rows with the smallest keys are kept, in key order (reservoir sampling).
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from competent._cli.readers.column_names import match_column
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.scoring import ScoringChunk
from competent._cli.readers.table_source import TableSource
from competent._cli.scorers import Scorer
from competent._data.containers import take_rows
from competent._estimators.monitor import Monitor
from competent._estimators.monitor_outcomes import create_outcome_encoder
from competent._estimators.results.decision import Decision
from competent._estimators.results.estimate import Estimate
from competent._persistence import load, save
from competent._utils.parallel import map_arrays, take_result_rows
from competent._utils.types import Array

# Without --monitor, a shorter file is not worth the time that building a monitor takes.
_MIN_SAMPLE_ROWS = 20
# These bound the time and the memory of the check.
_MAX_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_VALUES = 2_000_000


class _Sample(NamedTuple):
    """The sampled rows by increasing key. ``predicted`` and ``actual`` are as in ``Outcomes``."""

    keys: Array
    features: Array
    predicted: Array
    actual: Array
    abstained: Array


class DriftCheck:
    """Samples the rows of one run. The monitor persists between runs in ``monitor_path``."""

    def __init__(self, scorer: Scorer, monitor_path: Path | None, trusted: list[str]) -> None:
        self._scorer, self._model = scorer, scorer.model
        self._schema = self._model._get_input_schema()
        self._monitor_path = monitor_path
        self._saved_monitor = None
        if monitor_path is not None and monitor_path.exists():
            self._saved_monitor = self._load_monitor(monitor_path, trusted)
        values_per_row = 1 + len(self._schema.column_types)
        self._capacity = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // values_per_row)
        self._generator = np.random.default_rng(0)
        self._sample: _Sample | None = None

    def add_chunk(
        self,
        chunk: ScoringChunk,
        result: Decision | Estimate,
        source: TableSource,
        read_options: ReadOptions,
    ) -> None:
        keys = self._generator.random(len(result))
        rows = np.flatnonzero(keys < self._get_key_threshold())
        if not len(rows):
            return
        features = self._model._prepare_monitor_input(take_rows(chunk.X, rows), None).values
        if not isinstance(features, np.ndarray):  # the input is not a dense table
            features = np.empty((len(rows), 0))
        y = self._read_targets(chunk, source, read_options)
        predicted, actual = create_outcome_encoder(self._model.ensemble_).encode(result, y)
        if actual is None:
            actual = np.full(len(result), np.nan)

        sample = _Sample(
            keys[rows], features, predicted[rows], actual[rows], result.abstained[rows]
        )
        if self._sample is not None:
            sample = map_arrays(lambda *arrays: np.concatenate(arrays), self._sample, sample)
        self._sample = take_result_rows(sample, np.argsort(sample.keys)[: self._capacity])

    def run_tests(self) -> list[str]:
        """Update the monitor with the sample, save it if it has a path, and return its alarms."""
        sample = self._sample
        if self._monitor_path is None and (sample is None or len(sample.keys) < _MIN_SAMPLE_ROWS):
            return []
        monitor = self._saved_monitor or self._create_monitor()
        if sample is not None:
            monitor._update_tests(
                sample.features, sample.predicted, sample.actual, sample.abstained
            )
        if self._monitor_path is not None:
            save(monitor, self._monitor_path)
        return [f"Drift: {sentence}" for sentence in monitor.sentences()]

    def _get_key_threshold(self) -> float:
        """Return the key below which a new row enters the sample."""
        if self._sample is None or len(self._sample.keys) < self._capacity:
            return 1.0
        return self._sample.keys[-1]

    def _read_targets(
        self, chunk: ScoringChunk, source: TableSource, read_options: ReadOptions
    ) -> Array | None:
        """Return the true values if the file has the column that was the target at fit."""
        parse_options = self._schema.parse_options
        if not parse_options.target_name:
            return None
        if (name := match_column(parse_options.target_name, source.column_names)) is None:
            return None
        reader = source.create_column_reader(read_options, parse_options)
        return self._scorer.parse_targets(name, chunk.raw_table[name], reader)

    def _create_monitor(self) -> Monitor:
        return self._model.monitor(self._scorer.max_error)

    def _load_monitor(self, path: Path, trusted: list[str]) -> Monitor:
        monitor = load(path, trusted=trusted)
        if not isinstance(monitor, Monitor):
            raise ValueError(f"--monitor {path} holds a model, not a monitor; pass another path.")
        if not monitor._has_same_reference(self._create_monitor()):
            raise ValueError(
                f"--monitor {path} was created for another model, goal or --max-error. Delete it, "
                "or pass another path."
            )
        return monitor
