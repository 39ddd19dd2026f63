"""How often each method predicts the same label as its implementation in DESlib or deskit."""

from collections import defaultdict

import numpy as np
import pandas as pd

from benchmarks.accuracy.member_outputs import load_output_splits, predict_with_deslib
from benchmarks.common.definition import Benchmark
from benchmarks.common.deskit_adapter import (
    DESKIT_CLASS_NAMES,
    LITERATURE_METHODS,
    make_deskit_classifier,
    uses_probabilities,
)
from competent import METHODS, Clusters, Neighbors, Selector
from competent.regions import Everywhere

DATASETS = ["magic", "waveform", "vehicle"]
QUERY_COUNT = 1500
TIE_TOLERANCE = 1e-9
# The peers do not scale the features.
UNSCALED_REGIONS = {
    Neighbors: Neighbors(scale=False),
    Clusters: Clusters(scale=False),
    Everywhere: Everywhere(False),
}
DESLIB_METHODS = ["lao", "lca", "lao+mcb"] + [
    method
    for method in LITERATURE_METHODS
    if method not in DESKIT_CLASS_NAMES or method in ("knora-e", "knora-u")
]


def load_split(data_directory, dataset):
    split = load_output_splits(data_directory, dataset, "strong")[0]
    return split._replace(
        X_test=split.X_test[:QUERY_COUNT],
        y_test=split.y_test[:QUERY_COUNT],
        test_outputs={name: output[:QUERY_COUNT] for name, output in split.test_outputs.items()},
    )


def predict_with_deskit(method, split):
    def convert_outputs(outputs):
        if uses_probabilities(method):
            return outputs
        return {name: probabilities.argmax(axis=1) for name, probabilities in outputs.items()}

    model = make_deskit_classifier(method, "exact")
    model.fit(split.X_train, split.y_train, convert_outputs(split.train_outputs))
    predictions = np.asarray(model.predict(split.X_test, convert_outputs(split.test_outputs)))
    return predictions.argmax(axis=1) if predictions.ndim == 2 else predictions


def find_untied_rows(method, decision):
    """Return a mask of the rows whose label does not depend on a tie-breaking rule."""
    sorted_probabilities = np.sort(decision.probabilities, axis=1)
    is_untied = sorted_probabilities[:, -1] > sorted_probabilities[:, -2] + TIE_TOLERANCE
    if method == "lao":
        is_most_competent = decision.competence == decision.competence.max(axis=1, keepdims=True)
        is_untied &= is_most_competent.sum(axis=1) == 1
    return is_untied


def measure_agreement(run):
    matches, max_competence_difference = defaultdict(list), 0
    for dataset in run.limit_cases(DATASETS, 1):
        split = load_split(run.data_directory, dataset)
        deslib_results = predict_with_deslib(DESLIB_METHODS, split)
        for method in dict.fromkeys([*DESLIB_METHODS, *DESKIT_CLASS_NAMES]):
            region = UNSCALED_REGIONS[type(METHODS[method].region)]
            model = split.fit_selector(Selector(method, region=region))
            decision = model.decide(split.X_test, split.test_outputs)
            peer_labels = {}
            if method in DESLIB_METHODS:
                peer_labels["DESlib"] = deslib_results[method][0]
            if method in DESKIT_CLASS_NAMES:
                peer_labels["deskit"] = predict_with_deskit(method, split)
            is_untied = find_untied_rows(method, decision)
            for peer, labels in peer_labels.items():
                matches[method, peer].extend((labels == decision.label)[is_untied])
            if method == "lao":
                difference = abs(decision.competence - deslib_results["competence"]).max()
                max_competence_difference = max(max_competence_difference, difference)
    rates = pd.Series({key: np.mean(is_match) for key, is_match in matches.items()})
    run.report("agreement", (100 * rates.unstack(sort=False)).rename_axis("Same label, %"), 2)
    run.report(
        "agreement-ola",
        f"`lao`'s competences differ from DESlib's OLA by at most {max_competence_difference:.1g}.",
    )


BENCHMARK = Benchmark({"agreement": measure_agreement}, uses_peer_libraries=True)
