"""Paper B: CS and CWM on 13 tasks with 3, 5 and 8 clusters."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_kddcup99
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MinMaxScaler

from benchmarks.common.definition import Benchmark, DataRequirement
from competent import Clusters, Selector, datasets
from competent.classifiers import NearestNeighbors

TASKS = """ftp5c ftp2c glass bupa pima new-thyroid wine german-numeric heart-statlog vehicle clouds
satimage phoneme""".split()
QUICK_TASKS = ["wine"]
ATTACKS_BY_FAMILY = {
    "DoS": "neptune",
    "probe": "ipsweep portsweep saint satan",
    "R2L": "ftp_write guess_passwd multihop named warezclient warezmaster",
    "U2R": "buffer_overflow httptunnel loadmodule ps rootkit xterm",
    "normal": "normal",
}
FEATURE_GROUPS = {"intrinsic": slice(0, 9), "content": slice(9, 22), "traffic": slice(22, 41)}
CLUSTER_COUNTS = 3, 5, 8
RADII = list(np.arange(1, 11) / 20)
REPEAT_COUNT = 3
INNER_FOLD_COUNT = 5


class Experiment(NamedTuple):
    """One split. ``member_subsets`` has each member's training row indices and column slice."""

    X: np.ndarray
    y: np.ndarray
    train: np.ndarray
    test: np.ndarray
    member_subsets: dict[str, tuple[np.ndarray, slice]]


def scale_features(X, train):
    return MinMaxScaler().fit(X[train]).transform(X)


def iter_fold_experiments(X, y, seed):
    """Test on each of six folds in turn, with one member trained on each of the other five."""
    folds = [rows for _, rows in StratifiedKFold(6, shuffle=True, random_state=seed).split(X, y)]
    for test_index, test in enumerate(folds):
        train_folds = folds[:test_index] + folds[test_index + 1 :]
        train = np.concatenate(train_folds)
        subsets = {f"fold {index}": (rows, slice(None)) for index, rows in enumerate(train_folds)}
        yield Experiment(scale_features(X, train), y, train, test, subsets)


def load_ftp_connections(data_directory):
    """Return KDD Cup 1999's FTP connections, their attack names and the training indices."""
    if data_directory:
        X_train, y_train = datasets.load("kdd99-ftp-train", data_directory)
        X_test, y_test = datasets.load("kdd99-ftp-test", data_directory)
        return pd.concat([X_train, X_test]), np.r_[y_train, y_test], np.arange(len(X_train))
    # scikit-learn does not serve the contest's test file, so the odd rows replace it.
    table, labels = fetch_kddcup99(as_frame=True, return_X_y=True)
    is_ftp = (table["service"] == b"ftp").to_numpy()
    attacks = labels[is_ftp].str.decode("ascii").to_numpy()
    return table[is_ftp].infer_objects(), attacks, np.arange(0, len(attacks), 2)


def make_ftp_experiment(data_directory, is_binary):
    """Return the intrusion-detection task, with one member per group of features."""
    table, attacks, train = load_ftp_connections(data_directory)
    families = {
        attack: family for family, names in ATTACKS_BY_FAMILY.items() for attack in names.split()
    }
    y = np.array([families[attack.rstrip(".")] for attack in attacks])
    blocks, subsets, offset = [], {}, 0
    for name, columns in FEATURE_GROUPS.items():
        block = pd.get_dummies(table.iloc[:, columns]).to_numpy(float)
        block = block[:, np.ptp(block[train], axis=0) > 0]  # drops constant columns
        blocks.append(block)
        subsets[name] = train, slice(offset, offset + block.shape[1])
        offset += block.shape[1]
    X, test = scale_features(np.hstack(blocks), train), np.setdiff1d(np.arange(len(y)), train)
    return Experiment(X, y == "normal" if is_binary else y, train, test, subsets)


