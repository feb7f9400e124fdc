"""Robust errors, ANOVA, intervals and diagnostics. Every timing includes the fit."""

from functools import cache, partial

import numpy as np
from timing import Race

import betahat as bh

MILLION = 1_000_000
FACTOR = "y ~ x1 + x2 + x3 + x4 + x5 + g"
TEN = "y ~ " + " + ".join(f"x{j}" for j in range(1, 11))


@cache
def arrays(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ np.linspace(1, 2, columns) + rng.normal(size=rows) * (1 + np.abs(X[:, 0]))


@cache
def frame(rows, columns, levels=50):
    import pandas as pd

    (X, y), rng = arrays(rows, columns), np.random.default_rng(1)
    data = pd.DataFrame({f"x{j + 1}": X[:, j] for j in range(columns)})
    return data.assign(
        y=y,
        g=np.array([f"g{j:02}" for j in range(levels)])[rng.integers(levels, size=rows)],
        firm=rng.integers(max(rows // 100, 30), size=rows),
        year=rng.integers(40, size=rows),
    )


@cache
def polars_frame(rows, columns):
    import polars as pl

    return pl.from_pandas(frame(rows, columns))


@cache
def with_constant(rows):
    X, y = arrays(rows, 10)
    return y, np.column_stack([np.ones(rows), X])


def statsmodels_fit(rows, **options):
    from statsmodels.regression.linear_model import OLS

    return OLS(*with_constant(rows)).fit(**options)


def statsmodels_formula(formula, data):
    from statsmodels.formula.api import ols

    return ols(formula, data)


def pyfixest_se(formula, data, vcov):
    import pyfixest

    correction = pyfixest.ssc(k_adj=vcov != "HC3")  # by default it scales HC3 by n/(n-k) too
    return pyfixest.feols(formula, data, vcov=vcov, ssc=correction).se()


def polars_ds_se(rows, kind):
    import polars_ds

    names = [f"x{j}" for j in range(1, 11)]
    report = polars_ds.lin_reg_report(*names, target="y", add_bias=True, std_err=kind)
    table = polars_frame(rows, 10).select(report.alias("report")).unnest("report")
    return np.roll(table[f"{kind}_se"], 1)


def polars_ds_residuals(rows):
    import polars_ds

    names = [f"x{j}" for j in range(1, 11)]
    fit = polars_ds.lin_reg(*names, target="y", add_bias=True, return_pred=True)
    return polars_frame(rows, 10).select(fit.alias("fit")).unnest("fit")["resid"]


def ours(rows):
    return bh.ols_arrays(*arrays(rows, 10))


def our_se(rows, vcov):
    return bh.ols_arrays(*arrays(rows, 10), vcov=vcov).se


def our_clustered_se(rows, names):
    return our_se(rows, bh.cluster(*(frame(rows, 10)[name].to_numpy() for name in names)))


def covariances(rows, size, goal):
    for kind in "HC1", "HC3":
        peers = {
            "statsmodels": lambda kind=kind: statsmodels_fit(rows, cov_type=kind).bse,
            "pyfixest": lambda kind=kind: pyfixest_se(TEN, frame(rows, 10), kind),
            "polars-ds": partial(polars_ds_se, rows, kind.lower()),
        }
        yield Race(f"{kind}, {size}", partial(our_se, rows, kind), peers, goal[kind])

    def clustered(*names):
        groups = frame(rows, 10)[list(names)].to_numpy().squeeze()
        return statsmodels_fit(rows, cov_type="cluster", cov_kwds={"groups": groups}).bse

    for names in ("firm",), ("firm", "year"):
        vcov = {"CRV1": "+".join(names)}
        peers = {
            "statsmodels": partial(clustered, *names),
            "pyfixest": lambda vcov=vcov: pyfixest_se(TEN, frame(rows, 10), vcov),
        }
        # Two-way small-sample factors differ between the libraries.
        name, rtol = f"clustered by {' and '.join(names)}, {size}", 0.03 if names[1:] else 1e-6
        yield Race(name, partial(our_clustered_se, rows, names), peers, goal["cluster"], rtol)
    yield Race(
        f"HAC with 8 lags, {size}",
        partial(our_se, rows, bh.hac(8)),
        {"statsmodels": lambda: statsmodels_fit(rows, cov_type="HAC", cov_kwds={"maxlags": 8}).bse},
    )


def diagnostics(rows, size, goal):
    def influence():
        """Only what statsmodels has in closed form: the rest would refit once for each row."""
        measures = statsmodels_fit(rows).get_influence()
        return [
            measures.hat_matrix_diag,
            measures.resid_studentized_internal,
            measures.cooks_distance,
        ][0]

    def intervals():
        table = statsmodels_fit(rows).get_prediction(with_constant(rows)[1]).summary_frame()
        return table["obs_ci_upper"]

    def vif():
        from statsmodels.stats.outliers_influence import variance_inflation_factor

        return [variance_inflation_factor(with_constant(rows)[1], j) for j in range(1, 11)]

    def peer_test(name):
        from statsmodels.stats import diagnostic, stattools

        fit = statsmodels_fit(rows)
        return {
            "breusch_pagan": lambda: diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[0],
            "white": lambda: diagnostic.het_white(fit.resid, fit.model.exog)[0],
            "breusch_godfrey": lambda: diagnostic.acorr_breusch_godfrey(fit, 1)[0],
            "reset": lambda: diagnostic.linear_reset(fit, 3, use_f=True).fvalue,
            "durbin_watson": lambda: stattools.durbin_watson(fit.resid),
            "jarque_bera": lambda: stattools.jarque_bera(fit.resid)[0],
        }[name]()

    yield Race(
        f"residuals, {size}",
        lambda: ours(rows).residuals(),
        {
            "statsmodels": lambda: statsmodels_fit(rows).resid,
            "polars-ds": partial(polars_ds_residuals, rows),
        },
    )
    yield Race(
        f"influence table, {size}",
        lambda: ours(rows).diagnostics.influence()["leverage"],
        {"statsmodels": influence},
        goal,
    )
    yield Race(
        f"prediction intervals, {size}",
        lambda: ours(rows).predict_interval(arrays(rows, 10)[0])["pred_hi"],
        {"statsmodels": intervals},
    )
    yield Race(f"VIF, {size}", lambda: ours(rows).diagnostics.vif()["gvif"], {"statsmodels": vif})
    for name in (
        "breusch_pagan",
        "white",
        "breusch_godfrey",
        "reset",
        "durbin_watson",
        "jarque_bera",
    ):
        yield Race(
            f"{name}, {size}",
            lambda name=name: getattr(ours(rows).diagnostics, name)().stat,
            {"statsmodels": partial(peer_test, name)},
        )


def peer_dfbetas():
    return statsmodels_fit(1000).get_influence().dfbetas


def anova(rows, size):
    formula = "y ~ g * x1 + x2"

    def peer(type):
        from statsmodels.stats.anova import anova_lm

        fit = statsmodels_formula(formula.replace("g", "C(g, Sum)"), frame(rows, 5, 10)).fit()
        return np.sort(anova_lm(fit, typ=type)["sum_sq"].drop("Intercept", errors="ignore"))

    for type in 2, 3:
        yield Race(
            f"ANOVA type {type}, {size}",
            lambda type=type: np.sort(bh.ols(formula, frame(rows, 5, 10)).anova(type)["sum_sq"]),
            {"statsmodels": partial(peer, type)},
        )


def races():
    yield Race(
        "HC1, 2M x 5 and a 50-level factor, pandas",
        lambda: bh.ols(FACTOR, frame(2 * MILLION, 5), vcov="HC1").se,
        {"pyfixest": lambda: pyfixest_se(FACTOR, frame(2 * MILLION, 5), "HC1")},
        goal=10,
    )
    yield from covariances(MILLION, "1M x 10", {"HC1": 2, "HC3": 3, "cluster": 3})
    yield from diagnostics(MILLION, "1M x 10", goal=3)
    yield from anova(MILLION, "1M rows")
    for rows in 100_000, 10_000:
        yield from covariances(rows, f"{rows:,} x 10", {"HC1": 2, "HC3": 2, "cluster": 2})
        yield from diagnostics(rows, f"{rows:,} x 10", goal=2)
    yield from covariances(1000, "1,000 x 10", {"HC1": 2, "HC3": 2, "cluster": 2})
    yield from diagnostics(1000, "1,000 x 10", goal=2)
    yield from anova(1000, "1,000 rows")
    yield Race(
        "DFBETAS, 1,000 x 10",
        lambda: ours(1000).diagnostics.dfbetas(),
        {"statsmodels": peer_dfbetas},
    )
