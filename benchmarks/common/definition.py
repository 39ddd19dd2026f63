"""The interface between a benchmark and the entry point."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from benchmarks.common.results import save_figures, save_table, write_result_file


class DataRequirement(Enum):
    """Whether a benchmark reads the data directory. The values are the argument's help text."""

    REQUIRED = "directory of NAME.csv.gz files"
    OPTIONAL = "directory of NAME.csv.gz files; without it, the data are fetched from OpenML"
    UNUSED = "ignored by this benchmark"


@dataclass(frozen=True)
class Run:
    """The arguments of one invocation. ``options`` also has those that the benchmark adds."""

    data_directory: Path | None
    is_quick: bool
    options: Namespace

    def limit_cases(self, cases, quick_count):
        """Return a list of all ``cases``, or of the first ``quick_count`` in a quick run."""
        return list(cases)[: quick_count if self.is_quick else None]

    def report(self, name, table, digits=3):
        """Print a frame or a sentence, and store it for the manual's ``<!-- name -->`` marker."""
        save_table(self._get_result_name(name), table, digits)

    def report_figures(self, name, figures):
        """Store per-method figures, which ``publish`` joins into the table of methods."""
        save_figures(self._get_result_name(name), figures)

    def save_measurements(self, name, frame):
        """Store the raw measurements behind a table as CSV."""
        write_result_file(f"{self._get_result_name(name)}.csv", frame.to_csv())

    def _get_result_name(self, name):
        # No marker has this suffix, so a quick run never reaches the manual.
        return f"{name}-quick" if self.is_quick else name


@dataclass(frozen=True)
class Benchmark:
    """What a benchmark module exports as ``BENCHMARK``.

    Attributes
    ----------
    parts : dict
        The functions to run, by the name that ``--parts`` accepts.
    data : DataRequirement
        Whether the parts read ``Run.data_directory``.
    thread_limit : int or None
        The limit on BLAS and OpenMP threads; None leaves them unchanged.
    uses_peer_libraries : bool
        Whether ``peers.PEER_LIBRARIES`` must be importable in this process.
    add_arguments : callable or None
        Adds the benchmark's own command-line options to the parser.
    """

    parts: dict[str, Callable[[Run], None]]
    data: DataRequirement = DataRequirement.REQUIRED
    thread_limit: int | None = None
    uses_peer_libraries: bool = False
    add_arguments: Callable[[ArgumentParser], None] | None = None
