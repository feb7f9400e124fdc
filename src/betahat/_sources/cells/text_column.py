"""Columns of text. Each distinct cell is read once, however often it occurs."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import filterfalse
from operator import not_
from typing import Any
from unicodedata import is_normalized

import numpy as np
from numpy.typing import NDArray

from betahat._sources.cells import dates
from betahat._sources.cells.style import (
    Dialect,
    Style,
    Unreadable,
    judge,
    read_level,
    read_numbers,
    read_time,
    without_zero_fraction,
)
from betahat._sources.chunk import ISO, ColumnType, Labels
from betahat._sources.columns import (
    BOOLEAN,
    DATE,
    NO_WORDS,
    NUMBER,
    WHOLE,
    Column,
    Numbers,
    as_numbers,
    code_cells,
    relabel,
)

IN_MEMORY = Dialect()
_GLANCE = 128  # rows in each of the places where a column is sampled
_STRIDE = 1 << 16


def type_of(style: Style) -> ColumnType:
    if style.kind == "text" or style.period:
        text = ColumnType("text", notation=style.period)
        return text if style.kind == "text" else text.as_dates()
    if style.kind == "time":
        return DATE._replace(zone=style.zone, notation=style.date_format or style.order.strip("?"))
    if style.kind == "boolean":
        return BOOLEAN
    return (WHOLE if style.huge else NUMBER)._replace(
        form="trimmed" if style.trimmed else "",
        unit=style.unit,
        largest=style.largest,
        notation="" if style.whole_size else style.mark,
    )


class TextColumn(Column):
    """Text, which may turn out to hold numbers or dates."""

    holds_text = True  # False if the cells are numbers that are only read by way of text

    def __init__(
        self,
        size: int,
        code: Callable[[slice], Labels],
        dialect: Dialect = IN_MEMORY,
        style: Style | None = None,
    ) -> None:
        self.size, self._code, self.dialect = size, code, dialect
        self._kept: dict[tuple[int, int], Labels] = {}
        if style:
            self.style = style

    @cached_property
    def style(self) -> Style:
        return judge(self.samples(), self.dialect)

    def code(self, rows: slice) -> Labels:
        """The cells as they are written. Few levels are kept for later passes, at a byte a row."""
        if kept := self._kept.get((rows.start, rows.stop)):
            return Labels(kept.codes.astype(np.int32), kept.values)
        labels = self._code(rows)
        if len(labels.values) < 128:
            self._kept[rows.start, rows.stop] = Labels(labels.codes.astype(np.int8), labels.values)
        return labels

    def cells(self, rows: slice) -> list[str]:
        """The cells that are not null."""
        codes, values = self.code(rows)
        return values[codes[codes >= 0]].tolist()

    def samples(self) -> Iterator[list[str]]:
        """Cells from all over the column at first, and then all of them in turn."""
        if self.size > 8 * _GLANCE:
            starts = np.linspace(0, self.size - _GLANCE, 5, dtype=int).tolist()
            yield [cell for start in starts for cell in self.cells(slice(start, start + _GLANCE))]
        for start in range(0, self.size, _STRIDE):
            yield self.cells(slice(start, min(start + _STRIDE, self.size)))

    def type(self) -> ColumnType:
        style = self.style
        if self.dialect.in_file or style.date_format or style.period or self.is_blank():
            return type_of(style)
        if style.kind == "time" and not style.order:
            return ColumnType("text", zone=style.zone, notation=ISO)
        if style.kind != "number":
            return ColumnType("text")
        # In a table, whole numbers are kept as text because they are labels.
        are_labels = style.whole and self._is_all_whole_text
        return ColumnType("text", form="digits") if are_labels else type_of(style)

    @cached_property
    def _is_all_whole_text(self) -> bool:
        is_listed = self.dialect.missing_words(any_case=True) if self.dialect.options.na else not_
        cells = filterfalse(is_listed, map(str.strip, next(filter(None, self.samples()), [])))
        return self.holds_text and all(cell.lstrip("+-").isdecimal() for cell in cells)

    @property
    def is_numbers_in_text(self) -> bool:
        return not self.dialect.in_file and self.style.kind == "number" and self.holds_text

    def is_blank(self) -> bool:
        return self.style.kind == "blank" and (self.dialect.in_file or not any(self.samples()))

    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        labels = self.code(rows)
        cells = labels.values.tolist()
        if not self.dialect.in_file:
            if ".0" in "".join(cells):
                labels = relabel(labels.codes, list(map(self._level, cells)))
            return labels, NO_WORDS
        style, dialect = self.style, self.dialect
        is_text = style.kind in ("text", "blank")
        is_missing = dialect.missing_words(not is_text, style.mark)
        if is_text and _are_tidy(cells) and not any(map(is_missing, cells)):
            return labels, NO_WORDS  # Ids take this way, and there may be very many of them.
        name = self._level if is_text else lambda cell: read_level(cell, style, dialect)
        cells = list(map(dialect.tidy, cells))
        names = [None if is_missing(cell) else name(cell) for cell in cells]
        return relabel(labels.codes, names), frozenset(filter(is_missing, filter(None, cells)))

    def _level(self, cell: str) -> str:
        return cell if cell in self.dialect.options.verbatim else without_zero_fraction(cell)

    def numbers(self, rows: slice) -> Numbers:
        quick = self._quick(rows)
        if quick is None:
            return self.convert(self.code(rows))
        odd = ~np.isfinite(quick.values)
        if not odd.any():
            return quick
        at = np.flatnonzero(odd)
        try:
            rest = self.convert(self._code_some(rows, odd))
        except Unreadable as fault:
            fault.row = int(at[fault.row])
            raise
        if quick.values.dtype.kind == "i":  # which cannot hold what the rest turned out to be
            quick = as_numbers(quick.values, odd)
        values, remainders = quick.values.copy(), np.zeros(len(odd))
        if quick.remainders is not None:
            remainders[:] = quick.remainders
        values[at], remainders[at] = rest.values, 0 if rest.remainders is None else rest.remainders
        return rest._replace(values=values, remainders=remainders if remainders.any() else None)

    def _quick(self, rows: slice) -> Numbers | None:
        """The cells that can be read at once, just as `convert` would; NaN for the rest."""
        return None

    def _code_some(self, rows: slice, chosen: NDArray[np.bool_]) -> Labels:
        codes, values = self.code(rows)
        return Labels(codes[chosen], values)

    def convert(self, labels: Labels) -> Numbers:
        """Read labels of this column as numbers."""
        is_missing = self.dialect.missing_words(True, self.style.mark)
        codes, written = labels.codes, labels.values.tolist()
        used = dict.fromkeys(codes[codes >= 0].tolist())  # In order, so the first fault is named.
        cells = {code: written[code].strip() for code in used}
        present = {code: cell for code, cell in cells.items() if not is_missing(cell)}
        try:
            found, left_out = self._read(list(present.values()))
        except Unreadable as fault:
            faulty = [code for code, cell in present.items() if cell == fault.cell]
            fault.row = int(np.isin(codes, faulty).argmax())
            raise

        def spread(distinct: NDArray[np.float64], otherwise: float) -> NDArray[np.float64]:
            table = np.full(len(written) + 1, otherwise)  # the code -1 takes the last entry
            table[list(present)] = distinct
            return table[codes]

        spellings = frozenset(cell for code, cell in cells.items() if cell and code not in present)
        remainders = spread(left_out, 0.0) if left_out.any() else None
        return Numbers(spread(found, np.nan), remainders, spellings, self.style.unit)

    def _read(self, cells: list[str]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if self.style.kind == "time" or self.style.period:
            return self._read_times(cells)
        texts = read_numbers(cells, self.style, self.dialect)
        values = np.fromiter(map(float, texts), np.float64, len(texts))
        remainders = np.zeros(len(texts))
        for at in np.flatnonzero(past_float64(values)).tolist():
            if without_zero_fraction(texts[at]).lstrip("+-").isdecimal():
                remainders[at] = Decimal(texts[at]) - Decimal(values[at])
        return values, remainders

    def _read_times(self, cells: list[str]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        per_day = dates.NANOSECONDS_PER_DAY
        times = [divmod(read_time(cell, self.style, self.dialect), per_day) for cell in cells]
        days, ticks = np.array(times, np.int64).reshape(-1, 2).T
        return dates.split_days(days, ticks, per_day)


def _are_tidy(cells: list[str]) -> bool:
    """Whether each cell is the name of its level as it stands."""
    lines = "\n".join(cells)
    return ".0" not in lines and is_normalized("NFC", lines) and [*map(str.strip, cells)] == cells


def past_float64(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a whole number may have been rounded."""
    size = np.abs(values)
    return (size >= 2.0**53) & (size < 2.0**106)


class FactorColumn(TextColumn):
    """A column that is declared to hold categories, whatever they look like."""

    def __init__(self, size: int, code: Callable[[slice], Labels], levels: Sequence[str]) -> None:
        super().__init__(size, code)
        self._declared, self.holds_text = levels, False

    @cached_property
    def _categories(self) -> set[str]:
        return set(self._declared or self.code(slice(0, self.size)).values)

    def _level(self, cell: str) -> str:
        """250.0 is named 250, as the number would be, unless that is another category."""
        name = super()._level(cell)
        rivals = (name, f"{name}.0", f"{name}.00") if name != cell else ()
        return cell if any(r != cell and r in self._categories for r in rivals) else name

    @cached_property
    def _levels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self._level, self._declared)))

    def type(self) -> ColumnType:
        return ColumnType("text", levels=self._levels, form="categories")


def listed_column(
    cells: Sequence[str | None], dialect: Dialect, style: Style | None = None
) -> TextColumn:
    """A column of a list of strings."""
    return TextColumn(len(cells), lambda rows: relabel(*code_cells(cells[rows])), dialect, style)
