"""`load` refuses a file that violates its classes' declarations, before any kernel runs."""

import io
import json
from copy import deepcopy

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from stored_models import make_arguments, make_rows

from competent import DynamicClassifier, Selector, load, save
from competent._persistence.contents import Contents
from competent._persistence.deserializer import deserialize_model
from competent._persistence.serializer import serialize_model
from competent._utils.serializable import TYPE_REGISTRY
from competent.regions import Leaves
from examples import read_entries, write_entries

SETTINGS = {
    "auto": {"region": Leaves(n_trees=3), "tolerance": 0.3, "class_weight": "balanced"},
    "boundary": {"method": "boundary", "competence": "lao", "fusion": "stacking"},
    "clusters": {"method": "cwm"},
    "meta": {"method": "meta-des", "fusion": "naive-bayes"},
}


@pytest.fixture(scope="module", params=SETTINGS)
def contents(request):
    X, y = make_rows("frame", 0, 70)
    outputs = {"a": np.eye(3)[np.arange(70) % 3] * 0.7 + 0.1, "b": y, "c": np.roll(y, 1)}
    model = Selector(**SETTINGS[request.param], costs={"b": 9}).fit(X, y, outputs)
    model._fit_deferred_components()
    return serialize_model(model)


def is_refused(objects, arrays):
    try:
        deserialize_model(Contents(objects, arrays), set(), "")
    except ValueError:
        return True
    return False


def replace_array(contents, index, array):
    return [*contents.arrays[:index], array, *contents.arrays[index + 1 :]]


def test_valid_contents_are_accepted(contents):
    assert not is_refused(contents.objects, contents.arrays)


def test_missing_or_unknown_field_is_refused(contents):
    for index, node in enumerate(contents.objects):
        state = node["state"]
        changes = [{name: state[name] for name in state if name != field} for field in state]
        for changed in [*changes, state | {"unknown": 1}]:
            objects = list(contents.objects)
            objects[index] = node | {"state": changed}
            assert is_refused(objects, contents.arrays), (node["type"], set(state) ^ set(changed))


def find_referring_fields(contents, index):
    """Return "Type.field" for each field that refers to the array at `index`."""
    return {
        f"{node['type']}.{field}"
        for node in contents.objects
        for field, value in node["state"].items()
        if json.dumps({"array": index}) in json.dumps(value)
    }


# With another length these give a different model, but a valid one.
VARIABLE_LENGTH_FIELDS = {"MetaFeatures.member_indices", "OODDetector.landmarks"}


@pytest.mark.slow
def test_array_with_wrong_shape_or_dtype_is_refused(contents):
    for index, array in enumerate(contents.arrays):
        changes = [array[None], np.zeros(array.shape, np.complex64)]
        if len(array) and not find_referring_fields(contents, index) & VARIABLE_LENGTH_FIELDS:
            changes += [array[:-1], np.concatenate([array, array[:1]])]
        for changed in changes:
            arrays = replace_array(contents, index, changed)
            assert is_refused(contents.objects, arrays), (
                find_referring_fields(contents, index),
                changed.shape,
            )


UNBOUNDED_FIELDS = {"Evidence.rows"}
SIGNED_FIELDS = {"Forest.child_deltas", "Forest.leaf_deltas"}
NULLABLE_FIELDS = {
    "ColumnRanges.high",
    "ColumnRanges.low",
    "Evidence.table",
    "Forest.thresholds",
}


def list_invalid_values(array, fields):
    if array.size and array.dtype.kind == "f":
        return [] if fields & NULLABLE_FIELDS else [np.nan]
    if array.size and array.dtype.kind == "i":
        too_small = -30_000 if fields & SIGNED_FIELDS else -2
        return [too_small] if fields & UNBOUNDED_FIELDS else [too_small, 30_000]
    return []


def test_value_out_of_range_is_refused(contents):
    accepted = []
    for index, array in enumerate(contents.arrays):
        fields = find_referring_fields(contents, index)
        for value in list_invalid_values(array, fields):
            changed = array.copy()
            changed.flat[-1] = value
            if not is_refused(contents.objects, replace_array(contents, index, changed)):
                accepted.append((fields, value))
    assert accepted == []


def test_invalid_object_reference_is_refused(contents):
    for index, node in enumerate(contents.objects):
        for field, value in node["state"].items():
            if isinstance(value, dict) and "object" in value:
                for reference in ({"object": -1}, {"object": 10**6}, {"object": 0, "more": 1}):
                    objects = list(contents.objects)
                    objects[index] = node | {"state": node["state"] | {field: reference}}
                    assert is_refused(objects, contents.arrays)


