"""Opening one file with the reader for its format."""

import io
import lzma
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

from zlib_ng import zlib_ng

from betahat._errors import BetahatError
from betahat._sources.databases.connections import Database, engine_of_file
from betahat._sources.files.options import File
from betahat._sources.files.paths import SMALL_BYTES, Entry
from betahat._sources.files.stats_files import READERS, StatsFile
from betahat._sources.stream import Once, Stream
from betahat._sources.text.blocks import LONGEST_LINE, LineTooLong, TextBlock, blocks, joined
from betahat._sources.text.choosing import chosen_lines
from betahat._sources.text.delimited import Delimited
from betahat._sources.text.text_file import TextFile

_COMPRESSED = {b"\x1f\x8b": "zlib_ng.gzip_ng", b"BZh91AY": "bz2", b"\xfd7zXZ": "lzma"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLUMNAR = (b"PAR1\x15", b"PAR1\x19", b"ARROW1\0", b"\xff\xff\xff\xff")
_PIPE_LOOK_AHEAD = 1 << 26  # bytes
_TABLE_OPTIONS = "names", "skip", "comment", "table"
LAYOUT_OPTIONS = {
    "sep": "a text file",
    "encoding": "a text, Stata, SPSS or SAS file",
    "sheet": "a workbook",
    **dict.fromkeys(_TABLE_OPTIONS, "a text file or a workbook"),
}


def open_file(entry: Entry, options: File, hints: Sequence[str], bulk: int) -> Stream:
    reader, usable = _reader(entry, options, hints, bulk)
    reader.options, reader.layout_options = options.cells, usable
    return reader


def _reader(
    entry: Entry, options: File, hints: Sequence[str], bulk: int
) -> tuple[Stream, tuple[str, ...]]:
    """The reader, and the layout options that it takes.

    The first bytes of a file show its format; only statistical packages' go by suffix.
    """
    title, suffix = entry.title, entry.path.suffix.lower() if entry.path else ""
    if suffix in READERS:
        return StatsFile(str(entry.path), READERS[suffix], title, hints, options.encoding), (
            "encoding",
        )
    with _reading(entry):
        raw = _open(entry)
        start = raw.peek(8)[:8]
        if entry.state and engine_of_file(raw.peek(16)):
            raw.close()
            raise Database(entry.path).needs_query(title)
        if start.startswith(_WORKBOOKS):
            from betahat._sources.files.workbook import read_workbook

            with raw:
                return read_workbook(io.BytesIO(raw.read()), title, options, hints), (
                    "sheet",
                    *_TABLE_OPTIONS,
                )
        if start.startswith(_COLUMNAR) or (
            start.startswith(b"PAR1") and suffix in (".parquet", ".pq")
        ):
            from betahat._sources.lazy import Scan

            with raw:
                source = str(entry.path) if entry.size > SMALL_BYTES else raw.read()
                return Scan(source, start, title, hints), ()
        # A pipe is held in memory if its tables have to be found first.
        held = raw.read() if entry.state is None and options.table is not None else None

    def opened(lines: slice, hints: Sequence[str] = ()) -> TextFile:
        def read(skip: int | None, has_ids: bool) -> Iterator[TextBlock]:
            pipe = raw if held is None else joined(iter([held]))
            with _text_stream(entry, options, None if entry.state else pipe) as stream:
                yield from blocks(stream, lines, skip, has_ids)

        if entry.state or held:
            return TextFile(read, title, options, hints, lines)
        once = Once(read(None, False), lambda block: len(block.text), _PIPE_LOOK_AHEAD)
        return TextFile(once, title, options, hints, lines)

    if entry.state:
        raw.close()
    text = opened(chosen_lines(opened, options), hints)
    size = 0 if start.startswith(tuple(_COMPRESSED)) else entry.size
    return Delimited(text, hints, size, bulk), ("sep", "encoding", *_TABLE_OPTIONS)


def _open(entry: Entry) -> Any:
    if entry.path:
        return entry.path.open("rb")
    if sys.stdin is None or sys.stdin.isatty():
        raise BetahatError("The path '-' means standard input, but nothing is piped into it.")
    return joined(iter(lambda: sys.stdin.buffer.read(1 << 20), b""))


@contextmanager
def _reading(entry: Entry) -> Iterator[None]:
    try:
        yield
    except LineTooLong:
        raise BetahatError(
            f"A line of {entry.title} is over {LONGEST_LINE >> 20} MB long. Either its line breaks "
            "were lost, or it is not a table with one row on each line."
        ) from None
    except UnicodeError as error:
        raise BetahatError(f"The encoding= given does not fit {entry.title}: {error}.") from error
    except (OSError, EOFError, zlib_ng.error, lzma.LZMAError) as error:  # type: ignore[misc]
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise BetahatError(f"Could not read {entry.title}: {reason}.") from error


@contextmanager
def _text_stream(entry: Entry, options: File, raw: Any = None) -> Iterator[IO[bytes]]:
    """A text file in UTF-8, with lines that end in a line feed."""
    with _reading(entry), raw or _open(entry) as stream:
        start = stream.peek(1 << 12)
        for magic, module in _COMPRESSED.items():
            if start.startswith(magic):
                stream = import_module(module).open(stream)
                start = stream.peek(1 << 12)
        encoding = options.encoding or "utf-8"
        if encoding != "utf-8" or (b"\n" not in start and b"\r" in start[:-1]):
            is_utf8 = encoding == "utf-8"  # then a bad byte is reported later, by line
            errors = "surrogateescape" if is_utf8 else "strict"
            text = io.TextIOWrapper(stream, encoding, errors)
            pieces = iter(lambda: text.read(1 << 20).encode(errors=errors), b"")
            stream = joined(pieces)
        yield stream
