"""Two-stage least squares, against its textbook formulas and exact arithmetic."""

import json
import pickle
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from exact import assert_promise, fractions, invert
from numpy.testing import assert_allclose

import betahat as bh
from betahat.cli import main

TWO = "y ~ x | d + e ~ z + v + g"
ERRORS = ["iid", "HC0", "HC1", bh.cluster("firm"), bh.hac(2)]


def simulated(n=240, seed=0, strength=1.0):
    """d, e and kind share the error u with y. The instruments are z, v and g."""
    rng = np.random.default_rng(seed)
    x, z, v, u, *noise = rng.normal(size=(7, n))
    firm, year, g = rng.integers(0, 40, n), rng.integers(0, 12, n), rng.integers(0, 3, n)
    d = 3 + strength * (z + 0.5 * g) + x + u + noise[0] + firm / 20
    e = v - 0.3 * z + (g == 1) - u + noise[1]
    y = 1 + x + 2 * d - e + u * (1 + abs(z)) + np.sin(firm) + year / 5
    kind = np.array(list("pqr"))[np.digitize(z + g + u / 2 + noise[2] / 2, [0.3, 1.6])]
    columns = {"x": x, "z": z + 2, "v": v, "d": d, "e": e, "y": y, "firm": firm, "year": year}
    weights = {"w": rng.uniform(0.2, 3, n), "f": rng.integers(1, 4, n)}
    return pd.DataFrame(columns | weights | {"g": np.array(list("abc"))[g], "kind": kind})


@pytest.fixture(scope="module")
def data():
    return simulated()


def columns_of(data, terms):
    return smf.ols(f"y ~ {terms}", data).exog


def textbook(X, Z, y, w, solve=np.linalg.inv):
    """The coefficients, classical errors and HC0 errors, in the arithmetic of the inputs."""
    fitted = Z @ (solve((Z.T * w) @ Z) @ ((Z.T * w) @ X))
    bread = solve((fitted.T * w) @ X)
    coef = bread @ ((fitted.T * w) @ y)
    residuals = y - X @ coef
    influence = bread @ (fitted.T * (w * residuals))
    variance = (w * residuals) @ residuals / (len(y) - len(coef))
    return SimpleNamespace(
        coef=coef.astype(float),
        se=np.sqrt((bread.diagonal() * variance).astype(float)),
        hc0=np.sqrt((influence * influence).sum(axis=1).astype(float)),
        residuals=residuals,
    )


def figures(table):
    return table.set_index(["test", "of"])["stat"]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("exogenous", "endogenous", "instruments"),
    [
        ("1", "d", "z"),
        ("x", "d + e", "z + v + g"),
        ("0 + x", "d", "z + v"),
        ("0 + x", "kind", "g + z"),
        ("x", "kind", "g * z"),
        ("x + g", "d + d:g", "z + z:g"),
        ("g", "d:g", "z:g"),
        ("x", "d + I(d**2)", "z + I(z**2) + v"),
    ],
)
def test_it_equals_the_textbook_formulas(data, exogenous, endogenous, instruments, weights):
    fit = bh.ols(f"y ~ {exogenous} | {endogenous} ~ {instruments}", data, weights=weights)
    X, Z = (columns_of(data, f"{exogenous} + {own}") for own in (endogenous, instruments))
    want = textbook(X, Z, data.y.to_numpy(), data.w.to_numpy() if weights else np.ones(len(X)))
    got, order = np.argsort(np.asarray(fit.coef)), np.argsort(want.coef)
    assert_allclose(np.asarray(fit.coef)[got], want.coef[order], rtol=1e-9)
    assert_allclose(np.asarray(fit.se)[got], want.se[order], rtol=1e-9)
    assert_allclose(np.asarray(fit.with_vcov("HC0").se)[got], want.hc0[order], rtol=1e-9)
    assert_allclose(fit.residuals(), want.residuals, atol=1e-9)
    unused = ["z", "v", "y"] + ["g"] * ("g" not in exogenous)
    assert_allclose(fit.predict(data.drop(columns=unused)), data.y - want.residuals, atol=1e-9)


