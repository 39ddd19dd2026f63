"""Converters for LightGBM, XGBoost and CatBoost, which read each library's own model dump."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.converters.links import build_boosted_classifier, invert_regression_link
from competent._inference.converters.registry import converts
from competent._inference.converters.trees import widen_float32_thresholds
from competent._inference.graph import Operation
from competent._inference.guards import IntegerArrayRounding
from competent._inference.models import Trees
from competent._inference.transforms import Apply, MaskRange, Scale
from competent._numerics.kernels.boosted_trees import Tree
from competent._numerics.lightgbm_parser import parse_lightgbm_trees
from competent._utils.types import Array, Estimator

_LIGHTGBM_ZERO = float(np.float32(1e-35))  # it reads magnitudes up to this one as 0
_LIGHTGBM_LOG_LINK_OBJECTIVES = "poisson", "gamma", "tweedie"
_LIGHTGBM_OBJECTIVES = (
    *("binary", "cross_entropy", "multiclass", "multiclassova"),
    *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    *_LIGHTGBM_LOG_LINK_OBJECTIVES,
)

# The function from a regressor's margin to its prediction, by objective. None is the identity.
_XGBOOST_INVERSE_LINKS = {
    "reg:absoluteerror": None,
    "reg:pseudohubererror": None,
    "reg:quantileerror": None,
    "reg:squarederror": None,
    "reg:squaredlogerror": None,
    "count:poisson": "exp",
    "reg:gamma": "exp",
    "reg:tweedie": "exp",
    "survival:cox": "exp",
    "binary:logistic": "logistic",
    "reg:logistic": "logistic",
}
_XGBOOST_CLASSIFIER_OBJECTIVES = "binary:logistic", "multi:softprob", "multi:softmax"

_CATBOOST_REGRESSOR_LOSSES = "RMSE", "MAE", "Quantile", "Huber"
_CATBOOST_CLASSIFIER_LOSSES = "Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll"
# An oblivious tree is expanded to a full binary tree, so a large model is left to CatBoost.
_MAX_OBLIVIOUS_LEAF_VALUES = 5_000_000


def _mask_range(
    source: Operation, columns: Sequence[int] | Array | slice, low: float, high: float
) -> Operation:
    """Treat the values of ``columns`` in ``[low, high]`` as missing."""
    lows, highs = np.full((2, source.width), np.nan)
    lows[columns], highs[columns] = low, high
    return MaskRange(source, lows, highs)


# LightGBM


@converts("LGBMClassifier", "LGBMRegressor", package="lightgbm")
def _convert_lightgbm(model: Estimator, columns: TracedColumns) -> Operation:
    dump, output_count = model.booster_.model_to_string(), model.booster_.num_model_per_iteration()
    header = dump.partition("\nTree=")[0]
    objective_match = re.search(r"\nobjective=(\w+)(.*)", header)
    objective, options = objective_match.groups() if objective_match else ("custom", "")
    if objective not in _LIGHTGBM_OBJECTIVES:
        raise NotCompilable(f"its objective {objective!r} is not supported")
    if "\nis_linear=1" in dump:
        raise NotCompilable("it has linear leaves")
    if model.get_params().get("pred_early_stop"):
        raise NotCompilable("it has pred_early_stop=True")

    trees, zero_as_missing_columns = parse_lightgbm_trees(dump, output_count)
    for tree in trees:  # LightGBM reads this threshold's own value as 0, which goes right
        tree.threshold[tree.threshold == -_LIGHTGBM_ZERO] = np.nextafter(-_LIGHTGBM_ZERO, -1)
    source = _convert_lightgbm_input(model, columns)
    if len(zero_as_missing_columns):
        source = _mask_range(source, zero_as_missing_columns, -_LIGHTGBM_ZERO, _LIGHTGBM_ZERO)

    score_factor = float(options.partition("sigmoid:")[2] or 1)
    if "\naverage_output" in header:  # a random forest
        score_factor *= output_count / len(trees)
    if hasattr(model, "classes_"):
        is_one_vs_rest = objective == "multiclassova"
        base_scores = np.zeros(output_count)
        return build_boosted_classifier(source, trees, base_scores, score_factor, is_one_vs_rest)
    scores = Scale(Trees(source, trees, [0]), factor=score_factor)
    return invert_regression_link(scores, objective in _LIGHTGBM_LOG_LINK_OBJECTIVES)


def _convert_lightgbm_input(model: Estimator, columns: TracedColumns) -> Operation:
    """Return the values that LightGBM's trees read. It converts an integer array to float32."""
    if categorical_columns := columns.find_categorical_columns():
        category_lists = model.booster_.pandas_categorical
        encoded = columns.encode_ordinal(
            dict(zip(categorical_columns, category_lists, strict=True))
        )
        source = encoded.numbers()
    else:
        source = columns.numbers()
    if columns.schema.input_dtypes is None and not columns.depends_on_dtype:
        return IntegerArrayRounding(source)  # it gets the user's array, whatever its dtype
    if isinstance(columns.sample, np.ndarray) and columns.sample.dtype.kind in "iu":
        return Apply(source, "single")
    return source


