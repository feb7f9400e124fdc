"""A compiled reader for the commonest large file: plain decimals, and words that repeat.

It takes half of Polars' time because it gives up on anything else. It also takes the padding, runs
of spaces and inch marks that Polars does not.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from betahat._core.bytewise import SPAN, ordinary_run
from betahat._core.number_text import ONE, read_number
from betahat._core.simd import allocating_kernel, helper
from betahat._sources.blocks import IS_ALNUM, occurrences

_FEED, _RETURN, _QUOTE, _SPACE = b'\n\r" '
_MOST_WORDS = 1 << 12  # in a block; each costs time in Python
_SLOT_BITS = 14
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # a product with it stirs the high bits


def read_decimals(
    block: bytes, sep: str, mark: str, width: int, wanted: Mapping[int, bool]
) -> tuple[NDArray[np.float64], list[list[str]]] | None:
    """A row of values, and the distinct words, of each wanted field; None if it is not that simple.

    A marked field holds numbers, and is NaN at a word. The others hold positions among their words.
    """
    if sep not in ",;\t| " or sep == mark:
        return None
    if not block.endswith(b"\n"):  # every loop below stops at a line feed
        block += b"\n"
    targets, numeric = np.full(width, -1), np.zeros(width, np.bool_)
    targets[list(wanted)], numeric[list(wanted)] = range(len(wanted)), list(wanted.values())
    out = np.empty((len(wanted), occurrences(block, _FEED)))
    spans = np.empty((_MOST_WORDS, 4), np.uint64)
    text = np.frombuffer(block, np.uint8)
    found, bits = _parse(text, ord(sep), ord(mark), targets, numeric, out, spans)
    if found < 0:
        return None
    words: list[list[str]] = [[] for _ in wanted]
    try:
        if bits > 127:
            block.decode()
        for start, end, target, _ in spans[:found].tolist():
            word = block[start:end].decode()
            words[target].append(word[1:-1].replace('""', '"') if word[:1] == '"' else word)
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
    """The number of words, or -1, and the bits that are set in any byte.

    `spans` gets the start, end, row of `out` and position of each distinct word.
    """
    at, width, found, bits = np.uint64(0), len(targets), 0, np.uint8(0)
    slots, counts = np.full(1 << _SLOT_BITS, -1, np.int16), np.zeros(width, np.int64)
    for row in range(out.shape[1]):
        if text[at] == _SPACE != sep and text[_unpadded(text, at)] == _QUOTE:
            return -1, 0  # whether that quote opens a cell depends on the other lines
        wordless = 0  # fields that may be padding
        for field in range(width):
            target, value, start, at = targets[field], np.nan, at, _unpadded(text, at)
            if numeric[field]:
                value, at = _numeric_cell(text, at, mark)
                if abs(value) == np.inf:
                    return -1, 0
            if value != value:
                is_quoted = text[at] == _QUOTE
                wordless += not IS_ALNUM[text[at + np.uint64(is_quoted)]]
                start = at if is_quoted or sep == _SPACE else start
                at = end = _past_quotes(text, at) if is_quoted else _past_word(text, at, sep)
                if sep == _SPACE and end == start:
                    return -1, 0
                if target >= 0:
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
                    at = _unpadded(text, at)
                    if text[at] != sep:
                        return -1, 0
                at += ONE
        at = _unpadded(text, at)
        at += np.uint64(text[at] == _RETURN)
        if wordless == width or text[at] != _FEED:
            return -1, 0
        at += ONE
    for place in range(len(text)):
        bits = np.uint8(bits | text[place])
    return found, int(bits)


@helper
def _numeric_cell(text: NDArray[np.uint8], field: np.uint64, mark: int) -> tuple[float, np.uint64]:
    """As `read_number`, but it may be in quotes."""
    if text[field] != _QUOTE:
        return read_number(text, field, mark)
    value, at = read_number(text, field + ONE, mark)
    return (value, at + ONE) if text[at] == _QUOTE and value == value else (np.nan, field)


@helper
def _next_stop(text: NDArray[np.uint8], at: np.uint64, sep: int) -> np.uint64:
    """The next separator, quote or control character."""
    while at + np.uint64(SPAN) <= np.uint64(len(text)):
        run = ordinary_run(text, at, sep, _QUOTE, _RETURN)
        at += run
        if run < SPAN:
            return at
    while text[at] > _RETURN and text[at] != _QUOTE and text[at] != sep:
        at += ONE
    return at


@helper
def _unpadded(text: NDArray[np.uint8], at: np.uint64) -> np.uint64:
    while text[at] == _SPACE:
        at += ONE
    return at


@helper
def _past_word(text: NDArray[np.uint8], at: np.uint64, sep: int) -> np.uint64:
    """The end of a cell without quotes round it. Any inside it are inch marks."""
    at = _next_stop(text, at, sep)
    while text[at] == _QUOTE:
        at = _next_stop(text, at + ONE, sep)
    return at


@helper
def _past_quotes(text: NDArray[np.uint8], start: np.uint64) -> np.uint64:
    """The end of a cell in quotes. An open one is left unread, which the caller refuses."""
    at = start
    while text[at] == _QUOTE:  # the opening one, and then the second of each pair
        at = _next_stop(text, at + ONE, _QUOTE)
        if text[at] != _QUOTE:
            return start
        at += ONE
    return at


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
