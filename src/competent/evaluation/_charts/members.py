"""Charts of the pool: the most competent member by region, and pairwise diversity."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from competent._data.coordinates import fit_scaler
from competent._data.schema import Schema
from competent._utils.types import Array, Matrix
from competent.evaluation._charts.style import (
    BLUE,
    DARK_GREY,
    GREEN,
    LIGHT_GREY,
    ORANGE,
    PINK,
    PURPLE,
    SKY_BLUE,
    VERMILION,
    format_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALL_TIED = -1  # in place of a member index
_TIE_TOLERANCE = 1e-9
_LOWEST_COMPETENCE = -1e9  # replaces -inf in means
_MAX_Z_SCORE = 4  # outliers are clipped, so that they do not determine the principal axes
_MEMBER_COLOURS = [BLUE, ORANGE, GREEN, PINK, SKY_BLUE, VERMILION, PURPLE]

# The largest heat maps whose text stays legible.
_MAX_LABELLED_MEMBERS = 25
_MAX_ANNOTATED_MEMBERS = 8
_DARK_BACKGROUND_LEVEL = 0.6  # on the colour scale from 0 to 1


class CompetenceMap(NamedTuple):
    """Rows as points in a plane, each with the index of its most competent member."""

    points: Array  # (n_rows, 2)
    best_members: Array  # (n_rows,)
    member_names: list[str]
    axis_names: list[str]


def build_competence_map(
    schema: Schema, features: Matrix, competence: Array, member_names: list[str]
) -> CompetenceMap:
    """Project ``features`` by PCA, unless they are two numeric columns.

    ``competence`` has shape (n_rows, n_members).
    """
    best_members = _find_best_members(competence)
    if schema.column_types == ["number", "number"]:
        return CompetenceMap(
            features,
            best_members,
            member_names,
            [schema.get_column_name(0), schema.get_column_name(1)],
        )
    standardized = fit_scaler(schema, features, True).transform(features)
    axis_names = ["First principal axis", "Second"]
    return CompetenceMap(_project_to_plane(standardized), best_members, member_names, axis_names)


def _find_best_members(competence: Array) -> Array:
    """Return each row's most competent member; partial ties go to the higher mean competence."""
    competence = np.nan_to_num(competence, nan=-np.inf)
    mean_competence = np.maximum(competence, _LOWEST_COMPETENCE).mean(axis=0)
    member_order = np.argsort(-mean_competence, kind="stable")
    best_members = member_order[competence[:, member_order].argmax(axis=1)]
    if len(member_order) > 1:
        is_tied = competence.max(axis=1) - _TIE_TOLERANCE <= competence.min(axis=1)
        best_members[is_tied] = _ALL_TIED
    return best_members


def _project_to_plane(points: Matrix) -> Array:
    from sklearn.decomposition import PCA

    if min(points.shape) <= 2:
        # A zero column gives one-dimensional points their second coordinate.
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    if isinstance(points, np.ndarray):
        points = points.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return PCA(2, random_state=0).fit_transform(points)


def draw_competence_map(ax: Axes, competence_map: CompetenceMap, /, **style: Any) -> None:
    """Colour each point by its most competent member. The least frequent members share a colour."""
    points, best_members, member_names, axis_names = competence_map
    is_tied = best_members == _ALL_TIED
    members, row_counts = np.unique(best_members[~is_tied], return_counts=True)
    coloured_members = members[np.argsort(-row_counts, kind="stable")][: len(_MEMBER_COLOURS)]

    groups = [("all alike", is_tied, LIGHT_GREY)]
    for member, colour in zip(coloured_members, _MEMBER_COLOURS):
        groups.append((member_names[member], best_members == member, colour))
    groups.append(("others", ~is_tied & ~np.isin(best_members, coloured_members), DARK_GREY))

    handles, labels = [], []
    for name, mask, colour in groups:
        if mask.any():
            defaults: dict[str, Any] = {"s": 11, "color": colour, "linewidths": 0}
            handles.append(ax.scatter(*points[mask].T, **(defaults | style)))
            labels.append(format_label(name))
    ax.set(xlabel=format_label(axis_names[0]), ylabel=format_label(axis_names[1]))
    ax.legend(
        handles,
        labels,
        frameon=False,
        markerscale=2,
        ncols=2,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        handletextpad=0,
    )


def draw_diversity_matrix(
    ax: Axes, matrix: Array, member_names: list[str], measure: str, /, **style: Any
) -> None:
    """Draw ``matrix``, of shape (n_members, n_members), as a heat map."""
    member_count = len(member_names)
    defaults: dict[str, Any] = {"cmap": "Blues"}
    image = ax.imshow(matrix, **(defaults | style))
    ax.figure.colorbar(image, ax=ax, label=measure.replace("_", " "), shrink=0.8)
    if member_count <= _MAX_LABELLED_MEMBERS:
        labels = [format_label(name) for name in member_names]
        ax.set_xticks(range(member_count), labels, rotation=40, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(member_count), labels)
    if member_count <= _MAX_ANNOTATED_MEMBERS:
        for (row, column), value in np.ndenumerate(matrix):
            is_dark = np.asarray(image.norm(value)) > _DARK_BACKGROUND_LEVEL
            colour = "white" if is_dark else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size=8)
