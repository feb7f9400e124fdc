"""Leaving the totals, subtotals and means of a text table out of a pass over its rows.

The table is judged as a whole, and once. That takes a pass of its own, so a long table is judged
only if its first rows, its last rows or the word `total` give cause.
"""

from collections import Counter
from collections.abc import Callable

from betahat._errors import BetahatError, count
from betahat._sources.text.blocks import TextBlock, holds_word, line_count
from betahat._sources.text.fields import Fields
from betahat._sources.text.records import Malformed
from betahat._sources.text.suspects import Ledger, Suspect, shares
from betahat._sources.text.text_file import TextFile
from betahat._sources.text.verdicts import verdicts

_MOST_SUSPECTS = 50_000  # This bounds the memory that a table's suspects take.
_LAST_ROWS = 3  # A total with no label is sought among so many.
_REMEDY = "Delete the totals, subtotals and means from the table, or relabel the row if it is data."


class Summaries:
    """Reviews the blocks of each pass, in order."""

    def __init__(self, text: TextFile, new_ledger: Callable[[], Ledger]) -> None:
        self._text, self._new_ledger = text, new_ledger
        self._left_out: list[int] | None = None  # lines, once the table is judged
        self.notes: list[str] = []
        self._ledger, start = new_ledger(), text.layout.body_line + 1
        self._ledger.add(head := next(text.look_ahead()), start)
        self._known = {each.family for each in self._ledger.labelled} | self._ledger.levels
        self._seeks_totals = not holds_word(head, b"total")
        if not text.is_long:
            self._judge(start)
            return
        has_summaries, self._ledger = bool(verdicts(self._ledger)), new_ledger()
        if has_summaries and text.can_look_to_end:
            self._survey(start)

    def gives_cause(self, block: TextBlock) -> bool:
        """Whether a block may hold a summary. Any thread may ask."""
        if self._left_out is not None:
            return False
        if self._seeks_totals and holds_word(block.text, b"total"):
            return True
        if not block.is_last:
            return False
        tail = self._new_ledger()
        tail.add(b"".join(self._text.tail(block.text)[1]), 0)
        # A total of a long table outweighs the rows near it, even if their signs are mixed.
        is_large = shares(tail.values)[-_LAST_ROWS:] > 1 / 3
        has_large_row = (is_large.sum(axis=1) >= min(2, is_large.shape[1])).any()
        return has_large_row or any(each.family not in self._known for each in tail.labelled)

    def review(
        self, block: TextBlock, line: int, fields: Fields | None, has_cause: bool
    ) -> list[int]:
        """The lines to leave out of the whole table, as far as is known at a block's first line."""
        if self._left_out is None and not self._text.can_look_to_end:
            # A long pipe is summed as it passes, in case it ends with a total.
            if has_cause or block.is_last or not (fields and self._ledger.rows):
                self._add(block.text, line)
            else:
                self._ledger.add_parsed(fields)
            if block.is_last:
                self._judge(line)
        elif self._left_out is None and has_cause:
            self._survey(line)
        return self._left_out or []

    def _survey(self, first_unread: int) -> None:
        line, self._ledger = self._text.layout.body_line + 1, self._new_ledger()
        for block in self._text.look_ahead():
            self._add(block, line)
            line += line_count(block)
        self._judge(first_unread)

    def _add(self, block: bytes, line: int) -> None:
        """Add a block to the ledger. A label that is very common must be a level."""
        ledger = self._ledger
        ledger.add(block, line)
        if len(ledger.labelled) > _MOST_SUSPECTS:
            [(family, _)] = Counter(each.family for each in ledger.labelled).most_common(1)
            for suspect, _ in verdicts(ledger):
                if suspect.family == family:
                    raise self._refusal(suspect)
            ledger.levels.add(family)
            ledger.labelled = [each for each in ledger.labelled if each.family != family]

    def _judge(self, first_unread: int) -> None:
        """The pass has used the lines above `first_unread`, so those cannot be left out."""
        ledger, place, lines = self._ledger, self._text.place, list[int]()
        for suspect, verdict in verdicts(ledger):
            is_below_data = bool(lines) and lines[-1] >= ledger.last_data_line
            if (verdict == "unclear" and not is_below_data) or suspect.line < first_unread:
                raise self._refusal(suspect)
            lines.append(suspect.line)
        if lines and lines[-1] < ledger.last_data_line:
            complaint = (
                "is a total or subtotal that sums those above it, and has more rows after it. They "
                "may be another table, or statistics. Keep only the rows of data of one table."
            )
            raise self._text.refusal(Malformed(lines[-1], complaint))
        if lines:
            closing = next(line for line in lines if line >= ledger.last_data_line)
            below = [*ledger.statistics, *(each.line for each in ledger.labelled)]
            lines = sorted({*lines, *(line for line in below if line > closing)})
            more = f" and {count(len(lines) - 1, 'row')} below it" * (len(lines) > 1)
            remark = "totals, subtotals or other statistics of the columns"
            self.notes.append(f"Left out {place(lines[0])}{more}: {remark}.")
            self.notes += (f"Left out the note at {place(line)}." for line in ledger.remarks[:1])
            lines += ledger.remarks
        elif len(ledger.labelled) == 1 and (last := ledger.labelled[0]).row == ledger.rows - 1:
            self.notes.append(
                f"The last row, {place(last.line)}, is labelled {last.word!r}. Its numbers do not "
                "summarise the others, so it was kept."
            )
        self._left_out, self._ledger = lines, self._new_ledger()

    def _refusal(self, suspect: Suspect) -> BetahatError:
        labelled = f"is labelled {suspect.label[:60]!r} and " * bool(suspect.label)
        complaint = f"{labelled}seems to summarise other rows, but that is not certain. {_REMEDY}"
        return self._text.refusal(Malformed(suspect.line, complaint))
