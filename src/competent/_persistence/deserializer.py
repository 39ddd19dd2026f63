"""From ``Contents`` to a model whose every object is validated.

Objects are allocated and their attributes set, so no constructor of a model's class runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from competent._persistence.adapters import TypeAdapter
from competent._persistence.contents import Contents, Json, Node
from competent._persistence.scikit_learn import prepare_estimators
from competent._persistence.skops_audit import is_special_name
from competent._persistence.skops_io import find_untrusted_types, load_archive
from competent._persistence.type_names import is_library_type_name, refuse_untrusted, resolve_type
from competent._utils.array_specs import StateError, require
from competent._utils.serializable import (
    Serializable,
    StateValidator,
    get_cached_names,
    get_declared_fields,
    get_parameter_names,
    is_library_class,
)
from competent._utils.types import Array

_NODE_KEYS = {"type", "state", "attached"}


def deserialize_model(contents: Contents, trusted: set[str], sklearn_version: str) -> Any:
    """Return the first object. ``sklearn_version`` is the version that wrote the file."""
    _check_object_types(contents, trusted)
    deserializer = _Deserializer(contents)
    if contents.members is not None:
        deserializer.third_party_objects = load_archive(
            contents.members, deserializer.resolve_object, trusted, sklearn_version
        )
    model = deserializer.resolve_object(0)
    for instance, node in deserializer.allocated:  # the list grows as references are resolved
        deserializer.set_state(instance, node)
    prepare_estimators(deserializer.third_party_objects, sklearn_version)
    StateValidator().validate_model(model, [instance for instance, _ in deserializer.allocated])
    # Set last, so that no validation can call a user's attribute in place of a method.
    for instance, attributes in deserializer.user_attributes:
        vars(instance).update(attributes)
    return model


def _check_object_types(contents: Contents, trusted: set[str]) -> None:
    """Refuse users' untrusted subclasses, in one message with the members' untrusted names."""
    type_names = {node["type"] for node in contents.objects}
    untrusted = {name: "" for name in type_names - trusted if not is_library_type_name(name)}
    if untrusted and contents.members:
        untrusted |= find_untrusted_types(contents.members, trusted)
    refuse_untrusted(untrusted)


class _Deserializer:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.third_party_objects: list[object] = []
        self.allocated: list[tuple[Serializable, Node]] = []
        self.user_attributes: list[tuple[Serializable, dict[str, Any]]] = []
        self._objects_by_index: dict[int, object] = {}

    def resolve_object(self, index: int) -> Any:
        """Return the object for an entry of ``contents.objects``, perhaps still without state.

        Our objects and third-party ones can hold each other, so ours are only allocated here. An
        adapter is restored at once, since skops needs the object that it stands for.
        """
        if index not in self._objects_by_index:
            node = _get_item(self.contents.objects, index)
            instance = self._objects_by_index[index] = object.__new__(resolve_type(node["type"]))
            if isinstance(instance, TypeAdapter):
                self.set_state(instance, node)
                StateValidator().validate(instance, {}, must_be_fitted=True)
                self._objects_by_index[index] = instance.restore()
            else:
                self.allocated.append((instance, node))
        return self._objects_by_index[index]

    def set_state(self, instance: Serializable, node: Node) -> None:
        require(
            set(node) == _NODE_KEYS,
            f"{node['type']} must have the keys {sorted(_NODE_KEYS)}; got {sorted(node)}",
        )
        state, attached = node["state"], dict(node["attached"])
        if unknown := _find_unknown_fields(type(instance), set(state), set(attached)):
            raise StateError(f"{node['type']} has the unknown field {min(unknown)!r}")
        vars(instance).update(self._deserialize_fields(state))
        self.user_attributes.append((instance, self._deserialize_fields(attached)))

    def _deserialize_fields(self, fields: dict[str, Json]) -> dict[str, Any]:
        return {name: self._deserialize(encoded) for name, encoded in fields.items()}

    def _deserialize(self, encoded: Json) -> Any:
        if isinstance(encoded, list):
            return [self._deserialize(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        match sorted(encoded.items()):  # unlike a mapping pattern, this refuses further keys
            case [("object", index)]:
                return self.resolve_object(index)
            case [("array", index)]:
                return _get_item(self.contents.arrays, index)
            case [("foreign", index)]:
                return _get_item(self.third_party_objects, index)
            case [("scalar", [str(dtype), item])] if np.dtype(dtype).kind in "biufU":
                return np.dtype(dtype).type(item)
            case [("tuple", list(items))]:
                return tuple(self._deserialize(items))
            case [("dict", list(pairs))]:
                return dict(self._deserialize(pairs))
            case [("cells", list(items)), ("shape", shape)]:
                return np.fromiter(self._deserialize(items), object, len(items)).reshape(shape)
            case [("csr", arrays), ("shape", shape)]:
                return _build_csr(shape, *self._deserialize(arrays))
        raise StateError(f"a value has the unknown keys {sorted(encoded)}")


def _find_unknown_fields(cls: type, state: set[str], attached: set[str]) -> set[str]:
    """Return the names that a file must not set on an instance of ``cls``."""
    unknown = (state | attached) & get_cached_names(cls)  # these would bypass validation
    if not is_library_class(cls):
        return unknown
    unknown |= state - {*get_parameter_names(cls), *get_declared_fields(cls)}
    if not hasattr(cls, "get_params"):  # users may attach attributes only to estimators
        return unknown | attached
    return unknown | {
        name for name in attached if name in state or hasattr(cls, name) or is_special_name(name)
    }


def _build_csr(shape: list[int], data: Array, indices: Array, indptr: Array) -> sparse.csr_array:
    require(
        indices.dtype.kind == indptr.dtype.kind == "i",
        f"a sparse matrix needs integer indices; got {indices.dtype} and {indptr.dtype}",
    )
    require(
        len(data) == len(indices) == indptr[-1],
        f"a sparse matrix needs {indptr[-1]} values and indices; got {len(data)}, {len(indices)}",
    )
    matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _get_item[T](items: Sequence[T], index: int) -> T:
    require(
        type(index) is int and 0 <= index < len(items),
        f"a reference must be from 0 to {len(items) - 1}; got {index}",
    )
    return items[index]
