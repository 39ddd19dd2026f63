"""The private APIs behind `competent._compat` exist, and mean what its docstrings say."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from joblib import parallel_config
from numba.core.caching import FunctionCache
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, ensemble, linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.tree import DecisionTreeRegressor

from competent import _compat

X = np.column_stack([np.arange(60.0) / 7, np.arange(60) % 3])
y = X.sum(axis=1) + 1


def test_importing_the_module_loads_no_other_library():
    program = "import sys, competent._compat; assert not {'numpy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_numba_has_the_private_methods_that_the_cache_overrides():
    overrides = vars(_compat.get_kernel_cache_class())
    overridden = [name for name, value in overrides.items() if callable(value)]
    for name in [*overridden, "_load_overload", "flush"]:
        assert callable(getattr(FunctionCache, name)), name


def test_tree_is_rebuilt_from_its_arrays():
    tree = DecisionTreeRegressor(max_depth=3).fit(X, y).tree_
    nodes, category_counts = _compat.get_tree_nodes(tree), _compat.get_tree_category_counts(tree)
    assert _compat.is_sklearn_tree(tree)
    assert nodes.dtype == _compat.get_tree_node_dtype()
    assert category_counts.tolist() == [-1, -1]
    rebuilt = _compat.create_tree(tree.n_classes, category_counts, nodes, tree.value, 3)
    assert_array_equal(rebuilt.predict(X.astype(np.float32)), tree.predict(X.astype(np.float32)))


def test_forest_reports_its_categories_and_training_rows():
    forest = ensemble.RandomForestRegressor(2, categorical_features=[1]).fit(X, y)
    assert sorted(_compat.get_category_counts(forest)) == [-1, 3]
    assert _compat.get_preprocessor(forest).transform(X).shape == X.shape
    assert _compat.get_training_row_count(forest) == len(X)


def test_boosters_start_from_the_mean():
    gradient = ensemble.GradientBoostingRegressor(n_estimators=2).fit(X, y)
    histogram = ensemble.HistGradientBoostingRegressor(max_iter=2).fit(X, y)
    assert_allclose(_compat.predict_initial_scores(gradient, X[:1]), [[y.mean()]])
    assert_allclose(_compat.get_baseline_scores(histogram), [y.mean()])
    assert [len(trees) for trees in _compat.get_tree_predictors(histogram)] == [1, 1]
    assert _compat.get_tree_predictors(gradient) == []


def test_log_link_is_detected():
    assert _compat.has_log_link(linear_model.PoissonRegressor().fit(X, y))
    assert not _compat.has_log_link(linear_model.Ridge().fit(X, y))


def test_column_transformer_reports_input_indices():
    transformer = make_column_transformer(("passthrough", [1])).fit(X)
    assert _compat.get_transformer_input_indices(transformer)["passthrough"] == [1]


def test_scorer_reports_its_metric_and_response_method():
    scorer = metrics.get_scorer("accuracy")
    assert _compat.get_score_function(scorer) is metrics.accuracy_score
    assert _compat.get_response_method(scorer) == "predict"
    assert _compat.get_response_method(metrics.accuracy_score) is None


def test_metadata_request_is_copied_and_dropped():
    with config_context(enable_metadata_routing=True):
        source, target = (
            linear_model.Ridge().set_fit_request(sample_weight="w"),
            linear_model.Ridge(),
        )
        _compat.copy_metadata_request(source, target)
        _compat.drop_metadata_request(source)
        assert target.get_metadata_routing().fit.requests["sample_weight"] == "w"
        assert source.get_metadata_routing().fit.requests["sample_weight"] != "w"


def test_joblib_backend_follows_the_context():
    with parallel_config("threading"):
        assert type(_compat.get_joblib_backend()).__name__ == "ThreadingBackend"


def test_dask_meta_has_the_index_and_no_rows():
    meta = _compat.get_dask_meta(dd.from_pandas(pd.DataFrame(X).rename_axis("row")))
    assert (len(meta), meta.index.name) == (0, "row")
