"""An estimate from published figures that lack the count, the means or the standard deviations.

The model is solved with stand-ins for those. Whatever depends on a stand-in is NaN here.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.estimate import Estimate, Stats


class Known(NamedTuple):
    n: bool = True
    mean: bool = True
    sd: bool = True  # without them the variables are z-scores, whose means are 0


@dataclass(frozen=True)
class PartialEstimate(Estimate):
    known: Known = Known()  # noqa: RUF009  (it is immutable)

    @property
    def coef(self) -> Floats:
        coef = self._whole.coef.copy()
        if self.known.sd and not self.known.mean:
            coef[0] = nan
        return coef

    @cached_property
    def _whole(self) -> Estimate:
        return Estimate(self.model, self.covariance, self.response)

    @cached_property
    def _mask(self) -> Floats:
        """1 for each coefficient whose error is known, else NaN."""
        mask = np.full(len(self.model.names), 1.0 if self.known.n else nan)
        if not self.known.mean:
            mask[0] = nan
        return mask

    @cached_property
    def se(self) -> Floats:
        return self._whole.se * self._mask

    @cached_property
    def vcov(self) -> Floats:
        return self._whole.vcov * np.outer(self._mask, self._mask)

    @cached_property
    def stats(self) -> Stats:
        hidden = set() if self.known.n else set(Stats._fields) - {"r", "r2"}
        if not self.known.sd:
            hidden |= {"loglik", "aic", "bic"}
        unknown: dict[str, Any] = dict.fromkeys(hidden, nan)
        return self._whole.stats._replace(**unknown)


def known_of(estimate: Estimate) -> Known:
    return estimate.known if isinstance(estimate, PartialEstimate) else Known()
