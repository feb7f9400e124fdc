"""The plots of means, contrasts and event studies."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app


def marked(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def bounds(ax, axis=1):
    return np.array([s for own in marked(ax, "intervals") for s in own.get_segments()])[:, :, axis]


def without_rows(fit):
    return pickle.loads(pickle.dumps(fit))


def test_a_two_way_experiment_shows_its_cell_means_also_without_the_rows(houses):
    fit, peer = (
        bh.ols("price ~ kind * town", houses),
        smf.ols("price ~ kind * town", houses).fit(),
    )
    cells = houses.groupby(["kind", "town"]).price.mean()
    expected = peer.get_prediction(cells.reset_index()).conf_int(alpha=0.1)
    for [ax] in fit.plot(level=0.9).axes, without_rows(fit).plot(level=0.9).axes:
        assert [tick.get_text() for tick in ax.get_xticklabels()] == sorted(set(houses.town))
        assert_allclose(np.concatenate([line.get_ydata() for line in marked(ax, "means")]), cells)
        assert_allclose(bounds(ax), expected)


@pytest.mark.parametrize("formula", ["y ~ arm", "y ~ treated", "y ~ before + arm"])
def test_many_rows_do_not_hide_a_small_effect(formula):
    rng = np.random.default_rng(0)
    treated, (before, noise) = rng.integers(0, 2, 50_000), rng.normal(size=(2, 50_000))
    data = {"treated": treated, "arm": np.array(["a", "b"])[treated], "before": before}
    ax = bh.ols(formula, data | {"y": 0.05 * treated + noise}).plot().axes[-1]
    assert np.ptp(marked(ax, "means")[0].get_ydata()) > np.ptp(ax.get_ylim()) / 3


def test_a_spline_is_shown_as_the_average_prediction_over_its_range(houses):
    fit = bh.ols("price ~ ns(area, df=3) + age + town", houses, weights="w")
    for ax in fit.plot().axes[0], without_rows(fit).plot().axes[0]:
        x, y = ax.lines[0].get_data()
        assert_allclose(x[[0, -1]], [houses.area.min(), houses.area.max()])
        expected = [
            np.average(fit.predict(houses.assign(area=v)), weights=houses.w) for v in x[::40]
        ]
        assert_allclose(y[::40], expected)


def test_a_second_number_is_held_at_the_values_of_its_legend(houses):
    fit = bh.ols("price ~ area * age", houses)
    for options in (
        {"of": "area", "by": "age"},
        {"of": "area", "by": "age", "at": {"age": [1, 2, 3]}},
    ):
        [ax] = fit.plot(**options).axes
        ages = [float(text.get_text().split("=")[1]) for text in ax.get_legend().get_texts()]
        assert len(ages) == 3
        for line, age in zip(ax.lines, ages, strict=True):
            x, y = line.get_data()
            assert_allclose(y, fit.predict(pd.DataFrame({"area": x, "age": age})))


def test_by_averages_over_each_groups_own_rows(houses):
    fit = bh.ols("price ~ town + area", houses)
    [ax] = fit.plot(of="town", by="kind").axes
    for line, (_, own) in zip(marked(ax, "means"), houses.groupby("kind"), strict=True):
        expected = [fit.predict(own.assign(town=town)).mean() for town in sorted(set(houses.town))]
        assert_allclose(line.get_ydata(), expected)


def test_the_line_and_its_rows_both_leave_out_an_offset(houses):
    [ax] = bh.ols("price ~ area + offset(age)", houses).plot().axes
    x, y = ax.lines[0].get_data()
    assert_allclose(y, np.polyval(np.polyfit(houses.area, houses.price - houses.age, 1), x))


def test_contrasts_have_tukeys_intervals(houses):
    [ax] = bh.ols("price ~ town", houses).plot("contrasts").axes
    low, high = stats.tukey_hsd(*(p for _, p in houses.groupby("town").price)).confidence_interval()
    assert_allclose(
        bounds(ax, 0), np.c_[low[[1, 2, 2], [0, 0, 1]], high[[1, 2, 2], [0, 0, 1]]], 1e-6
    )


@pytest.mark.parametrize("references", ["[-1, -1000]", "-1"])
def test_an_event_study_shows_every_period_and_the_reference_at_zero(references):
    firm, year = np.repeat(np.arange(30), 40), np.tile(np.arange(40), 30)
    event = np.where(firm % 3, year - 18 - firm % 3, -1000)
    y = np.random.default_rng(0).normal(size=len(firm))
    data = {"firm": firm, "year": year, "event": event, "y": y}
    fit = bh.ols(f"y ~ i(event, ref={references}) | firm + year", data, vcov=bh.cluster("firm"))
    [ax] = without_rows(fit).plot().axes
    periods = [t for t in range(-20, 21) if t != -1]
    names = [f"event[{t}]" for t in periods]
    assert_allclose(marked(ax, "means")[0].get_data(), [periods, fit.coef[names]])
    assert_allclose(bounds(ax), fit.confint()[names])
    assert marked(ax, "reference")[0].get_xydata().tolist() == [[-1, 0]]
    assert ax.get_xlim()[0] > -25


def test_the_manuals_remedy_recovers_the_effects_that_staggered_adoption_distorts(
    tmp_path, monkeypatch
):
    page = (Path(__file__).parents[3] / "docs/event-studies.md").read_text("utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.M))
    monkeypatch.chdir(tmp_path)
    exec(code.replace("+ rng.normal(size=2000)", "+ 1e-9 * rng.normal(size=2000)"), names := {})
    effect, event = names["effect"], names["event"]
    truth = [effect[event == e].mean() for e in range(8)]
    assert_allclose(names["by_period"]["estimate"], truth, atol=1e-8)
    assert_allclose(names["overall"]["estimate"], effect[event >= 0].mean(), atol=1e-8)
    assert abs(names["pooled"].coef["event[-6]"]) > 0.5


def test_the_command_line_chooses_the_variables(galton, tmp_path):
    arguments = ["fit", "height ~ mother * gender + father", str(galton)]
    arguments += ["--plot", str(tmp_path / "a.svg"), "--plot-of", "mother", "--plot-by", "gender"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "By mother and gender" in (tmp_path / "a.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("means", {"of": "aera"}, "Did you mean 'area'"),
        ("means", {"of": ["area", "town"], "by": "kind"}, "one or two variables"),
        ("means", {"of": "town", "by": "agent"}, "colours tell only"),
        (None, {"of": "area", "level": 95}, "between 0 and 1"),
        ("event-study", {}, r"such as i\("),
    ],
)
def test_what_cannot_be_shown_is_refused_with_the_remedy(houses, kind, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("price ~ area + town + kind", houses).plot(kind, **options)


def test_without_the_rows_a_number_needs_its_values(houses):
    fit = without_rows(bh.ols("price ~ area + town", houses))
    with pytest.raises(bh.BetahatError, match="at="):
        fit.plot(of="area")
    [ax] = fit.plot(at={"area": [90, 50, 70]}).axes
    assert ax.lines[0].get_xdata().tolist() == [50, 70, 90]
