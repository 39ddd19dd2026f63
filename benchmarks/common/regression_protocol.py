"""The data sets, split, preprocessing and pool of the regression benchmarks."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from benchmarks.common.classification_protocol import Split, impute_and_standardize

# No choice in the design was made on the "kept out" data sets.
DATASETS = {
    "design": """abalone airfoil ames-housing aquatic-toxicity beijing-pm25 bike-hourly
    california-housing concrete cran-check-times forest-fires fuel-economy
    garment-productivity""".split(),
    "kept out": """appliances-energy biomass chicago-ridership communities-crime fish-toxicity
    power-plant seoul-bike wine-quality""".split(),
}
MAX_TRAIN_ROW_COUNT, MAX_TEST_ROW_COUNT = 3000, 10_000
MAX_CATEGORY_COUNT = 50  # a non-numeric column with more values is taken for a date or a text


def load_raw_split(data_directory, dataset):
    """Return a ``Split`` of frames without preprocessing, with up to half the rows to train on."""
    table = pd.read_csv(Path(data_directory) / "regression" / f"{dataset}.csv.gz")
    X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)
    order = np.random.default_rng(0).permutation(len(y))
    train_size = min(len(y) // 2, MAX_TRAIN_ROW_COUNT)
    train, test = order[:train_size], order[train_size:][:MAX_TEST_ROW_COUNT]
    return Split(X.iloc[train], y[train], X.iloc[test], y[test])


def load_numeric_split(data_directory, dataset):
    """Return the same split as one-hot encoded, imputed and standardized arrays."""
    X_train, y_train, X_test, y_test = load_raw_split(data_directory, dataset)
    columns = [
        name
        for name, column in X_train.items()
        if column.dtype.kind in "iuf" or column.nunique() <= MAX_CATEGORY_COUNT
    ]
    encoded = pd.get_dummies(pd.concat([X_train, X_test])[columns]).to_numpy(float)
    train_size = len(y_train)
    X = impute_and_standardize(encoded, slice(train_size))
    return Split(X[:train_size], y_train, X[train_size:], y_test)


def make_pool():
    """Return (name, unfitted regressor) pairs."""
    return [
        ("ridge", RidgeCV(np.logspace(-3, 3, 13))),
        ("neighbors", KNeighborsRegressor(7, weights="distance")),
        ("tree", DecisionTreeRegressor(min_samples_leaf=10, random_state=0)),
        ("forest", ExtraTreesRegressor(60, random_state=0)),
        ("boosting", HistGradientBoostingRegressor(max_iter=50, random_state=0)),
    ]
