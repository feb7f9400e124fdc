"""`betahat fit`."""

from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat.cli import options


@options.reads_files
@options.chooses_errors
def fit(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    errors: Any,
    weights: options.Weights = None,
    freq: options.Freq = None,
    json: options.Json = False,
    check: Annotated[bool, Option("--check", help="Add a verdict on the assumptions.")] = False,
    save: Annotated[str | None, Option(metavar="FILE", help="Write a model file.")] = None,
    report: Annotated[str | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
) -> None:
    """Fit a linear model and print its summary.

    \b
    Examples:
      betahat fit "height ~ father + mother + gender" examples/galton.csv
      betahat fit "log(price) ~ poly(area, 2) + town" "sales/*.parquet" --json
      betahat fit "y ~ ." survey.xlsx --sheet 2024 --vcov HC3 --check
    """
    result = bh.ols(formula, read(files), weights=weights, freq=freq, vcov=errors or "iid")
    if save:
        result.save(save)
    if report:
        result.report(report)
    if json:
        options.print_json(result.to_dict())
    else:
        print(result)
        if check:
            print(result.diagnostics)
