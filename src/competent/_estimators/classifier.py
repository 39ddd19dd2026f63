"""The estimator for classification."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from sklearn.base import ClassifierMixin

from competent._data.column_types import ColumnTypes
from competent._data.tasks.base import TaskName
from competent._estimators.base import PartSpec
from competent._estimators.classification_mixin import ClassificationMixin
from competent._estimators.explanations.explanation import Explanation
from competent._estimators.pool_model import PoolModel
from competent._estimators.results.decision import Decision, create_class_decider
from competent._estimators.snapshots import reads_snapshot
from competent._uncertainty.risk_control import MaxError
from competent._utils.types import Array, ClassWeight, CVSpec, Estimator, InputData, PoolSpec, Seed
from competent.goals import Goal
from competent.parts import Competence, Fusion, GlobalAnswer, Region, Selection


class DynamicClassifier(
    ClassifierMixin, ClassificationMixin, PoolModel, type_name="DynamicClassifier"
):
    """Learns where each member of a pool can be trusted, and decides row by row.

    Parameters
    ----------
    estimators : list, ensemble, str or None
        Members, ``(name, member)`` pairs or a dict. A bagging or forest stands for its members,
        and a ``Remote`` for a function.
        None is the default pool, which takes any table; "fast", "paper-a" and "trees" are others.
    method : str
        A name in ``competent.METHODS``.
    k : int, "auto" or None
        The method's neighbourhood size; for "auto", the least rows in a node that is split.
        ``k="auto"`` tunes it on held-out evidence.
    region, competence, selection, fusion : part, function, method name or None
        Each replaces that part of the method.
    global_answer : part, fusion, function, method name or None
        Replaces the answer that "auto" corrects; "stacking" would correct a stack.
    cv : int, splitter, iterable of splits or "prefit"
        How the evidence is kept apart from the members' training rows. Members are then fitted on
        all rows; an ensemble is fitted once, with a third held out. With "prefit", members are
        fitted already, and the rows passed to ``fit``, which must be new to them, are the evidence.
    class_weight : "balanced", dict or None
        What a mistake on each class costs. It weighs competence, the decision, and the error that
        ``tolerance`` and ``max_error`` mean. Members are fitted as their own settings say.
    tolerance : float or None
        The accuracy that may be given up, with 90% confidence, to call costly members less often.
    budget : float or None
        The most that a row may cost on average, in the unit of ``costs``. It excludes a tolerance.
    goal : str, scorer, goal or None
        What ``predict`` and ``decide`` aim at: a scikit-learn score of labels, such as "f1", or one
        of ``competent.goals``. None is accuracy. ``predict_proba`` stays as it is.
    time_limit : float or None
        Seconds for ``fit``. Members are fitted in turn while there is time, and the default pool
        spends spare time on further ones. The result then depends on the machine.
    costs : dict or None
        Cost a row by member name. Others are measured, in microseconds; or they are free, if a
        remote member has a cost.
    space : transformer or None
        Makes the table in which regions are found, for documents or images, say.
    column_types : dict or None
        A type by column name or index, in place of the inferred one: "number",
        "category", "text", "date", "duration", "vector" or "ignore". Your own members still get
        all of ``X``.
    chunk_size : int or None
        Rows scored at once. It bounds memory and never changes a label.
    n_jobs : int or None
        Workers for fitting members, and threads for everything else.
    random_state : int or None
        Seeds the folds, the method, and members that have no seed. None is a fixed seed too.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    members_ : list of str
        The members' names.
    estimators_, named_estimators_ : list, dict
        The fitted members.
    left_out_ : dict
        Why each member that was tried is not kept.
    column_types_ : dict
        Each column's type, by name.
    costs_ : dict
        Each member's cost for a row.
    region_, competence_, selection_, fusion_, global_answer_ : part or None
        The fitted parts; ``region_.k_`` holds a tuned k.

    References
    ----------
    Cruz, Sabourin and Cavalcanti (2018). Dynamic classifier selection: recent advances and
    perspectives.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from competent import DynamicClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = DynamicClassifier("fast").fit(X[::2], y[::2])
    >>> model.decide(X[1::2]).reliability.shape
    (89,)
    """

    _task_name: ClassVar[TaskName] = "classification"

    def __init__(
        self,
        estimators: PoolSpec = None,
        *,
        method: str = "auto",
        k: int | Literal["auto"] | None = None,
        region: Region | PartSpec = None,
        competence: Competence | PartSpec = None,
        selection: Selection | PartSpec = None,
        fusion: Fusion | PartSpec = None,
        global_answer: GlobalAnswer | Fusion | PartSpec = None,
        cv: CVSpec = 5,
        class_weight: ClassWeight = None,
        tolerance: float | None = None,
        budget: float | None = None,
        goal: Goal = None,
        time_limit: float | None = None,
        costs: Mapping[str, float] | None = None,
        space: Estimator | None = None,
        column_types: ColumnTypes = None,
        chunk_size: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimators = estimators
        self.method = method
        self.k = k
        self.region = region
        self.competence = competence
        self.selection = selection
        self.fusion = fusion
        self.global_answer = global_answer
        self.cv = cv
        self.class_weight = class_weight
        self.tolerance = tolerance
        self.budget = budget
        self.goal = goal
        self.time_limit = time_limit
        self.costs = costs
        self.space = space
        self.column_types = column_types
        self.chunk_size = chunk_size
        self.n_jobs = n_jobs
        self.random_state = random_state

    @reads_snapshot
    def predict(self, X: InputData) -> Array:
        """The label of each row. Without a goal, the first largest column of ``predict_proba``.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._predict(self._parse_input(X))

    @reads_snapshot
    def predict_proba(self, X: InputData) -> Array:
        """Each class's probability.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.

        Returns
        -------
        array of shape (n_rows, n_classes)
            With columns in the order of ``classes_``.
        """
        return self._predict_proba(self._parse_input(X))

    @reads_snapshot
    def predict_members(self, X: InputData) -> pd.DataFrame:
        """Every member's labels, ready for ``compare`` or ``stats``.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.

        Returns
        -------
        frame of shape (n_rows, n_members)
            With a missing value where a remote member has failed.
        """
        inputs = self._parse_input(X)
        labels = self._map_chunks(inputs, lambda chunk: chunk.outputs.labels)
        frame = pd.DataFrame(self.classes_[labels], inputs.index, self.members_)
        return frame.mask(labels < 0) if labels.min() < 0 else frame

    @reads_snapshot
    def predict_set(
        self, X: InputData, confidence_level: float = 0.9, by_class: bool = False
    ) -> Array:
        """Conformal prediction sets. A far row has all classes; an ambiguous one may have none.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        confidence_level : float
            The share of rows like the evidence whose set holds their true class.
        by_class : bool
            Keep that share within each true class.

        Returns
        -------
        boolean array of shape (n_rows, n_classes)
        """
        return self._predict_set(self._parse_input(X), confidence_level, by_class)

    @reads_snapshot
    def decide(
        self, X: InputData, max_error: MaxError = None, *, neighbors: bool = False
    ) -> Decision:
        """Labels with their reliability, the members' weights, and what was called.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        max_error : float, dict or None
            The least reliable rows abstain so that the error on the rest stays within it, with 90%
            confidence, provided that new rows are like the evidence. If it cannot be reached, all
            rows abstain and a warning gives the least error that can. A dict by label gives that
            guarantee for each of those answers.
        neighbors : bool
            Also list the evidence rows in each row's region.

        Returns
        -------
        Decision
        """
        return self._decide(
            self._parse_input(X), create_class_decider(self.ensemble_, max_error), neighbors
        )

    @reads_snapshot
    def explain(
        self, X: InputData, max_error: MaxError = None, *, ask_paid: bool = False
    ) -> Explanation:
        """The columns, evidence, votes and weights behind each row's answer.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        max_error : float, dict or None
            As in ``decide``.
        ask_paid : bool
            For the reasons, call paid members on some hundred variants of each row. Otherwise a
            pool that has one is explained by a surrogate forest.

        Returns
        -------
        Explanation
        """
        return self._explain(
            self._parse_input(X), create_class_decider(self.ensemble_, max_error), ask_paid
        )
