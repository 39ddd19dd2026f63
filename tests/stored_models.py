"""Models that cover every stored type, and a script that saves them with their predictions.

``python tests/stored_models.py ARCHIVE`` runs with whichever release is installed, since it uses
only public names. The fixture archives refer to the names in ``TRUSTED``, which cannot change.
"""

import json
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from sklearn.tree import DecisionTreeClassifier

import competent
from competent import Bootstrap, DynamicClassifier, Neighbors, Remote, Selector
from competent.classifiers import Parzen, Quadratic
from competent.competence import Boundary, Competence, LocalAccuracy, MetaLearner
from competent.fusion import Corrected, HardnessSwitch
from competent.goals import MistakeCosts, Precision, Recall
from competent.regions import Leaves
from competent.selection import Frienemy

TRUSTED = [
    "stored_models.Brier",
    "stored_models.Squared",
    "stored_models.Wide",
    "stored_models.two_best",
    "stored_models.first_rows",
    "stored_models.sureness",
    "stored_models.mean_support",
    "stored_models.weighted_support",
    "scipy.stats._continuous_distns.uniform_gen",
    "competent.evaluation.bootstrap.Bootstrap",
]


class Brier(Competence):
    def fit(self, evidence, region):
        one_hot = np.eye(evidence.n_classes)[evidence.y]
        self.table_ = region.tabulate(((evidence.outputs.supports - one_hot[:, None]) ** 2).sum(2))
        self.seen_ = {"evidence": evidence, "region": region}
        return self

    def score(self, queries):
        return -queries.local.mean(self.table_)


class Squared(LocalAccuracy):
    def score(self, queries):
        return super().score(queries) ** 2


class Wide(Quadratic):
    pass


def two_best(queries):
    return queries.competence >= np.sort(queries.competence)[:, -2, None]


def first_rows(queries):
    return np.tile(np.arange(5), (len(queries), 1))


def sureness(queries):
    return queries.outputs.supports.max(axis=2)


def mean_support(queries):
    return queries.outputs.supports.mean(axis=1)


def weighted_support(weights, queries):
    return np.einsum("nj,njc->nc", weights, queries.outputs.supports)


def call_service(X):
    return [(int(np.digitize(a + b * c, [-0.4, 0.4])), 0.5 + abs(a) / 2) for a, b, c in X]


def make_rows(input_type, start, stop):
    """Return X and y from formulas, so that they do not depend on the version of a generator."""
    n = np.arange(start, stop)
    a, b, c, noise = (np.sin(n**2 * step + n).round(4) for step in (0.37, 1.13, 2.71, 4.19))
    y = np.digitize(a + b * c + noise / 3, [-0.4, 0.4])
    if input_type == "numbers":
        return np.column_stack([a, b, c]), y
    if input_type == "documents":
        return [f"w{int(i * 4)}x v{int(j * 3)}y u{k % 7}z" for i, j, k in zip(a, b, n)], y
    if input_type == "sparse":
        columns = ((np.column_stack([a, b, c]) + 1) * 9).astype(int) + np.array([0, 70, 140])
        return sparse.csr_array(np.eye(200)[columns].sum(axis=1)), y
    towns = np.array(["Köln", "Oslo", "Paris", "Bern"], object)
    frame = pd.DataFrame(
        {
            "size": np.where(n % 11 == 3, np.nan, a),
            "town": np.where(n % 13 == 5, None, towns[np.where(n > 99, n % 4, (b > 0) * 2)]),
            "plan": pd.Categorical(np.where(c > 0, "gold", "basic"), ["gold", "basic", "none"]),
            "member": b > 0.3,
            "joined": pd.Timestamp("2020-01-13") + pd.to_timedelta(n * 37 % 400, "D"),
        }
    )
    return frame, np.array(["low", "mid", "top"])[y]


def make_arguments(name, start, stop):
    """Return X, y and, for a Selector, its outputs. The prefix of ``name`` selects the input."""
    input_type = name.partition("-")[0]
    if name.endswith("quantity"):
        X = make_rows(input_type.replace("outputs", "numbers"), start, stop)[0]
        a, b, c = make_rows("numbers", start, stop)[0].T
        y = 100 * np.exp(a + b * c)
        return (
            (X, y, {"rough": 100 * np.exp(a), "fine": y + 9 * b})
            if input_type == "outputs"
            else (X, y)
        )
    if input_type == "soft":
        X, y, outputs = make_arguments("outputs", start, stop)
        return X, y, {"soft": outputs["soft"], "flat": np.full((len(y), 3), 1 / 3)}
    if input_type != "outputs":
        return make_rows(input_type, start, stop)
    X, y = make_rows("numbers", start, stop)
    soft = np.exp(np.outer(X[:, 0], [-2, 0, 2]))
    outputs = {"soft": soft / soft.sum(axis=1)[:, None], 7: np.digitize(X[:, 1], [-0.4, 0.4])}
    return None if name.endswith("alone") else X, y, outputs | {"steady": np.ones(len(y), int)}


