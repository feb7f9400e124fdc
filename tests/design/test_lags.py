"""`lag`, `lead` and `diff` give what joining each row to its unit's other periods gives."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

PANEL = {"time": "t", "unit": "firm"}


@pytest.fixture(scope="module")
def panel():
    """Shuffled, with absent rows and missing values, and with shifted columns made by a join."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": np.repeat(list("abcdefghij"), 30), "t": np.tile(range(30), 10)})
    frame = frame.assign(x=rng.uniform(1, 5, 300), y=rng.normal(size=300), z=rng.normal(size=300))
    frame["g"] = rng.choice(list("uvw"), 300)
    frame = frame.sample(270, random_state=0)
    for name in "xyg":
        frame.loc[rng.choice(frame.index, 8), name] = np.nan
    joined = frame
    for suffix, periods in {"1": 1, "2": 2, "3": 3, "f": -1}.items():
        shifted = frame.assign(t=frame.t + periods)
        joined = joined.merge(shifted, "left", ["firm", "t"], suffixes=("", suffix))
    return joined.set_index(frame.index)


def assert_same_fit(fit, expected):
    assert fit.stats.nobs == expected.stats.nobs
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
    assert_allclose(fit.se, expected.se, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "by_hand"),
    [
        ("y ~ lag(y) + lag(x, 2) + lead(z)", "y ~ y1 + x2 + zf"),
        ("diff(y) ~ diff(log(x), 2)", "I(y - y1) ~ I(log(x) - log(x2))"),
        ("lead(y) ~ diff(diff(x)) + lag(lead(z))", "yf ~ I(x - 2 * x1 + x2) + z"),
        ("y ~ lag(x * lag(z), k=2) + lag(x, -1)", "y ~ I(x2 * z3) + xf"),
        ("y ~ lag(x, 0:2):z + z", "y ~ (x + x1 + x2):z + z"),
        ("y ~ lag(g) * x", "y ~ g1 * x"),
        ("y ~ lag(C(g, ref='v')) + I(lag(g) != g)", "y ~ C(g1, ref='v') + I(g1 != g)"),
        ("y ~ poly(lag(x), 2) + offset(lag(y))", "y ~ poly(x1, 2) + offset(y1)"),
        ("y ~ I(-diff(x) * 2) | firm + t", "y ~ I(2 * (x1 - x)) | firm + t"),
        ("lag(y) ~ lag(x)", "y1 ~ x1"),
    ],
)
def test_shifts_equal_columns_joined_by_hand(panel, formula, by_hand):
    fit, expected = bh.ols(formula, panel, **PANEL), bh.ols(by_hand, panel)
    assert_same_fit(fit, expected)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-12)
    assert_same_fit(pickle.loads(pickle.dumps(fit)), expected)


def test_coefficients_are_named_as_they_were_written(panel):
    fit = bh.ols("y ~ lag(log(x), 1) + diff(z) + lag(y, 1:2) + lag(g)", panel, **PANEL)
    names = ["lag(log(x), 1)", "diff(z)", "lag(y, 1)", "lag(y, 2)", "lag(g)[v]", "lag(g)[w]"]
    assert fit.names[1:] == names


def test_a_lag_may_come_from_a_row_that_is_filtered_out(panel):
    fit = bh.ols("y ~ lag(x)", panel, where="z > 0 & lag(z) < 1", **PANEL)
    assert_same_fit(fit, bh.ols("y ~ x1", panel[(panel.z > 0) & (panel.z1 < 1)]))


def test_lags_reach_across_files_and_tables(panel, tmp_path):
    parts, expected = [panel[:100], panel[100:]], bh.ols("y ~ x1 + g1", panel, vcov="HC3")
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for part, path in zip(parts, paths, strict=True):
        part.to_csv(path, index=False)
    for data in parts, paths, pl.from_pandas(panel).lazy():
        assert_same_fit(bh.ols("y ~ lag(x) + lag(g)", data, vcov="HC3", **PANEL), expected)


