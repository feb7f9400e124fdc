import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from inference.dense import FORMULA, close, matrix, peer, pieces, repeated, sse
from statsmodels.stats import diagnostic, stattools

import betahat as bh

MEASURES = ["leverage", "std_resid", "student_resid", "cooks_d", "dffits"]
UNORDERED = ["breusch_pagan", "white", "reset", "jarque_bera"]
TESTS = [*UNORDERED, "durbin_watson", "breusch_godfrey"]


def statistics(fit, names=TESTS):
    return [getattr(fit.diagnostics, name)().stat for name in names]


@pytest.mark.parametrize("formula", [FORMULA, "price ~ 0 + area + age"])
def test_influence_matches_refits_without_each_row(houses, formula):
    fit, root = bh.ols(formula, houses, weights="w"), np.sqrt(houses.w.to_numpy())
    X, y = matrix(houses, fit.names) * root[:, None], houses.price.to_numpy() * root
    (n, k), inverse, measures, shifts, errors = X.shape, np.linalg.inv(X.T @ X), [], [], []
    for i, x in enumerate(X):
        coef, [rest], *_ = np.linalg.lstsq(np.delete(X, i, 0), np.delete(y, i))
        hat, shift, s = x @ inverse @ x, fit.coef - coef, np.sqrt(rest / (n - k - 1))
        scaled, sigma = (y[i] - x @ fit.coef) / np.sqrt(1 - hat), fit.stats.sigma
        cook = np.sum((X @ shift) ** 2) / (k * sigma**2)
        measures.append([hat, scaled / sigma, scaled / s, cook, x @ shift / (s * np.sqrt(hat))])
        shifts.append(shift / (s * np.sqrt(inverse.diagonal())))
        errors.append(y[i] - x @ coef)
    close(fit.diagnostics.influence()[MEASURES], measures, 1e-7)
    close(fit.diagnostics.dfbetas(), shifts, 1e-7)
    close([fit.diagnostics.press(), fit.diagnostics.verdict.press], [np.sum(np.square(errors))] * 2)


def test_per_row_tables_name_the_rows_used(houses):
    houses.loc[[0, 7], "age"], houses.loc[9, "w"] = np.nan, 0
    houses.index = [f"h{i}" for i in range(120)]
    checks = bh.ols(FORMULA + " + I(2*age)", houses, weights="w").diagnostics
    used = np.delete(np.arange(120), [0, 7, 9])
    assert checks.influence().row.tolist() == used.tolist()
    assert checks.dfbetas().index.equals(houses.index[used])
    assert checks.dfbetas().columns[checks.dfbetas().isna().any()].tolist() == ["I(2*age)"]


def test_a_row_of_leverage_one_has_undefined_measures(houses):
    houses.loc[3, "town"] = "Bodø"
    checks = bh.ols("price ~ area + town", houses).diagnostics
    table = checks.influence()
    assert table.leverage[3] == 1
    assert table.isna().sum(axis=1).to_dict() == dict.fromkeys(range(120), 0) | {3: 4}
    assert np.isnan(checks.press())


@pytest.mark.filterwarnings("ignore:acorr_breusch_godfrey:FutureWarning")
def test_residual_tests_match_statsmodels(houses):
    fit = bh.ols(FORMULA, houses)
    other, checks = peer(fit, houses), fit.diagnostics
    e, X = other.resid, other.model.exog
    ols = sm.OLS(houses.price.to_numpy(), X).fit()
    powers = np.column_stack([X, (ols.fittedvalues / 1e3)[:, None] ** [2, 3]])
    for got, want in [
        (checks.breusch_pagan(), diagnostic.het_breuschpagan(e, X)),
        (checks.white(fitted=True), diagnostic.het_breuschpagan(e, np.vander(ols.fittedvalues, 3))),
        (checks.breusch_godfrey(4), diagnostic.acorr_breusch_godfrey(ols, 4)),
        (checks.jarque_bera(), stattools.jarque_bera(e)),
        (checks.reset(), sm.OLS(houses.price, powers).fit().compare_f_test(ols)),
    ]:
        close([got.stat, got.p], list(want)[:2], 1e-7)
    close(checks.durbin_watson().stat, stattools.durbin_watson(e))


@pytest.mark.parametrize("formula", [FORMULA, "price ~ 0 + area + age", "price ~ 0 + town + age"])
def test_weighted_tests_match_their_auxiliary_regressions(houses, formula):
    fit, root = bh.ols(formula, houses, weights="w"), np.sqrt(houses.w.to_numpy())
    X, e, checks = matrix(houses, fit.names), fit.residuals() * root, fit.diagnostics
    X = X / np.abs(X).max(axis=0)
    ones = np.column_stack([np.ones(120), X])
    products = (ones[:, :, None] * ones[:, None]).reshape(120, -1)
    for got, columns in (checks.breusch_pagan(), ones), (checks.white(), products):
        left, rank = sse(columns, e**2)
        close([got.stat, got.df], [120 * (1 - left / (120 * np.var(e**2))), rank - 1])
    powers = (fit.fitted()[:, None] / 1e3) ** [2, 3]
    left, rank = sse(np.column_stack([X, powers]) * root[:, None], e)
    close(checks.reset().stat, (e @ e - left) / 2 / (left / (120 - rank)), 1e-7)
    lags = [np.concatenate([np.zeros(lag), e[:-lag]]) for lag in (1, 2)]
    left, _ = sse(np.column_stack([X * root[:, None], *lags]), e)
    close(checks.breusch_godfrey(2).stat, 120 * (1 - left / (e @ e)))
    close(checks.jarque_bera().stat, stattools.jarque_bera(e)[0])


