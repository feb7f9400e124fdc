"""Absorbed effects cost as many degrees of freedom as their dummies would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def panel(rows, firms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["y", "x"])
    for name, levels in {"firm": firms, "year": 6, "job": 4, "age": 5}.items():
        data[name] = rng.integers(levels, size=rows)
    return data.assign(state=data.firm % 5, era=data.year // 2, born=data.year - data.age)


@pytest.mark.parametrize(
    "effects",
    [
        "year*job",
        "firm + year + state:year",
        "state + era + firm + year",
        "era + job + year + C(year)",
        "age + year + born",
        "year:job + job:state + state:year",
        "firm + year*job*age",
    ],
)
def test_degrees_of_freedom_are_the_rank_of_the_dummies(effects):
    data = panel(500, 40)
    fit = bh.ols(f"y ~ x | {effects}", data)
    used = data[np.isfinite(fit.residuals())].astype(dict.fromkeys(data.columns[2:], "category"))
    dummies = bh.ols(f"y ~ {effects} + x", used)
    assert fit.stats.df_resid == dummies.stats.df_resid
    assert_allclose(fit.se["x"], dummies.se["x"])


def test_the_rank_of_long_data_counts_every_row():
    data = panel(120_000, 40)
    before = bh.ols("y ~ x | age + year + born", data).stats.df_resid
    data.loc[1, "born"] = (data.born[1] + 1) % 5  # the one row that breaks born = year - age
    assert bh.ols("y ~ x | age + year + born", data).stats.df_resid == before - 1


def test_nesting_is_found_among_thousands_of_levels():
    data = panel(40_000, 3000).assign(worker=lambda d: d.index // 10)
    nested, plain = (
        bh.ols(f"y ~ x | {effects}", data).stats.df_resid
        for effects in ("year + job + worker + firm + year:job", "worker + firm + year:job")
    )
    assert nested == plain


@pytest.mark.parametrize("by", ["firm", "state", "year", "job"])
def test_a_redundant_factor_leaves_clustered_errors_alone(by):
    nested, plain = (
        bh.ols(f"y ~ x | {effects}", panel(500, 40), vcov=bh.cluster(by)).se
        for effects in ("state + era + firm + year", "firm + year")
    )
    assert_allclose(nested, plain)
