"""One chunk as the model sees it: columns, cells, weights, and the rows that must be left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import filterfalse, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core.columns import Column, Columns, Mask
from betahat._core.dd import Floats, rounded
from betahat._core.levels import INDICATOR, FactorCells, LevelKey, combine_codes
from betahat._core.summary import LARGEST, SMALLEST, Rounding
from betahat._design.design import Design, FactorSet, Piece, Product, factor_input, too_many_columns
from betahat._design.expressions.evaluate import Evaluator, is_long_integer
from betahat._design.expressions.rounding import RoundingProbe
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._errors import BetahatError
from betahat._formula import Node, quote
from betahat._formula.functions import keeps_missing
from betahat._sources.chunk import FLOAT64_ROUNDING, Chunk, Labels


class Omitted(NamedTuple):
    """Why rows were left out."""

    missing: Counter[str]  # by column; a row may count in several
    incomplete: int = 0
    weightless: int = 0
    lost: Mapping[str, int] = {}  # by response: the rows that only other responses' gaps cost it
    filtered: int = 0  # by `where`; these rows count in nothing else

    @property
    def total(self) -> int:
        return self.incomplete + self.weightless + self.filtered

    def merge(self, other: Omitted) -> Omitted:
        return Omitted(
            self.missing + other.missing,
            self.incomplete + other.incomplete,
            self.weightless + other.weightless,
            Counter(self.lost) + Counter(other.lost),
            self.filtered + other.filtered,
        )


def label(product: Product) -> str:
    return ":".join(piece.label for piece in product)


class DesignChunk:
    """A chunk's rows under a design. Use it with NumPy's warnings off, as the engines do.

    This object owns `skip`, the mask of the rows that are left out, which only ever gains rows.
    On construction it has the rows that `where` rejects, which are also in `filtered`, and those
    that lack a label, a weight, or an input of an expression. The rows where a numeric column is
    not finite are marked in place by the first kernel that reads it: finding them beforehand would
    read every large array twice. So read `skip`, and call `omitted`, only after a kernel has run
    on `columns()`.

    A block of responses starts from the mask of `whole`, the same chunk with all the responses.
    """

    def __init__(
        self, design: Design, chunk: Chunk, fitting: bool = True, whole: DesignChunk | None = None
    ) -> None:
        self.design, self.chunk, self.fitting = design, chunk, fitting
        self.request = design.model_request if fitting else design.prediction_request
        self.width = len(design.numeric if fitting else design.products)
        # A prediction reads no instruments. Their columns are zeros, and their factors empty.
        self.read = design if fitting else design.predicting
        self.evaluator = Evaluator(design, chunk)
        self.optional = design.row_design.optional if fitting else design.optional_in_prediction
        self.whole: DesignChunk | None = None
        if fitting and design.row_design is not design:
            self.whole = whole or DesignChunk(design.row_design, chunk).with_gaps_marked()
        self.filtered: Mask = np.zeros(chunk.size, bool)
        if fitting and design.where:  # As in R, a row is left out unless it is known to qualify.
            self.filtered = self.evaluator.value(design.where) != 1
        self.skip: Mask = (self.whole.skip if self.whole else self.filtered).copy()
        if self.whole is None:
            self._mark_lacking_inputs()
        self.effect_codes: dict[object, Any] = {}  # where absorbed effects keep their lookups
        self.singletons: Mask | None = None
        self.freq = self._weights(design.freq, whole=True)
        self.analytic = self._weights(design.weights)

    @staticmethod
    def of_blocks(designs: Sequence[Design], chunk: Chunk) -> Iterator[DesignChunk]:
        """The chunk for each block of one fit's responses. Their gaps are found only once."""
        whole = None
        for design, repeats in groupby(designs):
            rows = DesignChunk(design, chunk, whole=whole)
            whole = rows.whole or whole
            yield from (rows for _ in repeats)

    def with_gaps_marked(self) -> DesignChunk:
        """Mark the rows with missing numbers now, since no kernel will read all these columns."""
        for name in filter(None, self.design.plain):
            self.skip |= ~np.isfinite(self.chunk.numbers[name])
        return self

    def _mark_lacking_inputs(self) -> None:
        design, chunk = self.design, self.chunk
        for name in self.request.labels:
            self.skip |= (
                self._undecided(name) if name in self.optional else chunk.labels[name].codes < 0
            )
        if not all(design.plain) or design.factor_sets or design.timing:
            # A comparison or a power can hide that its input is missing or infinite.
            for name in set(self.request.numbers).difference(self.read.plain[: self._read_width]):
                if name in self.optional:
                    self.skip |= self._undecided(name) | np.isinf(chunk.numbers[name])
                else:
                    self.skip |= ~np.isfinite(chunk.numbers[name])
        for node in self._computed_factors():
            self.skip |= ~np.isfinite(self.evaluator.value(node))

    @property
    def _read_width(self) -> int:
        return self.width if self.fitting else len(self.read.products)

    def _computed_factors(self) -> list[Node]:
        """The expressions, such as `x > 3` in `C(x > 3)`, that factors take their levels from."""
        factors = (factor for each in self.read.factor_sets for factor in each.factors)
        inputs = map(factor_input, filterfalse(keeps_missing, factors))
        return [node for node in inputs if node.kind != "name"]

    def _undecided(self, name: str) -> Mask:
        """The rows where some condition on an optional column is neither true nor false."""
        conditions = filterfalse(keeps_missing, self.optional[name])
        return np.isnan(sum(map(self.evaluator.value, conditions), np.zeros(self.chunk.size)))

    def _weights(self, name: str | None, whole: bool = False) -> Floats | None:
        """A column of weights, checked. Rows whose weight is 0 or missing are marked in `skip`."""
        if name is None or not self.fitting:
            return None
        values = np.asarray(self.chunk.numbers[name], np.float64)
        if self.design.where:
            values = np.where(self.filtered, 0, values)
        if values.size and not SMALLEST <= values.min() <= values.max() <= LARGEST:
            self._refuse_first(
                values < 0, values, f"The weight {name!r} is negative", "Weights must be 0 or more."
            )
            extreme = (values > LARGEST) | ((values < SMALLEST) & (values > 0))
            remedy = f"Weights other than 0 must lie between {SMALLEST:g} and {LARGEST:g}."
            self._refuse_first(extreme, values, f"The weight {name!r} is out of range", remedy)
            self.skip |= ~(values > 0)
        if whole:
            remedy = "freq= counts repeated rows; for other weights use weights=."
            problem = f"The frequency {name!r} is not a whole number"
            self._refuse_first(np.floor(values) < values, values, problem, remedy)
        return values

    def _refuse_first(
        self, bad: NDArray[np.bool_], values: Floats, problem: str, remedy: str
    ) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise BetahatError(f"{problem} ({values[row]:g}) at {self.chunk.place(row)}. {remedy}")

    @cached_property
    def weights(self) -> Floats | None:
        """Analytic weights times frequencies."""
        if self.freq is None or self.analytic is None:
            return self.freq if self.analytic is None else self.analytic
        return self.freq * self.analytic

    def leave_out(self, singletons: Mask) -> None:
        """Skip the rows that are alone in an absorbed level. `omitted` does not count them."""
        self.singletons = singletons if self.singletons is None else self.singletons | singletons
        self.skip |= singletons

    def without_responses(self) -> DesignChunk:
        """A view of the same rows whose numeric columns are the predictors' alone."""
        view = copy(self)
        view.width = len(self.design.products)
        return view

    def without_skipped(self, values: Floats) -> Floats:
        """Per-row values with zeros in the skipped rows."""
        return np.where(self.skip, 0, values) if self.skip.any() else values

    def values(self, exact: bool = False) -> list[Column]:
        """The numeric columns; `exact` computes the derived ones in extended precision."""
        evaluator = self.exact_evaluator if exact else self.evaluator

        def computed(j: int) -> Column:
            if not exact and self._probe.cancels(j):
                return rounded(self.exact_evaluator.column(self.design.numeric[j]))
            return evaluator.column(self.design.numeric[j])

        names = enumerate(self.design.plain[: self.width])
        unread = (
            () if self.read is self.design else self.design.products.keys() - self.read.products
        )
        return [
            np.zeros(self.chunk.size)
            if self.design.numeric[j] in unread
            else (computed(j) if name is None else evaluator.input(name))
            for j, name in names
        ]

    @cached_property
    def exact_evaluator(self) -> Evaluator:
        return Evaluator(self.design, self.chunk, exact=True)

    def columns(self, exact: bool = False, weighted: bool = False) -> Columns:
        weights = self.weights if weighted else None
        return Columns(self.values(exact), self.skip, None if weights is None else np.sqrt(weights))

    @cached_property
    def blocks(self) -> list[FactorCells]:
        """For each set of crossed factors, the cell that each row is in."""
        return [self._block(factor_set) for factor_set in self.design.factor_sets]

    def _block(self, factor_set: FactorSet) -> FactorCells:
        if all(factor_set.factors != read.factors for read in self.read.factor_sets):
            return FactorCells(np.zeros(self.chunk.size, np.int32), [], factor_set.multipliers)
        factors = [self.evaluator.labels(node) for node in factor_set.factors]
        sizes = [len(labels.values) for labels in factors]
        codes, parts = combine_codes([labels.codes for labels in factors], sizes, self.skip)
        names = (
            Labels(f.codes, f.values[part]).names() for f, part in zip(factors, parts, strict=True)
        )
        cells = list(zip(*names, strict=True))
        if len(cells) > _limits.LEVEL_COLUMNS:
            block = self.design.factor_sets.index(factor_set)
            keys = [LevelKey(block, INDICATOR, cell) for cell in cells]
            require_repeated_levels(self.design, keys, self.chunk.size)  # it names the likely cause
            raise too_many_levels(factor_set, len(cells))
        return FactorCells(codes, cells, factor_set.multipliers)

    def rounding(self) -> Rounding | None:
        """How far the float64 columns are from exact; None if they are the inputs themselves."""
        design, chunk = self.design, self.chunk
        inexact = [
            name is None or name in chunk.remainders or is_long_integer(chunk.numbers[name])
            for name in design.plain[: self.width]
        ]
        if not any(inexact):
            return None
        relative, absolute = FLOAT64_ROUNDING * np.array(inexact), np.zeros(self.width)
        for j, name in enumerate(design.plain[: self.width]):
            if name is None and not self._probe.cancels(j):
                absolute[j] = self._probe.arithmetic_error(j)
        return Rounding(relative, absolute, lambda: self.values(exact=True))

    def input_error(self, weight: float) -> dict[frozenset[Piece], float]:
        """The sums of squares that the inputs' rounding could put into transformed columns."""
        computed = (j for j, name in enumerate(self.design.plain[: self.width]) if name is None)
        noise = ((self.design.numeric[j], self._probe.input_noise(j, self.skip)) for j in computed)
        return {frozenset(product): weight * square for product, square in noise if square}

    @cached_property
    def _probe(self) -> RoundingProbe:
        return RoundingProbe(self.design, self.chunk)

    def gaps(self, rows: NDArray[np.intp]) -> dict[str, Mask]:
        """For each column that is read, which of these rows lack a value that they need."""
        chunk, request = self.chunk, self.request
        gaps = {name: np.isnan(chunk.numbers[name][rows]) for name in request.numbers}
        gaps |= {name: chunk.labels[name].codes[rows] < 0 for name in request.labels}
        gaps |= {name: gaps[name] & self._undecided(name)[rows] for name in self.optional}
        for node in self.design.binned:  # As in R, a value outside the breaks of cut() is missing.
            lacks_input = np.any([gaps[name] for name in node.columns()], axis=0)
            gaps[node.label] = np.isnan(self.evaluator.value(node)[rows]) & ~lacks_input
        return gaps

    @property
    def spellings(self) -> frozenset[tuple[str, str]]:
        """Each column with each way in which it wrote a missing value."""
        written = self.chunk.spellings.items()
        return frozenset((name, word) for name, words in written for word in words)

    def omitted(self) -> Omitted:
        """Account for the skipped rows, refusing any that is not just missing or weightless."""
        if self.whole and np.array_equal(self._unusable, self.whole.skip):
            return self.whole._account
        return self._account

    @property
    def _unusable(self) -> Mask:
        return self.skip if self.singletons is None else self.skip & ~self.singletons

    @cached_property
    def _account(self) -> Omitted:
        missing: Counter[str] = Counter()
        if not np.count_nonzero(self.skip):
            return Omitted(missing)
        rows = np.flatnonzero(self._unusable & ~self.filtered)
        incomplete, weightless = np.zeros((2, len(rows)), bool)
        gaps = self.gaps(rows)
        for name, gap in gaps.items():
            missing[name] = int(np.count_nonzero(gap))
            incomplete |= gap
        if self.weights is not None:
            weightless = (self.weights[rows] == 0) & ~incomplete
        if len(unexplained := rows[~(incomplete | weightless)]):
            raise BetahatError(next(self._faults(int(unexplained[0]))))
        lost = self._lost(rows, gaps) if self.fitting and self.design.targets[1:] else {}
        filtered = int(np.count_nonzero(self.filtered))
        return Omitted(+missing, int(incomplete.sum()), int(weightless.sum()), lost, filtered)

    def _lost(self, rows: NDArray[np.intp], gaps: Mapping[str, Mask]) -> dict[str, int]:
        """For each response, how many of these skipped rows a fit of it alone would use."""
        design, needed = self.design, self.design.prediction_request
        usable = np.ones(len(rows), bool) if self.weights is None else self.weights[rows] > 0
        for name in (
            *needed.numbers,
            *needed.labels,
            *design.required,
            *(n.label for n in design.binned),
        ):
            usable &= ~gaps[name]
        lost = {
            y.label: int(np.count_nonzero(usable & ~np.any([gaps[n] for n in y.columns()], axis=0)))
            for y in design.formula.responses
        }
        return {response: count for response, count in lost.items() if count}

    def _faults(self, row: int) -> Iterator[str]:
        """The reasons why a row with no gaps has no finite values, the most specific first."""
        place, numbers = self.chunk.place(row), self.chunk.numbers
        for name in self.request.numbers:
            if np.isinf(value := numbers[name][row]):
                yield (
                    f"The column {name!r} is infinite ({value}) at {place}. "
                    "Correct it, or make it missing to leave the row out."
                )
        responses = 0 if self.fitting else len(self.design.targets)
        numeric = filterfalse(self.design.is_factor, self.read.expressions[responses:])
        for node in (*numeric, *self._computed_factors()):
            if (
                node.kind != "name"
                and not np.isfinite(np.asarray(self.evaluator.value(node))[..., row]).all()
            ):
                inputs = ", ".join(
                    f"{n} = {numbers[n][row]:g}" for n in node.columns() if n in numbers
                )
                yield (
                    f"{node.label} has no finite value at {place}, where {inputs}. "
                    "Change the term, or remove such rows."
                )
        yield f"The values at {place} are too large to multiply. Rescale them."

    def out_of_range(self, column: int) -> BetahatError:
        product = self.design.numeric[column]
        size = np.abs(rounded(self.values()[column])[~self.skip]).max()
        return BetahatError(
            f"The values of {label(product)} reach {size:g}; betahat handles columns whose largest "
            f"value is between {SMALLEST:g} and {LARGEST:g}. "
            "Rescale it, for example by changing its unit."
        )


def too_many_levels(factor_set: FactorSet, levels: int) -> BetahatError:
    inputs = [factor_input(node) for node in factor_set.factors]
    name = ":".join(quote(node.value) if node.kind == "name" else node.label for node in inputs)
    return too_many_columns(
        f"{name} has {levels:,} levels or more",
        f"If it is an id, leave it out, or absorb it: y ~ x | {name}",
        _limits.LEVEL_COLUMNS,
    )
