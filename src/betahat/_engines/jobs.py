"""What a worker of a cluster does with a partition, and what it sends back."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._engines.threads import merge_in_order
from betahat._errors import BetahatError
from betahat._sources.cells.style import Style
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.chunk import CellOptions, Chunk, Request
from betahat._sources.frames.tables import as_table
from betahat._sources.table import Table

Reader = Callable[[Any, Request], Iterable[Table]]  # of one partition


def table_of(frame: Any) -> Table:
    table = as_table(frame)
    if table is None:
        raise BetahatError(f"Cannot read partitions of type {type(frame).__name__}. Use pandas.")
    return table


@dataclass(frozen=True)
class FrameReader:
    """Reads a partition that is a series of frames, with the styles chosen for the whole."""

    styles: Mapping[str, Style]
    options: CellOptions

    def __call__(self, frames: Iterable[Any], request: Request) -> Iterator[Table]:
        for table in map(table_of, frames):
            table.options = self.options
            for name in self.styles.keys() & set(request.numbers):
                if isinstance(column := table.column(name), TextColumn):
                    column.style = self.styles[name]
            yield table


class Share(NamedTuple):
    """What consecutive partitions gave."""

    rows: int = 0
    values: tuple[Any, ...] = ()  # one for each chunk; at most one in a fold
    fault: BetahatError | None = None  # returned, since an engine would log, retry and wrap it
    sizes: tuple[tuple[int, int], ...] = ()  # each partition's index, and its rows

    def checked(self) -> Share:
        if self.fault:
            raise self.fault
        return self


def _place(partition: int | None, table: Table, before: int, row: int) -> str:
    which = "its partition" if partition is None else f"partition {partition}"
    label = "" if table.index is None else f" (index {table.index[row]})"
    return f"row {before + row} (counting from 0) of {which}{label}"


@dataclass(frozen=True)
class Job:
    """One pass over the rows.

    A worker does not know how many rows come before its partition, so there a chunk's `start`
    counts from the top of the partition, unless `starts` gives that number for each partition.
    """

    read: Reader
    request: Request
    function: Callable[[Chunk], Any]
    merge: Callable[[Any, Any], Any] | None = None
    starts: Mapping[int | None, int] = field(default_factory=dict)

    def _results(self, index: int | None, partition: Any, sizes: list[int]) -> Iterator[Any]:
        done = 0
        for table in self.read(partition, self.request):
            table.start = self.starts.get(index, 0) + done
            table.locate = table.locate or partial(_place, index, table, done)
            done += table.rows
            sizes.append(table.rows)
            for part in table.parts(self.request) if table.rows or table.notes else ():
                with np.errstate(all="ignore"):
                    result = self.function(part())
                yield result

    def _merged(self, values: Iterable[Any]) -> tuple[Any, ...]:
        if self.merge is None:
            return tuple(values)
        merged = merge_in_order(values, self.merge)
        return () if merged is None else (merged,)

    def share(self, index: int, partition: Any) -> Share:
        sizes: list[int] = []
        try:
            values = self._merged(self._results(index, partition, sizes))
        except BetahatError as fault:
            return Share(fault=fault.with_traceback(None))
        return Share(sum(sizes), values, sizes=((index, sum(sizes)),))

    def join(self, first: Share, second: Share) -> Share:
        if first.fault or second.fault:
            return first if first.fault else second
        try:
            values = self._merged(first.values + second.values)
            return Share(first.rows + second.rows, values, sizes=first.sizes + second.sizes)
        except BetahatError as fault:
            return Share(fault=fault.with_traceback(None))

    def outputs(self, index: int | None, partition: Any, count: int) -> Floats:
        """Outputs x rows, for a function that gives that for each chunk."""
        return np.concatenate([np.empty((count, 0)), *self._results(index, partition, [])], axis=1)


def _version() -> str:
    return sys.modules["betahat"].__version__


def pack(job: Job) -> bytes:
    """A job as bytes, which an engine sends once and does not search for tasks of its own."""
    # Both engines bring a pickler that also takes lambdas and local functions.
    pickler = sys.modules.get("cloudpickle") or sys.modules["pyspark.cloudpickle"]
    return pickle.dumps((_version(), pickler.dumps(job)))


@lru_cache(maxsize=2)
def unpack(packed: bytes) -> Job:
    version, job = pickle.loads(packed)
    if version != _version():
        raise BetahatError(
            f"A worker has betahat {_version()}, but this is {version}. Install the same on all."
        )
    return pickle.loads(job)
