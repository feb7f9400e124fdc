"""Many responses, fitted in blocks, get what each would get alone."""

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit

import betahat as bh

ROWS, RESPONSES = 60, 130
NAMES = [f"y{j}" for j in range(RESPONSES)]
LEFT = " + ".join(NAMES)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, (2, ROWS))
    responses = rng.normal(size=(ROWS, RESPONSES)) + np.outer(x, rng.normal(size=RESPONSES))
    frame = pd.DataFrame(responses, columns=NAMES)
    return frame.assign(x=x, z=z + 1e6, g=rng.choice([*"abc"], ROWS), w=rng.uniform(1, 5, ROWS))


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
@pytest.mark.parametrize("terms", ["x + z", "0 + x", "log(x) * g + poly(z, 2)", "x + I(2 * x)"])
def test_each_response_has_the_fit_that_it_has_alone(data, terms, vcov):
    data.loc[7, NAMES[-1]] = np.nan  # which only the last block sees
    whole = bh.ols(f"{LEFT} ~ {terms}", data, weights="w", vcov=vcov)
    for j in 0, 50, RESPONSES - 1:
        own = data.assign(**{NAMES[j]: data[NAMES[j]].where(data.index != 7)})
        alone = bh.ols(f"{NAMES[j]} ~ {terms}", own, weights="w", vcov=vcov)
        for got, expected in (
            (whole[j].coef, alone.coef),
            (whole[j].se, alone.se),
            (whole[j].stats, alone.stats),
            (whole.residuals()[:, j], alone.residuals()),
            (whole.fitted()[:, j], alone.fitted()),
            (whole.predict(data)[:, j], alone.predict(data)),
        ):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12)


def test_one_tight_fit_among_them_keeps_the_promise(data):
    X, Y = data[["x", "z"]].to_numpy(), data[NAMES].to_numpy().copy()
    Y[:, 100] = 3 * X[:, 0] + 1e-9 * Y[:, 100]
    fit = bh.ols_arrays(X, Y)
    for j in 0, 100:
        assert_promise(fit[j], exact_fit(X, Y[:, j]))


def test_fewer_rows_than_responses_keep_the_promise(data):
    fit = bh.ols_arrays(data.x, data[NAMES])
    assert_promise(fit[99], exact_fit(data[["x"]].to_numpy(), data[NAMES[99]].to_numpy()))


def test_they_merge_and_are_saved(data, tmp_path):
    formula = f"{LEFT} ~ scale(x) + g"
    bh.ols(formula, data[:25]).save(tmp_path / "model.json")
    whole, updated = bh.ols(formula, data), bh.load(tmp_path / "model.json").update(data[25:])
    np.testing.assert_allclose(updated.coef, whole.coef, rtol=1e-10)
    np.testing.assert_allclose(updated.se, whole.se, rtol=1e-10)


def test_a_late_response_out_of_range_is_named(data):
    with pytest.raises(bh.BetahatError, match="values of y120 reach"):
        bh.ols(f"{LEFT} ~ x", data.assign(y120=data.y120 * 1e90))
