"""Finding the rows of a text table that may summarise others, and summing the rows as they pass.

A *tally* holds the sum and the count of each column's numbers, as an array of shape (2, columns).
"""

import re
from collections.abc import Collection
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._sources.cells.numerals import numeral
from betahat._sources.cells.style import Style, Unreadable
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.chunk import Labels
from betahat._sources.columns import Column
from betahat._sources.text.fields import FieldReader, Fields

SUBTOTALS = ("subtotal", "subtotals", "zwischensumme", "小计", "小計")
_SUMS = ("sum", "summe", "suma", "somme", "gesamt", "合计", "合計", "итого")
TOTALS = (*SUBTOTALS, *_SUMS, "total", "totals", "totale", "totaal")
_ANY = "|".join([*TOTALS, "mean", "average", "avg", "all", "overall"])
_HAS_WORD = re.compile(f"{_ANY}|count").search
_LABEL = re.compile(rf"\W*({_ANY}|count$)\b.*|.*\b({_ANY})\W*(?:\(.*\))?").fullmatch
_HYPHENED = re.compile(r"\b(?:sub|sous)[- ](?=total)")
_STATISTIC = re.compile(  # These are also names and codes, so they count only at a table's end.
    r"(median|min(imum)?|max(imum)?|n|s[de]|var(iance)?|std|st(d|andard)?\W*dev\w*)\W*"
).fullmatch
_GLANCE = 100  # So many rows show whether one column is a multiple of another.
_GROUPS = 10  # So many subtotals with no label are evidence enough.
FLOAT_NOISE = 1e-10  # This is the relative error that a long sum in float64 may have.

Family = tuple[str, bool]


class Suspect(NamedTuple):
    line: int
    row: int  # among the rows that have numbers
    label: str
    word: str  # that makes the label one of a summary; empty if it has none
    values: Floats
    is_repeated: NDArray[np.bool_]  # where the row above or below has the same number, or twice it
    above: Floats  # the tally of all the rows above it
    group: Floats  # the tally of the rows just above it that share a label

    @property
    def family(self) -> Family:
        """Those that are judged together: `North Total` goes with `South Total`, not `Total`."""
        return self.word, self.label.lower() == self.word


def tallies(values: Floats) -> Floats:
    """The tally of each row on its own."""
    is_present = ~np.isnan(values)
    return np.stack([np.where(is_present, values, 0), is_present], axis=1)


