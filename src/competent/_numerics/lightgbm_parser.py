"""A parser for the trees in LightGBM's text format, as ``Booster.model_to_string`` writes it."""

import numpy as np

from competent._numerics.kernels.boosted_trees import Tree
from competent._utils.types import Array

# A split's ``decision_type`` has two flags, and above them the type of its missing values.
_CATEGORICAL_FLAG, _DEFAULT_LEFT_FLAG, _MISSING_TYPE_SHIFT = 1, 2, 2
_MISSING_TYPE_NONE, _MISSING_TYPE_ZERO = 0, 1


def parse_lightgbm_trees(text: str, score_count: int) -> tuple[list[Tree], Array]:
    """Return the trees, and the columns in which some split treats 0 as a missing value."""
    trees, zero_missing_columns = [], [np.empty(0, np.int64)]
    blocks = text.partition("\nend of trees")[0].split("\nTree=")[1:]
    for index, block in enumerate(blocks):
        fields = dict(line.split("=") for line in block.splitlines() if "=" in line)
        columns = _parse_array(fields, "split_feature")
        decision_types = _parse_array(fields, "decision_type")
        trees.append(_build_tree(fields, columns, decision_types, index % score_count))
        is_numeric = decision_types & _CATEGORICAL_FLAG == 0
        is_zero_missing = decision_types >> _MISSING_TYPE_SHIFT == _MISSING_TYPE_ZERO
        zero_missing_columns.append(columns[is_numeric & is_zero_missing])
    return trees, np.unique(np.concatenate(zero_missing_columns))


def find_set_bits(words: Array) -> Array:
    """Return the indices of the ones in a bitset of 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def _parse_array(fields: dict[str, str], name: str, dtype: type = int) -> Array:
    return np.array(fields.get(name, "").split(), dtype)


def _build_tree(
    fields: dict[str, str], columns: Array, decision_types: Array, output_index: int
) -> Tree:
    """LightGBM numbers its leaves from -1 downward. In the result they follow the splits."""
    split_count = len(columns)

    def append_leaves(split_values: Array) -> Array:
        return np.concatenate([split_values, np.full(split_count + 1, -1)])

    def parse_children(name: str) -> Array:
        children = _parse_array(fields, name)
        return append_leaves(np.where(children < 0, split_count + ~children, children))

    thresholds = _parse_array(fields, "threshold", float)
    # If a column had no missing value in training, LightGBM reads NaN as 0.
    reads_nan_as_zero = decision_types >> _MISSING_TYPE_SHIFT == _MISSING_TYPE_NONE
    is_default_left = decision_types & _DEFAULT_LEFT_FLAG > 0
    missing_go_left = np.where(reads_nan_as_zero, thresholds >= 0, is_default_left)

    categories = {}
    if categorical_splits := np.flatnonzero(decision_types & _CATEGORICAL_FLAG).tolist():
        missing_go_left[categorical_splits] = False
        boundaries = _parse_array(fields, "cat_boundaries")[1:-1]
        bitsets = np.split(_parse_array(fields, "cat_threshold", np.uint32), boundaries)
        for split in categorical_splits:  # its threshold is the index of its bitset
            categories[split] = find_set_bits(bitsets[int(thresholds[split])])

    values = np.concatenate([np.zeros(split_count), _parse_array(fields, "leaf_value", float)])
    return Tree(
        left=parse_children("left_child"),
        right=parse_children("right_child"),
        column=append_leaves(columns),
        threshold=append_leaves(thresholds),
        gaps_go_left=append_leaves(missing_go_left),
        values=values[:, None],
        output=output_index,
        categories=categories,
    )
