"""Fits from a paper's figures."""

import json
import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import betahat as bh

FORMULA = "price ~ area + age"


@pytest.fixture
def data(houses):
    return houses[["area", "age", "rent", "price"]]


@pytest.fixture
def figures(data):
    return {"n": len(data), "mean": data.mean(), "sd": data.std(), "corr": data.corr()}


def without(figures, *names):
    return {name: value for name, value in figures.items() if name not in names}


@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("formula", [FORMULA, "price ~ 0 + .", "I(price - rent) ~ I(area / 9)"])
def test_whole_figures_give_the_fit_of_the_rows(data, figures, formula, ddof):
    direct = bh.ols(formula, data)
    by_cov = without(figures, "sd", "corr") | {"cov": data.cov(ddof=ddof)}
    for given_figures in figures | {"sd": data.std(ddof=ddof)}, by_cov:
        fit = bh.ols(formula, bh.from_summary(**given_figures, ddof=ddof))
        assert_allclose(fit.coef, direct.coef, rtol=1e-10)
        assert_allclose(fit.vcov, direct.vcov, rtol=1e-10)
        assert_allclose(fit.stats, direct.stats, rtol=1e-10)
        assert_allclose(fit.anova()["sum_sq"], direct.anova()["sum_sq"], rtol=1e-10)


def test_any_triangle_and_any_order_of_labels_give_the_same_matrix(data, figures):
    r, names, rows = data.corr().to_numpy(), list(data), range(4)
    for corr in (
        [r[j, :j] for j in rows],
        [r[j, :j].tolist() for j in rows[1:]],
        [r[j, : j + 1] for j in rows],
        [r[j, j:] for j in rows],
        [r[j, j + 1 :] for j in rows],
        np.tril(r),
        np.where(np.tri(4), np.nan, r),
        data.corr().iloc[[2, 0, 3, 1], ::-1],
        data.corr().to_dict(),
        bh.moments(data).corr(),
    ):
        paper = bh.from_summary(names=names, **figures | {"corr": corr, "sd": data.std()[::-1]})
        assert_allclose(paper.cov(), data.cov(), rtol=1e-12)


def test_correlations_alone_give_the_standardised_fit_and_nothing_more(data, tmp_path):
    paper, direct = bh.from_summary(corr=data.corr()), bh.ols(FORMULA, data)
    fit = bh.ols(FORMULA, paper)
    assert_allclose([fit.coef[1:], fit.std_coef[1:]], [direct.std_coef[1:]] * 2)
    assert fit.stats.r2 == pytest.approx(direct.stats.r2)
    known = {name for name, value in fit.stats._asdict().items() if not np.isnan(value)}
    assert known == {"r", "r2"}
    for unknown in fit.se, fit.t, fit.p, fit.vcov, fit.confint(), paper.mean, paper.sd():
        assert np.isnan(unknown).all()
    assert paper.n is None
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["stats"]["nobs"] is None
    assert isinstance(fit, bh.Fit)
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)
    for action in (
        fit.anova,
        fit.plot,
        lambda: fit.test("area = 0"),
        lambda: fit.predict(data),
        lambda: fit.predict_interval(data),
        lambda: fit.save(tmp_path / "model.json"),
        lambda: fit.report(tmp_path / "report.html"),
        lambda: fit.update(data),
        lambda: fit.diagnostics,
        lambda: bh.merge([direct, fit]),
        lambda: bh.compare([direct, fit]),
    ):
        with pytest.raises(bh.BetahatError, match="from_summary was not given"):
            action()


@pytest.mark.parametrize("lacking", [("n",), ("mean",), ("mean", "sd"), ("n", "mean", "sd")])
def test_no_stand_in_for_a_missing_figure_reaches_the_output(data, figures, lacking, monkeypatch):
    def outputs():
        paper = bh.from_summary(**without(figures, *lacking))
        fit = bh.ols(FORMULA, paper)
        work = fit.explain()
        return f"{paper}\n{fit}\n{fit._repr_html_()}\n{work}\n{fit.table()}\n{list(work.values)}"

    first = outputs()
    monkeypatch.setattr("betahat._estimators.published._STAND_IN_N", 64)
    assert outputs() == first
    assert "nan" not in first.partition("shape:")[0].lower()


