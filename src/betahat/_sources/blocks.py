"""A stream of text as blocks of whole records, and Polars' reading of a regular block."""

from collections.abc import Iterator, Mapping
from io import BufferedReader
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import polars as pl

HEAD_BYTES = 1 << 18  # a file this small is read without importing Polars
BLOCK_BYTES = 1 << 23
LAST_BYTES = 1 << 14  # the last block is no shorter, so that it holds all of a footer
_HEAD_LINES = 30
_LONGEST_RECORD = 2000  # lines; past this, an open quote is taken for an inch mark
_NEWLINE, _QUOTE = ord("\n"), ord('"')
# Polars takes bytes that start like this for compressed, or drops them.
_MAGIC = (b"x^", b"x\x01", b"x\xda", b"\xef\xbb\xbf")


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Runs of whole records: a short one for judging the file by, and then long ones."""
    head = b"".join([stream.read(HEAD_BYTES), *(stream.readline() for _ in range(_HEAD_LINES))])
    block = _completed(head, stream)
    while block:
        following = _completed(_lines(stream), stream)
        if 0 < len(following) < LAST_BYTES:
            block, following = block + following, b""
        yield block
        block = following


def _lines(stream: IO[bytes]) -> bytes:
    if type(stream) is not BufferedReader or not stream.seekable():
        return stream.read(BLOCK_BYTES) + stream.readline()
    start = stream.tell()  # finding the end first saves copying the block
    stream.seek(start + BLOCK_BYTES)
    size = BLOCK_BYTES + len(stream.readline())
    stream.seek(start)
    return stream.read(size)


def _completed(block: bytes, stream: IO[bytes]) -> bytes:
    """Add lines until the block no longer ends inside quotes."""
    pieces, quotes = [block], occurrences(block, _QUOTE) if b'"' in block else 0
    while quotes % 2 and len(pieces) < _LONGEST_RECORD and (line := stream.readline()):
        pieces.append(line)
        quotes += line.count(b'"')
    return b"".join(pieces)


def occurrences(block: bytes, byte: int) -> int:
    codes, step = np.frombuffer(block, np.uint8), 1 << 18  # steps that stay in the cache
    return sum(
        int(np.count_nonzero(codes[at : at + step] == byte)) for at in range(0, len(codes), step)
    )


def line_count(block: bytes) -> int:
    return len(block.splitlines()) if b"\r" in block else occurrences(block, _NEWLINE)


def read_regular(
    block: bytes, sep: str, width: int, wanted: Mapping[int, bool], decimal_comma: bool = False
) -> "pl.DataFrame | None":
    """The wanted fields, named by position, as floats where marked and otherwise as text.

    None if Polars cannot read the block, or if a record has the wrong number of fields.
    """
    import polars as pl

    if sep == " " or block.startswith(_MAGIC):
        return None
    # Polars checks quotes, and looks for extra fields, only when it decodes every column.
    every = len(wanted) == width or b'"' in block
    try:
        frame = pl.read_csv(
            block,
            has_header=False,
            separator=sep,
            quote_char='"' if b'"' in block else None,
            schema={str(at): pl.Float64 if wanted.get(at) else pl.String for at in range(width)},
            columns=None if every else sorted(wanted) or [0],
            decimal_comma=decimal_comma,
        )
    except pl.exceptions.PolarsError:
        return None
    if width == 1 or (every and not frame[str(width - 1)].has_nulls()):  # so no record is short
        return frame
    return frame if _is_regular(block, sep, width, frame.height) else None


def _is_regular(block: bytes, sep: str, width: int, rows: int) -> bool:
    """Whether each of `rows` records has `width` fields, and none is only separators."""
    codes = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    is_end, is_sep = codes == _NEWLINE, codes == ord(sep)
    if b'"' in block:
        outside = ~np.logical_xor.accumulate(codes == _QUOTE)
        is_end &= outside
        is_sep &= outside
    ends = np.flatnonzero(is_end)
    lengths = np.diff(ends, prepend=-1) - (codes[ends - 1] == ord("\r"))
    if len(ends) != rows or (lengths <= width).any():
        return False
    # With the separators as bits, those before a line's end are whole words and a part of one.
    bits = np.packbits(is_sep, bitorder="little")
    words = np.append(bits, np.zeros(8 - len(bits) % 8, np.uint8)).view("<u8")
    word, bit = ends >> 6, (ends & 63).astype(np.uint64)
    before = np.bitwise_count(words).cumsum(dtype=np.int64)[word] - np.bitwise_count(
        words[word] >> bit
    )
    return bool((np.diff(before, prepend=0) == width - 1).all())
