"""Robust errors, tests and intervals against rational arithmetic, on data that cancels."""

import pickle

import numpy as np
import pytest
from exact import digits
from inference.rational import LAGS, Sandwich

import betahat as bh

KINDS = ["HC0", "HC3", bh.cluster("id"), bh.hac(LAGS)]
N = 48


@pytest.fixture
def data():
    rng, level = np.random.default_rng(0), np.arange(N) % 3
    columns = dict(zip(("x", "u", "e"), rng.normal(size=(3, N)), strict=True))
    dummies = dict(zip("abc", np.eye(3)[level].T, strict=True))
    return {"g": np.array(list("abc"))[level], "id": np.arange(N) % 16, **columns, **dummies}


def matrix(data, columns):
    """The columns named as in "1 x b*x"."""
    factors = ([data.get(name, np.ones(N)) for name in term.split("*")] for term in columns.split())
    return np.column_stack([np.prod(parts, axis=0) for parts in factors])


def assert_all_digits(fit, exact, data, X):
    unit, coef = np.eye(X.shape[1]), exact.coef.astype(float)
    assert digits(fit.coef, coef, np.maximum(np.abs(coef), exact.se(unit))) > 10
    assert digits(fit.se, exact.se(unit)) > 10
    assert digits(fit.predict_interval(data)["se_fit"].to_numpy(), exact.se(X)) > 10
    assert digits(fit.stats.f, exact.f(unit[int("Intercept" in fit.names) :])) > 10
    for rows in unit[[1]], unit[[0]] + unit[[1]], unit[[1]] - unit[[2]], unit[1:3]:
        assert digits(fit.test(rows).stat, exact.f(rows), max(exact.f(rows), 1)) > 10


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(("level", "loud"), [("a", 1e3), ("a", 1e9), ("c", 1e5)])
@pytest.mark.parametrize(
    ("formula", "columns"),
    [("g * x", "1 b c x b*x c*x"), ("b + c", "1 b c"), ("0 + a + b + c", "a b c")],
)
def test_one_noisy_level_costs_the_others_no_digits(data, kind, level, loud, formula, columns):
    data["y"], X = data["x"] + data["e"] * np.where(data[level], loud, 1), matrix(data, columns)
    fit = bh.ols(f"u + y ~ {formula}", data, vcov=kind)["y"]
    assert_all_digits(fit, Sandwich(X, data["y"], kind, ids=data["id"]), data, X)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("level", ["a", "c"])
def test_one_heavy_level_costs_the_others_no_digits(data, kind, level):
    data["y"], X = data["x"] + data["e"], matrix(data, "1 b c x")
    data["w"] = np.where(data[level], 1e12, 1) * np.exp(data["u"])
    fit = bh.ols("y ~ g + x", data, weights="w", vcov=kind)
    assert_all_digits(fit, Sandwich(X, data["y"], kind, data["w"], data["id"]), data, X)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("slope", [0, 1])
@pytest.mark.parametrize("far", [1e3, 1e6, 1e9])
def test_a_far_predictor_costs_no_digits(data, kind, slope, far):
    data["x"][5] = min(far, 1e5) if kind == "HC3" else far  # which refuses a leverage nearer 1
    data["y"], X = slope * data["x"] + data["e"], matrix(data, "1 x u")
    fit = bh.ols("y ~ x + u", data, vcov=kind)
    assert_all_digits(fit, Sandwich(X, data["y"], kind, ids=data["id"]), data, X)


@pytest.mark.parametrize("far", [1e3, 1e4, 3e4])
def test_a_far_predictor_in_a_noisy_level_leaves_errors_and_their_tests_whole(data, far):
    data["y"] = data["x"] + data["e"] * (data["a"] + 1e4 * data["b"] + 1e8 * data["c"])
    data["x"][5] = far
    fit = bh.ols("y ~ g * x", data, vcov="HC3")
    exact, unit = Sandwich(matrix(data, "1 b c x b*x c*x"), data["y"], "HC3"), np.eye(6)
    assert digits(fit.se, exact.se(unit)) > 10
    for rows in *unit[:, None], unit[[0, 3]]:
        assert digits(fit.test(rows).stat, exact.f(rows)) > 10


