"""Another library's inner splits keep copies and groups on one side, however deep they lie."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, check_cv
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import manyfit as mf
from support import two_classes

SEEN = []


class Spy(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Records whether its splits divide a subject, whose number is the whole part of any cell."""

    def __init__(self, cv=3):
        self.cv = cv

    def fit(self, X, y):
        subject, self.classes_ = np.floor(np.abs(X[:, 0])), np.unique(y)
        if self.cv in (0, "prefit", None):
            SEEN.append(self.cv)
            return self
        for train, test in check_cv(self.cv, y, classifier=True).split(X, y):
            SEEN.append(bool(np.isin(subject[test], subject[train]).any()))
        return self

    def transform(self, X):
        return X

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)

    def predict(self, X):
        return self.classes_[np.zeros(len(X), int)]


def subjects(exact):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(120) % 40)
    noise = rng.uniform(0.1, 0.9, (120, 3))
    return groups[:, None] + (noise[groups] if exact else noise), (groups % 4 == 0) * 1, groups


def behind_a_step(model):
    return make_pipeline(FunctionTransformer(np.negative), model)


def after_sampling(name):
    over, under = (
        pytest.importorskip(f"imblearn.{way}_sampling", exc_type=ImportError)
        for way in ("over", "under")
    )
    from imblearn.pipeline import make_pipeline

    sampler = getattr(over, name, None) or getattr(under, name)
    options = {"k_neighbors": 1} if name == "SMOTE" else {}
    steps = FunctionTransformer(np.negative), sampler(random_state=0, **options)
    return make_pipeline(*steps, FunctionTransformer(np.negative), Spy())


WRAPPED = {
    "bare": Spy,
    "own splitter": lambda: Spy(ShuffleSplit(2, test_size=0.3)),
    "vote": lambda: ensemble.VotingClassifier([("a", behind_a_step(Spy()))]),
    "one against the rest": lambda: OneVsRestClassifier(Spy()),
    "columns": lambda: make_pipeline(
        make_column_transformer((behind_a_step(Spy()), [1])), LogisticRegression()
    ),
    "search": lambda: behind_a_step(GridSearchCV(behind_a_step(Spy()), {}, cv=2, n_jobs=2)),
    "candidate": lambda: GridSearchCV(make_pipeline(Spy(0)), {"spy": [Spy()]}, cv=2),
    "stack": lambda: ensemble.StackingClassifier([("a", Spy())], cv=2),
    "bag": lambda: ensemble.BaggingClassifier(
        Spy(), 2, max_samples=0.7, max_features=2, bootstrap=False
    ),
    "oversampled": lambda: after_sampling("RandomOverSampler"),
    "undersampled": lambda: after_sampling("RandomUnderSampler"),
    "made-up rows": lambda: after_sampling("SMOTE"),
}


@pytest.mark.parametrize("name", WRAPPED)
@pytest.mark.parametrize("joined_by", ["groups", "copies", "the bootstrap"])
def test_no_inner_split_divides_a_unit(name, joined_by):
    X, y, groups = subjects(exact=joined_by == "copies")
    if joined_by == "the bootstrap":
        if name == "made-up rows":
            return  # These lie between two subjects, so the spy cannot tell whose they are.
        X = X % 1 + np.arange(120)[:, None]
    plan = mf.Bootstrap(3) if joined_by == "the bootstrap" else mf.KFold(3, 1)
    SEEN.clear()
    groups = groups if joined_by == "groups" else None
    model = WRAPPED[name]()
    if (name, joined_by) == ("search", "the bootstrap"):
        # The fit on all rows has no units to follow, so it would send the spy to other processes.
        model.set_params(gridsearchcv__n_jobs=1)
    result = mf.evaluate(model, X, y, plan, groups=groups, n_jobs=1)
    assert result.fits.failed == 0
    assert len(SEEN) >= 6
    assert not any(SEEN)


def test_the_spy_sees_a_leak_when_every_row_is_said_to_stand_alone():
    X, y, _ = subjects(exact=True)
    SEEN.clear()
    mf.evaluate(Spy(), X, y, mf.KFold(3, 1), groups=np.arange(120), n_jobs=1)
    assert all(SEEN)


@pytest.mark.parametrize("cv", [0, "prefit", None])
def test_a_cv_that_means_something_else_keeps_its_meaning(cv):
    SEEN.clear()
    mf.evaluate(Spy(cv), *two_classes(40, 2), mf.Bootstrap(2), n_jobs=1)
    assert [cv] * 3 == SEEN


def test_ridge_regression_still_leaves_one_out_and_a_frozen_fit_is_not_touched():
    X, y = two_classes(60, 3, 1.0)
    frozen = FrozenEstimator(GridSearchCV(LogisticRegression(), {}, cv=3).fit(X, y))
    models = {
        "ridge": RidgeClassifierCV(store_cv_results=True),  # It refuses that with any splits.
        "frozen": CalibratedClassifierCV(frozen),
    }
    found = mf.compare(models, X, y, mf.Bootstrap(3))
    assert [result.fits.failed for result in found.values()] == [0, 0]
    assert type(frozen.estimator) is GridSearchCV


def test_a_group_splitter_and_a_wrapped_model_of_ours_are_given_the_groups():
    X, y = two_classes(60, 4, 0.7)
    groups = np.arange(300) // 5
    X, y = X[groups] + 0.05 * two_classes(300, 4, seed=1)[0], y[groups]
    rule = mf.NeighborsClassifier()
    models = {
        "bare": rule,
        "wrapped": ensemble.VotingClassifier([("only", rule)]),
        "search": GridSearchCV(rule, {}, cv=GroupKFold(2)),
    }
    found = mf.compare(models, X, y, mf.KFold(3, 1), groups=groups)
    assert found["bare"].error == found["wrapped"].error == found["search"].error


def test_a_sampler_whose_cv_must_be_a_number_still_runs():
    under = pytest.importorskip("imblearn.under_sampling", exc_type=ImportError)
    from imblearn.pipeline import make_pipeline

    hardness = under.InstanceHardnessThreshold(estimator=LogisticRegression(), cv=2)
    X, y, groups = subjects(exact=False)
    SEEN.clear()
    result = mf.evaluate(make_pipeline(hardness, Spy(2)), X, y, mf.KFold(2, 1), groups=groups)
    assert result.fits.failed == 0
    assert SEEN == [False] * 4
