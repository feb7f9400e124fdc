"""A text table as a source: CSV, TSV and their relatives, and the sheets of workbooks.

Polars reads the regular blocks of a long file. Python reads short files and all other blocks, with
the same result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, cast

import numpy as np

from betahat._errors import BetahatError, count
from betahat._sources import footer
from betahat._sources.blocks import Block
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.columns import Column
from betahat._sources.dates import shown_zone
from betahat._sources.fields import FieldReader, Fields
from betahat._sources.header import resolve_names
from betahat._sources.numerals import shown_mark
from betahat._sources.options import File
from betahat._sources.records import Malformed
from betahat._sources.stream import Stream, read_ahead
from betahat._sources.style import Dialect, Style, Unreadable, judge
from betahat._sources.table import Table, require_columns
from betahat._sources.text_column import TextColumn, listed_column, type_of
from betahat._sources.text_file import TextFile
from betahat._sources.written import Written
from betahat._sources.zones import common_zone


class _Parsed(NamedTuple):
    rows: bytes
    fields: Fields | None  # None where Python must read the rows
    lines: int
    notes: list[tuple[int, str]]  # on lines below the rows, counted from the first of those
    skips_blanks: bool


class Delimited(Stream):
    """`size` is the text's length, if known; `bulk` is that of all the files that go with it."""

    def __init__(
        self, text: TextFile, options: File, hints: Sequence[str], size: int = 0, bulk: int = 0
    ) -> None:
        self.text, self.rereadable = text, text.rereadable
        self._header = resolve_names(text.layout.header, hints, text.title)
        times = Counter(self._header)
        self._positions = {name: at for at, name in enumerate(self._header) if times[name] == 1}
        require_columns((name for name in hints if times[name] > 1), self._header, text.title)
        self.names = list(filter(None, times))
        if size or not text.is_long:
            self.rows = text.head_rows * size // len(text.head) if text.is_long else text.head_rows
        self._file = options
        self.dialect = Dialect(
            options.cells,
            in_file=True,
            point_likely=text.layout.sep != ";" and "," not in map(options.notation, hints),
            other_columns_mark=cache(partial(_shared_mark, text.sample)),
        )
        self.fields = FieldReader(
            text.layout.sep, text.width, self.dialect, max(size, bulk), text.is_long
        )
        self._styles: dict[int, Style] = {}
        self._ending: tuple[int, list[tuple[int, str]]] | None = None

    def position(self, name: str) -> int:
        if name not in self._positions:
            require_columns([name], self._header, self.text.title)
        return self._positions[name]

    def style(self, position: int) -> Style:
        if position not in self._styles:
            pieces = self._pieces(position, Style("blank"))
            batches = (cast(TextColumn, column).cells(slice(0, size)) for size, column in pieces)
            sample = list(map(itemgetter(position), self.text.sample))
            earlier = self._file.notation(self._header[position])
            if earlier == self.text.layout.sep and self.text.width > 1:
                earlier = ""  # a file with commas between its fields seldom has decimal commas
            self._styles[position] = judge(chain([sample], batches), self.dialect, earlier)
        return self._styles[position]

    def zone(self, name: str) -> str:
        if not self.style(position := self.position(name)).zone:
            return ""
        pieces = self._pieces(position, Style("blank"))
        cells = (cast(TextColumn, column).cells(slice(0, size)) for size, column in pieces)
        return common_zone(filter(None, map(shown_zone, cells)))

    def _pieces(self, position: int, style: Style) -> Iterator[tuple[int, Column]]:
        """One column of each block and its length, whatever faults the rows have."""
        for block in self.text.look_ahead():
            if fields := self.fields.read(block, {position: style}, [position] * style.is_float):
                yield fields.size, fields.columns[position]
            else:
                cells = [row[position] for row in self.text.full_records(block)]
                yield len(cells), listed_column(cells, self.dialect, style)

    def known_type(self, name: str) -> ColumnType | None:
        style = self.style(self.position(name))
        return None if style.kind == "blank" else type_of(style)

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        text, names = self.text, list(dict.fromkeys(request.numbers + request.labels))
        positions = list(map(self.position, names))
        styles = {position: self.style(position) for position in positions}
        if all_cells:  # a copy need not search the columns that are read as numbers for formulas
            sampled = enumerate(zip(*text.sample, strict=True))
            others = (
                (at, judge([cells], self.dialect)) for at, cells in sampled if at not in styles
            )
            styles |= {at: style for at, style in others if style.is_float}
        labelled = set(map(self.position, request.labels))
        floats = [at for at, style in styles.items() if style.is_float and at not in labelled]

        def read(block: Block) -> _Parsed:
            rows, below = self._without_footer(block.text) if block.is_last else (block.text, [])
            if fields := self.fields.read(rows, styles, floats):
                return _Parsed(rows, fields, fields.lines(rows), below, skips_blanks=False)
            if not all_cells:
                fields = self.fields.read_around_blanks(rows, styles, floats)
            return _Parsed(rows, fields, len(rows.splitlines()), below, skips_blanks=True)

        line, above, gap = text.layout.body_line + 1, text.layout.title_lines, 0
        for parsed in read_ahead(read, text.body()):
            table = self._table(parsed, line, names, positions, all_cells)
            if above:
                skipped, above = count(above, text.line_word), 0
                table.notes = (f"Skipped {skipped} above the header of {text.title}.",)
            if (
                parsed.skips_blanks
                and not gap
                and table.rows < parsed.lines
                and (gap := text.first_gap(parsed.rows))
            ):
                remark = "is blank. The rows below it were read as more of the same table."
                table.notes += (f"In {text.title}, {text.line_word} {line + gap} {remark}",)
            line += parsed.lines
            for at, note in parsed.notes:
                table.notes += (note.replace("{}", text.place(line + at), 1),)
            yield table

    def _table(
        self,
        parsed: _Parsed,
        first_line: int,
        names: list[str],
        positions: list[int],
        all_cells: bool,
    ) -> Table:
        text, (rows, fields, lines, _, skips_blanks) = self.text, parsed
        is_line_each = fields is not None and lines == fields.size
        block = rows if all_cells or not is_line_each else b""
        found = cache(partial(text.rows, block, first_line, keep_blank=not skips_blanks))

        def column(which: int) -> Column:
            at = positions[which]
            if fields:
                return fields.columns[at]
            return listed_column([row.cells[at] for row in found()], self.dialect, self._styles[at])

        cells = Written(block, text.layout.sep, text.layout.header, fields, found)
        table = Table(names, fields.size if fields else len(found()), column, cells)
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
        notes = []
        rows = [row for row in tail[:end] if len(row.cells) == text.width and not row.is_blank()]
        column_sum = cache(self._column_sum)
        top = text.first_records()[::-1]
        if top and footer.labelled_rows(top):
            with suppress(footer.Unclear):
                if footer.summary_rows(top, text.is_long, column_sum) and self.rereadable:
                    complaint = "summarises the rows below it, so it is not data. Delete it."
                    raise text.refusal(Malformed(text.layout.body_line + 1, complaint))
        if rows and rows[-1] is tail[end - 1]:
            # Below totals these are notes. Otherwise they are rows whose numbers are missing.
            wordy = rows[len(rows) - footer.without_values(rows) :]
            rows = rows[: len(rows) - len(wordy)]
            try:
                summaries = footer.summary_rows(rows, text.is_long, column_sum)
            except footer.Unclear as fault:
                raise BetahatError(f"The end of {text.title} {fault}") from None
            if summaries:
                more = f" and {count(summaries - 1, 'row')} below it" * (summaries > 1)
                remark = f"Left out {{}}{more}: totals or other statistics of the columns."
                notes.append((rows[-summaries].line, remark))
                end, remarks = tail.index(rows[-summaries]), wordy + remarks
            elif footer.labelled_rows(rows):
                label = footer.summary_label(rows[-1])
                remark = f"is labelled {label!r}. It is not the sum of the others, so it was kept."
                notes.append((rows[-1].line, f"The last row, {{}}, {remark}"))
        for row in remarks[:1]:
            notes.insert(0, (row.line, f"Left out the note at {{}}: {row.filled()[0][:60]!r}."))
        cut = tail[end].line if end < len(tail) else len(lines)
        return sum(map(len, lines[cut:])), [(line - cut, note) for line, note in notes]

    def _column_sum(self, position: int) -> tuple[float, int] | None:
        if self.text.is_long and not self.rereadable:
            return None
        total, present = 0.0, 0
        try:
            for size, column in self._pieces(position, self.style(position)):
                values = column.numbers(slice(0, size)).values
                with np.errstate(all="ignore"):
                    total += float(np.nansum(values))
                present += int(np.count_nonzero(values == values))
        except Unreadable:
            return np.nan, 0
        return total, present


def _shared_mark(rows: list[list[str]]) -> str:
    """The decimal mark that the numeric columns agree on."""
    marks = set()
    for column in zip(*rows, strict=True):
        cells = [cell.strip() for cell in column]
        mark = shown_mark(cells)
        if mark and mark not in marks and judge([cells], Dialect()).kind == "number":
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""
