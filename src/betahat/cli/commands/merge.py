"""`betahat merge`."""

from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Option

import betahat as bh
from betahat._files import locked
from betahat._store.disk import require_model_name
from betahat.cli import options
from betahat.cli.commands.update import Classical
from betahat.cli.results import print_fit


def merge(
    models: Annotated[list[str], Argument(help="Model files.", show_default=False)],
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Write the merged model.")
    ] = None,
    vcov: Classical = None,
    json: options.Json = False,
) -> None:
    """Combine saved fits of one model into the fit of all their rows.

    \b
    Examples:
      betahat merge north.json south.json -o all.json
      betahat merge total.json today.json -o total.json
    """
    if output:
        require_model_name(output)
    with locked(output) if output else nullcontext():
        result = bh.merge(models, vcov=vcov)
        if output:
            result.save(output)
    print_fit(result, json)
