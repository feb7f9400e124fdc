"""`betahat select`."""

from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._report.tables import json_ready
from betahat.cli import options
from betahat.cli.folds import chooses_folds
from betahat.cli.outputs import Outputs, writes_files
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


@options.reads_files
@reads_on_workers
@reads_summaries
@options.chooses_errors
@chooses_folds
@writes_files
@options.describes_rows
def select(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    rows: options.Keywords,
    errors: Any,
    folds: options.Keywords,
    outputs: Outputs,
    method: Annotated[str, Option(metavar="HOW", help="best, forward or backward.")] = "best",
    criterion: Annotated[str, Option(metavar="NAME", help="bic, aic or cv.")] = "bic",
    keep: Annotated[
        list[str] | None, Option(metavar="TERM", help="Always include this; repeatable.")
    ] = None,
    max_terms: Annotated[int | None, Option(metavar="N", help="The largest size to try.")] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="Then stop searching.")] = 60,
    json: options.Json = False,
) -> None:
    """Choose which terms to keep, and print the search and the chosen fit.

    \b
    Examples:
      betahat select "height ~ father + mother + gender + children" examples/galton.csv
      betahat select "y ~ ." data.csv --keep treated --criterion cv --save model.json
    """
    outputs.require_possible(files)
    limits: options.Keywords = {"max_terms": max_terms, "time_limit": time_limit}
    data, vcov = read(files), errors or "iid"
    found = bh.select(
        formula, data, method, criterion, keep or (), vcov=vcov, **limits, **folds, **rows
    )
    outputs.write(found.best)
    if json:
        table, best = json_ready(found._columns), found.best.to_dict()
        options.print_json({"table": table, "notes": found.notes, "best": best})
    else:
        print(found, found.best, sep="\n\n")