# XGBoost


@converts("XGBClassifier", "XGBRFClassifier", "XGBRegressor", "XGBRFRegressor", package="xgboost")
def _convert_xgboost(model: Estimator, columns: TracedColumns) -> Operation:
    booster = model.get_booster()
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = "custom" if callable(model.objective) else learner["objective"]["name"]
    is_classifier = hasattr(model, "classes_")
    supported = _XGBOOST_CLASSIFIER_OBJECTIVES if is_classifier else _XGBOOST_INVERSE_LINKS
    if objective not in supported:
        raise NotCompilable(f"its objective {objective!r} is not supported")
    if learner["gradient_booster"]["name"] == "gblinear":
        raise NotCompilable("it has booster='gblinear'")

    trees = _convert_xgboost_trees(learner["gradient_booster"], booster.attr("best_iteration"))
    inverse_link = _XGBOOST_INVERSE_LINKS.get(objective)
    base_margin = _compute_xgboost_base_margin(learner["learner_model_param"], inverse_link)
    source = _convert_xgboost_input(model, columns, trees)
    if is_classifier:
        return build_boosted_classifier(source, trees, base_margin)
    margin = Trees(source, trees, base_margin)
    return margin if inverse_link is None else Apply(Apply(margin, inverse_link), "single")


def _convert_xgboost_trees(booster: dict[str, Any], best_iteration: str | None) -> list[Tree]:
    """Return the trees up to ``best_iteration``, with their weights if the booster is DART."""
    dump = booster.get("gbtree", booster)["model"]
    tree_count = dump["iteration_indptr"][-1 if best_iteration is None else int(best_iteration) + 1]
    weights = booster.get("weight_drop") or dump.get("weight_drop") or [1] * tree_count
    return list(map(_convert_xgboost_tree, dump["trees"][:tree_count], dump["tree_info"], weights))


def _convert_xgboost_tree(dump: dict[str, Any], output: int, weight: float) -> Tree:
    if int(dump["tree_param"]["size_leaf_vector"]) > 1:
        raise NotCompilable("it has vector leaves")
    left, right = np.array(dump["left_children"]), np.array(dump["right_children"])
    default_left = np.array(dump["default_left"])
    categorical_nodes = dump["categories_nodes"]
    segments = zip(categorical_nodes, dump["categories_segments"], dump["categories_sizes"])
    categories = {
        node: np.array(dump["categories"][start : start + size])
        for node, start, size in segments
        if left[node] >= 0
    }
    # XGBoost sends listed categories right and Tree sends them left, so the children are swapped.
    for node in categorical_nodes:
        left[node], right[node] = right[node], left[node]
        default_left[node] = 1 - default_left[node]
    # A condition is a split's threshold or a leaf's value. The test is x < threshold, in float32.
    conditions = np.array(dump["split_conditions"], np.float32)
    return Tree(
        left=left,
        right=right,
        column=np.array(dump["split_indices"]),
        threshold=widen_float32_thresholds(np.nextafter(conditions, -np.inf)),
        gaps_go_left=default_left,
        values=conditions[:, None] * np.float32(weight),
        output=output,
        categories=categories,
    )


def _compute_xgboost_base_margin(parameters: dict[str, str], inverse_link: str | None) -> Array:
    """``base_score`` is on the scale of the prediction. Margins are summed in float32."""
    base_score = np.zeros(max(int(parameters["num_class"]), 1), np.float32)
    base_score[:] = json.loads(parameters["base_score"])
    if inverse_link is None:
        return base_score
    # NumPy's float32 logarithm can be one unit off C's, which exp would magnify.
    if inverse_link == "exp":
        return np.log(base_score, dtype=np.float64).astype(np.float32)
    return -np.log(1 / base_score - 1, dtype=np.float64).astype(np.float32)


def _convert_xgboost_input(
    model: Estimator, columns: TracedColumns, trees: list[Tree]
) -> Operation:
    """Return the values that XGBoost's trees read, with NaN for all that it treats as missing."""
    # In a sparse matrix an absent entry is missing and a stored 0 is not; a table has 0 for both.
    is_sparse = sparse.issparse(columns.sample)
    if is_sparse and sparse.issparse(columns.table_sample):
        raise NotCompilable("it treats the absent entries of sparse input as missing")
    categories = _get_xgboost_categories(model.get_booster(), columns)
    source = columns.encode_ordinal(categories).build_matrix(needs_dense=True)
    for marker in np.array([model.missing, 0 if is_sparse else np.nan], np.float32):
        if not np.isnan(marker):  # every float64 that rounds to the marker is missing
            below, high = widen_float32_thresholds(
                np.array([np.nextafter(marker, -np.inf), marker])
            )
            source = _mask_range(source, slice(None), np.nextafter(below, np.inf), high)
    split_by_category = {int(tree.column[node]) for tree in trees for node in tree.categories}
    if not (code_columns := sorted(split_by_category - set(categories))):
        return source
    # It rounds a code to float32, and no negative one is a category. Trees truncate -0.5 to 0.
    numeric = columns.with_operation(source)
    codes = Apply(Apply(numeric.select(code_columns).numbers(), "single"), "floor")
    return numeric.replace_columns(code_columns, numeric.with_operation(codes)).numbers()


