"""`betahat lasso` and `betahat ridge`."""

from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._report import text
from betahat.cli import options
from betahat.cli.folds import chooses_folds
from betahat.cli.outputs import Outputs
from betahat.cli.results import print_fit
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


def _penalty(
    penalty: Annotated[
        list[float] | None,
        Option(
            metavar="SIZE", help="Shrink the slopes by this; repeat it to choose among several."
        ),
    ] = None,
    l1_ratio: Annotated[
        float | None, Option(metavar="SHARE", help="1 is the lasso, and 0 is ridge.")
    ] = None,
    unpenalised: Annotated[
        list[str] | None, Option(metavar="TERM", help="Do not shrink this term; repeatable.")
    ] = None,
) -> options.Keywords:
    given = {name: value for name, value in locals().items() if value is not None}
    if penalty and len(penalty) == 1:  # A number is taken as fixed, and a list is tuned.
        given["penalty"] = penalty[0]
    return given


chooses_penalty = options.option_group("penalty", _penalty)


def _command(estimator: Any, purpose: str) -> options.Command:
    @options.reads_files
    @reads_on_workers
    @reads_summaries
    @chooses_folds
    @chooses_penalty
    @options.describes_rows
    def command(
        formula: options.Formula,
        files: options.Files,
        read: options.Reader,
        rows: options.Keywords,
        penalty: options.Keywords,
        folds: options.Keywords,
        rule: Annotated[
            str, Option(metavar="min|1se", help="The least error, or the simplest within 1 SE.")
        ] = "min",
        json: options.Json = False,
        path: Annotated[bool, Option("--path", help="Add each penalty's error.")] = False,
        save: Annotated[str | None, Option(metavar="FILE", help="Write the model as JSON.")] = None,
        plot: Annotated[
            str | None, Option(metavar="FILE", help="Draw the path and the error: .png, .svg...")
        ] = None,
    ) -> None:
        outputs = Outputs(save=save, plot=plot)
        outputs.require_possible(files)
        fit = estimator(formula, read(files), rule=rule, **penalty, **folds, **rows)
        outputs.write(fit)
        print_fit(fit, json)
        if path and not json:
            table = fit.to_dict()["path"]
            cells = [["" if v is None else f"{v:.5g}" for v in own] for own in table.values()]
            print("", *text.table([*table], [*zip(*cells, strict=True)], (2, 3)), sep="\n")

    name = command.__name__ = estimator.__name__
    command.__doc__ = f"""{purpose}

    Without --penalty it is chosen by cross-validation, in one read of the files.

    \b
    Examples:
      betahat {name} "price ~ ." sales.csv --save model.json --plot path.png
      betahat {name} "y ~ treated + a + b" data.csv --unpenalised treated --penalty 0.1
    """
    return command


lasso = _command(bh.lasso, "Fit a lasso, which shrinks the slopes and sets the weakest to 0.")
ridge = _command(bh.ridge, "Fit a ridge regression, which shrinks all the slopes.")
