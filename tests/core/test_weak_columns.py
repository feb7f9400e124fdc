"""Wide rows with a few nearly explained columns keep their digits."""

import numpy as np
from exact import assert_promise, exact_fit

import betahat as bh


def test_a_tight_fit_keeps_the_promise():
    rng = np.random.default_rng(0)
    X = rng.integers(-99, 99, (600, 26)) + 10**6
    y = X @ rng.integers(-2, 3, 26) + rng.integers(-99, 99, 600) * 2.0**-26
    assert_promise(bh.ols_arrays(X, y), exact_fit(X, y), least=12)


def test_an_exact_fit_and_a_full_set_of_dummies_are_seen_as_such():
    rng = np.random.default_rng(1)
    X = np.c_[rng.integers(-99, 99, (900, 35)), np.eye(5, dtype=int)[rng.integers(0, 5, 900)]]
    slopes = np.append(rng.integers(-9, 9, 39), 0)
    fit = bh.ols_arrays(X, 3 + X @ slopes)
    np.testing.assert_allclose(fit.coef, [3, *slopes[:-1], np.nan], rtol=1e-14, atol=1e-20)
    assert fit.stats.sse == 0
