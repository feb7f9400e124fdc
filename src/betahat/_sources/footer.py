"""What people put below a table: notes, and rows of totals and other statistics."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from math import isfinite

from betahat._sources.dates import written_time
from betahat._sources.numerals import numeral, shown_mark
from betahat._sources.records import Record

# The sum and the number of a whole column's values; None if it cannot be read again.
ColumnSum = Callable[[int], tuple[float, int] | None]
Values = list[float | None]

_TOTAL = r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt)"
_IS_TOTAL = re.compile(rf"\W*({_TOTAL}|合计|合計|итого)\W*").fullmatch
_SUMMARY = re.compile(
    rf"\W*(({_TOTAL}|mean|average|avg)\b.*|all|overall|合计|合計|итого)\W*"
).fullmatch
_STATISTIC = re.compile(  # also names and codes, so they count only beside a summary
    r"(median|min(imum)?|max(imum)?|count|n|s[de]|var(iance)?|std|st(d|andard)?\W*dev\w*)\W*"
).fullmatch
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)").fullmatch  # from a database's shell
_START_OF_VALUE = re.compile(r"\W*\d[\d\W]*|[-+.]").fullmatch
_NEIGHBOURS = 12  # rows that a last row is compared with before whole columns are summed
BARE_SLACK = 1e-5  # between a total without a label and the sum of its column
DEEPEST, BURIED_SLACK = 8, 1e-3  # rows from the end, and the same, for totals above other rows


class Unclear(Exception):
    """Rows that look like a summary but cannot be shown to be one, or all of one."""


def _is_value(cell: str) -> bool:
    return bool(numeral(cell.strip())) or written_time(cell.strip(), "dm") is not None


def trailing_notes(rows: Sequence[Record], width: int, is_missing: Callable[[str], bool]) -> int:
    """How many of the last records, blank ones included, are not rows of the table."""

    @cache
    def starts_with_values() -> bool:
        full = [row for row in rows if len(row.cells) == width and len(row.filled()) > 1]
        return 2 * sum(_is_value(row.cells[0]) for row in full) > len(full)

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


def without_values(rows: Sequence[Record]) -> int:
    """How many of the last rows hold no number or date."""
    has_value = (any(map(_is_value, row.filled())) for row in reversed(rows))
    return next((below for below, found in enumerate(has_value) if found), 0)


def _may_be_note(row: Record, width: int) -> bool:
    first = row.cells[0].strip()
    if not first or _START_OF_VALUE(first) or (_is_value(first) and not _ROW_COUNT(first)):
        return False
    is_captioned = first.endswith(":") and not any(map(_is_value, row.cells))
    return len(row.cells) != width or len(row.filled()) == 1 or is_captioned


def _is_digits(cell: str) -> bool:
    """Whether a cell is one word that ends in a digit, as no label of a summary is."""
    return cell[-1].isdigit() and len(cell.split()) == 1


def summary_label(row: Record) -> str:
    """A word such as `Total`, if the row has one."""
    return next((cell for cell in row.filled() if _SUMMARY(cell.lower())), "")


def labelled_rows(rows: Sequence[Record]) -> int:
    """How many of the last rows have labels such as `Total` and `SD` that no row above has."""
    for position, cell in enumerate(rows[-1].cells):
        if not cell.strip() or _is_digits(cell):
            continue
        labels = [row.cells[position].strip().lower() for row in rows]
        run = []
        while labels and (_SUMMARY(labels[-1]) or _STATISTIC(labels[-1])):
            if labels[-1] in labels[:-1]:
                break
            run.append(labels.pop())
        if any(map(_SUMMARY, run)):
            return len(run)
    return 0


def summary_rows(rows: Sequence[Record], is_long: bool, column_sum: ColumnSum) -> int:
    """How many of the last `rows` summarise the rest of the file; refused where that is unclear.

    `column_sum` reads the whole file, so cheap tests come first.
    """
    run = labelled_rows(rows)
    rows = rows[-_NEIGHBOURS - max(run, DEEPEST) :]
    columns = [_numbers(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
    near = [values[-_NEIGHBOURS - max(run, 1) :] for values in columns]
    if run:
        found = _labelled_summaries(rows, run, near, column_sum)
    else:
        found = int(len(rows) > 5 and _is_bare_total(near, is_long, column_sum))
    if not found and (row := _buried_total(rows, columns, is_long, column_sum)):
        raise Unclear(
            f"has a row that sums those above it ({', '.join(row.filled())[:60]!r}), and more "
            "rows after it. Delete the rows that summarise others."
        )
    return found


def _buried_total(
    rows: Sequence[Record], columns: list[Values], is_long: bool, column_sum: ColumnSum
) -> Record | None:
    """A row of totals that is near the end, but not at it."""
    largest = [_dwarfs_others(values, 3 if is_long else 2) for values in columns]
    for at in range(max(len(rows) - DEEPEST, 3), len(rows) - 1):
        candidates = [position for position, row in enumerate(largest) if row == at]
        filled = rows[at].filled()
        needed, slack = len(filled), BARE_SLACK  # sparse counts can match by chance in some columns
        if any(_IS_TOTAL(cell.lower()) for cell in filled if not _is_digits(cell)):
            candidates = [position for position, values in enumerate(columns) if values[at]]
            needed, slack = 1 + (len(candidates) > 2), BURIED_SLACK
        elif at < 5 or not len(candidates) == needed > 1:
            continue
        needed = min(needed, _NEIGHBOURS)
        for position in candidates[:_NEIGHBOURS]:
            total, *rest = (value or 0 for value in columns[position][at:])
            if found := column_sum(position):
                needed -= abs(found[0] - sum(rest) - 2 * total) <= slack * abs(total)
            if not needed:
                return rows[at]
    return None


def _dwarfs_others(values: Values, times: float) -> int | None:
    sizes = [abs(value or 0) for value in values]
    *_, second, first = sorted([0, *sizes])
    return sizes.index(first) if first > times * second else None


def _labelled_summaries(
    rows: Sequence[Record], run: int, columns: list[Values], column_sum: ColumnSum
) -> int:
    """`summary_rows`, where the last `run` rows have the labels of summaries."""
    if len(rows) - run < 2:
        return 0

    def holds(below: int, expected: Callable[[float, int], float], slack: float = 5e-3) -> bool:
        """Whether the row `below` from the end has what the sum and count above it lead to."""
        for position, values in enumerate(columns):
            if value := values[-below]:
                if (found := column_sum(position)) is None:
                    return True
                rest = [value for value in values[-below:] if value is not None]
                target = expected(found[0] - sum(rest), max(found[1] - len(rest), 1))
                if abs(target - value) <= slack * abs(value):
                    return True
        return False

    if holds(run, lambda total, _: total) or holds(run, lambda total, n: total / n):
        return run
    if holds(run, lambda _, n: n, 0) and run > 1:
        return run
    if run > 1 and holds(run - 1, lambda total, _: total, 1e-9):  # so Max was somebody's name
        return run - 1
    is_total = any(_IS_TOTAL(cell.lower()) for cell in rows[-1].filled())
    if is_total and holds(1, lambda total, _: total / 2):
        raise Unclear("has a grand total, and there are subtotals above it. Delete those rows.")
    if run > 1 or (is_total and any(_stands_out(values, 1.5) for values in columns)):
        label = next(filter(None, map(summary_label, rows[-run:])))
        raise Unclear(
            f"has a row labelled {label!r} that holds neither the sums nor the means of the rows "
            "above. Delete any rows that summarise others, or relabel it if it is data."
        )
    return 0


def _stands_out(values: Values, times: float) -> bool:
    return abs(values[-1] or 0) > times * max(abs(value or 0) for value in values[:-1])


def _is_bare_total(columns: list[Values], is_long: bool, column_sum: ColumnSum) -> bool:
    # Without a label, one column in a short table could match by chance.
    numeric = sum(bool(values[-1]) for values in columns)
    needed = 1 if numeric == 1 and len(columns[0]) > _NEIGHBOURS else 2
    large = [at for at, values in enumerate(columns) if _stands_out(values, 3 if is_long else 1)]
    if len(large) < needed:
        return False
    for position in large[:_NEIGHBOURS]:
        found, total = column_sum(position), columns[position][-1] or 0
        needed -= found is None or abs(found[0] - 2 * total) <= BARE_SLACK * abs(total)
        if not needed:
            return True
    return False


def _numbers(cells: Sequence[str]) -> Values:
    with suppress(ValueError):
        if all(map(isfinite, values := list(map(float, cells)))):
            return [*values]
    cells = [cell.strip() for cell in cells]
    mark = shown_mark(reversed(cells)) or "."
    readings = (found and found.readings.get(mark) for found in map(numeral, cells))
    return [float(reading) if reading else None for reading in readings]