class Ledger:
    """The suspects and the tally of the blocks that were added, which must come in order.

    It looks at the columns of `styles`. `factors` are those that the model takes as labels.
    """

    def __init__(
        self, reader: FieldReader, styles: dict[int, Style], factors: Collection[int]
    ) -> None:
        self._reader, self._styles, self._factors = reader, styles, factors
        self._numeric = [at for at, style in styles.items() if style.kind == "number"]
        self.rows, self.total = 0, np.zeros((2, len(self._numeric)))
        self.low = self.high = np.full(len(self._numeric), np.nan)  # of the rows with no label
        self.independent = np.arange(len(self._numeric))  # the columns that count as evidence
        self.labelled: list[Suspect] = []
        self.unlabelled: list[list[Suspect]] = []  # Each list is judged on its own.
        self.levels: set[Family] = set()  # These labels are known to be those of data.
        # The rest is about the last block: its numbers, its last row that is surely data, and the
        # lines below that row which have statistics such as `SD`, or no numbers at all.
        self.values, self.last_data_line = self.total[:0], 0
        self.statistics: list[int] = []
        self.remarks: list[int] = []

    def add_parsed(self, fields: Fields) -> None:
        """Add a block that has no suspect. A column that was not parsed gets an unknown tally."""
        self.rows, columns = self.rows + fields.size, dict(fields.columns)
        for which, at in enumerate(self._numeric):
            if at in columns:
                values = _numbers(columns, at, slice(0, fields.size))
                present = values[~np.isnan(values)]
                self.total[:, which] += present.sum(), len(present)
            else:
                self.total[:, which] = np.nan

    def add(self, block: bytes, first_line: int) -> None:
        if not self._numeric:
            return
        all_lines, columns = self._reader.read_loosely(block, self._styles)
        rows = slice(0, len(all_lines))
        values = np.column_stack([_numbers(columns, at, rows) for at in self._numeric])
        values[np.abs(values) > 1e150] = np.nan  # No sum of the others overflows.
        kept = np.flatnonzero(~np.isnan(values).all(axis=1))
        if not len(kept):
            return
        values, lines = values[kept], (first_line + all_lines[kept]).tolist()
        coded = {at: cast(TextColumn, column).code(rows) for at, column in columns.items()}
        labels = {at: Labels(codes[kept], names) for at, (codes, names) in coded.items()}
        running = np.concatenate([self.total[None], tallies(values)]).cumsum(axis=0)
        # In a series that doubles, each number is also the sum of those above it.
        repeats = (values[1:] == values[:-1]) | (values[1:] == 2 * values[:-1])
        repeats = np.pad(repeats, [(1, 1), (0, 0)])
        repeats = repeats[1:] | repeats[:-1]

        def suspect(at: int, label: str = "", word: str = "", start: int = 0) -> Suspect:
            # Copies let the block's arrays be freed.
            own = values[at].copy(), repeats[at].copy(), running[at].copy()
            group = running[at] - running[start]
            return Suspect(lines[at], self.rows + at, label, word, *own, group)

        found = self._labelled(labels)
        self.labelled += (suspect(at, *found[at]) for at in sorted(found))
        end = len(values) - 1
        self.statistics, self.remarks = [], (first_line + all_lines[kept[-1] + 1 :]).tolist()
        while end and (end in found or _is_statistic(labels.values(), end)):
            self.statistics += [lines[end]] * (end not in found)
            end -= 1
        others = np.delete(values, list(found), axis=0)
        self.low = np.fmin(self.low, np.fmin.reduce(others, initial=np.nan))
        self.high = np.fmax(self.high, np.fmax.reduce(others, initial=np.nan))
        # Wherever a grand total stands, it has the greatest share of the columns' sums.
        groups = [[end], [int(shares(values).sum(axis=1).argmax())]]
        if not self.rows:
            self.independent = _independent_columns(values[:_GLANCE])
        if not (self.rows or self.levels):
            groups += _subtotals(values, are_above=False), _subtotals(values, are_above=True)
        self.unlabelled += ([*map(suspect, group)] for group in groups if group)
        self.values, self.last_data_line = values, lines[end]
        self.rows, self.total = self.rows + len(values), running[-1].copy()

    def _labelled(self, labels: dict[int, Labels]) -> dict[int, tuple[str, str, int]]:
        """By row: its label, the word in that, and where the run of one label above it starts."""
        found: dict[int, tuple[str, str, int]] = {}
        for position, (codes, names) in labels.items():
            words = {code: word for code, name in enumerate(names) if (word := _word_of(name))}
            if not words:
                continue
            changes = np.diff(codes, prepend=-2) != 0
            starts = np.maximum.accumulate(changes * np.arange(len(codes)))
            for code, word in words.items():
                rows, label = np.flatnonzero(codes == code), names[code].strip()
                family = word, label.lower() == word
                # In a factor of the model, a label that keeps following the same one is a level
                # beside it, as Total is beside Male and Female. A subtotal follows many groups.
                is_crossed = len(np.unique(codes[rows - 1])) <= 2 < len(rows)
                if is_crossed and position in self._factors and word not in SUBTOTALS:
                    self.levels.add(family)
                if family not in self.levels:
                    found |= {at: (label, word, starts[max(at - 1, 0)]) for at in rows.tolist()}
        return found


def _word_of(cell: str) -> str:
    """The word that makes a cell the label of a summary, as `total` does `North Total`."""
    cell = cell.strip().lower()
    found = _HAS_WORD(cell) and _LABEL(_HYPHENED.sub("sub", cell))
    return found[1] or found[2] if found else ""


def _is_statistic(labels: Collection[Labels], row: int) -> bool:
    """Whether a row has a label such as `SD`, which no other row has."""
    return any(
        codes[row] >= 0
        and _STATISTIC(names[codes[row]].strip().lower())
        and np.count_nonzero(codes == codes[row]) == 1
        for codes, names in labels
    )


def _numbers(columns: dict[int, Column], position: int, rows: slice) -> Floats:
    """A column's numbers, with NaN for any other cell. It stays in `columns` if it has any."""
    column = columns.pop(position)
    try:
        return np.asarray(column.numbers(rows).values, float)
    except Unreadable:
        assert isinstance(column, TextColumn)
        columns[position], mark = column, column.style.mark or "."
        codes, cells = column.code(rows)
        numerals = (numeral(cell.strip()) for cell in cells)
        readings = [each.readings.get(mark, "nan") if each else "nan" for each in numerals]
        return np.array([*readings, "nan"], float)[codes]


def shares(values: Floats) -> Floats:
    """Each number's size, as a share of the sum of those in its column."""
    sizes = np.nan_to_num(np.abs(values))
    return np.asarray(sizes / np.maximum(sizes.sum(axis=0), 1e-300))


def _independent_columns(values: Floats) -> NDArray[np.intp]:
    """One of any columns that are multiples of each other, as a quantity and its cost may be."""
    return np.unique(shares(values).round(9), return_index=True, axis=1)[1]


def _subtotals(values: Floats, are_above: bool) -> list[int]:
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
    return found + [start] * (are_above and 0 < start < len(values))
