"""Numbers, names and tables as terminal text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from math import floor, isfinite, isnan, log10
from unicodedata import category, combining, east_asian_width

WIDTH = 80


def plain(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    steers = ("Cc", "Cs", "Zl", "Zp")
    return "".join(
        ascii(c)[1:-1]
        if category(c) in steers or "\u202a" <= c <= "\u202e" or "\u2066" <= c <= "\u2069"
        else c
        for c in text
    )


def width(text: str) -> int:
    """The terminal cells that text fills."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def number(value: float, digits: int = 4, error: float = 0.0) -> str:
    """`digits` significant digits, or up to 10 where that is needed to resolve `error`."""
    if not isfinite(value):
        return "NaN" if isnan(value) else str(float(value))
    if value == 0:
        return "0"
    if error > 0 and isfinite(error):
        digits = min(max(digits, floor(log10(abs(value))) - floor(log10(error)) + 2), 10)
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if -4 <= exponent < max(7, digits):
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return scientific


def p_value(p: float) -> str:
    if isnan(p):
        return "NaN"
    return "<1e-99" if p < 1e-99 else f"{p:.1e}" if p < 1e-4 else f"{p:.4f}"


def p_phrase(p: float) -> str:
    """`p = 0.0312` or `p < 1e-99`."""
    shown = p_value(p)
    return f"p < {shown[1:]}" if shown[0] == "<" else f"p = {shown}"


def on_the_point(cells: Sequence[str]) -> list[str]:
    """Pad numbers so that their decimal points line up."""
    tails = [len(cell) - (cell + ".").index(".") for cell in cells]
    return [cell + " " * (max(tails) - tail) for cell, tail in zip(cells, tails, strict=True)]


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: Iterable[int] = ()
) -> list[str]:
    """Lines of a table with names on the left; `align` lists the columns to line up on the point.

    A name too long for the page gets a line of its own.
    """
    names, *columns = ([plain(row[j]) for row in (header, *rows)] for j in range(len(header)))

    def total(columns: list[list[str]]) -> int:
        return sum(max(map(width, column)) + 2 for column in columns)

    align = set(align)
    aligned = [[c[0], *on_the_point(c[1:])] if j in align else c for j, c in enumerate(columns, 1)]
    longest = max(map(width, names))
    if total(aligned) + min(longest, 16) <= WIDTH:
        columns = aligned
    sizes = [max(map(width, column)) + 2 for column in columns]
    room = min(longest, max(WIDTH - sum(sizes), 1))
    lines = []
    for name, *cells in zip(names, *columns, strict=True):
        if width(name) > room:
            lines += textwrap.wrap(name, WIDTH)
            name = ""
        padded = (
            " " * (size - width(cell)) + cell for size, cell in zip(sizes, cells, strict=True)
        )
        lines.append((name + " " * (room - width(name)) + "".join(padded)).rstrip())
    return lines


def paragraph(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Wrap text to the page after the prefix `first`."""
    indent = " " * len(first) if rest is None else rest
    return textwrap.wrap(
        plain(text), WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


def flow(parts: Iterable[str], indent: str = "    ") -> list[str]:
    """Join parts with spaces, breaking lines only between them."""
    lines: list[str] = []
    for part in map(plain, parts):
        if lines and width(lines[-1]) + 1 + width(part) <= WIDTH:
            lines[-1] += " " + part
        else:
            lines += paragraph(part, indent * bool(lines), indent)
    return lines