def make_experiments(task, data_directory, seed):
    if task.startswith("ftp"):
        return [make_ftp_experiment(data_directory, is_binary=task == "ftp2c")]
    if task == "german-numeric" and not data_directory:
        task = "german"  # OpenML has only the version with string categories
    X, y = datasets.load(task, data_directory)
    return list(iter_fold_experiments(pd.get_dummies(X).to_numpy(float), y, seed))


def predict_member(X, y, train):
    """Return one member's probabilities for all rows, in sample and out of fold.

    The second array differs from the first only in the rows ``train``.
    """
    classes = np.unique(y)

    def predict_all_classes(model, queries):
        probabilities = np.zeros((len(queries), len(classes)))
        probabilities[:, classes.searchsorted(model.classes_)] = model.predict_proba(queries)
        return probabilities

    member = NearestNeighbors().fit(X[train], y[train])
    in_sample = predict_all_classes(member, X)
    out_of_fold = in_sample.copy()
    for fold_index in range(INNER_FOLD_COUNT):
        fold = slice(fold_index, None, INNER_FOLD_COUNT)
        fold_train, fold_test = np.delete(train, fold), train[fold]
        fold_member = NearestNeighbors(member.k_).fit(X[fold_train], y[fold_train])
        out_of_fold[fold_test] = predict_all_classes(fold_member, X[fold_test])
    return in_sample, out_of_fold


def compute_errors(experiment, seed):
    """Return test errors, with one row per cluster count and one column per contender."""
    X, y, train, test, member_subsets = experiment
    in_sample_outputs, out_of_fold_outputs, test_outputs = {}, {}, {}
    for name, (rows, columns) in member_subsets.items():
        in_sample, out_of_fold = predict_member(X[:, columns], y, rows)
        in_sample_outputs[name], out_of_fold_outputs[name] = in_sample[train], out_of_fold[train]
        test_outputs[name] = in_sample[test]

    def compute_error(method, train_outputs=in_sample_outputs, **parts):
        model = Selector(method, classes=np.unique(y), random_state=seed, **parts)
        model.fit(X[train], y[train], train_outputs)
        return (model.predict(X[test], test_outputs) != y[test]).mean()

    baselines = {"mean": compute_error("mean"), "auto": compute_error("auto", out_of_fold_outputs)}
    errors = {}
    for cluster_count in CLUSTER_COUNTS:
        errors[cluster_count] = {
            "CS": compute_error("cs", region=Clusters(cluster_count, scale=False)),
            **{
                radius: compute_error("cwm", region=Clusters(cluster_count, radius, scale=False))
                for radius in RADII
            },
            "CWM, adaptive r": compute_error("cwm", region=Clusters(cluster_count, scale=False)),
            **baselines,
        }
    return pd.DataFrame(errors).T


def reproduce_paper(run):
    mean_errors = {}
    for task in QUICK_TASKS if run.is_quick else TASKS:
        try:
            experiments = [
                (experiment, seed)
                for seed in run.limit_cases(range(REPEAT_COUNT), 1)
                for experiment in make_experiments(task, run.data_directory, seed)
            ]
        except (OSError, ValueError) as error:
            if run.data_directory:
                raise
            print(f"Skipping {task}, which could not be fetched: {error}")
            continue
        errors = [compute_errors(experiment, seed) for experiment, seed in experiments]
        mean_errors[task] = sum(errors) / len(errors)
    table = pd.concat(mean_errors, names=["Task", "K"])
    table.insert(1, "CWM, r from test", table[RADII].min(axis=1))
    table = table.drop(columns=RADII)
    run.report("paper-b-errors", 100 * table, 2)
    differences = table.sub(table["CS"], axis=0).round(9).drop(columns="CS")
    summary = {
        "Lower error than CS": (differences < 0).sum(),
        "Equal": (differences == 0).sum(),
        "Higher": (differences > 0).sum(),
        "Mean change, points": 100 * differences.mean(),
    }
    run.report("paper-b-wins", pd.DataFrame(summary).rename_axis("Method"), 2)


BENCHMARK = Benchmark({"paper-b": reproduce_paper}, DataRequirement.OPTIONAL)
