"""`where=` gives what filtering the rows beforehand gives."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

WHERE = "x > 0 & (town != 'Oslo' | z < 0)"


@pytest.fixture(scope="module")
def data():
    """The rows that fail the condition hold values that no fit could take."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(1, size=600) for name in ("x", "y", "z", "v")})
    frame["town"] = rng.choice(["Oslo", "Bergen", "Bodø"], 600)
    frame["firm"], frame["w"] = rng.integers(20, size=600), rng.integers(1, 4, 600)
    frame.loc[frame.x <= 0, ["v", "w", "town", "firm"]] = np.inf, -1, "Nowhere", 99
    for name in "xyz":
        frame.loc[rng.choice(600, 20), name] = np.nan
    return frame


@pytest.fixture(scope="module")
def kept(data):
    return (data.x > 0) & ((data.town != "Oslo") | (data.z < 0))


def assert_same_fit(fit, expected):
    assert fit.names == expected.names
    assert_allclose(fit.coef, expected.coef, rtol=1e-10)
    assert_allclose(fit.se, expected.se, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ log(x) + v * town", {"weights": "w", "vcov": "HC3"}),
        ("y ~ poly(x, 2) + scale(v)", {"freq": "w", "vcov": bh.hac(3)}),
        ("y ~ v | firm + town", {"vcov": bh.cluster("firm")}),
        ("y + log(x) ~ v", {}),
    ],
)
def test_a_fit_equals_that_of_the_filtered_rows(data, kept, formula, options):
    fit = bh.ols(formula, data, where=WHERE, **options)
    expected = bh.ols(formula, data[kept], **options)
    assert_same_fit(fit, expected)
    assert_allclose(fit.residuals()[kept], expected.residuals(), atol=1e-10)
    assert np.isnan(fit.residuals()[~kept]).all()


def test_filtered_rows_are_counted_apart_from_incomplete_ones(data, kept):
    fit, gaps = bh.ols("y ~ v", data, where=WHERE), data.y[kept].isna().sum()
    assert list(fit.notes) == [
        f"Left out {(~kept).sum()} of 600 rows by the condition {WHERE}.",
        f"Left out {gaps} of 600 rows for missing values in y ({gaps}).",
    ]
    assert f"Where: {WHERE}" in str(fit)


def test_a_condition_that_leaves_out_nothing_is_noted(data):
    fit = bh.ols("y ~ z", data, where="town != 'Olso'")
    assert "The condition town != 'Olso' left out no rows" in fit.notes[0]


def test_it_is_saved_and_applied_by_update_but_not_by_predict(data, kept, tmp_path):
    whole, first = bh.ols("y ~ v", data, where=WHERE), bh.ols("y ~ v", data[:300], where=WHERE)
    first.save(tmp_path / "model.json")
    for copy in bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(first)):
        assert_same_fit(updated := copy.update(data[300:]), whole)
        assert updated.notes == whole.notes
        assert_same_fit(copy.update(data[~kept]), first)
    assert_allclose(whole.predict({"v": [0.0]}), whole.coef["Intercept"])


def test_merge_needs_the_same_condition(data):
    first = bh.ols("y ~ v", data[:300], where="x > 0")
    merged = bh.merge([first, bh.ols("y ~ v", data[300:], where="(x>0)")])
    assert_same_fit(merged, bh.ols("y ~ v", data[data.x > 0]))
    with pytest.raises(bh.BetahatError, match="the condition x > 1"):
        bh.merge([first, bh.ols("y ~ v", data[300:], where="x > 1")])


def test_moments_hold_only_the_chosen_rows(data, kept):
    held = bh.moments(data, where=WHERE)
    for formula in "y ~ v", "y ~ v + z":
        assert_same_fit(fit := bh.ols(formula, held), bh.ols(formula, data[kept]))
        assert set(fit.notes) == set(bh.ols(formula, data, where=WHERE).notes)
    with pytest.raises(bh.BetahatError, match="where= needs the rows"):
        bh.ols("y ~ v", held, where="x > 1")


def test_a_group_without_chosen_rows_is_no_group(data, kept):
    fits = bh.grouped("y ~ log(x)", data, by="town", where=WHERE, weights="w")
    expected = bh.grouped("y ~ log(x)", data[kept], by="town", weights="w")
    assert_same_fit(fits, expected)
    residuals = fits["Oslo"].residuals()
    assert_allclose(residuals[kept[data.town == "Oslo"]], expected["Oslo"].residuals())


@pytest.mark.parametrize("by", [None, "town"])
def test_windows_count_only_the_chosen_rows(data, kept, by):
    fits = bh.rolling("y ~ log(x)", data, 20, by=by, where=WHERE)
    expected = bh.rolling("y ~ log(x)", data[kept], 20, by=by)
    assert_allclose(fits.coef[kept], expected.coef)
    assert_allclose(fits.predicted[kept], expected.predicted)
    assert np.isnan(fits.coef[~kept]).all()


def test_the_command_takes_a_condition(data, kept, tmp_path):
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(app, ["fit", "y ~ log(x)", str(path), "--where", WHERE, "--json"])
    assert json.loads(result.stdout)["stats"]["nobs"] == data.y[kept].count()


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("x", "true or false"),
        ("x > 0 and z > 0", "joins with &"),
        ("1 > 0", "true or false"),
        ("scale(x) < 2", "fixed numbers"),
        ("x > 100", "where= is not true of 600 rows"),
        ("twon == 'Oslo'", "'town'"),
        (np.ones(600, bool), "in quotes"),
    ],
)
def test_a_condition_that_cannot_be_used_is_refused(data, where, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("y ~ z", data, where=where)
