"""The accuracy promise, against exact arithmetic."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, digits, exact_fit, fractions
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh

KINDS = "plain near nearer late timestamps outlier first-outlier flat-start tight tighter discrete"


def awkward(kind, n, rng):
    X, noise = rng.normal(size=(n, 3)), rng.normal(size=n)
    match kind:
        case "near" | "nearer":
            X[:, 1] = X[:, 0] + (3e-2 if kind == "near" else 2e-10) * X[:, 1]
        case "late":
            X[n // 2 :, :2] += 1e6 * rng.normal(size=(n - n // 2, 1))
        case "timestamps":
            X[:, 0] = 1.8e9 + np.arange(n) / 8
        case "outlier":
            X[-3, :2] = 4e9, -6e9
        case "first-outlier":
            X[0, 2] = 1e12
        case "flat-start":
            X[: n * 3 // 4, 1] = 0.3
        case "tight" | "tighter":
            noise *= 1e-6 if kind == "tight" else 1e-13
        case "discrete":
            X = rng.choice([0.1, 0.7], size=(n, 3))
    return X, 2 + X @ [1.5, -0.7, 0] + noise


@pytest.mark.parametrize("kind", KINDS.split())
def test_large_data_keeps_ten_digits(kind):
    X, y = awkward(kind, 40_000, np.random.default_rng(1))
    exact = exact_fit(X, y)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    assert_promise(bh.ols_arrays(X, y), exact)
    assert_promise(bh.ols("y ~ .", [frame[i : i + 9000] for i in range(0, len(y), 9000)]), exact)


@given(st.sampled_from(KINDS.split()), st.integers(0, 2**32), st.booleans(), st.booleans())
def test_small_data_keeps_ten_digits_in_any_units(kind, seed, weighted, intercept):
    rng = np.random.default_rng(seed)
    X, y = awkward(kind, 60, rng)
    X, weights = X * 10.0 ** rng.integers(-40, 40, 3), 10 ** rng.uniform(-1, 1, 60)
    weights = weights if weighted else None
    fit = bh.ols_arrays(X, y, weights=weights, intercept=intercept)
    if kind != "timestamps" or intercept:
        assert not np.isnan(fit.coef).any()
    assert_promise(fit, exact_fit(X, y, weights, intercept))


@pytest.mark.parametrize("n", [80, 20_000])
def test_a_tenth_degree_polynomial_keeps_all_its_terms(n):
    rng = np.random.default_rng(2)
    x = rng.uniform(-9, -3, n).round(3)
    y = np.tanh(x + 6) + rng.normal(0, 0.01, n)
    powers = np.column_stack([fractions(x) ** k for k in range(1, 11)])
    fit = bh.ols("y ~ poly(x, 10, raw=True)", {"x": x, "y": y})
    assert_promise(fit, exact_fit(powers, y), least=11)


def test_a_basis_expansion_is_computed_in_extended_precision():
    rng = np.random.default_rng(3)
    x, y = rng.uniform(100, 120, 50), rng.normal(size=50)

    def basis(v):
        terms = v, v.sqrt(), v**2, v.ln(), v**3 / (1 + 2 * v)
        return [Fraction(round(Fraction(term) * 2**150), 2**150) for term in terms]

    with localcontext(prec=60):
        X = np.array([basis(Decimal(v)) for v in x])
    fit = bh.ols("y ~ x + sqrt(x) + I(x**2) + log(x)", {"x": x, "y": y})
    assert_promise(fit, exact_fit(X[:, :4], y))
    fit = bh.ols("y ~ x + log(x) + I(x**3 / (1 + 2*x))", {"x": x, "y": y})
    assert_promise(fit, exact_fit(X[:, [0, 3, 4]], y))


def test_cancellation_inside_an_expression_is_noticed():
    rng = np.random.default_rng(4)
    x, y = 1e9 + rng.normal(size=200), rng.normal(size=200)
    fit = bh.ols("y ~ I(x**2 - 1e18)", {"x": x, "y": y})
    assert_promise(fit, exact_fit((fractions(x) ** 2 - 10**18)[:, None], y))


@pytest.mark.parametrize("n", [300, 50_000])
def test_factors_keep_digits_beside_huge_effects_and_offsets(n):
    rng = np.random.default_rng(5)
    g, h, w = rng.integers(0, 3, n), rng.integers(0, 2, n), rng.uniform(0.5, 2, n)
    t = 1.8e9 + rng.uniform(0, 100, n)
    y = 1e8 * g + (t - 1.8e9) * h + rng.normal(size=n)
    X = np.column_stack([g == 1, g == 2, t, h, t * h])
    fit = bh.ols("y ~ C(g) + t * C(h)", {"g": g, "h": h, "t": t, "y": y, "w": w}, weights="w")
    assert_promise(fit, exact_fit(X, y, w))


def trips(n):
    rng = np.random.default_rng(n)
    start = np.datetime64("2024-01-01", "ms") + rng.integers(0, 10**10, n)
    ms = rng.integers(1, 5, n) * 250
    return {"start": start, "end": start + ms, "ms": ms, "y": ms / 10 + rng.normal(size=n)}


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("term", ["I(end - start)", "I(long - 17e17)", "I((x + 1e9) * 3 - 3e9)"])
def test_later_passes_see_the_columns_that_the_fit_saw(term, n):
    data = trips(n)
    data["long"] = data["ms"] + 17 * 10**17
    data["x"] = data["ms"] * 2.0**-30
    fit, plain = (bh.ols(f"y ~ {each}", data, vcov="HC1") for each in (term, "ms"))
    assert digits(fit.t[term], plain.t["ms"]) > 10
    assert digits(fit.predict(data), plain.fitted(), 1) > 10
    assert digits(fit.residuals(), plain.residuals(), 1) > 10


def test_equal_durations_are_one_level():
    data = trips(300)
    assert digits(bh.ols("y ~ C(end - start)", data).coef, bh.ols("y ~ C(ms)", data).coef) > 12


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("I((end - start) - plan > 0)", "I(k > j)"),
        ("I(end - (start + plan) == 0)", "I(k == j)"),
        ("I((end - start) * 1440 >= j)", "I(k >= j)"),
        ("I(abs(end - start) * 86400e3 > 780e3)", "I(k > 13)"),
        ("I(end - start - 15 / 1440 > 0)", "I(k > 15)"),
        ("I(end - start >= 0.00625)", "I(k >= 9)"),
        ("I(17e17 + k > long)", "I(k > j)"),
        ("I(long > 1700000000000000007)", "I(j > 7)"),
        ("I(long - 1700000000000000007)", "I(j - 7)"),
        ("I(instant > '2024-03-01T08:00:00.000000010')", "I(j > 10)"),
        ("I(1 / (end - start) > 200)", "I(k < 8)"),
        ("C((end - start) - plan)", "C(k - j)"),
        ("log(1 + plan**1.5)", "log(1 + (j / 1440)**1.5)"),
        ("I(1 - exp(-0.01 / plan))", "I(1 - exp(-14.4 / j))"),
    ],
)
def test_times_and_long_integers_tie_as_whole_minutes_do(term, same):
    rng, morning = np.random.default_rng(0), np.datetime64("2024-03-01T08:00")
    (k, j), start = rng.integers(0, 20, (2, 400)), morning + rng.integers(0, 9999, 400)
    data = {"k": k, "j": j, "start": start, "end": start + k, "plan": j.astype("m8[m]")}
    data |= {"long": 17 * 10**17 + j, "instant": morning + j.astype("m8[ns]")}
    data["y"] = rng.normal(size=400)
    assert digits(bh.ols(f"y ~ {term}", data).coef, bh.ols(f"y ~ {same}", data).coef) > 10


def test_integers_past_float64_are_exact():
    t = 1_800_000_000_000_000_000 + np.arange(0, 900, 7)
    y = np.random.default_rng(6).normal(size=len(t)) + np.arange(len(t))
    exact, data = exact_fit(t[:, None], y), {"t": t, "y": y, "g": np.zeros(len(t))}
    assert_promise(bh.ols_arrays(t, y), exact)
    assert_promise(bh.ols_arrays(t.astype("u8"), y), exact)
    assert digits(bh.grouped("y ~ t", data, "g").coef[0], exact.coef) > 10
    assert digits(bh.ols("y ~ I(t - 1.8e18)", data).coef[1], exact.coef[1]) > 10
    assert (
        digits(bh.ols("y ~ t", data).predict(data), y - bh.ols_arrays(t - t[0], y).residuals(), 1)
        > 10
    )


@pytest.mark.parametrize("n", [100, 40_000])
@pytest.mark.parametrize("kind", ["timestamps", "nearer", "tight"])
def test_residuals_keep_their_digits(kind, n):
    X, y = awkward(kind, n, np.random.default_rng(7))
    exact = exact_fit(X, y)
    rows = fractions(np.column_stack([np.ones(50), X[:50]]))
    want = (fractions(y[:50]) - rows @ exact.rational_coef).astype(float)
    fit = bh.ols_arrays(X, y)
    assert digits(fit.residuals()[:50], want, fit.stats.sigma) > 10
    assert digits(fit.predict(X[:50]), y[:50] - want, y.std()) > 10 - 3 * (kind == "timestamps")


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n", [30, 60_000])
def test_a_shifted_copy_goes_and_a_cubic_in_years_stays(dtype, n):
    rng = np.random.default_rng(8)
    celsius = rng.uniform(15, 25, n).round(1)
    data = {"c": celsius, "k": celsius + 273.15, "year": rng.integers(2000, 2024, n)}
    data = {name: values.astype(dtype) for name, values in data.items()}
    data |= {"y": rng.normal(size=n), "z": rng.normal(size=n)}
    fit = bh.ols("y ~ (c + k) * z + year + I(year**2) + I(year**3)", data)
    assert [name for name, value in fit.coef.items() if np.isnan(value)] == ["k", "k:z"]
    assert "Dropped k: it is a linear combination of c and the intercept." in fit.notes


def test_many_columns_with_dependencies_match_a_fit_without_them():
    rng = np.random.default_rng(9)
    X, y = rng.integers(-9, 9, (400, 150)).astype(float), rng.normal(size=400)
    X[:, 40] = X[:, 3] - X[:, 20]
    X[:, 149] = X[:, 100] + 2 * X[:, 40]
    fit, reduced = bh.ols_arrays(X, y), bh.ols_arrays(np.delete(X, [40, 149], axis=1), y)
    np.testing.assert_allclose(np.delete(fit.coef, [41, 150]), reduced.coef, rtol=1e-9)
    np.testing.assert_allclose(np.delete(fit.se, [41, 150]), reduced.se, rtol=1e-11)


@pytest.mark.parametrize("scale", [1e200, 1e-200, 1e150, 1e-170])
@pytest.mark.parametrize("n", [20, 70_000])
def test_extreme_magnitudes_are_refused_by_name(scale, n):
    x, y = np.random.default_rng(10).normal(size=(2, n))
    with pytest.raises(bh.BetahatError, match=r"dose.*Rescale"):
        bh.ols("y ~ dose", {"dose": x * scale, "y": y})


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e68, 1e-68), (1e-68, 1e68), (1e-68, 1e-68)])
def test_magnitudes_within_the_limit_are_right(x_scale, y_scale):
    X, y = awkward("nearer", 50, np.random.default_rng(11))
    fit, plain = bh.ols_arrays(X * x_scale, y * y_scale), bh.ols_arrays(X, y)
    np.testing.assert_allclose(fit.t, plain.t, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "right",
    [
        "scale(c) + scale(k)",
        "c + I(k - 273.15)",
        "c + poly(k, 1)",
        "log(a) + log(b) + log(ab)",
        "gain + I(revenue - cost)",
        "c + sin(3.141592653589793 * month)",
    ],
)
def test_rounding_is_carried_through_transforms(right, tmp_path):
    rng = np.random.default_rng(12)
    c, (a, b) = rng.uniform(15, 25, 100), rng.uniform(1, 1.1, (2, 100))
    single = {"c": c, "k": c + 273.15, "a": a, "b": b, "ab": a * b}
    data = {name: values.astype("f4") for name, values in single.items()}
    data |= {"gain": c, "cost": 1e7 * a, "revenue": 1e7 * a + c, "month": np.arange(100)}
    fit = bh.ols(f"y ~ {right}", data | {"y": c + rng.normal(size=100)})
    fit.save(tmp_path / "model.json")
    data |= {"y": c + rng.normal(size=100), "half": np.arange(100) // 50}
    batches = [bh.grouped(fit.formula, data, "half")]
    if "scale" not in right and "poly" not in right:  # a rolling fit learns nothing from all rows
        batches.append(bh.rolling(fit.formula, data, 50))
    for many in batches:
        assert np.isnan(many.coef[-1]).tolist() == np.isnan(fit.coef).tolist()
    for result in fit, bh.grouped(fit.formula, data, "half")[0], bh.load(tmp_path / "model.json"):
        assert np.flatnonzero(np.isnan(result.coef)).tolist() == [len(fit.names) - 1]


def test_a_response_of_a_few_float32_steps_is_fitted():
    x, noise = np.random.default_rng(13).normal(size=(2, 100))
    y = (1e6 + (x + noise) / 20).astype("f4")
    assert_promise(bh.ols_arrays(x, y), exact_fit(x[:, None], y))


@pytest.mark.parametrize("kind", ["tight", "late", "first-outlier"])
def test_a_long_chunk_is_checked_whole(kind):
    X, y = awkward(kind, 40_000, np.random.default_rng(14))
    X[:1024, 0] += 1e5 * (kind == "tight")
    assert_promise(bh.ols_arrays(X, y), exact_fit(X, y))


@pytest.mark.parametrize("count", [3, 10, 40])
def test_float32_shares_that_add_to_one_are_collinear(count):
    rng = np.random.default_rng(count)
    X = rng.uniform(0, 1, (200, count)).astype("f4")
    fit = bh.ols_arrays(X / X.sum(axis=1, keepdims=True), rng.normal(size=200))
    assert np.flatnonzero(np.isnan(fit.coef)).tolist() == [count]


@pytest.mark.parametrize(("n", "noise"), [(30_000, 0.2), (6_000_000, 0.06)])
@pytest.mark.parametrize("seed", range(3))
def test_the_roundings_of_repeated_values_do_not_pile_up(n, noise, seed):
    rng = np.random.default_rng(seed)
    a, b, e = np.indices((2, 2, 2)).reshape(3, 8) * rng.uniform(1.9, 2.1, (3, 1))
    X, y = np.column_stack([a, a + noise * b]), 1.3 * a + noise * e
    rows = rng.permutation(np.arange(n) % 8)
    fit, exact = bh.ols_arrays(X[rows], y[rows]), exact_fit(X, y)
    # The second slope is 0, so it is judged by its standard error, which shrinks with the rows.
    se = exact.se * np.sqrt((8 - 3) / (n - 3))
    assert digits(fit.coef, exact.coef, np.maximum(np.abs(exact.coef), se)) > 10
    assert digits(fit.se, se) > 10


@pytest.mark.parametrize("heavy", [1e4, 1e7, 1e13])
def test_a_factor_times_a_far_number_keeps_its_digits_or_is_refused(heavy):
    rng = np.random.default_rng(0)
    g, x, y = np.arange(90) % 2, 1e7 + rng.normal(size=90), rng.normal(size=90)
    data = {"y": y, "x": x, "g": g, "w": heavy**g}
    exact = exact_fit(np.column_stack([g, x, g * x]), y, data["w"])
    if heavy < 1e13:
        assert_promise(bh.ols("y ~ C(g) * x", data, weights="w"), exact)
        return
    with pytest.raises(bh.BetahatError, match=r"g\[1\]:x is too far from 0.*center"):
        bh.ols("y ~ C(g) * x", data, weights="w")
    centred = bh.ols("y ~ C(g) * center(x)", data, weights="w")
    assert digits(centred.se[2:], exact.se[2:]) > 10


@pytest.mark.parametrize("repeats", [10, 10**4, 10**9])
@pytest.mark.parametrize("seed", range(3))
def test_frequencies_keep_ten_digits_of_their_small_errors(repeats, seed):
    a, b, e = np.random.default_rng(seed).normal(size=(3, 24))
    X, y = np.column_stack([a, a + 0.3 * b]), a + 0.3 * e
    y -= exact_fit(X, y).coef[2] * X[:, 1]  # so that slope is judged by its standard error
    exact = exact_fit(X, y)
    exact = exact._replace(se=exact.se * np.sqrt((24 - 3) / (24 * repeats - 3)))
    assert_promise(bh.ols_arrays(X, y, freq=np.full(24, repeats)), exact)


def test_a_saturated_fit_has_no_likelihood_made_of_rounding():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        data = {"x": rng.uniform(0, 3, 6), "g": list("abcdee"), "y": 1e6 + rng.normal(size=6)}
        stats = bh.ols("y ~ x:g", data).stats
        assert (stats.df_resid, stats.sse, np.isnan(stats.loglik)) == (0, 0, True)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("vcov", ["iid", "HC1"])
@pytest.mark.parametrize(("gap", "noise"), [(1e-10, 1e-10), (1e-9, 1e-14)])
def test_nearly_collinear_columns_in_a_tight_fit(gap, noise, vcov, intercept, tmp_path):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(500, 3)), rng.uniform(1, 9, 500)
    X[:, 2] = X[:, 0] + X[:, 1] + gap * rng.normal(size=500)
    y = X[:, 0] + 5 * intercept + noise * rng.normal(size=500)
    exact, y[0] = exact_fit(X[1:], y[1:], weights[1:], intercept), np.nan
    fit = bh.ols_arrays(X, y, weights=weights, intercept=intercept, vcov=vcov)
    assert digits(fit.coef, exact.coef, np.maximum(np.abs(exact.coef), exact.se)) >= 12
    fit.save(tmp_path / "model.json")
    assert list(bh.load(tmp_path / "model.json").coef) == list(fit.coef)
