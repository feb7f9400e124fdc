"""A model's regressions on subsets of its terms, and the share of R² that each term earns.

Subsets are compared by a QR factor in float64. If the other columns leave a share s of one's norm,
that costs -log10(s) of 16 digits: in the shares, and in telling apart subsets that are nearly tied.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from betahat._arguments import require_seed
from betahat._core.columns import Mask
from betahat._core.dd import Floats
from betahat._core.solving.subsets import Regressions, Tree
from betahat._design.levels.coding import contrast_pattern
from betahat._errors import BetahatError
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.anova import term_columns

_MOST_EXACT = 20  # terms; each more doubles the time and the memory
_MOST_SAMPLES = 100_000
_SAMPLING_WORK = 5e10  # orders x columns³, which take a few seconds
_SWEEPS = 40  # Each about halves what a draw remembers of its start.


def margins(model: LinearModel) -> Mask:
    """[a, b] says that term a contains term b, as `x:g` does `x`."""
    terms = list(map(set, model.design.formula.terms))
    needs = np.zeros((len(terms), len(terms)), bool)
    for row, term in zip(needs, terms, strict=True):
        if len(term) > 1:
            row[:] = [other < term for other in terms]
    return needs


def regressions(model: LinearModel, response: int, kept: Sequence[int] = ()) -> Regressions:
    """Refuse a model in which a term's columns depend on a term that could leave without it."""
    design, factors, needs = model.design, model.coding.factors, margins(model)
    for index, pattern in enumerate(contrast_pattern(design, factors)):
        if pattern:
            present = sorted({*kept, *np.flatnonzero(needs[index]), index})
            terms = tuple(design.formula.terms[j] for j in present)
            alone = replace(
                design, formula=design.formula._replace(terms=terms), spanned=frozenset()
            )
            if contrast_pattern(alone, factors)[present.index(index)] != pattern:
                raise BetahatError(
                    f"The columns of {model.coding.terms[index]} change with the other terms, so "
                    "it cannot be weighed against them. Add an intercept and the lower-order terms."
                )
    predictors, y = range(model.p), model.p + response
    cross = model.cross[np.ix_([*predictors, y], [*predictors, y])]
    floor = model.collinearity_floor.take(predictors, [y])
    return Regressions(cross, floor, model.nobs, term_columns(model), needs)


def _random_orders(needs: Mask, count: int, seed: int) -> Any:
    """Orders of the terms, uniform among those in which each follows its margins.

    Each term gets a uniform time of entry. Gibbs sampling draws again the times of the related
    terms, each between its last margin's and that of the first term that contains it.
    """
    rng = np.random.default_rng(seed)
    times, related = rng.random((len(needs), count)), np.flatnonzero((needs | needs.T).any(axis=0))
    times[related] = 0.5
    for term in np.tile(related, _SWEEPS):
        after, before = times[needs[term]], times[needs[:, term]]
        times[term] = rng.uniform(after.max(axis=0, initial=0), before.min(axis=0, initial=1))
    return times.argsort(axis=0).T


def importance(estimate: Estimate, samples: int | None, seed: int) -> dict[str, Any]:
    """The columns `term, share`, and `se` if the orders are sampled."""
    model = estimate.model
    model.require("subsets", "importance()")
    if samples is not None and not (isinstance(samples, Integral) and 1 < samples <= _MOST_SAMPLES):
        raise BetahatError(f"samples= is a whole number from 2 to {_MOST_SAMPLES:,}.")
    require_seed(seed)
    problem = regressions(model, estimate.response)
    count, total = len(problem.columns), problem.cross.hi[-1, -1] or np.nan
    figures: dict[str, Floats]
    if samples is None and count <= _MOST_EXACT:
        # The last terms are in the most nodes, so they should be the narrowest.
        order = np.lexsort(([-len(own) for own in problem.columns], problem.needs.sum(axis=1)))
        tree = Tree(problem, count)
        figures = {"share": tree.shapley(order.tolist())}
    else:
        samples = int(samples or np.clip(_SAMPLING_WORK / (model.p + 1) ** 3, 30, 10_000))
        tree, gains = Tree(problem), np.empty((samples, count))
        for gain, order in zip(gains, _random_orders(problem.needs, samples, seed), strict=True):
            gain[order] = -np.diff(tree.start(order))
        figures = {"share": gains.mean(axis=0), "se": gains.std(axis=0, ddof=1) / samples**0.5}
    shares = {name: values.clip(0) * tree.unit / total for name, values in figures.items()}
    return {"term": list(model.coding.terms), **shares}
