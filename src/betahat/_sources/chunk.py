"""What every source offers: typed columns, a chunk of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._errors import BetahatError

FLOAT64_ROUNDING = 2.0**-53
ISO = "ISO"  # The notation of text in memory whose cells are dates that can be read in one way.
# The notations of text that may be levels as well as times, and the forms that those times have.
TIMES_IN_TEXT: dict[str, "Form"] = {
    ISO: "date",
    "month": "date",
    "quarter": "date",
    "duration": "duration",
}
# Text makes no factor if it has so many levels, and another in this share of the rows. A smaller
# table may be a worked example with a row for each level.
FEWEST_LEVELS, NEARLY_ALL = 8, 0.8

RowSelection = NDArray[np.intp] | slice | None


class CellError(BetahatError):
    """A cell that cannot be read like the rest of its column, such as a word among numbers."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


# What a column's values stand for, where its kind does not say. Empty if there is nothing to add.
#   boolean     numbers that are true or false
#   trimmed     fractions in text that drop the zeros at their end, so that 1.10 is another label
#   date        times that are instants
#   duration    times that are lengths of time, or times of day
#   digits      text of whole numbers, which is a factor unless a number is asked for
#   categories  text that was declared to be a factor
#   labelled    text that is the labels of numeric codes, as in Stata and SPSS
Form = Literal["", "boolean", "trimmed", "date", "duration", "digits", "categories", "labelled"]


class ColumnType(NamedTuple):
    """How a column reads when nothing forces a choice."""

    kind: Literal["number", "time", "text"]
    rounding: float = FLOAT64_ROUNDING  # relative, of the stored values; 0 for whole numbers
    levels: tuple[str, ...] = ()  # a declared order of levels, if there is one
    form: Form = ""
    unit: str = ""  # that numbers were written with, such as % or kg
    largest: float = 0.0  # for percentages, a power of 2 above the largest share in the sample
    zone: str = ""  # of dates, as `zones` names it; empty if they have none
    notation: str = (
        ""  # of text: the decimal mark, or "dm", "md" the format of its dates, or its period
    )

    def as_dates(self) -> "ColumnType":
        """The type to use where times are expected. Only text that holds them changes."""
        if form := TIMES_IN_TEXT.get(self.notation):
            return self._replace(kind="time", form=form, notation=self.notation.removeprefix(ISO))
        return self


class CellOptions(NamedTuple):
    """The user's choices that hold for the cells of any source."""

    na: tuple[str, ...] | None = None  # the spellings of a missing value; None for the usual ones
    similar_levels: str = ""  # "merge" or "keep"; they are refused if it is empty
    decimal: str = ""
    date_format: str = ""
    verbatim: frozenset[str] = frozenset()  # declared levels, so that 250.0 is not taken for 250
    dated: frozenset[str] = frozenset()  # columns that were dates in the fit, but may be text now

    def missing_in(self, column: str) -> list[str]:
        """The words of `na` for a column: those for all columns, and its own `column=code`."""
        return [word.removeprefix(f"{column}=") for word in self.na or ()]


class Precedent(NamedTuple):
    """How earlier rows were read. It settles whatever later ones do not show for themselves."""

    options: CellOptions = CellOptions()
    types: Mapping[str, ColumnType] = {}
    is_for_prediction: bool = False


class Request(NamedTuple):
    """The columns that a pass needs. One column may be asked for in both forms."""

    numbers: tuple[str, ...]
    labels: tuple[str, ...] = ()
    rows: int = 1 << 18  # the most rows in a chunk

    def plus(self, numbers: Iterable[str] = (), labels: Iterable[str] = ()) -> "Request":
        """With further columns, unless it has them already."""
        both = (*self.numbers, *numbers), (*self.labels, *labels)
        return Request(tuple(dict.fromkeys(both[0])), tuple(dict.fromkeys(both[1])), self.rows)


def level_name(value: object) -> str:
    """The one spelling of a level, so that 1, 1.0 and True match between sources."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value)


def level_names(values: NDArray[Any]) -> list[str]:
    return values.tolist() if values.dtype == object else list(map(level_name, values.tolist()))


class Labels(NamedTuple):
    """A column as codes into its distinct values, some of which may be unused."""

    codes: NDArray[np.signedinteger]  # -1 where missing
    values: NDArray[Any]  # int64, float64, or objects that are str

    def names(self) -> list[str]:
        return level_names(self.values)


@dataclass(slots=True)
class Chunk:
    """Consecutive rows of a source.

    `numbers` are one-dimensional views of any stride, of a native float, integer or boolean type,
    with NaN where missing; times are days since 1970. Where float64 cannot hold a column exactly
    (times; integers past 2**53 that are not held as such), `remainders` has what it leaves out.
    """

    size: int
    numbers: Mapping[str, NDArray[Any]]
    labels: Mapping[str, Labels] = field(default_factory=dict)
    remainders: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    start: int = 0  # rows of the whole source before this chunk
    file: str = ""  # the title of the file that it came from, if any
    locate: Callable[[int], str] | None = None  # row of the chunk -> "line 7 of a.csv"
    spellings: Mapping[str, frozenset[str]] = field(default_factory=dict)  # of missing values
    notes: tuple[str, ...] = ()

    def place(self, row: int) -> str:
        """Where a row of this chunk is, in words for a message."""
        return self.locate(row) if self.locate else f"row {self.start + row} (counting from 0)"


# A part makes its chunk only when it is called, so that threads can share the conversion.
Part = Callable[[], Chunk]


class Source(ABC):
    """Rows that can be read in order."""

    names: Sequence[str]
    rows: int | None = None  # exact when in memory, an estimate for files, None if unknown
    in_memory: bool = False
    rereadable: bool = True
    keeps_order: bool = True  # whether every read gives the rows in the same order
    paths: Sequence[str] = ()  # the files behind it, absolute; standard input has none
    options = CellOptions()

    @abstractmethod
    def column_type(self, name: str) -> ColumnType:
        """The type of one of `names`, judged without reading all the rows."""

    def zone(self, name: str) -> str:
        """The zone of a column of dates, from all its rows if each of them names its own."""
        return self.column_type(name).zone

    @abstractmethod
    def parts(self, request: Request) -> Iterator[Part]:
        """One function per chunk, in row order; any thread may call them, in any order.

        Chunk boundaries depend on the data and the request alone.
        """

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        """A table in the user's own library; `rows` says which input rows it describes."""
        return polars_table(columns)


class IndexName(str):
    """The name of a level of a pandas index: a column to a formula that names it, but not to `.`"""


def without_index(names: Iterable[str]) -> Iterator[str]:
    """Leave out an index, also where pandas and Dask hand an unnamed one to Arrow as a column."""
    unnamed = "__index_level_", "__null_dask_index__"
    return (n for n in names if not (isinstance(n, IndexName) or n.startswith(unnamed)))


def table_for(source: Source | None, columns: Mapping[str, Any]) -> Any:
    return polars_table(columns) if source is None else source.table(columns)


def polars_table(columns: Mapping[str, Any]) -> Any:
    import polars as pl

    return pl.DataFrame(dict(columns))


def are_ids(distinct: int, cells: int) -> bool:
    """Whether a sample of labels is so varied that a usual chunk would hold each about once.

    A chunk pays for every level that it meets, so such columns are read in much longer chunks.
    """
    return distinct > max(0.9 * cells, 500)


def even_slices(rows: int, most: int) -> list[slice]:
    """Split `rows` into near-equal runs of at most `most`, in an even number for two cores."""
    if rows <= most:
        return [slice(0, rows)]
    size = -(-rows // (2 * -(-rows // (2 * most))))
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
