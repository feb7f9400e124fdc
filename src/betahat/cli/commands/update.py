"""`betahat update`."""

from typing import Annotated

from typer import Option

import betahat as bh
from betahat._files import locked
from betahat._store.disk import require_model_name
from betahat.cli import options
from betahat.cli.commands.show import ModelFile
from betahat.cli.results import print_fit, require_unpenalised
from betahat.cli.scheduler import reads_on_workers

Classical = Annotated[
    str | None, Option(metavar="iid", help="Give up robust errors, which need all the rows.")
]


@options.reads_files
@reads_on_workers
def update(
    model: ModelFile,
    files: options.Files,
    read: options.Reader,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Write here, not over MODEL.")
    ] = None,
    vcov: Classical = None,
    json: options.Json = False,
) -> None:
    """Add rows to a saved model, as if all had been fitted at once.

    A file that is in the model already is refused. Updates of one model take turns.

    \b
    Examples:
      betahat update model.json sales/2024-06-02.csv
      betahat update model.json "june/*.parquet" -o with-june.json
    """
    with locked(output or model):
        earlier = bh.load(model)
        require_model_name(output or model)
        if vcov:
            require_unpenalised(earlier, "so leave out --vcov")
            result = earlier.update(read(files), vcov=vcov)
        else:
            result = earlier.update(read(files))
        result.save(output or model)
    print_fit(result, json)
