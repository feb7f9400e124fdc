"""What `betahat fit --iv-tests` adds."""

from typing import Any

from betahat._report import instruments, text
from betahat._report.tables import json_ready
from betahat.cli.results import as_rows


def instrument_tests(result: Any, json: bool) -> Any:
    """The rows of `iv_tests()`: as records for JSON, or else as a table of text."""
    from betahat._models.instrumental.tests import iv_tests

    columns = iv_tests(result._estimates, result._source)
    if json:
        return json_ready(as_rows(columns))
    return "\n".join(text.table(*instruments.table(columns), align=(2,)))
