"""A file together with the options for reading it."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral

from betahat._arguments import listed, require_choice
from betahat._errors import BetahatError
from betahat._sources.cells.style import MISSING
from betahat._sources.chunk import CellOptions, Precedent

PathLike = str | os.PathLike[str]
_Words = str | float | Iterable[str | float]
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " "}


@dataclass(frozen=True)
class File:
    """What `file` returns. Nothing is read until it is passed as data."""

    patterns: tuple[str, ...]
    sep: str = ""
    encoding: str = ""  # UTF-8, or whatever the file says of itself
    sheet: str | int | None = None
    cells: CellOptions = CellOptions()  # noqa: RUF009
    precedent: Precedent = field(default=Precedent(), compare=False)
    names: tuple[str, ...] | None = None
    skip: int | None = None
    comment: str = ""
    table: str | int | None = None

    @property
    def decimal(self) -> str:
        return self.cells.decimal

    def notation(self, name: str) -> str:
        """How earlier rows wrote a column, for when this file does not show it."""
        return self.precedent.types[name].notation if name in self.precedent.types else ""

    def after(self, precedent: Precedent) -> "File":
        """The file as the sequel to earlier rows, whose missing values it adds to."""
        own, earlier = self.cells, precedent.options
        cells = own._replace(
            na=earlier.na if own.na is None else (*(earlier.na or ()), *own.na),
            similar_levels=own.similar_levels or earlier.similar_levels,
            verbatim=earlier.verbatim,
            dated=earlier.dated,
        )
        return replace(self, cells=cells, precedent=precedent)


def file(
    path: PathLike | Iterable[PathLike],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    na: _Words | Mapping[str, _Words] | None = None,
    date_format: str | None = None,
    similar_levels: str | None = None,
    names: str | Iterable[str] | None = None,
    skip: int | None = None,
    comment: str | None = None,
    table: str | int | None = None,
) -> File:
    """Name data in files, and settle what the files themselves do not show.

    Parameters
    ----------
    path
        A file, folder or glob, a list of them, or ``"-"`` for standard input.
    sep
        The character between fields. ``" "`` stands for any run of spaces.
    decimal
        The decimal mark, ``"."`` or ``","``.
    encoding
        The encoding of text that is not UTF-8, such as ``"cp1252"`` or ``"utf-16"``.
    sheet
        A workbook's sheet, by name or by position from 0.
    na
        The spellings of a missing value, in place of the usual ones. Empty cells always are.
        A dict such as ``{"age": [98, 99]}``, or ``"age=99"``, gives codes to one column alone.
        Giving it also says that no other number, such as -999, is a code for a missing value.
    date_format
        How dates are written, in the codes of ``strptime``, such as ``"%d/%m/%Y"``.
    similar_levels
        ``"merge"`` or ``"keep"``, for levels such as ``NORTH`` and ``north``, or ``1.1`` and
        ``1.10``. Merged levels are named in lower case.
    names
        The names of the columns, as a list or joined by commas. They stand in for a header that
        is missing, or replace one of words.
    skip
        The number of lines to pass over at the top, blank ones included.
    comment
        Lines that start with this text, such as ``"%"``, are left out.
    table
        One of several tables in a file or sheet, by position from 0 or by words from its title.

    Notes
    -----
    **The table.** A row fits if it has a number under a column of numbers, or a time under a column
    of times. Rows that do not fit are left out above the first row and below the last. Among the
    rows, one that starts with ``#`` is a comment; a header, or a title after a blank line, starts
    another table. A first row of numbers is a header only if they are years or dates in order, or
    the formula names two of them or one of a series such as ``0,1,2``. Names match the formula's in
    any case, and an unnamed index column is no column. Inside quotes, a quote may be doubled or
    follow a backslash. A level such as ``Total`` beside ``Male`` and ``Female`` is data if its
    column is a factor of the model.

    **Codes.** A repeated ``99``, ``998``, ``999.9``, ``32767`` or the like is refused if it is over
    twice the largest other value, and further from it than their range is wide. A negative such as
    ``-9``, ``-1`` or ``-200`` is refused if it lies so far below the others, or 3 or more below a
    column that is otherwise never negative. One ``-999``, ``-9999`` or ``-99.99`` is enough. In
    Stata and SPSS files, so is a value labelled ``Refused`` or the like; `na` also takes the label.

    **Levels.** ``1`` and ``1.0`` are one level, and ``007`` and ``7`` are two. Levels that differ
    only in case, width, spacing or a final full stop need `similar_levels`. Up to 12 values with a
    unit are a factor. Value labels make a factor if they name all of a column's first 1,000 values.
    A Parquet file keeps an order of levels only if Polars wrote it as an ``Enum``.

    **Times.** A year of two digits runs from 1969 to 2049, and 50 to 68 need `date_format`. A month
    or a quarter counts as its first day. Excel's serial numbers among dates are refused. In a
    workbook, durations of a day or more need the format ``[h]:mm``.

    **Several files** are read in natural order, with ``part-2`` before ``part-10``. A file that
    changes between passes is refused, and so is the folder of a Delta, Iceberg or Hudi table.

    Examples
    --------
    >>> sales = file("sales.csv", decimal=",", na=["-999", "unknown"])
    """
    paths = [path] if isinstance(path, str) or not isinstance(path, Iterable) else list(path)
    if not paths or not all(isinstance(each, str | os.PathLike) for each in paths):
        raise BetahatError(f"Expected a path or a list of paths, not {path!r:.80}.")
    sep = _SEPARATOR_NAMES.get(sep or "", sep or "")
    if not isinstance(sep, str) or len(sep.encode()) > 1 or sep in ('"', "\n", "\r"):
        raise BetahatError(f"sep= must be one ASCII character, such as ';', not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise BetahatError(f"decimal= must be '.' or ',', not {decimal!r}.")
    if date_format is not None and "%" not in str(date_format):
        raise BetahatError(f"date_format= takes codes such as '%d/%m/%Y', not {date_format!r}.")
    require_choice("similar_levels", similar_levels, ("merge", "keep", None))
    try:
        "".encode(codec := codecs.lookup(encoding or "utf-8").name)
    except (LookupError, TypeError):
        raise BetahatError(
            f"There is no text encoding {encoding!r}. Common ones are 'cp1252' and 'utf-16'."
        ) from None
    if isinstance(names, str):
        names = names.split(",")
    if names is not None and not (
        isinstance(names, Iterable) and (names := tuple(map(str, names)))
    ):
        raise BetahatError("names= takes the names of the columns, such as ['year', 'rain'].")
    if skip is not None and not (isinstance(skip, Integral) and 0 <= skip < 1 << 62):
        raise BetahatError(f"skip= must be a number of lines, not {skip!r}.")
    if not isinstance(comment or "", str):
        raise BetahatError(f"comment= takes the start of a comment, such as '#', not {comment!r}.")
    missing = None if na is None else _missing_words(na)
    cells = CellOptions(missing, similar_levels or "", decimal or "", date_format or "")
    patterns = tuple(os.fspath(each) for each in paths)
    layout = names, skip, comment or "", table
    return File(patterns, sep, codec if encoding else "", sheet, cells, Precedent(), *layout)


def _words(na: _Words) -> list[str]:
    return [str(word).strip() for word in listed(na)]


def _missing_words(na: _Words | Mapping[str, _Words]) -> tuple[str, ...]:
    """One column's code is spelt `column=code`. Such codes add to the usual spellings."""
    if isinstance(na, Mapping):
        return (*MISSING, *(f"{name}={word}" for name in na for word in _words(na[name])))
    words = _words(na)
    are_own_codes = bool(words) and all(re.fullmatch(r".+=-?[\d.]+(e\+\d+)?", w) for w in words)
    return (*MISSING * are_own_codes, *words)
