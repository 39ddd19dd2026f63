"""A reference implementation of ``auto``, with general solvers. It shares no code with the package.

It takes the evidence in the package's order, with its folds, and draws the same random numbers.
Rows have equal weights, and there are at most 12 members, the best first. ``targets`` are one-hot.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeRegressor


class Trial(NamedTuple):
    loss: float
    params: tuple = ()
    scores: np.ndarray | None = None


def predict_out_of_fold(fit, inputs, folds):
    """``fit`` takes a mask of training rows, and returns a prediction function."""
    predictions = [None] * len(inputs)
    for fold in set(folds):
        test_rows = np.flatnonzero(folds == fold)
        for row, prediction in zip(test_rows, fit(folds != fold)(inputs[test_rows])):
            predictions[row] = prediction
    return np.array(predictions)


def fit_kernel_vote(points, targets, folds, seed):
    """Return the out-of-fold vote, and the function that gives the vote for new points."""
    landmarks = points[np.random.default_rng(seed).permutation(len(points))[:512]]
    distance_unit = np.median(cdist(landmarks, points, "sqeuclidean"))
    priors = targets.mean(axis=0)

    def fit(rows, relative_gamma, penalty):
        def compute_kernel(queries):
            gamma = relative_gamma / distance_unit
            return np.exp(-gamma * cdist(queries, landmarks, "sqeuclidean"))

        design = compute_kernel(points[rows])
        regularizer = compute_kernel(landmarks) + 1e-6 * np.eye(len(landmarks))
        coefficients = np.linalg.solve(
            design.T @ design + penalty * regularizer, design.T @ (targets[rows] - priors)
        )
        return lambda queries: compute_kernel(queries) @ coefficients + priors

    def cross_validate(*params):
        scores = predict_out_of_fold(lambda rows: fit(rows, *params), points, folds)
        return Trial(((scores - targets) ** 2).sum(), params, scores)

    best = Trial(np.inf)
    for relative_gamma in (0.5, 2, 8, 32):
        best_for_gamma = Trial(np.inf)
        for penalty in (10, 1, 0.1, 0.01):
            trial = cross_validate(relative_gamma, penalty)
            if trial.loss >= best_for_gamma.loss:
                break
            best_for_gamma = trial
        if best_for_gamma.loss > 1.02 * best.loss:
            break
        best = min(best, best_for_gamma, key=lambda trial: trial.loss)

    def compute_log_loss(log_factor):
        return -np.log(softmax(np.exp(log_factor) * best.scores, axis=1)[targets > 0] + 1e-9).sum()

    factor = np.exp(round(minimize_scalar(compute_log_loss, bounds=(0, 4.5)).x, 2))
    predict_scores = fit(slice(None), *best.params)

    def predict(queries):
        return softmax(factor * predict_scores(queries), axis=1)

    return softmax(factor * best.scores, axis=1), predict


def fit_greedy_average(predictions, targets):
    def compute_brier_score(selection):
        return ((predictions[:, selection].mean(axis=1) - targets) ** 2).sum().round(9)

    selection, selections = [], []
    for _ in range(50):
        extensions = ([*selection, predictor] for predictor in range(predictions.shape[1]))
        selection = min(extensions, key=compute_brier_score)
        selections.append(selection)
    best = min(selections, key=compute_brier_score)
    return lambda queries: queries[:, best].mean(axis=1)


def fit_log_linear_pool(predictions, targets):
    feature_count = 2 * predictions.shape[1]
    prior = np.r_[np.full(feature_count, 1 / feature_count), np.zeros(targets.shape[1])]

    def predict(params, queries):
        weights, intercepts = params[:feature_count], params[feature_count:]
        features = np.concatenate([np.log(queries + 0.003) / 2, 2 * queries], axis=1)
        return softmax(np.einsum("f,nfc->nc", weights, features) + intercepts, axis=1)

    def compute_loss(params):
        log_loss = -np.log(predict(params, predictions)[targets > 0]).sum()
        return log_loss + 3 * ((params - prior) ** 2).sum()

    params = minimize(compute_loss, prior, jac="3-point", tol=1e-9).x
    return lambda queries: predict(params, queries)


def fit_combiner(predictions, targets):
    stacker = LogisticRegression(max_iter=300)
    stacker.fit(predictions.reshape(len(targets), -1), targets.argmax(axis=1))
    combiners = [
        fit_greedy_average(predictions, targets),
        fit_log_linear_pool(predictions, targets),
        lambda queries: stacker.predict_proba(queries.reshape(len(queries), -1)),
    ]
    return lambda queries: np.mean([combine(queries) for combine in combiners], axis=0)


def fit_global_answer(points, supports, targets, folds, seed):
    """Return the out-of-fold answers, and a function of new points and supports."""
    held_out_vote, predict_vote = fit_kernel_vote(points, targets, folds, seed)
    predictions = np.concatenate([supports, held_out_vote[:, None]], axis=1)
    combine = fit_combiner(predictions, targets)
    held_out = predict_out_of_fold(
        lambda rows: fit_combiner(predictions[rows], targets[rows]), predictions, folds
    )

    def predict(query_points, query_supports):
        vote = predict_vote(query_points)
        return combine(np.concatenate([query_supports, vote[:, None]], axis=1))

    return held_out, predict


def find_directions(points, answers, rng):
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False).Vh
    directions = [axis * np.sign(np.cos(np.arange(len(axis))) @ axis) for axis in axes]
    for row in rng.integers(len(points), size=16):
        distances = np.linalg.norm(points - points[row], axis=1)
        neighbors = np.argsort(distances)[: max(60, len(points) // 10)]
        centered = points[neighbors] - points[neighbors].mean(axis=0)
        leading_probability = answers[neighbors, answers[row].argmax()]
        scatter = centered.T @ centered
        ridge = (0.01 * scatter.diagonal().mean() + 1e-6) * np.eye(len(scatter))
        directions.append(np.linalg.solve(scatter + ridge, centered.T @ leading_probability))
    return np.array(directions).T


def find_leaves(tree, features, split_size):
    """Return each row's node, if nodes with fewer than ``split_size`` rows are not split."""
    leaves = []
    for row in features.astype(np.float32):
        node = 0
        while tree.children_left[node] >= 0 and tree.n_node_samples[node] >= split_size:
            goes_left = row[tree.feature[node]] <= tree.threshold[node]
            node = (tree.children_left if goes_left else tree.children_right)[node]
        leaves.append(node)
    return np.array(leaves)


