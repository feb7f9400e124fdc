"""Where the row groups of a Parquet file end, which Polars does not tell.

A slice that cuts through a group makes Polars decode that group twice, so these only affect speed.
The footer is a Thrift struct in the compact protocol: parquet-format's `FileMetaData`.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_ROW_GROUPS, _NUM_ROWS = 4, 3  # field numbers, in FileMetaData and in RowGroup


def group_sizes(path: str, most_bytes: int) -> list[int]:
    """The rows in each group; none if the footer is too long to be worth reading, or is odd."""
    with suppress(OSError, LookupError, TypeError, StopIteration), Path(path).open("rb") as stream:
        stream.seek(-8, 2)
        if (length := int.from_bytes(stream.read(4), "little")) <= most_bytes:
            stream.seek(-8 - length, 2)
            return [group[_NUM_ROWS] for group in _struct(iter(stream.read(length)))[_ROW_GROUPS]]
    return []


def _struct(data: Iterator[int]) -> dict[int, Any]:
    fields, number = {}, 0
    while head := next(data):
        number = number + (head >> 4) if head >> 4 else _varint(data) >> 1
        if head & 15 > 2:  # a boolean field has its value in its head
            fields[number] = _value(data, head & 15)
    return fields


def _value(data: Iterator[int], kind: int) -> Any:
    if kind in (4, 5, 6):  # integers, zigzag coded; those that matter here are positive
        return _varint(data) >> 1
    if kind == 12:
        return _struct(data)
    if kind in (9, 10):  # lists and sets
        head = next(data)
        size = head >> 4 if head < 0xF0 else _varint(data)
        return [_value(data, head & 15) for _ in range(size)]
    for _ in range(_varint(data) if kind == 8 else {1: 1, 2: 1, 3: 1, 7: 8}[kind]):
        next(data)
    return None


def _varint(data: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(data)) > 127:
        value |= (byte & 127) << shift
        shift += 7
    return value | byte << shift
