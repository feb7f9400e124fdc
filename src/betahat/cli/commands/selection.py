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
def select(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    errors: Any,
    folds: dict[str, Any],
    outputs: Outputs,
    method: Annotated[str, Option(metavar="HOW", help="best, forward or backward.")] = "best",
    criterion: Annotated[str, Option(metavar="NAME", help="bic, aic or cv.")] = "bic",
    keep: Annotated[
        list[str] | None, Option(metavar="TERM", help="Always include this; repeatable.")
    ] = None,
    max_terms: Annotated[int | None, Option(metavar="N", help="The largest size to try.")] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="Then stop searching.")] = 60,
    weights: options.Weights = None,
    freq: options.Freq = None,
    where: options.Where = None,
    time: options.Time = None,
    unit: options.Unit = None,
    json: options.Json = False,
) -> None:
    """Choose which terms to keep, and print the search and the chosen fit.

    \b
    Examples:
      betahat select "height ~ father + mother + gender + children" examples/galton.csv
      betahat select "y ~ ." data.csv --keep treated --criterion cv --save model.json
    """
    outputs.require_possible(files)
    given: dict[str, Any] = {"weights": weights, "freq": freq, "where": where, "time": time}
    given |= {
        "unit": unit,
        "max_terms": max_terms,
        "time_limit": time_limit,
        "vcov": errors or "iid",
    }
    found = bh.select(formula, read(files), method, criterion, keep or (), **folds, **given)
    outputs.write(found.best)
    record = {"table": json_ready(found._columns), "notes": found.notes}
    print(
        options.as_json(record | {"best": found.best.to_dict()})
        if json
        else f"{found}\n\n{found.best}"
    )
