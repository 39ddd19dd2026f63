"""The workloads of the speed benchmarks. A workload is a data shape with a prefit pool."""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common.classification_protocol import load_dataset


class DataShape(NamedTuple):
    dataset: str
    evidence_row_count: int
    feature_count: int


class Workload(NamedTuple):
    """Fitted members, the evidence ``X`` and ``y``, and the rows to predict."""

    members: list
    X: np.ndarray
    y: np.ndarray
    queries: np.ndarray


class Timings(NamedTuple):
    """Seconds to fit, per row of a batch, and for a single row."""

    fit: float
    batch_row: float
    single_row: float


POOL_NAMES = ["10 trees", "100 trees", "50 linear", "mixed"]
SMALLEST_SHAPE = DataShape("synthetic", 2_000, 4)
MAGIC_SHAPE = DataShape("magic", 10_000, 10)
DATA_SHAPES = [
    SMALLEST_SHAPE,
    DataShape("synthetic", 100_000, 8),
    MAGIC_SHAPE,
    DataShape("letter", 10_000, 16),
    DataShape("synthetic", 20_000, 32),
    DataShape("synthetic", 10_000, 200),
]
TRAIN_ROW_COUNT, QUERY_COUNT = 3000, 5000
LINEAR_SAMPLE_SIZE = 600
PEER_LATENCY_ROW_COUNT = 9


def load_workload(data_directory, shape, pool_name):
    """Return a ``Workload`` whose features are standardized by the evidence's statistics."""
    evidence = slice(TRAIN_ROW_COUNT, TRAIN_ROW_COUNT + shape.evidence_row_count)
    row_count = evidence.stop + QUERY_COUNT
    if shape.dataset == "synthetic":
        X, y = make_classification(
            row_count,
            shape.feature_count,
            n_informative=min(shape.feature_count * 3 // 4, 40),
            n_redundant=shape.feature_count // 8,
            flip_y=0.05,
            random_state=0,
        )
    else:
        table, y = load_dataset(data_directory, shape.dataset)
        rows = np.random.default_rng(0).permutation(len(y))[:row_count]
        X, y = table.to_numpy(float)[rows], y[rows]
    X = (X - X[evidence].mean(axis=0)) / X[evidence].std(axis=0)
    members = fit_pool(pool_name, X[:TRAIN_ROW_COUNT], y[:TRAIN_ROW_COUNT])
    return Workload(members, X[evidence], y[evidence], X[evidence.stop :])


def fit_pool(pool_name, X, y):
    """Return the fitted members of one of ``POOL_NAMES``. Homogeneous pools are bagged."""
    if pool_name == "mixed":
        members = [
            LogisticRegression(max_iter=300),
            LinearDiscriminantAnalysis(),
            GaussianNB(),
            DecisionTreeClassifier(max_depth=8, random_state=0),
            RandomForestClassifier(20, max_depth=10, random_state=0),
            MLPClassifier((32,), max_iter=50, random_state=0),
        ]
        return [member.fit(X, y) for member in members]
    member_count, family = pool_name.split()
    rng, members = np.random.default_rng(0), []
    for seed in range(int(member_count)):
        if family == "trees":
            member, sample_size = DecisionTreeClassifier(max_depth=8, random_state=seed), len(y)
        else:
            member, sample_size = LogisticRegression(max_iter=50), LINEAR_SAMPLE_SIZE
        rows = rng.integers(len(y), size=sample_size)
        members.append(member.fit(X[rows], y[rows]))
    return members


def predict_member_probabilities(members, X):
    """Return each member's probabilities by name, as ``Selector`` and deskit take them."""
    return {f"m{index}": member.predict_proba(X) for index, member in enumerate(members)}
