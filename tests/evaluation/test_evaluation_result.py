"""The summary, tables and text output of an ``Evaluation``."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import competent
from competent import evaluate, evaluate_many
from competent.goals import Precision

CV = KFold(3, shuffle=True, random_state=0)
POOL = {"linear": LogisticRegression(), "bayes": GaussianNB()}
EXTERNAL_TREE = DecisionTreeClassifier(max_depth=2, random_state=0)


def make_churn(row_count=900, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["noise", "calls", "other"])
    return X, np.where(X["calls"] + 0.4 * rng.normal(size=row_count) > 1.1, "yes", "no")


def make_linear_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    return X, X[:, 0] + rng.normal(size=200)


@cache
def evaluate_churn():
    scoring = ["accuracy", "roc_auc"]
    return evaluate(*make_churn(), POOL, cv=CV, scoring=scoring, against={"tree": EXTERNAL_TREE})


def test_summary_states_accuracy_columns_and_confusion():
    result = evaluate_churn()
    _, y = make_churn()
    score_sentence, column_sentence, confusion_sentence, *_ = result.summary
    assert f"always answering 'no' is right on {np.mean(y == 'no'):.1%}" in score_sentence
    assert column_sentence.endswith("is calls.")
    assert "'yes' for 'no'" in confusion_sentence
    assert repr(result).startswith(score_sentence)


def test_error_tables_match_scikit_learn():
    result = evaluate_churn()
    truth, predicted = result.truth, result.predictions["auto"]
    assert_array_equal(result.confusion, metrics.confusion_matrix(truth, predicted))
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    assert_allclose(result.mistakes[["precision", "recall"]].T, [precision, recall])


def test_selective_risk_is_near_max_error():
    answerable = evaluate_churn().answerable
    assert len(answerable)
    assert (answerable["wrong"] < 1.5 * answerable.index).all()


def test_fit_command_is_executable():
    result = evaluate_churn()
    X, y = make_churn()
    model = eval(result.fit_command, globals(), {"competent": competent, "X": X, "y": y})
    assert model.members_ == result.members


def test_only_auto_is_tested_by_default():
    result = evaluate_churn()
    assert set(result.comparisons["method"]) == {"auto"}
    assert "lao" in result.table.index
    assert "too few to tell" in result.verdict


def test_external_estimator_is_scored_as_by_cross_validate():
    result = evaluate_churn()
    expected = cross_validate(EXTERNAL_TREE, *make_churn(), cv=CV, scoring=["accuracy", "roc_auc"])
    assert_allclose(result.scores["tree"], expected["test_accuracy"])
    assert_allclose(result.table.loc["tree", "roc_auc"], expected["test_roc_auc"].mean())
    assert "tree" in result.comparisons["baseline"].tolist()
    assert "tree" not in result.members
    with pytest.raises(ValueError, match="'auto', which is taken"):
        evaluate(*make_churn(), POOL, against={"auto": EXTERNAL_TREE})


def test_report_includes_an_external_estimator():
    result = evaluate(*make_churn(90), POOL, methods=["lao"], cv=2, against=EXTERNAL_TREE)
    assert "<bdi>outside</bdi>" in result.to_html()


def test_oracle_is_the_fraction_of_rows_with_a_correct_member():
    result = evaluate_churn()
    assert result.oracle == pytest.approx(result.right[result.members].any(axis=1).mean())


def test_summary_claims_no_gain_on_random_labels():
    X, _ = make_churn(300)
    _, unrelated_labels = make_churn(300, seed=1)
    result = evaluate(X, unrelated_labels, POOL, methods=["stacking"], cv=2)
    assert result.summary[0].endswith(("nothing is gained.", "could be chance."))


def test_report_omits_empty_sections():
    X, _ = make_churn(300)
    y = X["noise"] > 0
    X["calls"] += 20 * y  # makes the classes separable
    page = evaluate(X, y, POOL, methods=["lao"], cv=2).to_html()
    assert "worth checking" not in page
    assert "is trusted" not in page
    assert "dashed line" not in page


def test_markdown_and_latex_tables_escape_names():
    datasets = {r"50%_a|b \x": make_churn(90), "plain": make_churn(90, seed=1)}
    study = evaluate_many(datasets, POOL, methods=["lao"], cv=2)
    scores = study.evaluations["plain"].scores["lao"]
    markdown, latex = study.to_text(), study.to_text("latex", 2)
    assert f"{scores.mean():.3f} ± {scores.std():.3f}" in markdown.splitlines()[3]
    assert r"50%\_a\|b \\x" in markdown
    assert r"50\%\_a\textbar{}b \textbackslash{}x" in latex
    assert {row.count(" & ") for row in latex.splitlines() if row.endswith(r"\\")} == {5}


def test_infeasible_precision_constraint_is_reported_once(recwarn):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = np.where(X[:, 0] + rng.normal(size=400) > 1.5, "yes", "no")
    result = evaluate(X, y, "fast", goal=Precision("yes", 0.99), methods=["auto"])
    assert "On 5 of 5 splits that floor was out of reach" in result.summary[0]
    assert "nothing is gained" not in result.summary[0]
    assert result.table.loc["constant", "score"] == 0 <= result.table["low"].min()
    assert not [warning for warning in recwarn if "Precision" in str(warning.message)]


def test_pvalues_do_not_depend_on_the_target_unit():
    X, y = make_linear_regression()
    original, rescaled = (
        evaluate(X, y * unit, "fast", task="regression", scoring="rmse", methods=["ds"])
        for unit in (1, 1e-9)
    )
    assert_allclose(rescaled.comparisons["pvalue"], original.comparisons["pvalue"], atol=0.02)


@pytest.mark.parametrize(("rows", "scoring"), [([0], "rmse"), ([5, 50, 150], "mae")])
def test_summary_lists_target_outliers(rows, scoring):
    X, y = make_linear_regression()
    y[rows] = 1e6
    result = evaluate(X, y, "fast", task="regression", scoring=scoring, methods=["ds"])
    summary = " ".join(result.summary)
    assert f"in rows {rows}, lie far" in summary
    assert "count in full" in summary
    assert f"({scoring.upper()})" in summary


def test_summary_names_a_row_that_dominates_the_squared_error():
    X, y = make_linear_regression()
    y[0] = 25  # too small to count as a target outlier
    summary = " ".join(evaluate(X, y, "fast", task="regression", methods=["ds"]).summary)
    assert "one row, 0, whose value is 25" in summary
    assert "lie far" not in summary


def test_rows_with_a_repeated_index_label_are_not_one_dominant_row():
    X, y = make_linear_regression()
    X = pd.DataFrame(X, index=[0] * 50 + list(range(1, 151)))
    result = evaluate(X, y, [Ridge()], task="regression", methods=["ds"], cv=2)
    assert "from one row" not in " ".join(result.summary)
