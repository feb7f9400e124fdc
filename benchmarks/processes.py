"""Jobs that start a new interpreter, read a file and print a result.

The programs are in `scripts/`. Each ends its output with a line of JSON: the figures to compare.
"""

import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from data import Data, firms, formula, plain
from timing import OURS, Contenders, Goal, Job, Result, Run, faster

SCRIPTS = Path(__file__).parent / "scripts"
CHECKOUT = Path(__file__).parent.parent
POLARS, PANDAS, FIXEST = "Polars + polars-ds", "pandas + statsmodels", "fread + fixest"
BASELINE, LATER = "baseline", "a later run"
FORMATS = {"csv": "CSV", "parquet": "Parquet", "xlsx": "Excel"}


def execute(*command: object, **environment: str) -> tuple[list[str], float, float]:
    """The lines that a command prints, its seconds, and its peak memory in MB."""
    done = subprocess.run(
        [sys.executable, "-S", SCRIPTS / "stopwatch.py", *map(str, command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if "ModuleNotFoundError" in done.stderr or "there is no package called" in done.stderr:
        raise ModuleNotFoundError(done.stderr)
    if done.returncode:
        raise RuntimeError(done.stderr[-200:] or "it was killed, or ran out of time")
    *lines, measured = done.stdout.splitlines()
    seconds, peak = map(float, measured.split())
    return lines, seconds, peak / 1e6


def script(name: str, path: Path, *arguments: object, **environment: str) -> Run:
    interpreter = shutil.which("Rscript") if name.endswith(".R") else sys.executable
    if interpreter is None:
        raise ModuleNotFoundError("Rscript")
    with path.open("rb") as file:  # No contender should be the one that waits for the disk.
        while file.read(1 << 20):
            pass
    lines, seconds, peak = execute(interpreter, SCRIPTS / name, path, *arguments, **environment)
    figures = json.loads(lines[-1])
    return Run(figures, figures.pop("seconds", seconds), peak)


def command_line(path: Path, model: str, **environment: str) -> Run:
    """The printed summary is timed. It is rounded, so the figures come from a second run."""
    command = sys.executable, "-m", "betahat", "fit", model, path
    _, seconds, peak = execute(*command, **environment)
    lines, _, _ = execute(*command, "--json", **environment)
    fit = json.loads("".join(lines))
    return Run({"coef": fit["coef"], "se": fit["se"]}, seconds, peak)


def ols(data: Data, rows: int, columns: int, suffix: str, *peers: str) -> Contenders:
    arguments = data.file(plain, rows, columns, suffix), formula(columns)
    scripts = {OURS: "ols_betahat.py", POLARS: "ols_polars.py", PANDAS: "ols_statsmodels.py"}
    return {name: partial(script, scripts[name], *arguments) for name in (OURS, *peers)}


def ols_by_command(data: Data, rows: int, columns: int) -> Contenders:
    ours = partial(command_line, data.file(plain, rows, columns, "csv"), formula(columns))
    return ols(data, rows, columns, "csv", PANDAS) | {OURS: ours}


def absorbed(data: Data) -> Contenders:
    path, model = data.file(firms, 5_000_000, 8, "csv"), f"{formula(8)} + region | firm + year"
    return {
        OURS: partial(script, "ols_betahat.py", path, model, "firm"),
        FIXEST: partial(script, "ols_fixest.R", path, model, "firm"),
    }


def grouped(data: Data, rows: int, suffix: str) -> Contenders:
    arguments = data.file(firms, rows, 8, suffix), formula(8), "firm"
    return {
        OURS: partial(script, "grouped_betahat.py", *arguments),
        POLARS: partial(script, "grouped_polars.py", *arguments),
    }


def flat_memory(job: str) -> Goal:
    def margin(result: Result, results: dict[str, Result]) -> float:
        if job not in results or OURS not in results[job].best or OURS not in result.best:
            return math.nan
        return 1.2 * results[job].best[OURS].peak_mb - result.best[OURS].peak_mb

    return Goal("memory within 20% of that at 5M", margin)


def _against_peers(data: Data) -> Iterator[Job]:
    small = [faster(2, PANDAS)]
    yield Job("command line, CSV 1k x 3", partial(ols_by_command, data, 1000, 3), small)
    yield Job("command line, CSV 100k x 8", partial(ols_by_command, data, 100_000, 8), small)
    yield Job("CSV 1k x 3", partial(ols, data, 1000, 3, "csv", PANDAS), small)
    yield Job("Excel 10k x 8", partial(ols, data, 10_000, 8, "xlsx", PANDAS), small)
    for suffix in "csv", "parquet":
        form, large = FORMATS[suffix], f"{FORMATS[suffix]} 5M x 10"
        yield Job(f"{form} 1M x 8", partial(ols, data, 1_000_000, 8, suffix, POLARS, PANDAS), small)
        yield Job(large, partial(ols, data, 5_000_000, 10, suffix, POLARS), [faster(1, POLARS)])
        goals = [faster(1.5, POLARS), flat_memory(large)]
        yield Job(f"{form} 20M x 10", partial(ols, data, 20_000_000, 10, suffix, POLARS), goals)
    name = "CSV 5M x 8, two-way absorbed, clustered"
    yield Job(name, partial(absorbed, data), [faster(4, FIXEST)])
    yield Job("CSV 20k x 8, 1,000 groups", partial(grouped, data, 20_000, "csv"))


def jobs(data: Data, baseline: Path | None) -> Iterator[Job]:
    """With `baseline`, the betahat in that folder of sources is one more peer of every job."""

    def with_baseline(job: Job) -> Contenders:
        contenders = job.prepare()
        return contenders | {BASELINE: partial(contenders[OURS], PYTHONPATH=str(baseline))}

    goals = [faster(3, BASELINE)] if baseline else []
    groups = Job(
        "Parquet 5M x 8, 250,000 groups", partial(grouped, data, 5_000_000, "parquet"), goals
    )
    for job in *_against_peers(data), groups:
        yield Job(job.name, partial(with_baseline, job), job.goals) if baseline else job


def _pip(*arguments: object) -> None:
    execute(sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet")


def first_runs(data: Data, wheel: Path | None, scratch: Path) -> Iterator[Job]:
    """Each first run follows a new installation of the wheel, and starts with empty caches."""
    home = scratch / "installation"
    environment = {
        "PYTHONPATH": str(home / "packages"),
        "XDG_CACHE_HOME": str(home / "cache"),
        "NUMBA_CACHE_DIR": str(home / "cache"),
    }

    @cache
    def built_wheel() -> Path:
        _pip("wheel", "--wheel-dir", scratch, CHECKOUT)
        return next(scratch.glob("*.whl"))

    def first_and_later(prepare, *arguments) -> Contenders:
        later = partial(prepare(data, *arguments)[OURS], **environment)
        source = wheel or built_wheel()

        def first() -> Run:
            shutil.rmtree(home, ignore_errors=True)
            _pip("install", "--target", home / "packages", source)
            return later()

        return {OURS: first, LATER: later}

    goal = Goal(
        "within 0.3 s", lambda result, _: result.seconds(LATER) + 0.3 - result.seconds(OURS)
    )
    for name, *job in (
        ("CSV 20k x 8, 1,000 groups", grouped, 20_000, "csv"),
        ("CSV 1M x 8", ols, 1_000_000, 8, "csv"),
        ("Parquet 1M x 8", ols, 1_000_000, 8, "parquet"),
        ("CSV 5M x 8, absorbed", absorbed),
        ("Parquet 5M x 8, 250,000 groups", grouped, 5_000_000, "parquet"),
    ):
        yield Job(f"first run, {name}", partial(first_and_later, *job), [goal])
