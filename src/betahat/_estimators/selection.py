"""Choose which terms to keep: best subsets, and forward and backward steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from time import monotonic
from typing import Any

import numpy as np

from betahat._arguments import listed, require_choice
from betahat._design.folds import Folds
from betahat._design.time.timing import timing_of
from betahat._errors import BetahatError, count, suggestion
from betahat._estimators.moments import Moments
from betahat._estimators.ols import ols
from betahat._estimators.opening import open_design
from betahat._fit import Fit, result
from betahat._formula import expand
from betahat._inference.covariance import (
    CLASSICAL,
    Covariance,
    FittedBlock,
    covariances,
    kind_of,
    with_clusters,
)
from betahat._inference.model import LinearModel
from betahat._inference.notes import row_notes
from betahat._inference.passes import require_source
from betahat._inference.selected import SELECTED
from betahat._inference.subsets import margins
from betahat._models.fitting import fit_blocks
from betahat._models.folded import sum_folds
from betahat._models.learning import learn
from betahat._models.ols import solve_model
from betahat._models.submodel import submodel
from betahat._models.subsets import Search, choose
from betahat._report import text
from betahat._sources.chunk import table_for

_METHODS = {"best": "best subsets", "forward": "forward steps", "backward": "backward steps"}
_CRITERIA = {"bic": "BIC", "aic": "AIC", "cv": "cross-validated error"}
_FORMATS = {"sse": "{:.6g}", "aic": "{:.1f}", "bic": "{:.1f}", "cv_rmse": "{:.5g}"}
_MOST_TERMS = 300  # that a search may hold at once; steps take time as their fourth power
_MOST_CELLS = 200_000_000  # terms x columns², as branch and bound stacks a matrix for each term


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """What `select` found. `best` is the chosen `Fit`, and `notes` say what to keep in mind."""

    best: Fit
    notes: list[str]
    _title: str
    _columns: dict[str, Any]

    def table(self) -> Any:
        """The subset of each size with the least SSE: `size, terms, sse, aic, bic`.

        Cross-validation adds `cv_rmse`, and a search that ran out of time adds `proved`.
        """
        return table_for(self.best._source, self._columns)

    def __repr__(self) -> str:
        columns, rows, before = self._columns, [], set[str]()
        figures = [name for name in _FORMATS if name in columns]
        for row, terms in enumerate(columns["terms"]):
            own = terms.split(" + ")
            change = [f"+{term}" if row else term for term in own if term not in before]
            change += [f"-{term}" for term in sorted(before.difference(own, ["1"]))]
            label = f"{columns['size'][row]:<3} {' '.join(change)}"
            rows.append([label, *(_FORMATS[name].format(columns[name][row]) for name in figures)])
            before = set(own)
        lines = [*text.paragraph(self._title), ""]
        lines += text.table(["size, and change of terms", *figures], rows, range(1, 5), [1])
        lines += ["", *text.paragraph(self.best.formula, "Chosen: ")]
        return "\n".join(lines + text.notes_section(self.notes))


def _kept(model: LinearModel, keep: str | Sequence[str]) -> list[int]:
    """The positions of the terms in `keep`, and of their margins."""
    labels, terms = model.coding.terms, list(map(set, model.design.formula.terms))
    kept = np.zeros(len(terms), bool)
    for entry in map(str, listed(keep)):
        for term in (
            [terms[labels.index(entry)]] if entry in labels else expand(f"_ ~ {entry}").terms
        ):
            if set(term) not in terms:
                raise BetahatError(f"keep= names no term in {entry!r}. {suggestion(entry, labels)}")
            kept[terms.index(set(term))] = True
    return list(np.flatnonzero(kept | margins(model)[kept].any(axis=0)))


def _largest_size(model: LinearModel, method: str, is_cv: bool, kept: int, asked: Any) -> int:
    terms = len(model.coding.terms)
    if not (asked is None or (isinstance(asked, int | np.integer) and asked >= max(kept, 1))):
        raise BetahatError(f"max_terms= is a whole number from {max(kept, 1)}; it counts keep=.")
    if not terms or model.responses[1:]:
        raise BetahatError("select() needs one response, and some terms to choose from.")
    # Repeated rows leave degrees of freedom, but are fitted exactly along with their twins.
    is_saturated = not model.df_resid or (model.p >= model.fitted_rows and not model.solution.sse)
    if is_saturated and not (asked or is_cv):
        problem = (
            "There are so few rows that some subsets fit exactly, and AIC and BIC would choose "
            "those. Set max_terms=, well below the number of rows, or use criterion='cv'."
        )
        raise BetahatError(" ".join([problem, *row_notes(model.design, model.statistics)]))
    most = max(kept, min(asked or terms, terms, model.nobs))
    room = min(_MOST_TERMS, _MOST_CELLS // (model.p + 1) ** 2) if method == "best" else _MOST_TERMS
    if (most if method == "forward" else terms) > room:
        raise BetahatError(
            f"This search would hold more than the limit of {room} terms at once. Use "
            "method='forward' with max_terms=, or lasso()."
        )
    return int(most)


def select(
    formula: str,
    data: Any,
    method: str = "best",
    criterion: str = "bic",
    keep: str | Sequence[str] = (),
    *,
    max_terms: int | None = None,
    time_limit: float = 60,
    folds: int | str = 10,
    seed: int = 0,
    keep_together: str | None = None,
    forward: str | None = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    vcov: Any = "iid",
    cluster: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> Selection:
    """Choose which of a formula's terms to keep, from one read of the rows.

    A factor or a spline moves whole, and an interaction only joins a subset that has its margins.
    Every subset is fitted to the rows that are complete for the whole formula.

    Parameters
    ----------
    formula, data
        As for `ols`, with one response. Offsets and absorbed effects are in every subset.
    method
        ``"best"`` finds the least SSE for each number of terms, by branch and bound. ``"forward"``
        and ``"backward"`` add or drop one term at a time, which is quick but may miss it.
    criterion
        ``"bic"``, ``"aic"`` or ``"cv"``. The first two count coefficients, so with factors the
        choice may be a subset that is not in the table. ``"cv"`` repeats the search in each
        training set, and chooses the size with the least held-out error.
    keep
        Terms that every subset has, along with their margins.
    max_terms
        The largest size to try.
    time_limit
        The seconds after which branch and bound stops, and says what it has not proved.
    folds, seed, keep_together, forward
        For ``"cv"``, as for `Fit.cross_validate`.
    weights, freq, where, time, unit, vcov, cluster, progress
        As for `ols`. The covariance is that of the chosen fit, and plays no part in choosing it.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"a": [1, 2, 3, 4, 5, 6], "b": [1, 0, 0, 0, 0, 1], "y": [2, 5, 6, 7, 10, 12]}
    >>> bh.select("y ~ a + b", data).best.formula
    'y ~ a'
    """
    require_choice("method", method, _METHODS)
    require_choice("criterion", criterion, _CRITERIA)
    if not (isinstance(time_limit, Real) and time_limit >= 0):
        raise BetahatError("time_limit= is a number of seconds, 0 or more.")
    plan, kind = Folds(folds, seed, keep_together, forward), kind_of(with_clusters(vcov, cluster))
    is_cv, source, folded = criterion == "cv", None, None
    if plan != Folds() and not is_cv:
        raise BetahatError("The options of folds need criterion='cv'.")
    if isinstance(data, Moments):
        if is_cv:
            require_source(None, "Cross-validation")
        whole = ols(formula, data, weights=weights, freq=freq, where=where, time=time, vcov=kind)
        model = whole._model
        model.require("subsets", "select()")
        model.known.require("select()", "n")
    else:
        rows = weights, freq, where, timing_of(time, unit), progress
        design, source = open_design(
            formula, data, *rows, required=kind.id_columns, not_in_dot=plan.columns
        )
        if design.absorbed and is_cv:
            raise BetahatError(
                "Absorbed effects cannot be cross-validated. Keep C(firm) as a term."
            )
        if design.absorbed or kind != CLASSICAL:
            require_source(source, "Fitting the chosen terms with these effects or errors")
        design = learn(design, source)
        folded = sum_folds(design, source, plan) if is_cv else None
        [model] = (
            [solve_model(design, folded.statistics)] if folded else fit_blocks([design], source)
        )

    kept = _kept(model, keep)
    most = _largest_size(model, method, is_cv, len(kept), max_terms)
    choice = choose(model, Search(method, criterion, kept, most, monotonic() + time_limit), folded)
    how = f"by {_METHODS[method]} and the least {_CRITERIA[criterion]}"
    caveats = [f"These terms were chosen from {len(model.coding.terms)}, {how}.", SELECTED]
    if choice.unproved:
        caveats.append(
            f"The search stopped after {time_limit:g} seconds. Not proved to be the best: "
            f"{'; '.join(choice.unproved)}. Raise time_limit=, or set max_terms=."
        )
    chosen = submodel(model, choice.terms, source, caveats)
    blocks = covariances([chosen], kind, source)
    if isinstance(data, Moments):
        blocks = [FittedBlock(chosen, Covariance(notes=data._caveats(chosen)))]
    notes = [*caveats[2:], *choice.notes, *row_notes(model.design, model.statistics)]
    title = f"Terms for {model.responses[0]}, {how}, on {count(model.nobs, 'observation')}"
    return Selection(result(blocks, source), notes, title, choice.table)
