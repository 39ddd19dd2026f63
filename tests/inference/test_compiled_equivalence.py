"""Differential tests: a compiled member equals its original on input unlike the rows at fit."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble, linear_model, naive_bayes, preprocessing
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from competent import DynamicClassifier, DynamicRegressor, load, save
from competent._data.table import Table
from examples import read_entries

pytestmark = pytest.mark.filterwarnings("ignore")
ROW_COUNT = 300


def make_lightgbm(**parameters):
    return LGBMClassifier(n_estimators=8, min_child_samples=3, n_jobs=1, verbose=-1, **parameters)


def make_xgboost(**parameters):
    return XGBClassifier(n_estimators=8, n_jobs=1, **parameters)


def make_labels(X, class_count=2):
    """Labels that depend on the rank of each value, so that trees split all over each column."""
    ranks = pd.DataFrame(X).rank(method="dense", na_option="top").to_numpy(int)
    noise = np.random.default_rng(0).random(len(ranks)) < 0.1
    return (ranks[:, 0] + (ranks[:, -1] > np.median(ranks[:, -1])) + noise) % class_count


def fit_pool(estimator, X, y=None):
    """Return the fitted original, and a model whose only member it is."""
    y = make_labels(X) if y is None else y
    original = clone(estimator)
    seeds = [name for name in original.get_params() if name.endswith("random_state")]
    original.set_params(**dict.fromkeys(seeds, 0)).fit(X, y)
    model_class = DynamicClassifier if is_classifier(original) else DynamicRegressor
    return original, model_class([original], method="mean", cv="prefit").fit(X, y)


def assert_compiled(model):
    assert model.compilation()["reason"].tolist() == [""]


def assert_equivalent(original, model, X, tolerance=1e-5):
    expected = original.predict_proba(X)
    expected = expected / expected.sum(axis=1, keepdims=True)
    assert_allclose(model.predict_proba(X), expected, rtol=0, atol=tolerance)
    assert_allclose(model.predict_proba(X[:1]), expected[:1], rtol=0, atol=tolerance)


def runs_compiled(model, X):
    pool = model.pool_
    return (
        pool.members[0].run_compiled(Table.from_schema(X, pool.schema), pool.chunk_size) is not None
    )


ENCODERS = {
    "one-hot": OneHotEncoder(handle_unknown="ignore"),
    "infrequent": OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=4),
    "ordinal": OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    "target": preprocessing.TargetEncoder(),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "float32"])
def test_unseen_codes_in_narrow_dtypes(dtype, encoder):
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
    generator = np.random.default_rng(0)
    codes = np.array([0, 1, 2, 26, limits.max // 2 + 14, limits.max, limits.min], dtype)
    X = pd.DataFrame({"code": generator.choice(codes, ROW_COUNT)})
    original, model = fit_pool(make_pipeline(ENCODERS[encoder], LogisticRegression()), X)
    unseen = pd.DataFrame({"code": np.r_[codes, np.arange(3, 30, dtype=dtype)]})
    assert_compiled(model)
    assert runs_compiled(model, unseen)
    assert_equivalent(original, model, unseen)


def test_unseen_codes_when_the_dtype_has_no_value_left():
    X = np.tile(np.arange(256, dtype=np.uint8), 2)[:, None]
    original, model = fit_pool(make_pipeline(ENCODERS["one-hot"], LogisticRegression()), X)
    assert_compiled(model)
    assert_equivalent(original, model, np.array([[256], [-1], [3]]))


DTYPE_MEMBERS = {
    "lightgbm": make_lightgbm(),
    "xgboost": make_xgboost(),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3),
    "forest": ensemble.RandomForestClassifier(3),
    "bernoulli": naive_bayes.BernoulliNB(binarize=4.3),
    "standard": make_pipeline(StandardScaler(), make_xgboost()),
    "two scalers": make_pipeline(preprocessing.MaxAbsScaler(), StandardScaler(), make_xgboost()),
    "min-max": make_pipeline(preprocessing.MinMaxScaler(), make_xgboost()),
    "selector": make_pipeline(VarianceThreshold(), make_lightgbm()),
    "square": make_pipeline(FunctionTransformer(np.square), make_lightgbm()),
    "logarithm": make_pipeline(FunctionTransformer(np.log1p), make_xgboost()),
    "binarizer": make_pipeline(preprocessing.Binarizer(threshold=4.3), LogisticRegression()),
    "marker": make_pipeline(SimpleImputer(missing_values=4.3), make_xgboost()),
    "python step": make_pipeline(FunctionTransformer(np.negative), make_lightgbm()),
}
DTYPES = ["float64", "float32", "float16", "int64", "int32", "int16", "uint8", "object"]


def make_array(dtype, seed):
    """Few distinct values, so that new rows lie exactly on XGBoost's thresholds."""
    values = np.random.default_rng(seed).integers(35, 55, (ROW_COUNT, 2))
    if "float" in dtype or dtype == "object":
        return (values / 10).astype(dtype)
    return values.astype(dtype)


