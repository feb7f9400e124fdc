"""`betahat compare`."""

import re
from typing import Annotated

from typer import Argument, Option

import betahat as bh
from betahat._files import require_not_input
from betahat._report.compare.names import OUTSIDE_BRACKETS
from betahat.cli.options import repeatable

TableFile = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="Write the table: .tex, .docx, .xlsx, .html, .md or .csv. "
        "With --contrasts or the like, write those answers as .csv. "
        "With fit --by, write every fit: .csv, .tsv, .parquet, or - for CSV.",
    ),
]


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    """Each NAME=TEXT. The = inside a name such as I(age >= 65) does not end it."""
    pairs = [re.split("=" + OUTSIDE_BRACKETS, each, maxsplit=1) for each in given or ()]
    if any(len(pair) < 2 for pair in pairs):
        raise bh.BetahatError(f"{flag} needs a name, an equals sign and then the text.")
    return dict(pairs)


def _split(text: str) -> list[str]:
    return [] if text == "none" else [part.strip() for part in text.split(",")]


def compare(
    models: Annotated[list[str], Argument(help="Model files, from --save.", show_default=False)],
    output: TableFile = None,
    titles: Annotated[list[str] | None, repeatable("TEXT", "Head a model's column")] = None,
    keep: Annotated[list[str] | None, repeatable("NAME", "Show only this term or pattern")] = None,
    drop: Annotated[list[str] | None, repeatable("NAME", "Leave this one out")] = None,
    labels: Annotated[list[str] | None, repeatable("NAME=TEXT", "Print this for a name")] = None,
    rows: Annotated[list[str] | None, repeatable("NAME=A,B", "Add a row")] = None,
    stars: Annotated[str, Option(metavar="P,P", help="Or none.")] = "0.05,0.01,0.001",
    stats: Annotated[str | None, Option(metavar="A,B", help="Such as nobs,r2; or none.")] = None,
    digits: Annotated[int | None, Option(metavar="N", help="Significant digits.")] = None,
    decimals: Annotated[int | None, Option(metavar="N", help="Decimal places instead.")] = None,
    caption: Annotated[str, Option(metavar="TEXT", help="The table's title.")] = "",
) -> None:
    """Set saved models side by side, in a table for a paper.

    \b
    Examples:
      betahat compare ols.json iv.json
      betahat compare ols.json iv.json --keep educ --labels educ=Schooling -o table.docx
    """
    if titles and not len(set(titles)) == len(titles) == len(models):
        raise bh.BetahatError("Give --titles once for each model, with a different text each time.")
    try:
        levels = list(map(float, _split(stars)))
    except ValueError:
        raise bh.BetahatError("--stars takes p-values such as 0.1,0.05,0.01, or none.") from None
    fits = list(map(bh.load, models))
    table = bh.compare(
        dict(zip(titles, fits, strict=True)) if titles else fits,
        keep=keep or None,
        drop=drop,
        labels=_pairs("--labels", labels),
        stars=levels,
        digits=digits,
        decimals=decimals,
        stats=stats and _split(stats),
        rows={name: _split(row) for name, row in _pairs("--rows", rows).items()},
        caption=caption,
    )
    if output is not None:
        require_not_input(output, models)
        table.save(output)
    print(table)
