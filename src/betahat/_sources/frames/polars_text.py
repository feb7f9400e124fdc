"""Polars' quick reading of text as numbers and times.

Each function gives what the rules in `cells/` would, or null for a cell that it leaves to them.
"""

import re
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat._sources.cells import dates
from betahat._sources.cells.numerals import is_money
from betahat._sources.cells.style import Style

_MOST_FORMS = 4  # of the times in one chunk; Python reads the cells of any further ones
# What Polars may be given for each code of `strptime`. It would also take the year 24, the second
# 60 and hidden centuries, and it wraps round the years that do not fit in 64-bit nanoseconds.
_PATTERNS = {
    "%Y": r"(1[7-9]|2[01])\d\d",
    "%y": r"[0-47-9]\d",
    **dict.fromkeys(("%m", "%d", "%H", "%I"), r"\d{1,2}"),
    **dict.fromkeys(("%M", "%S"), r"[0-5]\d"),
    **dict.fromkeys(("%a", "%A", "%b", "%B", "%p"), "[A-Za-z]+"),
    ".%f": r"\.\d{1,9}",
    "%z": r"[-+]\d\d(:?\d\d)?",
}
_CODE = re.compile(r"(\.%f|%.?)")


def parse_numbers(cells: pl.Series, style: Style, point_likely: bool) -> pl.Series:
    if not style.plain or style.mark == ",":
        cells = _bare_digits(cells, style)
    may_mark_thousands = style.whole_size or not (style.mark or point_likely)
    is_whole = may_mark_thousands or (style.whole and style.huge)
    return cells.cast(pl.Int64 if is_whole else pl.Float64, strict=False)


def _bare_digits(cells: pl.Series, style: Style) -> pl.Series:
    """Take padding, the unit and digit grouping off the cells that have them in the usual way."""
    cell, group = pl.first(), "." if style.mark == "," else ","
    usable = cell.str.contains(group, literal=True).not_()
    if not style.plain:
        cell = cell.str.strip_chars()
        usable = pl.lit(True)
        if style.unit == "%":
            usable = cell.str.ends_with("%")
            cell = cell.str.strip_suffix("%").str.strip_chars_end() + "e-2"
        elif style.unit:
            if is_money(style.unit):
                cell = cell.str.strip_prefix(style.unit)
            cell = cell.str.strip_suffix(style.unit).str.strip_chars()
        grouped = rf"^-?[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+([{style.mark}][0-9]+)?$"
        has_no_group = cell.str.contains(group, literal=True).not_()
        usable &= has_no_group | cell.str.contains(grouped) if style.mark else has_no_group
        cell = cell.str.replace_all(group, "", literal=True)
    if style.mark == ",":
        cell = cell.str.replace(",", ".", literal=True)
    return cells.to_frame().select(pl.when(usable).then(cell)).to_series()


def parse_times(cells: pl.Series, style: Style) -> NDArray[np.datetime64]:
    """Each round reads the cells that have the form of one that is still unread."""
    times = np.full(len(cells), np.datetime64("NaT", "ns"))
    cells = cells.str.strip_chars()
    unread = cells.str.contains("[0-9]").fill_null(False).arg_true().to_numpy()
    for _ in range(1 if style.date_format else _MOST_FORMS):
        if len(unread):
            rest = cells.gather(unread)
            form = style.date_format or dates.format_of(rest[len(rest) // 2], style.order)
            with suppress(KeyError, pl.exceptions.PolarsError):  # The form has a rare code.
                times[unread] = _in_form(rest, form).to_numpy()
            unread = unread[np.isnat(times[unread])]
    return times


def _in_form(cells: pl.Series, form: str) -> pl.Series:
    pieces = _CODE.split(form)
    pattern = "".join(_PATTERNS[p] if "%" in p else pl.escape_regex(p) for p in pieces)
    if "" in pieces[2:-1:2]:  # With nothing between two codes, 2024111 could be either date.
        pattern = pattern.replace("{1,2}", "{2}")
    fitting = cells.set(~cells.str.contains(f"^{pattern}$"), None)
    form = form.replace(".%f", "%.f").replace("%z", "%#z")
    return fitting.str.to_datetime(form, time_unit="ns", strict=False, cache=False)
