"""The sums of groups and windows, against exact arithmetic."""

import numpy as np
import pytest
from exact import assert_promise, exact_fit, fractions

import betahat as bh


def nearly_collinear(rng, n, p):
    """Rows whose fits keep 11 digits only if their sums keep 29."""
    X, y = rng.normal(5, size=(n, p)), rng.normal(size=n)
    X[:, -1] = X[:, 0] + 1e-9 * X[:, -1]
    data = {f"x{j}": X[:, j] for j in range(p)}
    return "y ~ " + " + ".join(data), data | {"y": y}, X, y


@pytest.mark.parametrize("pieces", [1, 3, 40])
@pytest.mark.parametrize("p", [2, 3, 7, 8])
def test_groups_of_any_length_keep_the_promise_however_their_rows_arrive(p, pieces):
    rng, sizes = np.random.default_rng(p), [20, 32, 33, 65, 300]
    g = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    formula, data, X, y = nearly_collinear(rng, len(g), p)
    w = 10 ** rng.uniform(-1, 1, len(g)) * (np.arange(len(g)) % 17 > 0)
    data |= {"g": g, "w": w}
    parts = np.array_split(np.arange(len(g)), pieces)
    stream = ({name: column[rows] for name, column in data.items()} for rows in parts)
    result = bh.grouped(formula, stream, "g", weights="w")
    for group in range(len(sizes)):
        own = (g == group) & (w > 0)
        exact = exact_fit(X[own], y[own], w[own])
        assert_promise(exact._replace(coef=result.coef[group], se=result.se[group]), exact, 11)


@pytest.mark.parametrize("window", [30, 256, 257, 700, 4500, None])
def test_windows_of_any_length_keep_the_promise_across_gaps(window):
    rng, n = np.random.default_rng(3), 10_000
    formula, data, X, y = nearly_collinear(rng, n, 2)
    y[rng.random(n) < 0.2] = np.nan
    result, size = bh.rolling(formula, data, window), window or n
    for last in [*rng.integers(window or 30, n, 5), size - 1, min(size, n - 1), n - 1]:
        rows = np.arange(max(last + 1 - size, 0), last + 1)
        rows = rows[~np.isnan(y[rows])]
        exact = exact_fit(X[rows], y[rows])
        assert_promise(exact._replace(coef=result.coef[last], se=result.se[last]), exact, 11)


@pytest.mark.parametrize("ordering", ["shuffled", "sorted", "falling"])
def test_many_small_groups_in_many_chunks_equal_fits_of_their_rows(ordering, same_as_alone):
    rng, n = np.random.default_rng(5), 6000
    g = rng.integers(0, 60, n).astype(float)
    g = {"shuffled": g, "sorted": np.sort(g), "falling": -np.sort(g)}[ordering]
    g[::97] = np.nan
    x, y = rng.normal(size=(2, n))
    level = np.array(list("abcd"))[rng.integers(0, 2 + 3 * np.arange(n) // n)]  # Some come late.
    data = {"g": g, "x": x, "y": y, "level": level}
    parts = np.array_split(np.arange(n), 50)
    stream = ({name: column[rows] for name, column in data.items()} for rows in parts)
    result = bh.grouped("y ~ x + level", stream, "g")
    for index, key in enumerate(np.unique(g[~np.isnan(g)])):
        same_as_alone(result, index, {name: column[g == key] for name, column in data.items()})


def test_many_groups_with_hundreds_of_levels_are_refused():
    rng, n = np.random.default_rng(6), 50_000
    data = {"y": rng.normal(size=n), "g": np.arange(n) % 10_000, "f": rng.integers(0, 300, n)}
    with pytest.raises(bh.BetahatError, match="10,000 groups, each with 300 columns"):
        bh.grouped("y ~ C(f)", data, "g")


def test_a_far_outlier_with_a_tiny_weight_costs_no_digits():
    x, y = np.random.default_rng(4).normal(size=(2, 50))
    x[0], w = 1e30 / 3, np.append(1e-62, np.ones(49))
    data, exact = {"x": x, "y": y, "w": w, "g": np.zeros(50)}, exact_fit(x[:, None], y, w)
    groups = bh.grouped("y ~ x", data, "g", weights="w")
    for result in groups, bh.rolling("y ~ x", data, None, weights="w"):
        assert_promise(exact._replace(coef=result.coef[-1], se=result.se[-1]), exact, 13)


@pytest.mark.parametrize("size", [12, 300])
@pytest.mark.parametrize("hardness", ["twins", "tight", "offset", "weights"])
def test_fits_from_easy_to_hard_keep_12_digits(hardness, size):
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


def test_short_groups_keep_the_promise_near_the_collinearity_rule():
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
