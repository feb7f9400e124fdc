"""One pass over the rows, and then any model on those columns without them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import nan
from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats, rounded
from betahat._design.binding import require_not_too_wide
from betahat._design.blocks import in_common_blocks
from betahat._design.design import (
    Design,
    checked_zones,
    design_for,
    require_columns,
    weight_columns,
    with_nesting_factors,
)
from betahat._design.expressions.evaluate import Evaluator, any_exceeds_float64
from betahat._design.filtering import condition, condition_columns, filtered
from betahat._design.rows import label
from betahat._design.statistics import SufficientStatistics
from betahat._engines import open_data, row_outputs
from betahat._errors import BetahatError, count, listing, suggestion
from betahat._fit import result
from betahat._formula import Formula, Node, Term, expand, mentioned
from betahat._formula.lags import require_no_lags
from betahat._formula.spellings import backtick_advice
from betahat._inference.covariance import CLASSICAL, Covariance, FittedBlock, kind_of
from betahat._inference.derivation import correlations
from betahat._inference.model import ALL_KNOWN, Known, LinearModel
from betahat._inference.notes import row_notes
from betahat._inference.passes import open_new
from betahat._models.fitting import finished, with_constraints
from betahat._models.learning import learn
from betahat._models.moments.patterns import Patterns, source_patterns, statistics_for
from betahat._models.ols import solve_model
from betahat._report import text
from betahat._report.labelled import Labelled
from betahat._sources.chunk import CellError, Chunk, ColumnType, Source, without_index

_MOST_IN_GRID = 7  # variables whose correlations fit on a page
_TEXT = ColumnType("text")


@dataclass(frozen=True, repr=False, eq=False)
class Moments:
    """The count, means and covariances of some columns. Pass it to `ols` in place of the data.

    `moments` and `from_summary` make these. Where values are missing, the figures here describe
    the rows that are complete; each model still uses every row that has its own columns.
    """

    _design: Design  # its formula has the held terms, and no response
    _patterns: Patterns
    _dot: tuple[str, ...]  # what `.` may stand for
    _left_out: dict[str, ColumnType] = field(default_factory=dict)  # text that nobody asked for
    _listwise: bool = False
    _known: Known = ALL_KNOWN

    @property
    def names(self) -> list[str]:
        """The numeric columns."""
        return [label(product) for product in self._design.numeric]

    @property
    def n(self) -> int | None:
        """The complete rows, counting frequencies; None if that was not given."""
        return self._patterns.complete.nobs if self._known.n else None

    @property
    def mean(self) -> Labelled:
        """The means; NaN if they were not given."""
        numeric = self._patterns.complete.summary.numeric
        is_known = self._known.mean and numeric.weight.hi > 0
        return Labelled(numeric.mean.hi * (1 if is_known else nan), self.names)

    def cov(self, ddof: int = 1) -> Labelled:
        """The covariances, with the divisor n - `ddof`; as they were given if n was not."""
        statistics = self._patterns.complete
        weight, _, cross = statistics.summary.numeric
        share = 1 - ddof / statistics.nobs if self.n else 1
        divisor = weight.hi * share if self._known.sd and weight.hi > 0 and share > 0 else nan
        return Labelled(cross.hi / divisor, self.names, self.names)

    def sd(self, ddof: int = 1) -> Labelled:
        """The standard deviations, with the divisor n - `ddof`."""
        return Labelled(np.sqrt(np.diagonal(self.cov(ddof)).clip(0)), self.names)

    def corr(self) -> Labelled:
        """The correlations; NaN for a constant column."""
        cross, names = self._patterns.complete.summary.numeric.cross, self.names
        return Labelled(correlations(cross), names, names)

    def zscores(self, data: Any, ddof: int = 1) -> Any:
        """A table of `(value - mean) / sd(ddof)` for any data that has these columns."""
        self._known.require("zscores()", "mean", "sd")
        terms = [t for t in self._design.formula.terms if not any(map(self._design.is_factor, t))]
        design = replace(self._design, formula=self._design.formula._replace(terms=tuple(terms)))
        source, sd = open_new(design, data), np.asarray(self.sd(ddof))
        mean = self._patterns.complete.summary.numeric.mean
        function = partial(_z_scores, self._design, mean, np.where(sd > 0, sd, nan))
        request = design.sized(design.prediction_request, source, outputs=len(sd))
        z = row_outputs(source, request, function, self.names)
        if not isinstance(z, np.ndarray):
            return z
        return source.table(dict(zip(self.names, z, strict=True)), slice(None))

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out or assumed."""
        return list(self._notes())

    def _notes(self) -> Iterator[str]:
        design, patterns = self._design, self._patterns
        yield from row_notes(design, patterns.complete)
        if patterns.others:
            yield "These figures are of complete rows; a model uses every row that has its columns."
        if design.factor_sets:
            crossed = (":".join(node.label for node in each.factors) for each in design.factor_sets)
            yield f"Held as factors: {listing(crossed)}."
        if self._left_out:
            yield f"Left out as text: {listing(self._left_out)}. columns= can name a factor."
        if weights := weight_columns(design.weights, design.freq):
            yield f"Weighted by {listing(weights)}, as every model on these moments is."

    def __repr__(self) -> str:
        names, r = self.names, np.asarray(self.corr())
        size = "an unknown number of rows" if self.n is None else count(self.n, "row")
        figures = zip(names, self.mean, self.sd(), strict=True)
        rows = [
            [name, *("unknown" if np.isnan(v) else text.number(v) for v in pair)]
            for name, *pair in figures
        ]
        header = ["", "mean", "SD" if self.n is None else "SD (n - 1)"]
        if len(names) <= _MOST_IN_GRID:
            header += [str(k + 1) for k in range(len(names) - 1)]
            for j, row in enumerate(rows):
                row[0] = f"{j + 1} {row[0]}"
                row += [text.fixed(r[j, k], 3) * (k < j) for k in range(len(names) - 1)]
        lines = [f"Moments of {size}", "", *text.table(header, rows, align=(1, 2))]
        return "\n".join(lines + text.notes_section(self.notes))

    def _bind(self, formula: str) -> Design:
        held, types = self._design, {**self._left_out, **self._design.types}
        for name in mentioned(formula):
            if name not in types:
                raise BetahatError(
                    f"There is no column {name!r} in these moments. {suggestion(name, types)}"
                    + backtick_advice(formula, types)
                )
        available = self._dot if "." in formula else ()
        weights = weight_columns(held.weights, held.freq)
        typed = Design(expand(formula, available).for_new_fit(), types)
        require_no_lags(typed.formula)
        tested = held.where.columns() if held.where else []
        used = dict.fromkeys([*mentioned(formula), *weights, *typed.formula.dot, *tested])
        formula = with_nesting_factors(typed)
        pairs = tuple((name, types[name]) for name in used)
        design = design_for(formula, available, pairs, held.weights, held.freq, (), held.options)
        if design.formula.absorbed:
            raise BetahatError("Absorbing effects with '|' needs the rows. Fit it on the data.")
        if words := [node.label for node in design.formula.responses if design.is_factor(node)]:
            raise BetahatError(f"The response must be numeric, and {listing(words)} is not.")
        if unwanted := [name for name in design.request.labels if name in self._left_out]:
            raise BetahatError(
                f"These moments left out {listing(unwanted)} as text. Name a factor in "
                f"moments(data, columns=[...]) to keep it, or take it out: y ~ . - {unwanted[0]}"
            )
        learnt = {node: held.learnt[node] for node in design.unlearnt if node in held.learnt}
        return replace(design, learnt=learnt, where=held.where) if learnt or tested else design

    def _statistics(self, design: Design) -> SufficientStatistics:
        return statistics_for(design, self._design, self._patterns, self._listwise)

    def _solve(self, design: Design) -> LinearModel:
        return replace(solve_model(design, self._statistics(design)), known=self._known)

    def _caveats(self, model: LinearModel) -> tuple[str, ...]:
        """Notes that hold for this very fit, and not once rows are added to it."""
        return ()


