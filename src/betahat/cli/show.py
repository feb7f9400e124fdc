"""`betahat show`."""

from typing import Annotated, Any

from typer import Argument, Option

import betahat as bh
from betahat._report.text import table
from betahat.cli import options

ModelFile = Annotated[str, Argument(help="A model file, from --save.", show_default=False)]


def print_fit(result: Any, json: bool) -> None:
    if json:
        options.print_json(result.to_dict())
    else:
        print(result)


def show(
    model: ModelFile,
    json: options.Json = False,
    explain: Annotated[bool, Option("--explain", help="Print the derivation instead.")] = False,
    files: Annotated[bool, Option("--files", help="List the files that went in instead.")] = False,
) -> None:
    """Print the summary of a saved model.

    \b
    Examples:
      betahat show model.json
      betahat show model.json --files
    """
    if json + explain + files > 1:
        raise bh.BetahatError("Choose one of --json, --explain and --files.")
    result = bh.load(model)
    if files:
        records = result._model.statistics.files
        rows = [[r.name or "(no file)", f"{r.rows:,}", f"{r.used:,}"] for r in records]
        print(*table(["File", "Rows", "Used"], rows), sep="\n")
    else:
        print_fit(result.explain() if explain else result, json)
