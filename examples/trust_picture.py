"""Plot the README's figure: the selected member and the risk-coverage curve on banana data."""

import matplotlib.pyplot as plt
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from competent import DynamicClassifier
from competent.datasets import make_banana
from competent.plot import RiskCoverageDisplay, TrustDisplay

pool = [
    ("linear", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=2)),
]
model = DynamicClassifier(pool, method="las", k=15).fit(*make_banana(1000, 0))
X, y = make_banana(3000, 1)
figure, (trust_axes, risk_axes) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
TrustDisplay.from_estimator(model, X, ax=trust_axes)
RiskCoverageDisplay.from_estimator(model, X, y, ax=risk_axes)
figure.savefig("trust.png", dpi=100)
