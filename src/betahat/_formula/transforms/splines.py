"""bs() and ns(): the regression splines of R's `splines` package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import Any, ClassVar, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.dd import Floats
from betahat._core.piecewise import Piecewise, spline_basis
from betahat._errors import BetahatError
from betahat._formula.syntax import as_tuple
from betahat._formula.transforms.quantiles import quantiles
from betahat._formula.transforms.transform import TrainingRows, Transform


class Knots(NamedTuple):
    knots: tuple[float, ...] = ()  # in rising order; the first and the last are the boundary

    def are_valid(self, count: int) -> bool:
        knots = self.knots
        return len(knots) == count and knots[0] < knots[-1] and list(knots) == sorted(knots)


def _number(value: float | str) -> float:
    if not isinstance(value, str):
        return float(value)
    try:
        return float((np.datetime64(value) - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    except ValueError:
        return nan


def positions(option: Any) -> list[float]:
    """An option's numbers in rising order. A date counts in days since 1970; other text is NaN."""
    return sorted(map(_number, as_tuple(option)))


def learnt_quantiles(
    transform: Transform, rows: TrainingRows, parts: int, within: Sequence[float] = ()
) -> Floats:
    """The quantiles of a transform's input, which must vary unless its range is given."""
    found, node = quantiles(rows, parts, within or (-inf, inf)), transform.node
    if not len(found):
        rows.moments()  # If there are no rows at all, this refuses and says where they went.
    if not len(found) or (found[0] == found[-1] and not within):
        raise BetahatError(
            f"{node.label} needs rows with different values of {node.args[0].label}, and there "
            "are none. Leave the term out."
        )
    return found


class BSpline(Transform):
    defaults: ClassVar[Mapping[str, object]] = {
        "df": None,
        "knots": None,
        "degree": 3.0,
        "intercept": 0.0,
        "boundary_knots": None,
    }
    positional: tuple[str, ...] = ("df", "knots", "degree")
    fixed_form = "bs({x}, knots=[25, 40], boundary_knots=[0, 100])"
    is_whole_term, state_type = True, Knots
    is_natural = False

    @property
    def _degree(self) -> int:
        return int(self.options.get("degree", 3))

    @property
    def _fewest_columns(self) -> int:
        """With no interior knot. Each knot adds one."""
        return self._degree + int(self.options["intercept"]) - 2 * self.is_natural

    @property
    def _interior(self) -> int:
        df, knots = self.options["df"], self.options["knots"]
        return len(as_tuple(knots)) if df is None else int(df) - self._fewest_columns

    @property
    def _boundary(self) -> list[float]:
        return positions(self.options["boundary_knots"])

    @property
    def _has_quantile_knots(self) -> bool:
        return self.options["knots"] is None and self._interior > 0

    def problem(self) -> str:
        options, knots, boundary = self.options, positions(self.options["knots"]), self._boundary
        if options.get("degree", 3) not in range(1, _limits.DEGREE + 1):
            return f"The degree must be a whole number from 1 to the limit of {_limits.DEGREE}."
        if options["intercept"] not in (0, 1):
            return "intercept= is True or False."
        if not np.isfinite(knots + boundary).all():
            return "Knots are finite numbers, or dates such as '2024-01-31'."
        if boundary and not Knots(tuple(boundary)).are_valid(2):
            return "boundary_knots= is two different numbers, such as [0, 100]."
        least, most = self._fewest_columns, _limits.SPLINE_COLUMNS
        if (least + len(knots) if options["df"] is None else options["df"]) not in range(
            least, most + 1
        ):
            return f"df, the number of columns, must be a whole number from {least} to {most}."
        is_consistent = self._has_quantile_knots or len(knots) == self._interior
        return "" if is_consistent else "Give df= or knots=, not both."

    @property
    def columns(self) -> list[str]:
        count = self._fewest_columns + self._interior
        return [f"{self.node.label}[{k + 1}]" for k in range(count)]

    @property
    def is_learnt(self) -> bool:
        return self._has_quantile_knots or not self._boundary

    def learn(self, rows: TrainingRows) -> Knots:
        parts = self._interior + 1 if self._has_quantile_knots else 1
        found = learnt_quantiles(self, rows, parts, self._boundary)
        (lower, upper), knots = self._boundary or found[[0, -1]], found[1:-1]
        if parts == 1:
            return self._given_knots(lower, upper)
        # R moves knots that tie with a boundary an eighth of the way to the next knot. Where they
        # all tie its ns() gives up, and we move them towards the other boundary.
        for end, other in (lower, upper), (upper, lower):
            if (apart := knots[knots != end]).size or self.is_natural:
                nearest = min([*apart, other], key=lambda knot: abs(knot - end))
                knots[knots == end] += (nearest - end) / 8
        return Knots(tuple(map(float, (lower, *knots, upper))))

    def _given_knots(self, lower: float, upper: float) -> Knots:
        """A knot at or beyond the boundary bends nothing, so the fit will drop a column for it."""
        knots = np.clip([lower, *positions(self.options["knots"]), upper], lower, upper)
        return Knots(tuple(knots.tolist()))

    def accepts(self, state: Knots) -> bool:
        return state.are_valid(self._interior + 2)

    def _basis(self, state: Knots | None) -> Piecewise:
        knots = (state or self._given_knots(*self._boundary)).knots
        return spline_basis(knots, self._degree, bool(self.options["intercept"]), self.is_natural)

    def evaluate(self, values: Sequence[Any], state: Knots | None) -> list[Any]:
        return self._basis(state)(values[0])

    def derivatives(self, values: Sequence[Floats], state: Knots | None) -> Sequence[Any]:
        return [self._basis(state).derivative()(values[0])]


class NaturalSpline(BSpline):
    """A cubic spline that is a straight line beyond its boundary knots."""

    defaults: ClassVar[Mapping[str, object]] = {
        name: value for name, value in BSpline.defaults.items() if name != "degree"
    }
    positional = ("df", "knots")
    fixed_form = "ns({x}, knots=[25, 40], boundary_knots=[0, 100])"
    is_natural = True