@pytest.mark.parametrize("level", ["a", "c"])
def test_robust_anova_keeps_its_digits_beside_a_noisy_level(data, level):
    data["y"] = data["x"] + data["e"] * np.where(data[level], 1e7, 1)
    fit, unit = bh.ols("y ~ g * x", data, vcov="HC0"), np.eye(6)
    exact = Sandwich(matrix(data, "1 b c x b*x c*x"), data["y"], "HC0")
    both = exact.chi2(unit[4:])
    after_main = [(exact.chi2(unit[[1, 2, 4, 5]]) - both) / 2, exact.chi2(unit[3:]) - both]
    averaged = [exact.f(unit[1:3]), exact.f(np.array([[0, 0, 0, 3, 1, 1]]))]
    assert digits(fit.anova(1)["f"][2], float(both / 2)) > 10
    assert digits(fit.anova(2)["f"][:2], np.array(after_main, float)) > 10
    assert digits(fit.anova(3)["f"][:3], [*averaged, float(both / 2)]) > 10


def test_a_saved_fit_keeps_the_digits_of_its_quiet_coefficients(data):
    data["y"], X = data["x"] + data["e"] * np.where(data["c"], 1e8, 1), matrix(data, "1 b c")
    saved = bh.ols("y ~ g", data, vcov="HC0")
    fit = pickle.loads(pickle.dumps(saved))
    assert [*fit.coef, *fit.se] == [*saved.coef, *saved.se]
    exact, rows = Sandwich(X, data["y"], "HC0"), np.eye(3)[[1]]
    assert digits(fit.test(rows).stat, exact.f(rows)) > 10
    assert digits(fit.stats.f, exact.f(np.eye(3)[1:])) > 10
    assert digits(fit.predict_interval(data)["se_fit"].to_numpy(), exact.se(X)) > 10


@pytest.mark.parametrize("loud", [1, 1e4, 1e8])
def test_too_few_clusters_leave_f_undefined_and_the_rest_exact(data, loud):
    data["y"], data["id"] = data["e"] * np.where(data["a"], loud, 1), np.arange(N) % 4
    fit, X = bh.ols("y ~ g * x", data, vcov=bh.cluster("id")), matrix(data, "1 b c x b*x c*x")
    exact = Sandwich(X, data["y"], bh.cluster("id"), ids=data["id"])
    assert np.isnan(fit.stats.f)
    assert digits(fit.predict_interval(data)["se_fit"].to_numpy(), exact.se(X)) > 10


def test_absorbed_effects_keep_their_digits_beside_a_noisy_level(data):
    data["y"] = data["x"] + data["e"] * np.where(data["a"], 1e7, 1)
    data |= {"bx": data["b"] * data["x"], "cx": data["c"] * data["x"]}
    fit, rows = bh.ols("y ~ x + bx + cx | g", data, vcov="HC0"), np.array([[1, 1, 0]])
    exact = Sandwich(matrix(data, "x bx cx a b c"), data["y"], "HC0")
    assert digits(fit.test(rows).stat, exact.f(np.pad(rows, [(0, 0), (0, 3)]))) > 10


@pytest.mark.parametrize("formula", ["g", "b + c"])
def test_many_rows_keep_their_digits_beside_a_noisy_level(formula):
    rng, level = np.random.default_rng(1), np.arange(150_000) % 3
    y = rng.normal(size=len(level)) * np.where(level == 0, 1e7, 1)
    data = {"y": y, "g": np.array(list("abc"))[level], "b": level == 1, "c": level == 2}
    found = bh.ols(f"y ~ {formula}", data, vcov="HC0").predict_interval(data)["se_fit"][:3]
    assert digits(found, [y[level == j].std() / 50_000**0.5 for j in range(3)]) > 10


def test_two_way_errors_keep_their_digits_beside_a_noisy_level():
    rng, rows = np.random.default_rng(3), np.arange(900)
    firm, year, level = rows // 30, rows % 30, rng.integers(3, size=900)
    noise = rng.normal(size=900) + rng.normal(size=(30, 3))[firm, level]
    data = {"y": noise * np.where(level == 0, 1e7, 1), "g": level, "firm": firm, "year": year}
    fit = bh.ols("y ~ C(g)", data, vcov=bh.cluster("firm", "year"))
    alone = {name: values[level == 1] for name, values in data.items()}
    want = bh.ols("y ~ 1", alone, vcov=bh.cluster("firm", "year")).se[0] * (899 / 897) ** 0.5
    assert digits(fit.predict_interval({"g": [1]})["se_fit"][0], want) > 10


def test_a_far_predictor_among_many_rows_costs_no_digits():
    """Rounding is small beside the typical residual here, but not beside the far row's."""
    rng = np.random.default_rng(4)
    x = np.append(rng.normal(size=3000), 3e3)
    y, X = 3000 * x + rng.normal(size=len(x)), np.column_stack([np.ones(len(x)), x])
    assert digits(bh.ols_arrays(x, y, vcov="HC0").se, Sandwich(X, y, "HC0").se(np.eye(2))) > 10
