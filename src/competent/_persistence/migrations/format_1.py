"""Migration from format 1, which stored each object's attributes without a declaration.

The input has format 1's type and field names, and the output format 2's. Both sets are frozen, so
they are written out here and do not follow the classes.
"""

import json

import numpy as np

from competent._persistence.contents import Contents, Json, Node
from competent._persistence.migrations import format_2
from competent._persistence.migrations.format_1_members import extract_member_objects
from competent._persistence.migrations.renaming import Rename, find_old_type_name
from competent._persistence.type_names import is_library_type_name
from competent._utils.serializable import TYPE_REGISTRY, get_declared_fields, get_parameter_names

type State = dict[str, Json]

_RENAMED_TYPES = {
    "Cascade": "Router",
    "GlobalAnswer": "Blend",
    "_Blend": "Mixture",
    "_Calls": "CompiledCalls",
    "_CompetenceFunction": "CompetenceFunction",
    "_FusionFunction": "FusionFunction",
    "_RegionFunction": "RegionFunction",
    "_SelectionFunction": "SelectionFunction",
}
_RENAMED_FIELDS = {
    "Clusters": {"members_": "cells_"},
    "Coordinates": {"units": "spreads"},
    "DynamicClassifier": {"cascade_": "router_"},
    "GlobalAnswer": {"blend_": "mixture_"},
    "Leaves": {"members_": "cells_"},
    "Outputs": {"n_classes": "width"},
    "Parts": {"tilt": "lean"},
    "Pool": {"compiled": "grouped"},
    "Selector": {"cascade_": "router_"},
    "_Calls": {"table": "values"},
}
_MODEL_PROPERTIES = "classes_ members_ costs_ region_ competence_ selection_ fusion_"
_PARTS_WITH_EVIDENCE = "Corrected LocalAccuracy LocalPrecision LocalScore Potential TrueSupport"
# Fields that format 2 derives from others, separated by spaces.
_DROPPED_FIELDS = dict.fromkeys(_PARTS_WITH_EVIDENCE.split(), "evidence_ region_") | {
    "Cascade": "blueprint engines _promise _novelty",
    "DynamicClassifier": f"{_MODEL_PROPERTIES} n_features_in_ feature_names_in_ file_habits_",
    "Engine": "reads_outputs skips_consensus",
    "Evidence": "classes class_weight spaces",
    "Forest": "is_leaf nodes depths",
    "GlobalAnswer": "space_",
    "HardnessSwitch": "counts_votes",
    "Neighbors": "n_rows_ reads_outputs",
    "Stage": "_calibration",
    "Outputs": "_first_store",
    "Pool": "classes costly uncompiled tails",
    "Schema": "is_table all_numbers",
    "Selector": _MODEL_PROPERTIES,
    "Supplied": "names classes has_probabilities teams shapes",
    "TableEncoder": "n_features_in_ dates_",
    "_Calls": "X rows",
}
# Calibrations are None, so that they are fitted again from the evidence.
_ADDED_FIELDS: dict[str, State] = {
    "Cascade": {"heeds_unlike": False}
    | dict.fromkeys(["aim", "budget", "goal", "known_fallback", "known_promise", "known_novelty"]),
    "DynamicClassifier": {"time_limit": None},
    "Evidence": {"index": None},
    "Parts": {"shift": None},
    "Schema": {"lexicons": {"dict": []}, "is_documents": False},
    "Stage": {"known_calibration": None},
}


def migrate(contents: Contents, trusted: set[str]) -> None:
    for node in contents.objects:
        node["attached"] = []
    if contents.members is not None:
        contents.members = extract_member_objects(contents, contents.members)
    # A user's subclass of one of our parts is migrated as that part. Objects that are added from
    # here on are already in format 2, and so are not in this list.
    nodes = [
        (node, find_old_type_name(node["type"], format_2.RENAMES, trusted))
        for node in contents.objects
    ]
    restructurer = _Restructurer(contents)
    for node, type_name in nodes:
        restructurer.restructure(node, type_name)
    for node, type_name in nodes:
        _apply_field_tables(node, type_name)
        _separate_user_attributes(node)


