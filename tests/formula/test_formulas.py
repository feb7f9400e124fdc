import random

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import betahat as bh


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("area * kind", "Intercept area kind[house] area:kind[house]"),
        ("kind:area", "Intercept kind[flat]:area kind[house]:area"),
        ("kind / area", "Intercept kind[house] kind[flat]:area kind[house]:area"),
        ("area:age + w - 1", "w area:age"),
        ("0 + kind + town", "kind[flat] kind[house] town[Oslo] town[Tromsø]"),
        ("(area + age + w)^2 - age:w", "Intercept area age w area:age area:w"),
        ("C(town, ref='Oslo')", "Intercept town[Bergen] town[Tromsø]"),
        ("C(town, contrast='sum')", "Intercept town[sum:Bergen] town[sum:Oslo]"),
        ("poly(age,2) + offset(area)", "Intercept poly(age,2)[1] poly(age,2)[2]"),
        (". - rent - town - agent - w - f", "Intercept area age kind[house]"),
        ("`area` + area", "Intercept area"),
        ("1", "Intercept"),
    ],
)
def test_columns_are_coded_and_ordered_as_in_r(houses, right, names):
    assert bh.ols(f"price ~ {right}", houses).names == names.split()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("town * kind * area", "town * kind * area"),
        ("town:kind + age", "town:kind + age"),
        ("C(town, contrast='sum') * age", "C(town, Sum) * age"),
        ("np.log(area) + I(-age^2 / 3)", "np.log(area) + I(-age**2 / 3)"),
        ("I(town == 'Oslo') + (age > 40)", "I(town == 'Oslo') + I(age > 40)"),
        ("I(!(age > 40) & area <= 99)", "I(~(age > 40) & (area <= 99))"),
        ("C(age > 30):area", "C(age > 30):area"),
        ("poly(area, 3) + scale(age)", "area + I(area**2) + I(area**3) + age"),
        ("I(center(area)^2) + I(2^(age/30))", "I(center(area)**2) + I(2**(age/30))"),
        ("sin(age) + cos(age) + abs(w - 1)", "np.sin(age) + np.cos(age) + np.abs(w - 1)"),
    ],
)
def test_fitted_values_match_statsmodels(houses, ours, theirs):
    fit, reference = bh.ols(f"price ~ {ours}", houses), smf.ols(f"price ~ {theirs}", houses).fit()
    np.testing.assert_allclose(fit.fitted(), reference.fittedvalues, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(houses[:3]), reference.fittedvalues[:3], rtol=1e-7)
    assert fit.stats.df_resid == reference.df_resid


def test_poly_is_orthonormal_even_in_unix_time():
    t = 1.8e9 + np.random.default_rng(0).uniform(0, 3600, 200)
    fit = bh.ols("y ~ poly(t, 12)", {"t": t, "y": np.sin(t / 99)})
    np.testing.assert_allclose(fit.vcov[1:, 1:] / fit.stats.sigma**2, np.eye(12), atol=1e-9)


def test_levels_keep_a_declared_order_and_numbers_sort_by_value():
    data = pd.DataFrame({"y": np.arange(6.0) ** 2, "n": [10, 9, 100] * 2})
    data["g"] = pd.Categorical(list("lmhlmh"), categories=list("xlmh"))
    assert bh.ols("y ~ g", data).names == ["Intercept", "g[m]", "g[h]"]
    assert bh.ols("y ~ C(n)", data).names == ["Intercept", "n[10]", "n[100]"]


