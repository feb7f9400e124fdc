import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from store.fuzz_loader import fuzz
from store.stored_fits import (
    VERSION_1,
    assert_same_fit,
    resealed,
    version_1_fit,
    version_1_rows,
    version_2_fits,
)

import betahat as bh
from betahat import _limits


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("price ~ 1", {}),
        ("price ~ . - rent", {"weights": "w", "freq": "f"}),
        ("log(price) ~ poly(area, 3) + scale(age) * town + offset(w)", {"vcov": "HC3"}),
        ("price ~ 0 + C(town, contrast='sum') * kind + area + I(2 * area)", {"vcov": "HC1"}),
        ("price + rent ~ area + C(agent) * town", {"vcov": bh.hac(2)}),
        ("price + rent ~ area + I(town == 'Oslo')", {"vcov": bh.cluster("agent", "age")}),
        ("I(3 * area + 1e-10 * price) ~ area", {}),  # its SSE is measured on the rows
    ],
)
def test_a_saved_or_pickled_fit_gives_the_very_same_figures(houses, reloaded, formula, options):
    houses.loc[5, "area"] = np.nan
    fit = bh.ols(formula, houses, **options)
    for copy in reloaded(fit), pickle.loads(pickle.dumps(fit)):
        assert type(copy) is type(fit)
        assert copy.to_dict() == fit.to_dict()
        assert str(copy) == str(fit)
        np.testing.assert_array_equal(copy.predict(houses), fit.predict(houses))


def test_a_loaded_model_does_all_that_needs_no_rows(houses, reloaded):
    fit = bh.ols("price + rent ~ area + town", houses)["rent"]
    loaded = reloaded(fit)
    assert loaded.response == "rent"
    assert loaded.test("area = 0.5").p == fit.test("area = 0.5").p
    np.testing.assert_array_equal(loaded.anova()["f"], fit.anova()["f"])
    pd.testing.assert_frame_equal(loaded.predict_interval(houses), fit.predict_interval(houses))
    assert "area" in str(loaded.explain())
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        loaded.residuals()


def test_a_version_1_file_still_loads_and_updates():
    loaded, fit = bh.load(VERSION_1), version_1_fit()
    assert_same_fit(loaded, fit)
    more = version_1_rows(40, 60)
    assert_same_fit(loaded.update(more, vcov="iid"), fit.update(more, vcov="iid"))


def test_version_2_files_still_load_and_predict():
    more = version_1_rows(40, 60)
    for name, fit in version_2_fits().items():
        loaded = bh.load(VERSION_1.with_name(f"version2-{name}.json"))
        assert_same_fit(loaded, fit)
        np.testing.assert_allclose(loaded.predict(more), fit.predict(more), rtol=1e-9)


def test_saving_what_was_loaded_changes_no_byte(houses, folder):
    bh.ols("price ~ scale(area) * town", houses, vcov="HC1").save("a.json")
    bh.load("a.json").save("b.json")
    assert Path("a.json").read_bytes() == Path("b.json").read_bytes()


def test_a_response_of_categories_that_are_numbers_survives(houses, reloaded):
    fit = bh.ols("age ~ area", houses.astype({"age": "category"}))
    assert reloaded(fit).to_dict() == fit.to_dict()


def test_any_name_survives(reloaded):
    levels = ["a\nb", '"\\', "\ud800", "=cmd", "東京", ""]
    fit = bh.ols("`y\x1b` ~ `g h`", {"y\x1b": np.arange(12.0) ** 2, "g h": levels * 2})
    assert reloaded(fit).names == fit.names


def test_a_file_holds_no_rows_ids_or_folders(houses, folder):
    secret = folder / "secret folder" / "sales.csv"
    secret.parent.mkdir()
    secret.write_text("Sales by town\n\n" + houses.to_csv(index=False))
    bh.ols("price ~ area", secret).save("a.json")
    ids = houses.assign(agent=pd.Categorical("secret" + houses.agent.astype(str)))
    bh.ols("price ~ area", ids, vcov=bh.cluster("agent")).save("b.json")
    text = Path("a.json").read_text() + Path("b.json").read_text()
    assert "above the header of sales.csv" in text
    assert "secret" not in text
    assert not any(str(value)[:9] in text for value in houses.price)
    many = pd.concat([houses] * 100)
    assert len(pickle.dumps(bh.ols("price ~ area + town", many))) < 3000


