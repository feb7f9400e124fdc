"""ANOVA and nested tests with absorbed effects equal those with a dummy for every level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "z", "y"])
    data["a"], data["b"] = rng.geometric(0.2, 200), rng.integers(0, 4, 200)
    data["g"], data["w"] = rng.choice(list("pqr"), 200), rng.uniform(0.2, 3, 200)
    assert (data.a.value_counts() == 1).any()
    return data.assign(x=data.x + data.a, y=data.y + data.x + data.a % 3, level=data.a / 2)


@pytest.fixture(params=[("a", "iid"), ("a + b", "iid"), ("a", "HC0"), ("a + b", "HC0")])
def both(request, panel):
    effects, vcov = request.param
    dummies = " + ".join(f"C({name})" for name in effects.split(" + "))
    return lambda terms: (
        bh.ols(f"y ~ {terms} | {effects}", panel, weights="w", vcov=vcov),
        bh.ols(f"y ~ {dummies} + {terms}", panel, weights="w", vcov=vcov),
    )


@pytest.mark.parametrize(
    ("terms", "type"), [("x * g + z + level", 1), ("x * g + z + level", 2), ("x * z + g", 3)]
)
def test_anova_tests_each_term_after_the_effects(both, terms, type):
    absorbed, explicit = (fit.anova(type).set_index("term") for fit in both(terms))
    assert_allclose(absorbed, explicit.loc[absorbed.index], rtol=1e-8)


@pytest.mark.parametrize(
    ("larger", "smaller"), [("x + z + g", "z"), ("x + g", "1"), ("poly(x, 3) + g", "x")]
)
def test_nested_fits_that_absorb_the_same_effects_are_tested(both, larger, smaller):
    absorbed, explicit = map(bh.Fit.test, both(larger), both(smaller))
    assert absorbed.df == explicit.df
    assert_allclose(absorbed.stat, explicit.stat, rtol=1e-8)


def test_what_the_within_products_cannot_answer_is_refused(panel):
    fit = bh.ols("y ~ x * g | a", panel)
    with pytest.raises(bh.BetahatError, match="not available with absorbed"):
        fit.anova(3)
    for formula in "y ~ x", "y ~ x | b", "y ~ x | a + b":
        with pytest.raises(bh.BetahatError, match="same effects"):
            fit.test(bh.ols(formula, panel))
    with pytest.raises(bh.BetahatError, match="not nested"):
        fit.test(bh.ols("y ~ z | a", panel))
    regrouped = panel.assign(a=panel.a.to_numpy()[::-1])
    for formula in "y ~ x | a", "y ~ I(2 * x) | a":
        with pytest.raises(bh.BetahatError, match="different rows"):
            fit.test(bh.ols(formula, regrouped))
