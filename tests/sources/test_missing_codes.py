"""Codes for missing values are masked in every format once listed, and refused until then."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import betahat as bh

RNG = np.random.default_rng(3)
N = 240
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}


@pytest.fixture
def saved(tmp_path):
    def saved(frame, suffix="csv", name="a"):
        WRITERS[suffix](frame, path := str(tmp_path / f"{name}.{suffix}"))
        return path

    return saved


def rows(x):
    return pd.DataFrame({"x": x, "y": np.sin(np.arange(len(x))).round(3) / 2})


def with_code(x, code, every=17):
    return rows(np.where(np.arange(len(x)) % every == 5, code, x))


def remedies(refusal):
    return map(literal_eval, re.findall(r"na=(\[.*?\])", str(refusal.value)))


CODED = [
    (RNG.normal(20, 5, N).round(1), -200),
    (RNG.integers(600, 2000, N), -200),
    (RNG.normal(0, 3, N).round(2), -99.99),
    (RNG.normal(0, 3, N).round(2), -9999),
    (RNG.gamma(2, 30, N).round(2), -999.25),
    (RNG.integers(18, 90, N), 999),
    (RNG.integers(1, 6, N), 99),
    (RNG.integers(1, 6, N), -9),
    (RNG.integers(18, 90, N), -1),
    (RNG.normal(10, 3, N).round(1), 999.9),
    (RNG.integers(-300, 400, N), -32768),
    (RNG.normal(280, 9, N).round(1), 1e20),
    (RNG.normal(280, 9, N).round(1), float(np.finfo(np.float32).min)),
    (RNG.integers(1, 6, N), -200),
    (RNG.integers(0, 50, N), -6999),
    (RNG.integers(-2, 1200, N), -999),
]


@pytest.mark.parametrize(("x", "code"), CODED)
def test_a_repeated_code_is_refused_until_na_settles_it(saved, x, code):
    frame = with_code(x, code)
    path = saved(frame)
    for formula in "y ~ x", "x ~ y", "y ~ I(x > 3)":
        with pytest.raises(bh.BetahatError, match="na=") as refusal:
            bh.ols(formula, path)
        assert "in 14 rows" in str(refusal.value)
    dropped, kept = (bh.ols("y ~ x", bh.file(path, na=na)) for na in remedies(refusal))
    assert_allclose(dropped.coef, bh.ols("y ~ x", frame[frame.x != code]).coef, rtol=1e-10)
    assert_allclose(kept.coef, bh.ols("y ~ x", frame).coef, rtol=1e-10)


@pytest.mark.parametrize(
    "x",
    [
        np.where(RNG.random(N) < 0.4, 0, RNG.normal(5000, 10, N)),
        RNG.pareto(0.7, N).round(),
        RNG.standard_cauchy(N).round(),
        RNG.lognormal(3, 2, N).round().clip(max=500),
        np.tile([1, 10, 100, 1000], 9),
        np.tile([-1, 0, 1], 9),
        np.tile([-1, 1], 9),
        np.tile([-100, 0, 10], 9),
        np.tile([-80, 4, 25], 9),
        np.tile([9.99, 19.99, 99.99], 9),
        np.tile([0, 99], 9),
        np.tile([92, 95, 99], 9),
        np.tile(np.arange(-4, 30), 3),
        np.tile(np.arange(-9, 30), 3),
        np.tile(np.arange(-1, 30), 3),
        np.tile(np.arange(100), 3),
    ],
)
def test_zeros_heavy_tails_and_designs_are_data(saved, x):
    assert bh.ols("y ~ x", saved(rows(x))).stats.nobs == len(x)


def test_codes_are_counted_over_all_files_and_in_every_kind_of_job(saved):
    frame = with_code(RNG.normal(20, 5, 60).round(1), -200, 20).assign(g=["a", "b"] * 30)
    paths = [saved(frame[at : at + 20], name=f"part{at}") for at in (0, 20, 40)]
    jobs = (
        lambda: bh.ols("y ~ x", paths),
        lambda: bh.ols("y ~ x | g", paths),
        lambda: bh.grouped("y ~ x", paths, by="g"),
        lambda: bh.rolling("y ~ x", paths, 10),
        lambda: bh.moments(paths),
        lambda: bh.ols("y ~ x", frame).predict(paths),
        lambda: bh.ols("y ~ x", frame).update(paths),
    )
    for job in jobs:
        with pytest.raises(bh.BetahatError, match="-200 in 3 rows"):
            job()
    assert bh.ols("y ~ C(g)", paths).stats.nobs == 60


def test_the_remedy_lists_every_code_and_keeps_the_usual_spellings(write):
    frame = with_code(RNG.integers(1950, 1990, N), -1).assign(g=["a", "b", "NA"] * 80)
    frame.loc[[0, 9], "x"], frame.loc[[3, 7], "y"] = -2, -200
    path = write(frame.to_csv(index=False))
    with pytest.raises(bh.BetahatError) as refusal:
        bh.ols("y ~ x + g", path)
    fit = bh.ols("y ~ x + g", bh.file(path, na=next(remedies(refusal))))
    assert_allclose(fit.coef, bh.ols("y ~ x + g", frame.query("x > 0 & y > -9 & g != 'NA'")).coef)


@pytest.mark.parametrize("x", [[-200, -200, 9.5, 11], [-999, -999], [-200, -200]])
def test_codes_are_found_in_a_short_file_of_further_rows(saved, x):
    with pytest.raises(bh.BetahatError, match="na="):
        bh.ols("y ~ x", rows(np.arange(20))).update(saved(rows(x)))


def test_a_code_is_found_in_a_long_file_that_threads_read(saved):
    x = RNG.normal(20, 5, 700_000).round(1)
    x[[11, 690_000]] = -888
    with pytest.raises(bh.BetahatError, match="-888 in 2 rows"):
        bh.ols("y ~ x", saved(rows(x), "parquet"))


@pytest.mark.parametrize("suffix", WRITERS)
def test_na_holds_in_every_format(saved, suffix):
    frame = with_code(RNG.normal(size=60).round(2), -99.99)
    frame["g"], frame["k"] = RNG.choice(["a", "b", "unknown"], 60), RNG.choice([1, 2, -9], 60)
    path = saved(frame.astype({"x": "float32"}) if suffix == "parquet" else frame, suffix)
    with pytest.raises(bh.BetahatError, match=r"-99\.99"):
        bh.ols("y ~ x", path)
    fit = bh.ols("y ~ x + g + C(k)", bh.file(path, na=["-99.99", "unknown", -9]))
    clean = bh.ols("y ~ x + g + C(k)", frame.query("x > -99 and g != 'unknown' and k > 0"))
    assert fit.names == clean.names
    assert_allclose(fit.coef, clean.coef, rtol=1e-5)
    assert "'unknown'" in " ".join(fit.notes)


def test_na_masks_dates_and_the_codes_of_value_labels(saved, tmp_path):
    days = pd.to_datetime(["2024-01-01", "1900-01-01", "2024-01-05", "2024-02-01"])
    assert bh.ols("y ~ x", bh.file(saved(rows(days), "parquet"), na="1900-01-01")).stats.nobs == 3
    labels = {"x": {1: "yes", 2: "no", 9: "refused"}}
    path = tmp_path / "b.sav"
    pyreadstat.write_sav(rows([1, 2, 9] * 3), path, variable_value_labels=labels)
    for na in 9, "refused":
        assert bh.ols("y ~ x", bh.file(path, na=na)).names == ["Intercept", "x[no]"]


@pytest.mark.parametrize("suffix", ["parquet", "dta"])
def test_marks_and_date_formats_hold_for_text_in_typed_files(saved, suffix):
    frame = rows(["1,250", "2,500", "4,125"]).assign(t=["03|2024", "05|2024", "11|2024"])
    path = saved(frame.assign(n=[20240301, 20240501, 20241101]), suffix)
    expected = bh.ols("y ~ x", frame.assign(x=[1.25, 2.5, 4.125]))
    assert_allclose(bh.ols("y ~ x", bh.file(path, decimal=",")).coef, expected.coef)
    expected = bh.ols("y ~ t", frame.assign(t=pd.to_datetime(frame.t, format="%m|%Y")))
    for column, form in ("t", "%m|%Y"), ("n", "%Y%m%d"):
        assert_allclose(
            bh.ols(f"y ~ {column}", bh.file(path, date_format=form)).coef, expected.coef
        )


@pytest.mark.parametrize(
    ("suffix", "option"),
    [
        ("csv", "sheet"),
        ("xlsx", "sep"),
        ("xlsx", "encoding"),
        ("parquet", "encoding"),
        ("dta", "sep"),
    ],
)
def test_an_option_that_a_format_cannot_use_is_refused(saved, suffix, option):
    value = {"sheet": 0, "sep": ";", "encoding": "cp1252"}[option]
    with pytest.raises(bh.BetahatError, match=f"{option}= option is for"):
        bh.ols("y ~ x", bh.file(saved(rows([1, 2, 4]), suffix), **{option: value}))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "dta"])
def test_a_code_of_one_column_is_data_in_another(saved, suffix):
    frame = with_code(RNG.integers(1, 6, N), 99).assign(weight=RNG.integers(90, 110, N))
    path, clean = saved(frame, suffix), bh.ols("y ~ x + weight", frame[frame.x != 99])
    with pytest.raises(bh.BetahatError) as refusal:
        bh.ols("y ~ x + weight", path)
    for na in next(remedies(refusal)), {"x": 99}, {"x": [98, "99"]}:
        fit = bh.ols("y ~ x + weight", bh.file(path, na=na))
        assert_allclose(fit.coef, clean.coef, rtol=1e-10)
        assert np.isnan(fit.predict({"x": [99, 1], "weight": 99})).tolist() == [True, False]
    assert len(bh.ols("y ~ C(x)", bh.file(path, na={"x": 99})).names) == 5


@pytest.mark.parametrize("na", [{"X": 99}, "y=99"])
def test_the_codes_of_one_name_settle_no_other_column(saved, na):
    path = saved(with_code(RNG.integers(1, 6, N), 99))
    with pytest.raises(bh.BetahatError, match="'x' has 99"):
        bh.ols("y ~ x", bh.file(path, na=na))


def test_both_remedies_work_beside_another_columns_own_code(saved):
    frame = with_code(RNG.integers(1, 6, N), 99).assign(z=np.tile([1, 2, 3, 4, 5, 99], N // 6))
    path, rest = saved(frame), frame[frame.x != 99]
    with pytest.raises(bh.BetahatError, match="'z' has 99") as refusal:
        bh.ols("y ~ x + z", bh.file(path, na={"x": 99}))
    fits = [bh.ols("y ~ x + z", bh.file(path, na=na)) for na in remedies(refusal)]
    assert [fit.stats.nobs for fit in fits] == [(rest.z != 99).sum(), len(rest)]
