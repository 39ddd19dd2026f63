"""Every name that `load` accepts without `trusted=` exists, and is harmless when it is used."""

import contextlib
import inspect
import sys

import numpy as np
import pytest
import skops.io
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

from competent._persistence.allowlist import NAMES_BY_NODE_KIND, get_estimator_names, is_allowed
from competent._persistence.skops_audit import get_node_name
from competent._persistence.skops_io import find_untrusted_types, iterate_nodes, read_schema
from competent._persistence.type_names import import_by_name

pytestmark = pytest.mark.filterwarnings("ignore")
CALLABLE_NAMES = sorted(NAMES_BY_NODE_KIND["FunctionNode"] | NAMES_BY_NODE_KIND["TypeNode"])


def test_every_allowed_name_is_of_its_node_kind():
    for node_kind, names in NAMES_BY_NODE_KIND.items():
        for name in names:
            assert isinstance(import_by_name(name), type) == (node_kind != "FunctionNode"), name
            assert callable(import_by_name(name)), name


def test_a_function_is_allowed_only_as_a_reference():
    for name in [*NAMES_BY_NODE_KIND["FunctionNode"], "numpy.log1p"]:
        assert [kind for kind in NAMES_BY_NODE_KIND if is_allowed(name, kind)] == ["FunctionNode"]


def test_an_estimator_is_never_constructed_by_a_call():
    for name in get_estimator_names():
        assert [kind for kind in NAMES_BY_NODE_KIND if is_allowed(name, kind)] == ["ObjectNode"]


@pytest.mark.parametrize(
    "name",
    [
        "numpy.save",
        "numpy.load",
        "builtins.map",
        "builtins.getattr",
        "sklearn.metrics._scorer._cached_call",
        "sklearn.metrics._scorer.make_scorer",
        "sklearn.metrics._ranking.metric_at_thresholds",
        "scipy.special.test",
        "this.log1p",
    ],
)
def test_other_callables_are_neither_allowed_nor_imported(name):
    assert not any(is_allowed(name, kind) for kind in NAMES_BY_NODE_KIND)
    assert "this" not in sys.modules


class MethodRecorder:
    """Records every method that is called on it, and every call of the object itself."""

    def __init__(self):
        self.calls = []

    def __call__(self, *arguments, **options):
        self.calls.append("__call__")

    def fit(self, *arguments, **options):
        self.calls.append("fit")


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_an_allowed_callable_calls_no_argument_and_writes_no_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, recorder, labels = import_by_name(name), MethodRecorder(), np.array([0, 1, 1, 0])
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(), memory="cache")
    candidates = [recorder, pipeline, "fit", "output.txt", labels, labels[:, None] * 1.0, None]
    generator = np.random.default_rng(0)
    calls = [
        ([candidates[index] for index in generator.integers(len(candidates), size=count)], {})
        for count in (1, 2, 3, 4) * 6
    ]
    with contextlib.suppress(ValueError):  # built-in types have no signature
        for parameter in inspect.signature(function).parameters:
            for value in (recorder, "output.txt"):
                calls += [([labels], {parameter: value}), ([labels, labels], {parameter: value})]
    for arguments, options in calls:
        with contextlib.suppress(Exception):
            function(*arguments, **options)
    assert recorder.calls == []
    assert list(tmp_path.iterdir()) == []


def test_every_named_scorer_needs_no_trust():
    scorers = [metrics.get_scorer(name) for name in metrics.get_scorer_names()]
    assert find_untrusted_types(skops.io.dumps(scorers), set()) == {}


def test_allowed_classes_with_load_hooks_have_been_reviewed():
    """`__new__` and `__setstate__` run at load, so a new one in scikit-learn must be read."""
    hook_owners = {
        base.__name__
        for name in NAMES_BY_NODE_KIND["ObjectNode"] | get_estimator_names()
        for base in import_by_name(name).__mro__
        for hook in ("__new__", "__setstate__", "__del__", "__getattr__")
        if inspect.isfunction(vars(base).get(hook))
        or isinstance(vars(base).get(hook), staticmethod)
    }
    extension_classes = {name for name in hook_owners if name.startswith(("Distance", "Binary"))}
    assert hook_owners - extension_classes <= {
        "BaseEstimator",
        "FrozenEstimator",
        "IsotonicRegression",
        "MetadataRequest",
        "TreePredictor",
    }


def test_parameters_that_name_a_method_or_path_have_been_reviewed():
    """A new parameter of this kind may belong in `skops_audit._RESTRICTED_ATTRIBUTES`."""
    words = {"memory", "path", "file", "filename", "dir", "directory", "folder", "input", "getter"}
    parameters = {
        parameter
        for _, cls in all_estimators()
        for parameter in inspect.signature(cls).parameters
        if words & set(parameter.split("_")) or parameter.endswith("_method")
    }
    restricted = "chain_method importance_getter input memory response_method stack_method"
    algorithm_options = (
        "cluster_method cluster_selection_method learning_method path_method quantile_method "
        "svd_method fit_path transform_input input_type working_memory"
    )
    assert parameters <= {*restricted.split(), *algorithm_options.split()}


@pytest.mark.slow
def test_fitted_estimators_need_no_trust():
    generator = np.random.default_rng(0)
    X, y = generator.random((40, 3)), np.arange(40) % 2 + 1
    untrusted_by_estimator = {}
    for name, cls in all_estimators(["classifier", "regressor", "transformer"]):
        try:
            estimator = cls()
            limits = {"n_estimators": 2, "max_iter": 3, "n_components": 2}
            estimator.set_params(**{k: v for k, v in limits.items() if k in estimator.get_params()})
            data = skops.io.dumps(estimator.fit(X, y))
        except Exception:  # it needs arguments or other data, or skops cannot store it
            continue
        names = {get_node_name(node) for node in iterate_nodes(read_schema(data))}
        # `save` replaces trees and splines by objects of our own before skops sees them.
        if not any("scipy.interpolate" in name for name in names):
            untrusted = find_untrusted_types(data, {"sklearn.tree._tree.Tree"})
            untrusted_by_estimator[name] = untrusted
    assert len(untrusted_by_estimator) > 120
    # It holds a private function that indexes its arguments without bounds checks.
    assert [name for name, types in untrusted_by_estimator.items() if types] == ["BisectingKMeans"]
