import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sources.reading import chunks, kind, levels, numbers, refused

import betahat as bh
from betahat._sources import open_source

BIG = 2**53


def frame(cells):
    """A table of the library that the column belongs to."""
    if isinstance(cells, pd.Series):
        return pd.DataFrame({"x": cells})
    if isinstance(cells, pl.Series):
        return cells.to_frame("x")
    return pa.table({"x": cells}) if isinstance(cells, pa.Array | pa.ChunkedArray) else {"x": cells}


def each(cells, pandas=(), polars=(), arrow=()):
    columns = [
        cells,
        *(pd.Series(cells, dtype=dtype) for dtype in pandas),
        *(pl.Series(cells, dtype=dtype) for dtype in polars),
        *(pa.array(cells, dtype) for dtype in arrow),
        *(pa.chunked_array([cells[:1], [], cells[1:]], dtype) for dtype in arrow),
    ]
    return [frame(column) for column in columns]


WHOLE = [
    *each(
        [1, None, 0, 1],
        [float, "float32", object, "Int64", "UInt8", "Float32", "int64[pyarrow]", "Sparse[float]"],
        [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Float64],
        [pa.int32(), pa.float64(), pa.decimal128(5, 2)],
    ),
    *each([True, None, False, True], [object, "boolean"], [pl.Boolean], [pa.bool_()]),
    *each(["1", None, "0", "1.0"], [object, "string"], [pl.String], [pa.string()]),
    frame(pd.Series([Decimal("1.00"), pd.NA, np.float32(0), True], dtype=object)),
    frame(pl.Series([1, None, 0, 1]).cast(pl.Decimal(6, 2))),
    frame(pl.concat([pl.Series([1, None]), pl.Series([0, 1])], rechunk=False)),
    frame(np.array([1, np.nan, 0, 1], ">f8")),
    frame(np.array([1, np.nan, 0, 1], np.float16)),
    frame(np.array([1, np.nan, 0, 1], np.longdouble)),
    frame(np.ma.array([1, 7, 0, 1], mask=[0, 1, 0, 0])),
    np.array([(1, "a"), (np.nan, "b"), (0, "c"), (1, "d")], [("x", float), ("g", "U1")]),
    [{"x": 1}, {"g": "a"}, {"x": 0}, {"x": 1.0}],
    pl.LazyFrame({"x": [1, None, 0, 1]}),
    nw.from_native(pl.DataFrame({"x": [1, None, 0, 1]})),
]


@pytest.mark.parametrize("data", WHOLE)
@pytest.mark.parametrize("rows", [3, 100])
def test_numbers_read_alike_from_every_type(data, rows):
    assert kind(data) == "number"
    assert numbers(data, rows=rows) == [1, None, 0, 1]
    assert levels(data, rows=rows) == ["1", None, "0", "1"]


TEXT = each(
    ["b", None, "NA", "b"],
    [object, "string[python]", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())],
    [pl.String, pl.Categorical, pl.Enum(["b", "NA", "z"])],
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)


@pytest.mark.parametrize("data", TEXT)
def test_text_is_a_factor_and_never_a_number(data):
    assert kind(data) == "text"
    assert levels(data) == levels(data, rows=2) == ["b", None, "NA", "b"]
    refused(lambda: numbers(data), "'x'", "'b'", "row 0")


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(pd.Categorical(["hi", "lo"], ["lo", "mid", "hi"])),
        pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "mid", "hi"])),
        pa.DictionaryArray.from_arrays([2, 0], ["lo", "mid", "hi"], ordered=True),
    ],
)
def test_declared_order_is_kept(cells):
    assert open_source(frame(cells)).column_type("x").levels == ("lo", "mid", "hi")


def test_categories_that_are_numbers_read_in_either_form():
    data = frame(pd.Series(pd.Categorical([2.0, 10.5], [10.5, 2.0])))
    assert open_source(data).column_type("x")[:3:2] == ("text", ("10.5", "2"))
    assert numbers(data) == [2, 10.5]


NOON = datetime(1970, 1, 3, 12)


