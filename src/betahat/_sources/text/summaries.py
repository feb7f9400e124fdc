"""Leaving the totals, subtotals and means of a text table out of a pass over its rows.

The table is judged as a whole, and once. That takes a pass of its own, so a long table is judged
only if its first rows, its last rows or the word `total` give cause.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from betahat._errors import count
from betahat._sources.text.blocks import TextBlock, holds_word, line_count
from betahat._sources.text.records import Malformed
from betahat._sources.text.suspects import Ledger, Suspects, shares
from betahat._sources.text.text_file import TextFile
from betahat._sources.text.verdicts import verdicts

_MOST_SUSPECTS = 50_000  # This bounds the memory that a table's suspects take.
_LAST_ROWS = 3  # A total with no label is sought among so many.
_DWARFS = 10  # The total of a long pipe is so many times any number near it.
_DOUBT = (
    "seems to summarise other rows, but that is not certain, or it has more rows after it. Delete "
    "the totals, subtotals and means from the table, or relabel the row if it is data."
)


class Summaries:
    """Reviews the blocks of each pass, in order. `new_ledger` takes the families that are data."""

    def __init__(self, text: TextFile, new_ledger: Callable[[set[str]], Ledger]) -> None:
        self._text, self._new_ledger = text, new_ledger
        self._left_out: list[int] | None = None  # lines, once the table is judged
        self.notes: list[str] = []
        self._known: set[str] = set()  # the families that the first rows show to be data
        ledger, start = new_ledger(self._known), text.layout.body_line + 1
        ledger.add(head := next(text.look_ahead()), start)
        self._seeks_totals = not holds_word(head, b"total")
        if not text.is_long:
            self._left_out = self._judge(ledger, start)
        elif _not_data(ledger):
            self.review(head, start, has_cause=True)

    def gives_cause(self, block: TextBlock) -> bool:
        """Whether a block may hold a summary. Any thread may ask."""
        if self._left_out is not None:
            return False
        if self._seeks_totals and holds_word(block.text, b"total"):
            return True
        tail = self._new_ledger(set(self._known))
        if block.is_last:
            tail.add(b"".join(self._text.tail(block.text)[1]), 0)
        # A total of a long table outweighs the rows near it, even if their signs are mixed.
        is_large = shares(tail.values)[-_LAST_ROWS:] > 1 / 3
        has_large_row = (is_large.sum(axis=1) >= min(2, is_large.shape[1])).any()
        return has_large_row or any(each.labels.any() for each in tail.found)

    def review(self, block: bytes, line: int, has_cause: bool) -> list[int]:
        """The lines to leave out of the whole table, as far as is known at a block's first line."""
        if has_cause and self._left_out is None:
            if self._text.can_look_to_end:
                self._survey(line)
            else:  # The rows of so long a pipe are gone, so a summary can only be refused.
                (ledger := self._new_ledger(set(self._known))).add(block, line)
                self._judge(ledger, np.inf)
                sizes = np.abs(ledger.values)
                if (sizes[-1:] > _DWARFS * np.fmax.reduce(sizes[:-1], initial=0)).sum() > 1:
                    raise self._text.refusal(Malformed(line + line_count(block) - 1, _DOUBT))
        return self._left_out or []

    def _survey(self, first_unread: int) -> None:
        line, ledger = self._text.layout.body_line + 1, self._new_ledger(set())
        for block in self._text.look_ahead():
            ledger.add(block, line)
            line += line_count(block)
            if sum(len(each.lines) for each in ledger.found) > _MOST_SUSPECTS:
                self._judge(ledger, np.inf)  # A label that is so common had better be a level.
        self._left_out = self._judge(ledger, first_unread)

    def _judge(self, ledger: Ledger, first_unread: float) -> list[int]:
        """The pass has used the lines above `first_unread`, so those cannot be left out."""
        found, place = _not_data(ledger), self._text.place
        for line, label, is_sure in found:
            if not is_sure or line < first_unread:
                labelled = f"is labelled {label[:60]!r} and " * bool(label)
                raise self._text.refusal(Malformed(line, labelled + _DOUBT))
        if found:
            more = f" and {count(len(found) - 1, 'row')} below it" * (len(found) > 1)
            remark = "totals, subtotals or other statistics of the columns"
            self.notes = [f"Left out {place(found[0][0])}{more}: {remark}."]
        elif ledger.last_label:
            remark = "Its numbers do not summarise the others, so it was kept."
            self.notes = [f"The last row of {self._text.title} has the label of a total. {remark}"]
        return [line for line, _, _ in found]


def _not_data(ledger: Ledger) -> list[tuple[int, str, bool]]:
    """The line and label of each suspect that is not data, and whether it is surely a summary.

    The families that prove to be data are taken out of the ledger.
    """
    if not ledger.found:
        return []
    every = Suspects(*map(np.concatenate, zip(*ledger.found, strict=True)))
    labelled, earlier = every.take(every.labels != ""), set[int]()
    families = set(every.families[every.labels == ""])
    unlabelled = [every.take(every.families == each) for each in sorted(families, reverse=True)]
    while len(labelled.lines) or unlabelled:
        suspects = labelled if len(labelled.lines) else unlabelled.pop()
        with np.errstate(all="ignore"):
            judged = verdicts(suspects, ledger)
        found = np.array([judged[family] for family in suspects.families])
        # Whatever is labelled as a statistic below the last summary goes with it.
        is_ending = suspects.rows - np.arange(-len(found), 0) == ledger.rows
        found[np.logical_or.accumulate(is_ending & (found == "summary"))] = "summary"
        if not (data := Counter(suspects.families[found == "data"])):
            is_sure = found == "summary"
            is_sure[-1] &= is_ending[-1]  # Rows below the last total may be another table.
            return list(zip(suspects.lines.tolist(), suspects.labels, is_sure, strict=True))
        earlier.update(suspects.lines[(found != "data") & is_ending].tolist())
        if suspects is labelled:
            # Rows of data that were taken for summaries spoil the others' sums. So put back those
            # that are likeliest to be data, and judge the rest again.
            likeliest = max(data, key=lambda name: (data[name], "total" not in name))
            ledger.levels.add(likeliest)
            labelled = labelled.take(labelled.families != likeliest)
            ledger.found = [each.take(each.families != likeliest) for each in ledger.found]
    # A last row is still in doubt if it was cleared only by taking its neighbours for data.
    return [(line, every.labels[every.lines == line][0], False) for line in earlier]
