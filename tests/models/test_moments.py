"""A model on moments is the model on the rows, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import betahat as bh

HELD = ["price", "rent", "area", "age", "log(area)", "town * kind", "area:town", "poly(age, 2)"]
FORMULAS = [
    "price ~ area",
    "rent + price ~ age + area",
    "price ~ 0 + area",
    "price ~ 1",
    "log(area) ~ poly(age, 2) + kind",
    "price ~ kind * town",
    "price ~ C(town, ref='Oslo') * area + age",
    "I(price - 9 * rent) ~ I((area + 2) / 10) + I(-age) + town",
    "price ~ age + offset(4 * area)",
    "price ~ area + I(2 * area) + age",
]


def assert_same(fit, other):
    assert fit.names == other.names
    assert fit.notes == other.notes
    assert_allclose(fit.coef, other.coef, rtol=1e-9)
    assert_allclose(fit.se, other.se, rtol=1e-9)
    assert str(fit) == str(other)


def with_gaps(frame, seed=0, share=0.08):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}])
@pytest.mark.parametrize("gaps", [False, True])
def test_every_model_equals_the_fit_on_the_rows(houses, options, gaps):
    houses.loc[5:9, "w"] = 0
    data = with_gaps(houses) if gaps else houses
    held = bh.moments([data[:40], data[40:]], HELD, **options)
    for formula in FORMULAS:
        assert_same(bh.ols(formula, held), bh.ols(formula, data, **options))


@given(st.integers(0, 10**6), st.lists(st.sampled_from("bcd"), min_size=1, unique=True))
def test_a_model_keeps_the_rows_that_lack_only_other_columns(seed, predictors):
    rng = np.random.default_rng(seed)
    data = with_gaps(pd.DataFrame(rng.normal(size=(40, 4)), columns=list("abcd")), seed)
    formula = f"a ~ {' + '.join(predictors)}"
    assert_same(bh.ols(formula, bh.moments(data)), bh.ols(formula, data))


@pytest.mark.parametrize("rows", [60, 300_000])
def test_rows_with_gaps_keep_their_digits_in_small_and_large_jobs(rows):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    data = with_gaps(data.assign(b=data.b + 1e9, c=data.b + 1e-6 * data.c))
    fit, direct = (bh.ols("a ~ b + c", each) for each in (bh.moments(data), data))
    assert fit.notes == direct.notes
    assert_allclose([fit.coef, fit.se], [direct.coef, direct.se], rtol=1e-12)


def test_an_infinity_in_an_incomplete_row_is_refused():
    with pytest.raises(bh.BetahatError, match=r"'b' is infinite.*row 1"):
        bh.moments({"a": [1, None, 3, 4], "b": [1, np.inf, 2, 5]})


def test_an_empty_column_spoils_only_the_models_that_use_it(houses):
    data = houses[["price", "area"]].assign(empty=np.nan)
    held = bh.moments(data)
    assert held.n == 0
    assert np.isnan(held.mean["price"])
    assert "0 rows" in str(held)
    assert_same(bh.ols("price ~ area", held), bh.ols("price ~ area", data))
    with pytest.raises(bh.BetahatError, match="empty is missing in 120 rows"):
        bh.ols("price ~ empty", held)


def test_too_many_patterns_of_gaps_are_refused_unless_listwise_is_chosen():
    rng = np.random.default_rng(0)
    data = with_gaps(pd.DataFrame(rng.normal(size=(4000, 30))).add_prefix("v"), share=0.1)
    held = bh.moments(data)
    assert_same(bh.ols("v0 ~ .", held), bh.ols("v0 ~ .", data))
    with pytest.raises(bh.BetahatError, match="listwise=True"):
        bh.ols("v0 ~ v1", held)
    listwise = bh.ols("v0 ~ v1", bh.moments(data, listwise=True))
    assert_allclose(listwise.coef, bh.ols("v0 ~ v1", data.dropna()).coef)
    assert "Left out" in listwise.notes[0]


def test_the_figures_are_those_of_the_complete_rows(houses):
    data = with_gaps(houses[["area", "age", "price"]])
    held, complete = bh.moments(data), data.dropna()
    assert (held.n, held.names) == (len(complete), list(data))
    assert_allclose(held.mean, complete.mean())
    assert_allclose(held.sd(), complete.std())
    assert_allclose(held.cov(ddof=0), complete.cov(ddof=0))
    assert_allclose(held.corr(), complete.corr())
    assert held.corr()["area", "age"] == pytest.approx(complete.area.corr(complete.age))
    pd.testing.assert_frame_equal(
        held.zscores(data[7:]), (data[7:] - complete.mean()) / complete.std()
    )


def test_frequencies_count_as_repeated_rows(houses):
    held = bh.moments(houses, ["area", "price"], freq="f")
    repeated = houses.loc[houses.index.repeat(houses.f), ["area", "price"]]
    assert held.n == len(repeated)
    assert_allclose(held.cov(), repeated.cov())


def test_a_dot_never_silently_leaves_out_text(houses):
    data = houses[["price", "town", "area"]]
    with pytest.raises(bh.BetahatError, match="left out town as text"):
        bh.ols("price ~ .", bh.moments(data))
    assert_same(bh.ols("price ~ . - town", bh.moments(data)), bh.ols("price ~ . - town", data))
    assert_same(bh.ols("price ~ .", bh.moments(data, list(data))), bh.ols("price ~ .", data))


def test_a_column_that_proves_to_be_text_is_left_out_unless_it_was_asked_for(galton):
    held = bh.moments(galton)
    assert "family" not in held.names
    assert "family" in held.notes[-1]
    assert_same(bh.ols("height ~ mother", held), bh.ols("height ~ mother", galton))
    with pytest.raises(bh.BetahatError, match="136A"):
        bh.moments(galton, ["height", "family"])


def test_moments_outlive_their_file_and_pickle(houses, tmp_path):
    houses.to_csv(path := tmp_path / "houses.csv", index=False)
    held, direct = bh.moments(path), bh.ols("price ~ area + age", path)
    path.unlink()
    fit = bh.ols("price ~ area + age", pickle.loads(pickle.dumps(held)))
    assert_same(fit, direct)
    assert_allclose(fit.predict(houses), direct.predict(houses))
    assert_allclose(fit.anova()["sum_sq"], direct.anova()["sum_sq"])


def test_a_fit_from_moments_can_be_updated_with_more_rows(houses):
    held = bh.moments(houses[:70], ["price", "town", "kind", "area:town", "age:town"])
    formula = "price ~ kind + town + age:town + area:town"
    updated = bh.ols(formula, held).update(houses[70:])
    assert_allclose(updated.coef, bh.ols(formula, houses).coef, rtol=1e-9)


def test_any_subset_of_ill_conditioned_columns_keeps_the_accuracy_promise():
    rng = np.random.default_rng(3)
    base, *noise = rng.normal(size=(5, 300))
    data = {
        "a": 1e9 + base,
        "b": base + 1e-5 * noise[0],
        "c": noise[1],
        "y": base + 1e-6 * noise[2],
    }
    data |= {"d": base.copy(), "e": base.copy()}
    data["c"][::7] = data["d"][::5] = data["e"][::3] = np.nan
    fit = bh.ols("y ~ b + a", bh.moments(data))
    assert_promise(fit, exact_fit(np.c_[data["b"], data["a"]], data["y"]))


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("price ~ log(area)", {}, r"log\(area\) needs the rows.*columns="),
        ("price ~ area:age", {}, "area:age needs the rows"),
        ("price ~ I(area * age)", {}, "needs the rows"),
        ("price ~ scale(area)", {}, "needs the rows"),
        ("price ~ C(agent)", {}, "needs the rows"),
        ("price ~ aera", {}, "Did you mean 'area'"),
        ("price ~ area | agent", {}, "needs the rows"),
        ("price ~ area", {"vcov": "HC1"}, "need the rows"),
        ("price ~ area", {"weights": "w"}, r"moments\(data, weights="),
    ],
)
def test_whatever_needs_the_rows_says_so(houses, formula, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(formula, bh.moments(houses), **options)


def test_a_bad_value_in_an_incomplete_row_is_refused_with_its_place():
    data = {"a": [1, 2, 3, None], "b": [1, 2, 4, np.inf], "c": [0, 1, 0, 1]}
    with pytest.raises(bh.BetahatError, match=r"'b' is infinite.*row 3"):
        bh.moments(data)
