"""Time betahat beside its peers, and check that the answers agree.

python benchmarks/run.py [SUITE ...] [--only TEXT] [--json FILE]
"""

import argparse
import json
import os
import platform
import warnings
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

import timing

SUITES = sorted(path.stem.removeprefix("race_") for path in Path(__file__).parent.glob("race_*.py"))
PACKAGES = (
    "numpy numba polars pandas scikit-learn scikit-learn-intelex statsmodels polars-ds polars-ols "
    "pyfixest dask pyspark"
)


def setting() -> str:
    versions = {d.name.lower().replace("_", "-"): d.version for d in distributions()}
    listed = ", ".join(f"{name} {versions[name]}" for name in PACKAGES.split() if name in versions)
    system = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    return f"Measured on {system}, with Python {platform.python_version()}, {listed}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=", ".join(SUITES))
    parser.add_argument("--only", default="", help="run the races whose names hold this")
    parser.add_argument("--no-peers", action="store_true", help="time betahat alone")
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    results = []
    for suite in args.suites:
        for race in import_module(f"race_{suite}").races():
            if args.only in race.name:
                if args.no_peers:
                    race.peers = {}
                outcome = timing.run(race)
                print(outcome, flush=True)
                results.append({"suite": suite, **asdict(outcome)})
    if args.json:
        args.json.write_text(json.dumps({"setting": setting(), "results": results}, indent=1))


if __name__ == "__main__":
    main()
