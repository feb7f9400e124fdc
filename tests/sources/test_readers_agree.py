"""On random files, Polars gives what Python's own reader gives, or its refusal."""

import random
from datetime import datetime, timedelta
from fractions import Fraction

import numpy as np
import pytest
from sources.reading import chunks, levels_in

from betahat._errors import BetahatError
from betahat._sources import file
from betahat._sources.text import fields

TIMES = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S-03:30",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %b %Y, %I:%M%p UTC",
]
STRAYS = ["", "nan", " ", "x", "1e3", "+4", "-0", "2.0", "1,5"]
STRAYS += ["2024-02-30 10:00", "2024-02-03 24:00", "2024-02-03 9:05", "13/01/0999 0:00:60"]
MISSING = ["-999", "NA", "inf", "1900-01-01 00:00"]
LONG_INTEGERS = ["9" * 17, "1" * 25]  # among fractions, readers are free to round these


def column_maker(rng):
    form, start = rng.choice(TIMES), datetime(rng.choice([1650, 2020, 2400]), 1, 1)
    return rng.choice(
        [
            lambda: str(rng.randint(-99, 999)),
            lambda: str(rng.randint(-(2**63), 2**63)),
            lambda: f"{rng.gauss(0, 50):.2f}",
            lambda: f"{rng.gauss(0, 50):.2f}".replace(".", ","),
            lambda: repr(rng.gauss(0, 1) * 10 ** rng.randint(-6, 6)),
            lambda: f"{rng.gauss(0, 1):.18e}",
            lambda: f"${rng.gauss(0, 5000):,.2f}",
            lambda: rng.choice(["TRUE", "FALSE"]),
            lambda: rng.choice(["north", "far south", "Évora", '5" pipe', 'a, "b" c']),
            lambda: (start + timedelta(rng.uniform(0, 400))).strftime(form),
        ]
    )


def random_file(rng):
    sep, end = rng.choice(",,;;\t| "), rng.choice(["\n", "\r\n"])
    before, after = rng.choice([("", ""), ("", ""), (" ", ""), ("  ", " ")])
    makers, quoting = [column_maker(rng) for _ in range(3)], rng.choice([0, 0, 0.3, 1])
    rows = [[make() for make in makers] + [f"{rng.random():.4f}"] for _ in range(200)]
    for _ in range(rng.choice([0, 1, 3])):
        row, at = rng.choice(rows[20:]), rng.randrange(4)
        row[at] = rng.choice(STRAYS + MISSING + LONG_INTEGERS * row[at].isdecimal())

    def written(cell):
        if sep in cell or rng.random() < quoting or (sep == " " and not cell):
            return '"' + cell.replace('"', '""') + '"'
        return cell

    lines = [(after + sep + before).join(map(written, row)) for row in [list("abcd"), *rows]]
    return end.join(lines) + end, rng.choice([{}, {"na": MISSING}, {"na": ["inf"]}])


def outcome(data, name, as_labels):
    try:
        if as_labels:
            return levels_in(chunks(data, ["d"], [name]), name)
        cells = []
        for chunk in chunks(data, ["d", name]):
            rests = chunk.remainders.get(name, np.zeros(chunk.size)).tolist()
            pairs = zip(chunk.numbers[name].tolist(), rests, strict=True)
            cells += [Fraction(a) + Fraction(b) if np.isfinite(a) else str(a) for a, b in pairs]
    except BetahatError as error:
        return str(error)
    return cells


@pytest.mark.parametrize("seed", range(40))
def test_every_reader_gives_the_same(seed, write, monkeypatch, small_blocks):
    text, options = random_file(random.Random(seed))
    data = file(write(text), **options)

    def outcomes(*changes):
        with monkeypatch.context() as patch:
            for change in changes:
                patch.setattr(*change)
            return [outcome(data, name, as_labels) for name in "abc" for as_labels in (False, True)]

    def nothing(*_):
        return None

    by_python = outcomes((fields.FieldReader, "read", nothing))
    assert outcomes() == by_python
