"""Audit of a skops schema, before any object in it is constructed.

skops trusts a name in every node kind and does not look at an object's attributes. Three further
rules keep a file from choosing what is called, at load or at prediction:

1. A name appears only in its node kinds (``allowlist``).
2. No attribute can be mistaken for a method. Functions are inert data until a member calls the
   parameter that holds one.
3. Attributes that scikit-learn uses as a method name or a path have harmless values.

A name in ``trusted=`` is exempt from all three.
"""

import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable

from competent._persistence.allowlist import BUNCH, EXTENSION_CLASSES, is_allowed
from competent._persistence.contents import Json
from competent._persistence.type_names import import_by_name
from competent._utils.array_specs import require

_PREDICTION_METHOD = "auto|decision_function|predict|predict_log_proba|predict_proba"
# Found by reading every getattr, attrgetter, open and check_memory in scikit-learn 1.10. A value
# must be None or match the pattern. Keys lack the underscores of fitted and private attributes.
_RESTRICTED_ATTRIBUTES = {
    "chain_method": _PREDICTION_METHOD,
    "response_method": _PREDICTION_METHOD,
    "stack_method": _PREDICTION_METHOD,
    "importance_getter": r"[^_.][^.]*(\.[^_.][^.]*)*",  # a path of public attributes
    "input": "content|file",  # with "filename", a vectorizer opens each document as a path
    "memory": "(?!)",  # joblib writes to this directory, and unpickles what it finds there
}
_PARAMETER_GRIDS = {"param_grid", "param_distributions"}
_WRAPPER_ATTRIBUTES = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__"}
_CALLABLE_KINDS = {"FunctionNode", "MethodNode", "PartialNode", "TypeNode"}
_NONE_NODE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
}


class _PolicyViolation(Exception):
    """A node needs ``trusted=`` although its name is allowed. The message gives the reason."""


def get_node_name(node: Json) -> str:
    return f"{node['__module__']}.{node['__class__']}"


def _get_node_kind(node: Json) -> str:
    require(isinstance(node["__loader__"], str), "a skops node has no loader")
    return node["__loader__"]


