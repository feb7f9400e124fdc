import random
from fractions import Fraction

import numpy as np
import pytest
from exact import exact_fit, fractions, invert
from inference.dense import FORMULA, close, matrix, peer, sse

import betahat as bh


@pytest.mark.parametrize("vcov", ["iid", "HC1", "HC3"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_wald_matches_statsmodels(houses, vcov, weights):
    fit, rng = bh.ols(FORMULA, houses, weights=weights, vcov=vcov), np.random.default_rng(0)
    R, q = rng.normal(size=(3, 7)), rng.normal(size=3)
    q += R @ fit.coef
    want = peer(fit, houses, weights, cov_type=vcov.replace("iid", "nonrobust")).f_test((R, q))
    got = fit.test(R, q)
    close([got.stat, got.p], [want.fvalue, want.pvalue], 1e-7)
    assert got.df == (3, 113)


def test_clustered_tests_use_the_clusters_degrees_of_freedom(houses):
    fit = bh.ols(FORMULA, houses, vcov=bh.cluster("agent"))
    result = fit.test("age")
    close([result.stat, result.p], [fit.t["age"] ** 2, fit.p["age"]])
    assert result.df == (1, 14)
    assert "clustered" in str(result)


def test_more_restrictions_than_clusters_are_undefined(houses):
    result = bh.ols(FORMULA, houses, vcov=bh.cluster("kind")).test("age = 0, area = 0")
    assert np.isnan(result.stat)
    assert "singular" in str(result)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("area = age", [({"area": 1, "age": -1}, 0)]),
        ("2*area - age/4 + 1 == 3", [({"area": 2, "age": -0.25}, 2)]),
        ("-(area - 2 * (age + 1)) * 3", [({"area": -3, "age": 6}, -6)]),
        ("town[Oslo]=area:town[Oslo]", [({"town[Oslo]": 1, "area:town[Oslo]": -1}, 0)]),
        ("`town[Tromsø]` = 1e2; (Intercept)", [({"town[Tromsø]": 1}, 100), ({"Intercept": 1}, 0)]),
        ("I(age**2) = 0", [({"I(age**2)": 1}, 0)]),
        ("2 * I(age ^ 2) = .5", [({"I(age**2)": 2}, 0.5)]),
        ("area = age = 1", [({"area": 1}, 1), ({"age": 1}, 1)]),
        (["area = 4", "age = 0"], [({"area": 1}, 4), ({"age": 1}, 0)]),
        ("area = 4, age = 1, area + age = 5", [({"area": 1}, 4), ({"age": 1}, 1)]),
    ],
)
def test_text_means_its_matrix(houses, text, rows):
    fit = bh.ols(FORMULA + " + I(age**2)", houses)
    R = [[row.get(name, 0) for name in fit.names] for row, _ in rows]
    got, want = fit.test(text), fit.test(R, [value for _, value in rows])
    close(got.stat, want.stat)
    assert got.df == want.df


def test_names_that_look_like_arithmetic_are_never_guessed(houses):
    data = {"y": houses.price, "a": houses.area, "b": houses.age, "a-b": houses.w, "7": houses.f}
    fit = bh.ols("y ~ . + g", data | {"g": houses.kind.replace({"house": "x, y = [1]"})})
    for text, name in ("`a-b`", "a-b"), ("`7` = 0", "7"), ("g[x, y = [1]] = 0", "g[x, y = [1]]"):
        close(fit.test(text).stat, fit.t[name] ** 2)
    close(fit.test("a - b = 7").stat, fit.test([0, 1, -1, 0, 0, 0], 7).stat)
    with pytest.raises(bh.BetahatError, match="backticks"):
        fit.test("a-b = 0")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["aera = 0"], "Did you mean 'area'"),
        (["area * age = 0"], "linear"),
        (["1 / area = 2"], "linear"),
        (["area**2 = 1"], "linear"),
        (["area / 0"], "zero"),
        (["area > 0"], "equalities"),
        (["area = "], "Expected"),
        ([""], "Expected"),
        (["area = area"], "no coefficient"),
        (["area = 1, 2*area = 3"], "contradict"),
        (["area = 1e999"], "between"),
        (["I(2*area) = 0"], "dropped"),
        (["(" * 500 + "area"], "nested"),
        (["area", 1], "matrix"),
        ([[1, 0]], "4 columns"),
        ([[0, 1, 0, 0], [1, 2]], "1 value"),
        ([[0, np.nan, 0, 0]], "between"),
        ([[0, 1j, 0, 0]], "real"),
        ([{"area": 1}], "text"),
    ],
)
def test_bad_hypotheses_are_refused(houses, arguments, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("price ~ area + age + I(2*area)", houses).test(*arguments)


def random_hypotheses(seed, count):
    """Valid equations with a few tokens changed."""
    rng = random.Random(seed)
    operands = ["area", "age", "town[Oslo]", "`area:town[Oslo]`", "Intercept", "I(age^2)"]
    numbers = ["0", "1", "2.5", "1e99", "1e-99", "1e400", ".5e-7"]
    junk = [*"()[]`'\"*/+-=,;:^<>!~.\\ \n\0é٣", "**", "np.log(", "9" * 400, *operands, *numbers]
    for _ in range(count):
        tokens = []
        for _ in range(rng.randint(1, 5)):
            tokens += [rng.choice(numbers), "*"] * rng.randint(0, 1)
            tokens += [rng.choice(operands), rng.choice("+-=,")]
        tokens.append(rng.choice(numbers + operands))
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 1)] = [rng.choice(junk)]
        yield rng.choice(["", " "]).join(tokens)


