"""Tune a lasso or a ridge regression over 100 penalties, in 10 folds.

No figures are compared, as each contender has its own folds, grid and tolerance. The tests hold
the answers to the optimality conditions.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from data import Data, plain, predictors
from processes import execute, script
from timing import OURS, Contenders, Goal, Job, Run, faster

import betahat as bh


def few_signals(rows: int, columns: int) -> pl.DataFrame:
    """Predictors with correlations of a third, of which the first ten matter."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(columns, rows)) + rng.normal(size=rows) / np.sqrt(2)
    y = rng.normal(size=10) @ X[:10] + 3 * rng.normal(size=rows)
    return pl.DataFrame(dict(zip(predictors(columns), X.round(6), strict=True), y=y.round(6)))


def scikit_learn(name: str, frame: pl.DataFrame, **options: object) -> Callable[[], Run]:
    from sklearn import linear_model

    X, y = frame.drop("y").to_numpy(), frame["y"].to_numpy()

    def run() -> Run:
        getattr(linear_model, name)(**options).fit(X, y)
        return Run({})

    return run


def ours(estimator: Callable[..., object], frame: pl.DataFrame) -> Run:
    str(estimator("y ~ .", frame))
    return Run({})


def lasso(data: Data, rows: int, columns: int) -> Contenders:
    frame, path = (
        few_signals(data.rows(rows), columns),
        data.file(few_signals, rows, columns, "csv"),
    )
    return {
        OURS: partial(ours, bh.lasso, frame),
        "LassoCV": scikit_learn("LassoCV", frame, cv=10),
        "glmnet": partial(script, "lasso_glmnet.R", path),
    }


def ridge(data: Data) -> Contenders:
    """RidgeCV leaves out one row at a time, which is its default and far its quickest way."""
    frame = few_signals(data.rows(1_000_000), 50)
    peer = scikit_learn("RidgeCV", frame, alphas=len(frame) * np.geomspace(1e3, 1e-5, 100))
    return {OURS: partial(ours, bh.ridge, frame), "RidgeCV": peer}


def large_file(data: Data) -> Contenders:
    path = data.file(plain, 50_000_000, 10, "csv")
    return {
        OURS: lambda: Run({}, *execute(sys.executable, "-m", "betahat", "lasso", "y ~ .", path)[1:])
    }


def jobs(data: Data) -> Iterator[Job]:
    yield Job("lasso, 1M x 50", partial(lasso, data, 1_000_000, 50), [faster(50)])
    yield Job("lasso, 100k x 300", partial(lasso, data, 100_000, 300), [faster(15)])
    yield Job("lasso, 2k x 1,000", partial(lasso, data, 2_000, 1_000), [faster(2)])
    yield Job("ridge, 1M x 50", partial(ridge, data), [faster(50)])


def process_jobs(data: Data) -> Iterator[Job]:
    small = Goal("under 800 MB", lambda result, _: 800 - result.best[OURS].peak_mb)
    yield Job("command line, lasso, CSV 5 GB", partial(large_file, data), [small])
