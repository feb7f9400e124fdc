"""Numbers, names and tables as terminal text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from math import ceil, floor, isfinite, isnan, log10
from typing import TypeAlias
from unicodedata import category, combining, east_asian_width

WIDTH = 80
_AFTER_UNITS = re.compile(r"\(?-?\d+(.*)").match  # what follows a number's units digit
Row: TypeAlias = Sequence[str]  # the cells of a table's row


def plain(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    control = ("Cc", "Cs", "Zl", "Zp")
    return "".join(
        ascii(c)[1:-1]
        # The two ranges hold the characters that reverse the direction of writing.
        if category(c) in control or "\u202a" <= c <= "\u202e" or "\u2066" <= c <= "\u2069"
        else c
        for c in text
    )


def _is_wide(character: str) -> bool:
    return east_asian_width(character) in "WF"


def width(text: str) -> int:
    """The terminal cells that text fills."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 1 + _is_wide(c) for c in text)


def number(value: float, digits: int = 4, error: float = 0.0) -> str:
    """`digits` significant digits, or up to 10 where that is needed to resolve `error`."""
    if not isfinite(value):
        return "NaN" if isnan(value) else str(float(value))
    if value == 0:
        return "0"
    if error > 0 and isfinite(error):
        digits = min(max(digits, floor(log10(abs(value))) - floor(log10(error)) + 2), 10)
    shown = f"{value:#.{digits}g}"
    if "e" not in shown:
        return shown.removesuffix(".")
    return f"{value:.0f}" if 1 <= abs(float(shown)) < 1e7 else f"{value:.{digits - 1}e}"


def fixed(value: float, decimals: int) -> str:
    """`decimals` places, with no minus sign on a zero."""
    return "NaN" if isnan(value) else f"{value:z.{decimals}f}"


def share(value: float) -> str:
    """An R-squared, with enough decimals to tell a nearly perfect fit from a perfect one."""
    decimals = next((d for d in range(4, 13) if round(value, d) < 1), 4)
    return fixed(value, decimals)


def p_value(p: float) -> str:
    if isnan(p):
        return "NaN"
    return "<1e-99" if p < 1e-99 else f"{p:.1e}" if p < 1e-4 else f"{p:.4f}"


def p_phrase(p: float) -> str:
    """`p = 0.0312` or `p < 1e-99`."""
    shown = p_value(p)
    return f"p < {shown[1:]}" if shown[0] == "<" else f"p = {shown}"


def align_points(cells: Sequence[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points line up once they are set flush."""
    tails = [len(match[1]) if (match := _AFTER_UNITS(cell)) else 0 for cell in cells]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def padded(rows: Sequence[Row]) -> list[list[str]]:
    """Give the cells of each column one width: the first flush left, and the others right."""
    sizes = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def pad(j: int, cell: str) -> str:
        gap = " " * (sizes[j] - width(cell))
        return gap + cell if j else cell + gap

    return [[pad(j, cell) for j, cell in enumerate(row)] for row in rows]


def _sizes(columns: Iterable[Sequence[str]]) -> list[int]:
    """The width of each column, with the gap before it."""
    return [max(map(width, column)) + 2 for column in columns]


def _panel(
    names: Sequence[str], columns: Sequence[Sequence[str]], rules: Collection[int]
) -> list[str]:
    """The lines of a table whose columns fit across the page."""
    room = min(max(map(width, names)), max(WIDTH - sum(_sizes(columns)), 1))
    short = [name if width(name) <= room else "" for name in names]
    lines = []
    for i, cells in enumerate(padded([*zip(short, *columns, strict=True)])):
        line = "  ".join(cells)
        if i in rules:
            lines.append("-" * width(line))
        if names[i] != short[i]:
            lines += paragraph(names[i])
        lines.append(line.rstrip())
    return lines


def table(
    header: Row, rows: Sequence[Row], align: Collection[int] = (), rules: Collection[int] = ()
) -> list[str]:
    """The lines of a table, with names on the left and figures on the right.

    The columns in `align` are lined up on the decimal point, if the page has room for that. A rule
    is drawn above the rows in `rules`, where the header is row 0. A name that is too long gets a
    line of its own, and columns that would leave no room for even a short one continue below.
    """
    names, *columns = zip(*(map(plain, row) for row in (header, *rows)), strict=True)
    longest = max(map(width, names))
    aligned = [(c[0], *align_points(c[1:])) if j in align else c for j, c in enumerate(columns, 1)]
    for chosen, margin in (aligned, 16), (columns, len("Intercept")):
        if sum(_sizes(chosen)) + min(longest, margin) <= WIDTH:
            return _panel(names, chosen, rules)
    chosen = aligned if max(_sizes(aligned)) <= 16 else columns
    most = max((WIDTH - min(longest, 24)) // max(_sizes(chosen)), 1)
    step = ceil(len(chosen) / ceil(len(chosen) / most))  # panels of about equal size
    panels = (_panel(names, chosen[at : at + step], rules) for at in range(0, len(chosen), step))
    return [line for panel in panels for line in ("", *panel)][1:]


def paragraph(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Wrap text to the page after the prefix `first`."""
    indent = " " * len(first) if rest is None else rest
    text, first, room = plain(text), plain(first), WIDTH
    if width(text) > len(text):  # textwrap counts characters, so a filler takes each second cell
        text, room = "".join(c + "\0" * _is_wide(c) for c in text), WIDTH - 1
    lines = textwrap.wrap(
        text, room, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )
    return [line.replace("\0", "") for line in lines]


def bullets(items: Sequence[str]) -> list[str]:
    return [line for item in items for line in paragraph(item, "- ")]


def notes_section(notes: Sequence[str]) -> list[str]:
    """A blank line, a heading and the notes as a list; nothing if there are none."""
    return ["", "Notes", *bullets(notes)] if notes else []


def flow(parts: Iterable[str], indent: str = "    ") -> list[str]:
    """Join parts with spaces, breaking lines only between them."""
    lines: list[str] = []
    for part in map(plain, parts):
        if lines and width(lines[-1]) + 1 + width(part) <= WIDTH:
            lines[-1] += " " + part
        else:
            lines += paragraph(part, indent * bool(lines), indent)
    return lines
