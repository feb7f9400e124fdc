"""The results of grouped and rolling fits. They only delegate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from betahat._arguments import require_choice
from betahat._core.dd import Floats
from betahat._design.batch.groups import keys_of, level_at
from betahat._design.design import ResponseSet
from betahat._errors import count, listing, suggestion
from betahat._inference import passes
from betahat._models.batch.each_group import EachGroup
from betahat._models.batch.estimates import Figures
from betahat._models.batch.grouped import GroupedModel
from betahat._models.batch.rolling import RollingModel
from betahat._report.batch import Overview
from betahat._report.batch_tables import long_columns, wide_columns
from betahat._report.group_keys import (
    in_iso_8601,
    json_key,
    key_values,
    spelt_key,
    spelt_keys,
    with_zones,
)
from betahat._report.labelled import UnknownNameError
from betahat._report.tables import json_ready
from betahat._separate import SeparateFits, group_fit
from betahat._sources.chunk import Source, polars_table, table_for
from betahat._sources.frames.numpy_columns import spell


@dataclass(frozen=True, repr=False, eq=False)
class _Batch:
    """Many fits of one formula. With several responses, figures gain a last axis for them."""

    _model: Any
    _source: Source | None
    _NOUN: ClassVar[str]

    @property
    def _estimates(self) -> Figures:
        return self._model.estimates

    def _shaped(self, values: Floats) -> Floats:
        """A read-only view of fits x responses (x coefficients), in the public layout."""
        view = np.moveaxis(values, 1, -1) if values.shape[1] > 1 else values[:, 0]
        view.flags.writeable = False
        return view

    def _counts(self, values: NDArray[Any]) -> NDArray[Any]:
        """A count for each fit, or for each fit and response if the responses disagree."""
        return (values[:, 0] if self._estimates.counts_agree else values).copy()

    def _key_columns(self) -> dict[str, Any]:
        raise NotImplementedError

    def _zones(self) -> list[str]:
        """The zone of each key that is a time. Their columns hold UTC."""
        design = self._estimates.design
        times = (
            not isinstance(v, list) and v.dtype.kind == "M" for v in self._key_columns().values()
        )
        return [
            design.types[n].zone * is_time
            for n, is_time in zip(keys_of(design), times, strict=False)
        ]

    def _with_zones(self, table: Any) -> Any:
        return with_zones(table, self._zones())

    def _on_gaps(self, chosen: ResponseSet) -> str:
        """Where a set of responses has no fit; empty if it has one everywhere."""
        raise NotImplementedError

    def _name(self, fit: int) -> str:
        raise NotImplementedError

    def _overview(self) -> Overview:
        raise NotImplementedError

    def _extra(self) -> dict[str, Floats]:
        return {}

    def _table(self, columns: dict[str, Any], each: int = 1) -> Any:
        """A table with `each` rows for each fit."""
        return table_for(self._source, columns)

    def _columns(self, wide: bool, level: float = 0.95) -> dict[str, Any]:
        if wide:
            return wide_columns(self._estimates, self._key_columns(), self._extra())
        return long_columns(self._estimates, self._key_columns(), level, self._extra())

    def _tidy(self, wide: bool, level: float) -> Any:
        each = 1 if wide else self._estimates.coef[0].size
        return self._with_zones(self._table(self._columns(wide, level), each))

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._estimates.design.formula.text

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return list(self._estimates.names)

    @property
    def responses(self) -> list[str]:
        """The responses' names."""
        return list(self._estimates.responses)

    @property
    def keys(self) -> Any:
        """A table that says which fit each row of the figures belongs to."""
        return self._with_zones(self._table(self._key_columns()))

    @property
    def coef(self) -> Floats:
        """Fits x coefficients; NaN for a column that a fit dropped."""
        return self._shaped(self._estimates.coef)

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return self._shaped(self._estimates.se)

    @property
    def t(self) -> Floats:
        """Each coefficient over its standard error."""
        return self._shaped(self._estimates.t)

    @property
    def p(self) -> Floats:
        """Two-sided p-values."""
        return self._shaped(self._estimates.p)

    @property
    def nobs(self) -> NDArray[np.int64]:
        """The usable rows of each fit, counting frequencies.

        Like `df_resid`, it gains a last axis only if the responses differ in either somewhere.
        """
        return self._counts(self._estimates.nobs)

    @property
    def df_resid(self) -> Floats:
        """The residual degrees of freedom; NaN where there is no fit."""
        return self._counts(self._estimates.df)

    @property
    def r2(self) -> Floats:
        """R-squared; about zero if there is no intercept."""
        return self._shaped(self._estimates.r2)

    @property
    def sigma(self) -> Floats:
        """The residual standard error, with divisor `df_resid`."""
        return self._shaped(self._estimates.sigma)

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was dropped or is undefined, and where."""
        return list(self._model.estimates.notes(self._NOUN, self._name, self._on_gaps))

    def confint(self, level: float = 0.95) -> Floats:
        """Confidence intervals: `coef` with a last axis of (low, high)."""
        margin = self._shaped(self._estimates.margin(level))
        return np.stack([self.coef - margin, self.coef + margin], axis=-1)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that are valid JSON, with None for NaN."""
        columns = zip(self._key_columns().items(), self._zones(), strict=True)
        keys = {name: json_key(values, zone) for (name, values), zone in columns}
        figures = {name: getattr(self, name) for name in ("coef", "se", "t", "p")}
        figures |= {name: self._shaped(values) for name, values in self._extra().items()}
        stats = {name: getattr(self, name) for name in ("nobs", "df_resid", "r2", "sigma")}
        about = {"formula": self.formula, "responses": self.responses, "names": self.names}
        return json_ready({**about, "keys": keys, **figures, "stats": stats, "notes": self.notes})

    def __len__(self) -> int:
        return len(self._estimates)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, None)

    def __repr__(self) -> str:
        return self._overview().as_text()

    def _repr_html_(self) -> str:
        return self._overview().as_html()


