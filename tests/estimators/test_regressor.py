"""Regression: the methods against their formulas, unusual targets, and kinds of members."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.tree import DecisionTreeRegressor

from competent import (
    REGRESSION_METHODS,
    DynamicClassifier,
    DynamicRegressor,
    Neighbors,
    Remote,
    Selector,
    evaluate,
    load,
    save,
)
from examples import make_heteroscedastic, make_houses, make_regressors

TRAINING, TEST = make_heteroscedastic(), make_heteroscedastic(600, 1)


def make_member_outputs(X, y, seed):
    """Two specialists and a noisy member."""
    noise = np.random.default_rng(seed).normal(size=(3, len(y)))
    scales = np.where(X[:, 0] < 0, 0.3, 2), np.where(X[:, 0] > 0, 0.3, 2), 1.5
    return {name: y + scale * draws for name, scale, draws in zip("abc", scales, noise)}


def compute_reference_weights(method, distances, y, neighbor_outputs):
    """For one query, from its neighbours' values and the members' predictions of those."""
    weights = (
        1 / distances
        if method[-1] in "it" or method in ("ds", "dw", "dws", "dews-iv")
        else np.ones(len(y))
    )
    weights, signed_errors = weights / weights.sum(), y[:, None] - neighbor_outputs
    errors = weights @ abs(signed_errors)
    if method.startswith("lwse"):
        return nnls(neighbor_outputs * np.sqrt(weights)[:, None], y * np.sqrt(weights))[0]
    if method in ("ds", "dw", "dws"):
        limit = {"ds": errors.min(), "dw": np.inf, "dws": (errors.min() + errors.max()) / 2}
        return (errors <= limit[method]) / errors
    for member, residuals in enumerate(signed_errors.T if method == "dews-t" else ()):
        trend = np.polynomial.Polynomial.fit(distances, residuals, 1, w=np.sqrt(weights))
        if (
            weights @ (residuals - trend(distances)) ** 2
            <= 0.3 * weights @ (residuals - weights @ residuals) ** 2
        ):
            errors[member] = abs(trend(0))
    scores = errors.min() / errors
    if method.endswith("v"):
        variance = weights @ (signed_errors - weights @ signed_errors) ** 2
        scores = (
            (errors.max() - errors)
            / np.ptp(errors)
            / (1 + (variance - variance.min()) / np.ptp(variance))
        )
        scores /= scores.max()
    return np.exp(2 * scores) * (scores >= 0.5)


@pytest.mark.parametrize(
    "method", "ds dw dws dews-u dews-i dews-v dews-iv dews-t lwse-u lwse-i".split()
)
def test_local_methods_equal_their_formulas(method):
    (X, y), (X_test, y_test) = TRAINING, make_heteroscedastic(120, 1)
    train_outputs, test_outputs = (
        make_member_outputs(X, y, 0),
        make_member_outputs(X_test, y_test, 1),
    )
    actual = (
        Selector(method, task="regression").fit(X, y, train_outputs).predict(X_test, test_outputs)
    )
    member_outputs, expected = np.column_stack(list(train_outputs.values())), []
    for distances, row_outputs in zip(
        cdist(X_test / X.std(0), X / X.std(0)), zip(*test_outputs.values())
    ):
        neighbors = distances.argsort()[:10]
        expected.append(
            np.average(
                row_outputs,
                weights=compute_reference_weights(
                    method, distances[neighbors], y[neighbors], member_outputs[neighbors]
                ),
            )
        )
    assert_allclose(actual, expected, atol=1e-6)


def test_static_methods_equal_their_formulas():
    train_outputs, test_outputs = (
        make_member_outputs(*TRAINING, 0),
        pd.DataFrame(make_member_outputs(*TEST, 1)),
    )
    stack = LinearRegression(positive=True).fit(pd.DataFrame(train_outputs), TRAINING[1])
    best = min(train_outputs, key=lambda name: rmse(TRAINING[1], train_outputs[name]))
    expected = {
        "mean": test_outputs.mean(axis=1),
        "median": test_outputs.median(axis=1),
        "single-best": test_outputs[best],
    }
    for method, values in (expected | {"stacking": stack.predict(test_outputs)}).items():
        actual = (
            Selector(method, task="regression")
            .fit(None, TRAINING[1], train_outputs)
            .predict(None, test_outputs)
        )
        assert rmse(values, actual) < (0.03 if method == "stacking" else 1e-9), method


@pytest.mark.parametrize("method", REGRESSION_METHODS)
def test_every_method_explains_saves_and_is_invariant_to_unit_and_order(method, tmp_path):
    (X, y), (X_test, y_test) = make_heteroscedastic(150), make_heteroscedastic(40, 1)
    train_outputs, test_outputs = (
        make_member_outputs(X, y, 0),
        make_member_outputs(X_test, y_test, 1),
    )
    model = Selector(method, task="regression").fit(X, y, train_outputs)
    explanation, values = model.explain(X_test, test_outputs), model.predict(X_test, test_outputs)
    assert_allclose(explanation.decision.value, values)
    assert_allclose(explanation.terms.iloc[:, 1:5].sum(axis=1), values)
    assert_allclose(explanation.members["value"], pd.DataFrame(test_outputs).to_numpy().ravel())
    save(model, tmp_path / "m")
    assert_array_equal(
        load(tmp_path / "m").predict_interval(X_test, test_outputs), explanation.decision.interval
    )
    rescaled = Selector(method, task="regression").fit(
        X[::-1],
        y[::-1] * 1e-9,
        {name: outputs[::-1] * 1e-9 for name, outputs in train_outputs.items()},
    )
    actual = rescaled.predict(
        X_test, {name: outputs * 1e-9 for name, outputs in test_outputs.items()}
    )
    assert_allclose(actual * 1e9, values, atol=1e-3)


def test_auto_finds_each_specialist():
    train_outputs, test_outputs = make_member_outputs(*TRAINING, 0), make_member_outputs(*TEST, 1)
    errors = [
        rmse(
            TEST[1],
            Selector(method, task="regression")
            .fit(*TRAINING, train_outputs)
            .predict(TEST[0], test_outputs),
        )
        for method in ("auto", "stacking")
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "knora-u"}, "needs votes.*auto.*dws"),
        ({"method": "dw", "fusion": "majority"}, "Unknown fusion"),
        ({"method": "dw", "region": Neighbors(similarity=0.5)}, "needs votes"),
        ({"estimators": [LogisticRegression()]}, "Member 'logistic.*"),
        ({"estimators": "paper-a"}, "default, fast, trees"),
    ],
)
def test_classification_only_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        DynamicRegressor(**settings).fit(TRAINING[0], TRAINING[1].round())


def test_arguments_of_other_task_are_rejected():
    (X, y), train_outputs = TRAINING, make_member_outputs(*TRAINING, 0)
    with pytest.raises(ValueError, match="needs a regression target"):
        DynamicClassifier(method="dw").fit(X, y > 20)
    with pytest.raises(ValueError, match="class_weight is for classes"):
        Selector(task="regression", class_weight="balanced").fit(X, y, train_outputs)
    model = Selector("mean", task="regression").fit(X, y, train_outputs)
    for call in (
        model.predict_proba,
        model.predict_set,
        lambda *arguments: model.decide(*arguments, 0.1),
    ):
        with pytest.raises(ValueError, match="classification"):
            call(X, train_outputs)
    assert not hasattr(model, "classes_")
    for invalid_y in (np.r_[np.inf, y[1:]], np.r_[np.nan, y[1:]], np.full(len(y), "high")):
        with pytest.raises(ValueError, match="Input y contains"):
            DynamicRegressor().fit(X, invalid_y)
    with pytest.raises(ValueError, match="'a' returned NaN"):
        model.predict(X, train_outputs | {"a": np.full(len(y), np.inf)})


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e9), (1e9, 0), (1e-9, 0)])
def test_default_pool_is_invariant_to_target_unit(factor, offset):
    X, y = make_heteroscedastic(200)
    model = DynamicRegressor(cv=2).fit(X, y * factor + offset)
    assert rmse(TEST[1], (model.predict(TEST[0]) - offset) / factor) < 1


def test_rare_large_target_is_learned():
    X, y = TRAINING
    is_large = np.arange(len(y)) % 25 == 0
    model = DynamicRegressor("fast").fit(
        np.column_stack([X, is_large]), TRAINING[1] + 5000 * is_large
    )
    assert_allclose(model.predict(np.column_stack([TEST[0], np.ones(600)])).mean(), 5020, rtol=0.05)


def test_counts_are_never_negative():
    X, y = TRAINING[0], np.random.default_rng(0).poisson(np.exp(1.5 * TRAINING[0][:, 0] - 1))
    estimate = DynamicRegressor("fast").fit(X, y).decide(TEST[0])
    assert estimate.interval[~estimate.far].min() == 0 <= estimate.value[~estimate.far].min()


def test_constant_target():
    model = DynamicRegressor(cv=2).fit(TRAINING[0][:60], np.full(60, 7.5))
    assert_allclose(model.predict_interval(TRAINING[0][:5]), 7.5, atol=1e-3)


def test_mixed_table_with_text(tmp_path):
    (X, y), (X_test, y_test) = make_houses(), make_houses(100, 1)
    for frame, seed in ((X, 0), (X_test, 1)):
        words = np.random.default_rng(seed).choice(
            ["quiet", "bright", "old", "new", "lake"], (len(frame), 5)
        )
        frame["notes"] = list(map(" ".join, words))
    y, y_test = (
        target + 3e5 * frame["notes"].str.contains("lake")
        for target, frame in ((y, X), (y_test, X_test))
    )
    model = DynamicRegressor(cv=3).fit(X, y)
    assert model.score(X_test, y_test) > 0.9
    assert model.compilation()["compiled"].all()
    assert_allclose(model.predict(X_test.iloc[3].to_dict()), model.predict(X_test)[3], rtol=1e-5)
    assert (
        DynamicRegressor(cv=2).fit(X["notes"].tolist(), y).score(X_test["notes"].tolist(), y_test)
        > 0.1
    )
    save(model, tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(X_test), model.predict(X_test))


def test_wide_sparse_input(tmp_path):
    X = sparse.random_array((300, 400), density=0.05, format="csr", rng=0)
    y = X[:, :20].sum(axis=1) * 1e-9
    save(DynamicRegressor(cv=2).fit(X[:250], y[:250]), tmp_path / "m")
    assert load(tmp_path / "m").score(X[250:], y[250:]) > 0.3


def test_weights_and_time_order():
    X, y = TRAINING
    is_corrupted = np.arange(len(y)) % 3 == 0
    model = DynamicRegressor(make_regressors()[:2]).fit(
        X, y + 9 * is_corrupted, np.where(is_corrupted, 1e-4, 1)
    )
    assert abs(np.mean(model.predict(TEST[0]) - TEST[1])) < 0.3
    trend_model = DynamicRegressor(make_regressors(), method="mean", cv=TimeSeriesSplit(3)).fit(
        X, np.sort(y)
    )
    assert len(trend_model.ensemble_.evidence) == 300  # higher values are not taken for new classes


@pytest.mark.parametrize(
    "ensemble", [RandomForestRegressor(8), BaggingRegressor(Ridge(), max_features=3)]
)
def test_ensemble_is_expanded_into_members(ensemble):
    ensemble.set_params(random_state=0).fit(*make_heteroscedastic(seed=2))
    model = DynamicRegressor(ensemble, method="mean", cv="prefit").fit(*TRAINING)
    assert model.compilation()["compiled"].all()
    assert_allclose(model.predict(TEST[0]), ensemble.predict(TEST[0]))


@pytest.mark.parametrize(
    "member", [DecisionTreeRegressor(), RandomForestRegressor(20, random_state=0)]
)
@pytest.mark.parametrize("as_pool", [False, True])
def test_train_overlap_does_not_narrow_intervals(member, as_pool):
    member.fit(*TRAINING)
    pool = member if as_pool and hasattr(member, "estimators_") else [member]
    with pytest.warns(UserWarning, match="trained on them"):
        model = DynamicRegressor(pool, method="mean", cv="prefit").fit(*TRAINING)
    assert model.decide(TEST[0]).score(TEST[1])["inside"] > 0.87


def test_reasons_are_in_target_unit():
    X, y = TRAINING
    model = DynamicRegressor([Ridge(0)], method="mean").fit(X, y)
    slopes, explanation = model.estimators_[0].coef_, model.explain(TEST[0][:20])
    assert_allclose(explanation.reasons, (TEST[0][:20] - X.mean(axis=0)) * slopes, atol=0.15)
    assert model.column_importance().idxmax() == 0
    assert "chiefly x0" in repr(explanation) and "local error" in repr(explanation)
    assert "rmse" in DynamicRegressor(make_regressors()).fit(X, y).trusted_where()


def test_evaluate_scores_as_scikit_learn_does():
    cv, members = (
        KFold(3, shuffle=True, random_state=0),
        [make_regressors()[0], make_regressors()[2]],
    )
    evaluation = evaluate(
        *TRAINING, members, task="regression", methods=["dw"], cv=cv, scoring="mae"
    )
    for name, member in [*members, ("dw", DynamicRegressor(members, method="dw"))]:
        expected = cross_val_score(member, *TRAINING, cv=cv, scoring="neg_mean_absolute_error")
        assert_allclose(evaluation.scores[name], expected)
    assert_allclose(
        evaluation.table.loc["dw", "rmse"], rmse(evaluation.truth, evaluation.predictions["dw"])
    )
    assert evaluation.interval.shape == (400, 2)
    with pytest.raises(ValueError, match="Unknown metric"):
        evaluate(*TRAINING, members, task="regression", scoring="f1")


def test_rare_large_values_count_toward_the_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    claims = np.where(rng.random(1000) < 0.02, 50, 1) * 1000 * np.exp(0.2 * X[:, 0])
    model = DynamicRegressor("fast").fit(X, claims)
    assert_allclose(model.predict(rng.normal(size=(3000, 3))).mean(), claims.mean(), rtol=0.15)


@pytest.mark.parametrize("pool", ["fast", {"line": Ridge()}])
def test_trend_is_extrapolated(pool):
    rng = np.random.default_rng(0)
    area = rng.uniform(50, 200, (400, 1))
    model = DynamicRegressor(pool).fit(area, 3000 * area[:, 0] + rng.normal(0, 2e4, 400))
    estimate = model.decide([[300.0]])
    assert estimate.far.all() and estimate.interval[0, 0] < 9e5 < estimate.interval[0, 1]
    assert_allclose(estimate.value, 9e5, rtol=0.08)


def test_recalibration_follows_multiplicative_shift():
    model = DynamicRegressor("fast").fit(*TRAINING)
    before = model.predict(TEST[0][300:])
    model.recalibrate(TEST[0][:300], 1.5 * TEST[1][:300])
    assert 1.35 < np.polyfit(before, model.predict(TEST[0][300:]), 1)[0] < 1.8


def test_intervals_widen_when_remote_member_fails_or_diverges():
    state = {"factor": 1}

    def compute_target(rows):
        return 3 * rows[:, 0] + np.where(rows[:, 1] > 0.8, 4 * np.sin(3 * rows[:, 2]), 0)

    def call_service(rows):
        return compute_target(np.asarray(rows)) * state["factor"]

    rng = np.random.default_rng(11)
    X = rng.normal(size=(5000, 4))
    y = compute_target(X) + rng.normal(0, 0.3, 5000)
    pool = {"cheap": Ridge(), "paid": Remote(call_service, retries=0)}
    model = DynamicRegressor(pool, costs={"paid": 1}, budget=0.1).fit(X[:1000], y[:1000])
    called_rows = 1000 + np.flatnonzero(model.decide(X[1000:]).called[:, 1])
    for state["factor"], min_coverage in [(np.nan, 0.82), (100, 0.7)]:
        with warnings.catch_warnings(action="ignore"):
            assert model.decide(X[called_rows]).score(y[called_rows])["inside"] > min_coverage