def test_without_means_the_slopes_and_their_tests_are_known_but_not_the_intercept(data, figures):
    direct = bh.ols(FORMULA, data)
    fit = bh.ols(FORMULA, bh.from_summary(**without(figures, "mean")))
    assert_allclose(fit.coef, [np.nan, *direct.coef[1:]])
    assert_allclose(fit.se, [np.nan, *direct.se[1:]])
    assert fit.test("area = age").stat == pytest.approx(direct.test("area = age").stat)
    assert "unknown" in str(fit)
    smaller = bh.ols("price ~ area", bh.from_summary(**without(figures, "mean")))
    assert fit.test(smaller).stat == pytest.approx(direct.test("age = 0").stat)
    with pytest.raises(bh.BetahatError, match="same rows or figures"):
        direct.test(smaller)
    for hypothesis in "Intercept = 0", [[1, 0, 0]]:
        with pytest.raises(bh.BetahatError, match="mean="):
            fit.test(hypothesis)
    with pytest.raises(bh.BetahatError, match="mean="):
        bh.ols("price ~ 0 + area", bh.from_summary(**without(figures, "mean")))


def test_n_and_correlations_give_the_tests_of_the_rows(data, figures):
    both = bh.ols("price + rent ~ area + age", bh.from_summary(**without(figures, "mean", "sd")))
    fit, direct = both["price"], bh.ols(FORMULA, data)
    assert_allclose(fit.t[1:], direct.t[1:])
    assert_allclose([fit.stats.f, fit.stats.adj_r2], [direct.stats.f, direct.stats.adj_r2])
    assert_allclose(both.p["age", "rent"], bh.ols("rent ~ area + age", data).p["age"])


def test_without_n_the_coefficients_still_predict(data, figures):
    fit = bh.ols(FORMULA, bh.from_summary(**without(figures, "n")))
    assert_allclose(fit.predict(data), bh.ols(FORMULA, data).predict(data))
    with pytest.raises(bh.BetahatError, match="no intercept needs n="):
        bh.ols("price ~ 0 + area", bh.from_summary(**without(figures, "n")))


@given(st.integers(0, 10**6))
def test_a_variable_that_is_a_sum_of_others_is_dropped_as_on_the_rows(seed):
    a, b, y = np.random.default_rng(seed).normal(5, 1, size=(3, 50))
    rows = np.array([a, b, a + 3 * b, y])
    paper = bh.from_summary(names=list("abcy"), n=50, mean=rows.mean(axis=1), cov=np.cov(rows))
    direct = bh.ols("y ~ .", dict(zip("abcy", rows, strict=True)))
    assert_allclose(bh.ols("y ~ .", paper).coef, direct.coef, rtol=1e-8)


def test_an_impossible_matrix_is_refused_with_the_variables_at_fault():
    r = np.eye(6)
    r[1, 3] = r[3, 1] = r[1, 4] = r[4, 1] = 0.9
    r[3, 4] = r[4, 3] = -0.9
    with pytest.raises(
        bh.BetahatError, match=r"with e, that of b and d must lie between -1 and -0\.62"
    ):
        bh.from_summary(names=list("abcdef"), corr=r)


