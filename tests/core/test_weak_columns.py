"""Wide rows with a few nearly explained columns keep their digits without exact products."""

from fractions import Fraction

import numpy as np
import pytest
from exact import assert_promise, exact_fit, fractions

import betahat as bh
from betahat._core import residualising, summary
from betahat._core.columns import Columns, kernels

pytestmark = pytest.mark.parametrize("compiled", [False, True])


@pytest.fixture(autouse=True)
def chosen(monkeypatch, compiled):
    """Short rows take this path too, through the chosen kernels."""
    monkeypatch.setattr(residualising, "_LEAST_PRODUCTS", 0)
    monkeypatch.setattr("betahat._design.rows.kernels", lambda _: kernels(compiled))
    return kernels(compiled)


@pytest.fixture
def no_exact_products(monkeypatch, chosen):
    monkeypatch.setattr(chosen, "exact_products", lambda *_: pytest.fail("summed exactly"))


def weak_rows(rows):
    """Whole numbers, and the combinations of their columns that nearly or wholly cancel."""
    rng = np.random.default_rng(rows)
    X = rng.integers(-(2**40), 2**40, (rows, 48))
    X[:, 20:24] = np.eye(4, dtype=int)[rng.integers(0, 4, rows)]
    cancelling = np.zeros((3, 48), int)
    cancelling[0, 20:24], cancelling[1, [0, 3, 5]] = 1, (2, -1, 1)
    cancelling[2, 30:] = [*rng.integers(-9, 9, 17), 1]
    for column, weights, noise in (5, cancelling[1], 2**10), (47, cancelling[2], 2**20):
        X[:, column] += rng.integers(-noise, noise, rows) - X @ weights
    X += rng.integers(0, 2**46, 48)
    X[:, 9] = 64
    return X, cancelling, rng


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [700, 100_000], ids=["summed first", "sampled first"])
def test_cancelling_combinations_keep_their_sums(chosen, no_exact_products, rows, weighted):
    X, cancelling, rng = weak_rows(rows)
    units, scale = 2.0 ** rng.integers(-60, 60, 48), rng.integers(1, 9, rows) ** int(weighted)
    values = X * units
    values[rng.integers(0, rows, 30), rng.integers(0, 48, 30)] = np.nan
    columns = Columns(list(values.T), np.zeros(rows, bool), scale * 1.0 if weighted else None)
    with np.errstate(all="ignore"):
        _, mean, cross = summary.summarise(chosen, columns).numeric
    used = ~np.isnan(values).any(axis=1)
    assert np.array_equal(columns.skip, ~used)
    combinations = np.vstack([cancelling, np.eye(48, dtype=int)[[0, 5, 9, 47]]])
    Z, weights = (X[used] @ combinations.T).astype(object), scale[used].astype(object) ** 2
    sums, total = weights @ Z, weights.sum()
    want = (Z.T * weights) @ Z - np.outer(sums, sums) * Fraction(1, total)
    matrix, spread = fractions(combinations / units), np.sqrt(want.diagonal().astype(float))
    error = matrix @ (fractions(cross.hi) + fractions(cross.lo)) @ matrix.T - want
    terms = np.abs(combinations) @ X.std(axis=0) * np.sqrt(total)  # of which moments hold 31 digits
    assert (abs(error) <= 1e-13 * np.outer(spread, spread) + 1e-31 * np.outer(terms, terms)).all()
    error = matrix @ (fractions(mean.hi) + fractions(mean.lo)) - sums * Fraction(1, total)
    terms = np.abs(combinations) @ X.mean(axis=0)
    assert (abs(error) <= 1e-13 * spread / np.sqrt(total) + 1e-31 * terms).all()


def test_a_tight_fit_keeps_the_promise(no_exact_products):
    rng = np.random.default_rng(0)
    X = rng.integers(-99, 99, (600, 26)) + 10**6
    y = X @ rng.integers(-2, 3, 26) + rng.integers(-99, 99, 600) * 2.0**-26
    assert_promise(bh.ols_arrays(X, y), exact_fit(X, y), least=12)


def test_an_exact_fit_and_a_full_set_of_dummies_are_seen_as_such(no_exact_products):
    rng = np.random.default_rng(1)
    X = np.c_[rng.integers(-99, 99, (900, 35)), np.eye(5, dtype=int)[rng.integers(0, 5, 900)]]
    slopes = np.append(rng.integers(-9, 9, 39), 0)
    fit = bh.ols_arrays(X, 3 + X @ slopes)
    np.testing.assert_allclose(fit.coef, [3, *slopes[:-1], np.nan], rtol=1e-14, atol=1e-20)
    assert fit.stats.sse == 0


def test_residuals_that_explain_each_other_are_summed_exactly(chosen):
    X, _, rng = weak_rows(700)
    X[:, 47] = X[:, 5] + rng.integers(-(2**12), 2**12, 700)
    X[:, 5] += (gap := rng.integers(-(2**28), 2**28, 700))
    X[:, 47] += gap
    columns = Columns(list(X.T * 1.0), np.zeros(700, bool))
    assert residualising.by_residuals(chosen, columns, *chosen.rough_moments(columns)) is None
    cross = summary.summarise(chosen, columns).numeric.cross
    left = (cross[5, 5] + cross[47, 47] - cross[5, 47] * 2.0).hi
    assert left == pytest.approx(np.var(X[:, 5] - X[:, 47]) * 700, rel=1e-10)
