"""Time a fit from CSV and Parquet beside a Polars read followed by polars-ds, and measure memory.

    python benchmarks/files.py [--rows 5000000] [--folder DIR] [--only speed|memory]

The default size writes 1.4 GB of files, and 9 GB more for the memory runs.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import betahat as bh

PREDICTORS = [f"x{i}" for i in range(10)]
FORMULA = "y ~ " + " + ".join(PREDICTORS)
SEMICOLONS: dict[str, Any] = {"separator": ";", "decimal_comma": True}
READERS: dict[str, Callable[[Path], pl.DataFrame]] = {
    "plain.csv": pl.read_csv,
    "semicolons.csv": partial(pl.read_csv, **SEMICOLONS),
    "plain.parquet": pl.read_parquet,
}
# Linux's own record: getrusage would count the memory of the process that started this one.
MEASURED_FIT = """
import re, sys, time, betahat
start = time.perf_counter()
betahat.ols(sys.argv[1], sys.argv[2])
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_files(folder: Path, rows: int) -> None:
    if all((folder / name).exists() for name in READERS):
        return
    rng = np.random.default_rng(0)
    data = pl.DataFrame({name: rng.normal(size=rows) for name in PREDICTORS})
    data = data.with_columns(y=pl.sum_horizontal(PREDICTORS) + rng.normal(size=rows))
    data = data.select(pl.all().round(6))
    data.write_csv(folder / "plain.csv")
    data.write_csv(folder / "semicolons.csv", **SEMICOLONS)
    data.write_parquet(folder / "plain.parquet")


def tenfold(path: Path) -> Path:
    larger = path.with_stem("tenfold")
    if larger.exists():
        return larger
    if path.suffix == ".parquet":
        pl.scan_parquet([path] * 10).sink_parquet(larger)
        return larger
    with path.open("rb") as source, larger.open("wb") as target:
        target.write(header := source.readline())
        for _ in range(10):
            source.seek(len(header))
            shutil.copyfileobj(source, target)
    return larger


def peer_fit(path: Path) -> pl.DataFrame:
    import polars_ds

    report = polars_ds.lin_reg_report(*PREDICTORS, target="y", add_bias=True)
    return READERS[path.name](path).select(report.alias("report")).unnest("report")


def speed(folder: Path, repeats: int) -> None:
    print(f"{'seconds':16}{'betahat':>9}{'read':>9}{'read+fit':>9}{'ratio':>9}")
    for name, read in READERS.items():
        path = folder / name
        fit, report = bh.ols(FORMULA, path), peer_fit(path)
        for ours, theirs in (fit.coef, "beta"), (fit.se, "std_err"):  # its intercept is last
            np.testing.assert_allclose(np.roll(ours, -1), report[theirs], rtol=1e-6)
        runs = partial(bh.ols, FORMULA), read, peer_fit
        ours, reading, peer = np.min(
            [[timed(run, path) for run in runs] for _ in range(repeats)], 0
        )
        print(f"{name:16}{ours:9.2f}{reading:9.2f}{peer:9.2f}{peer / ours:8.2f}x")


def timed(run: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    run(path)
    return time.perf_counter() - start


def memory(folder: Path) -> None:
    print(f"{'a new process':16}{'file MB':>9}{'seconds':>9}{'peak MB':>9}")
    for name in "plain.csv", "plain.parquet":
        for path in folder / name, tenfold(folder / name):
            command = [sys.executable, "-c", MEASURED_FIT, FORMULA, str(path)]
            seconds, kilobytes = map(float, subprocess.check_output(command).split())
            size = path.stat().st_size / 1e6
            print(f"{path.name:16}{size:9.0f}{seconds:9.2f}{kilobytes * 1024 / 1e6:9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    parser.add_argument("--only", choices=["speed", "memory"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)) / f"{args.rows}-rows"
        folder.mkdir(parents=True, exist_ok=True)
        write_files(folder, args.rows)
        if args.only != "memory":
            speed(folder, args.repeats)
        if args.only != "speed":
            memory(folder)


if __name__ == "__main__":
    main()
