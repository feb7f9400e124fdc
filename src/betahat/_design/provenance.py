"""Which files went into a tally, so that none goes in twice.

Hashing all of a large file would take half as long as fitting it. So a file is known by a sample
of its bytes and by what the fit learns of it anyway: its first row, its length and its means.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.moments import Moments
from betahat._design.design import Design
from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk, level_name

UNNAMED = ""  # the title of saved rows that came from no file
_WHOLE = 1 << 19  # bytes; a file up to this size is hashed whole
_EDGE, _SPOT, _SPOTS = 1 << 15, 1 << 10, 64
_SAME_BALANCE = 2e-13  # well above the rounding of a mean


class FileRecord(NamedTuple):
    title: str  # as the user wrote it; a model file keeps only the name
    rows: int  # read
    used: int
    size: int = 0  # in bytes
    digest: str = ""  # of the bytes; empty if they cannot be read again
    reading: str = ""  # of those and the first row; empty if that depends on a model yet to come
    balance: float = 0.0  # the columns' means over their root mean squares, averaged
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


def chunk_record(design: Design, chunk: Chunk, used: int, moments: Moments) -> FileRecord:
    numbers, labels, _ = design.request
    cells: list[object] = []
    if chunk.size:
        cells += (float(chunk.numbers[name][0]) for name in sorted(numbers))
        for codes, values in (
            chunk.labels[name] for name in sorted({*labels} - {*design.required})
        ):
            cells += map(level_name, values[codes[:1][codes[:1] >= 0]].tolist())
    weight = moments.weight.hi
    sums = np.concatenate([[weight], weight * moments.mean.hi, moments.squares()])
    return FileRecord(chunk.origin, chunk.size, used, first_row=repr(cells), sums=sums)


def joined(before: tuple[FileRecord, ...], after: tuple[FileRecord, ...]) -> tuple[FileRecord, ...]:
    """The records of consecutive rows, with the two ends of a file that they share made one."""
    if before and after:
        a, b = before[-1], after[0]
        if a.title == b.title and a.sums is not None and b.sums is not None:
            first = a if a.rows else b
            both = first._replace(rows=a.rows + b.rows, used=a.used + b.used, sums=a.sums + b.sums)
            return (*before[:-1], both, *after[1:])
    return before + after


def _digests(path: Path, size: int, first_row: str) -> tuple[str, str]:
    """Of the first `size` bytes of a file, without and with its first row; empty if it is gone."""
    spans = [(0, size)]
    if size > _WHOLE:
        spots = ((size * at // _SPOTS, _SPOT) for at in range(1, _SPOTS))
        spans = [(0, _EDGE), *spots, (size - _EDGE, _EDGE)]
    digest = sha256(b"%d " % size)
    try:
        with path.open("rb", buffering=0) as file:
            for start, length in spans:
                file.seek(start)
                digest.update(file.read(length))
    except OSError:
        return "", ""
    of_bytes = digest.hexdigest()[:32]
    digest.update(first_row.encode())
    return of_bytes, digest.hexdigest()[:32]


def _balance(design: Design, sums: Floats) -> float:
    totals, squares = sums[1:].reshape(2, -1)
    fixed = squares > 0
    if design.learnt:  # such columns depend on the other rows
        nodes = ((n for piece in column for n in piece.node.walk()) for column in design.numeric)
        fixed &= [not any(node in design.learnt for node in column) for column in nodes]
    ratios = totals[fixed] / np.sqrt(squares[fixed]) / np.sqrt(sums[0])
    return float(ratios.mean()) if len(ratios) else 0.0


def identified(
    design: Design, records: Iterable[FileRecord], paths: Collection[str]
) -> Iterator[FileRecord]:
    """The records of a finished pass over `paths`, with their digests."""
    for record in records:
        path = Path(record.title).absolute()
        if record.sums is not None and record.used and str(path) in paths and path.exists():
            size = path.stat().st_size
            digest, reading = _digests(path, size, record.first_row)
            if design.formula.responses:
                record = record._replace(reading=reading, balance=_balance(design, record.sums))
            record = record._replace(size=size, digest=digest)
        yield record._replace(sums=None)


def _is_same(a: FileRecord, b: FileRecord) -> bool:
    """Given equal digests. Other rows are used if the missing values were spelt otherwise."""
    if not (a.reading and b.reading):
        return a.rows == b.rows
    is_alike = a.used != b.used or abs(a.balance - b.balance) <= _SAME_BALANCE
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
        digest, reading = _digests(Path(new.title), earlier.size, new.first_row)
        if earlier.digest == digest and earlier.reading in (reading, ""):
            raise BetahatError(
                f"The first {earlier.rows:,} rows of {new.title} were already added to this model, "
                "before the file grew. Add only the new rows, or fit the whole file afresh."
            )