def test_a_syntax_error_points_at_its_place(houses):
    with pytest.raises(bh.BetahatError) as error:
        bh.ols("price ~ area + * age", houses)
    *_, formula, caret = str(error.value).splitlines()
    assert formula[caret.index("^")] == "*"


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("price ~ aera", "Did you mean 'area'"),
        ("price ~ lgo(area)", "Did you mean 'log'"),
        ("price ~ area^2", r"I\(area\^2\)"),
        ("price ~ 2*area", r"I\(2\*area\)"),
        ("price ~ area*area", r"I\(area\*area\)"),
        ("price ~ area + price", "response"),
        ("price = area", "response ~ predictors"),
        ("price ~ floor area", "backticks"),
        ("price ~ 0", "nothing to fit"),
        ("price ~ C(town, ref='Olso')", "Did you mean 'Oslo'"),
        ("price ~ log(town)", "town"),
        ("price ~ log(age - 5)", r"log\(age - 5\) has no finite value at row \d+"),
        ("price ~ poly(f, 4)", "5 clearly distinct"),
        ("price ~ area - offset(age)", "subtract an offset"),
        ("price ~ __import__('os').getcwd()", "Expected"),
        ("price ~ poly(area, 21)", "limit of 20"),
        ("price ~ " + "(" * 100 + "area" + ")" * 100, "nested too deeply"),
        ("price ~ " + "area + " * 30_000 + "age", "characters"),
        ("price ~ " + "*".join(f"I(area + {k})" for k in range(40)), "more terms"),
        ("price ~ " + ":".join(f"poly(area + {k}, 20)" for k in range(6)), "design columns"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_formulas_are_refused_with_a_remedy(houses, formula, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(formula, houses)


@pytest.mark.parametrize("pieces", [1, 4])
def test_an_id_used_as_a_factor_points_to_absorbing(pieces):
    ids = np.arange(12_000)
    data = [{"y": part % 7.0, "id": part} for part in np.split(ids, pieces)]
    with pytest.raises(bh.BetahatError, match=r"\| id"):
        bh.ols("y ~ C(id)", data)


def random_formula(rng):
    """Mostly well formed, so that the later stages are reached, and then sometimes damaged."""
    atoms = ["x", "z", "g", "y", "x", "z", "1", "0", "2", "1e999", ".", "'a'", "`x`", "True", "t"]
    calls = ["I", "log", "C", "poly", "scale", "center", "offset", "sqrt", "cbind", "np.exp", "tan"]
    signs = ["+", "+", "+", "-", "*", ":", "/", "^", "**", "|", "&", "==", "<", "!="]
    options = ["", "", "", "", ", 2", ", raw=1", ", ref='b'", ", contrast='sum'", ", ref=-1"]

    def expression(depth):
        match rng.randrange(7) if depth else 0:
            case 0 | 1:
                return rng.choice(atoms)
            case 2:
                return f"{rng.choice(calls)}({expression(depth - 1)}{rng.choice(options)})"
            case 3:
                return f"{rng.choice(['', '', '-', '!'])}({expression(depth - 1)})"
        return f"{expression(depth - 1)} {rng.choice(signs)} {expression(depth - 1)}"

    text = f"{'y' if rng.random() < 0.8 else expression(2)} ~ {expression(3)}"
    while rng.random() < 0.2:
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice("()`'\",=~\\\0é²٣ \n[%") * rng.randrange(3) + text[at + 1 :]
    return text


def fuzz(count, seed=0):
    """Fit random formulas; returns how many were accepted."""
    rng, accepted = random.Random(seed), 0
    data = {"x": np.arange(1.0, 9), "z": np.arange(8) % 3, "y": np.arange(8.0) ** 1.5}
    data |= {"g": list("abababcc"), "t": np.arange(8).astype("datetime64[D]")}
    for _ in range(count):
        formula = random_formula(rng)
        try:
            fit = bh.ols(formula, data)
            str(fit), fit.predict(data), fit.residuals()
            accepted += 1
        except bh.BetahatError:
            pass
        except Exception as error:
            raise AssertionError(formula) from error
    return accepted


def test_random_formulas_are_fitted_or_refused():
    assert fuzz(1500) > 150


def test_comparisons_use_the_precision_of_the_column():
    dose, y = np.array([0.1, 0.2, 0.3] * 4), np.arange(12.0) ** 2
    formula = "y ~ I(dose == 0.2) + I(0.2 < dose)"
    single, double = (bh.ols(formula, {"dose": dose.astype(t), "y": y}) for t in ("f4", "f8"))
    np.testing.assert_array_equal(single.coef, double.coef)
    data = {"id": 2**60 + np.arange(12) % 3, "y": y}
    with pytest.raises(bh.BetahatError, match="quotes"):
        bh.ols(f"y ~ I(id == {2**60 + 1})", data)
    matched = bh.ols(f"y ~ I(id == '{2**60 + 1}')", data)
    np.testing.assert_array_equal(matched.coef, bh.ols_arrays(data["id"] == 2**60 + 1, y).coef)


def test_a_factor_with_one_level_is_dropped_unless_it_is_the_constant(houses):
    oslo = houses[houses.town == "Oslo"]
    fit = bh.ols("price ~ town + area", oslo)
    assert fit.notes == ["Dropped town: it has only one level, 'Oslo'."]
    np.testing.assert_allclose(bh.ols("price ~ 0 + town + area", oslo).coef, fit.coef)


@pytest.mark.parametrize("twin", ["OSLO", "Oslo.", "Oslo ", "Ｏｓｌｏ"])
def test_levels_that_look_alike_get_a_note(houses, twin):
    houses.loc[:5, "town"] = twin
    assert "differ only in case or punctuation" in bh.ols("price ~ town", houses).notes[0]