@pytest.mark.parametrize(
    ("offset", "apart", "noise", "strength"),
    [(1e9, 1, 1, 1), (0, 1e-7, 1, 1), (1e6, 1e-4, 1e-6, 1), (1e3, 1, 1, 1e-7), (0, 1, 1e-11, 1)],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_it_keeps_the_accuracy_promise(offset, apart, noise, strength, intercept):
    rng, n = np.random.default_rng(3), 40
    a, b, c, u, other = rng.normal(size=(5, n))
    x, z, v = offset + a, offset + a + apart * b, 3 * offset - a + apart * c
    basis = np.linalg.qr(np.column_stack([np.ones(n), a, b, c]))[0]
    unrelated = (u + other) - basis @ (basis.T @ (u + other))
    d = offset + a + apart * (strength * (b + c) + unrelated)
    y, w = 2 * x - 3 * d + noise * u, rng.integers(1, 9, n) / 4
    frame = {"x": x, "z": z, "v": v, "d": d, "y": y, "w": w}
    fit = bh.ols(f"y ~ {int(intercept)} + x | d ~ z + v", frame, weights="w")
    X, Z = (np.column_stack([np.ones(n)] * intercept + own) for own in ([x, d], [x, z, v]))
    exact = textbook(*map(fractions, (X, Z, y, w)), solve=invert)
    assert_promise(fit, exact)
    assert_promise(fit.with_vcov("HC0"), SimpleNamespace(coef=exact.coef, se=exact.hc0))


@pytest.mark.parametrize("vcov", ["iid", "HC1", bh.cluster("g", "kind")])
@pytest.mark.parametrize("effects", [["firm"], ["firm", "year"]])
def test_absorbed_effects_equal_dummies(data, effects, vcov):
    data = data[data.groupby("firm").firm.transform("size") > 1]
    dummies = " + ".join(f"C({name})" for name in effects)
    fit, full = (
        bh.ols(f"y ~ x {own} | d + e ~ z + v + z:v", data, weights="w", vcov=vcov)
        for own in (f"| {' + '.join(effects)}", f"+ {dummies}")
    )
    assert fit.names == ["x", "d", "e"]
    assert_allclose(fit.coef, [full.coef[name] for name in fit.names], rtol=1e-9)
    assert_allclose(fit.stats.r2, full.stats.r2)
    assert_allclose(fit.predict(data.drop(columns=["z", "v"])), full.fitted(), atol=1e-8)
    assert_allclose(fit.first_stage["d"].fitted(), full.first_stage["d"].fitted(), atol=1e-8)
    if isinstance(vcov, str):  # An indefinite covariance is repaired differently with dummies.
        assert_allclose(fit.se, [full.se[name] for name in fit.names], rtol=1e-9)
    if len(effects) == 1:
        levels = fit.fixed_effects()["coef"].to_numpy()
        assert_allclose(levels[1:] - levels[0], np.asarray(full.coef)[2:-2], atol=1e-8)


def test_frequencies_equal_repeated_rows(data):
    fit = bh.ols(TWO, data, freq="f", vcov="HC1")
    repeated = bh.ols(TWO, data.loc[data.index.repeat(data.f)], vcov="HC1")
    assert_allclose(fit.se, repeated.se)
    assert_allclose(fit.iv_tests()["stat"], repeated.iv_tests()["stat"])


@pytest.mark.parametrize("vcov", ERRORS)
def test_the_tests_are_those_of_their_auxiliary_regressions(data, vcov):
    def fit(formula, frame=data):
        return bh.ols(formula, frame, weights="w", vcov=vcov)

    whole, instruments = fit(TWO), "z = 0, v = 0, g[b] = 0, g[c] = 0"
    found = figures(whole.iv_tests())
    stages = {name: fit(f"{name} ~ x + z + v + g") for name in "dey"}
    for name, other in "de", "ed":
        assert_allclose(whole.first_stage[name].coef, stages[name].coef)
        assert_allclose(whole.first_stage[name].se, stages[name].se)
        assert_allclose(whole.first_stage[name].stats, stages[name].stats)
        assert_allclose(found["first_stage", name], stages[name].test(instruments).stat)
        left = data.assign(r=fit(f"{name} ~ x | {other} ~ z + v + g").residuals())
        conditional = fit("r ~ x + z + v + g", left).test(instruments).stat * 4 / 3
        assert_allclose(found["conditional_first_stage", name], conditional)
    assert_allclose(found["anderson_rubin", "y"], stages["y"].test(instruments).stat)
    controls = data.assign(a=stages["d"].residuals(), b=stages["e"].residuals())
    hausman = fit("y ~ x + d + e + a + b", controls).test("a = 0, b = 0")
    assert_allclose(found["wu_hausman", "y"], hausman.stat)


def test_sargan_is_n_r2_and_hansen_is_the_efficient_gmm_criterion(data):
    fit = bh.ols(TWO, data)
    e, X, Z = fit.residuals(), columns_of(data, "x + d + e"), columns_of(data, "x + z + v + g")
    r2 = bh.ols("r ~ x + z + v + g", data.assign(r=e)).stats.r2
    assert_allclose(figures(fit.iv_tests())["sargan", "y"], len(data) * r2)
    weight, A, c = np.linalg.inv((Z.T * e**2) @ Z), Z.T @ X, Z.T @ data.y
    gap = c - A @ np.linalg.solve(A.T @ weight @ A, A.T @ weight @ c)
    assert_allclose(figures(fit.with_vcov("HC0").iv_tests())["sargan", "y"], gap @ weight @ gap)
    assert np.isnan(figures(bh.ols("y ~ x | d ~ z", data).iv_tests())["sargan", "y"])


def test_intervals_cover_and_tests_keep_their_size():
    rng, n, covered, rejected = np.random.default_rng(1), 600, [], []
    firm = np.arange(n) // 6
    for _ in range(10):  # Each of the 40 responses is a replication, given the instruments.
        z, v, other = rng.normal(size=(3, n)) + rng.normal(size=(3, 100))[:, firm]
        shared = rng.normal(size=n)
        errors = (rng.normal(size=(40, n)) + rng.normal(size=(40, 100))[:, firm]) * (1 + abs(z)) / 2
        d = z + v + other + shared
        frame = {f"y{j}": 2 * d + own + shared for j, own in enumerate(errors)}
        formula = f"{' + '.join(frame)} ~ 1 | d ~ z + v"
        fit = bh.ols(
            formula, frame | {"d": d, "z": z, "v": v, "firm": firm}, vcov=bh.cluster("firm")
        )
        slopes = fit.table().filter(term="d")
        covered += [*((slopes["conf_lo"] < 2) & (slopes["conf_hi"] > 2))]
        rejected += [*(fit.iv_tests().filter(test="sargan")["p"] < 0.05)]
    assert 0.92 < np.mean(covered) < 0.98
    assert 0.02 < np.mean(rejected) < 0.08


def test_weak_instruments_are_named(data):
    assert "First-stage F" in str(strong := bh.ols("y ~ x | d ~ z", data, vcov="HC1"))
    assert not strong.notes
    assert "are weak for d" in bh.ols("y ~ x | d ~ z", simulated(strength=0.05)).notes[0]


def test_two_columns_that_share_their_one_good_instrument_are_weak(data):
    fit = bh.ols("y ~ x | d + twin ~ z + w", data.assign(twin=data.d + data.v))
    assert figures(fit.iv_tests())["first_stage"].min() > 30
    assert "are weak for d and twin" in fit.notes[0]


def test_what_rests_on_least_squares_is_not_shown(data):
    fit = bh.ols(TWO, data)
    assert np.isnan([fit.stats.loglik, fit.stats.aic, fit.stats.bic, fit.stats.r]).all()
    assert "AIC" not in f"{fit} {bh.compare([fit, fit])}"
    table = fit.anova()
    assert [*table["term"]] == ["x", "d", "e", "Residuals"]
    assert table["sum_sq"][:3].isna().all()
    assert_allclose(table["f"][:3], np.asarray(fit.t)[1:] ** 2)
    assert "First-stage F" in str(bh.compare([bh.ols("y ~ x + d + e", data), fit]))
    assert bh.ols("v ~ 1 | d ~ I(v + 9 * w)", data).stats.r2 < 0


@pytest.mark.parametrize(
    "use",
    [
        lambda fit, _: fit.with_vcov("HC3"),
        lambda fit, _: fit.with_vcov(bh.cluster("firm", kind="CR3")),
        lambda fit, _: fit.with_vcov(bh.cluster("firm")).wild_bootstrap("d"),
        lambda fit, _: fit.diagnostics,
        lambda fit, _: fit.anova(1),
        lambda fit, data: fit.predict_interval(data),
        lambda fit, data: fit.test(bh.ols("y ~ x", data)),
        lambda _, data: bh.rolling(TWO, data, window=50),
        lambda _, data: bh.ols("y ~ x", data).iv_tests(),
    ],
)
def test_what_is_undefined_is_refused(data, use):
    with pytest.raises(bh.BetahatError, match="instruments"):
        use(bh.ols(TWO, data), data)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x | d + e ~ z", r"2 endogenous columns \(d and e\) but 1 usable instrument \(z\)"),
        ("y ~ x | kind ~ z", r"kind\[q\] and kind\[r\]"),
        ("y ~ x | d ~ x", "0 usable instruments"),
        ("y ~ x | d ~ I(2 * x + 1)", "linear combination of x"),
        ("y ~ x | firm | d ~ I(firm**2)", "absorbed effects explain it"),
        ("y ~ x | I(2 * x) ~ z", "No endogenous column is left"),
        ("y ~ x | d + twin ~ z + v", "do not identify twin"),
        ("y ~ x + d | d ~ z", "d is endogenous"),
        ("y ~ x:d | d ~ z", "x:d cannot be exogenous"),
        ("y ~ x | d ~ y", "also be the response"),
        ("y ~ d ~ z", r"y ~ 1 \| d ~ z"),
        ("y ~ x | d ~ z | firm", r"y ~ x \| firm \| d ~ z"),
        ("y ~ x + d | x + z", r"y ~ x \| d ~ z"),
        ("y ~ x | d ~ .", "before the first"),
        ("y ~ x | d ~ 0 + z", "before the first"),
    ],
)
def test_a_model_that_is_not_identified_is_refused_by_name(data, formula, words):
    twin = data.d + bh.ols("e ~ x + z + v", data).residuals()
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(formula, data.assign(twin=twin))