def _get_xgboost_categories(booster: Any, columns: TracedColumns) -> dict[int, Any]:
    """Return the training categories by column. Before 3.1, XGBoost uses those of the input."""
    categories = {
        column: columns.sample.iloc[:, column].cat.categories
        for column in columns.find_categorical_columns()
    }
    if categories and hasattr(booster, "get_categories"):
        for column, (_, stored) in enumerate(booster.get_categories(True).to_arrow() or ()):
            if stored is not None:
                categories[column] = stored.to_pylist()
    return categories


# CatBoost


class _CatBoostTree(NamedTuple):
    """Nodes in breadth-first order. A right child follows its left one."""

    left: Array  # shape (n_nodes,); -1 at a leaf
    splits: Array  # shape (n_nodes, 2): the index among the float features, and the border
    values: Array  # shape (n_nodes, n_outputs)


@converts("CatBoostClassifier", "CatBoostRegressor", package="catboost")
def _convert_catboost(model: Estimator, columns: TracedColumns) -> Operation:
    if (
        model.get_cat_feature_indices()
        or model.get_text_feature_indices()
        or model.get_embedding_feature_indices()
    ):
        raise NotCompilable("it has categorical, text or embedding features")
    loss = model.get_all_params()["loss_function"]
    is_regressor = loss.partition(":")[0] in _CATBOOST_REGRESSOR_LOSSES
    if not is_regressor and loss not in _CATBOOST_CLASSIFIER_LOSSES:
        raise NotCompilable(f"its loss_function {loss!r} is not supported")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        model.save_model(str(path), format="json")
        dump = json.loads(path.read_bytes())

    scale, bias = dump["scale_and_bias"]
    trees = _convert_catboost_trees(dump, scale)
    base_scores = np.zeros(trees[0].values.shape[1]) + (bias or 0)
    if is_regressor:
        return Trees(columns.numbers(), trees, base_scores)
    return build_boosted_classifier(
        columns.numbers(), trees, base_scores, is_one_vs_rest=loss == "MultiClassOneVsAll"
    )


def _convert_catboost_trees(dump: dict[str, Any], scale: float) -> list[Tree]:
    oblivious_trees = dump.get("oblivious_trees", ())
    if sum(len(tree["leaf_values"]) for tree in oblivious_trees) > _MAX_OBLIVIOUS_LEAF_VALUES:
        raise NotCompilable(f"its trees have more than {_MAX_OBLIVIOUS_LEAF_VALUES:,} leaf values")
    parsed_trees = [
        *map(_expand_oblivious_tree, oblivious_trees),
        *map(_flatten_nested_tree, dump.get("trees", ())),
    ]
    features = dump["features_info"]["float_features"]
    column_by_feature = np.array([feature["flat_feature_index"] for feature in features])
    missing_go_left = np.array([feature["nan_value_treatment"] != "AsTrue" for feature in features])
    trees = []
    for left, splits, values in parsed_trees:
        split_features, borders = splits[:, 0].astype(int), splits[:, 1].astype(np.float32)
        tree = Tree(
            left=left,
            right=np.where(left < 0, -1, left + 1),
            column=column_by_feature[split_features],
            threshold=widen_float32_thresholds(borders),
            gaps_go_left=missing_go_left[split_features],
            values=scale * values,
        )
        trees.append(tree)
    return trees


def _parse_split(split: dict[str, Any] | None) -> tuple[int, float]:
    """Return the feature and the border; for a leaf (None), values that are never read."""
    return (0, 0.0) if split is None else (split["float_feature_index"], split["border"])


def _expand_oblivious_tree(dump: dict[str, Any]) -> _CatBoostTree:
    """Expand a tree that has one split for each level, listed from the deepest to the root."""
    level_splits = np.array(
        [_parse_split(split) for split in [*reversed(dump["splits"] or []), None]]
    )
    level_sizes = 2 ** np.arange(len(level_splits))
    leaf_count = level_sizes[-1]
    split_count = leaf_count - 1
    left = np.r_[2 * np.arange(split_count) + 1, np.full(leaf_count, -1)]
    values = np.pad(np.reshape(dump["leaf_values"], (leaf_count, -1)), ((split_count, 0), (0, 0)))
    return _CatBoostTree(left, np.repeat(level_splits, level_sizes, axis=0), values)


def _flatten_nested_tree(root: dict[str, Any]) -> _CatBoostTree:
    nodes, left = [root], []
    for node in nodes:  # the list is the queue of a breadth-first traversal
        if "split" in node:
            left.append(len(nodes))
            nodes += [node["left"], node["right"]]
        else:
            left.append(-1)
    splits = [_parse_split(node.get("split")) for node in nodes]
    values = np.broadcast_arrays(*(np.atleast_1d(node.get("value", 0.0)) for node in nodes))
    return _CatBoostTree(np.array(left), np.array(splits), np.array(values))
