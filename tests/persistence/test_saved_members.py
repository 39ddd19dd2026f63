"""`load` restores whatever `save` accepts, and scikit-learn's estimators need no `trusted=`."""

import re
import threading
from collections import OrderedDict, deque
from functools import partial

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from scipy.stats import loguniform, randint
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    metrics,
    model_selection,
    preprocessing,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators
from xgboost import XGBClassifier

from competent import DynamicClassifier, load, save
from examples import make_splits

CatBoostClassifier = pytest.importorskip("catboost").CatBoostClassifier

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING, EVIDENCE, QUERIES = (
    (pd.DataFrame(abs(X), columns=list("abcde")), y) for X, y in make_splits(2)
)
TREE = DecisionTreeClassifier(max_depth=3)
DEPTHS = {"max_depth": [1, 2]}


def make_default_classifiers():
    for name, cls in all_estimators("classifier"):
        if not re.search("Halving|Stacking|Voting|Chain|MultiOutput|Self|Passive", name):
            try:
                member = cls()
            except TypeError:
                member = cls(LogisticRegression())
            fast_settings = {
                "n_estimators": 3,
                "max_iter": 5,
                "outlier_label": "most_frequent",
                "min_categories": 20,
            }
            names = fast_settings.keys() & member.get_params().keys()
            yield member.set_params(**{name: fast_settings[name] for name in names})


TRANSFORMERS = [
    feature_selection.SelectKBest(k=3),
    feature_selection.SelectPercentile(feature_selection.chi2, percentile=60),
    feature_selection.SelectKBest(
        partial(feature_selection.mutual_info_classif, random_state=0), k=2
    ),
    feature_selection.RFECV(TREE, cv=2),
    feature_selection.SelectFromModel(TREE),
    preprocessing.SplineTransformer(),
    preprocessing.PowerTransformer(),
    preprocessing.QuantileTransformer(n_quantiles=9),
    preprocessing.KBinsDiscretizer(encode="onehot-dense"),
    preprocessing.TargetEncoder(),
    preprocessing.FunctionTransformer(np.log1p),
    preprocessing.StandardScaler().set_output(transform="pandas"),
    impute.IterativeImputer(),
    impute.KNNImputer(),
    make_union(decomposition.PCA(2), decomposition.KernelPCA(2, kernel="rbf")),
    compose.make_column_transformer(("passthrough", TRAINING[0].columns[:3])),
    compose.make_column_transformer(("passthrough", TRAINING[0].dtypes == "float64")),
    compose.make_column_transformer(
        (preprocessing.RobustScaler(), compose.make_column_selector(dtype_include=np.number))
    ),
]
SKLEARN_MEMBERS = [
    *make_default_classifiers(),
    *(make_pipeline(step, LogisticRegression()) for step in TRANSFORMERS),
    model_selection.GridSearchCV(TREE, DEPTHS, cv=2),
    model_selection.GridSearchCV(TREE, DEPTHS, scoring=["f1", "roc_auc"], refit="f1", cv=2),
    model_selection.GridSearchCV(
        TREE, DEPTHS, scoring=metrics.make_scorer(metrics.fbeta_score, beta=2)
    ),
    model_selection.RandomizedSearchCV(
        TREE, {"ccp_alpha": loguniform(1e-3, 0.1), "max_depth": randint(1, 4)}, n_iter=2
    ),
    model_selection.HalvingGridSearchCV(
        TREE, DEPTHS, cv=model_selection.RepeatedKFold(n_repeats=1, random_state=0)
    ),
    ensemble.HistGradientBoostingClassifier(max_iter=3, categorical_features=["a"]),
    ensemble.StackingClassifier([("a", TREE), ("b", GaussianNB())]),
    ensemble.VotingClassifier([("a", TREE), ("b", GaussianNB())], voting="soft"),
    calibration.CalibratedClassifierCV(SVC(), method="isotonic"),
    calibration.CalibratedClassifierCV(SVC(), method="temperature"),
    gaussian_process.GaussianProcessClassifier(2 * gaussian_process.kernels.Matern()),
    KNeighborsClassifier(algorithm="ball_tree", metric="chebyshev"),
    LogisticRegression(class_weight={False: 1, True: 3}),
]


