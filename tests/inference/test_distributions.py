"""The t and F tails that need no SciPy agree with SciPy's."""

import subprocess
import sys
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special

from betahat._inference import distributions

DF = [1, 2, 3, 4.7, 10, 31, 500, 1999, 2001, 10**5, 10**7, 10**10, 10**15]
SIZES = np.concatenate([np.geomspace(1e-6, 1e150, 80), np.linspace(0.1, 38, 100)])


def assert_same_tails(ours, theirs):
    shown = theirs > 1e-300
    np.testing.assert_allclose(np.array(ours)[shown], theirs[shown], rtol=1e-10)
    assert (np.array(ours)[~shown] < 2e-300).all()


@pytest.mark.parametrize("df", DF)
def test_t_tails_keep_ten_digits(df):
    assert_same_tails(distributions.t_two_sided(-SIZES, df), 2 * special.stdtr(df, -SIZES))


@pytest.mark.parametrize("top", [1, 2, 3, 99, 5000])
@pytest.mark.parametrize("df", DF)
def test_f_tails_keep_ten_digits(top, df):
    sizes = np.concatenate([SIZES, np.linspace(0.9, 1.5, 20)])
    ours = [distributions.f_upper(f, top, df) for f in sizes]
    assert_same_tails(ours, special.fdtrc(top, df, sizes))


@pytest.mark.parametrize("df", DF)
@pytest.mark.parametrize("f", [0.3, 1, 1.25, 2, 9, 100])
def test_f_tails_equal_the_finite_sum_for_an_even_numerator(f, df):
    """SciPy itself has fewer than 10 digits for F(10, 1e7)."""
    with localcontext(prec=60):
        a = Decimal(df) / 2
        x = a / (a + 5 * Decimal(f))
        terms = [x**a]
        for j in range(1, 5):
            terms.append(terms[-1] * (a + j - 1) / j * (1 - x))
        assert distributions.f_upper(f, 10, df) == pytest.approx(float(sum(terms)), 1e-11, abs=0)


@pytest.mark.parametrize("df", DF)
@pytest.mark.parametrize("level", [1e-3, 0.5, 0.9, 0.95, 0.999, 1 - 1e-15])
def test_critical_values_keep_ten_digits(level, df):
    wanted = -special.stdtrit(df, (1 - level) / 2)
    assert distributions.t_critical(level, df) == pytest.approx(wanted, rel=1e-10)


def test_limits_and_undefined_tails():
    p = distributions.t_two_sided(np.array([0, np.inf, np.nan, 1, 1e299]), [5, 5, 5, 0, 1])
    np.testing.assert_allclose(p, [1, 0, np.nan, np.nan, 2 / np.pi / 1e299], rtol=1e-10)
    assert np.isnan(distributions.t_critical(0.95, 0))


def test_a_summary_does_not_import_scipy():
    program = (
        "import sys, betahat as bh;"
        "print(bh.ols('y ~ x', {'x': [1, 2, 3, 4], 'y': [2, 4.5, 5.5, 8]}, vcov='HC1'));"
        "assert 'scipy.special' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
