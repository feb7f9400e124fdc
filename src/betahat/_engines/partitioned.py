"""Rows that are spread over the workers of a cluster: what every such engine has in common."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any, TypeVar

from betahat._core.dd import Floats
from betahat._engines.jobs import FrameReader, Job, Reader, Share, UncountedError, resplit
from betahat._engines.progress import Bar
from betahat._errors import BetahatError
from betahat._sources.cells.style import Style
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.chunk import Chunk, ColumnType, Part, Precedent, Request, Source
from betahat._sources.table import Table, require_columns

T = TypeVar("T")

SAMPLE_ROWS = 1000


def _values(share: Share) -> tuple[Any, ...]:
    if share.fault:
        raise share.fault
    return share.values


def not_installed(where: str) -> BetahatError:
    return BetahatError(f"{where} cannot import betahat. Install the same version there.")


def _portable(chunk: Chunk) -> Chunk:
    kept = ("size", "numbers", "labels", "remainders", "origins", "spellings", "notes")
    return Chunk(**{name: getattr(chunk, name) for name in kept})


class Partitioned(Source):
    @abstractmethod
    def reader(self, request: Request) -> Reader:
        """What turns a partition into tables, on a worker."""

    @abstractmethod
    def reduce(self, job: Job) -> Share:
        """The shares of all partitions, joined in order on the workers."""

    @abstractmethod
    def shares(self, job: Job) -> Generator[Share, None, None]:
        """The share of each partition, in order."""

    def _counted(self, job: Job) -> Job:
        # The same request, because the columns read can change how an engine splits the rows.
        share = self.reduce(replace(job, function=attrgetter("size"), merge=max))
        _values(share)
        return replace(job, starts=(0, *accumulate(share.lengths)))

    def fold(
        self, request: Request, function: Callable[[Chunk], T], merge: Callable[[T, T], T]
    ) -> T | None:
        """The merged value; None if there are no rows."""
        job = Job(self.reader(request), request, function, merge)
        share = self.reduce(job)
        if isinstance(share.fault, UncountedError):
            share = self.reduce(job := self._counted(job))
            if not share.fault and job.starts != (0, *accumulate(share.lengths)):
                raise resplit()
        return next(iter(_values(share)), None)

    def map_chunks(
        self, request: Request, function: Callable[[Chunk], T]
    ) -> Generator[T, None, None]:
        job, given = Job(self.reader(request), request, function), 0
        try:
            for value in self._in_order(job):
                yield value
                given += 1
        except UncountedError:
            for position, value in enumerate(self._in_order(self._counted(job))):
                if position >= given:
                    yield value

    def _in_order(self, job: Job) -> Iterator[Any]:
        done = 0
        with closing(self.shares(job)) as shares, Bar(self) as bar:
            for index, share in enumerate(shares):
                values = _values(share)
                if job.starts is not None and job.starts[index] != done:
                    raise resplit()
                done += sum(share.lengths)
                bar.advance(sum(share.lengths))
                yield from values

    def parts(self, request: Request) -> Iterator[Part]:
        """Bring the rows here, for work that is not a fold."""
        start = 0
        for chunk in self.map_chunks(request, _portable):
            yield partial(replace, chunk, start=start)
            start += chunk.size


class PartitionedFrame(Partitioned):
    """Each column's type is decided once, here, so that all partitions are read alike."""

    title: str

    def __init__(self, frame: Any, precedent: Precedent | None) -> None:
        self.frame, self.options = frame, (precedent or Precedent()).options
        self.names = list(map(str, frame.columns))
        self._types: dict[str, ColumnType] = {}
        self._styles: dict[str, Style] = {}

    @abstractmethod
    def declared(self, name: str) -> Table:
        """A table without rows that has the column."""

    @abstractmethod
    def sample(self, name: str) -> Table:
        """A table of the column's first cells that are not missing."""

    @abstractmethod
    def lazy_outputs(self, job: Job, names: Sequence[str], flags: Sequence[str]) -> Any:
        """The engine's own lazy column, or columns, of per-row outputs."""

    def row_outputs(
        self,
        request: Request,
        function: Callable[[Chunk], Floats],
        names: Sequence[str],
        flags: Sequence[str],
    ) -> Any:
        return self.lazy_outputs(
            Job(self.reader(request), request, function, starts=()), names, flags
        )

    def column_type(self, name: str) -> ColumnType:
        if name not in self._types:
            require_columns([name], self.names, self.title)
            table = self.declared(name)
            if isinstance(table.column(name), TextColumn):  # text may hold numbers
                table = self.sample(name)
                if isinstance(column := table.column(name), TextColumn) and table.rows:
                    self._styles[name] = column.style
            self._types[name] = table.column_type(name)
        return self._types[name]

    def reader(self, request: Request) -> Reader:
        for name in request.numbers:
            self.column_type(name)
        require_columns(request.labels, self.names, self.title)
        return FrameReader(self._styles, self.options)


def columns_of(request: Request) -> list[str]:
    return list(dict.fromkeys(request.numbers + request.labels))
