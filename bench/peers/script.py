"""What a user would write in place of each command: `python script.py COMMAND TABLE MODEL`.

It reads the table with pandas, checks nothing in it, and gives estimates without intervals.
"""

import sys

import joblib
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

command, table, path = sys.argv[1:]
frame = pd.read_csv(table)
y = frame.pop("class").to_numpy()
x = frame.to_numpy()

if command == "fit":
    joblib.dump(QuadraticDiscriminantAnalysis().fit(x, y), path)
elif command == "predict":
    posteriors = joblib.load(path).predict_proba(x)
    answers = pd.DataFrame({"class": y, "predicted": posteriors.argmax(axis=1)})
    answers.join(pd.DataFrame(posteriors).add_prefix("p_")).to_csv(sys.stdout, index=False)
elif command == "validate":
    posteriors = joblib.load(path).predict_proba(x)
    predicted = posteriors.argmax(axis=1)
    print(metrics.zero_one_loss(y, predicted), 1 - metrics.balanced_accuracy_score(y, predicted))
    print(metrics.roc_auc_score(y, posteriors, multi_class="ovr"))
    print(metrics.brier_score_loss(y, posteriors))
else:  # Ten folds and 20 bootstrap samples, of LDA and of QDA.
    rng = np.random.default_rng(0)
    fold = rng.permutation(len(y)) % 10
    trainings = [*(np.flatnonzero(fold != k) for k in range(10)), *rng.choice(len(y), (20, len(y)))]
    for model in LinearDiscriminantAnalysis("lsqr"), QuadraticDiscriminantAnalysis():
        errors = []
        for rows in trainings:
            tested = np.bincount(rows, minlength=len(y)) == 0
            errors.append(1 - model.fit(x[rows], y[rows]).score(x[tested], y[tested]))
        print(np.mean(errors[:10]))