def make_small_region():
    return {"region": Leaves(n_trees=8)}


def fit_preset_models():
    X, y = make_rows("frame", 0, 70)
    yield "frame-default", DynamicClassifier().fit(X, y)
    yield "frame-trees", DynamicClassifier("trees", method="lao", cv=2).fit(X[:40], y[:40])
    yield "frame-paper-a", DynamicClassifier("paper-a", method="las", cv=2).fit(X, y)
    costs = {"linear": 1, "bayes": 10, "tree": 100}
    model = DynamicClassifier("fast", tolerance=0.2, costs=costs, class_weight="balanced")
    model.set_params(**make_small_region()).fit(X, y)
    yield "frame-recalibrated", model.recalibrate(*make_rows("frame", 70, 100))
    model = DynamicClassifier("fast", method="cwm").fit(X, y, (X["town"] != "Köln") * 2.0)
    yield "frame-grown", model.add_evidence(*make_rows("frame", 100, 130))
    model = DynamicClassifier("fast", fusion=Corrected(kernel_vote=False), **make_small_region())
    yield "numbers-groups", model.fit(*make_rows("numbers", 0, 70), groups=np.arange(70) // 5)
    yield (
        "documents-default",
        DynamicClassifier(**make_small_region()).fit(*make_rows("documents", 0, 70)),
    )
    yield "sparse-default", DynamicClassifier(method="knora-e").fit(*make_rows("sparse", 0, 70))
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        format_1_archive = zipfile.ZipFile(Path(__file__).with_name("format-1-pools.zip"))
        model = competent.load(format_1_archive.extract("frame-recalibrated", directory))
    yield "frame-migrated", model
    yield "frame-command", _fit_with_cli(X.assign(outcome=y))


def _fit_with_cli(table):
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "a.csv"), sep=";", decimal=",", index=False)
        command = "-m competent fit a.csv --target outcome --pool fast --method lao -o a.model"
        subprocess.run([sys.executable, *command.split()], cwd=directory, check=True)
        return competent.load(Path(directory, "a.model"))


def fit_custom_models():
    (X, y), training = make_rows("numbers", 0, 70), make_rows("numbers", 300, 380)
    pool = [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier(max_depth=3))]
    forest = RandomForestClassifier(4, max_depth=4, random_state=0).fit(*training)
    bagging = BaggingClassifier(Parzen(), 3, max_features=2)
    settings = {
        "forest": {"estimators": forest, "cv": "prefit", "method": "knora-u"},
        "bagging": {"estimators": bagging, "method": "knop"},
        "parts": {"competence": Brier(), "selection": two_best, "cv": TimeSeriesSplit(3)},
        "subclasses": {"estimators": [Wide(), GaussianNB()], "competence": Squared()},
        "bootstrap": {"cv": Bootstrap(max_repeats=10), "region": Neighbors("auto", "mahalanobis")},
        "centre": {"competence": Boundary("centre")},
        "meta": {"method": "meta-des", "competence": MetaLearner(LogisticRegression())},
        "switch": {"method": "auto", "fusion": HardnessSwitch(), **make_small_region()},
    }
    for name, options in settings.items():
        model = DynamicClassifier(**{"estimators": pool, "method": "lao"} | options)
        yield f"numbers-{name}", model.fit(X, y)
    model = DynamicClassifier([*pool, ("bayes", GaussianNB())], method="single-best")
    yield "numbers-dropped", model.fit(X, y).drop_members()
    space = make_pipeline(TfidfVectorizer(), TruncatedSVD(3))
    model = DynamicClassifier(method="lca", space=space)
    yield "documents-space", model.fit(*make_rows("documents", 0, 70))
    yield (
        "outputs-alone",
        Selector(**make_small_region()).fit(*make_arguments("outputs-alone", 0, 70)),
    )
    model = Selector("lao", class_weight={0: 3}).fit(*make_arguments("outputs-dropped", 0, 70))
    yield "outputs-dropped", model.drop_members("steady")


