"""bs() and ns() against SciPy's B-splines, NumPy's quantiles and exact arithmetic."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import betahat as bh

RNG = np.random.default_rng(0)
X = RNG.gamma(3, 10, 500)
DATA = pd.DataFrame({"x": X, "y": np.sin(X / 10) + RNG.normal(size=500) / 4})
NEW = np.array([-20, X.min(), 31.5, X.max(), 150])


def b_splines(x, knots, degree=3):
    count = len(knots) + degree - 1
    return BSpline(np.pad(knots, degree, "edge"), np.eye(count), degree)(x)


def knots_of(fit, tmp_path):
    fit.save(path := tmp_path / "model.json")
    return json.loads(path.read_text())["design"]["learnt"][0]["knots"]


def equal_parts(x, parts):
    return np.quantile(x, np.linspace(0, 1, parts + 1))


@pytest.mark.parametrize(
    ("term", "knots", "degree"),
    [
        ("bs(x)", equal_parts(X, 1), 3),
        ("bs(x, 7)", equal_parts(X, 5), 3),
        ("bs(x, df=4, degree=1)", equal_parts(X, 4), 1),
        ("bs(x, knots=[40, 25, 25], degree=2)", [X.min(), 25, 25, 40, X.max()], 2),
        ("bs(x, knots=30, Boundary.knots=c(10, 60))", [10, 30, 60], 3),
    ],
)
def test_bs_is_the_b_spline_basis_and_its_end_pieces_continue(term, knots, degree):
    fit = bh.ols(f"y ~ {term}", DATA)
    coef = np.linalg.lstsq(b_splines(X, knots, degree), DATA.y)[0]
    assert_allclose(fit.coef, [coef[0], *coef[1:] - coef[0]], rtol=1e-9)
    assert_allclose(fit.predict({"x": NEW}), b_splines(NEW, knots, degree) @ coef, rtol=1e-9)


def test_ns_is_the_natural_spline_and_is_straight_beyond_the_data():
    knots = equal_parts(X, 5)
    cardinal = CubicSpline(knots, np.eye(6), bc_type="natural")
    coef, inside = np.linalg.lstsq(cardinal(X), DATA.y)[0], NEW.clip(X.min(), X.max())
    expected = cardinal(inside) @ coef + (NEW - inside) * (cardinal(inside, 1) @ coef)
    assert_allclose(bh.ols("y ~ ns(x, df=5)", DATA).predict({"x": NEW}), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["signed", "sorted", "far from zero", "heavy tails", "tied"])
def test_knots_are_the_exact_quantiles_of_many_chunks(kind, tmp_path):
    rng = np.random.default_rng(1)
    z = rng.normal(size=60_000)
    x = {
        "signed": z,
        "sorted": np.sort(z),
        "far from zero": 1e9 + z,
        "heavy tails": np.exp(5 * z),
        "tied": np.where(abs(z) < 0.3, 0 * z, z),
    }[kind]
    frame = pd.DataFrame({"x": x, "y": z, "f": rng.integers(0, 4, len(z))})
    frame.loc[::50, "x"] = frame.loc[::7, "y"] = np.nan
    chunks = [frame[start : start + 20_000] for start in range(0, len(frame), 20_000)]
    present = frame.dropna(subset="x")
    for freq, values in (None, present.x), ("f", present.x.repeat(present.f)):
        fit = bh.ols("y ~ ns(x, df=7)", chunks, freq=freq)
        assert_allclose(knots_of(fit, tmp_path), equal_parts(values, 7), rtol=1e-10, atol=0)


@pytest.mark.parametrize("zeros", [0.4, 0.9])
def test_knots_that_tie_with_the_boundary_move_inside(zeros, tmp_path):
    fit = bh.ols("y ~ ns(x, df=4)", DATA.assign(x=(X - np.quantile(X, zeros)).clip(0)))
    lower, first, *rest = knots_of(fit, tmp_path)
    assert (lower, first) == (0, min(knot for knot in rest if knot > first) / 8)
    assert np.isfinite(fit.coef).all()


def exact_b_splines(x, knots):
    t = [Fraction(knot) for knot in np.pad(knots, 3, "edge")]

    def spline(j, degree, at):
        if t[j] == t[j + degree + 1]:
            return 0
        if degree == 0:
            return int(t[j] <= at < t[j + 1])
        rising = (at - t[j]) / (t[j + degree] - t[j] or 1) * spline(j, degree - 1, at)
        falling = (t[j + degree + 1] - at) / (t[j + degree + 1] - t[j + 1] or 1)
        return rising + falling * spline(j + 1, degree - 1, at)

    rows = ([spline(j, 3, Fraction(at)) for j in range(1, len(t) - 4)] for at in x)
    return np.array([[Fraction(round(v * 2**200), 2**200) for v in row] for row in rows])


@pytest.mark.parametrize("noise", [1, 1e-9])
def test_a_spline_keeps_its_digits_beside_a_nearly_collinear_column(noise):
    rng = np.random.default_rng(2)
    x = 2000 + rng.uniform(size=80)
    z, knots = x - 2000 + 1e-8 * rng.normal(size=80), [2000, 2000.25, 2000.3, 2001]
    y = (x - 2000) ** 3 + noise * rng.normal(size=80)
    term = f"bs(x, knots={knots[1:-1]}, boundary_knots={knots[::3]})"
    exact = exact_fit(np.column_stack([exact_b_splines(x, knots), z]), y)
    assert_promise(bh.ols(f"y ~ {term} + z", {"x": x, "z": z, "y": y}), exact)


@pytest.mark.parametrize("factor", [False, True])
def test_the_sparse_sums_of_a_wide_spline_give_the_same_fit(factor):
    rng, n = np.random.default_rng(3), 3000
    x, w, g = rng.uniform(size=n), rng.uniform(size=n), rng.integers(2, size=n)
    z, y = 1e6 + rng.normal(size=n), np.sin(9 * x) + rng.normal(size=n)
    y[::20] = np.nan
    formula = "y ~ 0 + bs(x, df=80, intercept=T) + z" + " + C(g):w" * factor
    fit = bh.ols(formula, {"x": x, "y": y, "z": z, "w": w, "g": g}, weights="w")
    columns = [b_splines(x, equal_parts(x, 77)), z - 1e6] + [w * (1 - g), w * g] * factor
    used, root = ~np.isnan(y), np.sqrt(w)
    design = np.column_stack(columns) * root[:, None]
    coef, [sse] = np.linalg.lstsq(design[used], (y * root)[used])[:2]
    assert_allclose([*fit.coef[80:], fit.stats.sse], [*coef[80:], sse], rtol=1e-10)


def test_dates_are_days_and_may_be_knots():
    dates = pd.Timestamp("1970-01-01") + pd.to_timedelta(X, "D")
    fit = bh.ols("y ~ ns(x, knots=['1970-01-21', '1970-02-10'])", DATA.assign(x=dates))
    assert_allclose(fit.coef, bh.ols("y ~ ns(x, knots=[20, 40])", DATA).coef, rtol=1e-9)


def test_knots_are_those_of_the_rows_that_where_keeps(tmp_path):
    fit = bh.ols("y ~ bs(log(x - 20), 5)", DATA, where="x > 20")
    assert_allclose(knots_of(fit, tmp_path), equal_parts(np.log(X[X > 20] - 20), 3))


def test_update_keeps_the_knots_and_merge_refuses_others(tmp_path):
    first = bh.ols("y ~ ns(x, 4)", DATA[:250])
    lower, *knots, upper = knots_of(first, tmp_path)
    fixed = f"y ~ ns(x, knots={knots}, boundary_knots={[lower, upper]})"
    expected = bh.ols(fixed, iter([DATA[:250], DATA[250:]]))
    for copy in bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(first)):
        assert_allclose(copy.update(DATA[250:]).coef, expected.coef, rtol=1e-10)
    merged = bh.merge([bh.ols(fixed, DATA[:250]), bh.ols(fixed, DATA[250:])])
    assert_allclose(merged.coef, expected.coef, rtol=1e-10)
    assert_allclose(bh.rolling(fixed, DATA, "expanding").coef[-1], expected.coef, rtol=1e-10)
    with pytest.raises(bh.BetahatError, match="boundary_knots="):
        bh.merge([first, bh.ols("y ~ ns(x, 4)", DATA[250:])])


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("bs(x, df=2)", "from 3 to"),
        ("ns(x, df=[1, 2])", "whole number"),
        ("bs(x, degree=0)", "degree"),
        ("bs(x, df=9, knots=[20])", "not both"),
        ("ns(x, knots=['soon'])", "finite numbers"),
        ("ns(x, boundary_knots=[1, 1])", "two different numbers"),
        ("ns(0 * x, 3)", "different values"),
        ("bs(log(x - 20), 4)", "no finite value"),
    ],
)
def test_a_spline_that_cannot_be_made_is_refused(term, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(f"y ~ {term}", DATA)


def test_sparse_columns_keep_the_accuracy_promise():
    rng = np.random.default_rng(4)
    columns = np.eye(36)[rng.integers(36, size=400), 1:] * rng.integers(1, 9, (400, 1))
    columns[:, 0] = columns[:, 1] + columns[:, 0] / 2**24
    y, weights = 1e9 + columns.sum(axis=1) + rng.normal(size=400), rng.integers(1, 3, 400) ** 2
    assert_promise(bh.ols_arrays(columns, y, weights=weights), exact_fit(columns, y, weights))
