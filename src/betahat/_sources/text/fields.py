"""The quick reader of a block of text. It gives what Python's own reader would, or gives up."""

import re
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat._sources.cells.style import Dialect, Style
from betahat._sources.cells.text_column import past_float64
from betahat._sources.columns import Column, ParsedColumn
from betahat._sources.forks import polars_runs
from betahat._sources.text.blocks import HEAD_BYTES, occurrences, read_regular, wordless_lines
from betahat._sources.text.records import records

POLARS_BYTES = 4 * HEAD_BYTES  # as many in short files repay importing Polars
_TINY_BYTES = 1 << 14  # Python has read these by the time that Polars starts


class Fields(NamedTuple):
    size: int
    columns: dict[int, Column]  # by position
    frame: Any

    def lines(self, rows: bytes) -> int:
        """Of the block that was read; more than `size` if quotes hold line breaks."""
        if b'"' not in rows:
            return self.size
        return occurrences(rows, ord("\n")) + (rows[-1] != ord("\n"))


@dataclass
class FieldReader:
    sep: str
    width: int
    dialect: Dialect
    bulk: int  # bytes, of this text and all that goes with it
    is_long: bool

    def read(self, rows: bytes, styles: dict[int, Style], floats: list[int]) -> Fields | None:
        """The columns of `styles`; `floats` go straight to numbers if they can."""
        mark = "," if any(styles[at].mark == "," for at in floats) else "."
        if self.dialect.has_numeric_spelling:
            floats = []
        elif mark == "," or (not self.dialect.point_likely and b"." in rows):
            floats = [at for at in floats if styles[at].mark == mark]
        typed = dict.fromkeys(styles, False) | dict.fromkeys(floats, True)
        fields = self._by_polars(rows, styles, typed, mark, direct=True) if floats else None
        fields = fields or self._by_polars(rows, styles, typed, mark)
        return None if fields and self._has_blank_row(rows, fields) else fields

    def read_around_blanks(
        self, rows: bytes, styles: dict[int, Style], floats: list[int]
    ) -> Fields | None:
        """`read` of the lines that hold more than separators and padding, if there are others."""
        blank = rb"\n[ \t%s]*+\r?(?=\n)" % re.escape(self.sep).encode()
        filled = re.sub(blank, b"", b"\n" + rows)[1:]
        if self.width == 1 or not self.sep.isascii() or len(filled) == len(rows):
            return None
        fields = self.read(filled, styles, floats)
        # Between quotes, such a line would have been part of a cell.
        return fields if fields and fields.lines(filled) == fields.size else None

    def _has_blank_row(self, rows: bytes, fields: Fields) -> bool:
        """Polars takes a row of padding or a rule for cells, where Python skips it."""
        if self.width == 1:
            return False
        gaps = np.ones(fields.size, bool)
        for column in fields.columns.values():
            if isinstance(column, ParsedColumn):
                gaps &= np.isnan(column.values)
                if not gaps.any():
                    return False
        lines = {line.decode(errors="replace") for line in wordless_lines(rows)}
        found = (row for line in lines for row in records(line, self.sep))
        return any(len(row.cells) == self.width and row.is_blank() for row in found)

    def _spellings(self, words: list[str]) -> frozenset[str] | None:
        """Of the words among numbers; None unless they are all missing values."""
        spellings = frozenset(filter(None, map(str.strip, words)))
        if spellings and not all(map(self.dialect.missing_words(any_case=True), spellings)):
            return None
        return spellings

    def _by_polars(
        self,
        rows: bytes,
        styles: dict[int, Style],
        typed: dict[int, bool],
        mark: str,
        direct: bool = False,
    ) -> Fields | None:
        """Reading floats `direct` is quicker than by way of text, but fails at any word."""
        is_loaded = "polars" in sys.modules or self.bulk > POLARS_BYTES
        if not (self.is_long or (is_loaded and len(rows) > _TINY_BYTES)) or not polars_runs():
            return None
        wanted = typed if direct else dict.fromkeys(typed, False)
        frame = read_regular(rows, self.sep, self.width, wanted, direct and mark == ",")
        if frame is None:
            return None
        from betahat._sources.frames.polars_columns import StringColumn

        columns: dict[int, Column] = {}
        for series in frame:
            if (at := int(series.name)) in styles:
                parsed = self._floats(series, styles[at], mark) if typed[at] else None
                if wanted[at] and not parsed:
                    return None
                columns[at] = parsed or StringColumn(series, self.dialect, styles[at])
        return Fields(len(frame), columns, frame)

    def _floats(self, cells: Any, style: Style, mark: str) -> ParsedColumn | None:
        """None unless each cell is a plain number, or missing in a way that a note can name."""
        import polars as pl

        numbers, words = cells, []
        if is_text := cells.dtype == pl.String:
            pointed = cells.str.strip_chars(" ")
            pointed = pointed.str.replace_many({".": "?", ",": "."}) if mark == "," else pointed
            numbers = pointed.cast(pl.Float64, strict=False)
        values = numbers.to_numpy()
        if np.count_nonzero(gaps := ~np.isfinite(values)) > cells.null_count():
            if not is_text:
                return None
            words = cells.filter(pl.Series(gaps)).drop_nulls().unique().to_list()
            values = np.where(gaps, np.nan, values)  # infinity may be listed as missing
        spellings = self._spellings(words)
        is_rounded = style.whole and past_float64(values).any()
        return None if spellings is None or is_rounded else ParsedColumn(values, spellings)
