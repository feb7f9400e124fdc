"""Fits from CSV and Parquet files, beside a Polars read followed by polars-ds."""

from functools import cache, partial

import numpy as np
import polars as pl
from race_models import figures, folder
from timing import Race

import betahat as bh

TOWNS = ["Aarhus", "Bergen", "Cork", "Dresden", "Évora"]
# The options that Polars writes each form with; it is told them again for reading.
FORMS = {
    "CSV": {},
    "CSV with decimal commas": {"separator": ";", "decimal_comma": True},
    "CSV with a factor and NA": {"null_value": "NA"},
}


def table(n, p, seed=0):
    """Six decimals, so that ten predictors take about 100 bytes a row."""
    rng = np.random.default_rng(seed)
    data = pl.DataFrame({f"x{j}": rng.normal(size=n) for j in range(p)})
    data = data.with_columns(y=pl.sum_horizontal(pl.all()) + rng.normal(size=n))
    return data.select(pl.all().round(6))


def with_factor_and_gaps(data):
    rng = np.random.default_rng(1)
    present = pl.Series(rng.random(len(data)) > 0.02)
    town = pl.Series(TOWNS).gather(rng.integers(len(TOWNS), size=len(data)))
    return data.with_columns(pl.when(present).then("x0"), town=town)


@cache
def written(form, n, p, files):
    """The path of the file, or a glob if there are several."""
    stem = folder() / f"{form} {n}x{p}x{files}"
    suffix = "parquet" if form == "Parquet" else "csv"
    for part in range(files):
        data, path = table(n, p, part), f"{stem}-{part}.{suffix}"
        if form == "Parquet":
            data.write_parquet(path)
        else:
            data = with_factor_and_gaps(data) if "factor" in form else data
            data.write_csv(path, **FORMS[form])
    return path if files == 1 else f"{stem}-*.{suffix}"


def by_betahat(*shape):
    return figures(bh.ols("y ~ .", written(*shape)))


def by_polars(form, *size):
    import polars_ds as pds

    path = written(form, *size)
    if form == "Parquet":
        data = pl.read_parquet(path)
    elif "factor" in form:
        data = pl.read_csv(path, null_values="NA").drop_nulls()
        dummies = {town: (pl.col("town") == town).cast(pl.Float64) for town in TOWNS[1:]}
        data = data.with_columns(**dummies).drop("town")
    else:
        data = pl.read_csv(path, **FORMS[form])
    predictors = [name for name in data.columns if name != "y"]
    report = pds.lin_reg_report(*predictors, target="y", add_bias=True)
    report = data.select(report.alias("report")).unnest("report")
    return [*np.roll(report["beta"], 1), *np.roll(report["std_err"], 1)]  # its intercept is last


def race(form, n, p=10, files=1, goal=1.0):
    shape = form, n, p, files
    name = f"{form}, {f'{files} files of ' * (files > 1)}{n:,} x {p:,}"
    peers = {"Polars + polars-ds": partial(by_polars, *shape)}
    return Race(name, partial(by_betahat, *shape), peers, goal)


def races():
    for form in "CSV", "Parquet":
        yield race(form, 1000)
        yield race(form, 100_000)
        yield race(form, 1000, files=200)
    yield race("CSV", 4000, 3000)
    yield race("CSV with a factor and NA", 1_000_000, goal=1.5)
    for form in *FORMS, "Parquet":
        yield race(form, 5_000_000, goal=1.5)
