"""The lasso, ridge and elastic net, against their optimality conditions and against refits."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet
from typer.testing import CliRunner

import betahat as bh
from betahat._store.values import checksum
from betahat.cli import app

MODEL = "price ~ area + age + town + kind"
exact = np.vectorize(Fraction, otypes=[object])


def sample(seed, rows, columns, apart=1.0, offset=0.0):
    """Columns in unlike units, which differ from a common one by `apart` of its size."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 1)) + apart * rng.normal(size=(rows, columns))
    frame = pd.DataFrame((z + offset) * 10.0 ** rng.integers(-3, 4, columns)).add_prefix("x")
    y = z[:, :3] @ rng.normal(size=min(columns, 3)) + rng.normal(size=rows)
    return frame.assign(y=y + offset)


def same_fit(got, want):
    assert_allclose(got.coef, want.coef, rtol=1e-8, atol=1e-10)
    assert_allclose(got.path().to_numpy(), want.path().to_numpy())


@given(
    seed=st.integers(0, 1000),
    rows=st.sampled_from([4, 12, 40]),
    columns=st.sampled_from([1, 3, 15]),
    apart=st.sampled_from([1, 1e-3, 1e-7, 0]),
    offset=st.sampled_from([0, 1e8]),
    l1_ratio=st.sampled_from([1, 0.5, 0]),
    penalty=st.sampled_from([0.5, 1e-2, 1e-5]),
    free=st.booleans(),
)
def test_slopes_meet_the_optimality_conditions(
    seed, rows, columns, apart, offset, l1_ratio, penalty, free
):
    data, free = sample(seed, rows, columns, apart, offset), free and columns > 1
    w = np.random.default_rng(seed).integers(1, 9, rows) / 4
    options = {"weights": "w", "unpenalised": ["x0"] * free}
    fit = bh.lasso("y ~ . - w", data.assign(w=w), penalty, l1_ratio, **options)
    values, shares = exact(data.to_numpy()), exact(w) / Fraction(w.sum())
    centred, slopes = values - shares @ values, fit.coef[1:]
    sd = np.sqrt((shares @ centred[:, :-1] ** 2).astype(float))
    residuals = centred[:, -1] - centred[:, :-1] @ exact(slopes)
    gradient, b = ((shares * residuals) @ centred[:, :-1]).astype(float) / sd, slopes * sd
    own = np.where(np.arange(columns) < free, 0, penalty)
    gradient -= own * (1 - l1_ratio) * b
    gap = np.where(b, abs(gradient - own * l1_ratio * np.sign(b)), abs(gradient) - own * l1_ratio)
    assert gap.max() < 1e-12 * (1 + abs(b).sum())
    at_means = shares @ values @ np.append(-exact(slopes), 1)
    assert_allclose(fit.coef[0], float(at_means), rtol=1e-12, atol=1e-12)