def test_any_text_is_tested_or_refused(houses):
    fit, tested = bh.ols(FORMULA + " + I(age**2)", houses), 0
    for text in random_hypotheses(1, 1500):
        try:
            result = fit.test(text)
        except bh.BetahatError:
            continue
        tested += 1
        assert 0 <= result.p <= 1, text
    assert tested > 150


@pytest.mark.parametrize("design", ["powers", "clock"])
def test_wald_keeps_its_digits_on_ill_conditioned_designs(design):
    rng = np.random.default_rng(3)
    x = np.arange(200, 240)
    X = np.column_stack([x**j for j in range(1, 7)] if design == "powers" else [x + 10**12, x % 7])
    y = rng.normal(size=40)
    fit, exact, k = bh.ols_arrays(X.astype(float), y), exact_fit(X, y), X.shape[1] + 1
    at_a_row = np.array([[1.0, *X[20]]])
    for R in np.eye(k), np.eye(k)[1:], np.eye(k)[:2], at_a_row:
        gap, rational = fractions(R) @ exact.rational_coef, fractions(R)
        rise = gap @ invert(rational @ exact.inverse @ rational.T) @ gap
        close(fit.test(R).stat, float(rise / Fraction(exact.sse)) * (40 - k) / len(R), 1e-10)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("age", "area + age + town"),
        ("1", "town"),
        ("0 + area", "area + age"),
        ("town", "0 + town + area"),
        ("area", "poly(area, 3) + town"),
        ("agent + area", "C(agent) + area"),
        ("I(area + age)", "area + age"),
        ("I(area + age)", "area + age + I(area + age)"),
        ("age + offset(4 * area)", "area + age"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_nested_f_is_the_fall_in_sse(houses, small, large, weights):
    houses.loc[5, "price"] = np.nan
    small, large = (bh.ols(f"price ~ {f}", houses, weights=weights) for f in (small, large))
    a, b = small.stats, large.stats
    want = (a.sse - b.sse) / (a.df_resid - b.df_resid) / b.sigma**2
    for result in large.test(small), small.test(large):
        close(result.stat, want)
        assert result.df == (a.df_resid - b.df_resid, b.df_resid)


def test_nested_f_follows_the_larger_fits_covariance(houses):
    large = bh.ols("price ~ area + age + w", houses, vcov="HC3")
    close(large.test(bh.ols("price ~ age", houses)).stat, large.test("area, w").stat)
    small = bh.ols("price ~ I(area - age) + w", houses)
    close(large.test(small).stat, large.test("area = -age").stat)


def test_nested_arrays_are_matched_by_their_values(houses):
    X, y = matrix(houses, ["area", "age", "w"]), houses.price.to_numpy()
    large = bh.ols_arrays(X, y)
    close(large.test(bh.ols_arrays(X[:, [2, 0]], y)).stat, large.t["x2"] ** 2)
    close(large.stats.sse, sse(np.column_stack([X, y**0]), y)[0])


def test_fits_that_differ_in_rows_or_are_not_nested_are_refused(houses):
    large, shuffled = bh.ols("price ~ area + age", houses[1:]), houses.assign(area=houses.w)
    for small in (
        bh.ols("price ~ area", houses),
        bh.ols("price ~ area", houses[:-1]),
        bh.ols("rent ~ area", houses[1:]),
        bh.ols("price ~ area", houses[1:], weights="w"),
        bh.ols("price ~ area", shuffled[1:]),
    ):
        with pytest.raises(bh.BetahatError, match="different rows"):
            large.test(small)
    for formula in "price ~ w", "price ~ area + w", "price ~ age + offset(w)":
        with pytest.raises(bh.BetahatError, match="nested"):
            large.test(bh.ols(formula, houses[1:]))


def test_an_exact_fit_has_no_test():
    result = bh.ols("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}).test("x = 1")
    assert np.isnan(result.p)
    assert "exact" in result.note
