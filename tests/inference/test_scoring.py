"""Predictions for unseen levels, and in the units of a logged response."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.cli import app


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(8)
    rows = pd.DataFrame({"g": rng.choice(list("abcd"), 200, p=[0.4, 0.3, 0.2, 0.1])})
    rows = rows.assign(h=rng.choice(list("uv"), 200), x=rng.normal(size=200))
    rows = rows.assign(w=rng.uniform(1, 3, 200), n=rng.integers(1, 4, 200))
    rows["region"] = np.where(rows.g < "c", "north", "south")
    return rows.assign(y=np.exp(2 + rows.x + (rows.g == "b") + rng.normal(size=200) / 2))


def with_new_levels(rows):
    new = rows[:6].assign(g=["a", "new", "b", "newer", None, "new"])
    return new.assign(x=new.x.where(new.index != 5))


@pytest.mark.parametrize(
    "right",
    [
        "x + g",
        "x * g + offset(w)",
        "0 + g * h",
        "C(g, contrast='sum') * x * h",
        "x | g",
        "x | h + g",
    ],
)
def test_an_unseen_level_gives_nan_or_the_mean_over_the_levels(rows, right):
    fit, new = (
        bh.ols(f"y ~ {right}", rows, freq="n" * ("|" not in right) or None),
        with_new_levels(rows),
    )
    weights = (rows.n * 0 + 1 if "|" in right else rows.n).groupby(rows.g).sum()
    at_each = [fit.predict(new.assign(g=level)) for level in weights.index]
    known = fit.predict(new.assign(g=new.g.where(new.g.isin(rows.g))))
    want = np.where(new.g.str.startswith("new") == 1, np.average(at_each, 0, weights), known)
    for model in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(model.predict(new, unseen="nan"), known, rtol=1e-12)
        assert_allclose(model.predict(new, unseen="average"), want, rtol=1e-11)
    with pytest.raises(bh.BetahatError, match="never saw"):
        fit.predict(new)


def test_an_average_that_the_fit_does_not_determine_is_nan(rows):
    new = {"g": ["new", "new", "d"], "h": ["u", "v", "v"], "region": "north"}
    fit = bh.ols("y ~ g * h", rows[(rows.g != "d") | (rows.h == "u")])
    assert np.isnan(fit.predict(new, unseen="average")).tolist() == [False, True, True]
    assert np.isnan(bh.ols("y ~ region + g", rows).predict(new, unseen="average")[0])


@pytest.mark.parametrize("effects", ["g + region", "region + g"])
def test_a_new_absorbed_level_gets_the_mean_of_its_own_component(rows, effects):
    new = {"g": ["new", "new", "a", "a"], "region": ["north", "new", "new", "south"]}
    got = bh.ols(f"y ~ 1 | {effects}", rows).predict(new, unseen="average")
    want = [
        rows.y[rows.region == "north"].mean(),
        rows.y.mean(),
        rows.y[rows.g == "a"].mean(),
        np.nan,
    ]
    assert_allclose(got, want)


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_an_average_level_has_no_intervals_and_is_flagged(rows, vcov):
    fit, new = bh.ols("y ~ x + g", rows, vcov=vcov), with_new_levels(rows)
    table = fit.predict_interval(new, unseen="average")
    assert_allclose(table.fit, fit.predict(new, unseen="average"))
    assert table.pred_lo.notna().tolist() == [True, False, True, False, False, False]
    assert table.extrapolates.tolist() == [False, True, False, True, False, False]


@pytest.mark.parametrize(
    ("left", "shift"),
    [("log(y)", 0), ("log10(y)", 0), ("log(y, 2)", 0), ("log1p(y)", 1), ("I(np.log(3 + y))", 3)],
)
@pytest.mark.parametrize("right", ["x + g", "x | g"])
def test_the_response_scale_is_duans_smearing_estimate(rows, left, shift, right, tmp_path):
    natural = bh.ols(f"log(y + {shift}) ~ {right}", rows, weights="w")
    factor = np.average(np.exp(natural.residuals()), weights=rows.w)
    fit = bh.ols(f"{left} ~ {right}", rows, weights="w")
    fit.save(tmp_path / "m.json")
    for model in fit, bh.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit)):
        got = model.predict(rows, scale="response")
        assert_allclose(got, np.exp(natural.fitted()) * factor - shift, rtol=1e-11)


def test_each_of_several_responses_is_undone_in_its_own_way(rows):
    fit = pickle.loads(pickle.dumps(bh.ols("w + log(y) ~ x", rows)))
    want = [bh.ols(f"{y} ~ x", rows).predict(rows, scale="response") for y in ("w", "log(y)")]
    assert_allclose(fit.predict(rows, scale="response").T, want)
    assert_allclose(fit["log(y)"].predict(rows, scale="response"), want[1])


def test_intervals_in_the_units_of_the_response_cover():
    rng, hits = np.random.default_rng(2), []
    for _ in range(300):
        x = rng.normal(size=400)
        fit = bh.ols("log(y) ~ x", {"x": x, "y": np.exp(x + rng.normal(size=400))})
        _, _, low, high, least, most, _ = fit.predict_interval({"x": 0}, scale="response").row(0)
        hits.append([low < np.exp(0.5) < high, least < np.exp(rng.normal()) < most])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.035)


def test_a_smearing_factor_is_never_stale(rows):
    first = bh.ols("log(y) ~ x", rows[:100])
    first.predict(rows, scale="response")
    want = bh.ols("log(y) ~ x", rows).predict(rows, scale="response")
    assert_allclose(first.update(rows[100:]).predict(rows, scale="response"), want)
    for fit in (
        pickle.loads(pickle.dumps(first)).update(rows[100:]),
        bh.ols("log(y) ~ x", iter([rows])),
    ):
        with pytest.raises(bh.BetahatError, match="neither that nor its rows"):
            fit.predict(rows, scale="response")


def test_a_fit_whose_file_has_gone_still_saves(rows, tmp_path):
    rows.to_csv(tmp_path / "a.csv", index=False)
    fit = bh.ols("log(y) ~ x", tmp_path / "a.csv")
    (tmp_path / "a.csv").unlink()
    assert_allclose(pickle.loads(pickle.dumps(fit)).coef, fit.coef)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"scale": "response"}, "not one"), ({"scale": "y"}, "scale="), ({"unseen": 0}, "unseen=")],
)
def test_other_scales_and_choices_are_refused(rows, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("sqrt(y) ~ x", rows).predict(rows, **options)


def test_the_command_names_its_column_for_the_scale(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit, new = bh.ols("log(y) ~ x + g", rows), with_new_levels(rows)
    fit.save("m.json")
    new.to_csv("new.csv", index=False)
    for scale, name in (None, "fit_log(y)"), ("model", "fit_log(y)"), ("response", "fit_y"):
        chosen = ["--scale", scale] if scale else []
        app(
            ["predict", "m.json", "new.csv", "-o", "out.csv", "--unseen", "average", *chosen],
            standalone_mode=False,
        )
        want = fit.predict(new, unseen="average", scale=scale or "model")
        assert_allclose(pd.read_csv("out.csv")[name], want)


def test_absorbed_slopes_give_nan_for_a_new_level_and_have_no_average(rows):
    fit, new = bh.ols("y ~ w | g[x]", rows), with_new_levels(rows)
    assert np.isfinite(fit.predict(new, unseen="nan")).tolist() == new.g.isin(["a", "b"]).tolist()
    with pytest.raises(bh.BetahatError, match="no average level"):
        fit.predict(new, unseen="average")


def test_a_level_without_a_slope_gives_nan_away_from_its_one_value(rows):
    fit = bh.ols("y ~ w | g[x]", rows.assign(x=rows.x.where(rows.g != "d", 1.0)))
    got = fit.predict({"w": 2, "g": "d", "x": [1, 2]}, unseen="nan")
    assert np.isnan(got).tolist() == [False, True]
