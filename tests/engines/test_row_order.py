"""A result for each row lines up with the user's rows, or is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=60),
        "y": RNG.normal(size=60),
        "g": RNG.integers(0, 4, 60),
        "t": RNG.permutation(60),
    }
)
GROUPS = pd.DataFrame({"g": range(4), "w": RNG.normal(size=4)})
LAZY_GROUPS = pl.from_pandas(GROUPS).lazy()


def assert_lines_up(frame, rows):
    got, want = (bh.ols("y ~ x", data, vcov=bh.hac(2)) for data in (frame, rows))
    np.testing.assert_allclose(got.residuals(), want.residuals(), atol=1e-12)
    np.testing.assert_allclose(got.se, want.se, rtol=1e-10)


def assert_refused(frame, rows):
    fit = bh.ols("y ~ x", frame)
    np.testing.assert_allclose(fit.coef, bh.ols("y ~ x", rows).coef, rtol=1e-10)
    actions = (
        fit.residuals,
        fit.diagnostics.influence,
        lambda: fit.with_vcov(bh.hac(2)),
        lambda: bh.rolling("y ~ x", frame, 5),
    )
    for action in actions:
        with pytest.raises(bh.BetahatError, match="order"):
            action()
    return fit


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.filter(pl.col("x") > -1).with_columns(m=pl.col("x").mean().over("g")),
        lambda rows: rows.sort("g"),
        lambda rows: rows.unique(maintain_order=True),
        lambda rows: rows.unique().sort("g", "t", descending=[True, False]).head(40),
        lambda rows: rows.join(LAZY_GROUPS, on="g", maintain_order="left"),
        lambda rows: rows.join(LAZY_GROUPS, on="g").sort("t"),
        lambda rows: rows.sort("g").join_asof(LAZY_GROUPS, on="g"),
        lambda rows: pl.concat([rows, rows]),
    ],
)
def test_a_polars_query_with_a_fixed_order_lines_up(query):
    frame, fit = query(pl.from_pandas(ROWS).lazy()), bh.ols("y ~ x", ROWS)
    assert_lines_up(frame, frame.collect())
    np.testing.assert_allclose(fit.predict(frame), fit.predict(frame.collect()))


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.unique(),
        lambda rows: rows.unique().sort("g"),
        lambda rows: rows.group_by("t").mean(),
        lambda rows: rows.join(LAZY_GROUPS, on="g"),
        lambda rows: rows.sort("t").join(LAZY_GROUPS, on="g", how="semi"),
        lambda rows: pl.concat([rows.sort("t"), rows.unique()]),
        lambda rows: rows.sort(pl.col("t").shuffle()),
    ],
)
def test_a_polars_query_without_one_is_refused(query):
    frame = query(pl.from_pandas(ROWS).lazy())
    fit, groups = assert_refused(frame, frame.collect()), bh.grouped("y ~ x", ROWS, "g")
    for predict in fit.predict, fit.predict_interval, groups.predict:
        with pytest.raises(bh.BetahatError, match="order"):
            predict(frame)


@pytest.fixture
def spread():
    dd = pytest.importorskip("dask.dataframe")
    return lambda rows: dd.from_pandas(rows, npartitions=3)


def test_a_dask_frame_with_a_fixed_order_lines_up(spread):
    rows = spread(ROWS)
    for frame in (
        rows[rows.x > rows.x.mean()],
        rows.merge(GROUPS, on="g"),
        rows.shuffle("g").persist(),
        rows.sort_values("t").assign(one=1)[["x", "y"]],
        rows.set_index("t").reset_index(),
    ):
        assert_lines_up(frame, frame.compute())


def test_a_shuffled_dask_frame_is_refused_but_takes_lazy_predictions(spread):
    rows = spread(ROWS)
    for frame in (
        rows.shuffle("g"),
        rows.sort_values("g"),
        rows.set_index("g"),
        rows.sort_values("t").merge(spread(GROUPS), on="g", broadcast=False),
    ):
        fit = assert_refused(frame, ROWS)
        attached = frame.assign(fit=fit.predict(frame)).compute()
        np.testing.assert_allclose(attached.fit, fit.predict(attached))


def test_a_spark_frame_lines_up_unless_it_is_shuffled(spark):
    rows = spark.createDataFrame(ROWS)
    shuffled = rows.repartition(3)
    joined = rows.join(spark.createDataFrame(GROUPS).hint("broadcast"), "g")
    for frame in shuffled.orderBy("g", rows.t.desc()), shuffled.localCheckpoint(), joined:
        assert_lines_up(frame, frame.toPandas())
    for frame in shuffled, rows.orderBy("g"):
        fit = assert_refused(frame, ROWS)
    attached = shuffled.withColumn("fit", fit.predict(shuffled)).toPandas()
    np.testing.assert_allclose(attached.fit, fit.predict(attached))
    cached = rows.repartition(2, "g").cache()
    assert_lines_up(cached, cached.toPandas())


def test_parts_of_a_query_that_shuffles_have_no_order_either():
    query = pl.from_pandas(ROWS).lazy().unique()
    for fit in bh.grouped("y ~ x", query, by="g")[1], bh.ols("y ~ x", ROWS).update(query):
        with pytest.raises(bh.BetahatError, match="order"):
            fit.residuals()
