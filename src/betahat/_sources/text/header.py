"""Finding the header of delimited text, and matching its names with the formula's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from betahat._errors import BetahatError, listing
from betahat._sources.cells.numerals import numeral
from betahat._sources.text.records import Record, column_edges, records
from betahat._sources.text.shape import are_ordered, is_value, is_year, kind_of, looks_like_data

_SEPARATORS = "\t;|, "  # rarest in ordinary text first, which settles a tie
_LINES = 120
_LINE_END = re.compile(r"\r\n|\r|\n")
_PREAMBLE = re.compile(r"(?:[\s,;|]++|\"?#[^\n]*+)*+").match  # blank lines and comments
_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__").fullmatch  # as pandas saves it


class Layout(NamedTuple):
    sep: str
    header: list[str]  # as written, one for each field of a row
    header_line: int  # counting from 0; -1 if the user gave the names
    body_line: int
    edges: tuple[int, ...] = ()
    matches: int = 0  # hints that the header has


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def resolve_names(header: Sequence[str], hints: Sequence[str], title: str) -> list[str]:
    """Each column's name, spelt as hinted; empty for a column that has none."""
    hinted = set(hints)
    names = [name if name in hinted else name.strip() for name in header]
    names = ["" if name not in hinted and _INDEX_NAME(name) else name for name in names]
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name and name not in hinted:
            alike.setdefault(fold(name), []).append(position)
    for hint in sorted(hinted.difference(names)):
        positions = alike.pop(fold(hint), [])
        if len({names[position] for position in positions}) > 1:
            choices = listing(repr(names[position]) for position in positions)
            raise BetahatError(f"{title} has columns {choices}. Spell {hint!r} as one of them.")
        for position in positions:
            names[position] = hint
    return names


def is_row_of_data(header: Sequence[str], kinds: Sequence[str], hints: Sequence[str]) -> bool:
    """Whether a header fits its columns as a row would, and nothing excuses that.

    Years and dates in order are names. So are other numbers if the formula names two of them, or
    names one of several that are in order.
    """
    names = [name.strip() for name in header]
    if any(
        kind_of(n) == "word" and k in ("number", "time") for n, k in zip(names, kinds, strict=True)
    ):
        return False
    values = list(filter(is_value, names))
    if not values or {fold(n) for n in names if kind_of(n) == "word"} & set(map(fold, hints)):
        return False
    numbers = [float(next(iter(n.readings.values()))) for n in map(numeral, values) if n]
    are_years = all(map(is_year, values))
    if len(values) > 1 and (not numbers or (are_years and are_ordered(numbers))):
        return False
    is_series = numbers in ([0], [0, 1]) or (len(numbers) > 2 and are_ordered(numbers))
    is_named = hints and set(hints) <= set(names)
    return not (is_named and (len(set(hints)) > 1 or is_series or are_years))


def find_layout(text: str, sep: str, hints: Sequence[str], names: Sequence[str]) -> Layout | None:
    """The separator and the header line that best explain the start of a file."""
    most = _LINES + text.count("\n", 0, len(_PREAMBLE(text)[0]))  # type: ignore[index]
    lines = _LINE_END.split(text, most)[:most]
    wanted, text = set(map(fold, hints)), "\n".join(lines)
    found = {
        each: rows
        for each in sep or [each for each in _SEPARATORS if each in text or each == ","]
        if (rows := [row for row in records(text, each) if not row.is_blank()])
    }
    if not found:
        return None
    if names:

        def agreement(sep: str) -> tuple[int, int]:
            rows = [row for row in found[sep] if not row.cells[0].startswith("#")]
            spanning = sum(len(row.cells) == len(names) for row in rows)
            return spanning, sum(bool(numeral(cell.strip())) for row in rows for cell in row.cells)

        return Layout(max(found, key=agreement), list(names), -1, 0)
    _, layout, rows = max(
        (_best_header(*each, wanted) for each in found.items()), key=itemgetter(0)
    )
    rows = [row for at, row in enumerate(rows) if row.line - rows[0].line == at]  # down to a gap
    header = layout.header
    valued = [row for row in rows if any(map(is_value, row.cells))] or rows
    if layout.sep == " " and '"' not in text and any(len(r.cells) != len(header) for r in valued):
        table = [lines[layout.header_line], *(lines[row.line] for row in valued)]
        edges = column_edges(table)
        aligned = next(records(table[0], " ", edges=edges)).cells
        if edges and all(aligned[1:]) and len(aligned) >= len(header) - 1 and header[0] != "#":
            return layout._replace(header=aligned, edges=edges)
    return layout._replace(header=_widened(layout, rows, lines))