def _apply_field_tables(node: Node, type_name: str) -> None:
    renamed, dropped = (
        _RENAMED_FIELDS.get(type_name, {}),
        _DROPPED_FIELDS.get(type_name, "").split(),
    )
    if type_name in _PARTS_WITH_EVIDENCE.split() and not is_library_type_name(node["type"]):
        dropped = []  # a user's subclass may read them
    state = {
        renamed.get(field, field): value
        for field, value in node["state"].items()
        if field not in dropped
    }
    node["state"] = state | _ADDED_FIELDS.get(type_name, {})
    node["type"] = _RENAMED_TYPES.get(node["type"], node["type"])


def _separate_user_attributes(node: Node) -> None:
    """Format 1 kept the attributes that users set on our estimators among their fields."""
    rename, state = format_2.RENAMES.get(node["type"], Rename(node["type"])), node["state"]
    cls = TYPE_REGISTRY.get(rename.type_name, object)
    if hasattr(cls, "get_params"):
        declared = {*get_parameter_names(cls), *get_declared_fields(cls)}
        undeclared = [
            name for name in sorted(state) if rename.fields.get(name, name) not in declared
        ]
        node["attached"] = [[name, state.pop(name)] for name in undeclared]


class _Restructurer:
    """The changes that the tables cannot express. All fields still have format 1's names."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._tasks_by_fields: dict[str, Json] = {}

    def restructure(self, node: Node, type_name: str) -> None:
        contents, state = self.contents, node["state"]
        match type_name:
            case "DynamicClassifier":
                self._restructure_model(state)
            case "Selector":
                self._restructure_model(state)
                state["task"] = "classification"
            case "Cascade":
                cascade = {name: state.pop(name) for name in ("cheap", "threshold")}
                state["route"] = (
                    contents.add_object("Ladder", cascade) if cascade["cheap"] else None
                )
            case "Pool":
                self._restructure_pool(state)
            case "Member":
                state.update(in_ensemble=state["meanings"] is not None, program=None)
            case "Supplied":
                state["confident"] = [False] * len(state["keys"])
            case "Evidence":
                state["task"] = self._get_or_add_task(state)
                no_groups = {"groups": None, "contents": None, "block_rows": 0}
                state["kinship"] = contents.add_object("Kinship", no_groups)
            case "Outputs":
                has_output = contents.get_array(state["label_store"]) >= 0
                state["states"] = contents.add_array(has_output.astype(np.uint8))
            case "Schema":
                self._restructure_schema(state)
            case "Coordinates" if state["divisors"] is None:
                del state["divisors"]
            case "Coordinates":
                node["type"] = "Divisors"
            case "Forest":
                self._restructure_forest(state)
            case "Engine":
                self._restructure_engine(state)
            case "GlobalAnswer" if state["vote_"] is not None:
                contents.get_state(state["vote_"])["space"] = state["space_"]
            case "Leaves" if "forest_" in state:
                self._restructure_leaves(state)
            case "Mean" if "keeps_consensus" in state:
                state["own_thresholds_"] = not state.pop("keeps_consensus")
            case "Boundary" if "depths_" in state and state["position"] == "margin":
                state.update(space_=None, present_=None, centres_=None)
            case "MetaLearner" if "space_" in state:
                if state["model_"] is None and state["quadratic_"] is None:
                    state.setdefault("k_", 0)

    def _get_or_add_task(self, state: State) -> Json:
        """Objects with equal classes and class weights share one task."""
        fields = {"classes": state["classes"], "class_weight": state.get("class_weight")}
        if (key := json.dumps(fields)) not in self._tasks_by_fields:
            self._tasks_by_fields[key] = self.contents.add_object("Classification", fields)
        return self._tasks_by_fields[key]

    def _restructure_model(self, state: State) -> None:
        contents = self.contents
        state.update(global_answer=None, column_types=None, budget=None, goal=None)
        if "cascade_" not in state:  # an unfitted model among the parameters of another
            return
        cascade = contents.get_state(state["cascade_"])
        cascade["tolerance"] = state["tolerance"]
        output_source = contents.get_state(state.get("pool_") or state["supplied_"])
        output_source["task"] = self._get_or_add_task(contents.get_state(cascade["evidence"]))
        if "pool_" in state:
            state["_trained"] = contents.add_array(np.empty(0, np.uint64))
        if "file_habits_" in state:
            # Format 1 parsed "5%" as 5, and clock times as hours.
            options = dict(state["file_habits_"]["dict"])
            options.update(percent=100.0, clock_unit=3600.0, forgives=False)
            schema = contents.get_state(output_source["schema"])
            schema["notation"] = contents.add_object("Notation", options)

    def _restructure_pool(self, state: State) -> None:
        state["left_out"] = {"dict": []}
        for member, is_batched in zip(state["members"], self.contents.get_array(state["compiled"])):
            fallback_reason = "" if is_batched else "it was saved in format 1"
            self.contents.get_state(member)["obstacle"] = fallback_reason
        if "task" not in state:
            state["task"] = self._get_or_add_task(state)

    def _restructure_schema(self, state: State) -> None:
        levels = state.pop("levels")
        if isinstance(state["categories"], str):  # inside a member, both were JSON text
            categories, levels = json.loads(state["categories"]), json.loads(levels)
        else:
            levels = levels["dict"]
            categories = [
                [column, [category for category, _ in codes["dict"]]]
                for column, codes in state["categories"]["dict"]
            ]
        column_types = ["ignore" if name == "other" else name for name in state["kinds"]]
        state.update(categories={"dict": categories}, kinds=column_types, carrier=None)

        if levels_by_column := dict(levels):  # the columns that had pandas' categorical dtype
            spellings = dict(categories) | levels_by_column
            input_dtypes = {
                "library": "pandas",
                "types": [
                    "category" if column in levels_by_column else ""
                    for column in range(len(column_types))
                ],
                "spellings": {"dict": [list(item) for item in spellings.items()]},
                "nones": [],
            }
            state["carrier"] = self.contents.add_object("Carrier", input_dtypes)
        if "notation" not in state:
            defaults: State = {"names": [], "target": "", "units": {"dict": []}, "missing": []}
            defaults.update(separator=None, decimal=None, dates=None, percent=1.0, forgives=False)
            state["notation"] = self.contents.add_object("Notation", defaults)

    def _restructure_forest(self, state: State) -> None:
        nodes = self.contents.get_array(state["nodes"])
        is_split = nodes["leaf"] < 0
        splits, leaves = nodes[is_split], nodes[~is_split]
        arrays = {
            "is_split": is_split,
            "columns": splits["column"].astype(np.int32),
            "thresholds": splits["threshold"].copy(),
            "gaps_go_right": self.contents.get_array(state["gaps_go_right"])[is_split],
            "child_steps": np.diff(splits["left"], prepend=0).astype(np.int32),
            "leaf_steps": np.diff(leaves["leaf"], prepend=0).astype(np.int32),
        }
        state.update({name: self.contents.add_array(array) for name, array in arrays.items()})

    def _restructure_engine(self, state: State) -> None:
        """The global answer became a part, so the unfitted parts need one too."""
        contents = self.contents
        if (global_answer := contents.get_state(state["parts"])["global_answer"]) is not None:
            parameters = {"kernel_vote": contents.get_state(global_answer)["kernel_vote"]}
            unfitted_parts = contents.get_state(state["blueprint"])
            unfitted_parts["global_answer"] = contents.add_object("Blend", parameters)

    def _restructure_leaves(self, state: State) -> None:
        meta_features = {
            "members": state.pop("members_used_"),
            "every_class": state.pop("every_class_"),
            "space": state.pop("space_"),
            "directions": state.pop("directions_", None),
        }
        state["cues_"] = self.contents.add_object("Cues", meta_features)
