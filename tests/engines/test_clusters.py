"""Dask and Spark give what one machine gives."""

import json
import os
import pickle
import socket
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit

import betahat as bh
from betahat._engines import jobs

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")


class Dask:
    def __init__(self):
        self.dd = pytest.importorskip("dask.dataframe")

    def spread(self, frame, partitions=5):
        return self.dd.from_pandas(frame, npartitions=partitions)

    def attach(self, frame, column):
        return frame.assign(fit=column).compute()

    def outputs(self, frame, columns):
        return columns.compute()


class Spark:
    def __init__(self, session):
        self.session = session

    def spread(self, frame, partitions=3):
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        rdd = self.session.sparkContext.parallelize(rows, partitions)
        schema = self.session.createDataFrame(frame).schema
        return self.session.createDataFrame(rdd, schema).localCheckpoint()

    def attach(self, frame, column):
        return frame.withColumn("fit", column).toPandas()

    def outputs(self, frame, columns):
        return frame.withColumn("out", columns).select("out.*").toPandas()


@pytest.fixture(params=["dask threads", "dask cluster", "spark"])
def engine(request):
    if request.param == "spark":
        return Spark(request.getfixturevalue("spark"))
    if request.param == "dask cluster":
        request.getfixturevalue("client")
    return Dask()


@pytest.fixture
def sales(houses):
    """Sorted, so that each partition lacks some levels; the baseline comes last."""
    frame = houses.sort_values("town", ascending=False, ignore_index=True)
    frame.loc[[3, 70], "area"] = np.nan
    frame.loc[100, "kind"] = None
    return frame


def assert_same(got, want):
    assert (got.names, got.notes) == (want.names, want.notes)
    np.testing.assert_allclose(got.coef, want.coef, rtol=1e-10)
    np.testing.assert_allclose(got.se, want.se, rtol=1e-10)


def test_factors_weights_and_polynomials_equal_the_local_fit(engine, sales):
    formula, options = "log(price) ~ poly(age, 2) + area*town + kind", {"weights": "w", "freq": "f"}
    got, want = (bh.ols(formula, data, **options) for data in (engine.spread(sales), sales))
    assert_same(got, want)
    np.testing.assert_allclose(got.residuals(), want.residuals(), atol=1e-12)


def test_robust_errors_equal_the_local_ones(engine, sales):
    got, want = (bh.ols("price ~ area + town", data) for data in (engine.spread(sales), sales))
    for vcov in "HC3", bh.cluster("agent", "age"), bh.hac(3):
        assert_same(got.with_vcov(vcov), want.with_vcov(vcov))


def test_remedies_for_few_clusters_equal_the_local_ones(engine, sales):
    options = {"weights": "w", "vcov": bh.cluster("agent", kind="CR2")}
    frames = engine.spread(sales), sales
    got, want = (bh.ols("price ~ area + kind | agent + town", data, **options) for data in frames)
    assert_same(got, want)
    draws = (fit.wild_bootstrap("area", reps=199)[2:6] for fit in (got, want))
    np.testing.assert_allclose(*draws, rtol=1e-7)


def test_moments_equal_the_local_ones(engine, sales):
    got, want = (bh.moments(data, ["area", "price"]) for data in (engine.spread(sales), sales))
    assert got.n == want.n
    np.testing.assert_allclose(got.cov(), want.cov(), rtol=1e-13)


def test_the_accuracy_promise_holds_across_partitions(engine):
    rng = np.random.default_rng(0)
    t = 1.7e9 + np.arange(90.0)
    X = np.c_[t, t + 1e-4 * rng.normal(size=90)]
    y = (X - t[0]) @ [2, -1] + 1e-5 * rng.normal(size=90)
    frame = pd.DataFrame({"a": X[:, 0], "b.c`": X[:, 1], "y": y})
    assert_promise(bh.ols("y ~ .", engine.spread(frame)), exact_fit(X, y))


