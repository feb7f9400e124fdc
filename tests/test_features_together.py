"""Lags, conditions, indicators, absorbed effects and groups keep their meaning when combined."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

PANEL = {"time": "t", "unit": "firm"}


@pytest.fixture(scope="module")
def panel():
    """Twelve firms in ten months. `z`, `g` and `day` have gaps."""
    rng = np.random.default_rng(0)
    firm, t = np.divmod(np.arange(120), 10)
    month = pd.date_range("2023-01-01", periods=10, freq="MS")[t]
    frame = pd.DataFrame({"firm": firm, "t": t, "month": month, "day": month})
    frame = frame.assign(x=rng.uniform(1, 5, 120), y=rng.normal(size=120), z=rng.normal(size=120))
    frame["g"] = rng.choice(list("uvw"), 120)
    for name in "z", "g", "day":
        frame[name] = frame[name].mask(rng.random(120) < 0.2)
    return frame


def test_a_lag_in_new_data_does_not_reach_across_skipped_dates(panel, tmp_path):
    bh.ols("y ~ lag(x)", panel, time="month", unit="firm").save(tmp_path / "model.json")
    fit, days = bh.load(tmp_path / "model.json"), ["2024-01-01", "2024-03-01", "2024-04-02"]
    new = {"firm": [1, 1, 1], "month": pd.to_datetime(days), "x": [1.0, 2.0, 3.0]}
    assert_allclose(fit.predict(new), [np.nan, np.nan, fit.coef[0] + 2 * fit.coef[1]])


def test_a_prediction_that_lacks_times_says_how_to_name_the_lags(panel):
    fit = bh.ols("y ~ x + lag(x)", panel, **PANEL)
    with pytest.raises(bh.BetahatError, match=r"as 'lag\(x, 1\)'"):
        fit.predict({"x": 1.0, "lag(x)": 2.0})


@pytest.mark.parametrize("test", ["g %in% ['u']", "is.na(z)"])
def test_a_lag_never_makes_up_a_value_for_the_first_period(panel, test):
    with pytest.raises(bh.BetahatError, match="inside it"):
        bh.ols(f"y ~ lag({test})", panel, **PANEL)


def test_differences_of_a_very_high_order_are_refused_before_they_multiply_out(panel):
    with pytest.raises(bh.BetahatError, match="holds too much"):
        bh.ols("y ~ " + "diff(" * 30 + "x" + ")" * 30, panel, **PANEL)


@pytest.mark.parametrize("name", ["z", "g", "day"])
def test_is_na_chooses_rows_and_makes_an_indicator(panel, name):
    lacks = panel[name].isna()
    kept = bh.ols("y ~ x", panel, where=f"!is.na({name})")
    assert_allclose(kept.coef, bh.ols("y ~ x", panel[~lacks]).coef)
    fit = bh.ols(f"y ~ x + is.na({name})", panel)
    assert fit.names[-1] == f"is.na({name})"
    assert_allclose(fit.coef, bh.ols("y ~ x + lacks", panel.assign(lacks=lacks)).coef)


def test_is_na_fills_gaps_in_fitting_and_predicting(panel):
    fit = bh.ols("y ~ ifelse(is.na(z), 0, z) + is.na(z)", panel)
    by_hand = bh.ols("y ~ z + lacks", panel.assign(z=panel.z.fillna(0), lacks=panel.z.isna()))
    assert_allclose(fit.coef, by_hand.coef)
    assert_allclose(fit.predict(panel), by_hand.fitted())


@pytest.mark.parametrize("where", ["is.na()", "is.na('z')", "is.na(" * 30 + "z" + ")" * 30])
def test_is_na_needs_a_column(panel, where):
    with pytest.raises(bh.BetahatError, match="needs one column"):
        bh.ols("y ~ x", panel, where=where)


def test_a_logarithm_has_no_slope_outside_its_domain(panel):
    fit = bh.ols("y ~ log(x)", panel)
    assert_allclose(fit.marginal_effects(at={"x": [-1, 2]}).estimate, [np.nan, fit.coef[1] / 2])


def test_a_pattern_takes_a_factor_whose_name_holds_an_operator(panel):
    fit = bh.ols("y ~ i(t - 4, x, ref=-1)", panel)
    assert fit.test("t - 4[<-1]:x").p == pytest.approx(
        bh.ols("y ~ i(t, x, ref=3)", panel).test("t[<3]:x").p
    )


def test_the_name_of_a_term_is_pointed_to_its_pattern(panel):
    with pytest.raises(bh.BetahatError, match=r"write 'g\[\*\]'"):
        bh.ols("y ~ g", panel).test("g")


@pytest.mark.parametrize(("late", "noted"), [(1, True), (3, False)])
def test_a_note_names_an_event_time_that_few_clusters_reach(panel, late, noted):
    start = np.where(panel.firm < late, 6, 5)
    events = panel.assign(e=np.where(panel.firm < 8, panel.t - start, -99))
    fit = bh.ols("y ~ i(e, ref=[-1, -99]) | firm + t", events, cluster="firm")
    apart = [note for note in fit.notes if "apart" in note]
    assert ["e[-6] sets only 1 cluster" in note for note in apart] == [True] * noted


def test_dates_in_text_may_be_an_absorbed_slope(panel):
    formula, text = "y ~ x | firm[month] + month", panel.assign(month=panel.month.astype(str))
    assert_allclose(bh.ols(formula, text).predict(text), bh.ols(formula, panel).fitted())


def test_means_of_an_absorbed_factor_are_refused_for_that_reason(panel):
    with pytest.raises(bh.BetahatError, match="firm is absorbed"):
        bh.ols("y ~ x | firm", panel).marginal_means("firm")


def test_a_level_without_a_slope_is_predicted_only_where_it_was_seen(panel):
    fit = bh.ols("y ~ x | firm[t]", panel.assign(t=panel.t.where(panel.firm > 0, 3)))
    lacks = (panel.firm == 0) & (panel.t != 3)
    assert_array_equal(np.isnan(fit.predict(panel, unseen="nan")), lacks)


@pytest.mark.parametrize("formula", ["y ~ x + C(t)", "y ~ x | t"])
def test_groups_give_nan_for_what_they_never_saw(panel, formula):
    data = panel.assign(third=panel.firm % 3)
    seen = (data.third < 2) & (data.t < 9)
    fits = bh.grouped(formula, data[seen], by="third")
    predicted = fits.predict(data, unseen="nan")
    assert_array_equal(np.isfinite(predicted), seen)
    assert_allclose(predicted[seen], fits.fitted())
    for unseen in "error", "average":
        with pytest.raises(bh.BetahatError, match="'nan'"):
            fits.predict(data, unseen=unseen)


def test_short_spellings_of_errors(panel):
    long = bh.grouped("y ~ x", panel, by="g", vcov=bh.cluster("firm"))
    assert_allclose(bh.grouped("y ~ x", panel, by="g", cluster="firm").se, long.se)
    fit = bh.ols("y ~ x", panel, **PANEL)
    assert_allclose(fit.with_vcov("NW").se, fit.with_vcov(bh.hac()).se)


def test_the_command_prints_means_to_the_digits_of_their_errors(panel, tmp_path):
    panel.assign(y=panel.y + 5000).to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["fit", "y ~ g", str(tmp_path / "rows.csv"), "--means", "g"]
    last = CliRunner().invoke(app, arguments).stdout.splitlines()[-1].split()
    assert float(last[1]) == pytest.approx(5000 + panel.y[panel.g == "w"].mean(), abs=0.01)
