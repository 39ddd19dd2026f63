"""Run ``competent evaluate`` on scikit-learn's breast cancer data, and write report.html."""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

from competent._cli import main

data = load_breast_cancer(as_frame=True)
path = Path("build", "breast-cancer.csv")
path.parent.mkdir(exist_ok=True)
data.data.assign(diagnosis=data.target_names[data.target]).to_csv(path, index=False)

sys.argv[1:] = ["evaluate", str(path), "--target", "diagnosis", "--report", "report.html"]
main()
