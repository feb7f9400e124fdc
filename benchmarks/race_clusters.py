"""Dask and Spark on loopback, over one folder of Parquet files.

`python benchmarks/race_clusters.py` measures Dask's scaling and the bytes that travel.
"""

import atexit
import os
import pickle
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from timing import Race, best_time

import betahat as bh

ROWS, FILES = 5_000_000, 10
NAMES = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(NAMES)


def part(seed: int, rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(len(NAMES), rows))
    y = 1 + np.arange(len(NAMES)) @ X + 3 * rng.normal(size=rows)
    return pl.DataFrame({**dict(zip(NAMES, X, strict=True)), "y": y})


@cache
def folder() -> Path:
    kept = TemporaryDirectory()
    atexit.register(kept.cleanup)
    for seed in range(FILES):
        part(seed, ROWS // FILES).write_parquet(
            Path(kept.name, f"{seed}.parquet"), compression="snappy"
        )
    return Path(kept.name)


@cache
def spark_frame():
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    atexit.register(session.stop)
    return session.read.parquet(str(folder()))


def ours(frame):
    fit = bh.ols(FORMULA, frame)
    return np.concatenate([fit.coef, fit.se])


def mllib():
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    rows = VectorAssembler(inputCols=NAMES, outputCol="features").transform(spark_frame())
    model = LinearRegression(labelCol="y", solver="normal").fit(rows)
    errors = np.roll(model.summary.coefficientStandardErrors, 1)  # the intercept's comes last
    return np.concatenate([[model.intercept], model.coefficients.toArray(), errors])


def races():
    name = "Spark, Parquet 5M x 10, with errors"
    yield Race(name, lambda: ours(spark_frame()), {"MLlib": mllib}, budget=10)


def dask_seconds(workers: int, *jobs) -> list[float]:
    from distributed import LocalCluster

    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **options) as local,
        local.get_client(),
    ):
        return [best_time(job)[0] for job in jobs]


def bytes_sent(formula: str, rows: pl.DataFrame) -> int:
    """The size of what a worker sends for one partition."""
    from betahat._engines.jobs import Share

    return len(pickle.dumps(Share((len(rows),), (bh.ols(formula, rows)._model.tally,))))


def scaling() -> None:
    import dask.dataframe as dd
    import pyarrow as pa

    def read(paths: list[Path]):
        import pyarrow.parquet as pq

        # One thread, or a single worker would already decode on every core.
        tables = (pq.ParquetFile(path).read(use_threads=False) for path in paths)
        return pa.concat_tables(tables).to_pandas(use_threads=False)

    paths = sorted(folder().iterdir())
    full = dd.from_map(read, [paths[:2]] * 40, meta=part(0, 0).to_pandas())
    tiny = dd.from_pandas(part(0, 4000).to_pandas(), npartitions=200)
    [one] = dask_seconds(1, partial(ours, full))
    two, overhead = dask_seconds(2, partial(ours, full), partial(ours, tiny))
    print(f"40 partitions of {2 * ROWS // FILES:,} rows x 10")
    print(f"1 worker {one:.2f} s, 2 workers {two:.2f} s: {one / two:.2f} times as fast")
    print(f"a partition with next to no rows costs {overhead / 200 * 1e3:.1f} ms")
    rng = np.random.default_rng(0)
    wide = pl.DataFrame(rng.normal(size=(5000, 101)), [f"x{j}" for j in range(100)] + ["y"])
    for title, formula, rows in (
        ("10 predictors, 1,000 rows", FORMULA, part(0, 1000)),
        ("10 predictors, 500,000 rows", FORMULA, part(0, 500_000)),
        (
            "10 and 50 levels",
            FORMULA + " + C(g)",
            part(0, 5000).with_columns(g=np.arange(5000) % 50),
        ),
        ("100 predictors", "y ~ .", wide),
    ):
        print(f"{title}: {bytes_sent(formula, rows):,} bytes from each partition")


if __name__ == "__main__":
    scaling()
