"""The arithmetic that shows whether rows sum or average runs of other rows.

A match comes with its *chance*: roughly, how often a row of data would match as closely.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._sources.text.suspects import FLOAT_NOISE, Ledger, Suspect, tallies

_ROUNDED_TERMS = 5e-3  # The rounding of its terms may explain at most this share of a total.
_CLEAR_SUM = 0.05  # Below this chance, a match in one column is surely a sum.
_OTHER_RUNS = 3  # A match with any run but the likeliest counts as one of so many tries.

Flags = NDArray[np.bool_]


def best_matches(suspects: Sequence[Suspect], ledger: Ledger) -> tuple[Floats, Flags]:
    """Each suspect's least chance, and whether rows above it account for all of its numbers.

    The suspects are in order, and all of them are taken to be summaries, so no run counts them.
    """
    own = tallies(np.array([each.values for each in suspects]))
    above = np.array([each.above for each in suspects]) - own.cumsum(axis=0) + own
    whole = ledger.total - own.sum(axis=0)
    starts = np.concatenate([above, np.zeros_like(own[:1])])[_previous(suspects)]
    group = np.array([each.group for each in suspects])
    chance, is_proof = match(suspects, above - starts, ledger)
    # Pivot tables put a subtotal above its rows, and sorting puts a total anywhere. Neither is
    # proof, because the row could be left out only on the strength of its place.
    below = np.diff(above, axis=0, append=whole[None])
    for run, can_prove in (above, True), (group, True), (below, False), (whole[None], False):
        other, is_whole_row = match(suspects, run, ledger)
        is_proof |= is_whole_row & (_OTHER_RUNS * other < 1) & can_prove
        chance = np.minimum(chance, _OTHER_RUNS * other)
    return chance, is_proof


def _previous(suspects: Sequence[Suspect]) -> list[int]:
    """The suspect after which each one's run starts, or -1 for the top of the table.

    Of summaries in neighbouring rows, the second is a level higher than the first, and so on.
    A run starts after the last summary of its own level.
    """
    last: dict[int, int] = {}
    level, previous = 0, []
    for at, suspect in enumerate(suspects):
        level = level + 1 if at and suspect.row == suspects[at - 1].row + 1 else 0
        previous.append(at - 1 if level == 0 else last.get(level, -1))
        last[level] = at
    return previous


def _last_digits(values: Floats) -> Floats:
    """What the last digit of each number is worth, if it has at most 12 decimals."""
    digits = np.zeros_like(values)
    for decimals in range(12, -1, -1):
        digits[values.round(decimals) == values] = 10.0**-decimals
    return digits


def match(suspects: Sequence[Suspect], runs: Floats, ledger: Ledger) -> tuple[Floats, Flags]:
    """The chance of each suspect's match with its run, and whether all its numbers match.

    `runs` are tallies, with NaN where they are unknown.
    """
    values, is_labelled = np.array([each.values for each in suspects]), bool(suspects[0].word)
    is_repeated = np.array([each.is_repeated for each in suspects])
    names_count = np.array([[each.word == "count"] for each in suspects])
    sums, counts, size, digit = runs[:, 0], runs[:, 1], np.abs(values), _last_digits(values)
    slack = digit / 2 + FLOAT_NOISE * size
    spread = (ledger.high - ledger.low) / 2  # Numbers crowd round their mean.
    with np.errstate(all="ignore"):
        gap = np.abs(sums - values)
        rounding = np.minimum(digit * np.sqrt(counts), _ROUNDED_TERMS * size) * is_labelled
        is_sum = gap <= np.maximum(slack, rounding)
        is_mean = (np.abs(sums / counts - values) <= slack) & (is_labelled | is_repeated)
        # Row numbers match the count too, so it is evidence only where the label names it.
        is_count = (np.abs(counts - values) <= 1) & is_labelled
        # A number that a neighbour repeats may name the group, as a year does, and the middle one
        # of three may be part of a design. Neither is evidence of a mean.
        chances = np.select(
            [is_sum & (counts > 1), is_mean & ~is_repeated & (counts > 2), is_count & names_count],
            [2 * np.maximum(gap, slack) / size, 2 * slack / spread, 3 / size],
            1,
        )
    chances, numbers = np.fmin(chances, 1), np.count_nonzero(size >= 0, axis=1)
    # Beside two sums, a number within its column's range is a rate or a weighted mean.
    has_sums = (is_sum & (chances < _CLEAR_SUM)).sum(axis=1, keepdims=True) > 1
    is_rate = has_sums & (ledger.low <= values) & (values <= ledger.high) & is_labelled
    is_matched = (is_sum | is_mean | is_count) & (counts > 0)
    is_explained = is_matched | is_sum | is_rate | np.isnan(gap)
    is_whole_row = is_explained.all(axis=1) & is_matched.any(axis=1)
    # Where only some columns match, any of the others might have done so as well.
    weakened = np.fmin(chances * np.where(is_whole_row, 1, numbers)[:, None], 1)
    chance = weakened[:, ledger.independent].prod(axis=1)
    if not is_labelled:  # Such a row needs two sums that no neighbour repeats, and a majority.
        is_few = ((chances < 1) & ~is_repeated).sum(axis=1) < np.minimum(2, numbers)
        chance[is_few | (2 * is_matched.sum(axis=1) <= numbers)] = 1
    return chance, is_whole_row
