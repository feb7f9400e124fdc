import re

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
    assert r"\times 10^{-9}{}^{***}$" in latex
    assert all(rule in latex for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


def test_many_fits_and_responses_stay_within_a_terminal(fits, houses):
    lines = str(bh.compare([*fits * 4, bh.ols("price + rent ~ age", houses)])).splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(len(line.split()) - 1 for line in lines if line.startswith("Response")) == 10


@pytest.mark.parametrize("value", [[], [1], "fit", None])
def test_only_fits_are_compared(value):
    with pytest.raises(bh.BetahatError, match="fits"):
        bh.compare(value)
