"""Lags and Driscoll-Kraay errors in a shuffled panel, in a running process."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from data import Data, plain
from processes import script
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh


def shuffled_panel(rows: int, columns: int) -> pl.DataFrame:
    """Firms with 20 years each."""
    firm, year = np.divmod(np.random.default_rng(5).permutation(rows), 20)
    return plain(rows, columns).select(pl.all().round(6), firm=firm, year=2000 + year)


def panel(data: Data, model: str, vcov: str, **options) -> Contenders:
    path = data.file(shuffled_panel, 1_000_000, 2, "csv")
    frame = pl.read_csv(path).to_pandas()

    def ours() -> Run:
        errors = bh.driscoll_kraay(2) if vcov == "DK" else vcov
        fit = bh.ols(model, frame, time="year", vcov=errors, **options)
        return Run({"coef": fit.coef, "se": fit.se})

    return {OURS: ours, "fixest": partial(script, "panel_fixest.R", path, model, vcov)}


def jobs(data: Data) -> Iterator[Job]:
    lags = partial(panel, data, "y ~ l(x1, 1) + l(x1, 2) + x2", "iid", unit="firm")
    yield Job("two lags, shuffled panel, 1M", lags, [faster(2, "fixest")])
    errors = partial(panel, data, "y ~ x1 + x2", "DK")
    yield Job("Driscoll-Kraay, 1M", errors, [faster(2, "fixest")])
