"""The compiled reader gives exactly what `float` and `csv` give, or gives up."""

import csv
import io
from decimal import Context, Decimal
from math import ulp

import numpy as np
import pytest

from betahat._sources.decimals import read_decimals


def test_every_value_is_correctly_rounded():
    rng = np.random.default_rng(3)
    digits = (
        rng.integers(-(2**53) + 1, 2**53, 20_000) // 10 ** rng.integers(0, 16, 20_000)
    ).tolist()
    cells = [f"{str(d)[:2]}.{str(d)[2:]}E{rng.integers(-7, 23):+}" for d in digits]
    cells += ["-0", "5.", ".5", "007", "1e22"]
    (found,), _ = read_decimals("\r\n".join(cells).encode(), ",", ".", 1, {0: True})
    assert found.tobytes() == np.array(list(map(float, cells))).tobytes()


def read_one(cell):
    found = read_decimals(f"{cell}\n".encode(), ",", ".", 1, {0: True})
    return None if found is None else found[0].item()


@pytest.mark.parametrize("form", ["{!r}", "{:.15g}", "{:.17g}", "{:.18e}", '"{!r}"'])
def test_floats_written_in_full_come_back(form):
    rng = np.random.default_rng(5)
    values = rng.normal(size=20_000) * 10.0 ** rng.choice([-250, -30, -4, -2, 0, 0, 3, 9], 20_000)
    cells = list(map(form.format, values.tolist()))
    (found,), _ = read_decimals("\n".join(cells).encode(), ",", ".", 1, {0: True})
    assert found.tolist() == [float(cell.strip('"')) for cell in cells]


def test_numbers_beside_a_tie_are_rounded_correctly_or_left():
    rng, read = np.random.default_rng(6), 0
    for value in (rng.uniform(1, 2, 500) * 2.0 ** rng.integers(-60, 53, 500)).tolist():
        tie = Context(prec=19).add(Decimal(value), Decimal(ulp(value) / 2))
        for cell in tie, tie.next_plus(Context(prec=19)), tie.next_minus(Context(prec=19)):
            assert read_one(cell) in (None, float(cell))
            read += read_one(cell) is not None
    assert read > 1400
    assert read_one("4503599627370497.5") is None


def test_fields_are_picked_and_words_among_numbers_are_listed():
    found, words = read_decimals("1,5;é b;\nNA;;-3\n".encode(), ";", ",", 3, {2: True, 0: True})
    np.testing.assert_array_equal(found, [[np.nan, -3], [1.5, np.nan]])
    assert words == [[""], ["NA"]]


@pytest.mark.parametrize(
    ("sep", "text", "words"),
    [
        (",", ' 1.5 , "a" ,5" b""\n2, "a"",",c\n', [["a", 'a",'], ['5" b""', "c"]]),
        (" ", '  1.5  "a b" c \n2 "" d\r\n', [["a b", ""], ["c", "d"]]),
    ],
)
def test_padding_and_inch_marks(sep, text, words):
    found = read_decimals(text.encode(), sep, ".", 3, {0: True, 1: False, 2: False})
    assert (found[0][0].tolist(), found[1][1:]) == ([1.5, 2], words)


def test_a_space_at_the_end_is_no_empty_cell():
    assert read_decimals(b"1 2 \n", " ", ".", 3, {0: True}) is None


def test_words_are_coded_by_column():
    rng = np.random.default_rng(4)
    words = ["", "é", "a,b", " a", '"', 'a, "b" c' * 9, "long" * 20, *map(str, range(1500))]
    rows = [["x", *pair] for pair in rng.choice(words, (9000, 2)).tolist()]
    csv.writer(text := io.StringIO()).writerows(rows)
    codes, found = read_decimals(text.getvalue().encode(), ",", ".", 3, {1: False, 2: False})
    for at in 0, 1:
        assert len(set(found[at])) == len(found[at])
        assert [found[at][int(code)] for code in codes[at]] == [row[at + 1] for row in rows]


@pytest.mark.parametrize("sep", ",\t")
def test_runs_of_unwanted_fields_are_passed_but_counted(sep):
    rng = np.random.default_rng(7)
    words = rng.choice(["", "7", "-0.25", "x" * 70, 'a,"b'], (300, 40), p=[0.24] * 4 + [0.04])
    words[:, 17] = range(300)
    csv.writer(text := io.StringIO(), delimiter=sep).writerows(words.tolist())
    block = text.getvalue().encode()
    assert read_decimals(block, sep, ".", 40, {17: True})[0].tolist() == [list(range(300))]
    for fields in 39, 41:
        ragged = block + sep.join(["1"] * fields).encode() + b"\n" + block
        assert read_decimals(ragged, sep, ".", 40, {17: True}) is None


def test_too_many_words_are_left_to_the_other_readers():
    assert read_decimals("\n".join(map(str, range(9000))).encode(), ",", ".", 1, {0: False}) is None


@pytest.mark.parametrize("wanted", [{0: True}, {0: True, 1: False}])
@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{cell},a"
            for cell in ["-", ".", "1e", "1e-", "1e23", "-1e999", "1.2.3", "1 2", "1a", 2**53]
        ),
        *(f"1,{cell}" for cell in ['"a', '"a\nb"', '"a""', '"a"b', "a\rb", "é"]),
        *["0." + "1" * 30 + ",a", "1." + "1" * 19 + ",a", '"1"2,a', "1", "1,a,", ",", ""],
    ],
)
def test_anything_else_is_left_to_the_other_readers(line, wanted):
    assert read_decimals(f"1,a\n{line}\n".encode("cp1252"), ",", ".", 2, wanted) is None