@given(
    seed=st.integers(0, 1000),
    columns=st.sampled_from([3, 30]),
    apart=st.sampled_from([1, 1e-4]),
    offset=st.sampled_from([0, 1e6]),
    l1_ratio=st.sampled_from([1, 0.3, 0]),
)
def test_cross_validation_equals_refits(seed, columns, apart, offset, l1_ratio):
    data, penalties = sample(seed, 26, columns, apart, offset), [0.01, 0.5, 0.1]
    fold, errors = np.arange(26) % 3, np.empty((3, 3))
    fit = bh.lasso("y ~ .", data.assign(fold=fold), penalties, l1_ratio, "fold", "1se")
    for k, j in np.ndindex(3, 3):
        refit = bh.lasso("y ~ .", data[fold != k], penalties[j], l1_ratio)
        errors[k, j] = np.mean((data.y[fold == k] - refit.predict(data[fold == k])) ** 2)
    mean = np.average(errors, 0, np.bincount(fold))
    se = np.sqrt(np.average((errors - mean) ** 2, 0, np.bincount(fold)) / 2)
    assert_allclose(fit.path().cv_rmse, np.sqrt(mean), rtol=1e-7)
    assert fit.penalty == max(np.array(penalties)[mean <= (mean + se)[mean.argmin()]])
    assert_allclose(fit.coef, bh.lasso("y ~ .", data, fit.penalty, l1_ratio).coef, rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_it_agrees_with_scikit_learn(houses, intercept):
    X, w = houses[["area", "age", "agent"]], houses.w * houses.f
    sd = np.sqrt(np.cov(X.T, aweights=w, ddof=0).diagonal())
    peer = ElasticNet(2, l1_ratio=0.9, fit_intercept=intercept, tol=1e-15, max_iter=10**5)
    peer.fit(X / sd, houses.price, w)
    formula = f"price ~ {intercept:d} + area + age + agent"
    fit = bh.lasso(formula, houses, 2, 0.9, weights="w", freq="f")
    assert_allclose(fit.coef[-3:], peer.coef_ / sd, rtol=1e-9)
    assert_allclose(fit.predict(houses), peer.predict(X / sd), rtol=1e-9)
    assert_allclose(fit.fitted() + fit.residuals(), houses.price)


def test_no_penalty_is_least_squares_and_a_vast_one_leaves_the_unpenalised(houses):
    formula = "price ~ ns(area, 3) + I(age**2) + town * kind"
    options = {"where": "age > 10", "weights": "w"}
    for estimator in bh.lasso, bh.ridge:
        fit = estimator(formula, houses, 0, **options)
        assert_allclose(fit.coef, bh.ols(formula, houses, **options).coef, rtol=1e-11)
    fit = bh.lasso(formula, houses, 1e9, unpenalised=["I(age ^ 2)", "town"], **options)
    kept = {name: value for name, value in fit.coef.items() if value}
    assert kept == pytest.approx(dict(bh.ols("price ~ I(age**2) + town", houses, **options).coef))


def test_a_minimum_that_float64_cannot_resolve_is_refused():
    x = np.linspace(1000, 1001, 200)
    data, formula = {"x": x, "y": np.sin(6 * x)}, "y ~ x + I(x**2) + I(x**3)"
    with pytest.raises(bh.BetahatError, match="did not converge"):
        bh.ridge(formula, data, 1e-30)
    tuned = bh.lasso(f"{formula} + I(x**5) + I(x**8)", data)
    assert "still falling" in tuned.notes[0]


def test_only_a_column_for_every_level_frees_a_factor_of_its_baseline(houses):
    renamed = houses.replace("Tromsø", "Alta")
    for term, is_free in ("town", False), ("C(town, contrast='none')", True):
        a, b = (bh.lasso(f"price ~ area + {term}", own, 5) for own in (houses, renamed))
        assert np.allclose(a.fitted(), b.fitted()) == is_free
        assert any("contrast='none'" in note for note in a.notes) != is_free


def test_a_level_that_training_lacks_is_predicted_as_the_average(houses):
    houses.loc[0, "town"], fold = "Alta", np.arange(120) % 2
    fit = bh.ridge(
        "price ~ area + C(town, contrast='none')", houses.assign(fold=fold), [0.1], folds="fold"
    )
    refits = (bh.ridge(fit.formula, houses[fold != k], 0.1) for k in (0, 1))
    errors = [own.score(houses[fold == k]).rmse ** 2 for k, own in enumerate(refits)]
    assert_allclose(fit.path().cv_rmse, np.sqrt(np.mean(errors)))
    assert "town[Alta]" in " ".join(fit.notes)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize(("units", "noise"), [(1, 1), (1e8, 1), (1e-8, 1), (1, 1e-7)])
def test_the_default_grid_reaches_a_good_penalty_in_any_units(l1_ratio, units, noise):
    data = sample(0, 500, 4)
    error = np.random.default_rng(1).normal(size=500) * noise
    data["y"] = (data.x0 / data.x0.std() + data.x1 / data.x1.std() + error) * units
    fit = bh.lasso("y ~ .", data, l1_ratio=l1_ratio)
    path = fit.path()
    assert path.cv_rmse.min() < 1.1 * noise * units
    assert path.penalty.is_monotonic_decreasing
    assert path.nonzero[0] == (0 if l1_ratio else 4)
    assert not fit.notes


def test_constant_columns_and_responses_get_slopes_of_zero(houses):
    assert bh.lasso("price ~ area + one", houses.assign(one=0.1)).coef["one"] == 0
    fit = bh.ridge("one ~ area", houses.assign(one=2.0))
    assert fit.coef.tolist() == [2, 0]
    assert "Slopes of 0" in str(fit)


def test_every_source_gives_one_answer(houses, tmp_path):
    houses.to_csv(tmp_path / "all.csv", index=False)
    want = bh.lasso(MODEL, houses)
    for data in tmp_path / "all.csv", iter([houses[:33], houses[33:]]):  # The last reads only once.
        same_fit(bh.lasso(MODEL, data), want)
    held = bh.moments(houses, ["price", "area", "age", "town", "kind"])
    assert_allclose(bh.lasso(MODEL, held, want.penalty).coef, want.coef)


def test_ridge_adds_its_penalty_to_a_published_correlation_matrix():
    r = np.array([[1, 0.8, 0.5], [0.8, 1, 0.3], [0.5, 0.3, 1]])
    fit = bh.ridge("y ~ a + b", bh.from_summary(names=["a", "b", "y"], corr=r), 0.2)
    assert_allclose(fit.coef[1:], np.linalg.solve(r[:2, :2] + 0.2 * np.eye(2), r[2, :2]))
    assert "observation" not in str(fit)
    assert "d_1" in str(fit.explain())


def test_lags_follow_time():
    data = sample(2, 50, 1).assign(t=range(50))
    fit = bh.lasso("y ~ x0 + lag(y, 1)", data[::-1], forward="t", folds=4, time="t")
    by_hand = bh.lasso("y ~ x0 + before", data.assign(before=data.y.shift()), forward="t", folds=4)
    same_fit(fit, by_hand)


@pytest.mark.parametrize("options", [{"penalty": 2}, {}, {"folds": "f", "rule": "1se"}])
def test_an_update_is_the_fit_of_all_rows_and_after_saving_keeps_its_penalty(
    houses, tmp_path, options
):
    formula, options = "price ~ poly(area, 2) + age + town", options | {"unpenalised": "age"}
    first = bh.lasso(formula, houses[:103], **options)
    first.save(tmp_path / "m.json")
    updated = first.update(houses[103:104]).update(houses[104:])
    same_fit(updated, bh.lasso(formula, houses, **options))
    want = bh.lasso(formula, houses, **options | {"penalty": first.penalty})
    for held in bh.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(first)):
        assert str(held) == str(first)
        assert_array_equal(held.predict(houses), first.predict(houses))
        assert_allclose(held.update(houses[103:104]).update(houses[104:]).coef, want.coef)


