"""A text table as a source: CSV, TSV and their relatives, and the sheets of workbooks.

Polars reads the regular blocks of a long file. Python reads short files and all other blocks, with
the same result.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, cast

from betahat._errors import count
from betahat._sources.cells.dates import shown_zone
from betahat._sources.cells.numerals import shown_mark
from betahat._sources.cells.style import Dialect, Style, judge
from betahat._sources.cells.text_column import TextColumn, listed_column, type_of
from betahat._sources.cells.zones import common_zone
from betahat._sources.chunk import FEWEST_LEVELS, NEARLY_ALL, ColumnType, Request, are_ids
from betahat._sources.columns import Column
from betahat._sources.files.sheet_text import Sheet
from betahat._sources.stream import Stream
from betahat._sources.table import Table, require_columns
from betahat._sources.text.blocks import TextBlock, line_count
from betahat._sources.text.extent import comments, next_table, without_remarks
from betahat._sources.text.fields import FieldReader, Fields
from betahat._sources.text.header import is_row_of_data, resolve_names
from betahat._sources.text.records import Malformed, Record
from betahat._sources.text.shape import is_value
from betahat._sources.text.summaries import Summaries
from betahat._sources.text.suspects import Ledger
from betahat._sources.text.text_file import TextFile
from betahat._sources.text.written import Written
from betahat._threads import map_ahead

# So many of the first columns, and of the model's, show a row to be a summary.
_JUDGED_COLUMNS = 12
_GLANCE = 1 << 15  # So many bytes of a regular block are searched for another table.
_TELLING_CELLS, _MOST_PERIODS = 5000, 2000  # More periods among so many cells make no factor.
_ANOTHER_TABLE = (
    "does not fit the columns, so it may start another table. Choose one with table=: 0 for the "
    "first, 1 for the next, or words from its title; add names= if it has no header. If the rows "
    "below it belong to the same table, correct the line, or give its start as comment=."
)


class _Parsed(NamedTuple):
    rows: bytes
    fields: Fields | None  # None where Python must read the rows
    lines: int
    skips_blanks: bool


class Delimited(Stream):
    """`size` is the text's length, if known; `bulk` is that of all the files that go with it.

    `sheet` has the cells from which the text was made, if it is a workbook's.
    """

    def __init__(
        self,
        text: TextFile,
        hints: Sequence[str],
        size: int = 0,
        bulk: int = 0,
        sheet: Sheet | None = None,
    ) -> None:
        self.text, self.rereadable, self._sheet = text, text.rereadable, sheet
        options = text.options
        if not options.names and is_row_of_data(text.layout.header, text.shape.kinds, hints):
            complaint = (
                "holds numbers or dates, so it is data and the table has no header. Name its "
                f"{count(text.width, 'column')} with names=, or pass over lines with skip=."
            )
            raise text.refusal(Malformed(text.layout.header_line + 1, complaint))
        self._header = resolve_names(text.layout.header, hints, text.title)
        times = Counter(self._header)
        self._positions = {name: at for at, name in enumerate(self._header) if times[name] == 1}
        require_columns((name for name in hints if times[name] > 1), self._header, text.title)
        self.names = list(filter(None, times))
        if size or not text.is_long:
            self.rows = text.head_rows * size // len(text.head) if text.is_long else text.head_rows
        self.dialect = Dialect(
            options.cells,
            in_file=True,
            point_likely=text.layout.sep != ";" and "," not in map(options.notation, hints),
            other_columns_mark=cache(partial(_shared_mark, text.sample)),
        )
        self.fields = FieldReader(text, self.dialect, max(size, bulk))
        self._hints = hints
        self._summaries: Summaries | None = None
        self._styles: dict[int, Style] = {}

    def position(self, name: str) -> int:
        if name not in self._positions:
            require_columns([name], self._header, self.text.title)
        return self._positions[name]

    def style(self, position: int) -> Style:
        if position not in self._styles:
            if self._sheet:
                self._sheet.require_clear(position, self.text)
            sample = list(map(itemgetter(position), self.text.sample))
            earlier = self.text.options.notation(self._header[position])
            if earlier == self.text.layout.sep and self.text.width > 1:
                earlier = ""  # a file with commas between its fields seldom has decimal commas
            style = judge(chain([sample], self._cells(position)), self.dialect, earlier)
            if style.period:
                cells = list(islice(chain.from_iterable(self._cells(position)), _TELLING_CELLS))
                # Times that were taken to the second are measurements, however many are tied.
                is_timed = len({cell[-2:] for cell in cells if ":" in cell}) >= FEWEST_LEVELS
                most = max(FEWEST_LEVELS, min(NEARLY_ALL * len(cells), _MOST_PERIODS))
                if is_timed or len(set(cells)) >= most:
                    style = style._replace(kind="time")
            self._styles[position] = style
        return self._styles[position]

    def zone(self, name: str) -> str:
        if not self.style(position := self.position(name)).zone:
            return ""
        return common_zone(filter(None, map(shown_zone, self._cells(position))))

    def _cells(self, position: int) -> Iterator[list[str]]:
        """One column of each block, whatever faults the rows have."""
        for block in self.text.look_ahead():
            if fields := self.fields.read(block, {position: Style("blank")}, []):
                yield cast(TextColumn, fields.columns[position]).cells(slice(0, fields.size))
            else:
                yield [row.cells[position] for row in self.text.full_records(block)]

    def known_type(self, name: str) -> ColumnType | None:
        style = self.style(self.position(name))
        return None if style.kind == "blank" else type_of(style)

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        names = list(dict.fromkeys(request.numbers + request.labels))
        positions = list(map(self.position, names))
        styles = {position: self.style(position) for position in positions}
        labelled = set(map(self.position, request.labels))
        floats = [at for at, style in styles.items() if style.is_float and at not in labelled]

        def parse(rows: bytes) -> _Parsed:
            if fields := self.fields.read(rows, styles, floats):
                return _Parsed(rows, fields, fields.lines, skips_blanks=False)
            if not all_cells:
                fields = self.fields.read_around_blanks(rows, styles, floats)
            return _Parsed(rows, fields, line_count(rows), skips_blanks=True)

        has_ids = self.text.is_long and not all_cells and any(map(self._holds_ids, labelled))
        self._summaries = self._summaries or self._new_summaries(labelled)
        for parsed, line, notes in self._rows_of_data(parse, self._summaries, has_ids):
            table = self._table(parsed, line, names, positions, all_cells)
            table.notes = notes
            yield table

    def _holds_ids(self, position: int) -> bool:
        cells = next(self._cells(position))
        return are_ids(len(set(cells)), len(cells))

    def _new_summaries(self, factors: set[int]) -> Summaries:
        used = [self._positions[name] for name in self._hints if name in self._positions]
        judged = {*range(_JUDGED_COLUMNS), *used[:_JUDGED_COLUMNS], self.text.width - 1}
        columns = enumerate(zip(*self.text.sample, strict=True))
        styles = {at: judge([cells], self.dialect) for at, cells in columns if at in judged}
        return Summaries(self.text, partial(Ledger, self.fields, styles, factors))

    def _rows_of_data(
        self, parse: Callable[[bytes], _Parsed], summaries: Summaries, has_ids: bool
    ) -> Iterator[tuple[_Parsed, int, tuple[str, ...]]]:
        """Each block with only its rows of data, its first line's number, and notes."""
        text = self.text
        line = text.layout.body_line + 1

        def read(block: TextBlock) -> tuple[_Parsed, bool, bool, int | None]:
            rows, note = without_remarks(text, block.text) if block.is_last else (block.text, None)
            return parse(rows), summaries.gives_cause(block), block.is_last, note

        has_valued_header = any(map(is_value, text.layout.header[:_JUDGED_COLUMNS]))
        notes, gap, commented = list(text.notes), 0, list[int]()
        for parsed, has_cause, is_last, note in map_ahead(read, text.body(has_ids)):
            size, rows = parsed.lines, parsed.rows
            has_gaps = parsed.skips_blanks and not (parsed.fields and parsed.fields.size == size)
            if remarks := comments(text, rows, line):
                rows = _blanked(rows, remarks)
                commented += (line + at for at in remarks)
            found = summaries.review(rows, line, has_cause)
            within = slice(bisect_left(found, line), bisect_left(found, line + size))
            left_out = [at - line for at in found[within]]
            # Elsewhere, a heading has words among the numbers, so reading those refuses it.
            is_searched = has_gaps or has_valued_header
            searched = (
                parsed.rows
                if is_searched
                else parsed.rows[: parsed.rows.find(b"\n", _GLANCE) + 1 or None]
            )
            if (other := next_table(text, searched, {*remarks, *left_out}, False)) is not None:
                raise text.refusal(Malformed(line + other, _ANOTHER_TABLE))
            if has_gaps and not gap and (gap := text.first_gap(parsed.rows)):
                remark = "is blank. The rows below it were read as more of the same table."
                notes.append(
                    f"In {text.title}, {text.line_word} {text.above + line + gap} {remark}"
                )
            if remarks or left_out:
                parsed = parse(_blanked(rows, left_out))
            if is_last:
                if commented:
                    more = f" and {count(len(commented) - 1, 'comment')} below it" * (
                        len(commented) > 1
                    )
                    notes.append(f"Left out the comment at {text.place(commented[0])}{more}.")
                notes += summaries.notes
                if note is not None:
                    notes.append(f"Left out the note at {text.place(line + size + note)}.")
            yield parsed, line, tuple(notes)
            line, notes = line + size, []

    def _table(
        self,
        parsed: _Parsed,
        first_line: int,
        names: list[str],
        positions: list[int],
        all_cells: bool,
    ) -> Table:
        text, (rows, fields, lines, skips_blanks) = self.text, parsed
        is_line_each = fields is not None and lines == fields.size
        block = rows if all_cells or not is_line_each else b""
        found = cache(partial(text.rows, block, first_line, keep_blank=not skips_blanks))

        def column(which: int) -> Column:
            at = positions[which]
            if fields:
                return fields.columns[at]
            return listed_column([row.cells[at] for row in found()], self.dialect, self._styles[at])

        def shown() -> list[Record]:
            return [self._sheet.shown(row, text) for row in found()] if self._sheet else found()

        regular = block if fields and not self._sheet else b""
        cells = Written(regular, text.layout.sep, text.layout.header, shown)
        table = Table(names, fields.size if fields else len(found()), column, cells)
        table.locate = lambda row: text.place(
            first_line + row if is_line_each else found()[row].line
        )
        return table


def _blanked(block: bytes, places: Sequence[int]) -> bytes:
    """A block with some lines emptied, so that the others keep their numbers."""
    lines = block.splitlines(keepends=True)
    for at in places:
        lines[at] = b"\r\n"
    return b"".join(lines)


def _shared_mark(rows: list[list[str]]) -> str:
    """The decimal mark that the numeric columns agree on."""
    marks = set()
    for column in zip(*rows, strict=True):
        cells = [cell.strip() for cell in column]
        mark = shown_mark(cells)
        if mark and mark not in marks and judge([cells], Dialect()).kind == "number":
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""
