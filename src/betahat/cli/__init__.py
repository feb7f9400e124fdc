"""The `betahat` command."""

import inspect
import os
import re
import sys
from typing import Annotated

import typer

import betahat as bh
from betahat._report.text import plain
from betahat.cli.commands import (
    compare,
    explain,
    fit,
    merge,
    penalised,
    predict,
    rolling,
    score,
    selection,
    show,
    update,
)

# Refusals name Python's keywords, as in "with na=." Here they are options.
_KEYWORDS = {
    *inspect.signature(bh.file).parameters,
    "weights",
    "freq",
    "on",
    "by",
    "similar_levels",
    "unseen",
    "scale",
    *("keep", "drop", "labels", "stars", "digits", "decimals", "stats", "rows"),
    *("penalty", "l1_ratio", "unpenalised", "rule"),
    *("folds", "keep_together", "forward", "seed"),
    *("method", "criterion", "max_terms", "time_limit"),
}
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|`[^`\n]*`"""
_VALUE = re.compile(rf"{_QUOTED}|-?\d+(?:\.\d+)?")
# Users' text is matched first, to be left alone: it is in quotes, or on the indented lines that
# echo a formula. A keyword must end where a word would, which a folder such as by=3/ does not.
_KEYWORD = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|\n  .*"
    rf"|(?<![^\s(])(?P<keyword>{'|'.join(sorted(_KEYWORDS - {'path'}))})="
    rf"(?P<values>{_VALUE.pattern}|\[(?:(?:{_VALUE.pattern})(?:, )?)*\])?(?=[.,;:)]*(?:\s|$))"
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
    penalised.lasso,
    penalised.ridge,
    selection.select,
    rolling.rolling,
    predict.predict,
    score.score,
    update.update,
    merge.merge,
    show.show,
    compare.compare,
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


def _as_option(match: re.Match[str]) -> str:
    """`na=` becomes `--na`, `na=[1, 2]` becomes `--na 1 --na 2`, and `na=[]` becomes `--na ''`."""
    if not match["keyword"]:
        return match[0]
    option = "--" + match["keyword"].replace("_", "-")
    if not match["values"]:
        return option
    return " ".join(f"{option} {value}" for value in _VALUE.findall(match["values"]) or ["''"])


def _replace_closed_streams() -> None:
    """Python has None for a stream that the shell closed, as `>&-` does.

    The null device takes its place. For standard output it is opened for reading only, so that a
    command fails if, and only if, it has something to print.
    """
    for name, access in ("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY):
        if getattr(sys, name) is None:
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, encoding="utf-8"))


def _flush_output() -> None:
    """Report a failure to print now. Python would try again at exit, and show its own error."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has all that it wants
            sys.exit(1)
        raise bh.BetahatError(f"Could not write to standard output: {error.strerror}.") from error


def main() -> None:
    _replace_closed_streams()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="betahat")
        finally:
            _flush_output()
    except (bh.BetahatError, OSError, MemoryError) as error:
        message = _KEYWORD.sub(_as_option, str(error))
        message = message or "There is not enough memory for this model."
        print("Error:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
        sys.exit(1)
