"""Knots and conditions are the same on Dask and Spark as on one machine."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")
@pytest.mark.parametrize("engine", ["client", "spark"])
def test_workers_find_the_same_knots_among_the_chosen_rows(engine, request):
    rng, n, session = np.random.default_rng(0), 40_000, request.getfixturevalue(engine)
    frame = pd.DataFrame({name: rng.normal(size=n) for name in "xyz"}).sort_values("z")
    if engine == "spark":
        spread = session.createDataFrame(frame)
    else:
        spread = pytest.importorskip("dask.dataframe").from_pandas(frame, 4, sort=False)
    formula = "y ~ bs(x, df=6) + cut(z, 3)"
    fit, expected = (
        bh.ols(formula, spread, where="z > -0.5"),
        bh.ols(formula, frame[frame.z > -0.5]),
    )
    assert fit.names == expected.names
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