def write_edited_copies(path, change):
    """Yield a copy of the file for each array, in either archive, that `change` edits."""
    entries = read_entries(path)
    skops_entries = (
        read_entries(io.BytesIO(entries["members.skops"])) if "members.skops" in entries else {}
    )
    for name, data in (entries | skops_entries).items():
        if name.endswith(".npy") and change(array := np.load(io.BytesIO(data))):
            np.save(stream := io.BytesIO(), array)
            edited = {name: stream.getvalue()}
            if name in skops_entries:
                write_entries(stream := io.BytesIO(), skops_entries | edited)
                edited = {"members.skops": stream.getvalue()}
            write_entries(path.with_name("changed"), entries | edited)
            yield path.with_name("changed")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(field, 10**6) for field in "left left_child right_child".split()],
        *[(field, 0) for field in "left left_child right_child right".split()],
        ("feature", 3),
        ("feature", -7),
        ("feature_idx", 3),
    ],
)
def test_invalid_tree_is_refused(field, value, tree_file):
    def change(array):
        if has_field := field in (array.dtype.names or ()) and len(array) > 1:
            array[field][0] = value
        return has_field

    copy_count = 0
    for path in write_edited_copies(tree_file, change):
        copy_count += 1
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    assert copy_count


@pytest.fixture(scope="module")
def tree_file(tmp_path_factory):
    pool = [
        RandomForestClassifier(1),
        HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=5),
    ]
    model = DynamicClassifier(pool, region=Leaves(4, 2), cv=2).fit(*make_rows("numbers", 0, 70))
    save(model, path := tmp_path_factory.mktemp("trees") / "model")
    return path


GRAPH_TYPES = {
    "BoostedTrees", "Forest", "ForestSum", "Linear", "Lookup", "MatchCategories", "NetworkWeights",
    "Scale", "SquaredDistances", "Take",
}  # fmt: skip


@pytest.mark.parametrize("pool", [None, "trees", "pipeline"])
@pytest.mark.slow
def test_graph_with_short_array_or_large_index_is_refused(pool):
    X, y = make_rows("frame", 0, 70)
    if pool == "pipeline":
        steps = (
            (OneHotEncoder(handle_unknown="ignore"), ["town", "member"]),
            (SimpleImputer(), ["size"]),
        )
        pool = [make_pipeline(make_column_transformer(*steps), GaussianNB())]
    model = DynamicClassifier(pool, method="mean", cv=2).fit(X, y)
    model.set_params(estimators=None)  # so that it is stored as a preset is
    contents, tested_fields = serialize_model(model._prepare_for_saving()), set()
    assert TYPE_REGISTRY.keys() >= GRAPH_TYPES
    for index, array in enumerate(contents.arrays):
        names = {
            name
            for name in find_referring_fields(contents, index)
            if name.partition(".")[0] in GRAPH_TYPES
        }
        if names - tested_fields - {"MatchCategories.categories"} and array.size:
            tested_fields |= names
            out_of_range = [np.full_like(array, 10**6)] if array.dtype.kind == "i" else []
            for changed in [array[:-1], *out_of_range]:
                arrays = replace_array(contents, index, changed)
                assert is_refused(contents.objects, arrays), (names, changed.shape)
    assert len(tested_fields) > 5


def test_category_code_out_of_range_is_refused(contents):
    evidence = next(node for node in contents.objects if node["type"] == "Evidence")
    arrays = deepcopy(contents.arrays)
    arrays[evidence["state"]["table"]["array"]][0, 1] = -9
    assert is_refused(contents.objects, arrays)


@pytest.mark.slow
def test_corrupt_byte_raises_value_error_or_changes_nothing(tmp_path):
    X, y, outputs = make_arguments("outputs", 0, 70)
    model, path = Selector("lao").fit(X, y, outputs), tmp_path / "model"
    save(model, path)
    original, generator = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    messages = []
    for index in [
        *generator.integers(len(original), size=150),
        *range(len(original) - 300, len(original)),
    ]:
        damaged = original.copy()
        damaged[index] ^= generator.integers(1, 256, dtype=np.uint8)
        path.write_bytes(damaged.tobytes())
        try:
            loaded = load(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert (loaded.predict_proba(X, outputs) == model.predict_proba(X, outputs)).all()
    assert len(messages) > 150
    assert all(message.startswith(str(path)) for message in messages)
