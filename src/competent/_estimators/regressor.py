"""The estimator for regression."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from competent._data.column_types import ColumnTypes
from competent._data.tasks.base import TaskName
from competent._estimators.base import PartSpec
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._estimators.explanations.explanation import Explanation
from competent._estimators.pool_model import PoolModel
from competent._estimators.results.estimate import Estimate, create_interval_decider
from competent._estimators.snapshots import reads_snapshot
from competent._utils.types import (
    Array,
    CVSpec,
    Estimator,
    InputData,
    PoolSpec,
    Seed,
)
from competent.parts import Competence, Fusion, GlobalAnswer, Region, Selection


class DynamicRegressor(RegressorMixin, PoolModel, type_name="DynamicRegressor"):
    """Learns where each of a pool of regressors can be trusted, and how far off it may be.

    Parameters
    ----------
    estimators : list, ensemble, str or None
        Members, ``(name, member)`` pairs or a dict. A bagging or forest stands for its members,
        and a ``Remote`` for a function.
        None is the default pool, which takes any table; "fast" and "trees" are others.
    method : str
        A name in ``competent.REGRESSION_METHODS``.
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
    tolerance : float or None
        The share by which the RMSE may grow, with 90% confidence, to call costly members less
        often; 0.01 is 1%.
    budget : float or None
        The most that a row may cost on average, in the unit of ``costs``. It excludes a tolerance.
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
    Rooney, Patterson, Anand and Tsymbal (2004). Dynamic integration of regression models.

    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). Distribution-free predictive inference
    for regression.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from competent import DynamicRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = DynamicRegressor("fast").fit(X[::2], y[::2])
    >>> model.predict_interval(X[1::2]).shape
    (221, 2)
    """

    _task_name: ClassVar[TaskName] = "regression"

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
        tolerance: float | None = None,
        budget: float | None = None,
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
        self.tolerance = tolerance
        self.budget = budget
        self.time_limit = time_limit
        self.costs = costs
        self.space = space
        self.column_types = column_types
        self.chunk_size = chunk_size
        self.n_jobs = n_jobs
        self.random_state = random_state

    @reads_snapshot
    def predict(self, X: InputData) -> Array:
        """The value of each row.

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
    def predict_interval(self, X: InputData, confidence_level: float = 0.9) -> Array:
        """Conformal prediction intervals, wider where the members err or a row is unusual.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        confidence_level : float
            The share of rows like the evidence whose interval holds their true value.

        Returns
        -------
        array of shape (n_rows, 2)
            The lower and the upper end. They are infinite if the evidence has too few rows for
            the level: 19 for 0.9, and 199 for 0.99.
        """
        return self._predict_interval(self._parse_input(X), confidence_level)

    @reads_snapshot
    def predict_members(self, X: InputData) -> pd.DataFrame:
        """Every member's predictions.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.

        Returns
        -------
        frame of shape (n_rows, n_members)
            With NaN where a remote member has failed.
        """

        def predict(chunk: InputChunk) -> Array:
            values = self.ensemble_.evidence.task.decode(chunk.outputs.supports[:, :, 0])
            return np.where(chunk.outputs.succeeded, values, np.nan)

        inputs = self._parse_input(X)
        return pd.DataFrame(self._map_chunks(inputs, predict), inputs.index, self.members_)

    @reads_snapshot
    def decide(
        self,
        X: InputData,
        max_width: float | None = None,
        *,
        confidence_level: float = 0.9,
        neighbors: bool = False,
    ) -> Estimate:
        """Values with their intervals, the members' weights, and what was called.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        max_width : float or None
            Rows whose interval is wider abstain. The other intervals are recalibrated, within
            this width, so that with 90% confidence the level holds on the rows that are answered.
            Where that is not possible, further rows abstain.
        confidence_level : float
            The share of rows like the evidence whose interval holds their true value.
        neighbors : bool
            Also list the evidence rows in each row's region.

        Returns
        -------
        Estimate
        """
        return self._decide(
            self._parse_input(X),
            create_interval_decider(self.ensemble_, max_width, confidence_level),
            neighbors,
        )

    @reads_snapshot
    def explain(
        self,
        X: InputData,
        max_width: float | None = None,
        *,
        confidence_level: float = 0.9,
        ask_paid: bool = False,
    ) -> Explanation:
        """The columns, evidence, members and weights behind each row's value.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        max_width, confidence_level : float
            As in ``decide``.
        ask_paid : bool
            As in ``DynamicClassifier.explain``.

        Returns
        -------
        Explanation
        """
        return self._explain(
            self._parse_input(X),
            create_interval_decider(self.ensemble_, max_width, confidence_level),
            ask_paid,
        )
