"""The rows of several sources, one after another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from betahat._sources.chunk import Chunk, ColumnType, Part, Request, RowSelection, Source
from betahat._sources.table import pandas_table


def _moved(part: Part, start: int) -> Chunk:
    chunk = part()
    return replace(chunk, start=start + chunk.start)


class Chain(Source):
    def __init__(self, links: Sequence[tuple[Source, int]]) -> None:
        """Each link is a source that can be read again, and its exact number of rows."""
        self.links: list[tuple[Source, int]] = []
        for source, rows in links:
            self.links += source.links if isinstance(source, Chain) else [(source, rows)]
        sources = [source for source, _ in self.links]
        shared = set.intersection(*(set(source.names) for source, _ in links))
        self.names = [name for name in sources[0].names if name in shared]
        self.rows = sum(rows for _, rows in self.links)
        self.in_memory = all(source.in_memory for source in sources)
        self.paths = [path for source in sources for path in source.paths]

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return all(source.keeps_order for source, _ in self.links)

    def column_type(self, name: str) -> ColumnType:
        return self.links[0][0].column_type(name)

    def parts(self, request: Request) -> Iterator[Part]:
        starts = accumulate((rows for _, rows in self.links), initial=0)
        for (source, _), start in zip(self.links, starts, strict=False):
            yield from (partial(_moved, part, start) for part in source.parts(request))

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        if rows is not None:
            frames = [source.table({}, slice(None)) for source, _ in self.links]
            if all(hasattr(frame, "index") for frame in frames):
                first, *others = (frame.index for frame in frames)
                return pandas_table(columns, first.append(others)[rows])
        return self.links[0][0].table(columns)
