"""Installation of peer libraries, and calls into their environments.

A peer that pins other versions of our dependencies gets its own virtual environment under
``.cache``. The others are installed into a directory that is appended to ``sys.path``.
"""

import importlib.util
import os
import pickle
import subprocess
import sys

from benchmarks.common.results import CACHE_DIRECTORY, REPOSITORY_ROOT

# Some of the peers have no build for a later Python.
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", "python3.12")
ENVIRONMENT_REQUIREMENTS = {
    "deslib": ["deslib==0.3.7", "scikit-learn==1.5.2", "faiss-cpu", "pandas"],
    "autogluon": [
        "torch==2.13.0",
        "autogluon.tabular[lightgbm,catboost,xgboost,fastai]",
        "skrub",
        "plum-dispatch<2.10",  # with a later version, the fastai member fails and is skipped
    ],
    "engines": [
        "lleaves",
        "llvmlite==0.43.*",
        "lightgbm",
        "onnxmltools",
        "onnxruntime",
        "pandas",
        "scikit-learn",
    ],
}
# Distribution names, by module name.
PEER_LIBRARIES = {
    "deskit": "deskit",
    "faiss": "faiss-cpu",
    "mlxtend": "mlxtend",
    "mapie": "mapie",
    "shap": "shap",
    "slicer": "slicer",
    "tqdm": "tqdm",
}
SINGLE_THREAD_VARIABLES = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)


def install_peer_libraries():
    """Make ``PEER_LIBRARIES`` importable, without modifying the current environment."""
    directory = CACHE_DIRECTORY / "peers"
    sys.path.append(str(directory))
    missing = [
        distribution
        for module, distribution in PEER_LIBRARIES.items()
        if not importlib.util.find_spec(module)
    ]
    if missing:
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", directory]
        subprocess.run([*command, *missing], check=True)
        sys.path_importer_cache.clear()


def ensure_environment(name):
    """Return the interpreter of a peer's virtual environment, which is created on first use."""
    directory = CACHE_DIRECTORY / name
    python, ready_marker = directory / "bin" / "python", directory / "ready"
    if not ready_marker.exists():
        subprocess.run([PEERS_PYTHON, "-m", "venv", directory], check=True)
        requirements = ENVIRONMENT_REQUIREMENTS[name]
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True)
        ready_marker.touch()
    return python


def run_job(job_name, *arguments, environment=None, is_single_threaded=True):
    """Call ``benchmarks.jobs.<job_name>(*arguments)`` in a new process, and return its result.

    ``environment`` is a key of ``ENVIRONMENT_REQUIREMENTS``, or None for the current interpreter.
    """
    python = ensure_environment(environment) if environment else sys.executable
    process = subprocess.run(
        [python, "-W", "ignore", "-m", "benchmarks.jobs", job_name],
        input=pickle.dumps(arguments),
        stdout=subprocess.PIPE,
        env=os.environ | (SINGLE_THREAD_VARIABLES if is_single_threaded else {}),
        cwd=REPOSITORY_ROOT,
        check=True,
    )
    return pickle.loads(process.stdout)


def run_deslib_job(function_name, *arguments):
    """Call a function of ``jobs.deslib_methods``, which sets its own thread limits."""
    job_name = f"deslib_methods.{function_name}"
    return run_job(job_name, *arguments, environment="deslib", is_single_threaded=False)
