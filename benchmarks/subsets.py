"""Best subsets, in a running process."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from data import Data
from processes import script
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh


def weak_predictors(rows: int, columns: int) -> pl.DataFrame:
    """Every two are correlated by 0.5, and their slopes are about one standard error."""
    rng = np.random.default_rng(5)
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / np.sqrt(2)
    y = X @ rng.normal(0.03, 0.03, columns) + rng.normal(size=rows)
    return pl.DataFrame({"y": y} | {f"x{j + 1}": X[:, j] for j in range(columns)})


def best_subsets(data: Data) -> Contenders:
    # The search is exponential in the columns, so it is they that a trial run must cut.
    path = data.file(weak_predictors, 1000, 40 if data.scale >= 1 else 25, "csv")
    frame = pl.read_csv(path)
    return {
        OURS: lambda: Run({"sse": bh.select("y ~ .", frame).table()["sse"][1:]}),
        "leaps": partial(script, "subsets_leaps.R", path),
    }


def jobs(data: Data) -> Iterator[Job]:
    name = "best subsets of 40"
    yield Job(name, partial(best_subsets, data), [faster(10, "leaps")])
