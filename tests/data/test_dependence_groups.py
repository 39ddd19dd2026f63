"""Duplicates and rows of one group neither leak across folds nor count as independent."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import beta
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier, Selector
from competent._pool.training_data import TrainingData
from competent._uncertainty.confidence_bounds import _BOUND_LEVEL, compute_error_bounds


def make_survey(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 6, (row_count, 30)).astype(float)
    return X, (X[:, 0] + 2 * rng.normal(size=row_count) > 3) * 1


def make_pool():
    return [DecisionTreeClassifier(), LogisticRegression(tol=0.01)]


def measure_overconfidence(decision, y):
    return decision.reliability.mean() - (decision.label == y).mean()


def convert_to_sparse(X):
    return sparse.csr_array(np.eye(6)[X.astype(int)].reshape(len(X), -1))


def convert_to_documents(X):
    return [
        " ".join(f"q{question}a{answer:.0f}" for question, answer in enumerate(row)) for row in X
    ]


@pytest.mark.parametrize("duplicate_count", [46, 200])
@pytest.mark.parametrize(
    ("convert", "make_members", "cv"),
    [
        (np.asarray, make_pool, 5),
        (np.asarray, make_pool, KFold(4, shuffle=True, random_state=0)),
        (convert_to_sparse, make_pool, 5),
        (convert_to_documents, lambda: "fast", 5),
    ],
    ids=["plain", "splitter", "sparse", "documents"],
)
def test_duplicates_do_not_inflate_reliability(convert, make_members, cv, duplicate_count):
    (X, y), (X_test, y_test), rows = (
        make_survey(200, 0),
        make_survey(1500, 1),
        np.r_[:200, :duplicate_count],
    )
    model = DynamicClassifier(make_members(), cv=cv).fit(convert(X[rows]), y[rows])
    assert measure_overconfidence(model.decide(convert(X_test)), y_test) < 0.09


def test_chance_repeats_are_not_duplicates():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(600, 4))
    y = (X[:, 0] ^ X[:, 1]) ^ (rng.random(600) < 0.1)
    assert TrainingData.from_input(X, y, None, None, None, 0).duplicate_ids is None
    decision = DynamicClassifier(make_pool()).fit(X, y).decide(X, 0.15)
    assert decision.coverage > 0.9
    assert_array_equal(decision.label, X[:, 0] ^ X[:, 1])


def test_repeated_batch_adds_no_independent_rows():
    (X, y), (X_test, y_test) = make_survey(200, 0), make_survey(1500, 1)

    def predict_outputs(X):
        return {"first": (X[:, 0] > 3) * 1, "second": (X[:, 1] > 3) * 1, "none": (X[:, 1] < 4) * 1}

    selector = Selector("lao", k=3).fit(X, y, predict_outputs(X))
    for _ in range(3):
        selector.add_evidence(X, y, predict_outputs(X))
    assert len(np.unique(selector.ensemble_.evidence.units())) == 200
    assert measure_overconfidence(selector.decide(X_test, predict_outputs(X_test)), y_test) < 0.09


def test_groups_are_matched_in_new_evidence():
    (X, y), groups = make_survey(200, 0), np.arange(200) + 500
    model = DynamicClassifier(make_pool()).fit(X, y, groups=groups)
    with pytest.warns(UserWarning, match="200 of the 200 rows are left out"):
        model.add_evidence(X + 0.01, y, groups=groups)
    assert (
        len(model.add_evidence(*make_survey(50, 2), groups=np.arange(50)).ensemble_.evidence) == 250
    )


def test_folds_that_lack_a_class_do_not_invert_competence():
    X, y = load_iris(return_X_y=True)
    assert DynamicClassifier(make_pool(), cv=KFold(3)).fit(X, y).score(X, y) > 0.93


def test_error_bounds_count_groups_and_not_rows():
    is_error, last_rows = np.arange(100) % 10 == 0, np.array([99])
    independent_bound = compute_error_bounds(is_error, np.ones(100), np.arange(100), last_rows)[0]
    assert independent_bound == pytest.approx(beta.ppf(_BOUND_LEVEL, 11, 90))
    groups = np.arange(500) // 5
    duplicated_bound = compute_error_bounds(
        is_error.repeat(5), np.ones(500), groups, 5 * last_rows + 4
    )[0]
    assert duplicated_bound == pytest.approx(independent_bound, rel=0.03)