@pytest.mark.parametrize(
    "fit_dtype",
    [*DTYPES[:2], *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in DTYPES[2:-1])],
)
@pytest.mark.parametrize("member", DTYPE_MEMBERS)
def test_arrays_of_another_dtype(member, fit_dtype):
    original, model = fit_pool(DTYPE_MEMBERS[member], make_array(fit_dtype, 0))
    X = make_array(fit_dtype, 1)
    for dtype in DTYPES[:-1]:
        assert_equivalent(original, model, X.astype(dtype))
        assert_equivalent(original, model, make_array(dtype, 2))
    assert_equivalent(original, model, pd.DataFrame(X).astype({0: "float32"}))


@pytest.mark.parametrize("member", ["lightgbm", "xgboost", "selector", "python step"])
@pytest.mark.parametrize("fit_dtype", ["float64", "int64"])
def test_integers_beyond_float32(member, fit_dtype):
    X = 1_700_000_000 + np.random.default_rng(0).integers(0, 3000, (ROW_COUNT, 2))
    original, model = fit_pool(DTYPE_MEMBERS[member], X.astype(fit_dtype), X[:, 0] // 300 % 2)
    for dtype in ["float64", "float32", "int64", "int32", "object"]:
        assert_equivalent(original, model, X.astype(dtype))
    assert_equivalent(original, model, pd.DataFrame(X))


def test_common_changes_of_dtype_stay_compiled():
    X = make_array("float64", 0)
    for member in ("lightgbm", "xgboost", "histogram"):
        model = fit_pool(DTYPE_MEMBERS[member], X)[1]
        assert all(runs_compiled(model, X.astype(dtype)) for dtype in DTYPES), member
    model = fit_pool(DTYPE_MEMBERS["standard"], X)[1]
    assert all(runs_compiled(model, rows) for rows in (X, [[4, 5]], pd.DataFrame(X)))


def test_dense_and_sparse_input_differ_for_xgboost():
    X = make_array("float64", 0) * (make_array("int64", 1) % 3 > 0)
    member = make_pipeline(preprocessing.MaxAbsScaler(), make_xgboost())
    stored_zeros = sparse.csr_array(np.ones(X.shape))
    stored_zeros.data[:] = X.ravel()
    for training in (X, sparse.csr_array(X)):
        original, model = fit_pool(member, training, make_labels(X))
        for rows in (X, sparse.csr_array(X), stored_zeros):
            assert_equivalent(original, model, rows)


def make_object_array(values, marker):
    X = np.random.default_rng(0).choice(np.array(values, object), (ROW_COUNT, 2))
    X[::5, 0] = marker
    return X


@pytest.mark.parametrize("values", [["a", "b", "c"], [1.0, 2.0, 3.0]], ids=["text", "numbers"])
@pytest.mark.parametrize(
    ("imputes", "fit_marker"), [(False, np.nan), (False, None), (True, np.nan)]
)
def test_missing_markers_in_object_arrays(imputes, fit_marker, values):
    imputer = SimpleImputer(strategy="constant", fill_value=values[1])
    steps = [*[imputer] * imputes, ENCODERS["one-hot"], LogisticRegression()]
    X = make_object_array(values, fit_marker)
    original, model = fit_pool(make_pipeline(*steps), X)
    assert runs_compiled(model, X)
    for marker in (np.nan, None):
        assert_equivalent(original, model, make_object_array(values, marker))


def test_missing_markers_in_a_column_that_the_table_ignores():
    def make_frame(marker):
        values = make_object_array(["a", "b", "c"], marker)[:, 0]
        return pd.DataFrame(
            {"code": pd.Series(values, dtype=object), "x": np.arange(ROW_COUNT) % 7}
        )

    X = make_frame(np.nan)
    encoder = make_column_transformer((ENCODERS["one-hot"], ["code"]), remainder="passthrough")
    original = make_pipeline(encoder, LogisticRegression()).fit(X, y := make_labels(X))
    model = DynamicClassifier(
        [original], method="mean", cv="prefit", column_types={"code": "ignore"}
    ).fit(X, y)
    assert_compiled(model)
    for marker in (np.nan, None):
        assert_equivalent(original, model, make_frame(marker))


CODE_MEMBERS = {
    "lightgbm": make_lightgbm(categorical_column=[0], min_data_per_group=3),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5, categorical_features=[0]),
    **{
        f"xgboost {name}": make_xgboost(enable_categorical=True, feature_types=["c", "q"], **extra)
        for name, extra in {
            "one-hot": {"max_cat_to_onehot": 20},
            "partition": {"max_cat_to_onehot": 1},
            "marker": {"missing": -1},
        }.items()
    },
}


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("member", CODE_MEMBERS)
def test_negative_fractional_and_huge_category_codes(member, has_missing):
    generator = np.random.default_rng(0)
    X = np.c_[generator.integers(0, 7, ROW_COUNT), generator.normal(size=ROW_COUNT)]
    X[: 30 * has_missing, 0] = np.nan
    original, model = fit_pool(CODE_MEMBERS[member], X)
    offsets = [0, 0.5, -0.5, 1e-9, -1e-9, 1e-50, -1e-50, 32, 256, 2**24, 2**32]
    codes = np.r_[np.add.outer(np.arange(-2, 9), offsets).ravel(), np.nan, -0.0, 1e30, -1e30]
    rows = np.c_[codes, generator.normal(size=len(codes))]
    assert_compiled(model)
    assert runs_compiled(model, rows)
    assert_equivalent(original, model, rows)


