"""Choose among the subsets of a model's terms, by AIC, BIC or cross-validation."""

from __future__ import annotations

from math import exp, inf, log, nan, pi
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.solving.subsets import Found, Regressions, Tree
from betahat._errors import listing
from betahat._inference.model import LinearModel
from betahat._inference.subsets import regressions
from betahat._models.folded import Folded


class Search(NamedTuple):
    method: str
    criterion: str
    kept: list[int]  # the terms that every subset has
    most: int  # the largest size
    end: float  # the time at which to stop

    def among(self, problem: Regressions) -> Found:
        # n log(SSE) + penalty * rank is least where SSE * growth**rank is.
        growth = exp(_penalties(problem.rows).get(self.criterion, 0) / problem.rows)
        tree = Tree(problem, len(problem.columns) if self.method == "best" else 1)
        return tree.search(self.method, self.kept, self.most, growth, self.end)


class Choice(NamedTuple):
    terms: list[int]
    table: dict[str, Any]
    notes: list[str]
    unproved: list[str]  # what a search that ran out of time has not shown to be the best


def _penalties(rows: int) -> dict[str, float]:
    """What each criterion charges for one parameter."""
    return {"aic": 2, "bic": log(rows)}


def _figures(model: LinearModel, problem: Regressions, subsets: list[list[int]]) -> dict[str, Any]:
    """As in `Stats`. The search compared subsets in float64, but these have all their digits."""
    (_, sse, ranks), n = problem.solve_each(subsets), model.nobs
    df = model.df_resid + model.solution.kept.sum() - ranks
    # Fits that are exact but for rounding are tied, and so the smallest wins.
    resolved = np.where(df > 0, sse.clip(problem.floor.squares[-1] + 1e-300), nan)
    deviance = n * (np.log(2 * pi * resolved / n) + 1) - model.log_weights
    scores = {name: deviance + each * (n - df + 1) for name, each in _penalties(n).items()}
    labels = [" + ".join(model.coding.terms[j] for j in terms) or "1" for terms in subsets]
    return {"size": list(map(len, subsets)), "terms": labels, "sse": sse, **scores}


def _held_out_errors(problem: Regressions, folded: Folded, search: Search) -> tuple[Floats, bool]:
    """The RMSE of each size, and whether any search ran out of time.

    Each training set is searched afresh. Subsets that were chosen on all the rows have seen the
    held-out ones, and would favour sizes that are too large.
    """
    sse, weight, is_late = np.zeros(1), 0.0, False
    for split in folded.splits():
        cross = split.training.cross if split.intercept else split.training.about_zero()
        training = problem._replace(cross=cross, rows=split.training_nobs)
        subsets, unsettled = search.among(training)
        slopes = training.solve_each(subsets[:-1])[0]
        sse, weight = sse + split.sse(slopes), weight + split.held_out.weight.hi
        is_late |= any(unsettled)
    return np.sqrt(sse.clip(problem.floor.squares[-1]) / weight), is_late


def choose(model: LinearModel, search: Search, folded: Folded | None) -> Choice:
    problem, notes, unproved = regressions(model, 0, search.kept), [], []
    subsets, unsettled = search.among(problem)
    figures, is_in_doubt = _figures(model, problem, subsets), unsettled[-1]
    # The last subset is the criterion's own choice. The others are the best of each size.
    table = {name: values[:-1] for name, values in figures.items()}
    if len(sizes := np.flatnonzero(unsettled[:-1]) + len(search.kept)):
        table["proved"] = ~unsettled[:-1]
        unproved.append(f"the subsets of size {listing(map(str, sizes))}")
    if folded:
        figures["cv"], is_late = _held_out_errors(problem, folded, search)
        table["cv_rmse"], notes = figures["cv"], folded.notes
        is_in_doubt = is_late or len(sizes) > 0
    scores = np.nan_to_num(figures[search.criterion], nan=inf)
    first = int(not (model.centred or search.kept))  # Without an intercept, no terms are no model.
    winner = first + scores[first:].argmin()
    if subsets[winner] not in subsets[:-1]:
        notes.append(
            f"The chosen subset is not in the table, which goes by SSE. {search.criterion.upper()} "
            "also counts the coefficients, and some terms have more of them than others."
        )
    if is_in_doubt:
        unproved.append("the choice")
    return Choice(subsets[winner], table, notes, unproved)
