"""Format 2's trees, stacking models and type adapters."""

from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "Boosted": Rename(
        "BoostedTrees",
        {
            "gaps_go_left": "missing_go_left",
            "outputs": "output_indices",
            "start": "base_scores",
            "values": "leaf_values",
        },
    ),
    "Forest": Rename(
        "Forest",
        {
            "child_steps": "child_deltas",
            "gaps_go_right": "missing_go_right",
            "leaf_steps": "leaf_deltas",
        },
    ),
    "LinearBlend": Rename("NonNegativeBlend", {"offset": "intercept", "slopes": "coefficients"}),
    "LinearStack": Rename("LogisticStacker", {"offsets": "intercepts", "slopes": "coefficients"}),
    "Pairs": Rename("Pairs", {"form": "dict_type"}),
    "Pandas": Rename(
        "Pandas", {"arrow": "arrow_bytes", "form": "pandas_type", "plain": "object_columns"}
    ),
}
