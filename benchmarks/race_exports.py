"""Files as other programs write them, beside the quickest reader for each and polars-ds."""

import csv
import gzip
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
from race_arrays import sample
from race_models import figures, folder
from timing import Race

import betahat as bh

DAY_FIRST = "%d/%m/%Y %H:%M:%S"


def table(rows, columns=10):
    """Numbers with all their digits, as pandas and Polars write them."""
    X, y = sample(rows, columns)()
    return pl.DataFrame({f"x{j}": x for j, x in enumerate(X.T)} | {"y": y})


def with_note(data, path):
    data.with_columns(note=pl.lit('a remark, "quoted"')).write_csv(path)


def with_times(data, path):
    times = np.datetime64("2020-01-01", "ms") + np.arange(len(data)) * 61_000
    data.with_columns(x0=pl.Series(times)).write_csv(path, datetime_format=DAY_FIRST)


def read_times(path):
    days = pl.col("x0").str.to_datetime(DAY_FIRST).dt.epoch("s") / 86_400
    return pl.scan_csv(path).with_columns(days)


def packed(data, path):
    path.write_bytes(gzip.compress(data.write_csv().encode(), 1))


def spaced(data, path):
    data.to_pandas().to_csv(path, sep=" ", index=False, quoting=csv.QUOTE_NONNUMERIC)


def as_workbook(data, path):
    data.to_pandas().to_excel(path, index=False, engine="openpyxl")


def race(name, shape, write=pl.DataFrame.write_csv, read=pl.scan_csv, used=10):
    predictors = [f"x{j}" for j in range(used)]

    @cache
    def path():
        write(table(*shape), written := folder() / f"{name}.{'xlsx' if 'book' in name else 'txt'}")
        return written

    def theirs():
        import polars_ds as pds

        data = read(path()).select(*predictors, "y").collect()
        report = data.select(pds.lin_reg_report(*predictors, target="y", add_bias=True).alias("r"))
        return np.roll(report.unnest("r")["beta"], 1)

    def ours():
        return figures(bh.ols(f"y ~ {' + '.join(predictors)}", path()))

    peer = f"{'pandas' if 'book' in name else 'Polars'} + polars-ds"
    return Race(f"{name}, {shape[0]:,} rows", ours, {peer: theirs}, 1.5, 1e-5)


def races():
    yield race("CSV with 17 digits", (1_000_000,))
    yield race("CSV with quoted text", (1_000_000,), with_note)
    yield race("CSV with day-first times", (1_000_000,), with_times, read_times)
    yield race("CSV, 3 of 100 columns", (200_000, 100), used=3)
    yield race("CSV in gzip", (300_000,), packed)
    yield race("separated by spaces", (300_000,), spaced, partial(pl.scan_csv, separator=" "))
    yield race(
        "workbook",
        (30_000,),
        as_workbook,
        lambda path: pl.from_pandas(pd.read_excel(path, engine="calamine")).lazy(),
    )
