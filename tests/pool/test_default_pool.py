"""``DynamicClassifier()``: column types, pruning of members, and the time limit."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

from competent import DynamicClassifier, evaluate, load, save
from competent._persistence.contents import Contents
from competent._persistence.deserializer import deserialize_model
from competent._persistence.serializer import serialize_model
from competent._pool import preset_trainer
from competent._pool.learners import boosting, kernel_ridge
from examples import make_classifiers, make_customers, make_splits, make_tickets, read_entries


def fit_model(X, y, *estimators, **params):
    return DynamicClassifier(*estimators, **{"cv": 3} | params).fit(X, y)


@cache
def fit_all_members():
    X, y = make_customers(120)
    return fit_model(X.assign(note=make_tickets(120)[0]["message"]), y, method="mean")


def make_customers_with_notes(row_count, seed):
    return make_customers(row_count, seed)[0].assign(
        note=make_tickets(row_count, seed)[0]["message"]
    )


@pytest.mark.parametrize("params", [{}, {"estimators": "fast"}, {"method": "lao"}])
@pytest.mark.parametrize("columns", [["message"], ["message", "hours"]])
@pytest.mark.slow
def test_text_column_is_learned(columns, params):
    (X, y), (new_X, new_y) = make_tickets(), make_tickets(200, 1)
    model = fit_model(X[columns], y, **params)
    decision = model.decide(new_X[columns])
    assert model.column_types_["message"] == "text"
    assert np.mean(decision.label == new_y) > 0.95
    assert decision.reliability.mean() > 0.9
    assert model.decide({"message": None, "hours": 0.1}).reliability[0] <= 0.5


def test_documents_equal_a_text_column():
    (X, y), new_X = make_tickets(), make_tickets(30, 1)[0][["message"]]
    column, documents = (
        fit_model(texts, y, method="mean") for texts in (X[["message"]], [*X["message"]])
    )
    assert_allclose(documents.predict_proba([*new_X["message"]]), column.predict_proba(new_X))


@pytest.mark.parametrize("container", [lambda texts: pd.DataFrame({"message": texts}), list])
def test_text_in_another_language_is_out_of_distribution(container):
    X, y = make_tickets()
    model = fit_model(container(X["message"]), y)
    unknown_texts = ["Wo bleibt mein Paket seit Dienstag, refund?", "我的包裹在哪里", "123", None]
    decision = model.decide(container([*unknown_texts, "my refund, Mr Zweig", "refund"]), 0.1)
    assert decision.abstained.tolist() == decision.far.tolist() == [True] * 4 + [False] * 2
    assert decision.reliability[:4].max() <= 0.5


def test_unknown_text_in_an_irrelevant_column_is_in_distribution():
    model, new_X = (
        fit_model(make_customers_with_notes(300, 0), make_customers(300)[1]),
        make_customers_with_notes(50, 1),
    )
    assert model.decide(new_X.assign(note="Wo bleibt mein Paket")).far.mean() < 0.1


def test_lone_surrogate_is_accepted_and_list_value_is_rejected():
    model, record = fit_all_members(), make_customers_with_notes(1, 0).to_dict("records")[0]
    truncated, replaced = (
        model.predict_proba(record | {"note": f"late {end}"}) for end in "\ud83d?"
    )
    assert_array_equal(truncated, replaced)
    with pytest.raises(TypeError, match="Column 'note' needs one scalar value per row"):
        model.predict(record | {"note": ["late"]})


def test_preset_members_passed_by_the_user_are_not_pruned():
    members, y = fit_all_members().named_estimators_, make_customers(100, 1)[1]
    assert fit_model(make_customers_with_notes(100, 1), y, members, cv="prefit").members_ == list(
        members
    )


def format_codes(representation, codes):
    if representation == "hours":
        days = np.random.default_rng(len(codes)).integers(300, size=len(codes))
        return pd.Timestamp("2024-01-01") + pd.to_timedelta(24 * days + codes % 24, "h")
    return codes if representation == "integers" else [f"{code:x}" + "z" for code in codes]


@pytest.mark.parametrize("representation", ["integers", "names", "hours"])
@pytest.mark.slow
def test_categorical_codes_are_learned(representation):
    rng = np.random.default_rng(0)
    codes = rng.integers(24 if representation == "hours" else 120, size=1200)
    X = pd.DataFrame({"x": rng.normal(size=1200), "code": format_codes(representation, codes)})
    y = (rng.permutation(120) % 2)[codes]
    assert fit_model(X[:900], y[:900]).score(X[900:], y[900:]) > 0.97


@pytest.mark.parametrize("serial", [np.arange(300), [f"case-{n:04}" for n in range(300)]])
def test_identifier_in_a_sorted_table_does_not_raise_reliability(serial):
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "case": serial})
    with pytest.warns(match="'case' is left out: its values look like row identifiers"):
        model = fit_model(X, np.arange(300) < 150)
    assert model.decide(X[:50].assign(x=0.1)).reliability.max() < 0.7


def test_order_of_entity_ids_does_not_raise_reliability():
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300)})
    X["customer_id"] = np.arange(300) * 5 // 6 * 2
    new_X = X.assign(customer_id=X["customer_id"] + 1)
    assert fit_model(X, np.arange(300) < 150).decide(new_X).reliability.mean() < 0.65


def test_frequent_texts_are_not_treated_as_duplicates():
    phrases = make_tickets(6)[0]["message"].tolist() * 50
    decision = fit_model(phrases, y := np.arange(300) % 6).decide(phrases, 0.05)
    assert_array_equal(decision.label, y)
    assert decision.coverage == 1


@pytest.mark.slow
def test_command_line_encodes_text_like_the_library(run):
    (X, y), new_X = make_tickets(), make_tickets(20, 1)[0]
    X.assign(ticket_id=np.arange(300), team=y).to_csv("old.csv", index=False)
    new_X.to_csv("new.csv", index=False)
    code, output, notes = run("fit", "old.csv", "--target", "team", "-o", "m", "--json")
    assert code == 0
    assert "Text (1): message." in notes
    assert "identifiers (--keep uses one): ticket_id." in notes
    model = DynamicClassifier().fit(X, y)
    assert json.loads(output)["left_out"] == model.left_out_
    assert run("predict", "m", "new.csv", "-o", "out.csv")[0] == 0
    assert_allclose(
        pd.read_csv("out.csv")["reliability"], model.decide(new_X).reliability, atol=1e-3
    )


def test_predictions_do_not_depend_on_batch_or_container():
    model, new_X = fit_all_members(), make_customers_with_notes(40, 1)
    expected = model.predict_proba(new_X)
    assert_allclose(
        [model.predict_proba(record)[0] for record in new_X.to_dict("records")], expected, atol=1e-9
    )
    assert_allclose(model.predict_proba(pl.from_pandas(new_X)), expected, atol=1e-9)
    member_probabilities = [member.predict_proba(new_X) for member in model.estimators_]
    assert_allclose(np.mean(member_probabilities, axis=0), expected, atol=1e-6)


@pytest.mark.slow
def test_threads_do_not_change_the_model():
    serial, threaded = (
        fit_model(*make_customers(), n_jobs=n_jobs).predict_proba(make_customers(30, 1)[0])
        for n_jobs in (None, 2)
    )
    assert_array_equal(serial, threaded)


def test_a_saved_model_holds_no_text_and_needs_no_lightgbm(tmp_path):
    model, new_X = fit_all_members(), make_customers_with_notes(20, 1)
    save(model, tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(new_X), model.predict_proba(new_X))
    assert not any(b"password" in data for data in read_entries(tmp_path / "m").values())
    new_X.to_csv(tmp_path / "new.csv", index=False)
    script = (
        "import sys, pandas, competent; sys.modules['lightgbm'] = None;"
        "print(*competent.load('m').predict(pandas.read_csv('new.csv')))"
    )
    labels = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert labels.split() == model.predict(new_X).tolist()


@pytest.mark.parametrize(
    "type_name",
    "NetworkWeights Landmarks RadialBasisExpansion Trees TargetEncoder NumericScaler "
    "CategoryLevels HashedTfidf TextEncoder".split(),
)
def test_stored_array_of_wrong_length_is_rejected(type_name):
    contents = serialize_model(fit_all_members())
    for field, value in contents.get_states(type_name)[0].items():
        value = value[0] if isinstance(value, list) else value
        value = value["csr"][1] if isinstance(value, dict) and "csr" in value else value
        if isinstance(value, dict) and "array" in value and field != "indicator_columns":
            arrays = list(contents.arrays)
            arrays[value["array"]] = arrays[value["array"]][1:]
            with pytest.raises(ValueError):
                deserialize_model(Contents(contents.objects, arrays), set(), "")


@pytest.mark.parametrize("method", ["auto", "single-best", "greedy"])
def test_members_without_weight_are_pruned(method):
    model = fit_model(*make_customers(), method=method, costs={"forest": 5, "linear": 1})
    assert set(model.left_out_.values()) == {"the method gives it no weight"}
    assert len(model.members_) + len(model.left_out_) == 6
    assert len(model.estimators_) == len(model.members_)
    if method != "auto":  # which also keeps a member that has weight without one of the folds
        assert model.decide(make_customers(20, 1)[0]).weights.any(axis=0).all()


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("fast", ["linear", "bayes", "tree"]),
        ("trees", ["forest", "extra-trees", "boosting"]),
        ("paper-a", ["qbnc", "fisher", "nearest-mean", "neighbors", "parzen", "bayes"]),
    ],
)
def test_fixed_presets_keep_their_documented_members(preset, expected):
    X, y = make_customers_with_notes(100, 0), make_customers(100)[1]
    model = fit_model(X, y, preset, method="single-best")
    assert model.members_ == [*expected, "words"]
    assert model.compilation()["compiled"].all()


def test_nan_in_a_sparse_matrix_is_rejected():
    X, y = sparse.random_array((60, 300), density=0.05, rng=0, format="csr"), np.arange(60) % 2
    model = fit_model(X, y, method="mean")
    assert model.members_ == ["linear", "ridge", "bayes"]
    X.data[0] = np.nan
    with pytest.raises(ValueError, match="sparse matrix X contains NaN"):
        model.predict(X)
    with pytest.raises(ValueError, match="sparse matrix X contains NaN"):
        fit_model(X, y)


def raise_import_failure(*args, **kwargs):
    raise OSError("libgomp is missing")


def test_failing_member_is_reported_and_excluded(monkeypatch):
    monkeypatch.setattr(boosting._FoldBooster, "__init__", raise_import_failure)
    with pytest.warns(UserWarning, match="boosting' is left out, as it failed.*libgomp"):
        model = fit_model(*make_customers(), costs={"boosting": 3})
    assert "libgomp" in model.left_out_["boosting"]
    assert model.score(*make_customers(200, 1)) > 0.75
    monkeypatch.setattr(preset_trainer.PresetTrainer, "fit_member", raise_import_failure)
    with pytest.raises(OSError, match="libgomp"):
        fit_model(*make_customers())


def test_failing_member_of_the_fast_preset_is_excluded(monkeypatch):
    monkeypatch.setattr("sklearn.naive_bayes.GaussianNB.fit", raise_import_failure)
    with pytest.warns(UserWarning, match="'bayes' is left out"):
        assert fit_model(*make_customers(), "fast").members_ == ["linear", "tree"]


def test_evaluate_compares_the_members_that_every_split_has(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_MAX_ROWS", 70)
    splits = [(np.arange(60), np.arange(100, 130)), (np.arange(100), np.arange(130, 160))]
    result = evaluate(*make_customers(), methods=["mean"], cv=splits, evidence_cv=2)
    assert result.members == ["linear", "boosting", "network", "forest", "smooth-boosting"]
    is_correct = result.predictions["forest"] == result.truth
    assert is_correct.mean() == pytest.approx(result.table.loc["forest", "score"])


def test_expired_time_limit_still_fits_one_member():
    model = fit_model(*make_customers(), time_limit=0.001)
    assert model.members_ == ["linear"]
    assert set(model.left_out_.values()) == {"no time was left"}
    assert model.score(*make_customers(200, 1)) > 0.75
    with pytest.warns(UserWarning, match="is left out, as no time was left"):
        assert fit_model(*make_splits()[0], make_classifiers(), time_limit=0.001).members_ == [
            "linear"
        ]


def test_short_time_limit_samples_every_class():
    rng = np.random.default_rng(0)
    y = np.r_[rng.integers(2, size=9990), [2] * 10]
    X = np.eye(3)[y] * 9 + rng.normal(size=(10_000, 3))
    model = fit_model(X, y, method="mean", time_limit=0.001)
    assert np.bincount(model.ensemble_.evidence.y)[2] == 5
    assert len(model.ensemble_.evidence) < 1100


@pytest.mark.slow
def test_spare_time_fits_extra_members():
    model = fit_model(*make_customers(80), method="mean", cv=2, time_limit=1e6)
    assert len(model.members_) == 16
    assert (make_customers(200, 1)[1] == model.predict_members(make_customers(200, 1)[0]).T).mean(
        axis=None
    ) > 0.7


@pytest.mark.parametrize("limit", [0, -1, "60", float("nan"), True])
def test_invalid_time_limit_is_rejected(limit):
    with pytest.raises(ValueError, match="time_limit="):
        fit_model(*make_customers(), time_limit=limit)


def test_folds_stop_once_evidence_is_sufficient(monkeypatch):
    monkeypatch.setattr(preset_trainer, "_SUFFICIENT_EVIDENCE_ROWS", 100)
    model = fit_model(*make_customers(400), cv=5)
    assert model.expected_coverage(1.0)["rows"].iloc[-1] == 160
    assert model.score(*make_customers(200, 1)) > 0.75


def test_a_tiny_table_prints_nothing(capfd):
    fit_model(pd.DataFrame({"a": [0, 0.5, 1, 1.5]}), [0, 1, 0, 1])
    assert capfd.readouterr().out == ""


def test_rows_with_zero_weight_are_ignored():
    X, y = make_customers(240)
    corrupted_y, weights = np.where(np.arange(240) % 3, "leave", y), np.arange(240) % 3 == 0
    model = DynamicClassifier(cv=3).fit(X, corrupted_y, weights * 1.0)
    assert model.score(*make_customers(200, 1)) > 0.75


@pytest.mark.parametrize(
    "X",
    [
        np.zeros((30, 2)),
        np.r_[np.full((15, 1), -1e300), np.full((15, 1), 1e300)],
        np.c_[np.full(30, np.nan), np.arange(30) * 1e-300],
        pd.DataFrame({"a": ["x"] * 30}),
        pd.DataFrame({"a": pd.to_datetime(["2024-01-01", None] * 15)}),
        [""] * 29 + [None],
        ["a b", "c"] * 15,
    ],
)
@pytest.mark.parametrize("cv", [2, TimeSeriesSplit(2)])
@pytest.mark.parametrize("preset", [None, "fast", "trees", "paper-a"])
def test_degenerate_tables_and_rare_classes_fit_every_member(X, cv, preset):
    y = np.r_[[0] * 8, [0, 1] * 10, 2, 1]
    assert_allclose(fit_model(X, y, preset, cv=cv, method="mean").predict_proba(X).sum(axis=1), 1)