RANGE_MEMBERS = {
    "lightgbm": make_lightgbm(),
    "lightgbm zeros": make_lightgbm(zero_as_missing=True),
    "lightgbm one-vs-all": make_lightgbm(objective="multiclassova"),
    "xgboost": make_xgboost(),
    "histogram": DTYPE_MEMBERS["histogram"],
    "forest": DTYPE_MEMBERS["forest"],
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=3),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=5),
    "logistic": LogisticRegression(),
    "scaled logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    "clipped": make_pipeline(preprocessing.MinMaxScaler(clip=True), LogisticRegression()),
    "sgd": linear_model.SGDClassifier("log_loss", alpha=0.1),
    "scaled sgd": make_pipeline(
        preprocessing.RobustScaler(), linear_model.SGDClassifier("log_loss", alpha=0.1)
    ),
    "huber": linear_model.SGDClassifier("modified_huber", alpha=0.1),
    "lda": make_pipeline(PCA(2, whiten=True), LinearDiscriminantAnalysis()),
    "qda": QuadraticDiscriminantAnalysis(),
    "gaussian": naive_bayes.GaussianNB(),
    "network": MLPClassifier(8, max_iter=20),
    "tanh network": MLPClassifier(8, "tanh", max_iter=20),
    "logarithm": make_pipeline(FunctionTransformer(np.log1p), make_lightgbm()),
    "exponential": make_pipeline(FunctionTransformer(np.exp), make_lightgbm()),
}


@pytest.mark.parametrize("class_count", [2, 3, 11])
@pytest.mark.parametrize("member", RANGE_MEMBERS)
def test_values_far_outside_the_training_range(member, class_count):
    if member == "lightgbm one-vs-all" and class_count == 2:
        class_count = 4
    generator = np.random.default_rng(class_count)
    X = generator.normal(size=(ROW_COUNT, 3)).round(1)
    original, model = fit_pool(RANGE_MEMBERS[member], X, make_labels(X, class_count))
    assert_compiled(model)
    magnitudes = [5e-324, 1e-40, float(np.float32(1e-35)), 1e-20, 30, 1e2, 1e3, 1e5, 1e12, 3e38]
    for magnitude in magnitudes:
        rows = generator.normal(size=(60, 3))
        is_replaced = generator.random(rows.shape) < 0.5
        rows[is_replaced] = magnitude * generator.choice([-1, 1], is_replaced.sum())
        rows = rows[np.isfinite(original.predict_proba(rows)).all(axis=1)]
        assert_equivalent(original, model, rows)


