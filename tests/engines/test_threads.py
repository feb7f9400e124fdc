"""The fold on one machine: order, memory, progress and interruption."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import betahat as bh
from betahat._engines import progress
from betahat._engines.threads import merge_in_order


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 100])
def test_merging_keeps_the_order_in_a_balanced_tree(count):
    def merge(a, b):
        return a[0] + b[0], 1 + max(a[1], b[1])

    items, depth = merge_in_order((([item], 0) for item in range(count)), merge)
    assert items == list(range(count))
    assert depth == (count - 1).bit_length()


def test_a_fit_may_read_tables_that_come_from_other_fits(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "1")
    halves = [{"x": [0.0, 1.0], "y": [1.0, 3.0]}, {"x": [2.0, 3.0], "y": [5.0, 7.0]}]
    tables = ({"x": [x], "y": bh.ols("y ~ x", halves).predict({"x": [x]})} for x in range(9))
    np.testing.assert_allclose(bh.ols("y ~ x", tables).coef, [1, 2])


def test_a_refusal_stops_the_reading_and_gives_blas_its_threads_back(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "3")
    before, numbers, rows = threadpool_info(), iter(range(200)), np.arange(100_000.0)
    tables = ({"x": rows + (number != 3), "y": rows} for number in numbers)
    with pytest.raises(bh.BetahatError, match=r"log\(x\)") as kept:  # as a notebook keeps it
        bh.ols("y ~ log(x)", tables)
    assert kept.traceback and next(numbers) < 50
    assert threadpool_info() == before


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    rng = np.random.default_rng(0)
    tables = [{"x": rng.normal(size=50), "y": rng.normal(size=50)} for _ in range(23)]
    answers = set()
    for threads in "1", "2", "5":
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        fit = bh.ols("y ~ x", tables)
        answers.add((*fit.coef, *fit.se))
    assert len(answers) == 1
    monkeypatch.setenv("BETAHAT_THREADS", "many")
    with pytest.raises(bh.BetahatError, match="BETAHAT_THREADS"):
        bh.ols("y ~ x", tables)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, action):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        action()
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stream", "choice", "is_long", "expected"),
    [
        (Terminal, None, True, True),
        (Terminal, None, False, False),
        (Terminal, False, True, False),
        (io.StringIO, None, True, False),
        (io.StringIO, True, False, True),
    ],
)
def test_a_bar_shows_for_long_work_on_a_terminal_or_on_request(
    monkeypatch, capsys, galton, stream, choice, is_long, expected
):
    monkeypatch.setattr(progress, "PATIENCE", 0 if is_long else 1e9)
    text = shown(monkeypatch, stream(), lambda: bh.ols("height ~ father", galton, progress=choice))
    assert ("100%" in text and "rows" in text) if expected else text == ""
    assert "\n" not in text
    assert not text.rstrip("\r").rpartition("\r")[2].strip()  # it was erased
    assert capsys.readouterr().out == ""


def test_later_passes_follow_the_choice_of_the_fit(monkeypatch, houses):
    fit = bh.ols("price ~ area", houses, progress=True)
    assert "120 rows" in shown(monkeypatch, io.StringIO(), fit.residuals)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_bar_counts_the_partitions_of_a_dask_frame(monkeypatch, request, houses, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    frame = pytest.importorskip("dask.dataframe").from_pandas(houses, npartitions=4)
    text = shown(monkeypatch, io.StringIO(), lambda: bh.ols("price ~ area", frame, progress=True))
    assert "25%  30 rows" in text


def test_an_interruption_gives_blas_its_threads_back():
    before, rows = threadpool_info(), np.arange(100_000.0)

    def tables():
        yield from [{"x": rows, "y": rows}] * 20
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        bh.ols("y ~ x", tables())
    assert kept.traceback and threadpool_info() == before


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_the_command_quietly_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "betahat", "fit", "y ~ x", "-", "--save", "model.json"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as running:
        # A pipe holds little, so when this returns the fit is well under way.
        running.stdin.write(b"x,y\n" + b"1.25,2.5\n2.5,3.75\n3.5,7.25\n" * 1_200_000)
        running.send_signal(signal.SIGINT)
        out, err = running.communicate(timeout=60)
    assert (running.returncode, out, err.strip()) == (130, b"", b"")
    assert not list(tmp_path.iterdir())


def test_a_local_fit_imports_no_engine():
    script = (
        "import sys, betahat; betahat.ols('y ~ x', {'x': [1, 2, 4], 'y': [1, 3, 4]});"
        "assert not {'dask', 'distributed', 'pyspark', 'pyarrow', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
