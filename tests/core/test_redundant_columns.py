from types import SimpleNamespace

import numpy as np
import pytest
from exact import assert_promise, exact_fit

import betahat as bh


def design(p, gap):
    """The third column is a combination of the first two, but for a gap."""
    rng = np.random.default_rng(p)
    X = rng.integers(-999, 999, (90, p)) / 8 + 50
    X[:, 2] = X[:, 0] - 3 * X[:, 1] + gap * rng.normal(size=90)
    return X * 2.0 ** rng.integers(-30, 30, p), X @ rng.normal(size=p) + rng.normal(size=90)


@pytest.mark.parametrize("p", [4, 24])
@pytest.mark.parametrize("gap", [0, 1e-10])
def test_redundant_columns_go_and_cost_the_others_no_digits(p, gap):
    X, y = design(p, gap)
    X = np.c_[np.full(90, 0.1), X, X[:, -1]]
    fit, kept = bh.ols_arrays(X, y), np.delete(np.arange(p + 3), [1, 4, p + 2])
    assert np.isfinite(fit.coef).nonzero()[0].tolist() == kept.tolist()
    assert any("x4" in note and "x2 and x3" in note for note in fit.notes)
    own = SimpleNamespace(coef=np.asarray(fit.coef)[kept], se=np.asarray(fit.se)[kept])
    assert_promise(own, exact_fit(X[:, kept[1:] - 1], y), least=12)


@pytest.mark.parametrize("gap", [1e-2, 1e-6])
def test_a_column_that_only_seems_redundant_in_float64_stays(gap):
    X, y = design(5, gap)
    assert_promise(bh.ols_arrays(X, y), exact_fit(X, y))


def test_a_later_column_cannot_make_an_earlier_one_redundant():
    X, y = design(4, 1e-5)
    X[:, 2] = X[:, 0] / X[:, 0].std() + 1e-6 * X[:, 1] / X[:, 1].std()
    fit = bh.ols_arrays(X[:, [0, 2, 1, 3]], y)
    assert np.isnan(fit.coef).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("spread", [1e-5, 1.2e-5, 1.5e-5])
def test_grouped_and_single_fits_drop_the_same_powers_of_a_coarse_column(spread):
    rng, formula = np.random.default_rng(0), "y ~ x + I(x**2) + I(x**3)"
    x = (rng.uniform(1, 1000, (30, 1)) * (1 + spread * rng.normal(size=(30, 60)))).astype("f4")
    y, groups = rng.normal(size=x.shape), np.repeat(np.arange(30), 60)
    grouped = bh.grouped(formula, {"x": x.ravel(), "y": y.ravel(), "g": groups}, by="g")
    single = [bh.ols(formula, {"x": a, "y": b}).coef for a, b in zip(x, y, strict=True)]
    np.testing.assert_array_equal(np.isnan(grouped.coef), np.isnan(single))
