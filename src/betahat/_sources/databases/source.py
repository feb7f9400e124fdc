"""The rows of a query, which is run again for each pass."""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from betahat._core.tolerances import SAME_QUERY_SUMS
from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.columns import NUMBER
from betahat._sources.databases import cells
from betahat._sources.databases.connections import DUCKDB, POSTGRESQL, SQLITE
from betahat._sources.databases.query import Query
from betahat._sources.forks import require_polars
from betahat._sources.frames.tables import from_polars
from betahat._sources.stream import Stream, common_type
from betahat._sources.table import Table, distinct_names, require_columns

_TITLE = "the query"
_SAMPLE_ROWS = 1000
_BATCH_ROWS, _BATCH_CELLS = 1 << 17, 1 << 23
_SQLITE_BATCH_CELLS = 1 << 18  # Each is a Python object on its way.
_ORDER_BY = re.compile(r"order\s+by\s((?:[^()]|\([^()]*\))*?)(?:\s(?:limit|offset)\s.*)?\Z", re.S)
_AROUND_KEY = re.compile(r'\w+\.|"|\s(asc|desc|nulls|first|last)\b')
# The steps of DuckDB's plans that pass rows on as they come. Those in the set need little memory.
_KEEPS_ORDER = re.compile(r"PROJECTION|FILTER|UNION|RANGE|.*_SCAN|(READ|STREAMING)_.*").fullmatch
_TABLE_SCAN = {"PROJECTION", "FILTER", "SEQ_SCAN"}
_dot = partial(np.einsum, "i,i")  # BLAS would start threads, which compete with the database's.


