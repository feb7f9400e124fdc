"""The lasso, ridge and the elastic net."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from betahat._arguments import listed, require_choice
from betahat._design.binding import require_not_too_wide
from betahat._design.design import Design
from betahat._design.folds import Folds
from betahat._design.time.timing import timing_of
from betahat._errors import BetahatError
from betahat._estimators.moments import Moments, require_same_rows
from betahat._estimators.opening import open_design
from betahat._models.folded import sum_folds
from betahat._models.learning import learn
from betahat._models.ols import checked_statistics
from betahat._models.penalised.model import RULES, Problem, Settings
from betahat._models.penalised.tuning import tuned
from betahat._penalised import PenalisedFit

_MOST_PENALTIES = 10_000


def _settings(penalty: Any, l1_ratio: Any, unpenalised: Any, rule: Any, folds: Folds) -> Settings:
    values = np.ravel(np.array([] if penalty is None else penalty, object))
    are_valid = all(isinstance(value, Real) and 0 <= float(value) < 1e100 for value in values)
    if penalty is not None and not (are_valid and 0 < len(values) <= _MOST_PENALTIES):
        raise BetahatError(
            f"penalty= is a number from 0, or a list of up to {_MOST_PENALTIES:,} to choose from."
        )
    if not (isinstance(l1_ratio, Real) and 0 <= float(l1_ratio) <= 1):
        raise BetahatError("l1_ratio= is a number from 0, for ridge, to 1, for the lasso.")
    require_choice("rule", rule, RULES)
    terms = tuple(map(str, listed(unpenalised)))
    # One penalty is cross-validated only if an option of the folds asks for that.
    plan = None if penalty is not None and np.ndim(penalty) == 0 and folds == Folds() else folds
    return Settings(tuple(map(float, values)), float(l1_ratio), terms, rule, plan)


def _require_plain(design: Design) -> None:
    if design.formula.responses[1:]:
        raise BetahatError("Each response needs a penalty of its own, so fit them one at a time.")
    if design.absorbed or design.formula.endogenous:
        raise BetahatError(
            "A penalised model has no '|' in its formula. To adjust for a factor in full, write it "
            "as a term, and name it in unpenalised=."
        )


def lasso(
    formula: str,
    data: Any,
    penalty: Any = None,
    l1_ratio: float = 1,
    folds: int | str = 10,
    rule: str = "min",
    *,
    unpenalised: str | Sequence[str] | None = None,
    seed: int = 0,
    keep_together: str | None = None,
    forward: str | None = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> PenalisedFit:
    """Fit a linear model with its slopes shrunk towards 0, and the weakest to exactly 0.

    It minimises ``SSE / 2n + penalty * sum(l1_ratio * |b| + (1 - l1_ratio) * b**2 / 2)``, where b
    are the slopes of columns scaled to an SD of 1, with the divisor n and within each training
    set. With weights, n is their total. The coefficients are given in the data's units. One read
    of the rows serves every fold and penalty, and the columns may outnumber the rows.

    A factor's levels are shrunk towards its baseline, so with three or more the fit depends on
    which that is. ``C(town, contrast="none")`` has a column for every level, and so treats them
    alike. A transform such as ``ns(x, 4)`` learns its knots once, from all the rows.

    Parameters
    ----------
    formula, data
        As for `ols`, with one response and no ``|``. `Moments` need a fixed `penalty`.
    penalty
        A number; or a list to choose from by cross-validation. By default the choice is among 100,
        which start where every slope is 0 and go on until the error stops falling.
    l1_ratio
        1 is the lasso, 0 is `ridge`, and between them is the elastic net.
    folds, seed, keep_together, forward
        As for `Fit.cross_validate`.
    rule
        "min" chooses the penalty with the least error. "1se" chooses the largest whose error is
        within one standard error of that, which gives a simpler model.
    unpenalised
        Terms whose slopes are not shrunk. The intercept never is.
    weights, freq, where, time, unit, progress
        As for `ols`.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"a": [-1, -1, 1, 1], "b": [-1, 1, -1, 1], "y": [1.5, 2.5, 7.5, 8.5]}
    >>> bh.lasso("y ~ a + b", data, penalty=1).coef.tolist()
    [5.0, 2.0, 0.0]
    """
    plan, timing = Folds(folds, seed, keep_together, forward), timing_of(time, unit)
    settings = _settings(penalty, l1_ratio, unpenalised, rule, plan)
    if isinstance(data, Moments):
        if timing or settings.folds:
            raise BetahatError(
                "Moments hold no rows to put in folds or in time order. Give one number as "
                "penalty=, or pass the data."
            )
        require_same_rows(data, weights, freq, where)
        _require_plain(design := data._bind(formula))
        require_not_too_wide(design, data._patterns.complete.rows_read)
        problem = Problem(design, data._statistics(design), settings)
        return PenalisedFit.of(problem.solved(*settings.penalties, known=data._known), None)
    rows = weights, freq, where, timing, progress
    design, source = open_design(
        formula, data, *rows, not_in_dot=plan.columns, takes_instruments=True
    )
    _require_plain(design)
    design = learn(design, source)
    if settings.folds:
        folded = sum_folds(design, source, plan)
        return PenalisedFit.of(tuned(Problem(design, folded.statistics, settings), folded), source)
    problem = Problem(design, checked_statistics([design], source)[0], settings)
    return PenalisedFit.of(problem.solved(*settings.penalties), source)


def ridge(
    formula: str, data: Any, penalty: Any = None, l1_ratio: float = 0, *more: Any, **options: Any
) -> PenalisedFit:
    """Fit a linear model with all its slopes shrunk towards 0: `lasso` with ``l1_ratio=0``.

    It takes the same options. The penalty is added to the diagonal of the predictors' correlation
    matrix, so it has no units.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"a": [-1, -1, 1, 1], "b": [-1, 1, -1, 1], "y": [1.5, 2.5, 7.5, 8.5]}
    >>> [round(b, 6) for b in bh.ridge("y ~ a + b", data, penalty=1).coef]
    [5.0, 1.5, 0.25]
    """
    return lasso(formula, data, penalty, l1_ratio, *more, **options)
