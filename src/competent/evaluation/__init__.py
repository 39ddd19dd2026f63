"""Model evaluation: on one data set, on many, and from existing predictions."""

from competent._pool.bootstrap import Bootstrap
from competent.evaluation._comparison import Comparison, compare
from competent.evaluation._evaluate import evaluate
from competent.evaluation._evaluation import Evaluation
from competent.evaluation._study import Study, evaluate_many

__all__ = ["Bootstrap", "Comparison", "Evaluation", "Study", "compare", "evaluate", "evaluate_many"]
