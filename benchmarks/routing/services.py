"""Routing under a budget on recorded outputs of paid services, against FrugalML."""

import numpy as np
import pandas as pd

from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.timing import time_call
from benchmarks.routing.frugalml import compute_two_step_frontier
from competent import Selector

# Per 10,000 calls, in the order of the files' columns (Chen, Zaharia and Zou 2020).
TEXT_PRICES = [2.5, 3.5, 0.75, 0.001]
SPEECH_PRICES = [60, 41, 25, 0.02]
FACE_PRICES = [15, 5, 10, 0.001]
DESIGN_PRICES = {
    "imdb": TEXT_PRICES,
    "waimai": TEXT_PRICES,
    "shop": TEXT_PRICES,
    "digit": SPEECH_PRICES,
    "audiomnist": SPEECH_PRICES,
    "command": SPEECH_PRICES,
    "ferplus": FACE_PRICES,
}
HELD_OUT_PRICES = {"yelp": TEXT_PRICES, "fluent": SPEECH_PRICES, "rafdb": FACE_PRICES}
# Assumed, per million tokens. They increase with model size and are no vendor's list prices.
LANGUAGE_MODEL_PRICES = [0.1, 0.2, 0.6, 0.9, 0.5, 0.3, 5.0]
SEEDS = 2, 3, 4
# Budgets, as multiples of the most accurate service's price.
BUDGET_FACTORS = np.unique([*np.geomspace(0.02, 0.2, 9), *np.linspace(0.2, 1, 17), 1.2, 1.5, 2])
MAX_ROW_COUNT = 16_000


def load_split(data_directory, dataset, seed):
    """Return equally large training and test frames."""
    table = pd.read_csv(data_directory / "routing" / f"{dataset}.csv.gz")
    table = table.sample(frac=1, random_state=seed)
    train_size = min(len(table), MAX_ROW_COUNT) // 2
    return table[:train_size], table[train_size : 2 * train_size]


def extract_outputs(table):
    """Return (labels, confidences) by service. The confidences are 1 if it reports none."""
    services = [name.removesuffix("_label") for name in table if name.endswith("_label")]
    return {
        service: (
            table[f"{service}_label"].to_numpy(),
            np.array(table.get(f"{service}_confidence", [1] * len(table))),
        )
        for service in services
    }


def interpolate_cost(points, target_accuracy):
    """Return the lowest cost that reaches the accuracy, by mixing adjacent (cost, accuracy)."""
    costs, accuracies = np.array(sorted(points)).T
    is_sufficient = accuracies >= target_accuracy
    if not is_sufficient.any():
        return np.inf
    first_index = np.argmax(is_sufficient)
    segment = slice(max(first_index - 1, 0), first_index + 1)
    return np.interp(target_accuracy, accuracies[segment], costs[segment])


def score_split(data_directory, dataset, prices, seed, feature_columns=None):
    train, test = load_split(data_directory, dataset, seed)
    y_train, y_test = train["class"], test["class"].to_numpy()
    train_outputs, test_outputs = extract_outputs(train), extract_outputs(test)
    X_train = X_test = None
    if feature_columns:
        X_train, X_test = train[feature_columns], test[feature_columns]
    service_accuracies = [np.mean(labels == y_test) for labels, _ in test_outputs.values()]
    best_accuracy, best_price = max(service_accuracies), prices[np.argmax(service_accuracies)]

    model = Selector(costs=dict(zip(train_outputs, prices)), budget=best_price / 2)
    _, fit_seconds = time_call(model.fit, X_train, y_train, train_outputs)
    budgets, scores = BUDGET_FACTORS * best_price, []
    for budget in budgets:
        decision = model.set_budget(budget).decide(X_test, test_outputs)
        accuracy = np.mean(decision.label == y_test)
        scores.append((decision.cost.mean(), accuracy, decision.reliability.mean()))
    costs, accuracies, reliabilities = np.transpose(scores)
    budget_usage = costs / budgets
    peer_frontier = compute_two_step_frontier(
        train_outputs, y_train.to_numpy(), test_outputs, y_test, prices
    )
    return {
        "Router": interpolate_cost(zip(costs, accuracies), best_accuracy) / best_price,
        # Calling the best service alone is always an option.
        "Two steps": min(interpolate_cost(peer_frontier, best_accuracy) / best_price, 1),
        "Best service": best_accuracy,
        "Router at its price": accuracies[list(BUDGET_FACTORS).index(1)],
        "Spent / budget": np.median(budget_usage),
        "At most": budget_usage.max(),
        "Over by 5%": np.mean(budget_usage > 1.05),
        "Reliability less accuracy": np.mean(reliabilities - accuracies),
        "Fit, s": fit_seconds,
    }


def summarize_scores(records):
    """Average the records, with geometric means of cost ratios and the maximum overspending."""
    table = pd.DataFrame(records)
    cost_ratios = {name: compute_geometric_mean(table[name]) for name in ("Router", "Two steps")}
    return {**table.mean(), **cost_ratios, "At most": table["At most"].max()}


def list_prices(run):
    return {"waimai": TEXT_PRICES} if run.is_quick else DESIGN_PRICES | HELD_OUT_PRICES


def score_datasets(run, prices_by_dataset, seeds):
    """Return the scores by data set, and their summaries by title."""
    scores = {}
    for dataset, prices in prices_by_dataset.items():
        scores[dataset] = summarize_scores(
            [score_split(run.data_directory, f"frugalml-{dataset}", prices, seed) for seed in seeds]
        )
        print(dataset, *(f"{value:.3f}" for value in scores[dataset].values()), flush=True)
    summaries = {"**all**": summarize_scores(list(scores.values()))}
    if not run.is_quick:
        summaries["**kept out**"] = summarize_scores([scores[name] for name in HELD_OUT_PRICES])
    return scores, summaries


def route_at_recorded_prices(run):
    scores, summaries = score_datasets(run, list_prices(run), run.limit_cases(SEEDS, 1))
    run.report("routing", pd.DataFrame(scores | summaries).T.rename_axis("Set"))


def route_at_perturbed_prices(run):
    """Repeat with each price multiplied by a log-uniform factor between 1/4 and 4."""
    perturbed_prices = {}
    for dataset, prices in list_prices(run).items():
        rng = np.random.default_rng(list(dataset.encode()))
        perturbed_prices[dataset] = list(prices * 4 ** rng.uniform(-1, 1, len(prices)))
    _, summaries = score_datasets(run, perturbed_prices, SEEDS[:1])
    run.report("routing-repriced", pd.DataFrame(summaries).T.rename_axis("Set"))


def route_language_models(run):
    records = [
        score_split(run.data_directory, "mmlu-pro", LANGUAGE_MODEL_PRICES, seed, ["category"])
        for seed in run.limit_cases(SEEDS, 1)
    ]
    table = pd.DataFrame({"mmlu-pro": summarize_scores(records)}).T
    run.report("routing-language", table.rename_axis("Set"))


BENCHMARK = Benchmark(
    {
        "recorded": route_at_recorded_prices,
        "repriced": route_at_perturbed_prices,
        "language-models": route_language_models,
    },
    thread_limit=1,
)
