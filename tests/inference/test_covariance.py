import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from exact import digits, exact_fit, fractions
from numpy.testing import assert_allclose

import betahat as bh

FORMULA = "price ~ town + area + town:area + age"
KINDS = ["HC0", "HC1", "HC2", "HC3", bh.cluster("agent"), bh.cluster("agent", "age"), bh.hac(3)]


def pieces(frame, size):
    return [frame[start : start + size] for start in range(0, len(frame), size)]


def by_definition(X, residuals, inverse, kind, frame):
    """The covariance, in whatever arithmetic the arguments have."""
    n, k = X.shape
    influence = (X @ inverse) * residuals[:, None]
    if isinstance(kind, str):
        room = 1 - ((X @ inverse) * X).sum(axis=1)
        scale = {"HC0": 1, "HC1": n / (n - k), "HC2": 1 / room, "HC3": 1 / room**2}[kind]
        return ((influence.T * scale) @ influence).astype(float)
    influence = influence.astype(float)
    if kind == bh.hac(3):
        gap = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
        return influence.T @ (1 - gap / 4).clip(0) @ influence
    ids = [frame[name].to_numpy() for name in kind.columns]
    linked, clusters = np.any([i[:, None] == i for i in ids], 0), min(len(set(i)) for i in ids)
    return influence.T @ linked @ influence * clusters / (clusters - 1) * (n - 1) / (n - k)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", [FORMULA, "price ~ 0 + area + age"])
def test_covariances_follow_their_definitions_in_any_chunks(houses, kind, weights, formula):
    reference = smf.wls(formula, houses, weights=houses.w if weights else 1.0).fit()
    want = by_definition(
        reference.model.wexog,
        reference.wresid.to_numpy(),
        reference.normalized_cov_params.to_numpy(),
        kind,
        houses,
    )
    values, vectors = np.linalg.eigh(want)
    names = [name.replace("[T.", "[") for name in reference.params.index]
    for data in houses, pieces(houses, 2), pieces(houses, 50):
        fit = bh.ols(formula, data, weights=weights, vcov=kind)
        order = [fit.names.index(name) for name in names]
        repaired = vectors * values.clip(0) @ vectors.T
        assert_allclose(fit.vcov[np.ix_(order, order)], repaired, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS[:5] + KINDS[6:], ids=str)
