"""The pipelines that format 1 holds as the members of a preset."""

import json
import zipfile
from pathlib import Path

import stored_models
from numpy.testing import assert_allclose

from competent import load
from competent._persistence.migrations import preset_pipelines

ARCHIVE = Path(__file__).parents[1] / "format-1-pools.zip"


def test_pipeline_that_cannot_be_converted_keeps_its_probabilities(tmp_path, monkeypatch):
    def fail_conversion(*args):
        raise AttributeError("another version of scikit-learn")

    monkeypatch.setattr(preset_pipelines, "convert_fitted", fail_conversion)
    with zipfile.ZipFile(ARCHIVE) as archive:
        model = load(archive.extract("frame-paper-a", tmp_path))
        expected = json.loads(archive.read("expected.json"))["frame-paper-a"]["probabilities"]
    assert not model.compilation()["compiled"].any()
    actual = stored_models.record_predictions("frame-paper-a", model)["probabilities"]
    assert_allclose(actual, expected, atol=1e-9)
