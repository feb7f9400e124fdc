import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from store.stored_fits import assert_same_fit, start

import betahat as bh
from betahat._files import locked
from betahat._report.table_files import write_tables

FORMULA = "price ~ area + town"


@pytest.fixture
def model(houses, folder):
    """m.json is the fit of 0.csv; 1.csv to 3.csv hold the other rows."""
    for part in range(4):
        houses[30 * part : 30 * part + 30].to_csv(f"{part}.csv", index=False)
    fit = bh.ols(FORMULA, "0.csv")
    fit.save("m.json")
    return fit


def test_update_merge_and_show_give_one_fit_of_all_the_files(run, model, houses):
    assert run("update", "m.json", "1.csv", "-o", "half.json")[0] == 0
    assert run("show", "m.json")[1] == f"{model}\n"
    assert run("fit", FORMULA, "2.csv", "--save", "rest.json")[0] == 0
    assert run("update", "rest.json", "3.csv")[0] == 0
    _, merged, _ = run("merge", "half.json", "rest.json", "-o", "half.json", "--json")
    assert json.loads(merged) == json.loads(run("show", "half.json", "--json")[1])
    assert_same_fit(bh.load("half.json"), bh.ols(FORMULA, houses))
    assert run("show", "half.json", "--files")[1].split()[3::3] == [f"{n}.csv" for n in range(4)]
    assert "area" in run("show", "half.json", "--explain")[1]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("update m.json 1.csv 0.csv", "already added"),
        ("update m.json 1.csv -o 1.csv", "saved as JSON"),
        ("merge m.json -o all.xlsx", "saved as JSON"),
        ("update 0.csv 1.csv", "not a betahat model"),
        ("merge m.json m.json -o m.json", "count twice"),
        ("predict m.json 1.csv -o ./1.csv", "also an input"),
        ("predict m.json 1.csv -o m.json", "also an input"),
        ("predict m.json 1.csv -o out.xlsx", "must end in"),
        ("predict m.json 1.csv bad.csv -o 2.csv", "'Paris' at line 2 of bad.csv"),
        ("predict m.json 1.csv bad.csv -o out.parquet", "'Paris' at line 2 of bad.csv"),
        ("predict m.json 1.csv --level 95", "between 0 and 1"),
    ],
)
def test_a_refusal_changes_no_file(run, model, houses, folder, arguments, reason):
    houses.assign(town="Paris").to_csv("bad.csv", index=False)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    code, _, errors = run(*arguments.split())
    assert code == 1
    assert reason in errors
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def test_updates_by_several_processes_lose_nothing(model, houses):
    with locked("m.json"):  # so that they contend for it
        updates = [start("update", "m.json", f"{part}.csv") for part in (1, 2, 3)]
        with pytest.raises(subprocess.TimeoutExpired):
            updates[0].wait(1)
    assert [update.communicate()[1] for update in updates] == [b""] * 3
    assert_same_fit(bh.load("m.json"), bh.ols(FORMULA, houses))


