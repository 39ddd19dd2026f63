"""Any estimator that works alone, or in scikit-learn's ensembles, works as a member."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    BaggingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from competent import DynamicClassifier, load, save

CatBoostClassifier = pytest.importorskip("catboost").CatBoostClassifier

X, CODES = make_classification(400, 6, n_informative=4, n_classes=3, class_sep=2, random_state=0)
Y = np.array(["low", "medium", "high"])[CODES]
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=pd.Categorical(np.where(X[:, 0] > 0, "b", "a")))
CATBOOST_OPTIONS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


class HalvingTransformer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X / 2


def make_two_estimators():
    return [("a", LogisticRegression()), ("b", DecisionTreeClassifier(max_depth=3, random_state=0))]


def fit_single_member(member, X=X, y=Y, **fit_params):
    return DynamicClassifier({"member": member}, method="mean", cv=2).fit(X, y, **fit_params)


@pytest.mark.parametrize(
    "member",
    [
        XGBClassifier(n_estimators=5),
        XGBClassifier(n_estimators=500, early_stopping_rounds=2),
        make_pipeline(StandardScaler(), XGBClassifier(n_estimators=50, early_stopping_rounds=2)),
        GridSearchCV(XGBClassifier(n_estimators=5), {"max_depth": [2]}, cv=2),
        LGBMClassifier(n_estimators=500, early_stopping_rounds=2, verbose=-1),
        CatBoostClassifier(30, early_stopping_rounds=2, use_best_model=True, **CATBOOST_OPTIONS),
        StackingClassifier(make_two_estimators(), cv=2),
        make_pipeline(HalvingTransformer(), DecisionTreeClassifier()),
        LogisticRegression(class_weight={0: 1, 1: 2, 2: 1}),
    ],
    ids=lambda member: type(member).__name__,
)
@pytest.mark.parametrize("weights", [None, 1 + np.arange(300) % 2], ids=["unweighted", "weighted"])
def test_common_estimator_configurations(member, weights):
    model = fit_single_member(member, X[:300], Y[:300], sample_weight=weights)
    assert model.score(X[300:], Y[300:]) > 0.8


def test_boosters_stop_early():
    xgboost = fit_single_member(
        XGBClassifier(n_estimators=500, early_stopping_rounds=2)
    ).estimators_[0]
    lightgbm = fit_single_member(
        LGBMClassifier(n_estimators=500, early_stopping_rounds=2, verbose=-1)
    )
    assert xgboost.get_booster().num_boosted_rounds() < 200
    assert 0 < lightgbm.estimators_[0].best_iteration_ < 200


def test_index_encoded_member_handles_missing_fold_classes_and_saving(tmp_path):
    y = np.where(np.arange(len(Y)) == 0, 1, 2 * CODES)
    model = fit_single_member(XGBClassifier(n_estimators=5), y=y)
    assert model.score(X, y) > 0.9
    save(model, tmp_path / "model")
    loaded = load(
        tmp_path / "model", trusted=["xgboost.sklearn.XGBClassifier", "xgboost.core.Booster"]
    )
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "member",
    [
        CatBoostClassifier(10, cat_features=["town"], **CATBOOST_OPTIONS),
        LGBMClassifier(n_estimators=10, verbose=-1),
        XGBClassifier(n_estimators=5, enable_categorical=True),
    ],
    ids=lambda member: type(member).__name__,
)
def test_categorical_boosters_accept_strings_records_and_unseen_categories(member):
    model = clone(DynamicClassifier([member], method="mean", cv=2)).fit(FRAME, Y)
    expected = model.predict_proba(FRAME)
    assert_allclose(model.predict_proba(FRAME.astype({"town": str})), expected)
    assert_allclose(model.predict_proba(FRAME.iloc[7].to_dict()), expected[7:8])
    assert model.score(FRAME[:20].assign(town="new"), Y[:20]) > 0.7


@pytest.mark.parametrize(
    "member",
    [
        VotingClassifier(make_two_estimators(), voting="soft"),
        VotingClassifier([*make_two_estimators(), ("c", KNeighborsClassifier())], voting="soft"),
        VotingClassifier(
            [("a", make_pipeline(StandardScaler(), LogisticRegression()))], voting="soft"
        ),
        StackingClassifier(make_two_estimators(), cv=2),
        GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, cv=2),
        GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2),
        OneVsRestClassifier(LogisticRegression()),
    ],
    ids=lambda member: type(member).__name__,
)
def test_sample_weight_reaches_nested_estimators(member, tmp_path):
    unweighted_mean = fit_single_member(member).estimators_[0].predict_proba(X)[:, 0].mean()
    model = fit_single_member(member, sample_weight=np.where(Y == "high", 30, 1))
    assert model.estimators_[0].predict_proba(X)[:, 0].mean() > unweighted_mean + 0.02
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_groups_reach_nested_splitters():
    groups, splitter = np.arange(len(Y)) // 5, GroupKFold(3)
    search = GridSearchCV(LogisticRegression(), {"fit_intercept": [False, True]}, cv=splitter)
    actual = fit_single_member(search, groups=groups).estimators_[0]
    expected = clone(search).fit(X, Y, groups=groups)
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert isinstance(actual.cv, GroupKFold)
    calibrated = make_pipeline(
        StandardScaler(), CalibratedClassifierCV(make_two_estimators()[0][1], cv=splitter)
    )
    for member in (calibrated, StackingClassifier(make_two_estimators(), cv=splitter)):
        assert fit_single_member(member, groups=groups).score(X, Y) > 0.8


class FrameClassifier:
    def __init__(self):
        self.model = LogisticRegression().fit(X[:200], Y[:200])

    def predict_proba(self, X):
        frame = pd.DataFrame(self.model.predict_proba(X), columns=self.model.classes_)
        return frame[["low", "medium", "high"]]


def test_probability_frame_is_aligned_by_column_names():
    member = FrameClassifier()
    model = DynamicClassifier([member], method="mean", cv="prefit").fit(X[200:], Y[200:])
    assert_allclose(model.predict_proba(X), member.model.predict_proba(X))
    assert_allclose(model.predict_proba(X[:1]), member.model.predict_proba(X[:1]))


@pytest.mark.parametrize(
    "base_estimator", [SGDClassifier(loss="modified_huber"), LogisticRegression()]
)
def test_mean_of_bagged_members_equals_the_ensemble(base_estimator):
    bagging = BaggingClassifier(base_estimator, 8, max_features=3, random_state=0).fit(
        X[:200], Y[:200] == "low"
    )
    model = DynamicClassifier(bagging, method="mean", cv="prefit").fit(X[200:], Y[200:] == "low")
    assert_allclose(model.predict_proba(X), bagging.predict_proba(X), atol=1e-9)


def test_nan_raises_only_in_columns_that_a_linear_member_uses():
    bagging = BaggingClassifier(LogisticRegression(), 2, max_features=2, random_state=0)
    bagging.fit(X[:200], Y[:200])
    model = DynamicClassifier(bagging, method="mean", cv="prefit").fit(X[200:], Y[200:])
    for column in range(X.shape[1]):
        X_missing = np.where(np.arange(X.shape[1]) == column, np.nan, X[:5])
        if column in np.concatenate(bagging.estimators_features_):
            with pytest.raises(ValueError, match=r"member-\d.*NaN"):
                model.predict(X_missing)
        else:
            assert_allclose(model.predict_proba(X_missing), bagging.predict_proba(X[:5]))


@pytest.mark.skipif(
    "categorical_features" not in DecisionTreeClassifier().get_params(), reason="scikit-learn 1.10"
)
def test_categorical_trees_keep_their_probabilities():
    table = np.column_stack([np.arange(len(X)) % 10 * 3, X])
    y = np.isin(table[:, 0], [3, 12, 15, 27]) ^ (np.arange(len(X)) % 17 == 0)
    forest = RandomForestClassifier(5, categorical_features=[0])
    pool = [
        DecisionTreeClassifier(max_depth=1),
        DecisionTreeClassifier(categorical_features=[0]),
        forest,
    ]
    model = DynamicClassifier(pool, method="mean").fit(table, y)
    expected = np.mean([member.predict_proba(table) for member in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(table), expected)
    with pytest.raises(ValueError, match="Put it in a list"):
        DynamicClassifier(forest).fit(table, y)


def test_refitting_a_prefit_estimator_does_not_change_the_model(tmp_path):
    pool = [
        member.fit(X[:200], Y[:200])
        for member in (*dict(make_two_estimators()).values(), KNeighborsClassifier())
    ]
    model = DynamicClassifier(pool, method="lao", cv="prefit").fit(X[200:], Y[200:])
    expected = model.predict_proba(X)
    for member in pool:
        member.fit(X, Y[::-1])
    save(model, tmp_path / "model")
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(load(tmp_path / "model").predict_proba(X), expected)


@pytest.mark.parametrize("as_ensemble", [False, True])
def test_train_overlap_is_detected(as_ensemble):
    data, y = make_classification(2600, 8, flip_y=0.3, random_state=0)
    forest = RandomForestClassifier(51, random_state=0).fit(data[:600], y[:600])
    pool = forest if as_ensemble else [forest, LogisticRegression().fit(data[:600], y[:600])]
    with pytest.warns(UserWarning, match="seems to have been trained on them"):
        model = DynamicClassifier(pool, cv="prefit").fit(data[:600], y[:600])
    decision = model.decide(data[600:])
    assert decision.reliability.mean() == pytest.approx(
        (decision.label == y[600:]).mean(), abs=0.05
    )


def test_perfect_member_is_not_flagged_as_train_overlap():
    y = X[:, 0] > 0
    tree = DecisionTreeClassifier().fit(X, y)
    weak_tree = DecisionTreeClassifier().fit(X[:, ::-1][:50], y[:50])
    model = DynamicClassifier([tree, weak_tree], cv="prefit").fit(X, y)
    assert model.decide(X).reliability.mean() > 0.97
