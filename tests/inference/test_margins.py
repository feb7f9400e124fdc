"""Marginal effects, means and contrasts, against averages of statsmodels' design matrix."""

import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import betahat as bh


def sample(n=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(2, 1, n),
            "g": rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2]),
            "h": rng.choice(["u", "v"], n, p=[0.7, 0.3]),
            "d": rng.integers(0, 2, n),
            "k": rng.choice([1, 2, 10], n),
            "firm": rng.integers(0, 20, n),
            "town": rng.integers(0, 15, n),
            "w": rng.integers(1, 4, n),
        }
    )
    signal = data.x * (1 + (data.g == "b")) + data.d * data.z + data.firm / 5
    return data.assign(y=signal + rng.normal(size=n) * data.x)


DATA = sample()


class Dense:
    """The same questions, asked of a design matrix that is built again for each of them."""

    def __init__(self, formula, data=DATA, weighted=False, **errors):
        self.data, self.weights = data, data.w if weighted else 1.0 + 0 * data.w
        self.fit = smf.wls(formula.replace("log(", "np.log("), data, weights=self.weights).fit(
            **errors
        )
        spec = self.fit.model.data
        self.info = getattr(spec, "model_spec", None) or spec.design_info

    def row(self, where=slice(None), **settings):
        [matrix] = patsy.build_design_matrices([self.info], self.data.assign(**settings)[where])
        return np.average(matrix, axis=0, weights=self.weights[where])

    def slope(self, name, where=slice(None), **settings):
        x, step = settings.pop(name, self.data[name]), 1e-5
        above, below = (self.row(where, **settings, **{name: x + s}) for s in (step, -step))
        return (above - below) / (2 * step)

    def check(self, table, rows):
        rows = np.array(rows)
        se = np.sqrt(np.vecdot(rows @ np.asarray(self.fit.cov_params()), rows))
        assert_allclose(table["estimate"], rows @ self.fit.params, rtol=1e-7, atol=1e-9)
        assert_allclose(table["se"], se, rtol=1e-7, atol=1e-9)


def same(first, second, rtol=1e-11):
    for name in "estimate", "se":
        assert_allclose(first[name], second[name], rtol=rtol)


