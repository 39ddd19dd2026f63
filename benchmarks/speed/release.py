"""Time of this checkout relative to the last release, or to another commit.

One worker process per version (``jobs.release``) runs the same jobs. The two alternate, so that
other load on the machine slows both equally, and each job's best round counts.
"""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from contextlib import ExitStack, suppress

import pandas as pd

from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.peers import SINGLE_THREAD_VARIABLES
from benchmarks.common.results import CACHE_DIRECTORY, REPOSITORY_ROOT

RELEASED_COMMIT = "bb195fd"
PRINTED_CASE_COUNT = 15


def extract_source(commit):
    """Return the ``src`` directory of ``commit``, which is extracted on first use."""
    # A name such as HEAD~1 moves, so the cache directory is named after the hash.
    command = ["git", "rev-parse", "--short=7", commit]
    commit_hash = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).strip()
    directory = CACHE_DIRECTORY / commit_hash
    if not directory.exists():
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(directory, filter="data")
    return directory / "src"


def start_worker(run, source_directory):
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.jobs.release", run.data_directory]
    if run.is_quick:
        command.append("--quick")
    search_path = filter(None, [str(source_directory), os.environ.get("PYTHONPATH")])
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | SINGLE_THREAD_VARIABLES | {"PYTHONPATH": os.pathsep.join(search_path)},
        cwd=REPOSITORY_ROOT,
    )


def collect_timings(run, source_directories):
    """Return a frame with one row per version, job, case and round."""
    records = []
    with ExitStack() as stack:
        workers = {
            version: stack.enter_context(start_worker(run, directory))
            for version, directory in source_directories.items()
        }
        with suppress(BrokenPipeError, EOFError):  # a worker has finished or failed
            while True:
                for version, worker in workers.items():
                    os.write(worker.stdin.fileno(), b"\n")
                    records.append((version, *pickle.load(worker.stdout)))
    for version, worker in workers.items():
        if worker.returncode:
            sys.exit(f"The {version} worker exited with status {worker.returncode}.")
    return pd.DataFrame(records, columns=["version", "Job", "case", "seconds"])


def compare_with_commit(run):
    sources = {"baseline": extract_source(run.options.commit), "current": REPOSITORY_ROOT / "src"}
    timings = collect_timings(run, sources)
    best_times = timings.pivot_table("seconds", ["Job", "case"], "version", "min", sort=False)
    ratios = best_times["current"] / best_times["baseline"]
    print(best_times.assign(ratio=ratios).nlargest(PRINTED_CASE_COUNT, "ratio").to_string())
    summaries = {"Cells": "size", "Geometric mean": compute_geometric_mean, "Worst cell": "max"}
    run.report("release", ratios.groupby("Job", sort=False).agg(**summaries), 2)


def add_arguments(parser):
    parser.add_argument("--commit", default=RELEASED_COMMIT, help="baseline (default: %(default)s)")


BENCHMARK = Benchmark({"release": compare_with_commit}, add_arguments=add_arguments)