def _z_scores(design: Design, mean: DD, sd: Floats, chunk: Chunk) -> Floats:
    evaluator = Evaluator(design, chunk, exact=any_exceeds_float64(chunk, chunk.numbers))
    z = np.empty((len(sd), chunk.size))
    for j, product in enumerate(design.numeric):
        z[j] = (rounded(evaluator.column(product) - np.float64(mean.hi[j])) - mean.lo[j]) / sd[j]
        for name in design.inputs[j] & chunk.numbers.keys() if design.plain[j] is None else ():
            z[j, np.isnan(chunk.numbers[name])] = nan
    return z


def plain_term(name: str) -> Term:
    return (Node("name", name, (), name),)


def terms_alone(terms: Sequence[Term]) -> Formula:
    """A formula of these terms and an intercept, with no response."""
    return Formula("", (), tuple(dict.fromkeys(terms)), True, (), (), ())


def _is_numeric(source: Source, name: str) -> bool:
    try:
        return source.column_type(name).kind != "text"
    except BetahatError:  # of a type that no model can use; naming it in columns= says why
        return False


def _terms(entry: str, source: Source) -> tuple[Term, ...]:
    if set("(:*`").isdisjoint(entry) or entry in source.names:
        return (plain_term(entry),)
    formula = expand(f"_ ~ {entry}").for_new_fit()
    if formula.offsets or formula.absorbed:
        raise BetahatError(f"columns= takes columns and terms, such as 'log(x)', not {entry!r}.")
    return formula.terms


