"""Predictions and timings of DESlib's methods. Runs in DESlib's environment."""

from time import perf_counter

import numpy as np
from deslib import dcs, des
from sklearn.base import BaseEstimator, ClassifierMixin
from threadpoolctl import threadpool_limits

from benchmarks.common.speed_protocol import (
    PEER_LATENCY_ROW_COUNT,
    QUERY_COUNT,
    Timings,
    load_workload,
)
from benchmarks.common.timing import measure_best_time, measure_row_latency

DESLIB_CLASSES = {
    "lao": dcs.OLA,
    "lca": dcs.LCA,
    "lao+mcb": dcs.MCB,
    "a-priori": dcs.APriori,
    "a-posteriori": dcs.APosteriori,
    "mla": dcs.MLA,
    "rank": dcs.Rank,
    "knora-e": des.KNORAE,
    "knora-u": des.KNORAU,
    "knop": des.KNOP,
    "des-p": des.DESP,
    "des-knn": des.DESKNN,
    "des-clustering": des.DESClustering,
    "des-mi": des.DESMI,
    "meta-des": des.METADES,
    "rrc": des.RRC,
    "des-kl": des.DESKL,
    "minimum-difference": des.MinimumDifference,
    "exponential": des.Exponential,
    "logarithmic": des.Logarithmic,
}
# For these, DESlib allocates (queries, evidence rows, members), so a full batch exhausts memory.
GLOBAL_REGION_METHODS = ["rrc", "des-kl", "minimum-difference", "exponential", "logarithmic"]
MAX_ARRAY_SIZE = 10**8


class LookupClassifier(ClassifierMixin, BaseEstimator):
    """A member that returns stored probabilities, so that both libraries get identical inputs."""

    def fit(self, X, probabilities):
        self.X_, self.probabilities_ = X, probabilities
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, X):
        if np.array_equal(X, self.X_):
            return self.probabilities_
        indices = {row.tobytes(): index for index, row in enumerate(self.X_)}
        return self.probabilities_[[indices[row.tobytes()] for row in X]]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def predict_methods(methods, X_train, y_train, train_outputs, X_test, test_outputs):
    """Return (labels, probabilities) by method; with "lao", also its "competence" array.

    The outputs have shape (rows, members, classes).
    """
    results = {}
    for method in methods:
        members = [
            LookupClassifier().fit(X_train, train_outputs[:, index])
            for index in range(train_outputs.shape[1])
        ]
        model = DESLIB_CLASSES[method](members, random_state=0).fit(X_train, y_train)
        for index, member in enumerate(members):
            member.fit(X_test, test_outputs[:, index])
        results[method] = model.predict(X_test), model.predict_proba(X_test)
        if method == "lao":
            distances, neighbors = model.get_competence_region(X_test)
            results["competence"] = model.estimate_competence(neighbors, distances)
    return results


def time_method(method, parameters, workload, thread_count):
    members, X, y, queries = workload
    batch_size = QUERY_COUNT
    if method in GLOBAL_REGION_METHODS:
        batch_size = min(batch_size, MAX_ARRAY_SIZE // len(X) // len(members))
    batch = queries[:batch_size]
    with threadpool_limits(thread_count):
        start = perf_counter()
        model = DESLIB_CLASSES[method](members, **parameters)
        if "n_jobs" in model.get_params():
            model.set_params(n_jobs=thread_count)
        model.fit(X, y)
        return Timings(
            fit=perf_counter() - start,
            batch_row=measure_best_time(model.predict, batch) / len(batch),
            single_row=measure_row_latency(model.predict, queries, PEER_LATENCY_ROW_COUNT),
        )


def time_methods(data_directory, shape, pool_name, methods, thread_count):
    """Return, for each of ``methods`` that DESlib has, the ``Timings`` of each neighbour search."""
    workload = load_workload(data_directory, shape, pool_name)
    searches = [{"knn_classifier": "knn"}, {"knn_classifier": "faiss"}]
    return {
        method: [
            time_method(method, parameters, workload, thread_count)
            for parameters in ([{}] if method == "des-clustering" else searches)
        ]
        for method in methods
        if method in DESLIB_CLASSES
    }
