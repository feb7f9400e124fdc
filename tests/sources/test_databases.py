"""Queries give what the same rows give in memory, on each engine."""

import io
import json
import pickle
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import postgres
import pytest
from adbc_driver_postgresql import dbapi
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

ALL, SORTED = "SELECT * FROM t", "SELECT * FROM t ORDER BY id"
typed = pytest.mark.parametrize("db", ["duckdb", "postgresql"], indirect=True)
files = pytest.mark.parametrize("db", ["duckdb", "sqlite"], indirect=True)


def only(engine):
    return pytest.mark.parametrize("db", [engine], indirect=True)


class Db(NamedTuple):
    engine: str
    place: str

    def connect(self):
        if self.engine == "postgresql":
            return dbapi.connect(self.place, autocommit=True)
        if self.engine == "sqlite":
            return sqlite3.connect(self.place, isolation_level=None)
        return duckdb.connect(self.place)

    def execute(self, *statements):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)

    def __call__(self, query=ALL, **options):
        return bh.sql(query, self.place, **options)


@pytest.fixture(scope="module")
def uri():
    if not postgres.PROGRAMS:
        pytest.skip("PostgreSQL's server is not installed")
    with postgres.server() as address:
        yield address


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(3), 1500
    x, e = rng.normal(size=(2, n))
    columns = {"id": np.arange(n), "x": x.round(2), "y": (x + e).round(6)}
    frame = pl.DataFrame(columns | {"g": rng.choice(["a", "b", "c"], n), "k": np.arange(n) % 30})
    return frame.with_columns(pl.when(pl.col("id") % 97 > 0).then("x"))


@pytest.fixture(params=["duckdb", "sqlite", "postgresql"])
def db(request, rows, tmp_path):
    is_server = request.param == "postgresql"
    place = request.getfixturevalue("uri") if is_server else str(tmp_path / "my #1 data?.db")
    db = Db(request.param, place.replace("?", "") if request.param == "duckdb" else place)
    db.execute(
        "DROP TABLE IF EXISTS t",
        "CREATE TABLE t (id integer, x float8, y float8, g text, k integer)",
        f"INSERT INTO t VALUES {str(rows.rows())[1:-1].replace('None', 'NULL')}",
    )
    return db


def assert_same(fit, expected):
    assert list(fit.names) == list(expected.names)
    assert fit.stats.nobs == expected.stats.nobs
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
    assert_allclose(fit.se, expected.se, rtol=1e-10)


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {}),
        ("y ~ poly(x, 2) + g", {"vcov": bh.cluster("k"), "where": "id > 10"}),
        ("y ~ x | g + k", {"vcov": "HC1", "weights": "id"}),
        ("y ~ lag(x)", {"time": "id", "vcov": bh.hac(2)}),
    ],
)
def test_fits_match_those_in_memory(db, rows, formula, options):
    fit = bh.ols(formula, db(SORTED + "; -- all of it"), **options)
    assert_same(fit, bh.ols(formula, rows, **options))


def test_other_estimators_and_updates(db, rows):
    whole = bh.ols("y ~ x", rows)
    early, late = db(f"{ALL} WHERE id < 700 -- so far"), db(f"{ALL} WHERE id >= 700;")
    assert_same(bh.ols("y ~ x", early).update(late), whole)
    assert_same(bh.ols("y ~ x", bh.moments(db(), ["x", "y"])), whole)
    assert_same(bh.grouped("y ~ x", db(), by="g")["b"], bh.ols("y ~ x", rows.filter(g="b")))
    windows = [bh.rolling("y ~ x", data, window=50) for data in (db(SORTED), rows)]
    assert_allclose(*(each.coef for each in windows))
    assert_allclose(pickle.loads(pickle.dumps(windows[0])).coef, windows[1].coef)


def test_own_connection_sees_temporary_tables_and_stays_usable(db, rows):
    with closing(db.connect()) as connection:
        connection.execute("CREATE TEMP TABLE mine AS SELECT * FROM t")
        if db.engine == "sqlite":
            connection.row_factory = lambda cursor, row: {"row": row}
        data = bh.sql("SELECT * FROM mine", connection)
        assert_same(bh.ols("y ~ x", data, vcov="HC3"), bh.ols("y ~ x", rows, vcov="HC3"))
        assert connection.execute("SELECT 1").fetchall()


