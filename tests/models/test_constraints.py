"""Constrained least squares, against the substituted regression and the optimality conditions."""

import pickle
from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls

import betahat as bh

ERRORS = ["iid", "HC1", "HC3", bh.driscoll_kraay(2), bh.cluster("firm")]
ERRORS += [bh.cluster("firm", kind="CR2"), bh.cluster("firm", kind="CR3")]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b, c, z, noise = rng.normal(size=(5, 240)) + np.c_[[3, 1, -2, 0, 0]]
    columns = {"a": a, "b": b, "c": c, "z": z, "y": 1 + 0.7 * a + 0.5 * b - 0.4 * c + noise}
    columns |= {"firm": rng.integers(12, size=240), "year": rng.integers(9, size=240)}
    return pl.DataFrame(columns | {"g": rng.choice([*"pqr"], 240), "w": rng.uniform(1, 3, 240)})


def assert_same_fit(fit, other, names):
    """`names` pairs some coefficients of the two fits."""
    for figure in "coef", "se", "p":
        found = [getattr(fit, figure)[name] for name in names]
        assert_allclose(found, [getattr(other, figure)[name] for name in names.values()], 1e-9)
    for figure in "sse", "df_resid", "aic":
        assert_allclose(getattr(fit.stats, figure), getattr(other.stats, figure), 1e-11)
    assert_allclose(fit.residuals(), other.residuals(), atol=1e-11)


