"""``competent methods``: list the registered methods of a task."""

import pandas as pd

from competent._cli.console import print_json, print_table
from competent._data.tasks.base import TaskName
from competent.methods import get_methods


def run_methods(task_name: TaskName, as_json: bool) -> None:
    methods = get_methods(task_name)
    records = [
        {"name": name, "description": method.description, "source": method.source}
        for name, method in methods.items()
    ]
    if not as_json:
        print_table(pd.DataFrame(records))
        return
    point_prediction_name = {"classification": "labels", "regression": "numbers"}[task_name]
    for record, method in zip(records, methods.values()):
        for part_name, part in method.parts.items():
            record[part_name] = " ".join(repr(part).split())  # scikit-learn wraps a long repr
        record["needs"] = "probabilities" if method.needs_probabilities else point_prediction_name
    print_json(records)
