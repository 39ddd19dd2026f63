"""The inference graph: scheduling, subgraph merging, batching and conversion from an operation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from competent import DynamicClassifier, DynamicRegressor
from competent._data.table import Table
from competent._inference.converters import convert_fitted
from competent._inference.converters.batchable import convert_batchable
from competent._inference.graph import InferenceGraph, SubgraphMerger, UnsupportedInputError
from competent._inference.guards import DtypeGuard
from competent._inference.inputs import PythonTransform, TableValues
from competent._inference.models import Trees
from competent._inference.transforms import Apply, Join, Scale, Take
from competent.compiling import Tree

X = np.random.default_rng(0).normal(size=(200, 4))
TARGET = 100 + 5 * X[:, 0] + X[:, 1] * X[:, 2]


def make_source():
    return TableValues(X.shape[1], is_sparse=False)


def make_labels(class_count):
    return np.digitize(TARGET, np.quantile(TARGET, np.arange(1, class_count) / class_count))


class CountingTransformer:
    call_count = 0

    def transform(self, X):
        self.call_count += 1
        return X


def test_merged_outputs_compute_a_common_subgraph_once():
    merger = SubgraphMerger()
    outputs = [merger.merge(Apply(Scale(make_source(), 1), name)) for name in ("sin", "cos")]
    graph = InferenceGraph(dict(enumerate(outputs)))
    assert len(graph.schedule.steps) == 4
    assert_array_equal(graph.run(Table.from_input(X)), [np.sin(X - 1), np.cos(X - 1)])


def test_graphs_share_results_on_the_same_table():
    transformer, table = CountingTransformer(), Table.from_input(X)
    source = PythonTransform(X.shape[1], False, [transformer])
    for output in (Apply(source, "relu"), Join([source, source])):
        InferenceGraph.from_operation(output).predict(table)
    assert transformer.call_count == 1


def test_an_input_guard_runs_before_its_source():
    transformer = CountingTransformer()
    guard = DtypeGuard(PythonTransform(X.shape[1], False, [transformer]), "f4")
    with pytest.raises(UnsupportedInputError):
        InferenceGraph.from_operation(guard).predict(Table.from_input(X))
    assert transformer.call_count == 0


def test_softmax_is_fused_with_boosted_trees():
    stump = Tree(
        left=np.array([1, -1, -1]),
        right=np.array([2, -1, -1]),
        column=np.zeros(3, int),
        threshold=np.zeros(3),
        gaps_go_left=np.ones(3, bool),
        values=np.log([[1, 1], [1, 3], [3, 1]]),
    )
    graph = InferenceGraph.from_operation(Apply(Trees(make_source(), [stump], [0, 0]), "softmax"))
    assert len(graph.schedule.steps) == 2
    assert_allclose(graph.predict(Table.from_input(X))[:, 1], np.where(X[:, 0] <= 0, 0.75, 0.25))


def test_take_densifies_a_sparse_source():
    matrix = sparse.random_array((30, 5000), density=0.2, format="csr", rng=0)
    columns = np.array([7, 3, 7])
    graph = InferenceGraph.from_operation(Take(TableValues(5000, is_sparse=True), columns))
    assert_array_equal(graph.predict(Table.from_input(matrix)), matrix.toarray()[:, columns])


def test_convert_fitted_builds_on_an_operation():
    features = X[:, :2] / 3
    estimator = make_pipeline(StandardScaler(), GaussianNB()).fit(features, make_labels(3))
    source = Scale(Take(make_source(), np.arange(2)), divisor=3)
    graph = InferenceGraph.from_operation(convert_fitted(estimator, source, features[:5]))
    assert_allclose(graph.predict(Table.from_input(X)), estimator.predict_proba(features))


def assert_batches_equal_graph(model, y):
    pool = model.fit(X, y).pool_
    assert pool.is_batched.all()
    assert len(pool.batches) == 2
    table = Table.from_schema(2 * X, pool.schema)
    unbatched = np.stack(pool.build_graph(list(range(len(pool.members)))).run(table), axis=1)
    expected = unbatched if pool.task.is_classification else pool.task.encode(unbatched)
    assert_allclose(pool.predict_lazily(table).supports, expected, atol=1e-12)


@pytest.mark.parametrize("class_count", [2, 3])
def test_batching_preserves_classifier_outputs(class_count):
    members = [
        DecisionTreeClassifier(max_depth=3),
        make_pipeline(StandardScaler(), LogisticRegression()),
        RandomForestClassifier(4),
        RidgeClassifier(),
    ]
    model = DynamicClassifier(members, method="mean", cv=2)
    assert_batches_equal_graph(model, make_labels(class_count))


def test_batching_preserves_regressor_outputs():
    members = [DecisionTreeRegressor(), make_pipeline(StandardScaler(), Ridge())]
    model = DynamicRegressor([*members, RandomForestRegressor(4)], method="mean", cv=2)
    assert_batches_equal_graph(model, TARGET)


@pytest.mark.parametrize(
    ("loss", "class_count", "is_batchable"),
    [
        ("log_loss", 2, True),
        ("log_loss", 3, False),
        ("modified_huber", 2, False),
        ("hinge", 3, True),
    ],
)
def test_only_softmax_and_vote_links_are_batched(loss, class_count, is_batchable):
    estimator = SGDClassifier(loss, random_state=0).fit(X, make_labels(class_count))
    assert (convert_batchable(estimator, None, X.shape[1]) is not None) == is_batchable
