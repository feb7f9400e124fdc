"""What people put below a table: notes, and a row of totals."""

import re
from collections.abc import Callable, Sequence

from betahat._sources.dates import written_time
from betahat._sources.numerals import numeral, shown_mark
from betahat._sources.records import Record

_SUMMARY = re.compile(
    r"\W*((grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|mean|average)\b.*"
    r"|all|overall|合计|合計|итого)\W*"
).fullmatch
_START_OF_VALUE = re.compile(r"\W*\d[\d\W]*|[-+.]").fullmatch
_NEIGHBOURS = 12  # rows that a last row is compared with before whole columns are summed


def _is_value(cell: str) -> bool:
    return bool(numeral(cell.strip())) or written_time(cell.strip(), "dm") is not None


def trailing_notes(rows: Sequence[Record], width: int, is_missing: Callable[[str], bool]) -> int:
    """How many of the last records, blank ones included, are not rows of the table."""
    full = [row for row in rows if len(row.cells) == width and len(row.filled()) > 1]
    starts_with_values = 2 * sum(_is_value(row.cells[0]) for row in full) > len(full)

    def is_note(at: int) -> bool:
        # A short row may also be the end of a file that was cut off, so it needs a sign.
        cells, first = rows[at].cells, rows[at].cells[0].strip()
        is_prose = len(cells) == 1 and (" " in first or not first[0].isalnum())
        is_marked = is_prose or ":" in first or (at > 0 and rows[at - 1].is_blank())
        return not is_missing(first) and (starts_with_values or (len(cells) != width and is_marked))

    end = len(rows)
    for at in reversed(range(end)):
        if not rows[at].is_blank() and not (width > 1 and _may_be_note(rows[at], width)):
            break
        if end == at + 1 if rows[at].is_blank() else is_note(at):
            end = at
    return len(rows) - end


def _may_be_note(row: Record, width: int) -> bool:
    first = row.cells[0].strip()
    if not first or _is_value(first) or _START_OF_VALUE(first):
        return False
    is_captioned = first.endswith(":") and not any(map(_is_value, row.cells))
    return len(row.cells) != width or len(row.filled()) == 1 or is_captioned


def summary_label(rows: Sequence[Record]) -> str:
    """A word such as `Total` in the last row, unless rows above have it as an ordinary level."""
    label = next((cell for cell in rows[-1].filled() if _SUMMARY(cell.lower())), "")
    return "" if label and any(label in row.filled() for row in rows[:-1]) else label


def is_totals(
    rows: Sequence[Record], is_long: bool, column_sum: Callable[[int], float | None]
) -> bool:
    """Whether the last of `rows` holds the sums of the rest of the file.

    `column_sum` covers the last row too. It reads the whole file, so cheap tests come first.
    """
    *above, last = rows[-_NEIGHBOURS - 1 :]
    labelled = bool(summary_label(rows))
    totals, numeric = {}, 0
    for position, cell in enumerate(last.cells):
        cells = [cell.strip(), *(row.cells[position].strip() for row in above)]
        mark = shown_mark(cells[:4]) or "."
        if total := _number(cells[0], mark):
            numeric += 1
            others = (abs(_number(other, mark)) for other in cells[1:])
            if labelled or all(abs(total) > other * (3 if is_long else 1) for other in others):
                totals[position] = total
    # Without a label, one column in a short table could match by chance.
    needed = 1 if labelled or (numeric == 1 and len(above) == _NEIGHBOURS) else 2
    if len(totals) < needed or len(above) < (2 if labelled else 5):
        return False
    tolerance = 5e-3 if labelled else 1e-5
    for position, total in totals.items():
        found = column_sum(position)
        needed -= is_long if found is None else abs(found - 2 * total) <= tolerance * abs(total)
        if not needed:
            return True
    return False


def _number(cell: str, mark: str) -> float:
    found = numeral(cell)
    return float(found.readings.get(mark, 0)) if found else 0.0
