"""Dask and Spark tune a penalty as one machine does."""

import pytest
from numpy.testing import assert_allclose

import betahat as bh

MODEL = "price ~ area + age + town"
each_kind_of_folds = pytest.mark.parametrize("folds", [5, "f"])


def assert_local_answer(data, houses, folds):
    got, want = (bh.lasso(MODEL, own, folds=folds, weights="w") for own in (data, houses))
    assert_allclose(got.path()["cv_rmse"], want.path()["cv_rmse"], rtol=1e-11)
    assert_allclose(got.coef, want.coef, rtol=1e-10)


@each_kind_of_folds
def test_dask(houses, client, folds):
    frames = pytest.importorskip("dask.dataframe")
    assert_local_answer(frames.from_pandas(houses, npartitions=7), houses, folds)


@each_kind_of_folds
def test_spark(houses, spark, folds):
    assert_local_answer(spark.createDataFrame(houses), houses, folds)


def test_spark_selects_as_one_machine_does(houses, spark):
    sources = spark.createDataFrame(houses), houses
    got, want = (bh.select(MODEL, own, criterion="cv") for own in sources)
    assert_allclose(got.table()["cv_rmse"], want.table()["cv_rmse"], rtol=1e-11)
    assert_allclose(got.best.coef, want.best.coef, rtol=1e-10)