def test_tuning_adds_no_sums_to_the_model_file(houses, tmp_path):
    bh.lasso(MODEL, houses).save(tmp_path / "m.json")
    assert (tmp_path / "m.json").read_text("utf-8").count('"mean"') == 1


def test_an_update_keeps_a_penalty_that_was_tuned_by_cluster(houses):
    first = bh.lasso(MODEL, houses[:100], keep_together="agent")
    updated = first.update(houses[100:])
    assert_allclose(updated.coef, bh.lasso(MODEL, houses, first.penalty).coef)
    assert "The penalty stays" in " ".join(updated.notes)


def test_a_file_whose_slopes_are_not_the_best_is_refused(houses, tmp_path):
    bh.lasso(MODEL, houses).save(path := tmp_path / "m.json")
    document = json.loads(path.read_text("utf-8"))
    document["penalty"]["value"] = 30
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(bh.BetahatError, match="follow from the moments"):
        bh.load(path)


@pytest.mark.parametrize("formula", [MODEL, "price ~ 0 + area + age", "price ~ area"])
def test_the_explained_equations_hold(houses, formula):
    work = bh.lasso(formula, houses, 0.5, 0.8, weights="w").explain()
    own = pd.DataFrame(work.values["penalty"]).query("b != 0")
    assert_allclose(own.left, own.diagonal * own.b + own.threshold * np.sign(own.b))
    assert "cancel" not in str(work)
    assert "<math" in work.html()


def test_plots_show_the_path_and_the_error(houses):
    fit = bh.lasso(MODEL, houses)
    path, error = fit.plot().axes
    assert_allclose(error.lines[0].get_ydata(), fit.path().cv_rmse[::-1])
    assert path.get_legend().get_texts()[0].get_text() == "area"
    assert len(bh.ridge(MODEL, houses, 0.1).plot().axes) == 1


