"""Values that may not be the numbers that they look like are refused, and ordinary ones are not."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import betahat as bh

WHOLE = [4100, 4800, 5200, 6100, 3900]


def mean(data):
    return bh.ols("x ~ 1", data).coef[0]


@pytest.fixture(params=["objects", "pandas", "polars", "csv"])
def source(request, write):
    def source(cells):
        text = list(map(str, cells))
        if request.param == "csv":
            return write("x,y\n" + "".join(f"{cell},1.25\n" for cell in text))
        if request.param == "objects":
            return pd.DataFrame({"x": cells})
        return (pd if request.param == "pandas" else pl).DataFrame({"x": text})

    return source


@pytest.mark.parametrize("odd", ["5.091", "5.100", "5.000", "-12.500"])
@pytest.mark.parametrize("times", [1, 500])
def test_a_point_that_may_mark_thousands_is_refused(source, odd, times):
    with pytest.raises(bh.BetahatError, match=f"'{odd}'.*thousands.*decimal="):
        mean(source([*WHOLE * times, odd, 4000]))


@pytest.mark.parametrize(
    "cells",
    [
        [*WHOLE, "5.09"],
        [*WHOLE, "5.0910"],
        [*WHOLE, "0.091"],
        [*WHOLE, "5.091", "4100.5"],
        [4, 7, 30, "5.091"],
        ["1.234", "2.345", "3.456", 500],
    ],
)
def test_a_point_that_is_plainly_decimal_is_read(source, cells):
    assert mean(source(cells)) == pytest.approx(np.array(cells, float).mean(), rel=1e-14)


@pytest.mark.parametrize(("mark", "value"), [(".", 5.091), (",", 5091)])
def test_the_decimal_option_settles_it_for_the_model_too(write, mark, value):
    path = write("x\ty\n" + "".join(f"{x}\t{y}\n" for y, x in enumerate([*WHOLE, "5.091"])))
    data = bh.file(path, decimal=mark)
    assert mean(data) == pytest.approx(np.mean([*WHOLE, value]), rel=1e-14)
    fit = bh.ols("y ~ x", data)
    np.testing.assert_array_equal(fit.predict(path), fit.predict(data))


def test_text_among_numbers_has_a_note_and_a_float_is_never_in_doubt():
    fit = bh.ols("x ~ 1", pd.DataFrame({"x": [*WHOLE, 5.091, "5000"]}))
    assert "The text in x was read as numbers." in fit.notes
    assert fit.coef[0] == pytest.approx(np.mean([*WHOLE, 5.091, 5000]), rel=1e-14)


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def labelled(values, labels):
        path, write = tmp_path / f"a.{request.param}", getattr(pyreadstat, f"write_{request.param}")
        write(pd.DataFrame({"x": [*values, np.nan]}), path, variable_value_labels={"x": labels})
        return path

    return labelled


@pytest.mark.parametrize(
    ("code", "labels"),
    [
        (9, {9: "Refused"}),
        (6, {6: "Don't know"}),
        (9, {9: "Weiß nicht"}),
        (-1, {-1: "keine Angabe"}),
        (9, {1: "gut", 5: "schlecht", 9: "verweigert"}),
        (9, {**dict(enumerate("abcde", 1)), 9: "No answer"}),
    ],
)
def test_a_labelled_code_is_refused_until_na_is_given(labelled, code, labels):
    values = [1, 2, 3, 4, 5, code]
    path = labelled(values, labels)
    with pytest.raises(bh.BetahatError, match=f"'{code}'.*{labels[code]}.*na="):
        mean(path)
    assert mean(bh.file(path, na=code)) == mean(bh.file(path, na=labels[code])) == 3
    assert mean(bh.file(path, na="NA")) == pytest.approx(np.mean(values), rel=1e-14)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([30, 41, 70, 99], {99: "99 or more"}),
        ([0, 1, 2, 8], {8: "Eight or more"}),
        ([1, 2, 3, 5, 9], {1: "Left", 9: "Right"}),
        ([-3, 0, 1, 3], {-3: "Bad", 3: "Good"}),
        ([0, 20, 35, 40], {0: "None"}),
        ([1, 2, 3, 4, 5], {9: "Refused"}),
    ],
)
def test_labelled_amounts_and_the_ends_of_a_scale_are_data(labelled, values, labels):
    assert mean(labelled(values, labels)) == pytest.approx(np.mean(values), rel=1e-14)
