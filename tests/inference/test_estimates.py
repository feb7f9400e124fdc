"""Expressions in the coefficients, patterns, and families of comparisons."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


@pytest.fixture
def fit(houses):
    return bh.ols("price ~ area + age + town * kind", houses, vcov="HC3")


@pytest.fixture
def events():
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(480), 12)
    treat = unit % 2
    y = rng.normal(size=480) + treat * (period > 4)
    return pd.DataFrame({"y": y, "unit": unit, "period": period + 1, "treat": treat})


def test_a_coefficient_is_estimated_as_the_summary_has_it(fit):
    table, expected = fit.estimate(fit.names, level=0.9), fit.table(level=0.9)
    assert list(table.term) == fit.names
    assert_allclose(table.iloc[:, 1:], expected.iloc[:, 1:7], rtol=1e-11)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("Intercept + 2*area - age/4 + 1", lambda c, a, b: c + 2 * a - b / 4 + 1),
        ("-area / (2*age)", lambda c, a, b: -a / (2 * b)),
        ("-age^2 * area**-1", lambda c, a, b: -(b**2) / a),
        ("100 * (exp(age) - 1)", lambda c, a, b: 100 * (np.exp(b) - 1)),
        ("log(area) * sqrt(Intercept) + 2^age", lambda c, a, b: np.log(a) * c**0.5 + 2**b),
    ],
)
def test_the_delta_method_uses_the_exact_gradient(fit, text, function):
    coef, vcov = np.asarray(fit.coef)[:3], np.asarray(fit.vcov)[:3, :3]
    gradient = np.array([function(*(coef + 1e-20j * step)).imag * 1e20 for step in np.eye(3)])
    row = fit.estimate(text).iloc[0]
    expected = function(*coef), np.sqrt(gradient @ vcov @ gradient)
    assert_allclose([row.estimate, row.se], expected, rtol=1e-11)


def test_baselines_are_zero(fit):
    assert fit.test("town[Oslo] = town[Bergen]") == fit.test("town[Oslo]")
    table = fit.estimate("town[Bergen]:kind[house], town[Oslo]:kind[flat], town[Bergen]")
    assert not table[["estimate", "se", "conf_lo", "conf_hi"]].to_numpy().any()


def test_patterns_pick_coefficients(fit):
    assert fit.test("town[*]") == fit.test("town[Oslo], town[Tromsø]")
    assert fit.test("town[*]:kind[*]") == fit.test(", ".join(fit.names[-2:]))
    assert fit.test("town[>Oslo] = 1") == fit.test("town[Tromsø] = 1")
    table = fit.estimate("town[*] + town[*]:kind[house]")
    assert table.term[0] == "town[Oslo] + town[Oslo]:kind[house]"
    assert table.equals(fit.estimate(list(table.term)))


@pytest.mark.parametrize("term", ["i(period, treat, ref=5)", "C(period, ref=5):treat"])
def test_an_event_study_tests_before_and_averages_after(events, term):
    fit = bh.ols(f"y ~ {term} | unit + period", events, vcov=bh.cluster("unit"))
    before = fit.test(", ".join(f"period[{t}]:treat" for t in range(1, 5)))
    assert fit.test("period[<5]:treat") == fit.test("period[1:5]:treat") == before
    total = " + ".join(f"period[{t}]:treat" for t in range(6, 13))
    table = fit.estimate(["mean(period[>5]:treat) - period[5]:treat", f"({total}) / 7"])
    assert_allclose(table.iloc[0, 1:].astype(float), table.iloc[1, 1:].astype(float), rtol=1e-12)


def test_a_dropped_coefficient_is_nan_unless_the_sum_is_estimable(houses):
    fit = bh.ols("price ~ area + age + I(area + age)", houses)
    table = fit.estimate("I(area + age), I(area + age)^2, area + I(area + age), log(-area)")
    assert_allclose(table.estimate, [np.nan, np.nan, fit.coef["area"], np.nan])
    assert "dropped" in table.note[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("area = age", "use test"),
        ("town[*] + area[*]", "no coefficient"),
        ("town[<Paris]", "not one of them"),
        ("area / 0", "divides by zero"),
        ("", "Expected a coefficient"),
        ([[1, 0]], "takes text"),
    ],
)
def test_refusals_name_the_cause(fit, text, words):
    with pytest.raises(bh.BetahatError, match=words):
        fit.estimate(text)


@pytest.mark.parametrize(("levels", "rows"), [(3, 4), (4, 9), (12, 14), (40, 300), (5, 20_000)])
def test_tukey_follows_the_studentised_range(levels, rows):
    rng, g = np.random.default_rng(0), np.arange(rows) % levels
    y = rng.normal(size=rows) + g * (10 / levels / rows) ** 0.5
    table = bh.ols("y ~ C(g)", pd.DataFrame({"g": g, "y": y})).contrasts("g", level=0.9)
    table, law = table[:: len(table) // 6 + 1], stats.studentized_range(levels, rows - levels)
    assert_allclose(table.p, law.sf(abs(table.t) * 2**0.5), rtol=1e-6, atol=1e-10)
    critical = ((table.conf_hi - table.estimate) / table.se).iloc[0]
    assert_allclose(law.cdf(critical * 2**0.5), 0.9, rtol=1e-8)


def test_each_group_is_a_family_of_its_own(fit):
    raw, holm = (fit.contrasts("town", by="kind", adjust=how) for how in ("none", "holm"))
    for kind in "flat", "house":
        expected = multipletests(raw.p[raw.kind == kind], method="holm")[1]
        assert_allclose(holm.p[holm.kind == kind], expected)
    against = fit.contrasts("town", by="kind", against="Oslo", adjust="none")
    assert list(against.contrast) == ["Bergen - Oslo", "Tromsø - Oslo"] * 2
    assert list(against.kind) == ["flat", "flat", "house", "house"]
    assert_allclose(against.estimate, raw.estimate[[0, 2, 3, 5]] * [-1, 1, -1, 1])


def many_fits(formula, data, mean, seed):
    """500 samples, fitted as the responses of one model."""
    noise = np.random.default_rng(seed).normal(size=(500, len(mean)))
    responses = {f"y{j}": mean + own for j, own in enumerate(noise)}
    return bh.ols(f"{' + '.join(responses)} ~ {formula}", data | responses)


def test_the_delta_method_covers():
    x = np.linspace(0, 6, 60)
    fits = many_fits("x + I(x**2)", {"x": x}, -((x - 4) ** 2), seed=1)
    peaks = [fit.estimate("-x / (2 * I(x**2))").row(0, named=True) for fit in fits]
    covered = sum(peak["conf_lo"] < 4 < peak["conf_hi"] for peak in peaks)
    assert stats.binomtest(covered, 500, 0.95).pvalue > 0.01


def test_tukeys_intervals_cover_together():
    g = np.arange(20) % 5
    truth = np.array([b - a for a in range(5) for b in range(a + 1, 5)])
    tables = [fit.contrasts("g", level=0.8) for fit in many_fits("C(g)", {"g": g}, g, seed=2)]
    covered = sum(((t["conf_lo"] < truth) & (t["conf_hi"] > truth)).all() for t in tables)
    assert stats.binomtest(covered, 500, 0.8).pvalue > 0.01


def test_the_command_line_asks_fits_and_saved_models(houses, tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    houses.to_csv("d.csv", index=False)
    asked = (
        "--anova --effects --means town:area --contrasts town --within kind --at area=50,99 "
        "--against Oslo --adjust holm --estimate 'area / Intercept' --test 'town[*]'"
    )
    answers = json.loads(
        run(f"fit 'price ~ area * town + kind' d.csv --save m.json --json {asked}")
    )
    fit, options = bh.load("m.json"), {"by": "kind", "at": {"area": [50, 99]}}
    expected = {
        "anova": fit.anova(),
        "effects": fit.marginal_effects(**options),
        "means": fit.marginal_means(["town", "area"], **options),
        "contrasts": fit.contrasts("town", against="Oslo", adjust="holm", **options),
        "estimates": fit.estimate("area / Intercept"),
    }
    for key, table in expected.items():
        assert answers[key] == [pytest.approx(row) for row in table.fill_nan(None).to_dicts()]
    assert answers["tests"][0]["p"] == pytest.approx(fit.test("town[*]").p)
    assert json.loads(run(f"show m.json --json {asked}")).keys() == answers.keys()
    assert "Tromsø - Oslo" in run(f"show m.json {asked}")
    several = json.loads(run("fit 'price + rent ~ area' d.csv --effects --json"))
    assert [row["response"] for row in several["effects"]] == ["price", "rent"]
    for unused in "--balanced", "--effects --by town", "--effects --at 3":
        with pytest.raises(bh.BetahatError):
            run(f"fit 'price ~ area' d.csv {unused}")
