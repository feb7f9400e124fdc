"""Types for the cells of text files that are copied to Parquet, where a column has one type.

A column that is only copied becomes numbers only if that loses nothing: 007, 1.10, 1E5 and 20-digit
ids stay text.
"""

from pathlib import Path
from typing import Any

import numpy as np

from betahat._sources.cells.numerals import POINT_OR_THOUSAND
from betahat._sources.cells.style import MISSING
from betahat._sources.chunk import Chunk, Source
from betahat._sources.files.source import Files
from betahat._sources.files.stats_files import READERS

_WHOLE, _FRACTIONS, _AS_READ = range(3)
_MOST_RESTARTS = 3
_TYPED_FORMATS = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_CODE = r"^(?:[+-]?0[0-9]|\+|-?[0-9]{16,}$|[0-9]+[eE][0-9]+$)|\.[0-9]+0$|[1-9][0-9.]{18}"
_NOT_NUMERALS = r"^\s*(?i:true|false|t|f|yes|no)\s*$|:"  # though a model reads them as numbers


class TooNarrow(Exception):
    """A late cell does not fit its column's type. That is now wider, so start the copy again."""


def _is_typed(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(8).startswith(_TYPED_FORMATS) or Path(path).suffix.lower() in READERS


class Retyper:
    def __init__(self, source: Source) -> None:
        self._source, self._restarts = source, 0
        self._is_typed = any(map(_is_typed, source.paths[:1]))
        may_group = isinstance(source, Files) and source.may_group_by_points()
        self._codes = f"{_CODE}|^{POINT_OR_THOUSAND}$" if may_group else _CODE
        self._steps: dict[str, int] = {}
        self._inputs: dict[str, bool] = {}

    def _is_input(self, cells: Any, chunk: Chunk) -> bool:
        """Whether a column is written as the numbers that the model read, such as 12 for $12."""
        name = cells.name
        if name not in self._inputs:
            self._inputs[name] = (
                name in chunk.numbers
                and name not in chunk.labels
                and self._source.column_type(name).kind == "number"
                and name not in chunk.remainders
                and not cells.str.contains(_NOT_NUMERALS).any()
            )
        return self._inputs[name]

    def _converted(self, cells: Any, step: int, chunk: Chunk) -> Any:
        """None if some cell does not fit."""
        import polars as pl

        name, read = cells.name, None
        if self._is_input(cells, chunk):
            read = pl.Series(name, np.asarray(chunk.numbers[name], float), nan_to_null=True)
        if step == _AS_READ:
            return cells if read is None else read
        kind = pl.Int64 if step == _WHOLE else pl.Float64
        for part in cells.head(20), cells:  # most that fail do so at once
            numbers = part.cast(kind, strict=False)
            gaps = numbers.null_count() > part.null_count()
            if gaps and not part.filter(numbers.is_null()).is_in(MISSING).all():
                return None
        if step == _WHOLE and not (numbers.cast(pl.String) == cells).all():
            return None
        if read is not None:  # the file's own marks and missing values come first
            return numbers if numbers.cast(pl.Float64).fill_nan(None).equals(read) else None
        is_changed = step != _WHOLE and cells.str.contains(self._codes).any()
        return None if is_changed or numbers.is_infinite().any() else numbers

    def _column(self, cells: Any, chunk: Chunk) -> tuple[Any, bool]:
        can_restart = self._source.rereadable and self._restarts <= _MOST_RESTARTS
        promised = self._steps.get(cells.name)
        step = (promised or _WHOLE) if can_restart else _AS_READ
        while (column := self._converted(cells, step, chunk)) is None:
            step += 1
        self._steps[cells.name] = step
        return column, promised in (None, step)

    def __call__(self, cells: Any, chunk: Chunk) -> Any:
        """Call it for each chunk in order."""
        import polars as pl

        if self._is_typed or any(kind != pl.String for kind in cells.dtypes):
            return cells
        columns, fits = zip(*(self._column(column, chunk) for column in cells), strict=True)
        if not all(fits):
            self._restarts += 1
            if self._restarts > _MOST_RESTARTS:
                self._steps.clear()
            raise TooNarrow
        return pl.DataFrame(columns)