def test_redundant_columns_are_dropped_with_a_note(data):
    fit = bh.ols("y ~ x + I(2 * x) | d + I(d + x) ~ z + I(z - x) + v", data, vcov="HC1")
    plain = bh.ols("y ~ x | d ~ z + v", data, vcov="HC1")
    assert_allclose([fit.se[name] for name in plain.names], plain.se)
    assert_allclose(fit.iv_tests()["stat"], plain.iv_tests()["stat"])
    assert sum(note.startswith("Dropped") for note in fit.notes) == 3


def test_every_stage_uses_the_rows_that_are_complete_in_all(data):
    gappy = data.copy()
    gappy.loc[:5, "y"] = gappy.loc[10:15, "z"] = gappy.loc[20:25, "v"] = np.nan
    formula = "y ~ x + offset(v) | d ~ z + g"
    fit, want = bh.ols(formula, gappy, vcov="HC1"), bh.ols(formula, gappy.dropna(), vcov="HC1")
    assert_allclose(fit.se, want.se)
    stage = bh.ols("d ~ x + z + g", gappy.dropna(), vcov="HC1")
    assert_allclose(fit.first_stage["d"].se, stage.se)
    assert_allclose(fit.first_stage["d"].predict(data[["x", "z", "g"]]), stage.predict(data))
    assert_allclose(fit.predict(gappy.assign(g="unseen"))[:20], want.predict(data)[:20])


