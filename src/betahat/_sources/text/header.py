"""Finding the header of delimited text, and matching its names with the formula's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from betahat._errors import BetahatError, listing
from betahat._sources.cells.numerals import numeral
from betahat._sources.cells.style import MISSING
from betahat._sources.text.footer import is_value
from betahat._sources.text.records import Record, column_edges, records

_SEPARATORS = "\t;|, "  # rarest in ordinary text first, which settles a tie
_LINES = 120
_LINE_END = re.compile(r"\r\n|\r|\n")
is_year = re.compile(r"1[5-9]\d\d|2[01]\d\d").fullmatch
_BLANK = "\r\n" + _SEPARATORS
_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__").fullmatch  # as pandas saves it


class Layout(NamedTuple):
    sep: str
    header: list[str]  # as written, one for each field of a row
    title_lines: int  # above the header, blank ones aside
    header_line: int  # counting from 0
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


def are_years(cells: Sequence[str]) -> bool:
    """Whether these are two or more years in order, as above the columns of a wide table."""
    years = [int(cell) for cell in cells if is_year(cell.strip())]
    return len(cells) == len(years) > 1 and _are_ordered(years)


def _are_ordered(numbers: Sequence[float]) -> bool:
    return sorted(set(numbers)) in (list(numbers), list(reversed(numbers)))


def is_row_of_data(
    header: Sequence[str], rows: Sequence[Sequence[str]], hints: Sequence[str]
) -> bool:
    """Whether a header has a number or a date above each column of them, and nothing excuses that.

    Years and dates in order are names. So are other numbers if the formula names two of them, or
    names one of several that are in order.
    """
    names = [name.strip() for name in header]
    values = list(filter(is_value, names))
    words = set(map(fold, names)).difference(map(fold, values), [""])
    if not values or words & set(map(fold, hints)):
        return False
    for name, cells in zip(names, zip(*rows[:20], strict=True), strict=False):
        is_word = name and not is_value(name) and name.upper() not in MISSING
        if is_word and 2 * sum(map(is_value, cells)) > len(cells):
            return False
    if are_years(values) or (len(values) > 1 and not any(map(numeral, values))):
        return False
    if not hints or not set(hints) <= set(names):
        return True
    numbers = [float(next(iter(n.readings.values()))) for n in map(numeral, values) if n]
    is_series = numbers in ([0], [0, 1]) or (len(numbers) > 2 and _are_ordered(numbers))
    return not (len(set(hints)) > 1 or is_series or all(map(is_year, values)))


def find_layout(text: str, sep: str, hints: Sequence[str]) -> Layout | None:
    """The separator and the header line that best explain the start of a file."""
    most = _LINES + text.count("\n", 0, len(text) - len(text.lstrip(_BLANK)))
    lines = _LINE_END.split(text, most)[:most]
    wanted, text = set(map(fold, hints)), "\n".join(lines)
    options = [
        option
        for each in sep or [each for each in _SEPARATORS if each in text or each == ","]
        if (option := _best_header(list(records(text, each)), each, wanted))
    ]
    if not options:
        return None
    _, layout, rows = max(options, key=lambda option: option[0])
    if (
        layout.sep == " "
        and '"' not in text
        and any(len(r.cells) != len(layout.header) for r in rows)
    ):
        table = [lines[layout.header_line], *(lines[row.line] for row in _first_run(rows))]
        edges = column_edges(table)
        header = next(records(table[0], " ", edges=edges)).cells
        if edges and all(header[1:]) and len(header) >= len(layout.header) - 1:
            return layout._replace(header=header, edges=edges)
    return layout._replace(header=_widened(layout, rows, lines))


def _first_run(rows: list[Record]) -> list[Record]:
    """The rows before the first gap, after which there may be notes."""
    return [row for at, row in enumerate(rows) if row.line - rows[0].line == at] or rows


def _best_header(
    found: list[Record], sep: str, wanted: set[str]
) -> tuple[tuple[float, ...], Layout, list[Record]] | None:
    rows = [record for record in found if not record.is_blank()]
    if not rows:
        return None
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 or sep == " ")
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    filled = [row.filled() for row in rows]
    fullest = min(width, max(map(len, filled)))

    def rank(at: int) -> tuple[int, int, bool, bool]:
        cells, size = filled[at], len(rows[at].cells)
        matches = len(wanted.intersection(map(fold, cells))) if wanted else 0
        is_under_header = matches and any(len(above) == size > 2 for above in filled[:at])
        if is_under_header and any(numeral(c) and fold(c) not in wanted for c in cells):
            matches = 0  # a row of data, one of whose cells happens to be a name
        unnamed_first = not rows[at].cells[0].strip()
        fits = 2 * (len(cells) + unnamed_first) > fullest and abs(size - width) <= 1
        if at and fits and not matches and all(map(numeral, cells)):
            fits = False
        if fits and size < width:  # R's row names, unless this is a title above the header
            after = filled[at + 1] if at + 1 < len(rows) else []
            fits = not any(map(numeral, cells)) and (matches > 0 or any(map(numeral, after)))
        return matches * fits, matches, fits, size == width and matches > 0

    ranks = []
    for at in range(min(len(rows), _LINES // 2)):
        ranks.append(rank(at))
        if ranks[-1] == (len(wanted), len(wanted), True, bool(wanted)):  # none can do better
            break
    at = ranks.index(max(ranks))
    header, body = rows[at], rows[at + 1 :]
    fitting, matches, fits, exact = ranks[at]
    agreeing = sum(len(row.cells) == width for row in rows[at:]) / len(rows[at:])
    several = len(header.cells) > 1
    below = body if several else [record for record in found if record.line > header.line]
    following = below[0].line if below else header.line + 1
    layout = Layout(sep, header.cells, at, header.line, following, (), matches)
    # Any title splits at its spaces, so they count only when no other separator fits.
    score = (
        matches if fits or sep != " " else 0,
        fitting,
        exact,
        fits and several and sep != " ",
        fits and several,
        agreeing,
    )
    return score, layout, body


def _widened(layout: Layout, rows: list[Record], lines: list[str]) -> list[str]:
    """The header, made as wide as the rows if they differ by an empty or unnamed column."""
    header = layout.header
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else len(header)
    rows = [row for row in rows if len(row.cells) == width]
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
