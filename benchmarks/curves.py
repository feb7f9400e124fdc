"""Splines, with the time to find their knots."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from data import Data
from timing import OURS, Contenders, Job, Run, faster
from warm import shuffled_labels

import betahat as bh

MODEL = "y ~ bs(x1, df=8) + bs(x2, df=5) + town * x3"


def spline_frame(data: Data):
    frame = data.frame(1_000_000, 3).to_pandas()
    frame["town"] = np.array([f"town {j}" for j in range(5)])[shuffled_labels(len(frame), 5)]
    return frame


def in_any_order(coef, se) -> Run:
    """patsy makes the same columns, but puts the factor's first."""
    return Run({"coef": np.sort(coef), "se": np.sort(se)})


def splines(data: Data) -> Contenders:
    frame = spline_frame(data)

    def ours() -> Run:
        fit = bh.ols(MODEL, frame)
        return in_any_order(fit.coef, fit.se)

    def statsmodels() -> Run:
        from statsmodels.formula.api import ols

        fit = ols(MODEL, frame).fit()
        return in_any_order(fit.params, fit.bse)

    return {OURS: ours, "statsmodels": statsmodels}


def jobs(data: Data) -> Iterator[Job]:
    name = "two splines, 1M"
    yield Job(name, partial(splines, data), [faster(10)])
