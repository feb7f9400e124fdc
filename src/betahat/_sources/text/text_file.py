"""The structure of a text table: its header, its rows, and what lies above and below them."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice

from betahat._errors import BetahatError, count
from betahat._sources.cells.style import spread
from betahat._sources.stream import Once
from betahat._sources.text.blocks import TextBlock
from betahat._sources.text.header import find_layout
from betahat._sources.text.records import Malformed, Record, decode, records

_TAIL_LINES = 60
_IS_MARKUP = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|table|\?xml)[ >]", re.IGNORECASE
).match


class TextFile:
    """Text that arrives as blocks of whole records, in UTF-8."""

    def __init__(
        self,
        blocks: Callable[[int | None, bool], Iterator[TextBlock]] | Once[TextBlock],
        title: str,
        sep: str,
        hints: Sequence[str],
        line_word: str = "line",
    ) -> None:
        self.title, self.line_word = title, line_word
        self.rereadable = not isinstance(blocks, Once)
        self._blocks = blocks
        self.head, is_last = next(self._early())
        self.is_long = not is_last
        # A pipe that ends within reach is held, so that it can be judged as a whole too.
        early = [] if self.rereadable else list(self._early())
        self.can_look_to_end = self.rereadable or early[-1].is_last
        self._held = early if self.can_look_to_end else []
        try:
            layout = find_layout(decode(self.head.removeprefix(codecs.BOM_UTF8), 1), sep, hints)
        except Malformed as fault:
            raise self.refusal(fault) from None
        if layout is None:
            raise BetahatError(f"There is no table in {title}: it is empty.")
        if "\0" in "".join(layout.header):
            raise BetahatError(
                f"The header of {title} is not text in UTF-8. If the file is text at all, name its "
                "encoding with encoding=, such as 'utf-16-le'."
            )
        if _IS_MARKUP(self.head):
            raise BetahatError(
                f"{title} is HTML or XML, whatever its name says. Open it in a spreadsheet program "
                "and save it as a workbook or as CSV."
            )
        self.layout, self.width = layout, len(layout.header)
        lines = self.head.splitlines(keepends=True)
        self.offset = sum(map(len, lines[: layout.body_line]))
        lines = lines[layout.body_line :]
        self.head_rows = len(lines)
        whole = (line for line in spread(lines) if line.count(b'"') % 2 == 0)
        self.sample = self.full_records(b"\n".join(line.rstrip(b"\r\n") for line in whole))

    def place(self, line: int) -> str:
        return f"{self.line_word} {line} of {self.title}"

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

    def table_rows(self, block: bytes) -> list[Record]:
        """The records of a block that have the header's width and are not blank."""
        found = self.loose_records(block)
        return [row for row in found if len(row.cells) == self.width and not row.is_blank()]

    def full_records(self, block: bytes) -> list[list[str]]:
        return [row.cells for row in self.loose_records(block) if len(row.cells) == self.width]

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
            if len(cells) != self.width:
                raise self.refusal(Malformed(line, self._ragged(cells)))
        return found

    def record_lines(self, block: bytes, starts: list[int]) -> list[int]:
        """All the lines of the records that start at some lines. Quotes may hold line breaks."""
        if not starts or b'"' not in block:
            return starts
        breaks = {row.line: "".join(row.cells).count("\n") for row in self.loose_records(block)}
        return [line + more for line in starts for more in range(breaks.get(line, 0) + 1)]

    def first_gap(self, block: bytes) -> int:
        """The line, counting from 0, of the first empty row between two others; else 0."""
        rows = dropwhile(Record.is_blank, self.loose_records(block))
        gap = next((row.line for row in rows if not row.filled()), 0)
        return gap if not all(map(Record.is_blank, rows)) else 0

    def _ragged(self, cells: list[str]) -> str:
        sep = self.layout.sep
        remedy = "The file may be cut short; an empty cell still needs its separator."
        if len(cells) > self.width:
            remedy = f"Put quotes round a cell that contains {sep!r}, or name the separator (sep=)."
        return (
            f"has {count(len(cells), 'field')}, but the header has {self.width}: "
            f"{sep.join(cells)[:100]!r}. {remedy}"
        )

    def tail(self, block: bytes) -> tuple[list[Record], list[bytes]]:
        """The last records of a block, and the lines that their numbers count."""
        reach = min(len(block), 400 * _TAIL_LINES * max(1, self.width // 20))
        lines = block[len(block) - reach :].splitlines(keepends=True)[reach < len(block) :]
        lines = lines[-_TAIL_LINES:]
        quotes = [line.count(b'"') for line in lines]
        # After an odd number of quotes from the end, the lines would start inside a cell.
        start = next((at for at in range(len(lines) // 2) if sum(quotes[at:]) % 2 == 0), 0)
        return list(self.loose_records(b"".join(lines[start:]))), lines[start:]
