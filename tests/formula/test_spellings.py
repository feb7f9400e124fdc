"""What users of other packages type either means what it does there, or gets our spelling."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(rng.uniform(1, 2, (60, 4)), columns=["y", "x", "T", "RF"])
    rows = rows.assign(g=rng.choice(list("abc"), 60), year=rng.integers(2000, 2004, 60))
    rows["day"] = pd.date_range("2024-01-01", periods=60)
    return rows.assign(**{"Mkt-RF": rows.x**2, "NO2(ppb)": rows.x**3, "2014": rows.x**4})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("relevel(factor(g), ref='b')", "C(g, ref='b')"),
        ("relevel(g, 'b')", "C(g, ref='b')"),
        ("C(g, Treatment(reference='b'))", "C(g, ref='b')"),
        ("C(year, Treatment(2002))", "C(year, ref=2002)"),
        ("C(g, Sum)", "C(g, contrast='sum')"),
        ("C(g, contr.sum)", "C(g, contrast='sum')"),
        ("Q('Mkt-RF') + log(Q('2014'))", "`Mkt-RF` + log(`2014`)"),
        ("T + poly(x, 2, raw=T)", "T + x + I(x^2)"),
        ("as.numeric(year) + as.integer(x > 1.5)", "year + I(x > 1.5)"),
        ("np.power(x, 3) + log(x, base=10)", "I(x^3) + log10(x)"),
        ("scale(x, scale=FALSE)", "center(x)"),
        ("pmax(x, RF, 1.5)", "pmax(pmax(x, RF), 1.5)"),
        ("g + x %in% g", "g / x"),
        ("I(year %in% 2001:2002)", "I(year %in% [2001, 2002])"),
        ("x | g^year", "x | g:year"),
    ],
)
def test_a_spelling_with_one_meaning_is_accepted(rows, typed, meant):
    fit = pickle.loads(pickle.dumps(bh.ols(f"y ~ {typed}", rows)))
    assert_allclose(fit.coef, bh.ols(f"y ~ {meant}", rows).coef, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("y ~ i.year", "C(year)"),
        ("y ~ ib2001.year", "C(year, ref=2001)"),
        ("y ~ c.x", "write x."),
        ("y ~ L2.x", "lag(x, 2)"),
        ("y ~ x##g", "a*b"),
        ("y ~ Mkt-RF + x", "`Mkt-RF`"),
        ("y ~ NO2(ppb)", "`NO2(ppb)`"),
        ("y ~ x + 2014", "`2014`"),
        ("2014 ~ x", "`2014`"),
        ("y ~ x[1]", "backticks"),
    ],
)
def test_other_spellings_are_refused_with_ours(rows, formula, remedy):
    with pytest.raises(bh.BetahatError, match=re.escape(remedy)):
        bh.ols(formula, rows)


@pytest.mark.parametrize("function", ["sinh", "logit", "cs", "sign", "expm1"])
def test_a_different_function_is_never_suggested(rows, function):
    with pytest.raises(bh.BetahatError, match=r"Unknown function '\w+'. A formula has"):
        bh.ols(f"y ~ {function}(x)", rows)


@pytest.mark.parametrize(
    ("options", "vcov"),
    [
        ({"vcov": "robust"}, "HC1"),
        ({"vcov": "hetero"}, "HC1"),
        ({"cluster": "g"}, bh.cluster("g")),
        ({"cluster": ["g", "year"], "vcov": "robust"}, bh.cluster("g", "year")),
        ({"cluster": "~g + year"}, bh.cluster("g", "year")),
        ({"cluster": "g", "vcov": "CR3"}, bh.cluster("g", kind="CR3")),
    ],
)
def test_covariances_have_their_usual_names(rows, options, vcov):
    assert_array_equal(bh.ols("y ~ x", rows, **options).se, bh.ols("y ~ x", rows, vcov=vcov).se)


def test_clusters_do_not_override_another_covariance(rows):
    with pytest.raises(bh.BetahatError, match="leave out vcov="):
        bh.ols("y ~ x", rows, cluster="g", vcov="HC3")


def test_the_names_of_an_index_are_columns_that_the_dot_leaves_out(rows):
    indexed = rows[["y", "x", "g", "day"]].set_index(["g", "day"])
    want = bh.ols("y ~ x + day | g", rows, cluster="g")
    for data in indexed, [indexed[:20], indexed[20:]]:
        fit = bh.ols("y ~ x + day | g", data, cluster="g")
        assert_allclose([fit.coef, fit.se], [want.coef, want.se])
        assert_allclose(fit.predict(data), want.fitted())
        assert bh.ols("y ~ .", data).names == ["Intercept", "x"]
    assert bh.ols("y ~ g", rows.set_index("g", drop=False)).names[1:] == ["g[b]", "g[c]"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S"])
@pytest.mark.parametrize("right", ["x + day", "C(day)", "x | day", "C(weekday(day))"])
def test_a_model_of_dates_takes_them_as_text(rows, right, form):
    dated = pd.concat([rows, rows.assign(x=rows.RF)])[["y", "x", "day"]]
    fit, text = bh.ols(f"y ~ {right}", dated), dated.assign(day=dated.day.dt.strftime(form))
    for new in text, pl.DataFrame(text.to_dict("list")):
        assert_allclose(fit.predict(new), fit.fitted(), rtol=1e-12)
    assert_allclose(fit.predict(text.iloc[0].to_dict()), fit.fitted()[0], rtol=1e-12)
    if "|" not in right:
        assert_allclose(fit.update(text).coef, fit.coef, rtol=1e-9)


def test_text_is_dates_only_where_the_formula_needs_them(rows):
    text, formula = rows.assign(day=rows.day.astype(str)), "y ~ month(day) + I(day > '2024-01-09')"
    assert_allclose(bh.ols(formula, text).predict(rows), bh.ols(formula, rows).fitted())
    assert len(bh.ols("y ~ day", pd.concat([text] * 3)).names) == len(rows)
