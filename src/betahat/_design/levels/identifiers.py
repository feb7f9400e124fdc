"""Text with another value in nearly every row: an id, or a date or number that was not read."""

import re
from collections.abc import Sequence

from betahat._core.levels import LevelKey
from betahat._design.design import Design, factor_input
from betahat._design.levels.coding import levels_seen
from betahat._errors import BetahatError
from betahat._formula import quote
from betahat._sources.chunk import FEWEST_LEVELS, NEARLY_ALL

_CAUSES = {
    r"\d{4}-\d\d|[A-Za-z]{3} \d{4}": "If these are months, write I({}) to read them as dates.",
    r"\d+:\d\d(:\d\d)?([.,]\d+)?": "If these are durations like 2:09:37, write I({}).",
    r"[-+]?\d+": "If these are numbers stored as text, convert them, or write I({}).",
    r"\d{4}\W?[A-Za-z]\d\d?|.*\d[-/. ]\w+[-/. ]\d.*": (
        "If these are dates, convert them, write I({}), or give their form with date_format=."
    ),
    r".*": "If it is a name or an id, leave it out (- {0} after a '.'), or absorb it: | {0}.",
}


def require_repeated_levels(design: Design, keys: Sequence[LevelKey], nobs: int) -> None:
    """Refuse a dummy for each row, unless C() or the column's own type asks for a factor."""
    for node, seen in levels_seen(design, keys).items():
        if node.label == factor_input(node).label:  # This is one of the factors of `C(., ...)`.
            node = factor_input(node)
        is_implicit = node.kind == "name" and design.types[node.value].form in ("", "digits")
        if is_implicit and len(seen) >= max(FEWEST_LEVELS, NEARLY_ALL * nobs):
            name, example = quote(node.value), min(seen)
            cause = next(c for form, c in _CAUSES.items() if re.fullmatch(form, example, re.DOTALL))
            raise BetahatError(
                f"Column {node.value!r} has {len(seen):,} different texts in {nobs:,} rows, such "
                f"as {example[:40]!r}, so nearly every row would get a coefficient of its own. "
                f"{cause.format(name)} If it is a factor, write C({name})."
            )
