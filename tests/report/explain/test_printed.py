"""What is printed: its arithmetic is right, it fits the page, and names stay text."""

import json
import re
from math import floor, log10, sqrt
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len as width

import betahat as bh

MODELS = [
    ("price ~ area", {}),
    ("price ~ 1", {}),
    ("price ~ area + age", {"weights": "w"}),
    ("price ~ area * town + kind", {"freq": "f"}),
    ("log(price) ~ poly(area, 2) + C(town, contrast='sum')", {"weights": "w", "freq": "f"}),
    ("price + rent ~ area + I(2 * area) + age", {}),
    ("price ~ 0 + area", {"weights": "w"}),
    ("price ~ 0 + town + age", {}),
    ("price ~ age + offset(area)", {"vcov": "HC3"}),
    ("price ~ C(agent) + town:kind", {}),
    ("price ~ I(area + 1e9) + I(age * 1e-12)", {}),
]


def calculate(text):
    return eval(re.sub(r" \[.*?\]", "", text).replace("^", "**"), {"sqrt": sqrt})


def latex_as_text(latex):
    latex = re.sub(r" \\times 10\^\{(-?\d+)\}", r"e\1", latex)
    latex = re.sub(r"\\underbrace\{(.*?)\}_\{\\text\{.*?\}\}", r"\1", latex)
    latex = re.sub(r"\\left|\\right|\\frac|\\(?=sqrt)", "", latex).replace(r"\cdot", "*")
    return latex.replace("}{", ")/(").replace("{", "(").replace("}", ")")


def mathml_as_text(element):
    parts = [mathml_as_text(child) for child in element]
    forms = {"mfrac": "(({})/({}))", "msup": "{}^{}", "msqrt": "sqrt({})", "munder": "{}"}
    if element.tag in forms:
        return forms[element.tag].format(*parts)
    return "".join(parts) or (element.text or "").translate(str.maketrans("−·×", "-**"))


def worked_equations(text):
    """The pairs of a formula in numbers and its result, in any text that uses `=` between them."""
    numbers = r"(?:sqrt|[-+*/^(). \de]|\[[\d,]+ more terms\])+"
    return re.findall(rf"= ({numbers}) = (-?\d[\d.]*(?:e[-+]?\d+)?)", " ".join(text.split()))


def assert_arithmetic_holds(work):
    """A calculator, given any of the three forms, reaches each result to its last digit."""
    assert "The terms cancel" not in str(work)
    latex = re.findall(r"(?ms)^\$\$$(.*?)^\$\$$", work.markdown())
    latex = (re.sub(r"\\(begin|end)\{aligned\}|\\\\|&", "", formula) for formula in latex)
    mathml = visible(work.html())[0].findall(".//div[@class='betahat-equation']")
    mathml = ("".join(map(mathml_as_text, each.iter("math"))) for each in mathml)
    forms = [
        str(work).replace("\n\n", ";"),
        ";".join(map(latex_as_text, latex)),
        re.sub(r"\*10\^", "e", ";".join(mathml)).replace("=", " = "),
    ]
    results = []
    for pairs in map(worked_equations, forms):
        results.append([float(result) for _, result in pairs])
        for (working, _), result in zip(pairs, results[-1], strict=True):
            if result:
                last_digit = 10.0 ** (floor(log10(abs(result))) - 3)
                assert abs(calculate(working) - result) <= 1.001 * last_digit, working
    assert results[0] == results[1] == results[2]
    return results[0]


def visible(html):
    page = ElementTree.fromstring(f"<div>{re.sub('(?s)<style>.*</style>', '', html)}</div>")
    return page, "".join(page.itertext())


@given(st.integers(0, 10**6), st.integers(1, 10), st.booleans(), st.booleans())
def test_the_printed_numbers_reproduce_the_fit(seed, p, weighted, intercept):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(30, p)) + rng.normal(size=(30, 1)) + 3) * 10.0 ** rng.integers(-8, 9, p)
    y = (X / X.std(axis=0) @ rng.normal(size=p) + rng.normal(size=30)) * 10.0 ** rng.integers(-8, 9)
    weights = rng.uniform(0.1, 9, 30) if weighted else None
    fit = bh.ols_arrays(X, y, weights=weights, intercept=intercept)
    results = assert_arithmetic_holds(work := fit.explain())
    assert len(results) >= 14
    sd = work.values["moments"]["sd"]
    strongest = max(fit.names[intercept:], key=lambda name: abs(fit.coef[name]) * sd[name])
    own = [getattr(fit.stats, name) for name in ("r", "r2", "sst", "ssm", "sse", "rmse", "sigma")]
    for value in *own, fit.se[strongest], fit.t[strongest]:
        last_digit = 10.0 ** (floor(log10(abs(value))) - 3)
        assert min(abs(result - value) for result in results) <= 0.501 * last_digit
    assert max(map(width, str(work).splitlines())) <= 80


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_derivation_holds_for_every_kind_of_model(houses, formula, options):
    houses.loc[[0, 2], "age"] = np.nan
    fit = bh.ols(formula, houses, **options)
    work = fit.explain()
    assert_arithmetic_holds(work)
    assert max(map(width, str(work).splitlines())) <= 80
    assert "nan" not in str(work).lower()
    assert all(note in " ".join(str(work).split()) for note in fit.notes)
    assert visible(work.html())[0].find(".//math") is not None
    assert work.markdown().count("$$") == 2 * work.html().count('class="betahat-equation"')
    values = json.loads(json.dumps(work.to_dict(), allow_nan=False))
    for own in values.get("responses", {"": values}).values():
        assert all(abs(r) < 1e-9 for r in own["check"]["residual_corr"].values())


