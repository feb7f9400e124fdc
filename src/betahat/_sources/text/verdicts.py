"""Whether suspects are summaries: totals, subtotals or means of other rows.

A label such as `Total` only makes a row a suspect, as firms and levels have such names too. The
evidence is a *chance*: roughly, how often a row of data would match other rows as closely. A family
is of summaries if all its numbers match, unclear if there is evidence short of that, and else data.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._sources.text.suspects import FLOAT_NOISE, Ledger, Suspects, tallies

_ROUNDED_TERMS = 5e-3  # The rounding of its terms may explain at most this share of a total.
_CLEAR_SUM = 0.05  # Below this chance, a match in one column is surely a sum.
_OTHER_RUNS = 3  # A match with any run but the likeliest counts as one of so many tries.
_PROVING_RUNS = 4  # So many of the runs that are tried lie above the suspect.
# By label, and by whether the family ends the table. If all its numbers match, it is of summaries
# below the first chance and unclear below the second. If some do, the third applies.
_LIMITS: dict[str, list[tuple[float, float, float]]] = {
    "subtotal": [(2, 2, 1e-4), (2, 2, 0.02)],
    "total": [(0.02, 0.125, 1e-4), (0.25, 1, 0.02)],
    "none": [(0, 1e-3, 1e-3), (1e-3, 0.02, 1e-3)],
    "": [(1e-4, 0, 1e-4), (0.125, 0.25, 0.02)],
}

Verdict = Literal["data", "summary", "unclear"]


def verdicts(suspects: Suspects, ledger: Ledger) -> dict[str, Verdict]:
    """By family. No run counts any of the suspects, as they are all taken to be summaries."""
    chances, proofs = _matches(suspects, ledger)
    is_ending = suspects.rows - np.arange(-len(proofs), 0) == ledger.rows
    sizes, largest = np.abs(suspects.values), np.fmax(-ledger.low, ledger.high)
    beside = sum(
        "total" not in family for family in suspects.families[is_ending]
    )  # Max is a name too.
    found: dict[str, Verdict] = {}
    for family in set(suspects.families):
        own, kind = suspects.families == family, family.split()[0]
        ends, joint = bool(is_ending[own][0]), chances[own].prod()
        sure, doubtful, telling = _LIMITS.get(kind, _LIMITS[""])[ends]
        times = 1.5 if ends else 10 if ledger.rows > 20 else 1e3
        dwarfs = 2 * (sizes[own] > times * largest).sum(axis=1) >= (sizes[own] >= 0).sum(axis=1)
        # Totals sum all the other rows together, in whatever order they were sorted.
        summed = np.nansum(suspects.values[own], axis=0)
        sum_the_rest = np.isclose(2 * summed, ledger.total[0], FLOAT_NOISE, 0) & (summed != 0)
        # Subtotal can be a level, as in surgery, but then it is also found in neighbouring rows.
        has_neighbours = (np.diff(suspects.rows[own]) == 1).any()
        is_unclear = (
            chances[own].min() * own.sum() < telling
            or (np.median(chances[own]) < 0.25 and own.sum() > 1 and joint < 1e-3)
            or (kind == "subtotal" and not has_neighbours)
            or (kind == "total" and dwarfs.all())
            # One mean of two rows is no evidence, but three with a label that all match are.
            or (proofs[own].all() and (joint < doubtful or (kind != "none" and own.sum() > 2)))
            or (kind == "statistic" and ends and beside > 1)
            or (kind != "none" and own.sum() > 2 and sum_the_rest.sum() >= min(2, len(summed)))
        )
        is_proven = proofs[own].all() and joint < sure
        found[family] = "summary" if is_proven else "unclear" if is_unclear else "data"
    return found


def _matches(suspects: Suspects, ledger: Ledger) -> tuple[Floats, NDArray[np.bool_]]:
    """Each suspect's least chance, and whether rows above it account for all of its numbers."""
    values, own, kind = suspects.values, tallies(suspects.values), suspects.families[:, None]
    above, whole = suspects.above - own.cumsum(axis=0) + own, ledger.total - own.sum(axis=0)
    # Of summaries in neighbouring rows, the second is a level higher, and starts after its like.
    is_higher, higher = np.diff(suspects.rows, prepend=-2) == 1, above.copy()
    higher[is_higher] = np.diff(above[is_higher], axis=0, prepend=0)
    # Pivot tables put a subtotal above its rows, and sorting puts a total anywhere. Neither is
    # proof, because the row could be left out only on the strength of its place.
    below = np.diff(above, axis=0, append=whole[None])
    runs = np.diff(above, axis=0, prepend=0), higher, above, suspects.group, below, whole + 0 * own
    sums, counts = np.moveaxis(np.array(runs), 2, 0)  # These are by run, suspect and column.
    size, digit, is_labelled = np.abs(values), 0 * values, suspects.labels[:, None] != ""
    for decimals in range(12, -1, -1):  # This finds what the last digit of each number is worth.
        digit[values.round(decimals) == values] = 10.0**-decimals
    slack, gap = digit / 2 + FLOAT_NOISE * size, np.abs(sums - values)
    rounding = np.minimum(digit * np.sqrt(counts), _ROUNDED_TERMS * size) * is_labelled
    is_sum = gap <= np.maximum(slack, rounding)
    is_mean = (np.abs(sums / counts - values) <= slack) & (is_labelled | suspects.is_repeated)
    # Row numbers match the count too, so it is evidence only where the label names it.
    is_count = (np.abs(counts - values) <= 1) & is_labelled
    # A number that a neighbour repeats may name the group, as a year does, and the middle one of
    # three may be part of a design. Neither is evidence of a mean.
    is_telling_mean = is_mean & ~suspects.is_repeated & (counts > 2)
    chances = np.select(
        [is_sum & (counts > 1), is_telling_mean, is_count & (kind == "count count True")],
        [2 * np.maximum(gap, slack) / size, 4 * slack / (ledger.high - ledger.low), 3 / size],
        1,
    )
    # Beside two sums, a number within its column's range is a rate or a weighted mean.
    has_sums = (is_sum & (chances < _CLEAR_SUM)).sum(axis=2, keepdims=True) > 1
    is_rate = has_sums & (ledger.low <= values) & (values <= ledger.high) & is_labelled
    is_matched = (is_sum | is_mean | is_count) & (counts > 0)
    is_whole = (is_matched | is_sum | is_rate | np.isnan(gap)).all(axis=2) & is_matched.any(axis=2)
    # Where only some columns match, any of the others might have done so as well.
    numbers = (size >= 0).sum(axis=1)
    chances = np.fmin(chances * np.where(is_whole, 1, numbers)[..., None], 1)
    chances = chances[..., ledger.independent]
    # A row with no label needs two sums that no neighbour repeats, and a majority of its numbers.
    is_few = ((chances < 1) & ~suspects.is_repeated[:, ledger.independent]).sum(axis=2)
    is_few = (is_few < np.minimum(2, numbers)) | (2 * is_matched.sum(axis=2) <= numbers)
    chance = np.where(is_few & ~is_labelled.T, 1, chances.prod(axis=2))
    chance[1:] *= _OTHER_RUNS
    is_whole[1:] &= chance[1:] < 1
    return chance.min(axis=0), is_whole[:_PROVING_RUNS].any(axis=0)
