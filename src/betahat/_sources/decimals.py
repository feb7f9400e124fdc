"""A compiled reader for the commonest large file: short plain decimals and nothing else wanted.

It takes half of Polars' time because it gives up on anything else. Digits below 2**53 and a power
of ten up to 22 are both exact in float64, so one product or quotient of them is correctly rounded.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from betahat._core.simd import helper, kernel
from betahat._sources.blocks import occurrences

_POWERS = np.array([float(10**power) for power in range(23)])
_FEED, _RETURN, _QUOTE, _PLUS, _MINUS, _ZERO, _E = b'\n\r"+-0e'
_ONE = np.uint64(1)  # unsigned places spare Numba its test for negative indices


def read_decimals(
    block: bytes, sep: str, mark: str, width: int, wanted: Sequence[int]
) -> NDArray[np.float64] | None:
    """A row for each wanted field, NaN where it is empty; None if the block is not that simple."""
    if sep not in ",;\t|" or sep == mark:
        return None
    if not block.endswith(b"\n"):  # every loop below stops at a line feed
        block += b"\n"
    targets = np.full(width, -1)
    targets[list(wanted)] = range(len(wanted))
    out = np.empty((len(wanted), occurrences(block, _FEED)))
    return (
        out if _parse(np.frombuffer(block, np.uint8), ord(sep), ord(mark), targets, out) else None
    )


@kernel
def _parse(
    text: NDArray[np.uint8],
    sep: int,
    mark: int,
    targets: NDArray[np.intp],
    out: NDArray[np.float64],
) -> bool:
    at, width = np.uint64(0), len(targets)
    for row in range(out.shape[1]):
        line_start = at
        for field in range(width):
            if targets[field] < 0:
                while text[at] != sep and _RETURN < text[at] < 128 and text[at] != _QUOTE:
                    at += _ONE
            else:
                value, at = _number(text, at, mark)
                if value == np.inf:
                    return False
                out[targets[field], row] = value
            if field < width - 1:
                if text[at] != sep:
                    return False
                at += _ONE
        is_blank = at - line_start < width
        at += np.uint64(text[at] == _RETURN)
        if is_blank or text[at] != _FEED:
            return False
        at += _ONE
    return True


@helper
def _digits(text: NDArray[np.uint8], at: np.uint64, value: int) -> tuple[int, np.uint64]:
    while _ZERO <= text[at] <= _ZERO + 9:
        value = 10 * value + (text[at] - _ZERO)
        at += _ONE
    return value, at


@helper
def _number(text: NDArray[np.uint8], start: np.uint64, mark: int) -> tuple[float, np.uint64]:
    """The number at `start` and where it ends: NaN if there is none, infinity if it is too hard."""
    is_negative = text[start] == _MINUS
    first = start + np.uint64(is_negative)
    digits, at = _digits(text, first, 0)
    length, power = int(np.int64(at - first)), 0
    if text[at] == mark:
        point = at + _ONE
        digits, at = _digits(text, point, digits)
        power = -int(np.int64(at - point))
        length -= power
    if length == 0:
        return (np.nan if at == start else np.inf), at
    if text[at] | 32 == _E:
        sign = text[at + _ONE]
        first = at + _ONE + np.uint64(sign in (_MINUS, _PLUS))
        exponent, at = _digits(text, first, 0)
        if not 0 < at - first < 4:
            return np.inf, at
        power += -exponent if sign == _MINUS else exponent
    if length > 18 or digits >= 2**53 or abs(power) > 22:
        return np.inf, at
    value = digits / _POWERS[-power] if power <= 0 else digits * _POWERS[power]
    return value * (1 - 2 * is_negative), at
