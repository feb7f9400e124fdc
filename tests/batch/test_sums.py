import numpy as np
import pytest
from exact import assert_promise, exact_fit, fractions

import betahat as bh
from betahat._core.batch.moments import Weighted, one_fit
from betahat._core.batch.sums import group_moments
from betahat._core.dd import DD


def rational(values):
    return fractions(values.hi) + fractions(values.lo)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("width", "has_lows"), [(1, False), (3, True), (7, False), (9, True)])
def test_exact_sums_of_groups_keep_30_digits(width, has_lows, weighted, compiled):
    rng, sizes = np.random.default_rng(width), [1, 0, 2, 32, 33, 70]
    codes = rng.permutation(np.repeat([-1, *range(len(sizes))], [5, *sizes]))
    high = rng.normal(size=(width, len(codes))) * 10.0 ** rng.integers(-30, 30, (width, 1))
    high[0] = np.where(codes == 3, 0.1, high[0] * 10.0 ** (9 * codes))
    high[:, codes < 0] = np.nan
    values = DD(high, has_lows * 1e-17 * high * (codes != 3) * rng.random(high.shape))
    freq = rng.integers(1, 4, len(codes)).astype(float) if weighted else None
    weights = freq * 10 ** rng.uniform(-3, 3, len(codes)) if weighted else None
    columns = [values[j] if has_lows else high[j] for j in range(width)]
    with np.errstate(all="ignore"):
        rows = Weighted(columns, codes < 0, weights, freq)
        batch = group_moments(rows, codes, len(sizes), compiled, exact=True)
    assert not batch[1].any()
    for group in np.flatnonzero(sizes):
        own, got = codes == group, one_fit(batch, group)
        x, w = rational(values[:, own]), fractions(weights[own] if weighted else np.ones(own.sum()))
        mean = x @ w / w.sum()
        cross = (x - mean[:, None]) * w @ (x - mean[:, None]).T
        size = np.abs(high[:, own]).max(axis=1)
        norms = np.sqrt(cross.diagonal().astype(float)) + 1e-14 * size * float(w.sum()) ** 0.5
        assert batch[group, 0, 0] == (freq[own].sum() if weighted else own.sum())
        assert (abs(rational(got.mean) - mean) <= 1e-30 * size).all()
        assert (abs(rational(got.cross) - cross) <= 1e-30 * np.outer(norms, norms)).all()


@pytest.mark.parametrize("size", [12, 300])
@pytest.mark.parametrize("hardness", ["twins", "tight", "offset", "weights"])
def test_fits_on_both_sides_of_the_float64_checks_keep_12_digits(hardness, size):
    rng, fits = np.random.default_rng(size), 16
    a, b, noise = rng.normal(size=(3, fits * size))
    g, gap = np.arange(fits).repeat(size), np.geomspace(1, 1e-3, fits).repeat(size)
    w = gap ** rng.uniform(-4, 4, len(g)) if hardness == "weights" else np.ones(len(g))
    a = a + gap**-3 * (hardness == "offset")
    b = a + gap * b if hardness == "twins" else b
    y = a + noise * (gap if hardness == "tight" else 1)
    data = {"a": a, "b": b, "y": y, "g": g, "w": w}
    groups = bh.grouped("y ~ a + b", data, "g", weights="w")
    windows = bh.rolling("y ~ a + b", data, size, weights="w")
    for fit in range(fits):
        own = g == fit
        exact = exact_fit(np.column_stack([a, b])[own], y[own], w[own])
        for result, at in (groups, fit), (windows, (fit + 1) * size - 1):
            assert_promise(exact._replace(coef=result.coef[at], se=result.se[at]), exact, 12)
        if fit + 1 < fits:
            row = fractions([1, a[at + 1], b[at + 1]])
            want = float(row @ exact.rational_coef)
            assert abs(windows.predicted[at + 1] - want) <= 1e-11 * max(abs(want), 1)


