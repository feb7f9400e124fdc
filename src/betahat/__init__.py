"""Least-squares regression that is accurate, fast, fits any number of rows and shows its work."""

from importlib import import_module
from typing import TYPE_CHECKING

from betahat._batch import GroupedFit, RollingFit
from betahat._errors import BetahatError
from betahat._estimators.compare import compare
from betahat._estimators.grouped import grouped
from betahat._estimators.moments import Moments, moments
from betahat._estimators.ols import ols, ols_arrays
from betahat._estimators.penalised import lasso, ridge
from betahat._estimators.published import from_summary
from betahat._estimators.rolling import rolling
from betahat._estimators.selection import Selection, select
from betahat._estimators.stored import load, merge
from betahat._fit import Fit, MultiFit
from betahat._inference.covariance.autocorrelated import driscoll_kraay, hac
from betahat._inference.covariance.clustered import cluster
from betahat._inference.estimate import Stats
from betahat._inference.tests.significance import Significance
from betahat._penalised import PenalisedFit
from betahat._report.compare import Comparison
from betahat._report.labelled import Labelled
from betahat._sources import file, sql

if TYPE_CHECKING:
    from betahat._report.diagnostics import Diagnostics
    from betahat._report.explain import Explanation
else:
    # A plain summary needs neither, so they are imported on first use.
    _ON_USE = {"Diagnostics": "diagnostics", "Explanation": "explain"}

    def __getattr__(name):
        if name not in _ON_USE:
            raise AttributeError(f"module 'betahat' has no attribute {name!r}")
        return getattr(import_module(f"betahat._report.{_ON_USE[name]}"), name)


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
    "PenalisedFit",
    "RollingFit",
    "Selection",
    "Significance",
    "Stats",
    "cluster",
    "compare",
    "driscoll_kraay",
    "file",
    "from_summary",
    "grouped",
    "hac",
    "lasso",
    "load",
    "merge",
    "moments",
    "ols",
    "ols_arrays",
    "ridge",
    "rolling",
    "select",
    "sql",
]
