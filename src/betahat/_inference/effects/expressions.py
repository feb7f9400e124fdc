"""Estimates of expressions in the coefficients, by the delta method where they are not linear."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from betahat._arguments import listed
from betahat._errors import BetahatError
from betahat._inference.effects.combinations import Combinations, table
from betahat._inference.estimate import Estimate
from betahat._inference.tests.directions import about_means
from betahat._inference.tests.equations import Linear, as_matrix, parse_expressions
from betahat._inference.tests.names import Names


def expressions(estimate: Estimate, texts: Any, level: float = 0.95) -> dict[str, Any]:
    """A row for each expression, or for each coefficient that a pattern in it matches."""
    model, texts = estimate.model, listed(texts)
    model.known.require("estimate()", "n")
    if not all(isinstance(text, str) for text in texts):
        raise BetahatError("estimate() takes text in the coefficients' names, such as 'a + 2*b'.")

    def combined(linear: Sequence[Linear]) -> Combinations:
        matrix, constants = as_matrix(linear, len(model.names))
        is_defined = np.isfinite(matrix).all(axis=1) & np.isfinite(constants)
        matrix[~is_defined], constants[~is_defined] = 0, nan
        levels = matrix[:, 0] if model.intercept else np.zeros(len(matrix))
        known = model.fitted_at_mean[estimate.response] * levels + constants
        # The coefficients that were kept mean what the summary says: the dropped ones are left out.
        has_dropped = np.asarray(matrix[:, ~model.kept].any(axis=1))
        return Combinations(levels, about_means(model, matrix).T, known, has_dropped)

    def value_of(linear: Linear) -> float:
        return float(combined([linear]).evaluate(estimate)[0][0])

    labels, linear = zip(
        *parse_expressions(", ".join(texts), Names.of(model), value_of), strict=True
    )
    return table(estimate, {"term": list(labels)}, combined(linear), level)
