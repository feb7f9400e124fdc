"""Functions that are constant between jumps. Their inputs always come in float64."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from betahat import _limits
from betahat._formula.syntax import Node, as_tuple
from betahat._formula.transforms.splines import Knots, learnt_quantiles, positions
from betahat._formula.transforms.transform import TrainingRows, Transform


class Whole(Transform):
    """floor() and ceiling()."""

    is_step, needs_column = True, False

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return (np.floor if self.node.value == "floor" else np.ceil)(values[0], dtype=float)


class Round(Whole):
    defaults: ClassVar[Mapping[str, object]] = {"digits": 0.0}
    positional = ("digits",)

    def problem(self) -> str:
        is_valid = self.options["digits"] in range(-22, 23)  # Such powers of ten are exact.
        return "" if is_valid else "digits= is a whole number from -22 to 22."

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        """R's rule: the nearer of the two candidates in float64, and the even one if they tie."""
        x, digits = np.float64(values[0]), self.options["digits"]
        times, over = 10 ** max(digits, 0), 10 ** max(-digits, 0)
        count = np.floor(x * times / over)
        down, up = count * over / times, (count + 1) * over / times
        return np.where((x - down < up - x) | ((x - down == up - x) & (count % 2 == 0)), down, up)


class Calendar(Transform):
    """year(), month(), and weekday(), which is 1 for Monday as in ISO 8601."""

    is_step = removes_origin = reads_calendar = True

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        [days] = values
        if self.node.value == "weekday":
            return (days + 3) % 7 + 1  # 1970 began on a Thursday.
        months = np.nan_to_num(days).astype("M8[D]").astype("M8[M]").astype(float) + 0 * days
        return months // 12 + 1970 if self.node.value == "year" else months % 12 + 1


class Membership(Transform):
    """`x %in% [..]`, which the evaluator works out from `equalities`."""

    defaults: ClassVar[Mapping[str, object]] = {"values": ()}
    positional = ("values",)
    is_step = removes_origin = allows_missing = True

    def problem(self) -> str:
        return "" if as_tuple(self.options["values"]) else "List some values, as in x %in% [1, 2]."


def equalities(node: Node) -> list[Node]:
    """`x == a` and `x == b`, for `x %in% [a, b]`. Any other node has none."""
    if not node.calls("%in%"):
        return []
    values = as_tuple(Membership(node).options["values"])
    items = (Node("text" if isinstance(v, str) else "number", v, (), repr(v)) for v in values)
    return [Node("chain", ("==",), (node.args[0], item), node.label) for item in items]


class Cut(Transform):
    """R's cut(): the interval that a value is in, as a factor. Outside them all it is missing."""

    defaults: ClassVar[Mapping[str, object]] = {
        "breaks": None,
        "labels": None,
        "include_lowest": 0.0,
        "right": None,  # True for numbers and False for dates, as in R.
        "dig_lab": 3.0,
    }
    positional = ("breaks", "labels")
    fixed_form = "cut({x}, [0, 30, 60])"
    is_whole_term = is_factor = is_step = True
    state_type = Knots

    @property
    def is_learnt(self) -> bool:
        """Whether `breaks` is the number of equal intervals."""
        return isinstance(self.options["breaks"], float)

    @property
    def reads_calendar(self) -> bool:  # type: ignore[override]
        return any(isinstance(each, str) for each in as_tuple(self.options["breaks"]))

    @property
    def _count(self) -> int:
        breaks = self.options["breaks"]
        return int(breaks) if self.is_learnt else len(as_tuple(breaks)) - 1

    @property
    def _is_right(self) -> bool:
        right = self.options["right"]
        return not self.reads_calendar if right is None else bool(right)

    def _breaks(self, state: Knots | None) -> Sequence[float]:
        return state.knots if state else positions(self.options["breaks"])

    def problem(self) -> str:
        options, breaks = self.options, np.array(self._breaks(None))
        if self.is_learnt:
            is_valid = options["breaks"] in range(2, _limits.LEVEL_COLUMNS)
        else:
            is_valid = len(breaks) > 1 and bool((breaks[1:] > breaks[:-1]).all())
        if not is_valid or (self.reads_calendar and (np.floor(breaks) < breaks).any()):
            return (
                "cut() takes different numbers or days, as in cut(x, [0, 30, Inf]) and "
                "cut(d, ['2023-01-01', '2024-01-01']), or a number of intervals, as in cut(x, 4)."
            )
        if options["labels"] is not None and len(as_tuple(options["labels"])) != self._count:
            return f"labels= must list a name for each of the {self._count} intervals."
        if not {options["right"], options["include_lowest"]} <= {None, 0, 1}:
            return "right= and include_lowest= are True or False."
        return "" if options["dig_lab"] in range(1, 18) else "dig_lab= is a number from 1 to 17."

    def learn(self, rows: TrainingRows) -> Knots:
        lower, upper = learnt_quantiles(self, rows, 1)
        breaks = np.linspace(lower, upper, self._count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * (upper - lower) / 1000
        return Knots(tuple(breaks.tolist()))

    def accepts(self, state: Knots) -> bool:
        return state.are_valid(self._count + 1)

    def _names(self, state: Knots | None) -> list[str]:
        """A name for each interval. Those that `labels` names alike are one level."""
        if labels := as_tuple(self.options["labels"]):
            return [each if isinstance(each, str) else f"{each:.15g}" for each in labels]
        breaks = self._breaks(state)
        if self.reads_calendar:
            return [str(np.datetime64(int(day), "D")) for day in breaks[:-1]]
        for digits in range(int(self.options["dig_lab"]), 18):
            ends = [f"{end + 0:.{digits}g}".replace("inf", "Inf") for end in breaks]
            if len(set(ends)) == len(ends):
                break
        if ends[0] == "-Inf":  # R then pads Inf to the same width.
            ends[-1] = ends[-1].replace("Inf", " Inf")
        opening, closing = ([sign] * self._count for sign in ("(]" if self._is_right else "[)"))
        if self.options["include_lowest"]:
            opening[0], closing[-1] = "[]"
        return list(map("{}{},{}{}".format, opening, ends, ends[1:], closing))

    def levels(self, state: Knots | None) -> list[str]:
        return list(dict.fromkeys(self._names(state)))

    def evaluate(self, values: Sequence[Any], state: Knots | None) -> Any:
        # Breaks are rounded as the column was, so that float32's 0.2 lies on the break 0.2.
        [x], place = values, {level: j for j, level in enumerate(self.levels(state))}
        breaks = np.array(self._breaks(state), x.dtype)
        slots = breaks.searchsorted(x, "left" if self._is_right else "right")
        if self.options["include_lowest"]:
            slots[x == breaks[0]], slots[x == breaks[-1]] = 1, self._count
        return np.array([np.nan, *map(place.get, self._names(state)), np.nan])[slots]
