"""What a newcomer prints, and the mistakes that one makes."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from rich.cells import cell_len as width

import betahat as bh

DATA = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 1, 4, 3, 7, 5], "z": [1, 0, 0, 2, 1, 5], "g": [0, 1] * 3}
PAPER = {"names": ["x", "z", "y"], "n": 50, "sd": [1, 2, 3], "corr": [[0.2], [0.3, 0.4]]}


@pytest.mark.parametrize("formula", ["y ~ x", "y + z ~ x"])
def test_every_hint_leads_to_something_that_exists(formula):
    fit, hints = bh.ols(formula, DATA), []
    peer = sm.OLS(DATA["y"], DATA["x"]).fit()
    guesses = ["coef_", "intercept_", "slope", "stderr", "tstat", "tidy", "vif", "r_squared"]
    for name in {*dir(peer), *guesses, *bh.Stats._fields, *dir(bh.Fit)} - set(dir(fit)):
        with pytest.raises(AttributeError) as refusal:
            getattr(fit, name)
        hints += re.findall(r"(?:Use|one:) (fit[.\[][^(]*?)(?:\(.*)?\.$", str(refusal.value))
    assert len(hints) > 45
    for hint in hints:
        eval(hint)


def test_a_missing_member_says_what_to_write_instead():
    partial = bh.ols("y ~ x", bh.from_summary(**PAPER))
    for fit, name, advice in [
        (bh.ols("y + z ~ x", DATA), "plot", "fit['y'].plot"),
        (bh.ols("y + z ~ x", DATA), "params", "Use fit.coef."),
        (bh.ols("y ~ x", DATA), "summary", "print(fit)"),
        (bh.ols("y ~ x", DATA), "colour", "no attribute 'colour'"),
        (partial, "rsquared", "fit.stats.r2"),
    ]:
        with pytest.raises(AttributeError, match=re.escape(advice)):
            getattr(fit, name)


def test_habits_from_other_tools_are_refused_with_the_remedy(tmp_path):
    fit, smaller = bh.ols("y ~ x + z", DATA), bh.ols("y ~ x", DATA)
    for action, remedy in [
        (lambda: fit.anova(smaller), r"fit\.test\(other\)"),
        (lambda: fit.test(smaller, 1), "no q"),
        (lambda: fit.test(bh.ols("y + z ~ x", DATA)), "one response"),
        (lambda: fit.plot("fit.png"), "savefig"),
        (lambda: fit.report(tmp_path / "fit.PDF"), r"\.html"),
        (lambda: bh.compare([bh.ols("y ~ x", bh.from_summary(**PAPER))]), "needs mean="),
    ]:
        with pytest.raises(bh.BetahatError, match=remedy):
            action()


def test_wide_characters_and_many_columns_stay_on_the_page():
    name, rng = "身長と体重の関係についての非常に長い列の名前", np.random.default_rng(0)
    fit = bh.ols(f"y ~ {name} + I(2 * {name})", {**DATA, name: DATA["x"]})
    many = bh.ols_arrays(rng.normal(size=(30, 2)), rng.normal(size=(30, 12)))
    checks = fit.diagnostics
    for shown in fit, fit.explain(), checks.jarque_bera(), checks.durbin_watson(), many.coef:
        assert max(map(width, str(shown).splitlines())) <= 80
    assert name in "".join(str(fit).partition("Notes")[2].split())
    printed = [float(word) for word in re.findall(r"-?\d+\.\d+", str(many.coef))]
    assert sorted(printed) == pytest.approx(np.sort(np.ravel(many.coef)), rel=1e-5)


def test_short_names_stay_beside_their_figures_at_extreme_scales():
    x, e = np.random.default_rng(0).normal(size=(2, 300))
    lines = str(bh.ols("y ~ x", {"x": 1e-9 * x, "y": 1e9 + 1e6 * x + e})).splitlines()
    assert max(map(len, lines)) <= 80
    assert {"Intercept", "x"}.isdisjoint(lines)


def test_the_intercept_is_not_plotted_as_a_change():
    assert bh.ols("y ~ 1", DATA).plot().axes[0].get_xlabel() == "estimate"


def test_a_fit_of_absorbed_effects_alone_has_a_plot_and_no_empty_table():
    fit = bh.ols("y ~ 1 | g", DATA)
    assert "Estimate" not in str(fit) + fit._repr_html_()
    assert fit.plot().axes[0].get_ylabel() == "y"


def test_a_bound_on_rounding_lasts_only_as_long_as_the_fit_that_it_is_for(tmp_path):
    fit = bh.ols("y ~ x + z", bh.from_summary(**PAPER, mean=[1, 2, 3], decimals=2))
    fit.save(tmp_path / "paper.json")
    loaded = bh.load(tmp_path / "paper.json")
    for same in fit, loaded, fit.with_vcov("iid"):
        assert "could move the slopes" in same.notes[-1]
    for larger in fit.update(DATA), loaded.update(DATA), bh.merge([fit, bh.ols(fit.formula, DATA)]):
        assert larger.notes == ["From rounded summary figures, whose SDs have the divisor n - 1."]


def test_without_means_only_hypotheses_that_involve_the_intercept_are_refused():
    fit = bh.ols(
        "y ~ x + Intercepts", bh.from_summary(**PAPER | {"names": ["x", "Intercepts", "y"]})
    )
    assert fit.test(["x = 0", "Intercepts = 0"]).stat == pytest.approx(fit.stats.f)
    with pytest.raises(bh.BetahatError, match="needs mean="):
        fit.test(["Intercept = x"])
