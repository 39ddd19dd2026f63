"""The declared dependencies match the imports, and Numba's settings give clear errors."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import competent

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def parse_requirements(lines):
    return {canonicalize_name(item.name): item for item in map(Requirement, lines)}


def find_imported_packages(path):
    """The third-party top-level packages in all import statements, those in functions too."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            modules.add(node.module)
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"competent"}


def test_every_imported_package_is_declared():
    required = parse_requirements(PROJECT["dependencies"])
    dask_extra = parse_requirements(PROJECT["optional-dependencies"]["dask"])
    distributions = metadata.packages_distributions()
    undeclared = set()
    for path in Path(competent.__file__).parent.rglob("*.py"):
        declared = required | dask_extra if path.name == "dask.py" else required
        for package in find_imported_packages(path):
            providers = map(canonicalize_name, distributions.get(package, [package]))
            if declared.keys().isdisjoint(providers):
                undeclared.add((path.name, package))
    assert undeclared == set()


def test_numba_is_capped_at_the_tested_minor_version():
    specifier = parse_requirements(PROJECT["dependencies"])["numba"].specifier
    installed = Version(metadata.version("numba"))
    assert installed in specifier
    assert f"{installed.major}.{installed.minor + 1}" not in specifier


DISABLED_JIT_PROGRAM = """
import pytest
from sklearn.datasets import load_iris
from competent import DynamicClassifier, DynamicRegressor, Selector, load

X, y = load_iris(return_X_y=True)
for call in (
    lambda: DynamicClassifier().fit(X, y),
    lambda: DynamicRegressor("fast").fit(X, y),
    lambda: Selector().fit(X, y, {"first": y, "second": y[::-1]}),
    lambda: load("model.competent"),
):
    with pytest.raises(RuntimeError, match="^NUMBA_DISABLE_JIT is set"):
        call()
"""


@pytest.mark.slow
def test_disabling_the_jit_gives_an_error_that_names_the_variable():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", DISABLED_JIT_PROGRAM], env=environment, check=True)
