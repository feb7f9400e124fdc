"""`betahat score`."""

from typing import Annotated

from typer import Option

import betahat as bh
from betahat.cli import options
from betahat.cli.commands.show import ModelFile
from betahat.cli.results import each_response, one_or_list, paragraphs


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
    scores = [
        fit.score(read(files), where=where, unseen=unseen, scale=scale)
        for fit in each_response(bh.load(model))
    ]
    print(options.as_json(one_or_list(scores)) if json else paragraphs(scores))
