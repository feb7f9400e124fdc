"""An absorbed fit offers what the fit with dummies does, with the same figures."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat._models.absorbed import model as absorbed_model

# Each set of absorbed effects, and the same as terms with coefficients.
DUMMIES = {
    "firm": "C(firm)",
    "firm + year": "C(firm) + C(year)",
    "firm + year + shop": "C(firm) + C(year) + C(shop)",
    "firm[year]": "C(firm) * I(year - 2005)",
    "firm[year] + year": "C(firm) * I(year - 2005) + C(year)",
    "firm + year + shop[u]": "C(firm) + C(year) + C(shop) * u",
    "firm[year, year**2] + shop[u]": "C(firm) * poly(year, 2) + C(shop) * u",
}


def panel(seed=0, firms=12, years=10):
    rng = np.random.default_rng(seed)
    n = firms * years
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "u", "y"])
    data["firm"], data["year"] = np.arange(n) // years, 2000 + np.arange(n) % years
    data["shop"], data["g"] = rng.choice(list("abcd"), n), rng.choice(list("pqr"), n)
    data["w"], data["f"] = rng.uniform(0.3, 3, n), rng.integers(1, 3, n)
    data["x"] += data.firm % 3
    data["y"] += data.x + data.firm % 4 * (data.year - 2003) / 3
    return data[rng.random(n) < 0.9].reset_index(drop=True)


def both(effects, data, right="x + z * g", **options):
    pieces = [data[:37], data[37:]]
    fit = bh.ols(f"y ~ {right} | {effects}", pieces, **options)
    return fit, bh.ols(f"y ~ {DUMMIES[effects]} + {right}", data, **options)


def assert_same_slopes(fit, want):
    assert_allclose([*fit.coef, *fit.se], [*want.coef[fit.names], *want.se[fit.names]], rtol=1e-9)
    assert_allclose(fit.stats[:5], want.stats[:5], rtol=1e-10)


@pytest.mark.parametrize("effects", DUMMIES)
@pytest.mark.parametrize("weights", [{}, {"weights": "w", "freq": "f"}])
def test_errors_intervals_and_diagnostics_equal_those_with_dummies(effects, weights):
    data = panel()
    data.loc[5, "x"] = np.nan
    fit, want = both(effects, data, **weights)
    for vcov in "iid", "HC1", "HC2", "HC3":
        assert_same_slopes(fit.with_vcov(vcov), want.with_vcov(vcov))
    new = data.assign(x=data.x + 1, u=data.u / 2)
    found, wanted = (f.predict_interval(new).iloc[:, :6] for f in (fit, want))
    assert_allclose(found, wanted, rtol=1e-8)
    ours, theirs = fit.diagnostics, want.diagnostics
    assert_allclose(ours.influence(), theirs.influence(), rtol=1e-7)
    assert_allclose(ours.dfbetas(), theirs.dfbetas()[fit.names], rtol=1e-7)
    assert ours.press() == pytest.approx(theirs.press(), rel=1e-9)
    assert ours.verdict.press == pytest.approx(theirs.press(), rel=1e-9)
    inflations = [d.vif().set_index("term").gvif for d in (ours, theirs)]
    assert_allclose(inflations[0], inflations[1][inflations[0].index], rtol=1e-8)
    for test in "breusch_pagan", "reset", "jarque_bera", *["durbin_watson"] * (not weights):
        found, wanted = getattr(ours, test)(), getattr(theirs, test)()
        assert (found.stat, found.df) == (pytest.approx(wanted.stat, rel=1e-8), wanted.df)
    assert ours.white(fitted=True).stat == pytest.approx(theirs.white(fitted=True).stat)


def test_singletons_leave_the_leverages_of_other_rows_alone():
    data = panel(1)
    more = pd.concat([data, data[:3].assign(firm=[90, 91, 92])], ignore_index=True)
    for effects in "firm", "firm + year", "firm[year] + year":
        fit, want = both(effects, more, vcov="iid")[0], both(effects, data)[1]
        assert_same_slopes(fit.with_vcov("HC3"), want.with_vcov("HC3"))
        assert_allclose(fit.diagnostics.influence(), want.diagnostics.influence(), rtol=1e-7)
        found, wanted = (f.predict_interval(more).se_fit for f in both(effects, more))
        assert_allclose(found, wanted, rtol=1e-8)


def test_the_verdict_finds_a_planted_fault_and_no_other_in_a_short_panel():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"firm": np.arange(3000) // 3, "x": rng.normal(size=3000)})
    data["y"] = data.x + data.firm % 7 + rng.normal(size=3000)
    assert not bh.ols("y ~ x | firm", data).diagnostics.verdict.findings
    curved = bh.ols("y ~ x | firm", data.assign(y=data.y + data.x**2 / 3))
    assert curved.diagnostics.verdict.findings[0].check == "curvature"


def test_without_exact_leverages_the_other_checks_remain(monkeypatch, tmp_path):
    monkeypatch.setattr(absorbed_model, "_MOST_LEVERAGE_CELLS", 10)
    fit, want = both("firm + year", panel(), "x")
    for action in fit.diagnostics.influence, fit.diagnostics.press, lambda: fit.with_vcov("HC3"):
        with pytest.raises(bh.BetahatError, match="exact leverages"):
            action()
    assert fit.diagnostics.reset().stat == pytest.approx(want.diagnostics.reset().stat)
    assert "Influence was not checked" in " ".join(fit.diagnostics.verdict.remarks)
    fit.report(tmp_path / "report.html")
    assert "within transformation" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("effects", ["firm", "firm:shop", "firm[year]"])
@pytest.mark.parametrize("weights", [{}, {"weights": "w", "freq": "f"}])
def test_updating_and_merging_equal_one_fit_of_all_the_rows(effects, weights, tmp_path):
    data = panel(3, firms=30, years=6).sample(frac=1, random_state=0)
    data.loc[data.index[:60], "g"] = data.g[:60].replace("p", "q")  # The baseline comes late.
    first, second = data[:60], data[60:]
    formula = f"y + u ~ poly(x, 2) + z * g | {effects}"
    if weights:  # Weighted rows cannot learn poly() again.
        formula = formula.replace("poly(x, 2)", "x")
    want, fit = (bh.ols(formula, rows, **weights) for rows in (data, first))
    assert any("singleton" in note for note in fit.notes)
    fit.save(tmp_path / "first.json")
    other = bh.ols(formula.replace("y + u", "u + y").replace("z * g", "g * z"), second, **weights)
    for found in (
        fit.update(second),
        bh.load(tmp_path / "first.json").update(second[:1]).update(second[1:]),
        bh.merge([tmp_path / "first.json", pickle.loads(pickle.dumps(other))]),
    ):
        assert_allclose([found.coef, found.se], [want.coef, want.se], rtol=1e-10)
        assert_allclose(found["y"].stats, want["y"].stats, rtol=1e-10)
        intervals = (pd.DataFrame(dict(f["y"].predict_interval(data))) for f in (found, want))
        assert_allclose(*(table.astype(float) for table in intervals), rtol=1e-9)
    robust = fit.update(second, vcov="HC3")
    assert_allclose(robust.se, want.with_vcov("HC3").se, rtol=1e-9)


def test_what_cannot_be_done_says_why():
    data = panel()
    one, two = (bh.ols(f"y ~ x | {effects}", data) for effects in ("firm", "firm + year"))
    for action, reason in [
        (lambda: two.update(data), "several absorbed effects"),
        (lambda: bh.merge([one, bh.ols("y ~ x | shop", data)]), "absorbed effect firm"),
        (lambda: bh.merge([one, bh.ols("y ~ x", data)]), "absorbed effect firm"),
        (lambda: pickle.loads(pickle.dumps(two)).predict_interval(data), "saved without"),
        (lambda: one.with_vcov("HC1").predict_interval(data), "with_vcov"),
        (one.diagnostics.breusch_godfrey, "correlates"),
        (lambda: bh.ols("y ~ x | firm[shop]", data), "numbers or dates"),
        (lambda: bh.ols("y ~ x | firm[[year]]", data), "single brackets"),
        (lambda: bh.ols("y ~ x | firm[t]", data.assign(t=data.year + 2**60)), "too far from 0"),
        (lambda: bh.ols("y ~ x | firm[poly(year, 2)]", data), "arithmetic"),
    ]:
        with pytest.raises(bh.BetahatError, match=reason):
            action()


def test_an_update_refuses_another_spelling_of_an_absorbed_level(tmp_path):
    data = panel()
    data[:60].to_csv(tmp_path / "a.csv")
    data[60:].assign(shop=data.shop.str.upper()).to_csv(tmp_path / "b.csv")
    with pytest.raises(bh.BetahatError, match="spelt in two ways"):
        bh.ols("y ~ x | shop", tmp_path / "a.csv").update(tmp_path / "b.csv")


def test_a_model_saved_without_its_sums_predicts_but_does_not_update(monkeypatch, tmp_path):
    monkeypatch.setattr("betahat._store.absorbed._MOST_SAVED_SUMS", 0)
    data, path = panel(), tmp_path / "model.json"
    fit = bh.ols("y ~ x | firm[year]", data)
    fit.save(path)
    assert json.loads(path.read_text())["absorbed"]["sums"] is None
    assert_allclose(bh.load(path).predict(data), fit.fitted())
    with pytest.raises(bh.BetahatError, match="saved without the sums"):
        bh.load(path).update(data)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_explanation_is_that_of_the_demeaned_columns(weights):
    data = panel()
    w, columns = data[weights] if weights else data.w**0, data[["x", "z", "y"]]
    sums = columns.mul(w, axis=0).groupby(data.firm).transform("sum")
    within = columns - sums.div(w.groupby(data.firm).transform("sum"), axis=0)
    want = bh.ols("y ~ x + z", within.assign(w=w), weights=weights).explain().values
    fit = bh.ols("y ~ x + z | firm", data, weights=weights)
    found = fit.explain().values
    for step, key in ("standardised", "b"), ("slopes", "slope"), ("errors", "vif"):
        assert found[step][key] == pytest.approx(want[step][key])
    assert found["within"]["sd"] == pytest.approx(want["moments"]["sd"])
    assert f"k = {2 + data.firm.nunique()} coefficients" in str(fit.explain())


def test_slopes_that_a_level_cannot_have_cost_no_degrees_of_freedom():
    data = panel(4)
    data.loc[data.firm == 0, "year"] = 2004
    data = data[(data.firm != 1) | (data.groupby("firm").cumcount() < 2)]
    for effects in "firm[year]", "firm[year] + year":
        fit, want = both(effects, data, "x")
        assert_same_slopes(fit, want)
        assert_allclose(fit.predict(data), want.fitted())
        # Firm 1 has a leverage of 1, and no bearing on the slope.
        others = both(effects, data[data.firm != 1], "x", vcov="HC3")[1]
        assert fit.with_vcov("HC3").se["x"] == pytest.approx(others.se["x"], rel=1e-9)
        with pytest.raises(bh.BetahatError, match="too few distinct values"):
            fit.predict({"x": 0, "firm": 0, "year": 2005})
    table = fit.fixed_effects()
    assert list(table[table.coef.isna()].iloc[0][:2]) == ["firm[year]", "0"]


def test_the_table_of_effects_adds_up_to_the_fitted_values():
    data = panel(5)
    fit = bh.ols("y ~ x | firm[year, z] + shop[u] + year", data)
    loaded = pickle.loads(pickle.dumps(fit))
    coef = fit.fixed_effects().set_index(["effect", "level"]).coef
    total = fit.coef["x"] * data.x
    for effect in coef.index.unique("effect"):
        factor, _, variable = effect.rstrip("]").partition("[")
        total += data[factor].astype(str).map(coef[effect]) * data.get(variable, 1)
    assert_allclose([fit.fitted(), loaded.predict(data)], [total, total], atol=1e-9)


@pytest.mark.parametrize("others", ["", " + shop"])
@pytest.mark.parametrize("origin", [2000, 1_700_000_000])
def test_slopes_keep_their_digits_far_from_zero(others, origin):
    data = panel(6, firms=4)
    data = data.assign(t=data.year - 2000 + origin, y=data.y + 1e7 * data.firm * (data.year - 2000))
    want = bh.ols(f"y ~ x + C(firm) * I(year - 2005){others}", data)
    fit = bh.ols(f"y ~ x + I(year - 2005) | firm[t]{others}", [data[:15], data[15:]])
    assert np.isnan(fit.coef[1])
    assert_allclose([fit.coef[0], fit.se[0]], [want.coef["x"], want.se["x"]], rtol=1e-11)
    assert_allclose(fit.residuals(), want.residuals(), atol=1e-9)


def test_clustered_errors_count_every_slope_but_no_nested_intercept():
    data = panel(7)
    fit, want = both("firm[year] + year", data, "x", vcov=bh.cluster("firm"))
    n, counted = len(data), 1 + data.firm.nunique() + data.year.nunique()
    assert fit.se["x"] ** 2 * (n - counted) == pytest.approx(
        want.se["x"] ** 2 * want.stats.df_resid
    )


@pytest.mark.parametrize("most_dense", [70, 0])
def test_trends_beside_many_other_effects(most_dense, monkeypatch):
    """Each shop's years span its firms' mean trend. With too many levels that is not counted."""
    monkeypatch.setattr("betahat._core.absorbing.gram.MOST_DENSE_LEVELS", most_dense)
    data = panel(8, firms=60).assign(shop=lambda d: d.firm % 10)
    fit = bh.ols("y ~ x | firm[year] + shop^year", data)
    want = bh.ols("y ~ x + C(firm) * I(year - 2005) + C(shop):C(year)", data)
    assert_allclose(fit.residuals(), want.residuals(), atol=1e-10)
    assert fit.stats.df_resid == want.stats.df_resid - 10 * (not most_dense)
