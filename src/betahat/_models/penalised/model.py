"""A model whose slopes a penalty shrinks. `_core/solving/elastic_net.py` gives the objective."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from betahat._core.dd import DD, Floats, congruence
from betahat._core.moments import CentredMoments
from betahat._core.solving.elastic_net import ElasticNet
from betahat._core.solving.solver import Solution
from betahat._design.design import Design
from betahat._design.folds import Folds
from betahat._design.keyed import Keyed
from betahat._design.levels.coding import code
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError, suggestion
from betahat._formula import expand
from betahat._inference.model import Feature, LinearModel
from betahat._models.folded import Parts
from betahat._models.solving import collinearity_floor, require_rows
from betahat._sources.chunk import Source

RULES = {"min": "that of the least error", "1se": "the largest within 1 SE of the least error"}
_GRID = 100  # penalties


class Settings(NamedTuple):
    """What the user asked for."""

    penalties: tuple[float, ...]  # none, for the default grid
    l1_ratio: float
    unpenalised: tuple[str, ...]
    rule: str
    folds: Folds | None  # None if the one penalty is fixed

    @property
    def method(self) -> str:
        return {0.0: "Ridge", 1.0: "Lasso"}.get(self.l1_ratio, "Elastic net")


class Curve(NamedTuple):
    """The cross-validated error at each penalty."""

    penalty: Floats
    cv_rmse: Floats
    cv_se: Floats

    def choice(self, rule: str) -> int:
        """The place of the largest penalty whose error is the least, or within 1 SE of that."""
        best = self.cv_rmse.argmin()
        most = self.cv_rmse[best] + (self.cv_se[best] if rule == "1se" else 0)
        return int(np.where(self.cv_rmse <= most, self.penalty, -1).argmax())


class Problem:
    """A design's columns on all of its rows, ready to be solved at any penalty."""

    def __init__(
        self, design: Design, statistics: SufficientStatistics, settings: Settings
    ) -> None:
        require_rows(statistics, design)
        self.design, self.statistics, self.settings = design, statistics, settings
        self.coding = code(design, statistics.summary)
        self.moments = self.coding.moments(statistics.summary)
        self.floor = collinearity_floor(design, statistics, self.coding, self.moments)
        free = [*map(self._term, settings.unpenalised)]
        self.penalised = np.array([p.term not in free for p in self.coding.predictors])
        if not self.penalised.any():
            raise BetahatError("This model has no term to penalise. Add one, or use ols().")
        self.net = self.on(self.moments)

    def _term(self, text: str) -> int:
        """The place of a term among the formula's, however it is spelt."""
        terms = [*map(set, self.design.formula.terms)]
        if text in self.coding.terms:
            return self.coding.terms.index(text)
        if len(asked := expand(f"_ ~ {text}").terms) == 1 and set(asked[0]) in terms:
            return terms.index(set(asked[0]))
        raise BetahatError(
            f"unpenalised= takes a list of the formula's terms, and {text!r} is not one. "
            + suggestion(text, self.coding.terms)
        )

    def on(self, moments: CentredMoments) -> ElasticNet:
        """The same problem on some of the rows, whose own SDs then scale the penalty."""
        return ElasticNet(moments, self.design.formula.intercept, self.floor, self.penalised)

    def grid(self, reach: int = 1) -> Floats:
        """Penalties that fall evenly on a log scale, from one that shrinks every slope to 0.

        The first `reach` spans 4 powers of 10, or 2 if the columns outnumber the rows, and each
        further one as many again. The lasso's part of a penalty is in the response's units and
        ridge's has none, so the grid goes on until both are small. No ridge penalty gives exactly
        0, but 1,000 leaves a thousandth of each simple slope.
        """
        l1_ratio, largest = self.settings.l1_ratio, self.net.largest_penalty or 1
        share = (1e-4 if self.statistics.rows > self.net.p else 1e-2) ** reach
        least = share / (l1_ratio / largest + 10 * (1 - l1_ratio))
        return np.geomspace(largest / l1_ratio if l1_ratio else 1e3, least, _GRID)

    def solution(self, slopes: Floats) -> Solution:
        # The SSE is r'Cr, for the cross-products C and r = (-slopes, 1).
        sse = congruence(DD(np.append(-slopes, 1)[None]), self.net.cross).hi[0].clip(0)
        none = np.zeros((0, self.net.p))  # There is no inference, so there is nothing to whiten.
        return Solution(np.ones(self.net.p, bool), DD(slopes[:, None]), none, none, sse)

    def solved(self, penalty: float, **others: Any) -> PenalisedModel:
        """The model at one penalty. `others` are any of its further fields."""
        shared = self.design, self.statistics, self.coding, self.moments, self.net.cross, self.floor
        solution = self.solution(self.net.slopes(penalty, self.settings.l1_ratio))
        return PenalisedModel(*shared, solution, problem=self, penalty=penalty, **others)


@dataclass(frozen=True, kw_only=True)
class PenalisedModel(LinearModel):
    """It predicts as any linear model does, but has no bread, and so no standard errors."""

    problem: Problem
    penalty: float
    curve: Curve | None = None
    notes: tuple[str, ...] = ()  # on how the penalty was chosen
    folds: Parts = field(default_factory=Keyed)  # With these, an update chooses it again.

    def refined(self, source: Source) -> Self:
        return self

    def why_unsupported(self, feature: Feature) -> str:
        return "for a penalised fit. To add rows to one, use update()."

    @property
    def unscaled_variances(self) -> Floats:
        return np.full(len(self.names), np.nan)

    @property
    def slopes(self) -> Floats:
        return self.solution.slopes.hi[:, 0]

    @property
    def objective(self) -> float:
        """What the slopes minimise."""
        b, l1_ratio = abs(self.slopes * self.problem.net.scales), self.problem.settings.l1_ratio
        size = l1_ratio * b.sum() + (1 - l1_ratio) * b @ b / 2
        return self.solution.sse[0] / 2 / self.moments.weight.hi + self.penalty * size

    def path(self, penalties: Floats) -> Floats:
        """The slopes of all the rows, p x penalties."""
        return self.problem.net.path(penalties, self.problem.settings.l1_ratio)
