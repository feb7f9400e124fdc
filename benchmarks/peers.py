"""The peers' quickest ways to fit arrays. Each gives coefficients, and errors if it has them."""

from functools import cache

import numpy as np
import polars as pl


def ours(fit):
    return np.concatenate([fit.coef, fit.se])


def _estimator(model, X, y, weights):
    model.fit(X, y, weights)
    return np.concatenate([np.reshape(model.intercept_, (1, -1)), np.atleast_2d(model.coef_).T])


def scikit_learn(X, y, weights=None):
    from sklearn.linear_model import LinearRegression

    return _estimator(LinearRegression(), X, y, weights)


def intelex(X, y):
    from sklearnex.linear_model import LinearRegression

    return _estimator(LinearRegression(), X, y, None)


def statsmodels(X, y, weights=None):
    import statsmodels.api as sm

    X = np.column_stack([np.ones(len(X)), X])
    fit = (sm.OLS(y, X) if weights is None else sm.WLS(y, X, weights)).fit()
    return np.concatenate([fit.params, fit.bse])


def lstsq(X, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y)[0]


def polars_ds(frame, predictors, **options):
    import polars_ds as pds

    coef = frame.select(pds.lin_reg(*predictors, target="y", add_bias=True, **options)).item()
    return np.roll(coef.to_numpy(), 1)


def polars_ols(frame, predictors, **options):
    import polars_ols  # noqa: F401

    fit = pl.col("y").least_squares.ols(
        *predictors, add_intercept=True, mode="coefficients", **options
    )
    return np.roll(list(frame.select(fit).item().values()), 1)


def as_frame(X, y):
    return pl.DataFrame({f"x{j + 1}": column for j, column in enumerate(X.T)} | {"y": y})


def for_arrays(data, slow=True):
    """Every peer on `data()`, an (X, y) pair. The Polars ones get their frame ready made."""
    frame = cache(lambda: as_frame(*data()))
    contenders = {
        "scikit-learn-intelex": lambda: intelex(*data()),
        "polars-ds": lambda: polars_ds(frame(), frame().columns[:-1]),
        "polars-ols": lambda: polars_ols(frame(), frame().columns[:-1]),
    }
    if slow:
        contenders["scikit-learn"] = lambda: scikit_learn(*data())
        contenders["statsmodels"] = lambda: statsmodels(*data())
    return contenders
