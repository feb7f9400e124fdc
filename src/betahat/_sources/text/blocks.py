"""A stream of text as blocks of whole records, and Polars' reading of a regular block."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import islice
from os import fstat
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import polars as pl

HEAD_BYTES = 1 << 18  # A file this small does not repay importing Polars.
BLOCK_BYTES = 1 << 22
LAST_BYTES = 1 << 14  # The last block is no shorter, so that it holds all of a footer.
LONGEST_LINE = 1 << 24  # bytes
_LONGER_FOR_IDS = 16
_HEAD_LINES = 30
_LONGEST_RECORD = 2000  # Past so many lines, an open quote is taken for an inch mark.
_LOWER_CASE = 0x20  # This bit makes an ASCII letter small.
_QUOTED_CELL = re.compile(rb'"(?<![^,;\t| \n]")(?:[^"]++|"")*+"(?![^,;\t| \r\n])')
_NEWLINE, _QUOTE = ord("\n"), ord('"')
# Polars takes bytes that start like this for compressed, or drops them.
_MAGIC = (b"x^", b"x\x01", b"x\xda", b"\xef\xbb\xbf")


class TextBlock(NamedTuple):
    text: bytes
    is_last: bool


class LineTooLong(Exception):
    """A line is longer than `LONGEST_LINE`."""


def blocks(stream: IO[bytes], lines: slice, skip: int | None, has_ids: bool) -> Iterator[TextBlock]:
    """Runs of whole records: a short one for judging the file by, and then long ones.

    Only the chosen `lines` are read. With `skip`, it gives the long ones alone, from that many
    bytes into the short one.
    """
    each_line = iter(partial(_line, stream), b"")
    deque(islice(each_line, lines.start), maxlen=0)
    if lines.stop:
        chosen = islice(each_line, lines.stop - lines.start)
        stream = joined(iter(lambda: b"".join(islice(chosen, _HEAD_LINES)), b""))
    head = b"".join([stream.read(HEAD_BYTES), *(_line(stream) for _ in range(_HEAD_LINES))])
    block, begun = _completed(head, stream)
    if skip is None:
        yield TextBlock(block, not begun)
    else:
        begun = block[skip:] + begun
    # Each pair of columns has a fixed cost in each block, so long lines get longer blocks.
    line = len(head) - head.rfind(b"\n", 0, -1)
    size = BLOCK_BYTES * min(1 + max(line // 1024, line * line >> 23), 64 if line < 1 << 18 else 8)
    size = max(size, BLOCK_BYTES * _LONGER_FOR_IDS * has_ids)
    if is_plain_file := type(stream) is BufferedReader and stream.seekable():
        left = fstat(stream.fileno()).st_size - stream.tell() + len(begun)
        if left > size // 2:  # An even number of equal blocks keeps two cores busy to the end.
            size = left // (2 * -(-left // (2 * size)))
    while begun:
        if is_plain_file:
            text = _reread(stream, stream.tell() - len(begun), size)
        else:
            text = b"".join([begun, stream.read(size), _line(stream)])
        block, begun = _completed(text, stream)
        yield TextBlock(block, not begun)


class _Pieces(RawIOBase):
    """A stream of the bytes that an iterator gives."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(piece))
        buffer[:size], self._rest = piece[:size], piece[size:]
        return size


def joined(pieces: Iterator[bytes]) -> IO[bytes]:
    return BufferedReader(_Pieces(pieces))


