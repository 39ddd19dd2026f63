"""The named methods. Each is a preset of parts, not a class.

To add one, add an entry to ``_CLASSIFICATION_METHODS`` or ``REGRESSION_METHODS``. Numeric defaults
are those of DESlib and deskit, for the methods that those libraries have.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal

from sklearn.base import clone

from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import check_is_regression
from competent.competence import (
    BalancedAccuracy,
    Boundary,
    GlobalAccuracy,
    LeastSquares,
    LocalAccuracy,
    LocalPrecision,
    LocalScore,
    MetaLearner,
    Potential,
    Rank,
    TrueSupport,
)
from competent.fusion import (
    BehaviorKnowledge,
    Borda,
    Corrected,
    DecisionTemplates,
    DempsterShafer,
    LinearStacking,
    Mean,
    NaiveBayes,
    OrderStatistic,
    Product,
    Stacking,
    Vote,
    Winner,
)
from competent.parts import Competence, Fusion, GlobalAnswer, Part, Region, Selection
from competent.regions import Clusters, Everywhere, Leaves, Neighbors
from competent.regions._neighbors import DEFAULT_K
from competent.selection import (
    Above,
    Best,
    BetterHalf,
    Diverse,
    Greedy,
    MostDiverse,
    Proportional,
    Softmax,
    Top,
    WiderMargin,
)

__all__ = ["METHODS", "REGRESSION_METHODS", "Method"]

PART_NAMES = ("region", "competence", "selection", "fusion", "global_answer")

_DESKIT_K = 10
_MCB_SIMILARITY = 0.7


@dataclass(frozen=True)
class Method:
    """A named method: its source, its description and its unfitted parts.

    Attributes
    ----------
    source : str
        The paper or library that defines it.
    description : str
        What it predicts, in a few words.
    region, competence, selection, fusion : Part or None
        A static method has no region.

    Examples
    --------
    >>> from competent import METHODS
    >>> METHODS["lao"].competence
    LocalAccuracy()
    """

    source: str
    description: str
    region: Region | None = None
    competence: Competence | None = None
    selection: Selection | None = None
    fusion: Fusion | None = None

    @property
    def global_answer(self) -> GlobalAnswer | None:
        """The global answer that the other parts read, if any."""
        return None if self.fusion is None else self.fusion.default_global_answer()

    @property
    def parts(self) -> dict[str, Part]:
        """The parts that the method has, by parameter name."""
        parts = {part_name: getattr(self, part_name) for part_name in PART_NAMES}
        return {part_name: part for part_name, part in parts.items() if part is not None}

    @property
    def needs_probabilities(self) -> bool:
        """Whether members that give only labels are rejected."""
        return any(part.needs_probabilities for part in self.parts.values())


def _make_static(
    description: str,
    fusion: Fusion,
    source: str = "Kuncheva 2004",
    competence: Competence | None = None,
    selection: Selection | None = None,
) -> Method:
    """A static ensemble: the same members and rule for every row."""
    return Method(source, description, None, competence, selection, fusion)


def _make_dcs(
    source: str,
    description: str,
    competence: Competence,
    metric: Literal["l1", "l2", "dann"] = "l2",
) -> Method:
    """Dynamic classifier selection: the most competent member predicts."""
    return Method(source, description, Neighbors(DEFAULT_K, metric), competence, Best(), Winner())


def _make_des(
    source: str,
    description: str,
    competence: Competence,
    selection: Selection,
    region: Region | None = None,
) -> Method:
    """Dynamic ensemble selection: the selected members vote."""
    region = region or Neighbors(DEFAULT_K, "l2")
    return Method(source, description, region, competence, selection, Vote())


def _make_potential_des(
    source_competence: str, description: str, threshold: float | Literal["chance"] = 0.0
) -> Method:
    """Dynamic ensemble selection by a potential function over all the evidence."""
    source = "Woloszynski and Kurzynski 2009-2012"
    competence = Potential(source_competence)
    return _make_des(source, description, competence, Above(threshold), Everywhere())


def _make_weighted_mean(
    source: str, description: str, competence: Competence, selection: Selection
) -> Method:
    """Dynamic weighting: the selected members' supports are averaged."""
    return Method(source, description, Neighbors(_DESKIT_K, "l2"), competence, selection, Mean())


def _make_dynamic_integration(description: str, selection: Selection) -> Method:
    """Dynamic integration of regressors, by their local absolute error."""
    competence = LocalScore("absolute-error", by_distance=True)
    return _make_weighted_mean("Rooney 2004", description, competence, selection)


