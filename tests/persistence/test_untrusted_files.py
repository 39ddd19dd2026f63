"""`load` without `trusted=` calls nothing that the file chooses, and neither does a prediction.

Each test saves a model, edits the file in its temporary directory, and loads it.
"""

import contextlib
import copy
import io
import json
import random
import zipfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils import Bunch

from competent import DynamicClassifier, load, save
from competent._persistence.allowlist import NAMES_BY_NODE_KIND
from competent._persistence.skops_io import iterate_nodes
from examples import edit_json_entry, read_entries, write_entries

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).random((80, 3))
y = (X[:, 0] + 0.3 * np.random.default_rng(1).normal(size=80) > 0.5) * 1
ALLOWED_FUNCTION = "sklearn.metrics._classification.accuracy_score"
UNLISTED_FUNCTION = f"{__name__}.record_unlisted_call"
NODE_KINDS = [*NAMES_BY_NODE_KIND, "CachedNode", "MethodNode", "OperatorFuncNode", "TreeNode"]
recorded_calls = []


def record_unlisted_call(*arguments, **options):
    recorded_calls.append(UNLISTED_FUNCTION)


def record_allowed_call(*arguments, **options):
    recorded_calls.append(ALLOWED_FUNCTION)


@pytest.fixture(autouse=True)
def isolate_calls(monkeypatch, tmp_path):
    """Record the calls of one allowed function, and resolve relative paths in `tmp_path`."""
    monkeypatch.setattr(ALLOWED_FUNCTION, record_allowed_call)
    monkeypatch.chdir(tmp_path)
    recorded_calls.clear()


def save_member(member, path="model"):
    model = DynamicClassifier({"member": member}, method="mean", cv="prefit").fit(X, y)
    save(model, path)
    return model


@pytest.fixture(scope="module")
def valid_entries(tmp_path_factory):
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, scoring="f1", cv=2)
    calibrated = CalibratedClassifierCV(search, method="isotonic", cv=2, ensemble=False)
    member = make_pipeline(FunctionTransformer(np.log1p), StandardScaler(), calibrated).fit(X, y)
    member.extras_ = [Bunch(size=1), defaultdict(int), np.dtype("f4"), range(3), {1}, b"bytes"]
    member.extras_ += [np.random.RandomState(0), np.random.default_rng(0), partial(np.max, axis=0)]
    save_member(member, path := tmp_path_factory.mktemp("valid") / "model")
    return read_entries(path)


def write_edited_file(entries, edit_schema):
    members = read_entries(io.BytesIO(entries["members.skops"]))
    schema = json.loads(members["schema.json"])
    edit_schema(schema)
    write_entries(stream := io.BytesIO(), members | {"schema.json": json.dumps(schema)})
    write_entries("model", entries | {"members.skops": stream.getvalue()})


def make_node(value):
    """The skops node of a value that holds no array, without object ids."""
    schema = zipfile.ZipFile(io.BytesIO(skops.io.dumps(value))).read("schema.json")
    node = json.loads(schema)
    for descendant in iterate_nodes(node):
        descendant.pop("__id__", None)
    return node


def make_named_node(name, node_kind, **fields):
    module_name, _, class_name = name.rpartition(".")
    return {"__module__": module_name, "__class__": class_name, "__loader__": node_kind} | fields


def assert_appended_node_is_refused(entries, *nodes, match="trusted=|damaged"):
    write_edited_file(entries, lambda schema: schema["content"].extend(nodes))
    with pytest.raises(ValueError, match=match):
        load("model")
    assert recorded_calls == []


def set_attribute_node(node, attribute, value_node):
    state = node["content"] if node["__loader__"] == "ObjectNode" else node
    if attribute not in state["content"]:
        state["key_types"]["content"].append(make_node(str))
    state["content"][attribute] = value_node
    return node


FUNCTION_NODE = make_named_node(ALLOWED_FUNCTION, "FunctionNode")


def test_the_unedited_file_loads(valid_entries):
    write_edited_file(valid_entries, lambda schema: schema["content"].append(FUNCTION_NODE))
    assert (load("model").predict(X) == y).mean() > 0.7
    assert recorded_calls == []


@pytest.mark.parametrize("node_kind", sorted(set(NODE_KINDS) - {"FunctionNode"}))
def test_an_allowed_function_is_refused_in_every_other_node_kind(node_kind, valid_entries):
    templates = {
        "ConstructorFromReduceNode": range(3),
        "DictNode": {},
        "ListNode": [],
        "SetNode": set(),
        "RandomStateNode": range(3),
    }
    node = make_node(templates.get(node_kind, ())) | make_named_node(ALLOWED_FUNCTION, node_kind)
    assert_appended_node_is_refused(valid_entries, node)


def test_a_function_is_refused_as_a_key_type(valid_entries):
    node = make_node({"key": 1})
    node["key_types"]["content"] = [FUNCTION_NODE]
    assert_appended_node_is_refused(valid_entries, node, match="key_types")


