import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal, assert_series_equal

import betahat as bh

FORMULA = "price ~ area + age"


def test_results_keep_their_labels_in_pandas(houses):
    fit, peer = bh.ols(FORMULA, houses), smf.ols(FORMULA, houses).fit()
    assert_series_equal(pd.Series(fit.coef), peer.params)
    assert_series_equal(fit.se.to_pandas(), peer.bse)
    assert_frame_equal(fit.vcov.to_pandas(), peer.cov_params())
    bounds = peer.conf_int().set_axis(["conf_lo", "conf_hi"], axis=1)
    assert_frame_equal(fit.confint().to_pandas(), bounds)
    both = bh.ols("price + rent ~ area + age", houses).coef.to_pandas()
    assert_series_equal(both["price"], peer.params, check_names=False)


def test_matrices_are_indexed_by_name_or_by_position(houses):
    fit = bh.ols(FORMULA, houses)
    assert fit.vcov["area", "age"] == fit.vcov[1, 2] == fit.vcov["area"]["age"]
    low, high = fit.confint()["age"]
    assert [low, high] == fit.confint()[2].tolist()
    with pytest.raises(KeyError, match="Did you mean 'area'"):
        fit.vcov["Area", "age"]


def test_results_are_still_arrays(houses):
    fit = bh.ols(FORMULA, houses)
    own = fit.vcov
    own[1, 1] = 0
    assert isinstance(own, np.ndarray)
    assert own["area", "area"] == 0
    np.testing.assert_allclose(np.sqrt(fit.vcov.T.diagonal()), list(fit.se))
    assert type(fit.vcov @ fit.vcov) is type(fit.vcov[1:]) is np.ndarray
    for frame in pd.DataFrame, pl.DataFrame:
        assert list(frame({"term": fit.names, "coef": fit.coef})["coef"]) == fit.coef.tolist()