def test_z_scores_are_those_of_the_first_rows_used_even_for_factor_columns(houses):
    houses.loc[[0, 3], "area"] = np.nan
    shown = bh.ols("price ~ area * town", houses).explain().values["z_scores"]["first_rows"]
    used = houses.dropna()
    for name, column in {
        "town[Oslo]": (used.town == "Oslo") * 1.0,
        "area:town[Oslo]": (used.town == "Oslo") * used.area,
        "price": used.price,
    }.items():
        z = (column - column.mean()) / column.std(ddof=0)
        np.testing.assert_allclose(shown[name], z[:5], rtol=1e-10)


def test_the_check_is_measured_across_chunks(houses):
    pieces = [houses[:2], houses[2:50], houses[50:]]
    split, whole = (bh.ols("price ~ area + town", d).explain().values for d in (pieces, houses))
    assert split["z_scores"]["first_rows"]["area"] == pytest.approx(
        whole["z_scores"]["first_rows"]["area"]
    )
    assert split["check"]["fitted_corr"] == pytest.approx(whole["fit"]["r"])
    assert max(map(abs, split["check"]["residual_corr"].values())) < 1e-12


def test_fifty_predictors_take_few_more_lines_than_five_and_all_are_in_the_values():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 50)), rng.normal(size=200)
    many, few = (bh.ols_arrays(columns, y).explain() for columns in (X, X[:, :5]))
    assert str(many).count("\n") < 1.3 * str(few).count("\n")
    assert len(many.values["slopes"]["slope"]) == 50


@pytest.mark.parametrize(
    ("formula", "y", "words"),
    [
        ("y ~ x", [3, 3, 3, 3], "does not vary"),
        ("y ~ x", [3, 5, 7, 9], "The fit is exact"),
        ("y ~ x", [1, 2, 2, 1], "predicts 0 SD"),
        ("y ~ poly(x, 3)", [1, 5, 2, 8], "nothing is left"),
        ("y ~ 0 + I(0 * x)", [1, 5, 2, 8], "always 0"),
        ("y ~ 0 + x", [0, 0, 0, 0], "does not vary"),
    ],
)
def test_degenerate_fits_are_explained_without_undefined_numbers(formula, y, words):
    text = " ".join(str(bh.ols(formula, {"x": [1, 2, 3, 4], "y": y}).explain()).split())
    assert words in text
    assert "nan" not in text.lower()


def test_working_that_cancels_beyond_float64_is_withheld():
    rng = np.random.default_rng(0)
    x, noise, y = rng.normal(size=(3, 40))
    work = bh.ols("y ~ a + b", {"a": x, "b": x + 1e-8 * noise, "y": y}).explain()
    assert "The terms cancel" in str(work)


def test_without_the_rows_the_algebra_remains_and_the_check_says_why(houses):
    once = bh.ols("price ~ area", iter([houses])).explain()
    assert "read only once" in " ".join(str(once).split())
    assert once.values["check"] == {}
    columns = {"x": houses.area.to_numpy().copy(), "y": houses.price.to_numpy().copy()}
    fit = bh.ols("y ~ x", columns)
    columns["y"][0] += 50
    assert "has changed" in " ".join(str(fit.explain()).split())
    assert_arithmetic_holds(fit.explain())


@pytest.mark.parametrize("name", ["<b>x</b>", "[/red]", "a_b$", "%", "a|b *c* \\", "1. $x$ &amp;"])
def test_names_and_levels_appear_as_typed_in_every_form(houses, name):
    data = pd.DataFrame(
        {name: houses.area, "g": houses.kind.replace("house", "z" + name), "y": houses.price}
    )
    work = bh.ols(f"y ~ `{name}` + g", data).explain()
    prose = re.sub(r"(?ms)^\$\$$.*?^\$\$$", "", work.markdown())
    assert not re.search(r"(?<!\\)\$", prose)
    for html in work.html(), MarkdownIt().enable("table").render(prose):
        page, text = visible(html)
        assert f"x1: {name}" in text
        assert f"g[z{name}]" in text
        assert not any(page.findall(f".//{tag}") for tag in ("b", "em", "a", "ol", "script"))
    assert f"x1: {name}" in str(work)


def test_control_characters_cannot_steer_a_terminal(houses):
    work = bh.ols_arrays(houses[["area"]], houses.price, names=["a\x1b[2J\nb"]).explain()
    assert "\x1b" not in str(work) + work.markdown() + work.html()
