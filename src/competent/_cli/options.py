"""Groups of options. cyclopts builds the help text from the docstrings."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter

from competent._cli.readers.options import ColumnOptions, ReadOptions

Flag = Annotated[bool, Parameter(negative=())]  # has no --no-... form


@dataclass(frozen=True)
class ModelOptions:
    """How to fit.

    Parameters
    ----------
    task
        Inferred by default: more than 20 distinct numbers are a regression target, unless they
        enumerate classes from 0 or 1.
    pool
        default, fast, trees, paper-a, or MODULE:NAME for a Python list of models.
    k
        The neighbourhood size, or "auto". For evaluate, 1,3,5 compares several.
    folds
        The number of folds.
    groups
        A column of group identifiers, such as patients. A group is never split across folds.
    time
        A column of dates or numbers, or "rows" for the file's order. Later rows are held out.
    balanced
        Weight the classes equally, whatever their frequencies.
    tolerance
        The loss of accuracy allowed for calling costly members less often; 0.005 is half a point.
        For regression, the allowed relative increase of the RMSE.
    seed
        The seed of the folds and the members.
    jobs
        Processor cores to use; -1 is all.
    """

    task: Literal["classification", "regression"] | None = None
    pool: str = "default"
    k: Annotated[str | None, Parameter(name="--k")] = None
    folds: int = 5
    groups: str | None = None
    time: str | None = None
    balanced: Flag = False
    tolerance: float | None = None
    seed: int | None = None
    jobs: int | None = None

    @property
    def class_weight(self) -> Literal["balanced"] | None:
        return "balanced" if self.balanced else None


@dataclass(frozen=True)
class RouteOptions:
    """The members to route among, and the cost limit.

    Parameters
    ----------
    price
        NAME=COST for a member, whose labels are in the column NAME or NAME_label and whose
        confidences, if any, are in NAME_confidence. Repeat it for each member.
    feature
        A column that is available before any member is called. Can be repeated.
    budget
        The maximum mean cost of a row.
    tolerance
        Instead, the allowed loss of accuracy against calling all members; 0.005 is half a point.
    balanced
        Weight the classes equally, whatever their frequencies.
    labels
        For classes that differ only in case, a final dot or leading zeros: "merge" or "exact".
    seed
        The seed of the folds.
    """

    price: list[str] = field(default_factory=list)
    feature: list[str] = field(default_factory=list)
    budget: float | None = None
    tolerance: float | None = None
    balanced: Flag = False
    labels: Literal["merge", "exact"] | None = None
    seed: int | None = None

    @property
    def class_weight(self) -> Literal["balanced"] | None:
        return "balanced" if self.balanced else None


@dataclass(frozen=True)
class GoalOptions:
    """The objective of the predictions, if it is not accuracy.

    Parameters
    ----------
    goal
        A metric such as f1 or f1_macro; or a minimum, as precision:LABEL=0.9 or recall:LABEL=0.8.
    mistake_cost
        Instead, TRUTH:ANSWER=COST for one type of error; others cost 1. Can be repeated.
    review
        With those, the cost of a manual review. Rows abstain where that is cheaper.
    """

    goal: str | None = None
    mistake_cost: list[str] = field(default_factory=list)
    review: float | None = None


class TrainingOptions(NamedTuple):
    """The options that ``fit`` and ``evaluate`` share."""

    target: str
    model: ModelOptions
    goal: GoalOptions
    columns: ColumnOptions
    read: ReadOptions


class PredictionOptions(NamedTuple):
    """The options of ``predict`` that determine the result columns. ``app`` documents them."""

    max_error: list[str]
    max_width: float | None
    level: float | None
    probabilities: bool
    explain: bool
    sets: float | None
    by_class: bool


# name="*" exposes each field as an option of the command. The value is None if none is passed.
ModelGroup = Annotated[ModelOptions | None, Parameter(name="*", group="Fitting")]
RouteGroup = Annotated[RouteOptions | None, Parameter(name="*", group="Routing")]
GoalGroup = Annotated[GoalOptions | None, Parameter(name="*", group="Goal")]
ColumnGroup = Annotated[ColumnOptions | None, Parameter(name="*", group="Columns")]
ReadGroup = Annotated[ReadOptions | None, Parameter(name="*", group="Reading the file")]
