"""Time betahat beside its peers. docs/benchmarks.md describes the method."""

import os

# These settings slow the peers' linear algebra, or make each process compile its Python again.
# They must go before NumPy is loaded, and every child process inherits their absence.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import argparse
import logging
import re
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import curves
import databases
import few_clusters
import instruments
import margins
import page
import panels
import penalised
import processes
import subsets
import validation
import warm
from data import Data
from timing import OURS, measure


def parse_arguments() -> argparse.Namespace:
    def existing(text: str) -> Path:
        if not Path(text).exists():
            parser.error(f"{text} does not exist")
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression that chooses jobs by name")
    add("--list", action="store_true", help="name the jobs and stop")
    add("--data", type=Path, default=processes.CHECKOUT / "build" / "data", help="cache folder")
    add("--scale", type=float, default=1, help="a factor for the rows, such as 0.001 for a trial")
    add("--wheel", type=existing, help="for the first runs; by default one is built")
    add("--baseline", type=existing, help="another checkout's src, to time in whole processes")
    add("--nist", type=existing, help="the folder of NIST's data, to count correct digits")
    add("--write", action="store_true", help="rewrite the tables and chart of docs/benchmarks.md")
    options = parser.parse_args()
    if options.write and (options.pattern or options.scale != 1):
        parser.error("--write needs every job, at full size")
    if options.baseline and not (options.baseline / "betahat").is_dir():
        parser.error("--baseline must be the folder that holds the package betahat")
    return options


def main(scratch: Path, servers: ExitStack) -> None:
    options = parse_arguments()
    data = Data(options.data.resolve(), options.scale)
    sections = {
        "Whole processes": [*processes.jobs(data, options.baseline), *penalised.process_jobs(data)],
        "The first run after installing": list(processes.first_runs(data, options.wheel, scratch)),
        "In a running process": [
            *instruments.jobs(data),
            *curves.jobs(data),
            *margins.jobs(data),
            *panels.jobs(data),
            *few_clusters.jobs(data),
            *penalised.jobs(data),
            *validation.jobs(data),
            *subsets.jobs(data),
            *databases.jobs(data, scratch, servers),
            *warm.jobs(data),
        ],
    }
    every_job = [job for jobs in sections.values() for job in jobs]
    chosen = [job for job in every_job if re.search(options.pattern, job.name, re.IGNORECASE)]
    if not chosen:
        sys.exit("No job has such a name. --list names them.")
    if options.list:
        print(*(job.name for job in chosen), sep="\n")
        return

    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # Importing some peers turns on every library's log.
    if options.nist:
        import digits

        print(table := digits.table(options.nist), end="\n\n")
        if options.write:
            page.replace("digits", table)
    print(page.setting(), page.HEADER, sep="\n\n")
    results = {}
    for job in chosen:
        results[job.name] = measure(job)
        print(page.rows(job, results), flush=True)
    print(f"\n{page.memory_table(results)}")
    if options.write:
        page.write(sections, results)
    if any(result.remarks.get(OURS, "").startswith("failed") for result in results.values()):
        sys.exit("betahat failed a job.")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, ExitStack() as servers:
        main(Path(folder), servers)