def _held_design(
    terms: list[Term], source: Source, weights: str | None, freq: str | None, where: str | None
) -> Design:
    require_no_lags((*terms, condition(where)))
    inputs = [name for term in terms for node in term for name in node.columns()]
    inputs += weight_columns(weights, freq) + condition_columns(where)
    require_columns(source, inputs)
    types = {name: source.column_type(name) for name in inputs}
    types |= checked_zones(filtered(Design(terms_alone(terms), types), where), source)
    design = Design(terms_alone(terms), types, weights, freq, options=source.options)
    # Moments of x:g can also answer a model in x alone, or in g alone. Such a model uses rows where
    # the other is missing, so each half of a term is held as a term of its own.
    halves = (
        tuple(node for node in term if design.is_factor(node) == factors)
        for term in terms
        if len(term) > 1
        for factors in (False, True)
    )
    if offered := list(filter(None, halves)):
        design = replace(design, formula=terms_alone([*terms, *offered]))
    if not design.numeric:
        raise BetahatError("Moments need a numeric column, and none of these is.")
    return learn(filtered(design, where), source)


def moments(
    data: Any,
    columns: Sequence[str] | None = None,
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    listwise: bool = False,
    progress: bool | None = None,
) -> Moments:
    """Read the data once, and keep all that any least-squares model on its columns needs.

    Parameters
    ----------
    data
        Anything that `ols` accepts.
    columns
        Columns, and terms such as ``"log(price)"`` or ``"area:town"``. A text column that is named
        here is kept as a factor. By default, all the columns that are not text.
    weights, freq, where
        As for `ols`. They apply to every model on these moments.
    listwise
        Whether every model uses the same rows, those with no missing value in any of `columns`.
        By default each uses the rows that a fit on the data would.
    progress
        Whether a long pass shows a progress bar; by default it does on a terminal.

    Notes
    -----
    A column that proves to be text further down is left out, and the pass starts again. `y ~ .` is
    refused if text was left out by default, as the fit on the rows would include it. At most 1,024
    patterns of missing values are kept, and fewer beyond 64 columns. With more, a model that leaves
    out an incomplete column is refused. With a factor or a computed term, each pattern takes as
    long as a small fit.

    Examples
    --------
    >>> import betahat as bh
    >>> held = bh.moments({"x": [1, 2, 3, 4], "z": [0, 1, None, 1], "y": [2.0, 4.5, 5.5, 8.0]})
    >>> [bh.ols(formula, held).stats.nobs for formula in ("y ~ x", "y ~ x + z")]
    [4, 3]
    """
    asked = [columns] if isinstance(columns, str) else [] if columns is None else list(columns)
    if not all(isinstance(entry, str) for entry in asked):
        raise BetahatError("columns= must be a list of names, such as ['price', 'log(area)'].")
    others = weight_columns(weights, freq) + condition_columns(where)
    source = open_data(data, (*asked, *others), progress)
    left_out: dict[str, ColumnType] = {}
    if columns is None:
        left_out = {name: _TEXT for name in source.names if not _is_numeric(source, name)}
        asked = [name for name in without_index(source.names) if name != freq]
    named = set(asked) - {freq}
    dot = tuple(name for name in source.names if name in named)
    while True:
        kept = [entry for entry in asked if entry not in left_out]
        terms = [term for entry in kept for term in _terms(entry, source)]
        design = _held_design(terms, source, weights, freq, where)
        try:
            patterns = source_patterns(design, source, listwise)
        except CellError as error:
            # A column that nobody asked for, such as ids like 136A, may be text further down.
            is_optional = error.column in kept and error.column != weights
            if columns is not None or not source.rereadable or not is_optional:
                raise
            left_out[error.column] = _TEXT
        else:
            return Moments(design, patterns, dot, left_out, listwise)


def require_same_rows(
    moments: Moments, weights: str | None, freq: str | None, where: str | None
) -> None:
    """Refuse options other than those with which the rows were read."""
    held = moments._design
    for option, asked in {"weights": weights, "freq": freq, "where": condition(where)}.items():
        if asked is not None and not (
            isinstance(asked, str | Node) and asked == getattr(held, option)
        ):
            raise BetahatError(
                f"{option}= needs the rows, so it is set when they are read: "
                f"moments(data, {option}=...)."
            )


def fit_moments(
    formula: str,
    moments: Moments,
    weights: str | None,
    freq: str | None,
    vcov: Any,
    where: str | None,
    constraints: Any = None,
) -> Any:
    """What `ols` does when its data is a `Moments`."""
    require_same_rows(moments, weights, freq, where)
    if kind_of(vcov) != CLASSICAL:
        raise BetahatError(
            "Robust and clustered errors need the rows, and moments hold only their summary. "
            "Fit it on the data."
        )
    design = moments._bind(formula)
    require_not_too_wide(design, moments._patterns.complete.rows_read)
    model = moments._solve(design)
    model = replace(model, design=with_constraints(model.design, constraints))
    covariance = Covariance(notes=moments._caveats(model))  # update and merge make a new one
    models, summed = [model], [(model.design, model.statistics)]
    if len(model.responses) > model.design.block_size:
        blocks = in_common_blocks(model.design, [summed])
        models = [replace(solve_model(design, own), known=model.known) for design, [own] in blocks]
    return result([FittedBlock(finished(own), covariance) for own in models], None)
