import numpy as np
import pytest
import statsmodels.formula.api as smf
from inference.dense import close, matrix, peer, repeated, sse
from statsmodels.stats.anova import anova_lm

import betahat as bh

CROSSED = "price ~ town * kind + area + area:kind"


def figures(table):
    return table[["df", "sum_sq", "f", "p"]].to_numpy(float)


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
@pytest.mark.parametrize("type", [2, 3])
def test_marginal_tests_match_statsmodels(houses, type, vcov):
    summed = CROSSED.replace("town", "C(town, Sum)").replace("kind", "C(kind, Sum)")
    robust = None if vcov == "iid" else vcov
    want = anova_lm(smf.ols(summed, houses).fit(), typ=type, robust=robust)
    want.index = [name.replace("C(", "").replace(", Sum)", "") for name in want.index]
    got = bh.ols(CROSSED, houses, vcov=vcov).anova(type)[:-1]
    want = want.loc[got.term.replace("kind:area", "area:kind")]
    close(got.f, want.F, 1e-7)
    close(got.df, want.df)


@pytest.mark.parametrize("vcov", ["iid", "HC1", bh.cluster("agent")])
def test_type_3_does_not_depend_on_the_contrasts(houses, vcov):
    other = "price ~ C(town, ref='Oslo') * C(kind, contrast='sum')"
    a, b = (bh.ols(f, houses, weights="w", vcov=vcov) for f in ("price ~ town * kind", other))
    close(figures(a.anova(3)), figures(b.anova(3)))


def test_sequential_sums_of_squares_add_up(houses):
    fit = bh.ols(CROSSED, houses, weights="w")
    table = fit.anova(1)
    close(table.sum_sq.sum(), fit.stats.sst)
    assert (table.term.iloc[-1], table.df.sum()) == ("Residuals", 119)


def test_robust_sequential_tests_are_wald_tests_of_the_same_hypotheses(houses):
    fit = bh.ols("price ~ area + town + age", houses, vcov="HC3")
    R, other = np.linalg.qr(matrix(houses, fit.names))[1], peer(fit, houses, cov_type="HC3")
    close(fit.anova(1).f[:3], [other.f_test(R[rows]).fvalue for rows in ([1], [2, 3], [4])])


@pytest.mark.parametrize("formula", ["town * kind + area", "area + age + both + town"])
def test_type_2_with_dropped_columns_matches_refits(houses, formula):
    data = houses[(houses.town != "Oslo") | (houses.kind != "house")]
    data = data.assign(both=data.area + 2 * (data.town == "Oslo"))
    fit = bh.ols(f"price ~ {formula}", data)
    assert np.isnan(fit.coef).any()

    def without(unwanted):
        sets = {n: {part.partition("[")[0] for part in n.split(":")} for n in fit.names}
        return sse(matrix(data, [n for n in fit.names if not unwanted(sets[n])]), data.price)

    for term, df, sum_sq, *_ in fit.anova(2)[:-1].itertuples(index=False):
        own = set(term.split(":"))
        (small, rank), (large, larger_rank) = without(own.__le__), without(own.__lt__)
        assert df == larger_rank - rank
        assert sum_sq == pytest.approx(small - large, 1e-8) if df else np.isnan(sum_sq)


def test_type_3_with_an_empty_cell_is_refused(houses):
    fit = bh.ols("price ~ town * kind", houses[(houses.town != "Oslo") | (houses.kind != "flat")])
    with pytest.raises(bh.BetahatError, match="type=2"):
        fit.anova(3)
    with pytest.raises(bh.BetahatError, match="1, 2 or 3"):
        fit.anova("II")


@pytest.mark.parametrize("type", [1, 2, 3])
def test_frequencies_and_several_responses_change_nothing(houses, type):
    both = bh.ols(CROSSED.replace("price", "rent + price"), houses, freq="f", vcov="HC1")
    want = bh.ols(CROSSED, repeated(houses), vcov="HC1").anova(type)
    close(figures(both["price"].anova(type)), figures(want))


def test_a_polynomials_test_does_not_depend_on_its_basis(houses):
    data = houses.assign(year=houses.age + 1930)
    formulas = (f"price ~ poly(year, 5{raw}) + area" for raw in ("", ", raw=True"))
    close(*(figures(bh.ols(formula, data).anova()) for formula in formulas), 1e-10)


def test_a_model_without_terms_has_only_residuals(houses):
    assert list(bh.ols("price ~ 1", houses).anova().term) == ["Residuals"]
