import io
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

FORMULA = "price ~ area + age + town"
KINDS = (
    "line steps regression-to-mean observed residuals predictors qq scale-location leverage "
    "added-variable coefficients means contrasts event-study"
)


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def marked(ax, gid):
    return next(artist for artist in ax.get_children() if artist.get_gid() == gid)


def words(figure):
    """The text that a viewer of the figure sees."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [node.text for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


@pytest.fixture
def pair(houses):
    """A weighted fit with a factor, and the same by statsmodels."""
    return bh.ols(FORMULA, houses, weights="w"), smf.wls(FORMULA, houses, weights=houses.w).fit()


@pytest.fixture
def hat(pair):
    """The leverages and the standardised residuals of `pair`."""
    peer = pair[1]
    h = (np.linalg.qr(peer.model.wexog)[0] ** 2).sum(axis=1)
    return h, np.asarray(peer.wresid) / np.sqrt(peer.scale * (1 - h))


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_the_line_its_band_and_segments_are_those_of_the_fit(houses, vcov):
    fit = bh.ols("price ~ log(area)", houses, vcov=vcov)
    peer = smf.ols("price ~ np.log(area)", houses)
    peer = peer.fit(cov_type=vcov.replace("iid", "nonrobust"), use_t=True)
    [ax] = fit.plot(level=0.9).axes
    close(points(ax), [houses.area, houses.price])
    x, y = ax.lines[0].get_data()
    close(y, peer.predict(pd.DataFrame({"area": x})))
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    bounds = peer.get_prediction(pd.DataFrame({"area": x})).conf_int(alpha=0.1)
    close(np.abs(bounds - y[:, None]).min(axis=1), 0)
    close([end[1] - start[1] for start, end in marked(ax, "residuals").get_segments()], peer.resid)


def test_each_level_gets_its_own_line_over_its_own_range(houses):
    fit = bh.ols("price ~ area * town", houses)
    [ax] = fit.plot().axes
    for line, name in zip(ax.lines, ax.get_legend().get_texts(), strict=True):
        own = houses[houses.town == name.get_text()]
        x, y = line.get_xydata()[np.isfinite(line.get_ydata())].T
        close(x[[0, -1]], [own.area.min(), own.area.max()])
        close(y, np.polyval(np.polyfit(own.area, own.price, 1), x))


def test_a_lone_factor_shows_its_means(houses):
    [ax] = bh.ols("price ~ town", houses).plot().axes
    means = houses.groupby("town").price.mean()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list(means.index)
    close(marked(ax, "means").get_ydata(), means)


def test_the_three_steps_take_out_the_slope_and_then_the_mean(houses):
    axes = bh.ols("price ~ area", houses).plot("steps").axes
    slope, intercept = np.polyfit(houses.area, houses.price, 1)
    flat = houses.price - slope * houses.area
    for ax, y in zip(axes, (houses.price, flat, flat - intercept), strict=True):
        close(points(ax), [houses.area, y])
        close(np.ptp(ax.get_ylim()), np.ptp(axes[0].get_ylim()))


@pytest.mark.parametrize("formula", ["price ~ I(-area)", FORMULA])
def test_in_z_units_the_regression_line_has_slope_r(houses, formula):
    fit = bh.ols(formula, houses)
    [ax] = fit.plot("regression-to-mean").axes
    x = fit.fitted() if formula == FORMULA else -houses.area
    close(points(ax), [stats.zscore(x), stats.zscore(houses.price)])
    r = np.corrcoef(x, houses.price)[0, 1]
    close([line.get_ydata()[1] / line.get_xdata()[1] for line in ax.lines[:2]], [r, np.sign(r)])


def test_the_diagnostic_plots_show_the_weighted_residuals(houses, pair, hat):
    (fit, peer), (h, standardised) = pair, hat
    residuals, qq, scale, leverage = fit.plot("diagnostics").axes
    close(points(residuals), [peer.fittedvalues, peer.wresid])
    close(points(qq), [stats.norm.ppf((np.arange(120) + 0.5) / 120), np.sort(standardised)])
    close(points(scale), [peer.fittedvalues, np.sqrt(abs(standardised))])
    close(points(leverage), [h, standardised])
    close(points(fit.plot().axes[0]), [peer.fittedvalues, houses.price])
    area, age, town = fit.plot("predictors").axes
    close([points(area), points(age)], [[houses.area, peer.wresid], [houses.age, peer.wresid]])
    close(points(town)[0].round(), pd.factorize(houses.town, sort=True)[0])


def test_cooks_contours_are_level_curves_and_the_farthest_rows_are_named(pair, hat):
    [ax] = pair[0].plot("leverage").axes
    for line, name in zip(ax.lines[1:], ax.get_legend().get_texts(), strict=True):
        h, r = line.get_xydata()[np.isfinite(line.get_ydata())].T
        close(r**2 * h / (5 * (1 - h)), float(name.get_text().split()[-1]))
    h, r = hat
    farthest = np.argsort(-(r**2) * h / (1 - h))[:3]
    assert [text.get_text() for text in ax.texts] == [f"row {row}" for row in farthest]


def test_added_variable_plots_show_what_the_other_columns_leave(houses, pair):
    fit, peer = pair
    names = [name.replace("T.", "") for name in peer.model.exog_names]
    for ax, name in zip(fit.plot("added-variable").axes, fit.names[1:], strict=True):
        j, root = names.index(name), np.sqrt(houses.w.to_numpy())[:, None]
        others = np.delete(peer.model.exog, j, axis=1)
        both = np.column_stack([peer.model.exog[:, j], houses.price])
        close(points(ax).T, both - others @ np.linalg.lstsq(others * root, both * root)[0])


def test_coefficient_intervals_are_confint_also_without_the_rows(houses):
    fit = bh.ols(FORMULA, iter([houses]))
    [ax] = fit.plot(level=0.8).axes
    close(np.array(marked(ax, "intervals").get_segments())[:, :, 0], fit.confint(0.8)[1:])
    [ax] = fit.plot("coefficients", terms="age", standardised=True).axes
    expected = fit.confint()[2] * houses.age.std() / houses.price.std()
    close(marked(ax, "intervals").get_segments()[0][:, 0], expected)
    with pytest.raises(bh.BetahatError, match="read only once"):
        fit.plot("residuals")


def test_standardised_intervals_with_absorbed_effects_keep_each_slopes_t(houses):
    houses["price"] += 1000 * (houses.town == "Oslo")
    fit = bh.ols("price ~ area + age | town", houses)
    [ax] = fit.plot("coefficients", standardised=True).axes
    expected = fit.confint() * (fit.std_coef / fit.coef)[:, None]
    close(np.array(marked(ax, "intervals").get_segments())[:, :, 0], expected)


def test_rows_keep_their_input_numbers_across_tables_and_gaps(houses):
    houses.loc[[3, 70], "area"], houses.loc[101, "price"] = np.nan, 1e4
    [ax] = bh.ols(FORMULA, [houses[:50], houses[50:]]).plot("residuals").axes
    assert points(ax).shape == (2, 118)
    assert ax.texts[0].get_text() == "row 101"


def test_frequencies_place_a_row_amid_its_repeats_in_the_qq_plot(houses):
    once = bh.ols(FORMULA, houses, freq="f").plot("qq").axes[0]
    repeated = bh.ols(FORMULA, houses.loc[houses.index.repeat(houses.f)]).plot("qq").axes[0]
    x, y = points(repeated)
    expected = pd.Series(stats.norm.cdf(x)).groupby(y.round(9)).mean()
    close(points(once), [stats.norm.ppf(expected), expected.index])


def many(n):
    rng = np.random.default_rng(3)
    x = rng.normal(size=n)
    y = x + rng.standard_t(5, n)
    x[n // 2], y[n // 2] = 1.0, 60.0
    return pd.DataFrame({"x": x, "y": y})


def test_many_rows_become_a_density_that_counts_them_and_keeps_the_extremes():
    data = many(30_000)
    fit = bh.ols("y ~ x", [data[:9000], data[9000:]])
    [ax] = fit.plot().axes
    x, y = points(ax)
    assert len(x) < 600
    assert (x.min(), x.max(), y.min(), y.max()) == (data.x.min(), data.x.max(), data.y.min(), 60)
    assert 30_000 - 8 * len(x) <= ax.images[0].get_array().sum() <= 30_000
    assert ax.get_ylim()[1] > 60

    quantiles, shown = points(fit.plot("qq").axes[0])
    ranks = np.rint(stats.norm.cdf(quantiles) * 30_000 - 0.5).astype(int)
    exact = np.sort(smf.ols("y ~ x", data).fit().get_influence().resid_studentized_internal)
    np.testing.assert_allclose(shown, exact[ranks], rtol=0.01, atol=0.01)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "1")
    table, peaks = many(8000), []
    for copies in 8, 8, 64:  # the first run imports what plotting needs
        fit = bh.ols("y ~ x", [table] * copies)
        tracemalloc.start()
        fit.plot("residuals")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 8 * 56 * 8000 / 2  # half of one column of the extra rows


@pytest.mark.parametrize(
    "formula",
    [
        "price ~ 1",
        "price ~ 0 + area",
        "price ~ area + I(2 * area) + offset(age)",
        "price ~ poly(area, 3) + C(age > 40) + I(town == 'Oslo')",
        "price ~ C(agent) * kind",
        "I(2 * area) ~ area",
        "I(0 * area) ~ area",
    ],
)
def test_every_kind_draws_an_awkward_model_or_says_why_not(houses, formula):
    fit, drawn = bh.ols(formula, houses[:40], weights="w", freq="f"), []
    for kind in None, *KINDS.split():
        try:
            axes = fit.plot(kind).axes
        except bh.BetahatError:
            continue
        drawn.append(kind)
        assert all(np.isfinite([ax.get_xlim(), ax.get_ylim()]).all() for ax in axes)
    assert {None, "observed", "residuals", "coefficients"} <= set(drawn)


def test_names_appear_as_typed():
    x, y, levels = "a_b$ and $<b>x</b>", r"50% \$", ["[/red]", "_$c^2$"]
    data = {x: [1, 2, 3, 4, 5, 6], y: [1, 3, 2, 5, 4, 9], "g": levels * 3}
    fit = bh.ols(f"`{y}` ~ `{x}` + g", data)
    assert {x, fit.response, *levels} <= set(words(fit.plot()))
    assert all(name in " ".join(words(fit.plot("coefficients"))) for name in fit.names[1:])
    assert set(levels) <= set(words(fit.plot("predictors", terms="g")))


def test_given_axes_are_drawn_on_and_global_style_is_left_alone(houses):
    fit, before, figure = bh.ols(FORMULA, houses), matplotlib.rcParams.copy(), Figure()
    axes = figure.subplots(2, 2)
    assert fit.plot("diagnostics", ax=axes) is figure
    assert all(ax.collections and ax.spines["top"].get_visible() for ax in axes.flat)
    assert matplotlib.rcParams.copy() == before


def test_a_figure_shows_in_a_notebook_without_pyplot():
    script = (
        "import sys, betahat as bh;"
        "figure = bh.ols('y ~ x', {'x': [1, 2, 3], 'y': [1, 3, 2]}).plot();"
        "assert figure._repr_png_()[0].startswith(b'\\x89PNG');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pyplot_holds_the_figures_to_show_but_none_of_a_report_or_a_thread(houses, tmp_path):
    pyplot.switch_backend("agg")
    pyplot.close("all")
    fit = bh.ols("price ~ area", iter([houses]))
    fit.report(tmp_path / "report.html")
    with ThreadPoolExecutor() as pool:
        pool.submit(fit.plot).result()
    assert not pyplot.get_fignums()
    own = pyplot.figure()
    figures = [fit.plot() for _ in range(12)]
    assert pyplot.gcf() is figures[-1]
    assert set(map(pyplot.figure, pyplot.get_fignums())) == {own, *figures[2:]}
    assert "area" in words(figures[0])
    pyplot.close("all")


def test_a_picture_is_not_saved_under_a_name_that_gives_no_format(galton, tmp_path):
    arguments = ["fit", "height ~ mother", str(galton), "--plot", str(tmp_path / "fit.csv")]
    with pytest.raises(bh.BetahatError, match=r"\.png, \.svg or \.pdf"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("residual", {}, "Did you mean 'residuals'"),
        ("qq", {"colour": "red"}, "no option 'colour'"),
        ("line", {}, "use 'means' or 'observed'"),
        ("steps", {}, "one predictor"),
        ("added-variable", {"terms": "Area"}, "Did you mean 'area'"),
        ("predictors", {"terms": []}, "name of a predictor"),
        ("coefficients", {"level": 95}, "between 0 and 1"),
        ("coefficients", {"terms": "Intercept", "standardised": True}, "Only the slopes"),
        ("diagnostics", {"ax": Figure().subplots()}, "needs 4 axes"),
        ("qq", {"ax": "left"}, "takes Matplotlib axes"),
    ],
)
def test_a_request_that_cannot_be_drawn_is_refused_with_the_remedy(houses, kind, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(FORMULA, houses).plot(kind, **options)
