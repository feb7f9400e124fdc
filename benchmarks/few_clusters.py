"""The jackknife and the wild bootstrap, each with its fit."""

from collections.abc import Iterator
from functools import partial

from data import Data, formula
from timing import OURS, Contenders, Job, Run, faster
from warm import figures, shuffled_labels

import betahat as bh

MODEL, CLUSTERS, DRAWS = formula(10), 50, 9999


def states(data: Data):
    frame = data.frame(1_000_000, 10)
    return frame.with_columns(state=shuffled_labels(len(frame), CLUSTERS)).to_pandas()


def jackknife(data: Data) -> Contenders:
    frame = states(data)

    def pyfixest() -> Run:
        """Its small-sample factor is another, so only the coefficients are compared."""
        from pyfixest import feols

        return Run({"coef": feols(MODEL, frame, vcov={"CRV3": "state"}, copy_data=False).coef()})

    return {
        OURS: lambda: figures(bh.ols(MODEL, frame, vcov=bh.cluster("state", kind="CR3"))),
        "pyfixest": pyfixest,
    }


def bootstrap(data: Data) -> Contenders:
    """The draws differ, so the sample's t is compared. Only betahat also finds the interval."""
    frame = states(data)

    def ours() -> Run:
        fit = bh.ols(MODEL, frame, vcov=bh.cluster("state"))
        fit.wild_bootstrap("x1", DRAWS)
        return Run({"t": [fit.t["x1"]]})

    def pyfixest() -> Run:
        from pyfixest import feols

        fit = feols(MODEL, frame, vcov={"CRV1": "state"}, copy_data=False)
        fit.wildboottest(param="x1", reps=DRAWS, seed=0)
        return Run({"t": [fit.tstat()["x1"]]})

    return {OURS: ours, "pyfixest": pyfixest}


def jobs(data: Data) -> Iterator[Job]:
    for name, prepare in ("CR3", jackknife), ("wild bootstrap", bootstrap):
        yield Job(f"{name}, 1M x 10, 50 clusters", partial(prepare, data), [faster(10)])
