"""`betahat fit`, run as the shell runs it."""

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.cli import main

TABLE = "name,mean,sd,x,y\nx,1.0,2.0,1\ny,3.0,4.0,0.50,1\n"
INPUTS = {"d.csv", "table.csv"}


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    x, z, e = rng.normal(size=(3, 60))
    columns = {"x": x, "z": z, "y": x + e, "g": rng.choice(["<b>a</b>", "[/red]", "東京"], 60)}
    columns |= {"w": rng.uniform(1, 2, 60), "k": rng.integers(1, 4, 60), "id": np.arange(60) // 3}
    pl.DataFrame(columns).write_csv(tmp_path / "d.csv")
    (tmp_path / "table.csv").write_text(TABLE)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["betahat", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Run(stopped.value.code, *capsys.readouterr())

    return run


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def written():
    return {path.name for path in Path().iterdir()} - INPUTS


def test_constraints_are_those_of_the_library(run):
    expected = bh.ols("y ~ x + z", "d.csv", constraints="sum(.) = 1, z >= 0.5")
    line = "fit 'y ~ x + z' d.csv --constraints 'sum(.) = 1, z >= 0.5'"
    assert strict(run(f"{line} --json").out) == expected.to_dict()
    assert "--constraints" in run(f"{line} --by g").err


def test_remedies_for_few_clusters_are_those_of_the_library(run):
    fit = bh.ols("y ~ x + z", "d.csv", vcov=bh.cluster("id", kind="CR2"))
    result = fit.wild_bootstrap("z", reps=99, weights="webb", seed=3)
    line = "fit 'y ~ x + z' d.csv --cluster id --vcov CR2 --bootstrap z --reps 99 --webb --seed 3"
    assert run(line).out == f"{fit}\n\n{result}\n"
    assert strict(run(f"{line} --json").out) == fit.to_dict() | {"bootstrap": [result._asdict()]}
    assert "--cluster" in run("fit 'y ~ x' d.csv --bootstrap x").err


def test_the_summary_is_that_of_the_library_with_levels_as_typed(run):
    shown = run("fit 'y ~ x + g' d.csv")
    assert shown == (0, f"{bh.ols('y ~ x + g', 'd.csv')}\n", "")
    assert all(level in shown.out for level in ("<b>a</b>", "[/red]", "東京"))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--weights w", {"weights": "w"}),
        ("--freq k", {"freq": "k"}),
        ("--vcov hc3", {"vcov": "HC3"}),
        ("--vcov HAC", {"vcov": bh.hac()}),
        ("--lags 2", {"vcov": bh.hac(2)}),
        ("--cluster id --cluster k", {"vcov": bh.cluster("id", "k")}),
    ],
)
def test_each_option_reaches_the_fit(run, flags, options):
    expected = bh.ols("y~x", "d.csv", **options).to_dict()
    assert strict(run(f"fit y~x d.csv --json {flags}").out) == expected


def test_the_reading_options_reach_the_reader(run):
    text = "día|y\n01/02/2020|1,5\n02/02/2020|?\n03/02/2020|2,5\n05/02/2020|3,5\n"
    Path("odd.txt").write_text(text, "cp1252")
    flags = "--sep '|' --decimal , --encoding cp1252 --na ? --date-format %d/%m/%Y"
    found = strict(run(f"fit y~día odd.txt --json {flags}").out)
    assert found["stats"]["nobs"] == 3
    assert_allclose(found["coef"][1], 0.5)


def test_rows_can_come_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("d.csv").read_bytes())))
    assert_allclose(strict(run("fit y~x - --json").out)["coef"], bh.ols("y~x", "d.csv").coef)


