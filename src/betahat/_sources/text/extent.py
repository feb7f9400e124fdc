"""Where the rows of a table end, and which lines among them are comments.

`Shape` judges each row, but it is slow. So patterns first pick out the few lines that may not fit.
"""

import re
from collections.abc import Iterator
from itertools import islice

from betahat._sources.cells.dates import period_of
from betahat._sources.text.records import Malformed, Record
from betahat._sources.text.shape import is_year, looks_like_data
from betahat._sources.text.text_file import TextFile

# Excel's errors and colours such as #ff0000 are cells, whatever the others in their column are.
_HASHED = rb"#(?!N/A|[A-Z/0]+[!?]|(?=\d*[a-fA-F]|0)(?:[0-9a-fA-F]{3}){1,2}\b)"
# A line after a gap, one with no number, a caption, or one with a name and then years.
_MAY_NOT_FIT = (
    rb"[ \t\r,;|]*+\n|(?![^\n]*?\b\d)|(?i:\"?table \d)"
    rb"|(?=[^\d\n]++(?:(?:19|20)\d\d\W*?){2,}(?![^\n]))"
)
# A series may be given by years, then again by quarters, and then again by months.
_SHORTER_PERIODS = {"year": rb'|"?\d{4} (?:Q\d|[A-Z]{3})\b', "quarter": rb'|"?\d{4} [A-Z]{3}\b'}
_MOST_LINES = 200  # So many are judged in a block, unless the user has asked for one table.


def _lines(text: TextFile, start: bytes, block: bytes) -> Iterator[tuple[Record, bool]]:
    """The lines outside quotes that start so, from 0, and whether each follows a gap."""
    block, line, quotes, done = b"\n" + block, 0, 0, 0
    for found in re.finditer(rb"\n(?=%s)(?:[ \t\r,;|]*+\n)*+([^\n]*)" % start, block):
        begun = found.start(1)
        line += block.count(b"\n", done, begun)
        quotes += block.count(b'"', done, begun)
        done, row = begun, next(text.loose_records(block[begun : found.end()]), Record(0, []))
        if quotes % 2 == 0 and not row.is_blank():
            yield Record(line - 1, row.cells), begun > found.start() + 1


def _pattern(cell: str) -> str:
    """The same for `north` and `South`, and for `S7` and `S16`."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell.strip()))


def comments(text: TextFile, block: bytes, first_line: int) -> list[int]:
    """The lines of a block, from 0, that start with `comment=`, or with # and do not fit.

    A line that could be a row which someone has commented out is refused.
    """
    mark = text.options.comment.encode()
    if (mark or b"#") not in block:
        return []
    if mark:
        return [row.line for row, _ in _lines(text, re.escape(mark), block)]
    others = [cells[0] for cells in text.sample if not re.match("#[^ ]", cells[0])]
    are_ids = 2 * len(others) < len(text.sample)
    patterns, lines = set(map(_pattern, others)), []
    for row, _ in _lines(text, b"#[ #]" if are_ids else _HASHED, block):
        rest = row.cells[0][1:]
        if text.shape.fit(row) == "remark":
            lines.append(row.line)
        elif (
            rest[:1] in " #"
            or _pattern(rest) in patterns
            or text.shape.kinds[0] in ("number", "time")
        ):
            complaint = (
                "starts with #, unlike the other rows of the table, so it may be a comment or "
                "data. Give comment='#' if it is a comment, and otherwise delete the #."
            )
            raise text.refusal(Malformed(first_line + row.line, complaint))
    return lines


def next_table(text: TextFile, block: bytes, skipped: set[int], is_asked: bool) -> int | None:
    """The first line of a block, from 0, that starts another table.

    It is a heading, or follows a gap and does not fit, or is for a shorter period than the first.
    """
    first = text.sample[0][0] if text.sample else ""
    period = "year" if is_year(first) else period_of(first)
    shorter = _SHORTER_PERIODS.get(period, b"")
    for row, has_gap in islice(
        _lines(text, _MAY_NOT_FIT + shorter, block), None if is_asked else _MOST_LINES
    ):
        fit = text.shape.fit(row)
        is_apart = has_gap and fit != "fits" and text.width > 1 and not text.shape.is_double_spaced
        is_shorter = shorter and period_of(row.cells[0]) not in ("", period)
        if row.line not in skipped and (fit == "heading" or is_apart or is_shorter):
            return row.line
    return None


def without_remarks(text: TextFile, block: bytes) -> tuple[bytes, int | None]:
    """The rows of the last block, and how many lines below them a remark starts, if one does."""
    rows, lines = text.tail(block)
    end = len(rows)
    for at, row in reversed(list(enumerate(rows))):
        if row.is_blank():
            end -= end == at + 1
        elif (fit := text.shape.fit(row)) == "fits" or looks_like_data(row):
            break
        else:
            is_apart = at and rows[at - 1].is_blank() and not text.shape.is_double_spaced
            heads_remarks = len(row.cells) == 1 and any(each.filled() for each in rows[end:][:1])
            end = at if fit == "remark" or is_apart or heads_remarks else end
    cut = rows[end].line if end < len(rows) else len(lines)
    remark = next((row.line - cut for row in rows[end:] if not row.is_blank()), None)
    return block[: len(block) - sum(map(len, lines[cut:]))], remark
