"""Round trips through `save` and `load`, and through pickle, joblib, skops and MLflow."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from datetime import date
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from competent import Bootstrap, DynamicClassifier, Neighbors, Selector, load, save
from competent._numerics.kernels.forest import pack_trees
from competent._persistence import FORMAT, archive
from competent._utils.serializable import TYPE_REGISTRY, get_declared_fields, get_parameter_names
from competent.classifiers import Parzen, Quadratic
from competent.competence import Competence
from competent.fusion import HardnessSwitch
from competent.selection import Frienemy
from examples import (
    METHOD_NAMES,
    edit_json_entry,
    fit_classifiers,
    make_customers,
    make_splits,
    predict_outputs,
)

TESTS_DIRECTORY = Path(__file__).parents[1]
TRAINING, EVIDENCE, (QUERIES, _) = make_splits()
RELOAD_PROGRAM = """
import pickle, sys, competent
results = []
for index, inputs in enumerate(pickle.load(sys.stdin.buffer)):
    decision = competent.load(f"{index}.model").decide(*inputs, 0.45)
    results.append((decision.probabilities, decision.reliability, decision.abstained))
pickle.dump(results, sys.stdout.buffer)
"""


def fit_varied_models():
    """Yield each model with the positional arguments of a prediction."""
    pool, (frame, labels), (X, y) = fit_classifiers(*TRAINING), make_customers(), EVIDENCE
    settings = [{"method": name} for name in METHOD_NAMES]
    settings += [{"region": Neighbors("auto", metric)} for metric in ("cosine", "mahalanobis")]
    settings += [{"method": "knora-e", "selection": Frienemy(), "fusion": HardnessSwitch()}]
    settings += [{"tolerance": 0.1, "class_weight": {0: 3}}]
    for options in settings:
        yield DynamicClassifier(pool, cv="prefit", **options).fit(X, y), [QUERIES]
    yield DynamicClassifier(cv=2).fit(frame, labels), [make_customers(seed=1)[0]]
    model = DynamicClassifier("paper-a", method="las", cv=TimeSeriesSplit(2))
    yield model.fit(frame, labels), [frame]
    yield DynamicClassifier(RandomForestClassifier(5), method="lao").fit(X, y), [QUERIES]
    yield DynamicClassifier(BaggingClassifier(max_features=3), method="knop").fit(X, y), [QUERIES]
    X_sparse = sparse.hstack([sparse.csr_array(X > 0), sparse.eye_array(150)], "csr")
    yield DynamicClassifier(method="lao").fit(X_sparse, y), [X_sparse]
    yield Selector().fit(None, y, predict_outputs(pool, X)), [None, predict_outputs(pool, QUERIES)]


@pytest.mark.filterwarnings("ignore:max_error")
@pytest.mark.slow
def test_every_method_decides_identically_in_a_new_process(tmp_path):
    cases = list(fit_varied_models())
    for index, (model, _) in enumerate(cases):
        save(model, tmp_path / f"{index}.model")
    all_inputs = pickle.dumps([inputs for _, inputs in cases])
    process = subprocess.run(
        [sys.executable, "-c", RELOAD_PROGRAM], input=all_inputs, cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    for (model, inputs), result in zip(cases, pickle.loads(process.stdout), strict=True):
        probabilities, reliability, abstained = result
        expected = model.decide(*inputs, 0.45)
        assert_array_equal(probabilities, expected.probabilities, str(model))
        assert_array_equal(reliability, expected.reliability)
        assert_array_equal(abstained, expected.abstained)


@pytest.fixture
def model_path(tmp_path):
    save(DynamicClassifier([GaussianNB()], method="lao").fit(*EVIDENCE), tmp_path / "model")
    return tmp_path / "model"


class CustomMember(GaussianNB):
    pass


class CustomCompetence(Competence):
    def fit(self, evidence, region):
        self.table_ = region.tabulate(evidence.outputs.labels == evidence.y[:, None])
        return self

    def score(self, queries):
        return queries.local.mean(self.table_)

    @cached_property
    def token(self):
        return os.urandom(8).hex()


def test_unknown_types_need_trust(tmp_path):
    model = DynamicClassifier([CustomMember()], method="lao", competence=CustomCompetence())
    save(model.fit(*EVIDENCE), tmp_path / "model")
    names = r"'test_save_load.CustomCompetence', 'test_save_load.CustomMember'"
    with pytest.raises(ValueError, match=rf"trusted=\[{names}\]"):
        load(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[CustomCompetence, "test_save_load.CustomMember"])
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))


def test_only_the_librarys_cached_properties_are_left_out_of_the_state():
    forest, _ = pack_trees([DecisionTreeClassifier().fit(*TRAINING).tree_])
    assert len(forest.nodes) > 1
    assert forest.__getstate__().keys() == get_declared_fields(type(forest)).keys()
    part = CustomCompetence()
    token = part.token
    assert pickle.loads(pickle.dumps(part)).token == token


def test_unknown_type_is_not_imported(model_path):
    edit_json_entry(
        model_path, "objects.json", lambda objects: objects[1].update(type="tabnanny.Whitespace")
    )
    with pytest.raises(ValueError, match="not trusted by default"):
        load(model_path)
    assert "tabnanny" not in sys.modules


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_truncated_file_is_refused(model_path, kept_fraction):
    data = model_path.read_bytes()
    model_path.write_bytes(data[: int(kept_fraction * len(data))])
    with pytest.raises(ValueError, match="truncated"):
        load(model_path)


def test_unrelated_newer_and_oversized_files_are_refused(model_path, monkeypatch):
    np.savez(model_path.with_name("other.npz"), [1])
    with pytest.raises(ValueError, match="not a competent model"):
        load(model_path.with_name("other.npz"))
    edit_json_entry(model_path, "manifest.json", lambda manifest: manifest.update(version=99))
    with pytest.raises(ValueError, match="Upgrade competent"):
        load(model_path)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is"):
        load(model_path)


def test_other_sklearn_version_warns(model_path):
    def set_version(manifest):
        manifest["libraries"]["scikit-learn"] = "1.0"

    edit_json_entry(model_path, "manifest.json", set_version)
    with pytest.warns(UserWarning, match=r"saved with scikit-learn 1\.0"):
        load(model_path)


def test_failed_save_keeps_the_existing_file(model_path, monkeypatch):
    original_bytes, model = model_path.read_bytes(), load(model_path)
    member = make_pipeline(FunctionTransformer(lambda X: X), GaussianNB())
    with pytest.raises(ValueError, match="lambda"):
        save(DynamicClassifier([member], method="lao").fit(*EVIDENCE), model_path)

    def raise_disk_full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save(model, model_path)
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]


def test_file_names_no_library_module(tmp_path):
    nested = make_pipeline(StandardScaler(), DynamicClassifier("fast", method="lao", cv=2))
    pool = [nested, BaggingClassifier(Quadratic(), 2), FrozenEstimator(Parzen().fit(*TRAINING))]
    model = DynamicClassifier(pool, method="las", cv=Bootstrap(max_repeats=10)).fit(*EVIDENCE)
    save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as entries:
        assert not any(b"competent." in entries.read(name) for name in entries.namelist())
    assert_array_equal(
        load(tmp_path / "model").predict_proba(QUERIES), model.predict_proba(QUERIES)
    )


def test_stored_fields_match_the_pinned_layout():
    """Once a format is released, a change here needs a new format and a migration."""
    layout = {
        type_name: " ".join(sorted([*get_parameter_names(cls), *get_declared_fields(cls)]))
        for type_name, cls in TYPE_REGISTRY.items()
    }
    assert layout == json.loads((TESTS_DIRECTORY / f"format-{FORMAT}.json").read_text())


def test_user_attributes_and_metadata_requests_are_kept(tmp_path):
    with config_context(enable_metadata_routing=True):
        model = DynamicClassifier("fast", method="lao").set_fit_request(groups=True).fit(*EVIDENCE)
        model.trained_on = {"day": date(2026, 1, 2)}
        save(model, tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert loaded.trained_on == model.trained_on
        assert loaded.get_metadata_routing().fit.requests["groups"] is True


def copy_with_pickle(model, directory):
    return pickle.loads(pickle.dumps(model))


def copy_with_joblib(model, directory):
    joblib.dump(model, directory / "model")
    return joblib.load(directory / "model")


def copy_with_skops(model, directory):
    data = skops.io.dumps(model)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


@pytest.mark.parametrize("copy_model", [copy_with_pickle, copy_with_joblib, copy_with_skops])
def test_model_survives_other_serializers(copy_model, tmp_path):
    (X, y), pool = EVIDENCE, fit_classifiers(*TRAINING)
    routed = DynamicClassifier("fast", tolerance=0.1).fit(*make_customers())
    forest = DynamicClassifier(RandomForestClassifier(3), method="knop").fit(X, y)
    selector = Selector("cwm").fit(X, y, predict_outputs(pool, X))
    cases = [
        (routed, [make_customers(seed=1)[0]]),
        (forest, [QUERIES]),
        (selector, [QUERIES, predict_outputs(pool, QUERIES)]),
    ]
    for model, inputs in cases:
        expected = model.decide(*inputs)
        actual = copy_model(model, tmp_path).decide(*inputs)
        assert_array_equal(actual.probabilities, expected.probabilities)
        assert_array_equal(actual.reliability, expected.reliability)


MLFLOW_PROGRAM = """
import mlflow, numpy, skops.io
from competent import DynamicClassifier
from examples import make_customers
(X, y), queries = make_customers(), make_customers(seed=1)[0]
model = DynamicClassifier("fast").fit(X, y)
types = skops.io.get_untrusted_types(data=skops.io.dumps(model))
mlflow.sklearn.save_model(model, "model", skops_trusted_types=types, pip_requirements=[])
assert (mlflow.pyfunc.load_model("model").predict(queries) == model.predict(queries)).all()
actual = mlflow.sklearn.load_model("model").decide(queries)
assert numpy.array_equal(actual.reliability, model.decide(queries).reliability)
"""


@pytest.mark.slow
def test_model_survives_mlflow_in_a_local_directory(tmp_path):
    search_path = filter(None, [str(TESTS_DIRECTORY), os.getenv("PYTHONPATH")])
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONPATH": os.pathsep.join(search_path)}
    command = [sys.executable, "-c", MLFLOW_PROGRAM]
    process = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    assert (tmp_path / "model" / "model.skops").exists()
