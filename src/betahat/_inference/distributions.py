"""Tail areas. SciPy is imported on first use, which a fit without p-values never pays for."""

from numbers import Real
from typing import Any

from betahat._errors import BetahatError


def t_two_sided(t: Any, df: Any) -> Any:
    from scipy.special import stdtr

    return 2 * stdtr(df, -abs(t))


def t_critical(level: float, df: Any) -> Any:
    from scipy.special import stdtrit

    if not isinstance(level, Real) or not 0 < level < 1:
        raise BetahatError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    return -stdtrit(df, (1 - level) / 2)


def f_upper(f: float, df_top: float, df_bottom: float) -> float:
    from scipy.special import fdtrc

    return float(fdtrc(df_top, df_bottom, f))


def chi2_upper(statistic: float, df: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, statistic))
