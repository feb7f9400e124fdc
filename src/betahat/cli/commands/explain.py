"""`betahat explain`."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat.cli import options
from betahat.cli.commands.penalised import chooses_penalty
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


class Form(StrEnum):
    text = "text"
    markdown = "markdown"
    html = "html"


@options.reads_files
@reads_on_workers
@reads_summaries
@options.chooses_errors
@chooses_penalty
@options.describes_rows
def explain(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    rows: options.Keywords,
    errors: Any,
    penalty: options.Keywords,
    form: Annotated[
        Form, Option("--format", help="Markdown has LaTeX; HTML has MathML.")
    ] = Form.text,
    json: options.Json = False,
    most: Annotated[int, Option(metavar="N", min=1, help="The most predictors in a table.")] = 12,
) -> None:
    """Fit a linear model and derive it step by step.

    \b
    Examples:
      betahat explain "height ~ mother" examples/galton.csv
      betahat explain "y ~ a + b" data.csv --format markdown > working.md
      betahat explain "y ~ a + b" data.csv --penalty 0.1 --l1-ratio 0
      betahat explain "income ~ age + schooling" table1.csv --summary --n 250
    """
    if penalty and errors:
        raise bh.BetahatError("A penalised fit has no standard errors, so leave out their options.")
    if penalty:
        work = bh.lasso(formula, read(files), **penalty, **rows).explain(most)
    else:
        work = bh.ols(formula, read(files), vcov=errors or "iid", **rows).explain(most)
    if json:
        options.print_json(work.to_dict())
    elif form is Form.html:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        print(f'<!doctype html>\n<html lang="en">{head}<title>Derivation</title>')
        print(work.html().encode("ascii", "xmlcharrefreplace").decode())
    else:
        print(work.markdown().rstrip() if form is Form.markdown else work)
