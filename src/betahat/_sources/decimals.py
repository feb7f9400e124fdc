"""A compiled reader for the commonest large file: short plain decimals, and words that repeat.

It takes half of Polars' time because it gives up on anything else. Digits below 2**53 and a power
of ten up to 22 are both exact in float64, so one product or quotient of them is correctly rounded.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from betahat._core.simd import allocating_kernel, helper
from betahat._sources.blocks import IS_ALNUM, occurrences

_POWERS = np.array([float(10**power) for power in range(23)])
_FEED, _RETURN, _QUOTE, _PLUS, _MINUS, _ZERO, _E = b'\n\r"+-0e'
_ONE = np.uint64(1)  # unsigned places spare Numba its test for negative indices
_MOST_WORDS = 1 << 12  # in a block; each costs time in Python
_SLOT_BITS = 14
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # a product with it stirs the high bits


def read_decimals(
    block: bytes, sep: str, mark: str, width: int, wanted: Mapping[int, bool]
) -> tuple[NDArray[np.float64], list[list[str]]] | None:
    """A row of values, and the distinct words, of each wanted field; None if it is not that simple.

    A marked field holds numbers, and is NaN at a word. The others hold positions among their words.
    """
    if sep not in ",;\t|" or sep == mark:
        return None
    if not block.endswith(b"\n"):  # every loop below stops at a line feed
        block += b"\n"
    targets, numeric = np.full(width, -1), np.zeros(width, np.bool_)
    targets[list(wanted)], numeric[list(wanted)] = range(len(wanted)), list(wanted.values())
    out = np.empty((len(wanted), occurrences(block, _FEED)))
    spans = np.empty((_MOST_WORDS, 4), np.uint64)
    text = np.frombuffer(block, np.uint8)
    found, skipped_bits = _parse(text, ord(sep), ord(mark), targets, numeric, out, spans)
    if found < 0:
        return None
    words: list[list[str]] = [[] for _ in wanted]
    try:
        if skipped_bits > 127:
            block.decode()
        for start, end, target, _ in spans[:found].tolist():
            words[target].append(block[start:end].decode())
    except UnicodeDecodeError:
        return None
    return out, words


@allocating_kernel
def _parse(
    text: NDArray[np.uint8],
    sep: int,
    mark: int,
    targets: NDArray[np.intp],
    numeric: NDArray[np.bool_],
    out: NDArray[np.float64],
    spans: NDArray[np.uint64],
) -> tuple[int, int]:
    """The number of words, or -1, and the bits that are set in any field that is not wanted.

    `spans` gets the start, end, row of `out` and position of each distinct word.
    """
    at, width, found, skipped_bits = np.uint64(0), len(targets), 0, 0
    slots, counts = np.full(1 << _SLOT_BITS, -1, np.int16), np.zeros(width, np.int64)
    for row in range(out.shape[1]):
        wordless = 0  # fields that may be padding
        for field in range(width):
            target, value = targets[field], np.nan
            if numeric[field]:
                value, at = _number(text, at, mark)
                if value == np.inf:
                    return -1, 0
            if value != value:
                start, end, at, bits = _word(text, at, sep)
                wordless += not IS_ALNUM[text[start]]
                if target < 0:
                    skipped_bits |= bits
                else:
                    slot = _slot(text, start, end, target, slots, spans)
                    if slots[slot] < 0:
                        if found == _MOST_WORDS:
                            return -1, 0
                        spans[found, 0], spans[found, 1] = start, end
                        spans[found, 2], spans[found, 3] = target, counts[field]
                        slots[slot] = found
                        counts[field] += 1
                        found += 1
                    value = np.nan if numeric[field] else float(spans[slots[slot], 3])
            if target >= 0:
                out[target, row] = value
            if field < width - 1:
                if text[at] != sep:
                    return -1, 0
                at += _ONE
        at += np.uint64(text[at] == _RETURN)
        if wordless == width or text[at] != _FEED:
            return -1, 0
        at += _ONE
    return found, skipped_bits


@helper
def _word(
    text: NDArray[np.uint8], field: np.uint64, sep: int
) -> tuple[np.uint64, np.uint64, np.uint64, int]:
    """Where a cell starts and ends inside any quotes, where its field ends, and its bytes' bits."""
    quoted, bits = text[field] == _QUOTE, 0
    start = at = field + np.uint64(quoted)
    while text[at] > _RETURN and text[at] != _QUOTE and (quoted or text[at] != sep):
        bits |= text[at]
        at += _ONE
    if quoted:  # an open quote is left unread, which the caller refuses
        return start, at, (at + _ONE if text[at] == _QUOTE else field), bits
    return start, at, at, bits


@helper
def _slot(
    text: NDArray[np.uint8],
    start: np.uint64,
    end: np.uint64,
    target: int,
    slots: NDArray[np.int16],
    spans: NDArray[np.uint64],
) -> int:
    """The slot of a hash table that holds this word, or else the free one where it belongs."""
    key, size = np.uint64(target), end - start
    for at in range(start, end):
        key = key * np.uint64(257) + np.uint64(text[at])
    slot = int(np.int64(key * _GOLDEN >> np.uint64(64 - _SLOT_BITS)))
    while slots[slot] >= 0:
        word = slots[slot]
        other = spans[word, 0]
        differences = int(spans[word, 2] != np.uint64(target) or spans[word, 1] - other != size)
        if not differences:
            for step in range(size):
                differences |= text[other + np.uint64(step)] ^ text[start + np.uint64(step)]
        if not differences:
            return slot
        slot = (slot + 1) & ((1 << _SLOT_BITS) - 1)
    return slot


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