def apply_correction(answers, correction):
    scores = np.maximum(answers + correction, answers / 4)
    return scores / scores.sum(axis=1, keepdims=True)


def fit_local_correction(points, supports, targets, answers, seed, tree_count):
    """Return the split size, the step, and a function of new points, supports and answers."""
    rng, row_count, residuals = np.random.default_rng(seed), len(points), targets - answers
    directions = find_directions(points, answers, rng)
    classes = slice(1 if targets.shape[1] == 2 else 0, None)

    def build_features(points, supports, answers):
        flat_supports = supports[:, :, classes].reshape(len(points), -1)
        return np.hstack([flat_supports, answers[:, classes], points, points @ directions])

    features = build_features(points, supports, answers)
    rounded_residuals = np.round(residuals[:, classes] * 4096) / 4096
    draw_counts = [
        np.bincount(rng.integers(row_count, size=row_count), minlength=row_count)
        for _ in range(tree_count)
    ]
    max_features, trees = min(16, features.shape[1] // 3), []
    for index, counts in enumerate(draw_counts):
        tree = ExtraTreeRegressor(
            max_features=max_features, min_samples_leaf=2, random_state=seed + index
        )
        trees.append(tree.fit(features.round(6), rounded_residuals, counts * (1 + 2**-20)).tree_)

    def compute_mean_residual(queries, split_size, tree_weights):
        means_by_tree = []
        for tree, counts in zip(trees, draw_counts):
            query_leaves = find_leaves(tree, queries, split_size)
            weights = (query_leaves[:, None] == find_leaves(tree, features, split_size)) * counts
            means_by_tree.append(weights @ residuals / weights.sum(axis=1, keepdims=True))
        totals = np.einsum("tn,tnc->nc", tree_weights, np.array(means_by_tree))
        return totals / np.maximum(tree_weights.sum(axis=0), 1)[:, None]

    is_out_of_bag = (np.array(draw_counts) == 0) * 1.0
    corrections = {
        size: compute_mean_residual(features, size, is_out_of_bag) for size in (72, 24, 8, 4)
    }

    def compute_gain(split_size):
        correction = corrections[split_size]
        step = np.clip((correction * residuals).sum() / (correction**2).sum(), 0, 1.5)
        return (residuals**2).sum() - ((residuals - step * correction) ** 2).sum()

    split_size = max(corrections, key=compute_gain)

    def compute_brier_score(step):
        return ((apply_correction(answers, step * corrections[split_size]) - targets) ** 2).sum()

    step = min(np.linspace(0, 1.5, 16), key=compute_brier_score)

    def predict(query_points, query_supports, query_answers):
        queries = build_features(query_points, query_supports, query_answers)
        all_trees = np.ones((tree_count, len(queries)))
        correction = compute_mean_residual(queries, split_size, all_trees)
        return apply_correction(query_answers, step * correction)

    return split_size, step, predict