def test_another_program_may_reformat_a_file(folder):
    whole = json.loads(VERSION_1.read_text("utf-8"), parse_int=float)
    Path("m.json").write_text(json.dumps(whole, indent=7, sort_keys=True), "utf-8-sig")
    assert bh.load("m.json").to_dict() == bh.load(VERSION_1).to_dict()


def edited(section, key, value):
    document = json.loads(VERSION_1.read_bytes())
    (document[section] if section else document)[key] = value
    return document


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: "", "damaged: it is empty"),
        (lambda: VERSION_1.read_text("utf-8")[:900], "damaged: it is cut short"),
        (lambda: json.dumps(edited("rows", "nobs", 99)), "damaged.*checksum"),
        (lambda: "x,y\n1,2\n", "not a betahat model"),
        (lambda: '{"coef": [1, 2]}', "not a betahat model"),
        (lambda: '{"format": "betahat model", "version": 4}', "version 4.*newer.*Upgrade"),
        (lambda: resealed(edited("", "splines", {})), "'splines' from a newer betahat"),
        (lambda: resealed(edited("moments", "width", 10**9)), "1,000,000,000.*limit is 10,000"),
        (lambda: resealed(edited("moments", "width", 9000)), "cells should have 8,994 entries"),
        (lambda: resealed(edited("design", "formula", "y ~ __import__('os')")), "Unknown function"),
        (lambda: resealed(edited("solution", "sse", [1, 2])), "sse should follow from"),
        (lambda: '["betahat model",' + "[" * 100_000, "damaged"),
        (lambda: '["betahat model"' + ",[]" * _limits.MODEL_ITEMS, "too large"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(folder, content, reason):
    Path("m.json").write_text(content(), "utf-8")
    with pytest.raises(bh.BetahatError, match=f"m.json .*{reason}"):
        bh.load("m.json")


def test_a_huge_file_is_refused_unread(folder):
    Path("m.json").write_bytes(VERSION_1.read_bytes())
    os.truncate("m.json", _limits.MODEL_BYTES + 1)
    with pytest.raises(bh.BetahatError, match="too large"):
        bh.load("m.json")


def test_bad_paths_are_refused(houses, folder):
    houses.to_csv("data.csv", index=False)
    fit = bh.ols("price ~ area", "data.csv")
    for action, reason in [
        (lambda: bh.load("absent.json"), "absent.json: No such file"),
        (lambda: bh.load(3), "Expected the path"),
        (lambda: fit.save("absent/m.json"), "no folder"),
        (lambda: fit.save(folder), "is a folder"),
        (lambda: fit.save(folder / "data.csv"), "also an input"),
    ]:
        with pytest.raises(bh.BetahatError, match=reason):
            action()
    assert [file.name for file in folder.iterdir()] == ["data.csv"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_keeps_links_and_permissions(houses, folder):
    Path("real.json").touch(0o640)
    Path("link.json").symlink_to("real.json")
    bh.ols("price ~ area", houses).save("link.json")
    assert Path("link.json").is_symlink()
    assert stat.S_IMODE(Path("real.json").stat().st_mode) == 0o640
    assert bh.load("real.json").stats.nobs == 120


def test_a_save_never_undoes_an_update_made_since_loading(houses, folder):
    bh.ols("price ~ area", houses[:30]).save("m.json")
    mine, theirs = bh.load("m.json"), bh.load("m.json")
    for rows in houses[30:50], houses[50:70]:
        (theirs := theirs.update(rows)).save("m.json")
    with pytest.raises(bh.BetahatError, match="has changed since"):
        mine.update(houses[70:]).save("m.json")
    assert bh.load("m.json").stats.nobs == 70


def test_the_loader_raises_only_refusals(tmp_path):
    outcomes = fuzz(700, seed=0, folder=tmp_path)
    assert outcomes["loaded"] > 20
    assert outcomes["refused"] > 400


def test_a_file_without_the_optional_blur_loads(tmp_path):
    fit, path = version_1_fit(), tmp_path / "model.json"
    fit.save(path)
    document = json.loads(path.read_text(encoding="utf-8"))
    del document["moments"]["blur"]
    path.write_text(resealed(document))
    assert_same_fit(bh.load(path), fit)


def test_a_saved_model_that_subtracts_an_offset_still_loads(houses, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("betahat._formula.terms.Formula.for_new_fit", lambda formula: formula)
        bh.ols("price ~ area - offset(age)", houses).save(tmp_path / "model.json")
    assert list(bh.load(tmp_path / "model.json").coef) == list(bh.ols("price ~ area", houses).coef)
