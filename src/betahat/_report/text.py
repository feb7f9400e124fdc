"""Numbers, names and tables as terminal text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from math import ceil, floor, isfinite, isnan, log10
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
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def _sizes(columns: Iterable[Sequence[str]]) -> list[int]:
    return [max(map(width, column)) + 2 for column in columns]


def _panel(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[str]:
    sizes, lines = _sizes(columns), []
    room = min(max(map(width, names)), max(WIDTH - sum(sizes), 1))
    for name, *cells in zip(names, *columns, strict=True):
        if width(name) > room:
            lines += paragraph(name)
            name = ""
        padded = (
            " " * (size - width(cell)) + cell for size, cell in zip(sizes, cells, strict=True)
        )
        lines.append((name + " " * (room - width(name)) + "".join(padded)).rstrip())
    return lines


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: Iterable[int] = ()
) -> list[str]:
    """Lines of a table with names on the left; `align` lists the columns to line up on the point.

    A name too long for the page gets a line of its own, and columns that would leave no room for
    even a short one continue below.
    """
    names, *columns = ([plain(row[j]) for row in (header, *rows)] for j in range(len(header)))
    align, longest = set(align), max(map(width, names))
    aligned = [[c[0], *on_the_point(c[1:])] if j in align else c for j, c in enumerate(columns, 1)]
    for chosen, margin in (aligned, 16), (columns, len("Intercept")):
        if sum(_sizes(chosen)) + min(longest, margin) <= WIDTH:
            return _panel(names, chosen)
    chosen = aligned if max(_sizes(aligned)) <= 16 else columns
    most = max((WIDTH - min(longest, 24)) // max(_sizes(chosen)), 1)
    step = ceil(len(chosen) / ceil(len(chosen) / most))  # panels of about equal size
    panels = (_panel(names, chosen[at : at + step]) for at in range(0, len(chosen), step))
    return [line for panel in panels for line in ("", *panel)][1:]


def paragraph(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Wrap text to the page after the prefix `first`."""
    indent = " " * len(first) if rest is None else rest
    text, room = plain(text), WIDTH
    if width(text) > len(text):  # textwrap counts characters, so a filler takes each second cell
        text, room = "".join(c + "\0" * _is_wide(c) for c in text), WIDTH - 1
    lines = textwrap.wrap(
        text, room, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )
    return [line.replace("\0", "") for line in lines]


def notes_section(notes: Sequence[str]) -> list[str]:
    """A blank line, a heading and the notes as a list; nothing if there are none."""
    points = [line for note in notes for line in paragraph(note, "- ")]
    return ["", "Notes", *points] if points else []


def flow(parts: Iterable[str], indent: str = "    ") -> list[str]:
    """Join parts with spaces, breaking lines only between them."""
    lines: list[str] = []
    for part in map(plain, parts):
        if lines and width(lines[-1]) + 1 + width(part) <= WIDTH:
            lines[-1] += " " + part
        else:
            lines += paragraph(part, indent * bool(lines), indent)
    return lines
