"""New rows are predicted and scored alike, wherever they and the fitted rows came from."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    kind, x = rng.integers(0, 3, 90), rng.normal(size=90)
    y = np.exp(kind + x + rng.normal(size=90))
    return pl.DataFrame({"y": y, "x": x, "g": np.array(["WD ", "New", " Con"])[kind]})


@pytest.mark.parametrize(
    "terms", ["x * g", "x + C(g, min_count=5)", "x | g", "x:g + C(g, keep=['New'])"]
)
def test_padding_makes_no_new_level_between_a_file_and_a_frame(rows, terms, tmp_path):
    rows.write_csv(path := tmp_path / "rows.csv")
    for fitted, new in (path, rows), (rows, path), (rows, rows):
        fit = bh.ols(f"y ~ {terms}", fitted)
        fit.save(tmp_path / "m.json")
        model = bh.load(tmp_path / "m.json")
        assert model.predict(new) == pytest.approx(fit.fitted())
        assert np.asarray(model.predict_interval(new)["fit"]) == pytest.approx(fit.fitted())
        assert model.score(new).rmse == pytest.approx(fit.stats.rmse)


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
def test_padding_makes_no_new_group(rows, vcov, tmp_path):
    rows = rows.with_columns(h=pl.col("g").reverse())
    rows.write_csv(path := tmp_path / "rows.csv")
    for fitted, new in (path, rows), (rows, path):
        fits = bh.grouped("y ~ x + C(h, min_count=5)", fitted, by="g", vcov=vcov)
        assert fits.predict(new) == pytest.approx(fits.fitted())


def test_padding_that_tells_fitted_levels_apart_still_does():
    fit = bh.ols("y ~ g", {"g": ["a", "a", "a ", "a "], "y": [1, 3, 7, 9]})
    predicted = fit.predict({"g": ["a ", "a", " a"]}, unseen="nan")
    assert predicted == pytest.approx([8, 2, np.nan], nan_ok=True)


@pytest.mark.parametrize("response", ["log(y)", "log10(y + 3)", "y"])
@pytest.mark.parametrize("method", [bh.ols, bh.lasso])
def test_a_score_in_the_units_of_the_response(rows, response, method, tmp_path):
    fit, new = method(f"{response} ~ x + g", rows[:60]), rows[60:]
    y = new["y"].to_numpy()
    error = np.mean((y - fit.predict(new, scale="response")) ** 2)
    score = fit.score(new, scale="response")
    assert (score.rmse, score.r2) == pytest.approx((error**0.5, 1 - error / y.var()))
    assert str(score).startswith("Prediction of y\n")

    fit.save(model := str(tmp_path / "m.json"))
    new.write_csv(path := str(tmp_path / "new.csv"))
    shown = CliRunner().invoke(app, ["score", model, path, "--scale", "response", "--json"])
    assert json.loads(shown.stdout)["rmse"] == pytest.approx(score.rmse)
