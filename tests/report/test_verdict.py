import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh


def sample(fault=None, n=600, seed=0, size=1.0):
    rng = np.random.default_rng(seed)
    x, z, e = rng.normal(size=(3, n))
    g = rng.choice(["a", "b", "c"], n)
    if fault == "curvature":
        e += 0.3 * size * z**2
    elif fault == "uneven spread":
        e *= 1 + 0.35 * size * np.tanh(2 * x)
    elif fault == "serial correlation":
        e[1:] += 0.5 * size * e[:-1]
    elif fault == "non-normality":
        e = e + size * 3 * rng.exponential(size=n)
    elif fault == "outliers":
        e[17] = 9
    elif fault == "influence":
        x[17], e[17] = 25, -7
    elif fault == "leverage":
        g[17] = "d"
    elif fault == "collinearity":
        z = x + z / 10
    return {"x": x, "z": z, "g": g, "y": 5 * x + z / 5 + e}


def findings(data, **options):
    verdict = bh.ols("y ~ x + z + g", data, **options).diagnostics.verdict
    return {finding.check: finding for finding in verdict.findings}


@pytest.mark.parametrize(
    "fault", ["curvature", "uneven spread", "serial correlation", "non-normality", "collinearity"]
)
def test_each_fault_is_found(fault):
    assert fault in findings(sample(fault))


@pytest.mark.parametrize("fault", ["outliers", "influence", "leverage"])
def test_faulty_rows_are_named(fault):
    finding = findings(sample(fault))[fault]
    assert finding.rows == (17,)
    assert "row 17" in str(finding)


def test_a_curve_is_traced_to_its_predictor():
    assert "one in z" in findings(sample("curvature"))["curvature"].problem


def test_clean_data_seldom_raises_an_alarm():
    assert sum(bool(findings(sample(n=80, seed=seed))) for seed in range(50)) <= 4


@pytest.mark.parametrize(
    ("fault", "test"),
    [("uneven spread", "breusch_pagan"), ("serial correlation", "breusch_godfrey")],
)
def test_slight_departures_in_many_rows_pass(fault, test):
    checks = bh.ols("y ~ x + z + g", sample(fault, n=200_000, size=0.08)).diagnostics
    assert getattr(checks, test)().p < 1e-6
    assert not checks.verdict.findings


def test_advice_takes_account_of_what_was_done():
    data = sample("uneven spread")
    assert "HC3" in findings(data)["uneven spread"].advice
    assert "HC3" not in findings(data, vcov="HC3")["uneven spread"].advice
    assert not findings(data | {"w": (1 + 0.35 * np.tanh(2 * data["x"])) ** -2}, weights="w")


def test_a_factor_of_pairs_is_not_serial_correlation():
    assert "serial correlation" not in findings(
        sample(n=200) | {"g": [f"p{i // 2}" for i in range(200)]}
    )


def test_without_rows_the_verdict_says_what_it_could_not_check():
    checks = bh.ols("y ~ x + z", iter([sample("collinearity")])).diagnostics
    assert [finding.check for finding in checks.verdict.findings] == ["collinearity"]
    assert "only once" in " ".join(str(checks).split())


def test_names_stay_text_in_every_form():
    data = sample("collinearity")
    checks = bh.ols("y ~ x + `<b>\x1b`", data | {"<b>\x1b": data["z"]}).diagnostics
    assert "<b>\\x1b" in str(checks)
    assert "&lt;b&gt;" in checks._repr_html_()
    assert json.loads(json.dumps(checks.to_dict(), allow_nan=False))["findings"]


def skewed(n=500):
    """A positive response whose logarithm is a line with normal noise."""
    x, e = np.random.default_rng(1).normal(size=(2, n))
    return {"x": x, "y": np.exp(0.5 * x + 0.6 * e)}


def advice(formula, data):
    return " ".join(f.advice for f in bh.ols(formula, data).diagnostics.verdict.findings)


def test_skewness_is_that_of_all_the_residuals():
    fit = bh.ols("y ~ x", skewed())
    found = {finding.check: finding for finding in fit.diagnostics.verdict.findings}
    assert "outliers" in found
    assert f"skewness {stats.skew(fit.residuals()):.1f}," in found["non-normality"].problem


def test_normality_is_not_cleared_beside_a_gross_outlier():
    verdict = bh.ols("y ~ x + z + g", sample("outliers")).diagnostics.verdict
    assert "non-normality" not in verdict.passed
    assert "only because of the outliers" in " ".join(verdict.remarks)


def test_a_logarithm_is_advised_only_where_it_can_be_taken_and_can_help():
    x, y = skewed().values()
    assert "logarithm of the response" in advice("y ~ x", {"x": x, "y": y})
    for response, column in [
        ("y", y - 1),
        ("y", np.where(y > 0.5, y, 0)),
        ("y", y > 3),
        ("y", 1 + (y > 3)),
        ("log(y)", np.exp(y)),
        ("log_y", y),
    ]:
        given = advice(f"{response} ~ x", {"x": x, "y": column, "log_y": column})
        assert given
        assert "logarithm" not in given


def test_the_advised_covariance_is_one_that_the_fit_accepts():
    data = sample("uneven spread")
    data["g"][17] = "d"
    assert "vcov='HC1'" in findings(data)["uneven spread"].advice
    assert "HC3" not in findings(data)["uneven spread"].advice


def test_collinearity_is_not_cleared_for_terms_that_were_passed_over():
    verdict = bh.ols("y ~ x * z", sample("collinearity")).diagnostics.verdict
    assert "collinearity" not in verdict.passed


def test_a_row_of_a_file_has_one_name_in_the_verdict_and_the_plots(tmp_path):
    pl.DataFrame(sample("outliers")).write_csv(tmp_path / "d.csv")
    fit = bh.ols("y ~ x + z + g", tmp_path / "d.csv")
    [finding] = fit.diagnostics.verdict.findings
    assert f"{fit.plot('residuals').axes[0].texts[0].get_text()} (" in finding.problem
    assert "line 19 of" in finding.problem


def test_serial_correlation_is_not_judged_in_an_order_that_changes():
    rows = pl.LazyFrame(sample()).sort(pl.int_range(pl.len()).shuffle())
    verdict = bh.ols("y ~ x + z", rows).diagnostics.verdict
    assert "serial correlation" not in [*verdict.passed, *(f.check for f in verdict.findings)]
    assert "another order" in " ".join(verdict.remarks)
