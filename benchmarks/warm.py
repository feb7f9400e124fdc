"""Jobs in a running process, with the libraries loaded and the data in memory."""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import peers
import polars as pl
from data import Data, formula, plain, predictors, settled_workers, workers
from processes import script
from timing import OURS, Contenders, Goal, Job, Run, faster

import betahat as bh


def figures(fit) -> Run:
    return Run({"coef": fit.coef, "se": fit.se})


def last_fits(fits) -> Run:
    return Run({"last coef": fits.coef[-50:], "last se": fits.se[-50:]})


def as_arrays(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return frame.drop("y").to_numpy(order="c", writable=True), frame["y"].to_numpy(writable=True)


def with_intercept(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def arrays(data: Data, rows: int, columns: int) -> Contenders:
    frame = data.frame(rows, columns)
    X, y = as_arrays(frame)
    contenders = {
        OURS: lambda: figures(bh.ols_arrays(X, y)),
        "scikit-learn-intelex": partial(peers.intelex, X, y),
        "polars-ds": partial(peers.polars_ds, frame, predictors(columns)),
    }
    if columns < 100:  # With more, it is far the slowest, and would only lengthen the run.
        contenders["polars-ols"] = partial(peers.polars_ols, frame, predictors(columns))
    return contenders


def nearly_collinear(data: Data) -> Contenders:
    X, y = as_arrays(data.frame(5_000_000, 10))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    design = with_intercept(X)
    return {
        OURS: lambda: figures(bh.ols_arrays(X, y)),
        "NumPy lstsq": lambda: Run({"coef": np.linalg.lstsq(design, y)[0]}),
    }


def small_formula(data: Data) -> Contenders:
    frame, model = data.frame(100, 3).to_pandas(), formula(3)
    return {
        OURS: lambda: figures(bh.ols(model, frame)),
        "statsmodels": partial(peers.statsmodels_formula, model, frame),
    }


def large_frame(data: Data, pandas: bool) -> Contenders:
    frame = data.frame(4_000_000, 8)
    frame = frame.to_pandas() if pandas else frame
    return {
        OURS: lambda: figures(bh.ols(formula(8), frame)),
        "polars-ds": partial(peers.polars_ds, frame, predictors(8)),
    }


def shuffled_labels(rows: int, levels: int) -> np.ndarray:
    return np.random.default_rng(3).permutation(rows) % levels


def hc1_with_factor(data: Data) -> Contenders:
    frame, model = data.frame(2_000_000, 5).to_pandas(), f"{formula(5)} + town"
    frame["town"] = np.array([f"town {j:02}" for j in range(50)])[shuffled_labels(len(frame), 50)]
    return {
        OURS: lambda: figures(bh.ols(model, frame, vcov="HC1")),
        "pyfixest": partial(peers.pyfixest, model, frame, "HC1"),
    }


def hc3(data: Data) -> Contenders:
    frame = data.frame(1_000_000, 10)
    X, y = as_arrays(frame)
    return {
        OURS: lambda: figures(bh.ols_arrays(X, y, vcov="HC3")),
        "polars-ds": partial(peers.polars_ds_hc3, frame, predictors(10)),
        "statsmodels": partial(peers.statsmodels, with_intercept(X), y, cov_type="HC3"),
    }


def clustered(data: Data) -> Contenders:
    frame = data.frame(1_000_000, 10)
    (X, y), firm = as_arrays(frame), shuffled_labels(len(frame), len(frame) // 100)
    frame = frame.with_columns(firm=firm).to_pandas()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": firm}}
    return {
        OURS: lambda: figures(bh.ols_arrays(X, y, vcov=bh.cluster(firm))),
        "statsmodels": partial(peers.statsmodels, with_intercept(X), y, **options),
        "pyfixest": partial(peers.pyfixest, formula(10), frame, {"CRV1": "firm"}),
    }


def influence(data: Data) -> Contenders:
    X, y = as_arrays(data.frame(1_000_000, 10))

    def ours() -> Run:
        table = bh.ols_arrays(X, y).diagnostics.influence()
        return Run({name: table[name] for name in ("leverage", "cooks_d")})

    return {OURS: ours, "statsmodels": partial(peers.statsmodels_influence, with_intercept(X), y)}


def absorbed(data: Data, make) -> Contenders:
    path, model = data.file(make, 2_000_000, 5, "csv"), f"{formula(5)} | worker + firm"
    frame = pl.read_csv(path).to_pandas()
    lsmr = make is settled_workers  # There pyfixest's default method gives up, after minutes.
    return {
        OURS: lambda: figures(bh.ols(model, frame, vcov=bh.cluster("worker"))),
        "fixest": partial(script, "ols_fixest.R", path, model, "worker", "warm"),
        "pyfixest": partial(peers.pyfixest, model, frame, {"CRV1": "worker"}, lsmr),
    }


def grouped(data: Data) -> Contenders:
    frame = data.frame(2_000_000, 5)
    frame = frame.with_columns(firm=shuffled_labels(len(frame), len(frame) // 50))
    return {
        OURS: lambda: last_fits(bh.grouped(formula(5), frame, by="firm")),
        "polars-ds": partial(peers.polars_ds_grouped, frame, predictors(5), "firm"),
    }


def rolling(data: Data) -> Contenders:
    frame = data.frame(1_000_000, 5)
    return {
        OURS: lambda: last_fits(bh.rolling(formula(5), frame, 250)),
        "polars-ds": partial(peers.polars_ds_rolling, frame, predictors(5), 250),
    }


def estimator(data: Data) -> Contenders:
    from betahat.sklearn import LinearRegression

    X, y = as_arrays(data.frame(2_000_000, 10))
    return {
        OURS: lambda: peers.estimator(LinearRegression(), X, y),
        "scikit-learn": partial(peers.scikit_learn, X, y),
    }


def dask(data: Data) -> Contenders:
    import dask.dataframe as dd
    import pyarrow.parquet as pq
    from distributed import LocalCluster

    def read(path):
        """On one thread, or a single worker would already decode on every core."""
        return pq.ParquetFile(path).read(use_threads=False).to_pandas(use_threads=False)

    frame = dd.from_map(read, [data.file(plain, 1_000_000, 10, "parquet")] * 40)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}

    def on(n_workers: int) -> Run:
        with LocalCluster(n_workers=n_workers, **options) as cluster, cluster.get_client():
            bh.ols(formula(10), frame.partitions[:4])  # The workers import their libraries.
            start = time.perf_counter()
            run = figures(bh.ols(formula(10), frame))
            return Run(run.figures, time.perf_counter() - start)

    return {OURS: partial(on, 2), "betahat on one worker": partial(on, 1)}


def spark(data: Data) -> Contenders:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.sql.files.minPartitionNum": str(2 * os.cpu_count()),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    frame = session.read.parquet(str(data.file(plain, 5_000_000, 10, "parquet")))
    return {
        OURS: lambda: figures(bh.ols(formula(10), frame)),
        "MLlib": partial(peers.mllib, frame, predictors(10)),
    }


def jobs(data: Data) -> Iterator[Job]:
    def job(name, prepare, *arguments, goals=()):
        return Job(name, partial(prepare, data, *arguments), goals)

    yield job("arrays 10M x 1", arrays, 10_000_000, 1, goals=[faster(3)])
    yield job("arrays 5M x 10", arrays, 5_000_000, 10, goals=[faster(3)])
    yield job("arrays 1M x 50", arrays, 1_000_000, 50, goals=[faster(2.5)])
    yield job("arrays 200k x 500", arrays, 200_000, 500, goals=[faster(1.3)])
    yield job("arrays 5M x 10, nearly collinear", nearly_collinear, goals=[faster(2)])
    instant = Goal("under 1 ms", lambda result, _: 1e-3 - result.seconds(OURS))
    yield job("formula, pandas 100 x 3", small_formula, goals=[instant])
    yield job("formula, pandas 4M x 8", large_frame, True)
    yield job("formula, Polars 4M x 8", large_frame, False)
    yield job("HC1, pandas 2M x 5 and 50 levels", hc1_with_factor, goals=[faster(10)])
    yield job("HC3, 1M x 10", hc3, goals=[faster(3)])
    yield job("clustered, 1M x 10", clustered, goals=[faster(3)])
    yield job("influence table, 1M x 10", influence, goals=[faster(3)])
    name = "2M x 5, two-way absorbed, clustered"
    yield job(name, absorbed, workers, goals=[faster(2, "fixest"), faster(4, "pyfixest")])
    yield job("2M x 5, absorbed, poorly connected", absorbed, settled_workers, goals=[faster(1)])
    yield job("40,000 groups of 50 x 5", grouped, goals=[faster(5)])
    yield job("rolling, 1M x 5, window 250", rolling, goals=[faster(3)])
    yield job("scikit-learn estimator, 2M x 10", estimator)
    yield job("Dask, Parquet 40M x 10, two workers", dask)
    # Java needs several runs to warm up. It stays until this process ends, so Spark comes last.
    yield Job("Spark, Parquet 5M x 10", partial(spark, data), [faster(2)], budget=20)
