"""Cross-validation equals refitting, and scoring equals comparing predictions by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from sklearn.model_selection import TimeSeriesSplit
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


def by_refits(formula, frame, held_out, training=None, **options):
    """The errors of prediction in each fold, from a fit of its training rows."""
    training = training or [frame.index.difference(rows) for rows in held_out]
    fits = (bh.ols(formula, frame.loc[rows], **options) for rows in training)
    response = formula.split()[0]
    return [
        frame.loc[rows, response] - fit.predict(frame.loc[rows], unseen="average")
        for fit, rows in zip(fits, held_out, strict=True)
    ]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"freq": "f"}])
@pytest.mark.parametrize(
    "terms", ["1", "area + age", "0 + area", "town * area + kind", "0 + town:kind + offset(age)"]
)
def test_it_equals_refits(houses, terms, options):
    formula, houses["part"] = f"price ~ {terms}", houses.index % 4
    found = bh.ols(formula, houses, **options).cross_validate("part")
    errors = by_refits(formula, houses, [*houses.groupby("part").groups.values()], **options)
    weights = houses[[*options.values()]].prod(axis=1)
    each = [np.average(e**2, weights=weights[e.index]) ** 0.5 for e in errors]
    assert_allclose(found.table()["rmse"], each, rtol=1e-11)
    errors = pd.concat(errors).sort_index()
    assert_allclose(found.rmse**2, np.average(errors**2, weights=weights), rtol=1e-11)
    y = houses.price - houses.age * ("offset" in terms)
    assert_allclose(found.r2, r2_score(y, y - errors, sample_weight=weights), rtol=1e-9)


@given(st.integers(0, 999), st.sampled_from([0, 2**40]), st.integers(0, 12), st.integers(0, 20))
def test_offsets_collinearity_and_tight_fits_cost_no_digits(seed, offset, closeness, tightness):
    # The reference has whole numbers that span the same columns, and the noise as its response.
    a, b, noise = np.random.default_rng(seed).integers(-99, 99, (3, 40))
    part = np.arange(40) % 5
    x, z = a * 2**closeness, a * 2**closeness + b
    hard = {"x": x + offset, "z": z - offset, "y": (x + z) * 2**tightness + noise + offset}
    easy = pd.DataFrame({"x": a, "z": b, "y": noise, "part": part})
    errors = pd.concat(by_refits("y ~ x + z", easy, [*easy.groupby("part").groups.values()]))
    found = bh.ols("y ~ x + z", hard | {"part": part}).cross_validate("part")
    assert_allclose(found.rmse**2, (errors**2).mean(), rtol=1e-8)


@pytest.mark.parametrize("rare", ["Alta", "Voss"], ids=["baseline", "other"])
@pytest.mark.parametrize("terms", ["town + area", "town * area", "C(town, contrast='sum') + kind"])
def test_a_level_that_training_lacks_is_the_average(houses, terms, rare):
    formula, houses["part"] = f"price ~ {terms}", houses.index % 4
    houses.loc[[0, 4, 8], "town"] = rare
    found = bh.ols(formula, houses, weights="w").cross_validate("part")
    errors = by_refits(formula, houses, [houses.index[::4]], weights="w")[0]
    assert_allclose(found.table()["rmse"][0] ** 2, np.average(errors**2, weights=houses.w[::4]))
    assert "In 1 of 4 folds" in found.notes[0]
    assert f"town[{rare}]" in found.notes[0]


def test_a_column_that_training_cannot_estimate_is_noted(houses):
    found = bh.ols("price ~ area + pool", houses.assign(pool=1.0 * (houses.index == 3)))
    assert "left out pool" in found.cross_validate().notes[0]


def test_as_many_folds_as_rows_give_press(houses):
    fit = bh.ols("price ~ area + town", houses)
    assert_allclose(fit.cross_validate(120).rmse ** 2 * 120, fit.diagnostics.press())


def test_random_folds_are_balanced_even_if_rows_repeat():
    found = bh.ols("y ~ x", {"x": [0, 1] * 23, "y": [0, 1, 1] * 15 + [0]}).cross_validate()
    assert sorted(found.table()["nobs"]) == [4] * 4 + [5] * 6


@pytest.mark.parametrize("options", [{}, {"keep_together": "agent"}, {"forward": "age"}])
def test_folds_do_not_depend_on_the_source(houses, tmp_path, options):
    houses.loc[[3, 50], "area"] = np.nan
    houses.to_csv(tmp_path / "a.csv")
    sources = houses, tmp_path / "a.csv", [houses[:7], houses[7:64], houses[64:]]
    first, *others = (
        bh.ols("price ~ area + town", data).cross_validate(5, **options) for data in sources
    )
    for other in others:
        assert_allclose(other.table()["rmse"], first.table()["rmse"], rtol=1e-12)


def test_the_seed_alone_decides_the_folds_of_any_model(houses):
    fit, same = (bh.ols(f"price ~ {x}", houses) for x in ("area", "I(2 * area) + I(0 * age)"))
    assert_allclose(fit.cross_validate(seed=1).rmse, same.cross_validate(seed=1).rmse)
    assert fit.cross_validate(seed=1).rmse != fit.cross_validate(seed=2).rmse


def test_a_fold_for_each_id_leaves_each_out(houses):
    fit = bh.ols("price ~ area", houses)
    together, named = fit.cross_validate(15, keep_together="agent"), fit.cross_validate("agent")
    assert_allclose(sorted(together.table()["rmse"]), sorted(named.table()["rmse"]))


@pytest.mark.parametrize("kind", ["dates", "numbers", "text"])
def test_forward_folds_are_time_series_splits(houses, kind):
    days = pd.date_range("2020-01-01", periods=120)
    houses["day"] = {"dates": days, "numbers": np.arange(120) / 7, "text": days.astype(str)}[kind]
    training, held_out = zip(*TimeSeriesSplit(6).split(houses), strict=True)
    errors = by_refits("price ~ area + town", houses, held_out, training)
    shuffled = houses.sample(frac=1, random_state=0)
    found = bh.ols("price ~ area + town", shuffled).cross_validate(6, forward="day")
    assert_allclose(found.table()["rmse"], [(e**2).mean() ** 0.5 for e in errors])


def test_where_lags_and_several_responses(houses):
    houses = houses.assign(t=houses.index, part=houses.index % 3, before=houses.area.shift())
    fit = bh.ols("price + rent ~ lag(area)", houses, time="t", where="age > 20")["rent"]
    plain = bh.ols("rent ~ before", houses[houses.age > 20])
    assert_allclose(fit.cross_validate("part").rmse, plain.cross_validate("part").rmse)
    assert_allclose(fit.score(houses).rmse, plain.score(houses).rmse)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("price ~ area | agent", {}, "absorbed"),
        ("price ~ 1 | area ~ rent", {}, "instruments"),
        ("price ~ area", {"folds": 1}, "whole number"),
        ("price ~ area", {"folds": [0, 1]}, "whole number"),
        ("price ~ area", {"seed": -1}, "seed"),
        ("price ~ area", {"folds": "twon"}, "town"),
        ("price ~ area", {"folds": "one"}, "one fold"),
        ("price ~ area", {"folds": "gappy"}, "missing in 1 fitted row"),
        ("price ~ area", {"keep_together": "town"}, "fewer folds"),
        ("price ~ area", {"keep_together": "agent", "forward": "age"}, "only one"),
        ("price ~ area", {"forward": "town"}, "no place in time"),
    ],
)
def test_refusals(houses, formula, options, words):
    houses = houses.assign(one=1, gappy=houses.agent.where(houses.index > 0))
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(formula, houses).cross_validate(**options)


def test_a_constrained_fit_is_scored(houses):
    fit = bh.ols("price ~ area + age", houses, constraints="area + age = 1")
    assert_allclose(fit.score(houses).rmse, fit.stats.rmse)


def test_one_of_many_responses_in_a_file(tmp_path):
    names = [f"y{j}" for j in range(70)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 71)), columns=[*names, "x"])
    frame.to_csv(tmp_path / "a.csv")
    last = bh.ols(f"{' + '.join(names)} ~ x", tmp_path / "a.csv")["y69"]
    assert_allclose(last.cross_validate().rmse, bh.ols("y69 ~ x", frame).cross_validate().rmse)
    assert_allclose(last.score(frame[["x", "y69"]]).r2, last.stats.r2)


def test_absorbed_slopes_are_scored(houses):
    fit = bh.ols("price ~ age | town[area]", houses)
    assert_allclose(fit.score(houses).rmse, fit.stats.rmse)


def test_it_needs_the_same_rows(houses):
    data = {name: houses[name].to_numpy().copy() for name in ("price", "area")}
    fit = bh.ols("price ~ area", data)
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        pickle.loads(pickle.dumps(fit)).cross_validate()
    data["price"][0] += 100
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.cross_validate()


@pytest.mark.parametrize("terms", ["area + town", "area | town", "town | area ~ rent"])
def test_score_compares_predictions_with_responses(houses, terms):
    fit = pickle.loads(pickle.dumps(bh.ols(f"log(price) ~ {terms}", houses[:80], weights="w")))
    new = houses[80:].drop(columns="rent").reset_index(drop=True)
    new.loc[0, "town"], new.loc[1, "area"], new.loc[2, "price"] = "Voss", np.nan, np.nan
    used = new.dropna()
    y, predicted = np.log(used.price), fit.predict(used, unseen="average")
    found, unweighted = fit.score(pl.from_pandas(new)), fit.score(new.drop(columns="w"))
    assert found.nobs == 38
    assert_allclose(found.rmse**2, np.average((y - predicted) ** 2, weights=used.w))
    assert_allclose(found.r2, r2_score(y, predicted, sample_weight=used.w))
    assert_allclose(unweighted.r2, r2_score(y, predicted))
    assert "not weighted by w" in unweighted.notes[0]
    assert [note.split(" row")[0] for note in found.notes] == ["Predicted 1", "Left out 2"]
    assert fit.score(new, unseen="nan").nobs == 37


def test_score_refuses_what_it_cannot_compare(houses):
    fit = bh.ols("log(price) ~ area", houses)
    for new, words in [
        (houses[["area"]], "price"),
        (houses.assign(price=-1), "no finite value"),
        (houses.assign(area=np.nan), "none can be scored"),
    ]:
        with pytest.raises(bh.BetahatError, match=words):
            fit.score(new)


def test_the_commands(galton, tmp_path):
    def run(*words):
        return json.loads(CliRunner().invoke(app, [*map(str, words), "--json"]).stdout)

    formula, model = "height ~ father", tmp_path / "m.json"
    fit = bh.ols(formula, galton)
    shown = run("fit", formula, galton, "--folds", 5, "--seed", 3, "--save", model)
    assert shown["cross_validation"] == [fit.cross_validate(5, 3).to_dict()]
    assert_allclose(run("score", model, galton)["r2"], fit.stats.r2)


@pytest.mark.parametrize(
    "constraints", ["area + age = 1", "Intercept = 9, town[*] >= 0.2", "Intercept + area <= 3"]
)
def test_a_constrained_fit_equals_constrained_refits(houses, constraints):
    formula, houses["part"] = "price ~ area + age + town", houses.index % 4
    folds = [*houses.groupby("part").groups.values()]
    errors = pd.concat(by_refits(formula, houses, folds, constraints=constraints))
    found = bh.ols(formula, houses, constraints=constraints).cross_validate("part")
    assert_allclose(found.rmse**2, np.mean(errors**2), rtol=1e-11)


def test_as_many_folds_as_fitted_rows_leave_one_out_despite_gaps(houses):
    houses.loc[::3, "age"] = np.nan
    fit = bh.ols("price ~ area + age", houses[:60])
    found = fit.cross_validate(fit.stats.nobs)
    assert found.table()["nobs"].tolist() == [1] * 40
    assert_allclose(found.rmse**2 * 40, fit.diagnostics.press(), rtol=1e-11)


def test_random_folds_say_when_the_rows_are_dependent_or_their_order_is_open(houses):
    clustered = bh.ols("price ~ area", houses, cluster="town")
    assert "keep_together=" in clustered.cross_validate().notes[0]
    assert not clustered.cross_validate(2, keep_together="town").notes
    rows = pl.from_pandas(houses[["price", "area"]]).lazy()
    assert not bh.lasso("price ~ area", rows).notes
    assert "another order" in bh.lasso("price ~ area", rows.unique()).notes[0]


def test_score_takes_arrays_by_position_and_frames_by_name(houses):
    X, y = houses[["area", "age"]], houses.price
    fit = bh.ols_arrays(X[:50], y[:50])
    want = r2_score(y[50:], fit.predict(X[50:]))
    for new in X[50:].to_numpy(), X[50:][["age", "area"]]:
        assert_allclose(fit.score(new, y[50:]).r2, want, rtol=1e-11)
    with pytest.raises(bh.BetahatError, match="all 2 of them"):
        fit.score(X.area.to_numpy(), y)


def test_score_chooses_rows_by_its_own_condition_and_keeps_their_lags(houses):
    houses["t"] = houses.index
    fit = bh.ols("price ~ area + lag(price)", houses, time="t", where="t < 50")
    errors = (houses.price - fit.predict(houses))[50:]
    found = fit.score(houses, where="t >= 50")
    assert (found.nobs, found.notes) == (len(errors), [])
    assert_allclose(found.rmse**2, np.mean(errors**2), rtol=1e-11)
    assert "t < 50, was not applied" in fit.score(houses).notes[0]


def test_a_first_stage_is_not_judged_by_the_response_of_its_fit(houses):
    stage = bh.ols("price ~ 1 | area ~ rent", houses).first_stage["area"]
    for ask in stage.cross_validate, lambda: stage.score(houses):
        with pytest.raises(bh.BetahatError, match="first stage"):
            ask()