@pytest.mark.parametrize("width", [2, 7, 13])
@pytest.mark.parametrize("compiled", [False, True])
def test_checked_sums_are_accurate_in_every_combination_of_the_columns(width, compiled):
    rng, sizes = np.random.default_rng(width), np.tile([width + 3, 129, 700], 8)
    codes = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    columns, weights = rng.normal(size=(width, len(codes))), 10 ** rng.uniform(-2, 2, len(codes))
    columns[-1] = columns[0] + np.geomspace(3, 1e-5, len(sizes))[codes] * columns[-1]
    rows = Weighted(list(columns + 1e6), np.zeros(len(codes), bool), weights)
    checked, exact = (group_moments(rows, codes, len(sizes), compiled, e) for e in (False, True))
    for group in range(len(sizes)):
        got, want = one_fit(checked, group), one_fit(exact, group)
        whitener = np.linalg.inv(np.linalg.cholesky(want.cross.hi))
        assert np.abs(whitener @ (got.cross - want.cross).hi @ whitener.T).max() < 2e-13
        assert np.abs(whitener @ (got.mean - want.mean).hi).max() * want.weight.hi**0.5 < 1e-13


def test_short_groups_of_a_large_job_keep_the_promise_near_the_collinearity_rule():
    rng, n, size = np.random.default_rng(40), 100_000, 40
    (a, b, y), w = rng.normal(size=(3, n)), 10 ** rng.uniform(-1, 1, n)
    data = {"a": a, "b": a + 1e-10 * b, "y": y, "w": w, "g": np.arange(n) // size}
    result = bh.grouped("y ~ a + b", data, "g", weights="w")
    for group in np.flatnonzero(result.df_resid == size - 3)[:60]:  # a few are beyond the rule
        own = slice(group * size, (group + 1) * size)
        exact = exact_fit(np.column_stack([a[own], data["b"][own]]), y[own], w[own])
        assert_promise(exact._replace(coef=result.coef[group], se=result.se[group]), exact, 10.5)


def test_a_long_window_of_repeated_values_keeps_the_promise():
    x, y = np.tile([0.1, 0.7], 14_000), np.tile([0.3, 0.3, 1.1, 1.1], 7000)
    result, exact = bh.rolling("y ~ x", {"x": x, "y": y}, None), exact_fit(x[:, None], y)
    assert_promise(exact._replace(coef=result.coef[-1], se=result.se[-1]), exact, 12)


def test_a_long_group_of_repeated_values_keeps_the_promise():
    signs, repeats = np.array([[1, -1] * 4, [1, 1, -1, -1] * 2, [1] * 4 + [-1] * 4]), 60_000
    a = 0.37 * signs[0] + 0.81
    b, y = a + 0.059 * signs[1], a + 0.11 * signs[2]
    data = {name: np.tile(values, repeats) for name, values in {"a": a, "b": b, "y": y}.items()}
    result = bh.grouped("y ~ a + b", {**data, "g": np.zeros(8 * repeats, int)}, "g")
    exact = exact_fit(np.column_stack([a, b]), y)
    exact = exact._replace(se=exact.se * np.sqrt(5 / (8 * repeats - 3)))
    assert_promise(exact._replace(coef=result.coef[0], se=result.se[0]), exact, 11.5)


def test_few_long_groups_keep_the_promise_across_blocks():
    rng, n = np.random.default_rng(1), 80_000
    g, t, x = rng.integers(0, 3, n), 1.7e9 + np.arange(n), rng.normal(size=n)
    twin, y = x + 1e-9 * rng.normal(size=n), x + rng.normal(size=n)
    y[::1000] = np.nan
    result = bh.grouped("y ~ t + x + twin", {"g": g, "t": t, "x": x, "twin": twin, "y": y}, "g")
    own = (g == 2) & ~np.isnan(y)
    exact = exact_fit(np.column_stack([t, x, twin])[own], y[own])
    assert_promise(exact._replace(coef=result.coef[2], se=result.se[2]), exact, 11)


@pytest.mark.parametrize("copies", [1, 40, 5000])
def test_huge_frequencies_keep_the_promise(copies):
    rng, times = np.random.default_rng(copies), 10**10
    x = rng.normal(size=(12, 2)).repeat(2, axis=0)
    y = x[:, 0] + 0.2 * (-1.0) ** np.arange(24)
    exact, rows = exact_fit(x, y), np.tile(np.arange(24), copies)
    exact = exact._replace(se=exact.se * np.sqrt((24 - 3) / (len(rows) * times - 3)))
    data = {"a": x[rows, 0], "b": x[rows, 1], "y": y[rows], "f": np.full(len(rows), times)}
    groups = bh.grouped("y ~ a + b", data, by="f", freq="f")
    windows = bh.rolling("y ~ a + b", data, window=None, freq="f")
    for result in groups, windows:
        assert_promise(exact._replace(coef=result.coef[-1], se=result.se[-1]), exact)
