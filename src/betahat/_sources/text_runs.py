"""Small text files with one header, read as one block at a fraction of the cost of each.

They must mean just what they would alone. So a file is opened and judged by itself if its cells or
its first and last rows leave any doubt, and the run is given up if that file is unlike the first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from io import BytesIO
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat._sources import footer
from betahat._sources.blocks import BLOCK_BYTES, occurrences
from betahat._sources.chunk import Request
from betahat._sources.columns import Column, ParsedColumn
from betahat._sources.delimited import Delimited
from betahat._sources.numerals import numeral, shown_mark
from betahat._sources.records import Record
from betahat._sources.style import Style, Unreadable, are_words, judge, spread
from betahat._sources.table import Table
from betahat._sources.text_column import TextColumn

_MOST_BYTES = 8 * BLOCK_BYTES  # that compressed files may unpack to


class _Body(NamedTuple):
    lines: int
    top: bytes
    end: bytes


def together(
    first: Delimited,
    readers: Iterable[Callable[[int], bytes]],
    reopen: Callable[[int], Any],
    request: Request,
    bulk: int,
) -> tuple[Table, list[int]] | None:
    """The rows of some files and the number in each, or None if they must be read one by one.

    Each of `readers` gives the text of a file, up to a length; `reopen` opens one by its position.
    `bulk` is the length of all the source's files.
    """
    text = first.text
    header = text.head[: text.offset]
    if text.layout.title_lines or text.width == 1 or not header.endswith(b"\n"):
        return None
    if text.layout.sep == " ":  # each file may be aligned in its own way
        return None
    if (joined := _joined(readers, header)) is None:
        return None
    rows, bodies = joined
    filled = [at for at, body in enumerate(bodies) if body.lines]
    tops = text.full_records(b"".join(body.top for body in bodies))
    ends = text.full_records(b"".join(body.end for body in bodies))
    if not len(tops) == len(ends) == len(filled) > 0:
        return None
    sizes = [body.lines for body in bodies]

    names = list(dict.fromkeys(request.numbers + request.labels))
    positions = list(map(first.position, names))
    # Totals are known by any of their numbers, also outside the model's columns.
    summed = (at for at, cells in enumerate(zip(*ends, strict=True)) if _has_numeral(cells))
    styles = {at: first.style(at) for at in (*positions, *summed)}
    labelled = set(map(first.position, request.labels))
    floats = [at for at, style in styles.items() if style.is_float and at not in labelled]
    fields = replace(first.fields, bulk=bulk, is_long=True).read(rows, styles, floats)
    if not fields or fields.size != sum(sizes):
        return None
    size = fields.size
    try:
        numbers = [
            fields.columns[at].numbers(slice(0, size)).values
            for at, style in styles.items()
            if style.kind == "number"
        ]
    except Unreadable:
        return None

    spans = [slice(*span) for span in pairwise(accumulate(filter(None, sizes), initial=0))]
    doubts = _may_end_in_totals(numbers, spans)
    for at, style in styles.items():
        doubts |= _may_differ(fields.columns[at], style, spans)
    mark = "," if any(style.mark == "," for style in styles.values()) else "."
    is_assumed = first.dialect.decimal or (mark == "." and first.dialect.point_likely)
    needs_mark = not is_assumed and mark.encode() in rows
    for which, doubt, top, end in zip(filled, doubts, tops, ends, strict=True):
        is_unshown = needs_mark and shown_mark(top + end) != mark
        if doubt or is_unshown or any(footer.may_not_be_data(Record(0, row)) for row in (top, end)):
            alone = reopen(which)
            if alone.text.head[: alone.text.offset] != header or alone.has_remarks():
                return None
            if not all(_is_like(alone.style(at), style) for at, style in styles.items()):
                return None
    columns = [fields.columns[at] for at in positions]
    return Table(names, size, columns.__getitem__, lambda _: None), sizes


def _joined(
    readers: Iterable[Callable[[int], bytes]], header: bytes
) -> tuple[bytes, list[_Body]] | None:
    """The lines below each file's header, without blank ones at its end."""
    rows, bodies = BytesIO(), []
    for read in readers:
        room = _MOST_BYTES - rows.tell()
        if len(whole := read(room)) >= room or not whole.startswith(header):
            return None
        body = whole[len(header) :].rstrip(b"\r\n")
        body += b"\n" * bool(body)
        top, end = body[: body.find(b"\n") + 1], body[body.rfind(b"\n", 0, -1) + 1 :]
        bodies.append(_Body(occurrences(body, ord("\n")), top, end))
        rows.write(body)
    return rows.getvalue(), bodies


def _has_numeral(cells: Iterable[str]) -> bool:
    return any(map(numeral, map(str.strip, set(cells))))


def _may_end_in_totals(numbers: list[Any], spans: list[slice]) -> Any:
    """For each file, whether a value near its end is about the sum of those above it."""
    starts, stops = np.array([(span.start, span.stop) for span in spans]).T
    doubts, depths = np.zeros(len(spans), bool), np.arange(footer.DEEPEST)[:, None]
    ends = np.maximum(stops - 1 - depths, starts)
    slack = 2 * np.where(depths, footer.BURIED_SLACK, footer.BARE_SLACK)
    with np.errstate(all="ignore"):
        for values in numbers:
            if np.isnan(sums := np.add.reduceat(values, starts)).any():
                values = np.where(np.isnan(values), 0, values)
                sums = np.add.reduceat(values, starts)
            last = values[ends]
            doubts |= (np.abs(sums - last.cumsum(axis=0) - last) < slack * np.abs(last)).any(axis=0)
    return doubts


def _may_differ(column: Column, style: Style, spans: list[slice]) -> Any:
    """For each file, whether its own cells may show another style."""
    if isinstance(column, ParsedColumn):  # plain numbers, unless they are whole ones past float64
        return max(np.fmax.reduce(column.values), -np.fmin.reduce(column.values)) >= 2.0**53
    assert isinstance(column, TextColumn)
    codes, values = column.code(slice(0, column.size))
    if style.kind == "text" and are_words(values.tolist()):
        return False
    cells = np.append(values, "")[codes]

    def batches(span: slice) -> Iterator[list[str]]:
        yield spread(every := cells[span].tolist())
        yield every

    own = (judge(batches(span), column.dialect) for span in spans)
    return [each.ambiguous or not _is_like(each, style) for each in own]


def _is_like(own: Style, first: Style) -> bool:
    """Whether the first file's style reads a file's cells as its own would."""
    if own.kind == "blank":
        return True
    is_unmarked = not own.mark and not own.ambiguous
    same = all(
        getattr(own, key) == getattr(first, key) for key in ("kind", "unit", "order", "huge")
    )
    return same and (own.mark == first.mark or is_unmarked)
