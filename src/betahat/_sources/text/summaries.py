"""Rows that summarise others: totals, subtotals and means, wherever they are in a text table.

A label such as `Total` only makes a row a suspect, as firms and levels have such names too. Rows
with like labels are left out if all their numbers prove them to be summaries, refused if there is
evidence short of proof, and otherwise read as data.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from betahat._errors import BetahatError, count
from betahat._sources.text import summary_labels as labels
from betahat._sources.text.blocks import HEAD_BYTES, Block
from betahat._sources.text.footer import is_value
from betahat._sources.text.records import Malformed, Record
from betahat._sources.text.sums import Floats, Grid, Match, best_match
from betahat._sources.text.text_file import TextFile

_ORDINARY = 100  # A long file is no longer searched for a word that its data had so often.
_EARLY_BYTES = 1 << 20
_NEAR = 300  # lines round a suspect that are looked at before a whole long block is
_RECENT = 200  # earlier summaries, and rows, at which a suspect's run may start
_NEIGHBOURS, _DEEPEST = 12, 8  # rows above a total with no label, and its distance from the end
# Chances that data would match as well as a suspect does.
_LIKELY, _UNLIKELY, _RARE, _REMOTE = 0.25, 0.125, 1e-2, 1e-4
# What a proof needs, by whether the row ends the table and whether its label is that of a total.
_DROPPED_BELOW = {
    (True, True): _LIKELY,
    (True, False): _UNLIKELY,
    (False, True): _RARE,
    (False, False): _REMOTE,
}
_REMEDY = "Delete the totals, subtotals and means from the table, or relabel the row if it is data."

Verdict = Literal["data", "summary", "unclear"]


class _Suspect(NamedTuple):
    at: int  # among the rows
    label: str
    word: str
    is_ending: bool  # No row of data comes after it.

    @property
    def family(self) -> tuple[str, bool]:
        """Those that are judged together: `North Total` goes with `South Total`, not `Total`."""
        return self.word, self.label.lower() == self.word


class Summaries:
    """Reviews the blocks of one pass, in order.

    `earlier` gives the tally of the blocks before the current one, which may mean reading them.
    """

    def __init__(self, text: TextFile, mark: str, earlier: Callable[[], Floats]) -> None:
        self._text, self._mark, self._earlier = text, mark, earlier
        self.stems: Sequence[str] = labels.USUAL_STEMS  # that are still searched for
        self._seen = Counter[str]()
        self._proven: set[tuple[str, bool]] = set()
        # Tallies from each place where a run may start to the current block, once one is proven.
        self._runs: Floats | None = None
        self._left_out: list[int] = []
        self._is_closed = True  # No row of data has come since the last summary.
        self._notes: list[str] = []

    def statistics(self, block: bytes) -> Floats:
        return np.array(self._grid(self._text.table_rows(block)).above[-1])

    def _grid(self, rows: Sequence[Record]) -> Grid:
        return Grid([row.cells for row in rows], self._text.width, self._mark)

    def review(self, block: Block, first_line: int, stems: Sequence[str]) -> list[int]:
        """The lines of a block to leave out, counting from 0. It may hold labels' `stems`."""
        text, is_first = self._text, first_line == self._text.layout.body_line + 1
        stems = [stem for stem in stems if stem in self.stems]
        if self._proven:
            stems = [*labels.USUAL_STEMS, *labels.RARE_STEMS]
        elif is_first:  # Groups with summaries show themselves early, and each search takes time.
            stems += labels.stems_in(block.text[:_EARLY_BYTES], labels.RARE_STEMS)
        unlabelled = _under_labels(text, block.text) if is_first else []
        ending, large = self._ending(block.text) if block.is_last else (0, [])
        if not (stems or unlabelled or ending or large or self._runs is not None):
            return []
        is_quiet = self._runs is None and not ending
        if text.is_long and is_quiet and self._looks_clean(block.text, stems, unlabelled, large):
            return []
        rows = text.table_rows(block.text)
        grid = self._grid(rows)
        hits, end = self._lines_with(block.text, stems, None), grid.end
        suspects = _suspects(rows, grid, hits, unlabelled, large, ending or int(block.is_last))
        runs = self._runs
        if runs is None:
            is_far = ending or any(_dwarfing(grid, suspects, 2, 0))
            runs = (self._earlier() if is_first or is_far else grid.above[0] * np.nan)[None]
        verdicts, runs = self._judge(grid, suspects, runs, ending)
        for suspect, verdict in verdicts.items():
            if verdict == "unclear":
                raise self._refusal(first_line + rows[suspect.at].line, suspect.label)
            if verdict == "summary":
                self._proven.add(suspect.family)
            elif ending and suspect.at == end - 1 and suspect.label:
                place = text.place(first_line + rows[suspect.at].line)
                remark = "Its numbers do not summarise the others, so it was kept."
                self._notes.append(f"The last row, {place}, is labelled {suspect.word!r}. {remark}")
        found = [suspect.at for suspect, verdict in verdicts.items() if verdict == "summary"]
        if not self._proven:
            return []
        self._runs = runs
        return self._leave_out(rows, found, end, end - ending, first_line, block.is_last)

    def _leave_out(
        self, rows: list[Record], found: list[int], end: int, ending: int, line: int, is_last: bool
    ) -> list[int]:
        """The lines of the summaries `found`, and of the statistics and notes at the end."""
        closing = next((at for at in found if at >= ending), end)
        found = sorted({*found, *range(closing, end)})
        for at in {at + 1 for at in found if at + 1 < end}.difference(found):
            if labels.is_statistic(rows[at]):
                raise self._refusal(line + rows[at].line, "")
        self._left_out += (line + rows[at].line for at in found)
        self._is_closed = end - 1 in found if end else self._is_closed
        if is_last and self._is_closed and rows[end:]:
            self._notes.append(f"Left out the note at {self._text.place(line + rows[end].line)}.")
            found += range(end, len(rows))
        # A quoted cell may hold line breaks.
        breaks = {at: "".join(rows[at].cells).count("\n") for at in found}
        return [rows[at].line + more for at in found for more in range(breaks[at] + 1)]

    def conclude(self) -> list[str]:
        """Notes on the whole table, after its last block."""
        if not self._left_out:
            return self._notes
        if not self._is_closed:
            complaint = (
                "is a total or subtotal that sums those above it, and has more rows after it. They "
                "may be another table, or statistics. Keep only the rows of data of one table."
            )
            raise self._text.refusal(Malformed(self._left_out[-1], complaint))
        others = len(self._left_out) - 1
        more = f" and {count(others, 'row')} below it" * (others > 0)
        place = self._text.place(self._left_out[0])
        remark = "totals, subtotals or other statistics of the columns"
        return [f"Left out {place}{more}: {remark}.", *self._notes]

    def _refusal(self, line: int, label: str) -> BetahatError:
        labelled = f"is labelled {label[:60]!r} and " * bool(label)
        complaint = f"{labelled}seems to summarise other rows, but that is not certain. {_REMEDY}"
        return self._text.refusal(Malformed(line, complaint))

    def _ending(self, block: bytes) -> tuple[int, list[int]]:
        """How many of the last rows with numbers have labels, and how far up large ones are."""
        rows = self._text.table_rows(b"".join(self._text.tail(block)[1]))
        while rows and not any(map(is_value, rows[-1].cells)):
            rows.pop()
        if ending := labels.labelled_ending(rows):
            return ending, []
        if len(rows) < 6:
            return 0, []
        values, large = self._grid(rows[-_NEIGHBOURS - _DEEPEST :]).values, []
        sizes = np.nan_to_num(np.abs(values))
        for at in range(max(len(values) - _DEEPEST, 5), len(values)):
            # A total is at least the sum of the rows just above it. If some of those are
            # negative, it still stands out, and the more so in a long table.
            times = 3 if self._text.is_long else 1 if at == len(values) - 1 else 2
            least = np.where((values[:at] < 0).any(0), times * sizes[:at].max(0), sizes[:at].sum(0))
            if (sizes[at] > 0.999 * least).sum() >= np.clip((sizes[at] > 0).sum(), 1, 2):
                large.append(len(values) - at)
        return 0, large

    def _lines_with(self, block: bytes, stems: Sequence[str], most: int | None) -> list[int]:
        text = block.lower() if stems else b""
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
        lines: list[int] = []
        for stem in stems:
            lines += labels.lines_with(text, stem, most)
            self._seen[stem] += text.count(stem.encode()) if most else 0
        return lines

    def _looks_clean(
        self, block: bytes, stems: Sequence[str], unlabelled: list[int], large: list[int]
    ) -> bool:
        """Whether the first suspects of a long block show no sign against the rows near them."""
        hits = {*unlabelled, *self._lines_with(block, stems, _ORDINARY)}
        lines = block.splitlines(keepends=True) if hits or large else []
        near = np.zeros(len(lines), bool)
        for line in (*hits, *[len(lines) - 1] * bool(large)):
            near[max(line - _NEAR, 0) : line + _NEAR] = True
        places = np.flatnonzero(near).tolist()
        rows = self._text.table_rows(b"".join(lines[place] for place in places))
        rows = [Record(places[row.line], row.cells) for row in rows]
        grid = self._grid(rows)
        suspects = _suspects(rows, grid, hits, unlabelled, large, 0)
        verdicts, _ = self._judge(grid, suspects, grid.above[:1], 0)
        self.stems = [stem for stem in self.stems if self._seen[stem] < _ORDINARY]
        return {*verdicts.values()} <= {"data"} and not _dwarfing(grid, suspects, 2, 0)

    def _judge(
        self, grid: Grid, suspects: list[_Suspect], runs: Floats, ending: int
    ) -> tuple[dict[_Suspect, Verdict], Floats]:
        """A verdict on each suspect, and `runs` as they stand after these rows."""
        verdicts: dict[_Suspect, Verdict] = {}
        # Rows of data that matched by chance spoil the sums below them, so judge the rest again.
        for _ in range(2):
            matches, later_runs = _matches(grid, suspects, runs)
            towering = {*_dwarfing(grid, suspects, 10)} if len(grid.values) > 20 else set()
            towering |= {each for each in _dwarfing(grid, suspects, 1.5) if each.is_ending}
            families = defaultdict(list)
            for suspect in suspects:
                families[suspect.family].append(suspect)
            for name, family in families.items():
                is_known = name in self._proven
                verdict = _verdict(family, [matches[each] for each in family], is_known, towering)
                for each in family:
                    verdicts[each] = verdict
            kept = [each for each in suspects if verdicts[each] == "data"]
            if not kept or len(kept) == len(suspects):
                break
            suspects = [each for each in suspects if verdicts[each] != "data"]
        # A mean that ends a table beside other statistics is no row of data.
        closing = [each for each in verdicts if each.is_ending and each.label]
        if ending > 1 and closing and all(verdicts[each] == "data" for each in closing):
            verdicts[closing[0]] = "unclear"
        return verdicts, later_runs