def _best_header(
    sep: str, rows: list[Record], wanted: set[str]
) -> tuple[tuple[float, ...], Layout, list[Record]]:
    """The first row that has most of the formula's names and spans the rows of values."""
    table = [row for row in rows if (len(row.cells) > 1 or sep == " ") and row.cells[0][:1] != "#"]
    if not wanted:  # Only the first table counts, which starts with two like rows of values.
        pairs = (pair for pair in pairwise(table) if len(pair[0].cells) == len(pair[1].cells))
        table = next((list(p) for p in pairs if all(map(looks_like_data, p))), table)
    widths = Counter(len(row.cells) for row in table)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    filled = [row.filled() for row in rows]
    comments = {at for at, row in enumerate(rows) if row.cells[0][:2] in ("#", "# ")}
    fullest = min(width, max(map(len, filled)))

    def rank(at: int) -> tuple[int, int, bool, bool]:
        cells, size = filled[at], len(rows[at].cells)
        matches = len(wanted.intersection(fold(cell.removeprefix("# ")) for cell in cells))
        is_under_header = matches and any(len(above) == size > 2 for above in filled[:at])
        if is_under_header and any(numeral(c) and fold(c) not in wanted for c in cells):
            matches = 0  # a row of data, one of whose cells happens to be a name
        # One of several comments is a header only if it has a name for each column.
        is_comment = {at} < comments & {at - 1, at, at + 1}
        if is_comment and ((sep == " " and size != width + 1) or (wanted and not matches)):
            return 0, 0, False, False
        unnamed_first = not rows[at].cells[0].strip()
        fits = 2 * (len(cells) + unnamed_first) > fullest and abs(size - width) <= 1
        fits &= not (at and not wanted and all(map(numeral, cells)))
        if fits and size < width:  # R's row names, unless this is a title above the header
            after = filled[at + 1] if at + 1 < len(rows) else []
            fits = not any(map(numeral, cells)) and (matches > 0 or any(map(numeral, after)))
        return matches * fits, matches, fits, size == width and matches > 0

    ranks = []
    for at in range(len(rows) - max(len(table) - _LINES // 2, 0)):
        ranks.append(rank(at))
        if ranks[-1] == (len(wanted), len(wanted), True, bool(wanted)):  # none can do better
            break
    at = ranks.index(max(ranks))
    header, body = rows[at], rows[at + 1 :]
    fitting, matches, fits, exact = ranks[at]
    agreeing = sum(len(row.cells) == width for row in rows[at:]) / len(rows[at:])
    first = header.cells[0].strip()  # Several spaced numbers in it show the separator to be wrong.
    several = fits and len(header.cells) > 1 and not ("  " in first and is_value(first))
    following = header.line + 1 + "".join(header.cells).count("\n")
    # Any title splits at its spaces, so they count only when no other separator splits two rows.
    score = (
        matches * (fits or sep != " "),
        fitting,
        exact,
        several and sep != " " and len(table) > 1,
        several,
        agreeing,
    )
    return score, Layout(sep, header.cells, header.line, following, (), matches), body


def _widened(layout: Layout, rows: list[Record], lines: list[str]) -> list[str]:
    """The header, made as wide as the rows if they differ by an empty or unnamed column."""
    header = [layout.header[0].removeprefix("# "), *layout.header[1:]]  # as NumPy writes it
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else len(header)
    rows = [row for row in rows if len(row.cells) == width]
    if width == len(header) - 1 and header[0] in ("#", "Data:"):  # The second is NIST's mark.
        return header[1:]
    if width < len(header) and not "".join(header[width:]).strip():
        return header[:width]
    if width > len(header) and not any("".join(r.cells[len(header) :]).strip() for r in rows):
        return header + [""] * (width - len(header))
    if width == len(header) + 1:
        firsts = [row.cells[0] for row in rows]
        quoted = all(lines[row.line].startswith('"') for row in rows)
        counted = firsts[:5] in ([str(n + k) for n in range(5)][: len(rows)] for k in (0, 1))
        # An unquoted comma inside a number also makes rows one field too wide.
        named = layout.sep != "," and (counted or not any(map(numeral, firsts)))
        if len(set(firsts)) == len(firsts) and (quoted or named):
            return ["", *header]
    return header
