"""Newey-West in the order of `time=`, for panels, and Driscoll-Kraay, against a dense sandwich."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

PANEL = {"time": "t", "unit": "firm"}


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": np.repeat(range(8), 25), "t": np.tile(range(25), 8)})
    frame = frame.assign(x=rng.normal(size=200), z=rng.normal(size=200), w=rng.uniform(1, 3, 200))
    frame["y"] = frame.x + rng.normal(size=25)[frame.t] + rng.normal(size=200)
    frame.loc[::17, "y"] = np.nan
    return frame.sample(170, random_state=0)


def dense_errors(rows, X, lags, within_units):
    w, t, firm, y = (rows[name].to_numpy() for name in ("w", "t", "firm", "y"))
    bread = np.linalg.inv(X.T @ (X * w[:, None]))
    scores = X * (w * (y - X @ bread @ X.T @ (w * y)))[:, None]
    kernel = (1 - np.abs(t[:, None] - t) / (lags + 1)).clip(0)
    if within_units:
        kernel *= firm[:, None] == firm
    (n, k), periods = X.shape, len(set(t))
    factor = periods / (periods - 1) * (n - 1) / (n - k)
    return np.sqrt(factor * np.diag(bread @ scores.T @ kernel @ scores @ bread))


@pytest.mark.parametrize("lags", [0, 1, 4])
@pytest.mark.parametrize("kind", [bh.hac, bh.driscoll_kraay])
@pytest.mark.parametrize("absorbed", ["", "| firm"])
def test_panel_errors_equal_the_dense_sandwich(panel, kind, lags, absorbed):
    rows = panel.dropna()
    constants = pd.get_dummies(rows.firm) if absorbed else np.ones(len(rows))
    want = dense_errors(rows, np.column_stack([rows.x, rows.z, constants]), lags, kind is bh.hac)
    parts = [panel[:60], panel[60:]]
    fit = bh.ols(f"y ~ x + z {absorbed}", parts, weights="w", vcov=kind(lags), **PANEL)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(each.se[-2:], want[:2], rtol=1e-10)
        assert_allclose(each.p, 2 * stats.t.sf(np.abs(fit.t), 24), rtol=1e-9)


def test_one_series_is_put_in_the_order_of_its_times(panel):
    series = panel.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(panel.index, "D"))
    fit, in_order = bh.ols("y ~ x", series, time="t"), bh.ols("y ~ x", series.sort_index())
    assert_allclose(fit.with_vcov("HAC").vcov, in_order.with_vcov("HAC").vcov, rtol=1e-11)
    with pytest.raises(bh.BetahatError, match="'t' are not sorted"):
        fit.diagnostics.durbin_watson()


def test_driscoll_kraay_needs_no_unit_and_counts_frequencies(panel):
    counted = panel.assign(f=panel.w.astype(int))
    repeated = counted.loc[counted.index.repeat(counted.f)]
    fit = bh.ols("y + z ~ x", counted, freq="f", time="t", vcov="DK")
    assert_allclose(fit["y"].se, bh.ols("y ~ x", repeated, time="t", vcov="DK").se, rtol=1e-11)


def test_an_update_has_the_errors_of_all_the_rows(panel):
    first = bh.ols("y ~ x", panel[:90], vcov=bh.hac(2), **PANEL)
    assert_allclose(first.update(panel[90:]).se, bh.ols("y ~ x", panel, vcov=bh.hac(2), **PANEL).se)


def test_the_command_line_takes_driscoll_kraay(panel, tmp_path):
    panel.to_csv(path := tmp_path / "panel.csv", index=False)
    options = ["--time", "t", "--vcov", "DK", "--lags", "3", "--json"]
    shown = json.loads(CliRunner().invoke(app, ["fit", "y ~ x", str(path), *options]).stdout)
    assert shown == bh.ols("y ~ x", path, time="t", vcov=bh.driscoll_kraay(3)).to_dict()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"vcov": "DK"}, "Fit with time="),
        ("y ~ x | firm", {"vcov": "HAC"}, "Fit with time="),
        ("y ~ x", {"vcov": "HAC", "time": "t"}, "More than one row has t = "),
        ("y ~ x", {"vcov": "DK", "time": "t", "unit": "half"}, "and half = "),
        ("y ~ x", {"vcov": bh.hac(25), **PANEL}, "more than the 25 periods"),
    ],
)
def test_an_unknown_order_is_refused(panel, formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, panel.assign(half=panel.firm // 4), **options)
