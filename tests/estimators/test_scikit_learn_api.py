"""The estimator among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import estimator_checks as checks

from competent import REGRESSION_METHODS, DynamicClassifier, DynamicRegressor, Neighbors
from competent.classifiers import paper_a_pool
from competent.regions import Leaves
from examples import (
    METHOD_NAMES,
    fit_classifiers,
    make_classifiers,
    make_heteroscedastic,
    make_splits,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:k=.* exceeds", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def make_classifier(method, **parts):
    return DynamicClassifier(
        [LogisticRegression(), DecisionTreeClassifier()], method=method, cv=2, **parts
    )


def make_regressor(method, **parts):
    return DynamicRegressor([Ridge(), DecisionTreeRegressor()], method=method, cv=2, **parts)


def get_expected_failures(estimator):
    if not isinstance(estimator, DynamicClassifier | DynamicRegressor):
        return {}
    reason = "A weight is not a repeated row among k neighbours, or in random folds."
    return {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }


QUICK_ESTIMATORS = [make_classifier("auto", region=Leaves(n_trees=10)), make_classifier("las")]
QUICK_ESTIMATORS += [make_regressor("auto", region=Leaves(n_trees=10))]


@checks.parametrize_with_checks(QUICK_ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@checks.parametrize_with_checks(
    [
        DynamicClassifier(cv=2),
        *map(make_classifier, METHOD_NAMES),
        *(member for _, member in paper_a_pool()),
        DynamicRegressor(cv=2),
        *map(make_regressor, REGRESSION_METHODS),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks_for_every_method(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", QUICK_ESTIMATORS)
def test_column_names(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_grid_search_leaves_prefit_members_unchanged():
    training, (X, y), _ = make_splits()
    pool = fit_classifiers(*training)
    before = pickle.dumps([member for name, member in pool if name != "near"])
    model = DynamicClassifier(pool, method="las", cv="prefit")
    search = GridSearchCV(model, {"region__k": [3, 5, 9]}, error_score="raise").fit(X, y)
    assert search.best_estimator_.region_.k_ == search.best_params_["region__k"]
    assert search.best_estimator_.region_.metric == "l1"
    assert all(a is b for a, (_, b) in zip(search.best_estimator_.estimators_, pool))
    assert pickle.dumps([member for name, member in pool if name != "near"]) == before
    with pytest.raises(ValueError, match="never refits"):
        model.set_params(tree__max_depth=2)


def test_members_are_searched_by_name_inside_a_pipeline():
    (X, y), _, _ = make_splits()
    pipeline = make_pipeline(
        StandardScaler(), DynamicClassifier(make_classifiers(), method="lao", cv=3)
    )
    grid = {
        "dynamicclassifier__tree__max_depth": [1, 2],
        "dynamicclassifier__method": ["lca", "cs"],
    }
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_estimator_[-1]
    assert best.named_estimators_["tree"].get_depth() <= 2
    assert clone(best).set_params(tree=LogisticRegression()).get_params()["tree__max_iter"] == 100


def test_groups_are_routed():
    (X, y), _, _ = make_splits()
    with config_context(enable_metadata_routing=True):
        model = make_classifier("lao").set_params(cv=GroupKFold(3)).set_fit_request(groups=True)
        scores = cross_val_score(
            model, X, y, cv=GroupKFold(2), params={"groups": np.arange(150) // 5}
        )
    assert scores.min() > 0.35


def test_permutation_importance_finds_the_useful_column():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = make_classifier("lao").fit(X, X[:, 1] > 0)
    noise, useful = permutation_importance(model, X, X[:, 1] > 0, random_state=0).importances_mean
    assert useful > noise + 0.3


def test_failed_fit_leaves_model_unchanged():
    (X, y), _, (queries, _) = make_splits()
    model = make_classifier("lao").fit(X, y)
    expected = model.predict(queries)
    with pytest.raises(ValueError, match="Unknown metric"):
        model.set_params(region=Neighbors(metric="l3")).fit(X[:, :2], y)
    assert_array_equal(model.predict(queries), expected)


def test_multi_output_wrappers():
    (X, y), (X_test, y_test) = make_heteroscedastic(150), make_heteroscedastic(100, 1)
    with pytest.raises(ValueError, match="MultiOutputRegressor"):
        make_regressor("dw").fit(X, np.column_stack([y, -y]))
    multi_output = MultiOutputRegressor(make_regressor("stacking")).fit(X, np.column_stack([y, -y]))
    assert multi_output.score(X_test, np.column_stack([y_test, -y_test])) > 0.8
    for wrapper in (MultiOutputClassifier, ClassifierChain):
        labels = wrapper(make_classifier("lao")).fit(X, (X[:, :2] > 0) * 1).predict(X_test)
        assert np.mean(labels == (X_test[:, :2] > 0)) > 0.9
