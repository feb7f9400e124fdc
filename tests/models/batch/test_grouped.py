import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exact import assert_promise, exact_fit

import betahat as bh

FORMULAS = [
    "price ~ area + age",
    "log(price) ~ poly(area, 2, raw=True) + I(age > 40) + offset(age / 100)",
    "price ~ 0 + area",
    "price ~ 1",
    "price ~ area + town + kind",
    "price ~ area * town",
    "price ~ 0 + town + area:kind",
    "price ~ town * kind",
    "price ~ area + C(age > 30)",
]


def pieces(frame, count=7):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}])
def test_each_group_is_a_fit_of_its_rows_alone(houses, same_as_alone, formula, options):
    houses.loc[[3, 50], "area"], houses.loc[9, "w"] = np.nan, 0
    data = houses.sort_values("town", ascending=False)  # so that levels appear late
    result = bh.grouped(formula, iter(pieces(data)), by="agent", **options)
    assert list(result) == list(range(15))
    for agent, rows in houses.groupby("agent"):
        if "0 + town" not in formula or rows[rows.w > 0].dropna().town.nunique() > 1:
            alone, taken = same_as_alone(result, agent, rows, **options), result[agent]
            assert taken.names == alone.names
            np.testing.assert_allclose(taken.coef, alone.coef, 1e-9, 1e-11)
            np.testing.assert_allclose(taken.stats, alone.stats, 1e-8, 1e-11)


def test_a_group_taken_out_has_its_rows(houses):
    houses.loc[[3, 50, 51], "area"] = np.nan
    houses.index += 1000
    rows, formula = houses[houses.town == "Oslo"], "price ~ area * kind + C(f)"
    taken = bh.grouped(formula, houses, by="town", weights="w")["Oslo"]
    alone = bh.ols(formula, rows, weights="w")
    assert taken.notes == alone.notes
    np.testing.assert_allclose(taken.residuals(), alone.residuals())
    np.testing.assert_allclose(taken.with_vcov("HC3").se, alone.with_vcov("HC3").se)
    pd.testing.assert_frame_equal(taken.anova(3), alone.anova(3))
    pd.testing.assert_frame_equal(taken.diagnostics.influence(), alone.diagnostics.influence())
    more = houses[houses.town == "Bergen"].drop(columns="town")
    np.testing.assert_allclose(taken.update(more).se, alone.update(more).se)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(taken)).se, alone.se)


def test_small_and_collinear_groups_leave_the_others_alone(same_as_alone):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "y"])
    sizes = {"one": 1, "three": 3, "kelvin": 12, "flat": 10, "exact": 10, "gone": 4, "sound": 20}
    data["g"] = np.repeat(list(sizes), list(sizes.values()))
    data.loc[data.g == "kelvin", "b"] = data.a + 273.15
    data.loc[data.g == "flat", "y"] = 0.1
    data.loc[data.g == "exact", "y"] = 2 * data.a
    data.loc[data.g == "gone", "y"] = np.nan
    result = bh.grouped("y ~ a + b", data, by="g")
    for index, name in enumerate(result):
        if name == "gone":
            assert result.nobs[index] == 0 and np.isnan(result.coef[index]).all()
        else:
            same_as_alone(result, index, data[data.g == name])
    notes = " ".join(result.notes)
    for words in "(kelvin)", "(one, three)", "constant in 1 group (flat)", "(exact)", ": gone":
        assert words in notes
    assert np.isnan(result.predict(data[data.g == "gone"])).all()


def test_a_level_that_was_asked_for_as_reference_is_never_replaced(houses, same_as_alone):
    data = houses[(houses.kind == "flat") | (houses.town != "Tromsø")]
    for factor in "C(town, ref='Tromsø')", "C(town, contrast='sum')":
        result = bh.grouped(f"price ~ area + {factor}", data, by="kind")
        same_as_alone(result, 0, data[data.kind == "flat"])
        alone = bh.ols("price ~ area + town", data[data.kind == "house"])
        np.testing.assert_allclose(result.coef[1], [np.nan, alone.coef["area"], np.nan, np.nan])
        np.testing.assert_allclose(result.predict(data)[data.kind == "house"], alone.fitted())
        assert "'Tromsø' in 1 group (house)" in result.notes[0]
    data = houses[(houses.kind == "flat") | (houses.town != "Oslo")]
    result = bh.grouped("price ~ area * C(town, contrast='sum')", data, by="kind")
    same_as_alone(result, 1, data[data.kind == "house"])


def test_keys_keep_their_order_and_types(houses, same_as_alone):
    houses["day"] = pd.Timestamp("2024-01-31") + pd.to_timedelta(houses.f % 2, "D")
    houses["town"] = pd.Categorical(houses.town, ["Tromsø", "unused", "Oslo", "Bergen"])
    houses.loc[5, "town"] = None
    result = bh.grouped("price ~ area", pieces(houses), by=["town", "day"])
    expected = houses.groupby(["town", "day"], observed=True)
    keys = bh.grouped("price ~ area", houses, by=["town", "day"]).keys
    assert list(keys.itertuples(index=False, name=None)) == [key for key, _ in expected]
    for index, (key, rows) in enumerate(expected):
        assert key in result and result[key].stats.nobs == len(rows)
        same_as_alone(result, index, rows)
    assert all(key in result for key in result)
    assert "town (1)" in result.notes[0]


