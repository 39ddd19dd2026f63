"""Format 2's presets, encoders and the parts of ``auto``."""

import numpy as np

from competent._persistence.contents import Contents, Json
from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "BinnedNaiveBayes": Rename("BinnedNaiveBayes", {"lows_": "minima_", "spans_": "ranges_"}),
    "Blend": Rename(
        "Blend", {"mixture_": "combiner_", "tiers_": "tier_weights_", "vote_": "kernel_model_"}
    ),
    "Cues": Rename(
        "MetaFeatures", {"every_class": "uses_all_classes", "members": "member_indices"}
    ),
    "Fisher": Rename("Fisher", {"slopes_": "weights_"}),
    "KernelFit": Rename("KernelRegressors", {"surfaces": "expansions"}),
    "Leaves": Rename("Leaves", {"cells_": "cell_weights_", "cues_": "meta_features_"}),
    "Levels": Rename("CategoryLevels", {"numbers": "codes"}),
    "Mixture": Rename(
        "ProbabilityCombiner",
        {
            "greedy": "greedy_weights",
            "offsets": "pooling_intercepts",
            "present": "present_classes",
            "slopes": "pooling_weights",
            "stack": "stacker",
        },
    ),
    "NearestNeighbors": Rename("NearestNeighbors", {"truth_": "one_hot_labels_"}),
    "Parzen": Rename("Parzen", {"truth_": "one_hot_labels_"}),
    "PresetClassifier": Rename("PresetClassifier", {"program": "graph"}),
    "PresetRegressor": Rename("PresetRegressor", {"program": "graph"}),
    "Scales": Rename(
        "NumericScaler",
        {
            "gappy": "indicator_columns",
            "middles": "medians",
            "spreads": "scales",
            "turning": "projection",
            "varied": "varying_columns",
        },
    ),
    "Surface": Rename("KernelExpansion", {"axes": "metric", "rate": "gamma"}),
    "TargetCodes": Rename("TargetEncoder"),
    "Terms": Rename("HashedTfidf", {"keys": "hashes", "rarity": "idf"}),
    "Views": Rename(
        "FeatureEncoder",
        {
            "counted": "discrete_columns",
            "leveled": "level_column_indices",
            "scales": "numeric_scaler",
            "wordings": "text_encoders",
        },
    ),
    "Wording": Rename("TextEncoder", {"terms": "vectorizer", "topics": "svd_components"}),
}


def restructure(contents: Contents) -> None:
    for state in contents.get_states("Views"):
        state["sparse_scaler"] = None
    for state in contents.get_states("Surface"):
        state["is_gaussian"] = False
        state["intercepts"] = contents.add_array(np.array([state.pop("base")], np.float64))
    for state in contents.get_states("KernelVote"):
        _extract_kernel_expansion(contents, state)


def _extract_kernel_expansion(contents: Contents, vote: dict[str, Json]) -> None:
    """Move a kernel vote's arrays into a ``KernelExpansion``, multiplied by its ``scale``."""
    # The landmarks were columns, multiplied by -2, above a row of ones and one of squared norms.
    lifted_landmarks, coefficients, intercepts = (
        contents.arrays[vote.pop(name)["array"]] for name in ("landmarks", "coefficients", "base")
    )
    inverse_temperature = vote.pop("scale")
    expansion = {
        "landmarks": contents.add_array(np.ascontiguousarray(lifted_landmarks[:-2].T / -2)),
        "gamma": vote.pop("gamma"),
        "is_gaussian": True,
        "coefficients": contents.add_array(inverse_temperature * coefficients),
        "intercepts": contents.add_array(inverse_temperature * intercepts),
        "metric": None,
    }
    vote["expansion"] = contents.add_object("KernelExpansion", expansion)
