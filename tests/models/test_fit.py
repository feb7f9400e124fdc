import json
import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh

FORMULA = "price ~ town + area + age"


@pytest.mark.parametrize("weights", [None, "w"])
def test_every_statistic_matches_statsmodels(houses, weights):
    fit = bh.ols(FORMULA, houses, weights=weights)
    reference = smf.wls(FORMULA, houses, weights=houses.w if weights else 1.0).fit()
    pairs = {"coef": "params", "se": "bse", "t": "tvalues", "p": "pvalues"}
    for ours, theirs in pairs.items():
        assert_allclose(getattr(fit, ours), getattr(reference, theirs), rtol=1e-8)
    pairs = {"r2": "rsquared", "adj_r2": "rsquared_adj", "sse": "ssr", "ssm": "ess"}
    pairs |= {"sst": "centered_tss", "f": "fvalue", "f_p": "f_pvalue", "loglik": "llf"}
    for ours, theirs in pairs.items():
        assert getattr(fit.stats, ours) == pytest.approx(getattr(reference, theirs), 1e-9, 0)
    assert fit.stats.aic == pytest.approx(reference.aic + 2)  # sigma counts, as in R
    assert_allclose(fit.vcov, reference.cov_params(), rtol=1e-8)
    assert_allclose(fit.confint(0.9), reference.conf_int(0.1), rtol=1e-8)
    assert_allclose(fit.residuals(), reference.resid, atol=1e-8)


def test_frequencies_equal_repeated_rows(houses):
    formula = "price ~ poly(area, 2) + town * scale(age)"
    fit = bh.ols(formula, houses, freq="f", weights="w")
    repeated = bh.ols(formula, houses.loc[houses.index.repeat(houses.f)], weights="w")
    assert_allclose(
        [*fit.coef, *fit.se, *fit.stats], [*repeated.coef, *repeated.se, *repeated.stats]
    )


@pytest.mark.parametrize("copies", [1, 400])
def test_incomplete_rows_are_left_out_and_counted(houses, copies):
    houses.loc[[1, 5], "area"] = np.nan
    houses.loc[[5, 9], "town"] = None
    houses.loc[20, "w"], houses.loc[21, "w"], houses.loc[20, "age"] = 0, np.nan, 0
    data, formula = pd.concat([houses] * copies), "price ~ town + area + log(age)"
    fit = bh.ols(formula, data, weights="w")
    complete = bh.ols(formula, data.drop([1, 5, 9, 20, 21]), weights="w")
    assert_allclose(
        [*fit.coef, *fit.se, *fit.stats], [*complete.coef, *complete.se, *complete.stats]
    )
    assert f"area ({2 * copies})" in fit.notes[0]
    assert "weight of zero" in fit.notes[1]
    assert np.flatnonzero(np.isnan(fit.fitted()[:120])).tolist() == [1, 5, 9, 20, 21]


def test_several_responses_equal_separate_fits(houses):
    both = bh.ols("price + log(rent) ~ town + area + offset(w)", houses, vcov="HC3")
    for j, response in enumerate(both.responses):
        alone = bh.ols(f"{response} ~ town + area + offset(w)", houses, vcov="HC3")
        assert_allclose(np.asarray(both.se)[:, j], alone.se)
        assert_allclose(both[response].stats, alone.stats)
        assert_allclose(both.predict(houses)[:, j], alone.fitted())
        assert_allclose(both[response].residuals(), alone.residuals(), atol=1e-9)
        assert both.coef["area"][response] == both.coef["area", response]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "i2", "u1", ">f8", "O"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_of_any_type_and_order_agree(dtype, order):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 200, (40_000, 3)), rng.normal(size=40_000)
    want = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]
    assert_allclose(bh.ols_arrays(X.astype(dtype, order=order), y).coef, want, rtol=1e-8)


