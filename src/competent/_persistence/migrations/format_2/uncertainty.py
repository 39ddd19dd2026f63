"""Format 2's detectors, aggregators, policies and monitors."""

from competent._persistence.contents import Contents
from competent._persistence.migrations.renaming import Rename

RENAMES: dict[str, Rename] = {
    "Aim": Rename("DecisionRule", {"chief": "positive_class", "review": "review_cost"}),
    "ClassJury": Rename(
        "ClassificationAggregator",
        {"bonus": "label_bonus", "prior": "log_prior", "slopes": "coefficients"},
    ),
    "ErrorScales": Rename(
        "ResidualScaleModel", {"extremes": "signal_bounds", "sizes": "leaf_scales"}
    ),
    "Estimates": Rename("HeldOutEstimates"),
    "Hints": Rename("CompetencePrior", {"coordinates": "scaler", "lifts": "leaf_values"}),
    "Monitor": Rename(
        "Monitor",
        {
            "_answers": "_prediction_tests",
            "_columns": "_column_tests",
            "_errors": "_error_tests",
            "_traits": "_statistics",
            "_unlabelled": "_unlabelled_hashes",
            "_usual": "_reference_shares",
        },
    ),
    "NumberJury": Rename(
        "RegressionAggregator", {"moments": "error_moments", "n_hinted": "member_count"}
    ),
    "OddsModel": Rename(
        "ConfidenceModel",
        {
            "base": "base_log_odds",
            "by_class": "class_log_odds",
            "centres": "signal_means",
            "limits": "signal_bounds",
            "link": "link_coefficients",
            "slopes": "coefficients",
            "spreads": "signal_scales",
        },
    ),
    "Policy": Rename(
        "AcquisitionPolicy",
        {
            "needs": "node_inputs",
            "prices": "cost_penalties",
            "stakes": "class_costs",
            "targets": "successors",
        },
    ),
    "Traits": Rename(
        "DriftStatistics",
        {"commonest": "modes", "is_quantity": "is_numeric", "is_word": "is_categorical"},
    ),
    "Watch": Rename(
        "EProcess",
        {
            "alarms": "alarm_rows",
            "bands": "null_intervals",
            "levels": "significance_levels",
            "n_rows": "row_count",
            "power": "independent_share",
        },
    ),
}


def restructure(contents: Contents) -> None:
    """Drop what ``refit_missing_components`` fits again from the stored evidence.

    Format 2's detector lacks the column ranges, and its routes lack validation folds.
    """
    for router in contents.get_states("Router"):
        del router["known_promise"], router["known_novelty"]
    for route in contents.get_states("Route"):
        route["folds"] = []
