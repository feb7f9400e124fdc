"""An estimate from published figures that lack the count, the means or the standard deviations.

The model is solved with stand-ins: a huge n, means of 0 and SDs of 1. Whatever depends on a
stand-in is NaN here, and whatever would act on one calls `Known.require` first.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError, listing
from betahat._inference.estimate import Estimate, Stats


class Known(NamedTuple):
    """Which figures were given. A fit of rows has them all."""

    n: bool = True
    mean: bool = True
    sd: bool = True  # without them the variables are z-scores, whose means are 0

    def require(self, action: str, *needed: str) -> None:
        """Refuse an action unless the `needed` figures, by default all three, were given."""
        if lacking := [f"{name}=" for name in needed or self._fields if not getattr(self, name)]:
            raise BetahatError(
                f"{action} needs {listing(lacking)}, which from_summary was not given."
            )


ALL_KNOWN = Known()


@dataclass(frozen=True)
class PartialEstimate(Estimate):
    known: Known = ALL_KNOWN

    @property
    def coef(self) -> Floats:
        coef = super().coef.copy()
        if self.known.sd and not self.known.mean:
            coef[0] = nan
        return coef

    @property
    def _mask(self) -> Floats:
        """1 for each coefficient whose standard error is known, and NaN for the others."""
        mask = np.full(len(self.model.names), 1.0 if self.known.n else nan)
        if not self.known.mean:
            mask[0] = nan
        return mask

    @cached_property
    def se(self) -> Floats:
        return super().se * self._mask

    @cached_property
    def vcov(self) -> Floats:
        return super().vcov * np.outer(self._mask, self._mask)

    @cached_property
    def stats(self) -> Stats:
        hidden = set() if self.known.n else set(Stats._fields) - {"r", "r2"}
        if not self.known.sd:
            hidden |= {"loglik", "aic", "bic"}
        unknown: dict[str, Any] = dict.fromkeys(hidden, nan)
        return super().stats._replace(**unknown)


def known_of(estimate: Estimate) -> Known:
    return estimate.known if isinstance(estimate, PartialEstimate) else ALL_KNOWN
