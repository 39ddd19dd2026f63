"""Fitting clones of a method's parts in the order that data flows, and tuning the region.

The global answer is cross-fitted first, so that later parts learn from held-out residuals. Then
the region is fitted, and for each of its variants (values of ``k``, say) a competence, a selection
and a fusion. The variant with the least held-out error is kept.
"""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from competent._data.coordinates import MAX_ONE_HOT_CATEGORIES
from competent._method.cross_fitting import (
    MIN_EVIDENCE_ROWS,
    evaluate_rows,
    iterate_folds,
    needs_group_folds,
)
from competent._utils.types import Array, require_not_none
from competent.evidence import LEARNING_ROWS, Evidence
from competent.parts import GlobalAnswer, Part, Parts, Queries, Region

# Round limits on the time and memory of a fit; they were not tuned for accuracy.
_MAX_TUNING_ROWS = 5000
_MAX_CORRECTED_ROWS = 200_000
_MAX_CORRECTED_VALUES = 20_000_000  # rows times (supports + encoded features)


def fit_parts(method_spec: Parts, evidence: Evidence) -> tuple[Parts, Evidence]:
    """Return the fitted parts, and the evidence on which they were fitted.

    For a method with a global answer, that evidence holds the held-out global answers and may be
    a sample of ``evidence``.
    """
    check_requirements(method_spec, evidence)
    global_answer = lower_bound = None
    if method_spec.global_answer is not None:
        global_answer = clone(method_spec.global_answer)
        evidence = evidence.bounded(_get_max_corrected_rows(evidence))
        held_out_answers = _cross_fit_global_answer(global_answer, evidence)
        evidence = evidence.answered(held_out_answers)
        lower_bound = evidence.task.find_lower_bound(evidence.y, held_out_answers)

    variants = _fit_variants(method_spec, evidence, global_answer)
    parts = replace(_select_best_variant(method_spec, evidence, variants), lower_bound=lower_bound)

    # One query makes invalid parameters fail during `fit`, and fills the parts' cached tables.
    _predict_variant_labels([parts], evidence, evidence, np.arange(1))
    return parts, evidence


def check_requirements(parts: Parts, evidence: Evidence) -> None:
    """Raise ValueError unless the evidence and the region are what each part needs."""
    if len(evidence) < MIN_EVIDENCE_ROWS:
        raise ValueError(
            f"Only {len(evidence)} sample is left as evidence; expected at least "
            f"{MIN_EVIDENCE_ROWS}. Pass more rows."
        )
    lacks_probabilities = evidence.task.is_classification and not evidence.has_probabilities.all()
    for part in parts.all_parts:
        if part.needs_probabilities and lacks_probabilities:
            member_name = evidence.names[evidence.has_probabilities.argmin()]
            raise ValueError(
                f"Member {member_name!r} gives no probabilities, which {part} needs. Wrap it in "
                "CalibratedClassifierCV, or choose a method that counts votes, such as 'lao'."
            )
        if part.needs_neighbors and (parts.region is None or not parts.region.has_neighbors):
            raise ValueError(
                f"{part} needs Neighbors as its region; got region={parts.region}. "
                "Pass region=Neighbors()."
            )


def _get_max_corrected_rows(evidence: Evidence) -> int:
    """Return the most evidence rows that a method with a global answer is fitted on."""
    schema = evidence.schema
    values_per_row = evidence.n_members * evidence.n_classes
    if schema.has_distance_features and not schema.is_sparse:
        values_per_row += len(schema.numeric_columns)
        for categories in schema.categories.values():
            values_per_row += min(len(categories), MAX_ONE_HOT_CATEGORIES)
    return min(max(_MAX_CORRECTED_VALUES // values_per_row, LEARNING_ROWS), _MAX_CORRECTED_ROWS)


def _cross_fit_global_answer(global_answer: GlobalAnswer, evidence: Evidence) -> Array:
    """Fit ``global_answer`` in place, and return its out-of-fold answers, (n_rows, n_classes)."""
    if len(evidence) <= LEARNING_ROWS:
        return global_answer.fit_held_out(evidence)

    # A global answer has few parameters, so each fit uses a sample. Every row is still predicted.
    answers = np.empty((len(evidence), evidence.n_classes))
    for other_folds, fold_rows in iterate_folds(evidence, np.arange(len(evidence))):
        sample = other_folds.bounded()
        parts = Parts(global_answer=clone(global_answer).fit(sample))
        answers[fold_rows] = evaluate_rows(
            sample, parts, evidence, fold_rows, lambda queries: queries.global_answer
        )
    global_answer.fit(evidence.bounded())
    return answers


def _fit_variants(
    method_spec: Parts, evidence: Evidence, global_answer: GlobalAnswer | None
) -> list[Parts]:
    """Return fitted parts for each variant of the region, or once for a static method."""

    def fit_clone[P: Part](part: P | None, region: Region | None) -> P | None:
        return None if part is None else clone(part).fit(evidence, region)

    regions: list[Region | None] = [None]
    if method_spec.region is not None:
        regions = clone(method_spec.region).fit(evidence).variants()
    return [
        Parts(
            region=region,
            competence=fit_clone(method_spec.competence, region),
            selection=fit_clone(method_spec.selection, region),
            fusion=fit_clone(method_spec.fusion, region),
            global_answer=global_answer,
        )
        for region in regions
    ]


def _select_best_variant(method_spec: Parts, evidence: Evidence, variants: list[Parts]) -> Parts:
    """Return the variant with the least held-out error; the first one on ties."""
    if len(variants) == 1:
        return variants[0]
    rows, sampling_weights = evidence.sample(_MAX_TUNING_ROWS)
    weights = evidence.weights[rows] * sampling_weights
    y, task = evidence.y[rows, None], evidence.task

    if needs_group_folds(method_spec, evidence):
        total_errors = np.zeros(len(variants))
        for other_folds, indices in iterate_folds(evidence, rows):
            refitted = _fit_variants(method_spec, other_folds, variants[0].global_answer)
            labels = _predict_variant_labels(refitted, other_folds, evidence, rows[indices])
            fold_errors = weights[indices] @ task.compute_errors(y[indices], labels)
            # Fewer rows may allow fewer variants. Only those that every fold has compete.
            variant_count = min(len(total_errors), len(fold_errors))
            total_errors = total_errors[:variant_count] + fold_errors[:variant_count]
    else:
        labels = _predict_variant_labels(variants, evidence, None, rows)
        total_errors = weights @ task.compute_errors(y, labels)

    mean_errors = (total_errors / weights.sum()).round(12)  # rounding noise must not break a tie
    return variants[int(mean_errors.argmin())]


def _predict_variant_labels(
    variants: list[Parts], evidence: Evidence, source: Evidence | None, rows: Array
) -> Array:
    """Return encoded predictions of shape (n_rows, n_variants); see ``evaluate_rows``."""

    def predict_chunk(queries: Queries) -> Array:
        # The last variant has the largest region, so its search is reused by the others.
        labels = [
            require_not_none(parts.fusion).label(queries.under(parts))
            for parts in reversed(variants)
        ]
        return np.column_stack(labels[::-1])

    return evaluate_rows(evidence, variants[0], source, rows, predict_chunk)