def test_one_vs_rest_probabilities_between_separated_classes():
    y = np.arange(ROW_COUNT) % 3
    X = 1000 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    original, model = fit_pool(linear_model.SGDClassifier("log_loss"), X, y)
    assert_compiled(model)
    assert_equivalent(original, model, np.random.default_rng(1).normal(0, 1000, (200, 3)))


def test_catboost_on_other_dtypes_and_extreme_values():
    member = pytest.importorskip("catboost").CatBoostClassifier(
        8, verbose=0, thread_count=1, allow_writing_files=False
    )
    original, model = fit_pool(member, make_array("float64", 0))
    assert_compiled(model)
    for dtype in DTYPES[:-1]:
        assert_equivalent(original, model, make_array(dtype, 1))
    for scale in (-1e300, 1e-300, 1e38, np.array([np.nan, 1])):
        assert_equivalent(original, model, scale * make_array("float64", 1))


@pytest.mark.parametrize("fit_dtype", ["int8", "uint8", "int64", "float32", "Int16"])
@pytest.mark.parametrize("member", ["lightgbm", "standard", "two scalers", "selector"])
def test_frames_whose_values_do_not_fit_the_dtype_at_fit(member, fit_dtype):
    """An uncompiled copy is the reference, since members get a frame in the dtypes at fit."""
    X = pd.DataFrame(make_array("int64", 0) * 2, columns=["a", "b"]).astype(fit_dtype)
    original, model = fit_pool(DTYPE_MEMBERS[member], X)
    uncompiled = copy.copy(original)
    uncompiled.__class__ = type("Uncompiled", (type(original),), {})
    reference = DynamicClassifier([uncompiled], method="mean", cv="prefit").fit(X, make_labels(X))
    rows = X.astype("int64")
    for changed in (rows, rows + 256, rows * 10**8, rows + 0.3, rows.mask(rows > 100)):
        assert_equivalent(reference, model, changed)


@pytest.mark.parametrize("mean", [0.3, 3000, 1e9])
@pytest.mark.parametrize(
    "member",
    [
        XGBRegressor(objective="count:poisson"),
        XGBRegressor(objective="count:poisson", base_score=3000),
        XGBRegressor(objective="reg:gamma"),
        XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.8),
        XGBRegressor(objective="reg:squaredlogerror"),
        XGBRegressor(objective="survival:cox"),
        XGBRegressor(objective="reg:logistic"),
        XGBRegressor(objective="binary:logistic"),
        LGBMRegressor(objective="poisson", verbose=-1),
    ],
    ids=lambda member: f"{type(member).__name__} {member.objective}",
)
def test_regression_links(member, mean):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(ROW_COUNT, 3))
    y = mean * np.exp(0.05 * X[:, 0] + 0.01 * generator.normal(size=ROW_COUNT))
    y = y / (1.01 * y.max()) if "logistic" in member.objective else y
    original, model = fit_pool(clone(member).set_params(n_estimators=30, n_jobs=1), X, y)
    rows = 3 * generator.normal(size=(2000, 3))
    assert_compiled(model)
    # The model centers the target in float64, which bounds the precision of tiny predictions.
    assert_allclose(model.predict(rows), original.predict(rows), rtol=3e-7, atol=1e-15 * mean)


def test_a_member_beside_a_column_of_vectors(tmp_path):
    vectors = list(np.random.default_rng(0).normal(size=(ROW_COUNT, 4)))
    X = pd.DataFrame(make_array("float64", 0), columns=["a", "b"]).assign(embedding=vectors)
    selector = make_column_transformer((StandardScaler(), ["b", "a"]))
    member = make_pipeline(selector, LogisticRegression())
    original, model = fit_pool(member, X, make_labels(X[["a", "b"]]))
    assert_compiled(model)
    assert_equivalent(original, model, X)
    save(model, tmp_path / "model")
    manifest = json.loads(read_entries(tmp_path / "model")["manifest.json"])
    assert [name for name, _ in manifest["columns"]] == ["a", "b", "embedding"]


def test_guards_are_saved_with_the_graph(tmp_path):
    X = make_object_array(["a", "b", "c"], np.nan)
    original, model = fit_pool(make_pipeline(ENCODERS["one-hot"], LogisticRegression()), X)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert runs_compiled(loaded, X)
    assert_equivalent(original, loaded, make_object_array(["a", "b", "c"], None))
