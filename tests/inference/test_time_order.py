"""What takes neighbouring rows as adjacent times is refused if the model's dates say otherwise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture
def days():
    x, e = np.random.default_rng(0).normal(size=(2, 120))
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=120), "x": x, "y": x + e})


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def errors(formula, data, **options):
    return bh.ols(formula, data, vcov=bh.hac(3), **options).se


@pytest.mark.parametrize("term", ["day", "poly(day, 2)", "x:day", "I(day > '2020-02-01')"])
def test_unsorted_dates_are_refused_wherever_they_enter(days, term):
    with pytest.raises(bh.BetahatError, match=r"'day' are not sorted\. Sort"):
        errors(f"y ~ x + {term}", shuffled(days))


@pytest.mark.parametrize("term", ["day", "C(day)"])
def test_repeated_dates_are_refused(days, term):
    with pytest.raises(bh.BetahatError, match=r"'day' repeat.*cluster"):
        errors(f"y ~ x + {term}", days.assign(day=days.day[:40].repeat(3).to_numpy()))


def test_a_frequency_repeats_its_date(days):
    with pytest.raises(bh.BetahatError, match="'day' repeat"):
        errors("y ~ day", days.assign(n=2), freq="n")


def test_falling_dates_give_the_errors_of_rising_ones(days):
    assert_allclose(errors("y ~ x + day", days[::-1]), errors("y ~ x + day", days), rtol=1e-10)


def test_only_the_fitted_rows_count(days):
    gaps = days[:5].assign(y=np.nan)
    got = errors("y ~ day", [days[:60], gaps, days[60:], gaps])
    assert_allclose(got, errors("y ~ day", days), rtol=1e-10)


def test_dates_a_nanosecond_apart_do_not_repeat(days):
    days.loc[1, "day"] = days.day[0]
    close = days.day.astype("datetime64[ns]") + pd.to_timedelta(np.arange(120), "ns")
    assert np.isfinite(errors("y ~ day", days.assign(day=close))).all()


def test_one_sorted_column_is_enough_and_durations_are_not_dates(days):
    days["born"] = shuffled(days).day.to_numpy()
    days["wait"] = days.born - days.day
    for formula in "y ~ born + day", "y ~ wait":
        assert np.isfinite(errors(formula, days)).all()


@pytest.mark.parametrize("second", [slice(59, None), slice(None, 59, -1)])
def test_the_order_is_followed_from_one_table_to_the_next(days, second):
    with pytest.raises(bh.BetahatError, match="'day'"):
        errors("y ~ day", [days[:60], days[second]])


def test_the_order_is_followed_across_partitions(days):
    dd = pytest.importorskip("dask.dataframe")
    got = errors("y ~ day", dd.from_pandas(days, npartitions=4))
    assert_allclose(got, errors("y ~ day", days), rtol=1e-10)
    swapped = pd.concat([days[60:], days[:60]], ignore_index=True)
    with pytest.raises(bh.BetahatError, match="'day' are not sorted"):
        errors("y ~ day", dd.from_pandas(swapped, npartitions=4))


def test_serial_correlation_is_neither_tested_nor_cleared_in_unsorted_rows(days):
    checks = bh.ols("y ~ x + day", shuffled(days)).diagnostics
    for test in checks.durbin_watson, checks.breusch_godfrey:
        with pytest.raises(bh.BetahatError, match="'day' are not sorted"):
            test()
    assert "serial correlation" not in checks.verdict.passed
    assert "'day' are not sorted" in " ".join(checks.verdict.remarks)


def test_a_panel_is_advised_to_cluster_and_not_to_use_hac(days):
    panel = pd.concat([days, days.assign(y=days.y + 5)])
    findings = bh.ols("y ~ x + day", panel).diagnostics.verdict.findings
    [advice] = (finding.advice for finding in findings if finding.check == "serial correlation")
    assert "cluster" in advice
    assert "hac" not in advice.lower()