class SchemaAudit:
    """Collects the names in a schema, and edits its nodes so that skops builds what was audited.

    Attributes
    ----------
    names : set of str
        Every name in the schema.
    untrusted : dict of str to str
        The names that need ``trusted=``, each with a reason, or "" if it is not on the allowlist.
    """

    def __init__(self, nodes: Iterable[Json], is_trusted: Callable[[str], bool]) -> None:
        self.names: set[str] = set()
        self.untrusted: dict[str, str] = {}
        self._is_trusted = is_trusted
        self._types_by_id: dict[object, tuple[str, str]] = {}
        for node in nodes:
            self._audit_node(node)

    def _audit_node(self, node: Json) -> None:
        name, kind = get_node_name(node), _get_node_kind(node)
        self._check_structure(node, name, kind)
        self.names.add(name)
        if kind == "MethodNode":  # skops trusts a bound method under a name of its own
            name = f"{name}.{node['content']['func']}"
            self.names.add(name)
        if self._is_trusted(name):
            return
        if not is_allowed(name, kind):
            self.untrusted.setdefault(name, "")
            return
        try:
            self._check_content(node, name, kind)
        except _PolicyViolation as violation:
            self.untrusted[name] = str(violation)

    def _check_structure(self, node: Json, name: str, kind: str) -> None:
        """Require what holds for every schema that skops writes."""
        # skops substitutes the first node with the same __id__, whatever the later one contains.
        if (node_id := node.get("__id__")) is not None:
            first_type = self._types_by_id.setdefault(node_id, (name, kind))
            require(first_type == (name, kind), "skops nodes of different types share an __id__")
        if kind == "DictNode":  # each key type is called with its key
            key_types = _detach(node["key_types"])
            require(
                _get_node_kind(key_types) == "ListNode"
                and all(_get_node_kind(item) == "TypeNode" for item in key_types["content"]),
                "the key_types of a skops DictNode are not a list of types",
            )
        elif kind == "DTypeNode":  # it returns the attribute dtype of its content
            require(
                _get_node_kind(node["content"]) == "NdArrayNode",
                "the content of a skops DTypeNode is not an array",
            )

    def _check_content(self, node: Json, name: str, kind: str) -> None:
        if kind == "ObjectNode" and name not in EXTENSION_CLASSES:
            self._check_object(name, _get_attributes(node.get("content") or dict(_NONE_NODE)))
        elif name == BUNCH:  # its items are also its attributes
            for key, value in _get_items(node).items():
                if is_special_name(key) or self._is_untrusted_callable(value):
                    raise _PolicyViolation(f"has an item {key} that could be called as a method")
        elif kind == "PartialNode":
            if not _get_attributes(node["content"]["namespace"]).keys() <= _WRAPPER_ATTRIBUTES:
                raise _PolicyViolation("has attributes that could be called as methods")
        elif kind == "DefaultDictNode":
            factory = node["content"]["default_factory"]
            if _get_node_kind(factory) != "TypeNode" and self._is_untrusted_callable(factory):
                raise _PolicyViolation("has a default_factory that is not a type")

    def _check_object(self, class_name: str, attributes: dict[str, Json]) -> None:
        for attribute, value in attributes.items():
            if is_special_name(attribute) or (
                self._is_untrusted_callable(value)
                and not _may_hold_callable(import_by_name(class_name), attribute)
            ):
                raise _PolicyViolation(
                    f"has an attribute {attribute} that could be called as a method"
                )
            if attribute == "memory" and not self._is_trusted_object(value):
                attributes[attribute] = dict(_NONE_NODE)  # a cache, so no result depends on it
            elif attribute in _PARAMETER_GRIDS:  # a refit sets these on the search's estimator
                for grid in _flatten_sequences(value):
                    for parameter, candidates in _get_items(_detach(grid)).items():
                        self._check_restricted_value(parameter, candidates)
            else:
                self._check_restricted_value(attribute, value)

    def _check_restricted_value(self, attribute: str, value: Json) -> None:
        parameter = attribute.strip("_").rpartition("__")[2]
        if parameter in _PARAMETER_GRIDS:
            raise _PolicyViolation(f"sets the grid of a nested search through {attribute}")
        if (pattern := _RESTRICTED_ATTRIBUTES.get(parameter)) is None:
            return
        for item in _flatten_sequences(value):
            kind = _get_node_kind(item)
            if kind == "JsonNode":
                literal = json.loads(_detach(item)["content"])
                is_allowed = literal is None or re.fullmatch(pattern, str(literal)) is not None
            else:  # arrays, sets and even a Pipeline can yield strings; a function cannot
                is_allowed = kind in _CALLABLE_KINDS or self._is_trusted_object(item)
            if not is_allowed:
                raise _PolicyViolation(f"has a value of {attribute} that selects a method or file")

    def _is_trusted_object(self, node: Json) -> bool:
        return _get_node_kind(node) == "ObjectNode" and self._is_trusted(get_node_name(node))

    def _is_untrusted_callable(self, node: Json) -> bool:
        name, kind = get_node_name(node), _get_node_kind(node)
        if self._is_trusted(name):
            return False
        if kind == "ObjectNode" and is_allowed(name, kind):  # scorers and kernels are callable
            return any("__call__" in vars(base) for base in import_by_name(name).__mro__)
        return kind in _CALLABLE_KINDS


def is_special_name(attribute: str) -> bool:
    """NumPy reads ``__array_interface__`` and others from the instance, not from its class."""
    return attribute.startswith("__") and attribute.endswith("__")


@functools.cache
def _may_hold_callable(cls: type, attribute: str) -> bool:
    """True for a constructor parameter, and for fitted or private state that hides no method."""
    constructors = (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base))
    if any(attribute in inspect.signature(function).parameters for function in constructors):
        return True
    is_state = attribute.startswith("_") or attribute.endswith("_")
    return is_state and not any(attribute in vars(base) for base in cls.__mro__)


def _detach(node: Json) -> Json:
    """Remove the ``__id__``, so that skops builds this node and not another with the same id."""
    node.pop("__id__", None)
    return node


def _flatten_sequences(node: Json) -> list[Json]:
    if _get_node_kind(node) not in ("ListNode", "TupleNode"):
        return [node]
    return [leaf for item in _detach(node)["content"] for leaf in _flatten_sequences(item)]


def _get_attributes(state: Json) -> dict[str, Json]:
    """Return the mutable attribute nodes of an object's state, which is a dict or None."""
    if _get_node_kind(_detach(state)) == "JsonNode" and state["content"] == "null":
        return {}
    return _get_items(state)


def _get_items(node: Json) -> dict[str, Json]:
    """Return the value nodes of a dict whose keys are exactly the strings in the schema."""
    if _get_node_kind(node) == "DictNode":
        key_types = {get_node_name(item) for item in node["key_types"]["content"]}
        has_null = any("\0" in key for key in node["content"])  # numpy.str_ strips trailing nulls
        if key_types <= {"builtins.str", "numpy.str_"} and not has_null:
            return node["content"]
    raise _PolicyViolation("has state that is not a dict with string keys")
