"""What `betahat fit --iv-tests` adds."""

from math import isnan
from typing import Any

from betahat._report import text
from betahat._report.tables import json_ready


def instrument_tests(result: Any, json: bool) -> Any:
    """The rows of `iv_tests()`: as records for JSON, or else as a table of text."""
    from betahat._models.instrumental.tests import iv_tests

    columns = iv_tests(result._estimates, result._source)
    rows = list(zip(*columns.values(), strict=True))
    if json:
        return json_ready([dict(zip(columns, row, strict=True)) for row in rows])
    cells = [
        [test, of, text.number(stat), str(df), text.p_value(p)]
        for test, of, stat, df, p in rows
        if df or not isnan(stat)
    ]
    return "\n".join(text.table(["Test", "Of", "Statistic", "df", "p"], cells, align=(2,)))
