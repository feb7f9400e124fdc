"""Several responses in one grouped or rolling fit are the separate fits."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

RESPONSES = ["full", "late", "log(early)", "twin"]
FITS = {"grouped": partial(bh.grouped, by="g"), "rolling": partial(bh.rolling, window=25, by="g")}


@pytest.fixture
def data():
    """`late` and `twin` share their gaps. `early` has them only in the last rows."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 5)), columns=["x", "full", "late", "early", "twin"])
    data["early"], data["w"] = np.exp(data.early), rng.uniform(1, 2, 240)
    data["g"], data["f"] = np.tile(["a", "b"], 120), rng.choice(["q", "r", "s"], 240)
    data.loc[:19, "f"] = "p"  # a baseline that only some responses have
    data.loc[:59, ["late", "twin"]] = data.loc[[200, 233], "early"] = data.loc[100, "x"] = np.nan
    return data


def pieces(data):
    return (data[start : start + 50] for start in range(0, len(data), 50))


def assert_equals_separate_fits(fit, right, data, source, responses=RESPONSES):
    both = fit(f"{' + '.join(responses)} ~ {right}", source)
    long, wide = both.table(wide=False), both.table(wide=True)
    for y, response in enumerate(responses):
        alone = fit(f"{response} ~ {right}", data)
        own = [both.names.index(name) for name in alone.names]
        for name in "coef", "se", "t", "p":
            figures = getattr(both, name)[..., y]
            np.testing.assert_allclose(figures[:, own], getattr(alone, name), 1e-8, 1e-11)
            assert np.isnan(np.delete(figures, own, axis=1)).all()
        np.testing.assert_allclose(both.confint()[:, own, y], alone.confint(), 1e-8, 1e-11)
        for name in "nobs", "df_resid", "r2", "sigma", *["predicted"] * hasattr(alone, "predicted"):
            np.testing.assert_allclose(getattr(both, name)[:, y], getattr(alone, name), 1e-8, 1e-11)
        np.testing.assert_array_equal(wide[f"{response}_nobs"], alone.nobs)
        rows = np.asarray(long["response"]) == response
        np.testing.assert_array_equal(
            np.asarray(long["nobs"])[rows][:: len(both.names)], alone.nobs
        )
        for note in alone.notes:
            note = note.partition(" values in")[0]  # the columns include those of a twin
            assert any(n.startswith(note) or (note in n and response in n) for n in both.notes)
    return both


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("right", ["x", "x * f", "x + C(f, contrast='sum') + offset(w)"])
def test_each_response_uses_its_own_rows(data, kind, right):
    for source in data, pieces(data):
        assert_equals_separate_fits(partial(FITS[kind], weights="w"), right, data, source)


@pytest.mark.parametrize("kind", FITS)
def test_each_response_uses_its_own_rows_on_dask(data, kind):
    dd = pytest.importorskip("dask.dataframe")
    assert_equals_separate_fits(FITS[kind], "x + f", data, dd.from_pandas(data, npartitions=5))


@pytest.mark.parametrize("kind", FITS)
def test_the_responses_do_not_count_towards_the_limit_on_columns(kind):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 520))).add_prefix("y").assign(g=[1, 2] * 30)
    data.loc[7, "y300"] = np.nan
    many = FITS[kind](" + ".join(data.columns[1:-1]) + " ~ y0", data)
    for y in 1, 299, 300, 519:
        np.testing.assert_allclose(many.se[..., y - 1], FITS[kind](f"y{y} ~ y0", data).se)


@pytest.mark.parametrize("kind", FITS)
def test_responses_with_the_same_rows_share_their_counts(data, kind):
    both, alone = FITS[kind]("late + twin ~ x", pieces(data)), FITS[kind]("late ~ x", data)
    np.testing.assert_array_equal(both.nobs, alone.nobs)
    np.testing.assert_array_equal(both.df_resid, alone.df_resid)
    np.testing.assert_array_equal(both.table(wide=True)["nobs"], alone.nobs)


