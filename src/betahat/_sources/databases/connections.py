"""Reaching a database, and running one statement on it."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from betahat._errors import BetahatError, listing
from betahat._sources.frames.tables import is_a

DUCKDB, SQLITE, POSTGRESQL = "DuckDB", "SQLite", "PostgreSQL"
# SQLAlchemy adds a driver's name to the scheme. After a stray @ or /, libpq would take the rest of
# a password for the host, so such a URI does not match.
_URI = re.compile(r"postgres(?:ql)?(?:\+\w+)?(://(?:[^@/]*@)?[^@]*)").fullmatch
_CHOICES = (
    "Pass the path of a SQLite or DuckDB file, a connection of sqlite3, duckdb or "
    "adbc_driver_postgresql, or a URI such as postgresql://user@host/database. Percent-encode "
    "the signs in a password, such as %40 for @."
)


def engine_of_file(start: bytes) -> str:
    """The engine of a file that begins with these bytes; empty if it is no database."""
    return SQLITE * start.startswith(b"SQLite format 3\0") or DUCKDB * (start[8:12] == b"DUCK")


class Database:
    """The user's connection, or a file or server that is opened read-only each time."""

    path: Path | None = None
    _uri = ""

    def __init__(self, connection: Any) -> None:
        self._connection, self.engine = connection, ""
        if is_a(connection, "sqlite3", "Connection"):
            self.engine = SQLITE
        elif is_a(connection, "duckdb", "DuckDBPyConnection"):
            self.engine = DUCKDB
        elif is_a(connection, "adbc_driver_manager.dbapi", "Connection"):
            # Not SQLite's driver, which rounds a column to 7 digits if one cell in it is text.
            with _refusing(POSTGRESQL):
                self.engine = POSTGRESQL * (connection.adbc_get_info()["vendor_name"] == POSTGRESQL)
        elif isinstance(connection, str) and (uri := _URI(connection)):
            self.engine, self._uri = POSTGRESQL, "postgresql" + uri[1]
        elif isinstance(connection, str | os.PathLike) and "://" not in str(connection):
            self.path = Path(connection).expanduser().absolute()
            if not os.path.isfile(self.path):  # noqa: PTH113, as Path's raises for a long name
                raise BetahatError(f"There is no file {str(connection)!r}. {_CHOICES}")
            with self.path.open("rb") as file:
                self.engine = engine_of_file(file.read(16))
        if not self.engine:
            what = self.path or "this kind of connection"
            raise BetahatError(f"Cannot run a query on {what}. {_CHOICES}")

    def __getstate__(self) -> dict[str, Any]:
        if not self.path:
            raise BetahatError("A connection or a password cannot be pickled. Pickle the fit.")
        return vars(self)

    def _open(self) -> Any:
        """A context that gives the connection."""
        if self._uri:
            from adbc_driver_postgresql import dbapi

            server = dbapi.connect(self._uri)
            server.execute("SET TRANSACTION READ ONLY").close()
            return server
        if not self.path:
            return nullcontext(self._connection)
        if self.engine == DUCKDB:
            import duckdb

            return duckdb.connect(self.path, read_only=True)
        import sqlite3

        return closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True))

    @contextmanager
    def connected(self) -> Iterator["Database"]:
        """The database on an open connection, with its failures turned into refusals."""
        with _refusing(self.engine), self._open() as connection:
            yield Database(connection)

    @contextmanager
    def run(self, statement: str, rows: int = 1000) -> Iterator[Any]:
        """The result, as a cursor of SQLite or else as a reader of Arrow batches."""
        if self.engine == DUCKDB:
            result = self._connection.sql(statement).to_arrow_reader(rows)
        else:
            result = self._connection.execute(statement)
        with closing(result):
            if self.engine == SQLITE:
                result.row_factory = None
            yield result.fetch_record_batch() if self.engine == POSTGRESQL else result

    @contextmanager
    def memory_limit(self, megabytes: int) -> Iterator[None]:
        """For each of DuckDB's threads. It keeps all that it reads of a file, up to its limit."""
        [threads] = self.values("SELECT current_setting('threads')")
        self._connection.execute(f"SET memory_limit = '{megabytes * threads}MB'")
        try:
            yield
        finally:  # Other connections of this process to the file share the setting.
            self._connection.execute("RESET memory_limit")

    def values(self, statement: str, column: int = 0) -> list[Any]:
        """One column of a small result."""
        with self.run(statement) as result:
            if self.engine == SQLITE:
                return [row[column] for row in result]
            return result.read_all()[column].to_pylist()

    def needs_query(self, title: str) -> BetahatError:
        """The refusal of a database file that was passed as if it were one table."""
        with self.connected() as database:
            tables = database.values(
                "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
            )
        return BetahatError(
            f"{title} is a {self.engine} database, which holds "
            f"{listing(map(repr, tables), most=12) or 'no tables'}. Say which rows to read, with "
            "betahat.sql('SELECT * FROM name', path) or --query 'SELECT * FROM name'."
        )


@contextmanager
def _refusing(engine: str) -> Iterator[None]:
    """Turns a driver's failures into refusals."""
    try:
        yield
    except ImportError:
        raise BetahatError(f"{engine} needs: pip install 'betahat[sql]'.") from None
    except BetahatError:
        raise
    except Exception as error:  # The drivers' errors share no other class.
        cause, error.args = _cause(str(error)), ()  # They may quote a password.
        if cause.endswith(("Query interrupted.", "due to user request.")):  # It took the Ctrl-C.
            raise KeyboardInterrupt from None
        raise BetahatError(f"{engine} could not run the query: {cause}") from None


def _cause(message: str) -> str:
    """A driver's words, without its echo of the statement, and with a remedy if one is known."""
    if "Failed to connect" in message and not re.search("to server|host name", message):
        return f"its URI is not valid. {_CHOICES}"  # libpq quotes the part that it cannot read
    cause = " ".join(re.split(r"\n(?:LINE \d|Query was)", message)[0].split())
    cause = cause.rpartition("ERROR: ")[2].rstrip(".?") + "."
    if "different configuration" in cause:
        return "the file is already open in this program. Pass that connection."
    return cause + " It must be one SELECT statement." * ("syntax error" in cause)
