"""Least-squares regression that is accurate, fast, fits any number of rows and shows its work."""

from betahat._batch import GroupedFit, RollingFit
from betahat._errors import BetahatError
from betahat._estimators.compare import compare
from betahat._estimators.grouped import grouped
from betahat._estimators.moments import Moments, moments
from betahat._estimators.ols import ols, ols_arrays
from betahat._estimators.published import from_summary
from betahat._estimators.rolling import rolling
from betahat._estimators.stored import load, merge
from betahat._fit import Fit, MultiFit
from betahat._inference.covariance import cluster, hac
from betahat._inference.estimate import Stats
from betahat._inference.significance import Significance
from betahat._report.compare import Comparison
from betahat._report.diagnostics import Diagnostics
from betahat._report.explain import Explanation
from betahat._report.labelled import Labelled
from betahat._sources import file

__version__ = "0.1.0"

__all__ = [
    "BetahatError",
    "Comparison",
    "Diagnostics",
    "Explanation",
    "Fit",
    "GroupedFit",
    "Labelled",
    "Moments",
    "MultiFit",
    "RollingFit",
    "Significance",
    "Stats",
    "cluster",
    "compare",
    "file",
    "from_summary",
    "grouped",
    "hac",
    "load",
    "merge",
    "moments",
    "ols",
    "ols_arrays",
    "rolling",
]
