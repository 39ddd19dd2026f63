"""FrugalML's two-step strategy (Chen, Zaharia and Zou 2020), as the baseline for routing.

A base service labels each row. If its confidence is at most a threshold for that label, one add-on
service is called and its label is used. For each cost penalty, the strategy maximizes training
accuracy minus the penalty times the cost.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

COST_PENALTIES = np.geomspace(1e-4, 2, 150)  # per median price
THRESHOLD_QUANTILES = np.linspace(0, 1, 51)[1:]


class EscalationOptions(NamedTuple):
    """The options for one label of a base service.

    ``accuracy_gains`` and ``extra_costs`` are means over all rows, of shape (thresholds, services).
    """

    label: str
    thresholds: np.ndarray
    accuracy_gains: np.ndarray
    extra_costs: np.ndarray

    def compute_utilities(self, cost_penalty):
        return self.accuracy_gains - cost_penalty * self.extra_costs


def stack_outputs(outputs):
    """Return string labels and confidences, each of shape (rows, services)."""
    labels, confidences = map(np.column_stack, zip(*outputs.values()))
    return np.where(pd.isna(labels), "none", labels.astype(str)), confidences.astype(float)


def iter_escalation_options(base, labels, confidences, is_correct, prices):
    row_count = len(labels)
    for label in np.unique(labels[:, base]):
        has_label = labels[:, base] == label
        base_confidences = confidences[has_label, base]
        thresholds = np.r_[-np.inf, np.quantile(base_confidences, THRESHOLD_QUANTILES)]
        is_escalated = base_confidences <= thresholds[:, None]
        gains = is_escalated @ (is_correct[has_label] - is_correct[has_label, base, None])
        costs = np.outer(is_escalated.sum(axis=1), prices)
        yield EscalationOptions(label, thresholds, gains / row_count, costs / row_count)


def compute_two_step_frontier(train_outputs, y_train, test_outputs, y_test, prices):
    """Return the set of (mean cost, accuracy) on the test rows over all cost penalties."""
    labels, confidences = stack_outputs(train_outputs)
    test_labels, test_confidences = stack_outputs(test_outputs)
    is_correct = (labels == y_train.astype(str)[:, None]).astype(float)
    prices = np.array(prices)
    options_by_base = [
        list(iter_escalation_options(base, labels, confidences, is_correct, prices))
        for base in range(len(prices))
    ]
    points = set()
    for penalty in COST_PENALTIES / np.median(prices):
        base_utilities = [
            is_correct[:, base].mean()
            - penalty * prices[base]
            + sum(options.compute_utilities(penalty).max() for options in label_options)
            for base, label_options in enumerate(options_by_base)
        ]
        base = np.argmax(base_utilities)
        final_services = np.full(len(y_test), base)
        for options in options_by_base[base]:
            utilities = options.compute_utilities(penalty)
            threshold_index, add_on = np.unravel_index(utilities.argmax(), utilities.shape)
            is_uncertain = test_confidences[:, base] <= options.thresholds[threshold_index]
            final_services[(test_labels[:, base] == options.label) & is_uncertain] = add_on
        cost = prices[base] + np.mean(prices[final_services] * (final_services != base))
        predictions = test_labels[np.arange(len(y_test)), final_services]
        points.add((cost, np.mean(predictions == y_test.astype(str))))
    return points