def _line(stream: IO[bytes]) -> bytes:
    if len(line := stream.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise LineTooLong
    return line


def _reread(stream: IO[bytes], start: int, least: int) -> bytes:
    """Whole lines from `start`. Finding the last one first saves a copy."""
    stream.seek(start + least)
    _line(stream)
    size = stream.tell() - start
    stream.seek(start)
    return stream.read(size)


def _completed(block: bytes, stream: IO[bytes]) -> tuple[bytes, bytes]:
    """A block that does not end inside quotes nor just before the end, and the next one's start."""
    pieces, quotes = [block], occurrences(block, _QUOTE)
    while quotes % 2 and len(pieces) < _LONGEST_RECORD and (line := _line(stream)):
        pieces.append(line)
        quotes += line.count(b'"')
    following = stream.read(LAST_BYTES)
    if len(following) == LAST_BYTES:
        return _unescaped(b"".join(pieces)), following
    return _unescaped(b"".join([*pieces, following] if following else pieces)), b""


def _unescaped(block: bytes) -> bytes:
    r"""With "" for each \" inside quotes, if that reading leaves fewer quotes unexplained."""
    if b"\\" not in block or b'\\"' not in block:  # The first search is far quicker.
        return block
    doubled = re.sub(rb'\\\\|\\"', lambda found: found[0].replace(b'\\"', b'""'), block)
    return min(block, doubled, key=lambda text: _QUOTED_CELL.sub(b"", text).count(b'"'))


def occurrences(block: bytes, byte: int) -> int:
    """This is ten times as quick as `bytes.count`."""
    codes = np.frombuffer(block, np.uint8)
    starts = range(0, len(block), HEAD_BYTES) if byte in block else ()  # Pieces stay in the cache.
    return int(sum(np.count_nonzero(codes[at : at + HEAD_BYTES] == byte) for at in starts))


def line_count(block: bytes) -> int:
    """As Python counts them: a carriage return with no line feed after it ends a line too."""
    lines = occurrences(block, _NEWLINE) + (block[-1:] not in b"\n")
    returns = occurrences(block, ord("\r"))
    return lines if returns in (0, lines) else len(block.splitlines())


def holds_word(block: bytes, word: bytes) -> bool:
    """Whether a block holds a word, in any case. This is several times as quick as `in`."""
    if not all(letter in block or letter ^ _LOWER_CASE in block for letter in word):
        return False
    codes, last = np.frombuffer(block, np.uint8) | _LOWER_CASE, len(word) - 1
    places = np.flatnonzero((codes[:-last] == word[0]) & (codes[last:] == word[last]))
    for at in range(1, last):
        places = places[codes[places + at] == word[at]]
    return len(places) > 0


def read_regular(
    block: bytes, sep: str, width: int, wanted: Mapping[int, bool], decimal_comma: bool = False
) -> "pl.DataFrame | None":
    """The wanted fields, named by position, as floats where marked and otherwise as text.

    None if Polars cannot read the block, or if a record has the wrong number of fields.
    """
    import polars as pl

    # Polars takes 1.234 for a fraction even under a decimal comma, so points are hidden from it.
    hidden = decimal_comma and b"." in block
    if not block or sep == " " or block.startswith(_MAGIC) or (hidden and b"\0" in block):
        return None
    if (quoted := b'"' in block) and b" " in block and _has_padded_quote(block, sep):
        return None
    # Polars checks quotes, and looks for extra fields, only when it decodes every column.
    every = len(wanted) == width or quoted
    try:
        frame = pl.read_csv(
            block.replace(b".", b"\0") if hidden else block,
            has_header=False,
            separator=sep,
            quote_char='"' if quoted else None,
            schema={str(at): pl.Float64 if wanted.get(at) else pl.String for at in range(width)},
            columns=None if every else sorted({*wanted, width - 1}),
            decimal_comma=decimal_comma,
        )
    except pl.exceptions.PolarsError:
        return None
    if hidden:
        frame = frame.with_columns(pl.col(pl.String).str.replace_all("\0", ".", literal=True))
    # Polars fills a short record with nulls, so none is short if the last column has no null.
    none_is_short = width == 1 or not frame[str(width - 1)].has_nulls()
    if every and none_is_short:
        return frame
    codes = np.frombuffer(block, np.uint8)
    is_separator = codes == ord(sep)
    if quoted:
        is_separator &= ~np.logical_xor.accumulate(codes == _QUOTE)
    # If no record is short, or none is long, the right total shows that each has its number.
    if np.count_nonzero(is_separator) != frame.height * (width - 1):
        return None
    if every or none_is_short:
        return frame
    starts = np.append(0, np.flatnonzero(codes[:-1] == _NEWLINE) + 1)
    is_regular = (np.add.reduceat(is_separator, starts, dtype=np.int32) == width - 1).all()
    return frame if is_regular else None


def _has_padded_quote(block: bytes, sep: str) -> bool:
    """Whether a quote may open after padding. Polars would keep it as part of the text."""
    codes = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    opening = quotes[::2][quotes[::2] > 0]  # or the second of a pair, unless a stray one came first
    if np.isin(codes[opening - 1], list(f'{sep}"\n'.encode())).all():
        return False
    padded = quotes[codes[quotes - 1] == ord(" ")]
    return bool(np.isin(codes[padded - 2], list(f"{sep} \n".encode())).any())
