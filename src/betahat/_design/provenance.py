"""Which files went into a fit, so that none goes in twice.

Hashing all of a large file would take half as long as fitting it. So a file is known by a sample
of its bytes and by what the fit learns of it anyway: its first row, its length and its means.
Short hashes of ever longer beginnings, its marks, show whether it grew out of another file, even
when both files are gone. Bytes say nothing of a Parquet file that was written again, or of a copy
in another format, so the values in its opening rows are hashed too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from io import SEEK_END, FileIO
from itertools import chain, count, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from betahat._core import tolerances
from betahat._core.dd import Floats
from betahat._core.moments import CentredMoments
from betahat._design.design import Design
from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk, level_name
from betahat._sources.files.paths import SMALL_BYTES
from betahat._threads import map_ahead

UNNAMED = ""  # the title of saved rows that came from no file
# A large file is sampled by _EDGE bytes at each end, and by _SPOT bytes at each of the points that
# divide it into _SPOTS equal parts.
_EDGE, _SPOT, _SPOTS = 1 << 15, 1 << 10, 64
# A mark has too few hexadecimal digits for a model file to reveal what the bytes were.
_MARK_DIGITS = 4
_BATCH = 32  # files that a thread hashes at a time
_OPENING_ROWS, _OPENING_RESPONSES = 200, 8  # the most rows, and the distinct responses they need
# Two files may have fewer rows than this in common by chance.
_FEWEST_ROWS = 3
# A file is compared with this many earlier ones for each clue, so the time is linear in the files.
_MOST_COMPARED = 16


class FileRecord(NamedTuple):
    """What a model remembers of one file that it was fitted to."""

    title: str  # as the user wrote it; a model file keeps only the name
    rows: int  # that were read, whether or not they were used
    used: int  # 0 if it is not known, as for a group of several files
    size: int = 0  # in bytes
    digest: str = ""  # a hash of the sampled bytes; empty if they cannot be read again
    reading: str = ""  # a hash of those and the first row; empty if no response is chosen yet
    balance: float = 0.0  # the columns' means over their root mean squares, averaged; 0 if unknown
    marks: str = ""  # of the first row and ever longer beginnings; empty if unknown or very short
    group: tuple[tuple[str, str], ...] = ()  # (column, level), if only such rows were used
    opening: str = ""  # the hash of its first rows; empty if those could match by chance
    # These cells, by column, tell apart a workbook's sheets, and partitions. They are never saved.
    first_row: tuple[tuple[str, Any], ...] = ()
    sums: Floats | None = None  # of 1, each column and each square, while the file is being read

    @property
    def name(self) -> str:
        return Path(self.title).name

    @property
    def beginning(self) -> str:
        """A short hash that a file shares with its copies and, if it has marks, its grown ones."""
        return self.marks[:_MARK_DIGITS] or self.reading


@dataclass
class ModelFile:
    """The file that a model was loaded from, as this model and its updates last saw it."""

    path: Path
    checksum: str
    rows: int  # read, when it was loaded


def chunk_records(
    design: Design, chunk: Chunk, used: int, blocks: Sequence[CentredMoments] = ()
) -> tuple[FileRecord, ...]:
    """The record of the file that a chunk is from, if it is from one.

    `blocks` are the moments of each block of responses, which all begin with the same predictors.
    """
    if not chunk.file:
        return ()
    start = _start_of(design, chunk)
    cells = tuple((name, each[0]) for name, each in start.items() if each and each[0] is not None)
    sums, p = np.full(1, np.nan), len(design.products)
    if sum(len(own.mean.hi) - p for own in blocks) == len(design.targets) and blocks:
        tables = [np.array([own.weight.hi * own.mean.hi, own.squares()]) for own in blocks]
        columns = np.hstack([tables[0][:, :p], *(table[:, p:] for table in tables)])
        sums = np.append(blocks[0].weight.hi, columns)
    opening = _opening(design, start)
    return (FileRecord(chunk.file, chunk.size, used, opening=opening, first_row=cells, sums=sums),)


def _start_of(design: Design, chunk: Chunk) -> dict[str, list[Any]]:
    """The first rows of the columns that define the model, in the order of their names."""
    (numbers, labels, _), rows = design.request, slice(_OPENING_ROWS)
    start = {name: chunk.numbers[name][rows].astype(float).tolist() for name in sorted(numbers)}
    for name in sorted({*labels} - {*design.required}):
        codes, values = chunk.labels[name]
        levels = [level_name(values.item(at)) if at >= 0 else None for at in codes[rows].tolist()]
        start[name if name not in start else f"C({name})"] = levels
    return start


def _opening(design: Design, start: dict[str, list[Any]]) -> str:
    """A hash of the first rows, or "" if they are so alike that they could match by chance.

    It stops at the row that brings the response to `_OPENING_RESPONSES` distinct values. That row
    does not depend on what follows it, so a file keeps its hash when it grows.
    """
    responses = (name for y in design.formula.responses for name in y.columns() if name in start)
    seen = set()
    for row, value in enumerate(start.get(min(responses, default=""), ()), 1):
        seen.add(repr(value))
        if len(seen) == _OPENING_RESPONSES:
            return sha256(repr([each[:row] for each in start.values()]).encode()).hexdigest()[:16]
    return ""


class _Indexed(tuple[FileRecord, ...]):
    """Records with their clues, so that an update need not look at each earlier file.

    A model shares the set with its updates. It may then hold too many clues, which is harmless.
    """

    clues: set[str]


def _clues(records: Iterable[FileRecord]) -> Iterator[str]:
    """Two files can only share rows if they share one of these."""
    for each in records:
        yield from filter(None, (each.digest, each.opening, each.beginning, each.name))


def joined(before: tuple[FileRecord, ...], after: tuple[FileRecord, ...]) -> tuple[FileRecord, ...]:
    """The records of two consecutive runs of rows. A file that spans both gets one record."""
    if before and after:
        a, b = before[-1], after[0]
        if a.title == b.title and a.sums is not None and b.sums is not None:
            first = a if a.rows else b
            whole = first._replace(rows=a.rows + b.rows, used=a.used + b.used, sums=a.sums + b.sums)
            return (*before[:-1], whole, *after[1:])
    both = _Indexed(before + after)
    both.clues = before.clues if isinstance(before, _Indexed) else set(_clues(before))
    both.clues.update(_clues(after))
    return both


class Fingerprint(NamedTuple):
    """Hashes of a file's bytes."""

    size: int
    sample: Any  # the state of the hash, which can be carried on
    spots: list[bytes]  # of the bytes before each mark

    @staticmethod
    def of(path: str, size: int | None = None) -> Fingerprint | None:
        """Of a file's first `size` bytes, or of all. None if it is gone."""

        def read(start: int, stop: int) -> bytes:
            file.seek(start)
            return file.read(stop - start)

        try:
            with FileIO(path) as file:
                size = file.seek(0, SEEK_END) if size is None else size
                spans = [(0, size)]
                if size > SMALL_BYTES:
                    starts = (size * at // _SPOTS for at in range(1, _SPOTS))
                    spans = [(0, _EDGE), *((at, at + _SPOT) for at in starts), (size - _EDGE, size)]
                sample = sha256(b"%d " % size + b"".join(read(*span) for span in spans))
                header = read(0, min(size, _EDGE)).find(b"\n") + 1
                spots = [sha256(read(*span)).digest() for span in _marked_spans(header, size)]
        except OSError:
            return None
        return Fingerprint(size, sample, spots)

    @property
    def digest(self) -> str:
        return self.sample.hexdigest()[:32]

    def reading(self, record: FileRecord) -> str:
        sample = self.sample.copy()
        sample.update(_first_row(record))
        return sample.hexdigest()[:32]

    def marks(self, record: FileRecord) -> str:
        running, marks = sha256(_first_row(record)), ""
        for spot in self.spots:
            running.update(spot)
            marks += running.hexdigest()[:_MARK_DIGITS]
        return marks


def _first_row(record: FileRecord) -> bytes:
    return repr([cell for _, cell in record.first_row]).encode()


def _marked_spans(header: int, size: int) -> Iterator[tuple[int, int]]:
    """The bytes before each mark, which lie 128, 160, 192, 224, 256, 320... past the header.

    The places do not depend on the size, and the last is at least four fifths of the way through.
    """
    places = (
        header + (quarters << doublings) for doublings in count(5) for quarters in range(4, 8)
    )
    for last, place in pairwise([0, *takewhile(lambda place: place <= size, places)]):
        yield max(last, place - _SPOT), place


def _balance(design: Design, sums: Floats) -> float:
    """One number for a file's values: the average over its columns of mean / root mean square.

    Each ratio is free of units and lies between -1 and 1, so one tolerance suits all data. Learnt
    columns, such as those of poly(), are left out, as they depend on the other files too.
    """
    if np.isnan(sums[0]):
        return 0.0
    totals, squares = sums[1:].reshape(2, -1)
    comparable = squares > 0
    if design.learnt:
        nodes = ((n for piece in column for n in piece.node.walk()) for column in design.numeric)
        comparable &= [not any(node in design.learnt for node in column) for column in nodes]
    ratios = totals[comparable] / np.sqrt(squares[comparable]) / np.sqrt(sums[0])
    return float(ratios.mean()) if len(ratios) else 0.0


def identified(
    design: Design,
    records: Sequence[FileRecord],
    paths: Collection[str],
    fingerprint: Callable[[str], Fingerprint | None],
) -> Iterator[FileRecord]:
    """The records of a finished pass over `paths`, with their digests."""

    def finished(record: FileRecord) -> FileRecord:
        path = record.title if record.title in paths else str(Path(record.title).absolute())
        sums, record = record.sums, record._replace(sums=None)
        if sums is None or not record.used or path not in paths or not (found := fingerprint(path)):
            return record
        record = record._replace(size=found.size, digest=found.digest)
        if not design.formula.responses:
            return record
        reading, marks = found.reading(record), found.marks(record)
        return record._replace(reading=reading, marks=marks, balance=_balance(design, sums))

    batches = (records[at : at + _BATCH] for at in range(0, len(records), _BATCH))
    return chain.from_iterable(map_ahead(lambda batch: list(map(finished, batch)), batches))


def _have_same_means(a: FileRecord, b: FileRecord) -> bool:
    """Whether two files' means agree, or cannot be compared and so show no difference.

    They cannot be if different rows were used, as when missing values were spelt in different ways.
    """
    can_compare = a.balance and b.balance and a.used == b.used
    return not can_compare or abs(a.balance - b.balance) <= tolerances.SAME_FILE_MEANS


def _is_copy(a: FileRecord, b: FileRecord) -> bool:
    """Whether two files have the same bytes and, as far as is known, gave the same values."""
    if (a.digest, a.rows) != (b.digest, b.rows):
        return False
    if not (a.reading and b.reading):
        return True
    return a.reading == b.reading and _have_same_means(a, b)


def _is_beginning(short: FileRecord, long: FileRecord) -> bool:
    """Whether `long` is the file `short` with more rows added at its end."""
    if not (0 < short.size < long.size and short.rows < long.rows):
        return False
    if short.marks and long.marks:
        return long.marks.startswith(short.marks)
    # Without marks only the longer file itself can tell, if it is still there.
    if (short.rows < _FEWEST_ROWS and short.name != long.name) or not Path(long.title).is_file():
        return False
    start = Fingerprint.of(long.title, short.size)
    if start is None or start.digest != short.digest:
        return False
    if long.first_row and short.reading not in ("", start.reading(long)):
        return False
    whole = Fingerprint.of(long.title, long.size)
    return whole is not None and whole.digest == long.digest


def _share_rows(a: FileRecord, b: FileRecord) -> bool:
    """Whether two records count some rows twice.

    They do if they are of one file, or of a file and its beginning, unless they used different
    groups of its rows.
    """
    if any(dict(b.group).get(column, level) != level for column, level in a.group):
        return False
    if a.opening == b.opening != "" and (a.rows != b.rows or _have_same_means(a, b)):
        return True
    return _is_copy(a, b) or _is_beginning(a, b) or _is_beginning(b, a)


def repeats(parts: Iterable[Sequence[FileRecord]]) -> Iterator[tuple[FileRecord, FileRecord]]:
    """Each pair (earlier, later) of records from different parts that have rows in common."""
    seen: defaultdict[object, list[FileRecord]] = defaultdict(list)

    def likenesses(record: FileRecord) -> Iterator[list[FileRecord]]:
        """For each of the record's clues, the list of the earlier records that have it too."""
        keys = (
            record.digest,
            record.opening,
            record.beginning,
            (record.beginning, record.group),
            ("name", record.name),
            "any",
        )
        return (seen[key] for key in keys)

    for part in parts:
        known = [record for record in part if record.digest]
        for record in known if seen else ():
            alike = {id(old): old for each in likenesses(record) for old in each[-_MOST_COMPARED:]}
            yield from ((old, record) for old in alike.values() if _share_rows(old, record))
        for record in known:
            for each in likenesses(record):
                each.append(record)


def require_distinct(files: Sequence[FileRecord]) -> None:
    """Refuse to read together a file and its copy, grown or not."""
    for pair in repeats([record] for record in files if record.rows >= _FEWEST_ROWS):
        short, long = sorted(pair, key=lambda record: record.rows)
        likeness = "is a copy of" if short.rows == long.rows else "begins with the rows of"
        raise BetahatError(
            f"{long.title} {likeness} {short.title}, so those rows would count twice. Leave one "
            "of them out; if the rows really did occur again, pass them as a table or a pipe."
        )


def require_new(held: Sequence[FileRecord], added: Sequence[FileRecord]) -> None:
    """Refuse files whose rows a model holds already."""
    if isinstance(held, _Indexed) and held.clues.isdisjoint(_clues(added)):
        held = held[-_MOST_COMPARED:]  # all that `repeats` would compare
    for old, new in repeats([held, added]):
        what = f"{new.title} was"
        remedy = "Leave it out; if the rows really did occur again, pass them as a table or a pipe."
        if old.rows < new.rows:
            what = f"The first {old.rows:,} rows of {new.title} were"
            remedy = "The file has grown: add only the new rows, or fit the whole file afresh."
        if old.group:
            levels = " and ".join(f"{column} = {level!r}" for column, level in old.group)
            what = f"Rows of {new.title} with {levels} were"
            remedy = "Add only new rows, or merge this fit with those of other groups."
        alias = f", under the name {old.name}" * (old.name != new.name)
        raise BetahatError(
            f"{what} already added to this model{alias}, so those rows would count twice. {remedy}"
        )
