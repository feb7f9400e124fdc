import shutil
from functools import partial
from itertools import permutations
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


@pytest.mark.parametrize(
    "fit",
    [bh.ols, partial(bh.grouped, by="kind"), partial(bh.rolling, window=20)],
    ids=["ols", "grouped", "rolling"],
)
def test_one_fit_does_not_read_a_file_with_its_copy(days, houses, fit):
    shutil.copy("a.csv", "copy.csv")
    houses[:70].to_csv("grown.csv", index=False)
    with pytest.raises(bh.BetahatError, match=r"copy.csv is a copy of a.csv"):
        fit(FORMULA, ["a.csv", "c.csv", "copy.csv"])
    for files in permutations(["a.csv", "c.csv", "grown.csv"]):
        with pytest.raises(bh.BetahatError, match=r"grown.csv begins with the rows of a.csv"):
            fit(FORMULA, list(files))


def test_files_of_a_row_or_two_may_agree_by_chance(folder):
    for day, rows in enumerate(["0,1\n", "0,1\n", "0,1\n1,3\n", "0,1\n1,2\n1,4\n"]):
        Path(f"{day}.csv").write_text("x,y\n" + rows)
    assert bh.ols("y ~ x", "*.csv").stats.nobs == 7


def test_a_long_header_does_not_make_files_alike(folder):
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (30, 40))).add_prefix("question_")
    data.loc[[0, 10], ["question_0", "question_1"]] = 1
    data[:10].to_csv("a.csv", index=False)
    data[10:].to_csv("b.csv", index=False)
    assert bh.ols("question_0 ~ question_1", "*.csv").stats.nobs == 30


@pytest.mark.parametrize(("before", "after"), [(8, 9), (40, 41), (40, 30_000), (30_000, 30_001)])
def test_a_grown_file_is_known_under_any_name_and_when_it_is_gone(folder, reloaded, before, after):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(2 * after, 2)), columns=["x", "y"])
    models = []
    for name, rows in ("old", data[:before]), ("new", data[:after]), ("other", data[after:]):
        rows.to_csv(f"{name}.csv", index=False)
        models.append(reloaded(bh.ols("y ~ x", f"{name}.csv")))
    old, new, other = models
    with pytest.raises(bh.BetahatError, match=f"first {before:,} rows of new.csv.*name old.csv"):
        old.update("new.csv")
    with pytest.raises(bh.BetahatError, match=r"old.csv was already added"):
        new.update("old.csv")
    for path in Path().glob("*.csv"):
        path.unlink()
    for order in permutations(models):
        with pytest.raises(bh.BetahatError, match="count twice"):
            bh.merge(order)
    assert bh.merge([old, other]).stats.nobs == before + after


def test_a_short_file_that_grew_is_known_while_it_is_there(folder, reloaded):
    Path("log.csv").write_text("x,y\n1,2\n2,5\n3,5\n")
    old = reloaded(bh.ols("y ~ x", "log.csv"))
    Path("renamed.csv").write_text(Path("log.csv").read_text() + "4,9\n")
    new = reloaded(bh.ols("y ~ x", "renamed.csv"))
    for attempt in partial(old.update, "renamed.csv"), partial(bh.merge, [new, old]):
        with pytest.raises(bh.BetahatError, match="count twice"):
            attempt()


def test_a_group_holds_its_share_of_a_file(days, houses, reloaded):
    groups = bh.grouped("price ~ area", ["a.csv", "b.csv"], by="town")
    oslo, whole = reloaded(groups["Oslo"]), bh.ols("price ~ area", "a.csv")
    with pytest.raises(bh.BetahatError, match=r"b.csv with town = 'Oslo' were already added"):
        oslo.update("b.csv")
    by_kind = bh.grouped("price ~ area", "a.csv", by="kind")
    for other in whole, groups["Oslo"], by_kind[next(iter(by_kind))]:
        for models in [oslo, other], [other, oslo]:
            with pytest.raises(bh.BetahatError, match="count twice"):
                bh.merge(models)
    merged = bh.merge([reloaded(groups[town]) for town in groups])
    np.testing.assert_allclose(merged.se, bh.ols("price ~ area", houses[:80]).se)
    np.testing.assert_allclose(merged.update("c.csv").se, bh.ols("price ~ area", houses).se)


def test_a_group_is_still_known_among_many_and_after_a_refit(houses, folder):
    houses["firm"] = houses.agent.where(houses.index % 7 > 0)
    houses["lot"] = np.arange(len(houses)) % 24
    houses.to_csv("all.csv", index=False)
    groups = bh.grouped("price ~ area", "all.csv", by="lot")
    with pytest.raises(bh.BetahatError, match="count twice"):
        bh.merge([groups[lot] for lot in [*groups, 0]])
    oslo = bh.grouped("price ~ area", "all.csv", by="town")["Oslo"].with_vcov(bh.cluster("firm"))
    with pytest.raises(bh.BetahatError, match="count twice"):
        oslo.update("all.csv")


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
