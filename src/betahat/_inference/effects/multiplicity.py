"""P-values and critical values that hold for a whole family of comparisons at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from math import log
from typing import Any, TypeAlias

import numpy as np

from betahat._core.dd import Floats, bands
from betahat._inference.distributions import t_critical, t_two_sided

# From each row's t and degrees of freedom, and the confidence level, to its p and critical t.
Adjustment: TypeAlias = Callable[[Floats, Floats, float], tuple[Floats, Floats]]

_WIDEST = 50  # A range of normal variables beyond this has a probability below 1e-270.


def _for_each(function: Callable[[float], float], df: Floats) -> Floats:
    distinct, places = np.unique(df, return_inverse=True)
    return np.array([function(own) if own > 0 else np.nan for own in distinct.tolist()])[places]


def unadjusted(t: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
    t_critical(level, 1)  # This checks the level.
    return t_two_sided(t, df), _for_each(partial(t_critical, level), df)


def _holm(p: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
    """Holm's step-down p-values. His method has no intervals, so those are Bonferroni's."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p, _for_each(partial(t_critical, 1 - (1 - level) / max(len(order), 1)), df)


@lru_cache(maxsize=16)
def _log_range_tail(means: int) -> Any:
    """A spline of log P(W > w), for W the range of k standard normal variables.

    With the largest at z, P(W > w) = k ∫ φ(z) (Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)) dz. The
    integrand is smooth and dies away on both sides, so the trapezoid rule converges very fast.
    """
    from scipy.interpolate import make_interp_spline
    from scipy.special import ndtr

    step, w = 0.1, np.linspace(0, _WIDEST, 1001)
    z = w[:, None] / 2 + np.arange(-9, 9, step)
    below = ndtr(z)
    with np.errstate(divide="ignore"):
        beyond = -np.expm1((means - 1) * np.log1p(-(ndtr(z - w[:, None]) / below).clip(max=1)))
    density = means * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * below ** (means - 1)
    return make_interp_spline(w, np.log(np.vecdot(density, beyond) * step), k=5)


def studentised_range_upper(q: Floats, means: int, df: Floats | float) -> Floats:
    """P(W / s > q), where df s² is chi-squared: the mean of P(W > q s) over u = log s.

    The density of u is in proportion to exp(df (u - (s² - 1) / 2)). Far in the tail the integrand
    peaks at s² = df / (df + q² / 2), so the nodes gather there, and thin out as a sinh does.
    """
    q, df = (np.asarray(each, float)[..., None] for each in (q, df))
    nodes = np.linspace(-4.5, 3.5, 400)
    offsets = np.sinh(nodes) / np.sqrt(df)

    def weights(u: Floats) -> Floats:
        return np.exp(df * (u - np.expm1(2 * u) / 2)) * np.cosh(nodes)

    u = offsets - np.log1p(q * q / (2 * df)) / 2
    tails = np.exp(_log_range_tail(means)((q * np.exp(u)).clip(max=_WIDEST)))
    return (np.vecdot(weights(u), tails) / weights(offsets).sum(axis=-1)).clip(max=1)


@lru_cache  # Every group of a table asks for the same one.
def _tukey_critical(means: int, level: float, df: float) -> float:
    from scipy.optimize import brentq

    def excess(t: float) -> float:
        return log(studentised_range_upper(np.array(t * 2**0.5), means, df) / (1 - level))

    # Bonferroni's critical value is larger.
    return float(brentq(excess, 0, t_critical(1 - (1 - level) / means**2, df)))


def _tukey(means: int, t: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
    """The Tukey-Kramer method, for differences among this many means."""
    q = np.abs(t) * 2**0.5
    p = [studentised_range_upper(q[band], means, df[band]) for band in bands(len(t), 16)]
    return np.concatenate(p), _for_each(partial(_tukey_critical, means, level), df)


def by_family(
    adjust: str, pairs: Floats, t: Floats, df: Floats, level: float
) -> tuple[Floats, Floats]:
    """Adjust each group's contrasts apart. Those without an estimate do not count.

    `pairs` has the two means of each contrast. Its rows in `t` are adjacent, one for each group.
    """
    (p, critical), families = unadjusted(t, df, level), len(t) // len(pairs)
    for own in (slice(family, None, families) for family in range(families)):
        means = len(np.unique(pairs[~np.isnan(t[own])]))
        if adjust == "holm":
            p[own], critical[own] = _holm(p[own], df[own], level)
        elif adjust == "tukey" and means > 2:  # For two means, Tukey's method adjusts nothing.
            p[own], critical[own] = _tukey(means, t[own], df[own], level)
    return p, critical
