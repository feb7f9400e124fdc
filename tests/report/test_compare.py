import re

import numpy as np
import pytest

import betahat as bh

AWKWARD = "[a]_b$ 5% <i>|&\\#\x1b"


@pytest.fixture
def fits(houses):
    return [
        bh.ols("price ~ area", houses),
        bh.ols("price ~ age + area + town + I(2*age)", houses, vcov="HC3"),
    ]


def cells(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def test_each_figure_is_under_its_fit_and_beside_its_name(fits):
    rows = cells(bh.compare(fits, digits=8, stars=False).to_markdown())
    place = {row[0]: i for i, row in enumerate(rows)}
    for j, fit in enumerate(fits, 1):
        assert float(rows[place["area"]][j]) == pytest.approx(fit.coef["area"], 1e-7)
        assert float(rows[place["area"] + 1][j].strip("()")) == pytest.approx(fit.se["area"], 1e-7)
    assert rows[place["age"]][1] == ""
    assert rows[place["I(2\\*age)"]][2] == "dropped"


def test_notes_say_what_differs(fits, houses):
    notes = " ".join(bh.compare(fits).notes)
    assert "classical for (1)" in notes
    assert "comparable" not in notes
    other = bh.ols("price ~ C(town, ref='Oslo')", houses[1:])
    notes = " ".join(bh.compare([*fits, other]).notes)
    assert "comparable" in notes
    assert "baseline of town" in notes


def test_names_are_escaped_in_every_format(houses):
    fit = bh.ols(f"price ~ `{AWKWARD}`", houses.assign(**{AWKWARD: houses.area * 1e9}))
    table = bh.compare({AWKWARD: fit})
    assert all("\x1b" not in form for form in (str(table), table.to_html(), table.to_latex()))
    assert "<i>" not in table.to_html() + table.to_markdown()
    assert {len(row) for row in cells(table.to_markdown())} == {2}
    latex = table.to_latex()
    assert r"{[}a{]}\_b\$ 5\% \textless{}i\textgreater{}\textbar{}\&\textbackslash{}\#" in latex
    assert r"\times 10^{-9}$\rlap{$^{***}$}" in latex
    assert all(rule in latex for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


def test_many_fits_and_responses_stay_within_a_terminal(fits, houses):
    lines = str(bh.compare([*fits * 4, bh.ols("price + rent ~ age", houses)])).splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(len(line.split()) - 1 for line in lines if line.startswith("Response")) == 10


@pytest.mark.parametrize("value", [[], [1], "fit", None])
def test_only_fits_are_compared(value):
    with pytest.raises(bh.BetahatError, match="fits"):
        bh.compare(value)


def rows_of(table):
    return {row[0]: list(row[1:]) for row in (*table.coefficients, *table.statistics) if row[0]}


def shown(table):
    return [row[0] for row in table.coefficients[::2]]


@pytest.fixture
def panel():
    rng = np.random.default_rng(3)
    z, x, noise, other = rng.normal(size=(4, 600))
    ids = {"firm": np.arange(600) % 40, "year": np.arange(600) // 50}
    return {"y": x + z + noise, "d": 0.4 * z + other, "x": x, "z": z, "e": other, **ids}


@pytest.mark.parametrize("levels", [(0.1, 0.05, 0.01), [0.01, 0.9, 0.5], np.array([0.5]), ()])
def test_stars_mark_the_given_levels(panel, levels):
    fit = bh.ols("y ~ x + e + C(year)", panel)
    table = bh.compare(fit, stars=levels)
    for name in fit.names:
        assert rows_of(table)[name][0].count("*") == sum(fit.p[name] < p for p in levels)
    assert (f"Stars: * p < {max(levels, default=0)}" in table.notes[-1]) == bool(len(levels))


def test_keep_orders_and_drop_removes(fits):
    towns = [name for name in fits[1].names if name.startswith("town")]
    assert shown(bh.compare(fits, keep=["town", "area"])) == [*towns, "area"]
    assert shown(bh.compare(fits, keep="a*", drop="age")) == ["area"]
    assert shown(bh.compare(fits, keep=[towns[0], "I(2*age)"])) == [towns[0], "I(2*age)"]
    assert not {"Intercept", "AIC"} & set(rows_of(bh.compare(fits, drop=["Intercept", "AIC"])))


def test_labels_reach_levels_interactions_responses_and_rows(houses):
    fit = bh.ols("price ~ area * C(town, ref='Bergen')", houses)
    labels = {"area": "Area", "town": "Town", "price": "Price", "Observations": "N"}
    table = bh.compare(fit, labels=labels)
    assert {"Area", "Town: Oslo", "Area × Town: Oslo", "N"} <= set(rows_of(table))
    assert table.heading[1][1] == "Price"


def test_decimals_statistics_and_rows_of_ones_own(fits):
    own = {"Controls": [False, True], "Mean": [None, 2 / 3], "Observations": ["few", 1200]}
    table = bh.compare(fits, decimals=2, stars=False, stats=["f", "r2", "nobs"], rows=own)
    assert rows_of(table)["area"] == [f"{fit.coef['area']:.2f}" for fit in fits]
    assert table.statistics == [
        ["Controls", "No", "Yes"],
        ["Mean", "", "0.67"],
        ["Observations", "few", "1,200"],
        ["F", *(f"{fit.stats.f:.2f}" for fit in fits)],
        ["R-squared", *(f"{fit.stats.r2:.2f}" for fit in fits)],
    ]


def test_effects_clusters_and_instruments_also_of_saved_fits(panel, tmp_path):
    fits = [
        bh.ols("y ~ x + C(year)", panel),
        bh.ols("y ~ x | firm[e]", panel, vcov=bh.cluster("firm", "year")),
        bh.ols("y ~ x | firm + year | d ~ z", panel, vcov=bh.cluster("firm")),
    ]
    table = bh.compare(fits, labels={"firm": "Firm", "z": "Distance"})
    rows = rows_of(table)
    assert rows["Firm fixed effects"] == ["No", "Yes", "Yes"]
    assert rows["Firm slopes in e"] == ["No", "Yes", "No"]
    assert rows["year fixed effects"] == ["Yes", "No", "Yes"]
    assert rows["Clusters"] == ["", "40 / 12", "40"]
    first = bh.ols("d ~ x + z | firm + year", panel, vcov=bh.cluster("firm"))
    assert rows["First-stage F"] == ["", "", f"{first.t['z'] ** 2:.2f}"]
    assert "Instruments (2SLS): Distance for (3)." in table.notes
    assert "by Firm and year for (2); clustered by Firm for (3)" in table.notes[0]
    for j, fit in enumerate(fits):
        fit.save(tmp_path / f"{j}.json")
    assert str(bh.compare(bh.load(tmp_path / f"{j}.json") for j in range(3))) == str(
        bh.compare(fits)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "aera"}, "Did you mean 'area'"),
        ({"drop": ["x*"]}, "drop= names"),
        ({"keep": [1]}, "list of names"),
        ({"labels": {"prise": "Price"}}, "Did you mean 'price'"),
        ({"labels": ["Area"]}, "a dict"),
        ({"stars": (10, 5, 1)}, "between 0 and 1"),
        ({"stars": {0.1: "+"}}, "p-values"),
        ({"decimals": -1}, "whole number"),
        ({"decimals": 2, "digits": 2}, "left out"),
        ({"stats": ["n"]}, "among nobs"),
        ({"rows": {"Controls": "No"}}, "one per column"),
    ],
)
def test_no_option_is_ignored(fits, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare(fits, **options)


def test_the_cross_validated_error_is_each_fits_own(fits):
    rows = rows_of(bh.compare(fits, stats=["cv_rmse", "cv_r2"], decimals=6))
    errors = [fit.cross_validate() for fit in fits]
    assert rows["Cross-validated RMSE"] == [f"{each.rmse:.6f}" for each in errors]
    assert rows["Cross-validated R-squared"] == [f"{each.r2:.6f}" for each in errors]
