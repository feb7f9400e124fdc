"""A query together with its database."""

import re
from dataclasses import dataclass, field
from typing import Any

from betahat._errors import BetahatError
from betahat._sources.chunk import CellOptions
from betahat._sources.databases.connections import Database
from betahat._sources.files.options import file


@dataclass(frozen=True)
class Query:
    """What `sql` returns. It is not run until it is passed as data."""

    text: str = field(repr=False)  # It may hold a password too, for a further database.
    database: Database = field(repr=False)
    cells: CellOptions = field(repr=False)


def sql(query: str, connection: Any, **options: Any) -> Query:
    """Name data in a DuckDB, SQLite or PostgreSQL database, to be read in batches.

    Each pass runs the query again, and is refused if the rows have changed. Results with a value
    for each row may need an ``ORDER BY``. DuckDB and PostgreSQL need ``betahat[sql]``.

    Parameters
    ----------
    query
        One ``SELECT`` statement. Only the columns that the model uses are fetched.
    connection
        The path of a SQLite or DuckDB file, or a ``postgresql://`` URI; these are opened read-only.
        Or a connection of ``sqlite3``, ``duckdb`` or ``adbc_driver_postgresql``, which stays open.
    **options
        ``na``, ``decimal``, ``date_format`` and ``similar_levels``, as for `file`.

    Examples
    --------
    >>> import sqlite3
    >>> import betahat as bh
    >>> query = "SELECT column1 AS x, column2 AS y FROM (VALUES (1, 2), (2, 5), (3, 5))"
    >>> bh.ols("y ~ x", sql(query, sqlite3.connect(":memory:"))).stats.nobs
    3
    """
    if not isinstance(query, str):
        raise BetahatError(
            "The query must be text, and comes first: sql('SELECT ...', connection)."
        )
    if unused := options.keys() - set(CellOptions._fields):
        raise BetahatError(f"A query has no use for {min(unused)}=. Leave it out.")
    # It will be a subquery, so a last semicolon goes, with any comments after it.
    text = re.sub(r";(\s|--[^'\n]*+|/\*[^*']*\*/)*\Z", "", query)
    return Query(text, Database(connection), file("", **options).cells)
