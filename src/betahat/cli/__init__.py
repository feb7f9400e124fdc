"""The `betahat` command."""

import re
import sys
from typing import Annotated

import typer

import betahat as bh
from betahat._report.text import plain
from betahat.cli import explain, fit, merge, predict, rolling, show, update

# Refusals name Python's keywords, as in "with na=." Here they are options.
_KEYWORD = re.compile(
    r"(?:^|(?<=with )|(?<= or )|(?<=use )|(?<=The )|(?<=needs )|(?<=to ))"
    r"(sep|decimal|encoding|sheet|na|date_format|weights|freq|on|by)=(?=[ ,.'])('?)"
)

app = typer.Typer(
    help="Least-squares regression on files of any size.",
    epilog='Example: betahat fit "height ~ father + mother + gender" examples/galton.csv',
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # so that brackets in users' text stay text
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    fit.fit,
    explain.explain,
    rolling.rolling,
    predict.predict,
    update.update,
    merge.merge,
    show.show,
):
    app.command(no_args_is_help=True)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"betahat {bh.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="betahat")
    except (bh.BetahatError, OSError, MemoryError) as error:
        message = _KEYWORD.sub(
            lambda m: f"--{m[1].replace('_', '-')}{m[2] and ' ' + m[2]}", str(error)
        )
        message = message or "There is not enough memory for this model."
        print("Error:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
        sys.exit(1)