class GroupedFit(_Batch):
    """A fit for each group, in the order of `keys`. `result["Oslo"]` is one of them, a `Fit`."""

    _model: GroupedModel | EachGroup
    _NOUN = "group"

    @property
    def by(self) -> list[str]:
        """The columns that make the groups."""
        return list(keys_of(self._estimates.design))

    def _key_columns(self) -> dict[str, Any]:
        types, columns = self._estimates.design.types, self._model.keys.columns
        return {n: key_values(column, types[n]) for n, column in zip(self.by, columns, strict=True)}

    def _name(self, fit: int) -> str:
        return "/".join(level_at(column, fit) for column in self._model.keys.columns)

    def _overview(self) -> Overview:
        title = f"{self.formula}, for {count(len(self), 'group')} by {listing(self.by)}"
        heading, every = "/".join(self.by), np.arange(len(self))
        return Overview(self._estimates, title, heading, self._name, lambda _: every, self.notes)

    def _on_gaps(self, chosen: ResponseSet) -> str:
        empty = [
            self._name(int(g)) for g in np.flatnonzero(self._estimates.nobs[:, chosen[0]] == 0)
        ]
        if not empty:
            return ""
        return f"No rows are left to fit in {count(len(empty), 'group')}: {listing(empty)}."

    def table(self, level: float = 0.95, *, wide: bool = False) -> Any:
        """A row per group and coefficient, or with `wide=True` a row per group.

        The keys come first, then `term, coef, se, t, p, conf_lo, conf_hi, nobs, r2, sigma`.
        """
        return self._tidy(wide, level)

    def predict(self, new: Any, *, unseen: str = "error") -> Any:
        """Predict each row by the fit of its own group.

        NaN where an input or a key is missing, or the group never had the row's level. A group or
        a level that the data never had is an "error", or with `unseen=` gives "nan".
        """
        require_choice("For groups, unseen", unseen, ("error", "nan"))
        values = self._model.predict(passes.open_new(self._estimates.design, new), unseen)
        if not isinstance(values, np.ndarray):
            return values
        return values.T if len(values) > 1 else values[0]

    def _of_fitted_rows(self, what: str, residuals: bool) -> Floats:
        values = self._model.of_fitted_rows(passes.require_source(self._source, what), residuals)
        return values.T if len(values) > 1 else values[0]

    def fitted(self) -> Floats:
        """Each row's value under its group's fit, in the input's order; NaN if it was left out."""
        return self._of_fitted_rows("fitted()", residuals=False)

    def residuals(self) -> Floats:
        """Observed less fitted, unweighted, in the input's order; NaN in rows left out."""
        return self._of_fitted_rows("residuals()", residuals=True)

    def _titled_fits(self) -> Iterator[tuple[str, Any]]:
        """For `compare`: each fit that has rows, under the name of its group."""
        for group, response in np.argwhere(self._estimates.nobs > 0).tolist():
            yield self._name(group), SeparateFits(self._model, group, self._source)[response]

    @cached_property
    def _positions(self) -> dict[tuple[str, ...], int]:
        keys = spelt_keys(self._model.keys.columns)
        return {key: position for position, key in enumerate(keys)}

    def __contains__(self, key: Any) -> bool:
        return spelt_key(key) in self._positions

    def __getitem__(self, key: Any) -> Any:
        """The full fit of the group with this key: a value, or a tuple for several columns.

        Several responses give a `MultiFit` if they use the same rows, else `SeparateFits`.
        """
        spelt = spelt_key(key)
        if spelt not in self._positions:
            if len(spelt) == len(self.by):
                hint = suggestion("/".join(spelt), map(self._name, range(min(len(self), 10_000))))
            else:
                hint = f"Give one value for each of {listing(self.by)}."
            raise UnknownNameError(f"There is no group {key!r}. {hint}")
        group = self._positions[spelt]
        if not self._model.share_rows:
            return SeparateFits(self._model, group, self._source)
        return group_fit(self._model, group, list(self._model.sets), self._source)

    def __iter__(self) -> Iterator[Any]:
        """The keys, as `result[key]` takes them."""
        columns = [
            list(c) if isinstance(c, list) or c.dtype.kind == "M" else c.tolist()
            for c in self._key_columns().values()
        ]
        return zip(*columns, strict=True) if columns[1:] else iter(columns[0])