def test_a_refusal_in_mid_pass_frees_the_connection():
    connection = duckdb.connect()
    query = "SELECT range AS x, range % 7 AS y, range - 5 AS w FROM range(3000000)"
    with pytest.raises(bh.BetahatError, match="negative") as held:
        bh.ols("y ~ x", bh.sql(query, connection), weights="w")
    assert held.traceback and connection.sql("SELECT 1").fetchall() == [(1,)]


@typed
def test_decimals_booleans_dates_and_ids(db, rows):
    query = """SELECT CAST(y AS numeric(12, 6)) AS y, CAST(x AS numeric(5, 2)) AS "the ""x"" %s",
        x > 0 AS up, CAST(k % 3 AS numeric(4, 1)) AS level,
        CASE WHEN id = 5 THEN DATE 'infinity' ELSE DATE '2020-01-01' + id END AS day,
        k * k * INTERVAL '12 hours' AS wait, CAST(md5(CAST(k AS text)) AS uuid) AS tag,
        CAST(k AS numeric(25)) + 100000000000000000000 AS long, ARRAY[1] AS unused FROM t"""
    name = 'the "x" %s'
    expected = rows.with_columns(
        pl.col("x").alias(name),
        up=pl.col("x") > 0,
        level=pl.col("k") % 3,
        day=pl.when(pl.col("id") != 5).then((pl.col("id") + 18262).cast(pl.Date)),
        wait=pl.col("k") ** 2 / 2,
    )
    formula = f"y ~ `{name}` + up + C(level) + day + wait"
    for ids in "tag", "long":
        fit = bh.ols(formula, db(query), vcov=bh.cluster(ids))
        assert_same(fit, bh.ols(formula, expected, vcov=bh.cluster("k")))
    with pytest.raises(bh.BetahatError, match="'unused' holds values of type"):
        bh.ols("y ~ unused", db(query))


@only("duckdb")
@pytest.mark.parametrize(
    "cell",
    ["'POINT(1 2)'::geometry", "id::variant", "union_value(a := id)", "[INTERVAL 1 DAY]"],
)
def test_an_unused_column_may_have_any_type(db, rows, cell):
    fit = bh.ols("y ~ x + g", db(f"SELECT *, {cell} AS unused FROM t"))
    assert_allclose(fit.residuals(), bh.ols("y ~ x + g", rows).residuals())


@only("duckdb")
def test_an_enum_keeps_its_declared_order(db, rows):
    levels = "c", "unused", "a", "b"
    data = db(f"SELECT y, CAST(g AS ENUM{levels}) AS g FROM t")
    expected = rows.cast({"g": pl.Enum(levels)})
    assert_same(bh.ols("y ~ g", data, vcov="HC1"), bh.ols("y ~ g", expected, vcov="HC1"))


@only("sqlite")
def test_dates_in_text_get_a_remedy_that_works(db, rows):
    data = db("SELECT y, date('1970-01-01', id || ' days') AS day FROM t")
    with pytest.raises(bh.BetahatError, match=r"write I\(day\)"):
        bh.ols("y ~ day", data)
    assert_allclose(bh.ols("y ~ I(day)", data).coef, bh.ols("y ~ id", rows).coef)


@pytest.mark.parametrize("end", [";", "; -- all", " /* all */ ; /* of them */\n"])
def test_a_query_may_end_in_a_semicolon_and_comments(db, rows, end):
    assert_same(bh.ols("y ~ x", db(ALL + end)), bh.ols("y ~ x", rows))


@only("postgresql")
def test_a_connection_whose_transaction_failed_gets_a_remedy(db, rows):
    with dbapi.connect(db.place) as connection:
        for query, message in ("SELECT * FROM tt", "tt"), (ALL, "rollback"):
            with pytest.raises(bh.BetahatError, match=message):
                bh.ols("y ~ x", bh.sql(query, connection))
        connection.rollback()
        assert_same(bh.ols("y ~ x", bh.sql(ALL, connection)), bh.ols("y ~ x", rows))


@only("postgresql")
def test_a_cancelled_query_is_an_interrupt_and_no_refusal(db):
    with pytest.raises(KeyboardInterrupt):
        bh.ols("y ~ 1", db("SELECT y FROM t WHERE pg_cancel_backend(pg_backend_pid())"))


@only("postgresql")
def test_money_is_not_in_cents(db, rows):
    fit = bh.ols("y ~ x", db("SELECT y, x::numeric::money AS x FROM t"))
    assert_same(fit, bh.ols("y ~ x", rows))


