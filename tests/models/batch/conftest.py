import numpy as np
import pytest

import betahat as bh


@pytest.fixture
def same_as_alone():
    """Assert that one fit of a batch is `ols` of some rows; names that those lack must be NaN."""

    def check(result, index, rows, rtol=1e-9, **options):
        fit = bh.ols(result.formula, rows, **options)
        assert set(fit.names) <= set(result.names)
        for figure in "coef", "se", "t", "p":
            own = dict(getattr(fit, figure))
            want = [own.get(name, np.nan) for name in result.names]
            got = getattr(result, figure)[index]
            np.testing.assert_allclose(got, want, rtol if figure != "p" else 1e-6, 1e-11)
        for name in "nobs", "df_resid", "r2", "sigma":
            got, want = getattr(result, name)[index], getattr(fit.stats, name)
            np.testing.assert_allclose(got, want, rtol, 1e-13)
        return fit

    return check
