"""The rows of a text table that may summarise others, with the sums that would prove it.

A total fits its columns as any row does, so only arithmetic can tell it from data. A *tally* holds
the sum and the count of each column's numbers, as an array of shape (2, columns).
"""

import re
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._sources.cells.numerals import numeral
from betahat._sources.cells.style import Style, Unreadable
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.columns import Column
from betahat._sources.text.fields import FieldReader

_WORDS = (
    r"(?P<subtotal>(?:sub|sous)[- ]?totals?|zwischensumme|小计|小計)"
    r"|(?P<total>total[se]?|totaal|sum(?:me|a)?|somme|gesamt|合计|合計|итого)"
    r"|(?P<mean>mean|average|avg|all|overall)"
)
_STATISTICS = r"median|min(imum)?|max(imum)?|n|s[de]|var(iance)?|std|st(d|andard)?\W*dev\w*"
_LABELS = [
    re.compile(form).fullmatch
    for form in (
        rf"\W*(?:{_WORDS})\b.*",
        rf".*?\b(?:{_WORDS})\W*(?:\(.*\))?",
        rf"(?P<count>count)|(?P<statistic>{_STATISTICS})\W*",
    )
]
_HAS_WORD = re.compile(re.sub(r"\?P<\w+>", "?:", _WORDS)).search  # It is quicker without groups.
_GROUPS = 10  # So many subtotals with no label are evidence enough.
FLOAT_NOISE = 1e-10  # This is the relative error that a long sum in float64 may have.


class Suspects(NamedTuple):
    """Each field has an entry for each suspect."""

    lines: NDArray[np.intp]
    rows: NDArray[np.intp]  # among the rows that have numbers
    labels: NDArray[Any]  # empty if the numbers alone make it a suspect
    families: NDArray[Any]  # The suspects of one family are judged together.
    values: Floats
    is_repeated: NDArray[np.bool_]  # where the row above or below has the same number
    above: Floats  # the tally of all the rows above it
    group: Floats  # the tally of the rows just above it that share a label

    def take(self, which: Any) -> "Suspects":
        return Suspects(*(each[which] for each in self))


def tallies(values: Floats) -> Floats:
    """The tally of each row on its own."""
    return np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)


def _family(cell: str) -> str:
    """The kind of summary that a cell may label, its word, and whether that word is all it has."""
    cell, (starts, ends, alone) = cell.strip().lower(), _LABELS
    found = (_HAS_WORD(cell) and (starts(cell) or ends(cell))) or alone(cell)
    kind = found.lastgroup if found else ""
    return f"{kind} {found[kind]} {found[kind] == found[0]}" if found and kind else ""