def test_predictions_are_lazy_and_attach_to_their_rows(engine, sales):
    fit, frame = bh.ols("price + rent ~ area + town", sales), engine.spread(sales)
    attached = engine.attach(frame, fit["rent"].predict(frame))
    np.testing.assert_allclose(attached.fit, fit["rent"].predict(sales))
    both = engine.outputs(frame, fit.predict(frame))
    assert list(both.columns) == ["price", "rent"]
    np.testing.assert_allclose(both, fit.predict(sales))
    got = engine.outputs(frame, fit["rent"].predict_interval(frame))
    pd.testing.assert_frame_equal(got, fit["rent"].predict_interval(sales), check_dtype=False)


def test_a_refusal_on_a_worker_arrives_with_its_place(engine, houses):
    houses.loc[50, "area"] = 0
    with pytest.raises(bh.BetahatError, match=r"log\(area\).* row 10 .*of partition 1") as caught:
        bh.ols("price ~ log(area)", engine.spread(houses, 3))
    assert type(caught.value) is bh.BetahatError


def test_text_is_read_alike_in_every_partition(engine):
    # Alone, the middle partition would be blank, and the last could have thousands.
    cells = [f"{k},5" for k in range(24)] + [None] * 24 + [f"1,{k + 100}" for k in range(24)]
    frame = pd.DataFrame({"x": cells, "y": np.sin(np.arange(72))})
    numbers = frame.assign(x=frame.x.str.replace(",", ".").astype(float))
    got = bh.ols("y ~ x", engine.spread(frame, 3))
    assert_same(got, bh.ols("y ~ x", frame))
    np.testing.assert_allclose(got.coef, bh.ols("y ~ x", numbers).coef, rtol=1e-10)


def test_rows_come_back_in_order(engine, houses):
    frame = houses.assign(price=houses.price + 1e4 * np.arange(len(houses)))
    got, want = (bh.rolling("price ~ area", data, 20) for data in (engine.spread(frame), frame))
    np.testing.assert_allclose(got.coef, want.coef, rtol=1e-10)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_dask_merges_many_partitions_in_order(request, houses, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    frames = Dask().spread(houses, 70), houses
    assert_same(*(bh.ols("price ~ area", data, vcov=bh.hac(3)) for data in frames))


def test_dask_stops_soon_after_a_refusal():
    read = []

    def partition(number):
        read.append(number)
        return pd.DataFrame({"x": [0.0, 1.0], "y": [1.0, 2.0]})

    frame = Dask().dd.from_map(partition, range(300), meta=partition(0)[:0])
    with pytest.raises(bh.BetahatError, match=r"log\(x\)"):
        bh.ols("y ~ log(x)", frame)
    assert len(read) < 150


def test_empty_partitions_are_harmless_and_no_rows_are_refused(engine, sales):
    frame = engine.spread(sales)
    got = bh.ols("price ~ area", frame[frame["town"] == "Bergen"])
    assert_same(got, bh.ols("price ~ area", sales[sales.town == "Bergen"]))
    with pytest.raises(bh.BetahatError, match="no rows"):
        bh.ols("price ~ area", frame[frame["age"] < 0])


def test_spark_merges_groups_of_partitions_in_order(spark, houses, monkeypatch):
    monkeypatch.setattr("betahat._engines.on_spark.FAN_IN", 4)
    frames = Spark(spark).spread(houses, 11), houses
    assert_same(*(bh.ols("price ~ area", data, vcov=bh.hac(3)) for data in frames))


def test_spark_types_read_as_their_local_kin(spark, houses):
    frame = houses.assign(
        day=pd.date_range("2024-01-01", periods=len(houses)).date,
        cost=[Decimal(f"{area:.2f}") for area in houses.area],
        big=houses.age > 50,
        w=houses.w.astype("f4"),
    )
    spread = spark.createDataFrame(frame).selectExpr("*", "array(age) as ages")
    formula = "price ~ day + cost + big + w + C(agent)"
    assert_same(bh.ols(formula, spread), bh.ols(formula, frame))
    with pytest.raises(bh.BetahatError, match="'ages' holds values of type array"):
        bh.ols("price ~ ages", spread)
    mean = bh.ols("price ~ 1", frame)
    assert spread.select(mean.predict(spread)).first()[0] == mean.coef[0]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "GMT+9"])
