"""`betahat explain`, and the tables that `--summary` reads."""

import json

import openpyxl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

PAPER = {
    "names": ["age", "school", "pay"],
    "n": 1200,
    "mean": [41.2, 13.5, 30.1],
    "sd": [11.3, 2.5, 9.7],
    "corr": [[-0.12], [0.25, 0.44]],
}
PLAIN = """name,n,mean,sd,age,school,pay
age,1200,41.2,11.3,1
school,1200,13.5,2.5,-0.12,1
pay,1200,30.1,9.7,0.25,0.44,1
"""
LAYOUTS = [
    PLAIN,
    """Table 1
Variable\tN\tM\tSD\t1\t2
1. age\t1,200\t41.2\t11.3\t—
2. school\t\t13.5\t2.5\t−.12*\t(.85)
3. pay\t\t30.1\t9.7\t.25**\t.44***
Note. * p < .05, ** p < .01
""",
    """;pay;age;school
age;0,25;1;-0,12
school;0,44;-0,12;1
pay;1;0,25;0,44
Mean;30,1;41,2;13,5
Std. Dev.;9,7;11,3;2,5
N;1200;1200;1200
""",
    """| | N | Mean | SD | (2) | (3) |
|---|---|---|---|---|---|
| (1) age | 1200 | 41.2 | 11.3 | -.12 | .25 |
| (2) school | 1200 | 13.5 | 2.5 | | .44 |
| (3) pay | 1200 | 30.1 | 9.7 | | |
""",
]


def run(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def table(tmp_path):
    def write(text):
        (path := tmp_path / "table.txt").write_text(text, encoding="utf-8")
        return path

    return write


def test_the_command_prints_what_the_library_gives(galton):
    work = bh.ols("height ~ mother", galton).explain()
    assert run("height ~ mother", galton) == f"{work}\n"
    assert run("height ~ mother", galton, "--format", "markdown") == work.markdown()
    assert "<math" in run("height ~ mother", galton, "--format", "html")
    assert json.loads(run("height ~ mother", galton, "--json")) == work.to_dict()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tables_are_read_as_papers_print_them(table, layout):
    wanted = bh.from_summary(**PAPER, decimals={"mean": 1, "sd": 1, "corr": 2})
    assert run("pay ~ .", table(layout), "--summary") == f"{bh.ols('pay ~ .', wanted).explain()}\n"


def test_a_workbook_is_read_like_text(tmp_path):
    book = openpyxl.Workbook()
    header, *rows = (line.split(",") for line in PLAIN.splitlines())
    for row in header, *([name, *map(float, cells)] for name, *cells in rows):
        book.active.append(row)
    book.save(path := tmp_path / "table.xlsx")
    shown = json.loads(run("pay ~ .", path, "--summary", "--json"))
    wanted = bh.ols("pay ~ .", bh.from_summary(**PAPER)).explain().values
    for name in "xtx", "xty":
        assert_allclose(shown["matrix"][name], wanted["matrix"][name])


def test_covariances_are_told_by_their_diagonal_and_n_may_be_an_option(table):
    path = table(",x,y\nx,4\ny,3,9\n")
    shown = json.loads(run("y ~ x", path, "--summary", "--n", 50, "--json"))
    assert shown["slopes"]["slope"]["x"] == pytest.approx(0.75)
    assert (shown["model"]["n"], shown["intercept"]["intercept"]) == (50, None)


def test_a_variable_may_be_called_n(table):
    model = json.loads(run("M ~ N", table(",N,M\nN,1\nM,0.5,1\n"), "--summary", "--json"))["model"]
    assert (model["predictors"], model["n"]) == (["N"], None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("pay,1200", "pay,1100"), "different n"),
        (PLAIN.replace("0.44", "O.44"), "'O.44' for pay with school"),
        (PLAIN.replace("name,n,mean", "name,n,median"), "'median' matches no variable"),
        (PLAIN.replace("0.25,0.44", "0.25,"), "school with pay"),
        ("x,y\n1,2\n2,5\n3,6\n", "a row for each variable"),
        ("", "no table"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(table, text, words):
    with pytest.raises(bh.BetahatError, match=words):
        run("pay ~ age", table(text), "--summary")


def test_options_of_a_table_are_refused_for_rows(galton):
    with pytest.raises(bh.BetahatError, match="add --summary"):
        run("height ~ mother", galton, "--n", 5)
