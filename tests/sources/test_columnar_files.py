"""Parquet and Arrow files mean what the frames that were saved in them meant."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import betahat as bh


def write_arrow(table, path, new=pa.ipc.new_file):
    with new(path, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "parquet": pq.write_table,
    "arrow": write_arrow,
    "arrows": lambda table, path: write_arrow(table, path, pa.ipc.new_stream),
}


def sample(size=30):
    x, y = np.random.default_rng(0).normal(size=(2, size))
    return pd.DataFrame({"x": x, "y": y})


def assert_same(formula, path, frame):
    got, want = bh.ols(formula, path), bh.ols(formula, frame)
    assert got.names == want.names
    np.testing.assert_allclose(got.coef, want.coef, rtol=1e-10)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("size", [30, 39_000])
@pytest.mark.parametrize("values", [[10, 2, -1], [0.5, 10.0, 2.25]])
def test_numeric_categories_stay_factors(tmp_path, suffix, size, values):
    frame = sample(size).assign(g=pd.Categorical(values * (size // 3)), n=np.arange(size))
    if suffix == "parquet":
        frame.loc[4, "g"] = np.nan
    WRITERS[suffix](pa.table(frame).replace_schema_metadata(), path := tmp_path / f"a.{suffix}")
    assert_same("y ~ g + n", path, frame)


@pytest.mark.parametrize("suffix", ["arrow", "arrows"])
def test_arrow_files_keep_the_order_of_numeric_categories(tmp_path, suffix):
    frame = sample().assign(g=pd.Categorical([1, 2, 3] * 10, [3, 1, 2], ordered=True))
    WRITERS[suffix](pa.table(frame), path := tmp_path / f"a.{suffix}")
    assert_same("y ~ g", path, frame)


def test_int96_times_reach_the_year_9999_and_nanoseconds_are_kept(tmp_path):
    times = [datetime(year, 12, 31) for year in (1500, 2020, 9999)] * 10
    table, path = pa.table({**sample(), "t": times}), tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_same("y ~ t", path, table)
    frame = sample().assign(t=np.arange(30).astype("M8[ns]"))
    frame.to_parquet(path)
    assert_same("y ~ t", path, frame)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_very_wide_decimals_matter_only_if_they_are_used(tmp_path, suffix):
    wide = pa.array([Decimal(1)] * 30, pa.decimal256(50, 2))
    WRITERS[suffix](pa.table({"wide": wide, **sample()}), path := tmp_path / f"a.{suffix}")
    assert_same("y ~ x", path, sample())
    with pytest.raises(bh.BetahatError, match=r"'wide'.*38 digits"):
        bh.ols("y ~ wide", path)


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([(1, 2, 3)] * 30, pa.month_day_nano_interval()),
        pa.array(pd.Categorical([1, 2, None] * 10)),
    ],
)
def test_a_column_that_polars_cannot_read_is_not_called_damage(tmp_path, odd):
    write_arrow(pa.table({"odd": odd, **sample()}), path := tmp_path / "a.arrow")
    with pytest.raises(bh.BetahatError, match="Polars cannot open") as caught:
        bh.ols("y ~ odd", path)
    assert "damaged" not in str(caught.value)


def test_a_dot_skips_the_index_that_dask_saves(tmp_path):
    pytest.importorskip("dask.dataframe").from_pandas(sample(), npartitions=2).to_parquet(tmp_path)
    assert_same("y ~ .", tmp_path, sample())
