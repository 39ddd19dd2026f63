"""Format 2's remote and precomputed members."""

from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "RemoteMember": Rename(
        "RemoteMember",
        {
            "features": "feature_indices",
            "form": "prediction_format",
            "meanings": "class_labels",
            "obstacle": "fallback_reason",
            "own_threshold": "has_custom_threshold",
            "program": "operation",
        },
    ),
    "Supplied": Rename(
        "PrecomputedPredictions",
        {
            "columns": "column_classes",
            "confident": "has_confidences",
            "dropped": "dropped_keys",
            "keys": "member_keys",
        },
    ),
}
