"""Rows that are spread over the workers of a cluster: what every such engine has in common."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from betahat._engines.jobs import FrameReader, Job, Reader, Share
from betahat._engines.progress import Bar
from betahat._errors import BetahatError
from betahat._sources.cells.style import Style
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.chunk import Chunk, ColumnType, Part, Precedent, Request, Source
from betahat._sources.table import Table, require_columns

T = TypeVar("T")

SAMPLE_ROWS = 1000


def not_installed(where: str) -> BetahatError:
    return BetahatError(f"{where} cannot import betahat. Install the same version there.")


def _portable(chunk: Chunk) -> Chunk:
    """Without `locate`, which would bring its whole partition along."""
    return replace(chunk, locate=None)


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

    def fold(
        self,
        request: Request,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        numbered: bool = False,
    ) -> T | None:
        """The merged value; None if there are no rows."""
        starts: dict[int | None, int] = {}
        if numbered:  # One column is enough to count the rows by.
            one = Request(request.numbers[:1])
            sizes = dict(self.reduce(Job(self.reader(one), one, bool, max)).checked().sizes)
            starts.update(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        share = self.reduce(Job(self.reader(request), request, function, merge, starts))
        return next(iter(share.checked().values), None)

    def map_chunks(
        self, request: Request, function: Callable[[Chunk], T]
    ) -> Generator[T, None, None]:
        job = Job(self.reader(request), request, function)
        with closing(self.shares(job)) as shares, Bar(self) as bar:
            for share in map(Share.checked, shares):
                bar.advance(share.rows)
                yield from share.values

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