def test_arrays_take_names_from_frames_and_predict_by_position(houses):
    fit = bh.ols_arrays(houses[["area", "age"]], houses.price, weights=houses.w)
    assert fit.names == ["Intercept", "area", "age"]
    assert_allclose(fit.coef, bh.ols("price ~ area + age", houses, weights="w").coef)
    assert fit.predict([[100, 5]]) == fit.predict({"age": 5, "area": 100})
    assert isinstance(fit.table(), pd.DataFrame)
    assert isinstance(bh.ols_arrays([1, 2, 4], [1, 3, 4]).table(), pl.DataFrame)
    with pytest.raises(bh.BetahatError, match="indexes"):
        bh.ols_arrays(houses[["area"]], houses.price[::-1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": [1, 2]}, "rows"),
        ({"y": [1, 2, np.inf]}, "infinite.*row 2"),
        ({"y": [np.nan] * 3}, "No rows are left"),
        ({"X": [], "y": []}, "no rows"),
        ({"X": [1j, 2, 3]}, "complex"),
        ({"weights": [1, -1, 1]}, "negative"),
        ({"freq": [1, 1.5, 1]}, "whole number"),
        ({"names": ["a", "b"]}, "names="),
        ({"vcov": "HC9"}, "HC3"),
    ],
)
def test_bad_arrays_are_refused(arguments, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols_arrays(**{"X": [1, 2, 4], "y": [1, 3, 2]} | arguments)


def test_undefined_statistics_are_nan_with_a_note():
    x = np.arange(1.0, 8)
    exact, flat = bh.ols_arrays(x, 0.1 * x + 0.3), bh.ols_arrays(x, x * 0.7 / x)
    assert np.isnan([*exact.p, exact.stats.f, flat.stats.r2, *flat.t]).all()
    assert "exactly" in exact.notes[0]
    assert "constant" in flat.notes[0]
    assert np.abs(flat.residuals()).max() < 1e-15


def test_a_later_pass_refuses_changed_rows():
    X, y = np.random.default_rng(1).normal(size=(2, 500))
    fit = bh.ols_arrays(X, y)
    y[7] += 0.01
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.residuals()


def test_unseen_levels_and_combinations_are_refused(houses):
    seen = houses[(houses.town != "Oslo") | (houses.kind != "flat")]
    fit = bh.ols("price ~ town * kind", seen)
    with pytest.raises(bh.BetahatError, match="town has the level 'Paris'"):
        fit.predict({"town": "Paris", "kind": "flat"})
    with pytest.raises(bh.BetahatError, match="never saw town = 'Oslo' with kind = 'flat'"):
        fit.predict(houses)


def test_results_cannot_be_changed(houses):
    fit = bh.ols(FORMULA, houses)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(fit.coef)[0] = 0
    with pytest.raises(AttributeError):
        fit.coef = 0
    with pytest.raises(KeyError, match="Did you mean 'area'"):
        fit.coef["aera"]


def large_coef(_=None):
    data = np.random.default_rng(2).normal(size=(400_000, 4))
    return bh.ols_arrays(data[:, 1:], data[:, 0]).coef.tolist()


def test_one_input_gives_one_result_on_any_threads(monkeypatch):
    want = large_coef()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(large_coef, range(4))) == [want] * 4
    for threads in "1", "5":
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        assert large_coef() == want


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit():
    want = large_coef()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_coef).get(60), want)


def test_an_array_is_not_copied():
    large_coef()
    X, y = np.random.default_rng(3).normal(size=(1_000_000, 8)), np.arange(1e6)
    tracemalloc.start()
    bh.ols_arrays(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_a_small_file_needs_no_heavy_imports(galton):
    script = (
        "import sys, json, betahat as bh;"
        f"str(bh.ols('height ~ father * gender', {str(galton)!r}));"
        "print(json.dumps(list(sys.modules)))"
    )
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not {"numba", "pandas", "pyarrow", "matplotlib", "scipy.stats", "dask"} & set(loaded)


@pytest.mark.parametrize("scale", [1e-60, 1e-7, 1, 1e5, 1e60])
def test_the_summary_fits_the_terminal_at_any_scale(houses, scale):
    long = "a_very_long_name_" * 3
    data = houses.assign(price=-houses.price * scale, **{long: 1.8e9 + houses.age})
    text = str(bh.ols(f"price ~ town * area + {long}", data))
    assert max(map(len, text.splitlines())) <= 80
    assert "town = Bergen" in text
    assert "nan" not in text.lower()


def test_names_stay_text(houses):
    fit = bh.ols(
        "price ~ `<b>x</b>` + `\x1b[2J`",
        houses.assign(**{"<b>x</b>": houses.age, "\x1b[2J": houses.w}),
    )
    assert "<b>x</b>" in str(fit)
    assert "\x1b" not in str(fit)
    assert "<b>" not in fit._repr_html_()