@pytest.mark.parametrize("factor", [False, True])
def test_covariances_keep_their_digits_when_ill_conditioned(houses, kind, factor):
    data = houses[:40].assign(t=1.8e9 + houses.area, twin=houses.age + 1e-6 * houses.w)
    X = (
        data[["t", "age", "twin"]]
        .assign(house=1.0 * (data.kind == "house"))
        .to_numpy()[:, : 3 + factor]
    )
    exact, rows = exact_fit(X, data.price), fractions(np.column_stack([np.ones(40), X]))
    residuals = fractions(data.price) - rows @ exact.rational_coef
    want = np.sqrt(by_definition(rows, residuals, exact.inverse, kind, data).diagonal())
    fit = bh.ols("price ~ t + age + twin" + " + kind" * factor, data, vcov=kind)
    assert digits(fit.se, want) > 10


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_frequencies_missing_rows_and_dropped_columns_change_nothing(houses, kind):
    houses.loc[3, "f"], houses.loc[8, "area"] = 30, np.nan
    fit = bh.ols(
        "rent + price ~ town + area + I(2 * area)", houses, weights="w", freq="f", vcov=kind
    )
    repeated = houses.loc[houses.index.repeat(houses.f)].dropna()
    want = bh.ols("price ~ town + area", repeated, weights="w", vcov=kind)
    assert_allclose(fit["price"].se, [*want.se, np.nan], rtol=1e-9)
    assert_allclose(fit["price"].stats, want.stats, rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("HC3", {"cov_type": "HC3"}),
        (bh.cluster("agent"), {"cov_type": "cluster"}),
        (bh.hac(5), {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
    ],
    ids=str,
)
def test_large_fits_and_their_tests_match_statsmodels(houses, kind, options):
    rng = np.random.default_rng(0)
    data = pd.concat([houses] * 250, ignore_index=True)
    data = data.assign(price=rng.normal(size=len(data)), agent=rng.integers(0, 2000, len(data)))
    options = {"cov_kwds": {"groups": data.agent} if kind == bh.cluster("agent") else {}} | options
    reference = smf.ols("price ~ town + area + age", data).fit(use_t=True, **options)
    fit = bh.ols("price ~ town + area + age", data).with_vcov(kind)
    assert_allclose([*fit.se, *fit.p], [*reference.bse, *reference.pvalues], rtol=1e-7)
    assert_allclose([fit.stats.f, fit.stats.f_p], [reference.fvalue, reference.f_pvalue], rtol=1e-7)


def test_rows_without_a_cluster_id_go_whenever_the_clusters_are_named(houses):
    houses["agent"] = houses.agent.where(houses.index % 9 > 0)
    later = bh.ols(FORMULA, houses).with_vcov(bh.cluster("agent"))
    assert_allclose(later.se, bh.ols(FORMULA, houses.dropna(), vcov=bh.cluster("agent")).se)
    assert "only 15 clusters" in later.notes[-1]


def test_arrays_take_vectors_of_cluster_ids(houses):
    fit = bh.ols_arrays(
        houses.area.to_numpy(), houses.price.to_numpy(), vcov=bh.cluster(list(houses.town))
    )
    assert_allclose(fit.se, bh.ols("price ~ area", houses, vcov=bh.cluster("town")).se)


def test_what_cannot_be_computed_is_refused(houses):
    with pytest.raises(bh.BetahatError, match="only once"):
        bh.ols(FORMULA, iter(pieces(houses, 50)), vcov="HC1")
    with pytest.raises(bh.BetahatError, match="leverage of 1"):
        bh.ols("price ~ C(age)", houses, vcov="HC2")
    with pytest.raises(bh.BetahatError, match="two clusters"):
        bh.ols(FORMULA, houses.assign(agent=1), vcov=bh.cluster("agent"))


@pytest.mark.parametrize(
    ("noise", "right", "wrong"),
    [("clean", "iid", None), ("uneven", "HC3", "iid"), ("clustered", bh.cluster("g"), "HC3")],
    ids=str,
)
def test_95_percent_intervals_cover(noise, right, wrong):
    rng, g, hits = np.random.default_rng(1), np.arange(400) % 50, []
    for _ in range(20):
        x, e = rng.normal(size=400), rng.normal(size=(50, 400))
        if noise == "uneven":
            e *= np.abs(x)
        elif noise == "clustered":
            x, e = x + rng.normal(size=50)[g], e + rng.normal(size=(50, 50))[:, g]
        responses = {f"y{j}": 2 * x + errors for j, errors in enumerate(e)}
        fits = bh.ols(f"{' + '.join(responses)} ~ x", {"x": x, "g": g, **responses})
        intervals = [
            [f.confint()[1] for f in fits.with_vcov(kind)] for kind in (right, wrong or right)
        ]
        hits.append(np.prod(np.array(intervals) - 2, axis=2) < 0)
    covered, naive = np.mean(hits, axis=(0, 2))
    assert 0.93 <= covered <= 0.97  # three standard errors of 1,000 draws
    assert wrong is None or naive < 0.85


@pytest.mark.parametrize("kind", KINDS[:5] + KINDS[6:], ids=str)
@pytest.mark.parametrize("loud", [1e3, 1e9])
@pytest.mark.parametrize("intercept", [True, False])
def test_quiet_levels_keep_their_digits_beside_a_noisy_one(houses, kind, loud, intercept):
    data = houses[:45].assign(y=lambda d: d.rent * np.where(d.town == "Tromsø", loud, 1))
    levels = 1.0 * pd.get_dummies(data.town, drop_first=intercept).to_numpy()
    X = np.column_stack([levels, levels * data[["area"]].to_numpy()])
    X = np.column_stack([X[:, :2], data.area, X[:, 2:]]) if intercept else X
    exact = exact_fit(X, data.y, intercept=intercept)
    rows = fractions(np.column_stack([np.ones(45), X]) if intercept else X)
    residuals = fractions(data.y) - rows @ exact.rational_coef
    want = np.sqrt(by_definition(rows, residuals, exact.inverse, kind, data).diagonal())
    fit = bh.ols("y ~ town * area" if intercept else "y ~ 0 + town / area", data, vcov=kind)
    assert digits(fit.se, want) > 10


def test_errors_that_vanish_are_zero_and_not_rounding(houses):
    fit = bh.ols("price ~ town", houses, vcov=bh.cluster("town"))
    assert fit.se.tolist() == [0, 0, 0]
    assert np.isnan([*fit.p, fit.stats.f]).all()
    assert any("errors are 0" in note for note in fit.notes)


def test_the_repair_of_an_indefinite_matrix_does_not_depend_on_the_order_of_terms(houses):
    data, kind = houses.assign(area=houses.area * 1e9), bh.cluster("town", "kind")
    fit, other = (
        bh.ols(f"price ~ {r}", data, vcov=kind) for r in ("area + age + w", "w + age + area")
    )
    assert any("indefinite" in note for note in fit.notes)
    assert_allclose(fit.se, other.se[fit.names], rtol=1e-9)


@pytest.mark.parametrize("kind", ["HC1", "HC3", bh.cluster("id"), bh.hac(2)], ids=str)
def test_large_fits_need_no_numeric_predictor(kind):
    rng = np.random.default_rng(2)
    data = {"y": rng.normal(size=140_000), "b": rng.integers(0, 2, 140_000)}
    data["id"] = rng.integers(0, 3000, 140_000)
    assert_allclose(bh.ols("y ~ C(b)", data, vcov=kind).se, bh.ols("y ~ b", data, vcov=kind).se)
    assert bh.ols("y ~ 1", data, vcov=kind).se[0] == pytest.approx(140_000**-0.5, rel=0.05)
    if kind in ("HC1", bh.cluster("id")):
        assert bh.ols("y ~ 1 | b", [data, data], vcov=kind).names == []


@pytest.mark.parametrize("seed", range(5))
def test_an_indefinite_covariance_is_repaired_where_its_variances_cancel_to_zero(seed):
    """The mean of each year has no variance when the errors are clustered by firm and year."""
    rng = np.random.default_rng(seed)
    firm, year, y = rng.integers(0, 90, 300), rng.integers(0, 4, 300), rng.normal(size=300)
    fit = bh.ols(
        "y ~ 0 + C(year)", {"y": y, "firm": firm, "year": year}, vcov=bh.cluster("firm", "year")
    )
    dummies = np.eye(4)[year]
    shifts = dummies * fit.residuals()[:, None] / dummies.sum(axis=0)

    def one_way(ids):
        sums = (ids == np.unique(ids)[:, None]) @ shifts
        return sums.T @ sums

    raw = (one_way(firm) + one_way(year) - one_way(4 * firm + year)) * 4 / 3 * 299 / 296
    values, vectors = np.linalg.eigh(raw)
    np.testing.assert_allclose(fit.vcov, vectors * values.clip(0) @ vectors.T, rtol=1e-10)
