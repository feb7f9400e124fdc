"""The quick reader of a block of text. It gives what Python's own reader would, or gives up."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._sources.cells.style import Dialect, Style
from betahat._sources.cells.text_column import listed_column, past_float64
from betahat._sources.columns import Column, ParsedColumn
from betahat._sources.forks import polars_runs
from betahat._sources.text.blocks import HEAD_BYTES, line_count, read_regular
from betahat._sources.text.text_file import TextFile

_MANY_BYTES = 4 * HEAD_BYTES  # So many in short files repay importing Polars.
_TINY_BYTES = 1 << 14  # Python has read these by the time that Polars starts.
_WORDLESS_LINES = re.compile(rb"\n([^0-9A-Za-z\n]++)(?![^\n])").findall


class Fields(NamedTuple):
    size: int
    columns: dict[int, Column]  # by position
    lines: int  # of the block; more than `size` if quotes hold line breaks


@dataclass
class FieldReader:
    text: TextFile
    dialect: Dialect
    bulk: int  # bytes, of this text and all that goes with it

    def read(self, rows: bytes, styles: dict[int, Style], floats: list[int]) -> Fields | None:
        """The columns of `styles`; `floats` go straight to numbers if they can."""
        is_many = self.bulk > _MANY_BYTES and len(rows) > _TINY_BYTES
        if not (self.text.is_long or is_many) or not polars_runs():
            return None
        mark = "," if any(styles[at].mark == "," for at in floats) else "."
        if self.dialect.has_numeric_spelling:
            floats = []
        elif mark == "," or (not self.dialect.point_likely and b"." in rows):
            floats = [at for at in floats if styles[at].mark == mark]
        # Reading floats at once is quicker than by way of text, but it fails at any word.
        fields = self._by_polars(rows, styles, floats, mark) if floats else None
        fields = fields or self._by_polars(rows, styles, [], ".")
        return None if fields and self._has_blank_row(rows, fields) else fields

    def read_around_blanks(
        self, rows: bytes, styles: dict[int, Style], floats: list[int]
    ) -> Fields | None:
        """`read` of the lines that hold more than separators and padding, if there are others."""
        blank = rb"\n[ \t%s]*+\r?(?=\n)" % re.escape(self.text.layout.sep).encode()
        filled = re.sub(blank, b"", b"\n" + rows)[1:]
        if self.text.width == 1 or len(filled) == len(rows):
            return None
        fields = self.read(filled, styles, floats)
        # Between quotes, such a line would have been part of a cell.
        return fields if fields and fields.lines == fields.size else None

    def read_loosely(
        self, block: bytes, styles: dict[int, Style]
    ) -> tuple[NDArray[np.intp], dict[int, Column]]:
        """The lines, from 0, and the columns of a block's rows, whatever faults it has."""
        fields = self.read(block, styles, [at for at, style in styles.items() if style.is_float])
        if fields and fields.lines == fields.size:
            return np.arange(fields.size), fields.columns
        rows = self.text.full_records(block)
        return np.array([row.line for row in rows], np.intp), {
            at: listed_column([row.cells[at] for row in rows], self.dialect, style)
            for at, style in styles.items()
        }

    def _has_blank_row(self, rows: bytes, fields: Fields) -> bool:
        """Polars takes a row of padding or a rule for cells, where Python skips it."""
        if self.text.width == 1:
            return False
        gaps = np.ones(fields.size, bool)
        for column in fields.columns.values():
            if isinstance(column, ParsedColumn):
                gaps &= np.isnan(column.values)
                if not gaps.any():
                    return False
        lines = set(_WORDLESS_LINES(b"\n" + rows))
        return any(row.is_blank() for line in lines for row in self.text.full_records(line))

    def _by_polars(
        self, rows: bytes, styles: dict[int, Style], floats: list[int], mark: str
    ) -> Fields | None:
        from betahat._sources.frames.polars_columns import StringColumn

        wanted = dict.fromkeys(styles, False) | dict.fromkeys(floats, True)
        frame = read_regular(rows, self.text.layout.sep, self.text.width, wanted, mark == ",")
        if frame is None:
            return None
        columns: dict[int, Column] = {}
        for at, style in styles.items():
            series = frame[str(at)]
            if not wanted[at]:
                columns[at] = StringColumn(series, self.dialect, style)
                continue
            values = series.to_numpy()
            # Words such as NaN, and whole numbers past float64, must be read by way of text.
            has_words = np.count_nonzero(np.isfinite(values)) + series.null_count() < len(values)
            if has_words or (style.whole and past_float64(values).any()):
                return None
            columns[at] = ParsedColumn(values)
        return Fields(len(frame), columns, line_count(rows) if b'"' in rows else len(frame))