def test_several_responses_equal_fits_of_each(data):
    both = bh.ols("y + w ~ x | d ~ z + v", data, vcov=bh.cluster("firm"))
    alone = bh.ols("w ~ x | d ~ z + v", data, vcov=bh.cluster("firm"))
    assert_allclose(both["w"].se, alone.se)
    assert_allclose(both["w"].iv_tests()["stat"], alone.iv_tests()["stat"])
    assert_allclose(both["w"].first_stage["d"].se, alone.first_stage["d"].se)


@pytest.mark.parametrize("vcov", ["iid", bh.cluster("firm")])
@pytest.mark.parametrize("formula", [TWO, "y ~ x | firm + year | d ~ z + g"])
def test_it_saves_and_pickles(data, formula, vcov, tmp_path):
    fit = bh.ols(formula, data, vcov=vcov)
    fit.save(tmp_path / "model.json")
    for again in bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert str(again) == str(fit)
        assert str(again.explain()) == str(fit.explain())
        assert_allclose(again.predict(data.drop(columns=["z", "g"])), fit.predict(data))
        classical = again.with_vcov("iid")
        assert_allclose(classical.iv_tests()["stat"], fit.with_vcov("iid").iv_tests()["stat"])
        assert_allclose(classical.first_stage["d"].coef, fit.first_stage["d"].coef)


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_updates_merges_and_chunks_equal_one_fit(data, vcov):
    whole, first, rest = bh.ols(TWO, data, vcov=vcov), data[:100], data[100:]
    start = bh.ols(TWO, first, vcov=vcov)
    reordered = bh.ols("y ~ x | e + d ~ g + v + z", rest, vcov=vcov)
    for fit in (
        start.update(rest),
        bh.merge([start, reordered]),
        bh.ols(TWO, [first, rest], vcov=vcov),
    ):
        assert_allclose(fit.se, whole.se)
        assert_allclose(fit.iv_tests()["stat"], whole.iv_tests()["stat"])
    with pytest.raises(bh.BetahatError, match="the endogenous term e"):
        bh.merge([start, bh.ols("y ~ x + e | d ~ z + v + g", rest, vcov=vcov)])


