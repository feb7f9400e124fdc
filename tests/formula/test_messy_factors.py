"""Missing and rare levels: each fit equals that of a column recoded by hand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(5)
    g = ["b"] * 60 + ["c"] * 50 + ["a"] * 4 + ["z"] * 6 + [None] * 30
    rows = pd.DataFrame({"g": rng.permutation(np.array(g, object)), "x": rng.normal(size=150)})
    rows["h"] = rng.choice(np.array(["u", "v", None]), 150)
    return rows.assign(y=rng.normal(size=150), k=rng.choice([2, 10, np.nan], 150))


def pooled(column, kept):
    return column.where(column.isin(kept) | column.isna(), "other")


def assert_same(fit, want):
    assert sorted(fit.names) == sorted(want.names)
    assert fit.stats.nobs == want.stats.nobs
    for name in want.names:
        assert_allclose([fit.coef[name], fit.se[name]], [want.coef[name], want.se[name]], rtol=1e-9)


@pytest.mark.parametrize("form", ["pandas", "polars", "chunks", "file"])
@pytest.mark.parametrize("shape", ["y ~ x + {}", "y ~ x * {}", "y ~ {} | k"])
def test_missing_and_rare_levels_are_those_recoded_by_hand(rows, form, shape, tmp_path):
    rows.to_csv(tmp_path / "a.csv", index=False)
    forms = {"pandas": rows, "chunks": [rows[:7], rows[7:]], "file": tmp_path / "a.csv"}
    data = forms[form] if form in forms else pl.read_csv(forms["file"])
    fit = bh.ols(shape.format("C(g, missing='level', min_count=10)"), data, vcov="HC1")
    by_hand = rows.assign(g=pooled(rows.g, ["b", "c"]).fillna("missing"))
    want = bh.ols(shape.format("g"), by_hand, vcov="HC1")
    assert_same(fit, want)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), want.fitted(), atol=1e-12)


def test_added_levels_come_last_and_numbers_keep_their_order(rows):
    fit = bh.ols("y ~ 0 + C(k, missing='level') + C(x > 0 & k > 5, missing='level')", rows)
    assert fit.names[:3] == ["k[2]", "k[10]", "k[missing]"]
    assert fit.stats.nobs == len(rows)


def test_an_unseen_level_is_predicted_as_the_pool(rows):
    fit = bh.ols("y ~ C(g, min_count=10)", rows)
    new, rare, gap = fit.predict({"g": ["never seen", "z", None]})
    assert new == rare == pytest.approx(rows.y[rows.g.isin(["a", "z"])].mean())
    assert np.isnan(gap)


def test_a_common_level_named_other_is_not_pooled(rows):
    fit = bh.ols("y ~ C(g, min_count=10)", rows.replace({"g": {"c": "Other"}}))
    assert fit.names == ["Intercept", "g[b]", "g[other (rare)]"]


def test_only_fitted_rows_count_each_as_often_as_it_occurred(rows):
    data = rows.assign(n=np.where(rows.g == "a", 3, 1), x=rows.x.where(rows.g != "c"))
    data.loc[data.index[data.g == "c"][:9], "x"] = 1.0
    fit = bh.ols("y ~ x + C(g, min_count=10)", data, freq="n")
    assert fit.names == ["Intercept", "x", "g[b]", "g[other]"]


def test_a_chosen_baseline_is_never_pooled(rows):
    assert bh.ols("y ~ C(g, min_count=10, ref='z')", rows).names[1:] == ["g[b]", "g[c]", "g[other]"]


def test_listed_levels_stream_and_merge_and_counted_ones_survive_an_update(rows):
    counted, listed = "y ~ x + C(g, min_count=10)", "y ~ x + C(g, keep=['b', 'c'])"
    want, parts = bh.ols(counted, rows), [rows[:100], rows[100:]]
    assert_same(bh.ols(listed, iter(parts)), want)
    assert_same(bh.merge([bh.ols(listed, part) for part in parts]), want)
    assert_same(bh.ols(counted, parts[0]).update(parts[1]), want)
    with pytest.raises(bh.BetahatError, match="keep="):
        bh.ols(counted, iter(parts))
    with pytest.raises(bh.BetahatError, match="keep="):
        bh.merge([bh.ols(counted, part) for part in (rows[:130], rows[130:])])


def test_the_dot_passes_its_options_to_every_text_column(rows):
    options = "missing='level', min_count=10"
    fit = bh.ols(f"y ~ C(., {options}) - k", rows)
    assert_same(fit, bh.ols(f"y ~ C(g, {options}) + x + C(h, {options})", rows))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(rows), fit.fitted(), atol=1e-12)
    with pytest.raises(bh.BetahatError, match="different texts"):
        bh.ols("y ~ C(., missing='level') - k", rows.assign(id=[f"n{i}" for i in range(150)]))


def test_the_loss_of_many_rows_points_to_the_remedy(rows):
    assert 'C(., missing="level")' in bh.ols("y ~ .", rows).notes[1]
    assert 'C(g, missing="level")' in bh.ols("y ~ g", rows).notes[1]
    with pytest.raises(bh.BetahatError, match='missing="level"'):
        bh.ols("y ~ g + h", rows.assign(h=rows.h.where(rows.g.isna())))


@pytest.mark.parametrize("option", ["missing='level'", "min_count=10", "keep='b'"])
def test_moments_of_a_plain_factor_do_not_stand_in_for_a_regrouped_one(rows, option):
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        bh.ols(f"y ~ C(g, {option})", bh.moments(rows, columns=["y", "g"]))


def test_levels_gives_the_order_and_must_be_complete(rows):
    fit = bh.ols("y ~ factor(g, levels=c('z', 'c', 'b', 'a'))", rows)
    assert fit.names[1:] == ["g[c]", "g[b]", "g[a]"]
    with pytest.raises(bh.BetahatError, match="level 'a', which levels= does not list"):
        bh.ols("y ~ factor(g, levels=c('z', 'c', 'b'))", rows)


def test_absorbed_levels_are_not_regrouped_silently(rows):
    with pytest.raises(bh.BetahatError, match="cannot be regrouped"):
        bh.ols("y ~ x | C(g, missing='level')", rows)