def _under_labels(text: TextFile, block: bytes) -> list[int]:
    """The first few lines with an empty cell below a word, as a subtotal with no label has."""
    head, sep, found = block[:HEAD_BYTES], text.layout.sep.encode(), []
    if sep == b" " or all(all(map(is_value, cells)) for cells in text.sample[:2]):
        return []
    for empty in b"\n" + sep, sep + sep, sep + b"\n", sep + b"\r":
        for hit in islice(re.finditer(re.escape(empty), head), _NEIGHBOURS):
            start = head.rfind(b"\n", 0, hit.start() + empty.startswith(b"\n"))
            pair = head[head.rfind(b"\n", 0, max(start, 0)) + 1 : head.find(b"\n", start + 1)]
            cells = zip(*text.full_records(pair), strict=True)
            if any(each[1:] == ("",) and each[0] and not is_value(each[0]) for each in cells):
                found.append(head.count(b"\n", 0, start + 1))
    return found


def _suspects(
    rows: Sequence[Record],
    grid: Grid,
    hits: Iterable[int],
    unlabelled: list[int],
    large: list[int],
    ending: int,
) -> list[_Suspect]:
    """The rows that have numbers, and either a label or a reason to need none.

    `hits` and `unlabelled` are lines. `large` counts rows from the end, and `ending` rows end it.
    """
    found, lines = [], {*hits, *unlabelled}
    for at, row in enumerate(rows[: grid.end]):
        is_ending, is_large = grid.end - at <= ending, grid.end - at in large
        if not (is_ending or is_large or row.line in lines) or np.isnan(grid.values[at]).all():
            continue
        label, word = labels.label_of(row)
        if not word and is_ending and ending > 1 and "count" in map(str.lower, row.filled()):
            word = "count"
        if word or is_large or row.line in unlabelled:
            found.append(_Suspect(at, label, word, is_ending))
    return found


