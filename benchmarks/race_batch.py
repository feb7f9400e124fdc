"""Grouped and rolling fits. Ours include standard errors; the Polars plugins' do not."""

from functools import cache, partial

import numpy as np
import polars as pl
from timing import Race

import betahat as bh


@cache
def frame(rows, p, groups=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(p, rows))
    columns = {f"x{j}": x for j, x in enumerate(X)}
    y = 1 + np.linspace(1, 2, p) @ X + rng.normal(size=rows)
    times = np.datetime64("2020-01-01", "ms") + np.arange(rows) * np.timedelta64(1, "m")
    return pl.DataFrame({**columns, "y": y, "g": rng.permutation(rows) % groups, "t": times})


@cache
def pandas_frame(*shape):
    return frame(*shape).to_pandas()


def predictors(p):
    return [f"x{j}" for j in range(p)]


def formula(p):
    return "y ~ " + " + ".join(predictors(p))


def slopes(result):
    return result.se is not None and result.coef[-50:, 1:]


def last_slopes(column, p):
    return np.array(column.tail(50).to_list())[:, :p]


def our_groups(data, rows, p, groups):
    return slopes(bh.grouped(formula(p), data(rows, p, groups), by="g"))


def ds_groups(rows, p, groups):
    import polars_ds as pds

    fit = pds.lin_reg(*predictors(p), target="y", add_bias=True).alias("b")
    return last_slopes(frame(rows, p, groups).group_by("g").agg(fit).sort("g")["b"], p)


def ols_groups(rows, p, groups):
    import polars_ols  # noqa: F401

    fit = pl.col("y").least_squares.ols(*predictors(p), add_intercept=True, mode="coefficients")
    table = frame(rows, p, groups).group_by("g").agg(fit.alias("b")).sort("g")
    return table["b"].tail(50).struct.unnest().to_numpy()[:, :p]


def our_windows(data, rows, p, window, **options):
    return slopes(bh.rolling(formula(p), data(rows, p), window, **options))


def ds_windows(rows, p, window):
    import polars_ds as pds

    options = {"target": "y", "add_bias": True}
    if window is None:
        fit = pds.recursive_lin_reg(*predictors(p), start_with=p + 2, **options)
    else:
        fit = pds.rolling_lin_reg(*predictors(p), window_size=window, **options)
    return last_slopes(frame(rows, p).select(fit.alias("b"))["b"].struct.field("coeffs"), p)


def statsmodels_windows(rows, p, window):
    from statsmodels.regression.rolling import RollingOLS

    fit = RollingOLS.from_formula(formula(p), pandas_frame(rows, p), window=window).fit()
    return fit.bse is not None and fit.params.to_numpy()[-50:, 1:]


def races():
    for rows, p, groups, goal in (
        (2_000_000, 5, 40_000, 5),
        (2_000_000, 5, 20, 2),
        (50_000, 3, 500, 2),
        (2000, 2, 40, 1),
    ):
        shape = rows, p, groups
        peers = {"polars-ds": partial(ds_groups, *shape), "polars-ols": partial(ols_groups, *shape)}
        name = f"grouped, {groups:,} shuffled groups of {rows // groups:,} x {p}"
        yield Race(name, partial(our_groups, frame, *shape), peers, goal)
    for rows, p, window, goal in (
        (1_000_000, 5, 250, 3),
        (1_000_000, 5, 50_000, 3),
        (1_000_000, 5, None, 3),
        (1_000_000, 1, 250, 3),
        (50_000, 50, 1000, 2),
        (15_000, 3, 120, 2),
        (2500, 1, 250, 2),
    ):
        shape = rows, p, window
        peers = {"polars-ds": partial(ds_windows, *shape)}
        if rows < 10_000:
            peers["statsmodels"] = partial(statsmodels_windows, *shape)
        name = f"rolling, {rows:,} x {p}, window {window or 'expanding'}"
        yield Race(name, partial(our_windows, frame, *shape), peers, goal)
    yield Race(
        "rolling, 1,000,000 x 5, 250 minutes, from pandas",
        partial(our_windows, pandas_frame, 1_000_000, 5, "250min", on="t"),
        {"polars-ds (by rows)": partial(ds_windows, 1_000_000, 5, 250)},
        goal=3,
    )
