"""`betahat fit --by`, and the output that it shares with `betahat rolling`."""

import sys
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._files import require_not_input
from betahat._report.table_files import write_tables
from betahat._report.text import plain
from betahat._sources.chunk import polars_table
from betahat.cli import options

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
    if json:
        options.print_json(result.to_dict())
    elif output == "-":
        sys.stderr.writelines(f"Note: {plain(note)}\n" for note in result.notes)
    else:
        print(result)


def fit_by(
    formula: str,
    data: Any,
    by: list[str],
    given: dict[str, Any],
    output: str | None,
    json: bool,
    others: dict[str, Any],
) -> None:
    """`others` are the options of a single fit, by their flags; none may be set."""
    if flags := [flag for flag, value in others.items() if value]:
        raise bh.BetahatError(f"{flags[0]} is for a single fit, and cannot be used with --by.")
    require_one_output(output, json)
    result = bh.grouped(formula, data, by, **given)
    require_not_read(result, output)
    emit(result, output, json, wide=False)
