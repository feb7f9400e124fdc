"""Short tables share a chunk, and mean there what they would alone."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sources.reading import chunks, levels, numbers, refused

import betahat as bh

LONG = 2**60 + 1


@pytest.fixture
def a_chunk_for_each_table():
    """Overridden, so that they are joined."""


def test_joined_tables_fit_as_the_whole_does(houses):
    tables = [houses[at : at + 7] for at in range(0, len(houses), 7)]
    options = {"weights": "w", "vcov": bh.cluster("agent")}
    joined, whole = (bh.ols("price ~ area * town", data, **options) for data in (tables, houses))
    np.testing.assert_allclose([joined.coef, joined.se], [whole.coef, whole.se], rtol=1e-12)
    np.testing.assert_allclose(joined.residuals(), whole.residuals(), atol=1e-10)


@pytest.mark.parametrize("wrap", [list, iter])
def test_short_tables_share_chunks_of_the_length_asked_for(wrap):
    tables = [{"x": np.arange(size)} for size in (3, 0, 4, 2, 25, 1, 1)]
    found = chunks(wrap(tables), ["x"], rows=8)
    assert [(c.start, c.size) for c in found] == [
        (0, 7), (7, 2), (9, 7), (16, 7), (23, 7), (30, 4), (34, 2),
    ]  # fmt: skip
    assert numbers(wrap(tables), rows=8) == [x for table in tables for x in table["x"]]


def test_long_integers_keep_their_digits_beside_floats():
    tables = [{"x": np.array([LONG])}, {"x": [0.5]}, pl.DataFrame({"x": [LONG + 2, None]})]
    [found] = chunks(tables, ["x"])
    pairs = zip(found.numbers["x"][:3], found.remainders["x"], strict=False)
    assert [Fraction(high) + Fraction(low) for high, low in pairs] == [LONG, 0.5, LONG + 2]
    assert levels(tables[:2]) == [str(LONG), "0.5"]


def test_levels_match_between_types():
    tables = [{"x": [1, 2]}, {"x": [2.0, np.nan]}, pd.DataFrame({"x": ["2", "b"]}), {"x": [True]}]
    assert levels(tables) == ["1", "2", "2", None, "2", "b", "1"]


def test_a_fault_names_its_row_among_all():
    tables = [{"x": [1.0, 2.0], "y": [1.0, 3.0]}] * 3 + [{"x": [1.0, -1.0], "y": [2.0, 2.0]}]
    refused(lambda: bh.ols("y ~ log(x)", tables), "row 7")


def test_moments_name_terms_as_each_call_spells_them():
    data = {"x": [1.0, 2.0, 4.0]}
    for term in "log(x)", "np.log(x)":
        assert bh.moments(data, [term]).names == bh.ols(f"x ~ 0 + {term}", data).names


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series])
def test_a_generator_may_refill_its_arrays(wrap):
    def refilled():
        x = wrap(np.empty(3))
        for at in range(20):
            x[:] = at
            yield {"x": x}

    assert numbers(refilled()) == np.arange(20).repeat(3).tolist()
