"""Where the cells of delimited text end, for Numba. The text must end with a line feed."""

import numpy as np
from numpy.typing import NDArray

from betahat._core.simd import helper
from betahat._core.text.bytewise import (
    SPAN,
    bytes_equal,
    bytes_up_to,
    leading_zeros,
    ones,
    trailing_zeros,
)
from betahat._core.text.numbers import ONE, read_number

FEED, RETURN, QUOTE, SPACE = b'\n\r" '


@helper
def numeric_cell(
    text: NDArray[np.uint8], field: np.uint64, mark: int, is_long: bool
) -> tuple[float, np.uint64]:
    """As `read_number`, but it may be padded or in quotes."""
    value, at = read_number(text, field, mark, is_long)
    if value == value:
        return value, at
    at = unpadded(text, field)
    is_quoted = text[at] == QUOTE
    value, at = read_number(text, at + np.uint64(is_quoted), mark, is_long)
    if is_quoted:
        return (value, at + ONE) if text[at] == QUOTE else (np.nan, field)
    return value, at


@helper
def _unusual(text: NDArray[np.uint8], at: np.uint64) -> np.uint64:
    return bytes_equal(text, at, QUOTE) | bytes_up_to(text, at, RETURN)


@helper
def pass_fields(
    text: NDArray[np.uint8], at: np.uint64, sep: int, most: int
) -> tuple[np.uint64, int]:
    """The start of a later field, and the number passed. A quote or a line's end stops it."""
    start, passed = at, 0
    while at + np.uint64(SPAN) <= np.uint64(len(text)):
        separators = bytes_equal(text, at, sep)
        stops = _unusual(text, at) & ~separators
        separators &= (stops - ONE) & ~stops
        count = int(np.int64(ones(separators)))
        if passed + count >= most:
            for _ in range(most - passed - 1):
                separators &= separators - ONE
            return at + trailing_zeros(separators) + ONE, most
        if count:
            start, passed = at + np.uint64(64) - leading_zeros(separators), passed + count
        if stops:
            break
        at += np.uint64(SPAN)
    return start, passed


@helper
def _next_stop(text: NDArray[np.uint8], at: np.uint64, sep: int) -> np.uint64:
    """The next separator, quote or control character."""
    while at + np.uint64(SPAN) <= np.uint64(len(text)):
        stops = bytes_equal(text, at, sep) | _unusual(text, at)
        if stops:
            return at + trailing_zeros(stops)
        at += np.uint64(SPAN)
    while text[at] > RETURN and text[at] != QUOTE and text[at] != sep:
        at += ONE
    return at


@helper
def unpadded(text: NDArray[np.uint8], at: np.uint64) -> np.uint64:
    while text[at] == SPACE:
        at += ONE
    return at


@helper
def past_word(text: NDArray[np.uint8], at: np.uint64, sep: int) -> np.uint64:
    """The end of a cell without quotes round it. Any inside it are inch marks."""
    at = _next_stop(text, at, sep)
    while text[at] == QUOTE:
        at = _next_stop(text, at + ONE, sep)
    return at


@helper
def past_quotes(text: NDArray[np.uint8], start: np.uint64) -> np.uint64:
    """The end of a cell in quotes. An open one is left unread, which the caller refuses."""
    at = start
    while text[at] == QUOTE:  # the opening one, and then the second of each pair
        at = _next_stop(text, at + ONE, QUOTE)
        if text[at] != QUOTE:
            return start
        at += ONE
    return at