@pytest.mark.parametrize(
    "line",
    [
        "'y ~ x + I(2*x)' d.csv --check",
        "'I(2*x) ~ x' d.csv --check",
        "'y ~ x + I(id) | id' d.csv",
        "y~x table.csv --summary",
        "'y ~ x + I(2*x)' d.csv --by g",
    ],
)
def test_json_is_strict_where_figures_are_undefined(run, line):
    shown = run(f"fit {line} --json")
    assert isinstance(strict(shown.out), dict)
    assert "null" in shown.out


def test_check_gives_one_verdict_for_each_response(run):
    verdicts = [fit.diagnostics for fit in bh.ols("y + z ~ x", "d.csv")]
    assert run("fit y+z~x d.csv --check").out.endswith("\n\n{}\n\n{}\n".format(*verdicts))
    checks = strict(run("fit y+z~x d.csv --check --json").out)["checks"]
    assert checks == [verdict.to_dict() for verdict in verdicts]
    assert "headline" in strict(run("fit y~x d.csv --check --json").out)["checks"]


def test_every_file_is_written_and_nothing_else(run):
    flags = "--save m.json --report r.html --plot p.SVG --plot-kind qq"
    assert run(f"fit y+z~x d.csv {flags}").status == 0
    assert written() == {"m.json", "r.html", "p.SVG"}
    assert_allclose(bh.load("m.json").coef, bh.ols("y + z ~ x", "d.csv").coef)
    assert "Derivation" in Path("r.html").read_text("utf-8")
    assert Path("p.SVG").read_text("utf-8").count('id="axes_') == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y ~ x d.csv", "in quotes"),
        ("d.csv y~x", "formula first"),
        ("y~x d.csv --report nowhere/r.html", "no folder"),
        ("y~x d.csv --report .", "is a folder"),
        ("y~x d.csv --report r.pdf", "web page"),
        ("y~x d.csv --report -", "name of a file"),
        ("y~x d.csv --report ./m.json", "also the file of --save"),
        ("y~x 'd.*' --report d.csv", "also an input"),
        ("y~x table.csv --summary --n 9 --report table.csv", "also an input"),
        ("y~x d.csv --plot p.doc", "picture format"),
        ("y~x d.csv --plot p.png --plot-kind residual", "Did you mean"),
        ("y~x d.csv --plot-kind qq", "needs --plot"),
        ("y~x - --check", "standard input"),
        ("y~x - --plot p.png --plot-kind qq", "standard input"),
        ("y~x d.csv --by g", "single fit"),
        ("y~x d.csv -o t.pdf", "must end in"),
        ("y~x d.csv --vcov HC1 --cluster id", "Choose one"),
        ("y~x d.csv --n 9", "--summary"),
    ],
)
def test_what_cannot_work_is_refused_before_fitting(run, monkeypatch, line, message):
    monkeypatch.setattr(bh, "ols", lambda *_, **__: pytest.fail("it fitted"))
    status, out, err = run(f"fit {line} --save m.json")
    assert (status, out, written()) == (1, "", set())
    assert message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y~idd d.csv", "Did you mean 'id'"),
        ("y~x e.csv", "e.csv"),
        ("y~x d.csv --vcov sturdy", "HC3"),
        ("y~x+z d.csv --plot p.png --plot-kind line", "one numeric column"),
        ("y~x table.csv --summary", "from_summary was not given"),
    ],
)
def test_a_refusal_is_short_and_leaves_every_file_as_it_was(run, line, message):
    Path("r.html").write_text("earlier")
    status, out, err = run(f"fit {line} --save m.json --report r.html")
    assert (status, out, written(), Path("r.html").read_text()) == (1, "", {"r.html"}, "earlier")
    assert err.startswith("Error: ")
    assert message in err
    assert err.count("\n") <= 3


@pytest.mark.parametrize("name", ["m.csv", "m.XLSX", "m.pkl", "m.png", "m.html", "m.json.gz"])
def test_a_model_is_not_saved_under_the_name_of_another_format(run, monkeypatch, name):
    with pytest.raises(bh.BetahatError, match="saved as JSON"):
        bh.ols("y ~ x", "d.csv").save(name)
    monkeypatch.setattr(bh, "ols", lambda *_, **__: pytest.fail("it fitted"))
    assert "saved as JSON" in run(f"fit y~x d.csv --save {name}").err
    assert written() == set()


