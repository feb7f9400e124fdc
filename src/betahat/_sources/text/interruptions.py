"""Lines among the rows of a text table that are not its data: comments, and further tables."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from betahat._sources.text.blocks import HEAD_BYTES
from betahat._sources.text.footer import is_value
from betahat._sources.text.header import are_years, fold
from betahat._sources.text.records import Malformed, Record
from betahat._sources.text.text_file import TextFile

# Excel's errors and colours such as #ff0000 are cells, whatever the others in their column are.
_HASHED = re.compile(rb"\n#(?!N/A|[A-Z/0]+[!?]|(?=\d*[a-fA-F]|0)(?:[0-9a-fA-F]{3}){1,2}\b)[^\n]*")
_TITLE = re.compile(rb"\n(T(?:able|ABLE) \d[^\n]*)")
_MOST_GAPS = 200  # that are looked at in a block, as each takes time in Python


def _shape(cell: str) -> str:
    """The same for `north` and `South`, and for `S7` and `S16`."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell.strip()))


def _found(pattern: re.Pattern[bytes], block: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Matches outside quotes of a pattern that starts with a line feed, and the line after that."""
    block, line, quotes, start = b"\n" + block, 0, 0, 0
    for found in pattern.finditer(block):
        line += block.count(b"\n", start, found.start())
        quotes += block.count(b'"', start, found.start())
        start = found.start()
        if quotes % 2 == 0:
            yield line, found


def comments(text: TextFile, block: bytes, first_line: int) -> list[int]:
    """The lines of a block, counting from 0, that start with # and cannot be rows.

    A line that could be a row which someone has commented out is refused.
    """
    if b"#" not in block:
        return []
    firsts = [cells[0] for cells in text.sample]
    others = [cell for cell in firsts if not cell.startswith("#")]
    are_ids = 2 * sum(cell[:1] == "#" and cell[1:2] != " " for cell in firsts) > len(firsts)
    shapes, lines = set(map(_shape, others)), []
    for line, found in _found(re.compile(rb"\n#[ #][^\n]*") if are_ids else _HASHED, block):
        cells = next(text.loose_records(found[0][1:]), Record(0, ["#"])).cells
        rest, is_row = cells[0][1:], len(cells) == text.width
        is_spaced = rest[:1] in ("", " ", "#")
        is_alone = not any(cells[1:]) and text.width > 1
        if (not is_row and (is_spaced or not any(map(is_value, cells)))) or (
            is_spaced and is_alone
        ):
            lines.append(line)
        elif is_row and (is_spaced or _shape(rest) in shapes or all(map(is_value, others))):
            raise text.refusal(
                Malformed(
                    first_line + line,
                    "starts with #, unlike the other rows of the table, so it may be a comment or "
                    "data. Delete it if it is a comment, and otherwise delete the #.",
                )
            )
    return lines


def require_one_table(
    text: TextFile,
    block: bytes,
    first_line: int,
    has_gaps: bool,
    left_out: set[int],
    is_missing: Callable[[str], bool],
) -> None:
    """Refuse a title or a header below a blank line, and a header that could pass for a row."""
    header, sep = text.layout.header, re.escape(text.layout.sep).encode()
    may_have_titles = b"T" in block and not block.startswith(b"Table ")
    titles = _found(_TITLE, block[:HEAD_BYTES]) if may_have_titles else ()
    starts = [(line, found[1]) for line, found in titles]
    if has_gaps and text.width > 1:
        gap = re.compile(rb"\n(?:(?:[ \t\r]|%s)*+\n)++([^\n]*)" % sep)
        after = islice(_found(gap, block), _MOST_GAPS)
        below = [(line + found[0].count(b"\n") - 1, found[1]) for line, found in after]
        is_double_spaced = len(below) > 1 and below[-1][0] <= 2 * len(below)
        starts += () if is_double_spaced else below
    if header[0].strip() and not is_value(header[0]) and any(map(is_value, header)):
        again = re.compile(rb'\n("?%s"?%s[^\n]*)' % (re.escape(header[0].encode()), sep))
        starts += ((line, found[1]) for line, found in _found(again, block))
    if first_line == text.layout.body_line + 1:
        years = re.compile(rb"\n([^\d\n]+(?:%s(?:19|20)\d\d){2,})(?![^\r\n])" % sep)
        found_years = islice(_found(years, block[:HEAD_BYTES]), _MOST_GAPS)
        starts += ((line, found[1]) for line, found in found_years)
    if not starts:
        return
    columns = zip(*text.sample, strict=True)
    shares = [sum(map(is_value, cells[:30])) / len(cells[:30]) for cells in columns]
    valued = [at for at, share in enumerate(shares) if share > 0.5]
    for line, written in starts:
        row = next(text.loose_records(written), Record(0, []))
        if (
            first_line + line > text.layout.body_line + 1
            and line not in left_out
            and _starts_table(text, block, row, valued, is_missing)
        ):
            complaint = (
                "looks like the title or the header of another table. Keep one table in each file "
                "or sheet, or delete this line if the rows below it belong to the first."
            )
            raise text.refusal(Malformed(first_line + line, complaint))


def _starts_table(
    text: TextFile, block: bytes, row: Record, valued: list[int], is_missing: Callable[[str], bool]
) -> bool:
    """`valued` are the columns of numbers or dates."""
    cells, filled = [cell.strip() for cell in row.cells], row.filled()
    if row.is_blank() or is_missing(filled[0]):
        return False
    if len(cells) != text.width:
        return not any(map(is_value, filled))
    if len(filled) == 1 and not is_value(filled[0]):
        return block.count(filled[0].encode()) == 1  # A label that recurs is a level.
    under = [cells[at] for at in valued if cells[at] and not is_missing(cells[at])]
    names = zip(cells, text.layout.header, strict=True)
    return (
        (len(under) > 1 and not any(map(is_value, under)))
        or any(cell and not is_value(cell) and fold(cell) == fold(name) for cell, name in names)
        or (are_years(under) and _are_names(text, under, valued))
    )


def _are_names(text: TextFile, years: list[str], valued: list[int]) -> bool:
    """Whether years name columns: they follow one another, and few numbers there are like them."""
    cells = [row[at].strip() for row in text.sample for at in valued]
    alike = sum(len(cell) == len("2024") and cell.isdecimal() for cell in cells)
    is_run = abs(int(years[-1]) - int(years[0])) == len(years) - 1
    is_unlike_data = alike <= len(years) + len(cells) // 10
    return is_unlike_data and (is_run or are_years([text.layout.header[at] for at in valued]))
