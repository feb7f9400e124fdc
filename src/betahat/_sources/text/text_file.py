"""The structure of a text table: its header, its rows, and what lies above and below them."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice

from betahat._errors import BetahatError, count
from betahat._sources.cells.style import Dialect, spread
from betahat._sources.files.options import File
from betahat._sources.stream import Once
from betahat._sources.text.blocks import TextBlock
from betahat._sources.text.header import find_layout
from betahat._sources.text.records import Malformed, Record, decode, records
from betahat._sources.text.shape import Shape, is_year, kind_of, looks_like_data

_FIRST_LINES = 120  # These show what the columns hold.
_TAIL_LINES = 60  # Remarks and totals are sought among these.
# What may follow a row's last number: a word such as `Provisional`, or a phrase, but not a unit.
_IS_REMARK = re.compile(r"[A-Z][a-z]{3,}|[A-Za-z]+( [A-Za-z]+){2,}").fullmatch
_IS_MARKUP = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*(?:<(?:!doctype|html|table|\?xml)[ >]|[\[{][\s\[{]*")', re.IGNORECASE
).match


class TextFile:
    """Text that arrives as blocks of whole records, in UTF-8, from the `chosen` lines of a file."""

    def __init__(
        self,
        blocks: Callable[[int | None, bool], Iterator[TextBlock]] | Once[TextBlock],
        title: str,
        options: File,
        hints: Sequence[str],
        chosen: slice,
        line_word: str = "line",
    ) -> None:
        self.title, self.line_word, self.options = title, line_word, options
        self.above = chosen.start
        self.rereadable = not isinstance(blocks, Once)
        self._blocks = blocks
        self.head, is_last = next(self._early())
        self.is_long = not is_last
        # A pipe that ends within reach is held, so that it can be judged as a whole too.
        early = [] if self.rereadable else list(self._early())
        self.can_look_to_end = self.rereadable or early[-1].is_last
        self._held = early if self.can_look_to_end else []
        try:
            head = decode(self.head.removeprefix(codecs.BOM_UTF8), 1)
        except Malformed as fault:
            raise self.refusal(fault) from None
        comment = f"(?m)^{re.escape(options.comment)}.*"
        bare = re.sub(comment, "", head) if options.comment else head
        layout = find_layout(bare, options.sep, hints, options.names or ())
        if layout and options.comment and not (layout.matches or options.names):
            # The header itself starts like a comment if comment= is there to drop its repeats.
            whole_layout = find_layout(head, options.sep, hints, ())
            layout = whole_layout if whole_layout and whole_layout.matches else layout
        if layout is None:
            raise BetahatError(
                f"There is no table in {title}: it is empty{' below skip=' * bool(self.above)}."
            )
        if "\0" in "".join(layout.header):
            raise BetahatError(
                f"The header of {title} is not text in UTF-8. If the file is text at all, name its "
                "encoding with encoding=, such as 'utf-16-le'."
            )
        if _IS_MARKUP(self.head):
            raise BetahatError(
                f"{title} is JSON, HTML or XML, whatever its name says. Read it into a data frame, "
                "or open it in a spreadsheet program and save it as a workbook or as CSV."
            )
        self.layout, self.width = layout, len(layout.header)
        lines = self.head.splitlines(keepends=True)
        self.notes = self._find_first_row(lines)
        if options.table is not None:
            end = f"{line_word} {chosen.stop}" if chosen.stop else "the end"
            self.notes.append(
                f"Read one table, from {self.place(self.layout.body_line + 1)} to {end}."
            )
        layout = self.layout
        self.offset = sum(map(len, lines[: layout.body_line]))
        lines = lines[layout.body_line :]
        self.head_rows = len(lines)
        whole = (
            line.rstrip(b"\r\n") + b"\n" for line in spread(lines) if line.count(b'"') % 2 == 0
        )
        self.sample = [row.cells for row in self.full_records(b"".join(whole))]

    def _find_first_row(self, lines: list[bytes]) -> list[str]:
        """Learn the columns' shape, and start the body below the lines that do not fit it."""
        layout, options = self.layout, self.options
        mark, body = (options.comment or "#").encode(), lines[layout.body_line :]
        reach = _FIRST_LINES + sum(line.startswith(mark) for line in body)
        found = self.loose_records(b"".join(body[:reach]))
        rows = [row for row in found if not row.is_blank()]
        self.shape = Shape(layout.header, rows, Dialect(options.cells), options.comment)
        # Only words are passed over. A row that may be data stays, to be read or refused.
        labels = 0
        for at, row in enumerate(rows):
            fit, has_years = self.shape.fit(row), any(map(is_year, row.cells))
            if fit == "fits" or (
                looks_like_data(row) and (fit == "doubtful" or (fit == "heading" and has_years))
            ):
                break
            labels = labels if fit == "doubtful" else at + 1
        # If no row fits, the fault is in the rows, and reading them will name it.
        labels %= max(len(rows), 1)
        line, (first, *others) = rows[labels - 1] if labels else Record(0, [""])
        is_word = kind_of(first) == "word" and ":" not in first  # `Transform:` is surely a label.
        is_dateless = self.shape.kinds[0] == "time" and is_word
        if is_dateless and "number" in map(kind_of, others) and not first.startswith(mark.decode()):
            complaint = (
                f"has {first[:40]!r} where the other rows have a date, so it may be a label or "
                "data. Give that word as comment= if it is a label, and as na= if it is data."
            )
            raise self.refusal(Malformed(layout.body_line + line + 1, complaint))
        if rows and (labels or self.width > 1):
            self.layout = layout._replace(body_line=layout.body_line + rows[labels].line)
        titles = sum(
            bool(line.strip(b" \t\r\n,;|")) for line in lines[: max(layout.header_line, 0)]
        )
        places = {"above the header of " + self.title: titles}
        places[f"above the first row of data, at {self.place(self.layout.body_line + 1)}"] = labels
        return [f"Skipped {count(n, self.line_word)} {at}." for at, n in places.items() if n]

    def place(self, line: int) -> str:
        return f"{self.line_word} {self.above + line} of {self.title}"

    def refusal(self, fault: Malformed) -> BetahatError:
        place = self.place(fault.line)
        return BetahatError(f"{place[0].upper()}{place[1:]} {fault.complaint}")

    def _early(self) -> Iterator[TextBlock]:
        return self._blocks.peek() if isinstance(self._blocks, Once) else self._blocks(None, False)

    def body(self, has_ids: bool = False) -> Iterator[TextBlock]:
        """The blocks below the header, for a pass over the rows."""
        if isinstance(self._blocks, Once):
            blocks = iter(self._blocks)
            first = list(islice(blocks, 2))
            yield TextBlock(b"".join(each.text for each in first)[self.offset :], first[-1].is_last)
            del first
            yield from blocks
        elif self.is_long:
            yield from self._blocks(self.offset, has_ids)
        else:
            yield TextBlock(self.head[self.offset :], True)

    def look_ahead(self) -> Iterator[bytes]:
        """The blocks below the header, as far as they can be read without using them up."""
        yield self.head[self.offset :]
        if self.is_long:
            yield from (block.text for block in islice(self._held or self._early(), 1, None))

    def loose_records(self, block: bytes) -> Iterator[Record]:
        """Records, whatever faults they have; a pass over the rows reports those."""
        return records(block.decode(errors="replace"), self.layout.sep, 0, self.layout.edges)

    def full_records(self, block: bytes) -> list[Record]:
        return [row for row in self.loose_records(block) if len(row.cells) == self.width]

    def rows(self, block: bytes, first_line: int, keep_blank: bool = False) -> list[Record]:
        """The rows of a block, each with as many fields as the header."""
        sep, edges = self.layout.sep, self.layout.edges
        try:
            found = list(records(decode(block, first_line), sep, first_line, edges, strict=True))
        except Malformed as fault:
            raise self.refusal(fault) from None
        if self.width == 1:  # here a blank line is how a missing value looks
            found = [Record(row.line, row.cells or [""]) for row in found]
        elif not keep_blank:
            found = [row for row in found if not row.is_blank()]
        for line, cells in found:
            is_remarked = sep == " " and _IS_REMARK(" ".join(cells[self.width :]))
            if is_remarked and kind_of(cells[self.width - 1]) in ("number", ""):
                del cells[self.width :]
            if len(cells) != self.width:
                raise self.refusal(Malformed(line, self._ragged(cells)))
        return found

    def first_gap(self, block: bytes) -> int:
        """The line, counting from 0, of the first empty row between two others; else 0."""
        rows = dropwhile(Record.is_blank, self.loose_records(block))
        gap = next((row.line for row in rows if not row.filled()), 0)
        return gap if not all(map(Record.is_blank, rows)) else 0

    def _ragged(self, cells: list[str]) -> str:
        sep, source = self.layout.sep, "names= gives" if self.options.names else "the header has"
        remedy = "The file may be cut short; an empty cell still needs its separator."
        if len(cells) > self.width:
            remedy = f"Put quotes round a cell that contains {sep!r}, or give sep= or names=."
        return (
            f"has {count(len(cells), 'field')}, but {source} {self.width}: "
            f"{sep.join(cells)[:100]!r}. {remedy} "
            "If it is no row of the table, leave it out with skip= or comment=."
        )

    def tail(self, block: bytes) -> tuple[list[Record], list[bytes]]:
        """The last records of a block, and the lines that their numbers count."""
        reach = min(len(block), 400 * _TAIL_LINES * max(1, self.width // 20))
        lines = block[len(block) - reach :].splitlines(keepends=True)[reach < len(block) :]
        lines = lines[-_TAIL_LINES:]
        # After an odd number of quotes from the end, the lines would start inside a cell.
        while len(lines) > _TAIL_LINES // 2 and b"".join(lines).count(b'"') % 2:
            lines.pop(0)
        return list(self.loose_records(b"".join(lines))), lines
