"""Compiled classifiers against their estimators, on seeded edge cases."""

import warnings

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, linear_model, naive_bayes, preprocessing, svm
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from xgboost import XGBClassifier

from competent import DynamicClassifier, compiling, load, save
from competent._data.table import Table
from competent._inference.graph import sort_topologically
from competent._inference.inputs import CategoryCodes

CatBoostClassifier = pytest.importorskip("catboost").CatBoostClassifier

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Found unknown categories"
)
TOWNS = np.array([f"town {name}" for name in "abcdefghijklmnopqrst"], object)


def make_numeric(seed, class_count, has_missing=False, row_count=400):
    """Return normal, skewed, integer and mostly zero columns, and their labels."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, 5))
    X[:, 1] = np.exp(X[:, 1])
    X[:, 2] = generator.integers(9, size=row_count)
    X[:, 3] = X[:, 3].clip(0)
    noise = generator.normal(size=row_count) / 2
    scores = X[:, 0] * X[:, 4] + np.sin(2 * X[:, 2]) + X[:, 3] + noise
    y = np.digitize(scores, np.quantile(scores, np.arange(1, class_count) / class_count))
    if has_missing:
        column_count = 5 if seed > 1 else 4  # the last column has them only in the queries
        X[:, :column_count][generator.random((row_count, column_count)) < 0.15] = np.nan
    return X, y


def make_frame(seed, class_count, dtype="category"):
    """The evidence (seed 1) lacks some training towns, and the queries (seed 2) have new ones."""
    X, y = make_numeric(seed, class_count, has_missing=True)
    generator, town_count = np.random.default_rng(seed), [13, 9, 20][min(seed, 2)]
    towns = TOWNS[(y * 3 + generator.integers(12, size=len(y))) % town_count]
    towns[generator.random(len(y)) < 0.1] = np.nan
    plans = np.array(["?", "gold", "basic"], object)[(y + (X[:, 0] > 1)) % 3]
    categorical = pd.DataFrame({"town": towns, "plan": plans}).astype(dtype)
    floors, is_old = generator.integers(4, size=len(y)), (y > 0) ^ (X[:, 3] > 0)
    numeric = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "floor": floors, "old": is_old})
    return numeric.join(categorical), y


def make_splits(make_data, *arguments):
    """Return the training pair, the evidence pair and the queries."""
    training, evidence, (queries, _) = (make_data(seed, *arguments) for seed in range(3))
    return training, evidence, queries


def assert_equivalent(member, evidence, queries, expected=None):
    model = DynamicClassifier([member], method="mean", cv="prefit").fit(*evidence)
    assert model.compilation()["reason"].tolist() == [""]
    with warnings.catch_warnings(action="ignore"):
        if expected is None and hasattr(member, "predict_proba"):
            expected = member.predict_proba(queries)
        elif expected is None:
            expected = member.predict(queries)[:, None] == member.classes_
    if not model.pool_.is_batched[0]:  # so that no row can fall back on the estimator
        model.pool_.members[0].estimator = None
    actual = model.predict_proba(queries)
    assert_allclose(actual, expected / expected.sum(axis=1, keepdims=True), rtol=0, atol=1e-6)
    for size in (1, 7, 150):
        assert_array_equal(model.predict_proba(queries[:size]), actual[:size])
    if isinstance(queries, pd.DataFrame):
        records = queries.to_dict("records")
        assert_array_equal([model.predict_proba(record)[0] for record in records], actual)


def make_lightgbm(**parameters):
    return LGBMClassifier(
        **{"n_estimators": 25, "min_child_samples": 4, "verbose": -1} | parameters
    )


def make_xgboost(**parameters):
    return XGBClassifier(**{"n_estimators": 25, "n_jobs": 1} | parameters)


def make_catboost(**parameters):
    silent = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return CatBoostClassifier(15, **silent, **parameters)


def make_histogram_boosting(**parameters):
    return ensemble.HistGradientBoostingClassifier(max_iter=15, min_samples_leaf=4, **parameters)


ACCEPTING_MISSING = {
    "lightgbm": make_lightgbm(),
    "lightgbm codes": make_lightgbm(categorical_column=[2], min_data_per_group=3),
    "lightgbm zeros": make_lightgbm(zero_as_missing=True),
    "lightgbm no missing": make_lightgbm(use_missing=False),
    "lightgbm dart": make_lightgbm(boosting_type="dart"),
    "lightgbm forest": make_lightgbm(boosting_type="rf", subsample=0.6, subsample_freq=1),
    "lightgbm stumps": make_lightgbm(min_child_samples=500),
    "lightgbm many bins": make_lightgbm(
        max_bin=400, min_data_in_bin=1, n_estimators=120, num_leaves=63
    ),
    "lightgbm deep": make_lightgbm(
        num_leaves=400, min_child_samples=0, min_data_in_bin=1, n_estimators=3
    ),
    "xgboost": make_xgboost(),
    "xgboost pruned": make_xgboost(tree_method="exact", gamma=2),
    "xgboost dart": make_xgboost(booster="dart", rate_drop=0.3, n_estimators=8),
    "xgboost marker": make_xgboost(missing=0),
    "xgboost forest": make_xgboost(n_estimators=2, num_parallel_tree=4, subsample=0.7),
    "catboost": make_catboost(),
    "catboost missing last": make_catboost(nan_mode="Max", depth=3),
    "catboost lossguide": make_catboost(grow_policy="Lossguide"),
    "histogram": make_histogram_boosting(),
    "histogram codes": make_histogram_boosting(categorical_features=[2]),
    "forest": make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(9)),
    "imputed": make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression()),
    "scaled": make_pipeline(preprocessing.MinMaxScaler(clip=True), make_xgboost()),
    "vote": ensemble.VotingClassifier(
        [("a", make_histogram_boosting()), ("b", make_xgboost())], voting="soft", weights=[1, 3]
    ),
}
REJECTING_MISSING = {
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=12),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=12),
    "log loss": linear_model.SGDClassifier("log_loss", alpha=0.1),
    "huber": linear_model.SGDClassifier("modified_huber", alpha=0.1),
    "svm": make_pipeline(preprocessing.RobustScaler(), svm.LinearSVC()),
    "ridge": make_pipeline(preprocessing.MaxAbsScaler(), linear_model.RidgeClassifier()),
    "lda": make_pipeline(PCA(3, whiten=True), LinearDiscriminantAnalysis()),
    "qda": QuadraticDiscriminantAnalysis(reg_param=0.01),
    "gaussian": naive_bayes.GaussianNB(),
    "bernoulli": naive_bayes.BernoulliNB(binarize=0.5),
    "counts": make_pipeline(preprocessing.Binarizer(), naive_bayes.MultinomialNB()),
    "complement": make_pipeline(
        preprocessing.FunctionTransformer(np.abs), naive_bayes.ComplementNB()
    ),
    "categorical": make_pipeline(preprocessing.Binarizer(), naive_bayes.CategoricalNB()),
    "relu": MLPClassifier((20, 9), max_iter=30),
    "tanh": MLPClassifier(7, "tanh", max_iter=30),
    "logistic": MLPClassifier(7, "logistic", max_iter=30),
    "union": make_pipeline(make_union(TruncatedSVD(2), SelectKBest(k=2)), make_lightgbm()),
    "search": GridSearchCV(naive_bayes.GaussianNB(), {"var_smoothing": [0.1, 1]}, cv=2),
}


def fit_seeded(member, X, y):
    member = clone(member)
    seeds = [name for name in member.get_params() if name.endswith("random_state")]
    with warnings.catch_warnings(action="ignore"):
        return member.set_params(**dict.fromkeys(seeds, 0)).fit(X, y)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", ACCEPTING_MISSING | REJECTING_MISSING)
def test_numeric_input(name, class_count):
    training, evidence, queries = make_splits(make_numeric, class_count, name in ACCEPTING_MISSING)
    member = fit_seeded((ACCEPTING_MISSING | REJECTING_MISSING)[name], *training)
    # Many thresholds are training values, or differ from them by a rounding error.
    near_thresholds = [training[0] * (1 + step) for step in (0, -4e-8, 4e-8)]
    assert_equivalent(
        member, evidence, np.vstack([queries, *near_thresholds[: 1 if "codes" in name else 3]])
    )


@pytest.mark.parametrize(
    ("member", "class_count"),
    [
        (make_lightgbm(objective="multiclassova", sigmoid=0.7), 3),
        (make_lightgbm(sigmoid=2), 2),
        (make_catboost(loss_function="MultiClassOneVsAll"), 3),
        (ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=9), 2),
    ],
)
def test_non_default_link_functions(member, class_count):
    training, evidence, queries = make_splits(make_numeric, class_count)
    assert_equivalent(fit_seeded(member, *training), evidence, queries)


@pytest.mark.parametrize("make_booster", [make_lightgbm, make_xgboost, make_catboost])
def test_early_stopping_uses_the_best_iteration(make_booster):
    (X, y), evidence, queries = make_splits(make_numeric, 3)
    member = make_booster(learning_rate=0.9, early_stopping_rounds=4)
    with warnings.catch_warnings(action="ignore"):
        member.fit(
            X, y, eval_set=[evidence], **{"verbose": False} if make_booster is make_xgboost else {}
        )
    assert (member.best_iteration if make_booster is make_xgboost else member.best_iteration_) < 14
    assert_equivalent(member, evidence, queries)


def make_encoding_pipeline(encoder, final_step, **parameters):
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    parts = (encoder, ["plan", "floor", "town", "old"]), (numeric, ["b", "a"])
    return make_pipeline(make_column_transformer(*parts, **parameters), final_step)


ORDINAL_ENCODER = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
PIPELINES = {
    "one-hot": make_encoding_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()),
    "infrequent": make_encoding_pipeline(
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=6, drop="if_binary"),
        MLPClassifier(8, max_iter=20),
    ),
    "sparse": make_encoding_pipeline(
        OneHotEncoder(handle_unknown="ignore"), make_xgboost(), sparse_threshold=1
    ),
    "ordinal": make_encoding_pipeline(ORDINAL_ENCODER, ensemble.ExtraTreesClassifier(7)),
    "target": make_encoding_pipeline(TargetEncoder(), make_lightgbm()),
    "imputed": make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="most_frequent"), ORDINAL_ENCODER), ["town"]),
            (SimpleImputer(strategy="constant", add_indicator=True), ["plan", "town"]),
            ("passthrough", make_column_selector(dtype_include="number")),
        ).set_output(transform="pandas"),
        make_column_transformer((ORDINAL_ENCODER, [1, 2]), remainder="passthrough"),
        make_histogram_boosting(),
    ),
}


@pytest.mark.parametrize("dtype", ["category", "str", object])
@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(name, dtype):
    training, evidence, queries = make_splits(make_frame, 3, dtype)
    assert_equivalent(fit_seeded(PIPELINES[name], *training), evidence, queries)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "member",
    [
        make_lightgbm(min_data_per_group=3, cat_smooth=1),
        make_xgboost(enable_categorical=True),
        make_xgboost(enable_categorical=True, max_cat_to_onehot=30),
        make_histogram_boosting(),
    ],
)
def test_categorical_splits(member, class_count):
    (X, y), evidence, queries = make_splits(make_frame, class_count)
    member = fit_seeded(member, X, y)
    seen_towns = queries["town"].cat.set_categories(X["town"].cat.categories)
    assert_equivalent(
        member, evidence, queries, member.predict_proba(queries.assign(town=seen_towns))
    )


@pytest.mark.parametrize(
    "forest_class", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier]
)
def test_forests_with_categorical_splits(forest_class):
    if "categorical_features" not in forest_class().get_params():
        pytest.skip("scikit-learn 1.9 has none")
    training, evidence, queries = make_splits(make_frame, 2)
    assert_equivalent(
        fit_seeded(forest_class(7, categorical_features="from_dtype"), *training), evidence, queries
    )


@pytest.mark.parametrize("final_step", [LogisticRegression(), naive_bayes.BernoulliNB()])
def test_sparse_input(final_step):
    X = sparse.random_array((300, 200), density=0.05, format="csr", rng=0)
    y = np.arange(300) % 3
    member = fit_seeded(make_pipeline(preprocessing.MaxAbsScaler(), final_step), X[:100], y[:100])
    assert_equivalent(member, (X[100:200], y[100:200]), X[150:])


def test_columns_that_the_table_ignores_or_reads_as_numbers():
    def add_code_columns(X):
        zips = [f"0{2130 + floor}" for floor in X["floor"]]
        return X[["old"]].assign(order_id=np.arange(400) * 3, zip=zips)

    (X, y), (X_evidence, y_evidence), queries = make_splits(make_frame, 2)
    encoder = make_column_transformer((OneHotEncoder(), ["zip"]), remainder="passthrough")
    member = fit_seeded(make_pipeline(encoder, make_lightgbm()), add_code_columns(X), y)
    assert_equivalent(member, (add_code_columns(X_evidence), y_evidence), add_code_columns(queries))


class Uncompiled(LogisticRegression):
    pass


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("fit_marker", [None, np.nan])
@pytest.mark.parametrize("imputes", [True, False])
def test_none_and_nan_are_equivalent_in_frames(is_compiled, fit_marker, imputes):
    def set_marker(X, marker):
        return X.assign(town=X["town"].where(X["town"].notna(), marker))

    (X, y), (queries, _) = make_frame(0, 3, object), make_frame(2, 3, object)
    steps = [SimpleImputer(missing_values=fit_marker, strategy="most_frequent")] * imputes
    encoder = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    final_step = LogisticRegression() if is_compiled else Uncompiled()
    member = make_pipeline(make_column_transformer((encoder, ["town"])), final_step)
    model = DynamicClassifier([member], method="mean", cv=2).fit(set_marker(X, fit_marker), y)
    assert model.compilation()["compiled"].item() == is_compiled
    expected, missing_row = (
        model.estimators_[0].predict_proba(set_marker(queries, fit_marker)),
        queries["town"].isna().argmax(),
    )
    for rows in (
        set_marker(queries, None),
        set_marker(queries, np.nan),
        queries.astype({"town": "str"}),
    ):
        assert_allclose(model.predict_proba(rows), expected, atol=1e-9)
        for row in (rows[missing_row : missing_row + 1], rows.to_dict("records")[missing_row]):
            assert_allclose(model.predict_proba(row)[0], expected[missing_row], atol=1e-9)


@pytest.mark.parametrize(
    "scaler", [StandardScaler(), preprocessing.MinMaxScaler(), preprocessing.RobustScaler()]
)
def test_float32_rounding_matches_the_estimator(scaler):
    (X, y), (X_evidence, y_evidence), queries = make_splits(make_numeric, 2)
    X, X_evidence, queries = (rows.round(1).astype(np.float32) for rows in (X, X_evidence, queries))
    assert_equivalent(
        fit_seeded(make_pipeline(scaler, make_xgboost()), X, y), (X_evidence, y_evidence), queries
    )


def test_values_that_a_dtype_conversion_would_round():
    generator = np.random.default_rng(0)
    times, y = (
        1_700_000_000 + generator.integers(10**5, size=(3000, 2)),
        generator.integers(2, size=3000),
    )
    assert_equivalent(
        fit_seeded(make_lightgbm(), times[:300], y[:300]), (times[300:600], y[300:600]), times
    )
    X = pd.DataFrame({"rate": np.float32([0.1, 0.3])[y], "shop": 2**60 + 1000 * y})[:300]
    member = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model = DynamicClassifier([member], method="mean", cv=2).fit(X, y[:300])
    assert model.compilation()["compiled"].item()
    record = {"rate": 0.3, "shop": 2**60 + 1}
    expected = model.estimators_[0].predict_proba(pd.DataFrame([record]).astype(X.dtypes))
    assert_allclose(model.predict_proba(record), expected, atol=1e-6)


def test_rejected_input_raises_the_estimators_error():
    (X, y), (queries, _) = make_frame(0, 3, object), make_frame(2, 3, object)
    model = DynamicClassifier(
        [make_encoding_pipeline(OneHotEncoder(), LogisticRegression())], cv=2, method="mean"
    )
    assert model.fit(X, y).compilation()["compiled"].all()
    with pytest.raises(ValueError, match="failed while predicting: Found unknown categories"):
        model.predict(queries)
    model = DynamicClassifier([MLPClassifier(2, max_iter=2)], cv=2, method="mean")
    with pytest.raises(ValueError, match="failed while predicting: Input X contains NaN"):
        model.fit(*make_numeric(0, 2)).predict(make_numeric(1, 2, has_missing=True)[0])


def test_equal_subgraphs_are_merged_and_stay_merged_after_loading(tmp_path):
    encoder, (X, y) = OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_frame(0, 3)
    pool = [
        make_encoding_pipeline(encoder, final_step)
        for final_step in (LogisticRegression(), naive_bayes.GaussianNB())
    ]
    model = DynamicClassifier(pool, method="mean", cv=2).fit(X, y)
    save(model, tmp_path / "model")
    for candidate in (model, load(tmp_path / "model")):
        first, second = (
            sort_topologically([member.operation]) for member in candidate.pool_.members
        )
        assert first[:-2] == second[:-2]
        assert any(isinstance(operation, CategoryCodes) for operation in first)
        assert_array_equal(candidate.predict_proba(X), model.predict_proba(X))


def test_compilation_reports_fallback_reasons():
    pool = {
        "bayes": naive_bayes.GaussianNB(),
        "neighbors": KNeighborsClassifier(),
        "splines": make_pipeline(preprocessing.SplineTransformer(), make_lightgbm()),
        "leaves": make_lightgbm(linear_tree=True),
    }
    (X, y), queries = make_numeric(0, 2), make_numeric(1, 2)[0]
    model = DynamicClassifier(pool, method="mean", cv=2).fit(X, y)
    report = model.compilation()
    assert report["compiled"].to_dict() == {name: name == "bayes" for name in pool}
    assert report.loc["neighbors", "reason"] == "there is no converter for KNeighborsClassifier"
    assert "only its last step" in report.loc["splines", "reason"]
    assert "linear leaves" in report.loc["leaves", "reason"]
    expected = np.mean([member.predict_proba(queries) for member in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(queries), expected, atol=1e-9)


def fit_custom_classifier(converter):
    class Sigmoid(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return self

        def predict_proba(self, X):
            probability = 1 / (1 + np.exp(-np.nan_to_num(X[:, 0], nan=1)))
            return np.column_stack([1 - probability, probability])

    compiling.register(Sigmoid)(lambda member, columns: converter(columns.numbers()))
    return DynamicClassifier([Sigmoid()], method="mean", cv=2).fit(*make_numeric(0, 2))


def convert_sigmoid(source, fill_value=1, width=5):
    scores = compiling.Linear(compiling.Scale(source, gap=fill_value), np.eye(width, 1) * [0, 1])
    return compiling.Apply(scores, "softmax")


@pytest.mark.parametrize(
    ("converter", "reason"),
    [
        (convert_sigmoid, ""),
        (
            lambda source: convert_sigmoid(source, fill_value=0),
            "differs from",
        ),  # on synthetic rows only
        (lambda source: convert_sigmoid(source, width=4), "has shape"),
        (lambda source: source, "must give 2 dense columns"),
        (lambda source: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_custom_converter_is_used_only_if_equivalent(converter, reason):
    model, queries = fit_custom_classifier(converter), make_numeric(2, 2, has_missing=True)[0]
    actual = model.compilation()["reason"].item()
    assert reason in actual
    assert bool(actual) == bool(reason)
    assert_allclose(model.predict_proba(queries), model.estimators_[0].predict_proba(queries))


def test_input_longer_than_the_chunk_size():
    training, evidence, queries = make_splits(make_frame, 2)
    member = fit_seeded(PIPELINES["one-hot"], *training)
    pool = DynamicClassifier([member], method="mean", cv="prefit").fit(*evidence).pool_
    pool.chunk_size = 64
    actual = pool.predict_lazily(Table.from_schema(queries, pool.schema)).supports[:, 0]
    assert_allclose(actual, member.predict_proba(queries), atol=1e-9)
