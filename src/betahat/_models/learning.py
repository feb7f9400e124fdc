"""Learn center(), scale() and poly() from the data, before the pass that fits.

As in R, each sees every row where its own inputs are present, whatever the analytic weights.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from betahat._core.dd import DD, rounded
from betahat._core.solver import CollinearityFloor, solve
from betahat._design.basis import Basis
from betahat._design.design import Design
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError
from betahat._formula import Formula, Node
from betahat._formula.functions import option
from betahat._models.first_pass import source_statistics
from betahat._models.solving import require_rows
from betahat._sources.chunk import Source


def _statistics_of(design: Design, source: Source, *nodes: Node) -> SufficientStatistics:
    formula = Formula(design.formula.text, nodes, (), True, (), (), ())
    statistics = source_statistics(
        replace(design, formula=formula, weights=None, required=()), source
    )
    require_rows(statistics)
    return statistics


def _basis(design: Design, source: Source, node: Node) -> Basis:
    statistics = _statistics_of(design, source, node.args[0])
    moments = statistics.summary.numeric
    centre, squares = float(moments.mean.hi[0]), float(moments.cross.hi[0, 0])
    if node.value == "center" or (squares == 0 and node.value == "scale"):
        return Basis(centre)
    spread = float(np.sqrt(squares / max(statistics.nobs - 1, 1))) or 1.0
    if node.value == "scale":
        return Basis(centre, spread)

    degree, scaled = int(option(node, "degree")), Node("call", "scale", node.args[:1], node.label)
    powers = (
        Node("power", None, (scaled, Node("number", k + 1.0)), node.label) for k in range(degree)
    )
    design = replace(design, learnt={**design.learnt, scaled: Basis(centre, spread)})
    moments = _statistics_of(design, source, *powers).summary.numeric
    # Factorising the powers' cross-products is Gram-Schmidt, which yields the polynomials.
    cross = moments.cross[np.ix_(*[[*range(degree), 0]] * 2)]
    collinearity_floor = CollinearityFloor(np.zeros(degree + 1), [frozenset()] * degree)
    solution = solve(cross, degree, collinearity_floor, statistics.nobs)
    if not solution.kept.all():
        raise BetahatError(
            f"{node.label} needs {degree + 1} clearly distinct values of {node.args[0].label}. "
            "Lower the degree."
        )
    whitener = DD.of(solution.whitener)
    leading = whitener.diagonal()
    second = np.concatenate([[0, -moments.mean.hi[0]], (whitener[1:].diagonal() / leading[1:]).hi])
    norms = (float(moments.weight.hi), *(rounded(leading) ** -2).tolist())
    return Basis(centre, spread, tuple((-np.diff(second)).tolist()), norms)


def learn(design: Design, source: Source) -> Design:
    """The design with all of its transforms learnt."""
    for node in design.unlearnt:
        if not source.rereadable:
            raise BetahatError(
                f"{node.label} needs a first look at all the rows, but this source can be read "
                "only once. Pass a list or a file, or use fixed numbers, as in I(x - 50) or "
                "poly(x, 2, raw=True)."
            )
        design = replace(design, learnt={**design.learnt, node: _basis(design, source, node)})
    return design
