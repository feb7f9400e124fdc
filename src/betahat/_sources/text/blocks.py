"""A stream of text as blocks of whole records, and Polars' reading of a regular block."""

import re
from collections.abc import Iterator, Mapping
from io import BufferedReader
from os import fstat
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

HEAD_BYTES = 1 << 18  # a file this small does not repay importing Polars
BLOCK_BYTES = 1 << 22
LAST_BYTES = 1 << 14  # the last block is no shorter, so that it holds all of a footer
_STEP = 1 << 18  # bytes that stay in the cache while they are searched
_HEAD_LINES = 30
_LONGEST_RECORD = 2000  # lines; past this, an open quote is taken for an inch mark
_LOWER_CASE = 0x20  # the bit that makes an ASCII letter small
_NEWLINE, _QUOTE = ord("\n"), ord('"')
_IS_ALNUM = np.array([bytes([byte]).isalnum() for byte in range(256)])
_GLANCE = 32  # bytes at the start of a line, in which most show a letter or a digit
# Polars takes bytes that start like this for compressed, or drops them.
_MAGIC = (b"x^", b"x\x01", b"x\xda", b"\xef\xbb\xbf")


class Block(NamedTuple):
    text: bytes
    is_last: bool


def blocks(stream: IO[bytes], skip: int | None = None) -> Iterator[Block]:
    """Runs of whole records: a short one for judging the file by, and then long ones.

    With `skip`, the long ones alone, from that many bytes into the short one.
    """
    head = b"".join([stream.read(HEAD_BYTES), *(stream.readline() for _ in range(_HEAD_LINES))])
    block, begun = _completed(head, stream)
    if skip is None:
        yield Block(block, not begun)
    else:
        begun = block[skip:] + begun
    # Each pair of columns has a fixed cost in each block, so long lines get longer blocks.
    line = len(head) - head.rfind(b"\n", 0, -1)
    size = BLOCK_BYTES * min(1 + max(line // 1024, line * line >> 23), 64 if line < 1 << 18 else 8)
    if is_plain_file := type(stream) is BufferedReader and stream.seekable():
        left = fstat(stream.fileno()).st_size - stream.tell() + len(begun)
        if left > size // 2:  # an even number of equal blocks keeps two cores busy to the end
            size = left // (2 * -(-left // (2 * size)))
    while begun:
        if is_plain_file:
            lines = _reread(stream, stream.tell() - len(begun), size)
        else:
            lines = b"".join([begun, stream.read(size), stream.readline()])
        block, begun = _completed(lines, stream)
        yield Block(block, not begun)


def _reread(stream: IO[bytes], start: int, least: int) -> bytes:
    """Whole lines from `start`. Finding the last one first saves a copy."""
    stream.seek(start + least)
    stream.readline()
    size = stream.tell() - start
    stream.seek(start)
    return stream.read(size)


def _completed(block: bytes, stream: IO[bytes]) -> tuple[bytes, bytes]:
    """A block that does not end inside quotes nor just before the end, and the next one's start."""
    pieces, quotes = [block], occurrences(block, _QUOTE) if b'"' in block else 0
    while quotes % 2 and len(pieces) < _LONGEST_RECORD and (line := stream.readline()):
        pieces.append(line)
        quotes += line.count(b'"')
    following = stream.read(LAST_BYTES)
    if len(following) == LAST_BYTES:
        return b"".join(pieces), following
    return b"".join([*pieces, following] if following else pieces), b""


def _matches(block: bytes, byte: int) -> Iterator[NDArray[np.bool_]]:
    codes = np.frombuffer(block, np.uint8)
    return (codes[at : at + _STEP] == byte for at in range(0, len(codes), _STEP))


def _places(block: bytes, byte: int) -> NDArray[np.intp]:
    found = enumerate(_matches(block, byte))
    return np.concatenate([np.flatnonzero(matches) + at * _STEP for at, matches in found])


def occurrences(block: bytes, byte: int) -> int:
    return int(sum(map(np.count_nonzero, _matches(block, byte))))


def holds(block: bytes, word: bytes) -> bool:
    """Whether a block may hold a word, in any case. This is several times as quick as `in`."""
    if len(block) < LAST_BYTES:
        return word in block.lower()
    codes, wanted = np.frombuffer(block, np.uint8), [byte | _LOWER_CASE for byte in word]
    for start in range(0, len(codes), _STEP):
        step = codes[start : start + _STEP + len(word)]
        if step.max() < ord("A") or len(step) < len(word):
            continue
        folded, last = step | _LOWER_CASE, len(word) - 1
        places = np.flatnonzero((folded[:-last] == wanted[0]) & (folded[last:] == wanted[last]))
        for at in range(1, last if len(places) else 0):
            places = places[folded[places + at] == wanted[at]]
        if len(places):
            return True
    return False


def after_leading(block: bytes, byte: int) -> bytes:
    """The second byte of each line that starts with `byte`."""
    if byte not in block:
        return b""
    codes, places = np.frombuffer(block, np.uint8), _places(block, byte)
    leading = places[(codes[places - 1] == _NEWLINE) | (places == 0)]
    return codes.take(leading + 1, mode="clip").tobytes()


def wordless_lines(block: bytes) -> list[bytes]:
    """The lines with no ASCII letter or digit."""
    codes, places = np.frombuffer(block, np.uint8), np.append(0, _places(block, _NEWLINE) + 1)
    places = places[places < len(block)]
    for _ in range(_GLANCE):
        found = codes.take(places, mode="clip")
        if (found == _NEWLINE).any():
            break
        if not len(places := places[~_IS_ALNUM.take(found)] + 1):
            return []
    return re.findall(rb"\n([^0-9A-Za-z\n]++)(?![^\n])", b"\n" + block)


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
            columns=None if every else sorted(wanted) or [0],
            decimal_comma=decimal_comma,
        )
    except pl.exceptions.PolarsError:
        return None
    if hidden:
        frame = frame.with_columns(pl.col(pl.String).str.replace_all("\0", ".", literal=True))
    if width == 1 or (every and not frame[str(width - 1)].has_nulls()):  # so no record is short
        return frame
    return frame if _is_regular(block, sep, width, frame.height, quoted) else None


def _has_padded_quote(block: bytes, sep: str) -> bool:
    """Whether a quote may open after padding. Polars would keep it as part of the text."""
    codes, quotes = np.frombuffer(block, np.uint8), _places(block, _QUOTE)
    opening = quotes[::2][quotes[::2] > 0]  # or the second of a pair, unless a stray one came first
    if np.isin(codes[opening - 1], list(f'{sep}"\n'.encode())).all():
        return False
    padded = quotes[codes[quotes - 1] == ord(" ")]
    return bool(np.isin(codes[padded - 2], list(f"{sep} \n".encode())).any())


def _is_regular(block: bytes, sep: str, width: int, rows: int, quoted: bool) -> bool:
    """Whether each of `rows` records has `width` fields, and none is only separators."""
    ends = _places(block if block.endswith(b"\n") else block + b"\n", _NEWLINE)
    separators = _bits(block, ord(sep))
    if quoted:
        quotes = _bits(block, _QUOTE)
        ends = ends[_set_before(quotes, ends) % 2 == 0]
        for shift in 1, 2, 4, 8, 16, 32:  # each bit becomes the parity of its word up to it
            quotes ^= quotes << shift
        quotes[1:] ^= -np.bitwise_xor.accumulate(quotes[:-1] >> 63)
        separators &= ~quotes
    returns = np.frombuffer(block, np.uint8)[ends - 1] == ord("\r")
    lengths = np.diff(ends, prepend=-1) - returns
    fields = np.diff(_set_before(separators, ends), prepend=0) + 1
    return len(ends) == rows and bool(((fields == width) & (lengths > width)).all())


def _bits(block: bytes, byte: int) -> NDArray[np.uint64]:
    """A bit for each byte of the block, set where it is `byte`."""
    packed = [np.packbits(found, bitorder="little") for found in _matches(block, byte)]
    return np.concatenate([*packed, np.zeros(16 - sum(map(len, packed)) % 8, np.uint8)]).view("<u8")


def _set_before(bits: NDArray[np.uint64], places: NDArray[np.intp]) -> NDArray[np.int64]:
    word, bit = places >> 6, (places & 63).astype(np.uint64)
    return np.bitwise_count(bits).cumsum(dtype=np.int64)[word] - np.bitwise_count(bits[word] >> bit)