@pytest.mark.parametrize("early", [1, None, "", "NA"])
def test_sqlite_cells_keep_their_values_whatever_came_first(early):
    rng, n = np.random.default_rng(0), 140_000
    x, y = rng.normal(size=(2, n)).tolist()
    x[:135_000] = [early] * 135_000
    x[-4:] = [3, "", "NA", "0.25"]
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (x, y)")
    connection.executemany("INSERT INTO t VALUES (?, ?)", zip(x, y, strict=True))
    numbers = [np.nan if cell in (None, "", "NA") else float(cell) for cell in x]
    fit = bh.ols("y ~ x", bh.sql(ALL, connection), vcov="HC1")
    assert_same(fit, bh.ols("y ~ x", {"x": numbers, "y": y}, vcov="HC1"))
    connection.execute("INSERT INTO t VALUES ('about 3', 1)")
    with pytest.raises(bh.BetahatError, match="'about 3' at row 140000"):
        bh.ols("y ~ x", bh.sql(ALL, connection))


def test_options_for_cells(db, rows):
    assert bh.ols("y ~ k", db(na={"k": 29})).stats.nobs == len(rows.filter(pl.col("k") != 29))
    with pytest.raises(bh.BetahatError, match="no use for sep="):
        db(sep=";")


def test_a_repeated_name_is_refused_only_if_it_is_used(db, rows):
    data = db("SELECT a.*, b.k, b.id AS k_1 FROM t AS a JOIN t AS b ON a.id = b.id")
    assert_allclose(bh.ols("y ~ x + k_1", data).coef, bh.ols("y ~ x + id", rows).coef)
    with pytest.raises(bh.BetahatError, match="2 columns of the query are named 'k'"):
        bh.ols("y ~ k", data)


@pytest.mark.parametrize(
    ("query", "message"),
    [(f"{ALL} WHERE id < 0", "no rows"), ("SELECT * FROM tt", "tt"), ("SELECT y FROM t", "'x'")],
)
def test_faulty_queries(db, query, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", db(query))


@typed
def test_a_late_failure_is_not_taken_for_the_end(db):
    query = """SELECT i AS y, CAST(CASE WHEN i < 1200000 THEN CAST(i AS text) ELSE 'oops' END
        AS int) AS x FROM generate_series(1, 1200000) AS s(i)"""
    with pytest.raises(bh.BetahatError, match="oops"):
        bh.ols("y ~ x", db(query))


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t VALUES (2000, 1, 1, 'a', 1)",
        "UPDATE t SET y = y + 0.001 WHERE id = 3",
        "UPDATE t SET k = 4 WHERE id = 3",  # which leaves the residuals as they were
    ],
)
def test_later_passes_notice_changed_rows(db, change):
    fit = bh.ols("y ~ x", data := db(SORTED), vcov=bh.cluster("k"))
    db.execute(change)
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.with_vcov(bh.cluster("k", kind="CR2"))
    assert len(bh.ols("y ~ x", data).residuals()) >= 1499


def test_results_by_row_need_an_order_that_holds(db, rows):
    joined = "SELECT a.* FROM t AS a JOIN t AS b ON a.id = b.id"
    expected = bh.ols("y ~ x", rows).residuals()
    for order in "ORDER BY a.id DESC", "order by 1 desc limit 9999", "ORDER BY -a.id":
        assert_allclose(bh.ols("y ~ x", db(f"{joined} {order}")).residuals(), expected[::-1])
    if db.engine != "postgresql":
        assert_allclose(bh.ols("y ~ x", db()).residuals(), expected)
    loose = [f"{ALL} ORDER BY random()", ALL, joined, f"{joined} ORDER BY a.g -- ORDER BY id"]
    for query in {"sqlite": loose[:1], "duckdb": [loose[0], *loose[2:]]}.get(db.engine, loose):
        fit = bh.ols("y ~ x", db(query), vcov="HC1")
        assert_same(fit, bh.ols("y ~ x", rows, vcov="HC1"))
        with pytest.raises(bh.BetahatError, match="ORDER BY"):
            fit.predict(db(query))


@only("sqlite")
def test_an_index_on_the_used_columns_does_not_shuffle_predictions(db, rows):
    db.execute("CREATE INDEX by_x ON t (x)")
    fit = bh.ols("y ~ x", rows)
    with pytest.raises(bh.BetahatError, match="ORDER BY"):
        fit.predict(db())
    assert_allclose(fit.predict(db(SORTED)), fit.predict(rows))


