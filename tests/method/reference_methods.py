"""Slow, direct transcriptions of the methods' formulas. They share no code with the package."""

import math
from collections import Counter

import numpy as np
from scipy import optimize, stats
from sklearn.naive_bayes import GaussianNB

# None stands for the accuracy of a random guess.
POTENTIAL_THRESHOLDS = {
    "rrc": None,
    "des-kl": 0,
    "minimum-difference": 0,
    "exponential": 0,
    "logarithmic": 0,
}
SELECTION_THRESHOLDS = POTENTIAL_THRESHOLDS | {"des-p": None, "meta-des": 0.5}


class ReferenceMethods:
    """Every method on one set of evidence, for one query at a time.

    The evidence's ``supports`` have shape (n_rows, n_members, n_classes), and ``query_supports``
    has shape (n_members, n_classes).
    """

    def __init__(self, X, y, supports):
        self.mean, self.std = X.mean(axis=0), X.std(axis=0)
        self.points, self.y, self.supports = self.standardize(X), y, supports
        self.row_count, self.member_count, self.class_count = supports.shape
        self.labels = supports.argmax(axis=2)
        self.true_supports = supports[np.arange(self.row_count), :, y]
        self.correct = (y[:, None] == self.labels) * 1.0
        brier_scores = ((supports - np.eye(self.class_count)[y][:, None]) ** 2).sum(axis=(0, 2))
        self.member_order = sorted(
            range(self.member_count),
            key=lambda member: (-self.correct[:, member].sum(), brier_scores[member]),
        )

    def standardize(self, X):
        return (X - self.mean) / self.std

    def fit_method(self, method):
        """Compute what ``compute_competence`` needs for ``method``."""
        if method == "meta-des":
            self.meta_classifier = self._fit_meta_classifier()
        if method in POTENTIAL_THRESHOLDS:
            self.source_competences = np.array(
                [
                    [compute_source_competence(method, support, label) for support in row_supports]
                    for row_supports, label in zip(self.supports, self.y)
                ]
            )

    # Regions

    def find_neighbors(self, query, k=7, norm=2):
        distances = np.linalg.norm(self.points - self.standardize(query), norm, axis=1)
        neighbors = np.argsort(distances)[:k]
        return neighbors, distances[neighbors]

    def _argsort_by_output_distance(self, query_supports):
        return np.argsort(((self.supports - query_supports) ** 2).sum(axis=(1, 2)))

    def _find_dann_neighbors(self, query):
        metric_row_count = min(self.row_count, max(50, self.row_count // 5))
        rows, distances = self.find_neighbors(query, metric_row_count)
        weights = (1 - (distances / (1.01 * distances.max())) ** 3) ** 3
        weights /= weights.sum()
        points, axis_count = self.points[rows], self.points.shape[1]
        between, within = np.zeros((2, axis_count, axis_count))
        for label in set(self.y[rows]):
            is_in_class = self.y[rows] == label
            class_share = weights[is_in_class].sum()
            class_mean = weights[is_in_class] @ points[is_in_class] / class_share
            offset = class_mean - weights @ points
            between += class_share * np.outer(offset, offset)
            for weight, point in zip(weights[is_in_class], points[is_in_class]):
                within += weight * np.outer(point - class_mean, point - class_mean)
        precision = np.linalg.inv(within + 1e-3 * within.trace() / axis_count * np.eye(axis_count))
        metric = precision @ between @ precision + precision
        offsets = self.points - self.standardize(query)
        distances = np.array([math.sqrt(offset @ metric @ offset) for offset in offsets])
        return np.argsort(distances)[:7], np.sort(distances)[:7]

    def _find_region(self, method, query, query_supports):
        base_method, _, mcb_suffix = method.partition("+")
        k = 10 if method.startswith(("dews", "lwse", "knora-iu")) else 7
        norm = 1 if base_method in ("las", "boundary") else 2
        neighbors, distances = self.find_neighbors(query, k, norm)
        if method == "knop":  # it does not use the distances
            neighbors = self._argsort_by_output_distance(query_supports)[:7]
        if method == "dann":
            neighbors, distances = self._find_dann_neighbors(query)
        if mcb_suffix:
            similarity = (self.labels[neighbors] == query_supports.argmax(axis=1)).mean(axis=1)
            if (is_similar := similarity >= 0.7).any():
                return neighbors[is_similar], distances[is_similar]
        return neighbors, distances

    # Competences

    def compute_competence(self, method, query, query_supports):
        neighbors, distances = self._find_region(method, query, query_supports)
        weights, correct = 1 / np.maximum(distances, 1e-12), self.correct[neighbors]
        members, query_labels = range(self.member_count), query_supports.argmax(axis=1)
        match base_method := method.removesuffix("+mcb"):
            case "lao" | "des-p" | "des-knn":
                return correct.mean(axis=0)
            case "las" | "dann":
                return weights @ correct / weights.sum()
            case "lca" | "mla" | "lap" | "a-posteriori":
                return np.array(
                    [
                        self._compute_precision(base_method, neighbors, weights, member, label)
                        for member, label in enumerate(query_labels)
                    ]
                )
            case "rank" | "knora-e":
                return correct.cumprod(axis=0).sum(axis=0)
            case "knora-u" | "knop":
                return correct.sum(axis=0)
            case "knora-iu":
                return weights @ correct
            case "a-priori":
                return weights @ self.true_supports[neighbors] / weights.sum()
            case "des-mi":
                counts = [(self.y[neighbors] == self.y[row]).sum() for row in neighbors]
                rarity_weights = np.array([1 / (1 + math.exp(0.9 * count)) for count in counts])
                return rarity_weights @ correct / rarity_weights.sum()
            case "boundary":
                positional = [
                    self._compute_accuracy_at_margin(member, query_supports[member])
                    for member in members
                ]
                return (weights @ correct / weights.sum() + np.array(positional)) / 2
            case "meta-des":
                features = self._build_meta_features(neighbors, query_supports)
                return self.meta_classifier.predict_proba(features)[:, 1]
            case _ if method.startswith("dews"):
                variant = method.removeprefix("dews-")
                return self._compute_dews(variant, neighbors, distances, weights / weights.sum())
        squared_distances = ((self.points - self.standardize(query)) ** 2).sum(axis=1)
        potentials = np.exp(squared_distances.min() - squared_distances)
        return potentials @ self.source_competences / potentials.sum()

    def _compute_precision(self, method, neighbors, weights, member, label):
        if method in ("lap", "a-posteriori"):
            predicted = self.supports[neighbors, member, label]
        else:
            predicted = self.labels[neighbors, member] == label
        predicted = predicted * (1 if method == "lca" else weights)
        true_positives = predicted[self.y[neighbors] == label].sum()
        return true_positives / predicted.sum() if predicted.sum() else 0

    def _compute_accuracy_at_margin(self, member, support):
        margins = np.diff(np.sort(self.supports[:, member]))[:, -1]
        differences = abs(margins - np.diff(np.sort(support))[-1])
        candidates = np.flatnonzero(self.labels[:, member] == support.argmax())
        radius = np.sort(differences[candidates])[:30][-1]
        rows = candidates[differences[candidates] <= radius + 1e-12]
        global_accuracy = self.correct[:, member].mean()
        return (self.correct[rows, member].sum() + global_accuracy) / (len(rows) + 1)

    def _compute_dews(self, variant, neighbors, distances, weights):
        losses = -np.log(np.maximum(self.true_supports[neighbors], 1e-15))
        if variant in ("u", "v"):
            weights = np.full(len(neighbors), 1 / len(neighbors))
        mean_losses = weights @ losses
        variances = weights @ (losses - mean_losses) ** 2
        if variant in ("v", "iv"):
            gains = min_max_scale(-mean_losses) / (1 + min_max_scale(variances))
            gains = np.maximum(gains, 1e-12)
            return gains / gains.max()
        if variant == "t":
            for member, (member_losses, variance) in enumerate(zip(losses.T, variances)):
                slope, intercept = np.polyfit(distances, member_losses, 1, w=np.sqrt(weights))
                residual_variance = weights @ (member_losses - intercept - slope * distances) ** 2
                if variance > 1e-12 and 1 - residual_variance / variance >= 0.7:
                    mean_losses[member] = intercept
        mean_losses = np.maximum(mean_losses, 1e-12)
        return mean_losses.min() / mean_losses

    def _build_meta_features(self, neighbors, query_supports, excluded_row=None):
        by_distance = self._argsort_by_output_distance(query_supports)
        output_neighbors = [row for row in by_distance if row != excluded_row][:5]
        features = [
            self.correct[neighbors],
            self.true_supports[neighbors],
            self.correct[neighbors].mean(axis=0),
            self.correct[output_neighbors],
            query_supports.max(axis=1),
        ]
        return np.vstack(features).T

    def _fit_meta_classifier(self):
        consensus = [np.bincount(labels).max() / self.member_count for labels in self.labels]
        rows = [row for row in range(self.row_count) if consensus[row] < 0.7]
        features = []
        for row in rows:
            neighbors, _ = self.find_neighbors(self.points[row] * self.std + self.mean, 8)
            features.append(self._build_meta_features(neighbors[1:], self.supports[row], row))
        return GaussianNB().fit(np.vstack(features), self.correct[rows].ravel())

    def build_least_squares(self, method, query):
        """Return a function from weights to their loss at the best scale, and the least loss."""
        neighbors, distances = self.find_neighbors(query, 10)
        row_weights = 1 / distances if method == "lwse-i" else np.ones(10)
        root_weights = np.sqrt(row_weights).repeat(self.class_count)
        design = self.supports[neighbors].transpose(0, 2, 1).reshape(-1, self.member_count)
        design = design * root_weights[:, None]
        target = np.eye(self.class_count)[self.y[neighbors]].ravel() * root_weights

        def compute_loss(weights):
            return optimize.nnls((design @ weights)[:, None], target)[1]

        return compute_loss, optimize.nnls(design, target)[1]

    # Selections

    def select_members(self, method, competence, query):
        ranked = sorted(self.member_order, key=lambda member: -round(competence[member], 11))
        if method in ("knora-u", "knora-iu", "knop"):
            weights = competence
        elif method.startswith("dews"):
            weights = np.exp(competence / 0.5) * (competence >= 0.5)
        elif method == "des-mi":
            kept_count = max(1, int(0.4 * self.member_count))
            weights = np.isin(range(self.member_count), ranked[:kept_count])
        elif method == "des-knn":
            weights = self.select_diverse(ranked, self.find_neighbors(query)[0], 0.3)
        elif method in SELECTION_THRESHOLDS:
            threshold = SELECTION_THRESHOLDS[method]
            threshold = 1 / self.class_count if threshold is None else threshold
            weights = competence > threshold + 1e-12
        else:
            weights = competence >= competence.max() - 1e-12
        return weights * 1.0 if weights.any() else np.ones(self.member_count)

    def select_diverse(self, ranked, region_rows, share):
        shortlist = ranked[: max(1, self.member_count // 2)]
        errors = 1 - self.correct[region_rows]

        def count_double_faults(member):
            others = [other for other in shortlist if other != member]
            return sum(errors[:, member] @ errors[:, other] for other in others)

        kept = sorted(shortlist, key=count_double_faults)[: math.ceil(share * self.member_count)]
        return np.isin(range(self.member_count), kept)

    def _count_greedy_picks(self):
        def compute_brier_score(members):
            errors = self.supports[:, members].mean(axis=1) - np.eye(self.class_count)[self.y]
            return (errors**2).mean().round(12)

        ensembles = [[]]
        for _ in range(50):
            candidates = ([*ensembles[-1], member] for member in self.member_order)
            ensembles.append(min(candidates, key=compute_brier_score))
        return Counter(min(ensembles[1:], key=compute_brier_score))

    # Fusions

    def fuse_dynamic(self, method, weights, query_supports):
        """Return class probabilities."""
        labels = query_supports.argmax(axis=1)
        votes = np.bincount(labels, weights, self.class_count)
        if method.startswith("dews"):
            return weights @ query_supports / weights.sum()
        if method.startswith(("knora", "knop", "des-", "meta")) or method in POTENTIAL_THRESHOLDS:
            return votes / votes.sum()
        winning_label = next(
            labels[member]
            for member in self.member_order
            if weights[member] and votes[labels[member]] == votes.max()
        )
        return query_supports[(weights > 0) & (labels == winning_label)].mean(axis=0)

    def fuse_static(self, method, query_supports):
        """Return class scores, which are not normalized."""
        labels, class_count = query_supports.argmax(axis=1), self.class_count
        classes = range(class_count)
        class_sizes, votes = np.bincount(self.y), np.bincount(labels, minlength=class_count)
        templates = np.array([self.supports[self.y == label].mean(axis=0) for label in classes])
        if method == "weighted-majority":
            accuracy = (self.correct.sum(axis=0) + 1) / (self.row_count + 2)
            log_odds = np.log((class_count - 1) * accuracy / (1 - accuracy))
            return np.bincount(labels, np.maximum(0, log_odds), class_count)
        if method == "naive-bayes":
            counts = np.array(
                [(self.labels[self.y == label] == labels).sum(axis=0) for label in classes]
            )
            likelihoods = (counts + 1 / class_count) / (class_sizes[:, None] + 1)
            return class_sizes * likelihoods.prod(axis=1)
        if method == "bks":
            has_same_votes = (labels == self.labels).all(axis=1)
            counts = np.bincount(self.y[has_same_votes], minlength=class_count)
            return counts if (counts == counts.max()).sum() == 1 else votes
        if method == "dempster-shafer":
            proximities = 1 / (1 + ((templates - query_supports) ** 2).sum(axis=2))
            proximities /= proximities.sum(axis=0)
            others = np.array(
                [np.delete(1 - proximities, label, axis=0).prod(axis=0) for label in classes]
            )
            return (proximities * others / (1 - proximities * (1 - others))).prod(axis=1)
        if method == "greedy":
            picks = self._count_greedy_picks()
            return sum(count * query_supports[member] for member, count in picks.items())
        better_half = self.member_order[: self.member_count // 2]
        return {
            "single-best": query_supports[self.member_order[0]],
            "majority": votes,
            "static-selection": np.bincount(labels[better_half], minlength=class_count),
            "borda": (stats.rankdata(query_supports, axis=1) - 1).sum(axis=0),
            "max": query_supports.max(axis=0),
            "min": query_supports.min(axis=0),
            "median": np.median(query_supports, axis=0),
            "mean": query_supports.mean(axis=0),
            "sum": query_supports.sum(axis=0),
            "product": np.maximum(query_supports, 1e-12).prod(axis=0),
            "decision-templates": 1 - ((templates - query_supports) ** 2).mean(axis=(1, 2)),
        }[method]


def min_max_scale(values):
    return (values - values.min()) / (np.ptp(values) or 1)


def compute_source_competence(method, support, true_label):
    class_count, true_support = len(support), support[true_label]
    if method == "rrc":
        means = support.clip(1e-6, 1 - 1e-6)[:, None]
        cdf = stats.beta.cdf(np.linspace(0, 1, 201), class_count * means, class_count * (1 - means))
        other_cdfs = np.delete((cdf[:, 1:] + cdf[:, :-1]) / 2, true_label, axis=0)
        return np.diff(cdf[true_label]) @ other_cdfs.prod(axis=0)
    if method == "des-kl":
        sign = 1 if support.argmax() == true_label else -1
        divergence = sum(value * math.log(class_count * value) for value in support if value)
        return sign * divergence / math.log(class_count)
    if method == "minimum-difference":
        return true_support - np.delete(support, true_label).max()
    if method == "exponential":
        if true_support == 1:
            return 1
        return 1 - 2 ** (1 - (class_count - 1) * true_support / (1 - true_support))
    return 2 * true_support ** (math.log(2) / math.log(class_count)) - 1
