"""Files that earlier releases, or other environments, have written.

Never regenerate the archives in `tests/`: a change of layout needs a migration. CI names a further
archive, from its other environment, in ``COMPETENT_STORED_MODELS``.
"""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import stored_models
from numpy.testing import assert_allclose, assert_array_equal

from competent import Selector, load, save
from examples import drop_outputs, edit_json_entry, make_service_outputs

TESTS_DIRECTORY = Path(__file__).parents[1]
ARCHIVES = [
    TESTS_DIRECTORY / "format-1-pools.zip",
    TESTS_DIRECTORY / "format-2.zip",
    *filter(None, [os.getenv("COMPETENT_STORED_MODELS")]),
]
PRESET_PREFIXES = ("frame-", "sparse-", "documents-default", "numbers-groups")
# These hold a cascade of format 1, which becomes a routing policy with other predictions.
CASCADES = ("tolerance.competent", "format-1-pools/frame-recalibrated", "format-2/frame-migrated")
IGNORE_VERSION_WARNING = "ignore:.*was saved with scikit-learn"


def read_expected(archive):
    return json.loads(zipfile.ZipFile(archive).read("expected.json"))


def load_from_archive(archive, name, directory):
    return load_trusted(zipfile.ZipFile(archive).extract(name, directory), name)


def load_trusted(path, name):
    functions = {"service": stored_models.call_service} if name.endswith("remote") else None
    return load(path, trusted=stored_models.TRUSTED, functions=functions)


@pytest.mark.filterwarnings(IGNORE_VERSION_WARNING)
def test_every_method_of_format_1_keeps_its_probabilities(tmp_path):
    record = read_expected(TESTS_DIRECTORY / "format-1.zip")
    assert len(record["expected"]) > 50
    for name, expected in record["expected"].items():
        model = load_from_archive(TESTS_DIRECTORY / "format-1.zip", name, tmp_path)
        X, outputs = record["X"], [record["outputs"]] if isinstance(model, Selector) else []
        decision = model.explain(X, *outputs).decision
        if name not in CASCADES:
            assert_allclose(
                decision.probabilities, expected["probabilities"], atol=1e-6, err_msg=name
            )
        model.add_evidence(X, np.arange(len(decision)) % 2, *outputs)


@pytest.mark.filterwarnings(IGNORE_VERSION_WARNING)
@pytest.mark.parametrize(
    ("archive", "name"), [(ARCHIVES[0], "frame-recalibrated"), (ARCHIVES[1], "frame-migrated")]
)
def test_cascade_becomes_policy_for_same_tolerance(archive, name, tmp_path):
    model, (X, y) = (
        load_from_archive(archive, name, tmp_path),
        stored_models.make_rows("frame", 200, 800),
    )
    assert (model.tolerance, len(model.ensemble_.recent)) == (0.2, 30)
    migrated = model.decide(X)
    unrouted = model.set_tolerance(None).decide(X)
    assert np.mean(migrated.label == y) > np.mean(unrouted.label == y) - 0.2
    assert_array_equal(model.set_tolerance(0.2).decide(X).probabilities, migrated.probabilities)


@pytest.mark.filterwarnings(IGNORE_VERSION_WARNING)
def test_migrated_cascade_still_skips_members(tmp_path):
    record = read_expected(TESTS_DIRECTORY / "format-1.zip")
    model = load_from_archive(TESTS_DIRECTORY / "format-1.zip", "tolerance.competent", tmp_path)
    assert model.ensemble_.policy is not None
    arguments = [record["outputs"]] if isinstance(model, Selector) else []
    assert not model.decide(record["X"], *arguments).called.all()


def test_format_1_presets_are_compiled_at_load(tmp_path):
    for name in ("frame-default", "frame-trees", "frame-paper-a", "numbers-groups"):
        assert load_from_archive(ARCHIVES[0], name, tmp_path).compilation()["compiled"].all(), name


def find_in_distribution_rows(name, model):
    X, _, *outputs = stored_models.make_arguments(name, 200, 220)
    chunk = model._parse_input(X, *outputs).parse_all()
    table, rows = (
        chunk.table,
        np.flatnonzero(model.ensemble_.ensure_calibrated().compute_ood_scores(chunk) == 0),
    )
    if isinstance(table, np.ndarray):
        has_unseen = (table[:, list(model.ensemble_.evidence.schema.categories)] < 0).any(axis=1)
        rows = rows[~has_unseen[rows]]
    assert len(rows) >= 8  # of 20: in the frames, 9 have an unseen town and 3 a rare missing value
    return rows


def list_stored_cases():
    for archive in ARCHIVES:
        for name in read_expected(archive):
            is_preset = name.startswith(PRESET_PREFIXES) and name != "frame-own"
            warning_filter = "error:.*was saved with" if is_preset else IGNORE_VERSION_WARNING
            marks = pytest.mark.filterwarnings(warning_filter)
            yield pytest.param(archive, name, id=f"{Path(archive).stem}-{name}", marks=marks)


