"""The options that choose the folds of a cross-validation."""

from typing import Annotated

from typer import Option

from betahat.cli.options import Keywords, option_group


def _folds(
    folds: Annotated[
        str | None, Option(metavar="N|COLUMN", help="Cross-validate in these folds, such as 10.")
    ] = None,
    keep_together: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the rows of each id in one fold.")
    ] = None,
    forward: Annotated[
        str | None, Option(metavar="COLUMN", help="Predict each fold from earlier times.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of random draws.")] = 0,
) -> Keywords:
    given = {name: value for name, value in locals().items() if value}
    if folds and folds.isdecimal():  # Any other text names a column.
        given["folds"] = int(folds)
    return given


chooses_folds = option_group("folds", _folds)
