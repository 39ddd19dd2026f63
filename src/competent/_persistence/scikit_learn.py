"""Validation of loaded scikit-learn estimators, and their upgrade from an earlier version.

scikit-learn's compiled code follows a tree's indices without bounds checks, so every tree is
validated before any estimator can use it.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator

from competent._compat import (
    SklearnTree,
    add_categorical_attributes,
    create_tree,
    get_tree_node_dtype,
    get_tree_predictors,
    is_sklearn_tree,
)
from competent._numerics.kernels.forest import compute_tree_depths
from competent._utils.array_specs import require
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_PRESET_TESTED_VERSIONS = ["1.9", "1.10"]
"""The versions across which tests show that preset pools keep their predictions, oldest first."""
_NODE_FIELDS = {
    "left_child",
    "right_child",
    "feature",
    "threshold",
    "impurity",
    "n_node_samples",
    "weighted_n_node_samples",
    "missing_go_to_left",
}
_CATEGORICAL_NODE_FIELDS = {"split_kind", "left_cat_bitset"}  # since version 1.10
_SPLIT_KIND_LEAF, _SPLIT_KIND_NUMERIC = -1, 0
# Former defaults of parameters that are now deprecated. A refit would warn of these values.
_FORMER_DEFAULTS = {
    ("LogisticRegression", "C"): 1.0,
    ("LogisticRegression", "dual"): False,
    ("LogisticRegression", "intercept_scaling"): 1,
}


def describe_version_mismatch(saved_version: str) -> str:
    """Return a sentence without its subject."""
    return f"was saved with scikit-learn {saved_version}, and this is {sklearn.__version__}."


def are_presets_portable(saved_version: str) -> bool:
    """Whether preset members from that version are known to predict the same in this one."""
    saved, installed = _get_minor_version(saved_version), _get_minor_version(sklearn.__version__)
    tested = _PRESET_TESTED_VERSIONS
    return saved in tested and installed in tested[tested.index(saved) :]


def build_tree(
    feature_count: int,
    class_counts: list[int],
    category_counts: list[int] | None,
    stored_nodes: Array,
    values: Array,
) -> SklearnTree:
    """Validate stored nodes, and build a tree in the layout of the installed version."""
    fields = set(stored_nodes.dtype.names or ())
    require(
        fields - _CATEGORICAL_NODE_FIELDS == _NODE_FIELDS,
        f"a tree's nodes must have the fields {sorted(_NODE_FIELDS)}; got {sorted(fields)}",
    )
    nodes = np.zeros(len(stored_nodes), get_tree_node_dtype())
    for field in fields:
        nodes[field] = stored_nodes[field]
    left, right = nodes["left_child"], nodes["right_child"]
    max_depth = _validate_splits(left, right, nodes["feature"], feature_count)
    if category_counts is None:
        category_counts = [-1] * feature_count
        nodes["split_kind"] = np.where(left != -1, _SPLIT_KIND_NUMERIC, _SPLIT_KIND_LEAF)
    return create_tree(
        np.array(class_counts, np.intp),
        np.array(category_counts, np.intp),
        nodes,
        np.ascontiguousarray(values),
        max_depth,
    )


def prepare_estimators(objects: list[object], saved_version: str) -> None:
    """Upgrade and validate, in place, every estimator that ``objects`` hold."""
    for estimator in _iterate_estimators(objects):
        state = vars(estimator)
        if saved_version != sklearn.__version__:
            _upgrade_state(type(estimator), state)
        if is_sklearn_tree(tree := state.get("tree_")):
            feature_count = state["n_features_in_"]
            require(
                tree.n_features == feature_count,
                f"a tree must have n_features_in_={feature_count} features; got {tree.n_features}",
            )
        for predictors in get_tree_predictors(estimator):
            for predictor in predictors:
                _validate_tree_predictor(predictor, state["n_features_in_"])


def _get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _upgrade_state(cls: type, state: dict[str, Any]) -> None:
    """Add the parameters and attributes that the installed version expects."""
    for name, default in _get_default_parameters(cls).items():
        key = cls.__name__, name
        if name not in state or (key in _FORMER_DEFAULTS and state[name] == _FORMER_DEFAULTS[key]):
            state[name] = default
    is_tree_ensemble = "estimators_" in state and "min_samples_split" in state
    if "tree_" in state or is_tree_ensemble:
        add_categorical_attributes(state)


@cache
def _get_default_parameters(cls: type) -> dict[str, object]:
    if not cls.__module__.startswith("sklearn."):
        return {}
    return {
        name: parameter.default
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.default is not parameter.empty
    }


def _validate_splits(left: Array, right: Array, features: Array, feature_count: int) -> int:
    """Validate one tree's children and features, and return its depth."""
    split_features = features[left != -1]
    require(
        ((split_features >= 0) & (split_features < feature_count)).all(),
        f"the features of a tree must be from 0 to {feature_count - 1}",
    )
    return int(compute_tree_depths(left, right)[0])


def _validate_tree_predictor(predictor: Any, feature_count: int) -> None:
    """Validate one tree of a ``HistGradientBoosting*``."""
    nodes, bitset_count = predictor.nodes, len(predictor.raw_left_cat_bitsets)
    left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
    _validate_splits(left, nodes["right"].astype(np.int64), nodes["feature_idx"], feature_count)
    bitset_indices = nodes["bitset_idx"][(nodes["is_categorical"] > 0) & (left != -1)]
    require(
        (bitset_indices < bitset_count).all(),
        f"the bitset indices of a tree must be below {bitset_count}",
    )


def _iterate_estimators(objects: list[object]) -> Iterator[BaseEstimator]:
    """Search containers and attributes for third-party estimators. Ours validate themselves."""
    stack, visited_ids = list(objects), set()
    while stack:
        item = stack.pop()
        if id(item) in visited_ids or isinstance(
            item, type | ModuleType | FunctionType | Serializable
        ):
            continue
        visited_ids.add(id(item))
        if isinstance(item, BaseEstimator):
            yield item
        if isinstance(item, dict):
            stack.extend(item.values())
        elif isinstance(item, list | tuple):
            stack.extend(item)
        elif isinstance(item, np.ndarray) and item.dtype == object:
            stack.extend(item.ravel())
        else:
            stack.extend(getattr(item, "__dict__", {}).values())