def _make_deskit_methods(measure: Literal["log-loss", "absolute-error"]) -> dict[str, Method]:
    """The DEWS and LWSE families, for one loss."""

    def make_dews(
        description: str,
        by_distance: bool,
        adjust: Literal["none", "variance", "trend"] = "none",
    ) -> Method:
        competence = LocalScore(measure, by_distance, adjust)
        selection = Softmax(threshold=0.5, temperature=0.5)
        return _make_weighted_mean("deskit", description, competence, selection)

    def make_lwse(description: str, by_distance: bool) -> Method:
        return _make_weighted_mean("deskit", description, LeastSquares(by_distance), Proportional())

    loss_name = measure.replace("-", " ")
    return {
        "dews-u": make_dews(f"A blend weighted by local {loss_name}", by_distance=False),
        "dews-i": make_dews("dews-u weighted by distance", by_distance=True),
        "dews-v": make_dews(
            "dews-u favouring steady members", by_distance=False, adjust="variance"
        ),
        "dews-iv": make_dews(
            "dews-i favouring steady members", by_distance=True, adjust="variance"
        ),
        "dews-t": make_dews(
            "dews-i following a trend over distance", by_distance=True, adjust="trend"
        ),
        "lwse-u": make_lwse("The blend that fits the neighbours best", by_distance=False),
        "lwse-i": make_lwse("lwse-u weighted by distance", by_distance=True),
    }


def _add_mcb_filter(name: str, method: Method) -> Method:
    """The same method with the multiple classifier behaviour (MCB) filter on its region."""
    return replace(
        method,
        source="Paper A; Giacinto and Roli 2001",
        description=f"{name} on the neighbours where the members behave as on the query",
        region=clone(method.region).set_params(similarity=_MCB_SIMILARITY),
    )


_LOCAL_ACCURACY_METHODS = {
    "lao": _make_dcs("Paper A; Woods 1997", "The most accurate member nearby", LocalAccuracy()),
    "lca": _make_dcs(
        "Paper A; Woods 1997",
        "The member most precise nearby for the class that it gives",
        LocalPrecision(),
    ),
    "lap": _make_dcs(
        "Paper A; Didaci 2005",
        "lca with supports for votes, weighted by distance",
        LocalPrecision(by_distance=True, soft=True),
    ),
    "las": _make_dcs(
        "Paper A", "lao weighted by inverse L1 distance", LocalAccuracy(by_distance=True), "l1"
    ),
}

