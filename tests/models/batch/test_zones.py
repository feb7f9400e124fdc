"""Windows of days and months follow the calendar of their column's zone."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

ZONES = ["Europe/Oslo", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]


def series(zone, freq="D", periods=400):
    times = pd.date_range("2024-01-01", periods=periods, freq=freq, tz=zone)
    return pd.DataFrame({"when": times, "y": np.random.default_rng(0).normal(size=periods)})


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("window", ["1mo", "1q", "1y", "30d", "2w", "72h", "1mo2d3h"])
def test_windows_hold_the_rows_that_polars_gives_them(zone, window):
    for data in series(zone), series(zone, "5h", 2000):
        frame = pl.from_pandas(data)
        # Polars' rolling() assumes that edges never fall, so the rows are counted from its edges.
        edges = frame["when"].dt.offset_by(f"-{window}")
        want = np.arange(1, len(frame) + 1) - frame["when"].search_sorted(edges, "right").to_numpy()
        for source in data, frame:
            result = bh.rolling("y ~ 1", source, window, on="when", min_rows=1)
            np.testing.assert_array_equal(result.nobs, want)


@pytest.mark.parametrize("zone", [*ZONES, "+09:00", "-03:30"])
@pytest.mark.parametrize(("freq", "window"), [("MS", "3mo"), ("D", "90d"), ("D", timedelta(7))])
def test_local_midnights_have_the_windows_of_plain_dates(zone, freq, window):
    zoned, plain = (bh.rolling("y ~ 1", series(z, freq), window, on="when") for z in (zone, None))
    np.testing.assert_array_equal(zoned.nobs, plain.nobs)
    np.testing.assert_allclose(zoned.predicted, plain.predicted)


def test_a_span_beyond_the_range_of_nanoseconds_is_never_full():
    data = series("Europe/Oslo", "1001ns", 9)
    data["when"] -= pd.Timedelta(days=25_000)
    assert np.isnan(bh.rolling("y ~ 1", data, "300y", on="when").coef).all()


def test_an_edge_may_be_a_time_that_the_clocks_skip_or_repeat():
    frame = pl.from_pandas(series("Europe/Oslo", "h", 24 * 320))
    want = frame.rolling("when", period="1d").agg(pl.len())["len"]
    np.testing.assert_array_equal(bh.rolling("y ~ 1", frame, "1d", on="when").nobs, want)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "+09:00"])
def test_keys_are_shown_in_their_zone(zone):
    data = series(zone, periods=100)
    data.loc[50, "when"] = pd.NaT
    written = [None if pd.isna(t) else t.isoformat() for t in data.when]
    for source in data, pl.from_pandas(data):
        result = bh.rolling("y ~ 1", source, 5, on="when")
        for table in result.keys, result.table(), result.table(wide=False):
            assert [None if pd.isna(t) else t.isoformat() for t in table["when"]] == written
        assert result.to_dict()["keys"]["when"] == written
        assert written[-1] in str(result)
    groups = bh.grouped("y ~ 1", data, by="when")
    assert [t.isoformat() for t in groups.keys["when"]] == list(filter(None, written))
    assert groups[groups.keys["when"][3]].coef[0] == pytest.approx(data.y[3])


def test_a_file_with_one_offset_follows_it(tmp_path):
    series("+09:00", "MS", 14).to_csv(path := tmp_path / "data.csv", index=False)
    command = ["rolling", "y ~ 1", str(path), "--window", "3mo", "--on", "when", "-o", "-"]
    table = pl.read_csv(CliRunner().invoke(app, command).stdout.encode())
    assert table["nobs"][2:].to_list() == [3] * 12
    assert table["when"][0].startswith("2024-01-01T00:00:00")


def test_offsets_without_a_rule_are_refused_for_the_calendar_alone(tmp_path):
    data = series("Europe/Oslo")
    data.to_csv(path := tmp_path / "data.csv", index=False)
    for window in "3mo", "30d":
        with pytest.raises(bh.BetahatError, match=r"several offsets.*named zone.*hours"):
            bh.rolling("y ~ 1", path, window, on="when")
    from_file, from_frame = (bh.rolling("y ~ 1", d, "720h", on="when") for d in (path, data))
    np.testing.assert_array_equal(from_file.nobs, from_frame.nobs)
