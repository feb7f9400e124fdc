"""Check that float64 sums serve every combination of the coefficients, and redo those that fail.

They fail where some rows are far noisier than others, or where one lies far out: the meat then has
small eigenvalues, which are lost in the rounding of the large ones or of the residuals.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.levels import level_sums
from betahat._core.moments import Moments
from betahat._core.summary import Summary, exceeds
from betahat._design.rows import Rows
from betahat._inference.covariance.scores import Scores, Summed
from betahat._inference.directions import along
from betahat._inference.model import Model, solve_model
from betahat._inference.passes import fold_rows
from betahat._inference.wald import LEAST_REFINED_SHARE, LEAST_SHARE
from betahat._sources.chunk import Source

Family = Callable[[Scores], Summed]

_UNSEEN = 1e-11  # of the largest eigenvalue: one below this may be 0 and some rounding


def _residual_floors(model: Model, peak: float) -> Floats:
    """For each response, the least eigenvalue that the residuals' rounding leaves 11 digits in."""
    residualiser = model.residualiser
    cancellation = 100 if residualiser.exact else residualiser.cancellation
    return model.solution.sse / model.df_resid * min(5e-6 * cancellation * peak, 1e20) ** 2


def _are_null(scores: Scores, family: Family, directions: Floats, largest: float) -> bool:
    """Whether these have no variance at all, as with fewer clusters than coefficients."""
    probe = np.linspace(1, 2, len(directions)).dot(directions)[None] / len(directions) ** 0.5
    variance = family(scores._replace(coordinates=along(scores.model, DD(probe)))).meat
    return abs(variance.item()) <= LEAST_REFINED_SHARE * largest


def doubtful_directions(scores: Scores, family: Family, found: Summed) -> dict[int, Floats]:
    """For each response that has any, the orthonormal directions (rows) to sum again."""
    model, doubtful = scores.model, {}
    for j, floor in enumerate(_residual_floors(model, found.peak).tolist()):
        meat = found.meat[j]
        if model.rank < len(meat):
            meat = meat[np.ix_(model.kept, model.kept)]
        bound = max(LEAST_SHARE * np.abs(meat).sum(axis=0).max(initial=0), floor)
        if not floor or exceeds(meat, np.full(len(meat), bound)):
            continue
        values, vectors = np.linalg.eigh(meat)
        sizes, directions = np.abs(values), np.zeros((len(meat), len(model.names)))
        directions[:, model.kept] = vectors.T
        largest = max(sizes.max(), model.solution.sse[j] / model.df_resid)
        least, unseen = sizes.min(), sizes < _UNSEEN * largest
        one = scores._replace(responses=slice(j, j + 1))
        if unseen.any() and _are_null(one, family, directions[unseen], largest):
            least = sizes[~unseen].min(initial=np.inf)
        if least < max(LEAST_SHARE * sizes.max(), floor):
            # The covariance of two directions is needed relative to the root of both variances.
            chosen = (sizes * least < 1e-7 * largest**2) | (sizes < 100 * floor)
            doubtful[j] = directions[chosen]
    return doubtful


def _exact_summary(shift: Floats, rows: Rows, _: Floats) -> Summary:
    if rows.skip.all():
        return Summary(Moments.empty(len(shift)))
    scale = None if rows.weights is None else DD(np.where(rows.skip, 1, rows.weights)).sqrt()
    columns = Columns(rows.values(exact=True), rows.skip, scale)
    numeric = Moments.from_products(rows.kernels.exact_products(columns, shift), shift)
    if not rows.blocks:
        return Summary(numeric)
    levels = level_sums(rows.kernels, columns, shift, rows.blocks)
    return Summary(numeric, levels.recentred(DD(shift), numeric.mean))


def refitted(model: Model, source: Source) -> Model:
    """The model with its moments and solution in extended precision throughout."""
    if not model.absorbed:  # whose moments always are
        summarise = partial(_exact_summary, model.tally.summary.numeric.mean.hi)
        summary = fold_rows(model, source, summarise, Summary.merge, width=2)
        again = solve_model(model.design, model.tally._replace(summary=summary))
        if np.array_equal(again.kept, model.kept):
            model = replace(again, solution=again.solution._replace(sse=model.solution.sse))
    return model.in_extended_precision()


def corrected(meat: Floats, directions: Floats, measured: Floats) -> DD:
    """The meat in extended precision, given its part in some orthonormal directions."""
    gap = (measured - DD(directions) @ meat @ directions.T).hi
    return DD(meat) + directions.T @ gap @ directions
