import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from store.stored_fits import assert_same_fit

import betahat as bh

FORMULA = "price ~ area + town"


@pytest.fixture
def days(houses, folder):
    for day, name in enumerate(["a.csv", "b.csv", "c.csv"]):
        houses[40 * day : 40 * day + 40].to_csv(name, index=False)


def test_a_file_goes_in_once_under_any_name(days, houses, reloaded):
    fit = bh.ols(FORMULA, "a.csv")
    Path("a.csv").rename("renamed.csv")
    shutil.copy("b.csv", "copy.csv")
    model = reloaded(reloaded(fit).update("b.csv"))
    for data, reason in [
        ("renamed.csv", "renamed.csv was already added to this model, under the name a.csv"),
        (["c.csv", "copy.csv"], "under the name b.csv"),
        (bh.file("b.csv", na=[houses.area[50]]), "b.csv was already added"),
    ]:
        with pytest.raises(bh.BetahatError, match=reason):
            model.update(data)
    for data in ["b.csv", "copy.csv"], ["b.csv", "b.csv"]:
        with pytest.raises(bh.BetahatError, match="twice"):
            fit.update(data)
    assert_same_fit(model.update("c.csv"), bh.ols(FORMULA, houses))


def test_models_that_share_a_file_do_not_merge(days, reloaded):
    shutil.copy("b.csv", "copy.csv")
    fits = [bh.ols(FORMULA, "c.csv"), reloaded(bh.ols(FORMULA, ["a.csv", "b.csv"]))]
    with pytest.raises(bh.BetahatError, match=r"model 2 and model 3.*b.csv \(or copy.csv\)"):
        bh.merge([*fits, bh.ols("price ~ town + area", "copy.csv")])
    with pytest.raises(bh.BetahatError, match="already added"):
        bh.merge(fits).update("copy.csv")


def test_a_fit_from_moments_knows_its_files(days, reloaded):
    fit = reloaded(bh.ols("price ~ area", bh.moments("a.csv")))
    with pytest.raises(bh.BetahatError, match="already added"):
        fit.update("a.csv")


def test_a_saved_fit_of_a_table_merges_once(houses, folder):
    bh.ols(FORMULA, houses[:50]).save("day.json")
    bh.merge([bh.ols(FORMULA, houses[50:]), "day.json"]).save("total.json")
    for models in ["total.json", "day.json"], ["day.json", "day.json"]:
        with pytest.raises(bh.BetahatError, match="count twice"):
            bh.merge(models)


def test_one_fit_of_two_copies_says_so(days):
    shutil.copy("a.csv", "copy.csv")
    assert "copy.csv is a copy of a.csv" in bh.ols(FORMULA, ["a.csv", "copy.csv"]).notes[0]


def test_a_file_that_grew_is_refused_but_one_that_was_replaced_is_not(days, houses, reloaded):
    model = reloaded(bh.ols(FORMULA, "a.csv"))
    houses.to_csv("a.csv", index=False)
    with pytest.raises(bh.BetahatError, match=r"The first 40 rows of a.csv were already added"):
        model.update("a.csv")
    houses[40:].to_csv("a.csv", index=False)
    assert_same_fit(model.update("a.csv"), bh.ols(FORMULA, houses))


def test_large_files_that_differ_in_one_value_are_different(folder, reloaded):
    x, y = np.random.default_rng(0).standard_normal((2, 300_000))
    pl.DataFrame({"x": x, "y": y}).write_ipc("a.arrow")
    shutil.copy("a.arrow", "copy.arrow")
    x[123_457] += 0.001
    pl.DataFrame({"x": x, "y": y}).write_ipc("b.arrow")
    model = reloaded(bh.ols("y ~ x + I(x**2)", "a.arrow"))
    assert model.update("b.arrow").stats.nobs == 600_000
    with pytest.raises(bh.BetahatError, match="count twice"):
        bh.merge([model, bh.ols("y ~ I(x**2) + x", "copy.arrow")])


def test_other_sheets_and_partitions_of_the_same_bytes_are_other_rows(houses, folder):
    with pd.ExcelWriter("book.xlsx") as book:
        houses[:60].to_excel(book, sheet_name="first", index=False)
        houses[60:].to_excel(book, sheet_name="second", index=False)
    fit = bh.ols(FORMULA, bh.file("book.xlsx", sheet="first"))
    assert_same_fit(fit.update(bh.file("book.xlsx", sheet="second")), bh.ols(FORMULA, houses))
    with pytest.raises(bh.BetahatError, match="already added"):
        fit.update(bh.file("book.xlsx", sheet=0))
    for part in "old/site=a", "new/site=b":
        Path(part).mkdir(parents=True)
        houses.to_csv(f"{part}/part.csv", index=False)
    assert bh.ols("price ~ site + area", "old").update("new").stats.nobs == 240
