"""Seeded data for the jobs, in memory and as cached files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
}


def predictors(columns: int) -> list[str]:
    return [f"x{j + 1}" for j in range(columns)]


def formula(columns: int) -> str:
    return f"y ~ {' + '.join(predictors(columns))}"


def plain(rows: int, columns: int) -> pl.DataFrame:
    """Normal predictors and `y`, to six decimals: ten predictors take 100 bytes a row as CSV."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(columns, rows))
    y = 1 + np.linspace(1, 2, columns) @ X + rng.normal(size=rows)
    frame = pl.DataFrame(dict(zip(predictors(columns), X, strict=True), y=y))
    return frame.select(pl.all().round(6))


def firms(rows: int, columns: int) -> pl.DataFrame:
    """A shuffled panel of firms with text ids and 20 rows each, in 20 years and 5 regions."""
    rng = np.random.default_rng(1)
    firm, year = rng.permutation(rows) // 20, rng.integers(20, size=rows)
    effect = rng.normal(size=rows)[firm] + rng.normal(size=20)[year]
    regions = pl.Series(["centre", "east", "north", "south", "west"])
    return plain(rows, columns).with_columns(
        (pl.col("x1", "y") + effect).round(6),
        region=regions.gather(rng.integers(len(regions), size=rows)),
        firm="F" + pl.Series(firm).cast(pl.String).str.zfill(6),
        year=2000 + year,
    )


def workers(rows: int, columns: int, moves: float | None = None) -> pl.DataFrame:
    """A worker for every 20 rows and a firm for every 2,000, paired at random.

    With `moves`, only that share of a worker's rows are away from their own firm, and then at a
    neighbouring one.
    """
    rng = np.random.default_rng(2)
    n_workers, n_firms = rows // 20, max(rows // 2000, 2)
    worker, firm = rng.integers(n_workers, size=rows), rng.integers(n_firms, size=rows)
    if moves:
        step = rng.integers(-2, 3, rows) * (rng.random(rows) < moves)
        firm = (rng.integers(n_firms, size=n_workers)[worker] + step).clip(0, n_firms - 1)
    effect = rng.normal(size=n_workers)[worker] + rng.normal(size=n_firms)[firm]
    return plain(rows, columns).with_columns((pl.all() + effect).round(6), worker=worker, firm=firm)


def settled_workers(rows: int, columns: int) -> pl.DataFrame:
    return workers(rows, columns, moves=0.002)


@dataclass(frozen=True)
class Data:
    """Where files are cached, and the factor by which every number of rows is scaled."""

    folder: Path
    scale: float

    def rows(self, full_size: int) -> int:
        """Scaling stops at 5,000 rows, so that every model can still be fitted."""
        return max(round(full_size * self.scale), min(full_size, 5000))

    def frame(self, rows: int, columns: int) -> pl.DataFrame:
        return plain(self.rows(rows), columns)

    def file(self, make: Callable[..., pl.DataFrame], rows: int, columns: int, suffix: str) -> Path:
        path = self.folder / f"{make.__name__}-{self.rows(rows)}x{columns}.{suffix}"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_stem("partial")  # An interrupted write must not pass for the file.
            WRITERS[suffix](make(self.rows(rows), columns), partial)
            partial.replace(path)
        return path