def test_a_clash_that_rounding_explains_is_refused_only_by_models_that_meet_it():
    figures = {"names": list("abc"), "n": 50, "corr": [[0.0], [0.71, 0.71]]}
    with pytest.raises(bh.BetahatError, match="No data can have"):
        bh.from_summary(**figures)
    paper = bh.from_summary(**figures, decimals=2)
    assert bh.ols("c ~ a", paper).coef["a"] == pytest.approx(0.71)
    with pytest.raises(bh.BetahatError, match="No data can have"):
        bh.ols("c ~ a + b", paper)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"corr": [[1.2], [0.1, 0.1]]}, "a and b is 1.2"),
        ({"corr": [[0.1], [None, 0.1]]}, "no finite figure for a with c"),
        ({"corr": [0.1, 0.2, 0.3]}, "rows of one of its triangles"),
        ({"corr": [[1, 0.1, 0.2], [0.3, 1, 0.1], [0.2, 0.1, 1]]}, "both 0.1 and 0.3"),
        ({"corr": [[0.8], [0.1, 0.9], [0.1, 0.1, 0.7]]}, "reliabilities"),
        ({"corr": None}, "corr="),
        ({"sd": [1, -2, 1]}, "SD of b"),
        ({"sd": [1, 2]}, "2 figures for 3 names"),
        ({"sd": None}, "without sd="),
        ({"mean": ["x", 1, 2]}, "numbers only"),
        ({"n": 10.5}, "whole number"),
        ({"n": [10, 11, 12]}, "one whole number"),
        ({"n": 3}, "3 rows cannot"),
        ({"names": ["a", "a", "c"]}, "more than once"),
        ({"names": None}, "names="),
        ({"decimals": {"r": 2}}, "decimals="),
    ],
)
def test_bad_figures_are_refused_with_the_cause(changes, words):
    figures = {"names": list("abc"), "n": 30, "mean": [1, 2, 3], "sd": [1, 2, 3]}
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("c ~ a + b", bh.from_summary(**figures | {"corr": [[0.1], [0.2, 0.3]]} | changes))


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans())
def test_the_fit_of_the_unrounded_rows_lies_within_the_rounding_bounds(seed, p, by_cov):
    rng = np.random.default_rng(seed)
    rows = rng.normal(4, 2, size=(p + 1, 40)) + rng.normal(size=40) * rng.normal(size=(p + 1, 1))
    names, figures = list("yabcde")[: p + 1], {"mean": rows.mean(axis=1)}
    figures |= (
        {"cov": np.cov(rows)}
        if by_cov
        else {"sd": rows.std(axis=1, ddof=1), "corr": np.corrcoef(rows)}
    )
    printed = {name: values.round(2) for name, values in figures.items()}
    bounds = bh.from_summary(names=names, n=40, decimals=2, **printed).rounding("y ~ .")
    truth = np.asarray(bh.ols("y ~ .", dict(zip(names, rows, strict=True))).coef)
    assert (bounds["low"].to_numpy() <= truth).all()
    assert (truth <= bounds["high"].to_numpy()).all()


def test_the_rounding_bounds_are_nearly_reached():
    def paper(r12, ry1, ry2, **options):
        return bh.from_summary(names=list("aby"), corr=[[r12], [ry1, ry2]], **options)

    corners = product(*((r - 0.005, r + 0.005) for r in (0.8, 0.5, 0.4)))
    slopes = np.array([bh.ols("y ~ .", paper(*corner)).coef[1:] for corner in corners])
    bounds = paper(0.8, 0.5, 0.4, decimals=2).rounding("y ~ .")[1:]
    reach = np.ptp(slopes, axis=0) / (bounds["high"] - bounds["low"]).to_numpy()
    assert ((reach > 0.95) & (reach <= 1)).all()
    assert "change the sign for b" in bh.ols("y ~ .", paper(0.8, 0.5, 0.4, decimals=2)).notes[-1]


def test_predictors_that_may_be_collinear_before_rounding_get_no_bound():
    paper = bh.from_summary(names=list("abcy"), corr=[[0], [0.7, 0.7], [0.1, 0.1, 0.1]], decimals=1)
    assert np.isinf(paper.rounding("y ~ .")["high"].to_numpy()).all()
    assert "too coarsely rounded" in bh.ols("y ~ .", paper).notes[-1]
