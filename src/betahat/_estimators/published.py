"""Moments from a paper's table of means, standard deviations and correlations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from betahat._core import moments as core
from betahat._core import tolerances
from betahat._core.dd import DD, Floats
from betahat._core.summary import LARGEST, SMALLEST, Summary
from betahat._design.conversion.selection import NotHeldError
from betahat._design.design import Design
from betahat._design.rows import Omitted
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError, count, listing
from betahat._estimators.figures import labels_of, symmetric, vector
from betahat._estimators.moments import Moments, plain_term, terms_alone
from betahat._inference.covariance import Covariance
from betahat._inference.estimate import Estimate
from betahat._inference.model import Known, LinearModel
from betahat._models.moments.patterns import Patterns
from betahat._models.published import (
    Precision,
    coefficient_ranges,
    require_possible,
    rounding_note,
)
from betahat._sources.chunk import ColumnType, polars_table

_STAND_IN_N = 1 << 30  # where n is not given; nothing that depends on it is shown


@dataclass(frozen=True, repr=False, eq=False)
class Published(Moments):
    """`Moments` whose figures were given, and may have been rounded."""

    _precision: Precision | None = None

    def rounding(self, formula: str) -> Any:
        """How far rounding could move each coefficient: a table of `term, coef, low, high`.

        Whatever the unrounded figures were, their fit lies between `low` and `high`.

        The bound is close to what can be reached for a few predictors. It is looser for many and
        for the intercept, and infinite when they are too closely related for the rounding. It
        covers models of plain columns with an intercept, and not rows that `update` or `merge` add.
        """
        if self._precision is None:
            raise BetahatError("Say how the figures were rounded: from_summary(..., decimals=2).")
        model = self._solve(self._bind(formula))
        if not (found := list(self._ranges(model))):
            raise BetahatError("Rounding is bounded only for plain columns and an intercept.")
        low, high = np.hstack([ranges for _, ranges in found])
        responses = {"response": [y for y in model.responses for _ in model.names]}
        coef = np.concatenate([estimate.coef for estimate, _ in found])
        columns = {"term": list(model.names) * len(found), "coef": coef, "low": low, "high": high}
        return polars_table(responses | columns if found[1:] else columns)

    def _ranges(self, model: LinearModel) -> Iterator[tuple[Estimate, Floats]]:
        plain, names = model.design.plain, self.names
        if self._precision is not None and model.intercept and all(plain):
            precision = self._precision.take([names.index(str(name)) for name in plain])
            for response in range(len(model.responses)):
                estimate = Estimate(model, Covariance(), response)
                yield estimate, coefficient_ranges(estimate, precision)

    def _require_enough(self, design: Design) -> None:
        if design.formula.endogenous:
            raise BetahatError("Instruments need the rows or their moments(), not rounded figures.")
        if not design.formula.intercept:
            self._known.require("A model with no intercept")
        names = design.request.numbers
        chosen = [self.names.index(name) for name in names]
        r = np.asarray(self.corr())[np.ix_(chosen, chosen)]
        require_possible(names, r)
        if self.n is not None and self.n <= len(r) and np.linalg.matrix_rank(r, 1e-12) >= self.n:
            raise BetahatError(
                f"{count(self.n, 'row')} cannot have these correlations among {len(r)} variables: "
                "with so few rows, some would be exact combinations of the others. Check n=."
            )

    def _statistics(self, design: Design) -> SufficientStatistics:
        self._require_enough(design)
        try:
            statistics = super()._statistics(design)
        except NotHeldError as error:
            raise BetahatError(
                f"{error.term} needs the rows. Published figures determine only models in their "
                "own variables and in sums of multiples of them, such as I(after - before)."
            ) from None
        if not all(design.plain):
            self._known.require("Arithmetic on the variables", "sd")
        return statistics

    def _caveats(self, model: LinearModel) -> tuple[str, ...]:
        if self._precision is not None and not (model.intercept and all(model.design.plain)):
            return ("The effect of rounding is bounded only for plain columns and an intercept.",)
        return tuple(rounding_note(*pair) for pair in self._ranges(model) if model.rank > 1)


def _notes(known: Known, ddof: int, rounded: bool) -> Iterator[str]:
    divisor = f", whose SDs have the divisor n{f' - {ddof}' * bool(ddof)}" * (known.n and known.sd)
    yield f"From {'rounded ' * rounded}summary figures{divisor}."
    if not known.sd:
        yield "No SDs were given, so every variable is a z-score and the slopes are standardised."
    elif not known.mean:
        yield "No means were given, so the intercept is unknown."
    if not known.n:
        yield "No n was given, so standard errors, tests and sums of squares are unknown."


def _names(names: Any, *figures: Any) -> list[str]:
    if names is None:
        names = next(filter(None, map(labels_of, figures)), ())
    listed = [] if isinstance(names, str) else list(names)
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise BetahatError("names= must list the variables, such as ['income', 'age'].")
    if twice := [name for name, times in Counter(listed).items() if times > 1]:
        raise BetahatError(f"names= has {listing(twice)} more than once.")
    return list(map(str, listed))


def _whole_number(what: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 or value < least:
        raise BetahatError(f"{what} must be one whole number from {least}, not {value!r:.60}.")
    return int(float(value))


def _spreads_and_correlations(
    names: list[str], sd: Any, corr: Any, cov: Any
) -> tuple[Floats, Floats]:
    if (corr is None) == (cov is None) or (cov is not None and sd is not None):
        raise BetahatError("Give the correlations as corr= (with any sd=), or else only cov=.")
    if cov is not None:
        matrix = symmetric("cov", cov, names)
        spreads = np.sqrt(np.nan_to_num(matrix.diagonal()).clip(0))
    else:
        matrix = symmetric("corr", corr, names)
        spreads = np.ones(len(names)) if sd is None else vector("sd", sd, names)
        for j in np.flatnonzero(np.abs(matrix.diagonal() - 1) > 1e-6)[:1]:
            raise BetahatError(
                f"corr= has {matrix[j, j]:g} for {names[j]} with itself, which must be 1. Leave "
                "out reliabilities, and pass covariances as cov=."
            )
    for j in np.flatnonzero(~((spreads > SMALLEST) & (spreads < LARGEST)))[:1]:
        raise BetahatError(
            f"The {'SD' if cov is None else 'variance'} of {names[j]} must be given and positive "
            f"(an SD between {SMALLEST:g} and {LARGEST:g}). Leave out a constant."
        )
    r = matrix if cov is None else matrix / spreads / spreads[:, None]
    np.fill_diagonal(r, 1.0)
    return spreads, r


def _precision(decimals: Any, known: Known, sd: Floats, covariances: bool) -> Precision:
    kinds = ("mean", "sd", "corr", "cov")
    places = decimals if isinstance(decimals, Mapping) else dict.fromkeys(kinds, decimals)
    if not places.keys() <= set(kinds):
        raise BetahatError(f"decimals= is a number, or a dict with the keys {listing(kinds)}.")

    def half_unit(kind: str, given: bool = True) -> Floats:
        """Half a unit in the last printed place, for each variable."""
        if not given or kind not in places:
            return np.zeros(len(sd))
        each = places[kind]
        if kind not in ("mean", "sd") or not np.ndim(each):  # only those may differ by variable
            each = [each] * len(sd)
        if len(each) != len(sd):
            raise BetahatError(f"decimals= has {len(each)} counts for {len(sd)} figures of {kind}.")
        return 0.5 * 10.0 ** -np.array([_whole_number("decimals=", d, 0) for d in each], float)

    if covariances:
        r = half_unit("cov") / sd / sd[:, None]
    else:
        r = half_unit("corr") * (1 - np.eye(len(sd)))
    relative = half_unit("sd", known.sd and not covariances) / sd
    return Precision(half_unit("mean", known.mean), relative, r)


def from_summary(
    *,
    names: Sequence[str] | None = None,
    n: int | None = None,
    mean: Any = None,
    sd: Any = None,
    corr: Any = None,
    cov: Any = None,
    ddof: int = 1,
    decimals: int | Mapping[str, Any] | None = None,
) -> Published:
    """`Moments` from published figures, to pass to `ols` in place of the data.

    Only `corr` or `cov` is required. What the other figures would determine is unknown without
    them: errors and tests (`n`), the intercept (`mean`), and the slopes' units (`sd`).

    Parameters
    ----------
    names
        The variables; by default the labels of the figures, if they have any.
    n
        The number of observations.
    mean, sd
        A figure for each variable, in order or by name.
    corr, cov
        A matrix, or the rows of either triangle. The diagonal of `corr` may be left out.
    ddof
        The SDs or covariances were computed with the divisor ``n - ddof``.
    decimals
        The decimals that the figures were rounded to, or a dict of them for ``"mean"``, ``"sd"``,
        ``"corr"`` and ``"cov"``. Fits then say how far the rounding could move each slope.

    Notes
    -----
    A model with no intercept needs `n`, `mean` and `sd`. An action that needs a missing figure,
    such as `save`, is refused and names it. If rounding could explain why the correlations are
    impossible, only the models that use all of the clashing variables are refused.

    Examples
    --------
    >>> import betahat as bh
    >>> paper = bh.from_summary(
    ...     names=["father", "son"], n=1078, mean=[68, 69], sd=[2.7, 2.7], corr=[[0.5]]
    ... )
    >>> bh.ols("son ~ father", paper).coef
    Intercept  35.0000
    father      0.500000
    """
    names = _names(names, corr, cov, mean, sd)
    known = Known(n is not None, mean is not None, sd is not None or cov is not None)
    if known.mean and not known.sd:
        raise BetahatError("mean= is of no use without sd=. Give both, or neither.")
    ddof = _whole_number("ddof=", ddof, 0)
    rows = _whole_number("n=", n, max(ddof + 1, 2)) if known.n else _STAND_IN_N
    spreads, r = _spreads_and_correlations(names, sd, corr, cov)
    means = vector("mean", mean, names) if known.mean else np.zeros(len(names))
    if np.abs(means).max() > LARGEST:
        raise BetahatError(f"mean= has a figure beyond {LARGEST:g}. Change its unit.")
    precision = None if decimals is None else _precision(decimals, known, spreads, cov is not None)
    # A clash that rounding could cause is refused only by the models that it touches.
    require_possible(names, r, None if precision is None else precision.r)

    divisor = float(rows - ddof * (known.n and known.sd))
    cross = DD(r) * spreads * spreads[:, None] * divisor
    summary = Summary(core.CentredMoments(DD(float(rows), 0.0), DD(means), cross))
    notes = tuple(_notes(known, ddof, precision is not None))
    statistics = SufficientStatistics(summary, rows, rows, 0.0, Omitted(Counter()), notes=notes)
    roundings = (tolerances.PUBLISHED_RESOLUTION * spreads / np.hypot(spreads, means)).tolist()
    types = {name: ColumnType("number", each) for name, each in zip(names, roundings, strict=True)}
    design = Design(terms_alone([plain_term(name) for name in names]), types)
    return Published(design, Patterns(statistics), tuple(names), _known=known, _precision=precision)
