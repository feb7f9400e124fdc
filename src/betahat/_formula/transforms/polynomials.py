"""center(), scale() and poly(): polynomials in x whose coefficients are learnt from the data.

The moments of any polynomials up to some degree determine the orthogonal ones. So one routine
learns a basis from rows, and joins the bases of several fits without their rows. Its small
triangular algebra goes through powers of x, which cancel ruinously, so it uses long decimals.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal, localcontext
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core import tolerances
from betahat._core.dd import DD, Floats
from betahat._core.elementary import whole_power
from betahat._core.moments import CentredMoments
from betahat._errors import BetahatError
from betahat._formula.transforms.transform import TrainingRows, Transform

Decimals: TypeAlias = NDArray[Any]

_SMALLEST_DIVISOR = 1e-300  # Its reciprocal is still finite.
_COMPLEX_STEP = 1e-30  # In standard deviations. Its square is far below float64's rounding.

_decimals: Any = np.frompyfunc(Decimal, 1, 1)


class Basis(NamedTuple):
    """u = (x - centre) / scale, and the orthonormal polynomials in u; or its powers, if no alphas.

    The monic ones follow p[k+1] = (u - alphas[k]) p[k] - norms[k] / norms[k-1] p[k-1], where
    norms[k] is the sum of p[k]**2 over the data (Forsythe's recurrence, as in R's `poly`).
    """

    centre: float = 0.0
    scale: float = 1.0
    alphas: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    def standardise(self, x: Any) -> Any:
        return x - self.centre if self.scale == 1 else (x - self.centre) * (1 / self.scale)

    def coefficients(self, degree: int) -> Decimals:
        """A row for 1 and for each column of the basis: its coefficients of 1, x, x**2..."""
        centre, factor = Decimal(self.centre), Decimal(1 / self.scale)
        rows = _decimals(np.eye(degree + 1))
        for k in range(degree):
            rows[k + 1] = (np.roll(rows[k], 1) - rows[k] * centre) * factor
            if self.alphas:
                rows[k + 1] -= rows[k] * Decimal(self.alphas[k])
            if self.alphas and k:
                rows[k + 1] -= rows[k - 1] * Decimal(self.norms[k] / self.norms[k - 1])
        for k, norm in enumerate(self.norms[1:], 1):
            rows[k] *= Decimal(norm**-0.5)
        return rows

    def to_powers(self, degree: int) -> Decimals:
        """The inverse of `coefficients`, by forward substitution."""
        inverse = _decimals(np.eye(degree + 1))
        for k, row in enumerate(self.coefficients(degree)):
            inverse[k] = (inverse[k] - row[:k] @ inverse[:k]) / row[k]
        return inverse


def _long_decimals(degree: int) -> Any:
    """Each further power of x may cancel as many digits as the moments hold, and a few more."""
    return localcontext(prec=80 + 40 * degree)


def _exact(values: DD) -> Decimals:
    return _decimals(values.hi) + _decimals(values.lo)


def _gram(moments: CentredMoments) -> Decimals:
    """The summed products of 1 and the columns."""
    mean = np.concatenate([[Decimal(1)], _exact(moments.mean)])
    gram = np.outer(mean, mean) * _exact(moments.weight)
    gram[1:, 1:] += _exact(moments.cross)
    return gram


def _power_sums(parts: Sequence[tuple[Basis, CentredMoments]], degree: int) -> Decimals:
    """The summed products of 1, x, x**2... over the rows of all the parts."""
    changes = ((basis.to_powers(degree), _gram(moments)) for basis, moments in parts)
    return np.sum([change @ gram @ change.T for change, gram in changes], axis=0)


def _standardisation(power_sums: Decimals) -> Basis:
    """The mean and the standard deviation. A constant is left unscaled."""
    count, total = power_sums[0, :2]
    centre, variance = (
        float(total / count),
        (power_sums[1, 1] - total**2 / count) / max(count - 1, 1),
    )
    spread = float(max(variance, Decimal(0)).sqrt())
    return Basis(
        centre, spread if spread > tolerances.SMALLEST_RELATIVE_SPREAD * abs(centre) else 1.0
    )


class Scale(Transform):
    state_type = Basis
    fixed_form = "I(({x} - 50) / 10)"
    is_convertible = removes_origin = True

    def learn(self, rows: TrainingRows) -> Basis:
        return self.joined([(Basis(), rows.moments())])

    def accepts(self, state: Basis) -> bool:
        degree = len(self.columns)
        has_degree = (len(state.alphas), len(state.norms)) == (degree, degree and degree + 1)
        return has_degree and min((state.scale, *state.norms)) >= _SMALLEST_DIVISOR

    def evaluate(self, values: Sequence[Any], state: Basis) -> Any:
        return state.standardise(values[0])

    def derivatives(self, values: Sequence[Floats], state: Basis) -> Sequence[Any]:
        return [1 / state.scale]

    def change_of_basis(self, old: Basis, new: Basis) -> Decimals:
        with _long_decimals(degree := len(self.columns) or 1):
            return new.coefficients(degree) @ old.to_powers(degree)

    def joined(self, parts: Sequence[tuple[Basis, CentredMoments]]) -> Basis:
        with _long_decimals(1):
            return _standardisation(_power_sums(parts, 1))


class Center(Scale):
    fixed_form = "I({x} - 50)"

    def joined(self, parts: Sequence[tuple[Basis, CentredMoments]]) -> Basis:
        return Basis(super().joined(parts).centre)


class Poly(Scale):
    defaults: ClassVar[Mapping[str, object]] = {"degree": 1.0, "raw": 0.0}
    positional = ("degree",)
    fixed_form = "poly({x}, 2, raw=True)"
    is_whole_term, removes_origin = True, False

    def problem(self) -> str:
        if self.options["degree"] not in range(1, _limits.DEGREE + 1):
            return f"The degree must be a whole number from 1 to the limit of {_limits.DEGREE}."
        return "" if self.options["raw"] in (0, 1) else "raw= is True or False."

    @property
    def columns(self) -> list[str]:
        return [f"{self.node.label}[{k + 1}]" for k in range(int(self.options["degree"]))]

    @property
    def is_monomial(self) -> bool:
        return bool(self.options["raw"])

    @property
    def is_learnt(self) -> bool:
        return not self.is_monomial

    def learn(self, rows: TrainingRows) -> Basis:
        powers = Scale(self.node).learn(rows)
        basis = self._orthonormal(
            [(powers, rows.moments(powers))], tolerances.MOST_CANCELLATION_IN_LEARNING
        )
        if basis is None:
            raise BetahatError(
                f"{self.node.label} needs {len(self.columns) + 1} clearly distinct values of "
                f"{self.node.args[0].label}. Lower the degree."
            )
        return basis

    def joined(self, parts: Sequence[tuple[Basis, CentredMoments]]) -> Basis:
        if (basis := self._orthonormal(parts, tolerances.MOST_CANCELLATION_IN_JOINING)) is None:
            raise BetahatError(
                f"The new rows lie too far from the earlier ones to extend {self.node.label} "
                "accurately. Fit them on their own and merge the models, or fit all the rows."
            )
        return basis

    def _orthonormal(
        self, parts: Sequence[tuple[Basis, CentredMoments]], most: float
    ) -> Basis | None:
        """Gram-Schmidt on the powers of u. None if a column would cancel by more than `most`."""
        with _long_decimals(degree := len(self.columns)):
            basis = _standardisation(sums := _power_sums(parts, degree))
            powers = basis.coefficients(degree)
            gram, monic = powers @ sums @ powers.T, _decimals(np.eye(degree + 1))
            for k in range(degree + 1):
                if gram[k, k] < _SMALLEST_DIVISOR:
                    return None
                multiples = gram[k + 1 :, k, None] / gram[k, k]
                monic[k + 1 :] -= multiples * monic[k]
                gram[k + 1 :] -= multiples * gram[k]
            alphas = tuple(map(float, -np.diff([0, *monic[1:].diagonal()])))
            basis = basis._replace(alphas=alphas, norms=tuple(map(float, gram.diagonal())))
            # Each new column has a sum of squares of 1, and these are those of its terms.
            terms = (
                self.change_of_basis(old, basis) ** 2 @ _gram(m).diagonal() for old, m in parts
            )
            return basis if max(squares[1:].max() for squares in terms) <= most else None

    def evaluate(self, values: Sequence[Any], state: Basis | None) -> list[Any]:
        u = state.standardise(values[0]) if state else values[0]
        if not (state and state.alphas):
            return [whole_power(u, k + 1) for k in range(len(self.columns))]
        monic = [1.0, u - state.alphas[0]]
        for k in range(1, len(state.alphas)):
            ratio = state.norms[k] / state.norms[k - 1]
            monic.append((u - state.alphas[k]) * monic[k] - monic[k - 1] * ratio)
        return [p * norm**-0.5 for p, norm in zip(monic[1:], state.norms[1:], strict=True)]

    def derivatives(self, values: Sequence[Floats], state: Basis) -> Sequence[Any]:
        """The complex step: p(x + ih) = p(x) + ih p'(x) + O(h²), in which nothing cancels.

        Raw powers are never asked: they take the power rule, in extended precision if need be.
        """
        step = _COMPLEX_STEP * state.scale
        return [[column.imag / step for column in self.evaluate([values[0] + 1j * step], state)]]
