"""Shapley values of the columns, and the sentences of an explanation."""

import gc
import pickle
import weakref
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from competent import DynamicClassifier, Remote, Selector, load, save
from examples import make_customers, make_tickets


def make_planted(row_count, column_count, seed=0):
    """Only the first three columns affect the label."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    return X, (2 * X[:, 0] + 1.5 * X[:, 1] * X[:, 2] + rng.logistic(size=row_count) / 2 > 0) * 1


def compute_exact_shapley(predict, row, background):
    """Enumerate every coalition."""
    columns, values = range(len(row)), np.zeros(len(row))

    def evaluate_coalition(coalition):
        return predict(np.where(np.isin(columns, coalition), row, background)).mean()

    for column in columns:
        for size in columns:
            for coalition in combinations(set(columns) - {column}, size):
                contribution = evaluate_coalition([*coalition, column]) - evaluate_coalition(
                    coalition
                )
                values[column] += contribution / comb(len(row) - 1, size)
    return values / len(row)


@pytest.mark.parametrize("method", ["auto", "mean"])
def test_reasons_agree_with_exact_shapley_values(method):
    (X, y), X_test = make_planted(1500, 4), make_planted(12, 4, 1)[0]
    pool = [GaussianNB(), HistGradientBoostingClassifier(max_iter=40)]
    model = DynamicClassifier(pool, method=method, cv=3).fit(X, y)
    explanation = model.explain(X_test)
    exact = [
        compute_exact_shapley(lambda rows, c=label: model.predict_proba(rows)[:, c], row, X[:300])
        for row, label in zip(X_test, explanation.decision.label)
    ]
    assert_allclose(explanation.reasons, exact, atol=0.08)
    assert np.corrcoef(np.ravel(exact), explanation.reasons.to_numpy().ravel())[0, 1] > 0.98
    assert_allclose(model.explain(X_test[3:4]).reasons, explanation.reasons[3:4], atol=1e-9)


def test_informative_column_has_the_highest_importance_among_thirty(tmp_path):
    model, X_test = (
        DynamicClassifier("fast").fit(*make_planted(1500, 30)),
        make_planted(60, 30, 1)[0],
    )
    importance, reasons = model.column_importance(), model.explain(X_test).reasons
    assert importance.idxmax() == 0
    assert importance[0] > 5 * importance[3:].max()
    assert (reasons[abs(X_test[:, 0]) > 1].idxmax(axis=1) == 0).all()
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").explain(X_test).reasons, reasons, atol=1e-6)


def make_user_pipeline():
    steps = (SimpleImputer(), ["age"]), (OneHotEncoder(handle_unknown="ignore"), ["city"])
    year = FunctionTransformer(lambda X: X["joined"].dt.year.to_frame() - 2020), ["joined"]
    return make_pipeline(make_column_transformer(*steps, year), LogisticRegression(max_iter=500))


@pytest.mark.parametrize("pool", ["fast", [make_user_pipeline()]])
def test_sentences_use_the_column_names_and_the_frame_index(pool):
    X, y = make_customers(400)
    model = DynamicClassifier(pool, method="lao").fit(X.set_axis([f"c{n}" for n in range(400)]), y)
    record = X.iloc[0].to_dict() | {"age": 70, "city": "Paris"}
    explanation = model.explain(record)
    sentences, evidence = explanation.sentences()[0], explanation.evidence
    assert (
        sentences[0]
        == f"stay, {explanation.decision.reliability[0]:.2f}: chiefly age = 70 and city = Paris."
    )
    assert list(explanation.reasons) == list(X)
    assert_array_equal(evidence["index"], "c" + evidence["evidence_row"].astype(str))
    assert f"chiefly rows {evidence['index'][0]}, " in " ".join(sentences)
    X_extra, labels = make_customers(40, 1)
    updated = model.add_evidence(X_extra.set_axis(range(900, 940)), labels).explain(X_extra)
    assert set(range(900, 940)) & set(updated.evidence["index"])
    assert_array_equal(updated.reasons.index, X_extra.index)


def test_text_counts_as_one_column():
    X, y = make_tickets()
    model = DynamicClassifier("fast").fit(X, y)
    (text,) = (name for name, column_type in model.column_types_.items() if column_type == "text")
    assert (model.explain(make_tickets(20, 1)[0]).reasons.idxmax(axis=1) == text).all()
    assert model.column_importance().idxmax() == text
    for pool in ("fast", [make_pipeline(TfidfVectorizer(), LogisticRegression())]):
        reasons = (
            DynamicClassifier(pool).fit(X[text].tolist(), y).explain(["my refund is due"]).reasons
        )
        assert reasons.shape == (1, 1)
        assert reasons.iloc[0, 0] > 0.2


def test_custom_space_counts_as_one_input():
    X, y = make_planted(200, 3)
    model = DynamicClassifier([GaussianNB()], space=FunctionTransformer(np.tanh)).fit(X, y)
    assert list(model.explain(X[:2]).reasons) == ["input"]


def test_paid_members_are_called_only_with_ask_paid():
    (X, y), X_test, batch_sizes = make_planted(800, 5), make_planted(30, 5, 1)[0], []

    def predict_remotely(rows):
        batch_sizes.append(len(rows))
        return 1 / (1 + np.exp(-4 * rows[:, 0]))

    classifier = DynamicClassifier(
        [("paid", Remote(predict_remotely, batch_size=999)), GaussianNB()]
    ).fit(X, y)
    selector = Selector().fit(X, y, {"paid": predict_remotely(X)})
    outputs, is_clear = {"paid": predict_remotely(X_test)}, abs(X_test[:, 0]) > 0.8
    batch_sizes.clear()
    for explanation in (classifier.explain(X_test), selector.explain(X_test, outputs)):
        assert (explanation.reasons[is_clear].idxmax(axis=1) == 0).all()
    assert classifier.column_importance().idxmax() == selector.column_importance().idxmax() == 0
    assert sum(batch_sizes) == len(X_test)
    assert (classifier.explain(X_test, ask_paid=True).reasons[is_clear].idxmax(axis=1) == 0).all()
    assert 20 * len(X_test) < sum(batch_sizes) < 200 * len(X_test)


def test_deferred_reasons_ignore_later_changes_to_the_input():
    model, X_test = DynamicClassifier("fast").fit(*make_planted(300, 3)), make_planted(5, 3, 1)[0]
    expected, deferred = model.explain(X_test).reasons, model.explain(X_test)
    X_test[:] = 0
    assert_allclose(pickle.loads(pickle.dumps(deferred)).reasons, expected)


def test_cached_explainer_does_not_keep_the_ensemble_alive():
    X, y = make_planted(200, 3)
    model = DynamicClassifier([GaussianNB()], method="mean").fit(X, y)
    model.column_importance()
    reference = weakref.ref(model.ensemble_)
    del model
    gc.collect()
    assert reference() is None


def test_command_line_numbers_evidence_rows_from_one(run):
    X, y = make_customers(200)
    X.assign(outcome=y).to_csv("train.csv", index=False)
    run(*"fit train.csv --target outcome --pool fast --method lao --k 1 -o model".split())
    assert run(*"predict model train.csv --explain -o out.csv".split())[0] == 0
    texts = pd.read_csv("out.csv")["explanation"]
    assert texts[0].endswith(".") and "chiefly rows 1." in texts[0]
    assert texts.str.contains(r"^\w+, \d\.\d\d: chiefly age = \d\d").mean() > 0.3
