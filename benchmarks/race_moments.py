"""Many models on one set of columns, and the worked derivation."""

import tempfile
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
from timing import Race

import betahat as bh

ROWS, NAMES = 500_000, [f"x{j}" for j in range(10)]
MODELS = [list(chosen) for chosen in combinations(NAMES[:5], 3)]


@cache
def frame(rows=ROWS, gaps=0.0):
    import polars as pl

    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(NAMES), rows)) + 0.5 * rng.normal(size=rows)
    y = rng.normal(size=len(NAMES)) @ X + 3 * rng.normal(size=rows)
    X[rng.random(X.shape) < gaps] = np.nan
    return pl.DataFrame({"y": y, **dict(zip(NAMES, X, strict=True))}, nan_to_null=True)


@cache
def pandas_frame(rows=ROWS, gaps=0.0):
    return frame(rows, gaps).to_pandas()


@cache
def folder():
    return tempfile.TemporaryDirectory()


@cache
def csv_file():
    frame().write_csv(path := Path(folder().name) / "rows.csv", float_precision=6)
    return path


def from_moments(data):
    held = bh.moments(data)
    return [bh.ols(f"y ~ {' + '.join(model)}", held).coef[1:] for model in MODELS]


def by_polars_ds(data):
    import polars_ds as pds

    fits = (pds.lin_reg(*model, target="y", add_bias=True, null_policy="skip") for model in MODELS)
    row = data.select(fit.alias(str(j)) for j, fit in enumerate(fits)).row(0)
    return [coef[:-1] for coef in row]


def by_covariances(data):
    """Coefficients only, and right only when nothing is missing."""
    cov = np.cov(data.to_numpy().T)
    places = ([data.columns.index(name) for name in model] for model in MODELS)
    return [np.linalg.solve(cov[np.ix_(j, j)], cov[j, 0]) for j in places]


def read_csv():
    import polars as pl

    return pl.read_csv(csv_file())


def explained(rows):
    str(bh.ols("y ~ .", frame(rows)).explain())


def summarised_by_statsmodels(rows):
    import statsmodels.api as sm

    data = pandas_frame(rows)
    str(sm.OLS(data.y, sm.add_constant(data[NAMES])).fit().summary())


def races():
    for rows in 1_000, ROWS:
        yield Race(
            f"moments and corr, pandas {rows:,} x 11",
            lambda rows=rows: bh.moments(pandas_frame(rows)).corr(),
            {
                "pandas": lambda rows=rows: pandas_frame(rows).corr(),
                "numpy": lambda rows=rows: np.corrcoef(pandas_frame(rows).to_numpy().T),
            },
        )
    yield Race(
        "10 models, Polars 500,000 x 11",
        lambda: from_moments(frame()),
        {"polars-ds": lambda: by_polars_ds(frame()), "numpy": lambda: by_covariances(frame())},
    )
    yield Race(
        "10 models, Polars 500,000 x 11, 1% missing",
        lambda: from_moments(frame(gaps=0.01)),
        {"polars-ds": lambda: by_polars_ds(frame(gaps=0.01))},
    )
    yield Race(
        "10 models, CSV 500,000 x 11",
        lambda: from_moments(csv_file()),
        {"polars-ds": lambda: by_polars_ds(read_csv())},
    )
    for rows in 1_000, ROWS:
        yield Race(
            f"fit and explain, {rows:,} x 10 (peer: a summary)",
            lambda rows=rows: explained(rows),
            {"statsmodels": lambda rows=rows: summarised_by_statsmodels(rows)},
        )
