"""Grouped fits with any covariance, absorbed effects and lags equal `ols` of each group's rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 480
    frame = pd.DataFrame({"firm": np.repeat(range(40), 12), "t": np.tile(range(12), 40)})
    frame["g"] = np.array(list("abcd"))[frame.firm % 4]
    frame = frame.assign(**{name: rng.normal(size=n) for name in ("x", "z", "y", "v")})
    frame = frame.assign(k=rng.choice(list("pqr"), n), w=rng.uniform(1, 4, n), c=frame.firm * 1.0)
    frame = frame.assign(y=frame.y * frame.w + frame.x, z=frame.z + frame.x, f=frame.w.astype(int))
    for name in "xyvc":
        frame.loc[rng.choice(n, 10), name] = np.nan
    return frame.sample(frac=1, random_state=0)


CASES = [
    ("y ~ x + k", {"vcov": "HC0", "weights": "w"}),
    ("y ~ x * C(k, contrast='sum')", {"vcov": "HC1", "freq": "f", "weights": "w"}),
    ("y ~ 0 + x + offset(z)", {"vcov": "HC1", "where": "t > 2"}),
    ("y ~ 1", {"vcov": "HC1"}),
    ("y ~ x + I(2 * x) + k", {"vcov": bh.cluster("c"), "freq": "f"}),
    ("y ~ x + z", {"vcov": bh.cluster("c", "t")}),
    ("y ~ x + k", {"vcov": "HC3", "where": "t > 2"}),
    ("y ~ x", {"vcov": bh.cluster("c", kind="CR2")}),
    ("y ~ x + k | firm", {"weights": "w"}),
    ("y ~ x | firm + t", {"vcov": bh.cluster("c")}),
    ("y ~ k | x ~ z", {"vcov": "HC1"}),
    ("y ~ lag(x) | firm", {"vcov": bh.hac(2), "time": "t", "unit": "firm"}),
    ("y ~ x", {"vcov": "DK", "time": "t"}),
    ("diff(y) ~ lag(x)", {"vcov": "HC1", "time": "t", "unit": "firm"}),
]


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_each_group_equals_its_own_fit(data, formula, options):
    fits = bh.grouped(formula, [data[:200], data[200:]], "g", **options)
    residuals, fitted, predicted = fits.residuals(), fits.fitted(), fits.predict(data)
    copy = pickle.loads(pickle.dumps(fits))
    for at, key in enumerate(fits):
        rows = (data.g == key).to_numpy()
        alone = bh.ols(formula, data[rows], **options)
        assert fits.names == alone.names
        for name in "coef", "se", "p":
            assert_allclose(getattr(copy, name)[at], getattr(alone, name), rtol=1e-9)
        assert_allclose(fits.confint()[at], alone.confint(), rtol=1e-9)
        assert (fits.nobs[at], fits.df_resid[at]) == alone.stats[:2]
        assert_allclose(fits.r2[at], alone.stats.r2, atol=1e-12)
        assert_allclose(fits[key].se, alone.se, rtol=1e-9)
        assert_allclose(residuals[rows], alone.residuals(), atol=1e-11)
        assert_allclose(fitted[rows], alone.fitted(), atol=1e-11)
        assert_allclose(predicted[rows], alone.predict(data[rows]), atol=1e-11)


@pytest.mark.parametrize("absorbed", ["", "| firm"])
def test_each_response_uses_its_own_rows(data, absorbed):
    both = bh.grouped(f"y + v ~ x {absorbed}", data, "g", vcov=bh.cluster("c"))
    for j, name in enumerate("yv"):
        alone = bh.grouped(f"{name} ~ x {absorbed}", data, "g", vcov=bh.cluster("c"))
        assert_allclose(both.se[..., j], alone.se)
        assert_allclose(both.residuals()[:, j], alone.residuals())
        assert_allclose(both["b"][name].se, alone["b"].se)


@pytest.mark.parametrize("vcov", ["HC1", bh.cluster("firm")])
def test_robust_errors_keep_their_digits_in_nearly_collinear_columns(data, vcov):
    data = data.assign(year=data.t + 20_000, far=(data.z * 64).round() + 2.0**40)
    fits = bh.grouped("y ~ far + year + I(year**2)", data, "g", vcov=vcov)
    centred = bh.ols("y ~ I(far - 2**40) + t + I(t**2)", data[data.g == "a"], vcov=vcov)
    assert_allclose(fits.se[0, [1, 3]], np.asarray(centred.se)[[1, 3]], rtol=1e-10)


@pytest.mark.parametrize(("formula", "vcov"), [("y ~ x", "HC1"), ("y ~ x | t", "HC1")])
def test_the_data_are_not_read_once_for_each_group(data, formula, vcov):
    import polars as pl

    reads = []
    query = pl.from_pandas(data).lazy().map_batches(lambda frame: reads.append(1) or frame)
    assert len(bh.grouped(formula, query, "c" if "|" not in formula else "g", vcov=vcov)) >= 4
    assert len(reads) <= 3


def test_a_group_that_cannot_be_fitted_spoils_no_other(data):
    alone = data.assign(g=data.g.where(data.firm > 0, "one firm"))
    for formula in "y ~ x", "y ~ x | firm":
        fits = bh.grouped(formula, alone, "g", vcov=bh.cluster("firm"))
        assert np.isnan(fits.se).any(axis=1).tolist() == [False] * 4 + [True]
        assert np.isfinite(fits.coef).all()
        assert any("(one firm)" in note and "cluster" in note for note in fits.notes)
        assert "Standard errors: clustered by firm" in str(fits)


def test_a_faulty_row_is_refused_and_not_only_left_out_with_its_group(data):
    with pytest.raises(bh.BetahatError, match="no finite value"):
        bh.grouped("y ~ log(firm) + x | t", data, "g")


def test_without_a_unit_each_group_is_one_series(data):
    options = {"time": "t", "vcov": bh.hac(1)}
    fits = bh.grouped("y ~ lag(z)", data, "firm", **options)
    assert_allclose(fits.se[3], bh.ols("y ~ lag(z)", data[data.firm == 3], **options).se)


def test_lags_follow_a_unit_from_one_group_into_the_next(data):
    by_period = bh.grouped("y ~ lag(z)", data, "t", time="t", unit="firm")
    fifth = bh.ols("y ~ lag(z)", data, where="t == 5", time="t", unit="firm")
    assert_allclose(by_period.coef[5], fifth.coef)


def test_compare_gives_each_group_a_column(data):
    fits = bh.grouped("y ~ x | t", data, "g", vcov="HC1")
    each = {key: bh.ols("y ~ x | t", data[data.g == key], vcov="HC1") for key in "abcd"}
    assert str(bh.compare(fits)) == str(bh.compare(each))
    assert "By d" in str(bh.compare({"All": bh.ols("y ~ x | t", data), "By": fits}))


def test_the_command_line_takes_errors_and_effects(data, tmp_path):
    data.to_csv(path := tmp_path / "d.csv", index=False)
    command = ["fit", "y ~ x | t", str(path), "--by", "g", "--cluster", "firm", "--json"]
    fits = bh.grouped("y ~ x | t", path, "g", vcov=bh.cluster("firm"))
    assert json.loads(CliRunner().invoke(app, command).stdout) == fits.to_dict()