def test_a_shared_id_cannot_substitute_a_function_for_a_type(valid_entries):
    node = make_node({"key": 1})
    node["key_types"]["content"][0]["__id__"] = 7
    assert_appended_node_is_refused(
        valid_entries, FUNCTION_NODE | {"__id__": 7}, node, match="share an __id__"
    )


def test_a_shared_id_cannot_substitute_the_list_of_key_types(valid_entries):
    functions = make_node([]) | {"__id__": 7, "content": [FUNCTION_NODE]}
    node = make_node({"key": 1})
    node["key_types"]["__id__"] = 7
    write_edited_file(valid_entries, lambda schema: schema["content"].extend([functions, node]))
    load("model")
    assert recorded_calls == []


def test_an_old_skops_protocol_is_refused(valid_entries):
    write_edited_file(valid_entries, lambda schema: schema.update(protocol=0))
    with pytest.raises(ValueError, match="protocol is 0"):
        load("model")


@pytest.mark.parametrize(
    ("owner", "attribute"),
    [
        (IsotonicRegression(), "_build_f"),  # its __setstate__ calls this
        (LogisticRegression(), "predict_proba"),
        (LogisticRegression(), "keys"),
        (LogisticRegression(), "__array__"),
        (Bunch(), "ravel"),
    ],
)
def test_a_function_is_refused_where_a_method_is_expected(owner, attribute, valid_entries):
    node = set_attribute_node(make_node(owner), attribute, FUNCTION_NODE)
    for fitted_attribute in ("X_thresholds_", "y_thresholds_"):
        set_attribute_node(node, fitted_attribute, make_node([0.0, 1.0]))
    assert_appended_node_is_refused(valid_entries, node, match=f"{attribute} that could be called")


def test_an_array_interface_is_refused(valid_entries):
    node = make_node(Bunch(__array_interface__={"shape": (0,)}))
    assert_appended_node_is_refused(valid_entries, node, match="__array_interface__")


def test_a_function_cannot_pass_as_a_dtype(valid_entries):
    encoder = set_attribute_node(make_node(OneHotEncoder()), "dtype", FUNCTION_NODE)
    node = make_named_node("numpy.dtype", "DTypeNode", content=encoder)
    assert_appended_node_is_refused(valid_entries, node, match="DTypeNode")


def test_state_must_be_a_dict(valid_entries):
    node = make_node(StandardScaler()) | {"content": make_node((("memory", "cache"),))}
    assert_appended_node_is_refused(valid_entries, node, match="not a dict")


def with_attribute(estimator, attribute, value):
    setattr(estimator, attribute, value)
    return estimator