def test_a_model_does_not_replace_a_table_of_plain_text(run):
    Path("rows.txt").write_text(TABLE)
    assert "holds a table" in run("fit y~x d.csv --save rows.txt").err
    assert Path("rows.txt").read_text() == TABLE


def test_a_model_that_cannot_be_saved_takes_the_other_files_with_it(run, monkeypatch):
    monkeypatch.setattr("betahat._limits.MODEL_BYTES", 10)
    assert run("fit y~x d.csv --plot p.svg --save m.json").status == 1
    assert written() == set()


def test_groups_of_a_published_table_are_refused(run):
    assert "--summary is for a single fit" in run("fit y~x table.csv --summary --by x").err


def test_a_mistake_in_the_options_has_its_own_status(run):
    assert run("fit y~x d.csv --robust").status == 2


@pytest.mark.parametrize("command", ["", "fit", "explain"])
def test_help_has_examples_and_fits_a_terminal(run, command):
    status, out, _ = run(f"{command} --help")
    assert status == 0
    assert f"betahat {command}" in out.partition("Example")[2]
    assert max(map(len, out.splitlines())) <= 80


def test_refusals_name_options_and_not_keywords(tmp_path):
    (path := tmp_path / "stray.csv").write_text("y,x\n1,2\n2,3\n4,tbc\n5,9\n")
    command = [sys.executable, "-m", "betahat", "fit", "y ~ x", path]
    assert "missing with --na." in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("refusal", "shown"),
    [
        ("Name the separator (sep=).", "Name the separator (--sep)."),
        ("The file's freq= counts; pass weights=", "The file's --freq counts; pass --weights"),
        ("Use decimal='.' or decimal=','.", "Use --decimal '.' or --decimal ','."),
        ("Pass na=[-200, 'n/a'], or na=[].", "Pass --na -200 --na 'n/a', or --na ''."),
        ("Set similar_levels='keep'.", "Set --similar-levels 'keep'."),
        ("It has 'go with na= now' and `a by= b`.", None),
        ('It has "it\'s on= here".', None),
        ("No file by=3/a.csv or data/on=1 exists.", None),
        ("Unexpected argument.\n  y ~ C(x, na= 1)", None),
    ],
)
def test_keywords_become_options_except_in_users_text(run, monkeypatch, refusal, shown):
    def refuse(*_, **__):
        raise bh.BetahatError(refusal)

    monkeypatch.setattr(bh, "ols", refuse)
    assert run("fit y~x d.csv").err == f"Error: {shown or refusal}\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize("line", ["show m.json", "predict m.json d.csv", "--help"])
def test_output_that_nobody_can_read_ends_without_a_traceback(line):
    bh.ols("y ~ x", "d.csv").save("m.json")
    command = f"{shlex.quote(sys.executable)} -m betahat {line}"
    closed = subprocess.run(f"{command} >&-", shell=True, capture_output=True, text=True)
    assert closed.returncode == 1
    assert closed.stderr.startswith("Error: Could not write to standard output")
    assert closed.stderr.count("\n") == 1
    reader, writer = os.pipe()
    os.close(reader)
    broken = subprocess.run(command, shell=True, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (broken.returncode, broken.stderr) == (1, b"")


def test_a_repeated_at_adds_its_values(run):
    printed = run("fit y~x d.csv --means x --at x=1 --at x=2,3 --json").out
    assert [row["x"] for row in json.loads(printed)["means"]] == [1, 2, 3]


@pytest.mark.parametrize("option", ["--webb", "--reps 99"])
def test_the_options_of_a_bootstrap_need_one(run, option):
    assert "need --bootstrap" in run(f"fit y~x d.csv --cluster id {option}").err
