"""Elementary functions of double-double arrays, to 23 digits or more.

A fit loses at most 11 digits of its columns before one is dropped as collinear, so that suffices.
"""

from fractions import Fraction
from functools import cache
from math import factorial
from typing import Any

import numpy as np

from betahat._core.dd import DD

_LN2 = DD(0.6931471805599453, 2.3190468138462996e-17)
_HALF_PI = DD(1.5707963267948966, 6.123233995736766e-17)
_STEPS = 256  # table entries per doubling


def _series(x: DD, denominators: range) -> DD:
    """The sum over i of x**i / denominators[i]!."""
    total = DD(0.0)
    for k in reversed(denominators):
        exact = Fraction(1, factorial(k))
        total = total * x + DD(float(exact), float(exact - Fraction(float(exact))))
    return total


@cache
def _roots_of_two() -> DD:
    return _series(_LN2 * (np.arange(_STEPS) / _STEPS), range(28))


def _expm1_near_zero(x: DD) -> DD:
    r = x.hi
    tail = r * r * r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r / 5040))))
    return x + ((x * x).rescaled(0.5) + tail)


def _reduce(x: DD) -> tuple[DD, DD]:
    """Write exp(x) as base * (1 + small)."""
    steps = np.rint(np.clip(np.nan_to_num(x.hi), -800, 800) * (_STEPS / _LN2.hi))
    doublings, entry = np.divmod(steps.astype(np.int32), _STEPS)
    base = _roots_of_two()[entry].rescaled(np.ldexp(1.0, doublings))
    return base, _expm1_near_zero(x - _LN2.rescaled(1 / _STEPS) * steps)


def whole_power(base: Any, exponent: int) -> Any:
    """A power other than 0, by repeated squaring. The base may also be a float64 array."""
    if exponent < 0:
        return 1.0 / whole_power(base, -exponent)
    if exponent == 1:
        return base
    half = whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


sqrt = DD.sqrt


def exp(x: DD) -> DD:
    base, small = _reduce(x)
    return base + base * small


def _newton_log(guess: DD, above: DD, floor: float) -> DD:
    """Correct a float64 logarithm of `floor + above` by one Newton step."""
    base, small = _reduce(guess)
    gap = (above - (base - floor)) - base * small
    return guess + gap.hi / (floor + above.hi)


def log(x: DD) -> DD:
    return _newton_log(DD(np.log(x.hi)), x, 0.0)


def log1p(x: DD) -> DD:
    return _newton_log(DD(np.log1p(x.hi)), x, 1.0)


def log2(x: DD) -> DD:
    return log(x) / _LN2


def log10(x: DD) -> DD:
    return log(x) / log(DD(np.float64(10)))


def asinh(x: DD) -> DD:
    """log(x + sqrt(x**2 + 1)), in a form that does not cancel for small or negative x."""
    square = x * x
    return log1p(abs(x) + square / (sqrt(square + 1.0) + 1.0)).rescaled(np.sign(x.hi))


def _sine_and_cosine(x: DD) -> tuple[DD, DD]:
    quarters = np.rint(x.hi / _HALF_PI.hi)
    r = x - _HALF_PI * quarters
    minus_square = -(r * r)
    sine, cosine = (
        r * _series(minus_square, range(1, 26, 2)),
        _series(minus_square, range(0, 26, 2)),
    )
    turn = quarters % 4
    along, across = 1.0 * (turn == 0) - (turn == 2), 1.0 * (turn == 1) - (turn == 3)
    return (
        sine.rescaled(along) + cosine.rescaled(across),
        cosine.rescaled(along) - sine.rescaled(across),
    )


def sin(x: DD) -> DD:
    return _sine_and_cosine(x)[0]


def cos(x: DD) -> DD:
    return _sine_and_cosine(x)[1]


def tan(x: DD) -> DD:
    sine, cosine = _sine_and_cosine(x)
    return sine / cosine
