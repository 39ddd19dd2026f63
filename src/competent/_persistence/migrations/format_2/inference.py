"""Format 2's members and inference graphs.

Format 2 stored a member of the default pool as a ``Prediction`` around a tree of predictors. Each
becomes the ordinary operations that compute the same outputs.
"""

import numpy as np

from competent._persistence.contents import Contents, Json
from competent._persistence.migrations.renaming import Rename
from competent._utils.array_specs import StateError

RENAMES: dict[str, Rename] = {
    "Blank": Rename("MaskRange"),
    "Called": Rename("PythonTransform", {"n_columns": "column_count"}),
    "Checked": Rename("FiniteGuard", {"allows_gaps": "allows_missing"}),
    "CompiledCalls": Rename("BatchedSource"),
    "DeepTrees": Rename("ForestSum", {"values": "leaf_values"}),
    "Landmarks": Rename("Landmarks", {"by_column": "sparse_cross_terms"}),
    "Layers": Rename("NetworkWeights"),
    "Lookup": Rename(
        "Lookup", {"bounds": "column_offsets", "lines": "embeddings", "refused": "is_rejected"}
    ),
    "Match": Rename("MatchCategories", {"known": "categories"}),
    "Member": Rename(
        "Member",
        {
            "features": "feature_indices",
            "meanings": "class_labels",
            "obstacle": "fallback_reason",
            "own_threshold": "has_custom_threshold",
            "program": "operation",
        },
    ),
    "OwnNumbers": Rename("RawNumbers"),
    "Pool": Rename(
        "Pool",
        {
            "grouped": "is_batched",
            "left_out": "excluded_members",
            "microseconds": "microseconds_per_row",
        },
    ),
    "Slots": Rename("CategoryCodes", {"known": "categories"}),
    "Space": Rename("MetricSpace", {"coordinates": "scaler", "members": "member_indices"}),
    "Squares": Rename("SquaredDistances", {"centres": "centers"}),
    "Supports": Rename("ClassifierSupports"),
    "Trees": Rename("Trees", {"boosted": "ensemble"}),
    "Values": Rename("TableValues", {"n_columns": "column_count"}),
}


def restructure(contents: Contents) -> None:
    """Replace each ``Prediction`` with operations, and add the divisor of ``ForestSum``."""
    for state in contents.get_states("DeepTrees"):
        state["divisor"] = 1.0
    translator = _PredictorTranslator(contents)
    for node in [node for node in contents.objects if node["type"] == "Prediction"]:
        state = node["state"]
        output = translator.translate(state["model"], state["views"], state["n_classes"])
        # Overwritten in place, because members and other operations refer to it by index.
        node.update(contents.objects[output["object"]])


class _PredictorTranslator:
    """Adds operations to ``contents``. Members share the operations that read their encoder."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._source_by_key: dict[str, Json] = {}

    def translate(self, predictor: Json, encoder: Json, output_count: int) -> Json:
        """Return a reference to the operation that replaces the reference ``predictor``."""
        state = self._get_state(predictor)
        match type_name := self.contents.objects[predictor["object"]]["type"]:
            case "Layers":
                return self._add_networks([predictor], encoder, "dense")
            case "Straight":
                return self._add_networks([state["model"]], encoder, "unclipped")
            case "Bag":
                return self._add_networks(state["models"], encoder, "dense")
            case "KernelSum":
                return self._add_link(self._add_kernel_expansion(state, encoder), output_count)
            case "TreeSum":
                source = self._add_tree_features(state["view"], encoder)
                scores = self._add("Trees", source=source, ensemble=state["trees"])
                return self._add_link(scores, output_count)
            case "TreeMean":
                return self._add_forest_mean(state, encoder)
            case "Raised":
                logarithms = self.translate(state["model"], encoder, output_count)
                return self._add_exponential(logarithms, state["terms"])
        raise StateError(f"Prediction: model must be a predictor; got {type_name!r}")

    def _get_state(self, reference: Json) -> dict[str, Json]:
        return self.contents.objects[reference["object"]]["state"]

    def _add(self, type_name: str, **state: Json) -> Json:
        return self.contents.add_object(type_name, state)

    def _add_source(self, type_name: str, **state: Json) -> Json:
        key = repr(state)
        if key not in self._source_by_key:
            self._source_by_key[key] = self._add(type_name, **state)
        return self._source_by_key[key]

    def _add_features(self, encoder: Json, name: str) -> Json:
        return self._add_source("EncodedFeatures", encoder=encoder, name=name)

    def _add_tree_features(self, view: Json, encoder: Json) -> Json:
        state = self._get_state(view)
        return self._add_source(
            "TreeFeatures",
            encoder=encoder,
            target_encoder=state["targets"],
            uses_pca=state["turned"],
        )

    def _add_link(self, scores: Json, output_count: int) -> Json:
        if output_count == 1:
            return scores
        return self._add("Apply", source=scores, function="softmax")

    def _add_networks(self, networks: list[Json], encoder: Json, dense_name: str) -> Json:
        return self._add(
            "NetworkEnsemble",
            dense=self._add_features(encoder, dense_name),
            sparse=self._add_features(encoder, "sparse"),
            networks=networks,
            apply_softmax=True,
        )

    def _add_kernel_expansion(self, state: dict[str, Json], encoder: Json) -> Json:
        return self._add(
            "RadialBasisExpansion",
            dense=self._add_features(encoder, "dense"),
            sparse=self._add_features(encoder, "sparse"),
            landmarks=state["landmarks"],
            bandwidth=state["reach"],
            is_gaussian=state["is_gaussian"],
            coefficients=state["coefficients"],
            offsets=state["offsets"],
        )

    def _add_forest_mean(self, state: dict[str, Json], encoder: Json) -> Json:
        is_split = self.contents.arrays[self._get_state(state["forest"])["is_split"]["array"]]
        # A binary tree with s splits has 2 s + 1 nodes.
        tree_count = len(is_split) - 2 * int(is_split.sum())
        return self._add(
            "ForestSum",
            source=self._add_tree_features(state["view"], encoder),
            forest=state["forest"],
            leaf_values=state["values"],
            divisor=tree_count,
        )

    def _add_exponential(self, logarithms: Json, terms: Json) -> Json:
        """Add ``factor * exp(slope * min(x, cap)) + origin``, in which ``slope`` is positive."""
        factor, slope, cap, origin = self.contents.arrays[terms["array"]].tolist()
        exponents = self._add_scale(logarithms, factor=slope, high=slope * cap)
        powers = self._add("Apply", source=exponents, function="exp")
        return self._add_scale(powers, factor=factor, offset=origin)

    def _add_scale(
        self, source: Json, factor: float, offset: float = 0.0, high: float = np.inf
    ) -> Json:
        center, divisor, low, fill_value = 0.0, 1.0, -np.inf, np.nan
        terms = np.array([center, divisor, factor, offset, low, high, fill_value])[:, None]
        return self._add("Scale", source=source, terms=self.contents.add_array(terms))