@pytest.mark.parametrize(
    "value",
    [
        CountVectorizer(input="filename"),
        FixedThresholdClassifier(LogisticRegression(), response_method="fit"),
        with_attribute(StackingClassifier([]), "stack_method_", ["predict", "fit_transform"]),
        with_attribute(StackingClassifier([]), "stack_method_", Pipeline([("step", "fit")])),
        with_attribute(ClassifierChain(LogisticRegression()), "chain_method_", "set_params"),
        metrics.make_scorer(metrics.f1_score, response_method=["fit"]),
        SelectFromModel(LogisticRegression(), importance_getter="fit.__func__"),
        GridSearchCV(make_pipeline(LogisticRegression()), [{"memory": [None, "cache"]}]),
        GridSearchCV(make_pipeline(CountVectorizer()), {"countvectorizer__input": ["filename"]}),
        defaultdict(np.max),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_selects_a_method_or_file_needs_trust(value):
    member = with_attribute(LogisticRegression().fit(X, y), "extra_", value)
    save_member(member)
    with pytest.raises(ValueError, match=rf"trusted=\['[\w.]+\.{type(value).__name__}'\]"):
        load("model")
    assert type(load("model", trusted=[type(value)]).estimators_[0].extra_) is type(value)


def test_an_unlisted_function_in_a_transformer_needs_trust():
    member = LogisticRegression().fit(X, y)
    save_member(with_attribute(member, "extra_", FunctionTransformer(partial(np.save, "output"))))
    with pytest.raises(ValueError, match=r"trusted=\['numpy.save'\]"):
        load("model")


def test_a_cache_directory_is_kept_only_for_a_trusted_pipeline(tmp_path):
    member = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    model = save_member(member.set_params(memory="cache"))
    loaded = load("model")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    loaded.estimators_[0].fit(X, y)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert load("model", trusted=[Pipeline]).estimators_[0].memory == "cache"


def test_a_trusted_function_may_be_any_attribute():
    save_member(with_attribute(LogisticRegression().fit(X, y), "hook", record_unlisted_call))
    assert load("model", trusted=[record_unlisted_call]).estimators_[0].hook is record_unlisted_call


def test_special_attributes_are_refused_on_our_objects():
    save_member(LogisticRegression().fit(X, y))
    edit_json_entry(
        "model", "objects.json", lambda nodes: nodes[0]["attached"].append(["__array__", 1])
    )
    with pytest.raises(ValueError, match="unknown field '__array__'"):
        load("model")


def test_a_function_in_any_field_of_our_objects_is_not_called(valid_entries):
    members = json.loads(read_entries(io.BytesIO(valid_entries["members.skops"]))["schema.json"])
    reference = {"foreign": len(members["content"])}
    write_edited_file(valid_entries, lambda schema: schema["content"].append(FUNCTION_NODE))
    entries = read_entries("model")
    objects = json.loads(entries["objects.json"])
    fields = [(index, field) for index, node in enumerate(objects) for field in node["state"]]
    for index, field in random.Random(0).sample(fields, 40):
        edited = copy.deepcopy(objects)
        edited[index]["state"][field] = reference
        write_entries("model", entries | {"objects.json": json.dumps(edited)})
        with contextlib.suppress(ValueError):
            load("model")
        assert recorded_calls == [], (objects[index]["type"], field)


def test_a_format_1_preset_that_holds_a_function_is_not_run_at_load():
    archive = zipfile.ZipFile(Path(__file__).parents[1].joinpath("format-1-pools.zip"))
    transformer = set_attribute_node(make_node(FunctionTransformer()), "func", FUNCTION_NODE)
    step = make_node(("inserted", None))
    step["content"][1] = transformer

    def insert_step(schema):
        for node in iterate_nodes(schema):
            if node["__class__"] == "Pipeline":
                node["content"]["content"]["steps"]["content"].insert(1, copy.deepcopy(step))

    write_edited_file(read_entries(archive.open("frame-default")), insert_step)
    load("model")
    assert recorded_calls == []


def mutate_schema(schema, generator):
    """Apply one random edit: a name, a node kind, a subtree, an object id or an attribute."""
    nodes = list(iterate_nodes(schema))[1:]
    # Draw the kind first, since most nodes are JSON values and lists.
    node_kind = generator.choice(sorted({node["__loader__"] for node in nodes}))
    node = generator.choice([node for node in nodes if node["__loader__"] == node_kind])
    name = generator.choice([ALLOWED_FUNCTION, ALLOWED_FUNCTION, UNLISTED_FUNCTION])
    function = make_named_node(name, "FunctionNode")
    match generator.choice(["name", "kind", "function", "call", "subtree", "id", "attribute"]):
        case "name":
            node.update(make_named_node(name, node_kind))
        case "kind":
            node["__loader__"] = generator.choice(NODE_KINDS)
        case "function":
            node.clear()
            node.update(function)
        case "call":
            node.clear()
            node.update(make_named_node(name, generator.choice(NODE_KINDS), content=make_node(())))
        case "subtree":
            replacement = copy.deepcopy(generator.choice(nodes))
            node.clear()
            node.update(replacement)
        case "id" if "__id__" in node:
            schema["content"].insert(0, function | {"__id__": node["__id__"]})
        case "attribute":
            dicts = [node for node in nodes if node["__loader__"] == "DictNode"]
            attribute = generator.choice(["_build_f", "keys", "items", "pop", "memory", "func"])
            value = make_node("cache") if attribute == "memory" else function
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # already malformed
                set_attribute_node(generator.choice(dicts), attribute, value)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_mutated_members_cause_no_call_and_no_file(seed, valid_entries, tmp_path):
    generator, loaded_count, refused_count = random.Random(seed), 0, 0

    def mutate(schema):
        for _ in range(generator.choice([1, 1, 2, 3])):
            mutate_schema(schema, generator)

    for _ in range(80):
        write_edited_file(valid_entries, mutate)
        try:
            model = load("model")
        except ValueError:
            model, refused_count = None, refused_count + 1
        assert recorded_calls == []
        if model is not None:
            loaded_count += 1
            with contextlib.suppress(Exception):  # a member with a wrong attribute may fail
                model.estimators_[0].predict(X)
            assert UNLISTED_FUNCTION not in recorded_calls
            recorded_calls.clear()
        assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert loaded_count > 0 and refused_count > 0


@pytest.mark.parametrize("is_in_part", [False, True])
def test_migrating_a_routed_model_calls_no_function_from_the_file(is_in_part):
    archive = zipfile.ZipFile(Path(__file__).parents[1] / "format-2.zip")
    entries = read_entries(archive.open("numbers-remote"))
    schema = json.loads(read_entries(io.BytesIO(entries["members.skops"]))["schema.json"])
    write_edited_file(entries, lambda schema: schema["content"].append(FUNCTION_NODE))

    def use_function_as_competence(objects):
        state = {"function": {"foreign": len(schema["content"])}}
        objects.append({"type": "CompetenceFunction", "state": state, "attached": []})
        for node in objects:
            if node["type"] == "Parts":
                node["state"]["competence"] = {"object": len(objects) - 1}

    functions = {"service": record_unlisted_call}
    if is_in_part:
        edit_json_entry("model", "objects.json", use_function_as_competence)
        with pytest.raises(ValueError, match=rf"is migrated.*trusted=\['{ALLOWED_FUNCTION}'\]"):
            load("model", functions=functions)
    else:
        assert load("model", functions=functions).ensemble_.policy is not None
    assert recorded_calls == []
