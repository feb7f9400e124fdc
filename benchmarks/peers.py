"""The peers' quickest ways to fit data in memory. Any of their libraries may be missing."""

import numpy as np
import polars as pl
from timing import Run


def estimator(model, X, y) -> Run:
    model.fit(X, y)
    return Run({"coef": [model.intercept_, *model.coef_]})


def scikit_learn(X, y) -> Run:
    from sklearn.linear_model import LinearRegression

    return estimator(LinearRegression(), X, y)


def intelex(X, y) -> Run:
    from sklearnex.linear_model import LinearRegression

    return estimator(LinearRegression(), X, y)


def statsmodels(design, y, **options) -> Run:
    from statsmodels.regression.linear_model import OLS

    fit = OLS(y, design).fit(**options)
    return Run({"coef": fit.params, "se": fit.bse})


def statsmodels_formula(formula, frame) -> Run:
    from statsmodels.formula.api import ols

    fit = ols(formula, frame).fit()
    return Run({"coef": fit.params, "se": fit.bse})


def statsmodels_influence(design, y) -> Run:
    """Only what it has in closed form: the other measures would refit once for each row."""
    from statsmodels.regression.linear_model import OLS

    influence = OLS(y, design).fit().get_influence()
    return Run({"leverage": influence.hat_matrix_diag, "cooks_d": influence.cooks_distance[0]})


def pyfixest(formula, frame, vcov, lsmr=False) -> Run:
    from pyfixest import LsmrDemeaner, feols

    options = {"copy_data": False, "store_data": False, "lean": True}
    fit = feols(formula, frame, vcov=vcov, demeaner=LsmrDemeaner() if lsmr else None, **options)
    return Run({"coef": fit.coef(), "se": fit.se()})


def _intercept_first(values) -> np.ndarray:
    return np.roll(values, 1, axis=-1)


def polars_ols(frame, predictors) -> Run:
    import polars_ols  # noqa: F401

    fit = pl.col("y").least_squares.ols(*predictors, add_intercept=True, mode="coefficients")
    return Run({"coef": _intercept_first(list(frame.select(fit).item().values()))})


def polars_ds(frame, predictors) -> Run:
    import polars_ds as pds

    frame = frame if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame)
    coef = frame.select(pds.lin_reg(*predictors, target="y", add_bias=True)).item()
    return Run({"coef": _intercept_first(coef)})


def polars_ds_hc3(frame, predictors) -> Run:
    import polars_ds as pds

    fit = pds.lin_reg_report(*predictors, target="y", add_bias=True, std_err="hc3")
    report = frame.select(fit.alias("report")).unnest("report")
    return Run({"coef": _intercept_first(report["beta"]), "se": _intercept_first(report["hc3_se"])})


def polars_ds_grouped(frame, predictors, key) -> Run:
    import polars_ds as pds

    fit = pds.lin_reg(*predictors, target="y", add_bias=True)
    coef = frame.group_by(key).agg(fit.alias("coef")).sort(key)["coef"]
    return Run({"last coef": _intercept_first(coef.tail(50).to_list())})


def polars_ds_rolling(frame, predictors, window) -> Run:
    import polars_ds as pds

    fit = pds.rolling_lin_reg(*predictors, target="y", add_bias=True, window_size=window)
    coef = frame.select(fit.alias("fit"))["fit"].struct.field("coeffs")
    return Run({"last coef": _intercept_first(coef.tail(50).to_list())})


def mllib(frame, predictors) -> Run:
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    rows = VectorAssembler(inputCols=predictors, outputCol="features").transform(frame)
    model = LinearRegression(labelCol="y", solver="normal").fit(rows)
    errors = _intercept_first(model.summary.coefficientStandardErrors)
    return Run({"coef": [model.intercept, *model.coefficients], "se": errors})
