"""`betahat fit --by`, and the output that it shares with `betahat rolling`."""

from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._files import require_not_input
from betahat._report.table_files import write_tables
from betahat._sources.chunk import polars_table
from betahat.cli import options
from betahat.cli.results import print_fit, print_notes

By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Fit each group of this column; repeatable.")
]
Output = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="Write every fit: .csv, .tsv, .parquet, or - for CSV.",
    ),
]


def require_one_output(output: str | None, json: bool) -> None:
    if json and output == "-":
        raise bh.BetahatError("--json and -o - both write to standard output. Choose one.")


def require_not_read(result: Any, *paths: str | None) -> None:
    for path in filter(None, paths):
        require_not_input(path, result._source.paths)


def emit(result: Any, output: str | None, json: bool, *, wide: bool) -> None:
    """Write the table of all fits if asked, and print JSON or the summary."""
    if output:
        write_tables([result._with_zones(polars_table(result._columns(wide)))], output)
    if output == "-":  # The table has taken standard output.
        print_notes(result.notes)
    else:
        print_fit(result, json)


def fit_by(
    formula: str, data: Any, by: list[str], given: options.Keywords, output: str | None, json: bool
) -> None:
    require_one_output(output, json)
    result = bh.grouped(formula, data, by, **given)
    require_not_read(result, output)
    emit(result, output, json, wide=False)
