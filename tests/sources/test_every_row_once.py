"""Each row of a stream or a folder counts once, with the columns that its folders name."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def rows(seed, size=30):
    x, noise = np.random.default_rng(seed).normal(size=(2, size)).round(3)
    return pd.DataFrame({"x": x, "y": (seed * x + noise).round(3)})


def arrow_backed(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values)))


@pytest.mark.parametrize(
    "view",
    [
        dict,
        pl.DataFrame,
        pa.table,
        pa.record_batch,
        lambda columns: pd.DataFrame(columns, copy=False),
        lambda columns: pd.DataFrame({k: arrow_backed(v) for k, v in columns.items()}, copy=False),
        lambda columns: {name: pl.Series(values) for name, values in columns.items()},
        lambda columns: {name: pa.array(values) for name, values in columns.items()},
        lambda columns: {name: arrow_backed(values) for name, values in columns.items()},
    ],
)
@pytest.mark.parametrize("size", [30, 300_000])
def test_a_generator_may_refill_its_memory(view, size):
    parts = [rows(seed, size) for seed in range(4)]

    def refilled():
        buffer = np.empty((2, size))
        for part in parts:
            buffer[:] = part.to_numpy().T
            yield view({"x": buffer[0], "y": buffer[1]})

    assert_allclose(bh.ols("y ~ x", refilled()).coef, bh.ols("y ~ x", parts).coef, rtol=1e-10)


def test_a_folder_includes_linked_folders_once(write, tmp_path):
    write(rows(1).to_csv(index=False), "data/a.csv")
    linked = write(rows(2).to_csv(index=False), "elsewhere/b.csv").parent
    for name, target in ("more", linked), ("again", linked), ("loop", tmp_path / "data"):
        (tmp_path / "data" / name).symlink_to(target)
    fit = bh.ols("y ~ x", tmp_path / "data")
    assert_allclose(fit.coef, bh.ols("y ~ x", [rows(1), rows(2)]).coef)


@pytest.mark.parametrize(
    ("marker", "advice"),
    [
        ("_delta_log/0.json", "scan_delta"),
        ("metadata/v1.metadata.json", "scan_iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_of_deletions_is_refused(write, tmp_path, marker, advice):
    write("{}", f"lake/table/{marker}")
    parts = [tmp_path / f"lake/table/data/{seed}.parquet" for seed in (1, 2)]
    parts[0].parent.mkdir()
    for seed, part in enumerate(parts):
        rows(seed).to_parquet(part)
    for data in "lake", "lake/table", "lake/table/data", "lake/table/*/*.parquet":
        with pytest.raises(bh.BetahatError, match=advice):
            bh.ols("y ~ x", tmp_path / data)
    with pytest.raises(bh.BetahatError, match=advice):
        bh.ols("y ~ x", parts)
    assert bh.ols("y ~ x", parts[0]).stats.nobs == 30


def test_listed_files_have_the_columns_of_their_folders(write, tmp_path):
    years = 2020, 2021, 2023
    paths = [write(rows(y % 9).to_csv(index=False), f"run=7/year={y}/a.csv") for y in years]
    whole = bh.ols("y ~ .", [rows(y % 9).assign(year=y) for y in years])
    for data in paths, tmp_path / "run=7", tmp_path / "run=7/*/*.csv":
        assert_allclose(bh.ols("y ~ .", data).coef, whole.coef)
    assert bh.ols("y ~ .", paths[0]).names == ["Intercept", "x"]
    assert_allclose(bh.ols("y ~ .", paths[:2]).update(paths[2]).coef, whole.coef)


@pytest.mark.parametrize(
    ("name", "writer"),
    [("a.parquet", "to_parquet"), ("a.xlsx", "to_excel"), ("a.csv.gz", "to_csv")],
)
def test_rows_are_known_in_any_format_and_in_a_rewritten_file(tmp_path, name, writer):
    def saved(frame):
        getattr(frame, writer)(tmp_path / name, index=False)
        return tmp_path / name

    whole = rows(1, 60)
    bh.ols("y ~ x", saved(whole[:40])).save(tmp_path / "model.json")
    fit = bh.load(tmp_path / "model.json")
    whole[:40].to_csv(tmp_path / "copy.csv", index=False)
    for again in saved(whole), tmp_path / "copy.csv":
        with pytest.raises(bh.BetahatError, match="twice"):
            fit.update(again)
        with pytest.raises(bh.BetahatError, match="twice"):
            bh.merge([fit, bh.ols("y ~ x", again)])
    assert fit.update(saved(whole[40:])).stats.nobs == 60
