"""A compiled reader for the commonest large file: plain decimals, and words that repeat.

It takes half of Polars' time because it gives up on anything else. It also takes the padding, runs
of spaces and inch marks that Polars does not.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from betahat._core.simd import allocating_kernel, helper, kernel
from betahat._core.text import cells
from betahat._core.text.cells import FEED, QUOTE, RETURN, SPACE
from betahat._core.text.numbers import ONE
from betahat._sources.blocks import IS_ALNUM, occurrences

WORDS, NUMBERS, PLACES = range(3)
_LONGEST = 256  # bytes, of a cell that is known by its place
_MOST_WORDS = 1 << 12  # in a block; each costs time in Python
_SLOT_BITS = 14
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # a product with it stirs the high bits


def read_decimals(
    block: bytes, sep: str, mark: str, width: int, wanted: Mapping[int, int]
) -> tuple[NDArray[np.float64], list[list[str]]] | None:
    """A row of values, and the distinct words, of each wanted field; None if it is not that simple.

    A field of NUMBERS is NaN at a word. One of WORDS holds positions among them, and one of PLACES
    is for `cells_at`.
    """
    if sep not in ",;\t| " or sep == mark:
        return None
    if not block.endswith(b"\n"):  # every loop below stops at a line feed
        block += b"\n"
    targets, kinds = np.full(width, -1), np.zeros(width, np.uint8)
    targets[list(wanted)], kinds[list(wanted)] = range(len(wanted)), list(wanted.values())
    out = np.empty((len(wanted), occurrences(block, FEED)))
    spans = np.empty((_MOST_WORDS, 4), np.uint64)
    text = np.frombuffer(block, np.uint8)
    found, bits = _parse(text, ord(sep), ord(mark), targets, kinds, out, spans)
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


def cells_at(block: bytes, places: NDArray[np.float64]) -> bytes | None:
    """Some cells without their quotes, joined by line feeds; None if any has quotes inside it."""
    places = places.astype(np.int64)
    out = np.empty(int((places % _LONGEST).sum()) + len(places), np.uint8)
    lines = out[: _gather(np.frombuffer(block, np.uint8), places, out) - 1].tobytes()
    return None if QUOTE in lines else lines


@kernel
def _gather(text: NDArray[np.uint8], places: NDArray[np.int64], out: NDArray[np.uint8]) -> int:
    to = np.uint64(0)
    for place in places:
        start, size = place // _LONGEST, place % _LONGEST
        quotes = int(size > 1 and text[start] == QUOTE)
        for at in range(start + quotes, start + size - quotes):
            out[to] = text[np.uint64(at)]
            to += ONE
        out[to] = FEED
        to += ONE
    return int(to)


@allocating_kernel
def _parse(
    text: NDArray[np.uint8],
    sep: int,
    mark: int,
    targets: NDArray[np.intp],
    kinds: NDArray[np.uint8],
    out: NDArray[np.float64],
    spans: NDArray[np.uint64],
) -> tuple[int, int]:
    """The number of words, or -1, and the bits that are set in any byte.

    `spans` gets the start, end, row of `out` and position of each distinct word.
    """
    at, width, found, bits = np.uint64(0), len(targets), 0, np.uint8(0)
    slots, counts = np.full(1 << _SLOT_BITS, -1, np.int16), np.zeros(width, np.int64)
    unwanted = np.zeros(width, np.int64)  # the fields in a row from each, short of the last
    for j in range(width - 2, -1, -1):
        unwanted[j] = unwanted[j + 1] + 1 if targets[j] < 0 and sep != SPACE else 0
    is_long = len(text) > 13 * width * out.shape[1]
    for row in range(out.shape[1]):
        if text[at] == SPACE != sep and text[cells.unpadded(text, at)] == QUOTE:
            return -1, 0  # whether that quote opens a cell depends on the other lines
        line, field, has_number = at, np.uint64(0), False
        while field < np.uint64(width):
            target, value, start = targets[field], np.nan, at
            if kinds[field] == NUMBERS:
                value, at = cells.numeric_cell(text, at, mark, is_long)
            elif unwanted[field] > 2:
                at, passed = cells.pass_fields(text, at, sep, unwanted[field])
                if passed:
                    field += np.uint64(passed)
                    continue
            if abs(value) < np.inf:
                has_number = True
            elif value == value:
                return -1, 0
            else:
                at = cells.unpadded(text, start)
                if text[at] == QUOTE:
                    start, end = at, cells.past_quotes(text, at)
                else:
                    start, end = at if sep == SPACE else start, cells.past_word(text, at, sep)
                at = end
                if sep == SPACE and end == start:
                    return -1, 0
                if kinds[field] == PLACES:
                    if end - start >= _LONGEST:
                        return -1, 0
                    value = float(start) * _LONGEST + float(end - start)
                elif target >= 0:
                    slot = _slot(text, start, end, target, slots, spans)
                    if slots[slot] < 0:
                        if found == _MOST_WORDS:
                            return -1, 0
                        spans[found, 0], spans[found, 1] = start, end
                        spans[found, 2], spans[found, 3] = target, counts[field]
                        slots[slot] = found
                        counts[field] += 1
                        found += 1
                    value = float(spans[slots[slot], 3]) if kinds[field] == WORDS else np.nan
            if target >= 0:
                out[np.uint64(target), row] = value
            field += ONE
            if field < np.uint64(width):
                if text[at] != sep:
                    at = cells.unpadded(text, at)
                    if text[at] != sep:
                        return -1, 0
                at += ONE
        at = cells.unpadded(text, at)
        at += np.uint64(text[at] == RETURN)
        while not has_number and line < at and not IS_ALNUM[text[line]]:
            line += ONE
        if line == at or text[at] != FEED:  # a line with no letter or digit may be blank
            return -1, 0
        at += ONE
    for place in range(len(text)):
        bits = np.uint8(bits | text[place])
    return found, int(bits)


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
