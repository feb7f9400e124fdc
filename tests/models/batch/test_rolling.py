from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh
from betahat._design.batch.windows import Window, runs


@pytest.mark.parametrize(
    "formula",
    ["price ~ area + age", "log(price) ~ 0 + sqrt(area) + offset(w)", "price ~ age + town"],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}])
def test_each_window_is_a_fresh_fit_and_predicts_the_next_row(
    houses, same_as_alone, formula, options
):
    data = houses.iloc[:50].copy()
    data.loc[[12, 49], "price"], data.loc[20, ["area", "age"]] = np.nan, np.nan
    result = bh.rolling(formula, data, 7, **options)
    assert np.isnan(result.coef[:6]).all() and np.isnan(result.predicted[:7]).all()
    for last in range(6, 49):
        rows, following = data.iloc[last - 6 : last + 1], data.iloc[[last + 1]]
        fit = same_as_alone(result, last, rows, **options)
        unseen = "town" in formula and following.town.item() not in set(rows.dropna().town)
        want = np.nan if unseen else fit.predict(following)[0]
        np.testing.assert_allclose(result.predicted[last + 1], want, 1e-10)


@given(
    st.lists(
        st.tuples(st.integers(-1, 2), st.none() | st.integers(0, 12)), min_size=1, max_size=30
    ),
    st.sampled_from([1, 4, "1i", "5i", None]),
    st.booleans(),
)
def test_windows_hold_the_rows_that_they_should(rows, size, by):
    groups, times = np.array([g for g, _ in rows]) * by, np.array([t for _, t in rows], float)
    window = Window.of(size)
    found = runs(window, len(rows), groups if by else None, times)
    assert sorted(found.order) == list(np.flatnonzero((groups >= 0) & ~np.isnan(times)))
    for at, row in enumerate(found.order):
        own = [r for r in np.argsort(times, kind="stable") if groups[r] == groups[row]]
        if window.rows:
            earlier = own[: own.index(row)]
            want = [*earlier, row][-window.rows :]
        else:
            earlier = [r for r in own if times[r] < times[row]]
            want = [r for r in own if 0 <= times[row] - times[r] < (window.units or np.inf)]
        assert found.order[found.starts[at] : found.stops[at]].tolist() == want
        assert found.order[found.firsts[at] : found.previous[at] + 1].tolist() == earlier


@pytest.mark.parametrize(
    ("window", "span"),
    [
        ("30d", pd.Timedelta(days=30)),
        ("2w 12h", pd.Timedelta(days=14.5)),
        (timedelta(hours=600), pd.Timedelta(days=25)),
        (np.timedelta64(3, "W"), pd.Timedelta(days=21)),
        ("1mo", pd.DateOffset(months=1)),
        ("9999y", pd.Timedelta(days=1000)),
    ],
)
@pytest.mark.parametrize("step", ["D", "6h"])
def test_windows_of_time_hold_a_half_open_span(houses, same_as_alone, window, span, step):
    times = pd.date_range("2023-12-20", "2024-04-03", freq=step)
    houses["date"] = np.random.default_rng(1).choice(times, len(houses))
    houses.loc[7, "date"] = pd.NaT
    result = bh.rolling("price ~ area", houses, window, on="date", by="kind", min_rows=2)
    for row, (date, kind) in enumerate(zip(houses.date, houses.kind, strict=True)):
        inside = (houses.kind == kind) & (houses.date > date - span) & (houses.date <= date)
        assert result.nobs[row] == inside.sum()
        if row % 20 == 0 and inside.sum() > 1:
            same_as_alone(result, row, houses[inside])
    assert "date (1)" in result.notes[0]


@pytest.mark.parametrize("kind", ["M8[ns]", "int64"])
def test_the_edge_of_a_window_is_exact_to_the_nanosecond(kind):
    times = (1_700_000_000_123_456_789 + np.arange(9)).astype(kind)
    window = "3i" if kind == "int64" else "3ns"
    result = bh.rolling("y ~ 1", {"y": np.arange(9), "t": times}, window, on="t")
    assert result.nobs.tolist() == [1, 2] + [3] * 7


@pytest.mark.parametrize(("step", "window"), [("D", "5d"), ("h", "5h"), ("2h", "10h")])
def test_a_window_of_time_waits_until_it_is_full(step, window):
    times = pd.date_range("2024-01-01", periods=12, freq=step)
    data = pd.DataFrame({"t": [*times[:8], *times[4:]], "g": np.repeat([1, 2], 8), "y": range(16)})
    result = bh.rolling("y ~ 1", data, window, on="t", by="g")
    assert np.isnan(result.coef[:, 0]).tolist() == ([True] * 4 + [False] * 4) * 2


def test_no_prediction_sees_its_own_row_or_time(houses):
    houses["day"] = houses.age // 9
    for window in "3i", "expanding":
        before = bh.rolling("price ~ area", houses, window, on="day").predicted
        changed = houses.assign(price=houses.price + 1e6 * (houses.day >= 5))
        after = bh.rolling("price ~ area", changed, window, on="day").predicted
        np.testing.assert_array_equal(after[houses.day <= 5], before[houses.day <= 5])
        assert (after != before)[houses.day > 5].all() and np.isnan(after[houses.day == 0]).all()


def test_min_rows_counts_usable_rows(houses):
    houses.loc[20:22, "price"] = np.nan

    def unfitted(window, **options):
        result = bh.rolling("price ~ area", houses, window, **options)
        return np.flatnonzero(np.isnan(result.coef[:, 0])).tolist()

    assert unfitted(6) == [0, 1, 2, 3, 4]
    assert unfitted(6, min_rows=4) == [0, 1, 2, 22, 23, 24, 25]
    assert unfitted(None) == [0]
    assert unfitted(500) == list(range(120))


