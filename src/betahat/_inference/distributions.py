"""Tail areas of t, F and chi-squared.

Importing SciPy takes longer than most fits, so the few t and F tails of a summary are computed
here. Both are values of the regularised incomplete beta function I_x(a, b):

    P(F > f) = I_x(df2 / 2, df1 / 2)  at the odds (1 - x) / x = f df1 / df2,  and  t**2 = F(1, df).
"""

from functools import lru_cache
from itertools import count
from math import exp, inf, lgamma, log, log1p, nan
from numbers import Real
from typing import Any

import numpy as np

from betahat._core.tolerances import CONTINUED_FRACTION_ERROR, LAST_NEWTON_STEP
from betahat._errors import BetahatError

_MANY = 200  # values; for more, importing SciPy's compiled functions is the quicker way
# From here on, two terms of Stirling's series are more accurate than a difference of `lgamma`s.
_STIRLING = 1000


def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < _STIRLING:
        return lgamma(a) + lgamma(b) - lgamma(a + b)
    rise = (large - 0.5) * log1p(small / large) + small * (log(a + b) - 1)
    return lgamma(small) - rise + small / (12 * large * (a + b))


def _log_tail(a: float, b: float, log_odds: float) -> tuple[float, float]:
    """The logs of I_x(a, b) and of x**a y**b / B(a, b), where y = 1 - x = x exp(log_odds).

    This is the continued fraction of DiDonato and Morris (1992), evaluated by Lentz's method. It
    takes x and y apart, and so keeps its digits when a is huge and x is close to 1.
    """
    log_x, log_y = (-np.logaddexp(0, [log_odds, -log_odds])).tolist()
    log_density, x, y = a * log_x + b * log_y - _log_beta(a, b), exp(log_x), exp(log_y)
    # The fraction converges only on one side of the mean, and I_x(a, b) = 1 - I_y(b, a).
    if is_swapped := y < (b + 1) / (a + b + 2):
        a, b, x, y = b, a, y, x
    gap = a * y - b * x + 1
    fraction = upper = a * gap / (a + 1)
    lower = 0.0
    for m in count(1):
        part = m * (b - m) * x / (a + 2 * m - 1)
        numerator = part * x * (a + m - 1) / (a + 2 * m - 1) * (a + b + m - 1)
        denominator = m + part + (a + m) / (a + 2 * m + 1) * (gap + m * (1 + y))
        upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
        fraction *= upper * lower
        if not abs(upper * lower - 1) > CONTINUED_FRACTION_ERROR:
            break
    log_tail = log_density - log(fraction)
    return log1p(-exp(log_tail)) if is_swapped else log_tail, log_density


def f_upper(f: float, df_top: float, df_bottom: float, power: int = 1) -> float:
    """P(F > f**power). The power is apart so that a huge t need not be squared."""
    if not (f >= 0 and df_top > 0 and df_bottom > 0):
        return nan
    if f in (0, inf):
        return float(f == 0)
    return exp(_log_tail(df_bottom / 2, df_top / 2, power * log(f) + log(df_top / df_bottom))[0])


def t_two_sided(t: Any, df: Any) -> Any:
    if np.size(t) > _MANY:
        from scipy.special import stdtr

        return 2 * stdtr(df, -abs(t))
    pairs = np.broadcast(abs(t), df)
    return np.reshape([f_upper(size, 1, float(own), power=2) for size, own in pairs], pairs.shape)


@lru_cache(_MANY)
def _t_critical(level: float, df: float) -> float:
    """Newton's method on log P(|T| > t) against log t. That is concave, so it always converges."""
    if not df > 0:
        return nan
    log_t, step = log(level) - log1p(-level) / 5, inf  # This first guess only saves steps.
    while abs(step) > LAST_NEWTON_STEP:
        log_tail, log_density = _log_tail(df / 2, 0.5, 2 * log_t - log(df))
        step = (log_tail - log1p(-level)) * exp(log_tail - log_density) / 2
        log_t += step
    return exp(log_t)


def t_critical(level: float, df: Any) -> Any:
    """The t for which P(|T| < t) is `level`."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise BetahatError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    if np.ndim(df):
        from scipy.special import stdtrit

        return -stdtrit(df, (1 - level) / 2)
    return _t_critical(float(level), float(df))


def chi2_upper(statistic: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, statistic))
