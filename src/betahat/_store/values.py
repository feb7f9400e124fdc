"""Arrays as JSON, the checksum, and the checked reading of JSON that may hold anything."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from collections.abc import Container, Iterable, Iterator
from hashlib import sha256
from itertools import chain, count, repeat
from math import prod
from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._errors import BetahatError

_MOST_LISTED = 1024  # numbers; longer arrays are packed, which is 20 times quicker
_LARGEST_COUNT = 1e150  # rows times the largest frequency
_NUMBERS = (int, float)
_tagged = struct.Struct("<cd").pack


class Damaged(Exception):
    """A document breaks the format; the argument says how."""


def array_value(array: Any) -> list[float] | str:
    flat = np.asarray(array).ravel()
    if not np.isfinite(flat).all():
        raise BetahatError(
            "The sums of this model overflow, so it cannot be saved. Rescale the data."
        )
    if flat.size <= _MOST_LISTED:
        return flat.tolist()
    return b64encode(flat.astype("<f8", copy=False)).decode()  # type: ignore[arg-type]


def extended_value(array: DD) -> dict[str, Any]:
    return {"hi": array_value(array.hi), "lo": array_value(array.lo)}


def checksum(document: dict[str, Any]) -> str:
    """Of the values and not of their spelling, so that other programs may reformat a file."""
    digest = sha256()
    update = digest.update

    def add(values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, str):
                text = value.encode("utf-8", "surrogatepass")
                update(b"s%d:" % len(text))
                update(text)
            elif isinstance(value, list):
                update(b"a%d:" % len(value))
                add(value)
            elif isinstance(value, dict):
                update(b"o%d:" % len(value))
                add(chain.from_iterable(sorted(value.items())))
            else:
                update(b"z" if value is None else _tagged(b"n", value + 0.0))

    add([{key: value for key, value in document.items() if key != "checksum"}])
    return digest.hexdigest()


class Field:
    """A value in a document, which knows its place so that a complaint can name it."""

    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, parent: Field | None = None, key: str | int = "") -> None:
        self.value, self._parent, self._key = value, parent, key

    @property
    def place(self) -> str:
        if self._parent is None:
            return ""
        step = f".{self._key}" if isinstance(self._key, str) else f"[{self._key}]"
        return (self._parent.place + step).removeprefix(".")

    def _should(self, wanted: str) -> Damaged:
        return Damaged(f"{self.place} should {wanted}")

    def require(self, holds: object, wanted: str) -> None:
        if not holds:
            raise self._should(wanted)

    def __getitem__(self, key: str) -> Field:
        if not isinstance(self.value, dict):
            raise self._should("be an object")
        return Field(self.value.get(key), self, key)

    def __iter__(self) -> Iterator[Field]:
        if not isinstance(self.value, list):
            raise self._should("be a list")
        return map(Field, self.value, repeat(self), count())

    def __bool__(self) -> bool:
        return self.value is not None

    def text(self, choices: Container[str] | None = None) -> str:
        if not isinstance(self.value, str):
            raise self._should("be text")
        if choices is not None and self.value not in choices:
            raise self._should(f"not be {self.value[:60]!r}")
        return self.value

    def texts(self) -> tuple[str, ...]:
        return tuple(map(Field.text, self))

    def number(self, least: float = -1.7e308, most: float = 1.7e308) -> float:
        value = self.value
        if isinstance(value, bool) or not (isinstance(value, _NUMBERS) and least <= value <= most):
            raise self._should(f"be a number from {least:g} to {most:g}")
        return float(value)

    def whole(self, least: float = 0, most: float = _LARGEST_COUNT) -> int:
        self.require(self.number(least, most).is_integer(), "be a whole number")
        return int(self.value)

    def array(self, *shape: int) -> Floats:
        """Its length is checked first, so a false shape never decides what is allocated."""
        size, value = prod(shape), self.value
        wanted = f"hold {size:,} numbers"
        if isinstance(value, str):
            self.require(len(value) == 4 * -(-8 * size // 3), wanted)
            try:
                flat = np.frombuffer(b64decode(value), "<f8").astype(np.float64)
            except ValueError:
                flat = np.zeros(0)
        else:
            self.require(isinstance(value, list) and {*map(type, value)} <= {int, float}, wanted)
            flat = np.array(value, np.float64)
        self.require(flat.size == size, wanted)
        self.require(np.isfinite(flat).all(), "be finite")
        return flat.reshape(shape)

    def extended(self, *shape: int) -> DD:
        hi, lo = self["hi"].array(*shape), self["lo"].array(*shape)
        self.require((abs(lo) <= abs(hi) * 2.0**-40).all(), "have low parts far below the high")
        return DD(hi[()], lo[()])
