"""Compiled regressors against their estimators."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR
from xgboost import XGBRegressor

from competent import DynamicRegressor, load, save
from examples import make_heteroscedastic

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SKLEARN_REGRESSORS = [
    linear_model.Lasso(0.01),
    linear_model.HuberRegressor(),
    linear_model.PoissonRegressor(),
    linear_model.TweedieRegressor(),
    make_pipeline(StandardScaler(), LinearSVR()),
    MLPRegressor(hidden_layer_sizes=8, max_iter=30),
    make_pipeline(StandardScaler(), ensemble.ExtraTreesRegressor(5)),
    ensemble.GradientBoostingRegressor(n_estimators=9, loss="huber"),
    ensemble.HistGradientBoostingRegressor(max_iter=9),
    ensemble.HistGradientBoostingRegressor(max_iter=9, loss="poisson"),
    ensemble.VotingRegressor(
        [("a", linear_model.Ridge()), ("b", linear_model.Lasso())], weights=[2, 1]
    ),
    TransformedTargetRegressor(linear_model.Ridge(), func=np.log1p, inverse_func=np.expm1),
    TransformedTargetRegressor(linear_model.Ridge(), transformer=StandardScaler()),
]
SMALL_BOOSTER = {"n_estimators": 9, "n_jobs": 1}
BOOSTERS = [
    *(
        LGBMRegressor(objective=loss, verbose=-1, **SMALL_BOOSTER)
        for loss in ("l2", "l1", "tweedie")
    ),
    *(
        XGBRegressor(objective=f"reg:{loss}error", **SMALL_BOOSTER)
        for loss in ("squared", "absolute")
    ),
]


def assert_equivalent(member):
    queries = make_heteroscedastic(200, 2)[0] * 2
    member.fit(*make_heteroscedastic(seed=1))
    model = DynamicRegressor([member], method="mean", cv="prefit").fit(*make_heteroscedastic(150))
    assert model.compilation()["reason"].tolist() == [""]
    assert_allclose(model.predict(queries), member.predict(queries), rtol=1e-6)
    return model, queries


@pytest.mark.parametrize("member", SKLEARN_REGRESSORS, ids=lambda member: type(member).__name__)
def test_sklearn_regressors(member, tmp_path):
    model, queries = assert_equivalent(member)
    save(model, tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict(queries), model.predict(queries))


@pytest.mark.parametrize("member", BOOSTERS, ids=lambda member: type(member).__name__)
def test_boosters(member):
    assert_equivalent(member)


def test_catboost():
    regressor_class = pytest.importorskip("catboost").CatBoostRegressor
    assert_equivalent(regressor_class(9, verbose=0, thread_count=1, allow_writing_files=False))


def test_an_unsupported_link_falls_back_on_the_estimator():
    (X, y), member = (
        make_heteroscedastic(),
        LGBMRegressor(reg_sqrt=True, verbose=-1, **SMALL_BOOSTER),
    )
    model = DynamicRegressor([member], method="mean", cv=2).fit(X, y)
    assert_allclose(model.predict(X), model.estimators_[0].predict(X))
