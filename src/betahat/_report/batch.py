"""Grouped and rolling fits as tables, as JSON values and as a summary."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat._core.batch_moments import Indices
from betahat._core.dd import Floats
from betahat._inference.batch import Estimates
from betahat._report import text
from betahat._report.summary import html_block, html_table, html_text
from betahat._report.text import number

_MOST_FITS, _MOST_TERMS = 10, 20  # in a summary


def _per_fit(estimates: Estimates) -> dict[str, Floats]:
    return {"r2": estimates.figures.r2, "sigma": estimates.figures.sigma}


def _beside(keys: Mapping[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """Keys and then figures; a key with the name of a figure gets an underscore."""
    columns = {}
    for name, values in keys.items():
        while name in figures or name in columns:
            name += "_"
        columns[name] = values
    return columns | figures


def _repeated(values: Any, times: int) -> Any:
    if isinstance(values, list):
        return np.array(values, object).repeat(times).tolist()
    return values.repeat(times)


def long_columns(
    estimates: Estimates, keys: Mapping[str, Any], level: float, extra: Mapping[str, Floats]
) -> dict[str, Any]:
    """A row for each fit, response and coefficient. `extra` figures are fits x responses."""
    (fits, m, k), coef, margin = estimates.coef.shape, estimates.coef, estimates.margin(level)
    columns: dict[str, Any] = {}
    if m > 1:
        columns["response"] = _repeated(list(estimates.responses), k) * fits
    columns["term"] = list(estimates.names) * (fits * m)
    columns |= {name: getattr(estimates, name).ravel() for name in ("coef", "se", "t", "p")}
    columns |= {"conf_lo": (coef - margin).ravel(), "conf_hi": (coef + margin).ravel()}
    columns["nobs"] = estimates.figures.nobs.astype(np.int64).repeat(m * k)
    columns |= {name: values.repeat(k) for name, values in {**_per_fit(estimates), **extra}.items()}
    return _beside({name: _repeated(values, m * k) for name, values in keys.items()}, columns)


def wide_columns(
    estimates: Estimates, keys: Mapping[str, Any], extra: Mapping[str, Floats]
) -> dict[str, Any]:
    """A row for each fit."""
    columns: dict[str, Any] = {"nobs": estimates.figures.nobs.astype(np.int64)}
    for y, response in enumerate(estimates.responses):
        prefix = f"{response}_" if estimates.responses[1:] else ""
        columns |= {prefix + name: v[:, y] for name, v in {**_per_fit(estimates), **extra}.items()}
        for figure in "coef", "se", "t", "p":
            values = getattr(estimates, figure)[:, y]
            columns |= {
                f"{prefix}{figure}_{n}": values[:, j] for j, n in enumerate(estimates.names)
            }
    return _beside(keys, columns)


class Summary(NamedTuple):
    estimates: Estimates
    title: str
    heading: str  # of the fits' names
    name: Callable[[int], str]
    listed: Indices  # the fits to list, of which the first and last few are shown
    notes: Sequence[str]

    def _fits(self, y: int, terms: int) -> tuple[list[str], list[list[str]]]:
        """The first and last fits, with as many `terms` of them as there is room for."""
        estimates, figures, rows = self.estimates, self.estimates.figures, []
        fits = (
            self.listed.tolist()
            if len(self.listed) <= _MOST_FITS
            else [*self.listed[:3], None, *self.listed[-3:]]
        )
        for fit in fits:
            if fit is None:
                rows.append(["...", *[""] * (terms + 2)])
                continue
            coef, se = estimates.coef[fit, y, :terms], estimates.se[fit, y, :terms]
            r2 = text.fixed(figures.r2[fit, y], 4)
            shown = (number(value, 4, error) for value, error in zip(coef, se, strict=True))
            rows.append([self.name(int(fit)), f"{figures.nobs[fit]:,.0f}", r2, *shown])
            if not np.isnan(se).all():
                rows.append(["", "", "", *("" if np.isnan(e) else f"({number(e)})" for e in se)])
        return [self.heading, "n", "R-squared", *estimates.names[:terms]], rows

    def _spread(self, y: int) -> tuple[list[str], list[list[str]]]:
        rows = []
        for j, name in enumerate(self.estimates.names[:_MOST_TERMS]):
            coef = self.estimates.coef[:, y, j]
            coef = coef[~np.isnan(coef)]
            points = np.quantile(coef, [0, 0.25, 0.5, 0.75, 1]) if len(coef) else [np.nan] * 5
            rows.append([name, f"{len(coef):,}", *map(number, points)])
        return ["", "Fits", "Lowest", "25%", "Median", "75%", "Highest"], rows

    def _blocks(self, narrow: bool) -> Iterator[str | tuple[list[str], list[list[str]]]]:
        """Sentences and tables."""
        k = len(self.estimates.names)
        yield self.title
        for y, response in enumerate(self.estimates.responses if len(self.listed) else ()):
            header, rows = self._fits(y, min(k, _MOST_TERMS))
            if narrow:
                widths = [
                    max(text.width(text.plain(c)) for c in column) + 2
                    for column in zip(header, *rows, strict=True)
                ]
                widths[0] = min(widths[0], 24)
                room = max(int((np.cumsum(widths) <= text.WIDTH).sum()), 3)
                header, rows = header[:room], [row[:room] for row in rows if any(row[:room])]
            hidden = k - (len(header) - 3)
            more = f"; table() has {hidden} more" * bool(hidden)
            yield f"Coefficients for {response} (standard errors){more}"
            yield header, rows
            if hidden or len(self.listed) > _MOST_FITS:
                yield self._spread(y)

    def as_text(self) -> str:
        parts = [
            text.paragraph(b) if isinstance(b, str) else text.table(*b) for b in self._blocks(True)
        ]
        return "\n".join(["\n\n".join(map("\n".join, parts)), *text.notes_section(self.notes)])

    def as_html(self) -> str:
        blocks = self._blocks(False)
        parts = [f"<p>{html_text(b)}</p>" if isinstance(b, str) else html_table(*b) for b in blocks]
        if self.notes:
            parts.append(
                f"<ul>{''.join(f'<li>{html_text(note)}</li>' for note in self.notes)}</ul>"
            )
        return html_block("".join(parts))


def json_key(values: Any) -> Any:
    """A column of keys with its times in ISO 8601."""
    if isinstance(values, list) or values.dtype.kind != "M":
        return values
    return np.where(np.isnat(values), np.array(None), np.datetime_as_string(values).astype(object))