def test_spark_timestamps_are_in_the_zone_of_the_session(spark, houses, zone):
    times = pd.date_range("2024-01-01", periods=len(houses), freq="h", tz="Asia/Tokyo", unit="us")
    frame, before = houses.assign(at=times), spark.conf.get("spark.sql.session.timeZone")
    spread, formula = spark.createDataFrame(frame), "price ~ at + I(at >= '2024-01-03')"
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        fit = bh.ols(formula, spread)
        np.testing.assert_allclose(fit.coef, bh.ols(formula, frame).coef, rtol=1e-10)
        attached = spread.select(fit.predict(spread).alias("fit")).toPandas()
        np.testing.assert_allclose(attached.fit, fit.predict(frame))
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)


HIDE_BETAHAT = """
import sys
class Hidden:
    def find_spec(self, name, *_):
        if name == "betahat":
            raise ModuleNotFoundError("No module named 'betahat'")
sys.meta_path.insert(0, Hidden())
"""


def test_spark_workers_without_betahat_are_a_refusal(spark, houses, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(HIDE_BETAHAT)
    monkeypatch.setitem(spark.sparkContext.environment, "PYTHONPATH", str(tmp_path))
    with pytest.raises(bh.BetahatError, match="worker cannot import betahat"):
        bh.ols("price ~ area", spark.createDataFrame(houses))


def test_dask_workers_without_betahat_are_a_refusal(houses):
    distributed = pytest.importorskip("distributed")
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", **options) as bare,
        bare.get_client() as client,
    ):
        client.run(exec, HIDE_BETAHAT, {})
        with pytest.raises(bh.BetahatError, match="worker cannot import betahat"):
            bh.ols("price ~ area", Dask().spread(houses))


def test_dask_keeps_a_declared_order_of_levels_and_finds_unknown_ones(sales):
    ordered = sales.assign(town=pd.Categorical(sales.town, ["Oslo", "Tromsø", "Bergen"]))
    assert_same(bh.ols("price ~ town", Dask().spread(ordered)), bh.ols("price ~ town", ordered))
    unknown = Dask().spread(sales).astype({"town": "category"})
    assert_same(bh.ols("price ~ town", unknown), bh.ols("price ~ town", sales))


def test_dask_predictions_line_up_with_files_whose_indexes_repeat(sales, tmp_path):
    # Dask merges small files into partitions, by how many of their columns are read.
    for number in range(12):
        sales[10 * number : 10 * number + 10].to_parquet(
            tmp_path / f"{number:02}.parquet", index=False
        )
    frame = Dask().dd.read_parquet(tmp_path)
    fit = bh.ols("price ~ area", frame)
    attached = frame.assign(fit=fit.predict(frame))
    for columns in attached, attached[["fit", "age"]]:
        np.testing.assert_allclose(columns.compute().fit, fit.predict(sales))
    np.testing.assert_array_equal(fit.diagnostics.influence()["row"], sales.area.dropna().index)


def test_a_list_of_distributed_frames_is_not_gathered_here(sales):
    with pytest.raises(bh.BetahatError, match="concat"):
        bh.ols("price ~ area", [Dask().spread(sales)] * 2)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, sales, tmp_path):
    marker = tmp_path / "killed"

    def die_once(frame):
        if 100 in frame.index and not marker.exists():
            marker.touch()
            os._exit(1)
        return frame

    frame = Dask().spread(sales, 12)
    got = bh.ols("price ~ area + C(agent)", frame.map_partitions(die_once, meta=frame.head(0)))
    assert marker.exists()
    np.testing.assert_array_equal(got.coef, bh.ols("price ~ area + C(agent)", frame).coef)