def fit_regression_models():
    X, y = make_arguments("frame-quantity", 0, 90)
    yield "frame-quantity", competent.DynamicRegressor(cv=2, **make_small_region()).fit(X, y)
    model = Selector("stacking", task="regression")
    yield "outputs-stacked-quantity", model.fit(*make_arguments("outputs-quantity", 0, 40))
    model = competent.DynamicRegressor(method="mean", cv=2).fit(
        *make_arguments("numbers-quantity", 0, 30)
    )
    yield "numbers-quantity", model
    model = Selector("dws", task="regression", costs={"rough": 1, "fine": 20}, budget=5)
    yield "outputs-quantity", model.fit(*make_arguments("outputs-quantity", 0, 90))


def fit_method_models():
    """Together with the models above, these hold every type of part."""
    training = make_arguments("outputs", 0, 40)
    methods = """a-priori des-mi lwse-i rrc product median borda naive-bayes bks stacking svm
    decision-templates dempster-shafer dews-u des-knn greedy entropy"""
    for method in methods.split():
        yield f"soft-{method}", Selector(method).fit(*make_arguments("soft", 0, 40))
    yield "outputs-pruning", Selector("knora-u", selection=Frienemy()).fit(*training)
    yield "outputs-static", Selector(global_answer="greedy", **make_small_region()).fit(*training)
    yield (
        "outputs-answer",
        Selector(global_answer=mean_support, **make_small_region()).fit(*training),
    )
    parts = {"region": first_rows, "competence": sureness, "fusion": weighted_support}
    yield "outputs-functions", Selector("lao", **parts).fit(*training)


def fit_serving_models():
    goals = Precision(2, 0.4), Recall(0, 0.5), MistakeCosts({0: {2: 9}}, 0.3), "f1_macro"
    for index, goal in enumerate(goals):
        yield (
            f"outputs-goal{index}",
            Selector("mean", goal=goal).fit(*make_arguments("outputs", 0, 90)),
        )
    pool = {"bayes": GaussianNB(), "service": Remote(call_service)}
    model = DynamicClassifier(pool, method="stacking", costs={"bayes": 1, "service": 9}, budget=4)
    yield "numbers-remote", model.fit(*make_rows("numbers", 0, 90))
    X, y = make_rows("frame", 0, 70)
    preprocessor = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (SimpleImputer(add_indicator=True), ["size"]),
        ("passthrough", ["member"]),
    )
    search = RandomizedSearchCV(GaussianNB(), {"var_smoothing": stats.uniform()}, n_iter=2, cv=2)
    model = DynamicClassifier(
        [make_pipeline(preprocessor, search)],
        method="mean",
        cv=2,
        column_types={"member": "category"},
    )
    yield "frame-own", model.fit(X, y)
    pool = [
        make_pipeline(SplineTransformer(), LogisticRegression()),
        make_pipeline(
            SimpleImputer(missing_values=0),
            OneHotEncoder(handle_unknown="ignore"),
            LogisticRegression(),
        ),
    ]
    model = DynamicClassifier(pool, method="mean", cv=2).fit(*make_rows("numbers", 0, 40))
    model.notes = Counter(range(200)), pd.Series([1.5], ["a"])
    yield "numbers-pipelines", model


def fit_monitor():
    model = DynamicClassifier([GaussianNB()], method="mean").fit(*make_rows("numbers", 0, 300))
    return model.monitor(0.4).update(*make_rows("numbers", 300, 400))


def record_alarms(monitor):
    return monitor.update(make_rows("numbers", 400, 700)[0] + [0, 0.9, 0]).to_frame().to_csv()


def record_predictions(name, model):
    X, _, *outputs = make_arguments(name, 200, 220)
    decision = model.decide(X, *outputs)
    keys = ("value", "interval") if name.endswith("quantity") else ("probabilities", "reliability")
    predictions = {key: getattr(decision, key).tolist() for key in keys}
    return predictions | ({"label": decision.label.tolist()} if "goal" in name else {})


def write_archive(path):
    expected = {}
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(path, "w") as archive:
        models = chain(
            fit_preset_models(),
            fit_custom_models(),
            fit_regression_models(),
            fit_method_models(),
            fit_serving_models(),
        )
        for name, model in models:
            competent.save(model, Path(directory, name))
            archive.write(Path(directory, name), name, zipfile.ZIP_DEFLATED)
            expected[name] = record_predictions(name, model)
        competent.save(monitor := fit_monitor(), Path(directory, "monitor"))
        archive.write(Path(directory, "monitor"), "monitor", zipfile.ZIP_DEFLATED)
        archive.writestr("alarms.csv", record_alarms(monitor))
        archive.writestr("expected.json", json.dumps(expected), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    import stored_models  # so that its classes are stored under a name that tests can import

    stored_models.write_archive(sys.argv[1])
