"""The benchmarks' entry point, without data or peer libraries."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORY = REPOSITORY_ROOT / "benchmarks"


def test_entry_point_lists_and_imports_every_benchmark(monkeypatch, capsys):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT)
    entry_point = import_module("benchmarks.__main__")
    defined_modules = {
        f"{path.parent.name}.{path.stem}"
        for path in PACKAGE_DIRECTORY.glob("*/*.py")
        if "\nBENCHMARK = " in path.read_text("utf-8")
    }
    assert set(entry_point.MODULES.values()) == defined_modules

    entry_point.main([])
    listing = capsys.readouterr().out
    for name in entry_point.MODULES:
        assert f"\n  {name} " in listing
        with pytest.raises(SystemExit, match=r"^0$"):
            entry_point.main([name, "--help"])  # imports the module and builds its parser
        assert "--quick" in capsys.readouterr().out


def test_code_for_peer_environments_parses_on_python_3_12():
    for package in ("common", "jobs"):
        for path in (PACKAGE_DIRECTORY / package).glob("*.py"):
            ast.parse(path.read_text("utf-8"), path, feature_version=(3, 12))
