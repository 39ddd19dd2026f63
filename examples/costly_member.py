"""Route between two cheap models and a kernel SVM, and time a tolerance of 0.005."""

from time import perf_counter

from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from competent import DynamicClassifier

X, y = make_classification(
    30_000, 20, n_informative=12, n_redundant=0, n_clusters_per_class=4, flip_y=0.05, random_state=0
)
X_train, X_rest, y_train, y_rest = train_test_split(X, y, train_size=6000, random_state=0)
X_evidence, X_test, y_evidence, y_test = train_test_split(
    X_rest, y_rest, train_size=8000, random_state=0
)
pool = [
    ("linear", LogisticRegression().fit(X_train, y_train)),
    ("quadratic", QuadraticDiscriminantAnalysis().fit(X_train, y_train)),
    ("svm", CalibratedClassifierCV(SVC(), ensemble=False).fit(X_train, y_train)),
]
model = DynamicClassifier(pool, cv="prefit").fit(X_evidence, y_evidence)
print("Microseconds per row:", {name: round(cost, 1) for name, cost in model.costs_.items()})

for tolerance in (None, 0.005):
    svm_share = model.set_tolerance(tolerance).decide(X_test).called[:, 2].mean()
    start_time = perf_counter()
    accuracy = model.score(X_test, y_test)
    seconds = perf_counter() - start_time
    print(
        f"tolerance={tolerance}: accuracy {accuracy:.4f}, SVM on {svm_share:.0%}, {seconds:.2f} s"
    )