@pytest.mark.parametrize(
    "data",
    [
        *each([NOON, None], ["M8[s]", "M8[ns]", object], [pl.Datetime("ms")], [pa.timestamp("us")]),
        *each([NOON.replace(tzinfo=UTC), None], polars=[pl.Datetime("us", "Asia/Tokyo")]),
        frame(pd.Series([NOON, None]).dt.tz_localize("UTC").dt.tz_convert("America/Lima")),
        frame(np.array([NOON, "NaT"], "M8[h]")),
    ],
)
def test_times_are_days_since_1970(data):
    assert kind(data) == "time"
    assert numbers(data) == [2.5, None]
    assert levels(data) == ["1970-01-03T12:00:00", None]


@pytest.mark.parametrize(
    "data", each([date(1969, 12, 31), None], [object], [pl.Date], [pa.date32()])
)
def test_dates(data):
    assert (kind(data), numbers(data), levels(data)) == ("time", [-1, None], ["1969-12-31", None])


@pytest.mark.parametrize(
    "data",
    each([timedelta(hours=6), None], ["m8[ns]", object], [pl.Duration("us")], [pa.duration("s")])
    + each([time(6), None], [object], [pl.Time], [pa.time64("us")]),
)
def test_durations_are_days(data):
    assert numbers(data) == [0.25, None]


def exact(data):
    (chunk,) = chunks(data, ["x"])
    pairs = zip(
        chunk.numbers["x"].tolist(), chunk.remainders.get("x", [0] * chunk.size), strict=True
    )
    return [Fraction(value) + Fraction(rest) for value, rest in pairs if value == value]


def test_remainders_keep_nanoseconds():
    ticks = [1_790_000_000_123_456_789, -1_234_567_891_234_567_891]
    for days, tick in zip(exact({"x": np.array(ticks, "M8[ns]")}), ticks, strict=True):
        assert abs(days * 86_400 * 10**9 - tick) < 1e-6


@pytest.mark.parametrize(
    "data",
    each([BIG + 1, None, BIG], ["Int64", object], [pl.Int64, pl.Int128], [pa.uint64()])
    + each([str(BIG + 1), None, str(BIG)], polars=[pl.String]),
)
def test_integers_past_float64_stay_distinct(data):
    assert exact(data) == [BIG + 1, BIG]
    assert levels(data) == [str(BIG + 1), None, str(BIG)]


def test_largest_unsigned_integers():
    data = {"x": np.array([2**64 - 1, 2**64 - 2], np.uint64)}
    assert exact(data) == list(map(int, levels(data))) == [2**64 - 1, 2**64 - 2]


@pytest.mark.parametrize("span", [10, 10**4, 10**15])
def test_integer_keys_of_any_spread(span):
    keys = np.random.default_rng(0).integers(-span, span, 3000)
    assert levels({"x": keys}, rows=1000) == list(map(str, keys))


def test_rounding_follows_the_stored_type():
    source = open_source(pd.DataFrame({"a": np.float32([0.1]), "b": [0.1], "c": [1]}))
    assert [source.column_type(name).rounding for name in "abc"] == [2.0**-24, 2.0**-53, 0]
    assert levels(source, "a") == ["0.1"]


@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame, pa.table, pl.LazyFrame])
def test_text_that_is_mostly_numbers(library):
    data = library({"x": [None] * 3000 + ["1.5"] * 3000 + ["tbc"], "g": [None] * 6000 + ["a"]})
    assert (kind(data), kind(data, "g")) == ("number", "text")
    refused(lambda: numbers(data, rows=500), "'x'", "'tbc'", "row 6000", "C()")
    assert levels(data)[-2:] == ["1.5", "tbc"]


def test_a_word_among_python_numbers_is_refused():
    refused(lambda: numbers({"x": [1.234, 2, "tbc"]}), "'tbc'", "row 2")


def test_dates_in_text_are_levels_unless_asked_for_as_numbers():
    data = {"x": ["1970-01-02", "1970-01-05"]}
    assert (kind(data), numbers(data)) == ("text", [1, 4])


