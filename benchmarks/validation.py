"""Cross-validate one model, and tune scikit-learn's estimators, in 10 folds."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from data import Data
from penalised import few_signals
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh


def one_model(data: Data) -> Contenders:
    """The contenders draw different folds, so no figures are compared."""
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score

    frame = few_signals(data.rows(1_000_000), 50)
    fit, X, y = bh.ols("y ~ .", frame), frame.drop("y").to_numpy(), frame["y"].to_numpy()

    def ours() -> Run:
        str(fit.cross_validate())
        return Run({})

    def peer() -> Run:
        cross_val_score(LinearRegression(), X, y, cv=10)
        return Run({})

    return {OURS: ours, "cross_val_score": peer}


def estimator(data: Data, name: str, **options: object) -> Contenders:
    from sklearn import linear_model

    from betahat import sklearn

    frame = few_signals(data.rows(1_000_000), 50)
    X, y = frame.drop("y").to_numpy(), frame["y"].to_numpy()

    def run(module: object) -> Run:
        getattr(module, name)(**options).fit(X, y)
        return Run({})

    return {OURS: partial(run, sklearn), "scikit-learn": partial(run, linear_model)}


def jobs(data: Data) -> Iterator[Job]:
    yield Job("cross-validation, 1M x 50", partial(one_model, data), [faster(100)])
    tuned = {"LassoCV": {"cv": 10}, "RidgeCV": {"alphas": np.geomspace(0.1, 1e5, 100)}}
    for name, options in tuned.items():
        prepare = partial(estimator, data, name, **options)
        yield Job(f"{name} estimator, 1M x 50", prepare, [faster(2)])
