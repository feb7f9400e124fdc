"""Moments keep the sums of incomplete rows by their pattern of gaps."""

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit
from numpy.testing import assert_allclose

import betahat as bh


def rows_with_gaps(rows, spare, share, seed=0):
    """Complete columns y, a and b, and `spare` others with gaps."""
    rng = np.random.default_rng(seed)
    others = pd.DataFrame(rng.normal(size=(rows, spare))).add_prefix("v")
    a, b, noise = rng.normal(size=(3, rows))
    return others.mask(rng.random(others.shape) < share).assign(a=a, b=b, y=a - b + noise)


def in_pieces(frame, pieces=3):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), pieces)]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "freq": "f"}])
@pytest.mark.parametrize(
    ("rows", "spare", "share"), [(200, 3, 0.4), (300, 40, 0.01), (20_000, 6, 0.1)]
)
def test_rows_are_accounted_for_as_in_a_fit_on_them(rows, spare, share, options):
    rng, data = np.random.default_rng(1), rows_with_gaps(rows, spare, share)
    data["w"] = rng.choice([0, 0.3, 1, 7, np.nan], rows)
    data["f"] = rng.choice([0, 1, 1, 2, 5, np.nan], rows)
    held = bh.moments(in_pieces(data), **options)
    for formula in "y ~ a + b", "v0 ~ a + v2", f"I(y - v1) ~ 0 + v{spare - 1}":
        fit, direct = bh.ols(formula, held), bh.ols(formula, data, **options)
        assert str(fit) == str(direct)
        assert fit.stats.loglik == pytest.approx(direct.stats.loglik, rel=1e-12)


@pytest.mark.parametrize("kind", ["near-collinear", "long integers", "far pattern", "weights"])
def test_incomplete_rows_keep_the_accuracy_promise(kind):
    rng, data = np.random.default_rng(2), rows_with_gaps(150, 4, 0.3)
    weights = "w" if kind == "weights" else None
    if kind == "long integers":
        data["a"] = 2**60 + rng.integers(100, size=len(data))
    elif kind == "far pattern":
        data.loc[data.v0.isna(), ["a", "b"]] += 1e8
    else:
        data["b"] = data.a + 1e-8 * data.b
    data["w"] = 10.0 ** rng.integers(-6, 6, len(data))
    fit = bh.ols("y ~ a + b", bh.moments(in_pieces(data), weights=weights))
    X = np.array([data.a.tolist(), data.b.tolist()], object).T
    assert_promise(fit, exact_fit(X, data.y, weights and data.w))


def test_times_in_incomplete_rows_keep_their_nanoseconds():
    data = rows_with_gaps(80, 2, 0.3)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta((1e5 * data.a).round(), "ns")
    data["a"] = times.mask(data.b > 1)
    held = bh.moments(data)
    for formula in "y ~ a", "y ~ b":
        assert_allclose(bh.ols(formula, held).coef, bh.ols(formula, data).coef, rtol=1e-11)


def test_a_constant_column_stays_constant_over_the_patterns():
    data = rows_with_gaps(100, 4, 0.3).assign(b=7, w=lambda rows: np.exp(rows.a))
    assert np.isnan(bh.ols("y ~ a + b", bh.moments(data, weights="w")).coef["b"])


@pytest.mark.parametrize("value", [1e80, 1e-90])
def test_an_extreme_value_in_an_incomplete_row_is_refused(value):
    with pytest.raises(bh.BetahatError, match="The values of b reach"):
        bh.moments({"a": [1, None, 3, 4], "b": [0, value, 0, 0]})


def test_the_data_keeps_its_gaps():
    data = {"a": np.array([np.nan, 1.0, np.nan]), "b": np.array([1.0, np.nan, 2.0])}
    bh.moments(data)
    assert np.isnan([*data["a"][::2], data["b"][1]]).all()


def test_patterns_lost_in_one_piece_are_not_made_up_by_the_others():
    few, many = rows_with_gaps(50, 30, 0.01), rows_with_gaps(3000, 30, 0.1)
    for pieces in [few, many], [many, few.dropna()]:
        with pytest.raises(bh.BetahatError, match="too many patterns"):
            bh.ols("y ~ a", bh.moments(pieces))
