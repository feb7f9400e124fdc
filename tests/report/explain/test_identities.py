"""Each identity in the derivation, against brute force on the rows."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import betahat as bh


class Case:
    """Correlated columns in assorted units, their fit, and their figures by brute force."""

    def __init__(self, seed, p, weighted, intercept=True):
        rng = np.random.default_rng(seed)
        n = int(rng.integers(p + 5, 80))
        z = rng.normal(size=(n, p + 1)) + rng.normal(size=(n, 1)) * rng.normal(size=p + 1)
        self.data = (z + rng.normal(size=p + 1) * 2) * 10.0 ** rng.integers(-3, 4, p + 1)
        self.X, self.y = self.data[:, :-1], self.data[:, -1]
        self.w = rng.uniform(0.1, 4, n) if weighted else np.ones(n)
        weights = self.w if weighted else None
        self.fit = bh.ols_arrays(self.X, self.y, weights=weights, intercept=intercept)
        self.work = self.fit.explain()
        self.values, self.intercept = self.work.values, intercept
        self.mean = self.average(self.data)
        self.sd = self.spread(self.data)
        self.z = self.centred(self.data) / self.sd
        self.r = self.z.T * self.w @ self.z / self.w.sum()
        self.design = np.c_[np.ones((n, int(intercept))), self.X]
        self.coef = self.regress(self.design, self.y)
        self.slopes, self.fitted = self.coef[-p:], self.design @ self.coef

    def average(self, values):
        return np.average(values, axis=0, weights=self.w)

    def centred(self, values):
        return values - self.average(values) * self.intercept

    def spread(self, values):
        return np.sqrt(self.average(self.centred(values) ** 2))

    def regress(self, X, y):
        size = np.abs(X).max(axis=0)
        return np.linalg.lstsq(X / size * np.sqrt(self.w)[:, None], y * np.sqrt(self.w))[0] / size

    def simple(self, y, x):
        return self.regress(np.c_[np.ones((len(x), int(self.intercept))), x], y)[-1]

    def shown(self, step, name):
        value = self.values[step][name]
        return np.array(list(value.values())) if isinstance(value, dict) else value


def cases(p=st.integers(1, 9), intercept=st.booleans()):  # noqa: B008
    return st.builds(Case, st.integers(0, 10**6), p, st.booleans(), intercept)


def close(got, want):
    assert_allclose(got, want, rtol=1e-8, atol=1e-11 * np.abs(want).max())


@given(cases())
def test_correlations_are_mean_products_of_z_scores_with_divisor_n(case):
    close(case.shown("moments", "mean"), case.mean)
    close(case.shown("moments", "sd"), case.sd)
    close(case.shown("z_scores", "first_rows"), case.z[:5].T)
    close(case.shown("correlations", "with_response"), case.r[-1, :-1])
    close(case.shown("correlations", "among_predictors"), case.r[:-1, :-1])


@given(cases(st.just(1), st.just(True)))
def test_one_slope_is_r_times_the_ratio_of_sds_and_regresses_to_the_mean(case):
    r, (sd_x, sd_y), slope = case.r[0, 1], case.sd, case.shown("slopes", "slope")[0]
    close(slope, r * sd_y / sd_x)
    close(slope, np.cov(case.data.T, aweights=case.w, ddof=0)[0, 1] / sd_x**2)
    close(case.shown("intercept", "intercept") + slope * case.mean[0], case.mean[1])
    close(case.shown("sums_of_squares", "sse"), case.w.sum() * (1 - r**2) * sd_y**2)
    shown = case.values["regression_to_the_mean"]
    close((case.fit.fitted() - case.mean[1]) / sd_y, shown["r"] * case.z[:, 0])
    close(np.hypot(shown["sd_fitted"], shown["sd_residual"]), sd_y)


@given(cases(st.just(2)))
def test_two_slopes_follow_from_three_correlations(case):
    r12, ry1, ry2 = case.r[0, 1], case.r[2, 0], case.r[2, 1]
    close(case.shown("standardised", "b") * (1 - r12**2), [ry1 - ry2 * r12, ry2 - ry1 * r12])
    close(case.shown("fit", "r2"), (ry1**2 + ry2**2 - 2 * ry1 * ry2 * r12) / (1 - r12**2))


@given(cases(st.integers(2, 9)))
def test_slopes_solve_the_correlation_system_and_rescale(case):
    b = case.shown("standardised", "b")
    close(case.r[:-1, :-1] @ b, case.r[-1, :-1])
    close(b * case.sd[-1] / case.sd[:-1], case.slopes)
    close(case.shown("slopes", "slope"), case.slopes)
    close(case.shown("intercept", "intercept"), case.coef[0] * case.intercept)
    close(case.shown("fit", "r"), np.sqrt(b @ case.r[-1, :-1]))


@given(cases(st.integers(2, 5)))
def test_a_simple_slope_is_the_adjusted_one_plus_the_credit_taken_for_the_others(case):
    through = case.shown("adjustment", "through")
    simple = [case.simple(case.y, x) for x in case.X.T]
    close(case.shown("adjustment", "simple"), simple)
    close(case.shown("adjustment", "adjusted") + through.sum(axis=1), simple)
    close(through[0, 1], case.slopes[1] * case.simple(case.X[:, 1], case.X[:, 0]))


@given(cases())
def test_r_is_the_correlation_with_the_fitted_values_and_the_squares_add_up(case):
    r, squares = case.shown("fit", "r"), case.values["sums_of_squares"]
    sd_fitted, n = case.spread(case.fitted), len(case.y)
    close(r, case.average(case.centred(case.fitted) * case.z[:, -1]) / sd_fitted)
    close([r, case.shown("fit", "sd_fitted") / case.sd[-1]], sd_fitted / case.sd[-1])
    close(squares["sse"], case.w @ (case.y - case.fitted) ** 2)
    close([squares["sst"], squares["ssm"] + squares["sse"]], case.w @ case.centred(case.y) ** 2)
    close(squares["rmse"], np.sqrt(case.w.sum() / n * (1 - r**2)) * case.sd[-1])


@given(cases())
def test_the_matrix_form_gives_the_coefficients(case):
    shown = case.values["matrix"]
    assert_allclose(shown["xtx"], case.design.T * case.w @ case.design, rtol=1e-9)
    assert_allclose(shown["xty"][:, 0], case.design.T * case.w @ case.y, rtol=1e-9)
    assert_allclose(np.linalg.solve(shown["xtx"], shown["xty"]), shown["coef"], rtol=1e-7)
    assert (shown["coef"][:, 0] == np.asarray(case.fit.coef)).all()


@given(cases())
def test_measured_residuals_have_no_correlation_and_with_an_intercept_no_mean(case):
    measured = case.values["check"]
    assert np.abs(case.shown("check", "residual_corr")).max() < 1e-11
    mean = 0 if case.intercept else case.average(case.y - case.fitted)
    assert measured["residual_mean"] == pytest.approx(mean, abs=1e-11 * case.sd[-1])
    close(measured["fitted_corr"], case.fit.stats.r)
    close(measured["sd_fitted"], case.spread(case.fitted))


@given(cases())
def test_the_completed_square_is_the_error_of_any_other_slope(case):
    least, curvature = case.shown("minimum", "mse"), case.shown("minimum", "curvature")
    shift, height = case.sd[-1] / case.sd[0], case.sd[-1] * case.intercept
    other = case.fitted + shift * case.centred(case.X[:, 0]) + height
    close(least + curvature[0] * shift**2 + height**2, case.average((case.y - other) ** 2))


@given(cases())
def test_every_form_draws_the_triangle_of_y_its_fit_and_the_residual(case):
    shown = case.values["projection"]
    sides = {"y": case.y, "fitted": case.fitted, "residual": case.y - case.fitted}
    close(np.cos(np.radians(shown["angle"])), case.fit.stats.r)
    html = case.work.html()
    for picture in str(case.work), case.work.markdown(), html[html.index("<svg") :]:
        for name, column in sides.items():
            printed = re.search(rf"(?:  |>){name} (\d[-+.e\d]*)", picture)[1]
            assert float(printed) == pytest.approx(case.spread(column), rel=1e-3)