def save_member(member, path):
    model = DynamicClassifier({"tested": member}, method="mean", cv="prefit").fit(*EVIDENCE)
    save(model, path)
    return model


@pytest.mark.parametrize(
    "member", SKLEARN_MEMBERS, ids=lambda member: " ".join(repr(member).split())[:60]
)
@pytest.mark.slow
def test_sklearn_member_loads_without_trust(member, tmp_path):
    X, y = TRAINING
    model = save_member(member.fit(X.assign(a=X["a"].round()), y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(QUERIES[0]), model.predict_proba(QUERIES[0]))
    assert loaded.estimators["tested"] is loaded.estimators_[0]


@pytest.mark.parametrize(
    "member",
    [
        LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=5, n_jobs=1),
        CatBoostClassifier(5, verbose=0, allow_writing_files=False, thread_count=1),
    ],
    ids=lambda member: type(member).__name__,
)
def test_booster_loads_with_the_types_that_the_error_lists(member, tmp_path):
    model = save_member(member.fit(*TRAINING), tmp_path / "model")
    with pytest.raises(ValueError, match="trusted=") as error:
        load(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=re.findall(r"'([\w.]+)'", str(error.value)))
    assert_array_equal(loaded.predict_proba(QUERIES[0]), model.predict_proba(QUERIES[0]))


def make_member_with(value):
    member = GaussianNB().fit(*TRAINING)
    member.extra = value
    return member


@pytest.mark.parametrize(
    "value",
    [
        pd.Index(["a", "b"], name="columns"),
        pd.MultiIndex.from_product([[1, 2], ["x", "y"]], names=["n", None]),
        pd.Series([0.5, np.nan], ["a", "b"]),
        pd.Series(pd.Categorical(["x", None], ["y", "x"], ordered=True), name=3),
        pd.DataFrame({1: [1, 2], "when": pd.to_datetime(["2020-01-02", None], utc=True)}),
        pd.array([1, None]),
        pd.CategoricalDtype(["b", "a"]),
        pd.Timestamp("2020-01-02", tz="Europe/Oslo"),
        pd.NA,
        pd.Series([1, 2, None], dtype=object),
        pd.crosstab(pd.Series(["a", "b"], name="row"), pd.Series([1, 2], name="column")),
        OrderedDict({False: 1, True: 9}),
        {(0, 1): [1.5], None: "missing", False: 0, "1": 1, 1.5: 2},
    ],
    ids=lambda value: type(value).__name__,
)
def test_member_attribute_survives_a_round_trip(value, tmp_path):
    save_member(make_member_with(value), tmp_path / "model")
    restored = load(tmp_path / "model").estimators_[0].extra
    assert type(restored) is type(value)
    assert repr(restored) == repr(value)


def make_cyclic_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "make_value",
    [
        threading.Lock,
        lambda: lambda: 1,
        lambda: (n for n in "ab"),
        lambda: deque([1]),
        make_cyclic_list,
        lambda: pd.Series([{"a": 1}, {"b": 2}]),
        lambda: pd.cut([1, 2], 2).value_counts(),
    ],
    ids=["lock", "lambda", "generator", "deque", "cycle", "dicts", "bins"],
)
def test_unrestorable_attribute_is_refused_with_the_member_name(make_value, tmp_path):
    pool = {"valid": GaussianNB().fit(*TRAINING), "tested": make_member_with(make_value())}
    model = DynamicClassifier(pool, method="mean", cv="prefit").fit(*EVIDENCE)
    with pytest.raises(ValueError, match="Member 'tested' cannot be saved"):
        save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_cv_generator_is_refused_with_a_remedy(tmp_path):
    splits = model_selection.KFold(3).split(EVIDENCE[1])
    model = DynamicClassifier([GaussianNB()], method="mean", cv=splits).fit(*EVIDENCE)
    with pytest.raises(ValueError, match=r"The model's cv cannot be saved.*as a list"):
        save(model, tmp_path / "model")
