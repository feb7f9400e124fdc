"""The compiled reader gives exactly what `float` gives, or gives up."""

import numpy as np
import pytest

from betahat._sources.decimals import read_decimals


def test_every_value_is_correctly_rounded():
    rng = np.random.default_rng(3)
    digits = (
        rng.integers(-(2**53) + 1, 2**53, 20_000) // 10 ** rng.integers(0, 16, 20_000)
    ).tolist()
    cells = [f"{str(d)[:2]}.{str(d)[2:]}E{rng.integers(-7, 23):+}" for d in digits]
    cells += ["-0", "5.", ".5", "007", "1e22"]
    (found,) = read_decimals("\r\n".join(cells).encode(), ",", ".", 1, [0])
    assert found.tobytes() == np.array(list(map(float, cells))).tobytes()


def test_fields_are_picked_and_empty_ones_are_missing():
    found = read_decimals(b"1,5;a b;\n2;;-3\n", ";", ",", 3, [2, 0])
    np.testing.assert_array_equal(found, [[np.nan, -3], [1.5, 2]])


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{cell},a"
            for cell in ["-", ".", "e5", "1e", "1e-", "1e23", "1.2.3", "1 ", "NA", 2**53]
        ),
        *["0." + "1" * 30 + ",a", "1", "1,a,", ",", "", '1,"a"', "1,a\rb", "1,é"],
    ],
)
def test_anything_else_is_left_to_the_other_readers(line):
    assert read_decimals(f"1,a\n{line}\n".encode(), ",", ".", 2, [0]) is None
