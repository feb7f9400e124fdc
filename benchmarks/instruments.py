"""Two-stage least squares with absorbed effects, in a running process."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import peers
import polars as pl
from data import Data, plain
from processes import script
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh

MODEL = "y ~ x1 + x2 | firm + year | d ~ z1 + z2"


def instrumented_firms(rows: int, columns: int) -> pl.DataFrame:
    """A shuffled panel of firms with 20 rows each, in which `d` shares an error with `y`."""
    rng = np.random.default_rng(4)
    firm, year = rng.permutation(rows) // 20, rng.integers(20, size=rows)
    z1, z2, shared, own = rng.normal(size=(4, rows))
    effect = rng.normal(size=rows)[firm] + rng.normal(size=20)[year]
    d = z1 + z2 / 2 + shared + own + effect
    frame = plain(rows, columns).with_columns(pl.col("y") + d + shared + effect, d=d, z1=z1, z2=z2)
    return frame.select(pl.all().round(6), firm=firm, year=year)


def fixest(path: Path) -> Run:
    """It lists the endogenous coefficient first, where the other contenders have it last."""
    run = script("ols_fixest.R", path, MODEL, "firm", "warm")
    return Run({name: np.roll(values, -1) for name, values in run.figures.items()}, run.seconds)


def absorbed(data: Data) -> Contenders:
    path = data.file(instrumented_firms, 1_000_000, 2, "csv")
    frame = pl.read_csv(path).to_pandas()

    def ours() -> Run:
        fit = bh.ols(MODEL, frame, vcov=bh.cluster("firm"))
        str(fit)  # The summary has the first-stage F, which the peers compute too.
        return Run({"coef": fit.coef, "se": fit.se})

    return {
        OURS: ours,
        "fixest": partial(fixest, path),
        "pyfixest": partial(peers.pyfixest, MODEL, frame, {"CRV1": "firm"}),
    }


def jobs(data: Data) -> Iterator[Job]:
    name = "instruments, 1M, two-way absorbed, clustered"
    yield Job(name, partial(absorbed, data), [faster(4, "fixest"), faster(10, "pyfixest")])
