"""Format 2's estimators, ensembles and calibrators."""

import numpy as np

from competent._persistence.contents import Contents, Json
from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "Calibration": Rename("ClassificationCalibrator", {"results": "held_out"}),
    "DynamicClassifier": Rename(
        "DynamicClassifier", {"_trained": "_training_keys", "router_": "ensemble_"}
    ),
    "DynamicRegressor": Rename(
        "DynamicRegressor", {"_trained": "_training_keys", "router_": "ensemble_"}
    ),
    "Results": Rename("HeldOutLabels", {"priority": "selection_score"}),
    "Route": Rename(
        "RoutingPolicy",
        {
            "engines": "subset_methods",
            "has_method": "ends_with_method",
            "hints": "competence_prior",
            "is_alone": "keeps_member_label",
            "jury": "aggregator",
            "policy": "acquisition_policy",
            "seats": "input_indices",
            "shift": "label_shift",
            "teams": "member_subsets",
        },
    ),
    "Router": Rename("FittedEnsemble", {"aim": "decision_rule", "route": "policy"}),
    "Selector": Rename("Selector", {"router_": "ensemble_", "supplied_": "precomputed_"}),
    "Spread": Rename(
        "RegressionCalibrator",
        {"members": "member_indices", "results": "held_out", "scales": "scale_model"},
    ),
}


def restructure(contents: Contents) -> None:
    """Flatten each router's stage, and give each route a calibrator.

    ``refit_missing_components`` later fits the detector, the folds, and the policy that replaces a
    cascade (a ``Ladder``) from format 1.
    """
    for route in contents.get_states("Route"):
        route["calibrator"] = _add_calibrator(contents, route.pop("models"), route.pop("results"))
    for router in contents.get_states("Router"):
        stage = contents.objects[router.pop("last")["object"]]["state"]
        router.update(method=stage["engine"], calibrator=stage["known_calibration"])
        router.update(detector=None, fallback_policy=None)
        for name in ("heeds_unlike", "known_detector", "known_fallback"):
            router.pop(name, None)
        if router["route"] and contents.objects[router["route"]["object"]]["type"] == "Ladder":
            router["route"] = None


def _add_calibrator(contents: Contents, models: Json, results: Json) -> Json:
    """``models`` is a list of confidence models, or one residual scale model."""
    if isinstance(models, list):
        return contents.add_object("Calibration", {"models": models, "results": results})
    no_members = contents.add_array(np.empty(0, np.int64))
    state = {"scales": models, "results": results, "members": no_members, "space": None}
    return contents.add_object("Spread", state)