def test_groups_predict_each_response_by_its_own_fit(data):
    both = bh.grouped("full + late ~ x + f", data, by="g")
    predicted, seen = both.predict(pieces(data)), data.f != "p"
    full, late = (bh.grouped(f"{y} ~ x + f", data, by="g") for y in both.responses)
    np.testing.assert_allclose(predicted[:, 0], full.predict(data))
    np.testing.assert_allclose(predicted[seen, 1], late.predict(data[seen]))
    assert np.isnan(predicted[~seen, 1]).all()
    assert "For late: No row has f = 'p'; 'q' takes its place." in both.notes
    with pytest.raises(bh.BetahatError, match="never saw f = 'z'"):
        both.predict(data.assign(f="z"))


def test_a_group_taken_out_has_a_fit_for_each_response(data, tmp_path):
    data = data.rename(columns={"full": "a ~ b"}).drop(columns="f")
    data.to_csv(path := tmp_path / "data.csv", index=False)
    responses = ["`a ~ b`", *RESPONSES[1:]]
    fits = bh.grouped(" + ".join(responses) + " ~ .", path, by="g")["a"]
    for y, (response, fit) in enumerate(zip(responses, fits, strict=True)):
        alone = bh.ols(f"{response} ~ x + w", data[data.g == "a"])
        np.testing.assert_allclose(np.asarray(fits.coef)[:, y], alone.coef)
        np.testing.assert_allclose(fit.stats, alone.stats)
        np.testing.assert_allclose(fit.residuals(), alone.residuals(), atol=1e-12)
        np.testing.assert_allclose(fit.with_vcov("HC3").se, alone.with_vcov("HC3").se)
        np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).se, alone.se)
        with pytest.raises(bh.BetahatError, match="count twice"):
            fit.update(path)
    assert str(pickle.loads(pickle.dumps(fits))) == str(fits)
    with pytest.raises(AttributeError, match="choose one"):
        fits.anova()


def test_a_response_without_rows_in_a_group_leaves_the_others_alone(data):
    data.loc[data.g == "b", "late"] = np.nan
    both = bh.grouped("full + late ~ x", data, by="g")
    assert "For late: No rows are left to fit in 1 group: b." in both.notes
    np.testing.assert_allclose(both["b"]["full"].se, bh.ols("full ~ x", data[data.g == "b"]).se)
    assert "No rows are left to fit 'late'" in str(both["b"])


def test_tight_fits_are_measured_on_their_own_rows(data):
    data["late"] = data.late * 1e-13 + 3 * data.x
    assert_equals_separate_fits(FITS["grouped"], "x", data, data, ["full", "late"])


@pytest.mark.parametrize("command", [["fit", "--by", "g"], ["rolling", "--window", "25"]])
def test_the_command_line_counts_each_response(data, tmp_path, command):
    data.to_csv(path := tmp_path / "data.csv", index=False)

    def printed(left, *options):
        arguments = [command[0], f"{left} ~ x", str(path), *command[1:], *options]
        return CliRunner().invoke(app, arguments).stdout

    both = json.loads(printed("full + late", "--json"))
    for y, response in enumerate(["full", "late"]):
        alone = json.loads(printed(response, "--json"))
        assert [counts[y] for counts in both["stats"]["nobs"]] == alone["stats"]["nobs"]
        assert printed(response).split("\n\n")[2] in printed("full + late")


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("full ~ center(x)", r"center\(x\).*I\(x - 50\)"),
        ("scale(full) ~ x", r"scale\(full\).*I\(\(full - 50\) / 10\)"),
        ("full ~ f:poly(x, 2)", "raw=True"),
    ],
)
def test_windows_learn_nothing_from_later_rows(data, formula, remedy):
    with pytest.raises(bh.BetahatError, match=remedy):
        bh.rolling(formula, data, 25)


def test_groups_share_what_was_learnt_from_all_the_rows(data):
    groups, rows = bh.grouped("full ~ center(w)", data, by="g"), data[data.g == "a"]
    alone = bh.ols("full ~ centred", rows.assign(centred=rows.w - data.w.mean()))
    np.testing.assert_allclose(groups["a"].coef, alone.coef)
    np.testing.assert_allclose(groups["a"].predict(rows), bh.ols(groups.formula, rows).fitted())
    merged = bh.merge([groups["a"], groups["b"]])
    np.testing.assert_allclose(merged.coef, bh.ols(groups.formula, data).coef)
