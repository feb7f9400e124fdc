"""Models whose solve would dwarf their data are refused before it."""

import numpy as np
import pytest

import betahat as bh


@pytest.mark.parametrize("pieces", [1, 9])
def test_a_factor_of_thousands_of_levels_is_told_to_be_absorbed(pieces):
    g = np.arange(9900).repeat(2)
    data = [{"g": part, "y": np.sin(np.arange(len(part)))} for part in np.split(g, pieces)]
    with pytest.raises(bh.BetahatError, match=r"limit is 6,000 .* absorb it: y ~ x \| g"):
        bh.ols("y ~ C(g)", data)


def test_thousands_of_columns_on_a_few_rows_are_sent_to_the_estimator(tmp_path):
    table = np.random.default_rng(0).normal(size=(20, 9001))
    with pytest.raises(bh.BetahatError, match=r"9,000 columns .* minimum-norm"):
        bh.ols_arrays(table[:, 1:], table[:, 0])
    header = ",".join(f"v{j}" for j in range(2501))
    np.savetxt(tmp_path / "wide.csv", table[:, :2501], "%.3f", ",", header=header, comments="")
    with pytest.raises(bh.BetahatError, match=r"2,500 columns .* minimum-norm"):
        bh.ols("v0 ~ .", tmp_path / "wide.csv")


def test_no_route_sums_a_very_wide_array():
    from betahat.sklearn import LinearRegression

    X, y = np.random.default_rng(0).normal(size=(20, 2100)), np.arange(20.0)
    for job in (
        lambda: LinearRegression().fit(X, y).result_,
        lambda: LinearRegression().partial_fit(X, y),
    ):
        with pytest.raises(bh.BetahatError, match="fewer rows"):
            job()
    moments = bh.moments({f"x{j}": column for j, column in enumerate(X.T)})
    with pytest.raises(bh.BetahatError, match="fewer rows"):
        bh.ols("x0 ~ .", moments)
