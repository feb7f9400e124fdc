"""Rolling fits with exponential weights, and errors that are valid for those."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 900
    frame = pd.DataFrame({"day": rng.integers(1, 4, n).cumsum(), "g": rng.choice(["a", "b"], n)})
    frame = frame.assign(x=rng.normal(size=n), w=rng.uniform(1, 3, n), f=rng.integers(1, 3, n))
    frame["y"] = frame.x + rng.normal(size=n)
    frame.loc[5::50, "y"] = np.nan
    return frame.assign(date=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.day, "D"))


def dense(X, y, halflives, w=1.0):
    """The coefficients, their errors and sigma, for rows of these ages."""
    used = ~np.isnan(y)
    X, y, decay, w = X[used], y[used], 0.5 ** halflives[used], (w * np.ones(len(y)))[used]
    bread, meat = np.linalg.inv((X.T * decay * w) @ X), (X.T * decay**2 * w) @ X
    coef = bread @ (X.T * decay * w) @ y
    variance = (decay * w) @ (y - X @ coef) ** 2 / (decay.sum() - np.trace(bread @ meat))
    return coef, np.sqrt(variance * np.diag(bread @ meat @ bread)), np.sqrt(variance)


def assert_window(fits, row, want):
    for got, expected in zip((fits.coef, fits.se, fits.sigma), want, strict=True):
        assert_allclose(got[row], expected, rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x", "y ~ 1"])
@pytest.mark.parametrize("window", [None, 40])
def test_weights_by_rows_equal_the_dense_formula(data, formula, window):
    fits = bh.rolling(formula, data, window, halflife=2.5, weights="w")
    columns = {"Intercept": np.ones(len(data)), "x": data.x, "g[b]": data.g == "b"}
    X = np.column_stack([columns[name] for name in fits.names])
    for row in 45, 248, 249, 250, 251, 505, 899:
        rows = np.arange(row + 1)[-(window or 0) :]
        y, w = data.y.to_numpy()[rows], data.w.to_numpy()[rows]
        assert_window(fits, row, dense(X[rows], y, (row - rows) / 2.5, w))
    assert_allclose(fits.predicted[300], X[300] @ fits.coef[299])


@pytest.mark.parametrize(("on", "halflife"), [("date", "1w"), ("date", "168h"), ("day", "7i")])
def test_weights_by_time_follow_each_group_in_any_order(data, on, halflife):
    shuffled = data.sample(frac=1, random_state=0)
    fits = bh.rolling("y ~ x", shuffled, on=on, by="g", halflife=halflife, freq="f")
    for label in 30, 400, 898, 899:
        rows = data[(data.g == data.g[label]) & (data.index <= label)]
        rows = rows.loc[rows.index.repeat(rows.f)]
        X, ages = np.column_stack([np.ones(len(rows)), rows.x]), data.day[label] - rows.day
        want = dense(X, rows.y.to_numpy(), ages.to_numpy() / 7)
        assert_window(fits, shuffled.index.get_loc(label), want)


def test_a_very_long_half_life_gives_the_expanding_window(data):
    slow, plain = bh.rolling("y ~ x", data, halflife=1e15), bh.rolling("y ~ x", data, "expanding")
    for name in "coef", "se", "p", "df_resid", "r2":
        assert_allclose(getattr(slow, name)[10:], getattr(plain, name)[10:], rtol=1e-8)


def test_nothing_overflows_and_far_or_tight_columns_keep_their_digits():
    rng, n = np.random.default_rng(1), 20_000
    x, noise = rng.integers(-99, 99, (2, n)).astype(float)
    plain = bh.rolling("y ~ x", {"x": x, "y": noise}, halflife=3)
    far = bh.rolling("y ~ x", {"x": x + 2.0**30, "y": noise + 2.0**40 * x}, halflife=3)
    assert np.isfinite(plain.se[5:]).all()
    assert_allclose(far.se[5:, 1], plain.se[5:, 1], rtol=1e-10)


@pytest.mark.parametrize("halflife", [10, 40])
def test_intervals_cover_the_truth_as_often_as_they_claim(halflife):
    rng, series, n = np.random.default_rng(2), 2000, 4 * halflife
    x = rng.normal(size=series * n)
    data = {"x": x, "y": 1 + 2 * x + rng.normal(size=len(x)), "s": np.arange(series).repeat(n)}
    fits = bh.rolling("y ~ x", data, by="s", halflife=halflife)
    low, high = np.moveaxis(fits.confint()[n - 1 :: n], -1, 0)
    assert_allclose(((low < [1, 2]) & (high > [1, 2])).mean(axis=0), 0.95, atol=0.015)
    assert_allclose((fits.sigma[n - 1 :: n] ** 2).mean(), 1, atol=0.03)


def test_lags_take_their_time_from_on(data):
    fits = bh.rolling("y ~ lag(x)", data[::-1], 50, on="date")
    assert_allclose(fits.coef[::-1], bh.rolling("y ~ x", data.assign(x=data.x.shift()), 50).coef)


def test_the_command_line_takes_a_half_life(data, tmp_path):
    data[:50].to_csv(path := tmp_path / "d.csv", index=False)
    shown = CliRunner().invoke(app, ["rolling", "y ~ x", str(path), "--halflife", "7.5", "--json"])
    assert json.loads(shown.stdout) == bh.rolling("y ~ x", path, halflife=7.5).to_dict()


@pytest.mark.parametrize("halflife", [0, -1, True, "expanding", float("nan"), "30d"])
def test_a_meaningless_half_life_is_refused(data, halflife):
    with pytest.raises(bh.BetahatError, match=r"half-life|needs on="):
        bh.rolling("y ~ x", data, halflife=halflife)
