"""Fits of our default model and of its peers on raw tables.

Each ``fit_*`` contender returns a function that maps a frame to class probabilities.
"""

import tempfile
import warnings
from time import process_time

import numpy as np
import pandas as pd

from benchmarks.common import classification_protocol, regression_protocol
from benchmarks.common.timing import time_call

AUTOGLUON_TIME_LIMIT = 120  # seconds
MAX_CATEGORY_COUNT = 40  # the sparse baseline also treats a column with more values as text
WARM_UP_ROW_COUNT = 200
TEST_ROW_COUNT = 5000


def fit_autogluon_predictor(X, y, model_directory, problem_type=None, metric="log_loss"):
    """Fit AutoGluon's default members in five bagged folds. Under log loss it also calibrates."""
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(
        "class",
        problem_type or ("binary" if y.max() == 1 else "multiclass"),
        metric,
        path=model_directory,
        verbosity=0,
        learner_kwargs={"label_count_threshold": 1},
    )
    return predictor.fit(
        X.assign(**{"class": y}),
        time_limit=AUTOGLUON_TIME_LIMIT,
        num_bag_folds=5,
        num_cpus=1,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )


def fit_autogluon(X, y):
    directory = tempfile.TemporaryDirectory()
    predictor = fit_autogluon_predictor(X, y, directory.name)

    def predict_proba(X_test):
        with directory:  # AutoGluon loads its members from disk to predict
            return predictor.predict_proba(X_test)[range(y.max() + 1)].to_numpy()

    return predict_proba


def fit_skrub(X, y):
    from skrub import tabular_pipeline

    model = tabular_pipeline("classification")
    model[-1].set_params(random_state=0)
    return model.fit(X, y).predict_proba


def fit_sparse_logistic(X, y):
    """Fit a tuned logistic regression on splines, one-hot codes, and word and character TF-IDF."""
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, SplineTransformer

    numeric_columns = list(X.select_dtypes("number"))
    categorical_columns = [
        name for name in X if name not in numeric_columns or (X[name].dropna() % 1 == 0).all()
    ]
    text_columns = [
        name for name in X if name not in numeric_columns and X[name].nunique() > MAX_CATEGORY_COUNT
    ]

    def add_string_columns(table):
        strings = {f"{name} as text": table[name].map(str) for name in categorical_columns}
        return pd.concat([table[numeric_columns], pd.DataFrame(strings)], axis=1)

    ngram_options = [{"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)}]
    vectorizers = [
        (TfidfVectorizer(sublinear_tf=True, **options), f"{name} as text")
        for name in text_columns
        for options in ngram_options
    ]
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), SplineTransformer(knots="quantile")), numeric_columns),
        (
            OneHotEncoder(handle_unknown="ignore"),
            [f"{name} as text" for name in categorical_columns],
        ),
        *vectorizers,
        sparse_threshold=1,
    )
    grid = {"C": [0.1, 0.3, 1, 3, 10, 30, 100]}
    search = GridSearchCV(LogisticRegression(max_iter=300), grid, scoring="neg_log_loss", cv=3)
    model = make_pipeline(encoder, search).fit(add_string_columns(X), y)
    return lambda X_test: model.predict_proba(add_string_columns(X_test))


def fit_default_model(X, y, **parameters):
    from competent import DynamicClassifier

    warnings.filterwarnings("error", "Member .* is left out")
    return DynamicClassifier(**parameters).fit(X, y).predict_proba


CONTENDERS = {
    "ours": fit_default_model,
    "autogluon": fit_autogluon,
    "skrub": fit_skrub,
    "sparse_logistic": fit_sparse_logistic,
}


def run_classifier(contender, data_directory, dataset, **parameters):
    """Return the test probabilities and the CPU seconds of the fit.

    The probabilities are a list, which any version of NumPy can unpickle.
    """
    X, y, X_test, _ = classification_protocol.load_raw_split(data_directory, dataset)
    fit = CONTENDERS[contender]
    if contender == "ours":  # kernels compile once per installation, so that is not timed
        rows = np.flatnonzero(np.isin(y, np.unique(y)[:2]))[:WARM_UP_ROW_COUNT]
        fit(X.iloc[rows], y[rows], **parameters)
    start = process_time()
    predict_proba = fit(X, y, **parameters)
    seconds = process_time() - start
    return predict_proba(X_test).tolist(), seconds


def run_autogluon_regressor(data_directory, dataset):
    """Return the test predictions, as a list, and the CPU seconds of the fit."""
    X, y, X_test, _ = regression_protocol.load_raw_split(data_directory, dataset)
    with tempfile.TemporaryDirectory() as directory:
        start = process_time()
        model = fit_autogluon_predictor(X, y, directory, "regression", "root_mean_squared_error")
        seconds = process_time() - start
        return model.predict(X_test).tolist(), seconds


def make_synthetic_table(table_type, row_count, column_count, class_count):
    """Return a frame and labels drawn from a multinomial logit of its first nine columns.

    A "categorical" table has columns of 48 categories. In a "mixed" one, every third column is
    categorical and the rest are numeric, except for a date (``c1``) and a text (``c29``).
    """
    rng = np.random.default_rng(0)
    is_mixed = table_type == "mixed"
    columns, effects = {}, []
    for index in range(column_count):
        if is_mixed and index % 3:
            values = effect = rng.normal(size=row_count)
        else:
            category_count = [5, 40, 3000][index // 3 % 3] if is_mixed else 48
            codes = rng.integers(category_count, size=row_count)
            categories = np.array([f"v{code}" for code in range(category_count)], object)
            values, effect = categories[codes], rng.normal(size=category_count)[codes]
        columns[f"c{index}"] = values
        if index < 9:
            effects.append(effect)
    if is_mixed:
        vocabulary_size, word_length, word_count = 2000, 6, 6
        spellings = rng.choice([*"aeioklmnprst"], (vocabulary_size, word_length))
        vocabulary = np.array(["".join(letters) for letters in spellings], object)
        # Cubing skews the word frequencies.
        word_indices = (vocabulary_size * rng.random((word_count, row_count)) ** 3).astype(int)
        columns["c1"] = pd.to_datetime(1.6e9 + 1e7 * columns["c1"], unit="s")
        columns["c29"] = (vocabulary[word_indices] + " ").sum(axis=0)
        first_word_effect = rng.normal(size=vocabulary_size)[word_indices[0]]
        effects += [first_word_effect, effects[2] * effects[4]]
    logits = np.column_stack(effects) @ rng.normal(size=(len(effects), class_count))
    logits = logits - logits.mean(axis=0) + rng.gumbel(size=logits.shape)
    return pd.DataFrame(columns), logits.argmax(axis=1)


def measure_table_size(table_type, row_count, column_count, class_count):
    """Return the fit time, and the process's peak memory up to the first decision."""
    import resource

    from competent import DynamicClassifier

    fit_default_model(*make_synthetic_table(table_type, WARM_UP_ROW_COUNT, 30, 2))
    X, y = make_synthetic_table(table_type, row_count + TEST_ROW_COUNT, column_count, class_count)
    model, seconds = time_call(DynamicClassifier().fit, X[:row_count], y[:row_count])
    decision = model.decide(X[row_count:])
    return {
        "Rows": row_count,
        "Columns": f"{column_count:,} {'mixed' if table_type == 'mixed' else 'of 48 levels'}",
        "Classes": class_count,
        "Fit, s": seconds,
        "Peak, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "Error": f"{np.mean(decision.label != y[row_count:]):.3f}",
    }
