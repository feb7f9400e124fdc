"""The steps that the batch solver is written in. A value holds one number for each of many fits.

Here it is a NumPy array; `compiled_solver` gives each step a meaning for vectors too. A pair is a
double-double, and takes two neighbouring slots of an array of slots x lanes.
"""

from typing import Any

import numpy as np

from betahat._core import dd


def get(array: Any, slot: int) -> Any:
    return array[slot].copy()


def put(array: Any, slot: int, value: Any) -> None:
    array[slot] = value


def constant(value: float) -> Any:
    return np.float64(value)


def if_above(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return np.where(a > b, then, otherwise)


def root(value: Any) -> Any:
    return np.sqrt(value)


def power_of_two(magnitude: Any) -> Any:
    return dd.power_of_two(magnitude)


def times(a: Any, b: Any) -> Any:
    """The product of two pairs."""
    product = dd.DD(*a) * dd.DD(*b)
    return product.hi, product.lo


def add_multiple(array: Any, target: int, source: int, count: int, factor: Any) -> None:
    """Add `factor` times `count` pairs to as many others."""
    if count:
        pairs = dd.DD(array[::2], array[1::2])
        pairs[target : target + count] += pairs[source : source + count] * dd.DD(*factor)
