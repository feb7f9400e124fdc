"""Coefficients and standard errors from NumPy arrays."""

from functools import cache

import numpy as np
import peers
from timing import Race

import betahat as bh


def sample(rows, columns, order="C", dtype="f8", noise=None, shared=0.0, responses=1, dummies=0):
    """A lazy (X, y). `shared` mixes one column into all, and `noise` is the residual SD."""

    @cache
    def data():
        rng = np.random.default_rng(rows + columns)
        X = rng.standard_normal((rows, columns))
        if shared:
            X += shared * rng.standard_normal((rows, 1))
        if dummies:
            X[:, -dummies:] = np.eye(dummies)[rng.integers(0, dummies, rows)]
        X = np.asarray(X * 100 if dtype[0] == "i" else X, dtype, order)
        y = 1 + X @ rng.standard_normal((columns, responses))
        y += rng.standard_normal(y.shape) * (noise or 1.0)
        return X, (y if responses > 1 else y[:, 0]).astype("f4" if dtype == "f4" else "f8")

    return data


def short(rows):
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k" if rows >= 1e3 else str(rows)


def race(rows, columns, goal=2.0, note="", slow=False, **options):
    data = sample(rows, columns, **options)
    name = f"arrays {short(rows)} x {columns}{', ' * bool(note)}{note}"
    contenders = peers.for_arrays(data, slow or rows * columns <= 1e6)
    rtol = 1e-3 if options.get("dtype") == "f4" else 1e-6
    return Race(name, lambda: peers.ours(bh.ols_arrays(*data())), contenders, goal, rtol)


def redundant(rows, columns):
    """Each tool settles a full set of dummies its own way, so only the other slopes compare."""
    data = sample(rows, columns, dummies=10)
    contenders = {
        name: lambda peer=peer: np.ravel(peer())[1:-10]
        for name, peer in peers.for_arrays(data, slow=False).items()
    }

    def ours():
        return peers.ours(bh.ols_arrays(*data()))[1:]

    return Race(f"arrays {short(rows)} x {columns}, a full set of dummies", ours, contenders)


def races():
    yield race(10_000_000, 1, 3, slow=True)
    yield race(5_000_000, 10, 3, slow=True)
    yield race(1_000_000, 50, 2.5, slow=True)
    yield race(200_000, 500, 1.3, slow=True)
    for rows, columns, goal in (7_000_000, 3, 3), (2_000_000, 23, 2.5), (300_000, 170, 1.3):
        yield race(rows, columns, goal)
    for rows in 100, 10_000, 100_000:
        yield race(rows, 10)
    yield race(5_000_000, 10, note="Fortran order", order="F")
    yield race(5_000_000, 10, note="float32", dtype="f4")
    yield race(5_000_000, 10, note="int64", dtype="i8")
    yield race(5_000_000, 10, note="correlations 0.9", shared=3)
    yield race(5_000_000, 10, note="R2 = 1 - 1e-9", noise=1e-4)
    for rows, columns in (30_000, 60), (5000, 300), (20_000, 1000):
        yield race(rows, columns)
    for rows, columns in (500_000, 100), (100_000, 400):
        yield race(rows, columns, note="a tight fit", noise=0.01)
    yield redundant(500_000, 100)

    for rows, columns in (5_000_000, 10), (1_000_000, 50):
        data = sample(rows, columns, shared=1e6)
        yield Race(
            f"arrays {short(rows)} x {columns}, nearly collinear",
            lambda data=data: peers.ours(bh.ols_arrays(*data())),
            {"numpy lstsq": lambda data=data: peers.lstsq(*data())},
            rtol=1e-4,
        )
    for rows, columns, responses in (200_000, 10, 100), (20_000, 20, 2000), (100, 5, 5000):
        many = sample(rows, columns, responses=responses)
        yield Race(
            f"arrays {short(rows)} x {columns}, {responses:,} responses",
            lambda many=many: peers.ours(bh.ols_arrays(*many())),
            {
                "scikit-learn-intelex": lambda many=many: peers.intelex(*many()),
                "scikit-learn": lambda many=many: peers.scikit_learn(*many()),
            },
        )
    for rows in 100, 10_000, 5_000_000:
        yield prediction(rows)


def prediction(rows):
    from sklearn.linear_model import LinearRegression

    data = sample(rows, 10)
    fit, peer = (
        cache(lambda: bh.ols_arrays(*data())),
        cache(lambda: LinearRegression().fit(*data())),
    )
    return Race(
        f"predict, arrays {short(rows)} x 10",
        lambda: fit().predict(data()[0]),
        {"scikit-learn": lambda: peer().predict(data()[0])},
    )
