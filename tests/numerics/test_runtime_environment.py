"""Predictions do not depend on the state of the kernel cache, on chunking by Dask, or on a fork."""

import os
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import competent.dask
from competent import DynamicClassifier
from competent._numerics.kernels.jit import _find_source_files
from competent._numerics.kernels.tree_sweep import sum_trees

KERNEL_MODULE = """
from competent._numerics.kernels.jit import kernel

@kernel
def double(value):
    return 2 * value
"""
SIMULATE_FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
"""


def run_kernel(directory, setup=""):
    """Print ``double(21)`` in a new process that has its own kernel cache in ``directory``."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    program = f"import example_kernel\n{setup}\nprint(example_kernel.double(21))"
    command = [sys.executable, "-B", "-c", program]
    return int(subprocess.check_output(command, cwd=directory, env=environment))


@pytest.mark.slow
def test_kernel_runs_with_a_full_disk_or_a_corrupt_cache(tmp_path):
    (tmp_path / "example_kernel.py").write_text(KERNEL_MODULE)
    assert run_kernel(tmp_path, SIMULATE_FULL_DISK if os.name == "posix" else "") == 42
    assert run_kernel(tmp_path) == 42
    cache_files = list(tmp_path.rglob("*.nb[ic]"))
    for path in cache_files:
        path.write_bytes(b"")
    assert run_kernel(tmp_path) == 42
    assert cache_files
    assert all(path.stat().st_size for path in cache_files)


def test_cache_key_covers_callees_in_other_modules():
    file_names = {Path(path).name for path in _find_source_files(sum_trees.py_func)}
    assert file_names == {"tree_sweep.py", "feature_bins.py", "softmax.py", "simd.py"}


def test_dask_numbers_rows_consecutively_across_chunks():
    X = np.random.default_rng(0).normal(size=(90, 2))
    model = DynamicClassifier("fast", method="lao").fit(X, X[:, 0] > 0)
    decisions = competent.dask.decide(model, da.from_array(X, (40, 2))).compute()
    assert decisions.index.tolist() == list(range(90))


FORK_PROGRAM = """
import multiprocessing, numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from competent import DynamicClassifier

X = np.random.default_rng(0).normal(size=(300, 3))
model = DynamicClassifier([HistGradientBoostingClassifier(max_iter=2)], method="mean", cv=2)
model.fit(X, X[:, 0] > 0).predict(X)
child = multiprocessing.get_context("fork").Process(target=model.predict, args=[X], daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is in common use only on Linux")
@pytest.mark.slow
def test_forked_child_predicts_after_multithreaded_openmp():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", FORK_PROGRAM], env=environment).returncode == 0
