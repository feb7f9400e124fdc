"""Stata, SPSS and SAS files, through pyreadstat."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any

from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.columns import Column, Numbers, code_cells, relabel
from betahat._sources.frames import from_mapping
from betahat._sources.header import resolve_names
from betahat._sources.numpy_columns import spell
from betahat._sources.stream import Stream
from betahat._sources.table import Table, require_columns
from betahat._sources.text_column import FactorColumn

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_BATCH_CELLS = 1 << 21
_SAMPLE_ROWS = 1000
# pyreadstat knows only some of the ways in which these packages display dates and times.
_TIME_FORMATS = {
    "extra_date_formats": re.compile(r"%-?t?d|(?:[AEJS]?DATE|MOYR|MONYY|QYR|WKYR)\d").match,
    "extra_datetime_formats": re.compile(r"%-?t[cC].*(?:YY|yy)|(?:DATETIME|YMDHMS)\d").match,
}


class LabelledColumn(FactorColumn):
    """A factor of value labels. As a number, it is its codes."""

    def __init__(self, codes: Column, cells: list[Any], labels: dict[Any, str]) -> None:
        names, taken = {}, set()
        for code in sorted(labels, key=lambda code: (type(code) is str, code)):
            label = labels[code]
            names[code] = f"{label} ({spell(code)})" if label in taken else label
            taken.add(label)
        named = [names.get(cell) or spell(cell) for cell in cells]
        super().__init__(
            len(named), lambda rows: relabel(*code_cells(named[rows])), [*names.values()]
        )
        self._codes = codes

    def numbers(self, rows: slice) -> Numbers:
        return self._codes.numbers(rows)


class StatsFile(Stream):
    def __init__(
        self, path: str, reader: str, title: str, hints: Sequence[str], encoding: str = ""
    ) -> None:
        self._path, self._reader, self.title = path, reader, title
        self._encoding = encoding
        self._formats: dict[str, list[str]] = {}
        about = self._read(metadataonly=True)[1]
        shown = set(filter(None, about.original_variable_types.values()))
        self._formats = {key: list(filter(test, shown)) for key, test in _TIME_FORMATS.items()}
        self._head, self._about = self._read(row_limit=_SAMPLE_ROWS)
        self.names = resolve_names(self._about.column_names, hints, title)
        self._stored = dict(zip(self.names, self._about.column_names, strict=True))
        self.rows = about.number_rows

    def _read(self, **options: Any) -> tuple[dict[str, list[Any]], Any]:
        try:
            import pyreadstat
        except ImportError:
            raise BetahatError(
                f"Reading {self.title} needs pyreadstat: pip install 'betahat[stats-files]'."
            ) from None
        try:
            read = getattr(pyreadstat, self._reader)
            if self._encoding:
                options["encoding"] = self._encoding
            return read(self._path, output_format="dict", **self._formats, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise BetahatError(
                f"Could not read {self.title}: {error}. The file may be damaged or cut short."
            ) from error

    def _labels(self, stored: str) -> dict[Any, str]:
        """The labels of a column's values, if they name every one in the first rows."""
        labels = self._about.variable_value_labels.get(stored, {})
        values = {cell for cell in self._head[stored] if cell != "" and spell(cell) is not None}
        return labels if values and values <= labels.keys() else {}

    def _table(self, data: dict[str, list[Any]], names: list[str]) -> Table:
        # These formats have no missing text but the empty string.
        data = {key: [None if cell == "" else cell for cell in data[key]] for key in data}
        plain = from_mapping(data)

        def column(position: int) -> Column:
            stored = self._stored[names[position]]
            codes, labels = plain.column(stored), self._labels(stored)
            return LabelledColumn(codes, data[stored], labels) if labels else codes

        return Table(names, plain.rows, column, plain.cells)

    def known_type(self, name: str) -> ColumnType | None:
        require_columns([name], self.names, self.title)
        stored = self._stored[name]
        head = self._table({stored: self._head[stored]}, [name])
        for table in chain([head], self.tables(Request((name,)), False)):
            if not table.column(name).is_blank():
                kind = table.column_type(name)
                is_single = self._about.readstat_variable_types[stored] == "float"
                return kind._replace(rounding=2.0**-24) if is_single else kind
        return None

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        names = list(dict.fromkeys(request.numbers + request.labels))
        require_columns(names, self.names, self.title)
        stored = [
            self._stored[name] for name in (self.names if all_cells else names or self.names[:1])
        ]
        size = max(1, _BATCH_CELLS // len(stored))
        for start in count(0, size):
            if self.rows and start >= self.rows:
                return
            data, _ = self._read(usecols=stored, row_offset=start, row_limit=size)
            yield (table := self._table(data, names))
            if table.rows < size:
                return