class Ledger:
    """The suspects and the tally of the blocks that were added, which must come in order.

    It looks at the columns of `styles`. `factors` are those that the model takes as labels, and
    `levels` are the families that are known to be data.
    """

    def __init__(
        self,
        reader: FieldReader,
        styles: dict[int, Style],
        factors: Collection[int],
        levels: set[str],
    ) -> None:
        self._reader, self._styles, self._factors, self.levels = reader, styles, factors, levels
        self._numeric = [at for at, style in styles.items() if style.kind == "number"]
        self.rows, self.total = 0, np.zeros((2, len(self._numeric)))
        self.low = self.high = self.total[0] + np.nan  # of the rows with no label
        self.found: list[Suspects] = []
        self.values, self.last_label = self.total[:0], ""  # of the last block

    def add(self, block: bytes, first_line: int) -> None:
        lines, columns = self._reader.read_loosely(block, self._styles)
        values = np.transpose([_numbers(columns, at, len(lines)) for at in self._numeric])
        if not values.size or not len(kept := np.flatnonzero(~np.isnan(values).all(axis=1))):
            return
        values, rows = values[kept], np.arange(len(kept))
        labels, families = np.full((2, len(rows)), "", object)
        starts = rows.copy()  # of the run of one label above each row
        for position, column in columns.items():
            codes, names = cast(TextColumn, column).code(slice(0, len(lines)))
            codes = codes[kept]
            runs = np.maximum.accumulate((np.diff(codes, prepend=-2) != 0) * rows)
            for code, name in enumerate(names):
                if not (family := _family(name)):
                    continue
                own = np.flatnonzero(codes == code)
                # In a factor of the model, a label that keeps following the same one is a level
                # beside it, as Total is beside Male and Female. A subtotal follows many groups.
                is_crossed = len(set(codes[own - 1])) <= 2 < len(own) and position in self._factors
                is_common = len(own) > 1 and family.startswith("statistic")  # as N is beside Y
                if is_common or (is_crossed and not family.startswith("subtotal")):
                    self.levels.add(family)
                if family not in self.levels:
                    labels[own], families[own], starts[own] = name.strip(), family, runs[own - 1]
        plain = values[labels == ""]
        self.low = np.fmin.reduce([self.low, np.fmin.reduce(plain, initial=np.nan)])
        self.high = np.fmax.reduce([self.high, np.fmax.reduce(plain, initial=np.nan)])
        running = np.concatenate([self.total[None], tallies(values)]).cumsum(axis=0)
        repeats = np.pad(values[1:] == values[:-1], [(1, 1), (0, 0)])
        figures = values, repeats[1:] | repeats[:-1], running[:-1], running[:-1] - running[starts]
        every = Suspects(first_line + lines[kept], self.rows + rows, labels, families, *figures)
        self.found.append(every.take(labels != ""))
        # Wherever a grand total stands, it has the greatest share of the columns' sums.
        groups = [rows[-1:], shares(values).sum(axis=1).argmax(keepdims=True)]
        if not self.rows:
            # Of columns that are multiples of each other, as a quantity and its cost, one counts.
            self.independent = np.unique(shares(values[:100]).round(9), True, axis=1)[1]
            groups += [_subtotals(values, side) for side in (False, True)] * (not self.levels)
        for group in groups:
            none = np.full(len(group), f"none {len(self.found):09}", object)
            self.found.append(every.take(group)._replace(families=none, labels=none * 0))
        self.values, self.rows, self.total = values, self.rows + len(rows), running[-1].copy()
        self.last_label = labels[-1] * ("total" in families[-1])


def _numbers(columns: dict[int, Column], position: int, size: int) -> Floats:
    """A column's numbers, with NaN for any other cell, and for any whose sum could overflow.

    The column stays in `columns` only if it has words, which may be labels.
    """
    column = columns.pop(position)
    try:
        values = np.asarray(column.numbers(slice(0, size)).values, float)
    except Unreadable:
        column = columns[position] = cast(TextColumn, column)
        codes, cells = column.code(slice(0, size))
        numerals = (numeral(cell.strip()) for cell in cells)
        readings = [
            n.readings.get(column.style.mark or ".", "nan") if n else "nan" for n in numerals
        ]
        values = np.array([*readings, "nan"], float)[codes]
    return np.where(np.abs(values) < 1e150, values, np.nan)


def shares(values: Floats) -> Floats:
    """Each number's size, as a share of the sum of those in its column."""
    sizes = np.nan_to_num(np.abs(values))
    return np.asarray(sizes / np.maximum(sizes.sum(axis=0), 1e-300))


def _subtotals(values: Floats, are_above: bool) -> NDArray[np.intp]:
    """The subtotals of the first groups, found by their numbers alone.

    With its subtotal, a group sums to twice that subtotal. The next group starts where it ends.
    """
    start, found = 0, list[int]()
    while len(found) < _GROUPS and len(rest := values[start:]):
        sums, subtotal = np.nancumsum(rest, axis=0), rest[0] if are_above else rest
        is_double = np.abs(sums - 2 * subtotal) < FLOAT_NOISE * np.abs(sums)
        ends = np.flatnonzero(is_double.sum(axis=1) >= min(2, values.shape[1])).tolist()
        if not ends:
            break
        found.append(start if are_above else start + ends[0])
        start += ends[0] + 1
    # The row after the last group marks its end, though its own group may be cut off.
    return np.array(found + [start] * (are_above and 0 < start < len(values)), np.intp)
