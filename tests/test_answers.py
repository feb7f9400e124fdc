"""Answers in plain units where they meet other features: new levels, files and reports."""

import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 120))
    g, h = rng.choice(["a", "b", "c"], 120, p=[0.5, 0.3, 0.2]), rng.choice(["u", "v"], 120)
    columns = {"x": x, "z": z, "g": g, "h": h, "block": np.arange(120) % 4}
    return pd.DataFrame(columns | {"d": z + noise, "y": x * (g == "b") + z - 3 * noise})


@pytest.mark.parametrize("rest", ["* x + h", "* h + x", "* x | h"])
def test_a_pool_that_no_fitted_row_was_in_predicts_the_average_level(data, rest):
    fit = bh.ols(f'y ~ C(g, min_count=2, missing="level") {rest}', data)
    new = pd.DataFrame({"g": ["new", None, "b"], "x": 2.0, "h": "u"})
    average = fit.predict(data.assign(x=2.0, h="u")).mean()
    assert_allclose(fit.predict(new), [average, average, fit.predict(new[2:])[0]])
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [True, True, False]
    with pytest.raises(bh.BetahatError, match="unseen="):  # h has no pool.
        fit.predict(new[:1].assign(h="new"))


def test_balanced_means_weight_absorbed_levels_equally_or_refuse(data):
    absorbed, dummies = (
        bh.ols(f"y ~ g + x {block}", data).marginal_means("g", balanced=True)
        for block in ("| block", "+ C(block)")
    )
    assert_allclose(absorbed[["estimate", "se"]], dummies[["estimate", "se"]])
    weighted = bh.ols("y ~ g | block", data.assign(w=data.block + 1), weights="w")
    for uneven in bh.ols("y ~ g | h", data), weighted:
        with pytest.raises(bh.BetahatError, match="absorbed levels equally"):
            uneven.marginal_means("g", balanced=True)


def test_the_command_writes_the_answers_that_it_was_asked_for(data, tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    data.to_csv("d.csv", index=False)
    asked = "--anova --contrasts g --test 'g[*]'"
    assert "NaN" not in run(f"fit 'y ~ g + x' d.csv {asked} -o fit.csv --save m.json")
    run(f"show m.json {asked} -o show.csv")
    expected = bh.ols("y ~ g + x", data).contrasts("g")
    for table in map(pd.read_csv, ("fit.csv", "show.csv")):
        assert list(table.table.unique()) == ["anova", "contrasts", "tests"]
        own = table[table.table == "contrasts"]
        assert list(own.contrast) == list(expected.contrast)
        assert_allclose(own[["estimate", "p"]], expected[["estimate", "p"]])
    with pytest.raises(bh.BetahatError, match=r"only as \.csv"):
        run(f"fit 'y ~ g' d.csv {asked} -o t.tex")


def test_a_report_on_instruments_tests_them_and_does_not_judge_the_fit(data, tmp_path):
    fit = bh.ols("y ~ x | d ~ z", data, vcov="HC1")
    assert fit.stats.r2 < 0
    fit.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "wu_hausman" in page
    assert "accounts for" not in page
    assert "Residuals against" not in page
    assert fit.plot().axes[0].get_title("left").startswith("Coefficients")


def test_a_plot_does_not_promise_intervals_that_it_lacks(data):
    fit = bh.ols("y ~ g * h | block", data, vcov=bh.cluster("block", kind="CR3"))
    assert fit.plot().axes[0].get_title("left") == "By g and h, no intervals"