FORMULAS = [
    "y ~ x * g + z + h",
    "y ~ (x + I(x**2) + I(x**3)) * g + z * h",
    "y ~ log(x) * z * h + g * h",
    "y ~ 0 + g + g:x + h + I(z / x) + I(x**z)",
    "y ~ g / h + I(x * z - 3 * x) + x:z:g",
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("weighted", [False, True])
def test_answers_are_averages_of_the_design_matrix(formula, weighted):
    dense = Dense(formula, weighted=weighted, cov_type="HC1")
    chunks = [DATA[:150], DATA[150:]]
    fit = bh.ols(formula, chunks, weights="w" if weighted else None, vcov="HC1")
    means = [dense.row(g=level) for level in "abc"]
    effects = [dense.slope("x"), dense.slope("z"), means[1] - means[0], means[2] - means[0]]
    dense.check(fit.marginal_effects(["x", "z", "g"]), effects)
    dense.check(fit.marginal_means("g"), means)
    dense.check(fit.contrasts("g"), [b - a for a, b in combinations(means, 2)])
    for by in "h", "k":
        groups = [DATA[by] == level for level in sorted(set(DATA[by]))]
        dense.check(fit.marginal_effects("x", by=by), [dense.slope("x", own) for own in groups])
        grid = product("abc", [2, 4], groups)
        table = fit.marginal_means("g", at={"x": [2, 4]}, by=by)
        dense.check(table, [dense.row(own, g=g, x=x) for g, x, own in grid])
    table = fit.marginal_effects("x", at={"x": [2, 3], "h": "v"})
    dense.check(table, [dense.slope("x", x=x, h="v") for x in (2, 3)])
    centre = {name: np.average(DATA[name], weights=dense.weights) for name in "xz"}
    balanced = [np.mean([dense.row(g=g, h=h, **centre) for h in "uv"], axis=0) for g in "abc"]
    dense.check(fit.marginal_means("g", balanced=True), balanced)


def test_tables_have_their_labels_first_and_follow_the_input_library():
    fit = bh.ols("y ~ x * g + d + C(k)", DATA)
    table = fit.marginal_effects()
    assert list(table) == ["term", "contrast", "estimate", "se", "t", "p", "conf_lo", "conf_hi"]
    assert list(table.term) == ["x", "g", "g", "d", "k", "k"]
    assert list(table.contrast) == ["slope", "b - a", "c - a", "1 - 0", "2 - 1", "10 - 1"]
    assert_allclose(table.iloc[3, 2:].astype(float), fit.table().set_index("term").loc["d"][:6])
    timed = bh.ols("y ~ t * g", pl.from_pandas(DATA.rename(columns={"x": "t"})))
    means = timed.marginal_means(["g", "t"], at={"t": [1, 2]})
    assert means.select("g", "t_").rows() == list(product("abc", [1, 2]))


@pytest.mark.parametrize(
    "respelt", ["0 + g * h + poly(x, 2) * g", "C(g, contrast='sum') * (h + scale(x) + I(x^2))"]
)
def test_answers_do_not_depend_on_the_coding(respelt):
    first, second = (bh.ols(f"y ~ {own}", DATA) for own in ("g * (h + x + I(x**2))", respelt))
    same(first.marginal_effects(["x", "g", "h"]), second.marginal_effects(["x", "g", "h"]))
    same(first.marginal_means("h", balanced=True), second.marginal_means("h", balanced=True))


@pytest.mark.parametrize(
    "terms",
    ["x + I(x**2) + I(x**3)", "poly(x, 4)", "center(x) * z", "scale(x) + I(-(2 - x)**2 / 3)"],
)
def test_a_loaded_model_answers_from_its_summary(terms):
    data = DATA.assign(copy=DATA.h)  # Grouping by a column outside the model needs the rows.
    fit = bh.ols(f"y ~ ({terms}) * g + h", data, vcov="HC3", weights="w")
    loaded = pickle.loads(pickle.dumps(fit))
    same(loaded.marginal_effects(by="h"), fit.marginal_effects(by="copy"))
    same(loaded.marginal_means("g", by="h"), fit.marginal_means("g", by="copy"))
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        loaded.marginal_effects(by="copy")


def test_frequencies_are_repeated_rows_and_gaps_are_left_out():
    gappy = DATA.assign(y=DATA.y.where(DATA.index % 7 > 0))
    counted = bh.ols("y ~ log(x) * g + z", gappy, freq="w")
    repeated = bh.ols("y ~ log(x) * g + z", gappy.dropna().loc[lambda d: d.index.repeat(d.w)])
    same(counted.marginal_effects(by="h"), repeated.marginal_effects(by="h"))
    same(*(fit.marginal_means("g", balanced=True) for fit in (counted, repeated)))


def test_offsets_are_part_of_the_prediction():
    fit = bh.ols("y ~ x + g + offset(log(x)) + offset(z)", DATA)
    predictions = [fit.predict(DATA.assign(g=level)).mean() for level in "abc"]
    assert_allclose(fit.marginal_means("g").estimate, predictions, rtol=1e-13)
    table = fit.marginal_effects(["x", "z"])
    assert_allclose(table.estimate, [fit.coef["x"] + (1 / DATA.x).mean(), 1], rtol=1e-13)
    assert_allclose(table.se, [fit.se["x"], 0], rtol=1e-13)


def test_a_step_is_a_variable_of_its_own():
    fit = bh.ols("y ~ x * I(x > 3) + I(z > 2)", DATA)
    table = fit.marginal_effects()
    assert list(table.term) == ["x", "x > 3", "z > 2"]
    _, slope, jump, other, bend = fit.coef
    expected = [slope + bend * (DATA.x > 3).mean(), jump + bend * DATA.x.mean(), other]
    assert_allclose(table.estimate, expected, rtol=1e-12)
    same(fit.marginal_effects("z"), table[2:])
    at_cutoff = fit.marginal_effects("I(x>3)", at={"x": 3})
    assert_allclose(at_cutoff.estimate, jump + 3 * bend, rtol=1e-12)
    curve = fit.marginal_means("x", at={"x": [2, 4]})
    assert_allclose(curve.estimate, [fit.predict(DATA.assign(x=x)).mean() for x in (2, 4)])


def test_booleans_and_zero_one_columns_are_like_factors():
    data = DATA.assign(flag=DATA.d > 0)
    factor = bh.ols("y ~ C(d) * g * x", data)
    for name in "d", "flag":
        fit = bh.ols(f"y ~ {name} * g * x", data)
        same(fit.marginal_means(name), factor.marginal_means("d"))
        same(fit.marginal_effects("x", at={name: True}), factor.marginal_effects("x", at={"d": 1}))
        same(fit.contrasts("g", balanced=True), factor.contrasts("g", balanced=True))


@pytest.mark.parametrize("empty", [("a", "v"), ("c", "v"), ("a", "u")])
def test_only_what_needs_an_empty_cell_is_nan(empty):
    data = DATA[(DATA.g != empty[0]) | (DATA.h != empty[1])]
    fit = bh.ols("y ~ g * h", data)
    cells = fit.marginal_means(["g", "h"])
    expected = data.groupby(["g", "h"]).y.mean().reindex(list(product("abc", "uv")))
    assert_allclose(cells.estimate, expected, rtol=1e-12)
    assert list(cells.note != "") == list(expected.isna())
    means = fit.marginal_means("g")
    assert list(means.estimate.isna()) == list(means.g == empty[0])
    wider = bh.ols("y ~ g * h + C(k)", data)
    assert_allclose(wider.contrasts("k", balanced=True).estimate[0], wider.coef["k[2]"])


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_collinear_variables_have_no_effects_but_the_others_do(kind):
    data = DATA.assign(total=DATA.x + DATA.z / 3).astype(dict.fromkeys(["x", "z", "total"], kind))
    fit, plain = bh.ols("y ~ x + z + total + g", data), bh.ols("y ~ x + z + g", data)
    table = fit.marginal_effects()
    assert list(table.estimate.isna()) == [True] * 3 + [False] * 2
    assert "total" in table.note[0]
    same(table[3:], plain.marginal_effects("g"))
    for balanced in False, True:
        same(*(own.marginal_means("g", balanced=balanced) for own in (fit, plain)))


@pytest.mark.parametrize("vcov", ["iid", "HC1", bh.cluster("town")])
@pytest.mark.parametrize("singletons", [0, 3])
def test_absorbed_effects_give_what_their_dummies_do(vcov, singletons):
    lone = DATA[:singletons].assign(firm=100 + np.arange(singletons))
    absorbed = bh.ols("y ~ x * g + z | firm + k", pd.concat([DATA, lone]), weights="w", vcov=vcov)
    dummies = bh.ols("y ~ x * g + z + C(firm) + C(k)", DATA, weights="w", vcov=vcov)
    same(absorbed.marginal_effects(by="k"), dummies.marginal_effects(["x", "g", "z"], by="k"), 1e-9)
    same(absorbed.marginal_means("g"), dummies.marginal_means("g"), 1e-9)
    same(absorbed.contrasts("g", by="h"), dummies.contrasts("g", by="h"), 1e-9)
    grouped, expected = (fit.marginal_means("g", by="h") for fit in (absorbed, dummies))
    assert_allclose(grouped.estimate, expected.estimate, rtol=1e-9)
    assert grouped.se.isna().all()


def test_what_absorbed_effects_take_up_is_nan():
    fit = bh.ols("y ~ big * x + z:C(k) | firm + k", DATA.assign(big=DATA.firm % 3 * 1.5))
    table = fit.marginal_effects().set_index("term")
    assert list(table.estimate.isna()) == list(table.index.isin(["big", "k"]))
    slopes = fit.marginal_effects("z", at={"k": [1, 10]})
    assert_allclose(slopes.estimate, [fit.coef["z:k[1]"], fit.coef["z:k[10]"]])
    assert fit.marginal_means("k").estimate.isna().all()


def test_absorbed_slopes_and_instruments_are_no_variables():
    data = DATA.assign(instrument=DATA.z + DATA.d)
    for formula in "y ~ x * g | firm[z]", "y ~ g | x ~ instrument":
        assert set(bh.ols(formula, data).marginal_effects().term) == {"x", "g"}
    trends = bh.ols("y ~ x * g | firm[z]", data)
    same(trends.marginal_means("g"), bh.ols("y ~ x * g + C(firm) * z", data).marginal_means("g"))
    assert trends.marginal_effects("z").estimate.isna().all()
    assert trends.marginal_means("g", at={"z": 1}).estimate.isna().all()


def test_slopes_go_through_splines_and_choices():
    terms = "bs(x, df=5) * g + ns(z, df=3):x + pmax(z - 2, 0) + ifelse(x > 3, sqrt(x - 2), z)"
    fit = bh.ols(f"y ~ {terms} + asinh(z) + sin(x) + exp(-x / z**2) + log1p(abs(z))", DATA)
    for name in "xz":
        above, below = (fit.predict(DATA.assign(**{name: DATA[name] + s})) for s in (1e-6, -1e-6))
        assert_allclose(fit.marginal_effects(name).estimate, (above - below).mean() / 2e-6, 1e-6)


def test_bins_stand_for_their_column():
    fit = bh.ols("y ~ cut(x, [0, 2, 3, 6]) * z", DATA)
    factor = bh.ols("y ~ bin * z", DATA.assign(bin=pd.cut(DATA.x, [0, 2, 3, 6]).astype(str)))
    same(fit.contrasts("x"), factor.contrasts("bin"))
    same(fit.marginal_effects("z", by="x"), factor.marginal_effects("z", by="bin"))
    curve = fit.marginal_means("x", at={"x": [1, 2.5, 6, 7]})
    same(curve[:3], factor.marginal_means("bin"))
    assert np.isnan(curve.estimate[3])


def test_far_origins_cost_no_digits():
    steps = np.random.default_rng(1).integers(0, 30, len(DATA))
    data = DATA.assign(t=steps, far=steps + 10**6, copy=DATA.h)
    data["date"] = np.datetime64("2024-01-01") + steps.astype("m8[D]")
    near = bh.ols("y ~ t + I(t**2) + g * h", data, vcov="HC1")
    for name, value in ("far", 10**6 + 9), ("date", "2024-01-10"):
        fit = bh.ols(f"y ~ {name} + I({name}**2) + g * h", data, vcov="HC1")
        for by in "h", "copy":
            same(fit.marginal_effects(by=by), near.marginal_effects(by=by), 1e-10)
            same(fit.marginal_means("g", by=by), near.marginal_means("g", by=by), 1e-10)
        curve = fit.marginal_means(name, at={name: value})
        same(curve, near.marginal_means("t", at={"t": 9}), 1e-10)


def test_raw_powers_of_years_keep_their_digits():
    data = DATA.assign(t=1990 + 7 * DATA.x, copy=DATA.h)
    expected = bh.ols("y ~ poly(t, 4) + h", data).marginal_effects("t", by="h")
    for terms in "poly(t, 4, raw=True)", "t + I(t**2) + I(t**3) + I(t * t**3)":
        fit = bh.ols(f"y ~ {terms} + h", data)
        for by in "h", "copy":
            same(fit.marginal_effects("t", by=by), expected)


def test_an_infinite_slope_is_nan_and_spoils_no_other():
    fit = bh.ols("y ~ sqrt(firm) + log(x)", DATA)
    table = fit.marginal_effects()
    assert np.isnan(table.estimate[0])
    assert_allclose(table.estimate[1], fit.coef["log(x)"] * (1 / DATA.x).mean())


@pytest.mark.parametrize(
    ("method", "of", "options", "words"),
    [
        ("marginal_effects", "xx", {}, "no variable 'xx'. Did you mean 'x'"),
        ("marginal_effects", "I(x**2)", {}, "no variable"),
        ("marginal_effects", "x", {"by": "nowhere"}, "no column 'nowhere'"),
        ("marginal_effects", "x", {"at": {"g": "q"}}, "no level 'q'"),
        ("marginal_effects", "x", {"at": {"x": "high"}}, "is a number"),
        ("marginal_effects", "x", {"at": [1]}, "at= gives"),
        ("marginal_effects", "x", {"level": 95}, "between 0 and 1"),
        ("marginal_means", "x", {}, "choose its values"),
        ("contrasts", "g", {"against": "q"}, "no level 'q'"),
        ("contrasts", "g", {"adjust": "sidak"}, "'tukey', 'holm' or 'none'"),
        ("contrasts", "x", {"at": {"x": 1}}, "two levels"),
        ("contrasts", "x", {"at": {"x": range(5000)}}, "too many"),
    ],
)
def test_refusals_name_the_cause(method, of, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        getattr(bh.ols("y ~ x + I(x**2) + g", DATA), method)(of, **options)


def test_a_colon_crosses_two_variables_unless_it_is_in_a_name():
    a, b = np.divmod(np.arange(24) % 6, 3)
    data = {"a": a, "b": b, "a:b": b % 2, "y": np.random.default_rng(0).normal(size=24)}
    fit = bh.ols("y ~ C(a) * C(b)", data)
    assert fit.contrasts("a:b").equals(fit.contrasts(["a", "b"]))
    assert len(bh.ols("y ~ C(a) + C(`a:b`)", data).marginal_means("a:b")) == 2
