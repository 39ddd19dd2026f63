"""The members' outputs on each split of the classification protocol, which are cached."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.common.cache import cache_on_disk
from benchmarks.common.classification_protocol import iter_numeric_splits, make_pool
from benchmarks.common.peers import run_deslib_job


class OutputSplit(NamedTuple):
    """A split with each member's probabilities by name. The training outputs are out of fold."""

    X_train: np.ndarray
    y_train: np.ndarray
    train_outputs: dict[str, np.ndarray]
    X_test: np.ndarray
    y_test: np.ndarray
    test_outputs: dict[str, np.ndarray]

    def fit_selector(self, selector):
        return selector.fit(self.X_train, self.y_train, self.train_outputs)

    def select_members(self, names):
        return self._replace(
            train_outputs={name: self.train_outputs[name] for name in names},
            test_outputs={name: self.test_outputs[name] for name in names},
        )


@cache_on_disk("accuracy")
def compute_strong_pool_outputs(data_directory, dataset):
    folds, splits = StratifiedKFold(5, shuffle=True, random_state=0), []
    for X, y, X_test, y_test in iter_numeric_splits(data_directory, dataset):
        train_outputs, test_outputs = {}, {}
        for name, member in make_pool("strong"):
            train_outputs[name] = cross_val_predict(member, X, y, cv=folds, method="predict_proba")
            test_outputs[name] = member.fit(X, y).predict_proba(X_test)
        splits.append(OutputSplit(X, y, train_outputs, X_test, y_test, test_outputs))
    return splits


def load_output_splits(data_directory, dataset, pool_name):
    """Return a list of ``OutputSplit``. The simple pool is a subset of the strong one."""
    names = [name for name, _ in make_pool(pool_name)]
    splits = compute_strong_pool_outputs(data_directory, dataset)
    return [split.select_members(names) for split in splits]


def predict_with_deslib(methods, split):
    """Return the result of ``jobs.deslib_methods.predict_methods`` on an ``OutputSplit``."""
    return run_deslib_job(
        "predict_methods",
        methods,
        split.X_train,
        split.y_train,
        np.stack(list(split.train_outputs.values()), axis=1),
        split.X_test,
        np.stack(list(split.test_outputs.values()), axis=1),
    )