@pytest.mark.parametrize("vcov", ERRORS, ids=str)
@pytest.mark.parametrize("rest", ["", " + g", " + 0", " | year"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_an_equality_is_the_regression_with_it_substituted(data, vcov, rest, weights):
    options = {"vcov": vcov, "weights": weights, "time": "year"}
    fit = bh.ols(f"y ~ a + b + c{rest}", data, constraints="a + b = 1", **options)
    other = bh.ols(f"y ~ I(a - b) + offset(b) + c{rest}", data, **options)
    assert_same_fit(fit, other, {"a": "I(a - b)", "c": "c"})
    assert_allclose([fit.coef["b"], fit.se["b"]], [1 - fit.coef["a"], fit.se["a"]], 1e-12)
    assert_allclose(fit.test("b = 0.25, c = 0").p, other.test("I(a - b) = 0.75, c = 0").p, 1e-8)


@pytest.mark.parametrize("vcov", ERRORS, ids=str)
def test_the_intercept_can_be_constrained(data, vcov):
    options = {"vcov": vcov, "time": "year"}
    fit = bh.ols("y ~ a + b + c", data, constraints="Intercept + 2*a = 3, c = b", **options)
    other = bh.ols("y ~ 0 + I(a - 2) + I(b + c) + offset(3 + 0*a)", data, **options)
    assert_same_fit(fit, other, {"a": "I(a - 2)", "c": "I(b + c)"})
    assert_allclose(fit.se["Intercept"], 2 * fit.se["a"], 1e-12)
    assert_allclose(fit.test("Intercept = 1").p, other.test("I(a - 2) = 1").p, 1e-9)
    figures = ["fit", "se_fit", "pred_lo"]
    assert_allclose(*(own.predict_interval(data[:5])[figures] for own in (fit, other)), 1e-9)
    for ask in (lambda f: f.marginal_means("a", at={"a": [0, 1]}), lambda f: f.marginal_effects()):
        assert_allclose(*(ask(own)["estimate", "se"] for own in (fit, other)), 1e-9)


def test_a_repaired_covariance_still_obeys_the_constraints(data):
    fit = bh.ols("y ~ a + b + c + g", data, constraints="a + b = 1", cluster=["firm", "year"])
    assert "indefinite" in " ".join(fit.notes)
    assert_allclose(np.array(fit.vcov)[1], -np.array(fit.vcov)[2], atol=1e-15)
    assert_allclose(fit.test("b = 0").p, fit.p["b"], 1e-9)


def test_means_and_the_bootstrap_follow_the_constraints(data):
    fit = bh.ols("y ~ a + b + g", data, constraints="a = b, Intercept = 0", cluster="firm")
    expected = [fit.predict(data.with_columns(g=pl.lit(level))).mean() for level in "pqr"]
    assert_allclose(fit.marginal_means("g")["estimate"], expected, 1e-12)
    assert fit.coef["Intercept"] == fit.se["Intercept"] == 0
    other = bh.ols("y ~ 0 + I(a + b) + I(g == 'q') + I(g == 'r')", data, cluster="firm")
    assert_allclose(fit.wild_bootstrap("b")[2:6], other.wild_bootstrap("I(a + b)")[2:6], 1e-8)


def test_a_constraint_can_identify_collinear_columns(data):
    data = data.hstack(data["g"].to_dummies())
    fit = bh.ols("y ~ g_p + g_q + g_r", data, constraints="sum(.) = 0")
    means = data.group_by("g").mean().sort("g")["y"].to_numpy()
    assert_allclose(fit.coef, [means.mean(), *(means - means.mean())], 1e-11)
    fit = bh.ols("y ~ a + b + g_p + g_q + g_r", data, constraints="a = b", vcov="HC1")
    assert_same_fit(fit, bh.ols("y ~ I(a + b) + g_p + g_q", data, vcov="HC1"), {"g_q": "g_q"})
    assert "g_r: it is a linear combination of g_p, g_q and the intercept" in fit.notes[0]


@pytest.mark.parametrize("vcov", ERRORS, ids=str)
def test_a_binding_inequality_is_held_and_named(data, vcov):
    fit = bh.ols("y ~ a + b + c", data, constraints="0 <= . <= 5", vcov=vcov, time="year")
    assert_same_fit(fit, bh.ols("y ~ a + b", data, vcov=vcov, time="year"), {"a": "a", "b": "b"})
    assert fit.coef["c"] == 0
    assert np.isnan([fit.se["c"], *fit.confint()[-1], fit.estimate("2*c")["se"][0]]).all()
    assert "held as equalities: 0 <= c. Other data" in fit.notes[0]
    assert "Constraints: 0 <= . <= 5" in str(fit)


def test_idle_and_repeated_constraints_change_nothing(data):
    plain = bh.ols("y ~ a + c", data)
    fit = bh.ols("y ~ a + c", data, constraints=["a >= 0", "c <= 0"])
    assert_same_fit(fit, plain, {"a": "a", "c": "c"})
    assert not fit.notes
    fit = bh.ols("y ~ a + c", data, constraints="a = .1, c = .2, a + c = .3, a + c <= .3")
    assert (fit.coef["a"], fit.se["c"], fit.stats.df_resid) == (0.1, 0, 239)


def test_each_response_binds_its_own_inequalities(data):
    data = data.with_columns(minus=-data["y"])
    fits = bh.ols("y + minus ~ a + c", data, constraints=". >= 0", vcov="HC1")
    for own in fits, pickle.loads(pickle.dumps(fits)):
        assert own.coef["c", "y"] == own.coef["a", "minus"] == 0
        assert_allclose(own["minus"].se["c"], bh.ols("minus ~ c", data, vcov="HC1").se["c"])
        assert [note.split(",")[0][-5:] for note in own.notes] == ["for y", "minus"]
    moments = bh.moments(data["y", "minus", "a", "c"])
    assert_allclose(bh.ols("y + minus ~ a + c", moments, constraints=". >= 0").coef, fits.coef)


@pytest.mark.parametrize("rest", ["", " + g", " | firm"])
def test_it_saves_updates_and_merges(data, rest, tmp_path):
    def fit(rows, constraints="a + b = 1, c >= 0", **options):
        return bh.ols(f"y ~ a + b + c{rest}", rows, constraints=constraints, **options)

    whole, robust = fit(data), fit(data, vcov="HC1")
    robust.save(tmp_path / "robust.json")
    loaded = bh.load(tmp_path / "robust.json")
    assert str(loaded) == str(robust)
    assert_allclose(loaded.predict(data), whole.fitted(), 1e-12)
    first = pickle.loads(pickle.dumps(fit(data[:100])))
    for own in first.update(data[100:]), bh.merge([first, fit(data[100:], "a+b=1,c>=0")]):
        assert_allclose([own.coef, own.se], [whole.coef, whole.se], 1e-11)
    with pytest.raises(bh.BetahatError, match="has the constraints"):
        bh.merge([first, fit(data[100:], None)])


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("a = 1, c = 0, 2*a = 3", r"together: a = 1 and 2\*a = 3\."),
        ("c <= 9, a + b = 1, a >= 2, b >= 0", r"together: a \+ b = 1, a >= 2 and b >= 0\."),
        ("g[*] >= 1, sum(g[*]) <= 1", r"g\[q\] >= 1, g\[r\] >= 1 and sum\(g\[\*\]\) <= 1\."),
        ("a >= 1e9, b >= 1e-9, b <= 0", r"together: b >= 1e-9 and b <= 0\."),
        ("a > 0", "Expected '=', '>=' or '<='"),
        ("a", "Expected '=', '>=' or '<='"),
        ("a * b = 1", "must be linear"),
        ("aa = 1", "no coefficient 'aa'"),
        ("a = 1e999", "must be 0, or between"),
        (np.eye(2), "takes text"),
    ],
)
def test_impossible_constraints_are_refused_by_name(data, constraints, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ a + b + c + g", data, constraints=constraints)


@pytest.mark.parametrize("rest", ["", " | firm"])
def test_what_holds_only_without_constraints_is_refused(data, rest, tmp_path):
    fit = bh.ols(f"y ~ a + b + c{rest}", data, constraints="a + b = 1")
    for ask in (
        fit.anova,
        fit.explain,
        lambda: fit.diagnostics,
        lambda: fit.plot("added-variable"),
        lambda: fit.test("a = 0, b = 0"),
        lambda: fit.test(bh.ols(f"y ~ a{rest}", data)),
        lambda: bh.ols("y ~ a | b ~ z", data, constraints="a = b"),
    ):
        with pytest.raises(bh.BetahatError, match="onstraints"):
            ask()
    assert np.isnan(fit.stats.f)
    fit.report(tmp_path / "report.html")
    assert "Constraints: a + b = 1" in (tmp_path / "report.html").read_text()


def as_text(matrix, values, signs):
    rows = (" + ".join(f"{m} * x{j + 1}" for j, m in enumerate(row)) for row in matrix)
    return [f"{row} {sign} {value}" for row, sign, value in zip(rows, signs, values, strict=True)]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 9), st.sampled_from([4, 30]))
