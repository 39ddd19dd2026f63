"""The data sets, splits, preprocessing and pools of the classification benchmarks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

DATASETS = """adult banana bank-marketing breast-cancer-wisconsin bupa churn clouds eeg-eye-state
electricity german-numeric heart-statlog ionosphere magic mammography page-blocks pendigits
phoneme pima ring satimage segment sick sonar spambase twonorm vehicle waveform
wine-quality-white""".split()
HELD_OUT_DATASETS = """german glass letter new-thyroid nursery optdigits shuttle splice texture
wine""".split()
# For the default pool. No choice in its design was made on the "kept out" data sets.
PLAIN_DATASETS = {
    "design": """adult bank-marketing churn eeg-eye-state electricity ionosphere magic page-blocks
    phoneme pima satimage spambase vehicle wine-quality-white""".split(),
    "kept out": "german glass letter nursery optdigits splice texture".split(),
}
MIXED_DATASETS = {
    "design": """mixed/amazon-access mixed/bird-strikes mixed/flight-delays mixed/midwest-survey
    text/clinc150 text/sst2 text/trec6""".split(),
    "kept out": "mixed/coupon mixed/open-payments mixed/vehicle-class text/banking77".split(),
}
POOL_NAMES = ["simple", "strong"]
MIN_CLASS_SIZE = 20
MIN_HOLDOUT_ROW_COUNT = 3000  # smaller data sets are cross-validated
TRAIN_FRACTION, MAX_TRAIN_ROW_COUNT = 0.6, 4000
MAX_Z_SCORE = 8


class Split(NamedTuple):
    X_train: np.ndarray | pd.DataFrame
    y_train: np.ndarray
    X_test: np.ndarray | pd.DataFrame
    y_test: np.ndarray


def load_dataset(data_directory, dataset):
    """Return the raw features and the class indices, without classes under ``MIN_CLASS_SIZE``."""
    table = pd.read_csv(Path(data_directory) / f"{dataset}.csv.gz")
    class_sizes = table.groupby("class")["class"].transform("size")
    table = table[class_sizes >= MIN_CLASS_SIZE].reset_index(drop=True)
    return table.drop(columns="class"), np.unique(table["class"], return_inverse=True)[1]


def split_holdout(y, max_test_row_count):
    """Return the training and test indices of one stratified split."""
    train_size = min(MAX_TRAIN_ROW_COUNT, int(TRAIN_FRACTION * len(y)))
    train, test = train_test_split(
        np.arange(len(y)), train_size=train_size, stratify=y, random_state=0
    )
    return train, test[:max_test_row_count]


def make_split_indices(y):
    """Return (train, test) index pairs: five folds of a small data set, else one holdout split."""
    if len(y) < MIN_HOLDOUT_ROW_COUNT:
        return list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    return [split_holdout(y, max_test_row_count=5000)]


def load_raw_split(data_directory, dataset):
    """Return one holdout ``Split`` of frames without preprocessing."""
    X, y = load_dataset(data_directory, dataset)
    train, test = split_holdout(y, max_test_row_count=10_000)
    return Split(X.iloc[train], y[train], X.iloc[test], y[test])


def impute_and_standardize(X, train):
    """Impute medians, standardize and clip ``X``, with the statistics of the rows ``train``."""
    X = np.where(np.isnan(X), np.nanmedian(X[train], axis=0), X)
    deviations = X[train].std(axis=0)
    z_scores = (X - X[train].mean(axis=0)) / np.where(deviations > 1e-12, deviations, 1)
    return z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def iter_numeric_splits(data_directory, dataset):
    """Yield each ``Split`` as one-hot encoded, imputed and standardized arrays."""
    table, y = load_dataset(data_directory, dataset)
    encoded = pd.get_dummies(table).to_numpy(float)
    for train, test in make_split_indices(y):
        X = impute_and_standardize(encoded, train)
        yield Split(X[train], y[train], X[test], y[test])


def make_pool(pool_name):
    """Return the (name, unfitted classifier) pairs of the "simple" or the "strong" pool."""
    members = [
        ("qda", QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1, tol=1e-12)),
        ("lda", LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
        ("logistic", LogisticRegression(max_iter=500)),
        ("bayes", GaussianNB()),
        ("tree", DecisionTreeClassifier(min_samples_leaf=10, random_state=0)),
        ("neighbors", KNeighborsClassifier(7, weights="distance")),
    ]
    if pool_name == "strong":
        members += [
            ("forest", ExtraTreesClassifier(60, random_state=0)),
            ("boosting", HistGradientBoostingClassifier(max_iter=50, random_state=0)),
        ]
    return members
