"""Conversion of option strings to the library's parameters."""

import math
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from competent._cli.options import GoalOptions, ModelOptions
from competent._uncertainty.risk_control import MaxError
from competent._utils.types import PoolSpec
from competent._utils.validation import check_choice, check_count
from competent.goals import Goal, MistakeCosts, Precision, Recall

_CONSTRAINT_TYPES: dict[str, type[Precision | Recall]] = {"precision": Precision, "recall": Recall}


def build_model_parameters(options: ModelOptions) -> dict[str, Any]:
    """Return the keyword arguments that both estimators and ``evaluate`` accept."""
    # scikit-learn's model_selection imports scipy.stats, which ``predict`` does not need.
    from sklearn.model_selection import TimeSeriesSplit

    if options.time and options.groups:
        raise ValueError("--time and --groups define different folds; pass only one of them.")
    fold_count = check_count("--folds", options.folds, 2)
    return {
        "estimators": load_pool(options.pool),
        "k": _parse_k(options.k),
        "cv": TimeSeriesSplit(fold_count) if options.time else fold_count,
        "tolerance": options.tolerance,
        "random_state": options.seed,
        "n_jobs": options.jobs,
    }


def _parse_k(text: str | None) -> int | str | list[int] | None:
    if text is None or text == "auto":
        return text
    parts = text.split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise ValueError(f"--k {text}; pass an integer, 'auto', or for evaluate a list like 1,3,5.")
    return list(map(int, parts)) if len(parts) > 1 else int(text)


def load_pool(specification: str, flag: str = "--pool") -> PoolSpec:
    """Return a preset's name, or import ``MODULE:NAME`` and call it if it is a factory."""
    if ":" not in specification:
        # The presets import every learner, which ``predict`` does not need.
        from competent._pool.learners.presets import PRESET_NAMES

        check_choice("pool", specification, [*PRESET_NAMES, "MODULE:NAME"])
        return specification
    module_name, _, attribute_name = specification.rpartition(":")
    sys.path.append(str(Path.cwd()))
    try:
        pool = getattr(import_module(module_name.removesuffix(".py")), attribute_name)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"{flag} {specification}: {error}. MODULE must be installed or in the working "
            "directory, and define NAME."
        ) from None
    return pool() if callable(pool) else pool


def parse_prices(texts: list[str]) -> dict[str, float]:
    return _parse_named_numbers("--price", texts, "NAME=COST, such as google=2.5")


def parse_max_error(texts: list[str]) -> MaxError:
    """Return one limit for all predictions, a limit for each label, or None without ``texts``."""
    if len(texts) == 1 and (limit := _parse_number(texts[0], max_value=1)) is not None:
        return limit
    syntax = "one number from 0 to 1, or LABEL=0.1 for each label"
    return _parse_named_numbers("--max-error", texts, syntax, max_value=1) or None


def parse_goal(options: GoalOptions) -> Goal:
    if options.mistake_cost or options.review is not None:
        if options.goal is not None:
            raise ValueError("Pass either --goal, or --mistake-cost and --review.")
        return MistakeCosts(_parse_mistake_costs(options.mistake_cost), options.review)
    if options.goal is None or ":" not in options.goal:
        return options.goal
    metric, _, constraint = options.goal.partition(":")
    syntax = "a metric, precision:LABEL=0.9 or recall:LABEL=0.8"
    if (constraint_type := _CONSTRAINT_TYPES.get(metric.lower())) is None:
        raise ValueError(f"--goal {options.goal}; write {syntax}.")
    label, minimum = _parse_named_numbers("--goal", [constraint], syntax, max_value=1).popitem()
    return constraint_type(label, minimum)


def _parse_mistake_costs(texts: list[str]) -> dict[str, dict[str, float]]:
    """Return ``costs[true_label][predicted_label]``."""
    syntax = "TRUTH:ANSWER=COST, such as fraud:fine=50"
    costs: dict[str, dict[str, float]] = {}
    for pair, cost in _parse_named_numbers("--mistake-cost", texts, syntax).items():
        true_label, colon, predicted_label = map(str.strip, pair.partition(":"))
        if not colon:
            raise ValueError(f"--mistake-cost {pair}; write {syntax}.")
        costs.setdefault(true_label, {})[predicted_label] = cost
    return costs


def _parse_named_numbers(
    flag: str, texts: list[str], syntax: str, max_value: float = math.inf
) -> dict[str, float]:
    """Parse ``NAME=NUMBER`` pairs. ``flag`` and ``syntax`` are for the error message."""
    numbers: dict[str, float] = {}
    for text in texts:
        name, _, number_text = map(str.strip, text.rpartition("="))
        if name in numbers:
            raise ValueError(f"{flag} names {name!r} twice; pass it once.")
        number = _parse_number(number_text, max_value)
        if not name or number is None:
            raise ValueError(f"{flag} {text}; write {syntax}.")
        numbers[name] = number
    return numbers


def _parse_number(text: str, max_value: float) -> float | None:
    """Return None unless ``text`` is a finite number from 0 to ``max_value``."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and 0 <= number <= max_value else None