def test_the_optimality_conditions_hold_or_nothing_is_feasible(seed, p, count, rows):
    """Small whole numbers make repeated, opposite and dependent constraints common."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, p)), 3 * rng.normal(size=rows)
    matrix, values = rng.integers(-1, 2, (count, p)), rng.integers(-2, 2, count)
    equal = rng.random(count) < 0.2
    text = as_text(matrix, values, np.where(equal, "=", ">="))
    both = np.vstack([matrix, -matrix[equal]]), np.append(values, -values[equal])
    if not linprog(np.zeros(p), -both[0], -both[1], bounds=(None, None)).success:
        with pytest.raises(bh.BetahatError, match="No coefficients meet"):
            bh.ols_arrays(X, y, constraints=text)
        return
    coef = np.nan_to_num(bh.ols_arrays(X, y, constraints=text).coef)
    slack, residuals = both[0] @ coef[1:] - both[1], y - coef[0] - X @ coef[1:]
    assert slack.min() > -1e-11
    assert abs(residuals.sum()) < 1e-9
    # The gradient is a non-negative combination of the constraints that hold with equality.
    normals = np.vstack([np.zeros(p), both[0][slack < 1e-9]])
    assert nnls(normals.T, -X.T @ residuals)[1] < 1e-8


def exact_portfolio(X, y):
    """Try every set of columns, in exact arithmetic, for weights that are positive and sum to 1."""
    columns = np.vectorize(Fraction)(np.column_stack([X, y]).astype(object))
    gaps = columns[:, :-1] - columns[:, -1:]
    gaps -= gaps.sum(axis=0) / len(y)
    cross, best = gaps.T @ gaps, []
    for size in range(1, len(cross) + 1):
        for chosen in combinations(range(len(cross)), size):
            work = np.column_stack([cross[np.ix_(chosen, chosen)], [Fraction(1)] * size])
            for j in range(size):
                row = work[j] / work[j, j]
                work -= np.outer(work[:, j], row)
                work[j] = row
            if min(work[:, -1]) >= 0:
                weights = np.zeros(len(cross))
                weights[[*chosen]] = work[:, -1] / work[:, -1].sum()
                best.append((work[:, -1].sum(), weights))
    return max(best, key=lambda pair: pair[0])[1]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 1e-4, 1e-8]), st.sampled_from([0, 1e5]))
def test_a_portfolio_keeps_its_digits_on_collinear_and_offset_columns(seed, apart, offset):
    rng = np.random.default_rng(seed)
    X = offset + rng.normal(size=(25, 1)) + apart * rng.normal(size=(25, 5))
    y = X @ rng.dirichlet([0.3] * 5) + apart * rng.normal(size=25)
    fit = bh.ols_arrays(X, y, constraints="sum(.) = 1, . >= 0")
    assert_allclose(np.array(fit.coef)[1:], exact_portfolio(X, y), rtol=1e-10)
