"""Bins, steps, choices and the calendar give what pandas and NumPy compute beforehand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame({"x": rng.normal(0, 5, n), "y": rng.normal(size=n)})
    frame["age"] = rng.integers(18, 70, n).astype(float)
    frame["town"] = rng.choice(["Oslo", "Bergen", "Bodø", None], n)
    frame["day"] = pd.Timestamp("1968-06-01") + pd.to_timedelta(rng.integers(0, 2000, n), "D")
    frame.loc[::11, "age"] = frame.loc[::13, "day"] = None
    return frame


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("floor(x)", lambda d: np.floor(d.x)),
        ("ceiling(x / 2)", lambda d: np.ceil(d.x / 2)),
        ("round(x, 1)", lambda d: d.x.round(1)),
        ("round(age, -1)", lambda d: d.age.round(-1)),
        ("asinh(x)", lambda d: np.arcsinh(d.x)),
        ("pmax(age - 40, 0)", lambda d: (d.age - 40).clip(0)),
        ("pmin(x, age / 10)", lambda d: np.minimum(d.x, d.age / 10)),
        ("ifelse(x > 0, log(x), 0)", lambda d: np.log(d.x.where(d.x > 0, 1))),
        ("ifelse(x > 0, age, -1)", lambda d: d.age.where(d.x > 0, -1)),
        ("ifelse(age > 30, x, 1)", lambda d: d.x.where(d.age > 30, 1) + 0 * d.age),
        ("age %in% 30:40", lambda d: d.age.between(30, 40)),
        ("town %in% c('Oslo', 'Bodø', 'Rome')", lambda d: d.town.isin(["Oslo", "Bodø"])),
        ("year(day)", lambda d: d.day.dt.year),
        ("month(day)", lambda d: d.day.dt.month),
        ("weekday(day)", lambda d: d.day.dt.day_of_week + 1),
    ],
)
def test_a_function_equals_the_column_computed_beforehand(data, term, column):
    ready = data.assign(v=column(data))
    fit, expected = bh.ols(f"y ~ {term}", data), bh.ols("y ~ v", ready)
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
    assert_allclose(fit.predict(data), expected.predict(ready), rtol=1e-9)
    # A grouped fit computes its columns in extended precision.
    grouped = bh.grouped(f"y ~ {term}", data.assign(one=1), by="one")
    assert_allclose(grouped.coef[0], expected.coef, rtol=1e-10)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York", None])
def test_the_calendar_is_that_of_the_columns_zone_to_the_nanosecond(zone, tmp_path):
    starts = pd.date_range("2022-01-01", periods=30, freq="MS", tz=zone, unit="ns")
    times = starts.append(starts - pd.Timedelta(1, "ns"))
    frame = pd.DataFrame({"t": times, "y": 100 * times.year + times.month + times.day_of_week / 8})
    bh.ols("y ~ year(t) + month(t) + weekday(t)", frame).save(path := tmp_path / "model.json")
    assert_allclose(bh.load(path).coef, [-1 / 8, 100, 1, 1 / 8])
    elsewhere = frame.assign(t=times.tz_convert("UTC")) if zone else frame
    assert_allclose(bh.load(path).predict(elsewhere), frame.y)


@pytest.mark.parametrize(
    ("options", "levels", "pandas"),
    [
        ("", ["(20,30]", "(30,60]"], {}),
        (", right=F", ["[20,30)", "[30,60)"], {"right": False}),
        (", include.lowest=T", ["[20,30]", "(30,60]"], {"include_lowest": True}),
        (", labels=['young', 'old']", ["young", "old"], {}),
    ],
)
def test_cut_gives_the_mean_of_each_interval(data, options, levels, pandas):
    term, bins = f"cut(age, [20, 30, 60]{options})", pd.cut(data.age, [20, 30, 60], **pandas)
    fit = bh.ols(f"y ~ 0 + {term}", data)
    assert list(fit.names) == [f"{term}[{level}]" for level in levels]
    assert_allclose(fit.coef, data.y.groupby(bins).mean())
    assert f"{term} ({(bins.isna() & data.age.notna()).sum()})" in fit.notes[0]
    assert (np.isnan(fit.predict(data)) == bins.isna()).all()


def test_cut_learns_equal_intervals_and_saves_them(data, tmp_path):
    bh.ols("y ~ 0 + cut(x, 3)", data).save(path := tmp_path / "model.json")
    expected = data.y.groupby(pd.cut(data.x, 3)).transform("mean")
    assert_allclose(bh.load(path).predict(data), expected)


def test_cut_of_dates_begins_each_interval_on_its_day(data):
    days = ["1968-01-01", str(data.day[1].date()), "1975-01-01"]
    fit = bh.ols(f"y ~ 0 + cut(day, {days})", data)
    bins = pd.cut(data.day, pd.to_datetime(days), right=False)
    assert_allclose(fit.coef, data.y.groupby(bins).mean())


def test_a_float32_lies_on_the_break_that_it_was_written_as():
    frame = {"x": np.float32([0.1, 0.2, 0.3, 0.4]), "y": [1, 3, 5, 9]}
    assert_allclose(bh.ols("y ~ 0 + cut(x, [0, 0.2, 0.4])", frame).coef, [2, 7])


def test_moments_keep_the_rows_outside_the_breaks_for_other_models(data):
    held = bh.moments(data, ["y", "x", "cut(age, [20, 30, 60])"])
    for formula in "y ~ x", "y ~ x + cut(age,[20,30,60])":
        assert_allclose(bh.ols(formula, held).se, bh.ols(formula, data).se)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("cut(x)", "number of intervals"),
        ("cut(x, [1, 1, 2])", "different numbers"),
        ("cut(x, [0, 1, 2], labels=['a'])", "each of the 2 intervals"),
        ("I(cut(x, 3) + 1)", "of its own"),
        ("round(x, 0.5)", "whole number"),
        ("year(x)", "needs dates"),
        ("x %in% []", "some values"),
        ("day %in% [2020]", "is a date"),
        ("ifelse(x > -1, log(x), 0)", "no finite value"),
    ],
)
def test_a_call_without_one_meaning_is_refused(data, term, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(f"y ~ {term}", data)
