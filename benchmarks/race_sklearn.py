"""The estimator beside scikit-learn's own."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import linear_model
from timing import Race

from betahat.sklearn import LinearRegression


@cache
def data(rows: int, columns: int, kind: str):
    rng = np.random.default_rng(0)
    if kind == "sparse":
        X = sparse.random_array((rows, columns), density=10 / columns, format="csr", rng=rng)
    elif kind == "one-hot":  # four factors, each with all of its levels
        codes = rng.integers(columns // 4, size=(rows, 4)) + np.arange(4) * (columns // 4)
        X = sparse.csr_array((np.ones(4 * rows), codes.ravel(), 4 * np.arange(rows + 1)))
    else:
        X = rng.normal(size=(rows, columns)).astype("f4" if kind == "float32" else "f8")
    if kind == "collinear":
        X[:, -1] = X[:, 0] + X[:, 1]
    y = 5 + X @ rng.normal(size=columns) + rng.normal(size=rows)
    if kind == "10 targets":
        y = y[:, None] + rng.normal(size=(rows, 10))
    if kind == "pandas":
        X, y = pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    return X, y, rng.uniform(0.5, 2, rows) if kind == "weights" else None


def fit(estimator, rows: int, columns: int, kind: str):
    return estimator(positive=kind == "positive").fit(*data(rows, columns, kind))


def slopes(*case):
    return fit(*case).coef_


fitted = cache(fit)


def predictions(estimator, *shape):
    return fitted(estimator, *shape).predict(data(*shape)[0])


SPARSE = [
    (200_000, 200, "sparse"),
    (200_000, 200, "one-hot"),
    (200_000, 1000, "one-hot"),
    (100_000, 5000, "sparse"),
]
FITS = [
    *((rows, 10, kind) for kind in ("array", "pandas") for rows in (100, 10_000, 100_000)),
    (100, 3, "array"),
    (2_000_000, 10, "array"),
    (200_000, 100, "array"),
    *(
        (rows, 10, kind)
        for kind in ("weights", "float32", "positive", "collinear", "10 targets")
        for rows in (100, 100_000)
    ),
    (200, 5000, "array"),
    *SPARSE,
]
PREDICTIONS = [(100, 10, "array"), (100, 10, "pandas"), (2_000_000, 10, "array")]


def races():
    for verb, job, shapes in ("fit", slopes, FITS), ("predict", predictions, PREDICTIONS):
        for rows, columns, kind in shapes:
            ours, theirs = (
                partial(job, estimator, rows, columns, kind)
                for estimator in (LinearRegression, linear_model.LinearRegression)
            )
            name = f"estimator {verb} {rows:,} x {columns:,} {kind}"
            yield Race(name, ours, {"scikit-learn": theirs}, rtol=1e-4)
    if "tol" not in LinearRegression().get_params():
        return
    # By default its iteration stops at 4 to 6 digits. With this tolerance it gets 10 or 11.
    exacting = partial(linear_model.LinearRegression, tol=1e-13)
    for rows, columns, kind in SPARSE:
        ours, theirs = (
            partial(slopes, estimator, rows, columns, kind)
            for estimator in (LinearRegression, exacting)
        )
        name = f"estimator fit {rows:,} x {columns:,} {kind}, to 10 digits"
        yield Race(name, ours, {"scikit-learn": theirs}, rtol=1e-10)