class QueryRows(Stream):
    """The query is only ever run inside another, where a statement that writes is not valid."""

    def __init__(self, query: Query) -> None:
        require_polars(_TITLE)
        self._text, self._database, self.options = f"{query.text}\n", query.database, query.cells
        self._engine = query.database.engine
        self.paths = [str(query.database.path)] if query.database.path else []
        self._steps: set[str] = set()
        self._types: dict[str, ColumnType | None] = {}
        self._sums: dict[int, Any] = {}  # of each column that has been read to its end
        self._has_moved = False
        with self._database.connected() as database:
            with database.run(f"SELECT * FROM ({self._text}) AS q LIMIT 0") as result:
                if self._engine == SQLITE:  # It numbers the repeats of a name, as in id:1.
                    self.names = [re.sub(r":\d+$", "", name) for name, *_ in result.description]
                    self._kinds = [SQLITE] * len(self.names)
                else:
                    self.names = result.schema.names
                    self._kinds = [f"{field.type} {field.metadata}" for field in result.schema]
            if self._engine == DUCKDB:  # Its repeats become id_1, which could be a real name.
                self.names = database.values(f"DESCRIBE {self._text}")
                [plan] = database.values(f"EXPLAIN (FORMAT json) {self._text}", 1)
                self._steps = set(re.findall(r'"name": "(\w+)', plan))
        self._all = range(len(self.names))

    def _over_rows(self, statement: str) -> str:
        """A statement on the table `betahat_rows`, whose columns are named c0, c1 and so on.

        So no name needs quoting, and none can be taken for SQL.
        """
        columns = ", ".join(f"c{at}" for at in self._all)
        return f"WITH betahat_rows ({columns}) AS ({self._text}) {statement}"

    def _frames(self, columns: Sequence[int], limit: str = "") -> Iterator[pl.DataFrame]:
        chosen = ", ".join(cells.selection(self._kinds[at], f"c{at}") for at in columns)
        statement = self._over_rows(f"SELECT {chosen} FROM betahat_rows {limit}")
        is_scan = self.paths and self._engine == DUCKDB and self._steps <= _TABLE_SCAN
        with (
            self._database.connected() as database,
            database.memory_limit(48 + 2 * len(columns)) if is_scan else nullcontext(),
            database.run(statement, min(_BATCH_ROWS, _BATCH_CELLS // len(columns))) as result,
        ):
            if self._engine == SQLITE:  # Every pass has the same batches, and so the same types.
                yield from cells.sqlite_frames(result, _SQLITE_BATCH_CELLS // len(self.names))
            else:
                yield from cells.arrow_frames(result)

    @cached_property
    def _sample(self) -> list[pl.DataFrame]:
        return list(self._frames(self._all, f"LIMIT {_SAMPLE_ROWS}"))

    def known_type(self, name: str) -> ColumnType | None:
        require_columns([name], self.names, _TITLE)
        if name not in self._types:
            self._types[name] = self._first_type(self.names.index(name))
        return self._types[name]

    def _first_type(self, at: int) -> ColumnType | None:
        """The type of the first batch that shows one. A sample may cost a whole run."""
        if cells.are_numbers(self._kinds[at]) and not self.options.date_format:
            return NUMBER
        name = self.names[at]
        for frame in chain((frame[:, [at]] for frame in self._sample), self._frames([at])):
            table = from_polars(frame, [name])
            table.options = self.options
            style = getattr(table.column(name), "style", None)
            if not style or style.kind != "blank":
                # Whole numbers now say nothing about the rows still to come.
                return common_type([table.column_type(name), NUMBER])
        return None

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        require_columns(wanted := request.numbers + request.labels, self.names, _TITLE)
        columns = self._all if all_cells else sorted(set(map(self.names.index, wanted))) or [0]
        names = distinct_names([self.names[at] for at in columns])
        for frame in self._checked(columns, columns):
            frame.columns = names
            yield from_polars(frame)

    def _checked(self, columns: Sequence[int], compared: Sequence[int]) -> Iterator[pl.DataFrame]:
        """A whole run, in which some of the columns are compared with earlier runs."""
        rows, sums = 0, np.zeros((len(compared), 2))
        for frame in self._frames(columns):
            start, rows = rows, rows + len(frame)
            if rows > (self.rows or rows):
                break
            # Steps of the golden ratio give the rows weights from 0 to 1 that show no pattern.
            # (The products wrap round at 2**32, which stands for 1.)
            weights = np.arange(start, rows).astype(np.uint32) * 0x9E3779B9 / 2**32
            sums += [_sums(frame.to_series(columns.index(at)), weights) for at in compared]
            yield frame
        earlier = list(map(self._sums.setdefault, compared, sums))
        squares, (changed, moved) = sums[:, 0], np.abs(sums - earlier).T
        if rows != (self.rows or rows) or any(changed > SAME_QUERY_SUMS * squares):
            raise BetahatError(
                "The rows of the query have changed since it was first run. Fit the model again. "
                "If the query is random, or its tables keep changing, store its result first."
            )
        if not rows:
            raise BetahatError("The query gives no rows. Check its conditions and joins.")
        self.rows = rows
        self._has_moved |= any(moved > SAME_QUERY_SUMS * np.sqrt(rows * squares))

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self._has_fixed_order and not self._has_moved

    @cached_property
    def _has_fixed_order(self) -> bool:
        """SQLite runs on one thread. PostgreSQL may start even a plain scan in mid-table."""
        if self._engine == POSTGRESQL or not all(map(_KEEPS_ORDER, self._steps)):
            if not (order := _ORDER_BY.search(re.sub("--.*", "", self._text).lower())):
                return False
            # A key is a column's name or its number. Others can be judged only by the runs.
            known = {name.lower(): at for at, name in enumerate(self.names)}
            known |= {str(at + 1): at for at in self._all}
            keys = [known.get(_AROUND_KEY.sub("", key).strip()) for key in order[1].split(",")]
            groups = ", ".join(f"c{at}" for at in keys)
            ties = f"SELECT 1 FROM betahat_rows GROUP BY {groups} HAVING count(*) > 1 LIMIT 1"
            with self._database.connected() as database:
                if None not in keys and database.values(self._over_rows(ties)):
                    return False
        # A run for a few columns may follow an index, and so differ from the run that users see.
        for _ in self._checked(self._all, list(self._sums) or [0]):
            pass
        return True


def _sums(cells: pl.Series, weights: Any) -> tuple[float, float]:
    """A sum that the order of the cells does not change, and one that it does.

    Floats are not hashed, because the database's own sums may round otherwise in each run.
    """
    if not cells.dtype.is_float():
        cells = cells.hash()
    values = cells.to_numpy().astype(float, copy=False)
    if not np.isfinite(squares := _dot(values, values)):
        values = np.where(np.abs(values) < 1e100, values, 0)  # which leaves out NaN too
        squares = _dot(values, values)
    return squares, _dot(values, weights)
