"""Marginal effects, marginal means, and contrasts of those means."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations as pairs_of
from itertools import product
from math import prod
from typing import Any

import numpy as np

from betahat._arguments import listed, require_choice
from betahat._core.dd import DD
from betahat._design.design import Piece, factor_input
from betahat._errors import BetahatError, listing
from betahat._formula import Node
from betahat._inference.effects.absorbed_level import level_variance
from betahat._inference.effects.averages import Population, Question
from betahat._inference.effects.combinations import FIGURES, Combinations, require_room, table
from betahat._inference.effects.moments import FITTED, Moment
from betahat._inference.effects.multiplicity import by_family
from betahat._inference.effects.variables import (
    BINARY,
    Setting,
    Value,
    Variables,
    is_binary,
    is_column,
    leaves,
    settings,
)
from betahat._inference.estimate import Estimate
from betahat._sources.chunk import Source


class _Margins:
    """What the three kinds of question share: the values of `at`, and the rows to average over."""

    def __init__(self, estimate: Estimate, source: Source | None, what: str, by: Any, at: Any):
        estimate.model.known.require(what, "n")
        self.estimate, self.model = estimate, estimate.model
        self.variables = variables = Variables(estimate.model)
        self.at = variables.at(at)
        self.fixed: Setting = ()  # the numbers that are held at their means
        # Answers are averages over `rows`: the fitted rows, until `balance` makes them a grid.
        self.fitted = self.rows = Population(estimate, source, what, variables.groups(by))

    def values_of(self, of: Any) -> dict[Node, list[Value]]:
        """The variables that `of` names, with their levels or the values that `at` gave them."""
        variables, found = self.variables, {}
        for named in variables.crossed(of):
            for node in [named] if named in self.at else variables.standing_for(named):
                found[node] = self.at.pop(node, []) or variables.values(node)
                if not found[node] and node in variables.absorbed:
                    raise BetahatError(
                        f"{node.label} is absorbed, so it has no coefficients to compare. "
                        "Write it before the '|', or see fixed_effects()."
                    )
                if not found[node]:
                    raise BetahatError(
                        f"{node.label} has no levels, so choose its values: "
                        f"at={{{node.label!r}: [1, 2]}}, or --at on the command line."
                    )
        if not found:
            raise BetahatError("Name the variable to compare the levels of, such as 'group'.")
        return found

    def balance(self, of: Iterable[Node]) -> None:
        """Weight the other factors' levels equally, and hold the other numbers at their means."""
        variables, fitted = self.variables, self.fitted
        for node in fitted.by:
            self.at |= self.values_of(factor_input(node).spelling)
        given = {*of, *self.at}
        # A step follows its column if that has a value, and is otherwise a factor like any other.
        valued = given.union(filter(is_column, variables.all))
        stops = given | {v for v in variables.all if valued.isdisjoint(leaves([v]))}
        others = [v for v in dict.fromkeys(leaves(variables.inputs, stops)) if v not in given]
        levels = {v: variables.levels(v) for v in others}
        numbers = {
            v: Moment(products=((Piece(v),), (Piece(v),) * 2)) for v in others if not levels[v]
        }
        if text := set(self.model.design.prediction_request.labels) & {v.value for v in numbers}:
            raise BetahatError(f"balanced=True cannot average {listing(text)}. Set it with at=.")
        self.fitted = fitted = Population(self.estimate, fitted.source, fitted.what)
        fitted.measure([*numbers.values()])
        for node, moment in numbers.items():
            mean, mean_square = fitted.means(moment, (0, 1)).hi[0].tolist()
            if is_binary(mean, mean_square):
                levels[node] = BINARY
            else:
                self.fixed += ((node, Value(mean, "", mean)),)
        balance = {v: variables.values(v, own) for v, own in levels.items() if own}
        self.rows = Population(self.estimate, fitted.source, fitted.what, balance=balance)

    def question(self, of: Mapping[Node, list[Value]], slope: Node | None = None) -> Question:
        """A grid of `of`, which changes slowest, crossed with `at`."""
        require_room(self.model, prod(map(len, [*of.values(), *self.at.values()])))
        grid = product(settings(of), settings(self.at))
        # Where a variable is compared with itself, its own levels overrule those of `at`.
        points = [tuple(dict(self.fixed + at + own).items()) for own, at in grid]
        return Question(points, slope, frozenset(of))

    def table(
        self,
        names: Sequence[str],
        heads: Sequence[Sequence[Any]],
        changed: Iterable[Iterable[Node]],
        rows: DD,
        is_mean: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """The table of some averages: each of the heads, at each setting of `at`, in each group.

        `names` are the titles of the heads' columns, and `changed` the variables that each varies.
        """
        at = [[value.shown for _, value in setting] for setting in settings(self.at)]
        cells = [(*a, *b, *c) for a, b, c in product(heads, at, self.rows.groups)]
        labels: dict[str, list[Any]] = {}
        titles = (*names, *(factor_input(node).label for node in (*self.at, *self.rows.by)))
        for title, column in zip(titles, zip(*cells, strict=True), strict=True):
            labels[title + "_" * (title in (*labels, *FIGURES, "note"))] = list(column)
        taken = [
            listing(c.label for c in leaves(own) if c in self.variables.absorbed) for own in changed
        ]
        rows = _reshaped(rows, len(cells), -1)
        found = Combinations(np.full(len(cells), float(is_mean)), rows[:, :-1], rows[:, -1])
        absorbed = np.repeat(taken, len(cells) // len(taken)).tolist()
        return table(self.estimate, labels, found, absorbed=absorbed, **options)


def _reshaped(array: DD, *shape: int) -> DD:
    return DD(array.hi.reshape(shape), array.lo.reshape(shape))


@np.errstate(all="ignore")
def marginal_effects(
    estimate: Estimate,
    source: Source | None,
    of: Any = None,
    by: Any = None,
    at: Any = None,
    level: float = 0.95,
) -> dict[str, Any]:
    """Average slopes of numbers, and average differences from the baseline for the rest."""
    margins = _Margins(estimate, source, "marginal_effects()", by, at)
    variables = margins.variables
    named = [node for name in listed(of) for node in variables.standing_for(variables.named(name))]
    chosen = [v for v in dict.fromkeys(named or variables.all) if len(variables.levels(v)) != 1]
    if not chosen:
        raise BetahatError("No variable has more than one value, so there are no marginal effects.")
    questions, heads, counts = [], [], []
    for node in chosen:
        if levels := variables.levels(node):
            baseline = variables.baseline(node)
            others = [own for own in levels if own != baseline]
            questions.append(margins.question({node: variables.values(node, [baseline, *others])}))
            heads += [(node, f"{own} - {baseline}") for own in others]
        else:
            questions.append(margins.question({}, slope=node))
            heads.append((node, "slope"))
        counts.append(len(levels) or 1)
    averages = zip(margins.rows.averages(questions), counts, strict=True)
    parts = (_reshaped(rows, count, -1) for rows, count in averages)
    rows = DD.concatenate([own[1:] - own[0] if len(own.hi) > 1 else own for own in parts])
    labels, changed = [(node.label, what) for node, what in heads], [[node] for node, _ in heads]
    return margins.table(["term", "contrast"], labels, changed, rows, level=level)


@np.errstate(all="ignore")
def marginal_means(
    estimate: Estimate,
    source: Source | None,
    of: Any,
    by: Any = None,
    at: Any = None,
    balanced: bool = False,
    level: float = 0.95,
) -> dict[str, Any]:
    """The average prediction with every row set to each combination of the values of `of`."""
    require_choice("balanced", balanced, (True, False))
    margins, model = _Margins(estimate, source, "marginal_means()", by, at), estimate.model
    model.known.require("marginal_means()", "mean", "sd")
    values = margins.values_of(of)
    if balanced:
        # The summary knows the error of the absorbed effects' mean only under their own weights.
        is_weighted = model.design.weights
        if any(is_weighted or own.slopes or np.ptp(own.counts) for own in model.implicit_factors):
            raise BetahatError(
                "balanced=True cannot weight these absorbed levels equally. Write their factor "
                "before the '|', or use contrasts(), in which their effects cancel."
            )
        margins.balance(values)
    question, fitted, variance = margins.question(values), margins.fitted, None
    [rows] = margins.rows.averages([Question(question.grid)])
    # Means are measured from a row whose prediction is known: the mean of the columns. If groups
    # differ in their absorbed effects, or singletons were left out, that must be their own mean.
    origin, weight = DD.zeros(1, model.p + 1), float(model.moments.weight.hi)
    if model.implicit_factors and (fitted.by or model.fitted_rows < model.statistics.rows):
        origin = fitted.averages([Question([()])], [FITTED])[0][0]
        origin[:, -1:], weight = -fitted.means(FITTED), fitted.sums[FITTED].values.hi[0, 0]
    elif model.centred:
        origin[0, :-1] = model.moments.mean[: model.p]
        origin[0, -1] = -model.fitted_at_mean[estimate.response]
    if model.implicit_factors:
        variance = partial(level_variance, estimate, source, np.nan if fitted.by else weight)
    changed = [*dict(question.grid[0]), *(margins.rows.balance or ())]
    heads = [[value.shown for _, value in setting] for setting in settings(values)]
    names, rows = [node.label for node in values], rows - origin
    return margins.table(
        names, heads, [changed], rows, model.centred, level=level, level_variance=variance
    )


@np.errstate(all="ignore")
def contrasts(
    estimate: Estimate,
    source: Source | None,
    of: Any,
    by: Any = None,
    at: Any = None,
    against: Any = None,
    adjust: str = "tukey",
    balanced: bool = False,
    level: float = 0.95,
) -> dict[str, Any]:
    """Differences of marginal means: of every pair, or of each from the one `against`."""
    require_choice("adjust", adjust, ("tukey", "holm", "none"))
    require_choice("balanced", balanced, (True, False))
    margins = _Margins(estimate, source, "contrasts()", by, at)
    values = margins.values_of(of)
    grid = settings(values)
    if against is None:
        require_room(estimate.model, len(grid) * (len(grid) - 1) // 2)
        pairs = [(b, a) for a, b in pairs_of(range(len(grid)), 2)]
    else:
        given = listed(against)
        wanted = [margins.variables.value(*pair).key for pair in zip(values, given, strict=False)]
        keys = [[value.key for _, value in setting] for setting in grid]
        if len(given) != len(values) or wanted not in keys:
            compared = listing(node.label for node in values)
            raise BetahatError(f"against= needs one of the values of {compared}; got {against!r}.")
        pairs = [(b, keys.index(wanted)) for b in range(len(grid)) if keys[b] != wanted]
    if not pairs:
        raise BetahatError("A contrast needs two levels or values to compare.")
    if balanced:
        margins.balance(values)
    [rows] = margins.rows.averages([margins.question(values)])
    require_room(estimate.model, len(pairs) * rows.shape[0] * rows.shape[1] // len(grid))
    rows, (later, earlier) = _reshaped(rows, len(grid), -1), np.transpose(pairs)
    names = [":".join(value.name for _, value in setting) for setting in grid]
    heads = [[f"{names[b]} - {names[a]}"] for b, a in pairs]
    method = partial(by_family, adjust, np.array(pairs))
    found = margins.table(
        ["contrast"], heads, [values], rows[later] - rows[earlier], level=level, adjust=method
    )
    # Each group's contrasts are adjusted as one family, so they are listed together.
    order = np.arange(len(found["p"])).reshape(len(pairs), -1).ravel("F")
    return {
        name: own[order] if name in FIGURES else [own[j] for j in order]
        for name, own in found.items()
    }
