"""Data and pools that many tests share."""

import json
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from competent import METHODS
from competent.methods import ALIASES

METHOD_NAMES = [name for name in METHODS if name not in ALIASES]
# Between them, these use the main kinds of part. `make test-slow` has the rest.
_QUICK_METHODS = "auto lca+mcb cwm knora-e des-knn rrc dews-u stacking borda".split()
parametrize_all_methods = pytest.mark.parametrize(
    "method",
    [pytest.param(n, marks=[pytest.mark.slow] * (n not in _QUICK_METHODS)) for n in METHOD_NAMES],
)
parametrize_sample_methods = pytest.mark.parametrize(
    "method", ["auto", "lao", "cwm", "knop", "dews-u", "stacking"]
)

# Twenty rows on which three members are right or wrong.
CORRECTNESS = np.array(
    [(1, 1, 1), (1, 1, 0), (1, 0, 1), (1, 0, 0), (0, 1, 1), (0, 1, 0), (0, 0, 0)], bool
)
CORRECTNESS = CORRECTNESS.repeat([8, 4, 1, 3, 1, 1, 2], axis=0)


@cache
def make_splits(n_classes=3, row_count=450, seed=0):
    """Training rows, evidence and queries, a third each, as (X, y) pairs."""
    X, y = make_classification(
        row_count,
        5,
        n_informative=4,
        n_redundant=0,
        n_classes=n_classes,
        flip_y=0.1,
        random_state=seed,
    )
    return list(zip(np.split(X, 3), np.split(y, 3)))


def make_classifiers():
    return [
        ("linear", LogisticRegression()),
        ("tree", DecisionTreeClassifier(max_depth=4, random_state=0)),
        ("bayes", GaussianNB()),
        ("near", KNeighborsClassifier(5, weights="distance")),
    ]


def fit_classifiers(X, y):
    return [(name, member.fit(X, y)) for name, member in make_classifiers()]


def predict_outputs(pool, X):
    return {name: member.predict_proba(X) for name, member in pool}


def make_heteroscedastic(row_count=400, seed=0):
    """A nonlinear target whose noise is ten times as large where the third column is positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    noise = np.where(X[:, 2] > 0, 1.0, 0.1) * rng.normal(size=row_count)
    return X, 20 + 3 * X[:, 0] + 2 * abs(X[:, 1]) + noise


def make_regressors():
    return [
        ("linear", Ridge()),
        ("tree", DecisionTreeRegressor(min_samples_leaf=4)),
        ("near", KNeighborsRegressor(5)),
    ]


def make_houses(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.uniform(40, 200, row_count).round(),
            "town": rng.choice(["Bern", "Köln", "Oslo"], row_count),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(80, size=row_count)),
        }
    )
    rate = X["town"].map({"Bern": 6000, "Köln": 3500, "Oslo": 5000})
    return X, (X["area"] * rate * np.exp(0.08 * rng.normal(size=row_count))).round(-1).to_numpy()


def make_customers(row_count=160, seed=0):
    """A frame with numbers, text, booleans, dates and missing values, and string labels."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count).astype(float),
            "income": rng.normal(3000, 900, row_count).round(2),
            "city": rng.choice(["Köln", "Paris", "São Paulo"], row_count),
            "member": rng.random(row_count) < 0.5,
            "joined": pd.Timestamp("2020-01-13")
            + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
        }
    )
    score = (X["age"] - 50) / 10 + (X["city"] == "Paris") * 2 + rng.normal(size=row_count)
    X.loc[rng.random(row_count) < 0.1, "age"] = np.nan
    X.loc[rng.random(row_count) < 0.1, "city"] = None
    return X, np.where(score > 0.5, "stay", "leave")


def make_tickets(row_count=300, seed=0):
    """A text, whose one keyword gives the class, among uninformative columns."""
    rng = np.random.default_rng(seed)
    keywords = {
        "money": "refund invoice charged",
        "login": "password locked",
        "post": "parcel late",
    }
    filler = "my the please again since monday today help is was still with our order now".split()
    y = rng.choice(list(keywords), row_count)
    texts = [
        " ".join(rng.permutation([rng.choice(keywords[c].split()), *rng.choice(filler, 5)]))
        for c in y
    ]
    return pd.DataFrame({"message": texts, "hours": rng.normal(size=row_count).round(2)}), y


def read_entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_entries(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def edit_json_entry(path, name, change):
    """Change a JSON entry of a model file in place."""
    entries = read_entries(path)
    content = json.loads(entries[name])
    change(content)
    write_entries(path, entries | {name: json.dumps(content)})


SERVICE_COSTS = {"small": 1, "useless": 2, "medium": 6, "large": 40}


def make_service_outputs(
    row_count=2000, seed=0, n_classes=3, skills=(0.8, None, 1.8, 3.2), names=SERVICE_COSTS
):
    """True classes, and each service's labels and confidences. All find the same rows hard."""
    rng = np.random.default_rng(seed)
    y, difficulty, outputs = rng.integers(n_classes, size=row_count), rng.normal(size=row_count), {}
    for name, skill in zip(names, skills):
        ease = (skill or 0) - difficulty + rng.normal(size=row_count)
        is_correct = ease + rng.logistic(size=row_count) / 2 > 0
        labels = np.where(is_correct, y, (y + rng.integers(1, n_classes, row_count)) % n_classes)
        outputs[name] = labels if skill else rng.permutation(y), 1 / (1 + np.exp(-ease))
    return y, outputs


def make_output_frame(y, outputs):
    suffixes = "label", "confidence"
    columns = {
        f"{name}_{suffix}": values
        for name, pair in outputs.items()
        for suffix, values in zip(suffixes, pair)
    }
    return pd.DataFrame(columns | {"outcome": y})


def take_outputs(outputs, rows):
    """Return some rows of what ``make_service_outputs`` gives."""
    return {
        name: (labels[rows], confidences[rows]) for name, (labels, confidences) in outputs.items()
    }


def drop_outputs(outputs, share, seed=0, names=SERVICE_COSTS):
    """Replace a random share of the labels of the named services by NaN."""
    rng, masked = np.random.default_rng(seed), {}
    for name, (labels, confidences) in outputs.items():
        is_missing = (rng.random(len(labels)) < share) & (name in names)
        masked[name] = np.where(is_missing, np.nan, labels), confidences
    return masked
