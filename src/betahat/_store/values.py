"""Arrays as JSON, the checksum, and the checked reading of JSON that may hold anything."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from collections.abc import Container, Iterator
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._errors import BetahatError

_MOST_LISTED = 1024  # numbers; longer arrays are packed, which is 20 times quicker
_LARGEST_COUNT = 1e150  # rows times the largest frequency


class Damaged(Exception):
    """A document breaks the format; the argument says how."""


def array_value(array: Any) -> list[float] | str:
    flat = np.ravel(array)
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

    def add(value: Any) -> None:
        if isinstance(value, str):
            text = value.encode(errors="surrogatepass")
            digest.update(b"s%d:" % len(text))
            digest.update(text)
        elif isinstance(value, list):
            digest.update(b"a%d:" % len(value))
            for item in value:
                add(item)
        elif isinstance(value, dict):
            digest.update(b"o%d:" % len(value))
            for key in sorted(value):
                add(key)
                add(value[key])
        else:
            digest.update(b"z" if value is None else struct.pack("<cd", b"n", value + 0.0))

    add({key: value for key, value in document.items() if key != "checksum"})
    return digest.hexdigest()


class Field:
    """A value in a document, which knows its place so that a complaint can name it."""

    def __init__(self, value: Any, place: str = "") -> None:
        self.value, self.place = value, place

    def require(self, holds: object, wanted: str) -> None:
        if not holds:
            raise Damaged(f"{self.place} should {wanted}")

    def __getitem__(self, key: str) -> Field:
        self.require(isinstance(self.value, dict), "be an object")
        return Field(self.value.get(key), f"{self.place}.{key}".removeprefix("."))

    def __iter__(self) -> Iterator[Field]:
        self.require(isinstance(self.value, list), "be a list")
        return (Field(item, f"{self.place}[{at}]") for at, item in enumerate(self.value))

    def __bool__(self) -> bool:
        return self.value is not None

    def text(self, choices: Container[str] | None = None) -> str:
        self.require(isinstance(self.value, str), "be text")
        self.require(choices is None or self.value in choices, f"not be {self.value[:60]!r}")
        return self.value

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self)

    def number(self, least: float = -1.7e308, most: float = 1.7e308) -> float:
        is_number = isinstance(self.value, int | float) and not isinstance(self.value, bool)
        wanted = f"be a number from {least:g} to {most:g}"
        self.require(is_number and least <= self.value <= most, wanted)
        return float(self.value)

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
