"""The words that label totals and other statistics, and the search for them in a block of text."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from betahat._sources.text.blocks import holds
from betahat._sources.text.records import Record

SUBTOTALS = ("subtotal", "subtotals", "zwischensumme", "小计", "小計")
_SUMS = ("sum", "summe", "suma", "somme", "gesamt", "合计", "合計", "итого")
TOTALS = (*SUBTOTALS, *_SUMS, "total", "totals", "totale", "totaal")
_ANY = "|".join([*TOTALS, "mean", "average", "avg", "all", "overall"])
# Each of those words ends in one of these stems, perhaps with an ending such as -s.
USUAL_STEMS = "total", "subtotal"
RARE_STEMS = "totaal", "sum", "somme", "gesamt", "mean", "average", "avg", "all", "计", "計", "того"
_LABEL = re.compile(rf"\W*({_ANY})\b.*|.*\b({_ANY})\W*(?:\(.*\))?").fullmatch
_HYPHENED = re.compile(r"\b(?:sub|sous)[- ](?=total)")
_STATISTIC = re.compile(  # These are also names and codes, so they count only beside a summary.
    r"(median|min(imum)?|max(imum)?|count|n|s[de]|var(iance)?|std|st(d|andard)?\W*dev\w*)\W*"
).fullmatch


def label_of(row: Record) -> tuple[str, str]:
    """A row's label, such as `North Total`, and the word that makes it one; empty if none."""
    for cell in row.filled():
        if found := _LABEL(_HYPHENED.sub("sub", cell.lower())):
            return cell, found[1] or found[2]
    return "", ""


def is_statistic(row: Record) -> bool:
    return any(_STATISTIC(cell.lower()) for cell in row.filled())


def labelled_ending(rows: Sequence[Record]) -> int:
    """How many of the last rows have labels such as `Total` and `SD` that no row above has."""
    for position in range(len(rows[-1].cells) if rows else 0):
        if rows[-1].cells[position][-1:].isdigit() and " " not in rows[-1].cells[position]:
            continue
        labels, run = [row.cells[position].strip().lower() for row in rows], []
        while labels and (_LABEL(labels[-1]) or _STATISTIC(labels[-1])):
            if labels[-1] in labels[:-1]:
                break
            run.append(labels.pop())
        if any(map(_LABEL, run)):
            return len(run)
    return 0


def stems_in(block: bytes, stems: Sequence[str]) -> list[str]:
    """Those of `stems` that a block may hold. Every block is searched, so this must be quick."""
    # A stem that holds a shorter one needs no search of its own.
    short = [stem for stem in stems if not any(other in stem for other in {*stems} - {stem})]
    found = [stem for stem in short if holds(block, stem.encode())]
    return [stem for stem in stems if any(other in stem for other in found)]


def lines_with(block: bytes, stem: str, most: int | None) -> Iterator[int]:
    """The first lines, counting from 0, in which a block in lower case has a word with a stem."""
    line = start = 0
    for found in islice(re.finditer(stem.encode() + b"(?:s|a|m?e)?(?![a-z])", block), most):
        line, start = line + block.count(b"\n", start, found.start()), found.start()
        yield line
