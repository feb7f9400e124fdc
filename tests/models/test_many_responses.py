"""Many responses, fitted in blocks, get what each would get alone."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from exact import assert_promise, exact_fit
from sklearn.linear_model import LinearRegression as PeerRegression
from typer.testing import CliRunner

import betahat as bh
from betahat._store.values import checksum
from betahat.cli import app
from betahat.sklearn import LinearRegression

ROWS, RESPONSES = 60, 130
NAMES = [f"y{j}" for j in range(RESPONSES)]
LEFT = " + ".join(NAMES)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, (2, ROWS))
    responses = rng.normal(size=(ROWS, RESPONSES)) + np.outer(x, rng.normal(size=RESPONSES))
    frame = pd.DataFrame(responses, columns=NAMES)
    return frame.assign(x=x, z=z + 1e6, g=rng.choice([*"abc"], ROWS), w=rng.uniform(1, 5, ROWS))


@pytest.mark.parametrize("vcov", ["iid", "HC3"])
@pytest.mark.parametrize("terms", ["x + z", "0 + x", "log(x) * g + poly(z, 2)", "x + I(2 * x)"])
def test_each_response_has_the_fit_that_it_has_alone(data, terms, vcov):
    data.loc[7, NAMES[-1]] = np.nan  # which only the last block sees
    whole = bh.ols(f"{LEFT} ~ {terms}", data, weights="w", vcov=vcov)
    for j in 0, 50, RESPONSES - 1:
        own = data.assign(**{NAMES[j]: data[NAMES[j]].where(data.index != 7)})
        alone = bh.ols(f"{NAMES[j]} ~ {terms}", own, weights="w", vcov=vcov)
        for got, expected in (
            (whole[j].coef, alone.coef),
            (whole[j].se, alone.se),
            (whole[j].stats, alone.stats),
            (whole.residuals()[:, j], alone.residuals()),
            (whole.fitted()[:, j], alone.fitted()),
            (whole.predict(data)[:, j], alone.predict(data)),
        ):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12)


def test_one_tight_fit_among_them_keeps_the_promise(data):
    X, Y = data[["x", "z"]].to_numpy(), data[NAMES].to_numpy().copy()
    Y[:, 100] = 3 * X[:, 0] + 1e-9 * Y[:, 100]
    fit = bh.ols_arrays(X, Y)
    for j in 0, 100:
        assert_promise(fit[j], exact_fit(X, Y[:, j]))


def test_fewer_rows_than_responses_keep_the_promise(data):
    fit = bh.ols_arrays(data.x, data[NAMES])
    assert_promise(fit[99], exact_fit(data[["x"]].to_numpy(), data[NAMES[99]].to_numpy()))


def test_they_merge_and_are_saved(data, tmp_path):
    formula = f"{LEFT} ~ scale(x) + g"
    bh.ols(formula, data[:25]).save(tmp_path / "model.json")
    whole, updated = bh.ols(formula, data), bh.load(tmp_path / "model.json").update(data[25:])
    np.testing.assert_allclose(updated.coef, whole.coef, rtol=1e-10)
    np.testing.assert_allclose(updated.se, whole.se, rtol=1e-10)


def test_a_late_response_out_of_range_is_named(data):
    with pytest.raises(bh.BetahatError, match="values of y120 reach"):
        bh.ols(f"{LEFT} ~ x", data.assign(y120=data.y120 * 1e90))


def assert_same_fits(got, expected):
    assert sorted(got.responses) == sorted(expected.responses)
    for name in NAMES[::43]:
        for member in "coef", "se", "stats":
            ours, theirs = (getattr(fit[name], member) for fit in (got, expected))
            np.testing.assert_allclose(ours, theirs, rtol=1e-10)


@pytest.fixture
def gaps(data):
    """The first and the last block each lose a row to the other."""
    data.loc[3, NAMES[0]] = data.loc[40, NAMES[-1]] = np.nan
    return data


def test_files_and_pickles_are_linear_in_the_responses(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    for responses in 256, 1024:
        X, Y = rng.normal(size=(20, 3)), rng.normal(size=(20, responses))
        fit = bh.ols_arrays(X, Y)
        fit.save(tmp_path / "model.json")
        pickles = (len(pickle.dumps(each)) for each in (fit, LinearRegression().fit(X, Y)))
        sizes.append([(tmp_path / "model.json").stat().st_size, *pickles])
    assert (np.divide(sizes[1], sizes[0]) < 4.2).all()


@pytest.mark.parametrize("terms", ["x + g", "x | g"])
def test_a_stream_is_read_once_and_the_blocks_share_their_rows(gaps, terms):
    formula = f"{LEFT} ~ {terms}"
    fit = bh.ols(formula, (gaps[start : start + 20] for start in range(0, ROWS, 20)))
    assert_same_fits(fit, bh.ols(formula, gaps.dropna()))
    assert "y0 lost 1 row, y1 lost 2 rows" in fit.notes[1]
    np.testing.assert_array_equal(fit.predict(iter([gaps])), fit.predict(gaps))


def test_the_blocks_go_to_dask_workers(gaps):
    dd = pytest.importorskip("dask.dataframe")
    frame, formula = dd.from_pandas(gaps, npartitions=3), f"{LEFT} ~ x"
    fit, local = bh.ols(formula, frame, vcov="HC1"), bh.ols(formula, gaps, vcov="HC1")
    assert_same_fits(fit, local)
    np.testing.assert_allclose(fit.predict(frame).compute(), local.predict(gaps))


def test_absorbed_effects_and_late_clusters_equal_those_of_one_response(gaps):
    gaps["firm"], gaps["site"] = np.arange(ROWS) % 20, np.arange(ROWS) % 7.0
    gaps.loc[23, "site"] = np.nan  # With row 3, this leaves a singleton.
    fit = bh.ols(f"{LEFT} ~ x | firm + g", gaps).with_vcov(bh.cluster("site"))
    for name in NAMES[1], NAMES[-2]:
        alone = bh.ols(f"{name} ~ x | firm + g", gaps.dropna(), vcov=bh.cluster("site"))
        for own in fit[name], pickle.loads(pickle.dumps(fit))[name]:
            np.testing.assert_allclose(own.se, alone.se, rtol=1e-10)
            np.testing.assert_allclose(own.fixed_effects()["coef"], alone.fixed_effects()["coef"])


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_they_merge_in_any_order(gaps, vcov):
    shuffled = " + ".join(np.random.default_rng(1).permutation(NAMES))
    first = bh.ols(f"{LEFT} ~ poly(x, 2) + z", gaps.dropna()[:25], vcov=vcov)
    second = bh.ols(f"{shuffled} ~ z + poly(x, 2)", gaps.dropna()[25:], vcov=vcov)
    merged, whole = bh.merge([first, second]), bh.ols(first.formula, gaps.dropna(), vcov=vcov)
    assert merged.responses == NAMES
    assert_same_fits(pickle.loads(pickle.dumps(merged)), whole)
    np.testing.assert_allclose(merged.residuals(), whole.residuals(), atol=1e-10)
    one = bh.merge([first["y100"], second["y100"]])
    np.testing.assert_allclose(one.se, whole["y100"].se, rtol=1e-10)


def test_one_of_them_is_saved_and_updated_on_the_shared_rows(gaps, tmp_path):
    formula, path = f"{LEFT} ~ x", tmp_path / "model.json"
    early, whole = bh.ols(formula, gaps[:30]), bh.ols(formula, gaps)
    early["y70"].save(path)
    assert len(json.loads(path.read_text())["blocks"]) == 1
    updated = bh.load(path).update(gaps[30:])
    assert (updated.response, updated.notes) == ("y70", whole["y70"].notes)
    np.testing.assert_allclose(updated.se, whole["y70"].se, rtol=1e-10)
    np.testing.assert_allclose(early.update(gaps[30:]).residuals(), whole.residuals(), atol=1e-10)


def test_a_file_is_not_added_twice(data, tmp_path):
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = bh.ols(f"{LEFT} ~ x", path)
    for held in fit, fit["y129"], bh.grouped(f"{LEFT} ~ x", path, by="g")["a"]:
        with pytest.raises(bh.BetahatError, match="would count twice"):
            held.update(path)
    with pytest.raises(bh.BetahatError, match="would count twice"):
        bh.merge([fit, bh.ols(f"{' + '.join(NAMES[::-1])} ~ x", path)])


def test_moments_give_the_same_fits(gaps):
    fit, direct = bh.ols(f"{LEFT} ~ x", bh.moments(gaps)), bh.ols(f"{LEFT} ~ x", gaps)
    assert_same_fits(pickle.loads(pickle.dumps(fit)), direct)


def test_tables_and_explanations_cover_every_block(gaps):
    fit = bh.ols(f"{LEFT} ~ x", gaps)
    assert fit.to_dict()["responses"] == list(fit.table()["response"][::2]) == NAMES
    assert f"{NAMES[-1]} =" in repr(fit)
    assert list(fit.explain().values["responses"]) == NAMES


def test_a_group_is_a_multifit_when_its_responses_share_their_rows(data):
    data.loc[data.index[data.g == "b"][0], NAMES] = np.nan
    group = bh.grouped(f"{LEFT} ~ x", data, by="g")["b"]
    alone = bh.ols(f"{LEFT} ~ x", data[data.g == "b"])
    assert isinstance(group, bh.MultiFit) and group.notes == alone.notes
    assert_same_fits(pickle.loads(pickle.dumps(group)), alone)
    assert_same_fits(group.with_vcov("HC1"), alone.with_vcov("HC1"))
    np.testing.assert_allclose(group.residuals(), alone.residuals(), atol=1e-10)


@pytest.mark.parametrize("as_given", [np.asarray, scipy.sparse.csr_array])
def test_the_estimator_takes_many_targets_in_parts(data, as_given):
    X, Y = np.eye(10)[np.arange(ROWS) % 10] * data[["x"]].to_numpy(), data[NAMES].to_numpy()
    early = pickle.loads(pickle.dumps(LinearRegression().fit(as_given(X[:30]), Y[:30])))
    ours, peer = early.partial_fit(as_given(X[30:]), Y[30:]), PeerRegression().fit(X, Y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, rtol=1e-8)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, rtol=1e-8)
    np.testing.assert_allclose(ours.result_.coef[1:], peer.coef_.T, rtol=1e-8)


def test_the_command_line_predicts_them_all(data, tmp_path):
    rows, model, output = (str(tmp_path / name) for name in ("a.csv", "m.json", "out.csv"))
    data.to_csv(rows, index=False)
    for command in (
        ["fit", f"{LEFT} ~ x", rows, "--save", model],
        ["predict", model, rows, "-o", output],
    ):
        assert CliRunner().invoke(app, command).exit_code == 0
    predicted = pd.read_csv(output)[[f"fit_{name}" for name in NAMES]]
    np.testing.assert_allclose(predicted, bh.ols(f"{LEFT} ~ x", data).fitted(), atol=1e-10)


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: [*b, b[0]], lambda b: []])
def test_a_file_with_lost_or_repeated_blocks_is_refused(data, tmp_path, damage):
    bh.ols(f"{LEFT} ~ x", data).save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["blocks"] = damage(document["blocks"])
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(bh.BetahatError, match="is damaged"):
        bh.load(path)


READS = []


def counted(data, label):
    READS.append(label)
    return data


@pytest.mark.parametrize("vcov", ["HC1", bh.cluster("site"), bh.hac(2)])
def test_the_blocks_share_each_later_read(data, vcov):
    dd, reads = pytest.importorskip("dask.dataframe"), {}
    data["site"] = np.arange(ROWS) % 20

    for left in NAMES[0], LEFT:
        frame = dd.from_map(partial(counted, data), [left], meta=data[:0])
        READS.clear()
        bh.ols(f"{left} ~ x", frame, vcov=vcov).residuals()
        reads[left] = len(READS)
    assert reads[LEFT] == reads[NAMES[0]] >= 3
