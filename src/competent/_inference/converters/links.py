"""Inverse link functions, from a model's raw scores to its predictions."""

import numpy as np

from competent._inference.graph import Operation
from competent._inference.models import Trees
from competent._inference.transforms import Apply, Scale
from competent._numerics.kernels.boosted_trees import Tree
from competent._utils.types import Array


def invert_regression_link(scores: Operation, has_log_link: bool) -> Operation:
    """Return a regressor's predictions, under a logarithmic or an identity link."""
    return Apply(scores, "exp") if has_log_link else scores


def normalize_one_vs_rest(scores: Operation) -> Operation:
    """Return the sigmoids of independent one-vs-rest scores, divided by their sum."""
    return Apply(Apply(scores, "logistic"), "shares")


def build_boosted_classifier(
    source: Operation,
    trees: list[Tree],
    base_scores: Array,
    score_factor: float = 1,
    is_one_vs_rest: bool = False,
) -> Operation:
    """Return the class probabilities of boosted trees, whose scores are times ``score_factor``."""
    is_binary = len(base_scores) == 1
    if is_binary:  # sigmoid(s) is the second component of softmax([0, s])
        trees = [tree._replace(output=1) for tree in trees]
        base_scores = np.pad(base_scores, (1, 0))
    scores: Operation = Trees(source, trees, base_scores)
    if score_factor != 1:
        scores = Scale(scores, factor=score_factor)
    if is_one_vs_rest and not is_binary:
        return normalize_one_vs_rest(scores)
    return Apply(scores, "softmax")
