"""The words that label totals and other statistics, and the search for them in a block of text."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from betahat._sources.blocks import HEAD_BYTES
from betahat._sources.forks import polars_runs
from betahat._sources.records import Record

SUBTOTALS = ("subtotal", "subtotals", "zwischensumme", "小计", "小計")
_SUMS = ("sum", "summe", "suma", "somme", "gesamt", "合计", "合計", "итого")
TOTALS = (*SUBTOTALS, *_SUMS, "total", "totals", "totale", "totaal")
WORDS: tuple[str, ...] = (*TOTALS, "mean", "average", "avg", "all", "overall")
_ANY = "|".join(WORDS)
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


def _spellings(word: str) -> list[str]:
    return list(dict.fromkeys([word, word.title(), word.upper()]))


def words_in(block: bytes, words: Collection[str]) -> list[str]:
    """Those of `words` that a block may hold. Every block is searched, so this must be quick."""
    if np.frombuffer(block, np.uint8).max(initial=0) < ord("A"):
        return []
    if len(block) > HEAD_BYTES and polars_runs():
        import polars as pl

        # Polars finds a few short literals ten times as fast as it reads the block.
        stems = (word for word in words if not any(other in word for other in {*words} - {word}))
        forms = (
            rf"{form}(?-u:\b)" if word == "all" else form
            for word in stems
            for form in _spellings(word)
        )
        text = pl.Series([block.decode(errors="replace")])
        if not text.str.contains("|".join(forms)).item():
            return []
    lowered = block.decode(errors="replace").lower()
    return [word for word in words if word in lowered]


def lines_with(text: str, word: str, most: int | None) -> Iterator[int]:
    """The first lines, counting from 0, in which a text in lower case has a word."""
    line = start = 0
    # With the word at the start of the pattern, `re` skips quickly to where it occurs.
    for found in islice(re.finditer(rf"{word}\b(?<![^\W_]{word})", text), most):
        line, start = line + text.count("\n", start, found.start()), found.start()
        yield line
