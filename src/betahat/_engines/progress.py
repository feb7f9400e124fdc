"""A line on standard error that says how far a pass over the rows has come."""

import shutil
import sys
from contextlib import suppress
from time import monotonic
from typing import Self
from weakref import WeakKeyDictionary

from betahat._errors import count
from betahat._sources.chunk import Source

PATIENCE = 1.0  # seconds before a bar that nobody asked for appears
_INTERVAL = 0.1  # seconds between drawings
_WIDTH = 20

# Kept by source, so that the later passes of a fit follow its `progress=` too.
choices: WeakKeyDictionary[Source, bool] = WeakKeyDictionary()


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


def _is_shown(source: Source) -> bool:
    return choices[source] if source in choices else _on_terminal()


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02}"


class Bar:
    """Progress through rows, or through `partitions` if they are given. It erases itself."""

    def __init__(self, source: Source, partitions: int | None = None) -> None:
        self._shown, self._partitions = _is_shown(source), partitions
        self._total = partitions or source.rows
        self._rows = self._done = self._length = 0
        self._began = monotonic()
        self._due = self._began + (0 if source in choices else PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._length:
            self._write(f"\r{' ' * (self._length + 2)}\r")  # 2 for the ^C that a terminal echoes

    def advance(self, rows: int) -> None:
        """Count a chunk, or a partition, as done."""
        self._rows += rows
        self._done += 1 if self._partitions else rows
        if self._shown and (now := monotonic()) >= self._due:
            self._due = now + _INTERVAL
            line = self._line(now - self._began).ljust(self._length)
            line = line[: shutil.get_terminal_size().columns - 3]  # a wrapped line would scroll
            self._length = len(line)
            self._write(f"\r{line}")

    def _line(self, seconds: float) -> str:
        done = f"{count(self._rows, 'row')} in {_clock(seconds)}"
        # A file's total is an estimate, and says nothing more once it has been passed.
        if not self._total or not 0 < self._done <= self._total:
            return done
        share = self._done / self._total
        filled = ("#" * int(share * _WIDTH)).ljust(_WIDTH, "-")
        return f"[{filled}] {share:4.0%}  {done}, {_clock(seconds / share - seconds)} left"

    def _write(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):  # no reason to lose the fit
            sys.stderr.write(text)
            sys.stderr.flush()
