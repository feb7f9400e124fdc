"""`--summary`: read a paper's table of means, SDs and correlations in place of rows.

The table has a row for each variable. `n`, `mean` (or `M`) and `sd` are optional, as columns or as
rows below the matrix. The other columns are headed by the variables' names or numbers, and either
triangle is enough. Dashes or bracketed reliabilities on the diagonal are ignored. With no SDs and a
diagonal that exceeds 1 somewhere, the matrix holds covariances.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import wraps
from math import nan
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Option

import betahat as bh
from betahat._errors import listing
from betahat._sources.files.options import File
from betahat.cli import options
from betahat.cli.summary_cells import read_cells

_STATISTICS = {
    "mean": re.compile(r"m|means?|average"),
    "sd": re.compile(r"sds?|std|stdd?ev|(std|standard)deviations?"),
    "n": re.compile(r"n|count|obs|observations"),
}
_NUMBERED = re.compile(r"\(?(\d+)[.)]?(?:\s+(.+))?").fullmatch
_FIGURE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)[*†‡ ]*").fullmatch
_LAYOUT = (
    "The table needs a row for each variable, with its name first, and a header that names the "
    "other columns: n, mean, sd, and the variables or their numbers."
)


class _Figure(NamedTuple):
    value: float = nan
    decimals: int = 0


def _figure(cell: str, where: str, decimal: str) -> _Figure:
    if not cell.strip("-–—. "):
        return _Figure()
    spelt = re.sub("[−–]", "-", cell).replace(decimal, ".")
    if decimal == "." and re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", spelt):
        spelt = spelt.replace(",", "")
    if not (match := _FIGURE(spelt)):
        raise bh.BetahatError(f"The table has {cell!r} for {where}, which is not a number.")
    return _Figure(float(match[1]), max(0, -int(Decimal(match[1]).as_tuple().exponent)))


def _statistic(label: str) -> str | None:
    word = re.sub(r"[\s._]", "", label.lower())
    return next((name for name, spelling in _STATISTICS.items() if spelling.fullmatch(word)), None)


def _name(label: str) -> str:
    """A row's label without the number that papers put before it."""
    match = re.fullmatch(r"(?:\d+[.)]|\(\d+\))\s+(.+)", label)
    return match[1] if match else label


def _variable(label: str, names: Sequence[str]) -> int | None:
    if _name(label) in names:
        return names.index(_name(label))
    match = _NUMBERED(label)
    return int(match[1]) - 1 if match and 0 < int(match[1]) <= len(names) else None


class _PaperTable:
    """Statistics may be in columns beside the matrix or in rows below it."""

    def __init__(self, cells: list[list[str]], decimal: str) -> None:
        (_, *self.header), *body = cells
        self.decimal = decimal
        # A variable may itself be called N or M; then it heads a column and a row.
        headed = {_name(label) for label in self.header}
        self.rows = [row for row in body if not _statistic(row[0]) or row[0] in headed]
        self.below = {_statistic(row[0]): row for row in body if row not in self.rows}
        self.names = [_name(row[0]) for row in self.rows]
        self.columns = [_variable(label, self.names) for label in self.header]
        if len(self.names) < 2 or all(column is None for column in self.columns):
            raise bh.BetahatError(_LAYOUT)
        for label, column in zip(self.header, self.columns, strict=True):
            if column is None and not _statistic(label):
                raise bh.BetahatError(f"The column {label!r} matches no variable. {_LAYOUT}")

    def statistic(self, name: str) -> list[_Figure] | None:
        cells = (
            dict(zip(self.columns, self.below[name][1:], strict=True)) if name in self.below else {}
        )
        for place, (label, column) in enumerate(zip(self.header, self.columns, strict=True), 1):
            if column is None and _statistic(label) == name:
                cells = {j: row[place] for j, row in enumerate(self.rows)}
        if not any(cells.values()):
            return None
        return [
            _figure(cells.get(j, ""), f"the {name} of {variable}", self.decimal)
            for j, variable in enumerate(self.names)
        ]

    def matrix(self) -> tuple[Any, int]:
        """With NaN where it is blank, and its decimals."""
        matrix, decimals = np.full((len(self.names),) * 2, nan), 0
        for j, row in enumerate(self.rows):
            for k, cell in zip(self.columns, row[1:], strict=True):
                if k is not None and not (j == k and cell.startswith(("(", "["))):  # a reliability
                    figure = _figure(cell, f"{self.names[j]} with {self.names[k]}", self.decimal)
                    matrix[j, k], decimals = figure.value, max(decimals, figure.decimals * (j != k))
        return matrix, decimals


def read_summary(file: File, n: Any, ddof: int, decimals: int | None) -> Any:
    """The table in a file as `Moments`. Unless told, its decimals are those that it shows."""
    table = _PaperTable(*read_cells(file))
    matrix, matrix_decimals = table.matrix()
    found = {name: figures for name in ("mean", "sd") if (figures := table.statistic(name))}
    given: dict[str, Any] = {name: [f.value for f in figures] for name, figures in found.items()}
    shown: dict[str, Any] = {name: [f.decimals for f in figures] for name, figures in found.items()}
    diagonal = np.nan_to_num(matrix.diagonal(), nan=1)
    # Reliabilities lie below 1, so a diagonal that does too is not taken for variances.
    kind = "cov" if "sd" not in found and (diagonal > 1).any() else "corr"
    if n is None and (figures := table.statistic("n")):
        counts = sorted({f.value for f in figures if not np.isnan(f.value)})
        if counts[1:]:
            raise bh.BetahatError(
                f"The variables have different n ({listing(f'{c:g}' for c in counts)}), but a fit "
                "has one. Choose it with --n; the smallest is the cautious choice."
            )
        n = next(iter(counts), None)
    given[kind], shown[kind] = matrix, matrix_decimals
    rounded = shown if decimals is None else decimals
    return bh.from_summary(names=table.names, n=n, ddof=ddof, decimals=rounded, **given)


def _choice(
    summary: Annotated[
        bool, Option("--summary", help="The file is a table of means, SDs and correlations.")
    ] = False,
    n: Annotated[int | None, Option("--n", metavar="N", help="With --summary: the count.")] = None,
    ddof: Annotated[
        int | None, Option(metavar="K", help="With --summary: SDs divide by n - K; 1 if not set.")
    ] = None,
    decimals: Annotated[
        int | None, Option(metavar="K", help="With --summary: the decimals, if not as shown.")
    ] = None,
) -> Callable[[Any], Any]:
    if not summary and (n, ddof, decimals) != (None, None, None):
        raise bh.BetahatError("--n, --ddof and --decimals describe a table: add --summary.")
    if not summary:
        return lambda data: data
    return lambda file: read_summary(file, n, 1 if ddof is None else ddof, decimals)


def reads_summaries(command: options.Command) -> options.Command:
    """Add `--summary`, with which `read` gives `Moments`. Put it below `reads_files`."""

    @wraps(command)
    def wrapper(*, read: options.Reader, convert: Callable[[Any], Any], **values: Any) -> None:
        command(read=lambda files: convert(read(files)), **values)

    return options.option_group("convert", _choice)(wrapper)
