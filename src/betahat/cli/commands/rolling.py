"""`betahat rolling`."""

from typing import Annotated

from typer import Option

import betahat as bh
from betahat.cli import grouped, options


@options.reads_files
@options.describes_rows
def rolling(
    formula: options.Formula,
    files: options.Files,
    read: options.Reader,
    rows: options.Keywords,
    window: Annotated[
        str | None,
        Option(metavar="SIZE", help="Rows (250), a span of --on (30d, 6mo), or 'expanding'."),
    ] = None,
    halflife: Annotated[
        str | None, Option(metavar="SIZE", help="Halve the weights every so many rows, or span.")
    ] = None,
    on: Annotated[
        str | None, Option(metavar="COLUMN", help="The dates or numbers that order the rows.")
    ] = None,
    by: grouped.By = None,
    min_rows: Annotated[
        int | None, Option(metavar="N", help="Fit as soon as a window has this many rows.")
    ] = None,
    output: grouped.Output = None,
    json: options.Json = False,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the coefficients: .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Fit the window that ends at each row, and predict each row from the window before.

    \b
    Examples:
      betahat rolling "height ~ midparent" examples/galton.csv --window 200
      betahat rolling "ret ~ mkt" p.csv --window 90d --on date --by stock -o b.csv
    """
    if window is None and halflife is None:
        raise bh.BetahatError("Give --window, --halflife or both.")
    grouped.require_one_output(output, json)
    result = bh.rolling(
        formula,
        read(files),
        window,
        on=on,
        by=by or None,
        min_rows=min_rows,
        halflife=halflife,
        **rows,
    )
    grouped.require_not_read(result, output, plot)
    if plot:
        from betahat._report.plots.canvas import save_figure

        save_figure(result.plot(), plot)
    grouped.emit(result, output, json, wide=True)
