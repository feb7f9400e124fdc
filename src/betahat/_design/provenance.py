"""Which files went into a tally, so that none goes in twice.

Hashing all of a large file would take half as long as fitting it. So a file is known by a sample
of its bytes and by what the fit learns of it anyway: its first row, its length and its means.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from io import SEEK_END, FileIO
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.moments import Moments
from betahat._design.design import Design
from betahat._design.rows import Rows
from betahat._errors import BetahatError
from betahat._sources.chunk import level_name
from betahat._sources.paths import SMALL_BYTES
from betahat._sources.stream import read_ahead

UNNAMED = ""  # the title of saved rows that came from no file
_EDGE, _SPOT, _SPOTS = 1 << 15, 1 << 10, 64
_BATCH = 32  # files that a thread hashes at a time
_SAME_BALANCE = 2e-13  # well above the rounding of a mean


class FileRecord(NamedTuple):
    title: str  # as the user wrote it; a model file keeps only the name
    rows: int  # read
    used: int
    size: int = 0  # in bytes
    digest: str = ""  # of the bytes; empty if they cannot be read again
    reading: str = ""  # of those and the first row; empty if that depends on a model yet to come
    balance: float = 0.0  # the columns' means over their root mean squares, averaged; 0 if unknown
    first_row: str = ""  # tells apart a workbook's sheets, and partitions; never saved
    sums: Floats | None = None  # of 1, each column and each square, while the file is being read

    @property
    def name(self) -> str:
        return Path(self.title).name


@dataclass
class ModelFile:
    """The file that a model was loaded from, as this model and its updates last saw it."""

    path: Path
    checksum: str
    rows: int  # read, when it was loaded


def chunk_records(rows: Rows, used: int, moments: Moments) -> tuple[FileRecord, ...]:
    """Of the files that a summed chunk is from. Several small ones have no sums of their own."""
    design, chunk = rows.design, rows.chunk
    if not chunk.origins:
        return ()
    titles, sizes = zip(*chunk.origins, strict=True)
    starts = list(accumulate(sizes[:-1], initial=0))
    numbers, labels, _ = design.request
    cells: list[list[Any]] = []
    if chunk.size:
        cells += (chunk.numbers[name][starts].astype(float).tolist() for name in sorted(numbers))
        for name in sorted({*labels} - {*design.required}):
            codes, values = chunk.labels[name]
            cells.append([level_name(values.item(at)) if at >= 0 else None for at in codes[starts]])
    firsts = (
        repr([each[at] for each in cells if each[at] is not None]) for at in range(len(sizes))
    )
    weight = moments.weight.hi
    sums, counts = np.concatenate([[weight], weight * moments.mean.hi, moments.squares()]), [used]
    if len(sizes) > 1:
        sums, counts = sums * np.nan, np.add.reduceat(~rows.skip, starts, dtype=int).tolist()
    return tuple(
        FileRecord(title, size, count, first_row=first, sums=sums)
        for title, size, count, first in zip(titles, sizes, counts, firsts, strict=True)
    )


def joined(before: tuple[FileRecord, ...], after: tuple[FileRecord, ...]) -> tuple[FileRecord, ...]:
    """The records of consecutive rows, with the two ends of a file that they share made one."""
    if before and after:
        a, b = before[-1], after[0]
        if a.title == b.title and a.sums is not None and b.sums is not None:
            first = a if a.rows else b
            both = first._replace(rows=a.rows + b.rows, used=a.used + b.used, sums=a.sums + b.sums)
            return (*before[:-1], both, *after[1:])
    return before + after


def _digests(path: str, size: int | None, first_row: str) -> tuple[int, str, str]:
    """Of a file's first `size` bytes or all: their number, and their hash without and with the
    first row. Those are empty if it is gone.
    """
    try:
        with FileIO(path) as file:
            size = file.seek(0, SEEK_END) if size is None else size
            spans = [(0, size)]
            if size > SMALL_BYTES:
                spots = ((size * at // _SPOTS, _SPOT) for at in range(1, _SPOTS))
                spans = [(0, _EDGE), *spots, (size - _EDGE, _EDGE)]
            digest = sha256(b"%d " % size)
            for start, length in spans:
                file.seek(start)
                digest.update(file.read(length))
    except OSError:
        return 0, "", ""
    of_bytes = digest.hexdigest()[:32]
    digest.update(first_row.encode())
    return size, of_bytes, digest.hexdigest()[:32]


def _balance(design: Design, sums: Floats) -> float:
    if np.isnan(sums[0]):
        return 0.0
    totals, squares = sums[1:].reshape(2, -1)
    fixed = squares > 0
    if design.learnt:  # such columns depend on the other rows
        nodes = ((n for piece in column for n in piece.node.walk()) for column in design.numeric)
        fixed &= [not any(node in design.learnt for node in column) for column in nodes]
    ratios = totals[fixed] / np.sqrt(squares[fixed]) / np.sqrt(sums[0])
    return float(ratios.mean()) if len(ratios) else 0.0


def identified(
    design: Design, records: Sequence[FileRecord], paths: Collection[str]
) -> Iterator[FileRecord]:
    """The records of a finished pass over `paths`, with their digests."""

    def finished(record: FileRecord) -> FileRecord:
        path = record.title if record.title in paths else str(Path(record.title).absolute())
        if record.sums is None or not record.used or path not in paths:
            return record._replace(sums=None)
        size, digest, reading = _digests(path, None, record.first_row)
        if digest and design.formula.responses:
            record = record._replace(reading=reading, balance=_balance(design, record.sums))
        return record._replace(size=size, digest=digest, sums=None)

    batches = (records[at : at + _BATCH] for at in range(0, len(records), _BATCH))
    return chain.from_iterable(read_ahead(lambda batch: list(map(finished, batch)), batches))


def _is_same(a: FileRecord, b: FileRecord) -> bool:
    """Given equal digests. Other rows are used if the missing values were spelt otherwise."""
    if not (a.reading and b.reading):
        return a.rows == b.rows
    is_unknown = a.size <= SMALL_BYTES and not (a.balance and b.balance)
    is_alike = is_unknown or a.used != b.used or abs(a.balance - b.balance) <= _SAME_BALANCE
    return a.rows == b.rows and a.reading == b.reading and is_alike


def repeats(groups: Iterable[Sequence[FileRecord]]) -> Iterator[tuple[FileRecord, FileRecord]]:
    """Each file that an earlier group holds too, after that earlier record."""
    seen: dict[str, list[FileRecord]] = {}
    for group in groups:
        known = [record for record in group if record.digest]
        for record in known:
            yield from (
                (old, record) for old in seen.get(record.digest, ()) if _is_same(old, record)
            )
        for record in known:
            seen.setdefault(record.digest, []).append(record)


def require_new(held: Sequence[FileRecord], added: Sequence[FileRecord]) -> None:
    """Refuse files whose rows a model holds already, or that repeat each other."""
    for old, new in repeats([held, *([record] for record in added)]):
        if old not in held:
            raise BetahatError(
                f"{new.title} is a copy of {old.title}, so those rows would count twice. "
                "Leave one of them out."
            )
        alias = f", under the name {old.name}" * (old.name != new.name)
        raise BetahatError(
            f"{new.title} was already added to this model{alias}, so its rows would count twice. "
            "Leave it out; if the rows really did occur again, pass them as a table or a pipe."
        )
    latest = {record.name: record for record in held if record.digest}
    for new in added:
        earlier = latest.get(new.name)
        if not earlier or earlier.size >= new.size:
            continue
        _, digest, reading = _digests(new.title, earlier.size, new.first_row)
        if earlier.digest == digest and earlier.reading in (reading, ""):
            raise BetahatError(
                f"The first {earlier.rows:,} rows of {new.title} were already added to this model, "
                "before the file grew. Add only the new rows, or fit the whole file afresh."
            )
