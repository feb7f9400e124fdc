"""A formula means what was typed, or is refused with the spelling that does."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(120, 4)), columns=["y", "x", "z", "w"])
    rows = rows.assign(a=rng.random(120) < 0.4, b=rng.random(120) < 0.3)
    rows = rows.assign(id=np.repeat(range(20), 6), t=np.tile(range(6), 20))
    arm = np.where(rows.id % 3, "new", "control")
    return rows.assign(treat=(rows.id % 3 > 0) * 1, arm=arm, g=rng.choice(list("pqr"), 120))


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y - w ~ x - w", "I(x - w)"),
        ("y ~ x:treat + x:(1-treat)", "I(1 - treat)"),
        ("y ~ x:(treat - 1)", "I(treat - 1)"),
        ("y ~ w + (x - w)", "I(x - w)"),
        ("y ~ . + log(x) - log(z)", "I(log(x) - log(z))"),
        ("y ~ x - offset(z)", "offset(-x)"),
        ("y ~ x | id - t", "add a column to the data"),
    ],
)
def test_a_minus_that_removes_nothing_is_refused(data, formula, spelling):
    with pytest.raises(bh.BetahatError, match=re.escape(spelling)):
        bh.ols(formula, data)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ x - 1", ["x"]),
        ("y ~ x * z - z", ["Intercept", "x", "x:z"]),
        ("y ~ . - z", ["Intercept", "x"]),
        ("abs(y) ~ . - y - z", ["Intercept", "x"]),
    ],
)
def test_real_removals_stay(data, formula, names):
    assert list(bh.ols(formula, data[["y", "x", "z"]]).names) == names


@pytest.mark.parametrize(
    "right",
    ["x + t | id + t", "x + C(t) | id + t", "x*t | id*t", "x + t | . - x + id", "x | log(t)"],
)
def test_instruments_after_the_bar_are_refused(data, right):
    with pytest.raises(bh.BetahatError, match="instruments"):
        bh.ols(f"y ~ {right}", data)


@pytest.mark.parametrize("right", ["x:g | g", "x * g | g + t", "x + t | id:g"])
def test_an_absorbed_column_may_be_in_an_interaction(data, right):
    assert np.isfinite(bh.ols(f"y ~ {right}", data).coef[0])


@pytest.mark.parametrize(
    ("term", "reference"),
    [("C(t, ref=2):treat", 2), ("C(t):treat", 0), ("C(t, ref=3):arm", 3), ("arm:C(t, ref=3)", 3)],
)
def test_an_event_study_leaves_out_its_reference_period(data, tmp_path, term, reference):
    data = data.assign(region=(data.id // 2).where(data.id > 0))
    fit = bh.ols(f"y ~ {term} | id + t", data).with_vcov(bh.cluster("region"))
    dummies = " + ".join(f"I((t == {t}) * treat)" for t in range(6) if t != reference)
    by_hand = bh.ols(f"y ~ {dummies} | id + t", data, vcov=bh.cluster("region"))
    assert not any(f"t[{reference}]" in name for name in fit.names)
    assert_allclose(fit.coef, by_hand.coef)
    assert_allclose(fit.se, by_hand.se)
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert loaded.names == fit.names
    assert_allclose(loaded.predict(data[6:]), by_hand.predict(data[6:]))


def test_no_slope_that_can_be_estimated_is_left_out(data):
    fit = bh.ols("y ~ C(t, ref=2):x | id + t", data)
    assert_allclose(fit.coef, smf.ols("y ~ C(id) + C(t) + C(t):x", data).fit().params[-6:])
    assert any("ref= has no effect" in note for note in fit.notes)


@pytest.mark.parametrize("condition", ["x > 0 & w > 0", "x > 0 | w > 0", "!(g == 'p' | w > 0)"])
def test_conditions_follow_three_valued_logic(data, condition):
    rng = np.random.default_rng(1)
    data = data.assign(**{name: data[name].mask(rng.random(120) < 0.2) for name in "xwg"})
    data.loc[:9, "z"] = np.nan
    x, w, g = pl.col("x") > 0, pl.col("w") > 0, pl.col("g") == "p"
    truth = ~(g | w) if "g" in condition else x & w if "&" in condition else x | w
    known = pl.from_pandas(data).with_columns(truth=truth)
    fit, by_hand = bh.ols(f"y ~ z + I({condition})", data), bh.ols("y ~ z + truth", known)
    assert_allclose(fit.coef, by_hand.coef)
    assert_allclose(fit.predict(data), by_hand.predict(known))
    assert_allclose(fit.with_vcov("HC3").se, by_hand.with_vcov("HC3").se)
    lacking = known.filter(pl.col("truth").is_null() & pl.col("w").is_null()).height
    assert f"w ({lacking})" in fit.notes[0]
    assert f"Left out {120 - by_hand.stats.nobs} of" in fit.notes[0]


def test_a_column_that_is_also_used_outside_a_condition_must_be_present(data):
    data = data.assign(w=data.w.where(data.x > 0))
    assert bh.ols("y ~ w + I(x > 0 & w > 0)", data).stats.nobs == data.w.count()
    assert bh.ols("y ~ C(x > 0 & w > 0)", data).stats.nobs == len(data)


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
@pytest.mark.parametrize(
    "right", ["A * B", "A * x", "A * B * x", "A * g + B", "x + x:A", "Z * g * x"]
)
def test_type_3_treats_booleans_as_factors(data, right, vcov):
    def table(spelling):
        columns = {"A": "a", "B": "b", "Z": "I(z > 0)"}
        terms = re.sub("[ABZ]", lambda found: spelling.format(columns[found[0]]), right)
        return bh.ols(f"y ~ {terms}", data, vcov=vcov).anova(3)

    assert_allclose(table("{}")["f"], table("C({})")["f"])


@pytest.mark.parametrize("outer", ["a", "`a b`", "I(z > 0)", "(z > 0)"])
def test_nesting_in_a_boolean_gives_a_slope_for_each_group(data, outer):
    data = data.assign(a=data.z > 0, **{"a b": data.z > 0})
    expected = smf.ols("y ~ C(a)/x", data).fit().params
    assert_allclose(bh.ols(f"y ~ {outer}/x", data).coef, expected)


def test_booleans_are_otherwise_one_or_zero(data):
    for right in "a * x", "x:a", "0 + a", "a:b | id":
        fit, numbers = (
            bh.ols(f"y ~ {right}", d) for d in (data, data.astype({"a": int, "b": int}))
        )
        assert fit.names == numbers.names
        assert_allclose(fit.coef, numbers.coef)


def hourly(zone, start="2024-03-30"):
    times = pd.date_range(start, periods=72, freq="h", tz=zone)
    return pd.DataFrame({"y": np.random.default_rng(0).normal(size=72), "day": times})


@pytest.mark.parametrize(
    ("zone", "start", "written", "instant"),
    [
        ("Asia/Tokyo", "2024-03-30", "2024-03-31", "2024-03-30T15:00Z"),
        ("Europe/Oslo", "2024-03-30", "2024-03-31 12:00", "2024-03-31T10:00Z"),
        ("Europe/Oslo", "2024-03-30", "2024-03-31T12:00Z", "2024-03-31T12:00Z"),
        ("Europe/Oslo", "2024-03-30", "2024-03-31T12:00-05:00", "2024-03-31T17:00Z"),
        ("America/Sao_Paulo", "2018-11-03", "2018-11-04", "2018-11-04T03:00Z"),  # had no midnight
    ],
)
def test_a_date_is_in_the_zone_of_its_column(tmp_path, zone, start, written, instant):
    rows = hourly(zone, start)
    expected = bh.ols("y ~ after", rows.assign(after=rows.day >= pd.Timestamp(instant)))
    bh.ols(f"y ~ I(day >= '{written}')", rows).save(tmp_path / "model.json")
    fit = bh.load(tmp_path / "model.json")
    assert_allclose(fit.coef, expected.coef)
    elsewhere = rows.assign(day=rows.day.dt.tz_convert("UTC"))
    assert_allclose(fit.predict(elsewhere), expected.fitted())


def test_one_date_is_another_instant_for_each_zone():
    rows = hourly("Asia/Tokyo").assign(utc=lambda d: d.day.dt.tz_convert("UTC"))
    fit = bh.ols("y ~ I(day >= '2024-03-31') + I(utc >= '2024-03-31')", rows)
    by_hand = rows.assign(a=rows.day >= "2024-03-31", b=rows.utc >= "2024-03-31")
    assert_allclose(fit.coef, bh.ols("y ~ a + b", by_hand).coef)


def test_a_date_that_is_no_one_instant_is_refused(tmp_path):
    rows = hourly("Europe/Oslo")
    with pytest.raises(bh.BetahatError, match="skip or repeat"):
        bh.ols("y ~ I(day >= '2024-03-31 02:30')", rows)
    rows.to_csv(path := tmp_path / "offsets.csv", index=False)
    with pytest.raises(bh.BetahatError, match=r"zone.*2024-04-01T00:00:00\+"):
        bh.ols("y ~ I(day >= '2024-04-01')", path)
    fit = bh.ols("y ~ I(day >= '2024-04-01T00:00:00+02:00')", path)
    assert_allclose(fit.coef, bh.ols("y ~ I(day >= '2024-04-01')", rows).coef)


@pytest.mark.parametrize(
    ("comparison", "advice"),
    [
        ("day > 2024", "'2024-01-01'"),
        ("20240331 < day", "'2024-03-31'"),
        ("day + 1 > 2024-03-31", "'2024-03-31'"),
        ("day > '20240331'", "write a date as"),
        ("day > y", "difference of dates"),
        ("day > wait", "difference of dates"),
        ("y > '2024-03-31'", "with a number"),
        ("wait > '2024-03-31'", "with a number"),
        ("day - start > '2024-03-31'", "with a number"),
    ],
)
def test_dates_are_compared_only_with_dates(comparison, advice):
    rows = hourly(None).assign(start=lambda d: d.day[0], wait=lambda d: d.day - d.start)
    with pytest.raises(bh.BetahatError, match=advice):
        bh.ols(f"y ~ I({comparison})", rows)


@pytest.mark.parametrize("comparison", ["day - start > 1", "wait > 1", "day > start + 1"])
def test_durations_are_compared_with_days(comparison):
    rows = hourly(None).assign(start=lambda d: d.day[0], wait=lambda d: d.day - d.start)
    expected = bh.ols("y ~ late", rows.assign(late=rows.index > 24))
    assert_allclose(bh.ols(f"y ~ I({comparison})", rows).coef, expected.coef)


def test_a_note_says_what_each_response_lost_to_the_others(data):
    rng = np.random.default_rng(1)
    data = data.assign(**{name: data[name].mask(rng.random(120) < 0.2) for name in "yzx"})
    notes = " ".join(bh.ols("y + z + exp(w) ~ x", data, weights="t").notes)
    shared = len(data[data.t > 0].dropna())
    for response in "y", "z", "exp(w)":
        alone = bh.ols(f"{response} ~ x", data, weights="t").stats.nobs
        assert f"{response} lost {alone - shared} rows" in notes


def test_what_responses_lost_adds_up_and_is_saved(data, tmp_path):
    data = data.assign(z=data.z.where(data.t > 0))
    bh.ols("y + z ~ x", data[:60]).update(data[60:]).save(tmp_path / "model.json")
    assert "y lost 20 rows" in " ".join(bh.load(tmp_path / "model.json").notes)


def test_a_reference_level_goes_where_other_terms_span_the_margin(data, tmp_path):
    formula = "y ~ C(id) + C(t) + C(t, ref=2):treat"
    fit, absorbed = bh.ols(formula, data), bh.ols("y ~ C(t, ref=2):treat | id + t", data)
    assert fit.names[-5:] == absorbed.names
    assert_allclose(fit.coef[-5:], absorbed.coef)
    assert_allclose(
        fit.diagnostics.reset().p, bh.ols("y ~ C(id) + C(t):C(treat)", data).diagnostics.reset().p
    )
    fit.save(tmp_path / "model.json")
    switching = data.assign(treat=data.a * 1)
    updated = bh.load(tmp_path / "model.json").update(switching)
    assert_allclose(updated.coef, bh.ols(formula, pd.concat([data, switching])).coef)


def test_moments_give_a_condition_its_rows_or_refuse(data):
    data, condition = data.assign(w=data.w.where(data.x > 0)), "I(x > 0 & w > 0)"
    held = bh.moments(data, columns=["y", condition])
    assert bh.ols(f"y ~ {condition}", held).stats.nobs == len(data)
    with pytest.raises(bh.BetahatError, match="may be known where w is missing"):
        bh.ols(f"y ~ {condition}", bh.moments(data, columns=["y", "w", condition]))