@pytest.mark.parametrize(("archive", "name"), list(list_stored_cases()))
def test_stored_model_keeps_its_predictions_and_accepts_evidence(archive, name, tmp_path):
    model, expected = load_from_archive(archive, name, tmp_path), read_expected(archive)[name]
    is_format_1 = archive == ARCHIVES[0]
    # Format 2's release imputed out-of-range values, so its predictions for such rows are not kept.
    rows = slice(None) if is_format_1 else find_in_distribution_rows(name, model)
    is_cascade = f"{Path(archive).stem}/{name}" in CASCADES
    for key, actual in () if is_cascade else stored_models.record_predictions(name, model).items():
        if key == "probabilities" or not is_format_1:  # format 1's reliabilities are relearned
            assert_allclose(np.array(actual)[rows], np.array(expected[key])[rows], atol=1e-9)
    row_count = len(model.ensemble_.evidence)
    X, *labels_and_outputs = stored_models.make_arguments(name, 400, 430)
    if name.startswith("documents"):  # duplicates of training rows would be left out
        X = [f"{text} new{index}" for index, text in enumerate(X)]
    model.add_evidence(X, *labels_and_outputs)
    assert len(model.ensemble_.evidence) == row_count + 30
    save(model, tmp_path / "resaved")
    resaved = load_trusted(tmp_path / "resaved", name)
    assert stored_models.record_predictions(name, resaved) == stored_models.record_predictions(
        name, model
    )


@pytest.mark.filterwarnings(IGNORE_VERSION_WARNING)
@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda path: Path(path).stem)
def test_stored_monitor_raises_the_same_alarms(archive, tmp_path):
    monitor = load_from_archive(archive, "monitor", tmp_path)
    assert monitor.n_labels and not monitor.drifted
    assert (
        stored_models.record_alarms(monitor) == zipfile.ZipFile(archive).read("alarms.csv").decode()
    )
    assert monitor.drifted


def test_format_2_archive_covers_every_stored_type():
    archive, type_names = zipfile.ZipFile(ARCHIVES[1]), set()
    for name in [*read_expected(ARCHIVES[1]), "monitor"]:
        objects = json.loads(zipfile.ZipFile(archive.open(name)).read("objects.json"))
        type_names |= {node["type"] for node in objects}
    assert type_names >= set(json.loads((TESTS_DIRECTORY / "format-2.json").read_text()))


def test_format_1_members_are_complete_estimators(tmp_path):
    model = load_from_archive(ARCHIVES[0], "frame-default", tmp_path)
    X, _ = stored_models.make_rows("frame", 0, 70)
    labels = model.predict_members(X)
    for name, member in model.named_estimators_.items():
        assert_array_equal(member.predict(X), labels[name])
    assert model.named_estimators_["forest"][-1].feature_importances_.sum() == pytest.approx(1)
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert sklearn.clone(model).get_params() == type(model)().get_params()


def test_format_1_file_keeps_its_parse_options(run, tmp_path):
    zipfile.ZipFile(ARCHIVES[0]).extract("frame-command", tmp_path)
    X, _ = stored_models.make_rows("frame", 200, 220)
    X.to_csv("new.csv", sep=";", decimal=",", index=False, header=False)
    assert run("predict", "frame-command", "new.csv", "--probabilities", "-o", "out.csv")[0] == 0
    expected = read_expected(ARCHIVES[0])["frame-command"]["probabilities"]
    assert_allclose(pd.read_csv("out.csv").filter(like="probability"), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("type_name", "field"), [("Parts", "tilt"), ("Corrected", "step_"), ("Pool", "tails")]
)
def test_unknown_field_in_format_1_is_refused(type_name, field, tmp_path):
    path = zipfile.ZipFile(ARCHIVES[0]).extract("frame-recalibrated", tmp_path)

    def rename_field(objects):
        for state in (node["state"] for node in objects if node["type"] == type_name):
            if field in state:
                state[field + "x"] = state.pop(field)

    edit_json_entry(path, "objects.json", rename_field)
    with pytest.raises(ValueError, match=field):
        load(path)


def test_pruned_policy_of_format_2_is_relearned_and_can_be_saved(tmp_path):
    """Release 0.2.0 wrote it: a ``Selector`` with ``budget=3``, after ``drop_members()``."""
    model = load(TESTS_DIRECTORY / "format-2-pruned.competent")
    y, outputs = make_service_outputs(2000, 1)
    outputs = {name: outputs[name] for name in model.members_}
    decision = model.decide(None, outputs)
    assert decision.cost.mean() < 1.1 * 3
    assert np.mean(decision.label == y) > np.mean(outputs["small"][0] == y)
    save(model, tmp_path / "again")
    incomplete = drop_outputs(outputs, 0.05, names=["medium"])
    expected = model.decide(None, incomplete, 0.2).abstained
    assert_array_equal(load(tmp_path / "again").decide(None, incomplete, 0.2).abstained, expected)
