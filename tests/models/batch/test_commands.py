import json
import shutil

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

FORMULA = "height ~ father"


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_fit_by_prints_and_writes_what_grouped_gives(galton, tmp_path):
    want = bh.grouped(FORMULA, galton, by=["gender", "children"])
    command = "fit", FORMULA, galton, "--by", "gender", "--by", "children"
    assert run(*command, "-o", tmp_path / "fits.parquet") == f"{want}\n"
    assert pl.read_parquet(tmp_path / "fits.parquet").equals(want.table())
    assert json.loads(run(*command, "--json")) == want.to_dict()
    with pytest.raises(bh.BetahatError, match="cannot be used with --by"):
        run(*command, "--check")


def test_rolling_writes_a_row_for_each_input_row(galton, tmp_path):
    want, picture = bh.rolling(FORMULA, galton, 100, by="gender"), tmp_path / "paths.svg"
    command = "rolling", FORMULA, galton, "--window", 100, "--by", "gender"
    table = pl.read_csv(
        run(*command, "-o", "-", "--plot", picture).encode(), infer_schema_length=None
    )
    np.testing.assert_array_equal(table["se_father"].to_numpy(), want.se[:, 1])
    assert picture.stat().st_size
    assert json.loads(run(*command, "--json")) == want.to_dict()


def test_an_input_is_never_overwritten(galton, tmp_path):
    copy = shutil.copy(galton, tmp_path)
    with pytest.raises(bh.BetahatError, match="also an input"):
        run("rolling", FORMULA, copy, "--window", "expanding", "-o", copy)
    assert (tmp_path / galton.name).read_bytes() == galton.read_bytes()
