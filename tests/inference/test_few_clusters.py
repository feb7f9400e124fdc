"""CR2, CR3 and the wild cluster bootstrap."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh

from .cluster_formulas import bootstrap_p, cr2, design, jackknife, panel, precise_errors

CR1, CR2, CR3 = (bh.cluster("state", kind=kind) for kind in ("CR1", "CR2", "CR3"))
EFFECTS = ["", "state", "year", "state + year", "county + year", "firm + state + year"]


def fitted(vcov, effects="", weights=None, data=None):
    """A fit of y on x and z, and the arguments of the same model with dummies."""
    data = panel() if data is None else data
    fit = bh.ols(f"y ~ x + z{' | ' * bool(effects)}{effects}", data, weights=weights, vcov=vcov)
    X = design(data, ["x", "z"], effects.replace("+", "").split())
    w = data[weights].to_numpy() if weights else np.ones(len(data))
    return fit, (X, data.y.to_numpy(), w, data.state.to_numpy())


@pytest.mark.parametrize("weights", [None, "w", "county_w"])
@pytest.mark.parametrize("effects", EFFECTS)
class TestAgainstTheModelWithDummies:
    def test_cr2_and_its_degrees_of_freedom(self, effects, weights):
        fit, dense = fitted(CR2, effects, weights)
        R, b = np.eye(2, dense[0].shape[1]), np.asarray(fit.coef)[-2:]
        vcov, eta = cr2(*dense, R)
        assert_allclose(np.asarray(fit.vcov)[-2:, -2:], vcov, rtol=1e-9)
        df = [cr2(*dense, row[None])[1] for row in R]
        assert_allclose(fit.table()["df"][-2:], df, rtol=1e-9)
        t = b / np.sqrt(vcov.diagonal())
        assert_allclose(np.asarray(fit.p)[-2:], 2 * stats.t.sf(abs(t), df), rtol=1e-8)
        assert_allclose(fit.test("x = 2*z").df[1], cr2(*dense, R[:1] - 2 * R[1:])[1], rtol=1e-9)
        f = b @ np.linalg.solve(vcov, b) / 2 * (eta - 1) / eta
        assert_allclose([fit.stats.f, fit.stats.f_p], [f, stats.f.sf(f, 2, eta - 1)], rtol=1e-8)

    def test_cr3_is_the_jackknife(self, effects, weights):
        fit, dense = fitted(CR3, effects, weights)
        assert_allclose(np.asarray(fit.vcov)[-2:, -2:], jackknife(*dense)[:2, :2], rtol=1e-9)
        assert fit.test("x = z").df == (1, 6)

    def test_the_bootstrap_and_the_ends_of_its_interval(self, effects, weights):
        fit, dense = fitted(CR1, effects, weights)
        result = fit.wild_bootstrap("x")
        assert (result.reps, result.p) == (128, bootstrap_p(*dense))
        for end, outwards in (result.conf_lo, -1e-6), (result.conf_hi, 1e-6):
            assert bootstrap_p(*dense, end + outwards) <= 0.05 < bootstrap_p(*dense, end - outwards)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | county + year"])
@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_frequencies_and_chunks_with_gaps_give_the_same_as_repeated_rows(formula, vcov):
    data = panel().sort_values("state", ignore_index=True)
    data.loc[:29, "x"], data.loc[100, "state"] = np.nan, np.nan
    whole = bh.ols(formula, data.loc[data.index.repeat(data.f)].dropna(), weights="w", vcov=vcov)
    chunks = [data[start : start + 30] for start in range(0, len(data), 30)]
    parts = bh.ols(formula, chunks, weights="w", freq="f").with_vcov(vcov)
    assert_allclose([parts.se, parts.p], [whole.se, whole.p], rtol=1e-9)
    assert_allclose(*(f.wild_bootstrap("x", reps=99)[2:6] for f in (parts, whole)), rtol=1e-7)


@pytest.mark.parametrize("outlier", [1, 3e4])
def test_degrees_of_freedom_with_many_clusters_and_one_of_high_leverage(outlier):
    data = panel(states=40)
    data.loc[0, "x"] *= outlier
    fit, dense = fitted(CR2, "", "w", data)
    assert_allclose(fit.test("x").df[1], cr2(*dense, np.eye(1, 3))[1], rtol=1e-6)
    assert_allclose(fit.test("x, z").df[1], cr2(*dense, np.eye(2, 3))[1] - 1, rtol=1e-6)


def with_outliers(size, second_state=None):
    data = panel(size=50, states=5, years=3)
    row = data.index[data.state == 3][0]
    data.loc[row, ["x", "y"]] += [size, 0.2 * size]
    data.loc[data.index[data.state == second_state][1:2], "z"] = size / 10
    return data


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("effects", "second_state"),
    [("", None), ("", 1), ("", 3), ("state", None), ("state + year", 3)],
)
def test_far_outliers_cost_no_digits(effects, second_state, weights):
    data = with_outliers(3e5, second_state)
    fit, (_, *rest) = fitted(CR2, effects, weights, data)
    dummies = (pd.get_dummies(data[f], drop_first=True) for f in effects.split(" + ") if f)
    X = np.column_stack([data.x, data.z, np.ones(len(data)), *dummies])
    se, df, jackknife_se = precise_errors(X, *rest)
    assert_allclose([np.asarray(fit.se)[-2:], fit.table()["df"][-2:]], [se, df], rtol=1e-10)
    assert_allclose(np.asarray(fit.with_vcov(CR3).se)[-2:], jackknife_se, rtol=1e-10)


@pytest.mark.parametrize("effects", ["", "state + year"])
@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_an_outlier_too_far_for_ten_digits_is_refused_by_its_cluster(vcov, effects):
    with pytest.raises(bh.BetahatError, match=r"The cluster '3' holds all but a share of \de-1"):
        fitted(vcov, effects, data=with_outliers(1e8))


def test_the_bootstrap_settles_as_an_outlier_moves_away():
    """In the limit, the interval shrinks in proportion, and only the two equal draws tie."""
    near, far = (
        fitted(CR1, data=with_outliers(size))[0].wild_bootstrap("x", level=0.8)
        for size in (1e6, 1e9)
    )
    assert near.p == far.p == 2 / 32
    assert_allclose(near.conf_hi - near.conf_lo, 1000 * (far.conf_hi - far.conf_lo), rtol=1e-4)


def test_cr2_says_what_rests_on_one_cluster():
    data = panel().eval("own = z * (state == 2)")
    assert "CR2 understates the error for own," in bh.ols("y ~ x + own", data, vcov=CR2).notes[0]


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_a_model_without_slopes_has_no_errors(vcov):
    assert "7 clusters" in str(bh.ols("y ~ 1 | year", panel(), vcov=vcov))


def test_cr2_of_single_rows_is_hc2():
    data = panel().assign(state=range(260))
    fit = bh.ols("y ~ x + z", data, vcov=CR2)
    assert_allclose(fit.se, fit.with_vcov("HC2").se, rtol=1e-11)


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_units_offsets_and_other_responses_change_nothing(vcov):
    data = panel().round(2).eval("x = (100 * x) // 1")
    plain = bh.ols("y ~ x + z", data, vcov=vcov)
    moved = data.assign(x=data.x + 2.0**40, z=data.z * 2.0**-80, copy=data.z * 2.0**-79)
    both = bh.ols("w + y ~ x + z + copy", moved, vcov=vcov)["y"]
    assert_allclose(np.asarray(both.p)[1:3], np.asarray(plain.p)[1:], rtol=1e-10)
    assert_allclose(both.wild_bootstrap("x")[2:6], plain.wild_bootstrap("x")[2:6], rtol=1e-7)


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_dummies_for_the_clusters_leave_the_slopes_as_if_absorbed(vcov):
    dummies = bh.ols("y ~ x + C(state) + C(year)", panel(), vcov=vcov)
    absorbed = bh.ols("y ~ x | state + year", panel(), vcov=vcov)
    assert_allclose([dummies.se["x"], dummies.p["x"]], [absorbed.se["x"], absorbed.p["x"]], 1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_absorbed_slopes_equal_their_columns(vcov, weights):
    formulas = "y ~ x | firm[z] + year", "y ~ x + C(firm) * z + C(year)"
    a, b = (bh.ols(formula, panel(), weights=weights, vcov=vcov) for formula in formulas)
    assert_allclose([a.se["x"], a.p["x"]], [b.se["x"], b.p["x"]], rtol=1e-9)
    assert_allclose(a.wild_bootstrap("x")[2:6], b.wild_bootstrap("x")[2:6], rtol=1e-7)


@pytest.mark.parametrize("effects", ["", " | state + year"])
def test_the_jackknife_gives_no_error_for_what_one_cluster_decides(effects):
    data = panel().eval("d = 1 * ((state == 3) & (year > 2002))")
    fit = bh.ols(f"y ~ x + d{effects}", data, vcov=CR3)
    X = design(data, ["x", "d"], ["state", "year"] * bool(effects))
    expected = jackknife(X, data.y.to_numpy(), np.ones(len(X)), data.state.to_numpy())
    assert_allclose(fit.se["x"], np.sqrt(expected[0, 0]), rtol=1e-9)
    assert np.isnan([fit.se["d"], fit.p["d"], fit.test("x = d").p, fit.stats.f]).all()
    assert any("no error for d," in note for note in fit.notes)


def test_intervals_and_anova_use_their_own_degrees_of_freedom():
    fit = bh.ols("y ~ x + z", panel(), vcov=CR2)
    row = fit.predict_interval({"x": [2.0], "z": [5.0]})
    df = fit.test("Intercept + 2*x + 5*z").df[1]
    assert_allclose(row["conf_hi"] - row["fit"], stats.t.ppf(0.975, df) * row["se_fit"])
    assert_allclose(fit.estimate("x - z")["p"], fit.test("x = z").p)
    assert_allclose(fit.anova()["p"][:2], np.asarray(fit.p)[1:])


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_a_saved_fit_keeps_its_degrees_of_freedom(vcov, tmp_path):
    fit = bh.ols("y ~ x + z + d | year", panel().eval("d = 1 * (state == 3)"), vcov=vcov)
    fit.save(tmp_path / "model.json")
    for copy in bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert str(copy) == str(fit)
        assert copy.test("x = z, x = 1") == fit.test("x = z, x = 1")


def test_webb_weights_and_other_nulls():
    fit, dense = fitted(CR1, "year", data=panel(states=4))
    result = fit.wild_bootstrap("x = 0.1", weights="webb")
    values = np.outer([1, -1], np.sqrt([0.5, 1, 1.5])).ravel()
    assert (result.reps, result.p) == (6**4, bootstrap_p(*dense, 0.1, values))
    assert fit.wild_bootstrap("x")[4:6] == (-np.inf, np.inf)  # No p is below 2 / 16.


def test_random_draws_approach_the_exact_p_and_depend_only_on_the_seed():
    data = panel(states=13)
    fit, dense = fitted(CR1, data=data)
    p = fit.wild_bootstrap("x", reps=4999).p
    assert abs(p - bootstrap_p(*dense)) < 4 * np.sqrt(p * (1 - p) / 4999)
    assert fitted(CR1, data=data[::-1])[0].wild_bootstrap("x", reps=4999).p == p
    assert fit.wild_bootstrap("x", reps=4999, seed=1).p != p


def test_size_is_near_five_percent_with_ten_uneven_clusters():
    rng, draws = np.random.default_rng(1), 1600
    state = np.repeat(range(10), [5, 5, 8, 10, 10, 15, 20, 30, 45, 70])
    rejections = []
    for _ in range(draws // 20):
        x, *ys = rng.normal(size=(21, 10))[:, state] * 0.7 + rng.normal(size=(21, len(state)))
        fits = bh.ols_arrays(x, np.transpose(ys), vcov=bh.cluster(state))
        reduced = bh.ols_arrays(x, np.transpose(ys), vcov=bh.cluster(state, kind="CR2"))
        for plain, other in zip(fits, reduced, strict=True):
            ps = plain.p[1], other.p[1], plain.wild_bootstrap(plain.names[1]).p
            rejections.append(np.less(ps, 0.05))
    plain, *remedies = np.mean(rejections, axis=0)
    assert plain > 0.11
    assert all(0.03 < size < 0.08 for size in remedies)


@pytest.mark.parametrize("vcov", [CR1, CR2])
@pytest.mark.parametrize(
    ("terms", "noted"),
    [
        ("two:post | state + year", True),
        ("C(two)", True),
        ("I(1 - two)", True),
        ("three:post | state + year", False),
        ("C(state) + post", False),
        ("C(few) + z", False),
    ],
)
def test_a_note_says_when_one_or_two_clusters_are_treated(terms, noted, vcov):
    data = panel(states=35, size=900)
    data = data.assign(two=1 * (data.state > 32), three=1 * (data.state > 31))
    data = data.assign(post=1 * (data.year > 2002), few=data.state.clip(0, 2))
    fit = bh.ols(f"y ~ x + {terms}", [data[:400], data[400:]], vcov=vcov)
    assert any("only 2 clusters apart" in note for note in fit.notes) == noted
    assert noted or not any("apart" in note for note in fit.notes)


def test_the_note_on_few_clusters_names_the_remedies():
    [note] = fitted(CR1)[0].notes
    assert all(word in note for word in ("7 clusters", "CR2", "CR3", "wild_bootstrap"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: bh.cluster("a", "b", kind="CR2"), "one column"),
        (lambda _: bh.cluster("a", kind="CR9"), "'CR2' or 'CR3'"),
        (lambda fit: fit.with_vcov("CR2"), "--cluster state"),
        (lambda fit: fit.with_vcov("HC1").wild_bootstrap("x"), "clustered by one column"),
        (lambda fit: fit.wild_bootstrap("x, z"), "one restriction"),
        (lambda fit: fit.wild_bootstrap("x", weights="w"), "'webb'"),
        (lambda fit: fit.wild_bootstrap("x", reps=0), "reps"),
        (lambda fit: fit.wild_bootstrap("x", level=95), "level"),
        (lambda fit: pickle.loads(pickle.dumps(fit)).wild_bootstrap("x"), "needs the rows"),
        (lambda _: bh.ols("y ~ 1 | x ~ z", panel(), vcov=CR2), "CR2 is not available"),
        (lambda _: bh.ols("y ~ 1 | x ~ z", panel(), vcov=CR1).wild_bootstrap("x"), "not available"),
        (lambda _: bh.ols("y ~ x", panel().assign(state=1), vcov=CR3), "two clusters"),
        (
            lambda _: bh.ols("y ~ x | id", panel(size=8000).eval("id = index // 2"), vcov=CR3),
            "limit",
        ),
    ],
)
def test_refusals_name_the_remedy(call, words):
    with pytest.raises(bh.BetahatError, match=words):
        call(fitted(CR1)[0])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("width", [10, 45])
def test_more_columns_than_clusters_with_gaps_and_offsets(width, weights):
    data, names = panel(), [f"v{j}" for j in range(width)]
    data[names] = 3 + np.random.default_rng(0).normal(size=(len(data), width))
    data.loc[::17, "v1"] = np.nan
    fit = bh.ols(f"y ~ {' + '.join(names)}", data, weights=weights, vcov=CR2)
    data = data.dropna()
    w = data[weights].to_numpy() if weights else np.ones(len(data))
    dense = design(data, names, []), data.y.to_numpy(), w, data.state.to_numpy()
    variances = [cr2(*dense, row[None])[0].item() for row in np.eye(2, width + 1)]
    assert_allclose(np.asarray(fit.se)[1:3] ** 2, variances, rtol=1e-9)
    variances = jackknife(*dense).diagonal()[:width]
    assert_allclose(np.asarray(fit.with_vcov(CR3).se)[1:] ** 2, variances, rtol=1e-9)