def test_the_lock_admits_one_thread_at_a_time(folder):
    def add_one(_):
        with locked("count"):
            Path("count").write_text(str(int(Path("count").read_text()) + 1))

    Path("count").write_text("0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(300)))
    assert (Path("count").read_text(), [file.name for file in folder.iterdir()]) == (
        "300",
        ["count"],
    )


STALLS_IN_MID_WRITE = """
import pathlib, sys
from betahat.cli import main

def stall(path, content):
    with path.open("wb") as file:
        file.write(content[: len(content) // 2])
    print("writing", flush=True)
    sys.stdin.read()

pathlib.Path.write_bytes = stall
main()
"""


def test_an_update_killed_in_mid_write_leaves_the_old_model_and_no_lock(run, model):
    before = Path("m.json").read_bytes()
    command = [sys.executable, "-c", STALLS_IN_MID_WRITE, "update", "m.json", "1.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as update:
        assert update.stdout.readline().strip() == b"writing"
        update.kill()
    assert Path("m.json").read_bytes() == before
    assert run("update", "m.json", "1.csv")[0] == 0
    assert bh.load("m.json").stats.nobs == 60


def test_predictions_follow_the_inputs_own_cells(run, model):
    Path("new.csv").write_text('id,town,area,fit\n007,Oslo,50.50,"a,b"\n8,Oslo,,=1+1\n')
    code, output, errors = run("predict", "m.json", "new.csv")
    [value] = model.predict({"town": "Oslo", "area": 50.5})
    assert output == f'id,town,area,fit,fit_2\n007,Oslo,50.50,"a,b",{value}\n8,Oslo,,\'=1+1,\n'
    assert (code, errors) == (0, "No prediction for 1 of 2 rows: inputs are missing.\n")


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_intervals_of_several_responses_and_files_keep_their_order(run, model, houses, name):
    fit = bh.ols("price + rent ~ area + town", houses, weights="w", vcov="HC1")
    fit.save("m.json")
    houses[30:][houses.columns[::-1]].to_csv("1.csv", index=False)
    assert run("predict", "m.json", "0.csv", "1.csv", "--level", 0.9, "-o", name)[0] == 0
    separator = "\t" if "tsv" in name else ","
    table = pl.read_parquet(name) if "parquet" in name else pl.read_csv(name, separator=separator)
    assert table[:, : houses.shape[1]].equals(pl.DataFrame(houses.to_dict("list")))
    for column, values in fit["rent"].predict_interval(houses, 0.9).items():
        np.testing.assert_allclose(table[f"{column}_rent"], values, 1e-13)


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("x;n\n1.200;1.200\n950;950\n", ["--decimal", ","], [(1200, "1.200"), (950, "950")]),
        ("x;n\n1,5;1.200\n2,5;950\n", [], [(1.5, "1.200"), (2.5, "950")]),
        ("x,n\n1,1E5\n-999,2E3\n", ["--na", "-999"], [(1, "1E5"), (None, "2E3")]),
        ("x,n\n1.200,1.200\n950,950\n", ["--decimal", "."], [(1.2, "1.200"), (950, "950")]),
    ],
)
def test_parquet_holds_what_the_cells_meant(run, folder, text, options, rows):
    bh.ols("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}).save("m.json")
    Path("a.csv").write_text(text)
    assert run("predict", "m.json", "a.csv", *options, "-o", "out.parquet")[0] == 0
    assert pl.read_parquet("out.parquet")[:, :2].rows() == rows


def test_predict_says_which_rows_it_left_out(run, folder):
    bh.ols("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}).save("m.json")
    Path("a.csv").write_text("case,x\nLow,10\nMid,20\nHigh,30\nAverage,20\n")
    assert "Left out line 5" in run("predict", "m.json", "a.csv")[2]


def test_parquet_gets_the_types_that_every_cell_fits(run, folder):
    fit, rows = bh.ols("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}), 60_000
    fit.save("m.json")
    Path("a.csv").write_text("x,whole,late,word,code\n" + "1,2,3,4,05\n" * rows)
    Path("b.csv").write_text("x,whole,late,word,code\n1.5,NA,3.5,four,6\n")
    assert run("predict", "m.json", "a.csv", "b.csv", "-o", "out.parquet")[0] == 0
    table = pl.read_parquet("out.parquet")
    assert table[[0, rows], :5].rows() == [(1, 2, 3, "4", "05"), (1.5, None, 3.5, "four", "6")]
    typed = pl.DataFrame({"x": [1, 2], "code": ["1", "2"], "list": [[1], []]})
    typed.write_parquet("in.parquet")
    assert run("predict", "m.json", "in.parquet", "-o", "out.parquet")[0] == 0
    assert pl.read_parquet("out.parquet").equals(typed.with_columns(fit=fit.predict(typed)))
    assert "CSV cannot hold the column 'list'" in run("predict", "m.json", "in.parquet")[2]


def test_predict_reads_a_pipe_and_stops_quietly_when_its_reader_does(model, houses):
    process = start("predict", "m.json", "-", stdin=subprocess.PIPE)
    header, rows = Path("1.csv").read_bytes().split(b"\n", 1)
    process.stdin.write(header + b"\n" + rows * 200)
    process.stdin.close()
    assert process.stdout.readline().strip() == header.strip() + b",fit"
    process.stdout.close()
    assert process.stderr.read() == b""
    process.wait()


FORMULAS = [
    "=1+1",
    "+A1",
    "-2+3",
    "@SUM(A1)",
    "\t=x",
    " =x",
    "-1e3*A1",
    "＝1",
    "-1\n+cmd|' /C x'!A0",
]
HARMLESS = ["-1.5", "+2", "-1e-5", "-1,234.5", "-1 234,5", "-5%", "-$3", "-", "a=b", "-inf"]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_text_stays_text_and_numbers_stay_numbers(folder, kind):
    cells = pl.Series("=name", ["-1", *FORMULAS, *HARMLESS], kind)
    write_tables([cells.to_frame().with_columns(number=-2.5)], "out.csv")
    table = pl.read_csv(io.BytesIO(Path("out.csv").read_bytes()), infer_schema=False)
    assert table["'=name"].to_list() == ["-1", *(f"'{cell}" for cell in FORMULAS), *HARMLESS]
    assert set(table["number"]) == {"-2.5"}


def test_parquet_refuses_a_later_type_that_would_change_values(folder):
    assert write_tables([pl.DataFrame({"x": [1]}), pl.DataFrame({"x": [2.0]})], "a.parquet") == 2
    with pytest.raises(bh.BetahatError, match="Int64 at first and Float64 later"):
        write_tables([pl.DataFrame({"x": [1]}), pl.DataFrame({"x": [2.5]})], "b.parquet")
    assert [file.name for file in folder.iterdir()] == ["a.parquet"]
