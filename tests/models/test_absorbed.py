import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from exact import assert_promise, digits, exact_fit, fractions
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import betahat as bh
from betahat._core.absorbing import gradients, graphs
from betahat._core.absorbing.dummies import Dummies
from betahat._core.dd import DD


def panel(seed, n=150, islands=1):
    """Unbalanced, and in as many disconnected parts as `islands`."""
    rng = np.random.default_rng(seed)
    island = rng.integers(0, islands, n)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
    data["a"] = island * 100 + rng.geometric(0.15, n)
    data["b"] = [f"b{i}-{k}" for i, k in zip(island, rng.geometric(0.4, n), strict=True)]
    data["c"], data["g"] = rng.integers(0, 3, n), rng.choice(list("pqr"), n)
    data["w"], data["f"] = rng.uniform(0.2, 3, n), rng.integers(1, 3, n)
    return data.assign(x=data.x + data.a % 5, y=data.y + data.x + data.a % 3)


def without_singletons(data, columns):
    while (alone := np.any([~data.duplicated(c, keep=False) for c in columns], axis=0)).any():
        data = data[~alone]
    return data


@given(
    seed=st.integers(0, 2**32),
    islands=st.integers(1, 3),
    effects=st.sampled_from(["a", "a + b", "b + a", "a + b + c", "b:c"]),
    right=st.sampled_from(["x + z", "x * g", "I(x**2)"]),
    weights=st.sampled_from([None, "w"]),
    size=st.sampled_from([40, 1000]),
)
def test_absorbed_effects_equal_explicit_dummies(seed, islands, effects, right, weights, size):
    data = panel(seed, islands=islands)
    columns = [effect.split(":") for effect in effects.split(" + ")]
    kept = without_singletons(data, columns)
    labels = {f"e{j}": kept[c].astype(str).agg("/".join, axis=1) for j, c in enumerate(columns)}
    want = bh.ols(
        f"y ~ {' + '.join(f'C({e})' for e in labels)} + {right}",
        kept.assign(**labels),
        weights=weights,
    )
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    fit = bh.ols(f"y ~ {right} | {effects}", pieces, weights=weights)
    assume(len(columns) < 3 or fit.stats.df_resid == want.stats.df_resid)  # else it is a bound
    assert_allclose([*fit.coef, *fit.se], [*want.coef[fit.names], *want.se[fit.names]], rtol=1e-8)
    for name in "nobs", "df_resid", "r2", "adj_r2", "sst", "sigma", "loglik", "aic":
        assert getattr(fit.stats, name) == pytest.approx(getattr(want.stats, name))
    assert_allclose(fit.residuals()[kept.index], want.residuals(), atol=1e-9)
    assert np.isnan(fit.residuals()).sum() == len(data) - len(kept)
    assert_allclose(fit.predict(kept), want.fitted(), atol=1e-9)
    assert_allclose(fit.with_vcov("HC1").se, want.with_vcov("HC1").se[fit.names], rtol=1e-7)


def test_fixed_effects_are_the_dummies_coefficients():
    data = without_singletons(panel(0), ["a", "b"])
    fit, want = bh.ols("y ~ x | a + b", data), bh.ols("y ~ 0 + C(a) + b + x", data)
    table = fit.fixed_effects()
    coef = dict(want.coef)
    assert_allclose(
        table.coef,
        [coef.get(f"{e}[{v}]", 0) for e, v in zip(table.effect, table.level, strict=True)],
        atol=1e-9,
    )
    assert table.nobs.sum() == 2 * len(data)


@pytest.mark.parametrize(("by", "nested"), [("a", ["a"]), ("region", ["a"]), ("c", [])])
def test_clustered_errors_do_not_count_nested_effects(by, nested):
    data = without_singletons(panel(1, 300), ["a", "b"]).assign(region=lambda d: d.a % 7)
    reference = smf.ols("y ~ x + C(a) + b", data).fit(
        cov_type="cluster", cov_kwds={"groups": data[by]}
    )
    df = reference.df_resid + sum(data[name].nunique() - 1 for name in nested)
    fit = bh.ols("y ~ x | a + b", [data[:99], data[99:]], vcov=bh.cluster(by))
    assert fit.se["x"] == pytest.approx(reference.bse["x"] * np.sqrt(reference.df_resid / df))