@pytest.mark.parametrize("size", [400, 40_000])
@pytest.mark.parametrize("window", [30, 300, None])
def test_a_spike_spoils_no_window_before_during_or_after(size, window):
    rng = np.random.default_rng(2)
    t, x, noise = 1.7e9 + np.arange(size), *rng.normal(size=(2, size))
    x[50] = 1e12
    y = 2 * x + noise
    result = bh.rolling("y ~ t + x", {"t": t, "x": x, "y": y}, window, min_rows=5)
    for last in 49, 50, 79, 80, 349, 350, size // 2, size - 1:
        rows = slice(max(last + 1 - (window or size), 0), last + 1)
        exact = exact_fit(np.column_stack([t, x])[rows], y[rows])
        assert_promise(exact._replace(coef=result.coef[last], se=result.se[last]), exact)


def test_a_large_panel_with_gaps_factors_and_weights_equals_fresh_fits(same_as_alone):
    rng, n = np.random.default_rng(6), 20_000
    data = pd.DataFrame(rng.uniform(1, 2, (n, 4)), columns=["x", "y", "z", "w"]).assign(
        g=rng.integers(0, 3, n), t=rng.integers(0, 3000, n), k=rng.choice(list("abcd"), n)
    )
    data = data.mask(rng.random(data.shape) < 0.02)
    formula = "y ~ log(x) + I(x**2) + z + k"
    result = bh.rolling(formula, data, "8i", on="t", by="g", weights="w")
    for row in np.flatnonzero(result.df_resid > 0)[::500]:
        own, t = data[data.g == data.g[row]], data.t[row]
        same_as_alone(result, row, own[(own.t > t - 8) & (own.t <= t)], weights="w")


def test_tight_fits_keep_their_standard_errors_when_the_slope_jumps():
    rng = np.random.default_rng(4)
    x, noise, g = *rng.normal(size=(2, 200)), np.arange(200) % 2
    y = np.where(np.arange(200) < 100, 3, -7) * x + 1e-12 * noise
    result = bh.rolling("y ~ x", {"x": x, "y": y, "g": g}, 10, by="g")
    for last in range(18, 200, 3):
        exact = exact_fit(x[last - 18 : last + 1 : 2, None], y[last - 18 : last + 1 : 2])
        assert_promise(exact._replace(coef=result.coef[last], se=result.se[last]), exact)


def test_powers_are_formed_in_extended_precision(same_as_alone):
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"x": np.linspace(3, 9, 60), "y": rng.normal(size=60)})
    result = bh.rolling("y ~ poly(x, 6, raw=True)", data, 30)
    same_as_alone(result, 59, data.iloc[30:], rtol=1e-10)


def test_the_table_has_a_row_for_each_input_row(houses):
    houses.index = houses.index[::-1] * 2
    result = bh.rolling("price ~ area", houses, 10, on="age", by="kind")
    table = result.table()
    assert table.index.equals(houses.index) and table.kind.tolist() == houses.kind.tolist()
    np.testing.assert_array_equal(table.coef_area, result.coef[:, 1])
    np.testing.assert_array_equal(table.predicted, result.predicted)
    np.testing.assert_array_equal(result.table(wide=False).p, result.p.ravel())
    assert result.to_dict()["se"][int(houses.age.argmin())] == [None, None]
    assert "102 windows of 10 rows" in str(result) and "<table" in result._repr_html_()


def test_a_key_named_row_is_kept_beside_the_row_numbers(houses):
    table = bh.rolling("price ~ area", houses.assign(row=houses.kind), 10, by="row").table()
    assert table["row"].tolist() == houses.kind.tolist()
    assert table["row_"].tolist() == list(range(len(houses)))


def test_a_plot_of_no_groups_is_refused(houses):
    with pytest.raises(bh.BetahatError, match="groups= is empty"):
        bh.rolling("price ~ area", houses, 10, by="kind").plot(groups=[])


def test_the_plot_draws_each_path_in_the_order_of_time(houses):
    result = bh.rolling("price ~ area", houses, 10, on="age", by="kind")
    [ax] = result.plot("area", groups=["house"]).axes
    [path] = (line for line in ax.lines if line.get_gid() == "path")
    rows = houses[houses.kind == "house"].sort_values("age", kind="stable").index
    np.testing.assert_array_equal(path.get_ydata(), result.coef[rows, 1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == np.nanmax(result.confint()[rows, 1])
    long = bh.rolling("y ~ 1", {"y": np.random.default_rng(0).normal(size=9000)}, 3)
    drawn = long.plot().axes[0].lines[0].get_ydata()
    assert len(drawn) < 4000 and np.nanmax(drawn) == np.nanmax(long.coef)


@pytest.mark.parametrize(
    ("window", "options", "words"),
    [
        *((bad, {}, "as a window") for bad in (0, -3, 2.5, True, "soon", "0d", "3M", "1d2i")),
        (timedelta(-1), {}, "as a window"),
        ("30d", {}, "needs on="),
        ("30d", {"on": "age"}, "holds numbers"),
        (5, {"on": "town"}, "holds text"),
        (5, {"on": "aeg"}, "Did you mean 'age'"),
        (5, {"min_rows": 6}, "only 5 rows"),
        (5, {"min_rows": 0}, "whole number"),
    ],
)
def test_bad_windows_are_refused(houses, window, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.rolling("price ~ area", houses, window, **options)


def test_a_span_of_a_column_in_tenths_has_even_edges():
    rng = np.random.default_rng(0)
    data = {"t": np.arange(300) / 10, "x": rng.normal(size=300), "y": rng.normal(size=300)}
    assert set(bh.rolling("y ~ x", data, "1i", on="t").nobs[9:].tolist()) == {10}
