"""`betahat fit`."""

from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._report.text import plain
from betahat.cli import grouped, options
from betahat.cli.scheduler import reads_on_workers
from betahat.cli.summary_table import reads_summaries


def _verdicts(result: Any) -> dict[str, bh.Diagnostics]:
    fits = result if isinstance(result, bh.MultiFit) else [result]
    return {fit.response: fit.diagnostics for fit in fits}


def _print(result: Any, verdicts: dict[str, bh.Diagnostics], json: bool) -> None:
    several = len(verdicts) > 1
    if json:
        checks = [verdict.to_dict() for verdict in verdicts.values()]
        extra = {"checks": checks if several else checks[0]} if checks else {}
        options.print_json(result.to_dict() | extra)
        return
    print(result)
    for response, verdict in verdicts.items():
        print(f"\n{plain(response)}:" * several, verdict, sep="\n")


@options.reads_files
@reads_on_workers
@reads_summaries
@options.chooses_errors
def fit(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    errors: Any,
    weights: options.Weights = None,
    freq: options.Freq = None,
    by: grouped.By = None,
    output: grouped.Output = None,
    json: options.Json = False,
    check: Annotated[bool, Option("--check", help="Add a verdict on the assumptions.")] = False,
    save: Annotated[str | None, Option(metavar="FILE", help="Write a model file.")] = None,
    report: Annotated[str | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Write a picture: .png, .svg or .pdf.")
    ] = None,
    plot_kind: Annotated[
        str | None, Option(metavar="KIND", help="For --plot: line, diagnostics, qq...")
    ] = None,
) -> None:
    """Fit a linear model and print its summary.

    \b
    Examples:
      betahat fit "height ~ father + mother + gender" examples/galton.csv
      betahat fit "log(price) ~ poly(area, 2) + town" "sales/*.parquet" --json
      betahat fit "y ~ ." survey.xlsx --sheet 2024 --vcov HC3 --check
      betahat fit "wage ~ tenure | firm + year" panel.csv --cluster firm
    """
    if by:
        others = {"--check": check, "--save": save, "--report": report, "--plot": plot or plot_kind}
        others["--vcov, --cluster or --lags"] = errors not in (None, "iid")
        grouped.fit_by(formula, read(files), by, weights, freq, output, json, others)
        return
    if output:
        raise bh.BetahatError("-o writes the table of --by. For one fit, use --json or --save.")
    if plot_kind and not plot:
        raise bh.BetahatError("--plot-kind needs --plot FILE.")
    result = bh.ols(formula, read(files), weights=weights, freq=freq, vcov=errors or "iid")
    verdicts = _verdicts(result) if check else {}
    if save:
        result.save(save)
    _print(result, verdicts, json)
    if report:
        result.report(report)
    if plot:
        from betahat._report.plots import save_plot

        if not isinstance(result, bh.Fit | bh.MultiFit):
            raise bh.BetahatError("--plot needs a table with n, means and SDs.")
        save_plot(result._estimates, result._source, plot, plot_kind)
