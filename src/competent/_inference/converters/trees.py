"""Converters for scikit-learn's trees, forests and boosters."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from competent._compat import (
    SklearnTree,
    get_baseline_scores,
    get_category_counts,
    get_preprocessor,
    get_tree_nodes,
    get_tree_predictors,
    predict_initial_scores,
)
from competent._inference.batching import UnpackedForest
from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.converters.links import build_boosted_classifier, invert_regression_link
from competent._inference.converters.registry import convert_transformer, converts
from competent._inference.graph import Operation
from competent._inference.guards import FiniteGuard
from competent._inference.models import Trees
from competent._inference.transforms import Apply
from competent._numerics.kernels.boosted_trees import Tree
from competent._numerics.kernels.forest import floor_to_float32
from competent._numerics.lightgbm_parser import find_set_bits
from competent._numerics.scores import encode_one_hot, normalize_rows
from competent._utils.types import Array, Estimator

_TREE_CLASSIFIERS = "DecisionTreeClassifier", "ExtraTreeClassifier"
FORESTS = (
    *_TREE_CLASSIFIERS,
    "DecisionTreeRegressor",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
)
"""The class names of forests and of single trees, which are treated as forests of one."""

# From scikit-learn 1.10: the ``split_kind`` of a node that lists its categories in a bitset, and
# the (shift, multiplier) rounds of the hash with which other categorical nodes assign them.
_BITSET_SPLIT = 1
_HASH_ROUNDS = (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)


def widen_float32_thresholds(thresholds: Array) -> Array:
    """Return the largest float64 values that round to the float32 ``thresholds``.

    Then ``x <= result`` is equivalent to ``float32(x) <= thresholds``, and no input is rounded.
    """
    with np.errstate(over="ignore"):
        midpoints = (thresholds.astype(np.float64) + np.nextafter(thresholds, np.inf)) / 2
        rounds_up = midpoints.astype(np.float32) > thresholds
        return np.where(rounds_up, np.nextafter(midpoints, -np.inf), midpoints)


def has_categorical_splits(model: Estimator) -> bool:
    return bool(np.any(getattr(model, "is_categorical_", None)))


def _get_sklearn_trees(model: Estimator) -> list[SklearnTree]:
    return [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]


def build_unpacked_forest(model: Estimator, source: Operation) -> UnpackedForest:
    """Return the prediction of one of ``FORESTS`` that has no categorical splits."""
    return UnpackedForest(source, _get_sklearn_trees(model), hasattr(model, "classes_"))


def _build_validated_input(model: Estimator, columns: TracedColumns) -> Operation:
    return FiniteGuard(columns.numbers(), get_tags(model).input_tags.allow_nan)


def _convert_sklearn_tree(tree: SklearnTree, node_values: Array, output: int = 0) -> Tree:
    """scikit-learn compares float32 inputs with float64 thresholds."""
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=widen_float32_thresholds(floor_to_float32(tree.threshold)),
        gaps_go_left=tree.missing_go_to_left,
        values=node_values,
        output=output,
    )


@converts(*FORESTS)
def _convert_forest(model: Estimator, columns: TracedColumns) -> Operation:
    if not has_categorical_splits(model):
        return build_unpacked_forest(model, _build_validated_input(model, columns)).pack()
    if not is_classifier(model):
        raise NotCompilable("it is a regression forest with categorical splits")
    return _convert_categorical_forest(model, columns)


def _convert_categorical_forest(model: Estimator, columns: TracedColumns) -> Operation:
    # The model's preprocessor outputs the categorical features first.
    output_order = np.argsort(~model.is_categorical_, kind="stable")
    column_by_feature = np.argsort(output_order)
    trees = []
    for sklearn_tree in _get_sklearn_trees(model):
        nodes = get_tree_nodes(sklearn_tree)
        categories = {
            node: _find_left_categories(nodes[node], get_category_counts(model))
            for node in np.flatnonzero(nodes["split_kind"] > 0).tolist()
        }
        tree = _convert_sklearn_tree(sklearn_tree, normalize_rows(sklearn_tree.value[:, 0]))
        split_columns = column_by_feature[tree.column.clip(0)]  # a leaf has a negative feature
        trees.append(tree._replace(column=split_columns, categories=categories))
    encoded = convert_transformer(get_preprocessor(model), columns).numbers()
    source = FiniteGuard(encoded, allows_missing=True)
    return Apply(Trees(source, trees, np.zeros(len(model.classes_))), "shares")


def _find_left_categories(node: Any, category_counts: Array) -> Array:
    """Return the codes that a categorical node sends to its left child."""
    if node["split_kind"] == _BITSET_SPLIT:
        return find_set_bits(node["left_cat_bitset"])
    seed = node["left_cat_bitset"][0]
    hashes = np.arange(category_counts[node["feature"]], dtype=np.uint32) ^ seed
    for shift, multiplier in _HASH_ROUNDS:
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(multiplier)
    return np.flatnonzero(hashes & 1)


@converts("GradientBoostingClassifier", "GradientBoostingRegressor")
def _convert_gradient_boosting(model: Estimator, columns: TracedColumns) -> Operation:
    if model.init not in (None, "zero"):
        raise NotCompilable("its init is an estimator")
    base_scores = predict_initial_scores(model, np.zeros((1, len(columns)), np.float32))[0]
    trees = [
        _convert_sklearn_tree(tree.tree_, model.learning_rate * tree.tree_.value[:, 0], output)
        for stage in model.estimators_
        for output, tree in enumerate(stage)
    ]
    source = _build_validated_input(model, columns)
    if is_regressor(model):
        return Trees(source, trees, base_scores)
    score_factor = 2 if model.loss == "exponential" else 1  # its score is half the log-odds
    return build_boosted_classifier(source, trees, base_scores, score_factor)


@converts("AdaBoostClassifier")
def _convert_adaboost(model: Estimator, columns: TracedColumns) -> Operation:
    """SAMME: a tree adds its weight to the class it predicts, and subtracts it from the others."""
    class_count, total_weight = len(model.classes_), model.estimator_weights_.sum()
    trees = []
    for estimator, weight in zip(model.estimators_, model.estimator_weights_):
        if type(estimator).__name__ not in _TREE_CLASSIFIERS or has_categorical_splits(estimator):
            raise NotCompilable("its base estimator is not a decision tree on numeric features")
        is_predicted = encode_one_hot(estimator.tree_.value[:, 0].argmax(axis=1), class_count)
        votes = np.where(is_predicted, 1, -1 / (class_count - 1))
        node_values = weight / total_weight / (class_count - 1) * votes
        trees.append(_convert_sklearn_tree(estimator.tree_, node_values))
    scores = Trees(_build_validated_input(model, columns), trees, np.zeros(class_count))
    return Apply(scores, "softmax")


@converts("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
def _convert_histogram_boosting(model: Estimator, columns: TracedColumns) -> Operation:
    base_scores = get_baseline_scores(model)
    trees = [
        _convert_histogram_tree(predictor, output)
        for stage in get_tree_predictors(model)
        for output, predictor in enumerate(stage)
    ]
    source = convert_transformer(get_preprocessor(model), columns).numbers()
    if is_regressor(model):
        has_log_link = model.loss in ("poisson", "gamma")
        return invert_regression_link(Trees(source, trees, base_scores), has_log_link)
    return build_boosted_classifier(source, trees, base_scores)


def _convert_histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    is_split = nodes["is_leaf"] == 0
    categories = {
        node: find_set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        for node in np.flatnonzero(is_split & (nodes["is_categorical"] > 0)).tolist()
    }
    return Tree(
        left=np.where(is_split, nodes["left"].astype(int), -1),
        right=np.where(is_split, nodes["right"].astype(int), -1),
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        gaps_go_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        output=output,
        categories=categories,
    )
