"""Estimators that the release pickled name its internal classes, by where those were then."""

import sys
from types import ModuleType

from betahat._design.statistics import SufficientStatistics


def register_old_names() -> None:
    module = sys.modules.setdefault(name := "betahat._design.tally", ModuleType(name))
    vars(module)["Tally"] = SufficientStatistics
