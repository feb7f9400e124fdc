"""Least-squares regression that is accurate, fast, streams any number of rows and shows its work."""

from betahat._errors import BetahatError
from betahat._estimators.ols import ols, ols_arrays
from betahat._fit import Fit, MultiFit
from betahat._inference.estimate import Stats
from betahat._report.labelled import Labelled
from betahat._sources import file

__version__ = "0.1.0"

__all__ = ["BetahatError", "Fit", "Labelled", "MultiFit", "Stats", "file", "ols", "ols_arrays"]

_LATER = {
    "cluster": "_inference.covariance",
    "hac": "_inference.covariance",
    "compare": "_estimators.compare",
    "Moments": "_estimators.moments",
    "moments": "_estimators.moments",
    "from_summary": "_estimators.published",
    "load": "_estimators.stored",
    "merge": "_estimators.stored",
    "grouped": "_estimators.grouped",
    "rolling": "_estimators.rolling",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _LATER:
        raise AttributeError(name)
    return getattr(import_module(f"betahat.{_LATER[name]}"), name)
