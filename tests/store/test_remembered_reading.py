"""A model reads further rows as it read its own, also after it was saved."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import betahat as bh

Y = [1.0, 2.1, 2.9, 4.2, 4.8]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["live", "saved", "pickled"])
def kept(request):
    def kept(fit):
        if request.param == "saved":
            fit.save("model.json")
            return bh.load("model.json")
        return pickle.loads(pickle.dumps(fit)) if request.param == "pickled" else fit

    return kept


def csv(name, cells, sep=";"):
    rows = (f"{cell}{sep}{index * index % 7}\n" for index, cell in enumerate(cells))
    Path(name).write_text(f"x{sep}y\n" + "".join(rows), "utf-8")
    return name


def fit_of(x, ys=None):
    return bh.ols("y ~ x", {"x": x, "y": ys or [index * index % 7 for index in range(len(x))]})


def test_missing_values_hold_for_later_rows_from_any_source(kept):
    fit = kept(bh.ols("y ~ x", bh.file(csv("a.csv", [1, -77, 3, 4]), na=[-77])))
    more = pd.DataFrame({"x": [5, -77, 8], "y": [0, 1, 4]})
    more.to_parquet("b.parquet")
    whole = fit_of([1, 3, 4, 5, 8], [0, 4, 2, 0, 4])
    sources = csv("b.csv", more.x), "b.parquet", more, pl.LazyFrame(more), [more[:1], more[1:]]
    for data in sources:
        assert_allclose(fit.update(data).coef, whole.coef, rtol=1e-12)
        assert np.isnan(fit.predict(data)).tolist() == [False, True, False]
    assert np.isnan(fit.predict(np.array([[-77.0], [1.0]]))).tolist() == [True, False]
    assert np.isnan(fit.predict(bh.file("b.csv", na=8))).tolist() == [False, True, True]


def test_an_update_adds_its_own_missing_values_to_those_remembered(kept):
    fit = bh.ols("y ~ x", bh.file(csv("a.csv", [1, -77, 3, 4]), na=[-77]))
    fit = kept(fit.update(bh.file(csv("b.csv", [2, -88]), na=[-88])))
    assert np.isnan(fit.predict({"x": [-77, -88, 1]})).tolist() == [True, True, False]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_the_decimal_mark_settles_what_a_later_file_does_not_show(kept, options):
    fit = kept(bh.ols("y ~ x", bh.file(csv("a.csv", ["1.100,5", "2.000", "950"]), **options)))
    Path("alone.csv").write_text("x\n1.200\n")
    for new in "alone.csv", csv("b.csv", ["1.200"]):
        assert_allclose(fit.predict(new), fit.predict({"x": 1200}))
    assert_allclose(fit.predict(csv("c.csv", ["1.25"], ",")), fit.predict({"x": 1.25}))
    with pytest.raises(bh.BetahatError, match="decimal="):
        fit.predict(csv("d.csv", ["1.200"], ","))


@pytest.mark.parametrize("options", [{}, {"date_format": "%d/%m/%Y"}])
def test_the_order_of_dates_settles_what_a_later_file_does_not_show(kept, options):
    days = ["13/01/2024", "02/02/2024", "20/03/2024"]
    fit = kept(bh.ols("y ~ x", bh.file(csv("a.csv", days), **options)))
    expected = fit.predict({"x": [np.datetime64("2024-04-03")]})
    assert_allclose(fit.predict(csv("b.csv", ["03/04/2024"])), expected)
    american = ["04/03/2024", "04/13/2024", "04/23/2024"]
    assert_allclose(fit.predict(csv("c.csv", american))[:1], expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["10%", "20%", "35%"], ["10", "20", "35"]),
        (["10", "20", "35"], ["10%", "20%", "35%"]),
        (["$10", "$20", "$35"], ["10 €", "20 €", "35 €"]),
        (["2024-01-01", "2024-01-09", "2024-02-01"], ["10", "20", "35"]),
        (["2024-01-01", "2024-01-09", "2024-02-01"], [f"2024-03-0{d} 09:00+09:00" for d in "123"]),
    ],
)
def test_rows_in_another_unit_are_refused(kept, first, second):
    fit, other = kept(bh.ols("y ~ x", csv("a.csv", first))), csv("b.csv", second)
    actions = fit.predict, fit.predict_interval, fit.update
    for action in (*actions, lambda data: bh.merge([fit, bh.ols("y ~ x", data)])):
        with pytest.raises(bh.BetahatError, match="Column 'x' holds"):
            action(other)


def test_a_unit_that_an_update_brings_is_remembered(kept):
    fit = kept(bh.ols("y ~ x", csv("a.csv", [1, 2, 4])).update(csv("b.csv", ["$5", "$6"])))
    with pytest.raises(bh.BetahatError, match="one unit"):
        fit.update(csv("c.csv", ["5 €", "6 €"]))


def test_numbers_in_memory_may_be_shares_but_not_bare_percentages(kept):
    fit = kept(bh.ols("y ~ x", csv("a.csv", ["0.5%", "1.5%", "2%"])))
    assert_allclose(fit.predict({"x": 0.01}), fit.predict({"x": "1%"}))
    for bare in 0.5, 1, 20:
        with pytest.raises(bh.BetahatError, match="'20%'"):
            fit.predict({"x": bare})


def test_dates_and_durations_do_not_stand_in_for_each_other(kept):
    dates = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=5), "y": Y})
    durations = dates.assign(x=dates.x - dates.x[0])
    for first, second in (dates, durations), (durations, dates.astype(object)):
        with pytest.raises(bh.BetahatError, match="durations"):
            kept(bh.ols("y ~ x", first)).predict(second)
        with pytest.raises(bh.BetahatError, match="durations"):
            bh.ols("y ~ x", [first, second])


def test_codes_do_not_stand_in_for_value_labels(kept):
    data = pd.DataFrame({"x": [1, 2, 1, 2, 1], "y": Y})
    pyreadstat.write_dta(data, "a.dta", variable_value_labels={"x": {1: "low", 2: "high"}})
    for first, second in ("a.dta", data), (data, "a.dta"):
        fit = kept(bh.ols("y ~ C(x)", first))
        for action in fit.update, fit.predict:
            with pytest.raises(bh.BetahatError, match="value labels"):
                action(second)


def test_a_model_of_format_1_keeps_its_unit_and_loses_its_footnote():
    fit = bh.load(Path(__file__).parent / "data" / "version1-percent.json")
    assert_allclose(fit.coef, bh.ols("y ~ x", {"x": [0.1, 0.2, 0.3, 0.45, 0.5], "y": Y}).coef)
    with pytest.raises(bh.BetahatError, match="%"):
        fit.predict(csv("b.csv", [20]))
    fit.save("again.json")
    text = Path("again.json").read_text("utf-8")
    assert json.loads(text)["version"] == 3
    assert "private" not in text


def test_a_fit_from_moments_remembers_their_missing_values(kept):
    moments = bh.moments(bh.file(csv("a.csv", [1, -77, 3, 4]), na=[-77]))
    assert np.isnan(kept(bh.ols("y ~ x", moments)).predict({"x": [-77, 1]})).tolist() == [
        True,
        False,
    ]


def test_models_that_read_a_date_in_two_zones_do_not_merge():
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=5, freq="9h", tz="UTC"), "y": Y})
    tokyo = frame.assign(t=frame.t.dt.tz_convert("Asia/Tokyo"), y=frame.y + 1)
    with pytest.raises(bh.BetahatError, match="Asia/Tokyo"):
        bh.merge([bh.ols("y ~ I(t >= '2024-01-02')", data) for data in (frame, tokyo)])
    assert bh.merge([bh.ols("y ~ t", data) for data in (frame, tokyo)]).stats.nobs == 10
