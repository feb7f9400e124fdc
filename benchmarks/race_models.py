"""Saving, loading, updating and merging models, and predicting from file to file."""

import atexit
import pickle
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import Race

import betahat as bh
from betahat.cli import app


@cache
def folder():
    path = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, path)
    return path


@cache
def rows(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = X @ np.arange(1.0, p + 1) + rng.standard_normal(n)
    return pl.DataFrame(X, [f"x{j}" for j in range(p)]).with_columns(y=y)


@cache
def ours(n, p, seed=0):
    return bh.ols("y ~ .", rows(n, p, seed))


def by_statsmodels(frame):
    import statsmodels.api as sm

    return sm.OLS(frame["y"].to_numpy(), sm.add_constant(frame.drop("y").to_numpy())).fit()


@cache
def theirs(n, p):
    return by_statsmodels(rows(n, p))


@cache
def saved(n, p):
    ours(n, p).save(path := folder() / f"{n}x{p}.json")
    return path


@cache
def pickled(n, p):
    theirs(n, p).save(path := folder() / f"{n}x{p}.pickle")
    return path


def figures(fit):
    return [*np.asarray(fit.coef), *np.asarray(fit.se)]


def their_figures(fit):
    return [*fit.params, *fit.bse]


def refit(frames):
    """No peer that has standard errors can update, so each fits all the rows again."""
    import polars_ds as pds

    frame = pl.concat(frames)
    report = pds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True)
    report = frame.select(report.alias("report")).unnest("report")
    return [*np.roll(report["beta"], 1), *np.roll(report["std_err"], 1)]


def model_races(n, p):
    size = f"{n:,} x {p}"
    yield Race(
        f"save, {size}",
        lambda: ours(n, p).save(folder() / "out.json"),
        {"statsmodels": lambda: theirs(n, p).save(folder() / "out.pickle")},
    )
    yield Race(
        f"load, {size}",
        lambda: figures(bh.load(saved(n, p))),
        {"statsmodels": lambda: their_figures(pickle.loads(pickled(n, p).read_bytes()))},
    )
    yield Race(
        f"update with a tenth more, {size}",
        lambda: figures(ours(n, p).update(rows(n // 10, p, 1))),
        {"polars-ds refit": lambda: refit([rows(n, p), rows(n // 10, p, 1)])},
    )
    yield Race(
        f"merge ten parts, {size}",
        lambda: figures(bh.merge(ours(n // 10, p, seed) for seed in range(10))),
        {"polars-ds refit": lambda: refit(rows(n // 10, p, seed) for seed in range(10))},
    )


@cache
def new_file(n, suffix):
    frame, path = rows(n, 10, 2).select(pl.all().round(6)), folder() / f"new{n}.{suffix}"
    getattr(frame, f"write_{suffix}")(path)
    return path


def predict_by_betahat(n, suffix, *options):
    files = saved(10_000, 10), new_file(n, suffix), "-o", folder() / f"ours.{suffix}"
    app(["predict", *map(str, files), *options], standalone_mode=False)


def predict_by_statsmodels(n, suffix, intervals):
    """Read and written by Polars, whole."""
    frame = getattr(pl, f"read_{suffix}")(new_file(n, suffix))
    X, fit = frame.select(pl.lit(1.0), pl.exclude("y")).to_numpy(), theirs(10_000, 10)
    new = dict(fit.get_prediction(X).summary_frame()) if intervals else {"fit": fit.predict(X)}
    frame = frame.with_columns(**{name: np.asarray(values) for name, values in new.items()})
    getattr(frame, f"write_{suffix}")(folder() / f"theirs.{suffix}")


def races():
    for n, p in (1000, 5), (1_000_000, 10), (20_000, 300):
        yield from model_races(n, p)
    n = 1_000_000
    for suffix in "csv", "parquet":
        for options in (), ("--intervals",):
            yield Race(
                " ".join([f"predict {n:,} x 10, {suffix} to {suffix}", *options]),
                partial(predict_by_betahat, n, suffix, *options),
                {"Polars + statsmodels": partial(predict_by_statsmodels, n, suffix, bool(options))},
                goal=1,
            )