def test_frequencies_and_several_responses():
    data = panel(2)
    fit = bh.ols("z + y ~ x | a + b", data, freq="f", weights="w", vcov=bh.cluster("a"))["y"]
    want = bh.ols(
        "y ~ x | a + b", data.loc[data.index.repeat(data.f)], weights="w", vcov=bh.cluster("a")
    )
    assert_allclose([*fit.coef, *fit.se, *fit.stats], [*want.coef, *want.se, *want.stats])


@pytest.mark.parametrize("effects", ["a", "a + c"])
def test_huge_effects_cost_no_digits(effects):
    data = without_singletons(panel(3), ["a"])
    data = data.assign(
        x=data.x + 1e7 * data.a, y=data.y + 3e7 * data.a + 1e6 * (data.c == 1) * ("c" in effects)
    )
    dummies = pd.get_dummies(data[effects.split(" + ")].astype(str), drop_first=True)
    exact = exact_fit(np.column_stack([data.x, data.z, dummies]), data.y, data.w)
    fit = bh.ols(f"y ~ x + z | {effects}", data, weights="w")
    assert_promise(fit, exact._replace(coef=exact.coef[1:3], se=exact.se[1:3]))


@pytest.mark.parametrize(("copies", "freq"), [(20_000, 1), (200, 10**6)])
@pytest.mark.parametrize("seed", range(3))
def test_a_long_balanced_panel_of_repeating_values_keeps_its_digits(seed, copies, freq):
    rng, row = np.random.default_rng(seed), np.arange(24)
    a, c = row // 12, row // 2 % 2
    x, z = rng.integers(0, 9, (2, 12)).repeat(2, axis=1) / 10 + [[1.1], [0.7]] * a + 0.3 * c
    y = 3 * x + 1.8 * a + 0.7 * c + 0.2 * (-1.0) ** row
    exact, rows = exact_fit(np.column_stack([x, z, a, c]), y), np.tile(row, copies)
    data = {"x": x[rows], "z": z[rows], "y": y[rows], "c": c[rows], "a": np.arange(len(rows)) // 12}
    data["f"] = np.full(len(rows), freq)
    fit = bh.ols("y ~ x + z | a + c", data, freq="f" if freq > 1 else None)
    se = exact.se[1:3] * np.sqrt((24 - 5) / fit.stats.df_resid)
    assert_promise(fit, exact._replace(coef=exact.coef[1:3], se=se))


def unevenly_weighted(kind, span, n=60):
    rng = np.random.default_rng(0)
    a, b, c = np.arange(n) % 6, rng.integers(0, 4, n), rng.integers(0, 2, n)
    (x, noise), w = rng.normal(size=(2, n)), rng.uniform(1, 2, n)
    if kind == "spread":
        w = span ** rng.random(n)
    elif kind == "few heavy":
        w[:7] *= span
    else:  # two heavy blocks, which only three light rows link
        b = b % 2 + 2 * ((a >= 3) ^ (np.arange(n) < 3))
        w[3:] *= span
        if kind == "noisy links":  # as noisy as their weights say
            x[:3], noise[:3] = x[:3] * span**0.5, noise[:3] * span**0.5
    return pd.DataFrame({"a": a, "b": b, "c": c, "w": w, "x": x, "y": x + noise + (a - b) / 9})


@pytest.mark.parametrize("effects", ["a + b", "a + b + c"])
@pytest.mark.parametrize("span", [1e4, 1e7, 1e12, 1e16, 1e20])
@pytest.mark.parametrize("kind", ["spread", "few heavy", "light links", "noisy links"])
def test_uneven_weights_cost_no_digits(kind, span, effects):
    data = unevenly_weighted(kind, span)
    dummies = pd.get_dummies(data[effects.split(" + ")].astype(str), drop_first=True)
    X = np.column_stack([data.x, dummies])
    exact = exact_fit(X, data.y, data.w)
    fit = bh.ols(f"y ~ x | {effects}", data, weights="w")
    assert_promise(fit, exact._replace(coef=exact.coef[1:2], se=exact.se[1:2]))
    fitted = (fractions(np.c_[np.ones(len(X)), X]) @ exact.rational_coef).astype(float)
    assert digits(fit.fitted(), fitted, np.abs(fitted).max()) >= 10


@pytest.mark.parametrize("span", [1e4, 1e6, 1e10, 1e14])
def test_a_factor_that_only_light_rows_tell_from_another_converges(span):
    rng, n = np.random.default_rng(1), 1500
    a, b, (x, noise) = rng.integers(0, 250, n), rng.integers(0, 30, n), rng.normal(size=(2, n))
    is_light = np.arange(n) < 9
    c = np.where(is_light, rng.integers(0, 8, n), b % 8)
    w = rng.uniform(1, 2, n) * np.where(is_light, 1, span)
    data = {"a": a, "b": b, "c": c, "w": w, "x": x / w**0.5, "y": (x + noise) / w**0.5}
    fit, want = (
        bh.ols(formula, data, weights="w")
        for formula in ("y ~ x | a + b + c", "y ~ C(b) + C(c) + x | a")
    )
    assert fit.coef["x"] == pytest.approx(want.coef["x"], 1e-11)
    assert fit.stats.sse == pytest.approx(want.stats.sse, 1e-11)


@pytest.mark.parametrize("span", [1e30, 1e60])
@pytest.mark.parametrize("kind", ["few heavy", "noisy links"])
def test_weights_too_uneven_to_resolve_are_refused(kind, span):
    with pytest.raises(bh.BetahatError, match="weights are so uneven"):
        bh.ols("y ~ x | a + b", unevenly_weighted(kind, span), weights="w")


@pytest.mark.parametrize("unit", [1e-60, 1, 1e45])
@pytest.mark.parametrize("kind", ["spread", "light links"])
def test_uneven_weights_allow_redundant_columns_in_any_unit(kind, unit):
    data = unevenly_weighted(kind, 1e14)
    want = bh.ols("y ~ x | a + b", data, weights="w")
    data[["x", "y", "w"]] *= unit
    data = data.assign(constant=0.1, fixed=data.a / 7 + 100, twin=data.x / 3)
    fit = bh.ols("y ~ constant + x + fixed + twin | a + b", data, weights="w")
    assert_allclose(fit.coef, [np.nan, want.coef["x"], np.nan, np.nan], rtol=1e-12)


def test_negligible_links_leave_the_slope_alone_and_are_noted():
    data = unevenly_weighted("light links", 1e40)
    fit, want = (bh.ols("y ~ x | a + b", d, weights="w") for d in (data, data[3:]))
    assert fit.coef["x"] == pytest.approx(want.coef["x"], 1e-12)
    assert any("lightest rows" in note for note in fit.notes)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sizes", [(20, 3), (600, 40), (20, 3, 2), (30, 40, 20), (9, 5, 4, 3)])
def test_a_sweep_equals_rational_arithmetic(sizes, weighted, exact):
    rng, n, width = np.random.default_rng(0), max(sizes) + 60, 9
    codes = [rng.permutation(n).astype(np.int32) % size for size in sizes]
    w = rng.integers(1, 99, n) / 8 if weighted else np.ones(n)
    totals = [np.bincount(own, w) for own in codes]
    dummies = Dummies(codes, DD(w) if weighted else None, list(map(DD, totals)))
    sums, rest = rng.normal(size=(sizes[0], width)), rng.normal(size=(sum(sizes[1:]), width))
    places = [own + start for own, start in zip(codes[1:], dummies.starts, strict=False)]
    rows, weights = sum(fractions(rest)[at] for at in places), fractions(w)[:, None]
    first, fitted = fractions(sums), fractions(0 * rest)
    np.subtract.at(first, codes[0], weights * rows)
    first /= fractions(totals[0])[:, None]
    for at in places:
        np.add.at(fitted, at, weights * (rows + first[codes[0]]))
    got = dummies.sweep(DD(rest), DD(sums)) if exact else dummies.sweep(rest, sums)
    for table, want in zip(map(DD.of, got), (first, fitted), strict=True):
        error = fractions(table.hi) + fractions(table.lo) - want
        assert np.abs(error).max() <= (1e-30 if exact else 1e-14) * np.abs(want).max()


@pytest.mark.parametrize("rows", [30, 50_000, 400_000])
def test_components_are_those_of_the_graph(rows):
    rng, sizes = np.random.default_rng(rows), (min(rows // 2, 30_000), min(rows // 2, 20_000))
    first, second = (rng.permutation(rows).astype(np.int32) % size for size in sizes)
    links = sparse.coo_array((np.ones(rows), (first, second + sizes[0])), (sum(sizes),) * 2)
    count, want = connected_components(links, directed=False)
    roots = graphs.components(first, second, sizes)
    assert len(set(roots)) == len(set(zip(roots, want, strict=True))) == count


def sorted_panel(seed, levels, nested):
    """Runs of rows, so that levels of `b` share no level of `a`, or one at most."""
    rng, n = np.random.default_rng(seed), 210_000
    a, b = np.sort(rng.integers(0, n // 4, n)), np.sort(rng.integers(0, levels, n))
    b = a * levels // (n // 4) if nested else b
    data = {name: rng.normal(size=n) for name in "xzuv"}
    y = data["x"] + 1000 * rng.normal(size=levels)[b] + rng.normal(size=n)
    return data | {"y": y, "a": a, "b": b, "w": np.exp(2.6 * rng.normal(size=n))}


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_nested_factor_changes_nothing_under_uneven_weights(seed):
    data = sorted_panel(seed, 2, nested=True)
    both, one = (bh.ols(f"y ~ x + z + u + v | {e}", data, weights="w") for e in ("a + b", "a"))
    assert_allclose(np.array([both.coef, both.se]), np.array([one.coef, one.se]), 0, 1e-13)


@pytest.mark.parametrize("seed", [0, 3, 14])
def test_many_weakly_linked_components_converge_under_uneven_weights(seed):
    data, right = sorted_panel(seed, 50, nested=False), "x + z + u + v"
    both = bh.ols(f"y ~ {right} | a + b", data, weights="w")
    explicit = bh.ols(f"y ~ {right} + C(b) | a", data, weights="w")
    assert_allclose(np.array(both.coef), np.array(explicit.coef)[:4], rtol=0, atol=1e-12)


def test_a_predictor_that_the_effects_explain_is_dropped_by_name():
    data = panel(4).assign(fixed=lambda d: np.sqrt(d.a) + 0.1 * d.c, twin=lambda d: d.x + d.a)
    fit = bh.ols("y ~ fixed + x + twin | a + c", data)
    assert fit.coef["x"] == pytest.approx(bh.ols("y ~ x | a + c", data).coef["x"])
    assert "Dropped fixed: the absorbed effects explain it." in fit.notes
    assert "Dropped twin: it is a linear combination of x and the absorbed effects." in fit.notes


def chain_of_firms(firms):
    """Each firm is linked to the next by one worker who moves."""
    rng, worker = np.random.default_rng(5), np.repeat(np.arange(firms * 4), 4)
    firm = np.minimum(worker // 4 + (np.arange(len(worker)) % 16 == 0), firms - 1)
    x = rng.normal(size=len(firm)) + np.sqrt(firm)
    return {"worker": worker, "firm": firm, "x": x, "y": x + firm / 9 + rng.normal(size=len(x))}


@pytest.mark.parametrize("firms", [200, 5000])
def test_poorly_connected_data_converges(firms):
    data = chain_of_firms(firms)
    rows = np.arange(len(data["x"]))
    worker, firm = (
        sparse.csc_array((np.ones(len(rows)), (rows, data[n]))) for n in ("worker", "firm")
    )
    dummies = sparse.hstack([worker, firm[:, 1:]], format="csc")
    solver, left = splu((dummies.T @ dummies).tocsc()), np.column_stack([data["x"], data["y"]])
    for _ in range(3):
        left -= dummies @ solver.solve(dummies.T @ left)
    fit = bh.ols("y ~ x | worker + firm", data)
    assert fit.coef["x"] == pytest.approx(
        left[:, 0] @ left[:, 1] / (left[:, 0] @ left[:, 0]), 1e-11
    )
    assert_allclose(fit.residuals(), left[:, 1] - fit.coef["x"] * left[:, 0], atol=1e-8)


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr(gradients, "MOST_ITERATIONS", 1)
    with pytest.raises(bh.BetahatError, match="did not converge"):
        bh.ols("y ~ x | worker + firm", chain_of_firms(5000))


def test_one_pass_is_enough():
    data = panel(6)
    streamed = bh.ols("y ~ x + g | a + b", iter([data[:70], data[70:]]))
    assert_allclose(streamed.se, bh.ols("y ~ x + g | a + b", data).se)


def test_unknown_effects_and_invalid_methods_are_refused():
    data = panel(7, islands=2)
    fit, (first, other) = (
        bh.ols("y ~ x | a + b", data),
        (data[(data.a > 100) == far].iloc[0] for far in (False, True)),
    )
    with pytest.raises(bh.BetahatError, match="a has the level '999'"):
        fit.predict({"x": 1, "a": 999, "b": first.b})
    with pytest.raises(bh.BetahatError, match="No chain"):
        fit.predict({"x": 1, "a": first.a, "b": other.b})
    with pytest.raises(bh.BetahatError, match="singleton"):
        bh.ols("y ~ x | z", data)


@pytest.mark.parametrize("effects", ["b", "big + b", "half:c + b"])
def test_a_saved_model_prints_and_predicts_alike(effects, tmp_path):
    data = panel(8, 1500, islands=2).assign(big=lambda d: d.a - 2**62, half=lambda d: d.a / 2)
    fit = bh.ols(f"y + z ~ x * g | {effects}", data, weights="w", vcov=bh.cluster("a"))
    fit.save(tmp_path / "model.json")
    for loaded in bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert str(loaded) == str(fit)
        assert_allclose(loaded.predict(data), fit.predict(data), rtol=1e-13)
        assert loaded["z"].fixed_effects().to_pandas().equals(fit["z"].fixed_effects())


def test_methods_that_need_every_coefficient_say_so(tmp_path):
    data = panel(9)
    fit = bh.ols("y ~ x + z | a", data)
    with pytest.raises(bh.BetahatError, match="not available with absorbed"):
        fit.plot("line")
    assert fit.test("x = 0").stat == pytest.approx(fit.t["x"] ** 2)
    fit.report(tmp_path / "report.html")
    assert "Within R-squared" in (tmp_path / "report.html").read_text()


def test_a_level_of_incomplete_rows_only_is_left_out():
    data = panel(10)
    data.loc[data.a == 2, "x"] = np.nan
    fit, want = (bh.ols("y ~ x | a + b", d, vcov=bh.cluster("a")) for d in (data, data.dropna()))
    assert_allclose(fit.se, want.se)
    assert (np.isnan(fit.predict(data)) == (data.a == 2)).all()


@pytest.mark.parametrize("seed", range(8))
def test_an_offset_and_a_tight_fit_change_nothing(seed):
    data = panel(seed, 90)
    x = data.x.round(3) * 1000 // 1
    data = data.assign(x=x, y=x + 1000 * data.a + data.z)
    want, fit = (bh.ols("y ~ x | a + b + c", d) for d in (data, data.assign(x=x + 2.0**45)))
    assert_allclose([*fit.coef, *fit.se], [*want.coef, *want.se], rtol=1e-11)
    assert_allclose(fit.residuals(), want.residuals(), atol=1e-10)