@pytest.mark.parametrize(
    "library", [dict, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d, copy=False)]
)
def test_numbers_are_views(library):
    values = np.arange(10.0)
    found = chunks(library({"x": values}), ["x"], rows=4)
    assert all(np.shares_memory(chunk.numbers["x"], values) for chunk in found)
    assert [chunk.start for chunk in found] == [0, 3, 6, 9]


def test_a_source_is_a_snapshot():
    data = pd.DataFrame({"x": [1.0, 2.0]})
    source = open_source(data)
    data["x"] = [5.0, 6.0]
    assert numbers(source) == [1, 2]


def test_odd_column_names():
    source = open_source(pd.DataFrame([[1, 2, 3]], columns=[7, "a", "a"]))
    assert numbers(source, "7") == [1]
    refused(lambda: source.column_type("a"), "2 columns", "'a'")


def test_tables_come_back_in_the_users_library():
    data = pd.DataFrame({"x": [1, 2, 3]}, index=list("abc"))
    for source in open_source(data), open_source([data[:1], data[1:]]):
        assert list(source.table({"v": [1, 2]}, np.array([0, 2])).index) == ["a", "c"]
        assert list(source.table({"v": [1]}).index) == [0]
    assert isinstance(open_source({"x": [1]}).table({"v": [1]}), pl.DataFrame)


def test_tables_may_differ_in_order_and_levels():
    tables = [
        pd.DataFrame({"x": [1], "g": [np.nan]}),
        pl.DataFrame({"g": ["b", "a"], "x": [2.5, 3]}),
        pa.table({"g": ["c"], "x": np.float32([4])}),
    ]
    for data in (lambda: tables), (lambda: iter(tables)):
        source = open_source(data())
        assert source.column_type("g").kind == "text"
        assert levels(source, "g") == [None, "b", "a", "c"]
        assert numbers(data()) == [1, 2.5, 3, 4]
    assert open_source(tables).column_type("x").rounding == 2.0**-24
    refused(lambda: numbers([{"x": [1]}, {"y": [2]}]), "'x'", "table 2")


def test_a_generator_is_read_once_and_lazily():
    made = []
    source = open_source(made.append(i) or {"x": [i]} for i in range(5))
    assert (source.column_type("x").kind, source.rereadable, made) == ("number", False, [0])
    assert numbers(source) == [0, 1, 2, 3, 4]
    refused(lambda: numbers(source), "only once")


def test_arrow_readers_and_batches():
    table = pa.table({"x": [1, 2, 3]})
    assert numbers(table.to_reader(2)) == numbers(table.to_batches(2)) == [1, 2, 3]


def test_a_single_value_fills_a_column():
    assert levels({"x": "a", "y": range(2)}) == ["a", "a"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "NoneType"),
        (np.ones((2, 2)), "ols_arrays"),
        (pd.Series([1]), "Series"),
        ([], "empty"),
        ([[1, 2]], "Item 1"),
        ({"x": [1], "y": [1, 2]}, "equally long"),
        ({"x": np.ones((2, 2))}, "one-dimensional"),
        ({"x": [[1], [2]]}, "list"),
        ({"x": np.array([1j])}, "complex"),
        (pl.DataFrame({"x": [[1]]}), "List"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "indexes"),
        (pl.LazyFrame({"x": ["a"]}).cast(pl.Int8), "lazy frame"),
    ],
)
def test_what_is_not_a_table_is_refused(data, words):
    refused(lambda: numbers(data), words)


def run(code):
    prelude = "from betahat._sources import open_source, chunk\n"
    prelude += (
        "read = lambda d: [p() for p in open_source(d).parts(chunk.Request(('x',), ('g',)))]\n"
    )
    return subprocess.run([sys.executable, "-c", prelude + code], check=True, timeout=60)


