"""The one rule that finds a table among other text: it is the run of rows that fit their columns.

A column holds numbers, times or words. A row fits if it has a number under some column of numbers,
or a time under some column of times. Labels, units, titles and remarks have words there instead.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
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
#   labels    it fills the row, with a word where values belong, as units may
#   heading   it fills the row, with several such words, as the header of another table does
#   remark    it is prose, or has words where values belong and leaves other cells empty
Fit = Literal["fits", "doubtful", "labels", "heading", "remark"]

is_year = re.compile(r"1[5-9]\d\d|2[01]\d\d").fullmatch
_IS_PROSE = re.compile(r"[^\w\"']|.*:( |$)").match
_IS_FAULTY = re.compile(r"[^\w']*\d(?:\d|[^\w;|\t])*").fullmatch
_IS_CAPTION = re.compile(r"table \d", re.IGNORECASE).match
_TELLING_ROWS, _TELLING_COLUMNS = 20, 40  # So many show what the table holds.
_is_missing = Dialect().missing_words(any_case=True)


@lru_cache(1 << 12)
def kind_of(cell: str) -> Literal["", "number", "measure", "time", "word"]:
    """Empty for a cell that only stands for a value that is missing."""
    if _is_missing(cell := cell.strip()) or cell.lower() in FILLERS:
        return ""
    if found := numeral(cell):
        # A measure such as `2m` is a label above bare numbers, but data among other measures.
        return "measure" if found.unit[:1].isalpha() and not is_money(found.unit) else "number"
    is_time = period_of(cell) or any(written_time(cell, o) is not None for o in ("dm", "md"))
    # A cell such as <0.1 or 10-12 is no label, but a faulty number, and reading it will say so.
    return "time" if is_time else "number" if _IS_FAULTY(cell) else "word"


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
        self._times = Counter(word for row in rows for word in self._words(row.cells))
        values = [cell for cells in columns for cell in cells if is_value(cell)]
        self._years = sum(len(cell.strip()) == len("2024") and cell.isdecimal() for cell in values)
        self._years -= len(values) // 10  # How far numbers like years exceed a tenth of all.
        self._has_captions = sum(bool(_IS_CAPTION(row.cells[0])) for row in rows) > len(rows) / 2

    def _kind(self, cell: str) -> str:
        return "" if self._is_missing(cell.strip()) else kind_of(cell)

    def fit(self, row: Record) -> Fit:
        cells, filled, width = row.cells, row.filled(), len(self._header)
        is_full, first = len(cells) == width, self.kinds[0]
        if self._comment and cells[0].startswith(self._comment):
            return "remark"
        if filled[:3] == ["(1)", "(2)", "(3)"] or (cells[:3], first) == (["1", "2", "3"], "word"):
            return "labels"  # Yearbooks number their columns.
        if cells == self._header:
            return "heading"
        if is_full and all(map(is_value, cells[:_TELLING_COLUMNS])):
            return "fits"  # This spares most rows, and wide ones above all, the work below.
        under = [
            (c, self._kind(c), k) for c, k in zip(cells, self.kinds, strict=False) if k != "word"
        ]
        values = [cell for cell, own, kind in under if (own == kind if kind else is_value(cell))]
        words = {cell for cell, own, kind in under if kind and own not in (kind, "")}
        is_named = self._kind(filled[0]) == "word"
        is_caption = _IS_CAPTION(filled[0]) and not (values or self._has_captions)
        if is_caption or (is_named and self._are_names(values)):
            return "heading"
        is_prose = is_named and (_IS_PROSE(filled[0]) or (len(cells) == 1 and " " in filled[0]))
        if not is_full:
            is_overfull = len(cells) > width and any(map(is_value, cells)) and not is_prose
            is_row = is_overfull or looks_like_data(row) or not (words or is_prose)
            return "doubtful" if is_row else "remark"
        # A level, a form of id or a code such as ND that other rows have too shows it to be data.
        is_like_others = any(self._times[word] > 2 for word in self._words(cells))
        if is_like_others and len(filled) > 1 and not cells[0].startswith("#"):
            return "fits"
        if values:
            if cells[0] not in words or any(map(str.isdigit, cells[0])):
                return "fits"
            # A word stands where the other rows have their date or number, as `Multiplier:` may.
            return "labels" if first == "time" or filled[0].endswith(":") else "doubtful"
        if not (words or (is_named and len(filled) == 1 < width)):
            return "fits"
        if is_prose or (words and not all(cells[1:])):
            return "remark"
        return "heading" if len(words) > 1 else "labels" if words else "doubtful"

    def _words(self, cells: list[str]) -> Iterator[tuple[int, str]]:
        """A row's words by column, without their digits, so that S7 is like S16."""
        for at, cell in enumerate(cells[:_TELLING_COLUMNS]):
            if self._kind(cell) == "word":
                yield at, re.sub(r"\d+", "0", cell)

    def _are_names(self, values: list[str]) -> bool:
        """Whether values are years in a run, above columns that hold few numbers like them."""
        years = list(map(int, takewhile(is_year, values)))
        if not (1 < len(years) == len(values) >= self._years and are_ordered(years)):
            return False
        return abs(years[-1] - years[0]) < len(years) or any(map(is_year, self._header))


def are_ordered(values: Sequence[Any]) -> bool:
    return sorted(set(values)) in (list(values), list(reversed(values)))
