"""Format 2's evidence, parts and fitted methods."""

from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "BehaviorKnowledge": Rename("BehaviorKnowledge", {"present_": "present_classes_"}),
    "Best": Rename("Best", {"reach_": "tie_tolerance_"}),
    "Boundary": Rename(
        "Boundary",
        {
            "centres_": "class_centres_",
            "depths_": "sorted_depths_",
            "local_": "local_accuracy_",
            "present_": "present_classes_",
            "starts_": "label_starts_",
            "sums_": "cumulative_weights_",
        },
    ),
    "Clusters": Rename("Clusters", {"cells_": "cell_weights_"}),
    "DecisionTemplates": Rename("DecisionTemplates", {"present_": "present_classes_"}),
    "DempsterShafer": Rename("DempsterShafer", {"present_": "present_classes_"}),
    "Engine": Rename("FittedMethod", {"blueprint": "method_spec"}),
    "Evidence": Rename(
        "Evidence", {"kinship": "dependence_groups", "own_thresholds": "has_custom_thresholds"}
    ),
    "LinearStacking": Rename("LinearStacking", {"offset_": "intercept_"}),
    "Mean": Rename("Mean", {"own_thresholds_": "has_custom_thresholds_"}),
    "MetaLearner": Rename("MetaLearner", {"quadratic_": "log_odds_coefficients_"}),
    "NaiveBayes": Rename("NaiveBayes", {"present_": "present_classes_"}),
    "Parts": Rename("Parts", {"lean": "class_cost_adjustment", "shift": "label_shift"}),
    "Stacking": Rename("Stacking", {"order_": "member_order_", "present_": "present_classes_"}),
    "Winner": Rename("Winner", {"order_": "member_order_"}),
}