def _dwarfing(
    grid: Grid, suspects: list[_Suspect], times: float, share: float = 0.5
) -> list[_Suspect]:
    """The suspected totals that exceed all other rows so many `times`, in a `share` of columns."""
    limit = times * np.abs(grid.bounds([each.at for each in suspects])).max(axis=0)

    def dwarfs(each: _Suspect) -> bool:
        sizes = np.abs(grid.values[each.at])
        least = np.count_nonzero(sizes > 0) * (share if each.word else 0.5)
        return bool(np.count_nonzero(sizes > limit) >= max(least, 1))

    return [each for each in suspects if each.word in ("", *labels.TOTALS) and dwarfs(each)]


def _matches(
    grid: Grid, suspects: list[_Suspect], runs: Floats
) -> tuple[dict[_Suspect, Match], Floats]:
    """Each suspect's best match, and the tally from each possible start to the end of the rows."""
    bounds, matches = grid.bounds([each.at for each in suspects]), {}
    # A start is the tally of the rows of data above it. Earlier blocks' starts are negative.
    starts, summaries, previous = list(-runs), np.zeros_like(runs[0]), -1
    following = [*(each.at for each in suspects[1:]), len(grid.values)]
    for suspect, end in zip(suspects, following, strict=False):
        at, word = suspect.at, suspect.word
        here, tried = grid.above[at] - summaries, [starts[0], *starts[:0:-1][:_RECENT]]
        options, tries = here - np.array(tried), np.maximum(np.arange(len(tried)), 1.0)
        # A group may also start after the last suspect, and that of a total at any recent row.
        first = max(previous + 1, at - _RECENT) if word in labels.TOTALS else at
        loose = grid.above[at] - grid.above[[previous + 1, *range(at - 2, first - 1, -1)]]
        options, tries = (
            np.concatenate([options, loose]),
            np.append(tries, 2 + np.arange(len(loose))),
        )
        match = best_match(grid, at, options, tries, bounds, word)
        if match.run > len(tried):  # Nothing but the numbers marks that start.
            match = match._replace(is_proof=False)
        if match.is_proof or match.chance < _RARE:
            if match.run < len(tried):  # The groups within this one are finished with.
                del starts[len(starts) - match.run + 1 if match.run else 1 :]
            starts.append(here)
            summaries = summaries + grid.above[at + 1] - grid.above[at]
        if not match.is_proof and word:  # Pivot tables put a subtotal above its rows.
            below = (grid.above[end] - grid.above[at + 1])[None]
            chance = best_match(grid, at, below, np.ones(1), bounds, word).chance
            match = Match(min(match.chance, chance))
        matches[suspect], previous = match, at
    return matches, grid.above[-1] - summaries - np.array([starts[0], *starts[1:][-_RECENT:]])


