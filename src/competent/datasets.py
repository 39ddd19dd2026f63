"""Generators of paper A's four synthetic data sets, and a loader of the papers' real ones.

The generators follow those of the same names in PRTools.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from competent._utils.types import Array
from competent._utils.validation import check_count, format_suggestion

__all__ = ["OPENML", "load", "make_banana", "make_complex", "make_difficult", "make_simple"]

OPENML = {
    "breast-cancer-wisconsin": "breast-w",
    "bupa": "liver-disorders",
    "german": "credit-g",
    "new-thyroid": "thyroid-new",
    "pima": "diabetes",
}
"""OpenML's names of the data sets that the papers name differently."""


def make_banana(
    n_per_class: int = 250, random_state: int | np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Generate two interlocking arcs. The Bayes accuracy is about 0.984.

    Parameters
    ----------
    n_per_class : int
        The number of rows in each of the two classes.
    random_state : int, Generator or None
        The seed or random number generator.

    Returns
    -------
    X : array of shape (2 * n_per_class, 2)
    y : array of shape (2 * n_per_class,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    rng = np.random.default_rng(random_state)
    noise, y = _sample_standard_normal(n_per_class, rng)
    radius, class_offset = 5, 3.75
    # Angles are in units of pi. Each arc spans 5/4, and the two run in opposite directions.
    arc_positions = 5 * rng.random(len(y)) / 4
    angles = np.pi * np.where(y, 3 / 8 - arc_positions, 1 / 8 + arc_positions)
    arcs = radius * np.column_stack([np.sin(angles), np.cos(angles)])
    return noise + arcs - class_offset * y[:, None], y


def make_complex(
    n_per_class: int = 250, random_state: int | np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Generate a narrow Gaussian inside a wide one. The Bayes accuracy is 0.838.

    Parameters
    ----------
    n_per_class : int
        The number of rows in each of the two classes.
    random_state : int, Generator or None
        The seed or random number generator.

    Returns
    -------
    X : array of shape (2 * n_per_class, 2)
    y : array of shape (2 * n_per_class,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    noise, y = _sample_standard_normal(n_per_class, random_state)
    class_deviations = np.array([1, 3])
    return noise * class_deviations[y, None], y


def make_difficult(
    n_per_class: int = 250, random_state: int | np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Generate two elongated, rotated, parallel Gaussians. The Bayes accuracy is 0.936.

    Parameters
    ----------
    n_per_class : int
        The number of rows in each of the two classes.
    random_state : int, Generator or None
        The seed or random number generator.

    Returns
    -------
    X : array of shape (2 * n_per_class, 2)
    y : array of shape (2 * n_per_class,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    noise, y = _sample_standard_normal(n_per_class, random_state)
    axis_variances, class_offset = [1, 40], 3
    minor_axis, major_axis = (noise * np.sqrt(axis_variances) + class_offset * y[:, None]).T
    # Rotate by 45 degrees.
    return np.column_stack([minor_axis + major_axis, major_axis - minor_axis]) / np.sqrt(2), y


def make_simple(
    n_per_class: int = 250, random_state: int | np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Generate two spherical Gaussians, two units apart. The Bayes accuracy is 0.841.

    Parameters
    ----------
    n_per_class : int
        The number of rows in each of the two classes.
    random_state : int, Generator or None
        The seed or random number generator.

    Returns
    -------
    X : array of shape (2 * n_per_class, 2)
    y : array of shape (2 * n_per_class,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    noise, y = _sample_standard_normal(n_per_class, random_state)
    class_means = np.array([[0, 0], [2, 0]])
    return noise + class_means[y], y


def _sample_standard_normal(
    n_per_class: int, random_state: int | np.random.Generator | None
) -> tuple[Array, Array]:
    """Return noise of shape (2 * n_per_class, 2), and the labels 0 and 1 in two blocks."""
    y = np.arange(2).repeat(check_count("n_per_class", n_per_class))
    return np.random.default_rng(random_state).normal(size=(len(y), 2)), y


def load(name: str, folder: str | Path | None = None, **options: Any) -> tuple[pd.DataFrame, Array]:
    """Load one of the papers' real data sets.

    Parameters
    ----------
    name : str
        The data set's name in the papers.
    folder : str, path or None
        A directory that contains ``NAME.csv.gz`` or ``NAME.csv``, whose last column is the class.
        If None, the data set is fetched from OpenML.
    **options : any
        Passed to ``fetch_openml``.

    Returns
    -------
    X : frame of shape (n_rows, n_columns)
    y : array of shape (n_rows,)
    """
    if folder is None:
        return _fetch_from_openml(name, options)
    paths = {path.name.partition(".csv")[0]: path for path in Path(folder).glob("*.csv*")}
    if name not in paths:
        raise FileNotFoundError(
            f"{folder} has no {name}.csv or .csv.gz.{format_suggestion(name, paths)}"
        )
    table = pd.read_csv(paths[name])
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()


def _fetch_from_openml(name: str, options: dict[str, Any]) -> tuple[pd.DataFrame, Array]:
    from sklearn.datasets import fetch_openml

    defaults: dict[str, Any] = {"version": 1, "as_frame": True, "return_X_y": True}
    if name != "bupa":
        X, y = fetch_openml(OPENML.get(name, name), **(defaults | options))
        return X, y.to_numpy()
    # OpenML's default target is the number of drinks; the papers predict `selector`.
    defaults["target_column"] = None
    frame, _ = fetch_openml(OPENML[name], **(defaults | options))
    if "selector" not in frame:
        raise ValueError(
            "OpenML's copy of bupa has no 'selector' column; pass a directory with bupa.csv as "
            "folder."
        )
    return frame.drop(columns="selector"), frame["selector"].to_numpy()
