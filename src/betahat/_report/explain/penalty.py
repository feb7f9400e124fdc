"""The derivation of a penalised fit: how the penalty changes the equations in the correlations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._report.explain import describing, slopes
from betahat._report.explain.document import Block, Step
from betahat._report.explain.formula import figure_text, symbol
from betahat._report.explain.symbols import Y
from betahat._report.explain.workings import Workings


class PenalisedWorkings(Workings):
    """The figures that have a meaning without standard errors, of the columns that vary."""

    @cached_property
    def kept(self) -> Any:
        net = self.model.problem.net
        return np.union1d(np.flatnonzero(net.scales), net.free)

    @property
    def model(self) -> Any:
        return self.estimate.model

    @cached_property
    def _scalars(self) -> dict[str, float]:
        l1_ratio = self.model.problem.settings.l1_ratio
        return {"penalty": self.model.penalty, "ratio": l1_ratio, "beta_0": self.intercept}

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        # The penalty is on slopes per SD, and without an intercept the b are per RMS.
        scales = self.model.problem.net.scales[self.kept] / self.sd[:Y]
        penalty, l1_ratio, _ = self._scalars.values()
        own = {
            "t": penalty * l1_ratio * scales / self.sd[Y],
            "d": penalty * (1 - l1_ratio) * scales**2,
        }
        return own | {
            "mean": self.mean,
            "SD": self.sd,
            "r": self.r,
            "b": self.b,
            "beta": self.slopes,
        }


def _system(work: PenalisedWorkings) -> Step:
    penalty, l1_ratio, _ = work._scalars.values()
    t, d, j = work._arrays["t"], work._arrays["d"], work.ranked[0]
    left = work.r[Y, :Y] - work.r[:Y, :Y] @ work.b
    left[abs(left) < 1e-12] = 0  # What remains for an unpenalised column is rounding.
    fitted = "sum(k, r_jk * b_k)" if work.p > 1 else "b_j"
    blocks: list[Block] = [
        "The standardised slopes b of least squares leave residuals that are uncorrelated with "
        "every predictor, which gives one equation for each predictor j:",
        work.equation(f"{fitted} = r_yj"),
        f"This fit has a penalty of {figure_text(penalty)}. The ratio that falls on the sizes of "
        f"the slopes is {l1_ratio:g}, and the rest falls on their squares.",
    ]
    columns = {"r with y": work.r[Y], "b": work.b, "r left": left}
    scaled = int(np.argmax(t + d))
    scale = "" if work.centred else " * scale"
    names: dict[str, Any] = {
        "j": scaled,
        "scale": symbol(
            "s", "", work.model.spreads[work.kept[scaled]] / work.weight**0.5 / work.sd[scaled]
        ),
    }
    if not work.centred:
        blocks.append("For each predictor, s is its SD over its RMS.")
    if l1_ratio < 1:
        columns["d"] = d
        blocks += [
            "The part on the squares adds d to each predictor's correlation with itself. That "
            "shrinks every slope, and makes correlated predictors share their credit.",
            work.equation(f"d_j = penalty * (1 - ratio){scale * 2}", work.names[scaled], **names),
        ]
    if l1_ratio > 0:
        columns["t"] = t
        blocks += [
            "The part on the sizes moves each correlation with y towards 0 by a threshold t. A "
            "slope is exactly 0 where the others leave less than t of that correlation.",
            work.equation(f"t_j = penalty * ratio{scale} / SD_y", work.names[scaled], **names),
        ]
    ridge, lasso = " + d_j * b_j" * (l1_ratio < 1), " + t_j * sign" * (l1_ratio > 0)
    system = f"r_yj = {fitted}{ridge}{lasso}"
    sign = work.parse("sign(b_j)")
    blocks += [
        "So the equation of each slope that is not 0 becomes:",
        work.equation(system, sign=sign),
        "Here is their solution. 'r left' is the correlation with y that the slopes leave, which "
        "least squares would make 0. A term that is unpenalised keeps that equation.",
        work.table(columns),
    ]
    if work.b[j]:
        sign = work.parse("sign(b_j)", j=j)._replace(value=np.sign(work.b[j]))
        label = f"As a check, the equation for {work.names[j]}"
        blocks.append(work.equation(system, label, j=j, sign=sign))
    values = {"b": work.b, "threshold": t, "diagonal": d, "left": left}
    by_name = {name: work.by_name(own) for name, own in values.items()}
    return work.step("penalty", "What the penalty changes", blocks, **by_name)


def steps(work: PenalisedWorkings) -> Iterator[Step]:
    if not (work.p and work.varies):
        raise BetahatError("There are no correlations to explain, as a side of ~ does not vary.")
    yield describing.spreads(work)
    yield describing.correlations(work)
    yield _system(work)
    yield work.step("slopes", "Slopes", slopes.many_slopes(work), slope=work.by_name(work.slopes))
    yield slopes.intercept(work)