def test_chunks_missing_rows_and_other_responses_change_nothing(houses):
    houses.loc[[0, 3, 4, 60], "age"] = np.nan
    houses.loc[70, "price"] = 5000
    whole = bh.ols(FORMULA, houses.dropna(), weights="w")
    chunks = pieces(houses, 1, 3, 5, 6, 8, 61, 118)
    split = bh.ols(FORMULA.replace("price", "rent + price"), chunks, weights="w")["price"]
    close(statistics(split), statistics(whole))
    close(*(fit.diagnostics.breusch_godfrey(7).stat for fit in (split, whole)))
    close(*(fit.diagnostics.influence()[MEASURES] for fit in (split, whole)))
    assert split.diagnostics.verdict.passed == whole.diagnostics.verdict.passed
    assert {f.rows for f in split.diagnostics.verdict.findings if f.rows} == {(70,)}


def test_frequencies_are_repeated_rows(houses):
    counted = bh.ols(FORMULA, houses, weights="w", freq="f")
    listed = bh.ols(FORMULA, repeated(houses), weights="w")
    close(statistics(counted, UNORDERED), statistics(listed, UNORDERED))
    close(counted.diagnostics.press(), listed.diagnostics.press())
    each = counted.diagnostics.influence()[MEASURES].to_numpy().repeat(houses.f, axis=0)
    close(each, listed.diagnostics.influence()[MEASURES])
    with pytest.raises(bh.BetahatError, match="order"):
        counted.diagnostics.durbin_watson()


def test_results_do_not_depend_on_origins_or_a_polynomials_basis(houses):
    data = houses.assign(year=houses.age + 1930, price=houses.price.round(), area=houses.area // 1)
    plain = bh.ols("price ~ poly(age, 4) + area", data)
    far = data.assign(price=data.price + 1e11, area=data.area + 1e12)
    hard = bh.ols("price ~ poly(year, 4, raw=True) + area", far)
    close(statistics(hard), statistics(plain), 1e-8)
    close(*(fit.diagnostics.influence()[MEASURES] for fit in (hard, plain)))
    close(*(fit.diagnostics.vif().gvif for fit in (hard, plain)))


def test_the_compiled_kernels_agree():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(60_000, 2))
    y = X[:, 0] + rng.normal(size=60_000)
    fit, other = bh.ols_arrays(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    close(
        fit.diagnostics.white().stat, diagnostic.het_white(other.resid, other.model.exog)[0], 1e-7
    )
    close(fit.diagnostics.influence()["leverage"], other.get_influence().hat_matrix_diag)


def test_gvif_and_condition_numbers_follow_their_definitions(houses):
    fit = bh.ols("price ~ area + town + area:town + I(2*area)", houses)
    X = matrix(houses, [name for name in fit.names if name != "I(2*area)"])
    R, det = np.corrcoef(X[:, 1:].T), np.linalg.det

    def gvif(own):
        return det(R[np.ix_(own, own)]) * det(np.delete(np.delete(R, own, 0), own, 1)) / det(R)

    close(fit.diagnostics.vif().gvif, [gvif([0]), gvif([1, 2]), np.nan, gvif([3, 4])])
    close(fit.diagnostics.condition_number(), np.sqrt(np.linalg.cond(R)))
    close(fit.diagnostics.condition_number(standardised=False), np.linalg.cond(X))


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("I(0.1 * area + 0.3) ~ area", TESTS),
        ("price ~ 1", ["breusch_pagan", "white", "reset"]),
        ("price ~ town * kind", ["reset"]),
    ],
)
def test_undefined_tests_are_nan_with_a_reason(houses, formula, names):
    checks = bh.ols(formula, houses).diagnostics
    for name in names:
        result = getattr(checks, name)()
        assert np.isnan(result.stat)
        assert result.note in str(result) != ""
    assert str(checks)


def test_tests_refuse_what_they_cannot_do(houses):
    with pytest.raises(bh.BetahatError, match="only once"):
        bh.ols(FORMULA, iter(pieces(houses, 50))).diagnostics.influence()
    with pytest.raises(bh.BetahatError, match="whole number"):
        bh.ols(FORMULA, houses).diagnostics.breusch_godfrey(0)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 50))).add_prefix("x")
    with pytest.raises(bh.BetahatError, match="fitted=True"):
        bh.ols("x0 ~ .", wide).diagnostics.white()
