"""From paths, folders and globs to the files that they name."""

import glob
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from betahat._errors import BetahatError, suggestion

STANDARD_INPUT = "-"
# Model files know files up to this size by a hash of all their bytes, and larger ones by their
# columns' means, so it cannot change.
SMALL_BYTES = 1 << 19
_LOCK = "~$"  # starts the name of a file that Excel keeps beside an open workbook
_TABLE_LOGS = {
    "_delta_log": ("a Delta", "polars.scan_delta(folder)"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg(table)"),
    ".hoodie": ("a Hudi", "a frame from Spark or the hudi package"),
}
is_table_name = re.compile(
    r"\.((csv|tsv|tab|txt|dat|psv)(\.(gz|bz2|xz))?|parquet|pq|arrows?|ipc|feather|xls[xmb]?|ods"
    r"|dta|z?sav|por|sas7bdat|xpt)$",
    re.IGNORECASE,
).search


class Entry(NamedTuple):
    """One file, as it was when the source was opened."""

    title: str  # as the user would write it
    path: Path | None  # None for standard input
    partitions: dict[str, str | None]  # from folders named key=value
    state: tuple[int, int, int] | None  # None for a pipe
    named_keys: tuple[str, ...] = ()  # the partitions that the user's own path spells out
    is_named: bool = True  # as opposed to found in a folder or by a glob

    @property
    def size(self) -> int:
        return self.state[0] if self.state else 0

    def require_unchanged(self) -> None:
        with suppress(OSError):
            if not (self.path and self.state) or _state(self.path) == self.state:
                return
        raise BetahatError(
            f"The file {self.title} changed after it was first read, so its rows may no longer "
            "be the same. Fit the model again."
        )


def _state(path: Path) -> tuple[int, int, int] | None:
    about = path.stat()
    return (about.st_size, about.st_mtime_ns, about.st_ino) if stat.S_ISREG(about.st_mode) else None


def expand(pattern: str) -> list[Entry]:
    """The files of a path. A name that exists is never taken for a glob."""
    if pattern == STANDARD_INPUT:
        return [Entry("standard input", None, {}, None)]
    try:
        path = root = Path(pattern).expanduser()
        names = [str(path)] * bool(pattern)
        if pattern and not path.exists():
            names = glob.glob(names[0], recursive=True)  # noqa: PTH207
            names = [name for name in names if not Path(name).name.startswith(_LOCK)]
            root = next(
                folder for folder in (*path.parents, path) if not glob.has_magic(str(folder))
            )
        states: dict[Path, tuple[int, int, int] | None] = {}
        for found in map(Path, names):
            if (state := _state(found)) is None and found.is_dir():
                states.update({file: _state(file) for file in _inside(found)})
            else:
                states[found] = state
        if not states:
            raise _nothing_at(pattern, path)
        named = tuple(_partitions(root.absolute() / "file" if root.is_dir() else root.absolute()))
        return [
            Entry(
                str(file),
                file.absolute(),
                _partitions(file.absolute()),
                states[file],
                named,
                file == root,
            )
            for file in sorted(states, key=_natural_order)
        ]
    except BetahatError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BetahatError(f"Could not open {pattern[:200]!r}: {reason}.") from error


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """All that is not hidden under a folder. Links are followed, to each folder once."""
    if (real := folder.resolve()) not in visited:
        visited.add(real)
        for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
            if not path.name.startswith((".", "_", _LOCK)) or "=" in path.name:
                yield from _walk(path, visited) if path.is_dir() else [path]


def require_no_table_log(entries: Sequence[Entry]) -> None:
    """Such a table's folder still holds the rows that were deleted or replaced."""
    if len(entries) == 1 and entries[0].is_named:  # one part of it is just a file
        return
    own_folders = {entry.path.parent for entry in entries if entry.path}
    for folder in {folder for own in own_folders for folder in (own, *own.parents)}:
        for marker, (kind, remedy) in _TABLE_LOGS.items():
            if next(folder.glob(marker), None):
                raise BetahatError(
                    f"The folder {folder.name} is {kind} table, whose files also hold rows that "
                    f"were deleted or replaced. In Python, pass {remedy} as the data."
                )


def _inside(folder: Path) -> list[Path]:
    """The tables under a folder, without the hidden files and markers that writers leave."""
    files = [file for file in _walk(folder, set()) if is_table_name(file.name) and file.is_file()]
    kinds = sorted({file.name.lower().removesuffix(".gz").rpartition(".")[2] for file in files})
    if len(kinds) > 1:  # they may be copies of each other, or a readme
        raise BetahatError(
            f"The folder {folder} holds both .{kinds[0]} and .{kinds[1]} files. Say which to read "
            f"with a glob, such as {str(folder / '**' / f'*.{kinds[0]}')!r}."
        )
    return files


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], str(path)


def _partitions(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parts[:-1] if "=" in folder)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def partition_keys(entries: Sequence[Entry], hints: Sequence[str]) -> list[str]:
    """The folder names that are columns.

    One that the user spelt out, and that all the files share, counts only if it is asked for.
    """
    asked = {hint.casefold() for hint in hints}
    return [
        key
        for key in dict.fromkeys(key for entry in entries for key in entry.partitions)
        if key.casefold() in asked
        or not all(key in entry.named_keys for entry in entries)
        or len({entry.partitions.get(key) for entry in entries}) > 1
    ]


def _nothing_at(pattern: str, path: Path) -> BetahatError:
    if "://" in pattern:
        return BetahatError(
            f"{pattern} is not a local file. Download it, or pass a lazy frame. "
            "A database needs betahat.sql(query, uri) or --query."
        )
    if pattern and path.is_dir():
        return BetahatError(f"The folder {pattern} holds no CSV, Parquet or other table files.")
    beside = [file.name for file in path.parent.glob("*") if is_table_name(file.name)]
    return BetahatError(f"No file matches {pattern!r}. {suggestion(path.name, beside)}".strip())
