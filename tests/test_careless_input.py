"""Arguments of the wrong kind are refused or understood, and users' text stays text."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh

FORMULA = "y ~ x + z + g"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "y", "z"])
    return numbers.assign(g=rng.choice(["a", "b", "c"], 60), firm=np.arange(60) // 6)


@pytest.fixture(scope="module")
def fit(rows):
    return bh.ols(FORMULA, rows, cluster="firm")


def test_an_instrumented_column_cannot_put_markup_in_the_summary(rows, tmp_path):
    name = "<img src=a>\x1b[2J"
    fit = bh.ols(f"y ~ g | `{name}` ~ z", rows.rename(columns={"x": name}))
    fit.report(tmp_path / "report.html")
    assert "First-stage F for <img src=a>\\x1b[2J" in str(fit)
    for page in fit._repr_html_(), (tmp_path / "report.html").read_text(encoding="utf-8"):
        assert "First-stage F for &lt;img" in page
        assert "<img src=a>" not in page
        assert "\x1b" not in page


@pytest.mark.parametrize("wrong", ["no", ["min"], np.ones(2), 2.5])
def test_an_option_with_few_choices_refuses_anything_else(fit, rows, wrong):
    calls = [
        ("balanced", fit.marginal_means, ["g"]),
        ("balanced", fit.contrasts, ["g"]),
        ("adjust", fit.contrasts, ["g"]),
        ("unseen", fit.predict, [rows]),
        ("scale", fit.score, [rows]),
        ("weights", fit.wild_bootstrap, ["x"]),
        ("rule", bh.lasso, [FORMULA, rows]),
        ("method", bh.select, [FORMULA, rows]),
        ("similar_levels", bh.file, ["a.csv"]),
    ]
    for option, function, arguments in calls:
        with pytest.raises(bh.BetahatError, match=f"{option}= is .* or "):
            function(*arguments, **{option: wrong})


@pytest.mark.parametrize("by", [0, np.nan, [None], [["g"]]])
def test_by_must_name_columns(fit, by):
    with pytest.raises(bh.BetahatError, match="no column"):
        fit.marginal_effects(by=by)


def test_lists_may_be_of_any_kind(fit, rows):
    means = fit.marginal_means("x", at={"x": (value for value in (1, 2))})
    assert means["x"].tolist() == [1, 2]
    assert bh.select(FORMULA, rows, keep=pd.Index(["x", "z"])).table()["size"].min() == 2
    assert bh.select(FORMULA, rows, keep=None).table()["size"].min() == 0
    assert bh.file("a.csv", na=np.int64(-99)) == bh.file("a.csv", na=-99)
    with pytest.raises(bh.BetahatError, match="over 100,000 values"):
        fit.marginal_means("x", at={"x": range(10**12)})


def test_stars_take_any_truth_value(fit):
    for truth, others in (True, (1, np.True_)), (False, (0, np.False_, None)):
        for other in others:
            assert str(bh.compare([fit], stars=other)) == str(bh.compare([fit], stars=truth))


def test_scoring_refuses_values_whose_squares_overflow(fit, rows):
    with pytest.raises(bh.BetahatError, match="Rescale"):
        fit.score(rows.assign(x=rows["x"] * 1e150))


def test_a_column_in_place_of_its_name_is_refused(fit, rows):
    with pytest.raises(bh.BetahatError, match="names a column"):
        bh.rolling("y ~ x", rows, 10, on="z", unit=rows["firm"])
    with pytest.raises(bh.BetahatError, match="no column"):
        fit.plot("contrasts", by=rows["firm"])
