"""The `betahat` command."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

import betahat as bh
from betahat._report.text import plain
from betahat.cli import fit

app = typer.Typer(
    help="Least-squares regression on files of any size.",
    epilog='Example: betahat fit "height ~ father + mother + gender" examples/galton.csv',
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # so that brackets in users' text stay text
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(no_args_is_help=True)(fit.fit)
for _name in "explain", "predict", "update", "merge", "show", "rolling":
    if find_spec(f"betahat.cli.{_name}"):
        app.command(no_args_is_help=True)(getattr(import_module(f"betahat.cli.{_name}"), _name))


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
        message = str(error) or "There is not enough memory for this model."
        print("Error:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
        sys.exit(1)
