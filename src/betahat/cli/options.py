"""The arguments and options that commands share."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

import betahat as bh


def _whole_formula(text: str) -> str:
    """A shell splits an unquoted formula at its spaces, so only the response arrives."""
    if "~" not in text:
        raise bh.BetahatError(
            f"{text!r:.60} is not a formula. Put the formula first and in quotes, and then the "
            'files: "y ~ x + z" data.csv'
        )
    return text


Formula = Annotated[
    str,
    Argument(help="Such as 'y ~ x + log(z) + group'.", show_default=False, callback=_whole_formula),
]
Files = Annotated[
    list[str], Argument(help="Files, globs or folders; - is standard input.", show_default=False)
]
Where = Annotated[
    str | None,
    Option(metavar="CONDITION", help="Use only such rows: \"age > 30 & town != 'Oslo'\"."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

Command = Callable[..., None]
Keywords = dict[str, Any]  # options, as the library takes them


def repeatable(metavar: str, purpose: str) -> Any:
    return Option(metavar=metavar, help=f"{purpose}; repeatable.")


def option_group(parameter: str, build: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that offers `build`'s parameters in place of one, and passes what it builds."""
    offered = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**values: Any) -> None:
            built = build(**{name: values[name] for name in offered})
            command(**{name: values[name] for name in own}, **{parameter: built})

        own = {n: p for n, p in inspect.signature(command).parameters.items() if n != parameter}
        # Two groups may share an option, such as --seed.
        merged = [p.replace(kind=p.KEYWORD_ONLY) for p in {**own, **offered}.values()]
        wrapper.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in merged}
        return wrapper

    return decorate


def _reader(
    sep: Annotated[str | None, Option(metavar="CHAR", help="The column separator.")] = None,
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="If not UTF-8: cp1252...")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    na: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A spelling of a missing value; repeatable.")
    ] = None,
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    similar_levels: Annotated[
        str | None, Option(metavar="merge|keep", help="For levels such as NORTH and north.")
    ] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="For a SQLite or DuckDB file, or a PostgreSQL URI.")
    ] = None,
    names: Annotated[str | None, Option(metavar="A,B", help="For a file with no header.")] = None,
    skip: Annotated[int | None, Option(metavar="N", help="Lines to pass over at the top.")] = None,
    comment: Annotated[str | None, Option(metavar="TEXT", help="How comments start.")] = None,
    table: Annotated[
        str | None, Option(metavar="N|TITLE", help="One of a file's tables, counting from 0.")
    ] = None,
) -> "Reader":
    given = {name: value for name, value in locals().items() if value is not None}

    def read(files: list[str]) -> Any:
        if query is None:
            return bh.file(files[0] if len(files) == 1 else files, **given)
        if len(files) > 1:
            raise bh.BetahatError("--query reads one database. Name one, and quote the query.")
        return bh.sql(connection=files[0], **given)

    return read


def _rows(
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="Analytic weights (1 / variance).")
    ] = None,
    freq: Annotated[
        str | None, Option(metavar="COLUMN", help="How many times each row occurred.")
    ] = None,
    where: Where = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="The dates or periods, for lag() and HAC errors.")
    ] = None,
    unit: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A panel's ids; repeatable.")
    ] = None,
) -> Keywords:
    """Which rows count, how much, and in what order. Every estimator takes these keywords."""
    return locals()


def _covariance(
    vcov: Annotated[
        str | None, Option(metavar="KIND", help="The errors: iid, HC0 to HC3, HAC, DK; CR2, CR3.")
    ] = None,
    cluster: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Cluster the errors by this; repeatable.")
    ] = None,
    lags: Annotated[int | None, Option(metavar="N", help="Of HAC errors, or of --vcov DK.")] = None,
) -> Any:
    kind = (vcov or "").lower()
    if (cluster and (kind not in ("", "cluster", "cr1", "cr2", "cr3") or lags is not None)) or (
        lags is not None and kind not in ("", "hac", "dk")
    ):
        raise bh.BetahatError("Choose one of --vcov, --cluster and --lags: each sets the errors.")
    if cluster:
        return bh.cluster(*cluster, kind=kind if kind.startswith("cr") else "CR1")
    if kind == "dk":
        return bh.driscoll_kraay(lags)
    return bh.hac(lags) if lags is not None else vcov


Reader = Callable[[list[str]], Any]
reads_files = option_group("read", _reader)  # read(files) gives the data
describes_rows = option_group("rows", _rows)
chooses_errors = option_group("errors", _covariance)  # None if the user did not choose


def as_json(value: Any) -> str:
    return json.dumps(value, allow_nan=False)


def print_json(value: Any) -> None:
    print(as_json(value))
