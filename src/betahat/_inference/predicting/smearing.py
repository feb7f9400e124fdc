"""Predictions of a logged response in its own units, by Duan's (1983) smearing estimate.

If log y = x'b + e, then exp(x'b) is about the median of y. Its mean is exp(x'b) E[exp(e)], and the
smearing factor estimates that expectation by the mean of exp(residual).
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._design.rows import DesignChunk
from betahat._design.statistics import Smearing
from betahat._errors import BetahatError
from betahat._formula import Node, transform_of
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_blocks
from betahat._sources.chunk import Source

_RATES = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10)}


class Logarithm(NamedTuple):
    """A response of the form ln(inner + shift) / rate."""

    inner: str
    shift: float
    rate: float
    smearing: Smearing = Smearing(1.0, 0.0)

    @staticmethod
    def of(response: Node) -> Logarithm | None:
        while response.kind == "group" or transform_of(response).is_identity:
            response = response.args[0]
        if not response.calls(*_RATES):
            return None
        inner, shift = response.args[0].bare(), float(response.value == "log1p")
        match inner.value, inner.args:
            case (("+",), (y, Node("number", added)) | (Node("number", added), y)):
                inner, shift = y, shift + added
            case (("-",), (y, Node("number", taken))):
                inner, shift = y, shift - taken
        return Logarithm(inner.label, shift, _RATES[response.value])

    def undone(self, logs: Floats, factor: float = 1.0) -> Floats:
        return np.exp(self.rate * logs) * factor - self.shift

    def mean(self, predictions: Floats) -> Floats:
        return self.undone(predictions, self.smearing.factor)

    def intervals(self, columns: Floats, critical: Floats | float) -> Floats:
        """`intervals.COLUMNS` in the response's units.

        The limits for one observation are quantiles, which need no smearing. Those for the mean
        also allow for the error of the smearing factor.
        """
        fit, se, _, _, low, high, extrapolates = columns
        se = np.sqrt(se**2 + self.smearing.variance / self.rate**2)
        mean, *limits = self.mean(np.array([fit, fit - critical * se, fit + critical * se]))
        quantiles = self.undone(np.array([low, high]))
        return np.array(
            [mean, (mean + self.shift) * self.rate * se, *limits, *quantiles, extrapolates]
        )


def _sums(rates: Floats, rows: DesignChunk, residuals: Floats) -> Floats:
    """For each response: the sums of w and w exp(e), then of w² times 1, exp(e), exp(2e), e²."""
    used = ~rows.skip
    errors = rates[:, None] * residuals[:, used]
    weights = np.ones(errors.shape[1]) if rows.weights is None else rows.weights[used]
    squares = weights if rows.analytic is None else weights * rows.analytic[used]
    terms = np.array([np.ones_like(errors), ratios := np.exp(errors), ratios**2, errors**2])
    return np.concatenate([terms[:2] @ weights, terms @ squares])


def smearing_factors(models: Sequence[LinearModel], source: Source) -> dict[str, Smearing]:
    """Those of all the logged responses, from one pass over the rows."""
    logs = [[Logarithm.of(y) for y in model.design.formula.responses] for model in models]
    if not any(map(any, logs)):
        return {}
    sums = [partial(_sums, np.array([y.rate if y else 0.0 for y in own])) for own in logs]
    totals = fold_blocks(models, source, sums, operator.add, 6 * len(logs[0]))
    found = {}
    for model, own, total in zip(models, logs, totals, strict=True):
        for name, y, (weight, ratios, *second) in zip(model.responses, own, total.T, strict=True):
            # The mean's log has the influence exp(e) / factor - 1 where the mean of log y has e.
            factor = ratios / weight
            excess = np.dot(second, [1, -2 / factor, factor**-2, -1]) / weight**2
            if y and np.isfinite(excess):
                found[name] = Smearing(float(factor), max(float(excess), 0.0))
    return found


def to_undo(response: Node, factors: Mapping[str, Smearing]) -> Logarithm | None:
    """What `scale="response"` does for a response; None if it is a plain column."""
    if response.bare().kind == "name":
        return None
    if (logarithm := Logarithm.of(response)) is None:
        raise BetahatError(
            f"scale='response' undoes a logarithm, and {response.label} is not one. "
            "Leave it out to predict that quantity."
        )
    if response.label not in factors:
        raise BetahatError(
            f"scale='response' needs the mean of exp(residual), and this fit of {response.label} "
            "has neither that nor its rows. Saving a fit keeps it only if the rows can still be "
            "read, so not after a stream, or an update or merge of saved models. Fit it on a file "
            "or a table. Or undo the log yourself, which gives the median and not the mean."
        )
    return logarithm._replace(smearing=factors[response.label])
