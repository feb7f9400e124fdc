"""Decimal text to the nearest float64, for Numba. The text must end with a line feed.

Up to 19 digits fit one integer. Its product with a power of ten, in extended precision, shows which
way to round unless it is all but a tie, and then the reader gives up.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from betahat._core.simd import dd_multiply, helper, ordered_two_sum
from betahat._core.text.bytewise import eight_bytes

ONE = np.uint64(1)  # unsigned places spare Numba its test for negative indices
_PLUS, _MINUS, _ZERO, _E = b"+-0e"
_REACH = 280  # of the exponents, so that low parts neither underflow nor overflow
_EXACT = [Fraction(10) ** power for power in range(-_REACH, _REACH + 1)]
_POWERS = np.array([(float(power), float(power - Fraction(float(power)))) for power in _EXACT])
_EACH_BYTE = 0x0101010101010101
_ZEROS, _PAST_NINE, _TOP_BITS = (np.uint64(byte * _EACH_BYTE) for byte in (_ZERO, 0x76, 0x80))
_ODD_BYTES, _ODD_PAIRS = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF)
_EIGHT, _WIDEST = np.uint64(8), np.uint64(2**53)
_OVER_ONE = 1 + 2.0**-40


@helper
def _digits(text: NDArray[np.uint8], at: np.uint64, value: np.uint64) -> tuple[np.uint64, ...]:
    """`value` with the digits from `at` written after it, and where they end."""
    while _ZERO <= text[at] <= _ZERO + 9:
        value = np.uint64(10) * value + np.uint64(text[at] - _ZERO)
        at += ONE
    return value, at


@helper
def _many_digits(text: NDArray[np.uint8], at: np.uint64, value: np.uint64) -> tuple[np.uint64, ...]:
    """`_digits`, eight at a time."""
    while at + _EIGHT <= np.uint64(len(text)):
        group = eight_bytes(text, at) ^ _ZEROS
        if (group | group + _PAST_NINE) & _TOP_BITS:  # some byte is above 9
            break
        # Each product joins neighbours: digits into pairs, pairs into fours, and those into one.
        group = group * np.uint64(10 << 8 | 1) >> _EIGHT & _ODD_BYTES
        group = group * np.uint64(100 << 16 | 1) >> np.uint64(16) & _ODD_PAIRS
        value = value * np.uint64(10**8) + (group * np.uint64(10000 << 32 | 1) >> np.uint64(32))
        at += _EIGHT
    return _digits(text, at, value)


@helper
def _scaled(digits: np.uint64, power: int) -> float:
    """`digits * 10**power`; infinity near a tie, and if it may be a long whole number."""
    high, row = np.float64(digits), np.uint64(power + _REACH)
    low = np.float64(np.int64(digits - np.uint64(high)))
    value, rest = dd_multiply(high, low, _POWERS[row, 0], _POWERS[row, 1])
    value, rest = ordered_two_sum(value, rest)
    is_clear = (value + rest * _OVER_ONE == value) | ((low == 0) & (_POWERS[row, 1] == 0))
    return value if is_clear and (value < _WIDEST or digits < _WIDEST) else np.inf


@helper
def read_number(
    text: NDArray[np.uint8], start: np.uint64, mark: int, is_long: bool
) -> tuple[float, np.uint64]:
    """The number at `start` and where it ends: NaN if there is none, infinite if it is too hard.

    `is_long` says that it is likely to have many decimals.
    """
    is_negative = text[start] == _MINUS
    first = start + np.uint64(is_negative)
    digits, at = _digits(text, first, np.uint64(0))
    length, power = int(np.int64(at - first)), 0
    if text[at] == mark:
        point = at + ONE
        digits, at = _many_digits(text, point, digits) if is_long else _digits(text, point, digits)
        power = -int(np.int64(at - point))
        length -= power
    if length == 0:
        return (np.nan if at == start else np.inf), at
    while length > 19 and (text[first] == _ZERO or text[first] == mark):
        length, first = length - (text[first] == _ZERO), first + ONE
    if text[at] | 32 == _E:
        sign = text[at + ONE]
        first = at + ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        exponent, at = _digits(text, first, np.uint64(0))
        if not 0 < at - first < 4:
            return np.inf, at
        power += int(np.int64(exponent)) * (-1 if sign == _MINUS else 1)
    if length < 13 and -22 <= power <= 0:  # both are exact in float64, so this rounds but once
        value = np.int64(digits) / _POWERS[np.uint64(_REACH - power), 0]
    else:
        value = _scaled(digits, power) if length < 20 and abs(power) <= _REACH else np.inf
    return value * (1 - 2 * is_negative), at