def test_moments_are_enough(data):
    moments = bh.moments(data, columns=["y", "x", "d", "e", "z", "v", "g"])
    assert_allclose(bh.ols(TWO, moments).se, bh.ols(TWO, data).se)


def test_the_explanation_has_both_stages(data):
    fit = bh.ols("y ~ x | d ~ z", data)
    values = fit.explain().values
    assert_allclose(values["first_stage"]["coef"]["d"]["z"], bh.ols("d ~ x + z", data).coef["z"])
    assert values["second_stage"]["coef"]["d"] == fit.coef["d"]


def test_the_command_line_gives_the_tests(data, tmp_path, capsys, monkeypatch):
    data.to_csv(tmp_path / "data.csv", index=False)
    command = ["betahat", "fit", TWO, str(tmp_path / "data.csv"), "--cluster", "firm", "--iv-tests"]
    monkeypatch.setattr("sys.argv", command)
    with suppress(SystemExit):
        main()
    assert "anderson_rubin" in capsys.readouterr().out
    command.append("--json")
    with suppress(SystemExit):
        main()
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["iv_tests"])
    assert_allclose(printed["p"], bh.ols(TWO, data, vcov=bh.cluster("firm")).iv_tests()["p"])


def test_a_fit_with_one_absorbed_factor_updates_after_loading(data):
    formula = "y ~ x | firm | d ~ z + g"
    updated = pickle.loads(pickle.dumps(bh.ols(formula, data[:150]))).update(data[150:])
    whole = bh.ols(formula, data)
    assert_allclose(updated.se, whole.se)
    assert_allclose(updated.predict(data), whole.predict(data))
    assert_allclose(updated.iv_tests()["stat"], whole.iv_tests()["stat"])


def test_an_instrument_that_adds_up_to_endogenous_columns_keeps_all_its_levels(data):
    """As in Card's data, where experience is age less schooling."""
    data = data.assign(rest=data.z - data.d)
    fit = bh.ols("y ~ x | year | d + rest ~ z:g + v", data)
    spelt = bh.ols("y ~ x | year | d + rest ~ z + z:g + v", data)
    assert_allclose(fit.coef, spelt.coef)


def test_absorbed_slopes_equal_interactions(data):
    fit = bh.ols("y ~ x | g[w] | d ~ z + v", data, vcov="HC1")
    full = bh.ols("y ~ x + g * w | d ~ z + v", data, vcov="HC1")
    assert_allclose(fit.se["d"], full.se["d"])
    assert_allclose(fit.predict(data.drop(columns=["z", "v"])), full.fitted())
    assert_allclose(fit.first_stage["d"].fitted(), full.first_stage["d"].fitted())


def test_driscoll_kraay_errors_are_those_of_the_fitted_second_stage(data):
    """With y - b (d - fitted d) as its response, least squares has the same residuals."""
    panel = data.assign(t=data.groupby("firm").cumcount())
    options = {"time": "t", "unit": "firm", "vcov": bh.driscoll_kraay(1)}
    fit = bh.ols("y ~ x | g | d ~ z + v", panel, **options)
    fitted = fit.first_stage["d"].fitted()
    second = panel.assign(d=fitted, y=panel.y - fit.coef["d"] * (panel.d - fitted))
    assert_allclose(fit.se, bh.ols("y ~ x + d | g", second, **options).se)