def test_small_data_imports_no_frame_library(write):
    path = write("x,g\n1.5,a\n")
    run(f"""
read({{'x': ['1'], 'g': ['a']}}), read({str(path)!r})
import sys
assert not {{'polars', 'pandas', 'pyarrow', 'narwhals'}} & set(sys.modules)
import pandas
read(pandas.DataFrame({{'x': [1], 'g': ['a']}}))
assert 'polars' not in sys.modules
""")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_reads_or_refuses(tmp_path):
    run(f"""
import os, signal, polars as pl
from betahat._sources import forks
os.chdir({str(tmp_path)!r})
forks._PATIENCE = 0.2
half = pl.DataFrame({{'x': [1, None] * 40_000, 'g': ['long level', None] * 40_000}})
data = pl.concat([half, half], rechunk=False)
frames = [data, data.cast(pl.String), data.cast({{'x': pl.Boolean, 'g': pl.Categorical}})]
frames.append(data.cast({{'x': pl.Decimal(9, 2)}}).to_arrow())
data.write_csv('a.csv'), data.write_parquet('a.parquet'), read('a.csv'), read('a.parquet')
if not os.fork():
    signal.alarm(20)
    assert all(sum(c.size for c in read(d)) == len(data) for d in frames) and read('a.csv')
    try:
        read('a.parquet')
    except ValueError as refusal:
        assert 'spawn' in str(refusal)
    os._exit(0)
assert os.wait()[1] == 0
""")


def test_a_factor_with_far_more_levels_than_a_chunk_has_rows():
    cells = [f"id{i}" for i in range(3000)] + [None]
    assert levels(frame(pd.Series(cells, dtype="category")), rows=500) == cells


def test_many_arrow_decimals_mean_what_a_few_do():
    cells = [Decimal("1.50"), None, Decimal("-0.07"), Decimal(2**60 + 1)]
    few, many = (frame(pa.array(cells * times, pa.decimal128(30, 2))) for times in (1, 3000))
    assert (numbers(many)[:4], levels(many)[:4]) == (numbers(few), levels(few))
    assert chunks(many, ["x"])[0].remainders["x"][3] == 1


def test_datetime_objects_may_have_any_zones_or_none():
    east = datetime(1970, 1, 3, 15, tzinfo=timezone(timedelta(hours=3)))
    for cells in [east, NOON.replace(tzinfo=UTC)], [NOON, east]:
        assert numbers({"x": [None, *cells]}) == [None, 2.5, 2.5]


def test_float32_categories_have_the_names_of_other_float32_levels():
    cells = np.array([0.1, 2], "f4")
    for column in pd.Series(cells, dtype="category"), pa.array(cells).dictionary_encode():
        assert levels(frame(column)) == levels({"x": cells}) == ["0.1", "2"]


def test_arrow_dictionaries_may_hold_a_null():
    pieces = (pa.array(c).dictionary_encode(null_encoding="encode") for c in (["a"], ["b", None]))
    assert levels(frame(pa.chunked_array(pieces))) == ["a", "b", None]


def test_a_dot_skips_the_index_that_pandas_gives_to_arrow(houses):
    table = pa.table(houses[["price", "area"]].sample(frac=1, random_state=0))
    assert bh.ols("price ~ .", table).names == ["Intercept", "area"]
    assert bh.moments(table).names == ["price", "area"]


def test_only_what_depends_on_the_order_is_refused_if_a_query_shuffles(houses):
    rng, steady = np.random.default_rng(0), pl.from_pandas(houses).lazy()
    shuffled = steady.map_batches(
        lambda rows: rows[rng.permutation(len(rows))], projection_pushdown=False
    )
    fit, expected = (bh.ols("price ~ area", query, vcov="HC1") for query in (shuffled, steady))
    np.testing.assert_allclose(fit.se, expected.se, rtol=1e-12)
    assert len(expected.residuals()) == len(houses)
    for action in fit.residuals, fit.diagnostics.durbin_watson, lambda: fit.with_vcov(bh.hac(2)):
        refused(action, "another order")


def test_a_steady_query_keeps_its_order_in_batches_of_any_size():
    source = open_source(pl.LazyFrame({"x": np.arange(3000.0), "g": ["a", None, "b"] * 1000}))
    for rows in 50, 700, 5000:
        assert sum(chunk.size for chunk in chunks(source, ["x"], ["g"], rows)) == 3000
    assert source.keeps_order
