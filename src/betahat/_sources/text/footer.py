"""The notes that people put below a table."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from betahat._sources.cells.dates import written_time
from betahat._sources.cells.numerals import numeral
from betahat._sources.text.records import Record

_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)").fullmatch  # from a database's shell
_START_OF_VALUE = re.compile(r"\W*\d[\d\W]*|[-+.]").fullmatch


@lru_cache(1 << 12)
def is_value(cell: str) -> bool:
    return bool(numeral(cell.strip())) or written_time(cell.strip(), "dm") is not None


def trailing_notes(rows: Sequence[Record], width: int, is_missing: Callable[[str], bool]) -> int:
    """How many of the last records, blank ones included, are not rows of the table."""

    @cache
    def starts_with_values() -> bool:
        full = [row for row in rows if len(row.cells) == width and len(row.filled()) > 1]
        return 2 * sum(is_value(row.cells[0]) for row in full) > len(full)

    def is_note(at: int) -> bool:
        # A short row may also be the end of a file that was cut off, so it needs a sign.
        cells, first = rows[at].cells, rows[at].cells[0].strip()
        is_prose = len(cells) == 1 and (" " in first or not first[0].isalnum())
        is_marked = is_prose or ":" in first or (at > 0 and rows[at - 1].is_blank())
        return not is_missing(first) and (
            (len(cells) != width and is_marked) or starts_with_values()
        )

    end = len(rows)
    for at in reversed(range(end)):
        if not rows[at].is_blank() and not (width > 1 and _may_be_note(rows[at], width)):
            break
        if end == at + 1 if rows[at].is_blank() else is_note(at):
            end = at
    return len(rows) - end


def _may_be_note(row: Record, width: int) -> bool:
    first = row.cells[0].strip()
    if not first or _START_OF_VALUE(first) or (is_value(first) and not _ROW_COUNT(first)):
        return False
    is_captioned = first.endswith(":") and not any(map(is_value, row.cells))
    return len(row.cells) != width or len(row.filled()) == 1 or is_captioned