def _verdict(
    family: list[_Suspect], matches: list[Match], is_known: bool, towering: set[_Suspect]
) -> Verdict:
    """Of suspects with like labels. `is_known` says that an earlier block proved that label."""
    word, is_ending = family[0].word, family[0].is_ending
    chances = [match.chance for match in matches]
    joint, is_total = prod(chances), word in labels.TOTALS
    if all(match.is_proof for match in matches):
        if not word:
            is_sure = is_ending and joint < _RARE / 10
            return "summary" if is_sure else "unclear" if joint < _UNLIKELY / 4 else "data"
        limit = _DROPPED_BELOW[is_ending, is_total]
        if joint < limit or is_known or word in labels.SUBTOTALS:
            return "summary"
        if joint < (1 if is_ending else _UNLIKELY * is_total):
            return "unclear"
    is_mostly_matched = 2 * sum(chance < _LIKELY for chance in chances) > len(chances) > 1
    # Subtotal can be a level, as in surgery, but then it is also found in neighbouring rows.
    is_level = any(a.label == b.label and b.at == a.at + 1 for a, b in pairwise(family))
    is_doubtful = (
        is_known
        or min(chances) * len(chances) < (_RARE if word and is_ending else _REMOTE)
        or (is_mostly_matched and joint < _RARE / 10)
        or (word in labels.SUBTOTALS and not is_level)
        or (bool(word) and towering.issuperset(family))
    )
    return "unclear" if is_doubtful else "data"
