"""Fits on the rows of a query, beside the time that the rows take to arrive."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import peers
from data import Data, formula, predictors
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import postgres

QUERY, FETCHING, PANDAS = "SELECT * FROM t", "fetching alone", "read_sql + statsmodels"


def contenders(place: str, connect: Callable[[], Any], batches: Callable[[Any], Any]) -> Contenders:
    """Each opens its own connection. pandas gets the same one, as it is fastest through ADBC."""

    def ours() -> Run:
        fit = bh.ols(formula(10), bh.sql(QUERY, place))
        return Run({"coef": fit.coef, "se": fit.se})

    def fetch() -> Run:
        with connect() as connection:
            for _ in batches(connection):
                pass
        return Run({})

    def with_pandas() -> Run:
        import pandas as pd
        from statsmodels.tools import add_constant

        with connect() as connection:
            frame = pd.read_sql(QUERY, connection)
        return peers.statsmodels(add_constant(frame[predictors(10)]), frame["y"])

    return {OURS: ours, FETCHING: fetch, PANDAS: with_pandas}


def from_duckdb(data: Data, scratch: Path) -> Contenders:
    import duckdb

    path = str(scratch / "rows.duckdb")
    with duckdb.connect(path) as connection:
        connection.from_arrow(data.frame(5_000_000, 10).to_arrow()).to_table("t")
    connect = partial(duckdb.connect, path, read_only=True)
    return contenders(path, connect, lambda opened: opened.sql(QUERY).to_arrow_reader(1 << 17))


def from_postgresql(data: Data, servers: ExitStack) -> Contenders:
    from adbc_driver_postgresql import dbapi

    uri = servers.enter_context(postgres.server())
    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", data.frame(5_000_000, 10).to_arrow())
        cursor.execute("VACUUM ANALYZE t")  # or the server would do it during the timing

    def batches(connection: Any) -> Iterator[Any]:
        with connection.execute(QUERY) as cursor:
            yield from cursor.fetch_record_batch()

    return contenders(uri, partial(dbapi.connect, uri), batches)


def jobs(data: Data, scratch: Path, servers: ExitStack) -> Iterator[Job]:
    goals = [faster(0.77, FETCHING), faster(2, PANDAS)]  # 0.77 is at most 1.3 times as long
    yield Job("DuckDB 5M x 10", partial(from_duckdb, data, scratch), goals)
    if postgres.PROGRAMS:
        yield Job("PostgreSQL 5M x 10", partial(from_postgresql, data, servers), goals)
