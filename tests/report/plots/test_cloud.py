from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh
from betahat._report.plots.cloud import Cloud, Grid


def cloud_of(x, y, group=0, mass=1.0):
    ones = np.ones(len(x))
    return Cloud(x, y, (ones * group).astype(np.intp), ones * mass, ones)


def by_cell(cloud, whole, most):
    cells = Grid.over(whole.x, most).cells(cloud.x), Grid.over(whole.y, most).cells(cloud.y)
    totals = np.zeros((2, 3, most, most))
    for total, values in zip(totals, (cloud.rows, cloud.mass), strict=True):
        np.add.at(total, (cloud.group, *cells), values)
    return totals


@given(
    seed=st.integers(0, 1000),
    parts=st.integers(1, 9),
    offset=st.sampled_from([0, -3, 1.7e9, 1e18]),
    scale=st.sampled_from([0, 1e-90, 1, 1e90]),
)
def test_chunks_merge_to_the_counts_of_one_grid_and_keep_the_extremes(seed, parts, offset, scale):
    rng, n, most = np.random.default_rng(seed), 600, 16
    x, y = offset + scale * np.sort(rng.normal(size=n)), rng.standard_cauchy(n)
    whole = cloud_of(x, y, rng.integers(0, 3, n), rng.integers(1, 5, n))
    chunks = [whole.take(rows).thinned((most, most)) for rows in np.array_split(range(n), parts)]
    merged = reduce(lambda a, b: a.joined(b).thinned((most, most)), chunks)

    np.testing.assert_array_equal(by_cell(merged, whole, most), by_cell(whole, whole, most))
    assert len(merged.x) == np.count_nonzero(by_cell(whole, whole, most)[0])
    assert set(zip(merged.x, merged.y, strict=True)) <= set(zip(x, y, strict=True))
    for kept, every in (merged.x, x), (merged.y, y):
        assert (kept.min(), kept.max()) == (every.min(), every.max())


def trend(x, y):
    """The trend of y along x, drawn from a fit that leaves y as its residuals."""
    fit = bh.ols("y ~ 0 + x:zero", {"x": x, "y": y, "zero": 0 * x})
    [ax] = fit.plot("predictors", terms="x").axes
    return next(line for line in ax.lines if line.get_gid() == "trend").get_data()


@pytest.mark.parametrize("n", [10, 300, 20_000])
def test_the_trend_of_a_straight_line_is_that_line(n):
    x = np.random.default_rng(0).exponential(size=n)
    at, height = trend(x, 3 - 2 * x)
    np.testing.assert_allclose(height, 3 - 2 * at, atol=1e-6)


def test_the_trend_of_a_few_distinct_values_joins_their_means():
    x, y = np.repeat([0.0, 1, 5], 4), np.arange(12.0)
    np.testing.assert_allclose(trend(x, y), [[0, 1, 5], [1.5, 5.5, 9.5]])


def test_the_trend_makes_nothing_up_between_clusters():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 1, 300), rng.uniform(9, 10, 300)])
    at, height = trend(x, rng.normal(size=600))
    assert not ((at > 1) & (at < 9)).any()
    assert abs(height).max() < 0.5
