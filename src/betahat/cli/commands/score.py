"""`betahat score`."""

from typing import Annotated

from typer import Option

import betahat as bh
from betahat.cli import options
from betahat.cli.commands.show import ModelFile


@options.reads_files
def score(
    model: ModelFile,
    files: options.Files,
    read: options.Reader,
    unseen: Annotated[
        str, Option(metavar="HOW", help="For a level that the fit never saw: average, nan, error.")
    ] = "average",
    scale: Annotated[
        str, Option(metavar="UNITS", help="model, or response, which undoes a log.")
    ] = "model",
    where: options.Where = None,
    json: options.Json = False,
) -> None:
    """Measure how well a saved model predicts the responses of new rows.

    \b
    Example:
      betahat score model.json new.csv
    """
    loaded = bh.load(model)
    fits = loaded if isinstance(loaded, bh.MultiFit) else [loaded]
    scores = [fit.score(read(files), where=where, unseen=unseen, scale=scale) for fit in fits]
    records = [each.to_dict() for each in scores]
    print(
        options.as_json(records if records[1:] else records[0])
        if json
        else "\n\n".join(map(str, scores))
    )
