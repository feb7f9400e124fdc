"""The rows of a text file as they were written, for copying them to another."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from betahat._sources.table import distinct_names
from betahat._sources.text.blocks import read_regular
from betahat._sources.text.records import Record


class Written:
    """Call it for a frame of all the cells of some rows of a block.

    `block` is empty unless Polars may read it; `records` gives Python's reading.
    """

    def __init__(
        self, block: bytes, sep: str, header: Sequence[str], records: Callable[[], list[Record]]
    ) -> None:
        self._block, self._sep, self._header, self._records = block, sep, header, records

    @cached_property
    def _frame(self) -> Any:
        import polars as pl

        names = distinct_names(self._header)
        as_text = dict.fromkeys(range(len(names)), False)
        if (frame := read_regular(self._block, self._sep, len(names), as_text)) is not None:
            return frame.rename(lambda at: names[int(at)])
        written = [[cell or None for cell in row.cells] for row in self._records()]
        return pl.DataFrame(written, dict.fromkeys(names, pl.String), orient="row")

    def __call__(self, rows: slice) -> Any:
        return self._frame[rows]
