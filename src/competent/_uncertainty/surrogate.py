"""A surrogate forest that predicts a model's output from the columns, without calling a member.

It gives the out-of-bag permutation importance of each column (Breiman 2001), and replaces the
model in Shapley values where members are precomputed or paid for.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from competent._numerics.kernels.forest import Forest
from competent._numerics.oob_forest import OutOfBagForest, average_leaf_values
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence

# Chosen so that a fit takes about a tenth of a second.
_MAX_ROWS, _TREE_COUNT, _MIN_LEAF_ROWS = 3000, 24, 5
_CLASSES_PER_LEAF_ROW = 20  # with many classes, larger leaves bound the size of the leaf values
# A split tries this many features, or this fraction of them if that is more.
_FEATURES_PER_SPLIT, _FEATURE_DIVISOR = 32, 10
_MAX_PERMUTED_COLUMNS = 200  # those with the most splits; the others get an importance of 0
_MIN_EXPLAINED_VARIANCE = 0.02  # below it the forest has fitted noise, and shares stay small
_CALENDAR_PERIODS = 86400 * np.array([1, 7, 365.2425])  # a day, a week and a year, in seconds
_TARGET_SMOOTHING_ROWS = 2


@dataclass(frozen=True, eq=False)
class SurrogateFeatures:
    """The columns, then the calendar phases of each date, then each category's target encoding.

    Members use such features. A forest on raw timestamps and category codes would miss them, and
    rate the column as unimportant.
    """

    centers: Array
    scales: Array
    date_columns: Array
    category_columns: Array
    target_encodings: list[Array]

    @classmethod
    def fit_transform(cls, sample: Evidence, targets: Array) -> tuple[Self, Array]:
        """Return the encoder, and the features of ``sample`` with out-of-fold target encodings."""
        schema, table = sample.schema, require_not_none(sample.table)
        finite = np.nan_to_num(table)
        centers, scales = np.median(finite, axis=0), abs(finite).max(axis=0) + 1e-300
        # The hash of a text has no order, so it is scaled to 0.
        centers[schema.text_columns], scales[schema.text_columns] = 0, 1e300
        date_columns = np.flatnonzero(np.array(schema.column_types) == "date")
        # One split separates two categories, so they need no encoding.
        category_columns = np.array(
            [column for column, names in schema.categories.items() if len(names) > 2], np.int64
        )
        if not len(category_columns):
            encoder = cls(centers, scales, date_columns, category_columns, [])
            return encoder, encoder.transform(table)

        target, folds = _project_on_first_component(targets), sample.folds()
        codes_by_column = table.T[category_columns]
        encodings = [_fit_target_encoding(codes, target) for codes in codes_by_column]
        encoder = cls(centers, scales, date_columns, category_columns, encodings)
        features = encoder.transform(table)
        for feature, codes in enumerate(codes_by_column, features.shape[1] - len(encodings)):
            for fold in np.unique(folds):
                is_held_out = folds == fold
                encoding = _fit_target_encoding(codes[~is_held_out], target[~is_held_out])
                features[is_held_out, feature] = _encode_categories(codes[is_held_out], encoding)
        return encoder, features

    def transform(self, table: Array) -> Array:
        # Trees split in single precision, which would merge large values that lie close together.
        scaled = (table / self.scales - self.centers / self.scales).clip(-1e6, 1e6) * 1e6
        phases = [table[:, [column]] / _CALENDAR_PERIODS % 1 for column in self.date_columns]
        encoded = map(_encode_categories, table.T[self.category_columns], self.target_encodings)
        return np.column_stack([scaled, *phases, *encoded])

    @property
    def source_columns(self) -> Array:
        """The index of the column from which each feature is computed."""
        phase_columns = self.date_columns.repeat(len(_CALENDAR_PERIODS))
        return np.concatenate([np.arange(len(self.centers)), phase_columns, self.category_columns])


@dataclass(frozen=True, eq=False)
class SurrogateForest:
    """Imitates ``evidence.global_answer``. ``leaf_values`` has shape (leaf_count, output_count)."""

    encoder: SurrogateFeatures
    forest: Forest
    leaf_values: Array

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        sample = evidence.bounded(_MAX_ROWS)
        targets = require_not_none(sample.global_answer)
        encoder, features = SurrogateFeatures.fit_transform(sample, targets)
        fitted = _fit_forest(sample, features, targets, np.random.default_rng(evidence.seed))
        return cls(encoder, fitted.forest, fitted.leaf_values)

    def predict(self, table: Array) -> Array:
        """Return an array of shape (row_count, output_count)."""
        return average_leaf_values(self.forest, self.leaf_values, self.encoder.transform(table))


def compute_column_importance(evidence: Evidence) -> Array:
    """Return each column's share of the permutation importance; they sum to 1 at most.

    The forest's target is the mean of the label and of the members' predictions, so a column is
    important if the truth or the members depend on it.
    """
    sample, rng = evidence.bounded(_MAX_ROWS), np.random.default_rng(evidence.seed)
    member_mean = sample.outputs.supports.mean(axis=1)
    targets = (sample.task.to_target_matrix(sample.y) + member_mean) / 2
    encoder, features = SurrogateFeatures.fit_transform(sample, targets)
    fitted = _fit_forest(sample, features, targets, rng)
    weights = sample.weights * fitted.is_out_of_bag.any(axis=1)

    def compute_loss(predictions: Array) -> float:
        return weights @ ((predictions - targets) ** 2).sum(axis=1)

    base_loss = compute_loss(fitted.predict_out_of_bag(features))
    loss_increases = np.zeros(sample.schema.column_count)
    source_columns = encoder.source_columns
    split_counts = np.bincount(source_columns[fitted.forest.columns])
    permuted_count = min(np.count_nonzero(split_counts), _MAX_PERMUTED_COLUMNS)
    for column in np.argsort(-split_counts, kind="stable")[:permuted_count]:
        is_derived = source_columns == column
        original = features[:, is_derived]
        features[:, is_derived] = rng.permutation(original)
        permuted_loss = compute_loss(fitted.predict_out_of_bag(features))
        loss_increases[column] = max(permuted_loss - base_loss, 0)
        features[:, is_derived] = original
    # The forest cannot read text, so text columns share what only the members explain.
    if text_columns := sample.schema.text_columns:
        unexplained_loss = max(base_loss - compute_loss(member_mean), 0)
        loss_increases[text_columns] = unexplained_loss / len(text_columns)
    min_total = _MIN_EXPLAINED_VARIANCE * compute_loss(targets.mean(axis=0))
    return loss_increases / max(loss_increases.sum(), min_total, 1e-300)


def _fit_forest(
    sample: Evidence, features: Array, targets: Array, rng: np.random.Generator
) -> OutOfBagForest:
    feature_count = features.shape[1]
    max_features = max(_FEATURES_PER_SPLIT, feature_count // _FEATURE_DIVISOR)
    return OutOfBagForest.fit(
        features,
        targets,
        sample.weights,
        sample.units(),
        _TREE_COUNT,
        rng,
        max_features=min(feature_count, max_features),
        min_samples_leaf=max(_MIN_LEAF_ROWS, sample.task.output_count // _CLASSES_PER_LEAF_ROW),
    )


def _project_on_first_component(targets: Array) -> Array:
    """Reduce targets of shape (row_count, output_count) to their first principal component."""
    centered = targets - targets.mean(axis=0)
    return centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]


def _fit_target_encoding(codes: Array, target: Array) -> Array:
    """Return each category's mean of the centered ``target``, shrunk toward 0."""
    is_known = codes >= 0
    indices = codes[is_known].astype(np.int64)
    return np.bincount(indices, target[is_known]) / (np.bincount(indices) + _TARGET_SMOOTHING_ROWS)


def _encode_categories(codes: Array, encoding: Array) -> Array:
    """Look up each code. Missing and unseen categories get 0, the overall mean."""
    is_known = (codes >= 0) & (codes < len(encoding))
    return np.append(encoding, 0)[np.where(is_known, codes, -1).astype(np.int64)]
