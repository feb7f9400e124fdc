"""The tests of the instruments, as the report and the command line show them."""

from math import isnan
from typing import Any

from betahat._report import text


def table(columns: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells of `iv_tests()`, without a test that does not apply."""
    cells = [
        [test, of, text.number(stat), str(df), text.p_value(p)]
        for test, of, stat, df, p in zip(*columns.values(), strict=True)
        if df or not isnan(stat)
    ]
    return ["Test", "Of", "Statistic", "df", "p"], cells