_CLASSIFICATION_METHODS = {
    "auto": Method(
        "competent",
        "A global blend, corrected by its errors in learned regions",
        Leaves(),
        LocalAccuracy(),
        selection=None,
        fusion=Corrected(),
    ),
    **_LOCAL_ACCURACY_METHODS,
    **{
        f"{name}+mcb": _add_mcb_filter(name, method)
        for name, method in _LOCAL_ACCURACY_METHODS.items()
    },
    "entropy": _make_static(
        "A vote of the most diverse subset", Vote(), "Paper A", selection=MostDiverse()
    ),
    "dann": _make_dcs(
        "Paper A; Hastie and Tibshirani 1996",
        "las under a metric that follows the class boundary",
        LocalAccuracy(by_distance=True),
        "dann",
    ),
    "boundary": _make_dcs(
        "Paper A", "las mixed with accuracy at the same depth in a class", Boundary(), "l1"
    ),
    "cs": Method(
        "Paper B",
        "The most accurate member in the nearest cluster",
        Clusters(r=0),
        LocalAccuracy(),
        Top(1),
        Winner(),
    ),
    "cwm": Method(
        "Paper B",
        "cs, or the best member over several near clusters if it is surer",
        Clusters(r="auto"),
        LocalAccuracy(),
        WiderMargin(),
        Winner(),
    ),
    "single-best": _make_static(
        "The most accurate member", Winner(), competence=GlobalAccuracy(), selection=Top(1)
    ),
    "majority": _make_static("A plurality vote", Vote()),
    "weighted-majority": _make_static(
        "A vote weighted by the log odds of accuracy",
        Vote(),
        competence=GlobalAccuracy(log_odds=True),
        selection=Proportional(),
    ),
    "naive-bayes": _make_static("Bayes' rule on the members' confusion matrices", NaiveBayes()),
    "bks": _make_static(
        "The usual class for these votes", BehaviorKnowledge(), "Huang and Suen 1995"
    ),
    "borda": _make_static("The sum of the classes' ranks", Borda()),
    "max": _make_static("The largest support", OrderStatistic("max")),
    "min": _make_static("The least support", OrderStatistic("min")),
    "mean": _make_static("The mean support", Mean()),
    "sum": _make_static("The sum of the supports; the same answers as mean", Mean()),
    "product": _make_static("The product of the supports", Product()),
    "median": _make_static("The median support", OrderStatistic("median")),
    "decision-templates": _make_static("The class with the nearest template", DecisionTemplates()),
    "dempster-shafer": _make_static(
        "Beliefs drawn from the decision templates", DempsterShafer(), "Rogova 1994"
    ),
    "neural": _make_static("A neural network on the supports", Stacking("neural"), "Wolpert 1992"),
    "svm": _make_static("A kernel SVM on the supports", Stacking("svm"), "Wolpert 1992"),
    "stacking": _make_static("Logistic regression on the supports", Stacking(), "Wolpert 1992"),
    "greedy": _make_static(
        "A blend by greedy forward selection", Mean(), "Caruana 2004", selection=Greedy()
    ),
    "static-selection": _make_static(
        "A vote of the more accurate half",
        Vote(),
        "DESlib",
        competence=GlobalAccuracy(),
        selection=Top(0.5),
    ),
    "a-priori": _make_dcs(
        "Giacinto and Roli 1999",
        "The member with most support for the neighbours' classes",
        TrueSupport(),
    ),
    "a-posteriori": replace(
        _LOCAL_ACCURACY_METHODS["lap"],
        source="Giacinto and Roli 1999",
        description="The same as lap",
    ),
    "mla": _make_dcs("Smits 2002", "lca weighted by distance", LocalPrecision(by_distance=True)),
    "rank": _make_dcs("Sabourin 1993", "The member right on most neighbours in a row", Rank()),
    "knora-e": _make_des("Ko 2008", "A vote of members right on all neighbours", Rank(), Best()),
    "knora-u": _make_des(
        "Ko 2008",
        "A vote for each neighbour that a member gets right",
        LocalAccuracy(total=True),
        Proportional(),
    ),
    "knora-iu": _make_des(
        "deskit",
        "knora-u weighted by distance",
        LocalAccuracy(by_distance=True, total=True),
        Proportional(),
        Neighbors(_DESKIT_K, "l2"),
    ),
    "knop": _make_des(
        "Cavalin 2013",
        "knora-u with neighbours among the members' outputs",
        LocalAccuracy(total=True),
        Proportional(),
        Neighbors(DEFAULT_K, "l2", among="outputs"),
    ),
    "des-p": _make_des(
        "Woloszynski 2012", "A vote of members above chance nearby", LocalAccuracy(), Above()
    ),
    "des-knn": _make_des(
        "Soares 2006",
        "A vote of members accurate and diverse nearby",
        LocalAccuracy(),
        Diverse(accurate=0.5, diverse=0.3),
    ),
    "des-clustering": _make_des(
        "Soares 2006",
        "des-knn once for each cluster",
        LocalAccuracy(),
        Diverse(accurate=0.5, diverse=0.33),
        Clusters(r=0),
    ),
    "des-mi": _make_des(
        "García 2018",
        "A vote of members good on the locally rare classes",
        BalancedAccuracy(),
        Top(0.4),
    ),
    "meta-des": _make_des(
        "Cruz 2015",
        "A vote of members that a second model expects to be right",
        MetaLearner(),
        Above(0.5),
    ),
    "rrc": _make_potential_des(
        "rrc", "A vote of members whose randomised copy beats chance", "chance"
    ),
    "des-kl": _make_potential_des("kl", "A vote of members confidently right nearby"),
    "minimum-difference": _make_potential_des(
        "minimum-difference", "A vote of members whose true class leads nearby"
    ),
    "exponential": _make_potential_des(
        "exponential", "A vote by an exponential score of true support"
    ),
    "logarithmic": _make_potential_des(
        "logarithmic", "A vote by a logarithmic score of true support"
    ),
    **_make_deskit_methods("log-loss"),
}

ALIASES = {"ola": "lao", "mcb": "lao+mcb"}

METHODS: Mapping[str, Method] = MappingProxyType(
    _CLASSIFICATION_METHODS
    | {alias: _CLASSIFICATION_METHODS[name] for alias, name in ALIASES.items()}
)
"""Each method's name, with its parts, source and description."""

REGRESSION_METHODS: Mapping[str, Method] = MappingProxyType(
    {
        "auto": _CLASSIFICATION_METHODS["auto"],
        "single-best": replace(
            _CLASSIFICATION_METHODS["single-best"],
            description="The member with the least error",
            fusion=Mean(),
        ),
        "mean": _make_static("The mean of the members", Mean()),
        "median": _make_static("The median of the members", OrderStatistic("median")),
        "stacking": _make_static(
            "A non-negative least-squares blend", LinearStacking(), "Breiman 1996"
        ),
        "greedy": _CLASSIFICATION_METHODS["greedy"],
        "ds": _make_dynamic_integration("The member with the least error nearby", Top(1)),
        "dw": _make_dynamic_integration(
            "A blend weighted by the inverse of that error", Proportional()
        ),
        "dws": _make_dynamic_integration("dw without the members that err most", BetterHalf()),
        "cs": replace(
            _CLASSIFICATION_METHODS["cs"],
            description="The member with the least error in the nearest cluster",
            fusion=Mean(),
        ),
        **_make_deskit_methods("absolute-error"),
    }
)
"""The same for regression."""


def get_methods(task: TaskName) -> Mapping[str, Method]:
    """Return the named methods that support ``task``."""
    return REGRESSION_METHODS if check_is_regression(task) else METHODS
