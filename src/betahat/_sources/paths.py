"""From paths, folders and globs to the files that they name."""

import glob
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from betahat._errors import BetahatError, suggestion

STANDARD_INPUT = "-"
# Files up to this size may share a chunk. Model files know them by a hash of all their bytes, and
# larger ones by their columns' means, so it cannot change.
SMALL_BYTES = 1 << 19
_LOCK = "~$"  # starts the name of a file that Excel keeps beside an open workbook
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
        return [
            Entry(str(file), file.absolute(), _partitions(file, root), states[file])
            for file in sorted(states, key=_natural_order)
        ]
    except BetahatError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BetahatError(f"Could not open {pattern[:200]!r}: {reason}.") from error


def _inside(folder: Path) -> list[Path]:
    """The tables under a folder, without the hidden files and markers that writers leave."""
    files = [
        file
        for file in folder.rglob("*")
        if is_table_name(file.name)
        and file.is_file()
        and not any(
            p.startswith((".", "_", _LOCK)) and "=" not in p for p in file.relative_to(folder).parts
        )
    ]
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


def _partitions(file: Path, root: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parts[len(root.parts) : -1] if "=" in folder)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _nothing_at(pattern: str, path: Path) -> BetahatError:
    if "://" in pattern:
        return BetahatError(f"{pattern} is not a local file. Download it, or pass a lazy frame.")
    if pattern and path.is_dir():
        return BetahatError(f"The folder {pattern} holds no CSV, Parquet or other table files.")
    beside = [file.name for file in path.parent.glob("*") if is_table_name(file.name)]
    return BetahatError(f"No file matches {pattern!r}. {suggestion(path.name, beside)}".strip())
