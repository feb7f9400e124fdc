"""The one rule that finds a table among other text: it is the run of rows that fit their columns.

A column holds numbers, times or words. A row fits if it has a number under some column of numbers,
or a time under some column of times. Labels, units, titles and remarks have words there instead.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any, Literal

from betahat._sources.cells.dates import period_of, written_time
from betahat._sources.cells.numerals import is_money, numeral
from betahat._sources.cells.style import FILLERS, Dialect
from betahat._sources.text.records import Record

# How a row sits under the columns:
#   fits      it is data, though a cell may be wrong; whoever reads that cell refuses it
#   doubtful  it has only a name, or the wrong number of fields, so only its place can tell
#   labels    it fills the row, with one word where values belong, as units may
#   heading   it fills the row, with several such words, as the header of another table does
#   remark    it is prose, or has words where values belong and leaves other cells empty
Fit = Literal["fits", "doubtful", "labels", "heading", "remark"]

is_year = re.compile(r"1[5-9]\d\d|2[01]\d\d").fullmatch
_IS_PROSE = re.compile(r"[^\w\"']|.*:( |$)").match
_IS_CAPTION = re.compile(r"table \d", re.IGNORECASE).match
_TELLING_ROWS, _TELLING_COLUMNS = 20, 40  # So many show what the table holds.
_is_missing = Dialect().missing_words(any_case=True)


@lru_cache(1 << 12)
def kind_of(cell: str) -> Literal["", "number", "measure", "time", "word"]:
    """Empty for a cell that only stands for a value that is missing."""
    if _is_missing(cell := cell.strip()) or cell.lower() in FILLERS:
        return ""
    if found := numeral(cell.lstrip("<>≤≥")):
        # A measure such as `2m` is a label above bare numbers, but data among other measures.
        return "measure" if found.unit[:1].isalpha() and not is_money(found.unit) else "number"
    is_time = period_of(cell) or any(written_time(cell, o) is not None for o in ("dm", "md"))
    return "time" if is_time else "word"


def is_value(cell: str) -> bool:
    return kind_of(cell) in ("number", "time")


def looks_like_data(row: Record) -> bool:
    """Whether most of a row is values, whichever table it belongs to."""
    values = sum(map(is_value, row.cells))
    return values > 1 and 2 * values > len(row.filled())


class Shape:
    """What the columns hold, as the first rows under a header show it."""

    def __init__(
        self, header: list[str], rows: Sequence[Record], dialect: Dialect, comment: str
    ) -> None:
        self._header, self._is_missing = header, dialect.missing_words(any_case=True)
        self._comment = comment
        valued = [row for row in rows if any(map(is_value, row.cells))]
        full = [row for row in valued if len(row.cells) == len(header)] or valued
        self.is_double_spaced = len(rows) > 2 and all(
            b.line > a.line + 1 for a, b in pairwise(rows)
        )
        columns = list(
            zip(*(row.cells[:_TELLING_COLUMNS] for row in full[:_TELLING_ROWS]), strict=False)
        )
        votes = (Counter(filter(None, map(self._kind, cells))) for cells in columns)
        # A column whose kind is not known takes any cell.
        self.kinds = [max(each, key=each.__getitem__, default="") for each in votes]
        self.kinds += [""] * (len(header) - len(self.kinds))
        self._times = Counter(
            cell for row in rows for cell in enumerate(row.cells[:_TELLING_COLUMNS])
        )
        values = [cell for cells in columns for cell in cells if is_value(cell)]
        self._years = sum(len(cell.strip()) == len("2024") and cell.isdecimal() for cell in values)
        self._years -= len(values) // 10  # How far numbers like years exceed a tenth of all.
        self._has_captions = sum(bool(_IS_CAPTION(row.cells[0])) for row in rows) > len(rows) / 2

    def _kind(self, cell: str) -> str:
        return "" if self._is_missing(cell.strip()) else kind_of(cell)

    def fit(self, row: Record) -> Fit:
        cells, filled, width = row.cells, row.filled(), len(self._header)
        if self._comment and cells[0].startswith(self._comment):
            return "remark"
        if (
            all(map(is_value, cells[:_TELLING_COLUMNS]))
            and len(cells) == width
            and cells != self._header
        ):
            return "fits"  # This spares most rows, and wide ones above all, the work below.
        under = [
            (c, self._kind(c), kind)
            for c, kind in zip(cells, self.kinds, strict=False)
            if kind != "word"
        ]
        values = [cell for cell, own, kind in under if (own == kind if kind else is_value(cell))]
        words = {cell for cell, own, kind in under if kind and own not in (kind, "")}
        is_named = self._kind(filled[0]) == "word"
        is_caption = _IS_CAPTION(filled[0]) and not (values or self._has_captions)
        if cells == self._header or is_caption or (is_named and self._are_names(values)):
            return "heading"
        is_prose = is_named and (_IS_PROSE(filled[0]) or (len(cells) == 1 and " " in filled[0]))
        if values and len(cells) == width:
            return "fits"
        is_overfull = len(cells) > width and any(map(is_value, cells)) and not is_prose
        if len(cells) != width and (is_overfull or looks_like_data(row)):
            return "doubtful"
        if not (words or (is_named and (len(filled) == 1 < width or len(cells) != width))):
            return "fits" if len(cells) == width else "doubtful"
        if len(cells) == width and len(filled) > 1 and self._has_level(cells):
            return "fits"
        if is_prose or (words and not (len(cells) == width and all(cells[1:]))):
            return "remark"
        return "heading" if len(words) > 1 else "labels" if words else "doubtful"

    def _has_level(self, cells: list[str]) -> bool:
        """Whether a row shares a word with other rows, in a column of words."""
        return any(
            kind == self._kind(cell) == "word" and self._times[at, cell] > 2
            for at, (cell, kind) in enumerate(zip(cells, self.kinds, strict=False))
        )

    def _are_names(self, values: list[str]) -> bool:
        """Whether values are years in a run, above columns that hold few numbers like them."""
        years = list(map(int, takewhile(is_year, values)))
        if not (1 < len(years) == len(values) >= self._years and are_ordered(years)):
            return False
        return abs(years[-1] - years[0]) < len(years) or any(map(is_year, self._header))


def are_ordered(values: Sequence[Any]) -> bool:
    return sorted(set(values)) in (list(values), list(reversed(values)))
