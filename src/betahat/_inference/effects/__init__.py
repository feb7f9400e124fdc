"""Questions to a fit in the data's own units: slopes, means, their differences, and expressions.

Each answer is a linear combination of the coefficients, whose weights are an average row of the
design matrix (`averages.py`). `combinations.py` turns those into an estimates table.
"""

from betahat._inference.effects.expressions import expressions
from betahat._inference.effects.margins import contrasts, marginal_effects, marginal_means
from betahat._inference.effects.variables import Variables

__all__ = ["Variables", "contrasts", "expressions", "marginal_effects", "marginal_means"]
