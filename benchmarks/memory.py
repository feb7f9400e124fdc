"""Peak memory and time of a fit in a new process, from a file and from one ten times as long.

    python benchmarks/memory.py [--rows 5000000]

It needs Linux. The default size writes 6 GB of temporary files.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
from race_files import written

# Linux's own record: getrusage would count the memory of the process that started this one.
MEASURED_FIT = """
import re, sys, time, betahat
start = time.perf_counter()
betahat.ols("y ~ .", sys.argv[1])
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def tenfold(path: Path) -> Path:
    larger = path.with_stem("tenfold")
    if path.suffix == ".parquet":
        pl.scan_parquet([path] * 10).sink_parquet(larger)
        return larger
    with path.open("rb") as source, larger.open("wb") as target:
        target.write(header := source.readline())
        for _ in range(10):
            source.seek(len(header))
            shutil.copyfileobj(source, target)
    return larger


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    print(f"{'':8}{'rows':>12}{'file MB':>9}{'seconds':>9}{'peak MB':>9}")
    for form in "CSV", "Parquet":
        first = Path(written(form, rows, 10, 1))
        for length, path in (rows, first), (10 * rows, tenfold(first)):
            command = [sys.executable, "-c", MEASURED_FIT, str(path)]
            seconds, kilobytes = map(float, subprocess.check_output(command).split())
            size, peak = path.stat().st_size / 1e6, kilobytes * 1024 / 1e6
            print(f"{form:8}{length:12,}{size:9.0f}{seconds:9.2f}{peak:9.0f}")
            path.unlink()


if __name__ == "__main__":
    main()