def test_names_stay_text(houses):
    fit = bh.lasso("price ~ area + town", houses.replace("Oslo", "<b>\x1b"), 0.1)
    assert "<b>" not in fit._repr_html_()
    assert "\x1b" not in str(fit)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (MODEL, {"penalty": -1}, "penalty="),
        (MODEL, {"penalty": [1, np.nan]}, "penalty="),
        (MODEL, {"penalty": []}, "penalty="),
        (MODEL, {"penalty": "big"}, "penalty="),
        (MODEL, {"l1_ratio": 2}, "l1_ratio="),
        (MODEL, {"rule": "best"}, "rule="),
        (MODEL, {"unpenalised": "twon"}, "Did you mean 'town'"),
        ("price ~ 1", {}, "no term to penalise"),
        ("price + rent ~ area", {}, "one at a time"),
        ("price ~ area | town", {}, "unpenalised="),
        ("price ~ area | age ~ agent", {}, "no '|'"),
    ],
)
def test_refusals(houses, formula, options, words):
    with pytest.raises(bh.BetahatError) as refusal:
        bh.lasso(formula, houses, **options)
    assert words in str(refusal.value)


def test_what_needs_rows_or_standard_errors_is_refused(houses):
    with pytest.raises(bh.BetahatError, match="penalty="):
        bh.lasso("price ~ area", bh.moments(houses))
    with pytest.raises(bh.BetahatError, match="penalised"):
        bh.merge([bh.lasso(MODEL, houses), bh.ols(MODEL, houses)])
    with pytest.raises(AttributeError):
        _ = bh.lasso(MODEL, houses).se


def test_the_command_line(houses, tmp_path, monkeypatch):
    def run(*words):
        result = CliRunner().invoke(app, words)
        if result.exit_code:
            raise result.exception
        return result.stdout

    monkeypatch.chdir(tmp_path)
    houses[:90].to_csv("a.csv", index=False)
    houses[90:].to_csv("b.csv", index=False)
    printed = run("ridge", MODEL, "a.csv", "--folds", "f", "--save", "m.json", "--plot", "p.png")
    assert printed == run("show", "m.json") == f"{bh.ridge(MODEL, 'a.csv', folds='f')}\n"
    assert (tmp_path / "p.png").exists()
    run("update", "m.json", "b.csv")
    penalty = bh.ridge(MODEL, "a.csv", folds="f").penalty
    same_fit(fit := bh.load("m.json"), bh.ridge(MODEL, houses, penalty))
    run("predict", "m.json", "b.csv", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv").fit, fit.predict("b.csv"))
    assert json.loads(run("score", "m.json", "b.csv", "--json"))["rmse"] == fit.score("b.csv").rmse
    assert "cv_rmse" in run("lasso", MODEL, "a.csv", "--penalty", "1", "--penalty", "2", "--path")
    assert "threshold" in run("explain", MODEL, "a.csv", "--penalty", "1")
    for line in "update m.json b.csv", "predict m.json b.csv --intervals", "show m.json --anova":
        with pytest.raises(bh.BetahatError, match=r"already|no standard errors"):
            run(*line.split())


def test_one_penalty_is_cross_validated_if_folds_are_chosen(houses):
    one, several = (bh.lasso("price ~ area + age", houses, p, folds=4) for p in (0.1, [0.1, 1]))
    assert one.path()["cv_rmse"][0] == pytest.approx(several.path()["cv_rmse"][0], rel=1e-12)


def test_compare_sets_it_beside_least_squares_without_errors_or_aic(houses):
    plain, shrunk = (fit("price ~ area + age", houses) for fit in (bh.ols, bh.ridge))
    table = bh.compare([plain, shrunk], stats=["aic", "cv_rmse"], decimals=3).to_markdown()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    cells = {row[0]: row[2] for row in rows if row}
    assert cells["area"] == f"{shrunk.coef['area']:.3f}"
    assert cells["Cross-validated RMSE"] == f"{shrunk.path()['cv_rmse'].min():.3f}"
    assert cells["AIC"] == cells[""] == ""
    with pytest.raises(AttributeError, match=r"path\(\)"):
        shrunk.cross_validate()
