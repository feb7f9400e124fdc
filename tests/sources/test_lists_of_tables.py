"""A list of tables means what its rows would in one table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sources.reading import levels, numbers, refused

import betahat as bh

LONG = 2**60 + 1


def test_short_tables_fit_as_the_whole_does(houses):
    tables = [houses[at : at + 7] for at in range(0, len(houses), 7)]
    options = {"weights": "w", "vcov": bh.cluster("agent")}
    joined, whole = (bh.ols("price ~ area * town", data, **options) for data in (tables, houses))
    np.testing.assert_allclose([joined.coef, joined.se], [whole.coef, whole.se], rtol=1e-12)
    np.testing.assert_allclose(joined.residuals(), whole.residuals(), atol=1e-10)


def test_long_integers_stay_distinct_levels_beside_floats():
    ids = [[LONG, LONG + 1] * 2, [0.5, 2.0] * 2]
    tables = [{"g": np.array(g), "y": [1.0, 2.0, 4.0, 8.0]} for g in ids]
    assert len(bh.grouped("y ~ 1", tables, by="g").coef) == 4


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


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_many_ids_in_text_are_the_clusters_that_their_numbers_are(library):
    rng = np.random.default_rng(0)
    firm, (x, y) = rng.integers(0, 4000, 9000), rng.normal(size=(2, 9000))
    ids = [f"Firm {number}" if number % 50 else None for number in firm]
    text = library({"x": x, "y": y, "firm": ids})
    whole = {"x": x, "y": y, "firm": np.where(firm % 50, firm, np.nan)}
    tables = [text[:3000], text[3000:6000], text[6000:]]
    got, want = (bh.ols("y ~ x | firm", data, vcov=bh.cluster("firm")) for data in (tables, whole))
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], rtol=1e-10)