def test_files_give_what_frames_do(houses, tmp_path):
    frame = houses[["agent", "area", "town", "price"]]
    want = bh.grouped("price ~ .", pl.from_pandas(frame), by="agent")
    assert want.names == ["Intercept", "area", "town[Oslo]", "town[Tromsø]"]
    for number, piece in enumerate(pieces(frame, 3)):
        piece.to_csv(tmp_path / f"{number}.csv", index=False)
    got = bh.grouped("price ~ .", tmp_path / "*.csv", by="agent")
    assert got.keys.equals(want.keys)
    np.testing.assert_allclose(got.se, want.se, 1e-12)
    np.testing.assert_allclose(got[7].residuals(), want[7].residuals(), 1e-9)


def test_dask_gives_what_pandas_does(houses):
    frame = pytest.importorskip("dask.dataframe").from_pandas(houses, npartitions=4)
    got, want = (bh.grouped("price ~ area + town", d, by=["kind", "f"]) for d in (frame, houses))
    np.testing.assert_allclose(got.se, want.se, 1e-12)
    np.testing.assert_allclose(got.predict(frame).compute(), want.predict(houses), 1e-12)
    got, want = (bh.rolling("price ~ area", d, 9, by="kind") for d in (frame, houses))
    np.testing.assert_allclose(got.predicted, want.predicted, 1e-12)


def test_predictions_use_the_group_of_each_row(houses):
    formula = "price ~ log(area) + town + offset(age)"
    data = houses[(houses.kind == "flat") | (houses.town != "Bergen")]
    result, new = bh.grouped(formula, data, by="kind"), houses.drop(columns="price")
    new.loc[0, "kind"], new.loc[1, "area"] = None, np.nan
    want = pd.Series(np.nan, new.index)
    for kind, rows in data.groupby("kind"):
        own = new[(new.kind == kind) & new.town.isin(rows.town)]
        want[own.index] = bh.ols(formula, rows).predict(own)
    np.testing.assert_allclose(result.predict(new), want, 1e-12)
    for change, words in [({"kind": "barn"}, "kind = 'barn'"), ({"town": "Bodø"}, "town = 'Bodø'")]:
        with pytest.raises(bh.BetahatError, match=words):
            result.predict(houses.assign(**change))


def test_many_rows_keep_the_promise_beside_a_spike_in_both_variables():
    rng, n = np.random.default_rng(3), 120_000
    g, t, x = rng.integers(0, 3000, n), 1.7e9 + rng.permutation(n), rng.normal(size=n)
    x[np.flatnonzero(g == 5)[0]] = 1e12
    twin, y = x + 1e-7 * rng.normal(size=n) + (g == 5) * (t % 7 - x), 2 * x + rng.normal(size=n)
    result = bh.grouped("y ~ t + x + twin", {"g": g, "t": t, "x": x, "twin": twin, "y": y}, "g")
    for group in 0, 5, 2999:
        exact = exact_fit(np.column_stack([t, x, twin])[g == group], y[g == group])
        assert_promise(exact._replace(coef=result.coef[group], se=result.se[group]), exact)
        assert_promise(result[group], exact)


def test_several_responses_gain_a_last_axis(houses):
    both = bh.grouped("price + rent ~ area", houses, by="town")
    rent = bh.grouped("rent ~ area", houses, by="town")
    for name in "coef", "se", "p", "r2", "sigma":
        np.testing.assert_allclose(getattr(both, name)[..., 1], getattr(rent, name))
    np.testing.assert_allclose(both.predict(houses)[:, 1], rent.predict(houses))
    np.testing.assert_allclose(both.table().query("response == 'rent'").coef, rent.table().coef)
    assert both["Oslo"].responses == ["price", "rent"]


def test_tables_json_and_summaries_hold_the_same_figures(houses):
    houses["term"] = houses.town.replace({"Oslo": "<b>\x1b$"})
    result = bh.grouped("price ~ area", houses, by="term")
    table, alone = result.table(0.9), result["Bergen"].table(0.9)
    columns = ["term", "coef", "se", "t", "p", "conf_lo", "conf_hi"]
    pd.testing.assert_frame_equal(
        table.query("term_ == 'Bergen'").reset_index()[columns], alone[columns]
    )
    np.testing.assert_array_equal(result.table(wide=True).se_area, result.se[:, 1])
    np.testing.assert_array_equal(result.confint(0.9)[..., 0].ravel(), table.conf_lo)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["coef"] == result.coef.tolist()
    assert "\x1b" not in str(result) and "<b>" not in result._repr_html_()
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    wide = str(bh.grouped("price ~ area * town + age", houses, by="agent"))
    assert max(map(len, wide.splitlines())) <= 80 and "area:town[Oslo]" in wide


@pytest.mark.parametrize(
    ("formula", "by", "words"),
    [
        ("price ~ area", "twon", "Did you mean 'town'"),
        ("price ~ area", [], "by= names"),
        ("price ~ log(age - age)", "town", "no finite value"),
        ("price ~ I(area * 1e200)", "town", "Rescale"),
        ("price ~ C(area) * age * w * f", "town", "take 500"),
    ],
)
def test_bad_input_is_refused_by_name(houses, formula, by, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.grouped(formula, houses, by=by)


def test_small_jobs_do_not_load_numba(galton):
    calls = f"bh.grouped(f, {str(galton)!r}, 'family'); bh.rolling(f, {str(galton)!r}, 50)"
    start = "import sys, betahat as bh; f = 'height ~ father'"
    code = f"{start}; {calls}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_group_is_found_by_its_period():
    months = pd.period_range("2020-01", periods=2, freq="M").repeat([3, 4])
    data = pd.DataFrame({"month": months, "x": range(7), "y": [1, 3, 2, 5, 4, 7, 9]})
    assert bh.grouped("y ~ x", data, by="month")[months[-1]].stats.nobs == 4
