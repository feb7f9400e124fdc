import numpy as np
import pytest
from exact import digits, exact_fit

from betahat._core.batch import moments as batches
from betahat._core.batch.figures import Plan
from betahat._core.batch.solver import predict_rows, solve_batch
from betahat._core.batch.sums import window_moments
from betahat._core.dd import DD
from betahat._core.solver import Noise, solve

both_ways = pytest.mark.parametrize("compiled", [False, True])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def table_of(columns, weights=None):
    skip = np.zeros(len(columns[0]), bool) if weights is None else weights == 0
    rows = batches.Weighted(columns, skip, weights)
    return batches.RowTable.blank(len(skip), len(columns), False).fill(0, rows)


def moments_of(table, starts, stops, compiled):
    order = np.arange(len(table.cells))
    tiles = window_moments(table, order, np.array(starts), np.array(stops), compiled)
    return np.concatenate([batch for _, batch in tiles])


def plan_of(p, intercept=True):
    return Plan.of(np.full(p + 1, 2.0**-53), [frozenset([j]) for j in range(p)], intercept)


@pytest.mark.parametrize("width", [2, 4, 9])
@pytest.mark.parametrize("twins", [False, True])
def test_numpy_and_the_scan_agree_on_any_windows_to_the_digits_that_they_need(width, twins):
    rng, n = np.random.default_rng(width), 10_000
    columns, weights = rng.normal(5, size=(width, n)), rng.integers(0, 3, n).astype(float)
    if twins:
        columns[1] = columns[0] + 1e-5 * columns[1]
    columns[:, weights == 0] = np.nan
    stops = np.sort(rng.integers(1, n, 150))
    starts = (stops - rng.choice([1, 2, 255, 256, 257, 700, 9000], 150)).clip(0)
    table = table_of(list(columns), weights)
    for runs in starts, np.sort(starts), stops * 0:
        plain, scan = (moments_of(table, runs, stops, compiled) for compiled in (False, True))
        gap, size = (DD(*plain.T) - DD(*scan.T)).hi, np.abs(plain.T[0]).max(axis=0)
        assert (np.abs(gap) <= (1e-29 if twins else 1e-14) * size).all()


@pytest.mark.parametrize("groups", [3, 20_000])
def test_merged_moments_are_those_of_all_the_rows(groups):
    table = table_of(list(np.random.default_rng(0).normal(9, size=(4, 5 * groups))))
    first = 5 * np.arange(groups)
    head, tail, whole = (
        moments_of(table, first + a, first + b, True) for a, b in [(0, 2), (2, 5), (0, 5)]
    )
    batches.merge_into(head, np.arange(groups)[::-1], tail[::-1].copy())
    assert np.abs((DD(*head.T) - DD(*whole.T)).hi).max() < 1e-28


@both_ways
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("case", ["unix", "twins", "spike", "weights", "units"])
def test_hard_runs_keep_the_promise(case, intercept, compiled):
    rng, n = np.random.default_rng(1), 300
    a, b, noise = rng.normal(size=(3, n))
    weights = 10 ** rng.uniform(-6, 6, n) if case == "weights" else np.ones(n)
    X = {
        "unix": [1.7e9 + np.arange(n), b],
        "twins": [a, a + 1e-9 * b],
        "spike": [np.where(np.arange(n) == 100, 1e12, a), b],
        "weights": [a + 1e6, b],
        "units": [a * 1e60, b * 1e-60],
    }[case]
    y = a + b + noise
    table, starts = table_of([*X, y], weights), np.array([0, 61, 100, 101, 260])
    figures = solve_batch(
        moments_of(table, starts, starts + 40, compiled), plan_of(2, intercept), compiled
    )
    for fit, start in enumerate(starts):
        rows = slice(start, start + 40)
        want = exact_fit(np.transpose(X)[rows], y[rows], weights[rows], intercept)
        assert digits(figures.coef[fit, 0], want.coef, np.maximum(abs(want.coef), want.se)) >= 11
        assert digits(figures.se[fit, 0], want.se) >= 11
        row = [1.0] * intercept + [column[7] for column in X]
        exact = float(sum(c * type(c)(x) for c, x in zip(want.rational_coef, row, strict=True)))
        got = predict_rows(figures, np.array([fit]), table, np.array([7]), compiled).hi
        assert digits(got, exact) >= 10


@both_ways
@pytest.mark.parametrize("rounding", [2.0**-53, 2.0**-24])
@pytest.mark.parametrize("inputs", ["abcd", "aaab", "aaaa"])
def test_columns_are_dropped_and_fits_called_exact_as_in_a_single_fit(inputs, rounding, compiled):
    rng, size, fits = np.random.default_rng(2), 12, 40
    a, b, c, d, e = rng.normal(size=(5, size * fits))
    gaps = (10 ** rng.uniform(-17, -2, (3, fits))).repeat(size, axis=1)
    shift = (10 ** rng.uniform(0, 5, fits)).repeat(size)
    y = a + e * (np.arange(size * fits) >= 10 * size)
    table = table_of([a, a + shift + gaps[0] * b, 3 + gaps[1] * c, 2 * a + gaps[2] * d, y])
    starts, names = size * np.arange(fits), [frozenset(name) for name in inputs]
    batch = moments_of(table, starts, starts + size, compiled)
    figures = solve_batch(batch, Plan.of(np.full(5, rounding), names, True), compiled)
    assert len(set(figures.rank)) >= 3
    for fit in range(fits):
        moments = batches.one_fit(batch, fit)
        alone = solve(
            moments.cross, 4, Noise.of(np.full(5, rounding), moments.squares(), names), size
        )
        assert (~np.isnan(figures.coef[fit, 0, 1:]) == alone.kept).all()
        assert (figures.sigma[fit] == 0) == (alone.sse == 0)
