"""Labels keep their identity, and text becomes a factor only where that makes sense."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def rows(labels, times=4):
    index = np.arange(len(labels) * times)
    return pd.DataFrame({"g": labels * times, "x": index % 7, "y": np.sin(index).round(3)})


@pytest.fixture
def saved(write):
    return lambda labels, name="a.csv": write(rows(labels).to_csv(index=False), name)


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "1.2"],
        ["NORTH", "north", "south"],
        ["Inc.", "Inc", "Ltd"],
        ["Ａ1", "A1", "B"],
    ],
)
def test_similar_levels_in_a_file_are_refused_until_an_option_settles_them(saved, labels):
    path = saved(labels)
    jobs = (
        lambda data: len(bh.ols("y ~ C(g)", data).names),
        lambda data: len(bh.ols("y ~ x | g", data).fixed_effects()),
        lambda data: len(bh.grouped("y ~ x", data, by="g")),
        lambda data: bh.ols("y ~ x", data, vcov=bh.cluster("g")).test("x = 0").df[1] + 1,
    )
    for job in jobs:
        with pytest.raises(bh.BetahatError, match="similar_levels=") as refusal:
            job(path)
        assert all(repr(label) in str(refusal.value) for label in labels[:2])
        assert job(bh.file(path, similar_levels="keep")) == 3
        assert job(bh.file(path, similar_levels="merge")) == 2


@pytest.mark.parametrize(("first", "second"), [("North", "NORTH"), ("1.1", "1.10")])
def test_similar_levels_are_refused_across_files_and_updates(saved, first, second):
    a, b = saved([first, "3.5"]), saved([second, "3.5"], "b.csv")
    for job in lambda: bh.ols("y ~ C(g)", [a, b]), lambda: bh.ols("y ~ C(g)", a).update(b):
        with pytest.raises(bh.BetahatError, match="similar_levels="):
            job()
    with pytest.raises(bh.BetahatError, match=second):
        bh.ols("y ~ C(g)", a).predict(b)


def test_a_model_remembers_to_merge_similar_levels(saved):
    data = bh.file(saved(["NORTH", "North", "South."]), similar_levels="merge")
    fit = bh.ols("y ~ g", data)
    assert fit.names == fit.update(saved(["north", "SOUTH"], "b.csv")).names
    assert_allclose(fit.predict({"g": ["nORTH", "South"]}), np.cumsum(fit.coef))
    assert_allclose(bh.ols("y ~ I(g == 'South')", data).coef, fit.coef)
    assert bh.ols("y ~ C(g, ref='South')", data).names == ["Intercept", "g[north]"]


def test_levels_cannot_be_merged_after_the_fit(saved):
    fit, more = bh.ols("y ~ g", saved(["North", "South"])), saved(["NORTH", "East"], "b.csv")
    with pytest.raises(bh.BetahatError, match="fit all the rows"):
        fit.update(bh.file(more, similar_levels="merge"))
    assert len(fit.update(bh.file(more, similar_levels="keep")).names) == 4


def test_numbers_with_a_fixed_count_of_decimals_are_named_by_value(saved):
    fit = bh.ols("y ~ C(g)", saved(["0.50", "1.00", "1", "1.25"]))
    assert fit.names == ["Intercept", "g[1]", "g[1.25]"]
    assert_allclose(fit.predict({"g": [0.5]}), fit.coef[:1])


def test_declared_categories_stay_apart():
    frame = rows(["250", "250.0", "300.0"])
    declared = frame.astype({"g": "category"})
    polars = pl.DataFrame(frame)
    kinds = pl.Categorical, pl.Enum(["250", "250.0", "300.0"])
    for data in declared, pa.table(declared), *(polars.cast({"g": kind}) for kind in kinds):
        fit = bh.ols("y ~ 0 + g", data)
        assert fit.names == ["g[250]", "g[250.0]", "g[300]"]
        assert_allclose(fit.coef, frame.groupby("g").y.mean())
    fit = bh.ols("y ~ 0 + g", declared)
    assert_allclose(fit.predict({"g": ["250.0", "250", "300.0"]}), np.array(fit.coef)[[1, 0, 2]])


def test_whole_numbers_in_a_frames_text_are_a_factor():
    frame = rows(["1", "2", "10"])
    expected = bh.ols("y ~ C(g)", frame.astype({"g": int}))
    for data in frame, frame.astype({"g": object}), pl.DataFrame(frame), pa.table(frame):
        fit = bh.ols("y ~ g", data)
        assert fit.names == expected.names
        assert_allclose(fit.coef, expected.coef)
    assert bh.ols("y ~ g", frame.assign(g=frame.g.astype(int).astype(object))).names[1] == "g"


def test_numbers_that_are_read_from_a_frames_text_get_a_note():
    note = "The text in g was read as numbers."
    assert note in bh.ols("y ~ g", rows(["1.5", "2", "10"])).notes
    assert note in bh.ols("y ~ I(g)", rows(["1", "2", "10"])).notes
    assert not bh.ols("y ~ g", rows([1.5, 2, 10]).astype(object)).notes


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("19{:02}-01", "months, write I(g)"),
        ("2:09:{:02}", "durations"),
        ("7{:02}", "numbers stored as text"),
        ("2024-01-{:02}", "dates"),
        ("name {}", "- g"),
    ],
)
def test_text_with_a_value_for_each_row_is_refused_unless_it_is_declared(form, cause):
    frame = rows([form.format(at) for at in [*range(1, 21), 1]], times=1)
    jobs = (
        lambda: bh.ols("y ~ g", frame),
        lambda: bh.ols("y ~ .", frame),
        lambda: bh.ols("y ~ g | x", frame),
        lambda: bh.grouped("y ~ g", frame, by="x"),
        lambda: bh.rolling("y ~ g", frame, 5),
    )
    for job in jobs:
        with pytest.raises(bh.BetahatError, match=r"C\(g\)") as refusal:
            job()
        assert cause in str(refusal.value)
    assert len(bh.ols("y ~ C(g)", frame).names) == 20
    assert len(bh.ols("y ~ g", frame.astype({"g": "category"})).names) == 20
    assert len(bh.ols("y ~ g", frame.assign(n=3), freq="n").names) == 20


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_many_ids_in_a_long_file_give_what_they_do_in_a_frame(tmp_path, name):
    rng, size = np.random.default_rng(5), 90_000
    firms = [f"F{firm:05}" for firm in rng.integers(0, 30_000, size)]
    frame = pl.DataFrame({"firm": firms, "x": rng.normal(size=size), "y": rng.normal(size=size)})
    (frame.write_csv if name == "a.csv" else frame.write_parquet)(tmp_path / name)
    got, want = (
        bh.ols("y ~ x | firm", data, vcov=bh.cluster("firm")) for data in (tmp_path / name, frame)
    )
    assert_allclose([got.coef, got.se], [want.coef, want.se], rtol=1e-10)


def test_whole_numbers_in_text_can_order_windows():
    frame = rows([str(year) for year in range(2020, 2000, -1)], times=1)
    got, want = (bh.rolling("y ~ x", d, "5i", on="g") for d in (frame, frame.astype({"g": int})))
    assert_allclose(got.coef, want.coef)