def test_a_query_cannot_write(db, tmp_path):
    before = set(tmp_path.iterdir())
    for query in (
        "DELETE FROM t RETURNING *",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "COMMIT; DROP TABLE t",
        f"{ALL}; DROP TABLE t",
        f"COPY t TO '{tmp_path}/copy.csv'",
        f"VACUUM INTO '{tmp_path}/copy.db'",
    ):
        with pytest.raises(bh.BetahatError, match="could not run"):
            bh.ols("y ~ x", db(query))
    assert bh.ols("y ~ k", db()).stats.nobs == 1500
    assert set(tmp_path.iterdir()) == before


@typed
def test_a_function_in_a_query_cannot_write(db):
    db.execute("CREATE SEQUENCE IF NOT EXISTS s")
    with pytest.raises(bh.BetahatError, match="read-only"):
        bh.ols("y ~ x", db("SELECT y, nextval('s') AS x FROM t"))


def test_other_connections_get_a_remedy(tmp_path, galton):
    for connection in tmp_path / "typo.db", tmp_path, galton, object(), None, "x" * 5000:
        with pytest.raises(bh.BetahatError, match="Pass the path of a SQLite or DuckDB file"):
            bh.sql(ALL, connection)
    assert not list(tmp_path.iterdir())


@files
def test_a_database_without_a_query_names_its_tables(db):
    db.execute("CREATE VIEW recent AS SELECT * FROM t")
    with pytest.raises(bh.BetahatError, match=r"(?i)database, which holds .*recent.*--query"):
        bh.ols("y ~ x", db.place)


@only("postgresql")
def test_no_output_holds_the_password(db, tmp_path):
    fit = bh.ols("y ~ x", data := db(SORTED))
    fit.save(tmp_path / "m.json")
    fit.report(tmp_path / "r.html")
    outputs = [
        repr(data),
        str(fit),
        str(pickle.dumps(fit)),
    ]
    outputs += [path.read_text() for path in tmp_path.glob("[mr].*")]
    secret, address = postgres.PASSWORD, db.place
    wrong = [address.replace(secret, secret + end) for end in ("x", "%zz", "@x", "/x", " x")]
    bare = address.replace(f":{secret}", "")
    wrong += [f"{bare}?password=a&{secret}", f"host=127.0.0.1 password={secret}"]
    wrong += [address.replace("postgresql", "mysql"), address + "x"]
    actions = [lambda each=each: bh.ols("y ~ x", bh.sql(ALL, each)) for each in wrong]
    actions += [
        lambda: bh.ols("y ~ x", address),
        lambda: bh.ols("y ~ x", db(address)),
        lambda: bh.sql(address, ALL),
        lambda: bh.load(address),
        lambda: pickle.dumps(data),
        lambda: command("fit", address, "--query", ALL),
    ]
    for action in actions:
        with pytest.raises(bh.BetahatError) as caught:
            action()
        outputs.append("".join(traceback.format_exception(caught.value)))
    for output in outputs:
        assert secret[:8] not in output


def test_commands_take_a_query(db, rows, tmp_path):
    model, expected = tmp_path / "m.json", bh.ols("y ~ x + g", rows)
    early, late = (("--query", f"{ALL} WHERE id {side} 700") for side in ("<", ">="))
    assert json.loads(command("fit", "y ~ x + g", db.place, *early, "--save", model, "--json"))
    command("update", model, db.place, *late)
    assert_same(bh.load(model), expected)
    command("predict", model, db.place, "--query", SORTED, "-o", tmp_path / "p.parquet")
    copied = pl.read_csv(io.StringIO(command("predict", model, db.place, "--query", ALL)))
    for table in copied, pl.read_parquet(tmp_path / "p.parquet"):
        assert table.drop("fit").equals(rows)
        assert_allclose(table["fit"], expected.predict(rows))
    for words in (
        ["explain"],
        ["rolling", "--window", "50"],
        ["fit", "--by", "g"],
        ["fit", "--check"],
    ):
        assert command(*words, "y ~ x", db.place, "--query", SORTED)


def test_sqlite_needs_no_extra_and_the_others_name_it(tmp_path):
    duckdb.connect(tmp_path / "a.duckdb").close()
    script = """
import sqlite3, sys
sys.modules.update(duckdb=None, pyarrow=None, adbc_driver_manager=None)
import betahat as bh
query = "SELECT 1 AS y UNION SELECT 3"
print(bh.ols("y ~ 1", bh.sql(query, sqlite3.connect(":memory:"))).stats.nobs)
bh.ols("y ~ 1", bh.sql(query, "a.duckdb"))"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.stdout.strip() == b"2" and b"betahat[sql]" in run.stderr
