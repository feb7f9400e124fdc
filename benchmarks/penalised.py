"""Tune a lasso or a ridge regression over 100 penalties.

No figures are compared, as each contender has its own folds, grid and tolerance. The tests hold
the answers to the optimality conditions.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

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
    @cache  # It is slow, so one round serves.
    def run() -> Run:
        from sklearn import linear_model

        X, y = frame.drop("y").to_numpy(), frame["y"].to_numpy()
        start = time.perf_counter()
        getattr(linear_model, name)(**options).fit(X, y)
        return Run({}, time.perf_counter() - start)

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
        "glmnet": cache(partial(script, "lasso_glmnet.R", path)),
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
    for rows, columns, ratio in (1_000_000, 50, 50), (100_000, 300, 15), (2_000, 1_000, 2):
        name = f"warm, lasso, 100 penalties, 10 folds, {rows:,} x {columns:,}"
        yield Job(name, partial(lasso, data, rows, columns), [faster(ratio)])
    yield Job("warm, ridge, 100 penalties, 1,000,000 x 50", partial(ridge, data), [faster(50)])


def process_jobs(data: Data) -> Iterator[Job]:
    small = Goal("under 800 MB", lambda result, _: 800 - result.best[OURS].peak_mb)
    yield Job("betahat lasso, 10 folds, 5 GB CSV", partial(large_file, data), [small])