class RollingFit(_Batch):
    """A fit for the window that ends at each row, in the input's order; NaN where there is none."""

    _model: RollingModel
    _NOUN = "window"

    @property
    def predicted(self) -> Floats:
        """Each row's prediction by the last window that ended before it."""
        return self._shaped(self._model.predicted)

    def _extra(self) -> dict[str, Floats]:
        return {"predicted": self._model.predicted}

    def _key_columns(self) -> dict[str, Any]:
        types, model = self._estimates.design.types, self._model
        keys = {name: key_values(column, types[name]) for name, column in model.by.items()}
        if model.on:
            return keys | {name: values.copy() for name, values in model.on.items()}
        counter = "row"
        while counter in keys:
            counter += "_"
        return keys | {counter: np.arange(len(self))}

    def _zones(self) -> list[str]:
        return [*super()._zones(), self._model.zone]

    def _table(self, columns: dict[str, Any], each: int = 1) -> Any:
        if self._source is None:
            return polars_table(columns)
        return self._source.table(
            columns, slice(None) if each == 1 else np.arange(len(self)).repeat(each)
        )

    def _name(self, fit: int) -> str:
        groups = [level_at(column, fit) for column in self._model.by.values()]
        zone, times = self._model.zone, (values[[fit]] for values in self._model.on.values())
        when = [str(in_iso_8601(at, zone)[0] if zone else spell(at[0])) for at in times]
        return "/".join(groups + (when or [f"row {fit}"]))

    def _overview(self) -> Overview:
        model = self._model
        fitted = ~np.isnan(self._estimates.df[model.order])
        windows = count(int(fitted.any(axis=1).sum()), "window")
        title = f"{self.formula}, for {windows} of {model.window.label}"
        if model.halflife:
            title += f", with a half-life of {model.halflife.label}"
        if model.on:
            title += f", on {listing(model.on)}"
        if model.by:
            title += f", by {listing(model.by)}"

        def listed(response: int) -> NDArray[np.intp]:
            return model.order[fitted[:, response]]

        return Overview(self._estimates, title, "Ending at", self._name, listed, self.notes)

    def _on_gaps(self, chosen: ResponseSet) -> str:
        model, own = self._model, self._model.estimates.sets[chosen]
        if not (without := len(model.order) - int(own.fitted.sum())):
            return ""
        least = model.min_rows or model.window.least(len(own.names))
        why = "is not yet full, or " * model.waits + f"has fewer than {count(least, 'usable row')}"
        return f"There is no fit at {count(without, 'row')}, where the window {why}; see min_rows."

    def table(self, level: float = 0.95, *, wide: bool = True) -> Any:
        """A row per input row, or with `wide=False` a row per input row and coefficient.

        The keys come first, then `nobs, r2, sigma, predicted`, and `coef_x, se_x, t_x, p_x` for
        each coefficient x. `level` is that of the intervals in the long form.
        """
        return self._tidy(wide, level)

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        groups: Any = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """Draw the coefficients' paths with their confidence bands; return the Matplotlib figure.

        `terms` chooses coefficients, and `groups` a list of the keys of `by`.
        """
        from betahat._report.paths import plot_paths

        return plot_paths(self._model, terms, groups, level, ax)
