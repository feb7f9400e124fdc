"""A text table as a source: CSV, TSV and their relatives, and the sheets of workbooks.

Each block goes to the quickest reader that can take it, and all give the same result: a kernel
for plain decimals, Polars for any regular block, and Python for short files and all the rest.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from betahat._errors import count
from betahat._sources import footer
from betahat._sources.blocks import occurrences, read_regular
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.columns import Column
from betahat._sources.forks import polars_runs
from betahat._sources.header import resolve_names
from betahat._sources.numerals import shown_mark
from betahat._sources.options import File
from betahat._sources.stream import Stream, read_ahead
from betahat._sources.style import Dialect, Style, Unreadable, judge
from betahat._sources.table import Table, distinct_names, require_columns
from betahat._sources.text_column import TextColumn, listed_column, type_of
from betahat._sources.text_file import Block, TextFile

_COMPILED_CELLS = 1 << 22  # as many repay loading the compiled reader
_TINY_BYTES = 1 << 14  # Python has read these by the time that Polars starts


class _Parsed(NamedTuple):
    rows: bytes
    frame: Any  # None where Python must read the rows
    lines: int
    notes: list[tuple[int, str]]  # on lines below the rows, counted from the first of those


class Delimited(Stream):
    def __init__(self, text: TextFile, options: File, hints: Sequence[str], size: int = 0) -> None:
        self.text, self.rereadable = text, text.rereadable
        self._header = resolve_names(text.layout.header, hints, text.title)
        require_columns(sorted(set(hints).intersection(self._header)), self._header, text.title)
        self.names = list(dict.fromkeys(filter(None, self._header)))
        if size or not text.is_long:
            self.rows = text.head_rows * size // len(text.head) if text.is_long else text.head_rows
        self._repays_polars = text.is_long or (
            len(text.head) > _TINY_BYTES and "polars" in sys.modules
        )
        self.dialect = Dialect(
            in_file=True,
            missing=options.na,
            decimal=options.decimal,
            date_format=options.date_format,
            point_likely=text.layout.sep != ";",
            other_columns_mark=cache(partial(_shared_mark, text.sample)),
        )
        self._styles: dict[int, Style] = {}
        self._ending: tuple[int, list[tuple[int, str]]] | None = None

    def _position(self, name: str) -> int:
        require_columns([name], self._header, self.text.title)
        return self._header.index(name)

    def _style(self, position: int) -> Style:
        if position not in self._styles:
            batches = (c.cells(slice(0, c.size)) for c in self._pieces(position, Style("blank")))
            sample = [row[position] for row in self.text.sample]
            self._styles[position] = judge(chain([sample], batches), self.dialect)
        return self._styles[position]

    def _pieces(self, position: int, style: Style) -> Iterator[TextColumn]:
        """One column of each block, whatever faults the rows have."""
        text = self.text
        for block in text.look_ahead():
            if (frame := self._by_polars(block, {position: False})) is None:
                cells = [row[position] for row in text.full_records(block)]
                yield listed_column(cells, self.dialect, style)
            else:
                from betahat._sources.polars_columns import StringColumn

                yield StringColumn(frame[str(position)], self.dialect, style)

    def known_type(self, name: str) -> ColumnType | None:
        style = self._style(self._position(name))
        return None if style.kind == "blank" else type_of(style)

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        text, names = self.text, list(dict.fromkeys(request.numbers + request.labels))
        positions = list(map(self._position, names))
        styles = list(map(self._style, positions))
        as_text = dict.fromkeys(range(text.width) if all_cells else positions, False)
        floats = {
            position: style
            for name, position, style in zip(names, positions, styles, strict=True)
            if style.plain and not (style.huge or all_cells or name in request.labels)
        }

        def read(block: Block) -> _Parsed:
            rows, below = self._without_footer(block.text) if block.is_last else (block.text, [])
            if (frame := self._typed(rows, as_text, floats)) is None:
                frame = self._by_polars(rows, as_text)
            if frame is None:
                return _Parsed(rows, None, len(rows.splitlines()), below)
            lines = (
                occurrences(rows, ord("\n")) + (rows[-1] != ord("\n"))
                if b'"' in rows
                else len(frame)
            )
            return _Parsed(rows, frame, lines, below)

        line, above = text.layout.body_line + 1, text.layout.title_lines
        for parsed in (read_ahead if text.is_long else map)(read, text.body()):
            table = self._table(parsed, line, names, positions)
            if above:
                skipped, above = count(above, text.line_word), 0
                table.notes = (f"Skipped {skipped} above the header of {text.title}.",)
            line += parsed.lines
            for at, note in parsed.notes:
                table.notes += (note.replace("{}", text.place(line + at), 1),)
            yield table

    def _by_polars(self, rows: bytes, wanted: dict[int, bool], decimal_comma: bool = False) -> Any:
        text = self.text
        if not self._repays_polars or not polars_runs():
            return None
        return read_regular(rows, text.layout.sep, text.width, wanted, decimal_comma)

    def _by_kernel(self, rows: bytes, positions: list[int], mark: str) -> Any:
        import polars as pl

        from betahat._sources.decimals import read_decimals

        found = read_decimals(rows, self.text.layout.sep, mark, self.text.width, positions)
        if found is None:
            return None
        return pl.DataFrame(dict(zip(map(str, positions), found, strict=True)))

    def _typed(self, rows: bytes, wanted: dict[int, bool], floats: dict[int, Style]) -> Any:
        """Read plain numbers straight to floats, which is quickest; None if that will not do."""
        if not floats or self.dialect.has_numeric_spelling:
            return None
        comma = any(style.mark == "," for style in floats.values())
        if comma or (not self.dialect.point_likely and b"." in rows):
            floats = {at: s for at, s in floats.items() if s.mark == ("," if comma else ".")}
        if len(floats) == len(wanted) and (self.rows or 0) * self.text.width >= _COMPILED_CELLS:
            frame = self._by_kernel(rows, list(floats), "," if comma else ".")
            if frame is not None:
                return frame
        frame = self._by_polars(rows, wanted | dict.fromkeys(floats, True), comma)
        if frame is None:
            return None
        may_spell_nan = b"a" in rows or b"A" in rows
        for position, style in floats.items():
            column = frame[str(position)]
            if style.whole and max(column.max() or 0, -(column.min() or 0)) >= 2.0**53:
                return None  # it was rounded
            if may_spell_nan and column.is_nan().any():
                return None  # a note names the spelling
        return frame

    def _table(
        self, parsed: _Parsed, first_line: int, names: list[str], positions: list[int]
    ) -> Table:
        text, (rows, frame, lines, _) = self.text, parsed
        is_line_each = frame is not None and lines == len(frame)
        found = cache(partial(text.rows, b"" if is_line_each else rows, first_line))

        def column(which: int) -> Column:
            at, style = positions[which], self._styles[positions[which]]
            if frame is None:
                return listed_column([row.cells[at] for row in found()], self.dialect, style)
            from betahat._sources.polars_columns import field_column

            return field_column(frame[str(at)], self.dialect, style)

        def cells(wanted: slice) -> Any:
            import polars as pl

            header = distinct_names(text.layout.header)
            if frame is not None:
                return frame[wanted].rename(dict(zip(frame.columns, header, strict=True)))
            written = [[cell or None for cell in row.cells] for row in found()[wanted]]
            return pl.DataFrame(written, dict.fromkeys(header, pl.String), orient="row")

        table = Table(names, len(found() if frame is None else frame), column, cells)
        table.locate = lambda row: text.place(
            first_line + row if is_line_each else found()[row].line
        )
        return table

    def _without_footer(self, block: bytes) -> tuple[bytes, list[tuple[int, str]]]:
        """The rows of the last block, and notes on what follows, by lines from their end."""
        if self._ending is None:
            self._ending = self._find_footer(block)
        return block[: len(block) - self._ending[0]], self._ending[1]

    def _find_footer(self, block: bytes) -> tuple[int, list[tuple[int, str]]]:
        text = self.text
        tail, lines = text.tail(block)
        end = len(tail) - footer.trailing_notes(tail, text.width, self.dialect.missing_words(True))
        remarks = [row for row in tail[end:] if not row.is_blank()]
        notes = [
            (row.line, f"Left out the note at {{}}: {row.filled()[0][:60]!r}.")
            for row in remarks[:1]
        ]
        rows = [row for row in tail[:end] if len(row.cells) == text.width and not row.is_blank()]
        if rows and rows[-1] is tail[end - 1]:
            if footer.is_totals(rows, text.is_long, self._column_sum):
                notes.append((rows[-1].line, "Left out {}, which holds the totals of the columns."))
                end -= 1
            elif label := footer.summary_label(rows):
                remark = f"is labelled {label!r}. It is not the sum of the others, so it was kept."
                notes.append((rows[-1].line, f"The last row, {{}}, {remark}"))
        cut = tail[end].line if end < len(tail) else len(lines)
        return sum(map(len, lines[cut:])), [(line - cut, note) for line, note in notes]

    def _column_sum(self, position: int) -> float | None:
        if self.text.is_long and not self.rereadable:
            return None
        with suppress(Unreadable):
            pieces = self._pieces(position, self._style(position))
            return sum(float(np.nansum(c.numbers(slice(0, c.size)).values)) for c in pieces)
        return np.nan


def _shared_mark(rows: list[list[str]]) -> str:
    """The decimal mark that the numeric columns agree on."""
    marks = set()
    for column in zip(*rows, strict=True):
        cells = [cell.strip() for cell in column]
        mark = shown_mark(cells)
        if mark and mark not in marks and judge([cells], Dialect()).kind == "number":
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""
