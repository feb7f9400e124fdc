"""Absorbed effects with clustered errors. fixest runs if Rscript, with fixest, is on the PATH."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from timing import Race, SelfTimed

import betahat as bh

PREDICTORS = [f"x{j}" for j in range(1, 6)]
_FIXEST = """
a <- commandArgs(TRUE); n <- as.integer(a[3]); file <- file(a[1], "rb")
d <- as.data.frame(sapply(strsplit(a[4], ",")[[1]], function(name) readBin(file, "double", n)))
d$worker <- as.integer(d$worker); d$firm <- as.integer(d$firm)
fixest::setFixest_nthreads(0); fixest::setFixest_notes(FALSE)
best <- Inf
for (i in 1:2) if (i == 1 || best < 5) best <- min(best, system.time({
  m <- fixest::feols(as.formula(a[2]), d, cluster = ~worker); s <- fixest::se(m)})[[3]])
cat(sprintf("%.17g", c(best, coef(m), s)))
"""


def panel(rows, workers, firms, moves=None):
    """Firms drawn at random or, with `moves`, changed that rarely and only for a near neighbour."""

    @cache
    def data():
        rng = np.random.default_rng(rows + firms)
        worker, firm = rng.integers(0, workers, rows), rng.integers(0, firms, rows)
        if moves:
            step = rng.integers(-2, 3, rows) * (rng.random(rows) < moves)
            firm = (rng.integers(0, firms, workers)[worker] + step).clip(0, firms - 1)
        effect = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm]
        frame = pd.DataFrame({name: rng.normal(size=rows) + effect for name in PREDICTORS})
        return frame.assign(
            y=frame.sum(axis=1) + effect + rng.normal(size=rows), worker=worker, firm=firm
        )

    return data


def fixest(formula, frame):
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder) / "data", Path(folder) / "fit.R"
        frame.to_numpy(float).T.tofile(path)
        script.write_text(_FIXEST)
        command = ["Rscript", script, path, formula, str(len(frame)), ",".join(frame)]
        seconds, *figures = map(float, subprocess.check_output(command, timeout=300).split())
    return SelfTimed(seconds, figures)


def pyfixest(formula, frame, lsmr=False):
    from pyfixest import LsmrDemeaner, feols

    options = {"copy_data": False, "store_data": False, "lean": True}
    options["demeaner"] = LsmrDemeaner() if lsmr else None
    fit = feols(formula, frame, vcov={"CRV1": "worker"}, **options)
    return np.concatenate([fit.coef(), fit.se()])


def race(name, data, effects="worker + firm", goal=2.0, mixed=True):
    formula = f"y ~ {' + '.join(PREDICTORS)} | {effects}"
    contenders = {"pyfixest (LSMR)": lambda: pyfixest(formula, data(), lsmr=True)}
    if mixed:  # otherwise its default method gives up, after minutes
        contenders["pyfixest"] = lambda: pyfixest(formula, data())
    if shutil.which("Rscript"):
        contenders["R fixest"] = cache(lambda: fixest(formula, data()))
    return Race(
        f"absorbed {name}",
        lambda: peers.ours(bh.ols(formula, data(), vcov=bh.cluster("worker"))),
        contenders,
        goal,
    )


def races():
    mixed = panel(2_000_000, 100_000, 1_000)
    yield race("2M x 5, 100k + 1k levels", mixed)
    yield race("2M x 5, 100k levels", mixed, "worker")
    yield race(
        "2M x 5, poorly connected", panel(2_000_000, 100_000, 1_000, 0.002), goal=1, mixed=False
    )
    yield race("1M x 5, 200k + 20k levels", panel(1_000_000, 200_000, 20_000))
    yield race("10k x 5, 1k + 20 levels", panel(10_000, 1_000, 20))
