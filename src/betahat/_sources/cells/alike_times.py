"""Times in text, many at once. Cells that differ only in their digits share one layout."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from betahat._sources.cells import dates
from betahat._sources.columns import code_cells

_FEWEST = 20  # cells of a layout; fewer are quicker to read one by one
_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# Each matches every layout that strptime takes for its code.
_CODES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "d": r" ?(?P<day>\d\d?)",
    "H": r" ?(?P<hour>\d\d?)",
    "I": r" ?(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d?)",
    "S": r"(?P<second>\d\d?)",
    "f": r"(?P<fraction>\d{1,6})",
    "z": rf"(?:Z|{dates.ZONE})",
    "p": r"(?P<half>[ap]m)",
    **dict.fromkeys("bB", r"(?P<month>[a-z]+)"),
    **dict.fromkeys("aAZ", r"[a-z]+"),
}


def _piece_pattern(piece: str) -> str:
    if piece[0] == "%":
        return _CODES[piece[1:]]
    return r"\s+" if piece.isspace() else re.escape(piece)


@lru_cache(maxsize=16)
def _format_pattern(date_format: str) -> re.Pattern[str] | None:
    """None unless the format is a whole date in the usual codes."""
    pieces = re.findall(r"%.|\s+|.", date_format)
    if any(piece.isdigit() for piece in pieces) or ("%I" in pieces) != ("%p" in pieces):
        return None
    with suppress(KeyError, re.error):
        pattern = re.compile("".join(map(_piece_pattern, pieces)), re.IGNORECASE | re.ASCII)
        if {"year", "month", "day"} <= pattern.groupindex.keys():
            return pattern
    return None


def _by_layout(lines: bytes, size: int) -> Iterator[tuple[Any, NDArray[np.uint8]]]:
    """The rows of each common layout, and their cells as rows x bytes."""
    text, layouts = np.frombuffer(lines, np.uint8), lines.translate(_TO_ZEROS)
    first = layouts[: layouts.index(b"\n") + 1]
    if len(first) * size == len(layouts) and first * size == layouts:
        yield slice(None), text.reshape(size, -1)[:, :-1]
    elif len(each := layouts.split(b"\n")) == size + 1:  # else some cell has several lines
        codes, distinct = code_cells(each[:-1])
        starts = np.append(0, np.flatnonzero(text == ord("\n")) + 1)
        for code in np.flatnonzero(np.bincount(codes) >= _FEWEST).tolist():
            rows = np.flatnonzero(codes == code)
            yield rows, sliding_window_view(text, len(distinct[code]))[starts[rows]]


def _read_layout(cells: NDArray[np.uint8], order: str, date_format: str) -> tuple[Any, ...] | None:
    """As `dates.instant`; None where the cells must be read one by one."""
    padded = cells[0].tobytes().decode()
    cell, pattern = padded.strip(), _format_pattern(date_format)
    formatted = pattern and pattern.fullmatch(cell)
    if (date_format and not pattern) or not (found := formatted or dates.match_form(cell)):
        return None

    def number(name: str) -> Any:
        start = len(padded[: padded.index(cell) + found.start(name)].encode())
        total = np.zeros(len(cells), np.int32)
        for place in range(start, start + len(found[name])):
            total = total * 10 + (cells[:, place] & 15)
        return total.astype(np.int64) if name in ("hour", "fraction") else total

    days, nanoseconds, is_real = dates.instant(found.groupdict(""), number, order)
    nanoseconds = np.broadcast_to(np.int64(nanoseconds), len(cells))
    if formatted:
        if "%I" in date_format:
            is_real &= (number("hour") > 0) & (number("hour") < 13)
        # strptime has the last word, on such things as the names of months.
        at = int(is_real.argmax())
        own = int(days[at]) * dates.NANOSECONDS_PER_DAY + int(nanoseconds[at])
        if dates.formatted_time(cells[at].tobytes().decode().strip(), date_format) != own:
            return None
    elif len(found["year"]) == 2:
        is_real &= ~dates.is_of_either_century(number("year"))
    return days, nanoseconds, is_real


def read_alike(
    lines: bytes, size: int, order: str, date_format: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Days and their remainders for cells joined by line feeds; NaN for those it leaves unread."""
    values, remainders, per_day = np.full(size, np.nan), np.zeros(size), dates.NANOSECONDS_PER_DAY
    for rows, cells in _by_layout(lines + b"\n", size) if size >= _FEWEST else ():
        if found := _read_layout(cells, order, date_format):
            days, nanoseconds, is_real = found
            carry = nanoseconds // per_day
            high, low = dates.split_days(days + carry, nanoseconds - carry * per_day, per_day)
            values[rows], remainders[rows] = np.where(is_real, high, np.nan), low * is_real
    return values, remainders
