import os

# Several test processes share the cores, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

import sys

import pytest
from hypothesis import settings

from competent._cli import main
from competent._estimators.base import BaseModel
from competent._utils.serializable import StateValidator

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _validate_every_ensemble(monkeypatch):
    """Whatever any test fits must pass the validation that ``save`` and ``load`` apply."""
    set_ensemble = BaseModel._calibrate_and_store

    def set_and_validate(model, ensemble):
        set_ensemble(model, ensemble)
        StateValidator().validate_model(model.ensemble_, [])

    monkeypatch.setattr(BaseModel, "_calibrate_and_store", set_and_validate)


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Run a command in a new directory, and return its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COMPETENT_DEBUG", raising=False)

    def run_command(*arguments):
        code = 0
        monkeypatch.setattr(sys, "argv", ["competent", *map(str, arguments)])
        try:
            main(sys.argv[1:])
        except SystemExit as exit_request:
            code = exit_request.code
        return (code, *capfd.readouterr())

    return run_command