@pytest.mark.parametrize(
    "times",
    [
        lambda t: 1870 + 5 * t,
        lambda t: (2019 + t // 12) * 100 + t % 12 + 1,
        lambda t: (2001 + t // 4) * 100 + t % 4 + 1,
        lambda t: (2001 + t // 4) * 100 + 3 * (t % 4 + 1),
        lambda t: (2001 + t // 4) * 10 + t % 4 + 1,
        lambda t: (2019 + t / 12).round(3),
        lambda t: t.map(lambda t: f"{2001 + t // 4}Q{t % 4 + 1}"),
        lambda t: 2001 + t // 4 + (t % 4 + 1) / 10,
        lambda t: (5 * t).astype("category"),
        lambda t: 2**60 + 3 * t,
    ],
)
def test_periods_are_counted_whatever_their_coding_and_gaps_stay_gaps(panel, times):
    panel = panel[panel.t != 13]  # No unit has this period.
    fit = bh.ols("y ~ lag(x)", panel.assign(t=times(panel.t)), **PANEL)
    assert_same_fit(fit, bh.ols("y ~ x1", panel[panel.t != 14]))
    assert any("One period is" in note for note in fit.notes)
    assert any("gaps in t" in note for note in fit.notes)


@pytest.mark.parametrize("form", [None, "%Y%m%d"])
def test_dates_are_counted_by_their_rank(panel, form):
    dates = pd.bdate_range("2024-01-15", periods=30)[panel.t]
    data = panel.assign(t=dates.strftime(form).astype(int) if form else dates)
    assert_same_fit(bh.ols("y ~ lag(x, 2)", data, **PANEL), bh.ols("y ~ x2", panel))


def test_several_columns_make_a_unit_and_rows_without_one_are_left_out(panel):
    data = panel.assign(a=panel.firm < "f", b=panel.firm.map(ord) % 5)
    data = pd.concat([data, data[:5].assign(b=np.nan), data[:5].assign(t=np.nan)])
    fit = bh.ols("y ~ lag(x)", data, time="t", unit=["a", "b"])
    assert_same_fit(fit, bh.ols("y ~ x1", panel))


def test_a_difference_of_long_integers_is_exact():
    rng = np.random.default_rng(1)
    steps, y = rng.integers(1, 50, 40), rng.normal(size=40)
    fit = bh.ols("y ~ diff(x)", {"t": range(40), "x": 2**60 + steps.cumsum(), "y": y}, time="t")
    assert_same_fit(fit, bh.ols("y ~ x", {"x": steps[1:], "y": y[1:]}))


def test_new_data_keep_the_fitted_length_of_a_period(panel, tmp_path):
    bh.ols("y ~ lag(x)", panel, **PANEL).save(tmp_path / "m.json")
    fit = bh.load(tmp_path / "m.json")
    assert_allclose(fit.predict(panel), bh.ols("y ~ x1", panel).predict(panel))
    assert np.isnan(fit.predict({"firm": ["a"] * 3, "t": [0, 2, 4], "x": [1, 2, 3]})).all()
    assert np.isnan(fit.predict(panel.assign(t=np.nan))).all()
    assert_allclose(fit.predict({"lag(x, 1)": 2}), fit.coef[0] + 2 * fit.coef[1])


def test_a_dask_frame_gives_the_same_lags(panel):
    frame = pytest.importorskip("dask.dataframe").from_pandas(panel.reset_index(drop=True), 3)
    fit = bh.ols("y ~ lag(x)", frame, vcov="DK", **PANEL)
    assert_same_fit(fit, bh.ols("y ~ x1", panel, vcov="DK", **PANEL))


def test_the_command_line_fits_and_predicts(panel, tmp_path):
    data, model = str(tmp_path / "panel.csv"), str(tmp_path / "m.json")
    panel.to_csv(data, index=False)
    options = ["--time", "t", "--unit", "firm", "--json", "--save", model]
    shown = CliRunner().invoke(app, ["fit", "y ~ lag(x)", data, *options]).stdout
    expected = bh.ols("y ~ x1", panel)
    assert json.loads(shown)["stats"]["nobs"] == expected.stats.nobs
    predicted = pd.read_csv(io.StringIO(CliRunner().invoke(app, ["predict", model, data]).stdout))
    assert_allclose(predicted["fit"], expected.predict(panel))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, r"lag\(x, 1\) needs to know when .* time="),
        ("y ~ lag(x)", {"unit": "firm"}, "unit= .* needs it"),
        ("y ~ lag(x)", {"time": "t"}, r"More than one row has t = \d+, .* give unit="),
        ("y ~ lag(x)", {"time": "t", "unit": "g"}, r"has t = \d+ and g = [uvw], "),
        ("y ~ lag(x)", {"time": "g"}, "no place in time"),
        ("y ~ lag(x)", {"time": "z"}, "not a whole number of periods apart"),
        ("y ~ lag(x, 40)", PANEL, r"No row has a value of lag\(x, 40\)"),
        ("y ~ lag(x, 0.5)", PANEL, "whole number of periods"),
        ("y ~ diff(scale(x))", PANEL, r"put diff\(\) inside it"),
        ("y ~ log(lag(x, 1:2))", PANEL, "must stand alone"),
    ],
)
def test_what_has_no_one_meaning_is_refused(panel, formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(formula, panel, **options)


def test_rows_that_cannot_be_seen_together_are_refused(panel):
    first, second = (bh.ols("y ~ lag(x)", part, **PANEL) for part in (panel[:150], panel[150:]))
    with pytest.raises(bh.BetahatError, match="Fit all the rows at once"):
        first.update(panel[150:])
    with pytest.raises(bh.BetahatError, match="Fit all the rows at once"):
        bh.merge([first, second])
    with pytest.raises(bh.BetahatError, match="Fit the rows with time="):
        bh.ols("y ~ lag(x)", bh.moments(panel, ["x", "y"]))
    with pytest.raises(bh.BetahatError, match="can be read only once"):
        bh.ols("y ~ lag(x)", iter([panel]), **PANEL)
