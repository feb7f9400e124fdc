"""What a kind of covariance must supply, and the covariance that results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from betahat._core.dd import DD, Floats
from betahat._errors import BetahatError
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.covariance.scores import MeatPass, Scores
from betahat._inference.model import Feature, LinearModel

KINDS: dict[str, type[CovarianceKind]] = {}


class MissingIdsError(BetahatError):
    """A fitted row has no value in an id column, so the model must be fitted again without it."""


@dataclass(frozen=True)
class CovarianceKind:
    """A value of `vcov=`.

    To add one, write a frozen dataclass that derives from this, with a `name` and a `meat`, and
    import its module in `covariance/__init__.py`. That registers it: `vcov=` takes its name, and a
    model file holds its name and its fields. So the fields must have defaults and be valid JSON,
    and `__post_init__` must check them, as they may come from a damaged file.
    """

    name: ClassVar[str]
    needs: ClassVar[Feature | None] = None  # of the model

    def __init_subclass__(cls) -> None:
        KINDS[cls.name] = cls

    @property
    def id_columns(self) -> tuple[Any, ...]:
        """Columns of ids that the fit must read. Rows without an id are left out of it."""
        return ()

    @property
    def allows_correlation(self) -> bool:
        """Whether the errors of different rows may be correlated."""
        return False

    @property
    def may_be_indefinite(self) -> bool:
        return False

    def meat(self, scores: Scores) -> MeatPass:
        """The pass that estimates the variance of the sum of the scores."""
        raise NotImplementedError


class Classical(CovarianceKind):
    """sigma**2 inverse(X'WX). It alone needs no pass over the rows."""

    name = "iid"


CLASSICAL = Classical()


class Covariance(NamedTuple):
    """The coefficients' covariance is B M B', with B the model's basis and M the meat."""

    kind: CovarianceKind = CLASSICAL
    label: str = "classical"
    meat: Floats | None = None  # responses x k x k; None stands for sigma**2 times the identity
    df: int | None = None  # of t and F, if not the residual degrees of freedom
    notes: tuple[str, ...] = ()
    matrix: Floats | None = None  # B M B' itself, where there is a meat, with all of its digits
    meat_low: Floats | None = None  # the meat's low parts where they matter; never saved
    freedom: Freedom | None = None  # if the degrees of freedom depend on what is tested
    auxiliary: tuple[Floats, ...] = ()  # the meats of the model's `auxiliary` regressions

    def exact_meat(self, response: int) -> DD | None:
        if self.meat is None or self.meat_low is None or not self.meat_low[response].any():
            return None
        return DD(self.meat[response], self.meat_low[response])


class FittedBlock(NamedTuple):
    """The model of a block of responses, and its covariance. Most fits have only one."""

    model: LinearModel
    covariance: Covariance = Covariance()
