"""A fit with all of its marginal effects, beside a peer's fit alone."""

from collections.abc import Iterator
from functools import partial

from curves import MODEL, in_any_order, spline_frame, splines
from data import Data
from timing import OURS, Contenders, Job, Run, faster

import betahat as bh


def marginal_effects(data: Data) -> Contenders:
    frame = spline_frame(data)

    def ours() -> Run:
        fit = bh.ols(MODEL, frame)
        fit.marginal_effects()
        return in_any_order(fit.coef, fit.se)

    return splines(data) | {OURS: ours}


def jobs(data: Data) -> Iterator[Job]:
    name = "two splines and marginal effects (the peer only fits)"
    yield Job(name, partial(marginal_effects, data), [faster(4)])