def test_what_a_partition_sends_does_not_grow_with_its_rows(houses, monkeypatch):
    sizes, share = [], jobs.Job.share

    def measured(*args):
        sizes.append(len(pickle.dumps(result := share(*args))))
        return result

    monkeypatch.setattr(jobs.Job, "share", measured)
    for copies in 1, 200:
        frame = pd.concat([houses] * copies, ignore_index=True)
        bh.ols("price ~ area + town", Dask().spread(frame, 1))
    assert sizes[1] < sizes[0] + 20 < 3000


def betahat(*args):
    command = [sys.executable, "-m", "betahat", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, input="")


def test_files_read_on_workers_give_the_local_answer(cluster, sales, tmp_path):
    for number, (town, rows) in enumerate(sales.groupby("town")):
        (folder := tmp_path / f"town={town}").mkdir()
        rows = rows.drop(columns="town").sample(frac=1, axis=1, random_state=number)
        rows.to_csv(folder / "a.csv", index=False, sep=";", decimal=",", na_rep="?")
        rows[:0].to_csv(folder / "b.csv", index=False, sep=";")
    formula, address = "price ~ poly(area, 2) + town + kind", cluster.scheduler_address
    tasks = cluster.scheduler.n_tasks
    ran = betahat(
        "fit", formula, tmp_path, "--na=?", "--vcov=HC3", "--json", "--scheduler", address
    )
    assert ran.stderr == ""
    got, want = json.loads(ran.stdout), bh.ols(formula, bh.file(tmp_path, na="?"), vcov="HC3")
    assert (got["names"], got["notes"]) == (want.names, want.notes)
    np.testing.assert_allclose([got["coef"], got["se"]], [want.coef, want.se], rtol=1e-11)
    assert cluster.scheduler.n_tasks >= tasks + 6  # one for each file, at least


def test_a_bad_cell_on_a_worker_is_named_by_file_and_line(client, tmp_path):
    from betahat._engines import OnWorkers

    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n3,7\n")
    (tmp_path / "b.csv").write_text("x,y\n4,2\nfive,3\n6,7\n")
    with pytest.raises(bh.BetahatError, match=r"'five' at line 3 of .*b\.csv"):
        bh.ols("y ~ x", OnWorkers(tmp_path))


def test_a_scheduler_without_workers_or_without_an_answer_is_a_refusal(monkeypatch):
    distributed = pytest.importorskip("distributed")
    from betahat.cli import scheduler

    monkeypatch.setattr(scheduler, "_PATIENCE", 0.5)
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", **options) as idle,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        silent = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for address, words in (idle.scheduler_address, "no workers"), (silent, "Could not reach"):
            with pytest.raises(bh.BetahatError, match=words), scheduler.connected(address):
                pass


def test_instruments_equal_the_local_fit(engine, sales):
    formula, vcov = "price ~ age | town | rent ~ area + kind", bh.cluster("agent")
    got, want = (bh.ols(formula, data, vcov=vcov) for data in (engine.spread(sales), sales))
    assert_same(got, want)
    assert_same(got.first_stage["rent"], want.first_stage["rent"])
    np.testing.assert_allclose(got.iv_tests()["stat"], want.iv_tests()["stat"], rtol=1e-9)
    new = engine.spread(sales.drop(columns=["area", "kind"]))
    np.testing.assert_allclose(engine.attach(new, got.predict(new))["fit"], want.predict(sales))


def test_folds_do_not_depend_on_the_partitions(engine, sales):
    got, want = (bh.ols("price ~ area + town", data) for data in (engine.spread(sales), sales))
    for options in {}, {"keep_together": "agent"}:
        assert got.cross_validate(**options).rmse == pytest.approx(
            want.cross_validate(**options).rmse, rel=1e-12
        )
    assert want.score(engine.spread(sales)).r2 == pytest.approx(want.stats.r2)
