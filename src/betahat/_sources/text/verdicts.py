"""Whether suspects are summaries: totals, subtotals or means of other rows.

A label such as `Total` only makes a row a suspect, as firms and levels have such names too. Rows
with like labels are summaries if all their numbers prove it, unclear if there is evidence short of
proof, and otherwise data. A row with no such label needs stronger evidence.
"""

from collections import defaultdict
from typing import Literal

import numpy as np

from betahat._core.dd import Floats
from betahat._sources.text.sums import Flags, best_matches, match
from betahat._sources.text.suspects import SUBTOTALS, TOTALS, Ledger, Suspect, tallies

# These are chances that rows of data would match as well as some suspects do.
_LIKELY, _UNLIKELY, _RARE, _SCARCE, _REMOTE = 0.25, 0.125, 2e-2, 1e-3, 1e-4
# Suspects whose numbers all match are summaries below the first chance, and unclear below the
# second. Both depend on the label, and on whether the rows end the table.
_LIMITS = {
    ("total", True): (_LIKELY, 1),
    ("total", False): (_RARE, _UNLIKELY),
    ("other", True): (_UNLIKELY, _LIKELY),
    ("other", False): (_REMOTE, 0),
    ("none", True): (_SCARCE, _RARE),
    ("none", False): (0, _SCARCE),
}

Verdict = Literal["data", "summary", "unclear"]


def verdicts(ledger: Ledger) -> list[tuple[Suspect, Verdict]]:
    """The suspects that are not data, in order."""
    suspects = ledger.labelled
    while suspects:
        chances, proofs = best_matches(suspects, ledger)
        families = defaultdict(list)
        for at, suspect in enumerate(suspects):
            families[suspect.family].append(at)
        judged = {
            name: _verdict([suspects[at] for at in rows], chances[rows], proofs[rows], ledger)
            for name, rows in families.items()
        }
        if not (kept := [name for name in judged if judged[name] == "data"]):
            return [(each, judged[each.family]) for each in suspects]
        # Rows of data that were taken for summaries spoil the others' sums. So put back those that
        # are likeliest to be data, and judge the rest again.
        likeliest = max(kept, key=lambda name: (len(families[name]), name[0] not in TOTALS))
        suspects = [each for each in suspects if each.family != likeliest]
    for family in ledger.unlabelled:
        if (verdict := _verdict(family, *best_matches(family, ledger), ledger)) != "data":
            return [(each, verdict) for each in family]
    return []


def _verdict(family: list[Suspect], chances: Floats, proofs: Flags, ledger: Ledger) -> Verdict:
    first, joint = family[0], chances.prod()
    word, is_ending = first.word, first.line >= ledger.last_data_line
    kind = "total" if word in TOTALS else "other" if word else "none"
    # A mean that ends a table beside other statistics is no row of data. If any stand above it,
    # nothing shows where the data end.
    is_among_statistics = kind == "other" and is_ending and bool(ledger.statistics)
    if proofs.all() and not (is_among_statistics and min(ledger.statistics) < first.line):
        summary_below, unclear_below = _LIMITS[kind, is_ending]
        if joint < summary_below or word in SUBTOTALS:
            return "summary"
        if joint < unclear_below:
            return "unclear"
    # Subtotal can be a level, as in surgery, but then it is also found in neighbouring rows.
    has_neighbours = (np.diff([each.row for each in family]) == 1).any()
    # So good a match in a single row is cause for doubt, wherever its run lies.
    telling = _SCARCE if not word else _RARE if is_ending else _REMOTE
    is_unclear = (
        is_among_statistics
        or chances.min() * len(family) < telling
        or (2 * (chances < _LIKELY).sum() > len(family) > 1 and joint < _SCARCE)
        or (word in SUBTOTALS and not has_neighbours)
        or (kind == "total" and _dwarf_the_rest(family, ledger, is_ending))
        or (bool(word) and _sum_the_rest(family, ledger))
    )
    return "unclear" if is_unclear else "data"


def _dwarf_the_rest(family: list[Suspect], ledger: Ledger, is_ending: bool) -> bool:
    """Whether each far exceeds all the rows with no label, in half of its numbers or more."""
    times = 1.5 if is_ending else 10 if ledger.rows > 20 else 1e3
    sizes = np.abs([each.values for each in family])
    larger = (sizes > times * np.maximum(-ledger.low, ledger.high)).sum(axis=1)
    return bool((2 * larger >= np.maximum((sizes > 0).sum(axis=1), 1)).all())


def _sum_the_rest(family: list[Suspect], ledger: Ledger) -> bool:
    """Whether together they sum all the other rows, as totals do in whatever order they stand."""
    if not 2 < 2 * len(family) <= ledger.rows - len(family):
        return False
    own = tallies(np.array([each.values for each in family])).sum(axis=0)
    together = family[0]._replace(values=own[0].round(9))
    return bool(match([together], (ledger.total - own)[None], ledger)[0] < _REMOTE)
